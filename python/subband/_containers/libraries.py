"""Calls into the optional third-party libraries that parse containers."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from subband._errors import Error, InvalidDataError, OutOfMemoryError, UnsupportedError


def import_optional_package(package: str, extra: str) -> Any:
    """Import `package`, or raise an `UnsupportedError` that names the pip extra that installs it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise UnsupportedError(f"this file requires the package {package}: pip install 'subband[{extra}]'") from error


@contextlib.contextmanager
def translate_parser_errors(format_name: str) -> Iterator[None]:
    """Convert any exception of a third-party parser to a `subband.Error`. `format_name` is for the message."""
    try:
        yield
    except (Error, Warning):
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"out of memory while parsing the {format_name} file: {error!r}") from error
    except Exception as error:
        raise InvalidDataError(f"the {format_name} file is corrupt: {error!r}") from error
