"""The geometry of a stack of parallel slices in patient coordinates (PS3.3 C.7.6.2.1.1). Lengths are millimeters."""

import math

import numpy as np

from subband._arrays import Array

# Positions are often rounded to a hundredth or a tenth of a millimeter.
POSITION_ROUNDING = 0.101


def compute_normal(cosines: Array) -> Array | None:
    """Return the unit normal of ImageOrientationPatient, or None if that is absent or degenerate."""
    (a, b, c), (d, e, f) = cosines.reshape(2, 3).tolist()
    normal = b * f - c * e, c * d - a * f, a * e - b * d
    length = math.hypot(*normal)
    return np.array(normal) / length if length > 0.5 else None


def cluster_rows(rows: Array, tolerance: float) -> Array:
    """Return a label for each row, equal for rows whose values are within about `tolerance` of each other.

    The labels of a single column ascend with its values. NaN is one value.
    """
    labels = np.zeros(len(rows), np.int64)
    for column in np.where(np.isnan(rows), -1e12, rows).T:
        if np.ptp(column) <= tolerance:
            continue
        values, indices = np.unique(column, return_inverse=True)
        is_start = np.diff(values, prepend=-np.inf) > tolerance
        # A chain of small steps is cut, so that a slow drift does not form one cluster.
        starts = np.maximum.accumulate(np.where(is_start, values, -np.inf))
        is_start |= np.diff((values - starts) // (2 * tolerance), prepend=0) > 0
        labels = np.unique(labels * (len(values) + 1) + np.cumsum(is_start)[indices], return_inverse=True)[1]
    return labels


def is_evenly_spaced(depths: Array) -> bool:
    """`depths` are distances along the normal, in ascending or descending order."""
    if len(depths) < 3:
        return True
    gaps = np.abs(np.diff(depths))
    mean_gap = float(gaps.mean())
    even_depths = np.linspace(float(depths[0]), float(depths[-1]), len(depths))
    deviations = depths - even_depths
    drift = np.abs(deviations).max()
    return bool(
        np.ptp(gaps) <= min(POSITION_ROUNDING + 0.01 * mean_gap, 0.3 * mean_gap)
        and drift <= min(POSITION_ROUNDING + 0.02 * mean_gap, 0.3 * mean_gap)
    )


def get_min_spacing(pixel_spacing: Array) -> float:
    """Return the smaller value of PixelSpacing, or 0 if it is absent."""
    return 0 if math.isnan(spacing := float(pixel_spacing.min())) else spacing


def get_in_plane_tolerance(pixel_spacing: Array) -> float:
    return POSITION_ROUNDING + get_min_spacing(pixel_spacing) / 4


def is_collinear(positions: Array, normal: Array, tolerance: float) -> bool:
    """Return whether the positions are on one line through the slices. A tilted gantry makes that line oblique."""
    depths = positions @ normal
    first, last = depths.argmin(), depths.argmax()
    expected = positions[first]
    if (extent := depths[last] - depths[first]) > 1e-3:
        expected = expected + np.outer((depths - depths[first]) / extent, positions[last] - positions[first])
    return bool(np.abs(positions - expected).max() <= tolerance)


def make_affine(cosines: Array, pixel_spacing: Array, slice_step: Array, origin: Array) -> Array:
    """`pixel_spacing` is the distance between rows, and then between columns."""
    affine = np.eye(4)
    affine[:3] = np.stack([cosines[:3] * pixel_spacing[1], cosines[3:] * pixel_spacing[0], slice_step, origin], axis=1)
    return affine
