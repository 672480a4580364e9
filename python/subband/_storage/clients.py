"""Range requests through fsspec, with the checks of each response that fsspec omits."""

import asyncio
import concurrent.futures
import contextvars
import functools
import logging
import os
import re
import resource
import threading
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from subband import _core
from subband._errors import IoError, UnsupportedError

from .range_source import Range
from .redaction import redact_text

# The defaults of aiohttp (100) and botocore (10) would split a batch into several round trips.
_MAX_CONNECTIONS = 256
_POLL_SECONDS = 0.05
_MAX_LISTING_DEPTH = 32
_CHAINED_URL = re.compile(r"[a-z0-9]+::|(?!https?:)[a-z0-9]+://[^?]*::([a-z0-9]+://|/)")
# Object stores also return whatever an uploader has set, such as "aws-chunked" or "utf-8", which changes no byte.
_COMPRESSED_ENCODING = re.compile(r"\b(gzip|deflate|br|zstd|compress)\b", re.IGNORECASE)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
# The keys under which fsspec's implementations report the version of a file.
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "md5Hash", "sha", "blob_id"),
    *("mtime", "LastModified", "last_modified", "updated", "modify", "created"),
)


class Version(NamedTuple):
    size: int
    tag: str
    """The ETag or the modification time. It is empty if the server reports neither."""


CheckVersion = Callable[[Version], None]


class _Call(NamedTuple):
    url: str
    storage_options: Mapping[str, Any]
    check_version: CheckVersion | None


# Coroutines inherit this from the thread that submits them.
_current_call: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("subband_call", default=None)


def _redact_log_record(record: logging.LogRecord) -> bool:
    if call := _current_call.get():
        # The repr of an exception may include the request headers.
        arguments = record.args if isinstance(record.args, tuple) else ()
        record.args = tuple(describe_exception(value) if isinstance(value, Exception) else value for value in arguments)
        record.msg = redact_text(record.getMessage(), call.url, call.storage_options)
        record.args = record.exc_info = None
    return True


# fsspec logs the URL of each retried request as a warning.
logging.getLogger("fsspec.http").addFilter(_redact_log_record)


