"""Lists local directories, zip files and URL prefixes alike, and reads many of their files concurrently."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from subband._errors import InvalidArgumentError, IoError
from subband._storage.range_source import RangeSource
from subband._threads import Result, map_on_threads

from .sources import OpenedSource, is_path, read_signature

_MAX_IO_THREADS = 64


def is_directory(opened: OpenedSource) -> bool:
    """Return whether `opened` is a local directory, a URL prefix or a directory within a zip file."""
    if isinstance(opened.source, RangeSource):
        return opened.source.is_directory()
    return is_path(opened.source) and os.path.isdir(opened.source)


def is_zip(opened: OpenedSource) -> bool:
    return read_signature(opened).startswith((b"PK\3\4", b"PK\5\6"))


def _slice_bytes(data: bytes, offset: int, count: int) -> bytes:
    return data[offset : offset + count]


def open_zip_root(opened: OpenedSource) -> OpenedSource:
    """Return the root directory of a zip file."""
    from subband._storage.local_source import FileSource, FunctionSource
    from subband._storage.zip_source import ZipSource

    source, size = opened
    if is_path(source):
        source = FileSource(source)
    elif isinstance(source, RangeSource):
        pass
    elif size is not None:
        source = FunctionSource(source, size)
    else:
        data = bytes(source)
        source = FunctionSource(functools.partial(_slice_bytes, data), len(data))
    return OpenedSource(ZipSource(source, ""))


def _list_local_files(directory: str, recursive: bool) -> list[tuple[str, OpenedSource]]:
    def raise_listing_error(error: OSError) -> None:
        raise IoError(f"cannot list {error.filename}: {error.strerror}") from error

    relative_names, visited = [], {os.path.realpath(directory)}
    for parent, subdirectories, names in os.walk(directory, onerror=raise_listing_error, followlinks=True):
        # Each directory is visited once, so symbolic links cannot form a cycle.
        targets = {os.path.realpath(os.path.join(parent, name)): name for name in sorted(subdirectories, reverse=True)}
        subdirectories[:] = sorted(name for target, name in targets.items() if recursive and target not in visited)
        visited.update(targets)
        prefix = os.path.join(os.path.relpath(parent, directory), "").removeprefix("./")
        relative_names += [prefix + name for name in names]
    root = os.path.join(directory, "")
    return [(name, OpenedSource(root + name)) for name in sorted(relative_names)]


def list_files(directory: OpenedSource, recursive: bool = False) -> list[tuple[str, OpenedSource]]:
    """Return the relative name and the source of each file in a directory or zip file, sorted by name.

    Names use "/" as the separator. Hidden files are included.
    """
    if not is_directory(directory):
        directory = open_zip_root(directory)
    if isinstance(directory.source, RangeSource):
        return [(name, OpenedSource(source)) for name, source in directory.source.list_files(recursive)]
    return _list_local_files(directory.source, recursive)


def get_child(directory: OpenedSource, relative_name: str) -> OpenedSource:
    """Return a file in a directory, whether or not it exists."""
    if isinstance(directory.source, RangeSource):
        return OpenedSource(directory.source.get_child(relative_name))
    return OpenedSource(os.path.join(directory.source, relative_name))


def get_parent(opened: OpenedSource) -> OpenedSource:
    """Return the directory that contains a path, a URL or a zip member."""
    if isinstance(opened.source, RangeSource):
        return OpenedSource(opened.source.get_parent())
    if not is_path(opened.source):
        raise InvalidArgumentError("bytes and file objects are not in a directory: pass a path or a URL")
    return OpenedSource(os.path.dirname(opened.source))


def get_io_thread_count(sources: Iterable[Any]) -> int:
    """Return the number of threads for opening `sources`, which are as from `resolve_sources`."""
    return _MAX_IO_THREADS if any(isinstance(source, RangeSource) and source.is_remote for source in sources) else 1


def map_sources(function: Callable[[OpenedSource], Result], sources: Sequence[OpenedSource]) -> list[Result]:
    """Call `function` with each source, on up to 64 threads if any is remote. Exceptions are raised in order."""
    return map_on_threads(function, sources, get_io_thread_count(opened.source for opened in sources))
