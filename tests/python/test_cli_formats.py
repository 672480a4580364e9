"""The outputs of `subband decode`, as independent readers parse them."""

import re
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

import subband
from reference_codecs import openjpeg_decode_planes
from samples import (
    CMYK,
    GRAY,
    LAB,
    SRGB,
    SYCC,
    corrupt_last_block,
    encode_classic,
    encode_ht,
    make_alpha_box,
    make_image,
    make_jp2,
)

ADOBE_RGB = bytes(imagecodecs.cms_profile("adobergb"))
LINEAR_GRAY = bytes(imagecodecs.cms_profile("gray", whitepoint=[0.3457, 0.3585, 1.0], gamma=1.0))


def read_pnm(path):
    data = path.read_bytes()
    header = re.match(rb"P([56])\n(\d+) (\d+)\n(\d+)\n", data)
    kind, width, height, maxval = map(int, header.groups())
    samples = np.frombuffer(data[header.end() :], ">u2" if maxval > 255 else "u1")
    return samples.astype(samples.dtype.name).reshape((height, width) if kind == 5 else (height, width, 3))


READERS = {
    "png": lambda path: imagecodecs.png_decode(path.read_bytes()),
    "tif": tifffile.imread,
    "pnm": read_pnm,
    "npy": np.load,
}


@pytest.fixture
def decode_with_cli(run_cli, tmp_path):
    """Decode bytes with the CLI, and return the output path."""

    def decode_data(data, suffix, *options):
        (tmp_path / "in").write_bytes(data)
        assert run_cli("decode", "in", "-o", f"out.{suffix}", "--overwrite", *options).stderr == ""
        return tmp_path / f"out.{suffix}"

    return decode_data


@given(
    suffix=st.sampled_from(list(READERS)),
    size=st.tuples(st.integers(2, 40), st.integers(5, 40)),
    channels=st.sampled_from([1, 2, 3, 4, 7]),
    dtype=st.sampled_from([np.uint8, np.uint16, np.int16, np.uint32, np.int32]),
)
def test_format_stores_samples_exactly_or_rejects_them(run_cli, tmp_path, suffix, size, channels, dtype):
    image = make_image(*size, channels, dtype, bits=min(20, 8 * np.dtype(dtype).itemsize))
    (tmp_path / "in").write_bytes(encode_classic(image, planar=False, bitspersample=min(20, 8 * image.itemsize)))
    output_path = tmp_path / f"out.{suffix}"
    output_path.unlink(missing_ok=True)
    is_8_or_16_bit_unsigned = dtype in (np.uint8, np.uint16)
    if {"png": is_8_or_16_bit_unsigned and channels <= 4, "pnm": is_8_or_16_bit_unsigned and channels in (1, 3)}.get(
        suffix, True
    ):
        run_cli("decode", "in", "-o", output_path)
        assert_array_equal(READERS[suffix](output_path), image, strict=True)
    else:
        assert "cannot hold" in run_cli("decode", "in", "-o", output_path, status=1).stderr
        assert not output_path.exists()


@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_writes_an_image_of_many_strips(decode_with_cli, suffix, dtype):
    image = make_image(801, 703, 3, dtype)
    assert_array_equal(READERS[suffix](decode_with_cli(encode_ht(image), suffix)), image, strict=True)


@pytest.mark.parametrize(("suffix", "kind"), [("PNG", "PNG"), ("tiff", "TIFF"), ("ppm", "PPM"), ("Pgm", "PPM")])
def test_suffix_selects_the_format(decode_with_cli, suffix, kind):
    with Image.open(decode_with_cli(encode_ht(make_image()), suffix)) as written:
        assert written.format == kind
        assert_array_equal(written, make_image())


def test_twelve_bits_stay_unscaled(decode_with_cli):
    image = make_image(channels=1, dtype=np.uint16, bits=12)
    for suffix, read in READERS.items():
        assert_array_equal(read(decode_with_cli(encode_classic(image, bitspersample=12), suffix)), image)
    assert decode_with_cli(encode_classic(image, bitspersample=12), "pnm").read_bytes().startswith(b"P5\n40 24\n4095\n")


