"""Valid-pixel masks of CZI subblocks, converted to the rectangles of `Coding.mask`."""

import struct
import uuid
from typing import IO

import numpy as np

from subband._arrays import Array
from subband._containers.pyramid import Boxes
from subband._errors import InvalidDataError

_MASK_GUID = uuid.UUID("cbe3ea67-5bfc-492b-a16a-ece378031448").bytes_le
_CHUNK_HEADER = struct.Struct("<16sI")
_MASK_HEADER = struct.Struct("<IIII")


def _find_rectangles(is_valid: Array, x_edges: Array, y_edges: Array) -> bytes:
    """Run-length encode each row of `is_valid`, a grid whose lines are at `x_edges` and `y_edges`, as rectangles."""
    row, column = np.nonzero(np.diff(is_valid, axis=1, prepend=False, append=False))
    row, left, right = row[::2], x_edges[column[::2]], x_edges[column[1::2]]
    return np.stack([left, y_edges[row], right - left, np.diff(y_edges)[row]], 1).astype(np.int64).tobytes()


def _parse_mask(data: bytes) -> bytes:
    if len(data) >= _MASK_HEADER.size:
        width, height, representation, stride = _MASK_HEADER.unpack_from(data)
        if representation == 0 and 0 < width <= 8 * stride and 0 < stride * height <= len(data) - _MASK_HEADER.size:
            bits = np.frombuffer(data, np.uint8, stride * height, _MASK_HEADER.size).reshape(height, stride)
            y_edges = np.flatnonzero(np.concatenate([[True], (bits[1:] != bits[:-1]).any(1), [True]]))
            is_valid = np.unpackbits(bits[y_edges[:-1]], axis=1, count=width).view(bool)
            return _find_rectangles(is_valid, np.arange(width + 1), y_edges)
    raise InvalidDataError(f"the CZI valid-pixel mask of {len(data)} bytes is corrupt")


def read_mask(file: IO[bytes], offset: int, size: int) -> bytes | None:
    """Return the mask in the subblock attachment at `offset`, if it has one."""
    if size < _CHUNK_HEADER.size:
        return None
    file.seek(offset)
    data = file.read(size)
    # Some writers put the GUID after a 16-byte prefix, with no chunk size.
    if data[16:32] == _MASK_GUID:
        return _parse_mask(data[32:])
    position = 0
    while position + _CHUNK_HEADER.size <= len(data):
        guid, chunk_size = _CHUNK_HEADER.unpack_from(data, position)
        position += _CHUNK_HEADER.size + chunk_size
        if guid == _MASK_GUID:
            return _parse_mask(data[position - chunk_size : position])
    return None


def make_scene_mask(box: Array, scene_boxes: Boxes, other_boxes: Boxes) -> bytes | None:
    """Return a mask for the pyramid subblock at `box` that excludes the pixels that only other scenes cover.

    `own_boxes` and `other_boxes` are the full-resolution subblocks of its scene and of the others, scaled to its level.
    """

    size = box[2:] - box[:2]
    origin, limits = np.tile(box[:2], 2)[:, None], np.tile(size, 2)[:, None]

    def clip_boxes(boxes: Boxes) -> Boxes:
        clipped = (boxes - origin).clip(0, limits)
        return clipped[:, (clipped[2:] > clipped[:2]).all(0)]  # type: ignore[no-any-return]

    if (holes := clip_boxes(other_boxes)).size == 0:
        return None
    boxes = np.concatenate([holes, clip_boxes(scene_boxes)], axis=1)
    x_edges, y_edges = (np.union1d(boxes[axis::2], [0, size[axis]]) for axis in (0, 1))
    is_valid = np.ones((len(y_edges) - 1, len(x_edges) - 1), bool)
    cells = np.concatenate([np.searchsorted(x_edges, boxes[::2]), np.searchsorted(y_edges, boxes[1::2])])
    for index, (left, right, top, bottom) in enumerate(cells.T.tolist()):
        is_valid[top:bottom, left:right] = index >= holes.shape[1]
    return _find_rectangles(is_valid, x_edges, y_edges)
