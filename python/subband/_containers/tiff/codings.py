"""Translates the tags of a TIFF page into the `Coding` of its tiles."""

from typing import Any, Literal

import numpy as np

from subband._containers.color import get_tiff_color
from subband._containers.decompressors import (
    FLOATING_POINT_PREDICTOR,
    HORIZONTAL_PREDICTOR,
    IMAGE_CODEC_NAMES,
    LibraryDecompressor,
)
from subband._containers.tile_map import Coding, RawLayout
from subband._errors import UnsupportedError

JPEG = (7, 33007, 34892)
JPEG_2000 = (33003, 33004, 33005, 34712)
JPEG_XR = (22610, 34934)
PLANAR_SEPARATE = 2

_UNCOMPRESSED = 1
_LIBRARY_CODECS = {
    5: "lzw",
    8: "zlib",
    32773: "packbits",
    32946: "zlib",
    34887: "lerc",
    34925: "lzma",
    34926: "zstd",
    34927: "webp",
    34933: "png",
    50000: "zstd",
    50001: "webp",
    50002: "jpegxl",
    50013: "zlib",
    52546: "jpegxl",
}
_PHOTOMETRIC_CMYK = 5
_PHOTOMETRIC_YCBCR = 6
_COLORS: dict[int, Literal["rgb", "cmyk", "ycbcr"]] = {2: "rgb", _PHOTOMETRIC_CMYK: "cmyk", _PHOTOMETRIC_YCBCR: "ycbcr"}
_SAMPLE_FORMATS: dict[int, Literal["u", "i", "f"]] = {1: "u", 2: "i", 3: "f", 4: "u"}
_REVERSED_FILL_ORDER = 2
_YCBCR_COEFFICIENTS = 529
_REFERENCE_BLACK_WHITE = 532


def get_tile_size(keyframe: Any) -> tuple[int, int]:
    """Return the (width, height) of a page's tiles or strips."""
    if keyframe.is_tiled:
        return keyframe.tilewidth, keyframe.tilelength
    return keyframe.imagewidth, min(keyframe.rowsperstrip, keyframe.imagelength)


def get_sample_dtype(keyframe: Any) -> np.dtype[Any]:
    """Return the type of a page's samples. tifffile has `bool` for one bit."""
    if keyframe.dtype is None:
        raise UnsupportedError(
            f"TIFF SampleFormat {keyframe.sampleformat} with {keyframe.bitspersample} bits is not supported"
        )
    return np.dtype(np.uint8 if keyframe.dtype == np.bool_ else keyframe.dtype)


def _check_ycbcr_tags(keyframe: Any) -> None:
    """Raise unless the page has the full-range BT.601 YCbCr of JPEG, which is the only one that is converted."""
    maximum, middle = 2**keyframe.bitspersample - 1, 2 ** (keyframe.bitspersample - 1)
    expected_tags = {
        _YCBCR_COEFFICIENTS: (0.299, 0.587, 0.114),
        _REFERENCE_BLACK_WHITE: (0, maximum, middle, maximum, middle, maximum),
    }
    for code, expected in expected_tags.items():
        if (tag := keyframe.tags.get(code)) is None:
            continue
        values: list[float] = np.ravel(tag.value).astype(float).tolist()
        if len(values) == 2 * len(expected):
            values = [values[index] / max(values[index + 1], 1) for index in range(0, len(values), 2)]
        if len(values) != len(expected) or not np.allclose(values, expected, atol=1e-3):
            raise UnsupportedError(f"the TIFF {tag.name} is {values}, but only {expected} is supported")


