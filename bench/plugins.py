"""Times each plug-in against the one that it replaces, in CPU time on one core.

python bench/plugins.py RGB_IMAGE GRAY_16_BIT_IMAGE
"""

import io
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import imagecodecs.numcodecs
import numpy as np
import pydicom.pixels
import zarr
from PIL import Image

import subband.numcodecs
import subband.pillow
import subband.pydicom
import subband.zarr


def measure_cpu_seconds(operation: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.process_time()
        operation()
        times.append(time.process_time() - start)
    return min(times)


def print_result(name: str, baseline_seconds: float, subband_seconds: float) -> None:
    speedup = baseline_seconds / subband_seconds
    print(f"{name:50} {baseline_seconds * 1e3:8.2f} ms {subband_seconds * 1e3:8.2f} ms {speedup:6.1f} times")


def time_pydicom(image: Any) -> None:
    subband.pydicom.register()
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(image, "MONOCHROME2", 16)
    compress = partial(dataset.compress, pydicom.uid.JPEG2000Lossless, image)
    times = [measure_cpu_seconds(partial(compress, encoding_plugin=name)) for name in ("pylibjpeg", "subband")]
    print_result("pydicom, encoding .90, pylibjpeg", *times)
    for syntax in pydicom.uid.JPEG2000Lossless, pydicom.uid.HTJ2KLossless:
        encode = (
            imagecodecs.htj2k_encode if "HT" in syntax.keyword else partial(imagecodecs.jpeg2k_encode, codecformat=0)
        )
        dataset.PixelData = pydicom.encaps.encapsulate([bytes(encode(image, reversible=True))])
        dataset.file_meta.TransferSyntaxUID = syntax
        read = partial(pydicom.pixels.pixel_array, dataset)
        assert np.array_equal(read(decoding_plugin="subband"), image)
        times = [measure_cpu_seconds(partial(read, decoding_plugin=name)) for name in ("pylibjpeg", "subband")]
        print_result(f"pydicom, decoding .{syntax.split('.')[-1]}, pylibjpeg", *times)


def time_pillow(image: Any) -> None:
    def load(file: bytes | bytearray) -> None:
        Image.open(io.BytesIO(file)).load()

    files = imagecodecs.jpeg2k_encode(image, reversible=True), imagecodecs.htj2k_encode(image, reversible=True)
    operations: dict[str, Callable[[], object]] = {
        "saving": lambda: Image.fromarray(image).save(io.BytesIO(), "JPEG2000", mct=1),
        "opening classic": partial(load, files[0]),
        "opening HTJ2K": partial(load, files[1]),
    }
    baseline_times = {name: measure_cpu_seconds(operation) for name, operation in operations.items()}
    subband.pillow.register()
    assert all(Image.open(io.BytesIO(file)).tobytes() == image.tobytes() for file in files)
    for name, operation in operations.items():
        print_result(f"Pillow, {name}, its OpenJPEG", baseline_times[name], measure_cpu_seconds(operation))


def time_zarr(image: Any) -> None:
    def time_write_and_read(**options: Any) -> tuple[float, float]:
        array = zarr.create_array({}, data=image, chunks=(256, 256, 3), **options)
        assert np.array_equal(array[...], image)
        return measure_cpu_seconds(partial(array.__setitem__, ..., image)), measure_cpu_seconds(lambda: array[...])

    imagecodecs.numcodecs.register_codecs(verbose=False)
    baseline_times = time_write_and_read(zarr_format=2, compressors=imagecodecs.numcodecs.Htj2k(reversible=True))
    for name, subband_times in (
        ("numcodecs", time_write_and_read(zarr_format=2, compressors=subband.numcodecs.Htj2k())),
        ("zarr", time_write_and_read(serializer=subband.zarr.Htj2k(), compressors=None)),
    ):
        print_result(f"{name}, writing, imagecodecs' OpenJPH", baseline_times[0], subband_times[0])
        print_result(f"{name}, reading, imagecodecs' OpenJPH", baseline_times[1], subband_times[1])


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    color, gray = (imagecodecs.imread(name) for name in sys.argv[1:])
    time_pydicom(gray)
    time_pillow(color)
    time_zarr(color)