def test_options_match_the_python_api(decode_with_cli, backend):
    data = make_jp2(make_image(300, 300), SYCC)
    options = f"--region 5,6,130,120 --reduce 1 --layers 1 --color stored --threads 1 --backend {backend}"
    expected = subband.decode(data, region=(5, 6, 130, 120), reduce=1, color="stored")
    assert_array_equal(np.load(decode_with_cli(data, "npy", *options.split())), expected)


def test_planes_are_numbered(decode_with_cli, tmp_path, backend):
    image = make_image(dtype=np.int16)
    decode_with_cli(encode_ht(image), "npy", "--planes", "--backend", backend)
    assert_array_equal(np.stack([np.load(tmp_path / f"out_{index}.npy") for index in range(3)], axis=2), image)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("channels", "profile"), [(3, ADOBE_RGB), (1, LINEAR_GRAY)], ids=["rgb", "gray"])
def test_keeps_the_icc_profile(decode_with_cli, suffix, channels, profile):
    with Image.open(decode_with_cli(make_jp2(make_image(channels=channels), profile), suffix)) as written:
        assert written.info["icc_profile"] == profile


def test_png_warns_of_a_profile_that_it_cannot_keep(run_cli, tmp_path):
    (tmp_path / "in").write_bytes(make_jp2(make_image(), ADOBE_RGB[:-8]))
    assert "warning" in run_cli("decode", "in", "-o", "out.png").stderr
    assert_array_equal(Image.open(tmp_path / "out.png"), make_image())
    assert "ICC" in run_cli("decode", "in", "-o", "view.png", "--srgb", status=1).stderr


@pytest.mark.parametrize(
    ("color", "boxes", "mode", "fits_png"),
    [
        (SRGB, make_alpha_box(3), "RGBA", True),
        (SRGB, make_alpha_box(3, premultiplied=True), "RGBA", False),
        (CMYK, b"", "CMYK", False),
    ],
    ids=["straight", "premultiplied", "cmyk"],
)
def test_four_channels_keep_their_meaning(decode_with_cli, run_cli, color, boxes, mode, fits_png):
    image = make_image(channels=4)
    path = decode_with_cli(make_jp2(image, color, boxes), "tif")
    with Image.open(path) as written, tifffile.TiffFile(path) as tiff:
        assert written.mode == mode
        assert tiff.pages[0].extrasamples == (() if color == CMYK else (2 if fits_png else 1,))
        assert_array_equal(tiff.asarray(), image)
    run_cli("decode", "in", "-o", "out.png", status=0 if fits_png else 1)


@pytest.mark.parametrize(
    ("dtype", "bits"), [(np.uint8, 1), (np.uint8, 8), (np.uint16, 12), (np.int16, 12), (np.uint32, 20)]
)
def test_srgb_scales_each_range_to_eight_bits(decode_with_cli, dtype, bits):
    image = make_image(channels=1, dtype=dtype, bits=bits)
    expected = (image + (2.0 ** (bits - 1) if dtype == np.int16 else 0.0)) * 255 / (2**bits - 1)
    rendered = np.load(decode_with_cli(encode_classic(image, bitspersample=bits), "npy", "--srgb"))
    assert rendered.dtype == np.uint8
    assert np.abs(rendered - expected).max() < 0.51


def apply_srgb_curve(linear):
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def test_srgb_applies_a_gray_profile(decode_with_cli):
    image = make_image(channels=1, dtype=np.uint16)
    assert (
        np.abs(
            np.load(decode_with_cli(make_jp2(image, LINEAR_GRAY), "npy", "--srgb")) - apply_srgb_curve(image / 65535)
        ).max()
        <= 1
    )


def test_srgb_applies_an_rgb_profile_and_keeps_alpha(decode_with_cli):
    image = make_image(channels=4)
    # Adobe RGB has the gamma 563/256, and shares its white, red and blue with sRGB.
    to_srgb = np.array([[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]])
    expected = apply_srgb_curve(np.clip((image[..., :3] / 255) ** (563 / 256) @ to_srgb.T, 0, 1))
    with Image.open(decode_with_cli(make_jp2(image, ADOBE_RGB, make_alpha_box(3)), "png", "--srgb")) as written:
        assert "icc_profile" not in written.info
        assert np.abs(np.asarray(written)[..., :3] - expected).max() <= 2
        assert_array_equal(np.asarray(written)[..., 3], image[..., 3])


