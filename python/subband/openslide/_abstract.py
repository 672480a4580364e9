"""The constants, the exceptions and the base class of openslide-python's interface."""

import abc
import io
from collections.abc import Mapping
from typing import Any, TypeVar

from PIL import Image, ImageCms

from subband._containers.pyramid import Size
from subband._containers.vendors import metadata
from subband._thumbnails import find_best_level

PROPERTY_NAME_BACKGROUND_COLOR = metadata.BACKGROUND_COLOR
PROPERTY_NAME_BARCODE = metadata.BARCODE
PROPERTY_NAME_BOUNDS_HEIGHT = "openslide.bounds-height"
PROPERTY_NAME_BOUNDS_WIDTH = "openslide.bounds-width"
PROPERTY_NAME_BOUNDS_X = "openslide.bounds-x"
PROPERTY_NAME_BOUNDS_Y = "openslide.bounds-y"
PROPERTY_NAME_COMMENT = "openslide.comment"
PROPERTY_NAME_MPP_X = metadata.MPP_X
PROPERTY_NAME_MPP_Y = metadata.MPP_Y
PROPERTY_NAME_OBJECTIVE_POWER = metadata.OBJECTIVE_POWER
PROPERTY_NAME_QUICKHASH1 = metadata.QUICKHASH
PROPERTY_NAME_VENDOR = "openslide.vendor"

_Slide = TypeVar("_Slide")


class OpenSlideError(Exception):
    """A slide cannot be opened or read. `__cause__` is the `subband.Error`, if there is one."""


class OpenSlideUnsupportedFormatError(OpenSlideError):
    """The file is missing, or is not a slide."""


class OpenSlideVersionError(OpenSlideError):
    """Clients catch this exception. It is never raised."""


class OpenSlideCache:
    """The argument of `set_cache`. `capacity` bounds the cache of each slide separately, in bytes."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._capacity!r})"


def add_profile(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        image.info["icc_profile"] = profile
    return image


def check_region_size(size: Size) -> None:
    if min(size) < 0:
        raise OpenSlideError(f"size is {tuple(size)}, but the width and the height must not be negative")


def read_opaque_region(slide: Any, location: tuple[int, int], level: int, size: Size, bounds: Size) -> Image.Image:
    """Return a region of `slide` as RGB on its background color, reduced to fit `bounds`."""
    region = slide.read_region(location, level, size)
    image = Image.new("RGB", region.size, "#" + slide.properties.get(PROPERTY_NAME_BACKGROUND_COLOR, "ffffff"))
    image.paste(region, mask=region)
    image.thumbnail(bounds, Image.Resampling.LANCZOS)
    return add_profile(image, region.info.get("icc_profile"))


class AbstractSlide(abc.ABC):
    """A pyramid of images. Sizes are (width, height)."""

    _profile: bytes | None = None

    @classmethod
    @abc.abstractmethod
    def detect_format(cls, filename: Any) -> str | None:
        """Return the name of the file's format, or None if this class does not read it."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release the file."""

    @property
    @abc.abstractmethod
    def level_dimensions(self) -> tuple[Size, ...]:
        """The size of each level, largest first."""

    @property
    @abc.abstractmethod
    def level_downsamples(self) -> tuple[float, ...]:
        """The size of one pixel of each level, in pixels of level 0."""

    @property
    @abc.abstractmethod
    def properties(self) -> Mapping[str, str]:
        """The metadata, by name."""

    @property
    @abc.abstractmethod
    def associated_images(self) -> Mapping[str, Image.Image]:
        """The label, the macro image and the thumbnail, as RGBA."""

    @abc.abstractmethod
    def read_region(self, location: tuple[int, int], level: int, size: Size) -> Image.Image:
        """Return `size` pixels of `level` as RGBA. `location` is their top left corner, in pixels of level 0.

        Pixels that the slide does not store are transparent black.
        """

    @property
    def level_count(self) -> int:
        return len(self.level_dimensions)

    @property
    def dimensions(self) -> Size:
        return self.level_dimensions[0]

    @property
    def color_profile(self) -> ImageCms.ImageCmsProfile | None:
        return ImageCms.ImageCmsProfile(io.BytesIO(self._profile)) if self._profile else None

    def get_best_level_for_downsample(self, downsample: float) -> int:
        """Return the coarsest level whose downsample is at most `downsample`, or 0."""
        return find_best_level(self.level_downsamples, downsample)

    def get_thumbnail(self, size: Size) -> Image.Image:
        """Return the whole slide as RGB, reduced to fit `size`."""
        level = self.get_best_level_for_downsample(max(self.dimensions[0] / size[0], self.dimensions[1] / size[1]))
        return read_opaque_region(self, (0, 0), level, self.level_dimensions[level], size)

    def set_cache(self, cache: OpenSlideCache) -> None:  # noqa: B027
        """Set the capacity of the cache of decoded tiles, if the slide has tiles."""

    def __enter__(self: _Slide) -> _Slide:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
