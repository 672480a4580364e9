"""Hamamatsu NDPI: each level of each focal plane is one JPEG stream, whose restart intervals serve as tiles."""

import math
from typing import Any

import numpy as np

from subband._arrays import Array
from subband._containers.pyramid import find_integer_downsample
from subband._containers.tiff import codings as tiff_codings
from subband._containers.tiff import reader as tiff_reader
from subband._containers.tiff.series import Pages, get_size, is_chain_truncated
from subband._containers.tile_map import Coding, Level, TileMap, expand_grids
from subband._errors import InvalidDataError, TruncatedError, UnsupportedError

from .metadata import OBJECTIVE_POWER, Properties, SlideLevel, compute_mean_downsample, make_number_properties
from .restart_intervals import make_interval_level
from .tiff_slide import NDPI_FORMAT_TAG, TiffSlide, get_pages, read_text_tag

_STRIP_OFFSETS = 273
_STRIP_BYTE_COUNTS = 279
_SOURCE_LENS = 65421
_Z_OFFSET = 65424
_MCU_STARTS = 65426
_MCU_STARTS_HIGH = 65432
_PROPERTY_MAP = 65449
_REFERENCE = 65427
_NUMBER_TAGS = {"SourceLens": _SOURCE_LENS, "XOffsetFromSlideCentre": 65422, "YOffsetFromSlideCentre": 65423}
# `_SOURCE_LENS` is the magnification of a level, this value for the macro image, and -2 for the map of the tissue.
_MACRO_LENS = -1
_MAX_JPEG_REDUCTION = 3


def _get_number(page: Any, code: int, default: float = 0) -> float:
    value = page.tags.valueof(code)
    return value if isinstance(value, int | float) else default


def _read_interval_offsets(page: Any) -> Array | None:
    """Return the offset of each restart interval in the page's stream, or None if the page does not list them."""
    if (low_words := page.tags.valueof(_MCU_STARTS)) is None:
        return None
    low_words = np.ravel(low_words).astype(np.int64) & 0xFFFFFFFF
    high_words = page.tags.valueof(_MCU_STARTS_HIGH)
    if high_words is None or np.size(high_words) != len(low_words):
        # Without this tag, the offsets wrap at 4 GiB.
        high_words = np.cumsum(np.diff(low_words, prepend=0) < 0)
    return low_words + (np.ravel(high_words).astype(np.int64) << 32)  # type: ignore[no-any-return]


def _is_single_jpeg(page: Any) -> bool:
    strips = page.tags.get(_STRIP_OFFSETS)
    return page.compression in tiff_codings.JPEG and strips is not None and strips.count == 1 and not page.jpegtables


def _make_plane(page: Any, codings: dict[Coding, int]) -> Level:
    if not _is_single_jpeg(page):
        return tiff_reader.make_level([page], 1, 1, codings)
    # tifffile may have replaced `dataoffsets` by the restart intervals, so the stream's range comes from the tags.
    offset, size = (int(np.ravel(page.tags.valueof(code))[0]) for code in (_STRIP_OFFSETS, _STRIP_BYTE_COUNTS))
    file = page.parent.filehandle
    return make_interval_level(file, offset, size, get_size(page), _read_interval_offsets(page), codings)


def _make_level(pages: Pages, codings: dict[Coding, int]) -> Level:
    """Return the level whose frames are `pages`."""
    planes = [_make_plane(page, codings) for page in pages]
    if len(planes) == 1:
        return planes[0]
    if len({(plane.width, plane.height) for plane in planes}) > 1:
        raise InvalidDataError("the JPEG streams of its focal planes differ in size")
    if len({(plane.is_grid, plane.tiles["width"][0], plane.tiles["height"][0]) for plane in planes}) > 1:
        planes = [expand_grids(plane) for plane in planes]
    range_count = 0
    for frame, plane in enumerate(planes):
        plane.tiles["frame"] = frame
        plane.tiles["first_range"] += range_count
        range_count += len(plane.ranges)
    tiles, ranges = (np.concatenate([getattr(plane, name) for plane in planes]) for name in ("tiles", "ranges"))
    return planes[0]._replace(tiles=tiles, ranges=ranges)


def _group_pages(pages: Pages) -> list[Pages]:
    """Return the pages of each level, largest first, in ascending z order."""
    levels: dict[tuple[int, int], Pages] = {}
    for page in sorted(pages, key=lambda page: _get_number(page, _Z_OFFSET)):
        if _get_number(page, _SOURCE_LENS, 1) > 0:
            levels.setdefault(get_size(page), []).append(page)
    return [levels[size] for size in sorted(levels, reverse=True)]