def describe_exception(error: BaseException) -> str:
    """Return the cause of a failed request. The result still needs `redact_text`."""
    if isinstance(error, FileNotFoundError):
        return "no such file"
    if isinstance(status := getattr(error, "status", None), int):
        return f"HTTP status {status} {getattr(error, 'message', '')}".strip()
    if isinstance(error, IoError | UnsupportedError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _check_response(requested: str, content_range: str | None, length: int | None, tag: str) -> None:
    """Raise unless the headers of a response describe the `requested` range of the pinned version."""
    call = _current_call.get()
    if call is None or call.check_version is None:
        return
    first, last = map(int, requested.removeprefix("bytes=").split("-"))
    if content_range is None and first == 0 and length is not None and length <= last + 1:
        return call.check_version(Version(length, tag))
    if content_range is None:
        raise IoError("the server ignores range requests")
    match = _CONTENT_RANGE.fullmatch(content_range)
    if match:
        call.check_version(Version(int(match[3]), tag))
    if not match or (int(match[1]), int(match[2])) != (first, min(last, int(match[3]) - 1)):
        raise IoError(f"the server answered a request for {requested} with the range {content_range!r}")


def _get_connection_limit() -> int:
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(_MAX_CONNECTIONS, descriptor_limit // 4) if descriptor_limit > 0 else _MAX_CONNECTIONS


class Client:
    """An fsspec file system in one process. It verifies the version of a file with a request after each read."""

    def __init__(self, file_system: Any, storage_options: Mapping[str, Any]) -> None:
        self._file_system, self._storage_options = file_system, storage_options
        # Synchronous file systems, such as FTP, are not thread-safe.
        self._lock = threading.Lock()

    def read_start(self, url: str, count: int, check_version: CheckVersion) -> bytes:
        """Return up to `count` bytes from the start of a file. Raise `IsADirectoryError` for a directory."""
        version = self._get_version(url)
        check_version(version)
        return _raise_if_failed(self.read_ranges(url, [(0, min(count, version.size))], check_version)[0])

    def read_ranges(self, url: str, ranges: Sequence[Range], check_version: CheckVersion) -> list[bytes | Exception]:
        results = self._cat_ranges(url, ranges, None)
        check_version(self._get_version(url))
        return results

    def list_files(self, url: str, recursive: bool) -> list[str]:
        """Return the names of a directory's files, relative to it."""
        path = self._get_path(url).rstrip("/")
        self._file_system.invalidate_cache()
        names = self._call(url, None, "find", path, maxdepth=None if recursive else 1)
        return [name.removeprefix(path).lstrip("/") for name in names if name != path and not name.endswith("/")]

    def _get_path(self, url: str) -> str:
        if _CHAINED_URL.match(url):
            url = next(part for part in url.split("::") if "://" in part)
            return str(_import_fsspec().get_filesystem_class(url.partition("://")[0])._strip_protocol(url))
        return str(self._file_system._strip_protocol(url))

    def _get_version(self, url: str) -> Version:
        self._file_system.invalidate_cache(self._get_path(url))
        info = self._call(url, None, "info", self._get_path(url))
        if info["type"] == "directory":
            raise IsADirectoryError
        return Version(int(info["size"]), " ".join(str(info[key]) for key in _VERSION_KEYS if info.get(key)))

    def _cat_ranges(
        self, url: str, ranges: Sequence[Range], check_version: CheckVersion | None, **options: Any
    ) -> list[bytes | Exception]:
        paths = [self._get_path(url)] * len(ranges)
        starts, ends = [offset for offset, _ in ranges], [offset + count for offset, count in ranges]
        return list(self._call(url, check_version, "cat_ranges", paths, starts, ends, on_error="return", **options))

    def _call(self, url: str, check_version: CheckVersion | None, method: str, *arguments: Any, **options: Any) -> Any:
        token = _current_call.set(_Call(url, self._storage_options, check_version))
        try:
            if not self._file_system.async_impl:
                with self._lock:
                    return getattr(self._file_system, method)(*arguments, **options)
            coroutine = getattr(self._file_system, f"_{method}")(*arguments, **options)
            future = asyncio.run_coroutine_threadsafe(coroutine, self._file_system.loop)
            try:
                while not concurrent.futures.wait([future], _POLL_SECONDS).done:
                    if _core.poll_interrupt():
                        raise IoError("the read was interrupted")
                return future.result()
            finally:
                future.cancel()
        finally:
            _current_call.reset(token)


def _raise_if_failed(result: bytes | Exception) -> bytes:
    if isinstance(result, Exception):
        raise result
    return result


class _HttpClient(Client):
    """Takes the size and the version from the headers of each response, which saves two round trips."""

    def read_start(self, url: str, count: int, check_version: CheckVersion) -> bytes:
        (result,) = self.read_ranges(url, [(0, count)], check_version)
        if getattr(result, "status", None) == 416:  # An empty file satisfies no range.
            check_version(Version(0, ""))
            return b""
        return _raise_if_failed(result)

    def read_ranges(self, url: str, ranges: Sequence[Range], check_version: CheckVersion) -> list[bytes | Exception]:
        return self._cat_ranges(url, ranges, check_version, raise_for_status=self._check_headers)

    @staticmethod
    async def _check_headers(response: Any) -> None:
        """aiohttp calls this before it reads the body. fsspec handles the error statuses, with its retries."""
        if response.status >= 400:
            return
        headers = response.headers
        try:
            if response.content_type == "text/html" and response.status != 206:
                raise IsADirectoryError
            if _COMPRESSED_ENCODING.search(encoding := headers.get("Content-Encoding", "")):
                raise IoError(f"the server applies the Content-Encoding {encoding!r}, which prevents range requests")
            _check_response(
                response.request_info.headers["Range"],
                headers.get("Content-Range"),
                response.content_length,
                # A CDN may mark the same ETag as weak in only some responses.
                headers.get("ETag", "").removeprefix("W/") or headers.get("Last-Modified", ""),
            )
        except Exception:
            response.close()
            raise

    def list_files(self, url: str, recursive: bool, depth: int = 0) -> list[str]:
        """Follow the links of an index page to its direct children."""
        if depth > _MAX_LISTING_DEPTH:
            raise IoError(f"the index pages are nested more than {_MAX_LISTING_DEPTH} levels deep")
        path, separator, query = url.partition("?")
        directory = path.rstrip("/") + "/"
        page_url = directory + separator + query
        links = self._call(url, None, "ls", page_url, detail=False)
        names = []
        for link in {link.removeprefix(page_url.rstrip("/") + "/").removeprefix("./") for link in links}:
            name = urllib.parse.unquote(link.removesuffix("/"))
            if name in ("", ".", "..") or "/" in name or re.search("[?#:]", link):
                continue
            if not link.endswith("/"):
                names.append(name)
            elif recursive:
                children = self.list_files(directory + link + separator + query, True, depth + 1)
                names += [f"{name}/{child}" for child in children]
        return names

    def _get_path(self, url: str) -> str:
        return url


class _S3Client(Client):
    """Takes the size and the version from each GetObject response, which saves two round trips."""

    def read_start(self, url: str, count: int, check_version: CheckVersion) -> bytes:
        (result,) = self.read_ranges(url, [(0, count)], check_version)
        # Some tools mark a directory with an empty object of the same name.
        if result == b"" and self._call(url, None, "lsdir", self._get_path(url), refresh=True):
            raise IsADirectoryError
        # A prefix is not an object, and an empty object satisfies no range.
        if isinstance(result, FileNotFoundError) or result == b"" or "/" not in self._get_path(url):
            check_version(self._get_version(url))
        return _raise_if_failed(result)

    def read_ranges(self, url: str, ranges: Sequence[Range], check_version: CheckVersion) -> list[bytes | Exception]:
        return self._cat_ranges(url, ranges, check_version)

    def _get_version(self, url: str) -> Version:
        return Version(super()._get_version(url).size, "")


@functools.cache
def _make_checked_s3_class(base: Any) -> Any:
    class CheckedS3FileSystem(base):  # type: ignore[misc]
        async def _call_s3(self, method: str, *arguments: Any, **parameters: Any) -> Any:
            response = await super()._call_s3(method, *arguments, **parameters)
            if method == "get_object" and "Range" in parameters:
                tag = response.get("ETag") or str(response.get("LastModified", ""))
                try:
                    _check_response(
                        parameters["Range"], response.get("ContentRange"), response.get("ContentLength"), tag
                    )
                except IoError:
                    response["Body"].close()
                    raise
            return response

    return CheckedS3FileSystem


async def _create_http_session(**options: Any) -> Any:
    import aiohttp

    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=_get_connection_limit())
    return aiohttp.ClientSession(**options)


def _import_fsspec() -> Any:
    try:
        import fsspec
    except ImportError:
        raise UnsupportedError("a URL requires the package fsspec: pip install 'subband[remote]'") from None
    return fsspec


def _get_file_system_class(protocol: str) -> Any:
    try:
        return _import_fsspec().get_filesystem_class(protocol)
    except ImportError as error:
        raise UnsupportedError(f"the URL scheme {protocol!r} requires another package: {error}") from None
    except ValueError:
        raise UnsupportedError(f"fsspec has no implementation of the URL scheme {protocol!r}") from None


# The keys include the process ID. A forked child has neither the parent's event loop nor its connections, and retains
# its clients because their finalizers would close the sockets that the parent uses.
_clients: dict[tuple[int, str], Client] = {}


def get_client(url: str, storage_options: Mapping[str, Any]) -> Client:
    """Return this process's client for `url`. `storage_options` may be nested under protocol names, as in fsspec."""
    fsspec = _import_fsspec()
    if _CHAINED_URL.match(url):
        return Client(fsspec.core.url_to_fs(url, **storage_options)[0], storage_options)
    protocol = url.partition("://")[0].lower()
    file_system_class = _get_file_system_class(protocol)
    nested = {
        name: value
        for name, value in storage_options.items()
        if isinstance(value, Mapping) and (name in fsspec.available_protocols() or name == protocol)
    }
    options: dict[str, Any] = dict(file_system_class._get_kwargs_from_urls(url))
    options |= {name: value for name, value in storage_options.items() if name not in nested}
    options |= nested.get(protocol, {})
    client_class: type[Client] = Client
    if protocol in ("http", "https"):
        # Requoting would invalidate the signature of a presigned URL.
        is_encoded = "?" in url and url.isascii() and " " not in url
        options = {"get_client": _create_http_session, "encoded": is_encoded, **options}
        options["headers"] = {**(options.get("headers") or {}), "Accept-Encoding": "identity"}
        client_class = _HttpClient
    elif hasattr(file_system_class, "_call_s3"):
        configured = fsspec.config.apply_config(file_system_class, options).get("config_kwargs") or {}
        options["config_kwargs"] = {"max_pool_connections": _get_connection_limit(), **configured}
        file_system_class, client_class = _make_checked_s3_class(file_system_class), _S3Client
    key = os.getpid(), fsspec.utils.tokenize(protocol, sorted(options.items()))
    if key not in _clients:
        file_system = file_system_class(**options | {"skip_instance_cache": True})
        _clients.setdefault(key, client_class(file_system, storage_options))
    return _clients[key]
