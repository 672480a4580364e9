"""Generates large files of a periodic noisy pattern with the CLIs of OpenJPEG and OpenJPH."""

import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The period is prime, so that neighboring code-blocks differ.
PERIOD = 251


@dataclass
class Pattern:
    side: int
    channels: int = 1
    bits: int = 8
    noise: int = 4

    @cached_property
    def band(self) -> NDArray[Any]:
        """The first PERIOD rows, which repeat down the image."""
        sinusoid = np.sin(np.arange(PERIOD) * 2 * np.pi / PERIOD)
        period = (2 + np.outer(sinusoid, sinusoid))[..., None] * 2 ** (self.bits - 2)
        period = period + np.random.default_rng(0).integers(self.noise, size=(PERIOD, PERIOD, self.channels))
        band = period.astype(np.uint8 if self.bits <= 8 else np.uint16)[:, np.arange(self.side) % PERIOD]
        return np.ascontiguousarray(band[..., 0] if self.channels == 1 else band)

    def check(self, image: NDArray[Any], x: int = 0, y: int = 0) -> None:
        band = np.roll(self.band[:, x : x + image.shape[1]], -y, axis=0)
        for top in range(0, len(image), PERIOD):
            rows = image[top : top + PERIOD]
            if not np.array_equal(rows, band[: len(rows)]):
                raise ValueError(f"rows {y + top} to {y + top + len(rows) - 1} differ from the pattern")

    def encode(self, path: Path, program: str, *options: str) -> Path:
        """Encodes the pattern to `path` with `program`, unless `path` exists."""
        if path.exists():
            return path
        source, temporary_path = (
            path.with_suffix(".pgm" if self.channels == 1 else ".ppm"),
            path.with_stem(f"_{path.stem}"),
        )
        band = self.band.astype(self.band.dtype.newbyteorder(">"))
        with source.open("wb") as file:
            file.write(f"P{5 if self.channels == 1 else 6}\n{self.side} {self.side}\n{2**self.bits - 1}\n".encode())
            for top in range(0, self.side, PERIOD):
                file.write(band[: self.side - top].data)
        subprocess.run([program, "-i", source, "-o", temporary_path, *options], check=True, stdout=subprocess.DEVNULL)
        source.unlink()
        return temporary_path.rename(path)
