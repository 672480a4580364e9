"""`ImageFile`: region reads from large images, slides and stacks."""

import functools
import mmap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from . import _core
from ._arrays import Array
from ._batch import Batch
from ._decoder import Backend, Decoder, Layout, freeze_limits, get_shared_decoder
from ._errors import Error, InvalidArgumentError, emit_warnings
from ._georeference import GeoreferenceMixin
from ._info import Info
from ._items import Color, Resample, RescaleOption, Size, WindowOption
from ._options import ItemOptions, parse_size, validate_index
from ._patches import compute_patch_geometry, parse_corners
from ._slicing import ArrayMixin
from ._slide import SlideMixin
from ._tensors import PerChannel, make_destination

NativeItem: TypeAlias = tuple[Any, ...]


class ImageFile(ArrayMixin, GeoreferenceMixin, SlideMixin):
    """An image that is parsed once and then read by regions. It is thread-safe. `subband.open` creates it."""

    info: Info
    frames: int = 1
    """The number of equally sized images in the file, such as DICOM frames or focal planes."""
    downsamples: list[float]
    """The size of one pixel of each level, in full-resolution pixels."""

    def __init__(self, backend: Backend, threads: int | None, limits: Mapping[str, int] | None) -> None:
        self._decoder_settings = backend, threads, freeze_limits(limits)
        self._native: Any = None
        self._level_sizes: list[tuple[int, int]] = []
        # The function and the arguments that open this image again, for pickling.
        self._open_call: tuple[Callable[..., ImageFile], tuple[Any, ...]] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the full-resolution image, as `read()` returns it."""
        return self.levels[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the stored samples."""
        return self.info.dtype

    @property
    def levels(self) -> list[tuple[int, ...]]:
        """The shape of the image at each pyramid level."""
        frames = (self.frames,) if self.frames > 1 else ()
        return [(*frames, height, width, *self.info.shape[2:]) for height, width in self._level_sizes]

    def read(
        self,
        region: Sequence[int] | None = None,
        level: int = 0,
        *,
        frame: int | None = None,
        layers: int | None = None,
        color: Color = "auto",
        partial: bool = False,
        device: object = "cpu",
        out: Any = None,
        stream: Any = None,
        dtype: Any = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        size: Size = None,
        resample: Resample = "bilinear",
        srgb: bool = False,
        rescale: RescaleOption = False,
        window: WindowOption = None,
    ) -> Any:
        """Decode one region.

        Args:
            region: (x, y, width, height) in full-resolution pixels, at every level. None is the entire image.
            level: The index of the pyramid level. 0 is the full resolution.
            frame: The index of the frame, or None for all frames.
            layers, color, partial, device, out, stream, dtype, mean, std: As for `subband.decode`.
            size, resample, srgb, rescale, window: As for `subband.decode`.

        Returns:
            A tensor as from `subband.decode`. It has a leading frame axis if `frame` is None and `frames` exceeds 1.

        Raises:
            InvalidArgumentError: The file is closed, or `region`, `level` or `frame` is out of range.
            Error: As for `subband.decode`.
        """
        conversion, processing = (dtype, mean, std), (size, resample, srgb, rescale, window)
        arguments = (region, level, frame, layers, color, partial, device, out, stream, *conversion, *processing)
        return self._read(*arguments)

    def read_regions(
        self,
        regions: Iterable[Sequence[int]],
        level: int = 0,
        *,
        frame: int | Iterable[int] | None = None,
        layers: int | None = None,
        color: Color = "auto",
        partial: bool = False,
        device: object = "cpu",
        layout: Layout = "nhwc",
        out: Any = None,
        stream: Any = None,
        dtype: Any = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        size: Size = None,
        resample: Resample = "bilinear",
        srgb: bool = False,
        rescale: RescaleOption = False,
        window: WindowOption = None,
    ) -> Batch:
        """Decode regions as one batch. A region that fails is listed in `Batch.errors`.

        Args:
            regions: (x, y, width, height) of each region, in full-resolution pixels.
            level: The index of the pyramid level.
            frame: One frame index for all regions, or one for each. It is required if `frames` exceeds 1.
            layers, color, partial, device, dtype, mean, std: As for `subband.decode`.
            size, resample, srgb, rescale, window: As for `subband.decode`.
            layout, out, stream: As for `Decoder.decode_batch`.

        Returns:
            A batch whose item i is `regions[i]`.

        Raises:
            InvalidArgumentError: The file is closed, or an argument that applies to the whole batch is invalid.
        """
        regions = regions.tolist() if hasattr(regions, "tolist") else list(regions)
        options = ItemOptions(0, layers, color, partial, None, size, resample, srgb, rescale, window)
        items, frames = self._make_frame_items(self._make_items, regions, level, frame, options)
        return self._decode_batch(items, level, frames, device, layout, out, stream, dtype, mean, std)

    def read_patches(
        self,
        corners: Any,
        size: int | Sequence[int] = 224,
        mpp: float | tuple[float, float] | None = None,
        *,
        level: int | None = None,
        frame: int | Iterable[int] | None = None,
        layers: int | None = None,
        color: Color = "auto",
        partial: bool = False,
        device: object = "cpu",
        layout: Layout = "nhwc",
        out: Any = None,
        stream: Any = None,
        dtype: Any = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        resample: Resample = "bilinear",
        srgb: bool = False,
        rescale: RescaleOption = False,
        window: WindowOption = None,
    ) -> Batch:
        """Decode equally sized patches at a given resolution. What lies outside the image is background.

        With `scale = mpp / self.mpp`, this reads the coarsest level whose downsample is at most `1.05 * scale`, takes
        `round(size * scale / downsample)` pixels from `ceil(corner / downsample)`, and resizes them to `size`.

        Args:
            corners: The top left corner (x, y) of each patch, in full-resolution pixels.
            size: The (width, height) of a patch in output pixels, or one number for a square.
            mpp: The micrometers per output pixel, as one number or (x, y).
            level: Instead of `mpp`, a level to read without resizing. The default is level 0.
            frame, layers, color, partial, device, layout, out, stream: As for `read_regions`.
            dtype, mean, std, resample, srgb, rescale, window: As for `subband.decode`.

        Returns:
            A batch whose item i is the patch at `corners[i]`. A patch that fails is listed in `Batch.errors`.

        Raises:
            InvalidArgumentError: The file is closed, an argument is invalid, or `mpp` is given and `self.mpp` is None.
        """
        geometry = compute_patch_geometry(self, parse_size(size), mpp, level)
        rects = geometry.compute_rects(parse_corners(corners)).tolist()
        options = ItemOptions(0, layers, color, partial, None, geometry.resized_size, resample, srgb, rescale, window)
        items, frames = self._make_frame_items(self._make_level_items, rects, geometry.level, frame, options)
        return self._decode_batch(items, geometry.level, frames, device, layout, out, stream, dtype, mean, std)

    def strips(
        self, region: Sequence[int] | None = None, level: int = 0, *, strip_bytes: int = 64 << 20, **options: Any
    ) -> Iterator[Any]:
        """Decode a region in bounded memory, as full-width strips from top to bottom.

        Args:
            region, level, options: As for `read`, whose errors also apply. `size` is not supported.
            strip_bytes: The approximate size of each strip.

        Yields:
            Tensors whose concatenation along the row axis equals the result of `read`.
        """
        if options.get("size") is not None:
            raise InvalidArgumentError("strips does not take size, because each strip would be resized separately")
        for strip in self._compute_strip_regions(region, level, strip_bytes):
            yield self._read(strip, level, is_strip=True, **options)

    def build_index(self) -> bytes:
        """Locate all tiles of a JPEG 2000 file, which takes one request for each if it has no TLM marker segments.

        It also loads the tile headers of a remote file, which saves a round trip in the first windows.

        Returns:
            Bytes to save and to pass to `subband.open` as `index`. They are empty for other formats. Pickled and forked
            copies of this file use them too.
        """
        native = self._get_native()
        index = native.build_index() if isinstance(native, _core.ImageFile) else b""
        self._use_index(index)
        return index

    def close(self) -> None:
        """Release the source once the reads in progress have completed. A file object is not closed."""
        self._native, self._open_call = None, None

    def __enter__(self) -> "ImageFile":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._get_native()
        assert self._open_call is not None
        open_function, sources = self._open_call
        return open_function, tuple(
            bytes(source) if isinstance(source, memoryview | mmap.mmap) else source for source in sources
        )

    def __repr__(self) -> str:
        return f"ImageFile(shape={self.shape}, dtype={self.dtype})"

    def _use_index(self, index: bytes) -> None:
        if not isinstance(index, bytes | bytearray | memoryview):
            raise InvalidArgumentError(f"index must be the bytes from build_index, not {type(index).__name__}")
        if isinstance(native := self._get_native(), _core.ImageFile) and (index := bytes(index)):
            native.use_index(index)
            if self._open_call:
                self._open_call = functools.partial(self._open_call[0], index=index), self._open_call[1]

    def _copy(self) -> "ImageFile":
        """Return a file that shares the open source, and that is closed independently."""
        self._get_native()
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        return copy

    def _get_decoder(self, device: object) -> Decoder:
        return get_shared_decoder(device, *self._decoder_settings)

    def _get_native(self) -> Any:
        native = self._native
        if native is None:
            raise InvalidArgumentError("the image is closed")
        return native

    def _read(
        self,
        region: Sequence[int] | None = None,
        level: int = 0,
        frame: int | None = None,
        layers: int | None = None,
        color: Color = "auto",
        partial: bool = False,
        device: object = "cpu",
        out: Any = None,
        stream: Any = None,
        dtype: Any = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        size: Size = None,
        resample: Resample = "bilinear",
        srgb: bool = False,
        rescale: RescaleOption = False,
        window: WindowOption = None,
        *,
        is_strip: bool = False,
    ) -> Any:
        is_stack = frame is None and self.frames > 1
        frames = range(self.frames) if is_stack else [self._validate_frame(frame)]
        options = ItemOptions(0, layers, color, partial, None, size, resample, srgb, rescale, window)
        make_items = self._make_strip_items if is_strip else self._make_items
        items = [make_items([region], level, frame_index, options)[0] for frame_index in frames]
        image, warnings = self._get_decoder(device)._decode_frames(items, is_stack, out, stream, dtype, mean, std)
        emit_warnings(warnings, stacklevel=3)
        return image

    def _read_level_region(
        self, region: Sequence[int], level: int, frame: int, size: Size = None, **options: Any
    ) -> Array:
        """Decode a rectangle in the pixels of `level`, which may extend beyond it. `options` are `ItemOptions`."""
        level, frame = self._validate_level(level), self._validate_frame(frame)
        items = self._make_level_items([region], level, frame, ItemOptions(size=size, **options))
        image, warnings = self._get_decoder("cpu")._decode_frames(items, False, None, None)
        emit_warnings(warnings, stacklevel=3)
        return np.asarray(image)

    def _decode_batch(
        self,
        items: list[NativeItem],
        level: int,
        frames: set[int],
        device: object,
        layout: Layout,
        out: Any,
        stream: Any,
        *conversion: Any,
    ) -> Batch:
        decoder = self._get_decoder(device)
        destination = make_destination(out, stream, decoder._cuda_index, *conversion, is_single_image=False)
        batch = Batch(decoder._native.decode_batch(items, layout, *destination), out)
        batch.route.libraries = self._get_libraries(level, frames)
        return batch

    def _get_libraries(self, level: int, frames: Collection[int]) -> tuple[str, ...]:
        """Return `Route.libraries` for the valid `frames` of a valid `level`."""
        return ()

    def _validate_frame(self, frame: Any) -> int:
        if frame is None and self.frames > 1:
            raise InvalidArgumentError(f"frame is None, but the image has {self.frames} frames")
        return validate_index(0 if frame is None else frame, self.frames, "frame")

    def _validate_level(self, level: Any) -> int:
        return validate_index(level, len(self._level_sizes), "level")

    def _make_frame_items(
        self,
        make_items: Callable[..., list[NativeItem]],
        regions: list[Any],
        level: int,
        frame: Any,
        options: ItemOptions,
    ) -> tuple[list[NativeItem], set[int]]:
        """Call `make_items` for one frame index, or for one for each region. Also return the valid frame indices."""
        options.validate()
        frame = frame.tolist() if hasattr(frame, "tolist") else frame
        if not isinstance(frame, Iterable):
            frame = self._validate_frame(frame)
            return make_items(regions, level, frame, options), {frame}
        frames = list(frame)
        if len(frames) != len(regions):
            raise InvalidArgumentError(f"frame has {len(frames)} entries, but there are {len(regions)} regions")
        make_items([], level, 0, ItemOptions())  # A closed file or an invalid level fails the call.
        items: list[Any] = []
        valid_frames = set()
        for region, index in zip(regions, frames, strict=True):
            try:
                valid_frames.add(index := self._validate_frame(index))
                items += make_items([region], level, index, options)
            except Error as error:
                items.append(error)
        return items, valid_frames

    def _make_items(self, regions: Sequence[Any], level: int, frame: int, options: ItemOptions) -> list[NativeItem]:
        """Return an item for each region, which is None or in full-resolution pixels. `frame` is valid."""
        raise NotImplementedError

    def _make_level_items(self, rects: Sequence[Any], level: int, frame: int, options: ItemOptions) -> list[NativeItem]:
        """As `_make_items`, for rectangles in the pixels of a valid `level`. They may extend beyond it."""
        raise NotImplementedError

    def _make_strip_items(self, rects: Sequence[Any], level: int, frame: int, options: ItemOptions) -> list[NativeItem]:
        """As `_make_items`, for the results of `_compute_strip_regions`."""
        return self._make_items(rects, level, frame, options)

    def _compute_strip_regions(
        self, region: Sequence[int] | None, level: int, strip_bytes: SupportsIndex
    ) -> Iterable[Any]:
        raise NotImplementedError
