"""The geometry of patches at a given resolution, for `ImageFile.read_patches` and `PatchDataset`."""

import reprlib
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._arrays import Array
from ._errors import InvalidArgumentError
from ._slide import normalize_mpp

if TYPE_CHECKING:
    from ._image_file import ImageFile


# A level that is this much coarser than requested is enlarged, instead of reducing one with 4 or 16 times the pixels.
_LEVEL_TOLERANCE = 1.05
# A TIFF writer's default resolution, such as 72 dpi, is 353 micrometers per pixel or more.
_MAX_TIFF_ENLARGEMENT = 100
_MAX_COORDINATE = 2**31 - 1


class PatchGeometry(NamedTuple):
    """How the patches of one image are read. Each pair is (x, y) or (width, height)."""

    level: int
    downsample: float
    scale: tuple[float, float]
    """The size of an output pixel in full-resolution pixels."""
    level_size: tuple[int, int]
    """The size of a patch in the pixels of `level`."""
    resized_size: tuple[int, int] | None
    """The size of a patch in output pixels, or None if that equals `level_size`."""

    def compute_rects(self, corners: Array) -> Array:
        """Return rows of (x, y, width, height) in the pixels of `level`."""
        rects = np.empty((len(corners), 4), np.int64)
        rects[:, :2], rects[:, 2:] = np.ceil(corners / self.downsample), self.level_size
        return rects


def scale_lengths(lengths: tuple[int, int], scale: tuple[float, float]) -> tuple[int, int]:
    """Return (width, height) in pixels that are `scale` times smaller."""
    if max(lengths[0] * scale[0], lengths[1] * scale[1]) > _MAX_COORDINATE:
        raise InvalidArgumentError(f"a size of {lengths} at a scale of {scale} exceeds {_MAX_COORDINATE} pixels")
    return max(round(lengths[0] * scale[0]), 1), max(round(lengths[1] * scale[1]), 1)


def compute_scale(patch_mpp: tuple[float, float], image_mpp: tuple[float, float]) -> tuple[float, float]:
    return patch_mpp[0] / image_mpp[0], patch_mpp[1] / image_mpp[1]


def compute_patch_geometry(file: "ImageFile", size: tuple[int, int], mpp: Any, level: int | None) -> PatchGeometry:
    """Select the level and the region size for patches of `size` output pixels."""
    if (patch_mpp := normalize_mpp(mpp)) is None:
        level = file._validate_level(0 if level is None else level)
        downsample = file.downsamples[level]
        return PatchGeometry(level, downsample, (downsample, downsample), size, None)
    if level is not None:
        raise InvalidArgumentError("mpp and level are mutually exclusive")
    scale = compute_scale(patch_mpp, image_mpp := file._require_mpp())
    if file.vendor == "generic-tiff" and file._mpp is None and min(scale) * _MAX_TIFF_ENLARGEMENT < 1:
        raise InvalidArgumentError(
            f"mpp is {patch_mpp[0]:g}, but the TIFF file declares {image_mpp[0]:g} micrometers per pixel, "
            "which is probably its writer's default: give the true value with subband.open(path, mpp=...)"
        )
    scale_lengths(size, scale)  # This rejects an excessive size.
    # The coarsest levels of a JPEG 2000 image with an offset origin may be empty.
    levels = [index for index, lengths in enumerate(file._level_sizes) if min(lengths) > 0]
    fine_levels = [index for index in levels if file.downsamples[index] <= _LEVEL_TOLERANCE * min(scale)]
    level = max(fine_levels, key=file.downsamples.__getitem__, default=0)
    downsample = file.downsamples[level]
    level_size = max(round(size[0] * scale[0] / downsample), 1), max(round(size[1] * scale[1] / downsample), 1)
    return PatchGeometry(level, downsample, scale, level_size, None if level_size == size else size)


def parse_integer_rows(rows: Any) -> Array | None:
    """Return a table of coordinates as int64, or None if it is not 2-D or has a fraction or an excessive value."""
    try:
        rows = rows.cpu() if hasattr(rows, "cpu") else rows
        array = np.asarray(rows if hasattr(rows, "__len__") else list(rows))
    except (TypeError, ValueError):
        return None
    if array.ndim != 2 or array.dtype.kind not in "iuf":
        return np.empty((0, 2), np.int64) if array.shape == (0,) else None
    if array.size and not -_MAX_COORDINATE <= float(array.min()) <= float(array.max()) <= _MAX_COORDINATE:
        return None
    integers = array.astype(np.int64, copy=False)
    return integers if array.dtype.kind != "f" or np.array_equal(integers, array) else None


def parse_corners(corners: Any) -> Array:
    rows = parse_integer_rows(corners)
    if rows is None or rows.shape[1] != 2:
        raise InvalidArgumentError(f"corners must be rows of two 32-bit integers, (x, y), not {reprlib.repr(corners)}")
    return rows
