"""Passes the frames and tiles of any number of files to the C++ transcoder, one batch at a time.

This package only parses and writes containers. src/transcode/ decides on signs, bit depths and error bounds.
"""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, BinaryIO, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from subband import _core
from subband._decoder import Backend, Decoder
from subband._encoder import Coder, Encoder, TranscodeFormat, TranscodeReport
from subband._errors import ERROR_TYPES, Error, TruncatedError, UnsupportedError
from subband._items import Item

JPEG_GROWTH_NOTE = "a reversible copy of a JPEG is often three to five times its size; a quality makes a lossy one"

# A read up to this size is attempted without first comparing it with the file's size.
_SMALL_READ_BYTES = 1 << 20

FrameSource: TypeAlias = Item | NDArray[Any]
"""A stream that subband decodes, or samples of shape (height, width) or (height, width, channels)."""


class NotConvertibleError(Exception):
    """A valid file has content that a converted copy cannot hold. The message is the reason."""


class OutputOptions(NamedTuple):
    """The user's options for the new codestreams."""

    quality: float | None = None
    coder: Coder = "ht"
    bits: int | None = None
    """The sample range that `quality` refers to."""


class TranscodeSettings(NamedTuple):
    """Items with equal settings share one call of the codec. `subband::FrameSettings` documents the fields."""

    quality: float | None
    coder: Coder
    range_bits: int | None
    format: TranscodeFormat | None = None
    """The output format of a standalone image, to which the remaining fields do not apply. None for a frame or tile."""
    keeps_components: bool = False
    is_rgb: bool = False
    bits: int = 0
    container_dtype: np.dtype[Any] | None = None
    padding_range: tuple[int, int] | None = None
    no_data_value: int | None = None


class TranscodeItem(NamedTuple):
    """A DICOM frame, a TIFF tile or a standalone image."""

    name: str
    source: FrameSource
    settings: TranscodeSettings
    memory_bytes: int
    """An estimate of the memory that the item takes in a batch."""
    store: Callable[[memoryview], None]


class TranscodeResult(NamedTuple):
    stream: memoryview
    notes: Sequence[str]
    psnr: float | None = None


class FrameComparison(NamedTuple):
    """The fields of `subband::FrameComparison`."""

    is_match: bool
    psnr: float | None


class Rewriter(Protocol):
    """Copies one file. The caller stores the items of `read_items` in their order, and then calls `finish`."""

    @property
    def notes(self) -> list[str]: ...
    def read_items(self) -> Iterator[TranscodeItem]: ...
    def finish(self) -> None: ...
    def verify(self, written: BinaryIO, compare_samples: bool) -> float | None:
        """Compare the reopened output with the source. Return the lowest PSNR if lossy samples were compared."""


def read_range(file: IO[bytes], offset: int, size: int) -> bytes:
    if max(offset >> 20, size) <= _SMALL_READ_BYTES or offset + size <= file.seek(0, io.SEEK_END):
        file.seek(offset)
        if len(data := file.read(size)) == size:
            return data
    end = file.seek(0, io.SEEK_END)
    raise TruncatedError(f"the file ends at byte {end}, within the {size} bytes that it has at byte {offset}")


def _group_by_settings(settings: Sequence[TranscodeSettings]) -> dict[TranscodeSettings, list[int]]:
    groups: dict[TranscodeSettings, list[int]] = {}
    for index, item_settings in enumerate(settings):
        groups.setdefault(item_settings, []).append(index)
    return groups


def _to_native_source(source: FrameSource) -> FrameSource:
    """`_core` reads an array in place, so it must be aligned and in the machine's byte order."""
    return source if isinstance(source, Item) else np.require(source, source.dtype.newbyteorder("="), "A")


def _find_unrequested_loss(report: TranscodeReport, format: TranscodeFormat) -> str | None:
    """Return the note on the first loss, unless `format` is a raw codestream, which is a request to drop the boxes."""
    return _core.LOSS_NOTES[report.lost[0]] if report.lost and format != "j2k" else None


