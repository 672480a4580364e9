"""Builds a `TileMap` from the tiles and strips of a TIFF or SVS file, which tifffile parses."""

import itertools
import math
import re
from typing import IO, Any

import numpy as np

from subband._arrays import Array
from subband._containers.libraries import import_optional_package
from subband._containers.pyramid import find_downsamples, get_boxes, may_overlap
from subband._containers.tile_map import Coding, Level, StoredRanges, TileMap, expand_grids, make_tiles
from subband._errors import InvalidDataError, UnsupportedError

from . import series as tiff_series
from .codings import PLANAR_SEPARATE, get_sample_dtype, get_tile_size, make_page_coding
from .geotiff import NODATA_TAG, get_fill_value, parse_nodata, read_geotiff_tags
from .ome_xml import validate_plane_count
from .series import Pages

_TILE_RANGE_TAGS = (324, 325)
_STRIP_RANGE_TAGS = (273, 279)
# The sizes of the TIFF types SHORT, LONG and LONG8.
_UNSIGNED_TAG_BYTES = {3: 2, 4: 4, 16: 8}
# Fewer ranges take no more memory than the other state of an open image.
_MIN_STORED_COUNT = 256

_OME_ROOT_UUID = re.compile(r"<(\w+:)?OME\b[^>]*\sUUID\s*=")
_OME_FILE = re.compile(r"<(?:\w+:)?UUID\b[^<>]*>([^<]*)</(?:\w+:)?UUID>")


