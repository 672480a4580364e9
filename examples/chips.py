"""Cuts a Sentinel-2 product into georeferenced multi-band chips, and writes each as a GeoTIFF with rasterio."""

import argparse
import itertools
from pathlib import Path

import numpy as np
import rasterio

import subband

# Adjacent chips share code-blocks, so one read of several rows of chips is faster than a batch of separate regions.
CHIP_ROWS_PER_READ = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("product", help="the path or URL of a .SAFE directory or of its zip file")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--bands", nargs="+", help="such as B04 B08 B11 SCL; the default is all spectral bands")
    parser.add_argument("--size", type=int, default=264, help="a multiple of 6 keeps the 60 m pixels whole")
    arguments = parser.parse_args()

    stack, size = subband.open_bands(arguments.product, arguments.bands), arguments.size
    height, width = (extent - extent % size for extent in stack.shape[:2])
    profile = {"width": size, "height": size, "count": stack.info.channels, "dtype": stack.dtype, "crs": stack.crs}
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for top in range(0, height, CHIP_ROWS_PER_READ * size):
        strip = np.atleast_3d(stack[top : min(top + CHIP_ROWS_PER_READ * size, height), :width])
        for row, x in itertools.product(range(0, len(strip), size), range(0, width, size)):
            coefficients = stack.get_transform((x, top + row, size, size))
            transform = rasterio.Affine(*coefficients) if coefficients else None
            path = arguments.output_directory / f"{x}_{top + row}.tif"
            with rasterio.open(path, "w", "GTiff", transform=transform, **profile) as file:
                file.write(strip[row : row + size, x : x + size].transpose(2, 0, 1))
                file.descriptions = stack.band_names
    print(f"wrote {height * width // size**2} chips of {', '.join(stack.band_names)}")


if __name__ == "__main__":
    main()
