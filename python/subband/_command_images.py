"""The images that `subband decode` writes for one opened file."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from ._arrays import Array
from ._decoder import Backend
from ._errors import DecodeWarning, Error, InvalidArgumentError
from ._image_file import ImageFile
from ._info import Channel, Info, compute_reduced_size
from ._items import Item
from ._standalone_file import StandaloneImageFile
from ._thumbnails import select_thumbnail_level

_ASSOCIATED_IMAGE_BYTES = 8 << 20


class Settings(NamedTuple):
    """The options of the command line."""

    inputs: list[str]
    backend: Backend
    threads: int | None
    limits: dict[str, int]
    region: list[int] | None
    level: int
    reduce: int
    frame: int | Literal["all"] | None
    thumbnail: list[int] | None
    associated: str | None
    needs_georeference: bool
    options: dict[str, Any]
    """Keyword arguments of `ImageFile.read`."""


class Result(NamedTuple):
    """One output image."""

    info: Info
    """The file's headers, with the size and the dtype of the result."""
    read_strips: Callable[[], Iterable[Array]]
    geojp2: bytes | None = None


def _make_associated_result(file: ImageFile, name: str) -> Result:
    if file._slide is None or name not in file.associated_images:
        available_names = ", ".join(file.associated_images) or "none"
        raise InvalidArgumentError(f"--associated is {name!r}, but the file's associated images are: {available_names}")
    image = file.associated_images[name]
    channels = image.shape[2] if image.ndim == 3 else 1
    bits, is_signed = 8 * image.itemsize, image.dtype.kind == "i"
    info = dataclasses.replace(
        file.info,
        width=image.shape[1],
        height=image.shape[0],
        channels=channels,
        dtype=image.dtype,
        channel_info=tuple(Channel(bits, is_signed, "straight" if index == 3 else None) for index in range(channels)),
        color="rgb" if channels >= 3 else "gray",
        icc=file._slide.associated_images[name].icc,
    )
    return Result(info, lambda: [image])


def _make_thumbnail_result(file: ImageFile, bounds: list[int], settings: Settings) -> Result:
    image = file.get_thumbnail((bounds[0], bounds[1]))
    height, width = image.shape[:2]
    info = dataclasses.replace(file.info, width=width, height=height)
    settings = settings._replace(level=select_thumbnail_level(file, (bounds[0], bounds[1])))
    return Result(info, lambda: [image], _find_geojp2_box(file, settings, (width, height)))


def _compute_result_size(file: ImageFile, settings: Settings) -> tuple[int, int]:
    """Return the size of the decoded rectangle, before `--size`."""
    is_standalone, reduce = isinstance(file, StandaloneImageFile), settings.reduce
    if is_standalone:
        rect, origin = settings.region or (0, 0, file.info.width, file.info.height), file.info.origin
        reduce += settings.level
    else:
        rect, origin = file._get_native().locate((None, settings.region, settings.level, None, "auto", False)), (0, 0)
    width, height = (compute_reduced_size(origin[axis] + rect[axis], rect[2 + axis], reduce) for axis in (0, 1))
    if min(width, height) < 1:
        raise InvalidArgumentError(f"region {tuple(rect)} is empty at reduce={reduce}")
    return width, height


def _find_geojp2_box(file: ImageFile, settings: Settings, size: tuple[int, int]) -> bytes | None:
    if not settings.needs_georeference:
        return None
    try:
        if isinstance(file, StandaloneImageFile):
            grid = file._get_pixel_grid(settings.region, settings.level + settings.reduce, size)
        elif settings.reduce:
            # The pixels of reduced tiles start at multiples of `step`.
            step, (width, height) = 1 << settings.reduce, _compute_result_size(file, settings)
            x, y = (start + -start % step for start in (settings.region or (0, 0))[:2])
            grid = x, y, step * width / size[0], step * height / size[1]
        else:
            grid = file._get_pixel_grid(settings.region, settings.level, size)
        return file._get_geojp2_box(grid)
    except Error as error:
        warnings.warn(f"the output is not georeferenced: {error}", DecodeWarning, stacklevel=1)
        return None


def _select_frames(file: ImageFile, frame: int | Literal["all"] | None) -> Iterable[int]:
    if frame is None and file.frames > 1:
        raise InvalidArgumentError(f"the file has {file.frames} frames: pass --frame N or --frame all")
    return range(file.frames) if frame == "all" else [file._validate_frame(frame)]


def _read_strips(file: ImageFile, settings: Settings, frame: int) -> Iterable[Array]:
    region, level, options = settings.region, settings.level, settings.options
    if isinstance(file, StandaloneImageFile):
        level += settings.reduce
    elif settings.reduce:
        return [file._get_decoder("cpu").decode(Item(file, region, settings.reduce, frame=frame, **options))]
    if options["size"] is not None:
        return [file.read(region, level, frame=frame, **options)]
    return file.strips(region, level, frame=frame, **options)


def estimate_result_bytes(file: ImageFile, settings: Settings) -> tuple[int, int]:
    """Return the approximate total size of the output images, and their number. It decodes nothing."""
    if settings.associated is not None:
        return _ASSOCIATED_IMAGE_BYTES, 1
    if settings.thumbnail is not None:
        pixel_count = min(math.prod(settings.thumbnail), file.info.width * file.info.height)
        return pixel_count * file.info.channels * file.dtype.itemsize, 1
    results = plan_results(file, settings)
    return sum(math.prod(result.info.shape) * result.info.dtype.itemsize for result in results), len(results)


def plan_results(file: ImageFile, settings: Settings) -> list[Result]:
    """Describe each output image. Only a thumbnail or an associated image is decoded here."""
    if settings.associated is not None:
        return [_make_associated_result(file, settings.associated)]
    if settings.thumbnail is not None:
        return [_make_thumbnail_result(file, settings.thumbnail, settings)]
    frames, options = _select_frames(file, settings.frame), settings.options
    decoded_size = _compute_result_size(file, settings)
    width, height = options["size"] or decoded_size
    dtype = np.dtype(np.float32) if options["rescale"] or options["window"] else file.dtype
    info = dataclasses.replace(file.info, width=width, height=height, dtype=dtype)
    geojp2 = _find_geojp2_box(file, settings, (width, height))
    return [Result(info, functools.partial(_read_strips, file, settings, frame), geojp2) for frame in frames]
