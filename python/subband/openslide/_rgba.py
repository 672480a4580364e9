"""Converts decoded pixels to the RGBA images that OpenSlide renders with cairo."""

import numpy as np
from PIL import Image

from subband._arrays import Array


def reduce_to_8_bits(pixels: Array, bits: int) -> Array:
    """Return the high 8 of the `bits` significant bits of each sample."""
    return pixels if pixels.dtype == np.uint8 else (pixels >> max(bits - 8, 0)).astype(np.uint8)


def _blend(first: Array, second: Array, weight: float) -> Array:
    result: Array = np.subtract(second, first, dtype=np.float32)
    result *= weight
    result += first
    return result


def interpolate(pixels: Array, x_weight: float, y_weight: float) -> Array:
    """Shift `pixels` by a fraction of a pixel. The result is one pixel shorter on each axis whose weight is not 0.

    A weight is that of the next column or row. At least one is not 0.
    """
    if x_weight:
        pixels = _blend(pixels[:, :-1], pixels[:, 1:], x_weight)
    if y_weight:
        pixels = _blend(pixels[:-1], pixels[1:], y_weight)
    # cairo quantizes by dividing the range from 0 to 255 into 256 equal intervals.
    pixels *= 256 / 255
    return np.minimum(pixels, 255, out=pixels).astype(np.uint8)


def make_rgba_image(pixels: Array, alpha: Array | None) -> Image.Image:
    """Return gray or RGB `pixels`, which are premultiplied by `alpha`, as an image that is not premultiplied."""
    image = Image.fromarray(pixels) if pixels.shape[2] == 3 else Image.fromarray(pixels[..., 0]).convert("RGB")
    if alpha is None:
        image.putalpha(255)
        return image
    return Image.merge("RGBa", (*image.split(), Image.fromarray(alpha))).convert("RGBA")
