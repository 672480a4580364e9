"""Builds a `TileMap` from the subblock directory of a CZI file, which czifile parses."""

import math
import os
import struct
from typing import IO, Any, Literal, NamedTuple, cast

import numpy as np

from subband._arrays import Array, group_indices
from subband._containers.decompressors import LibraryDecompressor
from subband._containers.libraries import import_optional_package, translate_parser_errors
from subband._containers.pyramid import find_corner_cells, get_boxes, get_max_size
from subband._containers.tile_map import Coding, Level, RawLayout, TileMap, make_tiles
from subband._errors import InvalidArgumentError, InvalidDataError, TruncatedError, UnsupportedError

from .masks import make_scene_mask, read_mask

_UNCOMPRESSED = 0
_JPEG_XR = 4
_LIBRARY_CODECS = {2: "lzw", 5: "zstd", 6: "zstd1"}
_UNSUPPORTED_COMPRESSIONS = {1: "JPEG", 3: "lossless JPEG", 7: "chunked"}
_JPEG_XR_SIGNATURES = (b"II\xbc", b"WMPHOTO")
# ZEN rounds the size of a stream and that of its directory entry differently.
_SIZE_TOLERANCE = 2
_MIN_DERIVED_TILE_SIZE = 256
_JPEG_XR_CODING = Coding("auto", size_tolerance=_SIZE_TOLERANCE)


class _Subblock(NamedTuple):
    """One subblock. The first three fields are its sort key, which is the compositing order."""

    scene: int
    mosaic_index: int
    byte_range: tuple[int, int]
    """(offset, size) of the stream in the file."""
    start: dict[str, int]
    """The start coordinate in each dimension, such as "X", "C" or "Z"."""
    size: tuple[int, int]
    """(width, height) in full-resolution pixels."""
    stored_size: tuple[int, int]
    """(width, height) of the coded image."""
    sample_count: int
    dtype: np.dtype[Any]
    coding: Coding


def _make_sample_coding(compression: int, dtype: np.dtype[Any], sample_count: int) -> Coding:
    """Return the coding of a subblock that is not JPEG XR. Color is stored as BGR or BGRA."""
    if dtype.kind not in "uif":
        raise UnsupportedError(f"the CZI sample type {dtype} is not supported")
    is_color = sample_count >= 3
    sample_format = cast(Literal["u", "i", "f"], dtype.kind)
    raw = RawLayout(8 * dtype.itemsize, sample_format, color="rgb" if is_color else "gray", is_bgr=is_color)
    name = _LIBRARY_CODECS.get(compression)
    return Coding(raw=raw, decompressor=LibraryDecompressor(name, "czi") if name else None)


def _read_subblock(file: IO[bytes], czi: Any, entry: Any) -> _Subblock:
    """Convert a directory entry of either czifile API. The 2026 releases renamed it, and require Python 3.12."""
    if (compression := int(entry.compression)) not in (_UNCOMPRESSED, _JPEG_XR, *_LIBRARY_CODECS):
        name = _UNSUPPORTED_COMPRESSIONS.get(compression, "unknown")
        raise UnsupportedError(f"the CZI compression is {compression} ({name}), which is not supported: use czifile")
    if entry.file_part != czi.header.file_part:
        raise UnsupportedError(
            f"a CZI image in several files is not supported: a subblock is in file part {entry.file_part}, "
            f"but this is part {czi.header.file_part}"
        )
    is_legacy_api = hasattr(entry, "axes")
    axes = list(entry.axes if is_legacy_api else entry.dims)[:-1]
    start, size, stored_size = (
        dict(zip(axes, values, strict=False)) for values in (entry.start, entry.shape, entry.stored_shape)
    )
    try:
        segment = entry.data_segment() if is_legacy_api else entry.read_segment_data(czi)
        byte_range = max(segment.data_offset, 0), max(segment.data_size, 0)
        mask = read_mask(file, sum(byte_range), segment.attachment_size)
    except OSError:
        raise
    except Exception:
        # An empty range fails only the regions that intersect it.
        byte_range, mask = (max(entry.file_position, 0), 0), None
    dtype = np.dtype(entry.dtype).base
    # ZEN may label a subblock as JPEG XR, but store it uncompressed.
    if compression == _JPEG_XR and byte_range[1] == math.prod(entry.stored_shape) * dtype.itemsize:
        file.seek(byte_range[0])
        compression = _JPEG_XR if file.read(8).startswith(_JPEG_XR_SIGNATURES) else _UNCOMPRESSED
    coding = _JPEG_XR_CODING if compression == _JPEG_XR else _make_sample_coding(compression, dtype, entry.shape[-1])
    coding = coding._replace(mask=mask)
    scene = start.pop("S", 0) if is_legacy_api else max(entry.scene_index, 0)
    sizes = (size["X"], size["Y"]), (stored_size["X"], stored_size["Y"])
    return _Subblock(scene, entry.mosaic_index or 0, byte_range, start, *sizes, entry.shape[-1], dtype, coding)


