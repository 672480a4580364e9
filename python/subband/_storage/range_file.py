"""File objects over sources that are read by ranges, for the container parsers."""

import io
import os
from collections.abc import Callable
from typing import Any

from subband._errors import Error, IoError

from .range_source import RangeSource

# TIFF writers store the values of a directory's tags either before it or after it.
_READ_BEHIND_BYTES = 16 << 10
_MIN_READ_AHEAD_BYTES = 32 << 10
_MAX_READ_AHEAD_BYTES = 4 << 20
# Larger reads are pixel data, which is read once.
_MAX_CACHED_READ_BYTES = 8 << 20


class RangeFile(io.RawIOBase):
    """A file over a `read(offset, count)` function. Its name has no suffix, so that parsers probe the content."""

    name = "source"

    def __init__(self, read: Callable[[int, int], Any], size: int) -> None:
        self._read, self.size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self.size - self._position)
        try:
            data = self._read(self._position, count) if count > 0 else b""
        except Error:
            raise
        except Exception as error:
            raise IoError(f"cannot read the file object: {error!r}") from error
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class ClampedReader(io.BufferedReader):
    def read(self, size: int | None = -1) -> bytes:
        # Clamp `size`, so that a corrupt length field cannot cause a huge allocation.
        return super().read(min(size, self.raw.size) if size else size)  # type: ignore[attr-defined]


class ReadAhead:
    """A function `read(offset, count)` whose read-ahead quadruples while reads are sequential."""

    def __init__(self, source: RangeSource) -> None:
        self._source = source
        self._window, self._ahead_bytes = range(2 * _MIN_READ_AHEAD_BYTES), _MIN_READ_AHEAD_BYTES
        self.error: Error | None = None
        """The first failure. Parsers catch exceptions, and would otherwise present it as a corrupt file."""

    def __call__(self, offset: int, count: int) -> bytes:
        if self.error:
            raise self.error
        try:
            if count <= _MAX_CACHED_READ_BYTES and not self._source.is_cached(offset, count):
                is_sequential = offset in self._window
                self._ahead_bytes = (
                    min(4 * self._ahead_bytes, _MAX_READ_AHEAD_BYTES) if is_sequential else _MIN_READ_AHEAD_BYTES
                )
                start, end = max(offset - _READ_BEHIND_BYTES, 0), offset + count + self._ahead_bytes
                self._source.prefetch([(start, end - start)])
                self._window = range(offset, end + _MIN_READ_AHEAD_BYTES)
            return self._source(offset, count)
        except Error as error:
            self.error = error
            raise


def open_range_source(
    source: RangeSource, buffer_size: int = io.DEFAULT_BUFFER_SIZE
) -> tuple[ClampedReader, ReadAhead]:
    read = ReadAhead(source)
    return ClampedReader(RangeFile(read, source.get_size()), buffer_size), read
