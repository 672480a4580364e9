"""Decodes, encodes and transcodes JPEG 2000, HTJ2K, JPEG and JPEG XR images, on SIMD CPUs and with CUDA."""

import importlib
from typing import TYPE_CHECKING

from . import _core
from ._batch import Batch, Group, GroupError, ItemError, Pending, Prepared, Route
from ._decode import decode, decode_batch, decode_planes
from ._decoder import Decoder
from ._encoder import EncodedBatch, Encoder, Options, TranscodedBatch, TranscodeReport, encode, transcode
from ._errors import (
    BackendUnavailableError,
    DecodeWarning,
    DeviceFailureError,
    Error,
    InvalidArgumentError,
    InvalidDataError,
    IoError,
    LimitExceededError,
    OutOfMemoryError,
    ResidentOutputRequiresCudaError,
    TruncatedError,
    UnsupportedBackendError,
    UnsupportedError,
)
from ._info import Channel, Component, Info, UuidBox, XmlBox, info
from ._items import Item, LookupTable, Rect, Rescale, Source, Window
from ._pictures import Description, Picture
from ._system import cuda_allocation_count, cuda_unavailable_reason, simd_target
from ._tensors import DeviceTensor, HostTensor

if TYPE_CHECKING:
    from ._bands import BandStack, open_bands
    from ._image_file import ImageFile
    from ._open import open
    from ._series.discovery import FoundSeries, find_series
    from ._series.reader import Series, read_series
    from ._transcode.files import transcode_files
    from ._transcode.job import FileReport
else:
    # These modules take two thirds of the import time, so each is imported on first use.
    _LAZY_MODULES = {
        "BandStack": "._bands",
        "FileReport": "._transcode.job",
        "FoundSeries": "._series.discovery",
        "ImageFile": "._image_file",
        "Series": "._series.reader",
        "find_series": "._series.discovery",
        "open": "._open",
        "open_bands": "._bands",
        "read_series": "._series.reader",
        "transcode_files": "._transcode.files",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(_LAZY_MODULES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_MODULES})


__version__: str = _core.version()

__all__ = [
    "BackendUnavailableError",
    "BandStack",
    "Batch",
    "Channel",
    "Component",
    "DecodeWarning",
    "Decoder",
    "Description",
    "DeviceFailureError",
    "DeviceTensor",
    "EncodedBatch",
    "Encoder",
    "Error",
    "FileReport",
    "FoundSeries",
    "Group",
    "GroupError",
    "HostTensor",
    "ImageFile",
    "Info",
    "InvalidArgumentError",
    "InvalidDataError",
    "IoError",
    "Item",
    "ItemError",
    "LimitExceededError",
    "LookupTable",
    "Options",
    "OutOfMemoryError",
    "Pending",
    "Picture",
    "Prepared",
    "Rect",
    "Rescale",
    "ResidentOutputRequiresCudaError",
    "Route",
    "Series",
    "Source",
    "TranscodeReport",
    "TranscodedBatch",
    "TruncatedError",
    "UnsupportedBackendError",
    "UnsupportedError",
    "UuidBox",
    "Window",
    "XmlBox",
    "cuda_allocation_count",
    "cuda_unavailable_reason",
    "decode",
    "decode_batch",
    "decode_planes",
    "encode",
    "find_series",
    "info",
    "open",
    "open_bands",
    "read_series",
    "simd_target",
    "transcode",
    "transcode_files",
]
