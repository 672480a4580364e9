"""Shared steps of the DICOM and TIFF rewriters: limits, decoding to samples, storing and verifying frames."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subband import _core
from subband._containers.libraries import import_optional_package
from subband._encoder import Coder
from subband._errors import Error, InvalidDataError, LimitExceededError, TruncatedError, UnsupportedError, prefix_errors
from subband._items import Item

from .recoder import FrameSource, NotConvertibleError, Recoder, TranscodeSettings

_VERIFY_BATCH_BYTES = 32 << 20
_VERIFY_BATCH_FRAMES = 4096


class SourceFrame(NamedTuple):
    """A DICOM frame or a TIFF tile."""

    name: str
    source: FrameSource
    settings: TranscodeSettings
    memory_bytes: int
    comments: tuple[bytes, ...] = ()
    """COM marker segments with the bytes of the source's stream that are not pixel data."""


def check_frame_limits(shape: Sequence[int], sample_bytes: int, recoder: Recoder) -> None:
    """Call this before a frame of `shape` is read or decoded."""
    sample_count = math.prod(shape)
    for name, value in ("samples", sample_count), ("output_bytes", sample_count * sample_bytes):
        if value > (limit := recoder.get_limit(name)):
            raise LimitExceededError(
                f"a frame or tile of shape {tuple(shape)} has {name}={value}; the limit is {limit}"
            )


@contextlib.contextmanager
def translate_decoder_errors(name: str) -> Iterator[None]:
    """Prefix subband's errors with the frame's `name`, and convert those of imagecodecs to `InvalidDataError`."""
    try:
        with prefix_errors(name):
            yield
    except (Error, NotConvertibleError, MemoryError, OSError):
        raise
    except Exception as error:
        raise InvalidDataError(f"{name} cannot be decoded: {error}") from error


@contextlib.contextmanager
def translate_unsupported_error(name: str) -> Iterator[None]:
    """Wrap `_core`'s frame functions, whose `UnsupportedError` means that a valid frame cannot be converted."""
    try:
        yield
    except UnsupportedError as error:
        raise NotConvertibleError(f"{name}: {error}") from error


def read_stream_header(name: str, stream: bytes, is_jpeg: bool) -> _core.StreamHeader:
    with translate_unsupported_error(name):
        return _core.read_jpeg_header(stream) if is_jpeg else _core.read_jpeg2000_header(stream)


def decode_jpeg_samples(
    name: str,
    stream: bytes,
    header: _core.StreamHeader,
    recoder: Recoder,
    extra: str,
    tables: bytes | None = None,
    converts_ycbcr: bool = False,
) -> NDArray[Any]:
    """Decode JPEG-LS, or lossless or 12-bit JPEG, whose `header` has been checked against the container.

    These streams may hold more bits than their container declares, so the caller inspects the samples.
    """
    if not header.has_end_marker:
        raise TruncatedError(f"the JPEG stream ends at byte {len(stream)}, before its EOI marker")
    shape = header.shape
    if header.process == "jpeg_ls":
        samples = import_optional_package("imagecodecs", extra).jpegls_decode(stream)
        if samples.shape != shape and samples.ndim == 3:  # Older versions return ILV 0 as planes.
            samples = samples.transpose(1, 2, 0)
        return np.reshape(samples, shape)
    with translate_unsupported_error(name):
        _core.check_jpeg_scans(stream, tables)
        decoded = recoder.decode_frame(Item(stream, color="ycbcr" if converts_ycbcr else "stored", tables=tables))
    return np.reshape(decoded, shape)


@contextlib.contextmanager
def translate_verification_errors() -> Iterator[None]:
    """Report a parser's failure on the output as a mismatch, since it does not mean that the source is corrupt."""
    try:
        yield
    except (NotConvertibleError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise make_mismatch_error(f"its structure ({error})") from error


def make_mismatch_error(subject: str) -> NotConvertibleError:
    return NotConvertibleError(f"verification found that the converted file differs in {subject}")


class FrameLog:
    """Records a checksum of each frame that a rewriter stores, to identify the frame in the written file."""

    def __init__(self, coder: Coder, extra: str) -> None:
        self._coder = coder
        # libdeflate's CRC-32 is several times as fast as zlib's.
        self._compute_crc32 = import_optional_package("imagecodecs", extra).deflate_crc32
        self._entries: dict[str, tuple[int, tuple[bytes, ...]]] = {}

    def prepare_frame(self, name: str, codestream: memoryview, comments: tuple[bytes, ...], alignment: int) -> bytes:
        """Return `codestream` with `comments`, padded to a multiple of `alignment` bytes."""
        data = _core.insert_comments(codestream, comments) if comments else bytes(codestream)
        data += bytes(-len(data) % alignment)
        self._entries[name] = self._compute_crc32(data), comments
        return data

    def verify_frame(self, name: str, data: bytes) -> None:
        """The log has no entries for the output of an earlier run, so that is only checked for structure and coder."""
        if self._entries:
            checksum, comments = self._entries[name]
            if self._compute_crc32(data) != checksum or not _core.has_comments(data, comments):
                raise make_mismatch_error(name)
        elif (coder := _core.read_frame_coder(data)) != self._coder:
            raise make_mismatch_error(f"the coder of {name}, which is not {self._coder!r}" if coder else name)


def verify_samples(pairs: Iterable[tuple[SourceFrame, bytes]], recoder: Recoder) -> float | None:
    """Compare each source frame with its written codestream. Return the lowest PSNR of the lossy frames."""
    psnrs = []
    for batch in _make_batches(pairs):
        frames, copies = zip(*batch, strict=True)
        results = recoder.verify_frames(
            [frame.source for frame in frames], copies, [frame.settings for frame in frames]
        )
        for (frame, data), result in zip(batch, results, strict=True):
            if isinstance(result, Error):
                with prefix_errors(frame.name):
                    raise result
            if not _core.has_comments(data, frame.comments):
                raise make_mismatch_error(frame.name)
            if not result.is_match:
                raise make_mismatch_error(f"the samples of {frame.name}")
            if result.psnr is not None:
                psnrs.append(result.psnr)
    return min(psnrs, default=None)


def _make_batches(pairs: Iterable[tuple[SourceFrame, bytes]]) -> Iterator[list[tuple[SourceFrame, bytes]]]:
    batch, batch_bytes = [], 0
    for pair in pairs:
        batch.append(pair)
        batch_bytes += pair[0].memory_bytes
        if batch_bytes >= _VERIFY_BATCH_BYTES or len(batch) == _VERIFY_BATCH_FRAMES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch
