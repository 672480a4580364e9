"""Writes source images for the benchmarks, from the sample data that scikit-image and pydicom install.

There are few of them, and those for satellite scenes and radiographs are other kinds of image, so the results differ
somewhat from those in docs/performance.md.
"""

import argparse
import importlib.resources
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import skimage.data

import subband

Array = np.ndarray[Any, Any]


def read_slice(name: str) -> Array:
    """Returns one of pydicom's images, with its minimum shifted to 0."""
    image: Array = subband.decode(importlib.resources.files("pydicom.data").joinpath(f"test_files/{name}").read_bytes())
    shifted: Array = image.astype(np.int32) - int(image.min())
    return shifted.astype(np.uint16)


def to_deep_gray(image: Array) -> Array:
    """Returns the sum of the channels, which has about 10 bits."""
    gray: Array = image.sum(axis=2, dtype=np.uint16)
    return gray


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    images = {
        "he_colon": skimage.data.immunohistochemistry(),
        "ct_head": read_slice("J2K_pixelrep_mismatch.dcm"),
        "mr_abdomen": read_slice("examples_overlay.dcm"),
        "photo_astronaut": skimage.data.astronaut(),
        "photo_motorcycle": skimage.data.stereo_motorcycle()[0],
        "sat_deep_field": to_deep_gray(skimage.data.hubble_deep_field()),
        "xray_retina": to_deep_gray(skimage.data.retina()),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, image in images.items():
        imagecodecs.imwrite(output_directory / f"{name}.png", image)


if __name__ == "__main__":
    main()
