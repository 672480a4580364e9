"""Temporary local copies of sources that are URLs or zip members. Transcoding reads all bytes, some several times."""

import collections
import contextlib
import os
import tempfile
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

from subband._errors import Error, IoError
from subband._storage.range_source import RangeSource

# The source splits a read of this size into concurrent requests.
_CHUNK_BYTES = 64 << 20
# This many files of up to this size are downloaded while earlier ones are transcoded.
_PREFETCH_FILE_COUNT = 32
_MAX_PREFETCH_FILE_BYTES = 16 << 20


class Download:
    """A copy in a directory that only its owner can read. It is made on first use, and `remove` deletes it."""

    def __init__(self, source: RangeSource, should_prefetch: bool) -> None:
        self._source, self._should_prefetch = source, should_prefetch
        self._lock = threading.Lock()
        self._directory: tempfile.TemporaryDirectory[str] | None = None
        self._path: str | None = None
        self._error: Error | None = None

    def fetch_path(self) -> str:
        with self._lock:
            if self._error:
                raise self._error
            if self._path is None:
                self._path = self._copy_source()
            return self._path

    def prefetch(self) -> None:
        """An error is deferred to `fetch_path`, which repeats the download after an `OSError` of the local disk."""
        with contextlib.suppress(OSError):
            try:
                if self._should_prefetch and self._source.get_size() <= _MAX_PREFETCH_FILE_BYTES:
                    self.fetch_path()
            except Error as error:
                self._error = error

    def remove(self) -> None:
        with self._lock:
            self._error = IoError(f"the copy of {self._source.name} is already removed")
            if self._directory:
                self._directory.cleanup()

    def _copy_source(self) -> str:
        size = self._source.get_size()
        self._directory = self._directory or tempfile.TemporaryDirectory(prefix="subband-")
        # The suffix identifies the index files of multi-file slides, which are rejected.
        suffix = os.path.splitext(self._source.name.partition("::")[0])[1][:16]
        path = os.path.join(self._directory.name, f"source{suffix}")
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            for offset in range(0, size, _CHUNK_BYTES):
                file.write(self._source(offset, min(_CHUNK_BYTES, size - offset)))
        return path


def prefetch_downloads(downloads: Iterable[Download | None]) -> Generator[Download | None, None, None]:
    """Yield `downloads` while the following ones are fetched. Those that are never yielded are removed."""
    pending: collections.deque[Download | None] = collections.deque()
    executor = ThreadPoolExecutor(_PREFETCH_FILE_COUNT, "subband-download")
    try:
        for download in downloads:
            pending.append(download)
            if download:
                executor.submit(download.prefetch)
            if len(pending) > _PREFETCH_FILE_COUNT:
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        for download in filter(None, pending):
            download.remove()
