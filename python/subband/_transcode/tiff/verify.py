"""Comparing a converted TIFF file with its source. tifffile parses the directory entries, unlike in the writer."""

import io
import struct
from collections.abc import Mapping
from typing import BinaryIO, NamedTuple

import tifffile

from subband._transcode.frames import make_mismatch_error
from subband._transcode.recoder import read_range

from .gaps import ByteRange, classify_gaps, find_gaps, is_private_field, read_chunks
from .source import FREE_SPACE_TAGS, SEGMENT_TAGS, TILE_OFFSETS, Field, is_child_field


class TilePair(NamedTuple):
    directory_offset: int
    tile_index: int
    source_range: ByteRange
    written_range: ByteRange


def open_tiff(file: BinaryIO) -> tifffile.TiffFile:
    """tifffile would read some vendors' files by other rules, depending on their names or tags."""
    return tifffile.TiffFile(file, name="archive.tif", offset=0, is_lsm=False, is_ndpi=False, is_scanimage=False)


class _ParsedFile:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.tiff = file, open_tiff(file)
        self.header_size = 16 if self.tiff.is_bigtiff else 8
        self.structures: list[ByteRange] = [(0, self.header_size)]
        self._values: dict[ByteRange, bytes] = {}

    def read_directory(self, offset: int) -> tuple[dict[int, Field], dict[int, list[Field]], int]:
        """Return each tag's first field, its further fields, and the offset of the next directory."""
        layout = self.tiff.tiff
        fields: dict[int, list[Field]] = {}
        (entry_count,) = struct.unpack(layout.tagnoformat, read_range(self.file, offset, layout.tagnosize))
        end = offset + layout.tagnosize + entry_count * layout.tagsize
        (next_offset,) = struct.unpack(layout.offsetformat, read_range(self.file, end, layout.offsetsize))
        self.structures.append((offset, end + layout.offsetsize - offset))
        for entry_offset in range(offset + layout.tagnosize, end, layout.tagsize):
            tag = tifffile.TiffTag.fromfile(self.tiff, offset=entry_offset, validate=False)
            is_inline = tag.valuebytecount <= layout.offsetsize
            value_offset = entry_offset + layout.tagsize - layout.offsetsize if is_inline else tag.valueoffset
            if (value_range := (value_offset, tag.valuebytecount)) not in self._values:
                self._values[value_range] = read_range(self.file, *value_range)
                self.structures.append(value_range)
            fields.setdefault(tag.code, []).append(Field(int(tag.dtype), tag.count, self._values[value_range]))
        repeated_fields = {code: values[1:] for code, values in fields.items() if len(values) > 1}
        return {code: values[0] for code, values in fields.items()}, repeated_fields, next_offset

    def get_integers(self, field: Field) -> tuple[int, ...]:
        code = tifffile.TIFF.DATA_FORMATS[field.data_type][1]
        return struct.unpack(f"{self.tiff.byteorder}{field.value_count}{code}", field.value)

    def get_segments(self, fields: dict[int, Field], tag: int) -> list[ByteRange]:
        ranges = zip(self.get_integers(fields[tag]), self.get_integers(fields[SEGMENT_TAGS[tag]]), strict=True)
        return [(offset, size) if offset and size else (0, 0) for offset, size in ranges]


class TiffComparison:
    """Walks the directories of both files together, and compares all but the tiles that were converted."""

    def __init__(self, source: BinaryIO, written: BinaryIO, changes: Mapping[int, Mapping[int, Field | None]]) -> None:
        """`changes` has the changed fields of each source directory whose tiles were converted, by its offset."""
        self._source, self._written, self._changes = _ParsedFile(source), _ParsedFile(written), changes
        self._segments: list[ByteRange] = []
        self._tile_pairs: list[TilePair] = []
        self._has_private_tags = False

    def compare_files(self) -> list[TilePair]:
        """Return the converted tiles."""
        if self._source.tiff.byteorder != self._written.tiff.byteorder:
            raise make_mismatch_error("the byte order")
        new_offsets = {0: 0}
        links = [(self._source.tiff.pages.first.offset, self._written.tiff.pages.first.offset)]
        for source_offset, written_offset in links:
            if source_offset not in new_offsets and written_offset:
                new_offsets[source_offset] = written_offset
                links += self._compare_directories(source_offset, written_offset)
            if new_offsets.get(source_offset) != written_offset:
                raise make_mismatch_error(f"the link to the directory at byte {source_offset}")
        self._compare_gaps()
        return self._tile_pairs

    def _compare_directories(self, source_offset: int, written_offset: int) -> list[tuple[int, int]]:
        """Return the pairs of directories that these link to."""
        source_fields, source_repeated, source_next = self._source.read_directory(source_offset)
        written_fields, written_repeated, written_next = self._written.read_directory(written_offset)
        if source_repeated != written_repeated:
            raise make_mismatch_error(f"the repeated tags of the directory at byte {source_offset}")
        self._has_private_tags |= any(
            is_private_field(tag, field)
            for tag, first_field in source_fields.items()
            for field in (first_field, *source_repeated.get(tag, ()))
        )
        changed = {**source_fields, **self._changes.get(source_offset, {}), **dict.fromkeys(FREE_SPACE_TAGS)}
        expected = {tag: field for tag, field in changed.items() if field}
        segment_tags = {tag: size_tag for tag, size_tag in SEGMENT_TAGS.items() if tag in expected}
        links = [(source_next, written_next)]
        for tag in sorted(expected.keys() | written_fields.keys()):
            error = make_mismatch_error(f"the tag {tag} of the directory at byte {source_offset}")
            old, new = expected.get(tag), written_fields.get(tag)
            if not old or not new or old.value_count != new.value_count:
                raise error
            if tag in segment_tags:
                segments = self._source.get_segments(expected, tag), self._written.get_segments(written_fields, tag)
                self._compare_segments(source_offset, tag, *segments)
            elif is_child_field(tag, old.data_type):
                links += zip(self._source.get_integers(old), self._written.get_integers(new), strict=True)
            elif tag not in segment_tags.values() and old != new:
                raise error
        return links

    def _compare_segments(self, directory_offset: int, tag: int, old: list[ByteRange], new: list[ByteRange]) -> None:
        self._segments += old
        indices: dict[tuple[ByteRange, ByteRange], int] = {}
        for index, pair in enumerate(zip(old, new, strict=True)):
            indices.setdefault(pair, index)
        is_converted = tag == TILE_OFFSETS and directory_offset in self._changes
        for (source_range, written_range), index in indices.items():
            if is_converted and source_range[1] and written_range[1]:
                self._tile_pairs.append(TilePair(directory_offset, index, source_range, written_range))
            else:
                self._compare_ranges(source_range, written_range)

    def _compare_ranges(self, source_range: ByteRange, written_range: ByteRange) -> None:
        chunks = read_chunks(self._source.file, *source_range), read_chunks(self._written.file, *written_range)
        if source_range[1] != written_range[1] or any(old != new for old, new in zip(*chunks, strict=True)):
            raise make_mismatch_error(f"the {source_range[1]} bytes at byte {source_range[0]} of the source")

    def _compare_gaps(self) -> None:
        source = self._source
        all_gaps = find_gaps(source.file, source.header_size, source.structures, self._segments)
        gaps = classify_gaps(source.file, all_gaps, self._has_private_tags)
        for gap in gaps.fixed:
            self._compare_ranges(gap, gap)
        offset = self._written.file.seek(0, io.SEEK_END) - sum(size for _, size in gaps.movable)
        for gap in gaps.movable:
            self._compare_ranges(gap, (max(offset, 0), gap[1]))
            offset += gap[1]
