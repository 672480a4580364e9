"""The positions of the patches of a cohort: a regular grid under a mask, or a table of the user's corners."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from subband._arrays import Array
from subband._errors import InvalidArgumentError
from subband._patches import parse_integer_rows

_Pair = tuple[int, int]


class SlideGrid(NamedTuple):
    """The cells of one slide, which are numbered by frame, then row, then column."""

    columns: int
    rows: int
    step_x: int
    step_y: int
    first_frame: int
    runs: Array
    """Rows of (first cell, cell count) of the cells that are patches."""


def _compute_window_means(values: Array, starts: Array, length: float) -> Array:
    """Return the mean of the rows of `values` from each of `starts` over `length`. Both may be fractional."""
    sums = np.cumsum(values, axis=0, dtype=np.uint32 if values.dtype == bool else np.float64)

    def integrate_rows(ends: Array) -> Array:
        rows = np.minimum(ends.astype(np.int64), len(values) - 1)
        integrals: Array = sums[rows] - values[rows] * (rows + 1 - ends)[:, None]
        return integrals

    means: Array = (integrate_rows(starts + length) - integrate_rows(starts)) / length
    return means


def _parse_mask(mask: Any) -> Array:
    array = np.asarray(mask.cpu() if hasattr(mask, "cpu") else mask)
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "biu":
        raise InvalidArgumentError(
            f"a mask must be a 2-D array of booleans or integers, not {array.dtype} of shape {array.shape}"
        )
    return array.astype(bool, copy=False)


def make_slide_grid(
    image_size: _Pair, patch_size: _Pair, step: _Pair, frames: range, mask: Any, min_coverage: float
) -> SlideGrid:
    """Return the complete patches of `frames` that `mask` covers. The pairs are in full-resolution pixels."""
    columns, rows = (max((image_size[axis] - patch_size[axis]) // step[axis] + 1, 0) for axis in (0, 1))
    if mask is None:
        return SlideGrid(columns, rows, *step, frames.start, np.array([[0, columns * rows * len(frames)]]))
    coverage = _parse_mask(mask)
    for axis, count in ((1, rows), (0, columns)):
        scale = len(coverage) / image_size[axis]
        coverage = _compute_window_means(coverage, np.arange(count) * step[axis] * scale, patch_size[axis] * scale).T
    # The tolerance absorbs rounding, so that 0 means "any overlap" and 1 means "entirely inside".
    is_selected = coverage.ravel() >= min(max(min_coverage - 1e-6, 1e-9), 1 - 1e-6)
    runs = np.flatnonzero(np.diff(np.tile(is_selected, len(frames)), prepend=False, append=False)).reshape(-1, 2)
    runs[:, 1] -= runs[:, 0]
    return SlideGrid(columns, rows, *step, frames.start, runs)


class PatchGrid:
    """The grids of all slides. Its memory is proportional to the runs of adjacent patches, not to the patches."""

    def __init__(self, grids: Sequence[SlideGrid]) -> None:
        self._parameters = np.array([grid[:-1] for grid in grids], np.int64)
        self._first_runs = np.cumsum([0] + [len(grid.runs) for grid in grids])
        self._first_cells = np.concatenate([grid.runs[:, 0] for grid in grids])
        self._first_patches = np.cumsum(np.concatenate([[0], *(grid.runs[:, 1] for grid in grids)]))

    def __len__(self) -> int:
        return int(self._first_patches[-1])

    def locate_patches(self, indices: Array) -> Array:
        """Return rows of (slide, x, y, frame)."""
        runs = np.searchsorted(self._first_patches, indices, "right") - 1
        slides = np.searchsorted(self._first_runs, runs, "right") - 1
        columns, rows, step_x, step_y, first_frames = self._parameters[slides].T
        lines, column = np.divmod(self._first_cells[runs] + indices - self._first_patches[runs], columns)
        frame, row = np.divmod(lines, rows)
        return np.column_stack([slides, column * step_x, row * step_y, first_frames + frame])


class PatchTable:
    """The user's corners."""

    def __init__(self, corners: Any, slide_count: int) -> None:
        rows = parse_integer_rows(corners)
        if rows is None or rows.shape[1] not in ((2, 3, 4) if slide_count == 1 or not len(rows) else (3, 4)):
            array = corners if hasattr(corners, "dtype") else np.asarray(corners, dtype=object)
            dtype = array.dtype if hasattr(corners, "dtype") or array.ndim != 2 else np.asarray(corners).dtype
            raise InvalidArgumentError(
                "corners must be rows of integers, (slide, x, y), (slide, x, y, frame) or for one slide (x, y), "
                f"but has the shape {tuple(array.shape)} and the dtype {dtype}"
            )
        self.has_frames = rows.shape[1] == 4
        self.rows = np.zeros((len(rows), 4), np.int32)
        """Rows of (slide, x, y, frame)."""
        self.rows[:, slice(1, 3) if rows.shape[1] == 2 else slice(rows.shape[1])] = rows
        slides = self.rows[:, 0]
        for index in np.flatnonzero((slides < 0) | (slides >= slide_count)):
            raise InvalidArgumentError(
                f"corners[{index}] refers to slide {slides[index]}, but there are {slide_count} slides"
            )

    def __len__(self) -> int:
        return len(self.rows)

    def group_by_slide(self, slide_count: int) -> list[Array]:
        """Return the indices of each slide's rows."""
        order = np.argsort(self.rows[:, 0], kind="stable")
        return np.split(order, np.searchsorted(self.rows[order, 0], np.arange(1, slide_count)))

    def locate_patches(self, indices: Array) -> Array:
        return self.rows[indices].astype(np.int64)
