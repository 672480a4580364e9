"""CZI files with masks, scenes whose pyramids differ, and subblocks that disagree with their directory entry."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import subband
from containers import compute_box_mean, write_czi
from samples import encode_jxr, make_image

pytest.importorskip("czifile")
czi = pytest.importorskip("pylibCZIrw.czi")

IMAGE = make_image(64, 96)


@given(seed=st.integers(0, 999), cell_size=st.sampled_from([1, 3, 16]))
def test_masks_match_libczi(tmp_path_factory, seed, cell_size):
    random, subblocks = np.random.default_rng(seed), []
    for index in range(3):
        x, y, width, height = random.integers(1, 50, 4).tolist()
        mask = (random.random((50, 50)) < 0.6).repeat(cell_size, 0).repeat(cell_size, 1)[:height, :width]
        subblocks.append((make_image(height, width, seed=index), (x, y), {"mask": mask}))
    path = write_czi(tmp_path_factory.mktemp("czi") / "masked", subblocks)
    # libCZI's visibility check ignores masks, and so skips subblocks that are visible through a mask.
    options = czi.ReaderOptions(enable_mask_awareness=True, enable_visibility_check_optimization=False)
    with czi.open_czi(str(path), reader_options=options) as reference:
        expected = reference.read()[..., ::-1]
    file = subband.open(path, background=0)
    assert_array_equal(file.read(), expected)
    height, width = (size // 2 for size in expected.shape[:2])
    region = width // 2, height // 2, width + 1, height + 1
    assert_array_equal(file.read(region), expected[height // 2 :, width // 2 :][: height + 1, : width + 1])


@pytest.mark.parametrize("image", [IMAGE, make_image(64, 96, 1, np.uint16)], ids=["rgb", "gray"])
def test_scene_with_shallower_pyramid_appears_at_every_level(tmp_path, image, backend, copy_to_host):
    levels = [image, compute_box_mean(image, 2), compute_box_mean(compute_box_mean(image, 2), 2)]
    subblocks = [(level, (0, 0), {"downsample": 2**index}) for index, level in enumerate(levels)]
    subblocks += [(image[:, x : x + 48], (128 + x, 0), {"scene": 1}) for x in (0, 48)]
    file = subband.open(write_czi(tmp_path / "scenes", subblocks), backend=backend, background=9)
    for index, level in enumerate(levels):
        expected = np.hstack([level, np.full_like(level[:, : 32 >> index], 9), level])
        assert_array_equal(copy_to_host(file.read(level=index, device=backend)), expected)


@pytest.mark.parametrize("has_mask", [False, True])
def test_pyramid_subblock_does_not_hide_another_scene(tmp_path, has_mask):
    """Scene 1 has the shape of an L, and scene 0 lies in its corner."""
    reduced = IMAGE[::2, ::2].copy()
    reduced[:16, 24:] = 0
    mask = {"mask": np.ones(reduced.shape[:2], bool)} if has_mask else {}
    if has_mask:
        mask["mask"][:16, 24:] = False
    subblocks = [
        (IMAGE[:32, 48:], (48, 0), {}),
        (IMAGE[:32:2, 48::2], (48, 0), {"downsample": 2}),
        (IMAGE[:, :48], (0, 0), {"scene": 1}),
        (IMAGE[32:, 48:], (48, 32), {"scene": 1}),
        (reduced, (0, 0), {"scene": 1, "downsample": 2} | mask),
    ]
    assert_array_equal(subband.open(write_czi(tmp_path / "scenes", subblocks)).read(level=1), IMAGE[::2, ::2])


@pytest.mark.parametrize(("extra_rows", "extra_columns"), [(1, 1), (-1, -1), (1, -1), (-1, 0)])
def test_subblock_one_pixel_off_matches_libczi(tmp_path, extra_rows, extra_columns, backend, copy_to_host):
    image = make_image(41, 61, 1)
    stream = encode_jxr(image[: 40 + extra_rows, : 60 + extra_columns].copy(), level=1.0)
    subblocks = [(image[:40, :60], (0, 0), {"stream": stream}), (image[:40, :60], (60, 0), {})]
    path = write_czi(tmp_path / "mosaic", subblocks)
    with czi.open_czi(str(path)) as reference:
        expected = reference.read()[..., 0]
    file = subband.open(path, backend=backend)
    for x, y, width, height in ((0, 0, 120, 40), (59, 39, 2, 1), (59, 3, 1, 5)):
        with pytest.warns(subband.DecodeWarning, match="its container says 60 x 40"):
            result = copy_to_host(file.read((x, y, width, height), device=backend))
        assert_array_equal(result, expected[y : y + height, x : x + width])


def test_rejects_subblock_of_very_different_size(tmp_path):
    path = write_czi(tmp_path / "a", [(IMAGE, (0, 0), {"stream": encode_jxr(IMAGE[:50].copy(), level=1.0)})])
    with pytest.raises(subband.InvalidDataError, match="96 x 50"):
        subband.open(path).read()


def test_reads_uncompressed_subblock_that_is_labeled_jpeg_xr(tmp_path):
    path = write_czi(tmp_path / "a", [(IMAGE, (0, 0), {"stream": IMAGE[..., ::-1].tobytes()})])
    assert_array_equal(subband.open(path).read(), IMAGE)


@pytest.mark.parametrize("compression", ["uncompressed:", "zstd0:", "zstd1:", "zstd1:PreProcess=HiLoByteUnpack"])
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 3), ("u2", 3), ("u2", 1), ("f4", 1)])
def test_reads_what_libczi_writes(tmp_path, compression, dtype, channels, backend, copy_to_host):
    image = np.random.default_rng(0).integers(0, 1 << 16, (40, 70, channels)).astype(dtype)
    with czi.create_czi(str(tmp_path / "a"), compression_options=compression) as writer:
        for x in (0, 35):
            writer.write(image[:, x : x + 35, ::-1].copy(), (x, 0))
    file = subband.open(tmp_path / "a")
    assert_array_equal(copy_to_host(file.read((3, 5, 60, 30), device=backend)), image[5:35, 3:63].squeeze())


def test_rejects_missing_file_part_and_truncated_directory(tmp_path):
    data = bytearray(write_czi(tmp_path / "a", [(IMAGE, (0, 0), {}), (IMAGE, (96, 0), {})]).read_bytes())
    (directory_offset,) = struct.unpack_from("<q", data, 84)
    with pytest.raises(subband.TruncatedError, match="directory"):
        subband.open(data[:directory_offset])
    struct.pack_into("<i", data, directory_offset + 160 + 14, 1)
    with pytest.raises(subband.UnsupportedError, match="several files"):
        subband.open(data)


@pytest.mark.parametrize("scene_factors", [(6,), (2, 3)])
def test_minification_factor_may_be_any_integer_in_each_scene(tmp_path, scene_factors):
    image, subblocks = make_image(96, 96), []
    for scene, factor in enumerate(scene_factors):
        for downsample in (1, factor):
            options = {"scene": scene, "downsample": downsample}
            subblocks.append((compute_box_mean(image, downsample), (192 * scene, 0), options))
    file = subband.open(write_czi(tmp_path / "a.czi", subblocks))
    assert file.downsamples == [1, *scene_factors]
    for scene, factor in enumerate(scene_factors):
        assert_array_equal(file.read((192 * scene, 0, 96, 96), scene + 1), compute_box_mean(image, factor))
