"""The interface of a source that `_core` and the container parsers read by byte ranges."""

import abc
from collections.abc import Hashable, Sequence
from typing import TypeAlias

from subband._errors import Error, InvalidArgumentError

Range: TypeAlias = tuple[int, int]
"""An offset and a size in bytes."""


class RangeSource(abc.ABC):
    """A file or directory that is opened on first use. It is thread-safe and picklable, and usable after a fork.

    The first request pins the version of the file. Reading any other version, also through a copy, is an `IoError`.
    """

    name: str
    """The URL without its credentials, for messages."""
    is_remote: bool = False
    """Whether each request has the latency of a network round trip."""

    @abc.abstractmethod
    def get_size(self) -> int: ...

    @abc.abstractmethod
    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes | Error]:
        """Read ranges within the file concurrently, and return all the bytes or the error of each."""

    def prefetch(self, ranges: Sequence[Range]) -> None:  # noqa: B027
        """Load the ranges into the cache of a remote source, in one round trip. They may extend beyond the file."""

    def is_cached(self, offset: int, count: int) -> bool:
        """Return whether reading the range needs no round trip."""
        return True

    def get_content_key(self) -> Hashable:
        """Return a cache key that is equal only for sources with the same content."""
        return self

    def is_directory(self) -> bool:
        return False

    def list_files(self, recursive: bool) -> list[tuple[str, "RangeSource"]]:
        """Return the files of a directory, with their relative names."""
        raise InvalidArgumentError(f"{self.name} is not a directory")

    def get_child(self, relative_name: str) -> "RangeSource":
        raise InvalidArgumentError(f"{self.name} is not a directory")

    def get_parent(self) -> "RangeSource":
        raise InvalidArgumentError(f"{self.name} is not in a directory")

    def __call__(self, offset: int, count: int) -> bytes:
        """Read one range, or raise its error."""
        (result,) = self.read_ranges([(offset, count)])
        if isinstance(result, Error):
            raise result
        return result

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def __str__(self) -> str:
        return self.name
