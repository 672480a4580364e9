"""Measures the cost of `dtype`, `mean` and `std` on batches of 256 x 256 tiles in each format."""

import argparse
import collections
import statistics
import time
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

import subband

TILE_SIZE = 256
NORMALIZATION = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
CONVERSIONS: dict[str, dict[str, Any]] = {"uint8": {}, "int32": {"dtype": "int32"}} | {
    name: {"dtype": name, **NORMALIZATION} for name in ("float16", "bfloat16", "float32")
}


def time_batch(decoder: subband.Decoder, items: subband.Prepared, in_flight: int, **options: Any) -> float:
    """Returns the mean seconds per batch while `in_flight` batches are pending."""
    count, start = in_flight**2, time.perf_counter()
    pending: collections.deque[subband.Pending] = collections.deque()
    for index in range(count + in_flight):
        if index >= in_flight:
            assert len(pending.popleft().result().tensor) == len(items)
        if index < count:
            pending.append(decoder.submit(items, **options))
    return (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help="an RGB image larger than 256 x 256 pixels")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tiles", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    image = imagecodecs.imread(arguments.image)
    corners = np.random.default_rng(0).integers(0, np.subtract(image.shape[:2], TILE_SIZE), (arguments.tiles, 2))
    tiles = [image[y : y + TILE_SIZE, x : x + TILE_SIZE, :3].copy() for y, x in corners]
    encoder = subband.Encoder("cpu")
    workloads: dict[str, Any] = {
        "HT lossless": encoder.encode_batch(tiles),
        "HT lossy": encoder.encode_batch(tiles, quality=85),
        "JPEG": [imagecodecs.jpeg8_encode(tile, 85) for tile in tiles],
    }
    on_host = arguments.device == "cpu"
    decoder = subband.Decoder(arguments.device, "cpu" if on_host else "cuda", arguments.threads)
    print(f"{'MS/s':17}", *(f"{conversion:>9}" for conversion in CONVERSIONS))
    for name, files in workloads.items():
        items = decoder.prepare(files)
        for layout in ("nhwc", "nchw"):
            rounds = [
                [
                    time_batch(decoder, items, 1 if on_host else 4, layout=layout, **options)
                    for options in CONVERSIONS.values()
                ]
                for _ in range(arguments.repeats + 1)
            ]
            rates = (len(tiles) * tiles[0].size / statistics.median(times) / 1e6 for times in np.array(rounds[1:]).T)
            print(f"{name:12} {layout}", *(f"{rate:9.0f}" for rate in rates), flush=True)


if __name__ == "__main__":
    main()
