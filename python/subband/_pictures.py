"""The input types of the encoder, and their conversion to the memory descriptions that `_core` takes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict
from uuid import UUID

import numpy as np

from ._devices import format_device
from ._errors import InvalidArgumentError
from ._info import XmlBox
from ._tensors import get_array_interface

if TYPE_CHECKING:
    from typing_extensions import Unpack

_INTEGER_DTYPES = frozenset(map(np.dtype, np.typecodes["AllInteger"]))


class Description(TypedDict, total=False):
    """The metadata of an input image. Each field defaults to None. A raw codestream stores only the first two."""

    bits: int | Sequence[int] | None
    """The bit depth (1 to 32) of all planes or of each. Default: the dtype's, 1 for bool, 32 for 64-bit dtypes."""
    subsampling: Sequence[Sequence[int]] | None
    """(horizontal, vertical) for each plane. Default: the smallest factors that match the plane sizes."""
    color: Literal["unknown", "gray", "rgb", "ycbcr", "cmyk", "lab"] | None
    """Default: the color space of `icc`, else RGB for 3 or 4 channels (YCbCr with subsampled chroma), else gray."""
    alpha: Literal["straight", "premultiplied"] | None
    """Declares the last channel as opacity."""
    icc: bytes | None
    capture_resolution: Sequence[float] | None
    """Horizontal and vertical pixels per meter, as is `display_resolution`."""
    display_resolution: Sequence[float] | None
    xml: Sequence[bytes | str | XmlBox] | None
    uuids: Sequence[tuple[UUID | bytes, bytes]] | None


class Picture:
    """An image with its own `Description`, for use in a batch.

    Args:
        samples: An array or a list of planes.
        description: The fields of `Description`, which override those of the batch.
    """

    __slots__ = ("description", "samples")

    def __init__(self, samples: Any, **description: "Unpack[Description]") -> None:
        self.samples = samples
        self.description = description


class ImageSequence(NamedTuple):
    """Images of one layout, `image_stride` bytes apart. `_core` reads the first five fields by position."""

    planes: list[tuple[Any, ...]]
    """For each plane of the first image: (address, shape, strides, item size, is signed, bit depth)."""
    device: int | None = None
    images: int = 1
    image_stride: int = 0
    description: Mapping[str, object] | None = None
    owners: object = None
    """References that keep the memory alive."""
    streams: frozenset[int] = frozenset()
    """The CUDA streams that the arrays' `__cuda_array_interface__` declares as their producers."""


class _ArrayView(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    device: int | None
    stream: int | None
    owner: object


def _make_array_view(array: Any, device: int, stream: int | None) -> _ArrayView:
    if isinstance(array, np.ndarray) and not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    if isinstance(array, np.ndarray) and array.dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
        array = array.view(np.uint8) != 0  # Pillow stores True as 255.
    owner, interface, array_device = get_array_interface(array, device, stream, name="an image", writable=False)
    dtype = np.dtype(interface["typestr"])
    if dtype.kind in "fc":
        raise InvalidArgumentError(f"floating-point samples ({dtype}) cannot be encoded: convert them to integers")
    if dtype.kind not in "biu" or not dtype.isnative:
        raise InvalidArgumentError(f"samples must be integers or booleans in native byte order, not {dtype}")
    shape = tuple(interface["shape"])
    strides = interface.get("strides")
    if strides is None:
        strides = [dtype.itemsize] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * shape[axis]
    return _ArrayView(interface["data"][0], shape, tuple(strides), dtype, array_device, interface.get("stream"), owner)


def _describe_plane(array: _ArrayView, first_axis: int) -> tuple[Any, ...]:
    shape, dtype = array.shape[first_axis:], array.dtype
    if len(shape) not in (2, 3):
        hint = ": use Encoder.encode_batch" if len(shape) == 4 else ""
        raise InvalidArgumentError(f"an image must have 2 or 3 dimensions, not the shape {shape}{hint}")
    bits = 1 if dtype.kind == "b" else 0  # 0 means all bits of the dtype.
    return array.address, shape, array.strides[first_axis:], dtype.itemsize, dtype.kind == "i", bits


def is_planar(layout: object) -> bool:
    if layout not in ("nhwc", "nchw"):
        raise InvalidArgumentError(f"layout must be one of 'nhwc', 'nchw', not {layout!r}")
    return layout == "nchw"


def describe_image(image: Any, device: int, stream: int | None) -> ImageSequence | np.ndarray[Any, Any]:
    """Describe an array, a list of planes or a `Picture`. `device` applies to CUDA arrays that declare none."""
    if type(image) is np.ndarray and image.dtype in _INTEGER_DTYPES and 2 <= image.ndim <= 3 and image.flags.aligned:
        return image  # `_core` inspects such an array itself, in a tenth of the time.
    description = None
    if isinstance(image, Picture):
        image, description = image.samples, image.description
    arrays = [
        _make_array_view(plane, device, stream) for plane in (image if isinstance(image, list | tuple) else (image,))
    ]
    devices = {array.device for array in arrays}
    if len(devices) != 1:
        raise InvalidArgumentError(
            f"an image needs at least one plane, and all on one device, but has {len(arrays)} planes "
            f"on {sorted(map(format_device, devices))}"
        )
    streams = frozenset(array.stream for array in arrays if array.stream is not None)
    return ImageSequence(
        [_describe_plane(array, 0) for array in arrays], devices.pop(), 1, 0, description, arrays, streams
    )


def describe_batch_tensor(tensor: Any, device: int, stream: int | None) -> ImageSequence:
    """Describe a tensor of rank 4, whose first axis indexes the images."""
    array = _make_array_view(tensor, device, stream)
    if len(array.shape) != 4:
        raise InvalidArgumentError(
            f"images must be a list or have 4 dimensions, not the shape {array.shape}: use list(images)"
        )
    streams = frozenset(() if array.stream is None else (array.stream,))
    return ImageSequence(
        [_describe_plane(array, 1)], array.device, array.shape[0], array.strides[0], None, array, streams
    )
