"""Copying a DICOM file with its frames as HTJ2K or JPEG 2000 Part 1."""

import functools
import struct
from collections.abc import Iterator
from typing import BinaryIO

from pydicom import uid

from subband._containers.dicom import syntaxes
from subband._transcode.frames import FrameLog, make_mismatch_error, translate_verification_errors, verify_samples
from subband._transcode.recoder import JPEG_GROWTH_NOTE, OutputOptions, Recoder, TranscodeItem, read_range

from .changes import ChangePlan, compute_frame_offsets
from .elements import (
    ITEM,
    SEQUENCE_END,
    UNDEFINED_LENGTH,
    apply_changes,
    encode_elements,
    encode_header,
    make_explicit,
)
from .frames import DicomFrameReader
from .source import PIXEL_DATA, PREAMBLE_BYTES, read_dicom_source
from .verify import compare_files, find_frames, parse_file

_OPENSLIDE_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.JPEGBaseline8Bit, uid.JPEG2000Lossless, uid.JPEG2000)


class DicomRewriter:
    def __init__(self, source: BinaryIO, output: BinaryIO, options: OutputOptions, recoder: Recoder) -> None:
        self._source_file, self._output, self._options, self._recoder = source, output, options, recoder
        self._max_inflated_bytes = recoder.get_limit("output_bytes")
        self._source = read_dicom_source(source, self._max_inflated_bytes)
        self._frames = DicomFrameReader(
            self._source.header, self._source.pixel_data, self._source.syntax, options, recoder
        )
        self.notes = self._frames.notes
        self._add_notes()
        self._frame_sizes: list[int] = []
        self._frame_log = FrameLog(options.coder, "dicom")

    def _add_notes(self) -> None:
        header, syntax, quality = self._source.header, self._source.syntax, self._frames.quality
        if syntax in syntaxes.JPEG and not quality:
            self.notes.append(JPEG_GROWTH_NOTE)
        if quality and "PixelPaddingValue" in header:
            self.notes.append("Pixel Padding Value is removed, since lossy samples do not keep it")
        is_slide = header.get_text("SOPClassUID") == uid.VLWholeSlideMicroscopyImageStorage
        if is_slide and syntax in _OPENSLIDE_SYNTAXES and self._options.coder == "ht":
            self.notes.append("OpenSlide does not read HTJ2K in DICOM; it reads a copy with the classic coder")

    def read_items(self) -> Iterator[TranscodeItem]:
        for frame in self._frames.read_frames():
            store = functools.partial(self._store_frame, frame.name, frame.comments)
            yield TranscodeItem(frame.name, frame.source, frame.settings, frame.memory_bytes, store)

    def _store_frame(self, name: str, comments: tuple[bytes, ...], codestream: memoryview) -> None:
        data = self._frame_log.prepare_frame(name, codestream, comments, alignment=2)
        self._frame_sizes.append(len(data))
        if len(self._frame_sizes) == 1:
            self._plan = ChangePlan(self._source, self._frames, data, self._options, self._recoder)
            self._write_header()
        self._output.writelines((encode_header(ITEM, None, len(data)), data))

    def _write_header(self) -> None:
        """Write all that precedes the first frame. Its size is fixed, so `finish` can overwrite it in place."""
        source, plan, is_signed = self._source, self._plan, self._frames.is_signed
        sizes = self._frame_sizes + [0] * (self._frames.frame_count - len(self._frame_sizes))
        table = b"" if plan.has_extended_table else struct.pack(f"<{len(sizes)}I", *compute_frame_offsets(sizes))
        self._output.seek(0)
        self._output.writelines(
            (
                source.preamble or bytes(PREAMBLE_BYTES),
                b"DICM",
                encode_elements(apply_changes(source.file_meta.elements, plan.meta_changes, is_signed)),
                encode_elements(apply_changes(source.header.elements, plan.get_header_changes(sizes), is_signed)),
                encode_header(PIXEL_DATA, "OB", UNDEFINED_LENGTH),
                encode_header(ITEM, None, len(table)),
                table,
            )
        )

    def finish(self) -> None:
        trailer = encode_elements(make_explicit(self._source.trailer_elements, self._frames.is_signed))
        self._output.writelines((encode_header(SEQUENCE_END, None, 0), trailer, self._source.trailer_bytes))
        if len(self._frame_sizes) > 1:
            self._write_header()

    def verify(self, written: BinaryIO, compare_samples: bool) -> float | None:
        if not self._frame_sizes:  # The output is that of an earlier run. The first frame determines the color.
            next(self._frames.read_frames())
        with translate_verification_errors():
            parsed = parse_file(written, self._max_inflated_bytes)
            has_extended_table = any(element.tag == 0x7FE00001 for element in parsed.header)
            ranges = find_frames(written, parsed, has_extended_table)
            if len(ranges) != self._frames.frame_count:
                raise make_mismatch_error("the number of frames")
            for index, byte_range in enumerate(ranges):
                self._frame_log.verify_frame(f"frame {index + 1}", read_range(written, *byte_range))
            plan = ChangePlan(self._source, self._frames, read_range(written, *ranges[0]), self._options, self._recoder)
            header_changes = plan.get_header_changes([size for _, size in ranges])
            source = parse_file(self._source_file, self._max_inflated_bytes)
            compare_files(source, parsed, plan.meta_changes, header_changes)
        if not compare_samples:
            return None
        codestreams = (read_range(written, *byte_range) for byte_range in ranges)
        return verify_samples(zip(self._frames.read_frames(), codestreams, strict=True), self._recoder)
