"""Encoding and transcoding."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from . import _core
from ._batch import ItemError, Route
from ._decoder import Backend, Items, Layout, PicklableByOptions, get_native_items
from ._devices import get_cuda_index
from ._errors import ERROR_TYPES, InvalidArgumentError, InvalidDataError
from ._items import Color, Item, Source, Tables
from ._pictures import Description, ImageSequence, describe_batch_tensor, describe_image, is_planar
from ._storage.resolve import is_url
from ._tensors import get_stream_handle, is_tensor

if TYPE_CHECKING:
    from typing_extensions import Unpack

Size: TypeAlias = int | Sequence[int]
TranscodeFormat: TypeAlias = Literal["jph", "jp2", "j2k", "jxr"]
Coder: TypeAlias = Literal["ht", "classic"]
NoData: TypeAlias = int | Sequence[int]
# The outputs, errors and route, as `_core` returns them.
_Results: TypeAlias = tuple[list[memoryview | None], list[Any], Iterable[str]]


class Options(Description, total=False):
    """Encoding options. None selects a field's default. A size is (width, height), or one number for both."""

    coder: Coder | None
    """By default "classic" for the format "jp2", else "ht"."""
    format: Literal["jph", "jp2", "j2k"] | None
    """By default a file with boxes, which is JPH for HT and JP2 for classic. "j2k" is a raw codestream."""
    preset: Literal["dicom"] | None
    """The settings that the DICOM transfer syntax 1.2.840.10008.1.2.4.202 requires."""
    quality: float | None
    """1 to 100. Encoding is lossless unless this, `step` or `bpp` is given."""
    range_bits: int | Literal["auto"] | None
    """The range that `quality` refers to. "auto" is the range that the samples use, and the default without `bits`."""
    no_data: NoData | None
    """A padding or no-data value, or (lowest, highest) of such values, which the measured range excludes."""
    step: float | None
    """The quantizer step as a fraction of the range of `bits`."""
    bpp: float | None
    """The maximum bits per pixel of the entire file. The size is within 2% of it, unless the image needs less."""
    visual_weighting: bool | None
    """By default only for color images with `quality`."""
    layers: int | None
    """Quality layers. The cumulative size about doubles with each layer."""
    layer_bpp: Sequence[float] | None
    """Instead of `layers`: the ascending cumulative bits per pixel of the layers. A final layer has the rest."""
    roi: Sequence[int] | None
    """(x, y, width, height) of a region of interest, which has priority in layers and with `bpp`."""
    levels: int | None
    block: Size | None
    precincts: int | Sequence[Size] | None
    """From the full resolution down. The last size applies to all lower resolutions."""
    tile: Size | None
    """By default 1024 in a JPH file."""
    origin: Sequence[int] | None
    progression: Literal["lrcp", "rlcp", "rpcl", "pcrl", "cprl"] | None
    tile_parts: Literal["resolution", "layer", "component"] | None
    color_transform: bool | None
    """Whether the first three components go through the RCT or ICT. By default they do if they are RGB."""
    tlm: bool | None
    """On by default in a JPH file, as is `plt`."""
    plt: bool | None
    sop: bool | None
    eph: bool | None


class EncodedBatch(list[memoryview | None]):
    """A read-only `memoryview` of each item's file, or None for an item that failed."""

    def __init__(self, outputs: Iterable[memoryview | None], errors: Iterable[Any], route: Iterable[str]) -> None:
        super().__init__(outputs)
        self.errors = [ItemError(*error) for error in errors]
        """In input order."""
        self.route = Route._make(route)
        """The backend of each stage. `store` is the load of the pixels, and `parse` is Tier-2 packetization."""


class TranscodeReport(NamedTuple):
    """The result of transcoding one source."""

    method: Literal["rewrapped", "blocks", "coefficients", "samples"]
    """The output's origin: the unchanged codestream, its code-blocks, JPEG's DCT coefficients, or decoded samples."""
    bytes_in: int
    bytes_out: int
    exact: bool
    """Whether the output decodes to exactly the source's components, or to its pixels if it stores those."""
    verified: bool
    psnr: float | None
    """In dB, over the range that `quality` refers to. It is set for a lossy copy that was verified."""
    notes: list[str]
    """Other differences from the source, and the warnings from decoding it."""
    lost: list[Literal["metadata", "marker_segments", "trailing_data"]]
    """The kinds of non-pixel data that the output lacks. Keep the source unless this is empty."""


class _TranscodeOptions(NamedTuple):
    """`_core` reads the fields by position."""

    format: TranscodeFormat
    quality: float | None
    coder: Coder | None
    bits: int | None
    no_data: NoData | None
    container_has_color: bool
    verify: bool
    limits: Mapping[str, int] | None


class TranscodedBatch(EncodedBatch):
    """An `EncodedBatch` with `reports`: one for each item, or None for an item that failed."""

    _reports: list[Any]

    @functools.cached_property
    def reports(self) -> list[TranscodeReport | None]:
        return [report and TranscodeReport(*report) for report in self._reports]


