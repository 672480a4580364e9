"""Times `read_series` on a CT series in each transfer syntax beside its peers, and compares all results.

Each run lists a directory in the page cache, sorts its slices and returns one volume. The one-core rows alternate
between the readers and measure CPU time. Requires the test and peers dependency groups.
"""

import argparse
import functools
import importlib.metadata
import importlib.util
import os
import statistics
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from slide_files import load_images, make_random_crop

import subband

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
writers = importlib.import_module("dicom_writers")

SYNTAXES = {
    "uncompressed": uid.ExplicitVRLittleEndian,
    "lossless-jpeg": uid.JPEGLosslessSV1,
    "jpeg-ls": uid.JPEGLSLossless,
    "rle": uid.RLELossless,
}
SIDE, INTERCEPT = 512, -1024
GPU_SLICE_COUNT, GPU_HOST_CORES = 512, 4


def encode_rle(image: Any) -> bytes:
    """Returns the Pixel Data of one frame. pydicom's own encoder would take minutes for a series."""
    planes = (image >> 8).astype(np.uint8), image.astype(np.uint8)
    high, low = (
        data + bytes(len(data) % 2) for data in (bytes(imagecodecs.packbits_encode(plane)) for plane in planes)
    )
    return pydicom.encaps.encapsulate([struct.pack("<16I", 2, 64, 64 + len(high), *[0] * 13) + high + low])


def write_series(directory: Path, volume: Any, syntax: str) -> None:
    """Writes 200 private elements into each header, as scanners do."""
    private = [pydicom.DataElement(0x00191000 + index, "LO", f"value {index}") for index in range(200)]
    attributes: dict[str, Any] = {"RescaleSlope": 1, "RescaleIntercept": INTERCEPT}
    if syntax == uid.RLELossless:
        attributes["PixelData"] = lambda index: encode_rle(volume[index])
    writers.write_slices(directory, volume, syntax=syntax, elements=private, **attributes)


def read_with_dicomsdl(directory: Path) -> Any:
    dicomsdl = importlib.import_module("dicomsdl")
    files = sorted(
        (dicomsdl.open(str(path)) for path in directory.iterdir()), key=lambda file: file.ImagePositionPatient[2]
    )
    volume = np.empty((len(files), SIDE, SIDE), np.uint16)
    for image, file in zip(volume, files, strict=True):
        file.copyFrameData(0, image)
    return volume


def read_with_pydicom(directory: Path) -> Any:
    files = sorted(map(pydicom.dcmread, directory.iterdir()), key=lambda file: float(file.ImagePositionPatient[2]))
    return np.stack([file.pixel_array for file in files])


def read_with_simpleitk(directory: Path) -> Any:
    """SimpleITK always returns modality values."""
    sitk = importlib.import_module("SimpleITK")
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    return sitk.GetArrayFromImage(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory))))


def make_imagecodecs_loop(directory: Path, slice_count: int, name: str) -> Callable[[], Any]:
    """Returns a loop over the codec alone: the frames are extracted and sorted beforehand."""
    datasets = (pydicom.dcmread(directory / f"IM{index}") for index in range(slice_count))
    streams = [pydicom.encaps.get_frame(dataset.PixelData, 0, number_of_frames=1) for dataset in datasets]

    def decode_streams() -> Any:
        volume = np.empty((slice_count, SIDE, SIDE), np.uint16)
        for image, stream in zip(volume, streams, strict=True):
            if name == "rle":
                imagecodecs.dicomrle_decode(stream, np.uint16, out=image.view(np.uint8).ravel())
            else:
                (imagecodecs.jpegls_decode if name == "jpeg-ls" else imagecodecs.jpeg8_decode)(stream, out=image)
        return volume

    return decode_streams


def read_with_subband(directory: Path, **options: Any) -> Any:
    return subband.read_series(directory, **options).volume


def measure_readers(
    readers: dict[str, Callable[[], Any]], expected: Any, clock: Callable[[], float], repeats: int
) -> None:
    """Prints each reader's times, and its ratio to the first reader. The first round only checks the results."""
    times: dict[str, list[float]] = {name: [] for name in readers}
    for name, read in readers.items():
        result = read()
        if isinstance(result, subband.DeviceTensor):
            result = importlib.import_module("torch").from_dlpack(result).cpu().numpy()
        is_rescaled = name.startswith("SimpleITK") or "Hounsfield" in name
        assert np.array_equal(result, expected.astype(np.int32) + INTERCEPT if is_rescaled else expected), name
    for _ in range(repeats):
        for name, read in readers.items():
            start = clock()
            read()
            times[name].append(1000 * (clock() - start))
    reference = statistics.median(next(iter(times.values())))
    for name, values in times.items():
        median = statistics.median(values)
        print(
            f"  {name:44} {median:8.1f} ms ({min(values):.1f} to {max(values):.1f}) {median / reference:6.2f}",
            flush=True,
        )


def benchmark_cpu(directory: Path, volume: Any, name: str, arguments: argparse.Namespace) -> None:
    read = functools.partial(read_with_subband, directory, backend="cpu")
    readers: dict[str, Callable[[], Any]] = {"subband, one core": functools.partial(read, threads=1)}
    readers["subband, one core, Hounsfield units"] = functools.partial(read, threads=1, rescale=True)
    if name != "uncompressed":
        readers[f"imagecodecs {imagecodecs.__version__}, frames in memory"] = make_imagecodecs_loop(
            directory, len(volume), name
        )
    if name == "uncompressed" or arguments.all_peers:
        peers = {"dicomsdl": read_with_dicomsdl, "pydicom": read_with_pydicom, "SimpleITK": read_with_simpleitk}
        for peer, read_with_peer in peers.items():
            if importlib.util.find_spec(peer):
                readers[f"{peer} {importlib.metadata.version(peer)}"] = functools.partial(read_with_peer, directory)
            else:
                print(f"  {peer} is not installed")
    measure_readers(readers, volume, time.process_time, arguments.repeats)
    counts = sorted({1, len(os.sched_getaffinity(0))})
    readers = {f"subband, threads={count}, wall time": functools.partial(read, threads=count) for count in counts}
    measure_readers(readers, volume, time.perf_counter, arguments.repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a directory with ct_* images")
    parser.add_argument("--syntaxes", nargs="+", choices=SYNTAXES, default=list(SYNTAXES))
    parser.add_argument("--slices", type=int, help=f"the slice count: 300, or {GPU_SLICE_COUNT} with --cuda")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--all-peers", action="store_true", help="run the DICOM readers on compressed series too")
    parser.add_argument("--cuda", action="store_true", help=f"time device results, pinned to {GPU_HOST_CORES} cores")
    arguments = parser.parse_args()
    if arguments.cuda:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:GPU_HOST_CORES])
    images = load_images(arguments.pictures, "ct_*")
    slice_count = arguments.slices or (GPU_SLICE_COUNT if arguments.cuda else 300)
    volume = np.stack([make_random_crop(images, SIDE, seed) for seed in range(slice_count)]).astype(np.uint16)
    for name in arguments.syntaxes:
        with tempfile.TemporaryDirectory() as temporary_name:
            write_series(directory := Path(temporary_name), volume, SYNTAXES[name])
            print(f"{slice_count} different CT slices of {SIDE} x {SIDE}, {name}", flush=True)
            if arguments.cuda:
                read = functools.partial(read_with_subband, directory, device="cuda", rescale=True)
                measure_readers({"subband, CUDA, Hounsfield units": read}, volume, time.perf_counter, arguments.repeats)
            else:
                benchmark_cpu(directory, volume, name, arguments)


if __name__ == "__main__":
    main()
