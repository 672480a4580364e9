"""The two filters of Pillow 13's `Image.thumbnail` for 8-bit samples, with its rounding.

The `size` option of `_core` cannot replace them: it has no one-pass box filter and no fractional source length.
"""

import numpy as np

from ._arrays import Array

# For complete blocks of these sizes, Pillow multiplies by a truncated reciprocal instead of dividing.
_TRUNCATED_RECIPROCAL_FACTORS = ((1, 3), (3, 1), (3, 3), (5, 5))
_WEIGHT_BITS = 22
_LANCZOS_RADIUS = 3
# The number of output rows in one matrix product. Most weights of a larger matrix would be zero.
_BLOCK_ROWS = 16


def _sum_row_groups(image: Array, factor: int, max_value: int) -> tuple[Array, Array]:
    """Return the sum of each `factor` rows, and the number of rows in each sum. The last may have fewer."""
    # The narrowest type is the fastest.
    sums: Array = image[::factor].astype(np.min_scalar_type(factor * max_value))
    for offset in range(1, min(factor, len(image))):
        rows = image[offset::factor]
        sums[: len(rows)] += rows
    return sums, np.minimum(len(image) - np.arange(len(sums)) * factor, factor)


def reduce_blocks(image: Array, x_factor: int, y_factor: int) -> Array:
    """Return the mean of each block of pixels, as `Image.reduce` does."""
    sums, row_counts = _sum_row_groups(image, y_factor, 256)
    # 256 instead of 255 leaves capacity for the rounding.
    sums, column_counts = _sum_row_groups(sums.swapaxes(0, 1), x_factor, 256 * y_factor)
    sums = sums.swapaxes(0, 1)
    counts = np.outer(row_counts, column_counts).astype(sums.dtype).reshape(*sums.shape[:2], *[1] * (sums.ndim - 2))
    sums += counts // 2
    if (x_factor, y_factor) in _TRUNCATED_RECIPROCAL_FACTORS:
        # A truncated reciprocal lowers the quotient of each exact multiple by 1.
        sums -= counts == x_factor * y_factor
    return (sums // counts).astype(np.uint8)


def _resample_rows(image: Array, source_length: float, output_length: int) -> Array:
    """Reduce the first `source_length` rows, of which the last may be a fraction, to `output_length` rows."""
    scale = float(np.float32(source_length)) / output_length
    output = np.empty((output_length, *image.shape[1:]), np.uint8)
    for first in range(0, output_length, _BLOCK_ROWS):
        centers = (np.arange(first, min(first + _BLOCK_ROWS, output_length)) + 0.5) * scale
        start = max(int(centers[0] - _LANCZOS_RADIUS * scale), 0)
        end = min(int(centers[-1] + _LANCZOS_RADIUS * scale) + 1, len(image))
        distances = (np.arange(start, end) + 0.5 - centers[:, None]) / scale
        weights = np.sinc(distances) * np.sinc(distances / _LANCZOS_RADIUS) * (np.abs(distances) < _LANCZOS_RADIUS)
        weights = np.rint(weights / weights.sum(1, keepdims=True) * (1 << _WEIGHT_BITS)) / (1 << _WEIGHT_BITS)
        # The products and their sums are exact in float64.
        rows = np.tensordot(weights, np.ascontiguousarray(image[start:end]), 1)
        output[first : first + len(rows)] = np.clip(rows + 0.5, 0, 255)
    return output


def resample_lanczos(image: Array, source_size: tuple[float, float], output_size: tuple[int, int]) -> Array:
    """Reduce the top left `source_size` pixels of `image`. The sizes are (width, height)."""
    # The order of the passes changes the rounding. This is the rule of `pixels::is_vertical_pass_first`.
    is_vertical_first = image.shape[0] - output_size[1] > 2 * (image.shape[1] - output_size[0])
    for axis in (0, 1) if is_vertical_first else (1, 0):
        image = _resample_rows(image.swapaxes(0, axis), source_size[1 - axis], output_size[1 - axis]).swapaxes(0, axis)
    return np.ascontiguousarray(image)
