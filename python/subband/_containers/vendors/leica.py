"""Leica SCN: XML in the first page's description positions a macro image and one or more scans on the slide."""

import math
import re
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from subband._arrays import Array
from subband._containers.pyramid import Size, find_integer_downsample, get_boxes
from subband._containers.tiff import reader as tiff_reader
from subband._containers.tiff.codings import get_sample_dtype
from subband._containers.tiff.series import Pages, get_size
from subband._containers.tile_map import Coding, Level, TileMap, expand_grids
from subband._errors import InvalidDataError

from .metadata import (
    BARCODE,
    OBJECTIVE_POWER,
    Properties,
    SlideLevel,
    compute_mean_downsample,
    make_number_properties,
    make_rectangle_properties,
)
from .safe_xml import decode_base64_text, parse_xml
from .tiff_slide import TiffSlide, get_pages

_NAMESPACE = re.compile(r"<scn\b[^>]{0,1000}leica-microsystems\.com/scn/")
_OBJECTIVE = "scanSettings/objectiveSettings/objective"
_ILLUMINATION = "scanSettings/illuminationSettings/illuminationSource"
_TEXT_PROPERTIES = {
    "aperture": "scanSettings/illuminationSettings/numericalAperture",
    "creation-date": "creationDate",
    "illumination-source": _ILLUMINATION,
    "objective": _OBJECTIVE,
}
# The relative difference in pixel size up to which scans share a level, as in OpenSlide.
_RESOLUTION_TOLERANCE = 0.02


class _Image(NamedTuple):
    """One `image` element. Lengths are in nanometers."""

    element: Element
    offset: Size
    extent: Size
    levels: list[Pages]
    """The pages of each level, largest first, ordered by focal plane and then by channel."""
    channel_count: int

    def get_pixel_size(self, level: int) -> float:
        return self.extent[0] / get_size(self.levels[level][0])[0]


def _get_pair(element: Element, name: str) -> Size:
    return int(element.get(f"{name}X", 0)), int(element.get(f"{name}Y", 0))


def _parse_image(element: Element, pages: Pages) -> _Image:
    levels: dict[int, dict[tuple[int, int], Any]] = {}
    for dimension in element.iterfind("pixels/dimension"):
        if not 0 <= (index := int(dimension.get("ifd", -1))) < len(pages):
            raise InvalidDataError(f"the Leica SCN description refers to page {index}, but the file has {len(pages)}")
        plane = int(dimension.get("z", 0)), int(dimension.get("c", 0))
        levels.setdefault(int(dimension.get("r", -pages[index].imagewidth)), {})[plane] = pages[index]
    view = element.find("view")
    if view is None or not levels or min(_get_pair(view, "size")) <= 0:
        raise InvalidDataError("an image in the Leica SCN description has no view or no dimension")
    ordered = sorted(levels.values(), key=lambda level: -next(iter(level.values())).imagewidth)
    planes = sorted(ordered[0])
    channel_count = len({channel for _, channel in planes})
    if len(planes) != channel_count * len({z for z, _ in planes}):
        raise InvalidDataError("a focal plane of the Leica SCN file lacks a channel")
    complete = [[level[plane] for plane in planes] for level in ordered if sorted(level) == planes]
    return _Image(element, _get_pair(view, "offset"), _get_pair(view, "size"), complete, channel_count)


def _is_compatible(image: _Image, first: _Image) -> bool:
    def get_format(scan: _Image) -> tuple[object, ...]:
        page = scan.levels[0][0]
        return len(scan.levels[0]), scan.channel_count, page.shaped[0], page.samplesperpixel, page.dtype

    pixel_size_ratio = image.get_pixel_size(0) / first.get_pixel_size(0)
    return get_format(image) == get_format(first) and abs(pixel_size_ratio - 1) <= _RESOLUTION_TOLERANCE


def _mask_padding(level: Level, codings: dict[Coding, int]) -> None:
    """Mask the pixels of the edge tiles that lie outside `level`, which other scans may surround."""
    known_codings, boxes = list(codings), get_boxes(level.tiles)
    valid_sizes = np.minimum(boxes[2:], [[level.width], [level.height]]) - boxes[:2]
    for index in np.flatnonzero((valid_sizes < boxes[2:] - boxes[:2]).any(0)):
        mask = np.array([0, 0, *valid_sizes[:, index]], np.int64).tobytes()
        coding = known_codings[level.tiles["coding"][index]]._replace(mask=mask)
        level.tiles["coding"][index] = codings.setdefault(coding, len(codings))


def _join_scans(scans: list[_Image], index: int, positions: list[Size], codings: dict[Coding, int]) -> Level:
    """Return level `index` of the bounding box of `scans`. `positions` are relative to it."""
    tiles, ranges, range_count, width, height = [], [], 0, 0, 0
    for scan, (x, y) in zip(scans, positions, strict=True):
        channel_pages = scan.channel_count if scan.levels[index][0].samplesperpixel == 1 else 1
        level = expand_grids(tiff_reader.make_level(scan.levels[index], channel_pages, 1, codings))
        if len(scans) > 1:
            _mask_padding(level, codings)
        level.tiles["x"] += x
        level.tiles["y"] += y
        level.tiles["first_range"] += range_count
        range_count += len(level.ranges)
        width, height = max(width, x + level.width), max(height, y + level.height)
        tiles.append(level.tiles)
        ranges.append(level.ranges)
    # Where scans overlap, the first is visible, as in OpenSlide.
    return Level(width, height, np.concatenate(tiles[::-1]), np.concatenate(ranges))


