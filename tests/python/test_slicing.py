"""Opened files support NumPy's indexing and dask."""

import dask.array
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_array_equal

import subband
from samples import corrupt_last_block, encode_ht, make_image
from scenes import upsample

RGB = make_image(70, 90)
GRAY = make_image(70, 90, 1, np.uint16)
STACK = np.stack([make_image(40, 50, 1, np.uint16, seed) for seed in range(5)])


@pytest.fixture(scope="module", params=["rgb", "gray", "stack", "bands"])
def file_and_image(request, tmp_path_factory):
    if request.param == "stack":
        path = tmp_path_factory.mktemp("slicing") / "stack.tif"
        tifffile.imwrite(path, STACK, photometric="minisblack", tile=(16, 16), compression="jpeg2000")
        return subband.open(path), STACK
    if request.param == "bands":
        file = subband.open_bands([encode_ht(GRAY[:35, :45]), encode_ht(RGB), encode_ht(GRAY)])
        return file, np.dstack([upsample(GRAY[:35, :45], 2), RGB, GRAY])
    image = RGB if request.param == "rgb" else GRAY
    return subband.open(subband.encode(image, tile=32, origin=(3, 5))), image


@settings(max_examples=60)
@given(data=st.data())
def test_basic_indexing_equals_numpy(file_and_image, data):
    file, image = file_and_image
    key = data.draw(basic_indices(image.shape, allow_newaxis=True))
    assert_array_equal(file[key], image[key], strict=True)


def test_array_indices_equal_numpy(file_and_image):
    file, image = file_and_image
    for key in np.s_[[3, 0, 3]], np.s_[[1, 2], [30, 4]], np.s_[..., [2, 0]], np.arange(len(image)) % 3 == 0:
        assert_array_equal(file[key], image[key], strict=True)


def test_numpy_and_dask_take_a_file(file_and_image):
    file, image = file_and_image
    assert file.ndim == image.ndim
    assert_array_equal(np.asarray(file), image, strict=True)
    for chunks in "auto", 32:
        assert_array_equal(dask.array.from_array(file, chunks).compute(), image, strict=True)


def test_dask_distinguishes_files_of_equal_shape():
    first, second = (dask.array.from_array(subband.open(encode_ht(image))) for image in (GRAY, GRAY // 2))
    assert_array_equal((first - second).compute(), GRAY - GRAY // 2)


@pytest.mark.parametrize("key", [70, (0, -91), (0, 0, 0), np.s_[::0], np.s_[..., ...], 1.5, "row", np.s_[1.5:]])
def test_rejects_an_invalid_key(key):
    with pytest.raises(subband.InvalidArgumentError) as caught:
        subband.open(encode_ht(GRAY))[key]
    assert isinstance(caught.value, IndexError)


def test_a_slice_decodes_only_its_tiles_within_the_limits():
    stream = corrupt_last_block(bytes(subband.encode(GRAY, format="j2k", tile=32)))
    file = subband.open(stream, limits={"output_bytes": 3000})
    assert_array_equal(file[:32, :32], GRAY[:32, :32])
    with pytest.raises(subband.LimitExceededError):
        file[::2, ::2]
    with pytest.raises(subband.InvalidDataError):
        file[64::2, 64::2]