def _make_sample_coding(keyframe: Any) -> Coding:
    """Return the coding of tiles that are uncompressed, or that imagecodecs decompresses."""
    name, bits = _LIBRARY_CODECS.get(keyframe.compression), keyframe.bitspersample
    if not isinstance(bits, int) or keyframe.sampleformat not in _SAMPLE_FORMATS:
        raise UnsupportedError(f"TIFF SampleFormat {keyframe.sampleformat} with {bits} bits is not supported")
    channels = 1 if keyframe.planarconfig == PLANAR_SEPARATE else keyframe.samplesperpixel
    color = _COLORS.get(keyframe.photometric) if channels >= 3 else None
    raw = RawLayout(bits, _SAMPLE_FORMATS[keyframe.sampleformat], color=color or "unknown")
    if name in IMAGE_CODEC_NAMES:
        if color == "ycbcr" and name != "lerc":
            raw = raw._replace(color="rgb")
        raw = raw._replace(bits_allocated=8 * get_sample_dtype(keyframe).itemsize, bits_stored=bits)
        return Coding(raw=raw, decompressor=LibraryDecompressor(name, "tiff"))

    # As in libtiff, a predictor does not apply to uncompressed data.
    predictor = int(keyframe.predictor) if name else 1
    if color == "ycbcr":
        _check_ycbcr_tags(keyframe)
        block_width, block_height = keyframe.subsampling or (2, 2)
        raw = raw._replace(chroma_block_width=block_width, chroma_block_height=block_height)
    is_subsampled = raw.chroma_block_width * raw.chroma_block_height > 1
    predictor_bits = {1: (bits,), HORIZONTAL_PREDICTOR: (8, 16, 32, 64), FLOATING_POINT_PREDICTOR: (16, 32, 64)}
    if bits not in predictor_bits.get(predictor, ()) or (predictor != 1 and is_subsampled):
        samples = "subsampled chroma" if is_subsampled else f"samples of {bits} bits"
        raise UnsupportedError(f"the TIFF Predictor {predictor} is not supported for {samples}")
    if bits % 8:
        raw = raw._replace(row_stride_bits=-(-get_tile_size(keyframe)[0] * channels * bits // 8) * 8)
    elif bits > 8 and predictor != FLOATING_POINT_PREDICTOR:
        raw = raw._replace(is_big_endian=keyframe.parent.byteorder == ">")
    has_reversed_bits = keyframe.fillorder == _REVERSED_FILL_ORDER
    if name:
        return Coding(raw=raw, decompressor=LibraryDecompressor(name, "tiff", predictor, has_reversed_bits))
    if has_reversed_bits and bits != 1:
        raise UnsupportedError(f"the TIFF FillOrder 2 is not supported for uncompressed samples of {bits} bits")
    return Coding(raw=raw._replace(is_lsb_first=has_reversed_bits))


def make_page_coding(page: Any) -> Coding:
    """Return the coding parameters of the tiles of a `TiffPage` or `TiffFrame`, or raise `UnsupportedError`."""
    keyframe = page.keyframe
    has_samples = keyframe.compression == _UNCOMPRESSED or keyframe.compression in _LIBRARY_CODECS
    if not has_samples and keyframe.compression not in JPEG + JPEG_2000 + JPEG_XR:
        name = getattr(keyframe.compression, "name", keyframe.compression)
        raise UnsupportedError(f"the TIFF compression is {name}, which is not supported: use tifffile")
    if keyframe.jpegheader:
        raise UnsupportedError("the JPEG streams of Hamamatsu NDPI are not supported")
    if keyframe.imagedepth > 1:
        raise UnsupportedError(f"the TIFF ImageDepth is {keyframe.imagedepth}, but only 1 is supported")
    if (
        keyframe.planarconfig == PLANAR_SEPARATE
        and keyframe.samplesperpixel > 1
        and keyframe.photometric == _PHOTOMETRIC_YCBCR
    ):
        raise UnsupportedError("YCbCr in separate TIFF planes (PlanarConfiguration 2) is not supported")
    if has_samples:
        return _make_sample_coding(keyframe)
    if keyframe.compression in JPEG and keyframe.photometric == _PHOTOMETRIC_CMYK:
        raise UnsupportedError("CMYK JPEG tiles are not supported: use tifffile")
    return Coding(
        tables=page.jpegtables if keyframe.compression in JPEG else None, container_color=get_tiff_color(page)
    )
