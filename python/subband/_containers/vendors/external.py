"""Reads slides whose tiles overlap or lie at fractional positions through OpenSlide.

Each level is a regular grid of tiles whose "stream" is its address, and whose decompressor calls OpenSlide. So the
compositor, the cache, resampling and device output are those of every other slide.
"""

import contextlib
import dataclasses
import functools
import os
import struct
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from subband._arrays import Array
from subband._containers.libraries import import_optional_package
from subband._containers.sources import OpenedSource, is_path
from subband._containers.tile_map import Coding, Level, RawLayout, TileMap, make_tiles
from subband._errors import InvalidDataError, IoError, LimitExceededError, UnsupportedError

from .metadata import BACKGROUND_COLOR, AssociatedImage, Container, Properties, SlideLevel, SlideMetadata

_TILE_SIZE = 256
_MAX_TILE_COUNT = 2**24
# The level, and the top left corner in full-resolution pixels.
_ADDRESS = struct.Struct("<3i")

_handles: "weakref.WeakSet[OpenSlideHandle]" = weakref.WeakSet()
_inherited_slides: list[Any] = []


class OpenSlideHandle:
    """An `openslide.OpenSlide` that is opened again after a fork, after unpickling and after an error."""

    def __init__(self, path: str, format_name: str) -> None:
        self.path, self.format_name = path, format_name
        self._slide: Any = None
        _handles.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenSlideHandle, (self.path, self.format_name)

    @contextlib.contextmanager
    def use(self) -> Iterator[Any]:
        """Yield the slide, and convert OpenSlide's exceptions to `subband.Error`."""
        openslide = import_optional_package("openslide", "openslide")
        try:
            if (slide := self._slide) is None:
                slide = self._slide = openslide.OpenSlide(self.path)
            yield slide
        except openslide.OpenSlideError as error:
            # After an error, every further call on the same object fails.
            self._slide = None
            if not os.access(self.path, os.R_OK):
                raise IoError(f"cannot open {self.path}") from error
            raise InvalidDataError(f"OpenSlide cannot read the {self.format_name} slide: {error}") from error

    def read_region(self, location: tuple[int, int], level: int, size: tuple[int, int]) -> Any:
        """Return an RGBA `PIL.Image`."""
        try:
            with self.use() as slide:
                return slide.read_region(location, level, size)
        except InvalidDataError:
            # The error may be another thread's, so confirm it with an object that no other thread uses.
            with OpenSlideHandle(self.path, self.format_name).use() as slide:
                return slide.read_region(location, level, size)

    def abandon_inherited_slide(self) -> None:
        """A forked child must not use or close its parent's slide, which has locks and may have a thread."""
        _inherited_slides.append(self._slide)
        self._slide = None


def _abandon_inherited_slides() -> None:
    for handle in _handles:
        handle.abandon_inherited_slide()


os.register_at_fork(after_in_child=_abandon_inherited_slides)


def composite_on_background(image: Any, color: tuple[int, ...]) -> Any:
    """Return the RGBA `PIL.Image` as RGB on a background of `color`."""
    result = import_optional_package("PIL.Image", "openslide").new("RGB", image.size, color)
    result.paste(image, None, image)
    return result


@dataclasses.dataclass(frozen=True)
class OpenSlideDecompressor:
    """The `Decompressor` of tiles whose streams are addresses."""

    handle: OpenSlideHandle
    background: tuple[int, ...]
    name: str = "openslide"
    library: str = "openslide"

    def decompress(self, stream: memoryview, out: memoryview, shape: tuple[int, int, int], raw: RawLayout, /) -> int:
        level, x, y = _ADDRESS.unpack(stream)
        region = self.handle.read_region((x, y), level, (shape[1], shape[0]))
        out[:] = composite_on_background(region, self.background).tobytes()
        return len(out)


def _read_associated_image(handle: OpenSlideHandle, name: str) -> Array:
    with handle.use() as slide:
        return np.array(slide.associated_images[name].convert("RGB"))


class ExternalSlide(SlideMetadata):
    """The metadata that OpenSlide reports."""

    def __init__(self, handle: OpenSlideHandle, slide: Any) -> None:
        super().__init__()
        self.handle, self.vendor = handle, slide.properties["openslide.vendor"]
        self.levels = [
            SlideLevel(size, downsample, None)
            for size, downsample in zip(slide.level_dimensions, slide.level_downsamples, strict=True)
        ]

    def read_properties(self) -> Properties:
        with self.handle.use() as slide:
            return dict(slide.properties)

    def find_associated_images(self) -> dict[str, AssociatedImage]:
        with self.handle.use() as slide:
            names = list(slide.associated_images)
        return {name: AssociatedImage(functools.partial(_read_associated_image, self.handle, name)) for name in names}


def _make_levels(levels: list[SlideLevel]) -> tuple[list[Level], bytes]:
    """Return the levels, and the table of addresses that their ranges refer to."""
    grids = [(-(-level.size[1] // _TILE_SIZE), -(-level.size[0] // _TILE_SIZE)) for level in levels]
    if (tile_count := sum(rows * columns for rows, columns in grids)) > _MAX_TILE_COUNT:
        raise LimitExceededError(f"the slide has {tile_count} tiles, but the limit is {_MAX_TILE_COUNT}")
    addresses, results, first = np.empty((tile_count, 3), "<i4"), [], 0
    for index, (level, (rows, columns)) in enumerate(zip(levels, grids, strict=True)):
        ranges = np.full((rows * columns, 2), _ADDRESS.size, np.uint64)
        ranges[:, 0] *= np.arange(first, first + len(ranges), dtype=np.uint64)
        grid = addresses[first : first + len(ranges)].reshape(rows, columns, 3)
        grid[..., 0] = index
        grid[..., 1] = np.rint(np.arange(columns) * _TILE_SIZE * level.downsample)
        grid[..., 2] = np.rint(np.arange(rows) * _TILE_SIZE * level.downsample)[:, None]
        tiles = make_tiles(1, width=_TILE_SIZE, height=_TILE_SIZE)
        results.append(Level(*level.size, tiles, ranges, level.downsample, is_grid=True))
        first += len(ranges)
    return results, addresses.tobytes()


def open_with_openslide(source: Any, format_name: str) -> Container:
    """Return the tile index of the slide at the path `source`. `format_name` is for messages."""
    if not is_path(source):
        raise UnsupportedError(f"OpenSlide reads {format_name} slides only from a local path")
    try:
        import_optional_package("openslide", "openslide")
    except UnsupportedError as error:
        raise UnsupportedError(f"{format_name} slides require OpenSlide: pip install 'subband[openslide]'") from error
    handle = OpenSlideHandle(source, format_name)
    with handle.use() as slide:
        metadata = ExternalSlide(handle, slide)
        background = tuple(bytes.fromhex(slide.properties.get(BACKGROUND_COLOR, "FFFFFF")))
        icc = slide.read_region((0, 0), 0, (0, 0)).info.get("icc_profile")
    levels, addresses = _make_levels(metadata.levels)
    coding = Coding(raw=RawLayout(8, color="rgb"), decompressor=OpenSlideDecompressor(handle, background))
    tile_map = TileMap(levels, [coding], 3, np.dtype(np.uint8), background=background, icc=icc, slide=metadata)
    return tile_map, [OpenedSource(addresses)]