class Encoder(PicklableByOptions):
    """Encodes and transcodes batches of images. Any number of threads may use one encoder at once.

    Args:
        backend: "auto", "cpu" or "cuda". "auto" uses CUDA for images on the device, and for others if that is faster.
        threads: The maximum number of host threads for one call; None for all that the process may use.
        device: The GPU that encodes, and that holds any input on a device: "cuda:N" or a `torch.device`.
        scratch_bytes: The maximum device scratch memory; None for a quarter of the free memory.
    """

    def __init__(
        self,
        backend: Backend = "auto",
        threads: int | None = None,
        *,
        device: object = "cuda",
        scratch_bytes: int | None = None,
    ) -> None:
        self._cuda_index = get_cuda_index(device) or 0
        self._native = _core.Encoder(self._cuda_index, backend, threads, scratch_bytes)
        self._options = {"backend": backend, "threads": threads, "device": str(device), "scratch_bytes": scratch_bytes}

    def encode_batch(
        self, images: Any, layout: Layout = "nhwc", stream: Any = None, **options: "Unpack[Options]"
    ) -> EncodedBatch:
        """Encode a tensor of rank 4, or a list of `Picture`s and of arrays as for `subband.encode`.

        An invalid item is listed in `errors` and does not affect the others. The remaining arguments are those of
        `subband.encode`.
        """
        has_planar_layout, stream_handle = is_planar(layout), get_stream_handle(stream)
        if is_tensor(images):
            return EncodedBatch(
                *self._encode_sequences(
                    [describe_batch_tensor(images, self._cuda_index, stream_handle)],
                    has_planar_layout,
                    options,
                    stream_handle,
                )
            )
        if not isinstance(images, Iterable) or isinstance(images, str | bytes):
            raise InvalidArgumentError(f"images must be a list of images or a tensor, not {type(images).__name__}")
        sequences, conversion_errors = [], {}
        for index, image in enumerate(images):
            try:
                sequences.append(describe_image(image, self._cuda_index, stream_handle))
            except InvalidArgumentError as error:
                sequences.append(ImageSequence([]))  # An empty sequence keeps the index, and the library rejects it.
                conversion_errors[index] = ItemError(index, error.code, str(error))
        batch = EncodedBatch(*self._encode_sequences(sequences, has_planar_layout, options, stream_handle))
        batch.errors = [conversion_errors.get(error.index, error) for error in batch.errors]
        return batch

    def encode(
        self, array: Any, layout: Layout = "nhwc", stream: Any = None, **options: "Unpack[Options]"
    ) -> memoryview:
        """Encode one image with this encoder's settings, as `subband.encode` does."""
        stream_handle = get_stream_handle(stream)
        return _get_single_output(
            *self._encode_sequences(
                [describe_image(array, self._cuda_index, stream_handle)], is_planar(layout), options, stream_handle
            )
        )

    def transcode_batch(
        self,
        items: Items,
        format: TranscodeFormat = "jph",
        quality: float | None = None,
        *,
        coder: Coder | None = None,
        bits: int | None = None,
        no_data: NoData | None = None,
        color: Color = "auto",
        tables: Tables = None,
        container_has_color: bool = False,
        verify: bool = False,
        limits: Mapping[str, int] | None = None,
    ) -> TranscodedBatch:
        """Transcode sources, or `Item`s with their own `color` and `tables`, as `subband.transcode` does.

        An invalid item is listed in `errors` and does not affect the others. `limits` is as for a `Decoder`.
        """
        get_native_items(items)  # This rejects a single source in place of a list.
        if color != "auto" or tables is not None:
            items = [_apply_item_defaults(item, color, tables) for item in items]
        options = _TranscodeOptions(format, quality, coder, bits, no_data, container_has_color, verify, limits)
        results, reports = self._native.transcode_batch(items, options)
        batch = TranscodedBatch(*results)
        batch._reports = reports
        return batch

    def verify_copy(
        self,
        source: Source | Item,
        copy: Source,
        format: TranscodeFormat = "jph",
        quality: float | None = None,
        *,
        coder: Coder | None = None,
        bits: int | None = None,
        no_data: NoData | None = None,
        container_has_color: bool = False,
        verify: bool = False,
        limits: Mapping[str, int] | None = None,
    ) -> TranscodeReport:
        """Check a copy that `transcode_batch` wrote earlier with these options. The report's `method` has no meaning.

        Raises an `Error` unless `copy` is complete and has the source's size and this coder. Only headers are read,
        unless `verify` asks to compare the samples too.
        """
        options = _TranscodeOptions(format, quality, coder, bits, no_data, container_has_color, verify, limits)
        return TranscodeReport(*self._native.verify_copy(source, copy, options))

    def _encode_sequences(
        self, sequences: list[Any], has_planar_layout: bool, options: Mapping[str, object], stream: int | None
    ) -> _Results:
        if stream is not None and any(
            isinstance(sequence, ImageSequence) and sequence.streams - {stream} for sequence in sequences
        ):
            stream = None  # Another stream has pending work on the images, so synchronize the device.
        return self._native.encode_batch(sequences, has_planar_layout, options, stream)


