"""Exchanges tensors and CUDA streams with other libraries, through DLPack and the array interfaces.

This module imports none of those libraries.
"""

import contextlib
import operator
import sys
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

import numpy as np

from . import _core
from ._devices import format_device
from ._errors import InvalidArgumentError

# DLPack's device types (kDLCPU, kDLCUDAHost; kDLCUDA, kDLCUDAManaged) and its special `stream` values.
_HOST_DEVICES = (1, 3)
_CUDA_DEVICES = (2, 13)
_NO_STREAM = -1
_DEFAULT_STREAM = 1

_DTYPE_NAMES = {np.dtype(code): np.dtype(code).name for code in np.typecodes["AllInteger"] + "ef"}

PerChannel: TypeAlias = float | Sequence[float] | np.ndarray[Any, Any] | None


class _Tensor:
    __slots__ = ("_address", "_exporter", "dtype", "shape")

    def __init__(self, exporter: Any, address: int, shape: Sequence[int], dtype: str) -> None:
        self._exporter = exporter
        self._address = address
        self.shape: tuple[int, ...] = tuple(shape)
        self.dtype: np.dtype[Any] | Literal["bfloat16"] = "bfloat16" if dtype == "bfloat16" else np.dtype(dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> str:
        """The device name, such as "cuda:0"."""
        device_type, index = self.__dlpack_device__()
        return format_device(None if device_type in _HOST_DEVICES else index)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # `stream` is ignored: the samples are complete, and the memory is reused only after all work that is queued on
        # the device.
        return self._exporter.__dlpack__(max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        device: tuple[int, int] = self._exporter.__dlpack_device__()
        return device


class HostTensor(_Tensor):
    """A contiguous host tensor of bfloat16, which NumPy lacks.

    `torch.from_dlpack` and `jax.dlpack.from_dlpack` import it without a copy.
    """

    __slots__ = ()

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("NumPy has no bfloat16: use torch.from_dlpack or jax.dlpack.from_dlpack")


class DeviceTensor(_Tensor):
    """A contiguous tensor in GPU memory. Its samples are complete when it is returned.

    `torch.from_dlpack`, `cupy.from_dlpack` and `jax.dlpack.from_dlpack` import it without a copy.
    """

    __slots__ = ()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if isinstance(self.dtype, str):
            raise AttributeError("__cuda_array_interface__ cannot describe bfloat16: use DLPack")
        return {
            "version": 3,
            "data": (self._address, False),
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": None,
            "stream": None,
        }

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(f"the tensor is on the GPU ({self.device}): use torch.from_dlpack, or decode with device='cpu'")


def wrap_result(result: Any) -> Any:
    """Convert a result of `_core` to a `HostTensor` or a `DeviceTensor`. A NumPy array is returned as it is."""
    if not isinstance(result, tuple):
        return result
    return (HostTensor if result[0].__dlpack_device__()[0] in _HOST_DEVICES else DeviceTensor)(*result)


def get_stream_handle(stream: Any) -> int | None:
    """Return the `cudaStream_t` of an integer, or of a stream object of PyTorch, CuPy or cuda.core."""
    if stream is None:
        return None
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not hasattr(handle, "__index__") or not 0 <= operator.index(handle) < 2**64:
        raise InvalidArgumentError(f"stream must be a CUDA stream or its handle, not {stream!r}")
    return operator.index(handle)


class Destination(NamedTuple):
    """The caller's `out` and the sample conversion. `address` is None if there is no `out`.

    `_core` reads the fields by position, except `owner`, which keeps the memory alive.
    """

    address: int | None
    shape: tuple[int, ...]
    out_dtype: str
    dtype: str | None
    mean: list[float]
    std: list[float]
    owner: object


def get_dtype_name(dtype: Any) -> str:
    """Return the name of a supported output dtype, from a name or a dtype of NumPy, PyTorch, JAX or CuPy."""
    try:
        name = str(np.dtype(dtype))
    except (TypeError, ValueError):
        name = str(dtype).removeprefix("torch.")
    if name not in ("int32", "float16", "bfloat16", "float32"):
        raise InvalidArgumentError(
            f"dtype must be int32, float16, bfloat16, float32, or None for the stored type, not {name}"
        )
    return name


def _parse_per_channel(values: Any, name: str) -> list[float]:
    if values is None:
        return []
    try:
        array = np.asarray(values.tolist() if hasattr(values, "tolist") else values)
    except ValueError:
        array = np.empty(0)
    if array.dtype.kind not in "iuf" or array.size == 0 or array.squeeze().ndim > 1:
        raise InvalidArgumentError(f"{name} must be a number, or one for each channel, not {values!r}")
    return [float(value) for value in array.flat]


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def get_array_interface(
    tensor: Any, default_device: int | None, stream: int | None, name: str = "out", writable: bool = True
) -> tuple[object, dict[str, Any], int | None]:
    """Return the object that keeps the memory of `tensor` alive, its array interface, and its CUDA device index.

    `name` identifies the argument in error messages. The device index is None for host memory.
    """
    if isinstance(tensor, np.ndarray):
        return tensor, tensor.__array_interface__, None
    if hasattr(tensor, "__dlpack__"):
        torch: Any = sys.modules.get("torch")
        is_torch, is_jax = _is_instance(tensor, "torch", "Tensor"), _is_instance(tensor, "jax", "Array")
        # These libraries export their immutable arrays without DLPack's read-only flag.
        if writable and (is_jax or _is_instance(tensor, "tensorflow", "Tensor")):
            raise InvalidArgumentError(
                f"{name} is a {type(tensor).__name__}, which is immutable: omit it and pass the result to from_dlpack"
            )
        if is_torch and not (tensor.is_cpu or tensor.is_cuda):
            raise InvalidArgumentError(f"{name} is on {tensor.device}, which is neither the host nor a CUDA device")
        # `__dlpack_device__` of PyTorch queries CUDA for whether host memory is pinned, which fails in a forked child.
        device_type, index = (_HOST_DEVICES[0], 0) if is_torch and tensor.is_cpu else tensor.__dlpack_device__()
        if device_type not in _HOST_DEVICES + _CUDA_DEVICES:
            raise InvalidArgumentError(
                f"{name} has DLPack device type {device_type}, which is neither the host nor CUDA"
            )
        on_host = device_type in _HOST_DEVICES
        # Without `stream`, `_core` synchronizes the device, so the producer need not synchronize.
        stream_argument = {} if on_host else {"stream": _NO_STREAM if stream is None else stream or _DEFAULT_STREAM}
        if is_jax:
            # JAX may not have launched the array's computation yet, and interprets stream=-1 as a stream handle.
            tensor.block_until_ready()
            stream_argument = {}
        try:
            # PyTorch exports only tensors that are on its current device.
            with torch.cuda.device(index) if is_torch and not on_host else contextlib.nullcontext():
                try:
                    capsule = tensor.__dlpack__(max_version=(1, 0), copy=False, **stream_argument)
                except TypeError:  # The producer predates DLPack 1.0.
                    capsule = tensor.__dlpack__(**stream_argument)
        except BufferError as error:
            raise InvalidArgumentError(f"{name} cannot be exported through DLPack: {error}") from error
        return *_core.describe_capsule(capsule, writable), None if on_host else index
    if hasattr(tensor, "__cuda_array_interface__"):
        interface = tensor.__cuda_array_interface__
        # The interface does not name the device. An empty array may have a null pointer.
        address = interface["data"][0]
        index = (default_device or 0) if 0 in interface["shape"] else _core.find_cuda_device(address)
        if index is None:
            raise InvalidArgumentError(f"{name} has __cuda_array_interface__, but {address:#x} is not CUDA memory")
        return tensor, interface, index
    raise InvalidArgumentError(f"{name} must be a NumPy array or a DLPack or CUDA tensor, not {type(tensor).__name__}")


def _is_dense(shape: Sequence[int], strides: Sequence[int] | None, expected_stride: int) -> bool:
    if strides is None or 0 in shape:
        return True
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != expected_stride:
            return False
        expected_stride *= size
    return True


def make_destination(
    out: Any,
    stream: Any,
    device: int | None,
    dtype: Any = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    *,
    is_single_image: bool,
    is_stack: bool = False,
    rank: int = 4,
) -> tuple[Destination | None, int | None]:
    """Validate `out` and the conversion arguments, and return them with the stream handle, as `_core` takes them.

    `out` is a batch with `rank` dimensions by default, one image with `is_single_image`, and the frames of one image if
    `is_stack` is also set.
    """
    if out is None and stream is None and dtype is None and mean is None and std is None:
        return None, None
    handle = get_stream_handle(stream)
    conversion = (
        None if dtype is None else get_dtype_name(dtype),
        _parse_per_channel(mean, "mean"),
        _parse_per_channel(std, "std"),
    )
    if out is None:
        return Destination(None, (), "", *conversion, None) if any(conversion) else None, handle
    owner, interface, out_device = get_array_interface(out, device, handle)
    address, read_only = interface["data"]
    shape = tuple(interface["shape"])
    # The array interface cannot express the bfloat16 of ml_dtypes, so use the dtype of a NumPy array.
    out_dtype = out.dtype if isinstance(out, np.ndarray) else np.dtype(interface["typestr"])
    if out_device != device:
        raise InvalidArgumentError(f"out is on {format_device(out_device)}, but device is {format_device(device)!r}")
    if read_only:
        raise InvalidArgumentError("out is read-only")
    ranks = (3, 4) if is_stack else (2, 3) if is_single_image else (rank,)
    if len(shape) not in ranks:
        raise InvalidArgumentError(f"out must have {' or '.join(map(str, ranks))} dimensions, not the shape {shape}")
    if not _is_dense(shape, interface.get("strides"), out_dtype.itemsize) or address % out_dtype.alignment:
        raise InvalidArgumentError(
            f"out must be dense, in C order and aligned to {out_dtype.alignment} bytes, but has the shape {shape}, "
            f"the strides {interface.get('strides')} and the address {address:#x}"
        )
    if interface.get("stream") not in (None, handle):
        handle = None  # `out` has pending work on a second stream, so synchronize the device.
    if is_single_image:
        shape = (*shape, 1)[:4] if is_stack else (1, *shape, 1)[:4]
    name = "bfloat16" if interface.get("bfloat16") else _DTYPE_NAMES.get(out_dtype) or str(out_dtype)
    if _is_instance(out, "torch", "Tensor") and not out.is_inference():
        # This marks an in-place operation, so that autograd rejects a graph that saved the old values.
        sys.modules["torch"].autograd.graph.increment_version(out)
    return Destination(address, shape, name, *conversion, owner), handle
