"""Functions that the plug-ins for pydicom, Pillow, zarr and numcodecs share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._decode import decode
from ._encoder import encode
from ._errors import InvalidArgumentError, InvalidDataError

CODEC_NAME = "subband_htj2k"


def make_rate_options(ratios: Sequence[float], bits_per_pixel: int) -> dict[str, Any]:
    """Convert OpenJPEG's descending compression ratios, one for each quality layer, to encoder options.

    A last ratio of at most 1 means lossless.
    """
    rates = [bits_per_pixel / ratio if ratio > 1 else None for ratio in ratios]
    return {"bpp": rates[-1], "layer_bpp": rates[:-1] or None}


def check_chunk_type(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biu" or dtype.itemsize > 4:
        raise InvalidArgumentError(f"dtype must be bool or an integer type of up to 32 bits for HTJ2K, not {dtype}")


def encode_chunk(chunk: NDArray[Any], quality: float | None, bits: int | None) -> memoryview:
    """Encode an array of any rank as a raw codestream.

    In three or more dimensions, a last axis of at most 4 elements is the channels. The leading axes are flattened to
    rows.
    """
    check_chunk_type(chunk.dtype)
    row_shape = chunk.shape[-2:] if chunk.ndim > 2 and chunk.shape[-1] <= 4 else chunk.shape[-1:]
    return encode(
        chunk.reshape(-1, *row_shape or (1,)), format="j2k", quality=quality, bits=bits, visual_weighting=False
    )


def decode_chunk(stream: NDArray[np.uint8], shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    samples: NDArray[Any] = decode(stream, color="stored")
    if samples.size != math.prod(shape):
        raise InvalidDataError(f"the codestream has the shape {samples.shape}, but the chunk has the shape {shape}")
    return samples.astype(dtype, copy=False).reshape(shape)
