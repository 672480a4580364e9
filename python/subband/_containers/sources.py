"""Normalizes a user's source for `_core`, and presents it to the container parsers as a file object."""

import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from subband import _core
from subband._errors import Error, IoError
from subband._ranges import make_range_reader
from subband._storage.range_file import ClampedReader, RangeFile, open_range_source
from subband._storage.range_source import Range, RangeSource
from subband._storage.resolve import StorageOptions, is_url, resolve_source


class OpenedSource(NamedTuple):
    """A source for `_core`: a path, bytes, a `RangeSource` or, with a `size`, a function `read(offset, count)`."""

    source: Any
    size: int | None = None


def is_path(source: object) -> bool:
    return isinstance(source, (str, os.PathLike))


def open_source(source: Any, storage_options: StorageOptions = None) -> OpenedSource:
    """Normalize `source`. A path becomes absolute, since it may be reopened. An unseekable stream is read fully.

    A URL becomes a `RangeSource`, which makes its first request when it is read.
    """
    if storage_options is not None or is_url(source):
        source = resolve_source(source, storage_options)
    if is_path(source):
        path = os.fsdecode(source)
        return OpenedSource(path if os.path.isabs(path) else os.path.join(os.getcwd(), path))
    if isinstance(source, RangeSource):
        return OpenedSource(source)
    read, size = make_range_reader(source)
    if size is None and hasattr(source, "read") and not hasattr(source, "__len__"):
        try:
            if not isinstance(source, io.TextIOBase) and not getattr(source, "seekable", bool)():
                data = source.read()
                return OpenedSource(io.StringIO() if isinstance(data, str) else data)
        except Exception as error:
            raise IoError(f"cannot read the file object: {error!r}") from error
    return OpenedSource(read, size)


@contextlib.contextmanager
def open_as_file(opened: OpenedSource, buffer_size: int = io.DEFAULT_BUFFER_SIZE) -> Iterator[IO[bytes]]:
    """Yield a file object with its own position. It is empty for an invalid source, which `_core` reports."""
    source, size = opened
    if isinstance(source, RangeSource):
        file, read = open_range_source(source, buffer_size)
        try:
            yield file
        except Exception:
            if read.error is None:
                raise
        if read.error:
            raise read.error
        return
    with contextlib.ExitStack() as stack:
        raw = RangeFile(source, size or 0)
        if is_path(source) and os.path.isfile(source):
            try:
                descriptor = stack.enter_context(open(source, "rb", buffering=0)).fileno()
            except OSError as error:  # In a directory, an unreadable file must not be skipped as a non-DICOM file.
                raise IoError(f"cannot open {source}: {error.strerror}") from error
            raw = RangeFile(lambda offset, count: os.pread(descriptor, count, offset), os.fstat(descriptor).st_size)
        elif size is None:
            with contextlib.suppress(TypeError, ValueError):
                view = stack.enter_context(memoryview(source).cast("B"))
                raw = RangeFile(lambda offset, count: bytes(view[offset : offset + count]), len(view))
        yield ClampedReader(raw, buffer_size)


def read_ranges(opened: OpenedSource, ranges: Sequence[Range]) -> list[bytes]:
    """Read each (offset, size), in one round trip for a remote source. A range is clipped to the end of the file."""
    if not isinstance(opened.source, RangeSource):
        with open_as_file(opened, 1) as file:
            return [(file.seek(offset), file.read(count))[1] for offset, count in ranges]
    size, results = opened.source.get_size(), []
    for result in opened.source.read_ranges([(offset, max(min(count, size - offset), 0)) for offset, count in ranges]):
        if isinstance(result, Error):
            raise result
        results.append(result)
    return results


def prefetch_ranges(opened: OpenedSource, ranges: Sequence[Range]) -> None:
    """Fetch each (offset, size) of a remote source in one round trip, for later reads through `open_as_file`."""
    if isinstance(opened.source, RangeSource):
        opened.source.prefetch(ranges)


def read_signature(opened: OpenedSource) -> bytes:
    """Return the first bytes of a file, or none for a directory."""
    if isinstance(opened.source, RangeSource) and opened.source.is_directory():
        return b""
    with open_as_file(opened, _core.SIGNATURE_BYTES) as file:
        return file.read(_core.SIGNATURE_BYTES)
