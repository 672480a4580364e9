"""`PatchBatch`, and the base class of the datasets that decode a batch in one call."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate, get_worker_info

from subband._arrays import Array
from subband._batch import Batch, ItemError
from subband._decoder import Layout, get_shared_decoder
from subband._errors import ERROR_TYPES, InvalidArgumentError
from subband._options import ItemOptions
from subband._tensors import PerChannel, get_dtype_name, make_destination
from subband._threads import count_cores

Conversion: TypeAlias = tuple[Any, PerChannel, PerChannel]


class PatchBatch(NamedTuple):
    """Row i of `images` and `labels` belongs to patch `indices[i]` of the dataset. Failed patches have no row."""

    images: torch.Tensor
    labels: torch.Tensor | None
    indices: torch.Tensor
    """The dataset index of each row. This tensor is always on the host."""
    errors: list[ItemError]
    """The failed patches. Each `index` is a dataset index."""


def format_patch_error(error: ItemError) -> str:
    return f"patch {error.index}: {error.message}"


def get_worker_thread_count() -> int | None:
    """Return this `DataLoader` worker's share of the cores, or None outside a worker."""
    worker = get_worker_info()
    return None if worker is None else max(count_cores() // int(worker.num_workers), 1)


def resolve_conversion(dtype: Any, mean: PerChannel, std: PerChannel, options: ItemOptions) -> Conversion:
    """Return the arguments with the name of the result's dtype, which is None for the stored type."""
    has_value_transform = bool(options.rescale) or not (options.window is None or options.window is False)
    if dtype is not None or mean is not None or std is not None or has_value_transform:
        dtype = get_dtype_name("float32" if dtype is None else dtype)
    return dtype, mean, std


def decode_into_tensor(
    images: torch.Tensor, items: list[Any], layout: Layout, conversion: Conversion, decoder_settings: tuple[Any, ...]
) -> list[ItemError]:
    """Decode item i to `images[i]`, and return the items' errors. `decoder_settings` is (backend, threads, limits)."""
    backend, threads, limits = decoder_settings
    decoder = get_shared_decoder(str(images.device), backend, threads or get_worker_thread_count(), limits)
    stream = torch.cuda.current_stream(images.device) if images.is_cuda else None
    destination = make_destination(images, stream, decoder._cuda_index, *conversion, is_single_image=False)
    batch = Batch(decoder._native.decode_batch(items, layout, *destination), images)
    for group_error in batch.group_errors:
        raise ERROR_TYPES[group_error.code](group_error.message)
    return batch.errors


def make_samples(batch: PatchBatch) -> list[Any]:
    """Return the images of `batch`, or (image, label) pairs. Raise its first error."""
    if batch.errors:
        raise ERROR_TYPES[batch.errors[0].code](format_patch_error(batch.errors[0]))
    return list(batch.images if batch.labels is None else zip(batch.images, batch.labels, strict=True))


class BatchDataset(Dataset):  # type: ignore[misc]
    """A dataset for `Loader` and `DataLoader`. A subclass implements `__len__` and `_decode_patches`."""

    transform: Callable[[torch.Tensor], Any] | None = None
    _shape: tuple[int, ...]
    _labels: Any = None

    def __len__(self) -> int:
        raise NotImplementedError

    @property
    def labels(self) -> Any:
        """A tensor with a row for each patch, or None. This property is writable."""
        return self._labels

    @labels.setter
    def labels(self, labels: Any) -> None:
        labels = labels if labels is None or torch.is_tensor(labels) else torch.from_numpy(np.array(labels))
        if labels is not None and labels.shape[:1] != (len(self),):
            raise InvalidArgumentError(f"there are {len(self)} patches, but labels has the shape {tuple(labels.shape)}")
        self._labels = labels

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Return the samples of one `DataLoader` batch. A corrupt patch raises its error."""
        batch = self._decode_patches(indices, "cpu")
        if self.transform is not None and not batch.errors:
            batch = batch._replace(images=list(map(self.transform, batch.images)))
        return make_samples(batch)

    def read(self, indices: Sequence[int], device: object = "cpu") -> PatchBatch:
        """Decode the patches at `indices` to `device`, as one batch.

        Returns:
            The patches in the order of `indices`. Corrupt and truncated ones are omitted, and listed in `errors`.
            The results of `transform` are collated as in PyTorch's `DataLoader`.

        Raises:
            Error: A patch failed for any other reason, such as an unreadable file.
        """
        batch = self._decode_patches(indices, device)
        if self.transform is None:
            return batch
        if len(batch.images):
            return batch._replace(images=default_collate(list(map(self.transform, batch.images))))
        # An empty batch must have the shape and the dtype that the model expects.
        sample = self.transform(batch.images.new_zeros(self._shape))
        return batch._replace(images=sample[None][:0]) if torch.is_tensor(sample) else batch

    def _parse_indices(self, indices: Any) -> Array:
        values = indices.tolist() if hasattr(indices, "tolist") else indices
        array, count = np.array([operator.index(index) for index in values], np.int64), len(self)
        for index in array[(array < -count) | (array >= count)]:
            raise IndexError(f"index is {index}, but the dataset has {count} patches")
        return array % max(count, 1)

    def _decode_patches(self, indices: Sequence[int], device: object) -> PatchBatch:
        raise NotImplementedError

    def _omit_failed_patches(
        self, images: torch.Tensor, patch_indices: Array, row_errors: list[ItemError]
    ) -> PatchBatch:
        """Return the batch without its corrupt patches. The indices of `row_errors` are rows of `images`."""
        errors = [dataclasses.replace(error, index=int(patch_indices[error.index])) for error in row_errors]
        for error in errors:
            if error.code not in ("invalid_data", "truncated"):
                raise ERROR_TYPES[error.code](format_patch_error(error))
        if errors:
            valid_rows = np.delete(np.arange(len(patch_indices)), [error.index for error in row_errors])
            # Index a byte view, because PyTorch does not implement indexing for every unsigned dtype.
            images = images.view(torch.uint8)[torch.from_numpy(valid_rows)].view(images.dtype)
            patch_indices = patch_indices[valid_rows]
        valid_indices = torch.from_numpy(patch_indices)
        labels = None if self._labels is None else self._labels[valid_indices].to(images.device)
        return PatchBatch(images, labels, valid_indices, errors)
