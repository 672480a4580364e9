"""ICC profiles of each kind that lcms2 converts differently."""

import struct

import numpy as np
from PIL import ImageCms

D50 = np.array([0.9642, 1, 0.8249])
# The XYZ of each primary is a row.
ADOBE_PRIMARIES = np.array([[0.6097, 0.3111, 0.0195], [0.2053, 0.6257, 0.0609], [0.1492, 0.0632, 0.7445]])
PROPHOTO_PRIMARIES = np.array([[0.7977, 0.2880, 0], [0.1352, 0.7119, 0], [0.0313, 0.0001, 0.8249]])
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def pack_fixed(values):
    return np.round(np.ravel(values) * 65536).astype(">i4").tobytes()


def pack_words(values):
    return np.round(np.clip(values, 0, 1) * 65535).astype(">u2").tobytes()


def make_profile(connection_space, tags):
    """Return a version 2 RGB input profile (ICC.1:2001-04)."""
    tags = {b"wtpt": b"XYZ \0\0\0\0" + pack_fixed(D50), **tags}
    table, data = struct.pack(">I", len(tags)), b""
    for signature, content in tags.items():
        table += struct.pack(">4sII", signature, 132 + 12 * len(tags) + len(data), len(content))
        data += content + bytes(-len(content) % 4)
    fields = (128 + len(table + data), 0x02100000, b"scnrRGB " + connection_space, b"acsp", pack_fixed(D50))
    return struct.pack(">I4xI12s12x4s28x12s48x", *fields) + table + data


def make_matrix_profile(primaries, gammas, black=0):
    tags = {}
    for name, primary, gamma in zip((b"r", b"g", b"b"), primaries, gammas, strict=True):
        curve = black + (1 - black) * np.linspace(0, 1, 1024) ** gamma
        tags[name + b"XYZ"] = b"XYZ \0\0\0\0" + pack_fixed(primary)
        tags[name + b"TRC"] = b"curv\0\0\0\0" + struct.pack(">I", len(curve)) + pack_words(curve)
    return make_profile(b"XYZ ", tags)


def make_table_profile(seed, gain):
    """Return a scanner's kind of profile: a 3-D table to CIELab, with crosstalk and a gamut beyond sRGB."""
    rng = np.random.default_rng(seed)
    rgb = np.stack(np.meshgrid(*[np.linspace(0, 1, 17)] * 3, indexing="ij"), -1)
    rgb = rgb + 0.3 * rgb * (1 - rgb) * np.sin(rgb @ rng.normal(0, 2, (3, 3)))
    xyz = gain * rgb ** rng.uniform(1, 2.4, 3) @ ADOBE_PRIMARIES / D50
    x, y, z = np.moveaxis(np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116), -1, 0)
    lab = np.stack([(116 * y - 16) * 652.8, (500 * (x - y) + 128) * 256, (200 * (y - z) + 128) * 256], -1) / 65535
    curves = pack_words([0, 1] * 3)
    header = b"mft2\0\0\0\0\3\3\x11\0" + pack_fixed(np.eye(3)) + struct.pack(">HH", 2, 2)
    return make_profile(b"Lab ", {b"A2B0": header + curves + pack_words(lab) + curves})


def read_srgb_primaries():
    profile = SRGB_PROFILE.profile
    return [colorant[0] for colorant in (profile.red_colorant, profile.green_colorant, profile.blue_colorant)]


PROFILES = {
    "adobe": make_matrix_profile(ADOBE_PRIMARIES, [2.2] * 3),
    "prophoto": make_matrix_profile(PROPHOTO_PRIMARIES, [1.8, 1, 2.6]),
    "raised_black": make_matrix_profile(ADOBE_PRIMARIES, [2.2] * 3, black=0.01),
    "curves_only": make_matrix_profile(read_srgb_primaries(), [1.8] * 3),
    "table": make_table_profile(0, gain=1),
    "table_with_clipped_white": make_table_profile(1, gain=1.6),
}
