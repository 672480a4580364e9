"""The stages of a decode batch: parsed (`Prepared`), submitted (`Pending`) and finished (`Batch`)."""

import collections
import contextlib
import mmap
import operator
import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np

from . import _core
from ._arrays import Array
from ._errors import ERROR_TYPES, Error, InvalidArgumentError, add_source_name
from ._info import Info, make_info
from ._items import Item, Rect
from ._storage.resolve import StorageOptions
from ._tensors import wrap_result


class ContainerReport(NamedTuple):
    """What `_core` does not know about an item in a container."""

    warnings: Sequence[str]
    """The warnings from opening the container."""
    libraries: Collection[str]
    """As `Route.libraries`."""
    name: str | None = None
    """The container's path or URL, for error messages."""


ContainerReports: TypeAlias = Mapping[int, ContainerReport]
"""The reports of a batch, by item index."""


@dataclass(frozen=True, slots=True)
class ItemError:
    """The failure of the item at `index` in the input. `code` equals that of the matching `subband.Error` class."""

    index: int
    code: str
    message: str


@dataclass(frozen=True, slots=True)
class GroupError:
    """A failure of all items of one group, such as an output that exceeds a limit. `indices` are input indices."""

    indices: list[int]
    code: str
    message: str


class _StageBackends(NamedTuple):
    parse: str
    entropy: str
    transform: str
    store: str


class Route(_StageBackends):
    """The backend, "cpu" or "cuda", that ran each pipeline stage, as a tuple of four strings."""

    libraries: tuple[str, ...] = ()
    """Those of "imagecodecs" and "openslide" that decode the items' tiles on the host, instead of subband's codecs."""

    def __repr__(self) -> str:
        text = super().__repr__()
        return f"{text[:-1]}, libraries={self.libraries})" if self.libraries else text


class Group:
    """The decoded items that have one shape, dtype and color space, in input order.

    Entry i of each list describes image i of `tensor`. If the call had an `out` argument, `tensor` is `out` itself, and
    each image is in the row of its input index.
    """

    def __init__(self, native: _core.Group, out: Any, reports: ContainerReports) -> None:
        self._native, self._reports = native, reports
        self.tensor: Any = wrap_result(native.tensor()) if out is None else out
        """A contiguous tensor of rank 4: a NumPy array on the host, or a `DeviceTensor` on the GPU."""

    @cached_property
    def indices(self) -> list[int]:
        """The input index of each image."""
        return self._native.indices()

    @cached_property
    def rects(self) -> list[Rect]:
        """The decoded rectangle of each image, in the pixels of its reduced resolution."""
        return list(map(Rect._make, self._native.rects()))

    @cached_property
    def info(self) -> list[Info]:
        """The parsed headers of each image."""
        return list(map(make_info, self._native.info()))

    @cached_property
    def warnings(self) -> list[list[str]]:
        """The warning messages of each image."""
        pairs = zip(self.indices, self._native.warnings(), strict=True)
        reports = self._reports
        return [[*reports[index].warnings, *messages] if index in reports else messages for index, messages in pairs]

    def __repr__(self) -> str:
        return f"Group(images={len(self.indices)}, dtype={getattr(self.tensor, 'dtype', None)})"


class Batch:
    """The result of a decode batch. Each item is in exactly one of `groups`, `errors` and `group_errors`."""

    def __init__(self, native: _core.Batch, out: Any, reports: ContainerReports | None = None) -> None:
        reports = reports or {}
        self.groups: list[Group] = [Group(group, out, reports) for group in native.take_groups()]
        self.errors: list[ItemError] = [
            ItemError(index, code, add_source_name(reports[index].name if index in reports else None, message))
            for index, code, message in native.errors()
        ]
        """The failed items, in input order."""
        self.group_errors: list[GroupError] = [GroupError(*error) for error in native.group_errors()]
        self.route: Route = Route._make(native.route())
        self.route.libraries = tuple(sorted({name for report in reports.values() for name in report.libraries}))

    @property
    def tensor(self) -> Any:
        """The tensor of the only group.

        Raises:
            Error: An item or a group failed. The class matches the code of the first failure.
            InvalidArgumentError: The batch does not have exactly one group.
        """
        if self.errors:
            first_error = self.errors[0]
            suffix = f" (and {len(self.errors) - 1} more failed)" if len(self.errors) > 1 else ""
            raise ERROR_TYPES[first_error.code](f"item {first_error.index}: {first_error.message}{suffix}")
        if self.group_errors:
            raise ERROR_TYPES[self.group_errors[0].code](self.group_errors[0].message)
        if not self.groups:
            raise InvalidArgumentError("the batch has no items, so it has no tensor")
        if len(self.groups) > 1:
            raise InvalidArgumentError(f"the batch has {len(self.groups)} groups, expected 1: use batch.groups")
        return self.groups[0].tensor

    def __repr__(self) -> str:
        return f"Batch(groups={self.groups}, errors={len(self.errors)}, group_errors={len(self.group_errors)})"


def _make_picklable(item: Any) -> Any:
    """Return `item` with each `memoryview` or `mmap` copied to `bytes`."""
    if isinstance(item, Item):
        return item._replace(source=_make_picklable(item.source), tables=_make_picklable(item.tables))
    return memoryview(item).tobytes() if isinstance(item, memoryview | mmap.mmap) else item


