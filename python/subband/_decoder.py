"""`Decoder`, and the cache of shared decoders."""

import functools
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _core
from ._batch import Batch, ContainerReports, Pending, Prepared, PreparedSources
from ._devices import format_device, get_cuda_index, is_data_loader_worker
from ._errors import ERROR_TYPES, Error, InvalidArgumentError, emit_warnings
from ._items import Item, Resample, RescaleOption, Size, Source, WindowOption
from ._options import ItemOptions, apply_processing, make_processing, to_item
from ._storage.resolve import StorageOptions, resolve_source
from ._tensors import PerChannel, make_destination, wrap_result

Backend: TypeAlias = Literal["auto", "cpu", "cuda", "metal"]
Layout: TypeAlias = Literal["nhwc", "nchw"]
Items: TypeAlias = Iterable[Source | Item]

_SINGLE_ITEMS = (bytes, bytearray, memoryview, str, os.PathLike, Item)


def get_native_items(items: Items | Prepared) -> Items | _core.Prepared:
    """Return `items` in the form that `_core` takes. Raise `InvalidArgumentError` for a single source."""
    if isinstance(items, Prepared):
        return items._native
    if not isinstance(items, list) and (
        isinstance(items, _SINGLE_ITEMS)
        or (isinstance(items, np.ndarray) and items.ndim < 2 and items.dtype.kind in "iu")
        or hasattr(items, "read")
        or not hasattr(items, "__iter__")
    ):
        raise InvalidArgumentError(f"items must be a list of sources or Items, not one {type(items).__name__}")
    return items


def _collect_items(items: Items, processing: ItemOptions | None) -> tuple[Any, ...]:
    get_native_items(items)
    return tuple(items) if processing is None else apply_processing(items, processing)


def _reject_processing(processing: ItemOptions | None) -> None:
    if processing is not None:
        raise InvalidArgumentError("items is a Prepared: pass size, resample, srgb, rescale and window to prepare")


class PicklableByOptions:
    """A base class whose pickle and `repr` consist of the constructor's keyword arguments, `_options`."""

    _options: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._options), ()

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in self._options.items() if value is not None)
        return f"{type(self).__name__}({', '.join(arguments)})"


