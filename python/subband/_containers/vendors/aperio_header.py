"""Reads the size and the resolution of a regular Aperio slide without tifffile, which unpacks every tile offset.

Indexing a cohort needs no more than this, and a full parse takes about 50 times as long.
"""

import contextlib
import struct
from typing import IO, NamedTuple

from subband import _core
from subband._containers.sources import OpenedSource, open_as_file
from subband._errors import Error

from .aperio import parse_description
from .metadata import parse_positive_number

_WIDTH, _LENGTH, _BITS, _COMPRESSION, _DESCRIPTION, _SAMPLES, _TILE_WIDTH = 256, 257, 258, 259, 270, 277, 322
_SUB_IFDS, _SAMPLE_FORMAT, _IMAGE_DEPTH = 330, 339, 32997
_APERIO_COMPRESSIONS = (7, 33003, 33005)
INTEGER_TYPES = {3: 2, 4: 4, 16: 8}
_ASCII_TYPE = 2
_MAX_PAGE_COUNT = 16
_MAX_TAG_COUNT = 64
_MAX_VALUE_BYTES = 1 << 16

_Tags = dict[int, tuple[int, int, bytes]]


class SlideHeader(NamedTuple):
    width: int
    height: int
    frames: int
    channels: int
    dtype_name: str
    mpp: tuple[float, float] | None


class TiffPages:
    """The (type, count, value field) of each tag of each page of a little-endian TIFF or BigTIFF file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        signature = file.read(_core.SIGNATURE_BYTES)
        if not signature.startswith((b"II*\0", b"II+\0")) or _core.is_dicom(signature):
            raise ValueError("the file is not a little-endian TIFF file")
        is_big = signature.startswith(b"II+")
        count_bytes, offset_bytes, entry = (8, 8, "<HHQ8s") if is_big else (2, 4, "<HHI4s")
        offset = int.from_bytes(signature[offset_bytes : 2 * offset_bytes], "little")
        self.pages: list[_Tags] = []
        self.count_offsets: dict[tuple[int, int], int] = {}
        """The position of each tag's count field, by (page index, tag code)."""
        while offset:
            tag_count = int.from_bytes(self._read_bytes(offset, count_bytes), "little")
            if len(self.pages) == _MAX_PAGE_COUNT or tag_count > _MAX_TAG_COUNT:
                raise ValueError("the file has too many pages or tags")
            data = self._read_bytes(offset + count_bytes, tag_count * struct.calcsize(entry) + offset_bytes)
            entries = list(struct.iter_unpack(entry, data[:-offset_bytes]))
            for index, (code, *_) in enumerate(entries):
                self.count_offsets[len(self.pages), code] = offset + count_bytes + index * struct.calcsize(entry) + 4
            self.pages.append({code: (data_type, count, field) for code, data_type, count, field in entries})
            offset = int.from_bytes(data[-offset_bytes:], "little")

    def read_value(self, page: _Tags, code: int) -> bytes:
        data_type, count, field = page[code]
        size = count * (1 if data_type == _ASCII_TYPE else INTEGER_TYPES[data_type])
        return field[:size] if size <= len(field) else self._read_bytes(int.from_bytes(field, "little"), size)

    def read_integers(self, page: _Tags, code: int) -> set[int]:
        data, size = self.read_value(page, code), INTEGER_TYPES[page[code][0]]
        return {int.from_bytes(data[offset : offset + size], "little") for offset in range(0, len(data), size)}

    def _read_bytes(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        if size > _MAX_VALUE_BYTES or len(data := self._file.read(size)) != size:
            raise ValueError("a tag is too large or truncated")
        return data


def parse_header(tiff: TiffPages) -> SlideHeader | None:
    first, *others = tiff.pages
    (width,), (height,), (compression,) = (tiff.read_integers(first, code) for code in (_WIDTH, _LENGTH, _COMPRESSION))
    description = tiff.read_value(first, _DESCRIPTION).partition(b"\0")[0].decode("latin-1")
    expected_values = {_SAMPLES: 3, _BITS: 8} | {code: 1 for code in (_SAMPLE_FORMAT, _IMAGE_DEPTH) if code in first}
    is_regular = (
        description.startswith("Aperio")
        and "OME>" not in description
        and _TILE_WIDTH in first
        and _SUB_IFDS not in first
        and compression in _APERIO_COMPRESSIONS
        and all(tiff.read_integers(first, code) == {value} for code, value in expected_values.items())
        # A page of the same size may be another focal plane.
        and all(max(tiff.read_integers(page, _WIDTH)) < width for page in others)
    )
    mpp = parse_positive_number(parse_description(description).get("MPP"))
    return SlideHeader(width, height, 1, 3, "uint8", (mpp, mpp) if mpp else None) if is_regular else None


def read_aperio_header(opened: OpenedSource) -> SlideHeader | None:
    """Return None for any other file, irregular or unreadable ones included. `subband.open` then decides."""
    with contextlib.suppress(Error, OSError, OverflowError, KeyError, ValueError), open_as_file(opened, 2048) as file:
        return parse_header(TiffPages(file))
    return None
