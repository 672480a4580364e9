"""Compares `backend="auto"` with both explicit backends in a process that has not initialized CUDA.

Results are returned in host memory.
"""

import argparse
import multiprocessing
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import subband

TILE_SIZE = 256
BACKENDS = ("cpu", "cuda", "auto")
# (coder, threads, call count, batch sizes). The sizes lie on both sides of the break-even point for initializing CUDA.
CASES = [
    ("ht", 1, 1, (256, 1024, 4096)),
    ("ht", 16, 1, (1024, 8192)),
    ("classic", 1, 1, (32, 64, 128, 256)),
    ("classic", 16, 1, (512, 1024, 2048, 4096)),
    ("classic", 16, 40, (256,)),
]


def time_in_fresh_process(files: list[Any], expected_last: Any, backend: Any, threads: int, call_count: int) -> float:
    """Returns the elapsed seconds, or NaN if the last image differs from `expected_last`.

    The calls run in a child process, because a process initializes CUDA only once.
    """
    context = multiprocessing.get_context("fork")
    result = context.Value("d", float("nan"))

    def run() -> None:
        start = time.perf_counter()
        decoder = subband.Decoder("cpu", backend, threads)
        for _ in range(call_count):
            tensor = decoder.decode_batch(files).tensor
        elapsed = time.perf_counter() - start
        if np.array_equal(tensor[-1], expected_last):
            result.value = elapsed

    child = context.Process(target=run)
    child.start()
    child.join()
    return float(result.value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help="an RGB image larger than 256 x 256 pixels")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    image = np.asarray(Image.open(arguments.image).convert("RGB"))
    max_batch_size = max(max(sizes) for *_, sizes in CASES)
    corners = np.random.default_rng(0).integers(0, np.subtract(image.shape[:2], TILE_SIZE), (max_batch_size, 2))
    tiles = [image[y : y + TILE_SIZE, x : x + TILE_SIZE] for y, x in corners]
    encoder = subband.Encoder("cpu")
    files = {coder: encoder.encode_batch(tiles, coder=coder) for coder in ("ht", "classic")}
    print("coder    threads  calls  tiles", *(f"{backend + ', ms':>9}" for backend in BACKENDS), " auto / best")
    for coder, threads, call_count, sizes in CASES:
        for size in sizes:
            batch = [files[coder][index] for index in range(size)]
            rounds = [
                [time_in_fresh_process(batch, tiles[size - 1], name, threads, call_count) for name in BACKENDS]
                for _ in range(arguments.repeats)
            ]
            times = [statistics.median(column) for column in zip(*rounds, strict=True)]
            cells = (f"{1e3 * seconds:9.0f}" for seconds in times)
            print(
                f"{coder:8} {threads:7} {call_count:6} {size:6}",
                *cells,
                f"{times[2] / min(times[:2]):12.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
