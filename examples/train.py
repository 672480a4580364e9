"""Trains a network to classify patches by slide, and prints how long the GPU waits for data."""

import argparse
import itertools
from collections.abc import Iterable

import torch
import torchvision

from subband.torch import Loader, PatchBatch, PatchDataset

# ImageNet's statistics, in the units of the stored samples.
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def train_epoch(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[PatchBatch]) -> str:
    """Trains for one epoch. CUDA events before and after each step measure the GPU's idle time between steps."""
    events, patch_count = [torch.cuda.Event(enable_timing=True)], 0
    events[0].record()
    for batch in batches:
        events += [torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)]
        events[-2].record()
        with torch.autocast("cuda", torch.bfloat16):
            # Patches in NHWC are PyTorch's channels-last format.
            loss = torch.nn.functional.cross_entropy(model(batch.images.permute(0, 3, 1, 2)), batch.labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        events[-1].record()
        patch_count += len(batch.indices)
    torch.cuda.synchronize()
    total_ms = events[0].elapsed_time(events[-1])
    idle_ms = sum(end.elapsed_time(start) for end, start in zip(events[:-1:2], events[1::2], strict=True))
    rate = 1000 * patch_count / total_ms
    return f"{rate:.0f} patches/s, loss {loss.item():.3f}, the GPU waits {idle_ms / total_ms:.1%} of the time"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="+")
    parser.add_argument("--model", default="resnet50", help="the name of a torchvision model")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    patches = PatchDataset(arguments.slides, size=224, layout="nhwc", dtype="bfloat16", mean=MEAN, std=STD)
    patches.labels = patches.corners[:, 0]
    loader = Loader(patches, arguments.batch_size, shuffle=True, drop_last=True, device="cuda")
    if not len(loader):
        parser.error(f"the slides have only {len(patches)} patches, but --batch-size is {arguments.batch_size}")

    model = torchvision.models.get_model(arguments.model, num_classes=len(arguments.slides))
    model.to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    for epoch in range(arguments.epochs):
        print(f"epoch {epoch + 1}:", train_epoch(model, optimizer, loader), flush=True)
    # Decoding also competes with the training kernels, which only a run without decoding reveals.
    repeated_batch = itertools.repeat(next(iter(loader)), len(loader))
    print("one batch, never decoded again:", train_epoch(model, optimizer, repeated_batch))


if __name__ == "__main__":
    main()
