"""`OpenSlide`: a slide that subband decodes, with OpenSlide's coordinate system and transparency."""

import contextlib
import functools
import math
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from subband._arrays import Array
from subband._containers.dicom.directory import find_tiles_with_siblings
from subband._containers.dispatch import find_tiles
from subband._containers.pyramid import Size
from subband._containers.sources import is_path, open_source
from subband._containers.vendors import set_background
from subband._containers.vendors.external import ExternalSlide
from subband._containers.vendors.metadata import Container, LazyMapping, SlideMetadata
from subband._errors import Error, InvalidArgumentError, IoError, UnsupportedError, emit_warnings
from subband._storage.resolve import get_display_name
from subband._tiled_file import TiledImageFile

from ._abstract import (
    AbstractSlide,
    OpenSlideCache,
    OpenSlideError,
    OpenSlideUnsupportedFormatError,
    add_profile,
    check_region_size,
)
from ._rgba import interpolate, make_rgba_image, reduce_to_8_bits


@contextlib.contextmanager
def _translate_errors(*unsupported_types: type[Error]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        is_unsupported = isinstance(error, unsupported_types)
        raise (OpenSlideUnsupportedFormatError if is_unsupported else OpenSlideError)(str(error)) from error


def _normalize_filename(filename: Any) -> Any:
    """Return a path as an absolute string. As in OpenSlide, it may be bytes: the content of a slide has a zero byte."""
    if is_path(filename) or (isinstance(filename, bytes) and b"\0" not in filename):
        with _translate_errors(UnsupportedError, InvalidArgumentError, IoError):
            return open_source(os.fsdecode(filename)).source
    return filename


def _find_slide(filename: Any) -> tuple[Container, SlideMetadata]:
    with _translate_errors(UnsupportedError, InvalidArgumentError, IoError):
        opened = open_source(filename)
        container = find_tiles_with_siblings(opened) or find_tiles(filename, opened, None)
    if container is None or (metadata := container[0].slide) is None:
        raise OpenSlideUnsupportedFormatError("the file is missing, or is not a tiled slide")
    if metadata.pixel_mode is None:
        raise OpenSlideUnsupportedFormatError("the slide's channels are neither gray nor RGB: use subband.open")
    return container, metadata


def _split_position(position: int, downsample: float, origin: int, is_pixel_aligned: bool) -> tuple[int, float]:
    """Return the stored pixel at or before the level 0 `position`, and the weight of the next pixel.

    `origin` is the position of the first stored pixel, in the level's pixels.
    """
    if position < 0:
        return math.trunc(position / downsample) - origin, 0
    if is_pixel_aligned:
        return math.trunc(position / downsample - origin), 0
    # cairo rounds a translation to 16 fractional bits.
    pixel, fraction = divmod(round(position / downsample * 2**16), 2**16)
    return pixel - origin, fraction / 2**16


class OpenSlide(AbstractSlide):
    """A slide. It is thread-safe and picklable, and remains usable after an error.

    Args:
        filename: A path, or any other source of `subband.open`. One file of a DICOM slide opens the whole slide.

    Raises:
        OpenSlideUnsupportedFormatError: The file is missing, or is not a slide.
        OpenSlideError: The slide is corrupt.
    """

    def __init__(self, filename: Any) -> None:
        self._filename = filename
        self._source = _normalize_filename(filename)
        container, self._metadata = _find_slide(self._source)
        emit_warnings(list(container[0].warnings), stacklevel=2)
        self._container: Container | None = container
        self._profile = container[0].icc
        self._files: dict[int, TiledImageFile] = {}
        self._get_file()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._source,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({get_display_name(self._filename) or self._filename!r})"

    @classmethod
    def detect_format(cls, filename: Any) -> str | None:
        """Return the slide's vendor, or None if the file does not open as a slide."""
        try:
            return _find_slide(_normalize_filename(filename))[1].vendor
        except OpenSlideError:
            return None

    def close(self) -> None:
        self._container, self._files = None, {}

    @functools.cached_property
    def level_dimensions(self) -> tuple[Size, ...]:
        return tuple(level.size for level in self._metadata.levels)

    @functools.cached_property
    def level_downsamples(self) -> tuple[float, ...]:
        return tuple(float(level.downsample) for level in self._metadata.levels)

    @property
    def properties(self) -> Mapping[str, str]:
        with _translate_errors():
            return self._get_file().properties

    @property
    def associated_images(self) -> Mapping[str, Image.Image]:
        with _translate_errors():
            names = self._get_file().associated_images
        return LazyMapping({name: functools.partial(self._read_associated_image, name) for name in names})

    def set_cache(self, cache: OpenSlideCache) -> None:
        if not hasattr(cache, "_capacity"):
            raise TypeError(f"cache must be an OpenSlideCache, not {cache!r}")
        tile_map, sources = self._get_container()
        self._container, self._files = (tile_map._replace(cache_bytes=cache._capacity), sources), {}

    def read_region(self, location: tuple[int, int], level: int, size: Size) -> Image.Image:
        (x, y), (width, height) = map(operator.index, location), map(operator.index, size)
        check_region_size((width, height))
        self._get_container()
        with _translate_errors():
            if isinstance(self._metadata, ExternalSlide):
                image = self._metadata.handle.read_region((x, y), level, (width, height))
            else:
                image = self._render_region(x, y, operator.index(level), width, height)
        return add_profile(image, self._profile)

    def _get_container(self) -> Container:
        if (container := self._container) is None:
            raise OpenSlideError("the slide is closed")
        return container

    def _get_file(self, background: int = 0) -> TiledImageFile:
        if (file := self._files.get(background)) is None:
            tile_map, sources = self._get_container()
            with _translate_errors():
                file = TiledImageFile(set_background(tile_map, background), sources, "auto", None, None)
            self._files[background] = file
        return file

    def _read_associated_image(self, name: str) -> Image.Image:
        with _translate_errors():
            pixels = self._get_file().associated_images[name]
        image = Image.fromarray(reduce_to_8_bits(pixels, 8 * pixels.itemsize)).convert("RGBA")
        return add_profile(image, self._metadata.associated_images[name].icc)

    def _render_region(self, x: int, y: int, level: int, width: int, height: int) -> Image.Image:
        metadata = self._metadata
        if not (0 <= level < len(metadata.levels) and width and height):
            return Image.new("RGBA", (width, height))
        (level_width, level_height), downsample, _, (origin_x, origin_y) = metadata.levels[level]
        x, x_weight = _split_position(x, downsample, origin_x, metadata.is_pixel_aligned)
        y, y_weight = _split_position(y, downsample, origin_y, metadata.is_pixel_aligned)
        # Interpolation needs one more column and row.
        source_width, source_height = width + bool(x_weight), height + bool(y_weight)
        stored_height, stored_width = self._get_file()._level_sizes[level]
        left, right = max(x, 0), min(x + source_width, stored_width, level_width - origin_x)
        top, bottom = max(y, 0), min(y + source_height, stored_height, level_height - origin_y)
        if left >= right or top >= bottom:
            return Image.new("RGBA", (width, height))
        pixels, alpha = self._read_pixels((left, top, right - left, bottom - top), level)
        if pixels.shape[:2] != (source_height, source_width):
            margins = [(top - y, y + source_height - bottom), (left - x, x + source_width - right)]
            alpha = np.pad(np.full(pixels.shape[:2], 255, np.uint8) if alpha is None else alpha, margins)
            pixels = np.pad(pixels, [*margins, (0, 0)])
        if x_weight or y_weight:
            pixels = interpolate(pixels, x_weight, y_weight)
            alpha = None if alpha is None else interpolate(alpha, x_weight, y_weight)
        return make_rgba_image(pixels, alpha)

    def _read_pixels(self, region: tuple[int, int, int, int], level: int) -> tuple[Array, Array | None]:
        """Return premultiplied gray or RGB pixels with a channel axis, and their alpha unless all are opaque."""
        file, metadata = self._get_file(), self._metadata
        stored = np.atleast_3d(file._read_level_region(region, level, metadata.primary_frame))
        pixels = reduce_to_8_bits(stored, file.info.channel_info[0].bits)
        if metadata.pixel_mode in ("RGBA", "RGBa"):
            if metadata.pixel_mode == "RGBA":
                pixels = np.asarray(Image.fromarray(pixels).convert("RGBa"))
            return pixels[..., :3], pixels[..., 3]
        if stored.min() or functools.reduce(np.bitwise_or, np.moveaxis(stored, 2, 0)).all():
            return pixels, None
        # A black pixel is either stored or missing, and only a missing one changes with the background.
        other = np.atleast_3d(self._get_file(255)._read_level_region(region, level, metadata.primary_frame))
        return pixels, (255 - (other[..., 0] - stored[..., 0])).astype(np.uint8)