def _get_single_output(outputs: list[memoryview | None], errors: list[Any], _route: object) -> memoryview:
    if outputs[0] is None:
        raise ERROR_TYPES[errors[0][1]](errors[0][2])
    return outputs[0]


def _apply_item_defaults(source: Source | Item, color: Color, tables: Tables) -> Item:
    item = source if isinstance(source, Item) else Item(source)
    return item._replace(
        color=color if item.color == "auto" else item.color, tables=tables if item.tables is None else item.tables
    )


@functools.lru_cache(maxsize=16, typed=True)
def _get_shared_encoder(backend: Backend, threads: int | None, index: int) -> Encoder:
    return Encoder(backend, threads, device=f"cuda:{index}")


def encode(
    array: Any,
    coder: Coder | None = None,
    format: Literal["jph", "jp2", "j2k"] | None = None,
    quality: float | None = None,
    bpp: float | None = None,
    bits: int | Sequence[int] | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    *,
    layout: Layout = "nhwc",
    stream: Any = None,
    **options: Any,
) -> memoryview:
    """Encode one image, by default as lossless HTJ2K in a JPH file. The result is read-only, and is not a copy.

    Args:
        array: Integers or booleans as (height, width) or (height, width, channels), with any strides: a NumPy array,
            or a DLPack or CUDA tensor on the host or the device. Or a list of such planes, which may differ in size.
        coder: "ht" or "classic". By default "classic" for the format "jp2", else "ht".
        format: "jph" or "jp2" for a file with boxes, which is branded by its coder, or "j2k" for a raw codestream.
        quality: 1 to 100, for lossy coding. It refers to the range of `bits`, or else to that of the samples.
        bpp: The maximum bits per pixel of the entire file, for lossy coding.
        bits: The bit depth, such as 12 for 12-bit data in 16-bit words. A sample that does not fit is an error.
        backend: "auto", "cpu" or "cuda".
        threads: The maximum number of host threads; None for all.
        layout: "nchw" if the array is (channels, height, width).
        stream: The CUDA stream whose queued work must finish before an array on the device is read. None waits for
            all work on the device.
        options: The other fields of `subband.Options`.
    """
    stream_handle = get_stream_handle(stream)
    sequence = describe_image(array, 0, stream_handle)
    options.update(coder=coder, format=format, quality=quality, bpp=bpp, bits=bits)
    encoder = _get_shared_encoder(backend, threads, (isinstance(sequence, ImageSequence) and sequence.device) or 0)
    return _get_single_output(*encoder._encode_sequences([sequence], is_planar(layout), options, stream_handle))


def transcode(
    source: Source,
    format: TranscodeFormat = "jph",
    quality: float | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    *,
    coder: Coder | None = None,
    bits: int | None = None,
    no_data: NoData | None = None,
    color: Color = "auto",
    tables: Tables = None,
    container_has_color: bool = False,
    verify: bool = False,
    limits: Mapping[str, int] | None = None,
) -> memoryview:
    """Transcode one JPEG, JPEG 2000 or JPEG XR image to HTJ2K or Part 1.

    `Encoder.transcode_batch` also returns a report, which names any metadata that the copy lacks.

    Args:
        source: Bytes-like, a path, or a binary file object.
        format: "jph" or "jp2" for a file with boxes, which is branded by its coder, "j2k" for a raw codestream, or
            "jxr", which puts a raw JPEG XR codestream in a file.
        quality: 1 to 100, for a lossy copy. Without it the copy is exact, and that of a JPEG is often three to five
            times the source's size.
        backend: "auto", "cpu" or "cuda".
        threads: The maximum number of host threads; None for all.
        coder: "ht", or "classic" for a Part 1 copy. By default "classic" for the format "jp2", else "ht".
        bits: The range that `quality` refers to. By default the range that the samples use.
        no_data: A padding or no-data value, or (lowest, highest) of such values, to exclude from that range.
        color: "ycbcr" or "rgb" overrides the color space that the source declares. "stored" keeps the components of
            a JPEG or JPEG XR image where "auto" stores RGB because GDAL or Pillow would misread them.
        tables: For a JPEG whose container holds its tables, as TIFF's JPEGTables does.
        container_has_color: Allow a raw codestream whose color space only its container identifies.
        verify: Decode the source and the output, and fail if an exact copy differs.
        limits: As for `Decoder`.
    """
    items = [source if color == "auto" and tables is None else _apply_item_defaults(source, color, tables)]
    native = _get_shared_encoder(backend, threads, 0)._native
    options = _TranscodeOptions(format, quality, coder, bits, no_data, container_has_color, verify, limits)
    try:
        return _get_single_output(*native.transcode_batch(items, options)[0])
    except InvalidDataError as error:
        if (
            isinstance(source, bytes | str | os.PathLike)
            and not is_url(source)
            and _core.find_containers((source,), 1, False)
        ):
            raise InvalidDataError(f"{error}; subband.transcode_files converts DICOM and TIFF files") from None
        raise
