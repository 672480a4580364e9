"""One exception class for each error code."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import ClassVar


class Error(Exception):
    """The base class of subband's errors. The message names the cause and, for invalid data, the byte offset."""

    code: ClassVar[str]


class InvalidDataError(Error, ValueError):
    """The input is corrupt, or is not an image."""

    code = "invalid_data"


class TruncatedError(Error, ValueError):
    """The input is truncated. `partial=True` decodes the data that is present."""

    code = "truncated"


class UnsupportedError(Error):
    """The input uses a feature that is not implemented."""

    code = "unsupported"


class LimitExceededError(Error):
    """The input or the result exceeds a resource limit."""

    code = "limit_exceeded"


class InvalidArgumentError(Error, ValueError):
    """An argument is invalid, in itself or for this image."""

    code = "invalid_argument"


class IoError(Error, OSError):
    """A file cannot be read or written."""

    code = "io"


class OutOfMemoryError(Error, MemoryError):
    """An allocation of host or device memory failed."""

    code = "out_of_memory"


class BackendUnavailableError(Error):
    """The call requires CUDA, and CUDA is unavailable."""

    code = "backend_unavailable"


class UnsupportedBackendError(Error):
    """The requested backend is not implemented."""

    code = "unsupported_backend"


class ResidentOutputRequiresCudaError(Error):
    """The call requested a device result from the CPU backend."""

    code = "resident_output_requires_cuda"


class DeviceFailureError(Error):
    """A CUDA call or kernel failed."""

    code = "device_failure"


class DecodeWarning(UserWarning):
    """An image was decoded, but its file violates the standard or is incomplete."""


def emit_warnings(messages: list[str], stacklevel: int) -> None:
    """Issue a `DecodeWarning` for each message. `stacklevel` is relative to the caller."""
    for message in messages:
        warnings.warn(message, DecodeWarning, stacklevel=stacklevel + 1)


def add_source_name(name: str | None, message: str) -> str:
    """Return `message` with the prefix `name`, unless `name` is None or `message` already contains it."""
    return message if name is None or f"{name}: " in message else f"{name}: {message}"


@contextlib.contextmanager
def prefix_errors(name: object) -> Iterator[None]:
    """Prefix the message of any `subband.Error` with `name`, which identifies one of several files."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{name}: {error}") from error


ERROR_TYPES: dict[str, type[Error]] = {error_type.code: error_type for error_type in Error.__subclasses__()}
