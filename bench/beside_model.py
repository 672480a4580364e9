"""Measures how much decoding on the same GPU slows a model's steps, relative to the decoder's own device time."""

import argparse
import collections
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from slide_files import encode_tile, load_images, make_random_crop

import subband

STEP_COUNT = 20
BATCHES_IN_FLIGHT = 4


def time_step(run_model: Callable[[], object] | None, submit_batch: Callable[[], subband.Pending] | None) -> float:
    """Returns the mean seconds of a step that runs the model, decodes one batch, or does both at once."""
    pending: collections.deque[subband.Pending] = collections.deque()
    start = time.perf_counter()
    for _ in range(STEP_COUNT):
        if run_model:
            run_model()
        if submit_batch:
            pending.append(submit_batch())
        if len(pending) == BATCHES_IN_FLIGHT:
            assert not pending.popleft().result().errors
        torch.cuda.current_stream().synchronize()
    assert not any(batch.result().errors for batch in pending)
    return (time.perf_counter() - start) / STEP_COUNT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a directory of PNGs named he_*")
    parser.add_argument("--tiles", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    images = load_images(arguments.pictures, "he_*")
    tiles = [make_random_crop(images, 256, seed) for seed in range(arguments.tiles)]
    encoder, decoder = subband.Encoder(), subband.Decoder("cuda", "cuda")
    workloads: dict[str, Any] = {
        "HT lossless": encoder.encode_batch(tiles),
        "classic lossy": encoder.encode_batch(tiles, coder="classic", bpp=1.5),
        "JPEG": [encode_tile(tile, "jpeg") for tile in tiles],
    }
    # The MLP of a ViT-L, which keeps every multiprocessor busy.
    layers = [torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 1024)]
    model = torch.nn.Sequential(*layers * 12).to("cuda", torch.bfloat16).requires_grad_(False)
    tokens = torch.randn(256 * 197, 1024, device="cuda", dtype=torch.bfloat16)
    print(f"{'ms per step':14} {'model':>7} {'both':>7} {'added':>7} {'decoder':>7}")
    for name, files in workloads.items():
        # Items on the device keep the host and PCIe out of the decoder's own time.
        resident = decoder.prepare(files, on_device=True)
        cases = (
            (lambda: model(tokens), None),
            (lambda: model(tokens), lambda files=files: decoder.submit(files)),
            (None, lambda resident=resident: decoder.submit(resident)),
        )
        rounds = [[time_step(*case) for case in cases] for _ in range(1 + arguments.repeats)][1:]
        alone, both, decoding = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
        print(f"{name:14} {alone:7.2f} {both:7.2f} {both - alone:7.2f} {decoding:7.2f}")


if __name__ == "__main__":
    main()
