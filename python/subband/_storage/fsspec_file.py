"""Concurrent reads from a file object of one of fsspec's asynchronous file systems, such as HTTP and S3."""

from collections.abc import Callable, Sequence

from subband._errors import Error, IoError
from subband._threads import map_on_threads

from .clients import describe_exception
from .range_source import Range, RangeSource
from .redaction import redact_text

_MAX_THREADS = 128


class FsspecFileSource(RangeSource):
    """Calls the file object's own `read(offset, count)`, which retains its headers and its version."""

    name = "the file object"
    is_remote = True

    def __init__(self, read: Callable[[int, int], bytes], size: int, url: str) -> None:
        self._read, self._size, self._url = read, size, url

    def get_size(self) -> int:
        return self._size

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes | Error]:
        return map_on_threads(self._read_range, ranges, _MAX_THREADS)

    def _read_range(self, requested: Range) -> bytes | Error:
        offset, count = requested
        try:
            data = self._read(offset, count) if count else b""
        except Exception as error:
            return IoError(f"cannot read {self.name}: {redact_text(describe_exception(error), self._url, {})}")
        if len(data) != count:
            return IoError(
                f"cannot read {self.name}: the server sent {len(data)} of the {count} bytes at byte {offset}"
            )
        return data
