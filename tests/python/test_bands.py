"""`open_bands` stacks bands of different resolutions on one grid."""

import pickle
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from range_server import serve
from rasterio import Affine
from rasterio.vrt import WarpedVRT

import subband
from samples import corrupt_last_block, encode_ht, make_image
from scenes import RESOLUTIONS, UTM, make_transform, upsample, write_product, write_scene
from test_docs import extract_samples

FINE, COARSE = make_image(48, 60, 1, np.uint16), make_image(24, 30, 1, np.uint16, seed=1)


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    """A SAFE directory, and its bands on the 10 m grid."""
    directory = tmp_path_factory.mktemp("product") / "S2B_MSIL2A.SAFE"
    return directory, write_product(directory)


def stack_images(images, names=RESOLUTIONS):
    return np.dstack([images[name] for name in names])


def test_reads_a_product_from_each_kind_of_source(product, tmp_path):
    directory, images = product
    archive = Path(shutil.make_archive(tmp_path / "product", "zip", directory.parent, directory.name))
    member = f"zip://{directory.name}/MTD_MSIL2A.xml::{archive}"
    with serve(archive.read_bytes()) as (url, _):
        for source in directory, str(directory / "MTD_MSIL2A.xml"), archive, archive.read_bytes(), url, member:
            (original := subband.open_bands(source)).build_index()
            stack = pickle.loads(pickle.dumps(original))
            assert stack.band_names == list(RESOLUTIONS)
            assert (stack.crs, stack.transform) == (UTM, tuple(make_transform(10))[:6])
            assert_array_equal(stack.read(), stack_images(images), strict=True)


def test_selects_bands_by_name(product):
    directory, images = product
    stack = subband.open_bands(directory, ["scl", "B1", "B8A"])
    assert stack.band_names == ["SCL", "B01", "B8A"] and stack.transform == tuple(make_transform(20))[:6]
    assert_array_equal(stack.read(), stack_images(images, stack.band_names)[::2, ::2], strict=True)
    stack = subband.open_bands({"red": encode_ht(FINE), "swir": encode_ht(COARSE)}, ["swir", "red"])
    assert_array_equal(stack.read(), np.dstack([upsample(COARSE, 2), FINE]))


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_reads_regions_as_one_batch(product, backend, layout, copy_to_host):
    directory, images = product
    expected = stack_images(images, names := ["B01", "B02", "SCL", "B11"])
    stack = subband.open_bands(directory, names, backend=backend)
    corners = [(0, 0), (5, 7), (101, 66), (200, 0)]
    mean = np.float32([1000, 2000, 3, 4000])
    chips = np.stack([expected[y : y + 30, x : x + 31] for x, y in corners[:3]])
    for options, pixels in ({}, chips), ({"mean": mean, "std": 7}, (chips - mean) / np.float32(7)):
        batch = stack.read_regions([(x, y, 31, 30) for x, y in corners], layout=layout, device=backend, **options)
        assert [error.index for error in batch.errors] == [3] and batch.route.store == backend
        pixels = pixels.transpose(0, 3, 1, 2) if layout == "nchw" else pixels
        assert_array_equal(copy_to_host(batch.groups[0].tensor), pixels, strict=True)


def test_reads_patches_and_resizes(product):
    directory, images = product
    stack, expected = subband.open_bands(directory), stack_images(images)
    patches = stack.read_patches([(3, 5), (120, -4)], size=16).groups[0].tensor
    padded = np.pad(expected, ((16, 16), (16, 16), (0, 0)))
    assert_array_equal(patches, [padded[21:37, 19:35], padded[12:28, 136:152]])
    assert_array_equal(stack.read((0, 0, 64, 64), size=32, resample="nearest"), expected[1:64:2, 1:64:2])


def test_patches_outside_the_scene_are_nodata(tmp_path):
    stack = subband.open_bands([write_scene(tmp_path / name, FINE, "geotiff", nodata=9) for name in "ab"])
    assert stack.nodata == 9
    patch = stack.read_patches([(-2, 0)], size=4).groups[0].tensor[0, ..., 1]
    assert_array_equal(patch, np.pad(FINE[:4, :2], ((0, 0), (2, 0)), constant_values=9))


