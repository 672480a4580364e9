"""Computes the downsample factors of pyramid levels, and intersects tile rectangles, for all containers."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from subband._arrays import Array

Size: TypeAlias = tuple[int, int]
# An array with four rows (left, top, right, bottom) and a column for each box. Right and bottom are exclusive.
Boxes: TypeAlias = Array


class LevelGeometry(NamedTuple):
    """The dimensions of one level. Sizes are (width, height)."""

    size: Size
    tile_size: Size
    pixel_spacing: float = 0
    """The pixel spacing from the metadata, in any unit that all levels share, or 0 if it is unknown."""


def find_integer_downsample(full_size: Size, size: Size) -> int | None:
    """Return the factor that reduces `full_size` to `size`, rounded up or down. A power of two is preferred."""
    ratio = max(full_size) / max(size)
    for factor in (2 ** max(round(math.log2(ratio)), 0), max(round(ratio), 1)):
        if all(abs(full_length / factor - length) <= 1 for full_length, length in zip(full_size, size, strict=True)):
            return int(factor)
    return None


def _get_declared_downsample(base: LevelGeometry, level: LevelGeometry) -> float | None:
    """Return the ratio of the pixel spacings if it matches the level's size, with up to two tiles of padding."""
    if not (0 < base.pixel_spacing * 1.05 < level.pixel_spacing < base.pixel_spacing * 2**31):
        return None
    ratio = level.pixel_spacing / base.pixel_spacing
    # Spacings are written with few digits, or are computed from rounded sizes.
    for factor in (2 ** round(math.log2(ratio)), round(ratio), ratio):
        exact_size = np.divide(base.size, factor)
        padding = np.subtract(level.size, exact_size)
        if abs(factor - ratio) <= 0.02 * ratio and np.all((padding >= -1) & (padding < 2 * np.array(level.tile_size))):
            return float(factor)
    return None


def _is_padded_reduction(full_size: Size, level: LevelGeometry, factor: float) -> bool:
    return all(
        length % tile_length == 0 and length - tile_length < full_length / factor < length + 1
        for full_length, length, tile_length in zip(full_size, level.size, level.tile_size, strict=True)
    )


def find_downsamples(levels: Sequence[LevelGeometry]) -> list[float | None]:
    """Return each level's downsample, or None if it is not a reduction of `levels[0]`, which is the largest.

    The sizes alone do not determine the downsample of a level that is padded to a multiple of its tile size.
    """
    base, downsamples = levels[0], list[float | None]([1])
    previous_downsample, previous_ratio, is_padded = 1.0, 0.0, False
    for level in levels[1:]:
        integer_downsample = find_integer_downsample(base.size, level.size)
        ratio = max(base.size) / max(level.size)
        errors = np.abs(np.divide(base.size, ratio) - level.size)
        unpadded_downsample = integer_downsample or (ratio if np.all(errors <= 2 + 0.02 * np.array(level.size)) else 0)
        factors = [previous_downsample * multiplier for multiplier in (2, 3, 4, 8, 16)]
        factors = [factor for factor in factors if _is_padded_reduction(base.size, level, factor)]
        downsample = _get_declared_downsample(base, level)
        if (
            integer_downsample
            and integer_downsample > previous_downsample
            and np.any(np.mod(level.size, level.tile_size))
        ):
            downsample = integer_downsample
        elif downsample is None and previous_downsample * previous_ratio in factors:
            # Several factors may produce the same padded size, so repeat the ratio of the previous two levels.
            downsample = previous_downsample * previous_ratio
        elif (
            downsample is None
            and len(factors) == 1
            and (is_padded or not integer_downsample or integer_downsample <= previous_downsample)
        ):
            downsample = factors[0]
        downsample = downsample or unpadded_downsample
        downsamples.append(downsample if downsample > previous_downsample else None)
        if downsample > previous_downsample:
            previous_downsample, previous_ratio, is_padded = (
                downsample,
                downsample / previous_downsample,
                downsample != unpadded_downsample,
            )
    return downsamples


def get_boxes(tiles: Array, scale: float = 1) -> Boxes:
    """Return the bounding boxes of `tiles` in a level that is `scale` times smaller, rounded outward."""
    x, y, width, height = (tiles[name].astype(np.int64) for name in ("x", "y", "width", "height"))
    starts, ends = np.divide([x, y], scale), np.divide([x + width, y + height], scale)
    return np.concatenate([np.floor(starts), np.ceil(ends)]).astype(np.int64)


def get_max_size(boxes: Boxes) -> Array:
    sizes = boxes[2:] - boxes[:2]
    return sizes.max(axis=1, initial=1)  # type: ignore[no-any-return]


def find_corner_cells(boxes: Boxes, cell_size: Array) -> Array:
    """Return the grid buckets of the four corners of each box as (column << 32) + row, in one column per box."""
    left, top, right, bottom = np.maximum(boxes - [[0], [0], [1], [1]], 0) // np.tile(cell_size, 2)[:, None]
    return np.stack([(column << 32) + row for column in (left, right) for row in (top, bottom)])


def may_overlap(boxes: Boxes, other_boxes: Boxes) -> Array:
    """Return whether each box shares a bucket with any of `other_boxes`, in a grid as coarse as the largest box.

    The test is conservative: it has false positives, but no false negatives.
    """
    cell_size = np.maximum(get_max_size(boxes), get_max_size(other_boxes))
    return np.isin(find_corner_cells(boxes, cell_size), find_corner_cells(other_boxes, cell_size)).any(0)  # type: ignore[no-any-return]
