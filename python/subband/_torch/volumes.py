"""`VolumeDataset`: the 3-D patches of DICOM series."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from subband._arrays import Array
from subband._batch import ItemError
from subband._decoder import Backend, freeze_limits
from subband._errors import Error, InvalidArgumentError, InvalidDataError, emit_warnings
from subband._items import RescaleOption, WindowOption
from subband._options import ItemOptions
from subband._series.discovery import FoundSeries, make_found_series
from subband._series.inputs import is_single_source
from subband._series.volume import Volume, arrange_series
from subband._storage.resolve import StorageOptions
from subband._tensors import PerChannel

from .batch import BatchDataset, PatchBatch, decode_into_tensor, get_worker_thread_count, resolve_conversion

# An open series holds about 200 bytes for each slice.
_MAX_OPEN_SERIES = 1024


def _parse_extent(value: Any, name: str) -> Array:
    try:
        width, height, depth = map(operator.index, value if isinstance(value, Iterable) else (value,) * 3)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"{name} must be an integer or (width, height, depth), not {value!r}") from None
    if not 1 <= min(width, height, depth) <= max(width, height, depth) < 2**31:
        raise InvalidArgumentError(f"{name} must be from 1 to 2**31 - 1, not {value}")
    return np.array([width, height, depth, 1])


def _get_extent(series: FoundSeries) -> tuple[int, ...]:
    """Return (width, height, depth, volume count)."""
    return (*reversed(series.shape[:-1] if series.channels > 1 else series.shape), 1)[:4]


class VolumeDataset(BatchDataset):
    """3-D patches of DICOM series. A sample has the shape (channels, depth, height, width). Nothing is resampled.

    Args:
        series: A list of first arguments of `read_series`, such as the result of `find_series`.
        corners: The first voxel of each patch, as rows of (series, x, y, z) or (series, x, y, z, volume), where
            `volume` indexes the leading axis of a 4-D series. The default is a grid of complete patches.
        labels: A number or an array for each patch.
        size: (width, height, depth) in voxels, or one number.
        stride: The step of the grid. The default is `size`. With 1, a random sampler yields random crops.
        transform: A function that is applied to the tensor of each patch.
        rescale, window, dtype, mean, std, backend, threads, limits, storage_options: As for `read_series`.

    Raises:
        InvalidArgumentError: An argument is invalid, a patch is not inside its series, or the series differ in channel
            count or dtype.
        Error: A series is not one volume, or one of its headers is corrupt.
    """

    def __init__(
        self,
        series: Any,
        corners: Any = None,
        labels: Any = None,
        *,
        size: int | Sequence[int] = 96,
        stride: int | Sequence[int] | None = None,
        transform: Callable[[torch.Tensor], Any] | None = None,
        rescale: RescaleOption = False,
        window: WindowOption = None,
        dtype: Any = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        backend: Backend = "auto",
        threads: int | None = None,
        limits: Mapping[str, int] | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        if corners is not None and stride is not None:
            raise InvalidArgumentError("stride defines a grid, so corners must be None")
        self._size = _parse_extent(size, "size")
        self._stride = self._size if stride is None else _parse_extent(stride, "stride")
        self._item_options, self.transform = ItemOptions(rescale=rescale, window=window), transform
        self._item_options.validate()
        self._backend, self._threads, self._limits = backend, threads, freeze_limits(limits)
        entries = [series] if isinstance(series, FoundSeries) or is_single_source(series) else list(series)
        self.series: list[FoundSeries] = [self._find_volume(entry, storage_options) for entry in entries]
        if not self.series:
            raise InvalidArgumentError("series is empty")

        self._conversion = dtype, _, _ = resolve_conversion(dtype, mean, std, self._item_options)
        sample_formats = {(found.channels, dtype or found.dtype.name): index for index, found in enumerate(self.series)}
        if len(sample_formats) > 1:
            examples = ", ".join(
                f"series {index} has {sample_format}" for sample_format, index in sample_formats.items()
            )
            raise InvalidArgumentError(f"the series differ in (channels, dtype): {examples}")
        ((channels, dtype_name),) = sample_formats
        self._shape, self._dtype = (channels, *self._size[2::-1].tolist()), getattr(torch, dtype_name)

        self._extents = np.array(list(map(_get_extent, self.series)))
        self._corners = None if corners is None else self._parse_corners(corners)
        self._grid_sizes = np.maximum((self._extents - self._size) // self._stride + 1, 0)
        self._first_indices = np.cumsum([0, *self._grid_sizes.prod(axis=1)])
        if corners is None and len(small := np.flatnonzero(np.diff(self._first_indices) == 0)):
            emit_warnings(
                [f"{len(small)} series are smaller than size and have no patch, such as series {small[0]}"], 2
            )
        self.labels = labels

    def __len__(self) -> int:
        return int(self._first_indices[-1]) if self._corners is None else len(self._corners)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_get_volume"}

    def locate(self, indices: Sequence[int] | torch.Tensor) -> Array:
        """Return a row of (series, x, y, z, volume) for each of `indices`."""
        patch_indices = self._parse_indices(indices)
        if self._corners is not None:
            return self._corners[patch_indices]
        series = np.searchsorted(self._first_indices, patch_indices, "right") - 1
        remainders, columns = patch_indices - self._first_indices[series], [series]
        for grid_sizes, step in zip(self._grid_sizes[series].T, self._stride, strict=True):
            remainders, cells = np.divmod(remainders, grid_sizes)
            columns.append(cells * step)
        return np.stack(columns, axis=1)

    def _find_volume(self, entry: Any, storage_options: StorageOptions) -> FoundSeries:
        if isinstance(entry, FoundSeries) and not entry.error:
            return entry
        arrangement, inputs, warnings = arrange_series(entry, self._threads, self._limits, storage_options)
        emit_warnings(warnings, stacklevel=3)
        return make_found_series(arrangement, inputs, None)

    def _parse_corners(self, corners: Any) -> Array:
        rows = np.asarray(corners)
        if rows.ndim != 2 or rows.shape[1] not in (4, 5) or rows.dtype.kind not in "iu":
            raise InvalidArgumentError("corners must be integer rows of (series, x, y, z) or (series, x, y, z, volume)")
        rows = rows.astype(np.int64)
        for row in rows[(rows[:, 0] < 0) | (rows[:, 0] >= len(self.series))]:
            raise InvalidArgumentError(f"corners has the row {row.tolist()}, but there are {len(self.series)} series")
        extents = self._extents[rows[:, 0]]
        if rows.shape[1] == 4 and (extents[:, 3] > 1).any():
            raise InvalidArgumentError("a series is 4-D, so corners must be rows of (series, x, y, z, volume)")
        rows = np.pad(rows, [(0, 0), (0, 5 - rows.shape[1])])
        for row in rows[((rows[:, 1:] < 0) | (rows[:, 1:] > extents - self._size)).any(axis=1)]:
            shape = self.series[row[0]].shape
            raise InvalidArgumentError(f"the patch at {row.tolist()} is not inside its series of shape {shape}")
        return rows

    @functools.cached_property
    def _get_volume(self) -> Callable[[int], Volume]:
        return functools.lru_cache(_MAX_OPEN_SERIES)(self._open_volume)

    def _open_volume(self, index: int) -> Volume:
        found = self.series[index]
        arrangement, inputs, _ = arrange_series(found, self._threads or get_worker_thread_count(), self._limits, None)
        if arrangement.shape != found.shape:
            raise InvalidDataError(f"{inputs.get_name(0)}: the shape of its series has changed from {found.shape}")
        return Volume(arrangement.frames, self._backend, self._threads, self._limits)

    def _decode_patches(self, indices: Sequence[int], device: object) -> PatchBatch:
        patch_indices = self._parse_indices(indices)
        channels, depth, height, width = self._shape
        # Each slice of each patch is one item.
        items: list[Any] = []
        slice_ranges: dict[int, tuple[Volume, range]] = {}
        for row, (series, x, y, z, volume_index) in enumerate(self.locate(patch_indices).tolist()):
            first_slice = volume_index * int(self._extents[series, 2]) + z
            try:
                volume, slices = self._get_volume(series), range(first_slice, first_slice + depth)
                items += volume.make_items(slices, (x, y, width, height), self._item_options)
                slice_ranges[row] = volume, slices
            except Error as error:
                items += [error] * depth
        images = torch.empty((len(items), height, width, channels), dtype=self._dtype, device=device)
        decoder_settings = self._backend, self._threads, self._limits
        errors: dict[int, ItemError] = {}
        for item_error in decode_into_tensor(images, items, "nhwc", self._conversion, decoder_settings):
            row, offset = divmod(item_error.index, depth)
            message = item_error.message
            if row in slice_ranges:
                volume, slices = slice_ranges[row]
                message = volume.add_file_name(slices[offset], message)
            errors.setdefault(row, ItemError(row, item_error.code, message))
        patches = images.view(len(patch_indices), depth, height, width, channels).movedim(4, 1)
        return self._omit_failed_patches(patches.contiguous(), patch_indices, list(errors.values()))