def _get_grid_shape(keyframe: Any) -> tuple[int, int, int]:
    """Return the number of planes, rows and columns of a page's tiles or strips."""
    width, height = get_tile_size(keyframe)
    planes = keyframe.samplesperpixel if keyframe.planarconfig == PLANAR_SEPARATE else 1
    return planes, -(-keyframe.imagelength // height), -(-keyframe.imagewidth // width)


def _find_stored_ranges(page: Any, first_index: int = 0) -> StoredRanges | None:
    """Return the position of tile `first_index` in the page's arrays, if tifffile has used those unchanged."""
    tags = getattr(page, "tags", None)
    if tags is None or page.is_ndpi or page.is_lsm:
        return None
    offsets, sizes = map(tags.get, _TILE_RANGE_TAGS if page.is_tiled else _STRIP_RANGE_TAGS)
    for tag, values in ((offsets, page.dataoffsets), (sizes, page.databytecounts)):
        if (
            tag is None
            or tag.dtype not in _UNSIGNED_TAG_BYTES
            or tag.count < _MIN_STORED_COUNT
            or tag.value is not values
        ):
            return None
    offset_bytes, size_bytes = (_UNSIGNED_TAG_BYTES[tag.dtype] for tag in (offsets, sizes))
    positions = offsets.valueoffset + first_index * offset_bytes, sizes.valueoffset + first_index * size_bytes
    return StoredRanges(*positions, offset_bytes, size_bytes, page.parent.byteorder == ">")


def make_page_ranges(page: Any) -> Array:
    """Return the byte ranges of a page's tiles or strips in index order. An empty one has a size of 0."""
    count = math.prod(_get_grid_shape(page.keyframe))
    listed_count = min(len(page.dataoffsets), len(page.databytecounts))
    if listed_count < count:
        raise InvalidDataError(f"the TIFF page at byte {page.offset} lists {listed_count} of its {count} tiles")
    ranges = np.empty((count, 2), np.uint64)
    # Reading the arrays again is much faster than converting tifffile's tuples.
    if isinstance(page.dataoffsets, tuple) and (stored := _find_stored_ranges(page)):
        file = page.parent.filehandle
        for column, (position, size) in enumerate(zip(stored[:2], stored[2:4], strict=True)):
            file.seek(position)
            ranges[:, column] = np.frombuffer(file.read(count * size), f"{page.parent.byteorder}u{size}", count)
    else:
        ranges[:, 0], ranges[:, 1] = page.dataoffsets[:count], page.databytecounts[:count]
    if np.count_nonzero(ranges) < ranges.size:
        ranges[ranges[:, 0] == 0] = 0
    return ranges


def make_level(pages: Pages, channels: int, channel_stride: int, codings: dict[Coding, int]) -> Level:
    """Merge `pages` into one level. They are in C order, and `channel_stride` pages apart along the channel axis.

    The level consists of grids, unless the pages differ in their tile size.
    """
    grids, ranges, stored_ranges, range_count = [], [], [], 0
    previous: Any = None
    for index, page in enumerate(pages):
        # The frames of a stack share a keyframe.
        if previous is None or page.keyframe is not previous.keyframe or page.jpegtables != previous.jpegtables:
            coding, previous = codings.setdefault(make_page_coding(page), len(codings)), page
            plane_count, row_count, column_count = _get_grid_shape(page.keyframe)
            tile_size = get_tile_size(page.keyframe)
        frame = index // (channel_stride * channels) * channel_stride + index % channel_stride
        ranges.append(make_page_ranges(page))
        for plane in range(plane_count):
            channel = plane + index // channel_stride % channels
            grids.append((*tile_size, frame, channel, coding, range_count))
            stored_ranges.append(_find_stored_ranges(page, plane * row_count * column_count))
            range_count += row_count * column_count
    fields = zip(("width", "height", "frame", "channel", "coding", "first_range"), np.array(grids).T, strict=True)
    tiles = make_tiles(len(grids), **dict(fields))
    all_ranges = ranges[0] if len(ranges) == 1 else np.concatenate(ranges)
    level = Level(*tiff_series.get_size(pages[0]), tiles, all_ranges, 1, is_grid=True)
    if len({grid[:2] for grid in grids}) > 1:
        expanded = [expand_grids(level._replace(tiles=grid)).tiles for grid in tiles.reshape(-1, 1)]
        return level._replace(tiles=np.concatenate(expanded), is_grid=False)
    return level._replace(stored_ranges=tuple(filter(None, stored_ranges))) if all(stored_ranges) else level


def _derive_missing_tiles(levels: list[Level], codings: dict[Coding, int]) -> None:
    """Mark the empty tiles of reduced levels as derived, if the preceding level has their pixels.

    Aperio's writer sometimes leaves such a tile empty. The tiles that it computed from that tile may be corrupt, so
    they are derived too, as in OpenSlide.
    """
    if all(level.ranges[:, 1].all() for level in levels[1:]):
        return
    expanded_levels = [expand_grids(level) for level in levels]
    was_derived = np.zeros(len(expanded_levels[0].tiles), bool)
    for index, (finer, level) in enumerate(itertools.pairwise(expanded_levels), 1):
        is_derived = level.tiles["range_count"] == 0
        if is_derived.any() or was_derived.any():
            boxes, finer_boxes = get_boxes(level.tiles), get_boxes(finer.tiles, level.downsample / finer.downsample)
            is_derived &= may_overlap(boxes, finer_boxes[:, finer.tiles["range_count"] > 0])
            is_derived |= may_overlap(boxes, finer_boxes[:, was_derived])
        if is_derived.any():
            level.tiles["coding"][is_derived] = codings.setdefault(Coding("auto", is_derived=True), len(codings))
            levels[index] = level
        was_derived = is_derived


def open_tiff(file: IO[bytes]) -> Any:
    """Open `file` with tifffile. OME-XML that has no root UUID and names one file means `file`, even if renamed."""
    tifffile = import_optional_package("tifffile", "tiff")
    tiff = tifffile.TiffFile(file)
    xml = tiff.ome_metadata or ""
    if xml:
        validate_plane_count(tiff, xml)
    if _OME_ROOT_UUID.search(xml) or len(set(_OME_FILE.findall(xml))) != 1:
        return tiff
    tiff.close()
    return tifffile.TiffFile(file, offset=0, omexml=_OME_FILE.sub("", xml))


def _is_complete_level(pages: Pages, base_pages: Pages) -> bool:
    return len(pages) == len(base_pages) and all(page and page.parent is base_pages[0].parent for page in pages)


def make_tile_map(tiff: Any, series_index: int | None) -> TileMap:
    series = tiff_series.select_series(tiff, series_index)
    warnings: list[str] = []
    base_pages, *candidates = tiff_series.find_levels(tiff, series, series_index is None, warnings)
    warnings += tiff_series.check_completeness(tiff, series, base_pages)
    keyframe = base_pages[0].keyframe
    dtype = get_sample_dtype(keyframe)
    has_channel_pages = keyframe.samplesperpixel == 1 and "C" in series.axes and series.axes.endswith("YX")
    channel_pages, channel_stride = 1, 1
    if has_channel_pages:
        axis = series.axes.index("C")
        channel_pages, channel_stride = series.shape[axis], math.prod(series.shape[axis + 1 : -2])
    codings: dict[Coding, int] = {}
    levels = [make_level(base_pages, channel_pages, channel_stride, codings)]

    complete = [pages for pages in candidates if _is_complete_level(pages, base_pages)]
    if len(complete) < len(candidates):
        warnings.append(f"{len(candidates) - len(complete)} TIFF levels are omitted: they lack planes of level 0")
    geometries = tiff_series.get_geometries(tiff, [pages[0] for pages in (base_pages, *complete)])
    for pages, downsample in zip(complete, find_downsamples(geometries)[1:], strict=True):
        try:
            if downsample is None:
                raise UnsupportedError("its size matches no downsample of level 0")
            levels.append(make_level(pages, channel_pages, channel_stride, codings)._replace(downsample=downsample))
        except (UnsupportedError, InvalidDataError) as error:
            warnings.append(f"the level in the TIFF page at byte {pages[0].offset} is omitted: {error}")
    if series.kind in tiff_series.APERIO_KINDS:
        _derive_missing_tiles(levels, codings)
    geotiff_tags = read_geotiff_tags(keyframe)
    return TileMap(
        levels,
        list(codings),
        channels=keyframe.samplesperpixel * channel_pages,
        dtype=dtype,
        frames=len(base_pages) // channel_pages,
        planar=has_channel_pages or keyframe.planarconfig == PLANAR_SEPARATE,
        # tifffile's `nodata` is 0 for some valid values, such as 32767 for int16 and the lowest float32.
        background=get_fill_value(parse_nodata(geotiff_tags.get(NODATA_TAG)), dtype),
        icc=keyframe.iccprofile,
        geotiff_tags=geotiff_tags,
        warnings=tuple(warnings),
    )
