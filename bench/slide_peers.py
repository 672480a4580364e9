"""The readers that bench/slides.py compares. Each returns patches as an array of (count, size, size, 3)."""

import functools
import importlib
import importlib.metadata
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms

PATCH_SIZE = 224

Array = np.ndarray[Any, Any]


class Job(NamedTuple):
    """Patches of `region_size` full-resolution pixels, resized to `PATCH_SIZE`."""

    path: Path
    region_size: int = PATCH_SIZE
    icc: bytes | None = None
    """If set, patches are converted from this profile to sRGB."""
    is_sequential: bool = False
    """Whether the patches are adjacent, and are read with one call each."""


@functools.cache
def make_srgb_transform(icc: bytes) -> Any:
    return ImageCms.buildTransform(io.BytesIO(icc), ImageCms.createProfile("sRGB"), "RGB", "RGB")


def finish_patch(job: Job, region: Any) -> Array:
    """Resizes and converts a region, which is an array or an RGB image of Pillow, as pipelines do."""
    if job.region_size == PATCH_SIZE and job.icc is None:
        return np.asarray(region)
    image = region if isinstance(region, Image.Image) else Image.fromarray(np.asarray(region))
    image = image.resize((PATCH_SIZE, PATCH_SIZE), Image.Resampling.BILINEAR)
    return np.asarray(image if job.icc is None else make_srgb_transform(job.icc).apply(image))


@functools.cache
def open_slide(peer: str, job: Job) -> Any:
    if peer == "OpenSlide":
        return importlib.import_module("openslide").OpenSlide(job.path)
    if peer == "fastslide":
        slide = importlib.import_module("fastslide").FastSlide.from_file_path(str(job.path))
        if job.is_sequential:  # Otherwise the cache would hold the whole generated slide, unlike a real one.
            slide.use_global_cache()
        return slide
    return importlib.import_module("cucim.clara").CuImage(str(job.path))


def read_with_openslide(job: Job, corners: list[list[int]]) -> Array:
    slide, size = open_slide("OpenSlide", job), (job.region_size,) * 2
    return np.stack([finish_patch(job, slide.read_region((x, y), 0, size).convert("RGB")) for x, y in corners])


def read_with_fastslide(job: Job, corners: list[list[int]]) -> Array:
    slide, size = open_slide("fastslide", job), (job.region_size,) * 2
    return np.stack([finish_patch(job, slide.read_region((x, y), 0, size).numpy()) for x, y in corners])


def read_with_cucim(job: Job, corners: list[list[int]]) -> Array:
    slide, size = open_slide("cuCIM", job), (job.region_size,) * 2
    # Its tile cache costs time for random patches.
    type(slide).cache("per_process" if job.is_sequential else "nocache", memory_capacity=64)
    return np.stack([finish_patch(job, slide.read_region((x, y), size)) for x, y in corners])


def read_with_cucim_on_gpu(job: Job, corners: list[list[int]], worker_count: int) -> Any:
    """Returns a CuPy array. It supports only jobs without resizing and conversion."""
    slide, cupy = open_slide("cuCIM", job), importlib.import_module("cupy")
    size = (job.region_size,) * 2
    (batch,) = slide.read_region(corners, size, batch_size=len(corners), num_workers=worker_count, device="cuda")
    patches = cupy.asarray(batch)
    cupy.cuda.runtime.deviceSynchronize()
    return patches


def find_peers() -> dict[str, Callable[[Job, list[list[int]]], Array]]:
    """Returns the installed peers by name and version, and prints the names of the others."""
    peers: dict[str, Callable[[Job, list[list[int]]], Array]] = {}
    for name, module_name, read in (
        ("OpenSlide", "openslide", read_with_openslide),
        ("fastslide", "fastslide", read_with_fastslide),
        ("cuCIM", "cucim", read_with_cucim),
    ):
        try:
            module = importlib.import_module(module_name)
        except ImportError:
            print(f"{name} is not installed")
            continue
        version = getattr(module, "__library_version__", None) or getattr(module, "__version__", None)
        peers[f"{name} {version or importlib.metadata.version(module_name)}"] = read
    return peers
