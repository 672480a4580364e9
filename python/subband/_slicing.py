"""NumPy's indexing of an `ImageFile`, which decodes only the selected rows, columns and frames."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np

from . import _core
from ._arrays import Array
from ._errors import ERROR_TYPES, InvalidArgumentError, LimitExceededError, emit_warnings

if TYPE_CHECKING:
    from ._image_file import ImageFile

# Distinct indices along one axis, in ascending order.
Selection: TypeAlias = range | Array

# These bound the memory that a strided selection needs besides its result.
_BATCH_BYTES = 64 << 20
_BATCH_REGION_COUNT = 4096
# Even one pixel of JPEG 2000 needs a code-block of each subband, so a narrower gap is cheaper to decode than to skip.
_MAX_CODESTREAM_GAP = 512


class ArrayIndexError(InvalidArgumentError, IndexError):
    """An index is invalid for the image. NumPy raises `IndexError` in the same cases."""


class _Run(NamedTuple):
    """Selected indices along one axis that are decoded as one interval."""

    start: int
    size: int
    source: slice | Array
    """The selected indices, relative to `start`."""
    destination: slice


def _select_indices(index: Any, axis: int, size: int) -> tuple[Selection, Any]:
    """Return the indices that `index` needs, and the index that gives the result from an array of only those."""
    if isinstance(index, slice):
        try:
            selection = range(*index.indices(size))
        except (TypeError, ValueError) as error:
            raise ArrayIndexError(f"the index of axis {axis} is {index}: {error}") from None
        return (selection, slice(None)) if selection.step > 0 else (selection[::-1], slice(None, None, -1))
    try:
        indices = np.asarray(index if hasattr(index, "__len__") or isinstance(index, bool) else operator.index(index))
    except (TypeError, ValueError):
        indices = np.empty((), object)
    if indices.dtype == bool and indices.shape == (size,):
        indices = np.flatnonzero(indices)
    if indices.size and not (indices.dtype.kind in "iu" and -size <= int(indices.min()) <= int(indices.max()) < size):
        raise ArrayIndexError(
            f"the index of axis {axis} is {index!r}; expected a slice, integers from {-size} to {size - 1}, "
            f"or a mask of length {size}"
        )
    distinct, positions = np.unique(indices.astype(np.int64) % size, return_inverse=True)
    return distinct, positions.reshape(indices.shape) if indices.ndim else 0


def _parse_key(key: Any, shape: tuple[int, ...]) -> tuple[list[Selection], tuple[Any, ...]]:
    """Return the selection of each axis, and the key that gives the result from the array of those selections."""
    entries = list(key) if isinstance(key, tuple) else [key]
    ellipsis_count = sum(entry is Ellipsis for entry in entries)
    index_count = sum(entry is not None for entry in entries) - ellipsis_count
    if ellipsis_count > 1:
        raise ArrayIndexError(f"the key has {ellipsis_count} ellipses; expected at most 1")
    if index_count > len(shape):
        raise ArrayIndexError(f"the key has {index_count} indices, but the image has shape {shape}")
    selections: list[Selection] = [range(size) for size in shape]
    axis = 0
    for position, entry in enumerate(entries):
        if entry is Ellipsis:
            axis += len(shape) - index_count
        elif entry is not None:
            selections[axis], entries[position] = _select_indices(entry, axis, shape[axis])
            axis += 1
    return selections, tuple(entries)


def _is_contiguous(selection: Selection) -> bool:
    return bool(selection[-1] - selection[0] + 1 == len(selection))


def _split_into_runs(selection: Selection, max_gap: int, alignment: int) -> list[_Run]:
    """Split `selection` where neighbors are more than `max_gap` apart, and at each multiple of `alignment`."""
    indices = np.arange(selection.start, selection.stop, selection.step) if isinstance(selection, range) else selection
    starts = np.flatnonzero((np.diff(indices) > max_gap) | (np.diff(indices // alignment) != 0)) + 1
    runs = []
    for begin, end in itertools.pairwise([0, *starts.tolist(), len(indices)]):
        first, last = int(indices[begin]), int(indices[end - 1])
        source = slice(None, None, selection.step) if isinstance(selection, range) else indices[begin:end] - first
        runs.append(_Run(first, last - first + 1, source, slice(begin, end)))
    return runs


def _plan_batches(
    file: "ImageFile", frame_count: int, rows: Selection, columns: Selection
) -> Iterator[list[tuple[int, _Run, _Run]]]:
    """Yield batches of regions, each as (position among the selected frames, rows, columns)."""
    info = file.info
    tile_height, tile_width = info.tile_height or info.height, info.tile_width or info.width
    max_gap = _MAX_CODESTREAM_GAP if info.format in ("j2k", "jp2", "jph") else max(tile_height, tile_width)
    column_runs = _split_into_runs(columns, min(tile_width, max_gap), info.width)
    pixel_bytes = info.channels * file.dtype.itemsize
    row_count = max(_BATCH_BYTES // (max(run.size for run in column_runs) * pixel_bytes), _MAX_CODESTREAM_GAP)
    row_count -= row_count % tile_height if tile_height <= row_count else 0
    row_runs = _split_into_runs(rows, min(tile_height, max_gap), row_count)
    batch: list[tuple[int, _Run, _Run]] = []
    batch_bytes = 0
    for position, row_run, column_run in itertools.product(range(frame_count), row_runs, column_runs):
        region_bytes = row_run.size * column_run.size * pixel_bytes
        if batch and (batch_bytes + region_bytes > _BATCH_BYTES or len(batch) == _BATCH_REGION_COUNT):
            yield batch
            batch, batch_bytes = [], 0
        batch.append((position, row_run, column_run))
        batch_bytes += region_bytes
    yield batch


def _gather_pixels(file: "ImageFile", frames: Selection, rows: Selection, columns: Selection) -> Array:
    """Return the selected pixels as (frames, rows, columns, channels), whatever their spacing."""
    shape = len(frames), len(rows), len(columns), file.info.channels
    limit = _core.resolve_limits(file._decoder_settings[2])["output_bytes"]
    if (byte_count := math.prod(shape) * file.dtype.itemsize) > limit:
        raise LimitExceededError(f"the result would take {byte_count} bytes, and the limit `output_bytes` is {limit}")
    pixels = np.empty(shape, file.dtype)
    warnings: dict[str, None] = {}
    for jobs in _plan_batches(file, len(frames), rows, columns):
        regions = [(column.start, row.start, column.size, row.size) for _, row, column in jobs]
        batch = file.read_regions(regions, frame=[int(frames[position]) for position, _, _ in jobs])
        for errors in batch.errors, batch.group_errors:
            if errors:
                raise ERROR_TYPES[errors[0].code](errors[0].message)
        for group in batch.groups:
            warnings |= dict.fromkeys(itertools.chain.from_iterable(group.warnings))
            for index, image in zip(group.indices, group.tensor, strict=True):
                position, row, column = jobs[index]
                pixels[position, row.destination, column.destination] = image[row.source][:, column.source]
    emit_warnings(list(warnings), stacklevel=4)
    return pixels


def read_pixels(file: "ImageFile", frames: Selection, rows: Selection, columns: Selection) -> Array:
    """Return the selected pixels with all their channels, in C order."""
    if _is_contiguous(rows) and _is_contiguous(columns) and len(frames) in (1, file.frames):
        region = int(columns[0]), int(rows[0]), len(columns), len(rows)
        return cast("Array", file.read(region, frame=int(frames[0]) if len(frames) == 1 else None))
    return _gather_pixels(file, frames, rows, columns)


class ArrayMixin:
    """The part of NumPy's array interface that `dask.array.from_array` and similar consumers require."""

    # Otherwise `__getitem__` would make the image iterable, one decoded row at a time.
    __iter__ = None

    @property
    def ndim(self) -> int:
        """The length of `shape`."""
        return len(cast("ImageFile", self).shape)

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of a tile along the axes of `shape`. dask aligns its automatic chunks to it."""
        file = cast("ImageFile", self)
        height, width, *channels = file.info.shape
        tile_size = min(file.info.tile_height or height, height), min(file.info.tile_width or width, width)
        return (*((1,) if file.frames > 1 else ()), *tile_size, *channels)

    def __getitem__(self, key: Any) -> Any:
        """Return `read()[key]`, and decode only what that needs.

        Raises:
            InvalidArgumentError: `key` is invalid. This exception is also an `IndexError`.
            Error: As for `read`.
        """
        file = cast("ImageFile", self)
        file._get_native()
        selections, remaining_key = _parse_key(key, file.shape)
        shape = tuple(map(len, selections))
        if 0 in shape:
            return np.empty(shape, file.dtype)[remaining_key]
        frames = selections.pop(0) if file.frames > 1 else range(1)
        rows, columns, *channels = selections
        if channels and len(channels[0]) < file.info.channels:
            return file._read_channels(frames, rows, columns, channels[0]).reshape(shape)[remaining_key]
        return read_pixels(file, frames, rows, columns).reshape(shape)[remaining_key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgumentError("copy is False, but an ImageFile must be decoded into a new array")
        return np.asarray(cast("ImageFile", self).read(), dtype)

    def _read_channels(self, frames: Selection, rows: Selection, columns: Selection, channels: Selection) -> Array:
        """As `read_pixels`, for some of the channels. An image that decodes channels separately overrides this."""
        return read_pixels(cast("ImageFile", self), frames, rows, columns).take(channels, axis=-1)
