"""Reduces a whole image to a thumbnail, from the level and to the size that OpenSlide selects."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import Array
from ._containers.pyramid import Size
from ._options import parse_size
from ._thumbnail_filters import reduce_blocks, resample_lanczos

if TYPE_CHECKING:
    from ._image_file import ImageFile

# A larger level is reduced in horizontal strips of this size, so that an image without a pyramid fits in memory.
_MAX_STRIP_BYTES = 256 << 20
# As in `Image.thumbnail`, a box filter first reduces the image to at least this multiple of the output size.
_REDUCING_GAP = 2


def find_best_level(downsamples: Sequence[float], downsample: float) -> int:
    """Return the index of the coarsest level whose downsample is at most `downsample`, or 0."""
    return max(sum(level_downsample <= downsample for level_downsample in downsamples) - 1, 0)


def _fit_size(size: Size, bounds: Size) -> Size:
    """Return the size within `bounds` whose aspect ratio is nearest to that of `size`, as `Image.thumbnail` does."""
    if size[0] <= bounds[0] and size[1] <= bounds[1]:
        return size
    aspect, (width, height) = size[0] / size[1], bounds
    exact_size = (height * aspect, height) if width / height >= aspect else (width, width / aspect)
    candidates = [tuple(max(rounding(length), 1) for length in exact_size) for rounding in (math.floor, math.ceil)]
    width, height = min(candidates, key=lambda candidate: abs(aspect - candidate[0] / candidate[1]))
    return width, height


def select_thumbnail_level(file: "ImageFile", bounds: Size) -> int:
    full_height, full_width = file._level_sizes[0]
    downsamples = [level.downsample for level in file._slide.levels] if file._slide else file.downsamples
    return find_best_level(downsamples, max(full_width / bounds[0], full_height / bounds[1]))


def read_thumbnail(file: "ImageFile", size: Any) -> Array:
    bounds, slide = parse_size(size), file._slide
    full_height, full_width = file._level_sizes[0]
    level = select_thumbnail_level(file, bounds)
    height, width = file._level_sizes[level]
    # Exclude the padding of a level that consists of whole tiles.
    width, height = (
        max(int(full_length / file.downsamples[level]), 1)
        if length > full_length / file.downsamples[level] + 2
        else length
        for length, full_length in ((width, full_width), (height, full_height))
    )
    output_width, output_height = _fit_size((width, height), bounds)
    frame = slide.primary_frame if slide else 0
    factors = [max(int(ratio / _REDUCING_GAP), 1) for ratio in (width / output_width, height / output_height)]
    if file.dtype == np.uint8 and max(factors) > 1:
        strip_height = max(_MAX_STRIP_BYTES // (width * file.info.channels * factors[1]), 1) * factors[1]
        regions = [(0, top, width, min(strip_height, height - top)) for top in range(0, height, strip_height)]
        image = np.concatenate(
            [reduce_blocks(file._read_level_region(region, level, frame), *factors) for region in regions]
        )
        return resample_lanczos(image, (width / factors[0], height / factors[1]), (output_width, output_height))
    level_bytes = width * height * file.info.channels * file.dtype.itemsize
    strip_count = min(-(-level_bytes // _MAX_STRIP_BYTES), output_height)
    strips = []
    for first, end in itertools.pairwise(output_height * index // strip_count for index in range(strip_count + 1)):
        top, bottom = (round(row * height / output_height) for row in (first, end))
        region = 0, top, width, bottom - top
        strips.append(
            file._read_level_region(region, level, frame, size=(output_width, end - first), resample="lanczos")
        )
    return np.concatenate(strips)
