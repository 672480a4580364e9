"""`ImageSlide`: a Pillow image as a slide with one level."""

from collections.abc import Mapping
from typing import Any

from PIL import Image

from subband._containers.pyramid import Size

from ._abstract import AbstractSlide, OpenSlideError, add_profile, check_region_size


class ImageSlide(AbstractSlide):
    """`file` is a `PIL.Image.Image`, which `close` leaves open, or an argument of `PIL.Image.open`."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._image: Image.Image | None = file if isinstance(file, Image.Image) else Image.open(file)
        self._profile = self._get_image().info.get("icc_profile")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._file!r})"

    @classmethod
    def detect_format(cls, filename: Any) -> str | None:
        try:
            with Image.open(filename) as image:
                return image.format
        except OSError:
            return None

    def close(self) -> None:
        if self._image is not None and self._image is not self._file:
            self._image.close()
        self._image = None

    @property
    def level_dimensions(self) -> tuple[Size, ...]:
        return (self._get_image().size,)

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        return (1.0,)

    @property
    def properties(self) -> Mapping[str, str]:
        return {}

    @property
    def associated_images(self) -> Mapping[str, Image.Image]:
        return {}

    def read_region(self, location: tuple[int, int], level: int, size: Size) -> Image.Image:
        image, (x, y) = self._get_image(), location
        if level != 0:
            raise OpenSlideError(f"level is {level}, but the image has only level 0")
        check_region_size(size)
        region = Image.new("RGBA", size)
        box = max(x, 0), max(y, 0), min(x + size[0], image.width), min(y + size[1], image.height)
        if box[0] < box[2] and box[1] < box[3]:
            region.paste(image.crop(box), (box[0] - x, box[1] - y))
        return add_profile(region, self._profile)

    def _get_image(self) -> Image.Image:
        if self._image is None:
            raise ValueError("the slide is closed")
        return self._image