def test_a_large_read_spans_several_jobs_and_strips(backend):
    fine, coarse = make_image(54, 1110, 3), make_image(9, 185, 1, np.int16)
    stack = subband.open_bands([encode_ht(coarse), encode_ht(fine)], backend=backend)
    expected = np.dstack([upsample(coarse, 6), fine])
    assert_array_equal(stack.read(), expected, strict=True)
    assert_array_equal(np.concatenate(list(stack.strips(strip_bytes=200_000))), expected)


@given(
    factor=st.integers(1, 7),
    shift=st.tuples(*[st.sampled_from([0, 1, 2.25, 3.75])] * 2),
    region=st.tuples(st.integers(0, 29), st.integers(0, 23), st.integers(1, 31), st.integers(1, 25)),
    is_south_up=st.booleans(),
)
def test_equals_the_nearest_neighbor_warp_of_gdal(tmp_path_factory, factor, shift, region, is_south_up):
    directory = tmp_path_factory.mktemp("warp")
    coarse = make_image(52 // factor + 1, 64 // factor + 1, 1, np.uint16, seed=2)
    transform = make_transform(10) @ Affine.translation(-shift[0], -shift[1]) @ Affine.scale(factor)
    transform @= Affine(1, 0, 0, 0, -1, len(coarse)) if is_south_up else Affine.identity()
    paths = write_scene(directory / "a.jp2", FINE), write_scene(directory / "b.tif", coarse, "geotiff", UTM, transform)
    grid = {"crs": UTM, "transform": make_transform(10), "width": 60, "height": 48}
    with rasterio.open(paths[1]) as dataset, WarpedVRT(dataset, **grid) as warped:
        expected = np.dstack([FINE, warped.read(1)])
    x, y, width, height = region
    assert_array_equal(subband.open_bands(paths).read(region), expected[y : y + height, x : x + width])


@pytest.mark.parametrize("format_name", ["geojp2", "cog"])
def test_a_level_reads_the_matching_level_of_each_band(tmp_path, format_name, backend):
    options = {"RESOLUTIONS": 3} if format_name == "geojp2" else {"OVERVIEW_COUNT": 2}
    files = []
    for factor in 1, 2, 6:
        image = make_image(144 // factor, 168 // factor, 1, np.uint16, factor)
        path = write_scene(tmp_path / str(factor), image, format_name, UTM, make_transform(10 * factor), **options)
        files.append(subband.open(path))
    stack = subband.open_bands(files, backend=backend)
    at_20m = np.dstack([files[0].read(level=1), files[1].read(), upsample(files[2].read(), 3)])
    at_40m = np.dstack([files[0].read(level=2), files[1].read(level=1), upsample(files[2].read(), 6)[2::4, 2::4]])
    files[0].close()
    assert stack.levels == [(144, 168, 3), at_20m.shape, at_40m.shape]
    assert_array_equal(pickle.loads(pickle.dumps(stack)).read(level=1), at_20m)
    assert_array_equal(stack.read((5, 9, 100, 50), level=2), at_40m[3:15, 2:27])
    assert stack.get_transform(level=2) == tuple(make_transform(40))[:6]


def test_a_level_accounts_for_the_origin_of_a_codestream():
    file = subband.open(subband.encode(FINE, origin=(4, 8)))
    assert_array_equal(subband.open_bands([file]).read(level=2), file.read(level=2))


@pytest.mark.parametrize(
    "dtypes",
    ["u1 u2", "u1 i2", "i2 u2", "i2 i4", "i2 f4", "u4 i2", "f4 f4", "u2 i2 f4", "f8 f4 i2 u1", "i4 u4 f4", "f8 f8"],
)
def test_the_stack_has_the_common_type(tmp_path, dtypes, backend):
    images = [
        (((COARSE if index else FINE).astype(int) - 30000) * 30001).astype(dtype)
        for index, dtype in enumerate(dtypes.split())
    ]
    paths = [
        write_scene(tmp_path / f"{index}.tif", image, "geotiff", UTM, make_transform(20 if index else 10))
        for index, image in enumerate(images)
    ]
    stack = subband.open_bands(paths, backend=backend)
    expected = np.dstack([images[0], *(upsample(image, 2) for image in images[1:])])
    assert_array_equal(stack.read(), expected, strict=True)
    assert_array_equal(stack.read(dtype="float32"), expected.astype("f4"), strict=True)


def test_a_corrupt_band_fails_only_the_regions_that_need_it(backend):
    corrupt = corrupt_last_block(bytes(subband.encode(FINE, format="j2k", tile=32)))
    stack = subband.open_bands({"B05": encode_ht(COARSE), "B04": corrupt}, backend=backend)
    batch = stack.read_regions([(40, 36, 8, 8), (0, 0, 8, 8)])
    assert [(error.index, error.code, error.message[:5]) for error in batch.errors] == [(0, "invalid_data", "B04: ")]
    assert_array_equal(batch.groups[0].tensor[0], np.dstack([upsample(COARSE, 2), FINE])[:8, :8])
    assert_array_equal(stack[..., 0], upsample(COARSE, 2))
    with pytest.warns(subband.DecodeWarning, match="^B04: "):
        stack.read(partial=True)


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"crs": "EPSG:32633"}, subband.InvalidArgumentError, "CRS of a.jp2 is EPSG:32632, but that of b.jp2"),
        ({"transform": make_transform(20) @ Affine.translation(1, 0)}, subband.InvalidArgumentError, "does not cover"),
        ({"transform": make_transform(20) @ Affine.rotation(1)}, subband.UnsupportedError, "rotated"),
    ],
)
def test_rejects_bands_of_another_scene(tmp_path, options, error_type, message):
    coarse = write_scene(tmp_path / "b.jp2", COARSE, **{"transform": make_transform(20), **options})
    with pytest.raises(error_type, match=message):
        subband.open_bands([write_scene(tmp_path / "a.jp2", FINE), coarse])