def _compute_downsamples(subblocks: list[_Subblock]) -> list[int]:
    """Return the downsample of each subblock, which is usually a power of 2 or 3.

    Rounding distorts the size ratio of the small subblocks at the edges, so the largest reduced subblock determines the
    base.
    """
    ratios = [max(subblock.size) / max(subblock.stored_size) for subblock in subblocks]
    _, reference_ratio = max(
        ((max(subblock.stored_size), ratio) for subblock, ratio in zip(subblocks, ratios, strict=True) if ratio > 1.5),
        default=(0, 2),
    )
    base = 3 if 3 ** round(math.log(reference_ratio, 3)) == round(reference_ratio) else 2
    factors = [base ** max(round(math.log(ratio, base)), 0) for ratio in ratios]
    for index, (subblock, ratio) in enumerate(zip(subblocks, ratios, strict=True)):
        # Each scene has a minification factor of its own, which may be any integer.
        if abs(max(subblock.size) / factors[index] - max(subblock.stored_size)) > _SIZE_TOLERANCE + 0.02 * max(
            subblock.stored_size
        ):
            factors[index] = max(round(ratio), 1)
    return factors


def _check_directory(file: IO[bytes], czi: Any) -> list[str]:
    """Validate the subblock directory, and return warnings.

    czifile only logs that the directory is missing, or that it has omitted the subblocks of other files.
    """
    position = czi.header.directory_position
    if position + 160 > (file_size := file.seek(0, os.SEEK_END)):
        raise TruncatedError(f"the CZI file ends at byte {file_size}, before its subblock directory at byte {position}")
    file.seek(max(position, 0))
    segment_id, size, entry_count = struct.unpack("<16s8xqi124x", file.read(160))
    if not segment_id.startswith(b"ZISRAWDIRECTORY"):
        return ["the CZI file has no subblock directory, so it may be incomplete"]
    # czifile allocates memory for an entry's dimension count without validating it.
    entries, offset = file.read(max(size, 0)), 0
    for _ in range(entry_count if size else 0):
        (dimension_count,) = struct.unpack_from("<28xI", entries, offset)
        if (offset := offset + 32 + 20 * dimension_count) > len(entries):
            raise InvalidDataError(f"the CZI subblock directory at byte {position} is truncated or corrupt")
    if len(czi.subblock_directory) < entry_count:
        raise UnsupportedError(
            f"a CZI image in several files is not supported: this file has {len(czi.subblock_directory)} "
            f"of {entry_count} subblocks"
        )
    return []


