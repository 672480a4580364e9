"""Copying a TIFF file with its tiles as HTJ2K or JPEG 2000 Part 1."""

import bisect
import copy
import functools
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import tifffile
from numpy.typing import NDArray

from subband._containers.libraries import translate_parser_errors
from subband._transcode.frames import FrameLog, SourceFrame, translate_verification_errors, verify_samples
from subband._transcode.recoder import NotConvertibleError, OutputOptions, Recoder, TranscodeItem, read_range

from .gaps import ByteRange, find_gdal_layout, plan_gaps, read_chunks
from .source import (
    FREE_SPACE_TAGS,
    IFD,
    IFD8,
    LONG,
    LONG8,
    SEGMENT_TAGS,
    TILE_OFFSETS,
    Directory,
    Field,
    TiffSource,
    is_child_field,
)
from .tiles import TileReader, find_unsupported_reason, format_tile_name
from .verify import TiffComparison, open_tiff

_BIGTIFF_HEADER_BYTES = 16
_FIRST_DATA_OFFSET = _BIGTIFF_HEADER_BYTES
# Keeping private data at its offset may cost this much padding, or a tenth of the copy if that is more.
_MAX_PADDING_BYTES = 1 << 20


class _Allocator:
    """Assigns ascending offsets in the output that avoid the ranges which keep their source offsets."""

    def __init__(self, fixed_ranges: list[ByteRange]) -> None:
        self._fixed_ranges, self._next_index = fixed_ranges, 0
        self.end = _FIRST_DATA_OFFSET
        self.padding_bytes = 0

    def allocate_range(self, size: int, alignment: int = 1) -> int:
        while True:
            offset = self.end + -self.end % alignment
            if self._next_index == len(self._fixed_ranges) or offset + size <= self._fixed_ranges[self._next_index][0]:
                self.end = offset + size
                return offset
            self._skip_fixed_range()

    def skip_fixed_ranges(self) -> None:
        while self._next_index < len(self._fixed_ranges):
            self._skip_fixed_range()

    def _skip_fixed_range(self) -> None:
        offset, size = self._fixed_ranges[self._next_index]
        self._next_index += 1
        self.padding_bytes += max(offset - self.end, 0)
        self.end = max(self.end, offset + size)


