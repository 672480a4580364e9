"""An HTJ2K codec for Zarr format 3. zarr loads it through its entry point."""

import asyncio
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from zarr.abc.codec import ArrayBytesCodec

from ._plugins import CODEC_NAME, check_chunk_type, decode_chunk, encode_chunk


@dataclass(frozen=True)
class Htj2k(ArrayBytesCodec):  # type: ignore[misc]
    """A serializer that stores each chunk as an HTJ2K codestream. `quality` and `bits` are as in `subband.encode`."""

    quality: float | None = None
    bits: int | None = None

    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Htj2k":
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        return {"name": CODEC_NAME, "configuration": {k: v for k, v in asdict(self).items() if v is not None}}

    def evolve_from_array_spec(self, array_spec: Any) -> "Htj2k":
        check_chunk_type(array_spec.dtype.to_native_dtype())  # Unlike `validate`, this is also called within shards.
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("the size of a codestream depends on its samples")

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        stream, dtype = chunk_data.as_numpy_array(), chunk_spec.dtype.to_native_dtype()
        chunk = await asyncio.to_thread(decode_chunk, stream, chunk_spec.shape, dtype)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(chunk)

    async def _encode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        chunk = np.asarray(chunk_data.as_numpy_array(), chunk_spec.dtype.to_native_dtype())
        stream = await asyncio.to_thread(encode_chunk, chunk, self.quality, self.bits)
        return chunk_spec.prototype.buffer.from_bytes(bytes(stream))
