"""Seeded test images, and their encodings by OpenJPH, OpenJPEG and jxrlib through imagecodecs."""

import struct

import imagecodecs
import numpy as np


def make_image(height=24, width=40, channels=3, dtype=np.uint8, seed=0, bits=None):
    """Return a noisy gradient over the range of `dtype`, or of `bits`. With one channel, it has two dimensions."""
    bits = bits or 8 * np.dtype(dtype).itemsize
    min_value = -(2 ** (bits - 1)) if np.dtype(dtype).kind == "i" else 0
    y, x = np.mgrid[:height, :width]
    noise = np.random.default_rng(seed).random((height, width, channels))
    values = ((x + y) / (height + width))[..., None] * 0.75 + noise * 0.25
    image = (min_value + np.floor(values * 2**bits)).astype(dtype)
    return image[..., 0] if channels == 1 else image


def encode_ht(image, **options):
    return bytes(imagecodecs.htj2k_encode(image, **{"reversible": True, "planar": False, **options}))


def encode_classic(image, **options):
    return bytes(imagecodecs.jpeg2k_encode(image, **{"reversible": True, "codecformat": "j2k", **options}))


def encode_jxr(image, **options):
    return bytes(imagecodecs.jpegxr_encode(image, **options))


def corrupt_last_block(stream):
    """Make the suffix length Scup of the last HT code-block too large (T.814 7.1.1). The headers stay valid."""
    return stream[:-3] + b"\xff" + stream[-2:]


def strip_end_marker(stream):
    return stream[:-2]


def make_box(box_type, content):
    return struct.pack(">I", 8 + len(content)) + box_type + content


def make_jp2(image, color, header_boxes=b"", boxes=b"", bits=None, parameters=b""):
    """Return a JP2 file of an unsigned image. `color` is an enumerated color space or an ICC profile."""
    bits = bits or 8 * image.itemsize
    channels = image.shape[2] if image.ndim == 3 else 1
    method = b"\2\0\0" + color if isinstance(color, bytes) else struct.pack(">BxxI", 1, color) + parameters
    header = make_box(b"ihdr", struct.pack(">IIHBBxx", *image.shape[:2], channels, bits - 1, 7)) + make_box(
        b"colr", method
    )
    return (
        make_box(b"jP  ", b"\r\n\x87\n")
        + make_box(b"ftyp", b"jp2 \0\0\0\0jp2 ")
        + make_box(b"jp2h", header + header_boxes)
        + boxes
        + make_box(b"jp2c", encode_classic(image, mct=False, bitspersample=bits))
    )


def make_alpha_box(color_count, premultiplied=False):
    """Return a channel definition box with `color_count` color channels followed by an opacity channel."""
    rows = [(index, 0, index + 1) for index in range(color_count)] + [(color_count, 2 if premultiplied else 1, 0)]
    return make_box(b"cdef", struct.pack(">H", len(rows)) + b"".join(struct.pack(">HHH", *row) for row in rows))


CMYK, LAB, SRGB, GRAY, SYCC, ESYCC = 12, 14, 16, 17, 18, 24
