"""The `ImageFile` of a standalone image, such as a JP2 file."""

from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from . import _core
from ._containers.sources import OpenedSource
from ._containers.tile_map import Coding, Level, TileMap, make_tiles
from ._image_file import ImageFile, NativeItem
from ._info import compute_reduced_size, make_info
from ._options import ItemOptions
from ._tiled_file import TiledImageFile

_EDGE_COUNT = 4


class StandaloneImageFile(ImageFile):
    """A standalone image file. Its levels are the codec's resolution levels, each half the size of the previous."""

    _background: Any = 0
    _padded_image: TiledImageFile | None = None

    def __init__(self, opened_source: OpenedSource, *decoder_settings: Any) -> None:
        super().__init__(*decoder_settings)
        self._native = _core.ImageFile(*opened_source, self._get_decoder("cpu")._native)
        info = self.info = make_info(self._native.info())
        (x, y), levels = info.origin, range(info.levels + 1)
        self._level_sizes = [
            (compute_reduced_size(y, info.height, level), compute_reduced_size(x, info.width, level))
            for level in levels
        ]
        self.downsamples = [1 << level for level in levels]

    def close(self) -> None:
        super().close()
        self._padded_image = None

    def _make_items(self, regions: Sequence[Any], level: int, frame: int, options: ItemOptions) -> list[NativeItem]:
        source, fields = self._get_native().make_source(), (options.reduce or level, *options[1:])
        return [(source, region, *fields) for region in regions]

    def _make_level_items(self, rects: Sequence[Any], level: int, frame: int, options: ItemOptions) -> list[NativeItem]:
        (level_height, level_width), items = self._level_sizes[level], []
        source, fields = self._get_native().make_source(), (level, *options[1:])
        # The full-resolution position of the level's first pixel (T.800 B.5).
        left, top = (-origin % (1 << level) for origin in self.info.origin)
        for rect in rects:
            x, y, width, height = rect
            is_outside = [x < 0, y < 0, x + width > level_width, y + height > level_height]
            if any(is_outside):
                items += self._get_padded_image()._make_level_items([rect], level, is_outside.index(True), options)
                continue
            x, y = left + (x << level), top + (y << level)
            region = x, y, min(width << level, self.info.width - x), min(height << level, self.info.height - y)
            items.append((source, region, *fields))
        return items

    def _get_padded_image(self) -> TiledImageFile:
        """Return this image as a single tile, around which the compositor supplies the background.

        The compositor decodes the bounding box of what a batch needs from a tile. Each edge therefore has its own
        frame, so that patches at opposite edges do not decode all that lies between them.
        """
        if (image := self._padded_image) is None:
            info, no_ranges = self.info, np.zeros((0, 2), np.uint64)
            tiles = make_tiles(
                _EDGE_COUNT, width=info.width, height=info.height, frame=range(_EDGE_COUNT), first_range=0
            )
            levels = [Level(info.width, info.height, tiles, np.array([[0, 1]], np.uint64), 1)] + [
                Level(width, height, tiles[:0], no_ranges, 1 << level, reduce=level)
                for level, (height, width) in enumerate(self._level_sizes[1:], 1)
                if width and height
            ]
            tile_map = TileMap(levels, [Coding()], info.channels, info.dtype, _EDGE_COUNT, background=self._background)
            sources = [OpenedSource(self._get_native().make_source())]
            image = TiledImageFile(tile_map._replace(cache_bytes=0), sources, *self._decoder_settings)
            self._padded_image = image
        return image

    def _compute_strip_regions(
        self, region: Sequence[int] | None, level: int, strip_bytes: SupportsIndex
    ) -> Iterable[Any]:
        strips: list[Any] = self._get_native().strips((None, region, level, None, "auto", False), strip_bytes)
        return strips
