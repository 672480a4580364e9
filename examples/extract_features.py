"""Embeds the tissue patches of a directory of slides with a pretrained timm model.

For each slide it writes NAME.npz, with `features`, `corners` (x, y in full-resolution pixels), `frames` and
`patch_size`, and NAME.png, an image of the patch grid. It needs timm and the extras torch, tiff and dicom.
"""

import argparse
import dataclasses
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from tqdm import tqdm

import subband
from subband.torch import Loader, PatchDataset

Array = np.ndarray[Any, Any]

THUMBNAIL_SIZE = 1024
MIN_TISSUE_CHROMA = 20


@dataclasses.dataclass
class Timing:
    patch_count: int = 0
    total_seconds: float = 0
    waiting_seconds: float = 0


def find_slides(directory: Path) -> list[Path]:
    """Returns the files and the subdirectories, which hold DICOM slides, without the data directories of MRXS files."""
    paths = [path for path in sorted(directory.iterdir()) if not path.name.startswith(".")]
    return [path for path in paths if not (path.is_dir() and Path(f"{path}.mrxs").exists())]


def find_tissue(thumbnail: Array) -> Array:
    """Stained tissue is colored, whereas glass and dust are gray."""
    mask: Array = np.ptp(thumbnail, axis=2) > MIN_TISSUE_CHROMA
    return mask


def draw_patch_grid(thumbnail: Array, slide_width: int, corners: Array, patch_size: Array) -> Image.Image:
    image, scale = Image.fromarray(thumbnail), thumbnail.shape[1] / slide_width
    canvas = ImageDraw.Draw(image)
    for rectangle in np.hstack([corners, corners + patch_size]) * scale:
        canvas.rectangle(rectangle.tolist(), outline="green")
    return image


def compute_features(model: Any, loader: Loader, name: str, timing: Timing) -> tuple[Array, Array]:
    """Returns the features and the dataset index of each patch. The loader omits a corrupt patch, with a warning."""
    features, indices = [], []
    with torch.inference_mode(), tqdm(total=len(loader.dataset), desc=name, unit=" patches") as progress:
        start = wait_start = time.perf_counter()
        for batch in loader:
            timing.waiting_seconds += time.perf_counter() - wait_start
            # The copy to the host waits for the model, so the model is idle whenever this loop waits for the loader.
            features.append(model(batch.images.permute(0, 3, 1, 2)).float().cpu())
            indices.append(batch.indices)
            timing.patch_count += len(batch.indices)
            progress.update(len(batch.indices) + len(batch.errors))
            wait_start = time.perf_counter()
        timing.total_seconds += time.perf_counter() - start
    return torch.cat(features).numpy(), torch.cat(indices).numpy()


def process_slide(path: Path, model: Any, arguments: argparse.Namespace, timing: Timing) -> None:
    config = timm.data.resolve_model_data_config(model)
    with subband.open(path) as slide:
        if slide.info.channels != 3 or slide.dtype != np.uint8:
            raise subband.UnsupportedError(f"it has {slide.info.channels} channels of {slide.dtype}, not 8-bit RGB")
        thumbnail = slide.get_thumbnail(THUMBNAIL_SIZE)
        patches = PatchDataset(
            slide,
            size=arguments.size,
            mpp=arguments.mpp,
            mask=find_tissue(thumbnail),
            srgb=arguments.srgb,
            layout="nhwc",
            dtype=next(model.parameters()).dtype,
            mean=255 * np.array(config["mean"]),
            std=255 * np.array(config["std"]),
        )
        if not len(patches):
            raise subband.InvalidDataError("no complete patch lies in tissue")
        loader = Loader(patches, arguments.batch_size, device=arguments.device)
        features, indices = compute_features(model, loader, path.name, timing)
        patch_size = np.rint(arguments.size * arguments.mpp / np.array(slide.mpp)).astype(int)
        positions = patches.locate(indices)
        corners, output = positions[:, 1:3], arguments.output / path.name
        np.savez(f"{output}.npz", features=features, corners=corners, frames=positions[:, 3], patch_size=patch_size)
        draw_patch_grid(thumbnail, slide.info.width, corners, patch_size).save(f"{output}.png")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path, help="a directory of slides in any formats")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the output directory")
    parser.add_argument(
        "--model", default="resnet50.a1_in1k", help="a timm model: a name, hf-hub:NAME or local-dir:PATH"
    )
    parser.add_argument("--mpp", type=float, default=0.5, help="micrometers per pixel")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--srgb", action="store_true", help="convert colors through each slide's ICC profile")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    arguments = parser.parse_args()

    paths = find_slides(arguments.slides)
    model = timm.create_model(arguments.model, pretrained=True, num_classes=0).eval()
    model.to(arguments.device, getattr(torch, arguments.dtype), memory_format=torch.channels_last)
    arguments.output.mkdir(parents=True, exist_ok=True)
    timing, has_failure = Timing(), False
    for path in paths:
        try:
            if not path.samefile(arguments.output):
                process_slide(path, model, arguments, timing)
        except (subband.Error, OSError) as error:
            print(f"{path}: {error}", file=sys.stderr)
            has_failure = True
    if timing.patch_count:
        rate, idle_fraction = timing.patch_count / timing.total_seconds, timing.waiting_seconds / timing.total_seconds
        print(f"{timing.patch_count} patches, {rate:.0f} patches/s, the model waits {idle_fraction:.1%} of the time")
    return int(has_failure or not timing.patch_count)


if __name__ == "__main__":
    sys.exit(main())
