"""A file or directory behind a URL."""

import itertools
import os
import urllib.parse
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from subband._errors import Error, IoError, UnsupportedError

from .cache import LruCache
from .clients import Client, Version, describe_exception, get_client
from .range_source import Range, RangeSource
from .redaction import redact_text, redact_url

Result = TypeVar("Result")

_BLOCK_BYTES = 8 << 10
# The request that finds the size of a file also reads this much, which holds the headers of most files.
_START_BYTES = 32 << 10
# Larger ranges are split, because object stores limit the throughput of one connection.
_MAX_REQUEST_BYTES = 8 << 20

_blocks: LruCache[bytes] = LruCache(64 << 20, len)


class UrlSource(RangeSource):
    """Headers pass through a process-wide cache of blocks. `read_ranges` uses that cache, but does not fill it."""

    is_remote = True

    def __init__(self, url: str, storage_options: Mapping[str, Any], version: Version | None = None) -> None:
        self._url, self._storage_options, self._version = url, storage_options, version
        self.name = redact_url(url)
        self._is_directory = self.name.endswith("/")
        self._cache_token = object()
        self._client: tuple[int, Client] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return UrlSource, (self._url, self._storage_options, self._version)

    def get_size(self) -> int:
        if self.is_directory():
            content = "a directory or an HTML page" if self._is_http() else "a directory"
            raise IoError(f"cannot read {self.name}: it is {content}")
        assert self._version is not None
        return self._version.size

    def is_directory(self) -> bool:
        if self._version is None and not self._is_directory:
            self._call_client(self._read_start)
        return self._is_directory

    def get_content_key(self) -> Hashable:
        self.get_size()
        return (self._url, self._version) if self._version and self._version.tag else self._cache_token

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes | Error]:
        self.get_size()
        prefixes = [self._read_cached_prefix(offset, count) for offset, count in ranges]
        missing = [
            (offset + len(prefix), count - len(prefix))
            for (offset, count), prefix in zip(ranges, prefixes, strict=True)
        ]
        return [
            result if isinstance(result, Error) else prefix + result
            for prefix, result in zip(prefixes, self._fetch_ranges(missing), strict=True)
        ]

    def is_cached(self, offset: int, count: int) -> bool:
        return all(_blocks.get((self._cache_token, index)) for index in self._get_block_indices(offset, count))

    def prefetch(self, ranges: Sequence[Range]) -> None:
        indices = {index for offset, count in ranges for index in self._get_block_indices(offset, count)}
        missing = sorted(index for index in indices if _blocks.get((self._cache_token, index)) is None)
        runs = []
        for _, run in itertools.groupby(enumerate(missing), lambda pair: pair[1] - pair[0]):
            offsets = [index * _BLOCK_BYTES for _, index in run]
            runs.append((offsets[0], min(offsets[-1] + _BLOCK_BYTES, self.get_size()) - offsets[0]))
        for (offset, _), result in zip(runs, self._fetch_ranges(runs), strict=True):
            if isinstance(result, Error):
                raise result
            self._cache_blocks(offset, result)

    def list_files(self, recursive: bool) -> list[tuple[str, RangeSource]]:
        names = self._call_client(lambda client: client.list_files(self._url, recursive))
        return [(name, self.get_child(name)) for name in sorted(names)]

    def get_child(self, relative_name: str) -> RangeSource:
        path, suffix = self._split_url()
        name = urllib.parse.quote(relative_name) if self._is_http() else relative_name
        return UrlSource(f"{path.rstrip('/')}/{name}{suffix}", self._storage_options)

    def get_parent(self) -> RangeSource:
        path, suffix = self._split_url()
        return UrlSource(f"{path.rstrip('/').rpartition('/')[0]}/{suffix}", self._storage_options)

    def _is_http(self) -> bool:
        return self._url.lower().startswith(("http://", "https://"))

    def _split_url(self) -> tuple[str, str]:
        """Return the URL up to the end of its path, and its query."""
        path, separator, query = self._url.partition("?") if self._is_http() else (self._url, "", "")
        return path, separator + query

    def _check_version(self, version: Version) -> None:
        if self._version is None:
            self._version = version
        elif version != self._version:
            raise IoError("the object has changed since it was opened")

    def _read_start(self, client: Client) -> None:
        try:
            data = client.read_start(self._url, _START_BYTES, self._check_version)
        except IsADirectoryError:
            self._is_directory = True
            return
        if self._version is None:
            raise IoError("the server did not report the size of the object")
        if len(data) != (expected := min(_START_BYTES, self._version.size)):
            raise IoError(f"the server sent {len(data)} of the first {expected} bytes")
        self._cache_blocks(0, data)

    def _get_block_indices(self, offset: int, count: int) -> range:
        end = min(offset + count, self.get_size())
        return range(offset // _BLOCK_BYTES, -(-end // _BLOCK_BYTES)) if offset < end else range(0)

    def _cache_blocks(self, offset: int, data: bytes) -> None:
        for start in range(0, len(data), _BLOCK_BYTES):
            _blocks.put((self._cache_token, (offset + start) // _BLOCK_BYTES), data[start : start + _BLOCK_BYTES])

    def _read_cached_prefix(self, offset: int, count: int) -> bytes:
        blocks = (_blocks.get((self._cache_token, index)) or b"" for index in self._get_block_indices(offset, count))
        start = offset % _BLOCK_BYTES
        return b"".join(itertools.takewhile(bool, blocks))[start : start + count]

    def _fetch_ranges(self, ranges: Sequence[Range]) -> list[bytes | Error]:
        split_ranges = [
            [
                (start, min(_MAX_REQUEST_BYTES, offset + count - start))
                for start in range(offset, offset + count, _MAX_REQUEST_BYTES)
            ]
            for offset, count in ranges
        ]
        requests = list(itertools.chain.from_iterable(split_ranges))
        if not requests:
            return [b""] * len(ranges)
        replies = self._call_client(lambda client: client.read_ranges(self._url, requests, self._check_version))
        checked_replies = itertools.starmap(self._check_reply, zip(requests, replies, strict=True))
        results: list[bytes | Error] = []
        for parts in split_ranges:
            data: list[Any] = list(itertools.islice(checked_replies, len(parts)))
            results.append(next((part for part in data if isinstance(part, Error)), None) or b"".join(data))
        return results

    def _check_reply(self, request: Range, reply: bytes | Exception) -> bytes | Error:
        if isinstance(reply, Exception):
            return self._translate_error(reply)
        if len(reply) != request[1]:
            return self._translate_error(
                IoError(f"the server sent {len(reply)} of the {request[1]} bytes at byte {request[0]}")
            )
        return reply

    def _call_client(self, call: Callable[[Client], Result]) -> Result:
        try:
            if self._client is None or self._client[0] != os.getpid():
                self._client = os.getpid(), get_client(self._url, self._storage_options)
            return call(self._client[1])
        except Exception as error:
            translated = self._translate_error(error)
        # Outside of the handler, the original exception and its credentials do not become `__context__`.
        raise translated

    def _translate_error(self, error: Exception) -> Error:
        cause = redact_text(describe_exception(error), self._url, self._storage_options)
        error_type = UnsupportedError if isinstance(error, UnsupportedError) else IoError
        return error_type(f"cannot read {self.name}: {cause}")
