"""`TiffSlide`: a generic tiled TIFF file, and the base class of the TIFF dialects."""

import contextlib
import functools
import hashlib
import struct
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from subband._arrays import Array
from subband._containers.libraries import import_optional_package, translate_parser_errors
from subband._containers.pyramid import get_boxes
from subband._containers.sources import OpenedSource, open_as_file
from subband._containers.tiff import reader as tiff_reader
from subband._containers.tiff.codings import get_sample_dtype
from subband._containers.tiff.geotiff import NODATA_TAG
from subband._containers.tiff.series import select_series
from subband._containers.tile_map import Coding, TileMap, expand_grids

from .metadata import (
    MPP_X,
    MPP_Y,
    AssociatedImage,
    Container,
    PixelMode,
    Properties,
    SlideMetadata,
    format_number,
    make_number_properties,
    make_rectangle_properties,
)

NDPI_FORMAT_TAG = 65420
DESCRIPTION = "tiff.ImageDescription"

# In the order in which the quickhash covers them.
_TEXT_TAGS = {
    "ImageDescription": 270,
    "Make": 271,
    "Model": 272,
    "Software": 305,
    "DateTime": 306,
    "Artist": 315,
    "HostComputer": 316,
    "Copyright": 33432,
    "DocumentName": 269,
}
_RATIONAL_TAGS = {"XResolution": 282, "YResolution": 283, "XPosition": 286, "YPosition": 287}
_RESOLUTION_UNIT_TAG = 296
_UNIT_NAMES = {1: "none", 2: "inch", 3: "centimeter"}
_MICROMETERS_PER_UNIT = {"inch": 25400, "centimeter": 10000}
_MIN_IS_BLACK = 1
_COLOR_PHOTOMETRICS = (2, 6)
_ASSOCIATED_ALPHA = 1
_MAX_QUICKHASH_BYTES = 5 << 20


def _has_ndpi_layout(file: IO[bytes]) -> bool:
    """Return whether `file` is a classic TIFF file with NDPI's 64-bit offsets. tifffile relies on the file name."""
    header = file.read(12)
    if len(header) < 12 or not header.startswith(b"II*\0"):
        return False
    file.seek(min(int.from_bytes(header[4:], "little"), 2**62))
    entries = file.read(12 * int.from_bytes(file.read(2), "little"))
    return len(entries) % 12 == 0 and (NDPI_FORMAT_TAG,) in struct.iter_unpack("<H10x", entries)


@contextlib.contextmanager
def open_tiff(opened: OpenedSource, open_dialect: Callable[[IO[bytes]], Any] = lambda file: None) -> Iterator[Any]:
    """Yield a `tifffile.TiffFile`, and convert the exceptions of the block to `subband.Error`.

    `open_dialect` is tried first, and returns None to decline.
    """
    with open_as_file(opened) as file, translate_parser_errors("TIFF"):
        is_ndpi = _has_ndpi_layout(file)
        file.seek(0)
        tifffile = import_optional_package("tifffile", "tiff")
        tiff = tifffile.TiffFile(file, is_ndpi=True) if is_ndpi else open_dialect(file)
        tiff = tiff_reader.open_tiff(file) if tiff is None else tiff
        with tiff:
            yield tiff


def read_text_tag(page: Any, code: int) -> str | None:
    """Return a string up to its terminator. tifffile strips whitespace, which OpenSlide's values retain."""
    tag = page.tags.get(code)
    if tag is None or not isinstance(value := tag.value, str | bytes):
        return None
    if isinstance(value, str) and len(value) == tag.count - 1:
        return value
    page.parent.filehandle.seek(tag.valueoffset)
    data: bytes = page.parent.filehandle.read(tag.count).partition(b"\0")[0]
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _read_tag_properties(page: Any) -> Properties:
    texts = ((name, read_text_tag(page, code)) for name, code in _TEXT_TAGS.items())
    properties = {f"tiff.{name}": text for name, text in texts if text is not None}
    for name, code in _RATIONAL_TAGS.items():
        value = page.tags.valueof(code)
        if isinstance(value, tuple) and len(value) == 2 and value[1]:
            properties[f"tiff.{name}"] = format_number(value[0] / value[1])
        elif isinstance(value, int | float):
            properties[f"tiff.{name}"] = format_number(value)
    properties["tiff.ResolutionUnit"] = _UNIT_NAMES.get(page.tags.valueof(_RESOLUTION_UNIT_TAG, 2), "unknown")
    return properties


def _get_pixel_mode(page: Any) -> PixelMode | None:
    if page.photometric not in _COLOR_PHOTOMETRICS:
        return "L" if page.photometric == _MIN_IS_BLACK else None
    if page.samplesperpixel == 3:
        return "RGB"
    return "RGBa" if _ASSOCIATED_ALPHA in page.extrasamples else "RGBA"


