"""The byte ranges of a TIFF file that no directory, value, strip or tile accounts for.

Editors leave old directories and descriptions there, and a private tag may hold the offset of data there. So a gap is
kept at its offset if the file has a private tag, and is otherwise moved to the end of the copy.
"""

import bisect
import io
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple, TypeAlias

from subband._transcode.recoder import NotConvertibleError, read_range

from .source import CHILD_TAGS, COMPRESSION, LONG, LONG8, STRIP_OFFSETS, Field, TiffSource

# An offset and a size.
ByteRange: TypeAlias = tuple[int, int]

_CHUNK_BYTES = 1 << 20
_MAX_HEADER_BYTES = 16
# MakerNote and DNGPrivateData, which hold file offsets of their own parts.
_SELF_REFERENCING_TAGS = (37500, 50740)
# XMP, the last tag of TIFF 6.0 and its supplements.
_LAST_STANDARD_TAG = 700
# Registered tags that hold no offsets: SGI's depths, copyright, IPTC, Photoshop, ICC, GeoTIFF, GDAL, EXIF's pixel
# dimensions, LERC and ImageJ.
_REGISTERED_TAGS = frozenset(
    (
        *CHILD_TAGS,
        *range(32995, 32999),
        *(33432, 33723, 34377, 34675),
        *(33550, 33920, 33922, 34264, 34735, 34736, 34737, 42112, 42113, 50844),
        *(40962, 40963, 50674, 50838, 50839),
    )
)
_EXIF_TAGS = frozenset((33434, 33437, *range(34850, 34870), *range(36864, 37523), *range(40960, 42241)))
_GDAL_LAYOUT = re.compile(rb"GDAL_STRUCTURAL_METADATA_SIZE=(\d{6}) bytes\n")


class Gaps(NamedTuple):
    fixed: list[ByteRange]
    movable: list[ByteRange]


def is_private_field(tag: int, field: Field) -> bool:
    """The ranges of EXIF include unassigned tags, so a field there counts as private if its type suits an offset."""
    is_exif = tag in _EXIF_TAGS and tag not in _SELF_REFERENCING_TAGS and field.data_type not in (LONG, LONG8)
    return tag > _LAST_STANDARD_TAG and tag not in _REGISTERED_TAGS and not is_exif


def read_chunks(file: BinaryIO, offset: int, size: int) -> Iterator[bytes]:
    for start in range(offset, offset + size, _CHUNK_BYTES):
        yield read_range(file, start, min(_CHUNK_BYTES, offset + size - start))


def find_gdal_layout(file: BinaryIO, header_size: int) -> bytes:
    """Return the text after the header of a cloud-optimized GeoTIFF, which describes only the order of its parts."""
    file.seek(header_size)
    match = _GDAL_LAYOUT.match(file.read(64))
    return read_range(file, header_size, match.end() + int(match[1])) if match else b""


def find_gaps(
    file: BinaryIO, header_size: int, structures: list[ByteRange], segments: Iterable[ByteRange]
) -> list[ByteRange]:
    layout = find_gdal_layout(file, header_size)
    leader_size = 4 * (b"BLOCK_LEADER=SIZE_AS_UINT4" in layout)
    trailer_size = 4 * (b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED" in layout)
    blocks = [(offset - leader_size, leader_size + size + trailer_size) for offset, size in segments if size]
    gaps, end = [], 0
    for offset, size in sorted([*structures, *blocks, (header_size, len(layout)), (file.seek(0, io.SEEK_END), 0)]):
        if offset > end:
            gaps.append((end, offset - end))
        end = max(end, offset + size)
    return gaps


def classify_gaps(file: BinaryIO, gaps: list[ByteRange], has_private_tags: bool) -> Gaps:
    """Omit gaps of zeros. Some formats extend the header, so a gap that follows it is always fixed."""
    result = Gaps([], [])
    for gap in gaps:
        if any(chunk.count(0) != len(chunk) for chunk in read_chunks(file, *gap)):
            (result.fixed if has_private_tags or gap[0] <= _MAX_HEADER_BYTES else result.movable).append(gap)
    return result


def _reject_continued_strips(source: TiffSource, gap_sizes: dict[int, int]) -> None:
    """ImageJ and tifffile may store further pages of a stack after the strips of the first, without directories."""
    for (directory_offset, tag), ranges in source.segments.items():
        compression = source.directories[directory_offset].fields.get(COMPRESSION)
        is_uncompressed = compression is None or source.get_integers(COMPRESSION, compression).tolist() == [1]
        page_bytes = int(ranges[:, 1].sum())
        if tag == STRIP_OFFSETS and is_uncompressed and page_bytes:
            gap_size = gap_sizes.get(int(ranges[-1].sum()), 0)
            if gap_size >= page_bytes:
                raise NotConvertibleError(f"{gap_size} bytes that may be further pages follow its uncompressed strips")


def plan_gaps(source: TiffSource) -> Gaps:
    """Return the ranges that the copy must hold in addition to its directories and segments."""
    structures = source.get_referenced_ranges()
    segments = [(offset, size) for ranges in source.segments.values() for offset, size in ranges.tolist()]
    gaps = find_gaps(source.file, source.header_size, structures, segments)
    private_fields = {
        (tag, field)
        for directory in source.directories.values()
        for tag, field in (*directory.fields.items(), *directory.repeated_fields)
        if is_private_field(tag, field)
    }
    result = classify_gaps(source.file, gaps, bool(private_fields))
    _reject_continued_strips(source, dict(result.fixed + result.movable))
    fixed, moved_offsets = set(result.fixed), {offset for offset, _ in (*structures, *segments)}
    for tag, field in private_fields:
        if tag in _SELF_REFERENCING_TAGS and field.offset:
            fixed.add((field.offset, len(field.value)))
        if field.data_type not in (LONG, LONG8):
            continue
        for value in source.get_integers(tag, field).tolist():
            if value > _MAX_HEADER_BYTES and value in moved_offsets:
                raise NotConvertibleError(f"its private tag {tag} may hold the offset of data that would move")
            index = bisect.bisect_right(gaps, (value, source.file_size)) - 1
            if index >= 0 and value < sum(gaps[index]):
                fixed.add(gaps[index])
    return Gaps(sorted(fixed), result.movable)
