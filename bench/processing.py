"""Times `size` and `srgb` against Pillow and lcms2, and checks the results.

subband's time for a stage is that of a batch with the stage less that of the same batch without it. On the CPU, all
times are the CPU time of one thread.
"""

import argparse
import functools
import importlib
import io
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, ImageCms

import subband

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
PROFILES = importlib.import_module("profiles").PROFILES

SOURCE_SIDE, RESULT_SIDE = 443, 224
ROUND_COUNT = 15


def make_crops(directory: Path, side: int, count: int) -> list[Any]:
    pictures = [imagecodecs.imread(path) for path in sorted(directory.glob("he_*"))]
    random = np.random.default_rng(0)
    crops = []
    for index in range(count):
        picture = pictures[index % len(pictures)]
        y, x = (random.integers(size - side + 1) for size in picture.shape[:2])
        crops.append(np.ascontiguousarray(np.rot90(picture[y : y + side, x : x + side], index)))
    return crops


def compare_stage(
    name: str, sources: list[Any], fields: dict[str, Any], run_peer: Callable[[Any], Any], tolerance: int, device: Any
) -> None:
    """Prints the median milliseconds for each image, and exits if a result differs from the peer's."""
    items = [subband.Item(source, **fields) for source in sources]
    images = [Image.fromarray(subband.decode(source)) for source in sources]
    result = subband.Decoder(backend=device).decode_batch(items).tensor
    difference = np.abs(result - np.array([run_peer(image) for image in images], int)).max()
    if difference > tolerance:
        sys.exit(f"{name}: the difference from the peer is {difference}, and the tolerance is {tolerance}")

    decoder = subband.Decoder(device, device, threads=1 if device == "cpu" else None)
    clock = time.thread_time if device == "cpu" else time.perf_counter

    def measure_call(function: Callable[[Any], object], argument: object) -> float:
        start = clock()
        function(argument)
        return 1e3 * (clock() - start) / len(sources)

    plain, processed = decoder.prepare(sources), decoder.prepare(items)
    own_times, peer_times = [], []
    for _ in range(ROUND_COUNT):
        own_times.append(measure_call(decoder.decode_batch, processed) - measure_call(decoder.decode_batch, plain))
        peer_times.append(measure_call(lambda batch: [run_peer(image) for image in batch], images))
    lower, own, upper = statistics.quantiles(own_times)
    peer = statistics.median(peer_times)
    print(f"{name:24} {own:7.3f} ms ({lower:.3f} to {upper:.3f})   Pillow {peer:7.3f} ms   {peer / own:5.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="a directory with H&E images whose names start with he_")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=16, help="the images in a batch; use 256 on a GPU")
    arguments = parser.parse_args()

    sources = [
        imagecodecs.jpeg8_encode(crop, 70) for crop in make_crops(arguments.pictures, SOURCE_SIDE, arguments.batch)
    ]
    for resample in ("nearest", "box", "bilinear", "bicubic", "lanczos"):
        resize = functools.partial(
            Image.Image.resize, size=(RESULT_SIDE, RESULT_SIDE), resample=Image.Resampling[resample.upper()]
        )
        fields = {"size": RESULT_SIDE, "resample": resample}
        compare_stage(f"{SOURCE_SIDE} to {RESULT_SIDE}, {resample}", sources, fields, resize, 0, arguments.device)

    crops = make_crops(arguments.pictures, RESULT_SIDE, arguments.batch)
    for name in ("adobe", "table"):
        transform = ImageCms.buildTransform(io.BytesIO(PROFILES[name]), ImageCms.createProfile("sRGB"), "RGB", "RGB")
        sources = [subband.encode(crop, icc=PROFILES[name], quality=50) for crop in crops]
        compare_stage(f"sRGB of {RESULT_SIDE}, {name}", sources, {"srgb": True}, transform.apply, 2, arguments.device)


if __name__ == "__main__":
    main()
