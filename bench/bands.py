"""Reads multi-band chips from a Sentinel-2-like product with `open_bands`, against rasterio, on one thread.

Times are the CPU time of the process. Each run opens the files and reads other chips, so no reader's cache helps.
"""

import argparse
import contextlib
import statistics
import time
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import rasterio

import subband

# The resolution of each band of a Level-2A product, in units of 10 m.
FACTORS = [6, 1, 1, 1, 2, 2, 2, 1, 2, 6, 2, 2]
CHIP_SIZE = 264
# Sentinel-2's tile size and code-block size at each resolution.
LAYOUTS = {1: (1024, 64), 2: (640, 64), 6: (192, 32)}


def write_bands(directory: Path, picture: Any, side: int, kind: str) -> list[Path]:
    paths = []
    for index, factor in enumerate(FACTORS):
        paths.append(path := directory / f"{side}_{index}_{kind}.{'jp2' if kind == 'classic' else 'tif'}")
        if path.exists():
            continue
        size, (tile, block) = side // factor, LAYOUTS[factor]
        samples = np.roll(np.pad(picture, (0, size), "symmetric"), 97 * index, (0, 1))[:size, :size]
        options: dict[str, Any] = {"driver": "COG", "BLOCKSIZE": 1024 if factor == 1 else 512, "OVERVIEWS": "NONE"}
        options |= {"COMPRESS": "DEFLATE", "PREDICTOR": "YES"}
        if kind == "classic":
            options = {"driver": "JP2OpenJPEG", "QUALITY": 100, "REVERSIBLE": True, "RESOLUTIONS": 5, "PLT": True}
            options |= {"BLOCKXSIZE": tile, "BLOCKYSIZE": tile, "CODEBLOCK_WIDTH": block, "CODEBLOCK_HEIGHT": block}
        grid = {"crs": "EPSG:32632", "transform": rasterio.Affine(10 * factor, 0, 5e5, 0, -10 * factor, 5e6)}
        with rasterio.open(path, "w", width=size, height=size, count=1, dtype="uint16", **grid, **options) as file:
            file.write(samples, 1)
    return paths


def read_with_rasterio(paths: list[Path], corners: list[list[int]]) -> Any:
    chips = np.empty((len(corners), len(paths), CHIP_SIZE, CHIP_SIZE), np.uint16)
    with contextlib.ExitStack() as stack:
        stack.enter_context(rasterio.Env(GDAL_NUM_THREADS=1, OPJ_NUM_THREADS=0))
        for band, (path, factor) in enumerate(zip(paths, FACTORS, strict=True)):
            dataset = stack.enter_context(rasterio.open(path))
            for chip, (x, y) in zip(chips, corners, strict=True):
                window = tuple((start // factor, (start + CHIP_SIZE) // factor) for start in (y, x))
                dataset.read(1, window=window, out=chip[band])
    return chips


def read_with_subband(paths: list[Path], corners: list[list[int]], device: str = "cpu") -> Any:
    stack = subband.open_bands(paths, backend="cpu" if device == "cpu" else "cuda", threads=1)
    regions = [(x, y, CHIP_SIZE, CHIP_SIZE) for x, y in corners]
    return stack.read_regions(regions, layout="nchw", device=device).groups[0].tensor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="keeps the generated bands")
    parser.add_argument("picture", type=Path, help="a 16-bit gray PNG that is mirrored to fill the bands")
    parser.add_argument("--side", type=int, default=10980, help="the size of a 10 m band, as a multiple of 6")
    parser.add_argument("--chips", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()

    arguments.directory.mkdir(parents=True, exist_ok=True)
    picture = imagecodecs.imread(arguments.picture)
    random = np.random.default_rng(0)
    for kind in "classic", "cog":
        paths = write_bands(arguments.directory, picture, arguments.side, kind)
        for count in arguments.chips:
            times: dict[str, list[float]] = {"subband": [], "rasterio": []}
            for _ in range(arguments.runs):
                corners = (6 * random.integers((arguments.side - CHIP_SIZE) // 6, size=(count, 2))).tolist()
                results = []
                for name, read in ("subband", read_with_subband), ("rasterio", read_with_rasterio):
                    start = time.process_time()
                    results.append(read(paths, corners))
                    times[name].append(1000 * (time.process_time() - start))
                np.testing.assert_array_equal(*results)
                if subband.cuda_unavailable_reason() is None:
                    start = time.perf_counter()
                    read_with_subband(paths, corners, "cuda")
                    times.setdefault("subband on CUDA, wall time", []).append(1000 * (time.perf_counter() - start))
            medians = {name: statistics.median(values) for name, values in times.items()}
            cells = [f"{name} {medians[name]:.0f} ms ({min(each):.0f}-{max(each):.0f})" for name, each in times.items()]
            print(f"{kind}, {count} chips: {', '.join(cells)}: {medians['rasterio'] / medians['subband']:.1f}x")


if __name__ == "__main__":
    main()
