"""Opens the containers, URLs and file objects among the items of a call, so that `_core` can decode them.

`_core.find_containers` selects the items that need this. A batch of plain codestreams never gets here.
"""

import contextlib
import mmap
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from . import _core
from ._batch import ContainerReport, ContainerReports
from ._containers.dicom.stacks import StackSlot, open_stacks
from ._containers.dispatch import find_tiles
from ._containers.listing import is_directory, map_sources
from ._containers.sources import OpenedSource, is_path, open_source
from ._errors import (
    Error,
    InvalidArgumentError,
    InvalidDataError,
    IoError,
    TruncatedError,
    UnsupportedError,
    add_source_name,
)
from ._image_file import ImageFile
from ._info import Info, make_info
from ._items import Item
from ._options import ItemOptions, to_item, validate_index
from ._storage.resolve import StorageOptions, get_display_name, resolve_sources
from ._tiled_file import TiledImageFile

if TYPE_CHECKING:
    from ._decoder import Decoder

_Result = TypeVar("_Result")


class OpenedImage(NamedTuple):
    """The frames of `file` that are one source. DICOM files of equal size and type share a `file`."""

    file: ImageFile
    frames: range
    warnings: Sequence[str] = ()

    def get_frame(self, frame: Any) -> int:
        """Return the index in `file` of the source's frame `frame`."""
        return self.frames[_validate_frame(frame, len(self.frames))]


# An `OpenedSource` is a standalone image.
Resolution: TypeAlias = OpenedImage | OpenedSource | Error


def _validate_frame(frame: Any, frame_count: int) -> int:
    if frame is None and frame_count > 1:
        raise InvalidArgumentError(
            f"the file has {frame_count} frames: pass an Item(source, frame=index) for each, or use subband.decode"
        )
    return validate_index(0 if frame is None else frame, frame_count, "frame")


def _catch_error(function: Callable[..., _Result], *arguments: Any) -> _Result | Error:
    try:
        return function(*arguments)
    except Error as error:
        return error


def _read_file_object(opened: OpenedSource, size: int) -> bytes:
    parts, offset = [], 0
    try:
        # An unbuffered file object may return fewer bytes than requested.
        while offset < size and (part := opened.source(offset, size - offset)):
            parts.append(part)
            offset += len(part)
        return b"".join(parts)
    except Error:
        raise
    except Exception as error:
        raise IoError(f"cannot read the file object: {error!r}") from error


def _copy_if_volatile(opened: OpenedSource) -> OpenedSource:
    """Return a copy of a file object or a mutable buffer, which the caller may close or overwrite after the call."""
    if opened.size is not None:
        return OpenedSource(_read_file_object(opened, opened.size))
    with contextlib.suppress(TypeError, ValueError), memoryview(opened.source) as view:
        if not (view.readonly and isinstance(view.obj, bytes | mmap.mmap)) and not is_path(opened.source):
            return OpenedSource(view.tobytes())
    return opened


def _open_candidate(source: Any, outlives_call: bool) -> tuple[Resolution, bool]:
    """Return the normalized source, and whether it may be a container."""
    if isinstance(source, ImageFile):
        return OpenedImage(source, range(source.frames)), False
    if isinstance(source, _core.NativeSource):
        return OpenedSource(source), False
    opened = open_source(source)
    if opened.size is not None:
        signature = _read_file_object(opened, min(opened.size, _core.SIGNATURE_BYTES))
        if not _core.find_containers((signature,), 1, False):
            return opened, False
    return _copy_if_volatile(opened) if outlives_call else opened, True