def _compute_quickhash(opened: OpenedSource, ranges: Array, tags: Properties) -> str:
    """Return OpenSlide's SHA-256 of the smallest level's compressed data and of the text tags."""
    digest = hashlib.sha256()
    with open_as_file(opened) as file:
        for offset, size in ranges.tolist():
            file.seek(min(offset, 2**62))
            digest.update(file.read(size))
    for key in (f"tiff.{name}" for name in _TEXT_TAGS):
        digest.update(f"{key}\0{tags.get(key, '')}\0".encode())
    return digest.hexdigest()


def _find_page_tiles(opened: OpenedSource, page_index: int) -> Container:
    with open_tiff(opened) as tiff:
        page = tiff.pages[page_index].aspage()
        codings: dict[Coding, int] = {}
        level = tiff_reader.make_level([page], 1, 1, codings)
        is_planar = page.shaped[0] > 1
        return TileMap([level], list(codings), page.samplesperpixel, get_sample_dtype(page), planar=is_planar), [opened]


def get_pages(tiff: Any) -> list[Any]:
    return [page.aspage() for page in tiff.pages]


class TiffSlide(SlideMetadata):
    """A generic tiled TIFF file. A dialect overrides `matches` and the methods in which it differs."""

    vendor = "generic-tiff"
    has_slide_series = True
    """Whether a series after the first is a slide of its own, rather than an associated image."""

    def __init__(self, opened: OpenedSource) -> None:
        super().__init__()
        self.opened = opened
        self.tags: Properties = {}
        """The `tiff.*` properties of the full-resolution page."""
        self.extra_properties: Properties = {}
        """Other properties that were read while the file was open."""
        self.page_images: dict[str, AssociatedImage] = {}

    @staticmethod
    def matches(tiff: Any) -> bool:
        return True

    def make_tile_map(self, tiff: Any, series: int | None) -> tuple[TileMap, Any]:
        """Return the tile index and its full-resolution page."""
        return tiff_reader.make_tile_map(tiff, series), select_series(tiff, series).keyframe

    def inspect(self, tiff: Any, page: Any, tile_map: TileMap) -> None:
        """Retain what the lazy methods need from the open file. `page` is the full-resolution page."""
        base = tile_map.levels[0]
        if not base.ranges[:, 1].all() and base.ranges[:, 1].any():
            tiles = expand_grids(base).tiles
            boxes, size = get_boxes(tiles[tiles["range_count"] > 0]), [base.width, base.height]
            bounds = [*boxes[:2].min(1).tolist(), *np.minimum(boxes[2:].max(1), size).tolist()]
            if bounds != [0, 0, *size]:
                self.extra_properties |= make_rectangle_properties("bounds-", *bounds)

    def get_hashed_ranges(self, tiff: Any, tile_map: TileMap) -> Array:
        """Return the ranges of OpenSlide's smallest level. It reads neither SubIFDs nor further frames."""
        ranges = tile_map.levels[0 if tiff.pages.first.subifds else -1].ranges
        return ranges[: len(ranges) // tile_map.frames]

    def read_properties(self) -> Properties:
        return self.get_tag_properties() | self.get_resolution_properties()

    def find_associated_images(self) -> dict[str, AssociatedImage]:
        return self.page_images

    def read(self, tiff: Any, series: int | None) -> TileMap:
        """Return the tile index of `series`, with this metadata."""
        tile_map, page = self.make_tile_map(tiff, series)
        self.tags = _read_tag_properties(page)
        self.inspect(tiff, page, tile_map)
        ranges = self.get_hashed_ranges(tiff, tile_map)
        if ranges[:, 1].sum(dtype=np.float64) <= _MAX_QUICKHASH_BYTES:
            self.compute_quickhash = functools.partial(_compute_quickhash, self.opened, ranges, self.tags)
        return self.attach(tile_map, _get_pixel_mode(page), has_background=NODATA_TAG in page.tags)

    def add_page_image(self, name: str, page: Any, icc: bytes | None = None) -> None:
        load = functools.partial(_find_page_tiles, self.opened, page.index)
        self.page_images.setdefault(name, AssociatedImage(load, icc))

    def get_tag_properties(self, has_description: bool = True) -> Properties:
        properties = self.tags | self.extra_properties
        if DESCRIPTION in properties and has_description:
            properties["openslide.comment"] = properties[DESCRIPTION]
        else:
            properties.pop(DESCRIPTION, None)
        return properties

    def get_resolution_properties(self) -> Properties:
        unit = _MICROMETERS_PER_UNIT.get(self.tags["tiff.ResolutionUnit"])
        x, y = (float(self.tags.get(f"tiff.{axis}Resolution", 0)) for axis in "XY")
        return make_number_properties({MPP_X: unit / x, MPP_Y: unit / y}) if unit and x and y else {}