class TiffRewriter:
    """Writes the tiles first and the directories last, when it is known whether the offsets need BigTIFF."""

    def __init__(self, source: BinaryIO, output: BinaryIO, options: OutputOptions, recoder: Recoder) -> None:
        self._source, self._output, self._recoder = TiffSource(source), output, recoder
        self._file_notes: list[str] = []
        self._tile_readers = self._make_tile_readers(options)
        self._gaps = plan_gaps(self._source)
        if moved_bytes := sum(size for _, size in self._gaps.movable):
            self._file_notes.append(f"{moved_bytes} bytes that no tag refers to are moved to the end of the file")
        if find_gdal_layout(source, self._source.header_size):
            self._file_notes.append("it is no longer a cloud-optimized GeoTIFF")
        self._allocator = _Allocator(self._gaps.fixed)
        self._frame_log = FrameLog(options.coder, "tiff")
        # By directory offset and tag: the range of each distinct segment, and each segment's index among those.
        self._new_segments: dict[tuple[int, int], tuple[list[ByteRange], NDArray[Any]]] = {}

    @property
    def notes(self) -> list[str]:
        return [*self._file_notes, *(note for reader in self._tile_readers.values() for note in reader.notes)]

    def _make_tile_readers(self, options: OutputOptions) -> dict[int, TileReader]:
        readers, reasons = {}, []
        tiled = [directory for directory in self._source.directories.values() if TILE_OFFSETS in directory.fields]
        if not tiled:
            raise NotConvertibleError("it is a TIFF file without tiles: `subband encode` makes an HTJ2K file of it")
        with translate_parser_errors("TIFF"):
            tiff = open_tiff(self._source.file)
        for index, directory in enumerate(tiled):
            with translate_parser_errors("TIFF"):
                tiff.filehandle.seek(directory.offset)
                page = tifffile.TiffPage(tiff, index)
            if reason := find_unsupported_reason(page):
                reasons.append(reason)
            else:
                readers[directory.offset] = TileReader(self._source, directory, page, options, self._recoder)
        if not readers:
            raise NotConvertibleError(f"its tiles {reasons[0]}")
        self._file_notes += (f"tiles that {reason} are copied unchanged" for reason in reasons)
        return readers

    def read_items(self) -> Iterator[TranscodeItem]:
        for (directory_offset, tag), ranges in self._source.segments.items():
            reader = self._tile_readers.get(directory_offset) if tag == TILE_OFFSETS else None
            # Blank tiles often share their bytes.
            distinct, first_indices, indices = np.unique(ranges, return_index=True, return_inverse=True, axis=0)
            new_ranges = [] if ranges.all() else [(0, 0)]
            self._new_segments[directory_offset, tag] = new_ranges, indices.ravel()
            pairs = zip(distinct.tolist(), first_indices.tolist(), strict=True)
            locations = ((index, offset, size) for (offset, size), index in pairs if size)
            if reader:
                for tile in reader.read_tiles(locations):
                    store = functools.partial(self._store_tile, new_ranges, tile.name, tile.comments)
                    yield TranscodeItem(tile.name, tile.source, tile.settings, tile.memory_bytes, store)
            else:
                for _, offset, size in locations:
                    new_ranges.append((self._allocator.allocate_range(size), size))
                    self._copy_range((offset, size), new_ranges[-1][0])

    def _store_tile(
        self, new_ranges: list[ByteRange], name: str, comments: tuple[bytes, ...], codestream: memoryview
    ) -> None:
        data = self._frame_log.prepare_frame(name, codestream, comments, alignment=1)
        new_ranges.append((self._allocator.allocate_range(len(data)), len(data)))
        self._write_at(new_ranges[-1][0], data)

    def _write_at(self, offset: int, data: bytes) -> None:
        if self._output.tell() != offset:  # A seek would flush the buffer.
            self._output.seek(offset)
        self._output.write(data)

    def _copy_range(self, source_range: ByteRange, offset: int) -> None:
        for chunk in read_chunks(self._source.file, *source_range):
            self._write_at(offset, chunk)
            offset += len(chunk)

    def finish(self) -> None:
        try:
            parts, allocator = self._encode_structure(self._source.is_bigtiff)
        except OverflowError:  # An offset exceeds 32 bits.
            if self._gaps.fixed and self._gaps.fixed[0][0] < _BIGTIFF_HEADER_BYTES:
                raise NotConvertibleError("the copy needs a BigTIFF header, where the source has other data") from None
            parts, allocator = self._encode_structure(is_bigtiff=True)
        allocator.skip_fixed_ranges()
        if allocator.padding_bytes > max(_MAX_PADDING_BYTES, allocator.end // 10):
            raise NotConvertibleError(
                "it has data that private tags may refer to, and keeping that at its offsets would take "
                f"{allocator.padding_bytes} bytes of padding"
            )
        for offset, data in sorted(parts.items()):
            self._write_at(offset, data)
        for gap in self._gaps.fixed:
            self._copy_range(gap, gap[0])
        for gap in self._gaps.movable:
            self._copy_range(gap, allocator.allocate_range(gap[1]))

    def _encode_structure(self, is_bigtiff: bool) -> tuple[dict[int, bytes], _Allocator]:
        """Return the header, the directories and the values by their offsets, and the allocator after them."""
        source, allocator, order = self._source, copy.copy(self._allocator), self._source.byte_order
        offset_type, word_size = (LONG8, 8) if is_bigtiff else (LONG, 4)
        count_format = struct.Struct(order + ("Q" if is_bigtiff else "H"))
        entry_format = struct.Struct(order + ("HHQ8s" if is_bigtiff else "HHI4s"))

        def encode_offset(offset: int) -> bytes:
            return source.make_field(offset_type, [offset]).value

        all_fields = {
            offset: self._get_new_fields(directory, offset_type) for offset, directory in source.directories.items()
        }
        new_offsets = {0: 0} | {
            offset: allocator.allocate_range(count_format.size + len(fields) * entry_format.size + word_size, 2)
            for offset, fields in all_fields.items()
        }
        header = struct.pack(order + "HHH", 43, 8, 0) if is_bigtiff else struct.pack(order + "H", 42)
        parts = {0: (b"II" if order == "<" else b"MM") + header + encode_offset(new_offsets[source.first_offset])}
        value_offsets: dict[bytes, int] = {}
        for offset, fields in all_fields.items():
            table = [count_format.pack(len(fields))]
            for tag, field in fields:
                if is_child_field(tag, field.data_type):
                    data_type = (IFD8 if is_bigtiff else IFD) if field.data_type in (IFD, IFD8) else offset_type
                    children = source.get_integers(tag, field).tolist()
                    field = source.make_field(data_type, [new_offsets[child] for child in children])
                value = field.value
                if len(value) > word_size and self._is_fixed((field.offset, len(value))):
                    value = encode_offset(field.offset)
                elif len(value) > word_size:
                    if value not in value_offsets:
                        value_offsets[value] = allocator.allocate_range(len(value), 2)
                        parts[value_offsets[value]] = value
                    value = encode_offset(value_offsets[value])
                table.append(entry_format.pack(tag, field.data_type, field.value_count, value))
            table.append(encode_offset(new_offsets[source.directories[offset].next_offset]))
            parts[new_offsets[offset]] = b"".join(table)
        return parts, allocator

    def _is_fixed(self, byte_range: ByteRange) -> bool:
        index = bisect.bisect_left(self._gaps.fixed, byte_range)
        return self._gaps.fixed[index : index + 1] == [byte_range]

    def _get_new_fields(self, directory: Directory, offset_type: int) -> list[tuple[int, Field]]:
        reader = self._tile_readers.get(directory.offset)
        fields = {**directory.fields, **(reader.field_changes if reader else {}), **dict.fromkeys(FREE_SPACE_TAGS)}
        for tag in SEGMENT_TAGS.keys() & fields.keys():
            new_ranges, indices = self._new_segments[directory.offset, tag]
            offsets, sizes = np.array(new_ranges, np.uint64).reshape(-1, 2)[indices].T
            fields[tag] = self._source.make_field(offset_type, offsets)
            fields[SEGMENT_TAGS[tag]] = self._source.make_field(offset_type, sizes)
        entries = [(tag, field) for tag, field in fields.items() if field] + directory.repeated_fields
        return sorted(entries, key=lambda entry: entry[0])

    def verify(self, written: BinaryIO, compare_samples: bool) -> float | None:
        changes = {offset: reader.field_changes for offset, reader in self._tile_readers.items()}
        with translate_verification_errors():
            tile_pairs = TiffComparison(self._source.file, written, changes).compare_files()
            for pair in tile_pairs:
                name = format_tile_name(pair.source_range[0])
                self._frame_log.verify_frame(name, read_range(written, *pair.written_range))

        def read_tiles() -> Iterator[tuple[SourceFrame, bytes]]:
            for directory_offset, index, source_range, written_range in tile_pairs:
                tile = self._tile_readers[directory_offset].read_reference_tile(index, *source_range)
                yield tile, read_range(written, *written_range)

        return verify_samples(read_tiles(), self._recoder) if compare_samples else None
