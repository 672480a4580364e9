"""`srgb`, against lcms2 through Pillow."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms

import subband
from profiles import PROFILES, SRGB_PROFILE
from samples import SRGB, encode_ht, make_alpha_box, make_image, make_jp2
from subband import Item


def convert_with_lcms(image, profile):
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    return np.asarray(
        ImageCms.profileToProfile(Image.fromarray(image), source, SRGB_PROFILE, ImageCms.Intent.PERCEPTUAL)
    )


def make_colors(side):
    """Return random colors, a quarter of whose samples lie at or near the ends of the range."""
    rng = np.random.default_rng(0)
    shape = (side, side + 3, 3)
    return np.where(rng.random(shape) < 0.25, rng.integers(-4, 4, shape), rng.integers(0, 256, shape)).astype(np.uint8)


def decode_srgb(backend, source, **options):
    return subband.Decoder(backend=backend).decode(Item(source, srgb=True, **options))


@pytest.mark.parametrize("name", PROFILES)
def test_is_within_two_levels_of_lcms(backend, name):
    image = make_colors(400 if backend == "cpu" else 60)
    source = subband.encode(image, icc=PROFILES[name])
    expected = convert_with_lcms(image, PROFILES[name]).astype(int)
    assert np.abs(expected - image).max() > 10
    result = decode_srgb(backend, source)
    assert_allclose(result, expected, rtol=0, atol=2)
    assert_array_equal(result, decode_srgb("cpu", source), strict=True)


@pytest.mark.parametrize("name", ["adobe", "table"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_converts_deep_samples_and_keeps_alpha(backend, name, dtype):
    colors = make_colors(30)
    scale = np.iinfo(dtype).max // 255
    image = np.dstack([colors, colors[::-1, :, 0]]).astype(dtype) * dtype(scale)
    source = make_jp2(image, PROFILES[name], make_alpha_box(3))
    result = decode_srgb(backend, source)
    assert_allclose(result[..., :3] / scale, convert_with_lcms(colors, PROFILES[name]), rtol=0, atol=2)
    assert_array_equal(result[..., 3], image[..., 3])
    assert_array_equal(result, decode_srgb("cpu", source), strict=True)


def test_follows_resampling_and_precedes_normalization(backend):
    image = make_colors(50)
    resized = np.asarray(Image.fromarray(image).resize((21, 34), Image.Resampling.BILINEAR))
    names = ["adobe", "table", "adobe"]
    items = [Item(subband.encode(image, icc=PROFILES[name]), size=(21, 34), srgb=True) for name in names]
    converted = np.stack([decode_srgb("cpu", subband.encode(resized, icc=PROFILES[name])) for name in names])
    batch = subband.Decoder(backend=backend).decode_batch(items, "nchw", mean=[1, 2, 3], std=4)
    assert_array_equal(batch.tensor, ((converted - np.float32([1, 2, 3])) / 4).transpose(0, 3, 1, 2), strict=True)


def test_changes_nothing_without_another_rgb_profile():
    image = make_colors(20)
    for source in (encode_ht(image), make_jp2(image, SRGB), make_jp2(image, SRGB_PROFILE.tobytes())):
        assert_array_equal(decode_srgb("cpu", source), image)
    gray = make_image(channels=1)
    with pytest.warns(subband.DecodeWarning, match="read as gray"):
        assert_array_equal(decode_srgb("cpu", make_jp2(gray, PROFILES["adobe"])), gray)


def test_corrupt_profile_fails_only_its_item():
    sources = [make_jp2(make_image(), profile) for profile in (PROFILES["table"][:2000], PROFILES["table"])]
    batch = subband.Decoder().decode_batch([Item(source, srgb=True) for source in sources])
    assert [(error.index, error.code) for error in batch.errors] == [(0, "invalid_data")]
    assert "ICC profile" in batch.errors[0].message
    assert batch.groups[0].indices == [1]
