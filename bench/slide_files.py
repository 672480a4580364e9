"""Writes the slides of bench/slides.py and bench/cohort.py."""

import importlib
import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
writers = importlib.import_module("containers")

SLIDE_MPP = 0.2527
TILE_SIZES = {"aperio": 240, "jpeg": 256, "classic": 256}


def make_random_crop(images: list[Any], side: int, seed: int) -> Any:
    """Returns a different crop, rotation and flip for each `seed`."""
    random = np.random.default_rng(seed)
    image = images[seed % len(images)]
    margins = [(0, max(side + 64 - size, 0)) for size in image.shape[:2]] + [(0, 0)] * (image.ndim - 2)
    image = np.pad(image, margins, "symmetric") if any(after for _, after in margins) else image
    y, x = (random.integers(size - side + 1) for size in image.shape[:2])
    rotated = np.rot90(image[y : y + side, x : x + side], int(random.integers(4)))
    return np.ascontiguousarray(rotated[:: random.choice([-1, 1])])


def load_images(directory: Path, pattern: str) -> list[Any]:
    return [imagecodecs.imread(path) for path in sorted(directory.glob(pattern))]


def encode_tile(tile: Any, coding: str) -> bytes:
    if coding == "classic":  # About 2 bits per pixel.
        return bytes(imagecodecs.jpeg2k_encode(tile, 38, codecformat="j2k", reversible=False, mct=True, resolutions=6))
    if coding == "jpeg":
        return bytes(imagecodecs.jpeg8_encode(tile, 85, subsampling="420"))
    # Aperio's JPEG has no color transform.
    return bytes(imagecodecs.jpeg8_encode(tile, 70, colorspace="YCbCr", outcolorspace="YCbCr", subsampling="444"))


def write_level(
    writer: Any, streams: Iterable[bytes], tiles_per_side: int, coding: str, icc: bytes | None = None
) -> None:
    """Writes one page of an Aperio slide. JPEG tiles share their tables."""
    tile_size, tables, streams = TILE_SIZES[coding], None, list(streams)
    if coding != "classic":
        abbreviated = {stream: writers.split_tables(stream) for stream in set(streams)}
        tables, streams = abbreviated[streams[0]][0], [abbreviated[stream][1] for stream in streams]
    side = tiles_per_side * tile_size
    writer.write(
        iter(streams),
        shape=(side, side, 3),
        dtype=np.uint8,
        tile=(tile_size, tile_size),
        compression=33005 if coding == "classic" else 7,
        compressionargs={"outcolorspace": "rgb"} if coding == "aperio" else None,
        subsampling=(2, 2) if coding == "jpeg" else None,
        photometric="ycbcr" if coding == "jpeg" else "rgb",
        jpegtables=tables,
        iccprofile=icc,
        description=f"Aperio Image Library v12\r\n{side}x{side} ({tile_size}x{tile_size})|MPP = {SLIDE_MPP}",
        metadata=None,
    )


def write_slide(path: Path, images: list[Any], tiles_per_side: int, coding: str, icc: bytes) -> None:
    """Writes a slide whose tiles all differ."""

    def encode_random_tile(seed: int) -> bytes:
        return encode_tile(make_random_crop(images, TILE_SIZES[coding], seed), coding)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, tifffile.TiffWriter(path) as writer:
        write_level(writer, pool.map(encode_random_tile, range(tiles_per_side**2)), tiles_per_side, coding, icc)
