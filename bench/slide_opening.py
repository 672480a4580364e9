"""Times opening slides of 100,000 tiles against OpenSlide: alone, and with a first patch, which is compared.

Requires the test dependencies, because the tests' writers generate the files. Times are CPU times of this process.
"""

import argparse
import importlib
import statistics
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import openslide
import pydicom

import subband

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
containers, writers = importlib.import_module("containers"), importlib.import_module("slide_writers")

TILE_SIZE, COLUMN_COUNT, ROW_COUNT = 64, 400, 250
WIDTH, HEIGHT, TILE_COUNT = COLUMN_COUNT * TILE_SIZE, ROW_COUNT * TILE_SIZE, COLUMN_COUNT * ROW_COUNT
PATCH = (WIDTH - 100, HEIGHT - 100, 64, 64)


def make_streams() -> list[bytes]:
    streams = [writers.encode_jpeg(np.full((TILE_SIZE, TILE_SIZE, 3), value, np.uint8)) for value in range(251)]
    return [streams[index % len(streams)] for index in range(TILE_COUNT)]


def make_position_groups() -> Any:
    """Return the Per-Frame Functional Groups Sequence, encoded directly since pydicom takes a minute for it."""

    def encode_item(content: bytes) -> bytes:
        return struct.pack("<HHI", 0xFFFE, 0xE000, len(content)) + content

    items = []
    for row, column in np.ndindex(ROW_COUNT, COLUMN_COUNT):
        offsets = [(0x072A, column / 64), (0x073A, row / 64), (0x074A, 0)]
        content = b"".join(struct.pack("<HH2sH", 0x40, tag, b"DS", 10) + b"%-10.6f" % value for tag, value in offsets)
        for tag, index in (0x021E, column), (0x021F, row):
            content += struct.pack("<HH2sHi", 0x48, tag, b"SL", 4, index * TILE_SIZE + 1)
        position = encode_item(content)
        items.append(encode_item(struct.pack("<HH2s2xI", 0x48, 0x021A, b"SQ", len(position)) + position))
    value = b"".join(items)
    return pydicom.dataelem.RawDataElement(pydicom.tag.Tag(0x52009230), "SQ", len(value), value, 0, False, True)


def write_dicom(directory: Path, streams: list[bytes], is_sparse: bool) -> Path:
    directory.mkdir()
    path: Path = writers.write_dicom_level(directory / "a.dcm", np.zeros((TILE_SIZE, TILE_SIZE, 3), np.uint8), 1)
    dataset = pydicom.dcmread(path)
    dataset.TotalPixelMatrixColumns, dataset.TotalPixelMatrixRows, dataset.NumberOfFrames = WIDTH, HEIGHT, TILE_COUNT
    dataset.PixelData = pydicom.encaps.encapsulate(streams)
    if is_sparse:
        dataset.DimensionOrganizationType, dataset[0x52009230] = "TILED_SPARSE", make_position_groups()
    dataset.save_as(path)
    return path


def write_svs(path: Path, streams: list[bytes]) -> Path:
    layout = {"shape": (HEIGHT, WIDTH, 3), "dtype": np.uint8, "tile": (TILE_SIZE, TILE_SIZE), "subsampling": (1, 1)}
    description = "Aperio Image Library v12\r\n|AppMag = 40|MPP = 0.25"
    containers.tifffile.imwrite(
        path, iter(streams), **layout, compression="jpeg", photometric="ycbcr", description=description, metadata=None
    )
    return path


def compare_times(name: str, repeats: int, *functions: Callable[[], object]) -> None:
    """Alternate between subband's function and OpenSlide's, and print the median and the range of each."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, function_times in zip(functions, times, strict=True):
            start = time.process_time()
            function()
            function_times.append(1000 * (time.process_time() - start))
    cells = (f"{statistics.median(t[1:]):7.1f} ms ({min(t[1:]):.1f} to {max(t[1:]):.1f})" for t in times)
    print(f"{name:32} subband {next(cells):32} OpenSlide {next(cells)}", flush=True)


def benchmark_slide(name: str, path: Path, repeats: int) -> None:
    def read_with_subband() -> Any:
        return subband.open(path, threads=1).read(PATCH)

    def read_with_openslide() -> Any:
        return np.asarray(openslide.OpenSlide(path).read_region(PATCH[:2], 0, PATCH[2:]))[..., :3]

    assert np.array_equal(read_with_subband(), read_with_openslide())
    compare_times(name, repeats, lambda: subband.open(path, threads=1).mpp, lambda: openslide.OpenSlide(path))
    compare_times(f"{name}, first patch", repeats, read_with_subband, read_with_openslide)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats, streams = parser.parse_args().repeats, make_streams()
    print(f"{TILE_COUNT} JPEG tiles, OpenSlide {openslide.__library_version__}")
    with tempfile.TemporaryDirectory() as name:
        benchmark_slide("SVS", write_svs(Path(name, "slide.svs"), streams), repeats)
        benchmark_slide("DICOM", write_dicom(Path(name, "full"), streams, is_sparse=False), repeats)
        benchmark_slide("Sparse DICOM", write_dicom(Path(name, "sparse"), streams, is_sparse=True), repeats)


if __name__ == "__main__":
    main()
