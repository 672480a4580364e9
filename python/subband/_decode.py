"""The functions that decode with a shared decoder."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._batch import Batch, Prepared
from ._decoder import Backend, Items, Layout, freeze_limits, get_shared_decoder
from ._items import Color, Resample, RescaleOption, Size, Source, Tables, WindowOption
from ._storage.resolve import StorageOptions
from ._tensors import PerChannel


def decode(
    source: Source,
    region: Sequence[int] | None = None,
    reduce: int = 0,
    layers: int | None = None,
    color: Color = "auto",
    partial: bool = False,
    device: object = "cpu",
    backend: Backend = "auto",
    threads: int | None = None,
    out: Any = None,
    stream: Any = None,
    *,
    tables: Tables = None,
    dtype: Any = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    size: Size = None,
    resample: Resample = "bilinear",
    srgb: bool = False,
    rescale: RescaleOption = False,
    window: WindowOption = None,
    frame: int | None = None,
    limits: Mapping[str, int] | None = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Decode one image, or a DICOM, TIFF or CZI file. A slide gives its full-resolution level.

    Args:
        source: Bytes-like (not copied), a path, a URL, a binary file object, which is read from its position, or an
            `ImageFile`.
        region: (x, y, width, height) in full-resolution pixels from the top left.
        reduce: The number of resolution levels to discard. Each one halves the width and the height.
        layers: The number of quality layers to decode, or None for all.
        color: "auto" converts to RGB if the file declares YCbCr, and "stored" converts nothing. "ycbcr" and "rgb"
            override the color space that the file declares.
        partial: Decode the valid data of a truncated or corrupt file and issue a `DecodeWarning`, instead of raising.
        device: "cpu" for a NumPy array; "cuda", "cuda:N" or a `torch.device` for a `DeviceTensor`.
        backend: The backend that decodes: "auto", "cpu" or "cuda".
        threads: The maximum number of host threads, or None for all.
        out: A C-contiguous tensor on `device` with the result's shape and dtype, which is written and returned.
        stream: The CUDA stream whose queued work completes before `out` is written. With None, the call waits for all
            work on the device.
        tables: The tables of an abbreviated JPEG stream, such as TIFF's JPEGTables. Other formats ignore it.
        dtype: The result's dtype: int32, float16, bfloat16 or float32, as a name or as a dtype of NumPy, PyTorch, JAX
            or CuPy. With None, samples have their stored type.
        mean, std: A number, or one for each channel, in the units of the stored samples. The result is
            `(sample - mean) / std`, computed in float32. Without `dtype` it has the type of `out`, or float32.
        size: The (width, height) to resize the result to, or one number for a square.
        resample: The filter for `size`: "nearest", "box", "bilinear", "bicubic" or "lanczos".
        srgb: Convert RGB to sRGB through the image's ICC profile, if it has one.
        rescale: Return DICOM modality values, such as Hounsfield units, as float32 or `dtype`.
        window: Map (center, width), or with True the DICOM file's own VOI, to values from 0 to 1.
        frame: The index of one frame of a container, or None for all.
        limits: As for `Decoder`.
        storage_options: The arguments of the fsspec file system, for a URL.

    Returns:
        A tensor of shape (height, width, channels), or (height, width) for one channel. Several frames add a leading
        axis.

    Raises:
        InvalidArgumentError: An argument is invalid, in itself or for this image.
        InvalidDataError, TruncatedError: The file is corrupt or truncated.
        UnsupportedError: The file uses a feature that is not implemented.
        LimitExceededError: The file or the result exceeds a resource limit.
        IoError: `source` cannot be read.
        BackendUnavailableError: `device` or `backend` requires CUDA, and CUDA is unavailable.
    """
    item = (source, region, reduce, layers, color, partial, tables, size, resample, srgb, rescale, window, frame)
    decoder = get_shared_decoder(device, backend, threads, freeze_limits(limits))
    return decoder._decode(item, storage_options, out, stream, dtype, mean, std)


def decode_batch(
    items: Items | Prepared,
    layout: Layout = "nhwc",
    out: Any = None,
    stream: Any = None,
    *,
    device: object = "cpu",
    backend: Backend = "auto",
    threads: int | None = None,
    limits: Mapping[str, int] | None = None,
    **options: Any,
) -> Batch:
    """Call `Decoder.decode_batch`, which documents `options`, on a shared `Decoder` with the other arguments."""
    decoder = get_shared_decoder(device, backend, threads, freeze_limits(limits))
    return decoder.decode_batch(items, layout, out, stream, **options)


def decode_planes(
    source: Source,
    region: Sequence[int] | None = None,
    reduce: int = 0,
    layers: int | None = None,
    *,
    partial: bool = False,
    device: object = "cpu",
    backend: Backend = "auto",
    threads: int | None = None,
    tables: Tables = None,
    dtype: Any = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    limits: Mapping[str, int] | None = None,
    storage_options: StorageOptions = None,
) -> list[Any]:
    """Decode each codestream component separately. The arguments and the errors are those of `decode`.

    The inverse RCT or ICT is applied. The palette, channel reordering, upsampling and color conversion are not.

    Returns:
        One 2-D tensor for each component, with that component's size and dtype.
    """
    item = (source, region, reduce, layers, "auto", partial, tables)
    decoder = get_shared_decoder(device, backend, threads, freeze_limits(limits))
    return decoder._decode_planes(item, storage_options, dtype, mean, std)
