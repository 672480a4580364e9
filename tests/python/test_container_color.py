"""The rule that resolves the color space if a container and its stream disagree (docs/formats.md)."""

import imagecodecs
import numpy as np
import pytest
import tifffile

import subband
from jpegs import encode_jpeg, make_segment
from samples import SRGB, SYCC, encode_classic, encode_jxr, make_image, make_jp2
from subband._containers import color as color_rules

IMAGE = make_image(32, 48)


def make_jpeg(*, jfif=False, adobe=None, identifiers=b"\1\2\3", subsampling=0):
    complete = encode_jpeg(IMAGE, subsampling=subsampling)
    stream = bytearray(complete[complete.index(b"\xff\xdb") :])
    frame, scan = stream.index(b"\xff\xc0"), stream.index(b"\xff\xda")
    stream[frame + 10 : frame + 19 : 3] = stream[scan + 5 : scan + 11 : 2] = identifiers
    adobe_segment = b"" if adobe is None else make_segment(0xEE, b"Adobe\0\x64\0\0\0\0" + bytes([adobe]))
    return complete[: complete.index(b"\xff\xdb") if jfif else 2] + adobe_segment + bytes(stream)


def make_lossless_jpeg_with_jfif():
    lossless, baseline = imagecodecs.jpeg8_encode(IMAGE, lossless=True), encode_jpeg(IMAGE)
    stream = bytearray(lossless[lossless.index(b"\xff\xc3") :])
    scan = stream.index(b"\xff\xda")
    stream[10:19:3] = stream[scan + 5 : scan + 11 : 2] = b"\1\2\3"
    return baseline[: baseline.index(b"\xff\xdb")] + bytes(stream)


# (stream, expected color if the container declares RGB, expected color if it declares YCbCr)
CASES = {
    "JPEG without indicators": (make_jpeg(), "rgb", "ycbcr"),
    "JFIF": (make_jpeg(jfif=True), "ycbcr", "ycbcr"),
    "subsampled JPEG": (make_jpeg(subsampling=1), "ycbcr", "ycbcr"),
    "Adobe YCbCr": (make_jpeg(adobe=1), "ycbcr", "ycbcr"),
    "Adobe RGB": (make_jpeg(adobe=0), "rgb", "rgb"),
    "Adobe RGB, JFIF": (make_jpeg(adobe=0, jfif=True), "rgb", "ycbcr"),
    "Adobe RGB, JFIF, subsampled": (make_jpeg(adobe=0, jfif=True, subsampling=2), "ycbcr", "ycbcr"),
    "RGB identifiers, JFIF": (make_jpeg(identifiers=b"RGB", jfif=True), "rgb", "rgb"),
    "rgb identifiers, subsampled": (make_jpeg(identifiers=b"rgb", subsampling=2), "rgb", "rgb"),
    "RGB identifiers, Adobe YCbCr": (make_jpeg(identifiers=b"RGB", adobe=1), "ycbcr", "ycbcr"),
    "lossless RGB JPEG": (imagecodecs.jpeg8_encode(IMAGE, lossless=True), "rgb", "rgb"),
    "lossless JPEG, JFIF": (make_lossless_jpeg_with_jfif(), "rgb", "ycbcr"),
    "gray JPEG": (encode_jpeg(IMAGE[..., 0]), "stored", "stored"),
    "codestream": (encode_classic(IMAGE, mct=False), "rgb", "ycbcr"),
    "component transform": (encode_classic(IMAGE, mct=True), "rgb", "rgb"),
    "subsampled codestream": (bytes(subband.transcode(make_jpeg(subsampling=2), "j2k")), "ycbcr", "ycbcr"),
    "sRGB box": (make_jp2(IMAGE, SRGB), "rgb", "ycbcr"),
    "sYCC box": (make_jp2(IMAGE, SYCC), "ycbcr", "ycbcr"),
    "gray codestream": (encode_classic(IMAGE[..., 0].copy()), "stored", "stored"),
    "JPEG XR": (encode_jxr(IMAGE), "auto", "auto"),
    "corrupt header": (bytes(99), "rgb", "ycbcr"),
}


@pytest.mark.parametrize("name", CASES)
def test_stream_overrides_container(name):
    stream, under_rgb, under_ycbcr = CASES[name]
    for declared, expected in ("rgb", under_rgb), ("ycbcr", under_ycbcr):
        color, conflict = color_rules.resolve_color(stream, declared)
        assert color == expected
        assert (conflict is not None) == ({declared, expected} == {"rgb", "ycbcr"})
        assert color_rules.resolve_color(stream, f"always_{declared}") == (declared, None)
    assert color_rules.resolve_color(stream, "bands") == ("stored" if under_rgb == "rgb" else under_rgb, None)


def test_sycc_box_over_a_component_transform_follows_the_container():
    stream = make_jp2(IMAGE, SYCC).partition(b"jp2c")[0][:-4] + b"\0\0\0\0jp2c" + encode_classic(IMAGE, mct=True)
    assert [color_rules.resolve_color(stream, declared).color for declared in ("rgb", "ycbcr")] == ["rgb", "ycbcr"]


@pytest.mark.parametrize("name", CASES)
def test_prefix_never_raises_and_headers_suffice(name):
    stream, expected, _ = CASES[name]
    colors = [color_rules.resolve_color(memoryview(stream)[:size], "rgb").color for size in range(len(stream))]
    assert (colors[0], colors[-1]) == ("rgb", expected)


def test_dicom_photometric_interpretations():
    names = ["RGB", "YBR_RCT", "YBR_ICT", "YBR_FULL", "YBR_FULL_422", "MONOCHROME2", None]
    assert list(map(color_rules.get_dicom_color, names)) == ["rgb"] * 3 + ["ycbcr"] * 2 + ["bands"] * 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"compression": 34712}, "rgb"),
        ({"compression": 34712, "photometric": "ycbcr"}, "ycbcr"),
        ({"compression": 34712, "photometric": "minisblack", "planarconfig": "contig"}, "bands"),
        ({"compression": 33003, "description": "Aperio Image Library", "metadata": None}, "always_ycbcr"),
        ({"compression": 33003}, "ycbcr"),
        ({"compression": 33003, "ome": True}, "rgb"),
        ({"compression": 33003, "software": "OME Bio-Formats 7.3.1"}, "rgb"),
        ({"compression": 33005}, "always_rgb"),
    ],
)
def test_tiff_tags_determine_declared_color(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "image.tif", np.zeros((16, 16, 3), np.uint8), tile=(16, 16), **options)
    with tifffile.TiffFile(tmp_path / "image.tif") as tiff:
        assert color_rules.get_tiff_color(tiff.pages.first) == expected
