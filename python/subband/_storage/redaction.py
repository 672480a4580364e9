"""Removes credentials from URLs and from the messages of other libraries."""

import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

# The second alternative matches a password with an unescaped "/", "?" or "#", but not a port.
_USER_INFO = re.compile(r"(?<=://)(?:[^/?#]*|[^/?#:@\[]*:(?!\d*/)[^@]*)@")
_QUERY_IN_TEXT = re.compile(r"\?[^\s'\"]+")
_PUBLIC_OPTIONS = ("endpoint_url", "region_name", "Accept-Encoding")
# Shorter values, such as "1" in a query, would match unrelated text.
_MIN_SECRET_LENGTH = 4


def redact_url(url: str) -> str:
    """Return `url` without its user info and query."""
    return _USER_INFO.sub("", url).partition("?")[0]


def _find_secrets(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        yield from value.split()[1:]  # The token of "Bearer TOKEN".
    elif isinstance(value, Mapping):
        for name, child in value.items():
            if name not in _PUBLIC_OPTIONS:
                yield from _find_secrets(child)
    elif isinstance(value, list | tuple):
        for child in value:
            yield from _find_secrets(child)


def redact_text(text: str, url: str, storage_options: Mapping[str, Any]) -> str:
    """Return `text` without the user info and query of any URL, and without the values in `storage_options`."""
    secrets = set(_find_secrets(storage_options))
    for user_info in _USER_INFO.findall(url):
        secrets.update(user_info[:-1].split(":", 1))
    secrets.update(parameter.split("=", 1)[-1] for parameter in url.partition("?")[2].split("&"))
    secrets.update([urllib.parse.unquote(secret) for secret in secrets])
    text = _QUERY_IN_TEXT.sub("", _USER_INFO.sub("", text.replace(url, redact_url(url))))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_LENGTH:
            text = text.replace(secret, "***")
    return text
