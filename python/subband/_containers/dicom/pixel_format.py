"""Translates the Image Pixel module (PS3.3 C.7.6.3) and the transfer syntax to a tile `Coding`."""

import functools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from subband._containers.color import get_dicom_color
from subband._containers.decompressors import LibraryDecompressor
from subband._containers.libraries import import_optional_package
from subband._containers.tile_map import Coding, RawLayout
from subband._errors import InvalidDataError, UnsupportedError

from . import syntaxes

_FLOAT_BITS_BY_TAG = {0x7FE00008: 32, 0x7FE00009: 64}
_VR_OW = int.from_bytes(b"OW", "big")
_DECOMPRESSOR_NAMES = {
    syntaxes.RLE: "rle",
    syntaxes.DEFLATED_FRAMES: "deflate",
    **dict.fromkeys(syntaxes.JPEG_LS, "jpegls"),
    **dict.fromkeys(syntaxes.JPEG_XL, "jpegxl"),
}


class PixelDescription(NamedTuple):
    """The values of `PIXEL_FORMAT_ATTRIBUTES`, with -1 for an absent number, and the form of the pixel data element."""

    syntax: str
    samples_per_pixel: float
    photometric: str
    planar_configuration: float
    rows: float
    columns: float
    bits_allocated: float
    bits_stored: float
    high_bit: float
    pixel_representation: float
    pixel_tag: int
    pixel_vr: int
    is_big_endian: bool
    is_encapsulated: bool
    has_item_headers: bool


class PixelFormat(NamedTuple):
    """The size, sample type and coding of a file's frames."""

    width: int
    height: int
    channels: int
    dtype: np.dtype[Any]
    bits_stored: int
    photometric: str
    coding: Coding
    is_jpeg: bool

    @property
    def frame_bits(self) -> int:
        """The size of one uncompressed frame."""
        raw = self.coding.raw
        assert raw is not None
        samples_per_row = 4 * -(-self.width // 2) if raw.chroma_block_width == 2 else self.width * self.channels
        return self.height * samples_per_row * raw.bits_allocated


def _require_size(keyword: str, value: float, maximum: int) -> int:
    if not 1 <= value <= maximum:
        state = "absent" if value == -1 else f"{value:g}, but must be 1 to {maximum}"
        raise InvalidDataError(f"the DICOM attribute {keyword} is {state}")
    return int(value)


def _make_raw_layout(description: PixelDescription, layout: RawLayout, channels: int) -> RawLayout:
    """Add the color space and the High Bit to `layout`."""
    photometric = description.photometric
    if channels > 1 and photometric.startswith("YBR_PARTIAL"):
        raise UnsupportedError(
            f"uncompressed samples with the PhotometricInterpretation {photometric} are not supported"
        )
    color: Literal["unknown", "gray", "rgb", "ycbcr"] = "gray" if channels == 1 else "unknown"
    if channels == 3 and (declared := get_dicom_color(photometric)) != "bands":
        color = "ycbcr" if declared == "ycbcr" else "rgb"
    # Some writers store a High Bit that is outside the sample.
    is_high_bit_valid = layout.bits_stored and layout.bits_stored <= description.high_bit < layout.bits_allocated
    return layout._replace(color=color, high_bit=int(description.high_bit) if is_high_bit_valid else None)


def _make_coding(description: PixelDescription, layout: RawLayout, channels: int) -> Coding:
    syntax, is_planar = description.syntax, channels > 1 and description.planar_configuration == 1
    decompressor_name = _DECOMPRESSOR_NAMES.get(syntax) if description.is_encapsulated else None
    if (
        not description.is_encapsulated
        or syntax == syntaxes.ENCAPSULATED_UNCOMPRESSED
        or decompressor_name == "deflate"
    ):
        is_big_endian = description.is_big_endian or syntax == syntaxes.GE_BIG_ENDIAN_PIXELS
        raw = _make_raw_layout(description, layout, channels)
        is_subsampled = raw.color == "ycbcr" and description.photometric.endswith("_422") and not is_planar
        raw = raw._replace(
            is_big_endian=is_big_endian,
            is_planar=is_planar,
            chroma_block_width=2 if is_subsampled else 1,
            has_swapped_bytes=is_big_endian and layout.bits_allocated <= 8 and description.pixel_vr == _VR_OW,
        )
    elif decompressor_name == "rle":
        raw = _make_raw_layout(description, layout, channels)._replace(is_planar=channels > 1)
    elif decompressor_name:
        raw = _make_raw_layout(description, layout, channels)
        # These codecs return whole words. JPEG XL converts a recompressed JPEG to RGB.
        is_converted = decompressor_name == "jpegxl" and raw.color == "ycbcr" and description.photometric != "YBR_FULL"
        raw = raw._replace(
            bits_allocated=max(raw.bits_allocated, 8), high_bit=None, color="rgb" if is_converted else raw.color
        )
    elif syntax in (*syntaxes.JPEG, *syntaxes.LOSSLESS_JPEG, *syntaxes.JPEG_2000, *syntaxes.NATIVE, ""):
        # The signature of each frame selects the codec, even if the file declares an uncompressed syntax.
        return Coding(container_color=get_dicom_color(description.photometric)) if channels >= 3 else Coding("stored")
    else:
        name = import_optional_package("pydicom", "dicom").uid.UID(syntax, validation_mode=0).name
        raise UnsupportedError(f"the DICOM transfer syntax is {name!r}, which is not supported")
    if not decompressor_name:
        return Coding(raw=raw)
    return Coding(raw=raw, decompressor=LibraryDecompressor(decompressor_name, "dicom"))


@functools.lru_cache(maxsize=256)
def make_pixel_format(description: PixelDescription) -> PixelFormat:
    """Validate `description`. YBR_FULL_422 is assumed to be subsampled: see `remove_subsampling`."""
    width = _require_size("Columns", description.columns, 2**31 - 1)
    height = _require_size("Rows", description.rows, 2**31 - 1)
    channels = _require_size("SamplesPerPixel", abs(description.samples_per_pixel), 16384)
    if bits := _FLOAT_BITS_BY_TAG.get(description.pixel_tag, 0):
        layout, bits_stored = RawLayout(bits, "f"), 0
    else:
        bits = _require_size("BitsAllocated", description.bits_allocated, 64)
        bits_stored = int(description.bits_stored) if 1 <= description.bits_stored <= bits else bits
        is_signed = description.pixel_representation == 1 and bits > 1
        layout = RawLayout(bits, "i" if is_signed else "u", bits_stored, is_lsb_first=True)
    dtype = np.dtype(f"{layout.sample_format}{2 ** math.ceil(math.log2(max(bits / 8, 1)))}")
    coding = _make_coding(description, layout, channels)._replace(has_item_headers=description.has_item_headers)
    is_jpeg = description.syntax in (*syntaxes.JPEG, *syntaxes.LOSSLESS_JPEG)
    return PixelFormat(width, height, channels, dtype, bits_stored, description.photometric, coding, is_jpeg)


@functools.lru_cache(maxsize=256)
def remove_subsampling(pixel_format: PixelFormat) -> PixelFormat:
    """Return the format of a file that declares YBR_FULL_422, but whose writer has upsampled the chroma."""
    coding = pixel_format.coding
    assert coding.raw is not None
    return pixel_format._replace(coding=coding._replace(raw=coding.raw._replace(chroma_block_width=1)))
