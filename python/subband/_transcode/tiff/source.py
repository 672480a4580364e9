"""The directories of a TIFF file that is to be converted. Fields are stored as bytes, so that unknown ones are kept."""

import io
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray

from subband._errors import InvalidDataError
from subband._transcode.recoder import NotConvertibleError, read_range

COMPRESSION, STRIP_OFFSETS, TILE_OFFSETS = 259, 273, 324
_JPEG_INTERCHANGE_FORMAT = 513
# The tags with the offsets and the byte counts of strips, of tiles, and of an EXIF thumbnail.
SEGMENT_TAGS = {STRIP_OFFSETS: 279, TILE_OFFSETS: 325, _JPEG_INTERCHANGE_FORMAT: 514}
# SubIFDs, global parameters, EXIF, GPS and interoperability.
CHILD_TAGS = (330, 400, 34665, 34853, 40965)
FREE_SPACE_TAGS = (288, 289)
SHORT, LONG, IFD, LONG8, IFD8 = 3, 4, 13, 16, 18

_FIRST_PRIVATE_TAG = 32768
_ASCII = 2
_OLD_JPEG_TABLES = (519, 520, 521)
_NDPI_FORMAT = 65420
_INTEGER_TYPES = {SHORT: "u2", LONG: "u4", 9: "i4", IFD: "u4", LONG8: "u8", 17: "i8", IFD8: "u8"}


class Field(NamedTuple):
    data_type: int
    value_count: int
    value: bytes
    offset: int = 0
    """The value's offset in the source, or 0 if it is inline in the directory entry."""


@dataclass
class Directory:
    offset: int
    size: int
    fields: dict[int, Field]
    repeated_fields: list[tuple[int, Field]]
    """The fields whose tag is in `fields` already, such as the second ImageDescription that tifffile writes."""
    next_offset: int


def is_child_field(tag: int, data_type: int) -> bool:
    return tag in CHILD_TAGS or data_type in (IFD, IFD8)