def test_rejects_invalid_arguments(product, tmp_path):
    directory, stream = product[0], encode_ht(FINE)
    for name in "first", "second":
        shutil.copytree(directory, tmp_path / "both" / name)
    for arguments, message in [
        (([],), "empty"),
        ((directory, ["B13"]), "no band 'B13'; its bands are: B01, B02"),
        ((directory, "B02"), "list of names"),
        (([stream], ["B02"]), "sources is a list"),
        ((stream,), "neither a directory nor a zip"),
        ((tmp_path / "both",), "one granule"),
        (([stream, encode_ht(FINE[:40])],), "must be an integer"),
    ]:
        with pytest.raises(subband.InvalidArgumentError, match=message):
            subband.open_bands(*arguments)
    with pytest.raises(subband.IoError, match=r"^missing\.jp2: "):
        subband.open_bands([stream, tmp_path / "missing.jp2"])
    with pytest.raises(subband.IoError, match=r"missing\.SAFE"):
        subband.open_bands(tmp_path / "missing.SAFE")
    with pytest.raises(subband.LimitExceededError):
        subband.open_bands([stream, stream], limits={"output_bytes": FINE.nbytes}).read()


def test_the_example_writes_georeferenced_chips(product, tmp_path, monkeypatch):
    directory, images = product
    monkeypatch.setattr(sys, "argv", ["chips.py", str(directory), str(tmp_path), "--size", "48"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/chips.py"), run_name="__main__")
    assert len(list(tmp_path.iterdir())) == 4
    with rasterio.open(tmp_path / "48_48.tif") as chip:
        assert (chip.crs, chip.transform) == (UTM, make_transform(10) @ Affine.translation(48, 48))
        assert chip.descriptions == tuple(RESOLUTIONS)
        assert_array_equal(chip.read().transpose(1, 2, 0), stack_images(images)[48:96, 48:96])


def test_scenes_page_samples_run(tmp_path, monkeypatch):
    images = write_product(tmp_path / "S2B_MSIL2A.SAFE", 516, 300)
    shutil.make_archive(tmp_path / "S2B_MSIL2A", "zip", tmp_path, "S2B_MSIL2A.SAFE")
    write_scene(tmp_path / "B08.jp2", images["B08"], RESOLUTIONS=3)
    monkeypatch.chdir(tmp_path)
    exec("".join(extract_samples("docs/scenes.md", "python")), names := {})
    assert_array_equal(names["chips"][1], stack_images(images, names["bands"].band_names)[:224, 224:448])
    assert names["mean"] == pytest.approx(images["B08"].mean())
