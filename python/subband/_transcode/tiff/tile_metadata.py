"""Detects metadata in JPEG XR, PNG, WebP and JPEG XL tiles, which a raw codestream would lose."""

import struct

from subband._errors import TruncatedError
from subband._transcode.recoder import NotConvertibleError

# The tags of T.832 Table A.4 that only describe the coding.
_JPEG_XR_CODING_TAGS = {0xBC01, 0xBC02, 0xBC04, *range(0xBC80, 0xBC84), *range(0xBCC0, 0xBCC6)}
_IMAGE_OFFSET, _ALPHA_OFFSET = 0xBCC0, 0xBCC2
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def _has_jpeg_xr_metadata(stream: bytes) -> bool:
    """Check the tags of the image directory (T.832 A.6), and the bytes after the image planes."""
    offset = int.from_bytes(stream[4:8], "little")
    end = offset + 2 + 12 * int.from_bytes(stream[offset : offset + 2], "little")
    if end > len(stream):
        raise TruncatedError(f"the JPEG XR directory at byte {offset} ends after the file's {len(stream)} bytes")
    values = dict(struct.iter_unpack("<H6xI", stream[offset + 2 : end]))
    plane_ends = (values.get(tag, 0) + values.get(tag + 1, 0) for tag in (_IMAGE_OFFSET, _ALPHA_OFFSET))
    return not values.keys() <= _JPEG_XR_CODING_TAGS or any(stream[max(end + 4, *plane_ends) :])


def _has_png_metadata(stream: bytes) -> bool:
    offset = len(_PNG_SIGNATURE)
    while stream[offset + 4 : offset + 8] in (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"):
        offset += 12 + int.from_bytes(stream[offset : offset + 4], "big")
    return any(stream[offset:])


def _has_webp_metadata(stream: bytes) -> bool:
    offset = 12
    while stream[offset : offset + 4] in (b"VP8 ", b"VP8L", b"VP8X", b"ALPH"):
        size = int.from_bytes(stream[offset + 4 : offset + 8], "little")
        offset += 8 + size + size % 2
    return any(stream[offset:])


def _has_jpeg_xl_metadata(stream: bytes) -> bool:
    offset = 0
    while offset + 8 <= len(stream):
        size, box_type = struct.unpack_from(">I4s", stream, offset)
        if box_type not in (b"JXL ", b"ftyp", b"jxll", b"jxlc", b"jxlp"):
            return True
        header_size = 16 if size == 1 else 8
        if size == 1:
            size = int.from_bytes(stream[offset + 8 : offset + 16], "big")
        # A box of size 0 extends to the end of the file.
        offset = offset + size if size >= header_size else len(stream)
    return False


def reject_tile_metadata(stream: bytes) -> None:
    """Raise `NotConvertibleError` if `stream` has metadata. Only that of JPEG and JPEG 2000 moves into COM segments."""
    for name, signature, has_metadata in (
        ("JPEG XR", b"II\xbc", _has_jpeg_xr_metadata),
        ("PNG", _PNG_SIGNATURE, _has_png_metadata),
        ("WebP", b"RIFF", _has_webp_metadata),
        ("JPEG XL", b"\0\0\0\x0cJXL ", _has_jpeg_xl_metadata),
    ):
        if stream.startswith(signature) and has_metadata(stream):
            raise NotConvertibleError(f"a {name} tile has metadata or trailing data")