class SourceResolver:
    """Opens sources with the threads and the limits of a decoder."""

    def __init__(self, threads: int | None, limits: Any, storage_options: StorageOptions) -> None:
        self._threads, self._limits, self._storage_options = threads, limits, storage_options

    def resolve_sources(self, sources: Sequence[Any], outlives_call: bool = False) -> list[Resolution]:
        """Open each distinct source once. The error of a source is returned in its position."""
        keys: list[Hashable] = [source if isinstance(source, str) else self._get_key(source) for source in sources]
        distinct = dict(zip(keys, sources, strict=True))
        results: dict[Hashable, Resolution] = {}
        candidates: dict[Hashable, OpenedSource] = {}
        for key, source in zip(distinct, resolve_sources(distinct.values(), self._storage_options), strict=True):
            try:
                results[key], is_candidate = _open_candidate(source, outlives_call)
            except Error as error:
                results[key] = error
                continue
            if is_candidate:
                candidates[key] = results[key]  # type: ignore[assignment]
        if candidates:
            results.update(zip(candidates, self._open_containers(list(candidates.values())), strict=True))
        return [results[key] for key in keys]

    def resolve_source(self, source: Any) -> OpenedImage | OpenedSource:
        (result,) = self.resolve_sources([source])
        if isinstance(result, Error):
            raise result
        return result

    @staticmethod
    def _get_key(source: Any) -> Hashable:
        return (get_display_name(source),) if is_path(source) else id(source)

    def _open_containers(self, sources: list[OpenedSource]) -> list[Resolution]:
        # A local directory fails the scan, so only the paths that fail need a `stat` call.
        kinds = map_sources(lambda opened: not is_path(opened.source) and _catch_error(is_directory, opened), sources)
        results: list[Any] = [kind if isinstance(kind, Error) else None for kind in kinds]
        # DICOM files are scanned together, without the GIL.
        file_indices = [index for index, kind in enumerate(kinds) if kind is False]
        slots = open_stacks([sources[index] for index in file_indices], self._threads, self._limits)
        stack_files: dict[int, ImageFile | Error] = {}
        for index, slot in zip(file_indices, slots, strict=True):
            if isinstance(slot, StackSlot):
                results[index] = self._open_slot(slot, stack_files)
            # The scanner rejects the index file of an MRXS or VMS slide.
            elif slot and not (isinstance(slot, UnsupportedError) or is_directory(sources[index])):
                results[index] = slot
        other_indices = [index for index, result in enumerate(results) if result is None]
        others = map_sources(
            lambda opened: _catch_error(self._open_container, opened), [sources[index] for index in other_indices]
        )
        for index, result in zip(other_indices, others, strict=True):
            results[index] = result
        return [self._name_error(result, opened) for result, opened in zip(results, sources, strict=True)]

    def _open_slot(self, slot: StackSlot, stack_files: dict[int, ImageFile | Error]) -> OpenedImage | Error:
        if id(slot.stack) not in stack_files:
            stack_files[id(slot.stack)] = _catch_error(self._make_file, slot.stack.tile_map, slot.stack.sources)
        file = stack_files[id(slot.stack)]
        frames = range(slot.first_frame, slot.first_frame + slot.frame_count)
        return file if isinstance(file, Error) else OpenedImage(file, frames, slot.warnings)

    def _open_container(self, opened: OpenedSource) -> OpenedImage | OpenedSource:
        try:
            container = find_tiles(opened.source, opened, None, self._limits)
        except InvalidArgumentError as error:
            if not is_directory(opened):
                raise
            raise IoError(f"the source is not a regular file, and {error}") from error
        if container is None:
            return opened
        file = self._make_file(*container)
        return OpenedImage(file, range(file.frames), container[0].warnings)

    def _make_file(self, tile_map: Any, sources: Sequence[OpenedSource]) -> ImageFile:
        return TiledImageFile(tile_map, sources, "cpu", self._threads, self._limits)

    @staticmethod
    def _name_error(result: Resolution, opened: OpenedSource) -> Resolution:
        if isinstance(result, Error) and (name := get_display_name(opened.source)) and name not in str(result):
            named_error = type(result)(f"{name}: {result}")
            named_error.__cause__ = result.__cause__
            return named_error
        return result


def _make_resolver(decoder: "Decoder", storage_options: StorageOptions) -> SourceResolver:
    return SourceResolver(decoder._options["threads"], decoder._options["limits"], storage_options)


def _make_native_item(item: Item, image: OpenedImage | OpenedSource) -> tuple[Any, ...]:
    if isinstance(image, OpenedImage):
        return image.file._make_items([item.region], 0, image.get_frame(item.frame), ItemOptions._make(item[2:-1]))[0]
    _validate_frame(item.frame, 1)
    # `_core` reads a file object itself.
    return item if image.size is not None else (image.source, *item[1:])


def resolve_items(
    decoder: "Decoder", items: Sequence[Any], indices: list[int], storage_options: StorageOptions, outlives_call: bool
) -> tuple[list[Any], ContainerReports]:
    """Replace the items at `indices` with items that `_core` takes, or with their errors.

    Returns:
        All items, and the reports of those in containers.
    """
    native_items, reports = list(items), {}
    selected = [to_item(items[index]) for index in indices]
    images = _make_resolver(decoder, storage_options).resolve_sources([item.source for item in selected], outlives_call)
    for index, item, image in zip(indices, selected, images, strict=True):
        native_items[index] = image if isinstance(image, Error) else _catch_error(_make_native_item, item, image)
        if isinstance(image, OpenedImage):
            is_valid = not isinstance(native_items[index], Error)
            libraries = image.file._get_libraries(0, [image.frames[item.frame or 0]]) if is_valid else ()
            reports[index] = ContainerReport(image.warnings, libraries, get_display_name(item.source))
    return native_items, reports


def decode_item(
    decoder: "Decoder", item: Item, storage_options: StorageOptions, out: Any, *destination_arguments: Any
) -> tuple[Any, list[str]]:
    """Return the result of `subband.decode` and its warnings."""
    image = _make_resolver(decoder, storage_options).resolve_source(item.source)
    if isinstance(image, OpenedImage):
        frames = image.frames if item.frame is None else [image.get_frame(item.frame)]
        options = ItemOptions._make(item[2:-1])
        items = [image.file._make_items([item.region], 0, frame, options)[0] for frame in frames]
        try:
            result, warnings = decoder._decode_frames(items, len(items) > 1, out, *destination_arguments)
        except (InvalidDataError, TruncatedError) as error:
            raise type(error)(add_source_name(get_display_name(item.source), str(error))) from None
        return result, [*image.warnings, *warnings]
    native_item = _make_native_item(item, image)
    if image.size is not None and (item.region is not None or item.reduce != 0):
        # Read only the required byte ranges of the file object.
        native_item = (_core.ImageFile(*image, decoder._native).make_source(), *item[1:])
    return decoder._decode_frames([native_item], False, out, *destination_arguments)


def read_info(source: Any, limits: Any, storage_options: StorageOptions) -> tuple[Info, Sequence[str]]:
    """Return the result of `subband.info` and its warnings."""
    image = SourceResolver(None, limits, storage_options).resolve_source(source)
    if isinstance(image, OpenedImage):
        return image.file.info, image.warnings
    return make_info(_core.ImageFile(*image, _core.Decoder(None, "cpu", None, None, limits)).info()), ()
