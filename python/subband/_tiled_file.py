"""The `ImageFile` of a container with a tile index."""

import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, SupportsIndex

import numpy as np

from . import _core
from ._containers.sources import OpenedSource
from ._containers.tile_map import (
    TILE_DTYPE,
    Level,
    TileMap,
    expand_grids,
    find_library_frames,
    get_library_compression,
    load_stored_ranges,
    normalize_tile_map,
    reduce_tiles,
)
from ._image_file import ImageFile, NativeItem
from ._info import make_info
from ._options import ItemOptions

_NO_TILES = np.empty(0, TILE_DTYPE)


class TiledImageFile(ImageFile):
    """An image that is composited from the tiles of a container."""

    def __init__(self, tile_map: TileMap, sources: Sequence[OpenedSource], *decoder_settings: Any) -> None:
        super().__init__(*decoder_settings)
        tile_map = normalize_tile_map(tile_map)
        self._sources = tuple(sources)
        self._native = _core.TiledImage(self._sources, tile_map, self._get_decoder("cpu")._native)
        # `_core` has copied the levels, so drop them here to halve the memory of the tile index.
        self._tile_map = tile_map._replace(levels=[])
        fields = self._native.info() | {"frames": tile_map.frames}
        self.info = make_info(fields | {"format": get_library_compression(tile_map) or fields["format"]})
        self._library_frames = find_library_frames(tile_map)
        self._level_headers = [level._replace(tiles=_NO_TILES, ranges=_NO_TILES) for level in tile_map.levels]
        self.frames, self._slide = tile_map.frames, tile_map.slide
        self._geotiff_tags = tile_map.geotiff_tags or {}
        self._level_sizes = [(int(level.height), int(level.width)) for level in tile_map.levels]
        downsamples = map(self._native.downsample, range(len(tile_map.levels)))
        self.downsamples = [int(downsample) if downsample.is_integer() else downsample for downsample in downsamples]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the tile index itself if `open` did not create this image, since no container can be reparsed."""
        if self._open_call is not None:
            return super().__reduce__()
        tile_map = self._tile_map._replace(levels=list(map(self._copy_level, range(len(self._level_sizes)))))
        return TiledImageFile, (tile_map, self._sources, *self._decoder_settings)

    def _copy_level(self, index: int) -> Level:
        """Return a read-only copy of level `index`, as the container's reader has made it."""
        tiles, ranges = self._get_native().get_level(index)
        return self._level_headers[index]._replace(
            tiles=np.frombuffer(tiles, TILE_DTYPE),
            ranges=np.frombuffer(ranges, np.uint64).reshape(-1, 2),
            downsample=float(self.downsamples[index]),
        )

    def _get_level(self, index: int) -> Level:
        """Return level `index` with one entry for each of its tiles. The arrays may be read-only."""
        level = self._copy_level(index)
        if level.reduce:
            return reduce_tiles(level, self._get_level(level.base_level))
        return expand_grids(load_stored_ranges(level, self._sources))

    def _get_libraries(self, level: int, frames: Collection[int]) -> tuple[str, ...]:
        return tuple(name for name, levels in self._library_frames.items() if not levels[level].isdisjoint(frames))

    def _make_items(self, regions: Sequence[Any], level: int, frame: int, options: ItemOptions) -> list[NativeItem]:
        level = self._validate_level(level)
        source = self._get_native().make_source(level, frame, level == 0)
        fields = self._resolve_value_transform(frame, options)
        return [(source, region, *fields) for region in regions]

    def _iterate_frame_items(self, frames: Sequence[int], region: Any, options: ItemOptions) -> Iterator[NativeItem]:
        """Yield the item of each of `frames` in level 0. Equal value transforms are resolved once."""
        make_source, transforms = self._get_native().make_source, self._tile_map.value_transforms
        assert transforms is not None
        fields_by_key: dict[bytes, tuple[Any, ...]] = {}
        for frame, key in zip(frames, transforms.get_keys(frames), strict=True):
            if key not in fields_by_key:
                fields_by_key[key] = region, *self._resolve_value_transform(frame, options)
            yield make_source(0, frame), *fields_by_key[key]

    def _make_level_items(self, rects: Sequence[Any], level: int, frame: int, options: ItemOptions) -> list[NativeItem]:
        source = self._get_native().make_source(level, frame, True, True)
        fields = self._resolve_value_transform(frame, options)
        return [(source, rect, *fields) for rect in rects]

    _make_strip_items = _make_level_items

    def _resolve_value_transform(self, frame: int, options: ItemOptions) -> tuple[Any, ...]:
        """Return `options` with the frame's own modality transform and window where they ask for those."""
        transforms = self._tile_map.value_transforms
        if transforms is None or (not options.rescale and options.window is None):
            return options
        return (*options[:-2], *(transforms.get(frame, options.rescale, options.window) or (None, None)))

    def _compute_strip_regions(
        self, region: Sequence[int] | None, level: int, strip_bytes: SupportsIndex
    ) -> Iterable[Any]:
        """Return rectangles in the level's pixels. They are aligned to tile rows, so that no tile is decoded twice."""
        x, top, width, height = self._get_native().locate((None, region, level, None, "auto", False))
        strip_height = max(
            operator.index(strip_bytes) // (width * self.frames * self.info.channels * self.dtype.itemsize), 1
        )
        if strip_height >= height:
            return [(x, top, width, height)]
        strip_height -= strip_height % self.info.tile_height if 0 < self.info.tile_height <= strip_height else 0
        boundaries = range(top - top % strip_height, top + height, strip_height)
        return [(x, max(y, top), width, min(y + strip_height, top + height) - max(y, top)) for y in boundaries]
