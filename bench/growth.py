"""Measures how single-thread CPU time and peak memory scale when one dimension of the input grows tenfold.

Requires Pillow and imagecodecs. Exits with status 1 if time or memory grows by a factor above 20.
"""

import argparse
import ctypes
import io
import multiprocessing
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from memory import MIB, get_peak_rss, run_cli
from PIL import Image

import subband

ONE_THREAD: dict[str, Any] = {"backend": "cpu", "threads": 1}


def make_image(height: float, width: float, channels: int = 1) -> Any:
    """Returns gradients with low-amplitude noise."""
    image = np.random.default_rng(0).integers(8, size=(round(height), round(width), channels), dtype=np.uint8)
    image += (np.arange(round(height)) % 100).astype(np.uint8)[:, None, None]
    image += (np.arange(round(width)) % 100).astype(np.uint8)[:, None]
    return image


def make_square_image(side: int, scale: int, channels: int = 1) -> Any:
    return make_image(side * scale**0.5, side * scale**0.5, channels)


def make_subsampled_planes(side: int, scale: int) -> list[Any]:
    luma = make_square_image(side, scale)[..., 0]
    return [luma, luma[::2, ::2], luma[::2, ::2]]


def encode_jpeg(image: Any) -> bytes:
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", progressive=True)
    return file.getvalue()


def encode_jxr(image: Any) -> bytes:
    return bytes(imagecodecs.jpegxr_encode(image))


# Each function maps a scale of 1 or 10 to the images and either `encode` options or another format's encoder.
AXES: dict[str, Callable[[int], tuple[list[Any], Any]]] = {
    "batch": lambda scale: ([make_image(64, 64, 3)] * 64 * scale, {}),
    "batch of mixed sizes": lambda scale: ([make_image(50 + i % 25, 50 + i // 25) for i in range(64 * scale)], {}),
    "image": lambda scale: ([make_square_image(600, scale, 3)], {}),
    "image at a bpp": lambda scale: ([make_square_image(600, scale)], {"bpp": 1}),
    "width": lambda scale: ([make_image(32, 20_000 * scale)], {}),
    "height": lambda scale: ([make_image(20_000 * scale, 32)], {}),
    "tiles": lambda scale: ([make_square_image(800, scale)], {"tile": 16, "tlm": True}),
    "odd tiles in 4:2:0": lambda scale: ([make_subsampled_planes(800, scale)], {"tile": 15}),
    "precincts": lambda scale: (
        [make_square_image(500, scale)],
        {"precincts": [8], "progression": "pcrl", "plt": True},
    ),
    "components": lambda scale: ([make_image(16, 16, 1600 * scale)], {}),
    "layers": lambda scale: ([make_square_image(400, 1)], {"layers": 25 * scale, "block": 8}),
    "layers at a bpp": lambda scale: ([make_square_image(400, 1)], {"layers": 25 * scale, "block": 16, "bpp": 3}),
    "JPEG batch": lambda scale: ([make_image(64, 64, 3)] * 64 * scale, encode_jpeg),
    "JPEG image": lambda scale: ([make_square_image(600, scale, 3)], encode_jpeg),
    "JPEG XR batch": lambda scale: ([make_image(64, 64, 3)] * 64 * scale, encode_jxr),
    "JPEG XR image": lambda scale: ([make_square_image(600, scale, 3)], encode_jxr),
}


def encode(images: list[Any], options: dict[str, Any]) -> Any:
    return subband.Encoder(**ONE_THREAD).encode_batch(images, **options)


def make_files(axis: str, scale: int) -> list[bytes]:
    images, coding = AXES[axis](scale)
    files = map(coding, images) if callable(coding) else encode(images, {"coder": "classic", **coding})
    return list(map(bytes, files))


def measure(operation: Callable[[], Any]) -> tuple[float, float]:
    """Returns the CPU seconds of `operation`, and its increase of the peak RSS in MiB."""
    # Free heap pages inherited from the parent would hide the first few MiB.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = get_peak_rss(), time.process_time()
    if errors := operation().errors:
        raise RuntimeError(errors[0].message)
    return time.process_time() - start, (get_peak_rss() - before) / MIB


def run_in_child(function: Callable[[], Any]) -> Any:
    """Calls `function` in a forked child, so that earlier runs do not affect its memory usage."""
    receiver, sender = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()
    result = receiver.recv()
    child.join()
    return result


def measure_library(axis: str, scale: int) -> Iterator[tuple[str, tuple[float, float]]]:
    images, coding = AXES[axis](scale)
    files = run_in_child(partial(make_files, axis, scale))
    operations: dict[str, Callable[[], Any]] = {} if callable(coding) else {"encode": partial(encode, images, coding)}
    operations["decode"] = lambda: subband.Decoder(**ONE_THREAD).decode_batch(files)
    operations["transcode"] = lambda: subband.Encoder(**ONE_THREAD).transcode_batch(files)
    for name, operation in operations.items():
        yield name, run_in_child(partial(measure, operation))


def measure_cli(executable: str, scale: int) -> Iterator[tuple[str, tuple[float, float]]]:
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "images")
        source.mkdir()
        for index in range(300 * scale):
            np.save(source / f"{index}.npy", make_image(32, 32))
        for name, options in ("encode", ["--coder", "classic"]), ("transcode", []), ("decode", ["--format", "npy"]):
            target = Path(directory, name)
            options += ["--backend", "cpu", "--threads", "1", "--quiet"]
            yield name, run_cli(executable, name, source, "-o", f"{target}/", *options)
            source = target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the axes whose names match this regular expression")
    parser.add_argument("--command", default="subband", help="the path of the subband CLI")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    axes = {axis: partial(measure_library, axis) for axis in AXES} | {"files": partial(measure_cli, options.command)}
    max_ratio = 0.0
    print("| Axis | Operation | CPU ms at 1x | At 10x | Ratio | MiB at 1x | At 10x | Ratio |\n" + "| --- " * 8 + "|")
    for axis, measure_axis in axes.items():
        if not re.search(options.only, axis):
            continue
        for (name, (seconds, peak)), (_, (scaled_seconds, scaled_peak)) in zip(
            measure_axis(1), measure_axis(10), strict=True
        ):
            times = f"{seconds * 1e3:.0f} | {scaled_seconds * 1e3:.0f} | {scaled_seconds / seconds:.1f}"
            print(
                f"| {axis} | {name} | {times} | {peak:.0f} | {scaled_peak:.0f} | {scaled_peak / peak:.1f} |", flush=True
            )
            max_ratio = max(max_ratio, scaled_seconds / seconds, scaled_peak / peak)
    sys.exit(int(max_ratio > 20))


if __name__ == "__main__":
    main()
