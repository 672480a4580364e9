"""Transfer syntax UIDs (PS3.6 A)."""

IMPLICIT_LITTLE_ENDIAN = "1.2.840.10008.1.2"
EXPLICIT_LITTLE_ENDIAN = "1.2.840.10008.1.2.1"
ENCAPSULATED_UNCOMPRESSED = "1.2.840.10008.1.2.1.98"
DEFLATED = "1.2.840.10008.1.2.1.99"
EXPLICIT_BIG_ENDIAN = "1.2.840.10008.1.2.2"
RLE = "1.2.840.10008.1.2.5"
DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
# GE's private syntax: implicit little-endian elements with big-endian pixel data.
GE_BIG_ENDIAN_PIXELS = "1.2.840.113619.5.2"


def _make_uids(*suffixes: int) -> tuple[str, ...]:
    return tuple(f"1.2.840.10008.1.2.4.{suffix}" for suffix in suffixes)


JPEG = _make_uids(50, 51, 53, 55)
LOSSLESS_JPEG = _make_uids(57, 70)
JPEG_LS = _make_uids(80, 81)
JPEG_2000 = _make_uids(90, 91, 92, 93, 201, 202, 203)
JPEG_XL = _make_uids(110, 111, 112)
NATIVE = (IMPLICIT_LITTLE_ENDIAN, EXPLICIT_LITTLE_ENDIAN, EXPLICIT_BIG_ENDIAN, GE_BIG_ENDIAN_PIXELS)
