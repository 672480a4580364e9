"""Calls the C API with prebuilt arguments, as the reference for the overhead of Python and the CLI."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_double, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

BACKENDS = {"cpu": 1, "cuda": 2}
CODERS = {"ht": 1, "classic": 2}
TYPES = {"uint8": 1, "uint16": 2}


def define_struct(*groups: tuple[Any, str]) -> Any:
    """Mirrors a struct of subband.h that starts with `size`. Each group is a C type and its field names."""
    fields = [("size", c_size_t)] + [(name, field_type) for field_type, names in groups for name in names.split()]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


def make_struct(struct_type: Any, **fields: Any) -> Any:
    return struct_type(size=ctypes.sizeof(struct_type), **fields)


Options = define_struct((c_int32, "device device_index backend threads"), (c_uint64, "scratch_bytes output_bytes"))
Item = define_struct(
    (ctypes.c_char_p, "data path"),
    (c_void_p, "read context"),
    (c_int64, "length x y width height"),
    (c_int32, "reduce layers color partial"),
    (c_void_p, "tables tables_length"),
)
Picture = define_struct(
    (c_void_p, "data"),
    (c_int64, "width height channels row_stride pixel_stride channel_stride"),
    (c_int32, "type bits color_space alpha"),
    (c_void_p, "icc icc_length"),
)
EncodeOptions = define_struct(
    (c_int32, "format coder"),
    (c_double, "quality bpp"),
    (c_int32, "layers resolutions"),
    (c_int64, "tile_width tile_height"),
    (c_int32, "tlm plt"),
    (c_void_p, "stream"),
)


def make_item(stream: bytes, region: Sequence[int] = (0, 0, 0, 0), reduce: int = 0) -> Any:
    x, y, width, height = region
    return make_struct(Item, data=stream, length=len(stream), x=x, y=y, width=width, height=height, reduce=reduce)


def make_pictures(tensor: Any) -> list[Any]:
    """Returns a `subband_picture` for each image of a dense NHWC host or device tensor."""
    address = (getattr(tensor, "__array_interface__", None) or tensor.__cuda_array_interface__)["data"][0]
    count, height, width, channels = tensor.shape
    image_bytes = height * width * channels * tensor.dtype.itemsize
    shape = {"width": width, "height": height, "channels": channels, "type": TYPES[tensor.dtype.name]}
    return [make_struct(Picture, data=address + index * image_bytes, **shape) for index in range(count)]


class Library:
    """Wraps libsubband. The CPU backend uses one thread; the CUDA backend uses all threads and device memory."""

    def __init__(self, path: Path) -> None:
        self.api = ctypes.CDLL(str(path.resolve()))
        self.api.subband_error_message.restype = ctypes.c_char_p
        self.handles: dict[tuple[str, str], c_void_p] = {}

    def check(self, status: int) -> None:
        if status:
            raise OSError(f"the C API returned status {status}: {self.api.subband_error_message().decode()}")

    def get_handle(self, object_name: str, backend: str) -> c_void_p:
        if (object_name, backend) not in self.handles:
            options = make_struct(
                Options, device=BACKENDS[backend], backend=BACKENDS[backend], threads=backend == "cpu"
            )
            self.check(getattr(self.api, f"subband_{object_name}_new")(byref(options), byref(handle := c_void_p())))
            self.handles[object_name, backend] = handle
        return self.handles[object_name, backend]

    def make_job(self, operation: str, backend: str, batches: list[list[Any]], coder: str = "ht") -> Callable[[], None]:
        """Returns a function that calls `subband_<operation>` once for each batch, and then frees the results."""
        handle = self.get_handle("decoder" if operation == "decode" else "encoder", backend)
        options = byref(make_struct(EncodeOptions, coder=CODERS[coder])) if operation == "encode" else None
        arrays = [(type(batch[0]) * len(batch))(*batch) for batch in batches]
        calls = [(handle, array, c_size_t(len(array)), options, ctypes.pointer(c_void_p())) for array in arrays]
        function, free = getattr(self.api, f"subband_{operation}"), self.api.subband_result_free

        def run() -> None:
            for arguments in calls:
                self.check(function(*arguments))
            for arguments in calls:
                free(arguments[-1].contents)

        return run
