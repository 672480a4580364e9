"""Times `info` and `decode` on every image file below the given directories beside each peer that reads it.

The rows are sorted by the ratio to the fastest peer, worst first, so that they show where to optimize next. Times are
minimum CPU times on one thread. A peer counts for `decode` only if its samples are close to subband's. Requires the
test and peers dependency groups.
"""

import argparse
import contextlib
import importlib
import logging
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import openslide
import pydicom
import tifffile
from PIL import Image

import subband

MIN_RUN_COUNT = 3
Reader = Callable[[Path], Any]
czifile, dicomsdl = importlib.import_module("czifile"), importlib.import_module("dicomsdl")


class Row(NamedTuple):
    ratio: float
    name: str
    seconds: float
    peer: str
    peer_seconds: float


def read_with_imagecodecs(codec: str, path: Path) -> Any:
    return getattr(imagecodecs, f"{codec}_decode")(path.read_bytes())


def read_with_openslide(path: Path) -> Any:
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]


def get_tiff_shape(path: Path) -> Any:
    with tifffile.TiffFile(path) as tiff:
        return tiff.series[0].shape


def get_czi_shape(path: Path) -> Any:
    with czifile.CziFile(path) as czi:
        return czi.scenes[0].shape


def get_pillow_size(path: Path) -> Any:
    with Image.open(path) as image:
        return image.size


def select_peers(path: Path) -> dict[str, dict[str, Reader]]:
    """Returns the peers' readers for each operation."""
    with path.open("rb") as file:
        prefix = file.read(132)
    if prefix.startswith((b"II*", b"II+", b"MM\0")) and prefix[128:] != b"DICM":
        return {
            "info": {"tifffile": get_tiff_shape, "OpenSlide": lambda path: openslide.OpenSlide(path).dimensions},
            "decode": {"tifffile": partial(tifffile.imread, maxworkers=1), "OpenSlide": read_with_openslide},
        }
    if prefix.startswith(b"ZISRAW"):
        return {"info": {"czifile": get_czi_shape}, "decode": {"czifile": partial(czifile.imread, maxworkers=1)}}
    if prefix[128:] == b"DICM":
        return {
            "info": {
                "dicomsdl": lambda path: dicomsdl.open(str(path)).getPixelDataInfo(),
                "pydicom": lambda path: pydicom.dcmread(path, stop_before_pixels=True).Rows,
            },
            "decode": {
                "dicomsdl": lambda path: dicomsdl.open(str(path)).pixelData(storedvalue=True),
                "pydicom": pydicom.pixels.pixel_array,
                "OpenSlide": read_with_openslide,
            },
        }
    codecs = {"jxr": ["jpegxr"], "jpeg": ["jpeg8"], "ht": ["jpeg2k", "htj2k"]}.get(subband.info(path).coder, ["jpeg2k"])
    decoders: dict[str, Reader] = {f"imagecodecs {codec}": partial(read_with_imagecodecs, codec) for codec in codecs}
    return {"info": {"Pillow": get_pillow_size}, "decode": decoders}


def is_close(actual: Any, expected: Any) -> bool:
    """Readers differ in their axis order, chroma upsampling and rounding, so this compares only sizes and means."""
    return bool(np.size(actual) == expected.size and np.allclose(np.mean(actual), expected.mean(), 0.02, 1))


def can_read(job: Callable[[], Any], expected: Any) -> bool:
    """Tries a peer in a child process, since some crash on a file that they cannot read."""
    if (child := os.fork()) == 0:
        try:
            result = job()
            os._exit(0 if expected is None or is_close(result, expected) else 1)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def time_jobs(jobs: dict[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Alternates between the jobs for about `seconds`, and returns the minimum CPU time of each."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    deadline = time.process_time() + seconds
    while len(times["subband"]) < MIN_RUN_COUNT or time.process_time() < deadline:
        for name, job in jobs.items():
            start = time.process_time()
            job()
            times[name].append(time.process_time() - start)
    return {name: min(values) for name, values in times.items()}


def measure_file(path: Path, pattern: str, seconds: float) -> Iterator[Row]:
    readers: dict[str, Reader] = {"info": subband.info, "decode": partial(subband.decode, backend="cpu", threads=1)}
    for operation, peers in select_peers(path).items():
        if not re.search(pattern, name := f"{operation}/{path}"):
            continue
        jobs: dict[str, Callable[[], object]] = {"subband": partial(readers[operation], path)}
        expected = jobs["subband"]()
        for peer, read in peers.items():
            if can_read(job := partial(read, path), None if operation == "info" else expected):
                jobs[peer] = job
        if len(jobs) > 1:
            times = time_jobs(jobs, seconds)
            own_seconds, peer = times.pop("subband"), min(times, key=times.__getitem__)
            yield Row(times[peer] / own_seconds, name, own_seconds, peer, times[peer])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--only", default="", help="run the cases whose OPERATION/PATH matches this regular expression")
    parser.add_argument("--seconds", type=float, default=0.1, help="the duration of each measurement")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    rows: list[Row] = []
    for path in sorted(path for directory in arguments.directories for path in directory.rglob("*") if path.is_file()):
        with contextlib.suppress(subband.Error):
            rows += measure_file(path, arguments.only, arguments.seconds)
    print("ratio", "case", "subband_ms", "peer", "peer_ms", sep="\t")
    for row in sorted(rows):
        print(f"{row.ratio:.2f}\t{row.name}\t{1000 * row.seconds:.3f}\t{row.peer}\t{1000 * row.peer_seconds:.3f}")


if __name__ == "__main__":
    main()
