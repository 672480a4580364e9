"""`ImageFile.read_patches`, compared with OpenSlide and Pillow."""

import math

import numpy as np
import openslide
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import subband
from containers import subsample_image, write_dicom, write_svs
from samples import encode_classic, make_image

IMAGE = make_image(300, 420)


@pytest.fixture(scope="module")
def slide_path(tmp_path_factory):
    """A slide of 0.5 micrometers per pixel."""
    return write_svs(tmp_path_factory.mktemp("patches") / "slide.svs", IMAGE, 33005, 64, (1, 4))


def crop_with_background(image, x, y, width, height, background):
    return Image.fromarray(image).transform(
        (width, height), Image.Transform.AFFINE, (1, 0, x, 0, 1, y), fillcolor=(background,) * 3
    )


@pytest.mark.parametrize(
    ("mpp", "downsample"), [(0.3, 1), (0.5, 1), (0.77, 1), (1.9, 1), (1.91, 4), (2.0, 4), (3.3, 4)]
)
def test_selects_level_and_resizes_as_pillow(slide_path, backend, copy_to_host, mpp, downsample):
    corners = np.random.default_rng(0).integers(-150, 450, (12, 2))
    batch = subband.open(slide_path).read_patches(corners, (24, 16), mpp, device=backend, resample="bicubic")
    width, height = (round(length * mpp / 0.5 / downsample) for length in (24, 16))
    level, starts = subsample_image(IMAGE, downsample), np.ceil(corners / downsample).astype(int).tolist()
    expected = [crop_with_background(level, x, y, width, height, 255).resize((24, 16)) for x, y in starts]
    assert_array_equal(copy_to_host(batch.tensor), np.array(expected))


def test_equals_openslide_and_pillow(slide_path):
    corners, reference = [(0, 0), (101, 57), (300, 200)], openslide.OpenSlide(slide_path)
    regions = [reference.read_region(corner, 0, (63, 63)).convert("RGB") for corner in corners]
    expected = np.array([region.resize((32, 32), Image.Resampling.BILINEAR) for region in regions])
    patches = subband.open(slide_path).read_patches(corners, 32, 0.99, layout="nchw", mean=100, std=4).tensor
    assert_array_equal(patches, (expected.transpose(0, 3, 1, 2) - np.float32(100)) / 4)


def test_anisotropic_pixels_become_square(slide_path):
    (patch,) = subband.open(slide_path, mpp=(0.5, 0.25)).read_patches([(10, 20)], 16, 0.5).tensor
    assert_array_equal(patch, Image.fromarray(IMAGE[20:52, 10:26]).resize((16, 16), Image.Resampling.BILINEAR))


@pytest.mark.parametrize("origin", [(0, 0), (5, 3)])
def test_standalone_image_is_padded_at_each_level(backend, origin):
    stream = subband.encode(IMAGE[:101, :131], origin=origin, levels=3)
    file = subband.open(stream, background=7, backend=backend)
    corners = np.random.default_rng(1).integers(-40, 140, (24, 2))
    for level in (0, 2):
        image = subband.decode(stream, reduce=level)
        starts = [[math.ceil(value / 2**level) for value in corner] for corner in corners]
        expected = np.array([crop_with_background(image, x, y, 12, 12, 7) for x, y in starts])
        assert_array_equal(file.read_patches(corners, 12, level=level).tensor, expected)


def test_stack_requires_a_frame(tmp_path):
    frames = [make_image(20, 20, 1, seed=seed) for seed in range(2)]
    file = subband.open(write_dicom(tmp_path / "stack", list(map(encode_classic, frames)), frames[0]))
    with pytest.raises(subband.InvalidArgumentError, match="has 2 frames"):
        file.read_patches([(0, 0)], 8)
    patches = file.read_patches([(0, 0), (4, 2)], 8, frame=[1, 0]).tensor
    assert_array_equal(patches[..., 0], [frames[1][:8, :8], frames[0][2:10, 4:12]])


def test_image_without_mpp_names_the_argument():
    with pytest.raises(subband.InvalidArgumentError, match=r"open\(path, mpp=\.\.\.\)"):
        subband.open(encode_classic(IMAGE[:16, :16])).read_patches([(0, 0)], 8, 0.5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mpp": 1, "level": 0}, "mutually exclusive"),
        ({"mpp": 0}, "mpp must be a positive number"),
        ({"mpp": 1e300}, "exceeds"),
        ({"level": 2}, "level is 2"),
        ({"size": 0}, "size must be at least 1"),
        ({"corners": [(0.5, 0)]}, "corners must be rows"),
        ({"corners": (0, 0)}, "corners must be rows"),
        ({"corners": [(2**40, 0)]}, "corners must be rows"),
    ],
)
def test_rejects_invalid_argument(slide_path, options, cause):
    with pytest.raises(subband.InvalidArgumentError, match=cause):
        subband.open(slide_path).read_patches(**{"corners": [(0, 0)], **options})