def find_tiles(file: IO[bytes], scene: int | None = None) -> tuple[TileMap, list[list[int]]]:
    """Return the tile index of `scene`, or with None of all scenes at their positions on the slide.

    Also return the (left, top, right, bottom) of each scene in it.
    """
    czifile = import_optional_package("czifile", "czi")
    with translate_parser_errors("CZI"), czifile.CziFile(file) as czi:
        warnings = _check_directory(file, czi)
        subblocks = sorted(
            (_read_subblock(file, czi, entry) for entry in czi.subblock_directory), key=lambda subblock: subblock[:3]
        )
        if not subblocks:
            raise InvalidDataError("the CZI file has no subblock")
        scenes = sorted({subblock.scene for subblock in subblocks})
        if scene is not None:
            if scene not in scenes:
                raise InvalidArgumentError(f"series is {scene}, but the file has the scenes {scenes}")
            subblocks = [subblock for subblock in subblocks if subblock.scene == scene]
        if len({subblock.sample_count for subblock in subblocks}) > 1:
            raise UnsupportedError("a CZI image that mixes gray and color channels is not supported")
        return _make_tile_map(subblocks, warnings)


def _mask_other_scenes(
    level: Level, scenes: Array, base: Level, base_scenes: Array, codings: dict[Coding, int]
) -> None:
    """Add masks to the subblocks of `level` that have none and overlap another scene.

    A pyramid subblock spans its scene's bounding box, so its padding would hide that scene.
    """
    known_codings, boxes = list(codings), get_boxes(level.tiles)
    unmasked = np.flatnonzero(np.array([coding.mask is None for coding in known_codings])[level.tiles["coding"]])
    groups = group_indices(level.tiles["frame"][unmasked])
    for frame, base_indices in group_indices(base.tiles["frame"]).items():
        base_boxes = get_boxes(base.tiles[base_indices], level.downsample)
        frame_indices = unmasked[groups.get(frame, [])]
        for scene, group in group_indices(scenes[frame_indices]).items():
            indices, is_same_scene = frame_indices[group], base_scenes[base_indices] == scene
            start, end = boxes[:2, indices].min(1, keepdims=True), boxes[2:, indices].max(1, keepdims=True)
            other_boxes = base_boxes[:, ~is_same_scene & ((base_boxes[:2] < end) & (base_boxes[2:] > start)).all(0)]
            for index in indices if other_boxes.size else ():
                mask = make_scene_mask(boxes[:, index], base_boxes[:, is_same_scene], other_boxes)
                coding = known_codings[level.tiles["coding"][index]]._replace(mask=mask)
                level.tiles["coding"][index] = codings.setdefault(coding, len(codings))


def _make_derived_tiles(finer_tiles: Array, scale: float, coding: int) -> Array:
    """Return a grid of tiles that covers `finer_tiles`, which have one plane, in a level `scale` times smaller."""
    boxes = get_boxes(finer_tiles, scale)
    cell_size = np.maximum(get_max_size(boxes), _MIN_DERIVED_TILE_SIZE)
    corners = np.transpose(np.divmod(np.unique(find_corner_cells(boxes, cell_size)), 2**32)) * cell_size
    starts = np.maximum(corners, boxes[:2].min(1))
    (x, y), (width, height) = starts.T, np.maximum(np.minimum(corners + cell_size, boxes[2:].max(1)) - starts, 1).T
    fields = {name: finer_tiles[name][0] for name in ("frame", "channel")}
    return make_tiles(
        len(x), x=x, y=y, width=width, height=height, coding=coding, first_range=0, range_count=0, **fields
    )


def _derive_missing_planes(levels: list[Level], planes: list[Array], codings: dict[Coding, int]) -> list[Level]:
    """Add derived tiles for each plane that a level lacks, since a small scene has fewer levels than a large one.

    `planes` identifies the (scene, frame, channel) of each level's tiles.
    """
    results, finer_planes = levels[:1], planes[0]
    for level, level_planes in zip(levels[1:], planes[1:], strict=True):
        finer, tiles, all_planes = results[-1], [level.tiles], [level_planes]
        finer_groups = group_indices(finer_planes)
        for plane in np.setdiff1d(finer_planes, level_planes).tolist():
            coding = codings.setdefault(Coding("auto", is_derived=True), len(codings))
            scale = level.downsample / finer.downsample
            tiles.append(_make_derived_tiles(finer.tiles[finer_groups[plane]], scale, coding))
            all_planes.append(np.full(len(tiles[-1]), plane))
        results.append(level._replace(tiles=np.concatenate(tiles)))
        finer_planes = np.concatenate(all_planes)
    return results


