"""Reads windows of a Sentinel-2-like band from a file and over loopback HTTP, against OpenJPEG, on one thread.

Times are the CPU time of the process, which includes the server. Requires opj_compress on PATH.
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
from patterns import Pattern
from range_server import serve

import subband

BAND = Pattern(10980, bits=15, noise=512)
ENCODER_OPTIONS = ["-t", "1024,1024", "-n", "5", "-c", ",".join(["[256,256]"] * 5), "-PLT"]
WINDOW_SIZE = 256
# The window origins are seeded, and not aligned with tiles or precincts.
CORNERS = np.random.default_rng(0).integers(BAND.side - WINDOW_SIZE, size=(11, 2)).tolist()


class Component(ctypes.Structure):
    _fields_ = (("numbers", c_uint32 * 11), ("data", POINTER(c_int32)))


class Image(ctypes.Structure):
    _fields_ = (("numbers", c_uint32 * 6), ("components", POINTER(Component)))


def read_with_openjpeg(library: Any, buffer_bytes: int, file: Any, x: int, y: int) -> Any:
    """Creates a codec for each window, because OpenJPEG decodes only one window per codec from a tiled image."""

    def read(destination: int, count: int, _: int) -> int:
        data = file.read(count)
        ctypes.memmove(destination, data, len(data))
        return len(data) or -1

    def skip(count: int, _: int) -> int:
        file.seek(count, 1)
        return count

    callbacks = {
        "read": CFUNCTYPE(c_int64, c_void_p, c_size_t, c_void_p)(read),
        "skip": CFUNCTYPE(c_int64, c_int64, c_void_p)(skip),
        "seek": CFUNCTYPE(c_int, c_int64, c_void_p)(lambda offset, _: file.seek(offset) == offset),
    }
    library.opj_stream_create.restype = library.opj_create_decompress.restype = c_void_p
    stream = c_void_p(library.opj_stream_create(c_size_t(buffer_bytes), 1))
    library.opj_stream_set_user_data_length(stream, c_uint64(file.seek(0, 2)))
    file.seek(0)
    for name, callback in callbacks.items():
        getattr(library, f"opj_stream_set_{name}_function")(stream, callback)
    codec, image = c_void_p(library.opj_create_decompress(2)), POINTER(Image)()  # 2 is JP2.
    parameters = ctypes.create_string_buffer(1 << 14)
    library.opj_set_default_decoder_parameters(parameters)
    if not (
        library.opj_setup_decoder(codec, parameters)
        and library.opj_read_header(stream, codec, ctypes.byref(image))
        and library.opj_set_decode_area(codec, image, x, y, x + WINDOW_SIZE, y + WINDOW_SIZE)
        and library.opj_decode(codec, stream, image)
    ):
        raise RuntimeError(f"OpenJPEG failed to decode the window at ({x}, {y})")
    window = np.ctypeslib.as_array(image[0].components[0].data, (WINDOW_SIZE, WINDOW_SIZE)).astype(np.uint16)
    library.opj_image_destroy(image)
    library.opj_destroy_codec(codec)
    library.opj_stream_destroy(stream)
    return window


def open_image(file: Any) -> subband.ImageFile:
    file.seek(0)
    return subband.open(file, backend="cpu", threads=1)


def compare_readers(source_name: str, open_file: Callable[..., Any], library: Any, response_sizes: list[int]) -> None:
    # OpenJPEG has its own buffer, so disable fsspec's read-ahead for it.
    subband_file, openjpeg_file = open_file(), open_file(cache_type="none")
    image = open_image(open_file())
    image.read((0, 0, 1, 1))
    readers: dict[str, Callable[[int, int], Any]] = {
        "subband, opening each time": lambda x, y: open_image(subband_file).read((x, y, WINDOW_SIZE, WINDOW_SIZE)),
        "subband, already open": lambda x, y: image.read((x, y, WINDOW_SIZE, WINDOW_SIZE)),
        "OpenJPEG, default 1 MiB buffer": partial(read_with_openjpeg, library, 1 << 20, openjpeg_file),
        "OpenJPEG, 4 KiB buffer": partial(read_with_openjpeg, library, 4096, openjpeg_file),
    }
    results: dict[str, list[tuple[float, int, int]]] = {name: [] for name in readers}
    for x, y in CORNERS:
        for name, reader in readers.items():
            response_sizes.clear()
            start = time.process_time()
            window = reader(x, y)
            results[name].append((time.process_time() - start, len(response_sizes), sum(response_sizes)))
            BAND.check(window, x, y)
    for name, runs in results.items():
        seconds, requests, fetched = zip(*runs, strict=True)
        traffic = f"{statistics.median(requests)} | {max(fetched) / 1e6:.2f}" if any(requests) else " | "
        print(f"| {source_name} | {name} | {statistics.median(seconds) * 1e3:.1f} | {traffic} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="caches the generated file between runs")
    parser.add_argument(
        "--openjpeg", default="build/peers/lib/libopenjp2.so", help="the path of OpenJPEG's shared library"
    )
    options = parser.parse_args()
    library = ctypes.CDLL(options.openjpeg)
    path = BAND.encode(options.directory / "band.jp2", "opj_compress", *ENCODER_OPTIONS)

    print("| From | Reader | Median CPU ms | Median requests | Maximum MB |\n| --- | --- | --- | --- | --- |")
    compare_readers("file", lambda **_: path.open("rb", buffering=0), library, [])
    with serve(path.read_bytes()) as (url, response_sizes):
        open_remote = partial(fsspec.filesystem("http").open, url)
        compare_readers("HTTP", open_remote, library, response_sizes)
        response_sizes.clear()
        if not np.array_equal(open_image(open_remote()).read(level=4), subband.decode(path.read_bytes(), reduce=4)):
            raise ValueError("read(level=4) over HTTP differs from decode(reduce=4)")
        size, requests, fetched = path.stat().st_size, len(response_sizes), sum(response_sizes)
        print(f"\nThe 1/16 overview takes {requests} requests and {fetched / size:.2%} of {size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
