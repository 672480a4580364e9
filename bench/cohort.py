"""Measures the start time, the memory and the shuffled reading rate of a PatchDataset over many large slides.

The slides are symbolic links to one generated SVS file, so they are in the page cache. Each is parsed and cached as a
file of its own. Their tiles are blank, so the rate shows the cost of the index, not of decoding.
"""

import argparse
import itertools
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from slide_files import TILE_SIZES, encode_tile, write_level

from subband.torch import Loader, PatchDataset

# JPEG codes this level exactly.
GRAY_LEVEL = 128


def write_blank_slide(path: Path, tiles_per_side: int, icc_bytes: int) -> None:
    """Writes the pages of a scanner's file: three levels and a thumbnail."""
    tile = np.full((TILE_SIZES["aperio"],) * 2 + (3,), GRAY_LEVEL, np.uint8)
    stream = encode_tile(tile, "aperio")
    with tifffile.TiffWriter(path) as writer:
        for downsample in (1, 4, 16):
            count = tiles_per_side // downsample
            write_level(writer, [stream] * count**2, count, "aperio", bytes(icc_bytes) or None)
            if downsample == 1:
                writer.write(tile, description="Aperio Image Library\nthumbnail", metadata=None)


def get_peak_memory_text() -> str:
    return f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=10_000)
    parser.add_argument("--tiles", type=int, default=320, help="tiles per side of level 0, a multiple of 16")
    parser.add_argument("--icc-bytes", type=int, default=0, help="the size of each slide's ICC profile")
    parser.add_argument("--batches", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        slide = Path(name) / "slide.svs"
        # A child writes it, so that the peak memory below is the dataset's.
        writer = multiprocessing.get_context("fork").Process(
            target=write_blank_slide, args=(slide, arguments.tiles, arguments.icc_bytes)
        )
        writer.start()
        writer.join()
        paths = [Path(name) / f"{index}.svs" for index in range(arguments.slides)]
        for path in paths:
            path.symlink_to(slide)
        print(f"{len(paths)} slides of {arguments.tiles**2} tiles; after the imports, {get_peak_memory_text()}")

        start, cpu_start = time.perf_counter(), time.process_time()
        patches = PatchDataset(paths, size=224, mpp=0.5)
        batches = iter(Loader(patches, 256, shuffle=True))
        next(batches)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        print(f"{len(patches)} patches; the first batch after {seconds:.1f} s ({cpu_seconds:.1f} s of CPU time)")

        start = time.process_time()
        for batch in itertools.islice(batches, arguments.batches):
            assert len(batch.images) == 256 and batch.images[:, :, 0, 0].eq(GRAY_LEVEL).all()
        rate = 256 * arguments.batches / (time.process_time() - start)
        print(f"{arguments.batches} shuffled batches: {rate:.0f} patches per CPU second, {get_peak_memory_text()}")


if __name__ == "__main__":
    main()