def _read_collection_properties(collection: Element, image: Element) -> Properties:
    device = image.find("device")
    values = {name: image.findtext(path) for name, path in _TEXT_PROPERTIES.items()}
    values |= {f"device-{name}": None if device is None else device.get(name) for name in ("model", "version")}
    barcode = collection.findtext("barcode")
    values["barcode"] = decode_base64_text(barcode) if barcode else collection.get("barcode")
    properties = {f"leica.{name}": value for name, value in values.items() if value}
    if "leica.barcode" in properties:
        properties[BARCODE] = properties["leica.barcode"]
    return properties | make_number_properties({OBJECTIVE_POWER: values["objective"]})


class LeicaSlide(TiffSlide):
    vendor = "leica"
    is_pixel_aligned = True

    @staticmethod
    def matches(tiff: Any) -> bool:
        return _NAMESPACE.search(tiff.pages.first.description) is not None

    def make_tile_map(self, tiff: Any, series: int | None) -> tuple[TileMap, Any]:
        """Without `series`, join the scans that resemble the first. Bright-field scans take precedence."""
        self._hashed_page_index = None
        if series is not None:
            return super().make_tile_map(tiff, series)
        collection, pages = parse_xml(tiff.pages.first.description).find("collection"), get_pages(tiff)
        if collection is None or not (images := [_parse_image(image, pages) for image in collection.findall("image")]):
            raise InvalidDataError("the Leica SCN description lists no image")
        extent = _get_pair(collection, "size")
        macros = [image for image in images if (image.offset, image.extent) == ((0, 0), extent)]
        # A scan that covers the whole collection has the geometry of a macro image.
        candidates = [image for image in images if (image.offset, image.extent) != ((0, 0), extent)]
        candidates = candidates or [min(macros, key=lambda image: image.get_pixel_size(0))]
        first = min(candidates, key=lambda image: image.element.findtext(_ILLUMINATION) != "brightfield")
        scans = [image for image in candidates if _is_compatible(image, first)]
        if macro := next((image for image in macros if image is not first), None):
            self.add_page_image("macro", macro.levels[0][0])
        self._hashed_page_index = (macro if macro and len(candidates) > 1 else first).levels[-1][0].index
        self.extra_properties = _read_collection_properties(collection, first.element)

        codings: dict[Coding, int] = {}
        levels, page = self._make_levels(scans, extent, codings), first.levels[0][0]
        channel_pages = first.channel_count if page.samplesperpixel == 1 else 1
        omitted_count = len(candidates) - len(scans)
        warning = f"{omitted_count} scans of the Leica SCN file differ from the first: select them with series="
        tile_map = TileMap(
            levels,
            list(codings),
            channels=page.samplesperpixel * channel_pages,
            dtype=get_sample_dtype(page),
            frames=len(first.levels[0]) // channel_pages,
            planar=channel_pages > 1 or page.shaped[0] > 1,
            icc=page.iccprofile,
            warnings=(warning,) if omitted_count else (),
        )
        return tile_map, page

    def _make_levels(self, scans: list[_Image], extent: Size, codings: dict[Coding, int]) -> list[Level]:
        """Return the levels that all of `scans` have, and set `self.levels` and the properties of the regions."""
        levels: list[Level] = []
        for index in range(min(len(scan.levels) for scan in scans)):
            pixel_size = min(scan.get_pixel_size(index) for scan in scans)
            positions = [(int(scan.offset[0] / pixel_size), int(scan.offset[1] / pixel_size)) for scan in scans]
            left, top = min(x for x, _ in positions), min(y for _, y in positions)
            level = _join_scans(scans, index, [(x - left, y - top) for x, y in positions], codings)
            size = math.ceil(extent[0] / pixel_size), math.ceil(extent[1] / pixel_size)
            size = max(size[0], left + level.width), max(size[1], top + level.height)
            full_size, reduced_size = get_size(scans[0].levels[0][0]), get_size(scans[0].levels[index][0])
            downsample = find_integer_downsample(full_size, reduced_size) or full_size[0] / reduced_size[0]
            if levels and downsample <= levels[-1].downsample:
                break
            levels.append(level._replace(downsample=downsample))
            slide_downsample = compute_mean_downsample(self.levels[0].size, size) if index else 1
            self.levels.append(SlideLevel(size, slide_downsample, None, (left, top)))
            if index == 0:
                bounds = left, top, left + level.width, top + level.height
                self.extra_properties |= make_rectangle_properties("bounds-", *bounds)
                for region, (scan, (x, y)) in enumerate(zip(scans, positions, strict=True)):
                    width, height = get_size(scan.levels[0][0])
                    self.extra_properties |= make_rectangle_properties(
                        f"region[{region}].", x, y, x + width, y + height
                    )
        return levels

    def inspect(self, tiff: Any, page: Any, tile_map: TileMap) -> None:
        """`make_tile_map` has already read the description."""

    def get_hashed_ranges(self, tiff: Any, tile_map: TileMap) -> Array:
        if self._hashed_page_index is None:
            return tile_map.levels[-1].ranges
        return tiff_reader.make_page_ranges(tiff.pages[self._hashed_page_index])

    def read_properties(self) -> Properties:
        return self.get_tag_properties(has_description=False) | self.get_resolution_properties()
