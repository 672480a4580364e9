"""Presents the restart intervals of one baseline JPEG stream as tiles, each with a header of its own."""

import struct
from typing import IO, NamedTuple

import numpy as np

from subband._arrays import Array
from subband._containers.pyramid import Size
from subband._containers.tile_map import Coding, Level, make_tiles
from subband._errors import InvalidDataError, TruncatedError, UnsupportedError

_SOI, _EOI = b"\xff\xd8", b"\xff\xd9"
_SOS, _DQT, _DRI, _DHT, _APP0, _APP14 = 0xDA, 0xDB, 0xDD, 0xC4, 0xE0, 0xEE
_SEQUENTIAL_HUFFMAN_FRAMES = (0xC0, 0xC1)
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {_DHT, 0xC8, 0xCC}
_MARKER_BYTES = 2
_MAX_SEGMENT_COUNT = 4096
_MAX_JPEG_DIMENSION = 65535
# libjpeg writes no larger dimension, so the frame header of a larger image is not valid.
_MAX_RELIABLE_DIMENSION = 65500
_SCAN_CHUNK_BYTES = 8 << 20


class _Header(NamedTuple):
    segments: list[tuple[int, bytes]]
    """The marker and the payload of each segment that a decoder needs, except DRI. The last is SOS."""
    frame_marker: int
    size: Size
    mcu_size: Size
    restart_interval: int
    """The number of MCUs in a restart interval, or 0 if the intervals cannot be decoded as images."""
    byte_count: int


def _read_header(file: IO[bytes], offset: int) -> _Header:
    """Parse the stream at `offset` up to its first entropy-coded byte (T.81 B.2)."""

    def read(count: int) -> bytes:
        if len(data := file.read(count)) < count:
            raise TruncatedError(f"the file ends within the headers of the JPEG stream at byte {offset}")
        return data

    file.seek(offset)
    if read(2) != _SOI:
        raise InvalidDataError(f"expected a JPEG stream at byte {offset}")
    segments, restart_interval, frame_marker, frame = [], 0, 0, b""
    for _ in range(_MAX_SEGMENT_COUNT):
        prefix, marker, length = struct.unpack(">BBH", read(4))
        if prefix == marker == 0xFF:  # A fill byte.
            file.seek(file.tell() - 3)
            continue
        if prefix != 0xFF or length < 2:
            break
        payload = read(length - 2)
        if marker == _DRI:
            restart_interval = int.from_bytes(payload, "big")
        elif marker in (_DQT, _DHT, _APP0, _APP14, _SOS) or marker in _FRAME_MARKERS:
            segments.append((marker, payload))
        if marker in _FRAME_MARKERS:
            frame_marker, frame = marker, payload
        if marker == _SOS and payload and len(frame) >= 9:
            height, width, component_count = struct.unpack_from(">xHHB", frame)
            factors = frame[7::3] if component_count > 1 else b"\x11"
            mcu_size = 8 * max(factor >> 4 for factor in factors), 8 * max(factor & 15 for factor in factors)
            if frame_marker not in _SEQUENTIAL_HUFFMAN_FRAMES or payload[0] != component_count or 0 in mcu_size:
                restart_interval = 0
            return _Header(segments, frame_marker, (width, height), mcu_size, restart_interval, file.tell() - offset)
    raise InvalidDataError(f"the headers of the JPEG stream at byte {offset} are corrupt")


def _make_tile_header(header: _Header, tile_size: Size) -> bytes:
    parts = [_SOI]
    for marker, payload in header.segments:
        if marker == header.frame_marker:
            payload = payload[:1] + struct.pack(">HH", tile_size[1], tile_size[0]) + payload[5:]
        parts += struct.pack(">BBH", 0xFF, marker, len(payload) + 2), payload
    return b"".join(parts)


def _scan_interval_offsets(file: IO[bytes], offset: int, size: int, first_offset: int) -> Array:
    """Return the offsets of the restart intervals, relative to `offset`, by reading the entire stream."""
    results = [np.array([first_offset])]
    for start in range(first_offset, size, _SCAN_CHUNK_BYTES):
        file.seek(offset + start)
        chunk = np.frombuffer(file.read(min(_SCAN_CHUNK_BYTES + 1, size - start)), np.uint8)
        if not len(chunk):
            break
        markers = np.flatnonzero(chunk[:-1] == 0xFF)
        results.append(start + markers[chunk[markers + 1] & 0xF8 == 0xD0] + _MARKER_BYTES)
    return np.concatenate(results)


def _are_valid_offsets(offsets: Array, count: int, header: _Header, size: int) -> bool:
    is_in_stream = len(offsets) == count and offsets[0] == header.byte_count and offsets[-1] < size
    return bool(is_in_stream and np.all(np.diff(offsets) > _MARKER_BYTES))


def make_interval_level(
    file: IO[bytes], offset: int, size: int, image_size: Size, offsets: Array | None, codings: dict[Coding, int]
) -> Level:
    """Return a level with a tile for each restart interval, or with one tile if the intervals are not rectangles.

    Args:
        file, offset, size: The location of the JPEG stream.
        image_size: The size that the container declares. It may exceed what a frame header can represent.
        offsets: The container's index of the intervals, relative to `offset`. An invalid one is replaced by a scan.
        codings: The indices of the codings, to which the level's is added.
    """
    header = _read_header(file, offset)
    has_frame_size = max(image_size) <= _MAX_RELIABLE_DIMENSION and min(header.size) > 0
    # At high downsamples, the container's size is sometimes rounded differently than the stream's.
    width, height = header.size if has_frame_size else image_size
    (mcu_width, mcu_height), interval = header.mcu_size, header.restart_interval
    if not interval or -(-width // mcu_width) % interval or interval * mcu_width > _MAX_JPEG_DIMENSION:
        if header.size != (width, height):
            raise UnsupportedError(
                f"the JPEG stream at byte {offset} has {width} x {height} pixels, which its frame header cannot "
                "declare, and no restart intervals that divide its rows"
            )
        tiles = make_tiles(1, width=width, height=height, coding=codings.setdefault(Coding(), len(codings)))
        return Level(width, height, tiles, np.array([[offset, size]], np.uint64), 1, is_grid=True)

    tile_size = interval * mcu_width, mcu_height
    count = -(-width // tile_size[0]) * -(-height // mcu_height)
    if offsets is None or not _are_valid_offsets(offsets, count, header, size):
        offsets = _scan_interval_offsets(file, offset, size, header.byte_count)
        if not _are_valid_offsets(offsets, count, header, size):
            raise InvalidDataError(
                f"the JPEG stream at byte {offset} has {len(offsets)} restart intervals, expected {count}"
            )
    # Each interval ends before its RSTn marker. The last retains EOI, which padding may follow.
    ranges = np.stack([offset + offsets, np.diff(offsets, append=size) - _MARKER_BYTES], 1).astype(np.uint64)
    ranges[-1, 1] = size - offsets[-1]
    coding = codings.setdefault(Coding(prefix=_make_tile_header(header, tile_size), suffix=_EOI), len(codings))
    tiles = make_tiles(1, width=tile_size[0], height=tile_size[1], coding=coding)
    return Level(width, height, tiles, ranges, 1, is_grid=True)
