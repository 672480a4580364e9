"""Decompresses tiles with imagecodecs, which releases the GIL. The compositor calls these from its threads."""

import contextlib
import struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from subband._arrays import Array
from subband._errors import InvalidDataError, UnsupportedError

from .libraries import import_optional_package
from .tile_map import RawLayout

Shape: TypeAlias = tuple[int, int, int]

HORIZONTAL_PREDICTOR = 2
FLOATING_POINT_PREDICTOR = 3

# Each maps a name to a decoder in imagecodecs and its keywords. `deflate_decode` is libdeflate, the fastest for zlib.
_BYTE_CODECS: dict[str, tuple[str, dict[str, Any]]] = {
    "zlib": ("deflate_decode", {}),
    "deflate": ("deflate_decode", {"raw": True}),
    "zstd": ("zstd_decode", {}),
    "lzw": ("lzw_decode", {}),
    "packbits": ("packbits_decode", {}),
    "lzma": ("lzma_decode", {}),
}
_IMAGE_CODECS: dict[str, tuple[str, dict[str, Any]]] = {
    "jpegls": ("jpegls_decode", {}),
    "jpegxl": ("jpegxl_decode", {"index": 0, "keeporientation": True, "numthreads": 1}),
    "lerc": ("lerc_decode", {"masks": True}),
    "webp": ("webp_decode", {"index": 0}),
    "png": ("png_decode", {}),
}
IMAGE_CODEC_NAMES = frozenset(_IMAGE_CODECS)


class LibraryDecompressor(NamedTuple):
    """A `tile_map.Decompressor` for one codec of imagecodecs.

    A byte codec yields the stored bytes. An image codec yields interleaved little-endian words. "rle" (DICOM) yields
    planar little-endian words, and "zstd1" (CZI) little-endian words.
    """

    name: str
    extra: str
    """The pip extra that installs imagecodecs for this container."""
    predictor: int = 1
    """The TIFF Predictor of a byte codec. `FLOATING_POINT_PREDICTOR` yields little-endian words."""
    has_reversed_bits: bool = False
    """Whether the bits of each compressed byte are reversed (TIFF FillOrder 2)."""

    @property
    def library(self) -> str:
        return "imagecodecs"

    def decompress(self, stream: memoryview, out: memoryview, shape: Shape, raw: RawLayout, /) -> int:
        library = import_optional_package("imagecodecs", self.extra)
        if self.has_reversed_bits:
            stream = memoryview(library.bitorder_decode(bytes(stream)))
        try:
            if self.name == "rle":
                return _decode_dicom_rle(library, stream, out, shape, raw)
            if self.name == "zstd1":
                return _decode_czi_zstd1(library, stream, out)
            if self.name in _IMAGE_CODECS:
                return _decode_image(library, self.name, stream, out, shape, raw)
            function_name, keywords = _BYTE_CODECS[self.name]
            size = len(getattr(library, function_name)(stream, out=out, **keywords))
            if self.predictor != 1:
                return _reverse_predictor(library, self.predictor, out[:size], shape, raw)
        except (ImportError, library.DelayedImportError) as error:
            raise UnsupportedError(f"this build of imagecodecs cannot decode {self.name}: {error}") from error
        return size


def _reverse_predictor(library: Any, predictor: int, samples: memoryview, shape: Shape, raw: RawLayout) -> int:
    """Reverse a TIFF predictor in the complete rows of `samples`, and return their size."""
    kind = "f" if predictor == FLOATING_POINT_PREDICTOR else "u"
    dtype, row_length = np.dtype(f"<{kind}{raw.bits_allocated // 8}"), shape[1] * shape[2]
    row_count = len(samples) // (row_length * dtype.itemsize)
    rows = np.frombuffer(samples, dtype, row_count * row_length).reshape(row_count, *shape[1:])
    if row_count == 0:
        return 0
    if predictor == FLOATING_POINT_PREDICTOR:
        library.floatpred_decode(rows.copy(), axis=1, out=rows)
    elif raw.is_big_endian:
        library.delta_decode(rows.byteswap(inplace=True), axis=1, out=rows)
        rows.byteswap(inplace=True)
    else:
        library.delta_decode(rows, axis=1, out=rows)
    return rows.nbytes