def test_srgb_renders_cmyk_and_premultiplied_colors(decode_with_cli):
    inks = make_image(channels=4)
    expected = np.asarray(Image.frombytes("CMYK", (40, 24), inks.tobytes()).convert("RGB"), int)
    assert np.abs(np.load(decode_with_cli(make_jp2(inks, CMYK), "npy", "--srgb")) - expected).max() <= 1
    half = np.full((8, 8, 2), (20, 51), np.uint8)
    assert (
        np.load(decode_with_cli(make_jp2(half, GRAY, make_alpha_box(1, premultiplied=True)), "npy", "--srgb"))
        == (100, 51)
    ).all()


@pytest.mark.parametrize("axes", [(), (100, 0, 255, 128, 255, 128), (90, 10, 100, 100, 120, 140)])
def test_srgb_renders_cielab_as_openjpeg_does(decode_with_cli, axes, monkeypatch):
    # Use the system's OpenJPEG, because conda-forge's has no color management.
    monkeypatch.setattr("reference_codecs.SEARCH_PATH", "/usr/bin")
    data = make_jp2(make_image(), LAB, parameters=struct.pack(">6I4s", *axes, b"\0D50") if axes else b"")
    expected = np.stack(openjpeg_decode_planes(data, suffix=".jp2"), axis=-1) / 257
    assert np.abs(np.load(decode_with_cli(data, "npy", "--srgb")) - expected).max() <= 1


def test_srgb_rejects_non_color_bands(run_cli, tmp_path):
    (tmp_path / "in").write_bytes(encode_ht(make_image(channels=7)))
    assert "7 channels" in run_cli("decode", "in", "-o", "out.png", "--srgb", status=1).stderr


@pytest.fixture(scope="module")
def large_image():
    """Too large for a batch, and mostly blank, so that it is quick to code."""
    image = np.zeros((9001, 8000), np.uint16)
    image[:, 4000:4040] = make_image(9001, 40, 1, np.uint16)
    return image, encode_ht(image)


@pytest.mark.parametrize("suffix", READERS)
def test_streams_a_large_image(decode_with_cli, large_image, suffix):
    image, data = large_image
    # No single call may return the whole image.
    path = decode_with_cli(data, suffix, "--region", "1,3,7999,8998", "--limit", f"output_bytes={image.nbytes // 2}")
    assert np.array_equal(READERS[suffix](path), image[3:, 1:])
    path.unlink()


def test_late_failure_of_a_streamed_image_leaves_no_file(run_cli, tmp_path, large_image):
    (tmp_path / "in").write_bytes(corrupt_last_block(large_image[1]))
    assert "byte" in run_cli("decode", "in", "-o", "out.npy", status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize(
    ("shape", "dtype"), [((700, 511, 3), np.uint8), ((256, 512, 4), np.uint16), ((3, 300_000), np.uint8)]
)
def test_png_of_many_segments_is_valid_and_independent_of_threads(decode_with_cli, shape, dtype):
    image = np.random.default_rng(0).integers(np.iinfo(dtype).max + 1, size=shape, dtype=dtype)
    image[: len(image) // 3] //= 64
    stream = subband.encode(image, alpha="straight" if shape[-1] == 4 else None)
    (data,) = {decode_with_cli(stream, "png", "--threads", threads).read_bytes() for threads in (1, 3)}
    assert_array_equal(imagecodecs.png_decode(data), image)
    # libpng only warns about a wrong Adler-32 checksum.
    offset, contents = 8, b""
    while offset < len(data):
        size, chunk_type = struct.unpack_from(">I4s", data, offset)
        contents += data[offset + 8 : offset + 8 + size] if chunk_type == b"IDAT" else b""
        offset += size + 12
    assert (len(zlib.decompress(contents)), chunk_type) == (image.nbytes + len(image), b"IEND")