def _make_tile_map(subblocks: list[_Subblock], warnings: list[str]) -> tuple[TileMap, list[list[int]]]:
    """Assign `subblocks` to levels, frames and channels. The result is that of `find_tiles`."""

    def rank_keys(keys: list[Any]) -> Array:
        order = {key: index for index, key in enumerate(sorted(set(keys)))}
        return np.array([order[key] for key in keys])

    downsamples = np.array(_compute_downsamples(subblocks))
    is_full_resolution = downsamples == downsamples.min()
    corners = np.array([(subblock.start["X"], subblock.start["Y"]) for subblock in subblocks])
    scenes = np.array([subblock.scene for subblock in subblocks])
    # Scenes with the same origin would hide each other, so they become frames.
    origins = [tuple(corners[scenes == scene].min(0)) for scene in np.unique(scenes)]
    are_stacked = len(set(origins)) < len(origins)
    corners -= corners[is_full_resolution].min(0)
    size = (corners + np.array([subblock.size for subblock in subblocks]))[is_full_resolution].max(0)

    planar = subblocks[0].sample_count == 1
    axes = [axis for axis in subblocks[0].start if axis not in ("XYC" if planar else "XY")]
    frame = rank_keys(
        [(subblock.scene * are_stacked, *(subblock.start.get(axis, 0) for axis in axes)) for subblock in subblocks]
    )
    channel = rank_keys([subblock.start.get("C", 0) * planar for subblock in subblocks])
    stored_size = np.array([subblock.stored_size for subblock in subblocks])
    byte_ranges = np.array([subblock.byte_range for subblock in subblocks], np.uint64)

    codings: dict[Coding, int] = {}
    coding = np.array([codings.setdefault(subblock.coding, len(codings)) for subblock in subblocks])
    plane = rank_keys(list(zip(scenes.tolist(), frame.tolist(), channel.tolist(), strict=True)))

    levels: list[Level] = []
    planes = []
    for downsample in np.unique(downsamples).tolist():
        is_in_level = downsamples == downsample
        (x, y), (width, height) = (corners[is_in_level] // downsample).T, stored_size[is_in_level].T
        fields = {"frame": frame[is_in_level], "channel": channel[is_in_level], "coding": coding[is_in_level]}
        tiles = make_tiles(len(x), x=x, y=y, width=width, height=height, **fields)
        columns, rows = np.maximum(size // downsample, 1).tolist()
        level = Level(columns, rows, tiles, byte_ranges[is_in_level], downsample / downsamples.min())
        if levels and len(origins) > 1 and not are_stacked:
            _mask_other_scenes(level, scenes[is_in_level], levels[0], scenes[is_full_resolution], codings)
        levels.append(level)
        planes.append(plane[is_in_level])
    levels = _derive_missing_planes(levels, planes, codings)
    if not np.isin(plane, plane[is_full_resolution]).all():
        warnings = [*warnings, "a scene or plane of the CZI file has no full-resolution subblock: level 0 lacks it"]
    dtype = np.result_type(*{subblock.dtype for subblock in subblocks})
    channels = int(channel.max()) + 1 if planar else subblocks[0].sample_count
    tile_map = TileMap(levels, list(codings), channels, dtype, int(frame.max()) + 1, planar, warnings=tuple(warnings))
    scene_boxes = (get_boxes(levels[0].tiles[group]) for group in group_indices(scenes[is_full_resolution]).values())
    return tile_map, [[*boxes[:2].min(1).tolist(), *boxes[2:].max(1).tolist()] for boxes in scene_boxes]
