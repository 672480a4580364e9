"""Local files and file objects as `RangeSource`s, so that they can hold zip archives."""

import contextlib
import os
from collections.abc import Callable, Hashable, Iterator, Sequence

from subband._errors import Error, IoError

from .range_source import Range, RangeSource


class FileSource(RangeSource):
    """Opens the file for each call, so that many archives need no descriptors."""

    def __init__(self, path: str) -> None:
        self.name = os.path.join(os.getcwd(), path)
        self._version: tuple[int, ...] | None = None

    def get_size(self) -> int:
        return self._get_version()[0]

    def get_content_key(self) -> Hashable:
        return self.name, self._get_version()

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes | Error]:
        results: list[bytes | Error] = []
        with self._open_descriptor() as descriptor:
            for offset, count in ranges:
                data = b""
                while len(data) < count and (part := os.pread(descriptor, count - len(data), offset + len(data))):
                    data += part
                results.append(data if len(data) == count else IoError(f"{self.name} shrank while it was open"))
        return results

    def _get_version(self) -> tuple[int, ...]:
        if self._version is None:
            self.read_ranges([])
        assert self._version is not None
        return self._version

    @contextlib.contextmanager
    def _open_descriptor(self) -> Iterator[int]:
        try:
            # Without O_NONBLOCK, opening a pipe would wait for a writer.
            descriptor = os.open(self.name, os.O_RDONLY | os.O_NONBLOCK)
            try:
                yield descriptor
                status = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except (OSError, ValueError) as error:
            raise IoError(f"cannot read {self.name}: {getattr(error, 'strerror', error)}") from error
        version = status.st_size, status.st_mtime_ns
        self._version = self._version or version
        if version != self._version:
            raise IoError(f"cannot read {self.name}: the file has changed since it was opened")


class FunctionSource(RangeSource):
    """Calls a function `read(offset, count)`."""

    name = "the file object"

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size = read, size

    def get_size(self) -> int:
        return self._size

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes | Error]:
        results: list[bytes | Error] = []
        for offset, count in ranges:
            data = b""
            try:
                while len(data) < count and (part := self._read(offset + len(data), count - len(data))):
                    data += part
            except Error:
                raise
            except Exception as error:
                raise IoError(f"cannot read the file object: {error!r}") from error
            results.append(data if len(data) == count else IoError("the file object shrank while it was open"))
        return results
