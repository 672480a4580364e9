"""`DeepZoomGenerator`: serves a slide as the tiles of a Deep Zoom image, with openslide-python's geometry."""

import math
from typing import Any
from xml.etree import ElementTree

from PIL import Image

from subband._containers.pyramid import Size

from ._abstract import read_opaque_region

_NAMESPACE = "http://schemas.microsoft.com/deepzoom/2008"


def _make_pair(values: Any) -> Size:
    first, second = values
    return first, second


class DeepZoomGenerator:
    """Deep Zoom level 0 is one pixel, and each further level doubles the size, up to the slide's.

    Args:
        osr: The slide.
        tile_size: The width and height of a tile without its overlap.
        overlap: The number of pixels that are added to each interior edge of a tile.
        limit_bounds: Whether to crop the slide to its `openslide.bounds-*` properties.
    """

    def __init__(self, osr: Any, tile_size: int = 254, overlap: int = 1, limit_bounds: bool = False) -> None:
        self._slide, self._tile_size, self._overlap, self._limit_bounds = osr, tile_size, overlap, limit_bounds
        properties, (width, height) = osr.properties if limit_bounds else {}, osr.dimensions
        self._origin = [int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
        x_scale = int(properties.get("openslide.bounds-width", width)) / width
        y_scale = int(properties.get("openslide.bounds-height", height)) / height
        self._slide_sizes = [(math.ceil(w * x_scale), math.ceil(h * y_scale)) for w, h in osr.level_dimensions]
        width, height = self._slide_sizes[0]
        reductions = range((max(width, height) - 1).bit_length(), -1, -1)
        self._sizes = tuple((-(-width >> reduction), -(-height >> reduction)) for reduction in reductions)

    def __repr__(self) -> str:
        options = f"tile_size={self._tile_size!r}, overlap={self._overlap!r}, limit_bounds={self._limit_bounds!r}"
        return f"{type(self).__name__}({self._slide!r}, {options})"

    @property
    def level_count(self) -> int:
        return len(self._sizes)

    @property
    def level_dimensions(self) -> tuple[Size, ...]:
        """The (width, height) of each Deep Zoom level, in pixels."""
        return self._sizes

    @property
    def level_tiles(self) -> tuple[Size, ...]:
        """The number of (columns, rows) of each Deep Zoom level."""
        return tuple(_make_pair(-(-length // self._tile_size) for length in size) for size in self._sizes)

    @property
    def tile_count(self) -> int:
        return sum(columns * rows for columns, rows in self.level_tiles)

    def get_tile(self, level: int, address: tuple[int, int]) -> Image.Image:
        """Return the tile at the (column, row) `address` as RGB."""
        location, slide_level, size = self.get_tile_coordinates(level, address)
        return read_opaque_region(self._slide, location, slide_level, size, self.get_tile_dimensions(level, address))

    def get_tile_coordinates(self, level: int, address: tuple[int, int]) -> tuple[tuple[int, int], int, Size]:
        """Return the arguments of `read_region` for a tile."""
        spans, downsample = self._get_spans(level, address), 2 ** (self.level_count - 1 - level)
        slide_level = self._slide.get_best_level_for_downsample(downsample)
        slide_downsample = self._slide.level_downsamples[slide_level]
        scale, location, size = downsample / slide_downsample, [], []
        for (start, length), origin, limit in zip(spans, self._origin, self._slide_sizes[slide_level], strict=True):
            location.append(int(slide_downsample * (scale * start) + origin))
            size.append(min(math.ceil(scale * length), limit - math.ceil(scale * start)))
        return _make_pair(location), slide_level, _make_pair(size)

    def get_tile_dimensions(self, level: int, address: tuple[int, int]) -> Size:
        """Return the (width, height) of a tile, including its overlap."""
        return _make_pair(length for _, length in self._get_spans(level, address))

    def get_dzi(self, format: str) -> str:
        """Return the XML of the `.dzi` file. `format` is the suffix of the tiles, such as "jpeg"."""
        attributes = {"TileSize": str(self._tile_size), "Overlap": str(self._overlap), "Format": format}
        image = ElementTree.Element("Image", attributes, xmlns=_NAMESPACE)
        ElementTree.SubElement(image, "Size", Width=str(self._sizes[-1][0]), Height=str(self._sizes[-1][1]))
        return ElementTree.tostring(image, encoding="unicode")

    def _get_spans(self, level: int, address: tuple[int, int]) -> list[tuple[int, int]]:
        """Return a tile's (start, length) on each axis, in pixels of the Deep Zoom level."""
        if not 0 <= level < self.level_count:
            raise ValueError(f"level is {level}, but there are {self.level_count} Deep Zoom levels")
        spans = []
        for index, limit in zip(address, self._sizes[level], strict=True):
            start, end = index * self._tile_size, (index + 1) * self._tile_size
            if not 0 <= start < limit:
                raise ValueError(f"address is {address}, but level {level} has {self.level_tiles[level]} tiles")
            start, end = start - self._overlap if index else 0, end + self._overlap if end < limit else limit
            spans.append((start, end - start))
        return spans