_MUTABLE_BUFFER_TYPES: tuple[Any, ...] = (bytearray, memoryview, np.ndarray, mmap.mmap)


def _compute_fingerprint(item: Any) -> object:
    """Return the size and about 64 sampled bytes of a mutable buffer, to detect that it has been overwritten."""
    source = item.source if isinstance(item, Item) else item
    if isinstance(source, _MUTABLE_BUFFER_TYPES):
        with contextlib.suppress(TypeError, ValueError), memoryview(source).cast("B") as view:
            return len(view), view[:: len(view) // 64 + 1].tobytes()
    return None


def _unpickle_prepared(
    items: tuple[Any, ...], item_indices: Array, limits: Any, storage_options: StorageOptions = None
) -> "Prepared":
    """Parse `items` again, and return the selection `item_indices` of them. `pickle` calls this."""
    from ._decoder import Decoder

    return Decoder("cpu", "cpu", limits=limits).prepare(items, storage_options=storage_options).select(item_indices)


class PreparedSources(NamedTuple):
    """The arguments and the Python results of one `Decoder.prepare` call, which all its selections share."""

    items: tuple[Any, ...]
    limits: Any
    storage_options: StorageOptions
    reports: ContainerReports


class Prepared:
    """Parsed items, which any decoder can decode any number of times. It keeps a reference to each source.

    Indexing with an integer, a slice, a sequence of integers or a boolean mask returns a selection. Pickling stores the
    sources, and unpickling parses them again.
    """

    __slots__ = ("_fingerprints", "_item_indices", "_native", "_sources")

    def __init__(
        self,
        native: _core.Prepared,
        sources: PreparedSources,
        item_indices: Array,
        fingerprints: list[object] | None = None,
    ) -> None:
        self._native, self._sources, self._item_indices = native, sources, item_indices
        self._fingerprints = fingerprints or [
            None if type(item) is bytes else _compute_fingerprint(item) for item in sources.items
        ]

    def __len__(self) -> int:
        return len(self._native)

    def __getitem__(self, key: SupportsIndex | slice | Iterable[SupportsIndex]) -> "Prepared":
        if isinstance(key, slice):
            return self.select(np.arange(*key.indices(len(self))))
        return self.select(key if isinstance(key, Iterable) else [operator.index(key)])

    def select(self, indices: Iterable[SupportsIndex]) -> "Prepared":
        """Select items without parsing them again.

        Args:
            indices: Integers, which may repeat or be negative, or a boolean mask with one element for each item.

        Returns:
            The selected items in the order of `indices`. The indices in its batches are relative to the selection.

        Raises:
            IndexError: An index is out of range or not an integer, or the mask has another length.
        """
        selection = np.asarray(indices if hasattr(indices, "__len__") else list(indices)).reshape(-1)
        count = len(self)
        if selection.dtype == bool and len(selection) == count:
            selection = np.flatnonzero(selection)
        if selection.size and not (
            selection.dtype.kind in "iu" and -count <= int(selection.min()) <= int(selection.max()) < count
        ):
            raise IndexError(
                f"indices must be integers from {-count} to {count - 1}, or a mask of length {count}, not {selection}"
            )
        selection = selection.astype(np.int64) % max(count, 1)
        native = self._native.select(selection.tolist())
        return Prepared(native, self._sources, self._item_indices[selection], self._fingerprints)

    def _get_container_reports(self) -> ContainerReports:
        reports = self._sources.reports
        item_indices = self._item_indices.tolist() if reports else []
        return {index: reports[item_index] for index, item_index in enumerate(item_indices) if item_index in reports}

    def __reduce__(self) -> tuple[Any, ...]:
        items, limits, storage_options, _ = self._sources
        used_indices, item_indices = np.unique(self._item_indices, return_inverse=True)
        for index in used_indices:
            if _compute_fingerprint(items[index]) != self._fingerprints[index]:
                raise InvalidArgumentError(
                    f"the buffer of item {index} has changed since it was prepared: to pickle it, prepare `bytes`"
                )
        used_items = tuple(_make_picklable(items[index]) for index in used_indices)
        return _unpickle_prepared, (used_items, item_indices, limits, storage_options)

    def __repr__(self) -> str:
        return f"Prepared({len(self)} items)"


class Pending:
    """An asynchronous decode batch. Deleting it blocks until `out` is written, or cancels it if there is no `out`."""

    def __init__(self, native: _core.Pending, make_batch: Callable[[_core.Batch], Batch]) -> None:
        self._state: tuple[_core.Pending, Callable[[_core.Batch], Batch]] | Batch | Error = native, make_batch
        # The locks are keyed by process ID, because a forked child may inherit a lock that is held.
        self._locks: dict[int, threading.Lock] = collections.defaultdict(threading.Lock)

    def result(self) -> Batch:
        """Block until the batch is decoded.

        Returns:
            The same `Batch` on every call.

        Raises:
            Error: The whole call failed. Failures of single items are in `Batch.errors`.
        """
        with self._locks[os.getpid()]:
            if isinstance(self._state, tuple):
                native, make_batch = self._state
                try:
                    self._state = make_batch(native.result())
                except Error as error:
                    self._state = error
            if isinstance(self._state, Error):
                raise self._state
            return self._state
