"""An HTJ2K codec for numcodecs, and thus for Zarr format 2. numcodecs loads it through its entry point."""

from typing import Any

import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_contiguous_ndarray, ensure_ndarray, ndarray_copy
from numpy.typing import DTypeLike

from ._errors import InvalidArgumentError
from ._info import info
from ._plugins import CODEC_NAME, check_chunk_type, decode_chunk, encode_chunk


class Htj2k(Codec):  # type: ignore[misc]
    """Stores an array of booleans or integers as an HTJ2K codestream.

    Args:
        quality, bits: As for `subband.encode`.
        dtype: The array's dtype. A codestream stores only a bit depth and a sign, so this is required if the array is
            byte-swapped, or if `bits` fits in a narrower dtype.
    """

    codec_id = CODEC_NAME

    def __init__(self, quality: float | None = None, bits: int | None = None, dtype: DTypeLike | None = None) -> None:
        self.quality = quality
        self.bits = bits
        self.dtype = None if dtype is None else np.dtype(dtype).str

    def _get_decoded_dtype(self, bits: int, signed: bool) -> np.dtype[Any]:
        return np.dtype(self.dtype or np.min_scalar_type(-(2 ** (bits - 1)) if signed else 2**bits - 1))

    def encode(self, buf: Any) -> bytes:
        """Return the codestream of `buf`. Raise `InvalidArgumentError` if decoding would not restore its dtype."""
        array = ensure_ndarray(buf)
        check_chunk_type(array.dtype)
        decoded_dtype = self._get_decoded_dtype(self.bits or 8 * array.itemsize, array.dtype.kind == "i")
        if decoded_dtype != array.dtype and (array.dtype.kind != "b" or decoded_dtype.itemsize != 1):
            raise InvalidArgumentError(
                f"{array.dtype} would decode as {decoded_dtype}: pass dtype={array.dtype.str!r} to the codec"
            )
        # numcodecs requires a round trip of the bytes in memory order, so transpose a Fortran-ordered array.
        return bytes(encode_chunk(array.T if array.flags.fnc else array, self.quality, self.bits))

    def decode(self, buf: Any, out: Any = None) -> Any:
        """Decode the codestream `buf`, into `out` if that is not None. The errors are those of `subband.decode`."""
        stream = ensure_contiguous_ndarray(buf).view(np.uint8)
        header = info(stream)
        dtype = self._get_decoded_dtype(header.channel_info[0].bits, header.channel_info[0].signed)
        return ndarray_copy(decode_chunk(stream, header.shape, dtype), out)