class Decoder(PicklableByOptions):
    """Decodes batches of compressed images into tensors. It is thread-safe and picklable.

    Args:
        device: The location of the results: "cpu", "cuda" (the current device), "cuda:N" or a `torch.device`.
        backend: The backend that decodes. "auto" selects CUDA for device results, and for host results if the cost
            model predicts that it is faster.
        threads: The maximum number of host threads for one call, or None for all that the process may use.
        scratch_bytes: The maximum device memory in addition to the results, or None for a quarter of the free memory.
        limits: Overrides of the resource limits by name, such as `{"output_bytes": 2**35}`.

    Raises:
        InvalidArgumentError: An argument is invalid.
        BackendUnavailableError: `device` or `backend` requires CUDA, and CUDA is unavailable.
        UnsupportedBackendError: `backend` is "metal".
        ResidentOutputRequiresCudaError: `backend` is "cpu", and `device` is a GPU.
    """

    def __init__(
        self,
        device: object = "cpu",
        backend: Backend = "auto",
        threads: int | None = None,
        *,
        scratch_bytes: int | None = None,
        limits: Mapping[str, int] | None = None,
    ) -> None:
        self._cuda_index = get_cuda_index(device)
        self._native_decoder: _core.Decoder = _core.Decoder(self._cuda_index, backend, threads, scratch_bytes, limits)
        self._is_cuda_optional = backend == "auto" and self._cuda_index is None
        self._options = {
            "device": format_device(self._cuda_index),
            "backend": backend,
            "threads": threads,
            "scratch_bytes": scratch_bytes,
            "limits": limits and dict(limits),
        }

    @property
    def _native(self) -> _core.Decoder:
        # `DataLoader` workers use the CPU backend, because each would otherwise create a CUDA context on the GPU that
        # is used for training.
        if self._is_cuda_optional and is_data_loader_worker():
            self._native_decoder = _core.Decoder(None, "cpu", self._options["threads"], None, self._options["limits"])
            self._is_cuda_optional = False
        return self._native_decoder

    def decode_batch(
        self,
        items: Items | Prepared,
        layout: Layout = "nhwc",
        out: Any = None,
        stream: Any = None,
        *,
        dtype: Any = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        size: Size = None,
        resample: Resample = "bilinear",
        srgb: bool = False,
        rescale: RescaleOption = False,
        window: WindowOption = None,
        storage_options: StorageOptions = None,
    ) -> Batch:
        """Decode a batch. An item that fails is listed in `Batch.errors`, and does not affect the others.

        Args:
            items: An iterable of sources or `Item`s, or a `Prepared`.
            layout: "nhwc" or "nchw".
            out: A C-contiguous tensor of rank 4 on the decoder's device. Row i receives item i. If that item fails or
                has another shape or dtype, it is listed in `Batch.errors` and its row is zeroed.
            stream: The CUDA stream whose queued work completes before `out` is written. With None, the call waits for
                all work on the device.
            dtype, mean, std, storage_options: As for `subband.decode`.
            size, resample, srgb, rescale, window: As for `subband.decode`, unless an `Item` has its own.

        Returns:
            The images, grouped by shape, dtype and color space, and the errors.

        Raises:
            InvalidArgumentError: An argument that applies to the whole batch is invalid.
        """
        destination = make_destination(out, stream, self._cuda_index, dtype, mean, std, is_single_image=False)
        processing = make_processing(size, resample, srgb, rescale, window)
        native_items, make_batch = self._plan_batch(
            items, processing, storage_options, False, out, layout, *destination
        )
        return make_batch(self._native.decode_batch(native_items, layout, *destination))

    def submit(
        self,
        items: Items | Prepared,
        layout: Layout = "nhwc",
        out: Any = None,
        stream: Any = None,
        *,
        dtype: Any = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        size: Size = None,
        resample: Resample = "bilinear",
        srgb: bool = False,
        rescale: RescaleOption = False,
        window: WindowOption = None,
        storage_options: StorageOptions = None,
    ) -> Pending:
        """Start `decode_batch` asynchronously, with the same arguments and errors. Containers are opened first.

        Returns:
            A handle to the batch. Do not access `out` until its `result()` has returned.
        """
        destination = make_destination(out, stream, self._cuda_index, dtype, mean, std, is_single_image=False)
        processing = make_processing(size, resample, srgb, rescale, window)
        native_items, make_batch = self._plan_batch(items, processing, storage_options, True, out, layout, *destination)
        return Pending(self._native.submit(native_items, layout, *destination), make_batch)

    def prepare(
        self,
        items: Items,
        *,
        on_device: bool = False,
        size: Size = None,
        resample: Resample = "bilinear",
        srgb: bool = False,
        rescale: RescaleOption = False,
        window: WindowOption = None,
        storage_options: StorageOptions = None,
    ) -> Prepared:
        """Parse `items` once, so that they can be decoded many times.

        Args:
            items: An iterable of sources or `Item`s. A parse error is reported by each batch that contains the item.
            on_device: Upload the codestreams of JPEG 2000 and of sequential and lossless JPEG to this decoder's GPU, so
                that their batches need no PCIe transfer. Only decoders on that GPU can then decode those items.
            size, resample, srgb, rescale, window, storage_options: As for `decode_batch`.

        Returns:
            The parsed items, for `decode_batch` and `submit`.

        Raises:
            InvalidArgumentError: `items` is a single source, or `on_device` is set for a `Prepared` or for a decoder
                whose device is "cpu".
        """
        processing = make_processing(size, resample, srgb, rescale, window)
        if isinstance(items, Prepared):
            if on_device:
                raise InvalidArgumentError("with on_device=True, items must be sources or Items, not a Prepared")
            _reject_processing(processing)
            return items
        item_tuple = _collect_items(items, processing)
        native_items, reports = self._resolve_items(item_tuple, storage_options, True, trusts_suffixes=False)
        sources = PreparedSources(item_tuple, self._options["limits"], storage_options, reports)
        return Prepared(self._native.prepare(native_items, bool(on_device)), sources, np.arange(len(item_tuple)))

    def decode(
        self,
        item: Source | Item,
        out: Any = None,
        stream: Any = None,
        *,
        dtype: Any = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        size: Size = None,
        resample: Resample = "bilinear",
        srgb: bool = False,
        rescale: RescaleOption = False,
        window: WindowOption = None,
        storage_options: StorageOptions = None,
    ) -> Any:
        """Decode one source or `Item`. The other arguments, the result and the errors are as for `subband.decode`."""
        if processing := make_processing(size, resample, srgb, rescale, window):
            (item,) = apply_processing((item,), processing)
        return self._decode(item, storage_options, out, stream, dtype, mean, std)

    def decode_planes(
        self,
        item: Source | Item,
        *,
        dtype: Any = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        storage_options: StorageOptions = None,
    ) -> list[Any]:
        """Decode the components of one source or `Item`, as `subband.decode_planes` does."""
        return self._decode_planes(item, storage_options, dtype, mean, std)

    def _resolve_items(
        self, items: tuple[Any, ...], storage_options: StorageOptions, outlives_call: bool, trusts_suffixes: bool
    ) -> tuple[Sequence[Any], ContainerReports]:
        """Return `items` in the form that `_core` takes, with their containers opened."""
        if not (indices := _core.find_containers(items, self._options["threads"], trusts_suffixes)):
            return items, {}
        from ._resolve import resolve_items

        return resolve_items(self, items, indices, storage_options, outlives_call)

    def _plan_batch(
        self,
        items: Items | Prepared,
        processing: ItemOptions | None,
        storage_options: StorageOptions,
        outlives_call: bool,
        out: Any,
        *native_arguments: Any,
    ) -> tuple[object, Callable[[_core.Batch], Batch]]:
        """Return the items for `_core`, and the function that converts its result."""
        if isinstance(items, Prepared):
            _reject_processing(processing)
            return items._native, functools.partial(Batch, out=out, reports=items._get_container_reports())
        item_tuple = _collect_items(items, processing)
        native_items, reports = self._resolve_items(item_tuple, storage_options, outlives_call, trusts_suffixes=True)

        def make_batch(native: _core.Batch) -> Batch:
            batch = Batch(native, out, reports)
            # To save a system call for each file, the probe skipped paths such as *.jp2. A misnamed container fails.
            indices = [error.index for error in batch.errors if native_items[error.index] is item_tuple[error.index]]
            failed_sources = (to_item(item_tuple[index]).source for index in indices)
            failed_paths = tuple(source for source in failed_sources if isinstance(source, str | os.PathLike))
            if not (failed_paths and _core.find_containers(failed_paths, 1, False)):
                return batch
            del batch
            all_items, all_reports = self._resolve_items(item_tuple, storage_options, False, trusts_suffixes=False)
            return Batch(self._native.decode_batch(all_items, *native_arguments), out, all_reports)

        return native_items, make_batch

    def _decode_frames(
        self, items: list[Any], is_stack: bool, out: Any, stream: Any, *conversion: Any
    ) -> tuple[Any, list[str]]:
        """Decode one native item or, with `is_stack`, several along a leading axis. Return it and the warnings."""
        destination, stream_handle = make_destination(
            out, stream, self._cuda_index, *conversion, is_single_image=True, is_stack=is_stack
        )
        if not is_stack:
            image, warnings = self._native.decode(items[0], destination, stream_handle)
            return wrap_result(image) if out is None else out, warnings
        if destination and out is not None and destination.shape[0] != len(items):
            raise InvalidArgumentError(f"out has {destination.shape[0]} frames, expected {len(items)}")
        batch = self._native.decode_batch(items, "nhwc", destination, stream_handle)
        for _, code, message in [*batch.errors(), *batch.group_errors()]:
            raise ERROR_TYPES[code](message)
        group, *other_groups = batch.take_groups()
        if other_groups:
            raise InvalidArgumentError("the frames differ in shape, dtype or color space: read them separately")
        warnings = [message for messages in group.warnings() for message in messages]
        return wrap_result(group.stack()) if out is None else out, warnings

    # The public methods and the module's functions both call these directly, so that `stacklevel=3` attributes a
    # warning to the user's line.

    def _decode(self, item: object, storage_options: StorageOptions, *destination_arguments: Any) -> Any:
        result = None
        if not _core.find_containers((item,), 1, True):
            try:
                result = self._decode_frames([item], False, *destination_arguments)
            except Error:
                if not _core.find_containers((item,), 1, False):
                    raise
        if result is None:
            from ._resolve import decode_item

            result = decode_item(self, to_item(item), storage_options, *destination_arguments)
        emit_warnings(result[1], stacklevel=3)
        return result[0]

    def _decode_planes(self, item: object, storage_options: StorageOptions, *conversion: Any) -> list[Any]:
        destination, _ = make_destination(None, None, self._cuda_index, *conversion, is_single_image=True)
        if storage_options is not None:
            item = to_item(item)
            item = item._replace(source=resolve_source(item.source, storage_options))
        planes, warnings = self._native.decode_planes(item, destination)
        emit_warnings(warnings, stacklevel=3)
        return [wrap_result(plane) for plane in planes]


class FrozenLimits(dict[str, int]):
    """A private copy of `limits`, which is never modified and so can be a cache key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def freeze_limits(limits: Mapping[str, int] | None) -> FrozenLimits | None:
    if limits is None:
        return None
    if not isinstance(limits, Mapping) or not all(isinstance(value, Hashable) for value in limits.values()):
        raise InvalidArgumentError(f"limits must be a mapping of names to integers, not {limits!r}")
    return FrozenLimits(limits)


@functools.lru_cache(maxsize=16, typed=True)
def _get_cached_decoder(
    cuda_index: int | None, backend: Backend, threads: int | None, limits: FrozenLimits | None
) -> Decoder:
    return Decoder(format_device(cuda_index), backend, threads, limits=limits or None)


def get_shared_decoder(device: object, backend: Backend, threads: int | None, limits: FrozenLimits | None) -> Decoder:
    """Return a cached decoder, because each decoder retains device memory."""
    return _get_cached_decoder(get_cuda_index(device), backend, threads, limits)
