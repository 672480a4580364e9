"""`PatchDataset`: the patches of a cohort of slides."""

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from subband._arrays import Array
from subband._batch import ItemError
from subband._containers.vendors.aperio_header import SlideHeader
from subband._decoder import Layout
from subband._errors import Error, InvalidArgumentError, prefix_errors
from subband._image_file import ImageFile
from subband._items import Resample, RescaleOption, Source, WindowOption
from subband._options import ItemOptions, parse_size
from subband._patches import PatchGeometry, compute_patch_geometry, compute_scale, scale_lengths
from subband._pictures import is_planar
from subband._slide import normalize_mpp
from subband._tensors import PerChannel

from .batch import BatchDataset, PatchBatch, decode_into_tensor, resolve_conversion
from .cohort import Cohort, get_header
from .grid import PatchGrid, PatchTable, SlideGrid, make_slide_grid

_MASK_THUMBNAIL_SIZE = 1024


def _collect_slides(slides: Any) -> list[Any]:
    """Return `slides` as a list. A single source may be iterable too."""
    if isinstance(slides, np.ndarray):
        return list(slides.ravel().tolist()) if slides.dtype.kind in "OTU" else [slides]
    is_source = isinstance(slides, str | ImageFile) or hasattr(slides, "read") or not isinstance(slides, Iterable)
    with contextlib.suppress(TypeError), memoryview(slides):
        is_source = True
    return [slides] if is_source else list(slides)


def _broadcast_to_slides(value: Any, slide_count: int, name: str) -> list[Any]:
    """Return one entry for each slide, from a scalar or a sequence."""
    values = list(value) if np.iterable(value) else [value] * slide_count
    if len(values) != slide_count:
        raise InvalidArgumentError(f"{name} has {len(values)} entries, but slides has {slide_count}")
    return values


def _broadcast_masks(mask: Any, slide_count: int) -> list[Any]:
    is_nested_list = isinstance(mask, list | tuple) and mask and np.ndim(mask[0]) == 1
    if is_nested_list or getattr(mask, "ndim", None) == 2:
        return [mask] * slide_count
    return _broadcast_to_slides(mask, slide_count, "mask")


def _select_frames(slide: SlideHeader, frame: Any) -> range:
    if frame is None:
        return range(slide.frames)
    if not 0 <= operator.index(frame) < slide.frames:
        raise InvalidArgumentError(f"frame is {frame}, but the slide has {slide.frames} frames")
    return range(frame, frame + 1)


def _check_corners(slide: SlideHeader, corners: Array, patch_size: tuple[int, int], allows_outside: bool) -> None:
    image_size = np.array([slide.width, slide.height])
    if allows_outside:
        is_invalid, relation = (corners + patch_size <= 0) | (corners >= image_size), "outside"
    else:
        is_invalid, relation = (corners < 0) | (corners + patch_size > image_size), "not inside"
    for corner in corners[is_invalid.any(1)]:
        size = patch_size[0] if patch_size[0] == patch_size[1] else patch_size
        raise InvalidArgumentError(
            f"the patch at {corner.tolist()} with a size of {size} full-resolution pixels "
            f"is {relation} the slide of {slide.width} x {slide.height}"
        )


def _assign_frames(table: PatchTable, row_indices: Array, slide: SlideHeader, frame: Any) -> None:
    if table.has_frames:
        frames = table.rows[row_indices, 3]
        for invalid_frame in frames[(frames < 0) | (frames >= slide.frames)]:
            _select_frames(slide, invalid_frame)
    elif len(selected_frames := _select_frames(slide, frame)) == 1:
        table.rows[row_indices, 3] = selected_frames[0]
    elif len(row_indices):
        raise InvalidArgumentError(
            f"the slide has {slide.frames} frames: pass frame=, or corners with rows of (slide, x, y, frame)"
        )