class TiffSource:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.file_size = file.seek(0, io.SEEK_END)
        signature = read_range(file, 0, 4)
        self.byte_order = "<" if signature.startswith(b"II") else ">"
        self.is_bigtiff = b"+" in signature
        self._word, self._entry_count_format = ("Q", "Q") if self.is_bigtiff else ("I", "H")
        self._word_size = struct.calcsize(self.byte_order + self._word)
        self.header_size = 2 * self._word_size
        self.first_offset = self._read_uint(self._word, self._word_size)
        self.directories: dict[int, Directory] = {}
        # Pages may share a value, such as an ICC profile of megabytes.
        self._values: dict[tuple[int, int], bytes] = {}
        self._metadata_bytes = 0
        if not self.first_offset:
            raise InvalidDataError("the TIFF header has no offset of a first directory")
        chain_offsets = [self.first_offset]
        for offset in chain_offsets:
            chain_offsets += self._read_chain(offset)
        self.segments = self._read_segments()
        """By directory offset and tag: rows of (offset, size), which are (0, 0) for an empty segment."""

    def _read_uint(self, code: str, offset: int) -> int:
        uint_format = struct.Struct(self.byte_order + code)
        return int(uint_format.unpack(read_range(self.file, offset, uint_format.size))[0])

    def _count_metadata(self, size: int) -> None:
        """Bound the total metadata, so that time and memory stay proportional to the file's size."""
        self._metadata_bytes += size
        if self._metadata_bytes > 4 * self.file_size:
            raise NotConvertibleError("its directories or their values overlap")

    def _read_chain(self, offset: int) -> list[int]:
        """Return the offsets of the child directories. A sub-IFD is often both listed and chained."""
        chain: set[int] = set()
        child_offsets = []
        while offset and offset not in self.directories:
            chain.add(offset)
            directory = self.directories[offset] = self._read_directory(offset)
            for tag, field in directory.fields.items():
                if is_child_field(tag, field.data_type):
                    child_offsets += self.get_integers(tag, field).tolist()
            offset = directory.next_offset
        if offset in chain:
            raise InvalidDataError(f"the TIFF directory at byte {offset} is linked twice")
        return child_offsets

    def _read_directory(self, offset: int) -> Directory:
        entry_format = struct.Struct(f"{self.byte_order}HH{self._word}{self._word_size}s")
        table_offset = offset + struct.calcsize(self.byte_order + self._entry_count_format)
        entry_count = self._read_uint(self._entry_count_format, offset)
        table = read_range(self.file, table_offset, entry_count * entry_format.size)
        self._count_metadata(len(table))
        fields: dict[int, Field] = {}
        repeated_fields = []
        for tag, *entry in entry_format.iter_unpack(table):
            field = self._read_field(tag, *entry)
            if fields.setdefault(tag, field) is field:
                continue
            if is_child_field(tag, field.data_type) or (tag < _FIRST_PRIVATE_TAG and field.data_type != _ASCII):
                raise NotConvertibleError(f"its directory at byte {offset} repeats the tag {tag}")
            repeated_fields.append((tag, field))
        if _NDPI_FORMAT in fields:
            raise NotConvertibleError("it is an NDPI file, whose private tags index its JPEG streams")
        if _JPEG_INTERCHANGE_FORMAT in fields and not fields.keys().isdisjoint((STRIP_OFFSETS, TILE_OFFSETS)):
            raise NotConvertibleError("it has old-style JPEG, whose segments cannot be moved")
        end = table_offset + len(table)
        return Directory(
            offset, end + self._word_size - offset, fields, repeated_fields, self._read_uint(self._word, end)
        )

    def _read_field(self, tag: int, data_type: int, value_count: int, value: bytes) -> Field:
        if data_type not in tifffile.TIFF.DATA_FORMATS or tag in _OLD_JPEG_TABLES:
            raise NotConvertibleError(f"its tag {tag} of type {data_type} cannot be moved")
        size = value_count * struct.calcsize(self.byte_order + tifffile.TIFF.DATA_FORMATS[data_type])
        if size <= len(value):
            return Field(data_type, value_count, value[:size])
        (offset,) = struct.unpack(self.byte_order + self._word, value)
        if (offset, size) not in self._values:
            self._values[offset, size] = read_range(self.file, offset, size)
            self._count_metadata(size)
        return Field(data_type, value_count, self._values[offset, size], offset)

    def get_integers(self, tag: int, field: Field) -> NDArray[np.uint64]:
        if field.data_type not in _INTEGER_TYPES:
            raise NotConvertibleError(f"its tag {tag} has the type {field.data_type}, which is not an integer type")
        return np.frombuffer(field.value, self.byte_order + _INTEGER_TYPES[field.data_type]).astype(np.uint64)

    def make_field(self, data_type: int, integers: Any) -> Field:
        """Raise OverflowError if an integer does not fit `data_type`."""
        values = np.asarray(integers, np.uint64)
        encoded = values.astype(self.byte_order + _INTEGER_TYPES[data_type])
        if not np.array_equal(values, encoded):
            raise OverflowError(f"{values.max()} does not fit the TIFF type {data_type}")
        return Field(data_type, len(values), encoded.tobytes())

    def _read_segments(self) -> dict[tuple[int, int], NDArray[np.uint64]]:
        segments, segment_bytes = {}, 0
        for directory in self.directories.values():
            for tag in sorted(SEGMENT_TAGS.keys() & directory.fields.keys()):
                offsets, sizes = directory.fields[tag], directory.fields.get(SEGMENT_TAGS[tag])
                if sizes is None or sizes.value_count != offsets.value_count:
                    raise NotConvertibleError(f"its tags {tag} and {SEGMENT_TAGS[tag]} have different value counts")
                self._count_metadata(offsets.value_count)
                ranges = np.stack([self.get_integers(tag, offsets), self.get_integers(SEGMENT_TAGS[tag], sizes)], 1)
                ranges[~ranges.all(1)] = 0
                segments[directory.offset, tag] = ranges
                for offset, size in (distinct := set(map(tuple, ranges.tolist()))):
                    if offset + size > self.file_size:
                        read_range(self.file, offset, size)
                segment_bytes += sum(size for _, size in distinct)
        if segment_bytes > self.file_size:
            raise NotConvertibleError("its strips or tiles overlap")
        return segments

    def get_referenced_ranges(self) -> list[tuple[int, int]]:
        """Return the (offset, size) of the header, the directories and the values."""
        directories = ((directory.offset, directory.size) for directory in self.directories.values())
        return [(0, self.header_size), *directories, *self._values]