def _add_jpeg_reductions(stored_levels: list[tuple[Level, bool]]) -> list[Level]:
    """Add the levels that the inverse DCT yields at 1/2, 1/4 and 1/8 of each JPEG level, as OpenSlide does.

    `stored_levels` are the levels, largest first, and whether they are JPEG.
    """
    # Each width maps to its cheapest source: the index of the smallest stored level, and its reduction.
    sources: dict[int, tuple[int, int]] = {}
    for index, (level, is_jpeg) in enumerate(stored_levels):
        tile_sides = np.concatenate([level.tiles["width"], level.tiles["height"]])
        tile_divisor = np.gcd.reduce(tile_sides)
        for reduce in range(_MAX_JPEG_REDUCTION + 1 if is_jpeg else 1):
            if tile_divisor % (1 << reduce) == 0 and min(level.width, level.height) >> reduce:
                sources[level.width >> reduce] = index, reduce
    levels, level_indices = list[Level](), {}
    for width, (index, reduce) in sorted(sources.items(), reverse=True):
        level = stored_levels[index][0]
        if reduce == 0:
            level_indices[index] = len(levels)
        else:
            level = Level(width, level.height >> reduce, level.tiles[:0], level.ranges[:0], reduce=reduce)
            level = level._replace(base_level=level_indices[index])
        full_size = (levels[0].width, levels[0].height) if levels else (level.width, level.height)
        size = level.width, level.height
        downsample = find_integer_downsample(full_size, size) or compute_mean_downsample(full_size, size)
        # A stored level may be rounded differently than the reduction that has its downsample.
        if levels and downsample <= levels[-1].downsample:
            downsample = math.nextafter(max(levels[-1].downsample, full_size[0] / width), math.inf)
        levels.append(level._replace(downsample=downsample))
    return levels


class NdpiSlide(TiffSlide):
    vendor = "hamamatsu"
    has_slide_series = False

    @staticmethod
    def matches(tiff: Any) -> bool:
        return NDPI_FORMAT_TAG in tiff.pages.first.tags

    def make_tile_map(self, tiff: Any, series: int | None) -> tuple[TileMap, Any]:
        if not (groups := _group_pages(get_pages(tiff))):
            raise InvalidDataError("the NDPI file has no level: no page has a positive SourceLens")
        base_pages, codings, warnings = groups[0], dict[Coding, int](), []
        if is_chain_truncated(tiff):
            if len(base_pages) > 1:
                raise TruncatedError("the NDPI file is truncated or corrupt: focal planes may be missing")
            warnings.append("the NDPI file is truncated or corrupt: levels or focal planes may be missing")
        z_offsets = [_get_number(page, _Z_OFFSET) for page in base_pages]
        self.primary_frame = int(np.argmin(np.abs(z_offsets)))
        stored_levels = [(_make_level(base_pages, codings), _is_single_jpeg(base_pages[0]))]
        for pages in groups[1:]:
            try:
                if [_get_number(page, _Z_OFFSET) for page in pages] != z_offsets:
                    raise UnsupportedError("its focal planes are not those of level 0")
                level = _make_level(pages, codings)
                if level.width >= stored_levels[-1][0].width:
                    raise InvalidDataError("its JPEG stream is no smaller than the preceding level")
                stored_levels.append((level, _is_single_jpeg(pages[0])))
            except (UnsupportedError, InvalidDataError, TruncatedError) as error:
                warnings.append(f"the level in the NDPI page at byte {pages[0].offset} is omitted: {error}")
        self._hashed_page_index = groups[-1][min(self.primary_frame, len(groups[-1]) - 1)].index
        page = base_pages[self.primary_frame]
        tile_map = TileMap(
            _add_jpeg_reductions(stored_levels),
            list(codings),
            channels=page.samplesperpixel,
            dtype=tiff_codings.get_sample_dtype(page),
            frames=len(base_pages),
            icc=page.iccprofile,
            warnings=tuple(warnings),
        )
        return tile_map, page

    def inspect(self, tiff: Any, page: Any, tile_map: TileMap) -> None:
        full_size = tile_map.levels[0].width, tile_map.levels[0].height
        for level in tile_map.levels:
            tile = (tile_map.levels[level.base_level] if level.reduce else level).tiles[0]
            size = level.width, level.height
            tile_size = int(tile["width"]) >> level.reduce, int(tile["height"]) >> level.reduce
            self.levels.append(SlideLevel(size, compute_mean_downsample(full_size, size), tile_size))
        for other in get_pages(tiff):
            if _get_number(other, _SOURCE_LENS) == _MACRO_LENS:
                self.add_page_image("macro", other)
        numbers = {f"hamamatsu.{name}": page.tags.valueof(code) for name, code in _NUMBER_TAGS.items()}
        self.extra_properties = make_number_properties(numbers | {OBJECTIVE_POWER: page.tags.valueof(_SOURCE_LENS)})
        if (reference := read_text_tag(page, _REFERENCE)) is not None:
            self.extra_properties["hamamatsu.Reference"] = reference
        self._property_map = read_text_tag(page, _PROPERTY_MAP) or ""

    def get_hashed_ranges(self, tiff: Any, tile_map: TileMap) -> Array:
        tags = tiff.pages[self._hashed_page_index].tags
        if _STRIP_OFFSETS not in tags:
            return tile_map.levels[-1].ranges
        return np.array([np.ravel(tags.valueof(code)) for code in (_STRIP_OFFSETS, _STRIP_BYTE_COUNTS)], np.uint64).T

    def read_properties(self) -> Properties:
        records = (record.partition("=") for record in self._property_map.split("\r\n"))
        return super().read_properties() | {f"hamamatsu.{key}": value for key, _, value in records if key and value}