class Recoder:
    """The encoder, decoder and limits that the files of one run share."""

    def __init__(self, backend: Backend, threads: int | None, verify: bool, limits: Mapping[str, int] | None) -> None:
        """`verify` applies to standalone images. A container's rewriter verifies the written file."""
        self._encoder = Encoder(backend, threads)
        self._decoder = Decoder("cpu", backend, threads, limits=limits)
        self._verify = verify
        self.threads = threads
        self._limits = _core.resolve_limits(limits)

    def get_limit(self, name: str) -> int:
        return self._limits[name]

    def transcode_items(self, items: Sequence[TranscodeItem]) -> list[TranscodeResult | Error]:
        """An `UnsupportedError` among the results means that a valid item cannot be converted without loss."""
        results: dict[int, TranscodeResult | Error] = {}
        for settings, indices in _group_by_settings([item.settings for item in items]).items():
            transcode = self._transcode_images if settings.format else self._transcode_frames
            try:
                results.update(zip(indices, transcode([items[i].source for i in indices], settings), strict=True))
            except Error as error:
                results |= dict.fromkeys(indices, error)
        return [results[index] for index in range(len(items))]

    def _transcode_frames(self, sources: list[Any], settings: TranscodeSettings) -> list[TranscodeResult | Error]:
        frames = tuple(map(_to_native_source, sources))
        results = _core.transcode_frames(self._encoder._native, self._decoder._native, frames, settings)
        return [result if isinstance(result, Error) else TranscodeResult(*result) for result in results]

    def _transcode_images(self, sources: list[Any], settings: TranscodeSettings) -> list[TranscodeResult | Error]:
        assert settings.format
        batch = self._encoder.transcode_batch(
            sources,
            settings.format,
            settings.quality,
            coder=settings.coder,
            bits=settings.range_bits,
            verify=self._verify,
            limits=self._limits,
        )
        errors = {error.index: ERROR_TYPES[error.code](error.message) for error in batch.errors}
        results: list[TranscodeResult | Error] = []
        for index, (stream, report) in enumerate(zip(batch, batch.reports, strict=True)):
            if not stream or not report:
                results.append(errors[index])
            elif loss := _find_unrequested_loss(report, settings.format):
                results.append(UnsupportedError(f"when converted, {loss}"))
            else:
                results.append(TranscodeResult(stream, report.notes, report.psnr))
        return results

    def verify_image_copy(self, source: str, copy: str, settings: TranscodeSettings) -> float | None:
        """Compare a standalone image with its copy from an earlier run. Return the PSNR of a lossy copy."""
        assert settings.format
        report = self._encoder.verify_copy(
            source,
            copy,
            settings.format,
            settings.quality,
            coder=settings.coder,
            bits=settings.range_bits,
            verify=True,
            limits=self._limits,
        )
        if loss := _find_unrequested_loss(report, settings.format):
            raise NotConvertibleError(loss)
        return report.psnr

    def verify_frames(
        self, sources: Sequence[FrameSource], copies: Sequence[bytes], settings: Sequence[TranscodeSettings]
    ) -> list[FrameComparison | Error]:
        """The three sequences are parallel. A result is an `Error` if its source cannot be decoded."""
        results: dict[int, FrameComparison | Error] = {}
        for group_settings, indices in _group_by_settings(settings).items():
            frames = tuple(_to_native_source(sources[index]) for index in indices)
            group = _core.verify_frames(self._decoder._native, frames, [copies[i] for i in indices], group_settings)
            for index, result in zip(indices, group, strict=True):
                results[index] = result if isinstance(result, Error) else FrameComparison(*result)
        return [results[index] for index in range(len(sources))]

    def decode_frame(self, source: FrameSource) -> NDArray[Any]:
        """Return the samples of `source`, and discard the decoder's warnings."""
        return self._decoder._native.decode(source, None, None)[0] if isinstance(source, Item) else source
