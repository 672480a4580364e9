"""`Loader`: decodes the next batches of a dataset on background threads."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils.data import BatchSampler, RandomSampler, Subset

from subband._devices import get_cuda_index
from subband._errors import InvalidArgumentError, emit_warnings

from .batch import BatchDataset, PatchBatch, format_patch_error
from .permutation import PermutationSampler

_MAX_RANDOM_SAMPLER_LENGTH = 1 << 22


def _record_stream(value: object) -> None:
    """Mark the device tensors in `value`, which a transform may have nested, as in use on the current stream."""
    if isinstance(value, torch.Tensor):
        if value.is_cuda:
            value.record_stream(torch.cuda.current_stream(value.device))
    elif isinstance(value, Mapping | list | tuple):
        for element in value.values() if isinstance(value, Mapping) else value:
            _record_stream(element)


class Loader:
    """Yields `PatchBatch`es, while background threads decode the next ones directly into the memory of `device`.

    A corrupt patch is omitted from its batch, with a `DecodeWarning`. A batch may therefore be empty: it is still
    yielded, so that all ranks of a distributed job take the same number of steps.

    Args:
        dataset, batch_size, shuffle, sampler, drop_last, generator: As for PyTorch's `DataLoader`.
        device: The device of the images and labels. "cuda" is the device that is current at construction.
        prefetch: The number of batches that are decoded ahead.

    Raises:
        InvalidArgumentError: `dataset` is a `Subset`, `batch_size` or `prefetch` is less than 1, or both `shuffle` and
            `sampler` are set.
    """

    def __init__(
        self,
        dataset: BatchDataset,
        batch_size: int,
        shuffle: bool = False,
        sampler: Iterable[int] | None = None,
        *,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
        device: object = "cpu",
        prefetch: int = 4,
    ) -> None:
        if isinstance(dataset, Subset):
            raise InvalidArgumentError("dataset is a Subset: pass the whole dataset, and a sampler of the indices")
        if min(batch_size, prefetch) < 1:
            raise InvalidArgumentError(f"batch_size and prefetch must be at least 1, not {batch_size} and {prefetch}")
        if shuffle and sampler is not None:
            raise InvalidArgumentError("shuffle=True and sampler are mutually exclusive")
        if shuffle and len(dataset) > _MAX_RANDOM_SAMPLER_LENGTH:
            sampler = PermutationSampler(len(dataset), generator)
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle and len(dataset) else range(len(dataset))
        self.dataset, self.sampler = dataset, sampler
        self._batches = BatchSampler(sampler, batch_size, drop_last)
        self._prefetch = prefetch
        # PyTorch pools memory per stream. No training kernel uses the memory of a dedicated stream, so decoding need
        # not wait for the training's queued work.
        self._stream = torch.cuda.Stream(device) if get_cuda_index(device) is not None else None

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[PatchBatch]:
        pool = ThreadPoolExecutor(self._prefetch, "subband")
        try:
            submissions = (pool.submit(self._read, indices) for indices in self._batches)
            pending_batches = collections.deque(itertools.islice(submissions, self._prefetch))
            while pending_batches:
                batch = pending_batches.popleft().result()
                pending_batches.extend(itertools.islice(submissions, 1))
                emit_warnings([f"omitted {format_patch_error(error)}" for error in batch.errors], stacklevel=2)
                _record_stream(batch[:2])
                yield batch
        finally:
            pool.shutdown(cancel_futures=True)

    def _read(self, indices: list[int]) -> PatchBatch:
        if self._stream is None:
            return self.dataset.read(indices)
        # `with torch.cuda.stream` would restore a new thread's default device 0 on exit, and create a context on it.
        torch.cuda.set_stream(self._stream)
        batch = self.dataset.read(indices, self._stream.device)
        self._stream.synchronize()
        return batch