def _decode_image(library: Any, name: str, stream: memoryview, out: memoryview, shape: Shape, raw: RawLayout) -> int:
    """Decode into `out`, so that a stream cannot allocate more than its tile. It may have fewer rows than that."""
    function_name, keywords = _IMAGE_CODECS[name]
    _, width, channels = shape
    if name == "webp":
        # An encoder omits an alpha channel that is opaque.
        keywords = keywords | {"hasalpha": channels == 4}
    elif name == "lerc":
        # The decoder does not write the pixels that its mask excludes.
        np.frombuffer(out, np.uint8).fill(0)
    image = getattr(library, function_name)(stream, out=out, **keywords)
    image, mask = image if name == "lerc" else (image, None)
    dtype = np.dtype(f"<{'f' if raw.sample_format == 'f' else 'u'}{-(-raw.bits_allocated // 8)}")
    is_float = image.dtype.kind == "f"
    has_expected_type = image.dtype == dtype if is_float or dtype.kind == "f" else image.itemsize <= dtype.itemsize
    row_shapes = [(width, channels), (width,)] if channels == 1 else [(width, channels)]
    if image.shape[1:] not in row_shapes or len(image) > shape[0] or not has_expected_type:
        raise InvalidDataError(
            f"its {name} stream has the shape {image.shape} and the type {image.dtype}, "
            f"but its container says {shape} and {raw.bits_allocated} bits"
        )
    if mask is not None and is_float:
        # libtiff codes NaN as a masked pixel.
        image[~mask] = np.nan
    words = np.frombuffer(out, dtype, image.size).reshape(image.shape)
    if image.itemsize < dtype.itemsize:
        words[...] = image.copy()
    elif not np.may_share_memory(image, words) or not image.flags.c_contiguous:
        words[...] = image.copy().view(dtype)
    return words.nbytes


def _join_byte_planes(planes: list[Array], out: Array) -> None:
    """Write little-endian words to the bytes `out`. `planes` starts with their least significant bytes."""
    if len(planes) == 2:
        # These two operations are vectorized, unlike strided copies.
        words = out.view("<u2")
        np.left_shift(planes[1], 8, out=words, dtype=np.uint16)
        np.bitwise_or(words, planes[0], out=words)
        return
    for index, plane in enumerate(planes):
        out[index :: len(planes)] = plane


def _decode_dicom_rle(library: Any, stream: memoryview, out: memoryview, shape: Shape, raw: RawLayout) -> int:
    """Decode the segments (PS3.5 Annex G). Encoders may pad one beyond the size of the frame."""
    if len(stream) < 64:
        raise InvalidDataError(f"its RLE stream has {len(stream)} bytes, but the header alone has 64")
    segment_count, *offsets = struct.unpack_from("<16I", stream)
    sample_bytes = -(-raw.bits_allocated // 8)
    if segment_count != (expected_count := shape[2] * sample_bytes) or segment_count > len(offsets):
        raise InvalidDataError(f"its RLE stream has {segment_count} segments, but its samples need {expected_count}")
    bounds = [*offsets[:segment_count], len(stream)]
    if bounds[0] < 64 or bounds != sorted(bounds):
        raise InvalidDataError(f"its RLE segments start at {bounds[:-1]}, in a stream of {len(stream)} bytes")
    if shape[2] == 1:
        # One call takes the GIL less often. No segment can overflow, so a full result means that each had its size.
        with contextlib.suppress(library.DicomrleError, ValueError, TypeError):
            if len(library.dicomrle_decode(stream, f"<u{sample_bytes}", out=out)) == len(out):
                return len(out)
    segment_size = len(out) // segment_count
    segments = []
    for index in range(segment_count):
        # The spare capacity admits any plausible padding, and bounds the memory.
        buffer = np.empty(2 * segment_size + 256, np.uint8)
        size = len(library.packbits_decode(stream[bounds[index] : bounds[index + 1]], out=buffer.data))
        if raw.bits_allocated == 1 and size >= shape[0] * shape[1] > segment_size:
            # Some encoders store a byte for each pixel of a 1-bit frame.
            buffer = np.packbits(buffer[: shape[0] * shape[1]], bitorder="little")
        elif size < segment_size:
            raise InvalidDataError(f"its RLE segment {index} decodes to {size} bytes, expected {segment_size}")
        segments.append(buffer[:segment_size])
    for channel, plane in enumerate(np.frombuffer(out, np.uint8).reshape(shape[2], -1)):
        _join_byte_planes(segments[channel * sample_bytes : (channel + 1) * sample_bytes][::-1], plane)
    return len(out)


def _decode_czi_zstd1(library: Any, stream: memoryview, out: memoryview) -> int:
    """Decode Zstandard after a header, which may say that the low bytes of 16-bit words precede the high bytes."""
    header = bytes(stream[:3])
    if header[:1] != b"\x01" and (header[:2] != b"\x03\x01" or len(header) < 3):
        raise InvalidDataError(f"its zstd1 header starts with {header.hex(' ')}, which is not a known header")
    is_packed = header[0] == 3 and header[2] & 1
    buffer = np.empty(len(out), np.uint8) if is_packed else np.frombuffer(out, np.uint8)
    size = len(library.zstd_decode(stream[header[0] :], out=buffer.data))
    if is_packed:
        size -= size % 2
        _join_byte_planes(list(buffer[:size].reshape(2, -1)), np.frombuffer(out, np.uint8, size))
    return size
