"""Recognizes URLs, and converts them to `RangeSource`s without any request."""

import os
import re
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypeGuard

from subband._errors import InvalidArgumentError

from .range_source import RangeSource
from .redaction import redact_url

StorageOptions: TypeAlias = Mapping[str, Any] | None

# A scheme, after any of fsspec's prefixes such as "simplecache::".
_URL = re.compile(r"([a-z0-9]+::)*[A-Za-z][A-Za-z0-9+.-]+://")


def is_url(source: object) -> TypeGuard[str]:
    """Return whether `source` is a string with a URL scheme. A path that only contains ":" or "::" is not."""
    return isinstance(source, str) and _URL.match(source) is not None


def get_display_name(source: object) -> str | None:
    """Return a path or a URL without its credentials, for messages. For any other source, return None."""
    if isinstance(source, str):
        return redact_url(source) if is_url(source) else source
    if isinstance(source, os.PathLike):
        return os.fsdecode(source)
    return source.name if isinstance(source, RangeSource) else None


def _resolve_url(url: str, storage_options: Mapping[str, Any], archives: dict[str, RangeSource]) -> str | RangeSource:
    # These modules are imported on first use, which keeps `import subband` fast.
    if url.startswith("zip://"):
        from .local_source import FileSource
        from .zip_source import ZipSource

        member_name, _, archive_url = url.removeprefix("zip://").partition("::")
        if not archive_url:
            raise InvalidArgumentError(
                f"{redact_url(url)} names no zip file: expected zip://NAME::URL or zip://NAME::PATH"
            )
        if archive_url not in archives:
            options = {**storage_options, **storage_options.get("target_options", {})}
            options.pop("target_options", None)
            archive = _resolve_url(archive_url, options, archives) if is_url(archive_url) else archive_url
            archives[archive_url] = FileSource(archive) if isinstance(archive, str) else archive
        return ZipSource(archives[archive_url], member_name)
    if url.startswith("file://"):
        # fsspec does not decode percent escapes, but `Path.as_uri` writes them.
        path = re.sub("^file://(localhost(?=/))?", "", url)
        return path if os.path.lexists(path) else urllib.parse.unquote(path)
    from .url_source import UrlSource

    return UrlSource(str(url), storage_options)


def resolve_sources(sources: Iterable[Any], storage_options: StorageOptions = None) -> list[Any]:
    """Replace each URL with a `RangeSource`, which is accepted wherever a path is. Other sources are unchanged."""
    if not isinstance(storage_options, Mapping | None):
        raise InvalidArgumentError(f"storage_options must be a mapping, not {type(storage_options).__name__}")
    options = dict(storage_options or {})
    archives: dict[str, RangeSource] = {}
    return [_resolve_url(source, options, archives) if is_url(source) else source for source in sources]


def resolve_source(source: Any, storage_options: StorageOptions = None) -> Any:
    """As `resolve_sources`, for one source."""
    return resolve_sources([source], storage_options)[0]
