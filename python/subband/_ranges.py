"""Positional reads from file objects, which are safe across threads and forks."""

import collections
import contextlib
import io
import mmap
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any

from ._errors import IoError

# These fsspec caches read ahead by megabytes, so reads bypass them. The other caches retain what they fetch, and stay
# in use.
_READ_AHEAD_CACHES = ("adaptive", "bytes", "readahead")


def _is_fsspec_file(file: Any) -> bool:
    return isinstance(file, getattr(sys.modules.get("fsspec.spec"), "AbstractBufferedFile", ()))


def _wraps_fsspec_file(file: Any) -> bool:
    # These attributes hold the underlying file in the wrappers of io, gzip, bz2 and lzma.
    inner_files = (getattr(file, name, None) for name in ("raw", "fileobj", "_fp"))
    return any(_is_fsspec_file(inner) or _wraps_fsspec_file(inner) for inner in inner_files if inner is not None)


def _make_fsspec_reader(file: Any, start: int, size: int) -> Callable[[int, int], bytes]:
    # A forked child lacks the thread of the parent's event loop and must not use its connections, so each process reads
    # through its own file object. Unpickling reopens the file on a new file system instance.
    files = {os.getpid(): (file, threading.Lock())}

    def read_range(offset: int, count: int) -> bytes:
        if (process_id := os.getpid()) not in files:
            files.setdefault(process_id, (pickle.loads(pickle.dumps(file)), threading.Lock()))
        local_file, lock = files[process_id]
        if local_file.cache.name in _READ_AHEAD_CACHES:
            with contextlib.nullcontext() if local_file.fs.async_impl else lock:
                return bytes(local_file.cache.fetcher(start + offset, start + offset + count))
        with lock:
            local_file.seek(start + offset)
            data: bytes = local_file.read(count)
            local_file.seek(start)
            return data

    if file.fs.async_impl and file.cache.name in _READ_AHEAD_CACHES:
        from ._storage.fsspec_file import FsspecFileSource

        return FsspecFileSource(read_range, size, str(file.path))
    return read_range


def _can_use_pread(file: Any, start: int, size: int, offset: int, sample: bytes) -> bool:
    """Return whether `file`, inherited through a fork, passes the bytes of a descriptor through unchanged.

    `os.pread` can then replace it. `sample` is what the parent read at `offset`. The result is False for a file in
    memory.

    Raises:
        IoError: `file` transforms the bytes of a file whose position the processes share, as `gzip` does.
    """
    try:
        descriptor = file.fileno()
    except (AttributeError, OSError):
        if type(file).__module__ not in ("tarfile", "zipfile") and not _wraps_fsspec_file(file):
            return False
    else:
        if os.fstat(descriptor).st_size == start + size and os.pread(descriptor, len(sample), start + offset) == sample:
            return True
    raise IoError("forked processes would share this file object's position: open it again in each of them")


def _make_file_reader(file: Any, start: int, size: int) -> Callable[[int, int], bytes]:
    if _is_fsspec_file(file):
        return _make_fsspec_reader(file, start, size)
    # The locks are keyed by process ID, because a forked child may inherit a lock that is held.
    locks: dict[int, threading.Lock] = collections.defaultdict(threading.Lock)
    parent_process_id, sample = os.getpid(), (0, b"")

    def seek_and_read(offset: int, count: int) -> bytes:
        nonlocal sample
        if os.getpid() != parent_process_id and _can_use_pread(file, start, size, *sample):
            return read_positional(offset, count)
        with locks[os.getpid()]:
            file.seek(start + offset)
            data: bytes = file.read(count)
            file.seek(start)
            if not sample[1]:
                sample = offset, data[:256]
            return data

    # Forked processes share the file offset of a descriptor, so this function does not use it.
    def read_positional(offset: int, count: int) -> bytes:
        return os.pread(file.fileno(), count, start + offset)

    is_os_file = (
        type(file) in (io.FileIO, io.BufferedReader, io.BufferedRandom)
        and type(getattr(file, "raw", file)) is io.FileIO
    )
    return read_positional if is_os_file else seek_and_read


def make_range_reader(source: Any) -> tuple[Any, int | None]:
    """Wrap a seekable file object for positional reads, relative to its current position.

    Returns:
        A function `read(offset, count)` and the number of remaining bytes. For any other source, and for a file at its
            end, (`source`, None).
    """
    try:
        if not getattr(source, "seekable", bool)() or isinstance(source, io.TextIOBase | mmap.mmap):
            return source, None
        start = source.tell()
        source.seek(0, os.SEEK_END)
        size = source.tell() - start
        source.seek(start)
    except (OSError, ValueError) as error:
        raise IoError(f"cannot read the file object: {error!r}") from error
    return (_make_file_reader(source, start, size), size) if size > 0 else (source, None)
