"""`SlideMetadata`: what a slide declares beside its tiles, under OpenSlide's property names."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from subband._arrays import Array
from subband._containers.pyramid import Size
from subband._containers.sources import OpenedSource
from subband._containers.tile_map import Level, TileMap

Container: TypeAlias = tuple[TileMap, list[OpenedSource]]
Properties: TypeAlias = dict[str, str]
PixelMode: TypeAlias = Literal["L", "RGB", "RGBA", "RGBa"]
"""Pillow's name of the channels. "RGBa" is premultiplied."""
_Value = TypeVar("_Value")

MPP_X = "openslide.mpp-x"
MPP_Y = "openslide.mpp-y"
OBJECTIVE_POWER = "openslide.objective-power"
BARCODE = "openslide.barcode"
BACKGROUND_COLOR = "openslide.background-color"
QUICKHASH = "openslide.quickhash-1"

_WHITE = 255


class LazyMapping(Mapping[str, _Value]):
    """A read-only mapping that calls a value on each access if it is callable."""

    def __init__(self, entries: Mapping[str, _Value | Callable[[], _Value]]) -> None:
        self._entries = entries

    def __getitem__(self, key: str) -> _Value:
        value = self._entries[key]
        return value() if callable(value) else value

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        entries = (f"{key!r}: {'...' if callable(value) else repr(value)}" for key, value in self._entries.items())
        return "{" + ", ".join(entries) + "}"


class AssociatedImage(NamedTuple):
    """A label, a macro photograph or a thumbnail."""

    load: Callable[[], Container | bytes | str | Array]
    """Returns its tile index, a source for `subband.open`, or its pixels."""
    icc: bytes | None = None


class SlideLevel(NamedTuple):
    """One level in OpenSlide's coordinate system."""

    size: Size
    downsample: float
    tile_size: Size | None
    origin: tuple[int, int] = (0, 0)
    """The position of the first pixel of subband's level."""


class SlideMetadata:
    """The base class of the vendors. An instance is picklable, and parses its metadata on first access."""

    vendor: str
    primary_frame = 0
    """The index of the frame that OpenSlide and `get_thumbnail` read."""
    pixel_mode: PixelMode | None = "RGB"
    """None if the samples are not displayable as they are, such as fluorescence channels or palette indices."""
    is_pixel_aligned = False
    """Whether OpenSlide truncates a region's position in a level, instead of interpolating."""

    def __init__(self) -> None:
        self.levels: list[SlideLevel] = []
        self.compute_quickhash: Callable[[], str] | None = None

    def read_properties(self) -> Properties:
        """Return the vendor's properties, and the standard ones that derive from them."""
        raise NotImplementedError

    def find_associated_images(self) -> dict[str, AssociatedImage]:
        raise NotImplementedError

    @functools.cached_property
    def properties(self) -> Properties:
        return self.read_properties()

    @functools.cached_property
    def associated_images(self) -> dict[str, AssociatedImage]:
        return dict(sorted(self.find_associated_images().items()))

    def get_mpp(self) -> tuple[float, float] | None:
        x, y = (parse_positive_number(self.properties.get(key)) for key in (MPP_X, MPP_Y))
        return (x, y) if x and y else None

    def attach(self, tile_map: TileMap, pixel_mode: PixelMode | None, has_background: bool = False) -> TileMap:
        """Return `tile_map` with this metadata. 8-bit RGB gets a white background, unless it `has_background`."""
        self.levels = self.levels or make_slide_levels(tile_map.levels)
        has_mode = len(pixel_mode or "") == tile_map.channels and tile_map.dtype.name in ("uint8", "uint16")
        self.pixel_mode = pixel_mode if has_mode else None
        is_white = self.pixel_mode == "RGB" and tile_map.dtype == np.uint8 and not has_background
        return tile_map._replace(slide=self, background=_WHITE if is_white else tile_map.background)


def compute_mean_downsample(full_size: Size, size: Size) -> float:
    """Return OpenSlide's downsample for a format that declares none."""
    return (full_size[1] / size[1] + full_size[0] / size[0]) / 2


def make_slide_levels(levels: list[Level], has_exact_downsamples: bool = False) -> list[SlideLevel]:
    """Convert `levels`. The size ratio replaces a downsample as in OpenSlide, unless padding distorts it."""
    full_size, results = (int(levels[0].width), int(levels[0].height)), []
    for level in levels:
        size, downsample = (int(level.width), int(level.height)), float(level.downsample)
        is_padded = downsample and any(a > b / downsample * 1.001 + 2 for a, b in zip(size, full_size, strict=True))
        if not (has_exact_downsamples or is_padded):
            downsample = compute_mean_downsample(full_size, size)
        tile_size = (int(level.tiles["width"][0]), int(level.tiles["height"][0])) if len(level.tiles) else None
        results.append(SlideLevel(size, downsample, tile_size))
    return results


def parse_number(text: object) -> float | None:
    """Return None unless `text` is a finite number. Scanners in some locales write a decimal comma."""
    try:
        value = float(str(text).replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def parse_positive_number(text: object) -> float | None:
    value = parse_number(text)
    return value if value and value > 0 else None


def format_number(value: float) -> str:
    return f"{value:.17g}"


def make_number_properties(values: Mapping[str, object], scale: float = 1) -> Properties:
    """Return `values` times `scale` in canonical form. Those that are not numbers are omitted."""
    numbers = ((key, parse_number(value)) for key, value in values.items())
    return {key: format_number(number * scale) for key, number in numbers if number is not None}


def make_rectangle_properties(prefix: str, left: int, top: int, right: int, bottom: int) -> Properties:
    values = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    return {f"openslide.{prefix}{name}": str(value) for name, value in values.items()}