class PatchDataset(BatchDataset):
    """Patches of one or more slides. A sample is a tensor, or with `labels` a pair (tensor, label).

    Args:
        slides: A source for `subband.open` or an `ImageFile`, or an iterable of those.
        corners: The top left corner of each patch in full-resolution pixels, as rows of (slide, x, y), of
            (slide, x, y, frame), or of (x, y) for one slide. The default is a grid of complete patches.
        labels: A number or an array for each patch.
        size, mpp: As for `ImageFile.read_patches`.
        level: Instead of `mpp`, one pyramid level for all slides, or one for each. The default is 0.
        stride: The step of the grid in output pixels. The default is `size`.
        mask: Restricts the grid: a 2-D boolean array of any resolution that covers the slide, a function from a
            thumbnail to one, or a list with either, or None, for each slide.
        min_coverage: The fraction of a patch that `mask` must cover.
        transform: A function that is applied to the tensor of each patch.
        frame: One frame index for all slides, or one for each. With None, the grid covers all frames.
        layout, dtype, mean, std, resample, srgb, rescale, window: As for `ImageFile.read_patches`.
        options: Keyword arguments of `subband.open`, for the slides that are not yet open.

    Raises:
        InvalidArgumentError: An argument is invalid, a patch is outside its slide (without `mpp`, even partly), or
            the slides differ in channel count or dtype.
        Error: A slide cannot be opened. The message names it.
    """

    def __init__(
        self,
        slides: Source | ImageFile | Iterable[Source | ImageFile],
        corners: Any = None,
        labels: Any = None,
        *,
        size: int | Sequence[int] = 224,
        mpp: float | tuple[float, float] | None = None,
        level: int | Sequence[int] | None = None,
        stride: int | Sequence[int] | None = None,
        mask: Any = None,
        min_coverage: float = 0.5,
        transform: Callable[[torch.Tensor], Any] | None = None,
        frame: int | Sequence[int | None] | None = None,
        layout: Layout = "nchw",
        dtype: Any = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        resample: Resample = "bilinear",
        srgb: bool = False,
        rescale: RescaleOption = False,
        window: WindowOption = None,
        **options: Any,
    ) -> None:
        sources = _collect_slides(slides)
        if not sources:
            raise InvalidArgumentError("slides is empty")
        if corners is not None and (mask is not None or stride is not None):
            raise InvalidArgumentError("mask and stride define a grid, so corners must be None")
        if mpp is not None and level is not None:
            raise InvalidArgumentError("mpp and level are mutually exclusive")
        if not 0 <= min_coverage <= 1:
            raise InvalidArgumentError(f"min_coverage must be from 0 to 1, not {min_coverage}")
        self._size = parse_size(size)
        self._stride = self._size if stride is None else parse_size(stride, "stride")
        self._item_options = ItemOptions(resample=resample, srgb=srgb, rescale=rescale, window=window)
        self._item_options.validate()
        self._resizing_options = self._item_options._replace(size=self._size)
        self._conversion = resolve_conversion(dtype, mean, std, self._item_options)
        self._layout, self.transform = layout, transform
        self._cohort = Cohort(sources, options)
        table = None if corners is None else PatchTable(corners, len(sources))
        self._mpp, self._levels = normalize_mpp(mpp), _broadcast_to_slides(level, len(sources), "level")
        self._geometries: dict[int, PatchGeometry] = {}
        channels, dtype_name = self._index_slides(table, frame, mask, min_coverage)
        self._shape = (channels, *self._size[::-1]) if is_planar(layout) else (*self._size[::-1], channels)
        self._dtype = getattr(torch, dtype_name)
        self.labels = labels

    def _index_slides(self, table: PatchTable | None, frame: Any, mask: Any, min_coverage: float) -> tuple[int, str]:
        """Compute or check the patches of each slide. Return the channel count and the dtype of a sample."""
        slide_count = len(self._cohort)
        frames, masks = _broadcast_to_slides(frame, slide_count, "frame"), _broadcast_masks(mask, slide_count)
        rows_by_slide = [] if table is None else table.group_by_slide(slide_count)
        grids: list[SlideGrid] = []
        sample_formats: dict[tuple[int, str], str] = {}
        slides = self._cohort.iterate_slides(lambda index: not index or self._levels[index] or callable(masks[index]))
        for index, slide in enumerate(slides):
            with prefix_errors(self._cohort.get_name(index)):
                header, scale = self._describe_slide(index, slide)
                patch_size = scale_lengths(self._size, scale)
                if table is not None:
                    corners = table.locate_patches(rows_by_slide[index])[:, 1:3]
                    _check_corners(header, corners, patch_size, allows_outside=self._mpp is not None)
                    _assign_frames(table, rows_by_slide[index], header, frames[index])
                else:
                    slide_mask = masks[index]
                    if isinstance(slide, ImageFile) and callable(slide_mask):
                        slide_mask = slide_mask(slide.get_thumbnail(_MASK_THUMBNAIL_SIZE))
                    step, slide_frames = scale_lengths(self._stride, scale), _select_frames(header, frames[index])
                    grids.append(make_slide_grid(header[:2], patch_size, step, slide_frames, slide_mask, min_coverage))
            sample_format = header.channels, self._conversion[0] or header.dtype_name
            sample_formats.setdefault(sample_format, self._cohort.get_name(index))
        if len(sample_formats) > 1:
            examples = ", ".join(f"{name} has {sample_format}" for sample_format, name in sample_formats.items())
            raise InvalidArgumentError(f"the slides differ in (channels, dtype): {examples}")
        self._positions = PatchGrid(grids) if table is None else table
        return next(iter(sample_formats))

    def _describe_slide(
        self, index: int, slide: SlideHeader | ImageFile | Error
    ) -> tuple[SlideHeader, tuple[float, float]]:
        """Return the slide's header, and the size of an output pixel in its full-resolution pixels."""
        if isinstance(slide, SlideHeader):
            if self._mpp is None or slide.mpp is not None:
                return slide, compute_scale(self._mpp, slide.mpp) if self._mpp and slide.mpp else (1, 1)
            slide = self._cohort.get_files([index])[index]
        if isinstance(slide, Error):
            raise slide
        if index == 0:
            self._decoder_settings = slide._decoder_settings
        return get_header(slide), self._get_geometry(index, slide).scale

    def _get_geometry(self, index: int, file: ImageFile) -> PatchGeometry:
        if index not in self._geometries:
            level = self._levels[index]
            if level is not None and not 0 <= operator.index(level) < len(file.downsamples):
                raise InvalidArgumentError(f"level is {level}, but the slide has {len(file.downsamples)} levels")
            self._geometries[index] = compute_patch_geometry(file, self._size, self._mpp, level)
        return self._geometries[index]

    def __len__(self) -> int:
        return len(self._positions)

    @functools.cached_property
    def corners(self) -> Array:
        """A read-only array with a row of (slide, x, y) for each patch. It is built on first access."""
        corners = np.ascontiguousarray(self._positions.locate_patches(np.arange(len(self)))[:, :3])
        corners.flags.writeable = False
        return corners

    def locate(self, indices: Sequence[int] | torch.Tensor) -> Array:
        """Return a row of (slide, x, y, frame) for each of `indices`, without building `corners`."""
        return self._positions.locate_patches(self._parse_indices(indices))

    def _decode_patches(self, indices: Sequence[int], device: object) -> PatchBatch:
        patch_indices = self._parse_indices(indices)
        positions = self._positions.locate_patches(patch_indices)
        images = torch.empty((len(patch_indices), *self._shape), dtype=self._dtype, device=device)
        items = self._make_items(positions)
        errors = decode_into_tensor(images, items, self._layout, self._conversion, self._decoder_settings)
        return self._omit_failed_patches(
            images, patch_indices, [self._name_error(error, positions) for error in errors]
        )

    def _make_items(self, positions: Array) -> list[Any]:
        """Return the native item of each row of (slide, x, y, frame), or the error that prevents it."""
        patches_by_plane: dict[tuple[int, int], list[tuple[int, int, int]]] = {}
        for row, (slide, x, y, frame) in enumerate(positions.tolist()):
            patches_by_plane.setdefault((slide, frame), []).append((row, x, y))
        files = self._cohort.get_files(slide for slide, _ in patches_by_plane)
        items: list[Any] = [None] * len(positions)
        for (slide, frame), patches in patches_by_plane.items():
            file = files[slide]
            try:
                plane_items: Sequence[Any] = (
                    [file] * len(patches)
                    if isinstance(file, Error)
                    else self._make_plane_items(slide, file, frame, patches)
                )
            except Error as error:
                plane_items = [error] * len(patches)
            for (row, _, _), item in zip(patches, plane_items, strict=True):
                items[row] = item
        return items

    def _make_plane_items(
        self, slide: int, file: ImageFile, frame: int, patches: list[tuple[int, int, int]]
    ) -> Sequence[Any]:
        level, downsample, _, (width, height), resized_size = self._get_geometry(slide, file)
        rects = [(math.ceil(x / downsample), math.ceil(y / downsample), width, height) for _, x, y in patches]
        if self._mpp is None:
            # As in `read_regions`, a patch is shifted inside a level whose size was rounded down.
            level_height, level_width = file._level_sizes[level]
            max_x, max_y = max(level_width - width, 0), max(level_height - height, 0)
            rects = [(min(x, max_x), min(y, max_y), width, height) for x, y, _, _ in rects]
        options = self._item_options if resized_size is None else self._resizing_options
        return file._make_level_items(rects, level, frame, options)

    def _name_error(self, error: ItemError, positions: Array) -> ItemError:
        """Return `error` with the name of its slide in the message."""
        name = self._cohort.get_name(positions[error.index, 0])
        message = error.message if name in error.message else f"{name}: {error.message}"
        return dataclasses.replace(error, message=message)
