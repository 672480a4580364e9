"""`SlideMixin`: the members of `ImageFile` that describe a slide."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ._arrays import Array
from ._containers.vendors.metadata import (
    OBJECTIVE_POWER,
    QUICKHASH,
    AssociatedImage,
    LazyMapping,
    SlideMetadata,
    format_number,
    parse_positive_number,
)
from ._errors import InvalidArgumentError
from ._thumbnails import read_thumbnail

if TYPE_CHECKING:
    from ._image_file import ImageFile


def normalize_mpp(mpp: Any) -> tuple[float, float] | None:
    """Validate the `mpp` argument of `open`, and return it as (x, y)."""
    if mpp is None:
        return None
    values = tuple(mpp) if np.iterable(mpp) else (mpp, mpp)
    if len(values) != 2 or not all(isinstance(value, numbers.Real) and 0 < float(value) < math.inf for value in values):
        raise InvalidArgumentError(f"mpp must be a positive number or an (x, y) pair of them, not {mpp!r}")
    return float(values[0]), float(values[1])


def _make_level_properties(slide: SlideMetadata) -> dict[str, str]:
    properties = {"openslide.vendor": slide.vendor, "openslide.level-count": str(len(slide.levels))}
    for index, level in enumerate(slide.levels):
        values: dict[str, float] = {"width": level.size[0], "height": level.size[1], "downsample": level.downsample}
        if level.tile_size:
            values |= {"tile-width": level.tile_size[0], "tile-height": level.tile_size[1]}
        properties |= {f"openslide.level[{index}].{name}": format_number(value) for name, value in values.items()}
    return properties


def _open_associated_image(image: AssociatedImage, decoder_settings: tuple[Any, ...]) -> "ImageFile | Array":
    from ._open import open
    from ._tiled_file import TiledImageFile

    content, (backend, threads, limits) = image.load(), decoder_settings
    if isinstance(content, np.ndarray):
        return content
    if isinstance(content, tuple):
        return TiledImageFile(*content, backend, threads, limits)
    return open(content, backend=backend, threads=threads, limits=limits)


def _format_image_length(image: AssociatedImage, decoder_settings: tuple[Any, ...], axis: int) -> str:
    content = _open_associated_image(image, decoder_settings)
    return str(content.shape[axis] if isinstance(content, np.ndarray) else content._level_sizes[0][axis])


class SlideMixin:
    """An image that is not a slide has None or an empty mapping for each property."""

    _slide: SlideMetadata | None = None
    _mpp: tuple[float, float] | None = None

    @property
    def vendor(self) -> str | None:
        """OpenSlide's name of the slide's format, such as "aperio"."""
        return self._slide.vendor if self._slide else None

    @property
    def mpp(self) -> tuple[float, float] | None:
        """The (x, y) size of a full-resolution pixel in micrometers: the `mpp` argument of `open`, or the file's."""
        return self._mpp or (self._slide.get_mpp() if self._slide else None)

    @property
    def objective_power(self) -> float | None:
        """The nominal magnification of the full-resolution level, such as 40."""
        return parse_positive_number(self._slide.properties.get(OBJECTIVE_POWER)) if self._slide else None

    @property
    def properties(self) -> Mapping[str, str]:
        """The vendor's metadata and the standard properties, under OpenSlide's names."""
        return LazyMapping(self._property_entries)

    @property
    def associated_images(self) -> Mapping[str, Array]:
        """Those of "label", "macro" and "thumbnail" that the slide has. Each access decodes the image."""
        names = self._slide.associated_images if self._slide else ()
        return LazyMapping({name: functools.partial(self._read_associated_image, name) for name in names})

    def get_thumbnail(self, size: int | tuple[int, int]) -> Array:
        """Return the whole image, reduced with the Lanczos filter to fit `size`, with its aspect ratio.

        Args:
            size: The maximum (width, height), or one number for both. A smaller image is not enlarged.

        Raises:
            InvalidArgumentError: `size` is not positive.
            Error: As for `read`.
        """
        return read_thumbnail(cast("ImageFile", self), size)

    def _require_mpp(self) -> tuple[float, float]:
        if (mpp := self.mpp) is None:
            raise InvalidArgumentError(
                "the image does not declare its micrometers per pixel: give them with subband.open(path, mpp=...)"
            )
        return mpp

    @functools.cached_property
    def _property_entries(self) -> dict[str, str | Callable[[], str]]:
        if (slide := self._slide) is None:
            return {}
        file = cast("ImageFile", self)
        entries: dict[str, str | Callable[[], str]] = {**_make_level_properties(slide)}
        if file.info.icc:
            entries["openslide.icc-size"] = str(len(file.info.icc))
        if slide.compute_quickhash:
            entries[QUICKHASH] = slide.compute_quickhash
        for name, image in slide.associated_images.items():
            for axis, key in enumerate(("height", "width")):
                format_length = functools.partial(_format_image_length, image, file._decoder_settings, axis)
                entries[f"openslide.associated.{name}.{key}"] = format_length
            if image.icc:
                entries[f"openslide.associated.{name}.icc-size"] = str(len(image.icc))
        return dict(sorted((entries | slide.properties).items()))

    def _read_associated_image(self, name: str) -> Array:
        file = cast("ImageFile", self)
        file._get_native()
        image = _open_associated_image(cast(SlideMetadata, self._slide).associated_images[name], file._decoder_settings)
        return image if isinstance(image, np.ndarray) else np.asarray(image.read(frame=0))
