"""`crs` and `transform` equal rasterio's, and survive the CLI's conversions."""

import pickle
import re
import sys

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS

import subband
from samples import encode_ht, make_box, make_image, make_jp2
from scenes import ORIGIN, UTM, make_transform, write_scene

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

IMAGE = make_image(90, 131, 1, np.uint16)
DEGREES = Affine(0.001, 0, 8.5, 0, -0.002, 47.25)
ROTATED = ORIGIN @ Affine.rotation(20) @ Affine.scale(10, -15)
ALBERS = "+proj=aea +lat_0=21 +lon_0=-95 +lat_1=28 +lat_2=44 +ellps=GRS80 +units=us-ft"
POINT = {"tags": {"AREA_OR_POINT": "Point"}}
CASES = {
    "utm": {},
    "latitude_first": {"crs": "EPSG:4326", "transform": DEGREES},
    "northing_first": {"crs": "EPSG:3035", "transform": Affine(10, 0, 4.2e6, 0, -20, 2.7e6)},
    "polar": {"crs": "EPSG:32761"},
    "feet": {"crs": "EPSG:2263"},
    "rotated": {"transform": ROTATED},
    "rotated_latitude_first": {"crs": "EPSG:4326", "transform": DEGREES @ Affine.rotation(30)},
    "south_up": {"transform": ORIGIN @ Affine.scale(10, 10)},
    "point": POINT,
    "rotated_point": {"transform": ROTATED, **POINT},
}
GML = """<?xml version="1.0" encoding="windows-1252"?>
<gml:FeatureCollection xmlns:gml="http://www.opengis.net/gml"><gml:description>Z\xfcrich</gml:description>
<gml:RectifiedGrid><gml:origin><gml:Point srsName="urn:ogc:def:crs:EPSG::32632"><gml:pos>105 195</gml:pos></gml:Point>
</gml:origin><gml:offsetVector>10 0</gml:offsetVector><gml:offsetVector>0 -10</gml:offsetVector></gml:RectifiedGrid>
</gml:FeatureCollection>"""


def assert_transforms_equal(actual, expected):
    assert_allclose(tuple(actual)[:6], tuple(expected)[:6], rtol=1e-13, atol=1e-12)


def assert_matches_rasterio(path):
    file = subband.open(path)
    with rasterio.open(path) as dataset:
        assert dataset.crs and CRS.from_user_input(file.crs) == dataset.crs
        assert_transforms_equal(file.transform, dataset.transform)
    return file


def make_gmljp2(text):
    root = make_box(b"lbl ", b"gml.root-instance\0") + make_box(b"xml ", text.encode("latin-1"))
    return make_jp2(IMAGE, 17, boxes=make_box(b"asoc", make_box(b"lbl ", b"gml.data\0") + make_box(b"asoc", root)))


@pytest.mark.parametrize("format_name", ["geotiff", "geojp2", "gmljp2", "gmljp2_v2"])
@pytest.mark.parametrize("case", CASES)
def test_georeference_equals_rasterio(tmp_path, format_name, case):
    file = assert_matches_rasterio(write_scene(tmp_path / "scene", IMAGE, format_name, **CASES[case]))
    assert file.crs == CASES[case].get("crs", UTM)


@pytest.mark.parametrize("format_name", ["geotiff", "geojp2"])
@pytest.mark.parametrize("crs", [ALBERS, "+proj=longlat +a=3396190 +b=3376200", "ESRI:54009", "EPSG:32632+5773"])
def test_user_defined_crs_equals_rasterio(tmp_path, format_name, crs):
    assert_matches_rasterio(write_scene(tmp_path / "scene", IMAGE, format_name, crs, DEGREES))


@pytest.mark.parametrize("unit", ["meters", "international_feet"])
def test_a_citation_of_erdas_overrides_the_unit(tmp_path, unit):
    citation = f"IMAGINE GeoTIFF Support\nProjection Name = Oregon\nUnits = {unit}\nGeoTIFF Units = {unit}|"
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1026, 34737, len(citation), 0, 3072, 0, 1, 2838)
    tags = [(33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, 7e6, 7e5, 0)), (34735, "H", 16, keys)]
    tifffile.imwrite(tmp_path / "scene.tif", IMAGE, extratags=[*tags, (34737, "s", 0, citation)])
    assert (assert_matches_rasterio(tmp_path / "scene.tif").crs == "EPSG:2838") == (unit == "meters")


def test_only_a_user_defined_crs_requires_rasterio(tmp_path, monkeypatch):
    plain = subband.open(write_scene(tmp_path / "a.jp2", IMAGE))
    custom = subband.open(write_scene(tmp_path / "b.jp2", IMAGE, crs=ALBERS.replace("21", "22")))
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert plain.crs == UTM and custom.transform == plain.transform
    with pytest.raises(subband.UnsupportedError, match=r"subband\[scenes\]"):
        _ = custom.crs


def test_an_image_without_georeference_has_none():
    file = subband.open(encode_ht(IMAGE))
    assert (file.crs, file.transform, file.nodata, file.get_transform(level=1)) == (None,) * 4


@pytest.mark.parametrize("text", [GML, "\xef\xbb\xbf\n " + GML + "\0\0junk", GML.replace("\n", "\0")])
def test_reads_irregular_gml(text):
    file = subband.open(make_gmljp2(text))
    assert (file.crs, file.transform) == (UTM, (10, 0, 100, 0, -10, 200))


@pytest.mark.parametrize(
    ("text", "error_type", "message"),
    [
        (GML[:-30], subband.InvalidDataError, "malformed at line"),
        (GML.replace("105 195", "105 north"), subband.InvalidDataError, "expected two numbers"),
        (GML.replace("105 195", "105 nan"), subband.InvalidDataError, "finite"),
        (GML.replace("?>", '?><!DOCTYPE a [<!ENTITY b "c">]>'), subband.InvalidDataError, "DTD"),
        (GML.replace("Z\xfcrich", "<a>" * 1000), subband.InvalidDataError, "nested"),
        (GML.replace("EPSG::32632", "IAU::49900"), subband.UnsupportedError, "axis order"),
    ],
)
def test_invalid_gml_fails_only_the_georeference(text, error_type, message):
    file = subband.open(make_gmljp2(text))
    assert_array_equal(file.read(), IMAGE)
    with pytest.raises(error_type, match=message):
        _ = file.transform


def test_corrupt_boxes_raise_only_subband_errors(tmp_path):
    random, error_count = np.random.default_rng(0), 0
    for format_name, marker in ("geojp2", rb"II\*\0"), ("gmljp2", b"<gml:RectifiedGrid "):
        data = np.fromfile(write_scene(tmp_path / "scene", IMAGE, format_name), np.uint8)
        start = re.search(marker, data.tobytes()).start()
        for _ in range(150):
            corrupt = data.copy()
            corrupt[start + random.integers(300, size=2)] = random.integers(256, size=2)
            file = subband.open(corrupt.tobytes())
            try:
                assert file.transform is None or np.isfinite(file.transform).all()
            except subband.Error:
                error_count += 1
    assert error_count > 100


@pytest.mark.parametrize("compression", ["DEFLATE", "LZW", "ZSTD", "LERC", "NONE"])
def test_reads_cloud_optimized_geotiff(tmp_path, compression):
    image = make_image(301, 523, 2, np.uint16)
    options = {"COMPRESS": compression} | ({"PREDICTOR": "NO"} if compression in ("LERC", "NONE") else {})
    path = write_scene(tmp_path / "cog.tif", image, "cog", nodata=7, **options)
    file = pickle.loads(pickle.dumps(assert_matches_rasterio(path)))
    assert (file.nodata, file.vendor, len(file.levels)) == (7, None, 4)
    assert_array_equal(file.read(), image)
    for level in 1, 2, 3:
        with rasterio.open(path, overview_level=level - 1) as overview:
            assert_array_equal(file.read(level=level), overview.read().transpose(1, 2, 0))
            assert_transforms_equal(file.get_transform(level=level), overview.transform)


def test_get_transform_describes_the_result_of_read(tmp_path):
    file = subband.open(write_scene(tmp_path / "scene.jp2", IMAGE, transform=ROTATED, RESOLUTIONS=3))
    assert_transforms_equal(file.get_transform((5, 8, 40, 20)), ROTATED @ Affine.translation(5, 8))
    assert_transforms_equal(file.get_transform((5, 8, 40, 20), 2), ROTATED @ Affine(4, 0, 8, 0, 4, 8))
    assert_transforms_equal(file.get_transform((5, 8, 40, 20), size=10), ROTATED @ Affine(4, 0, 5, 0, 2, 8))
    with pytest.raises(subband.InvalidArgumentError, match="not inside"):
        file.get_transform((100, 0, 40, 20))


@pytest.mark.parametrize(
    ("format_name", "options"),
    [
        ("gmljp2", CASES["latitude_first"]),
        ("geojp2", CASES["rotated"]),
        ("geojp2", {"crs": ALBERS, **POINT}),
        ("geotiff", {"crs": ALBERS, "nodata": 7, **CASES["rotated_point"]}),
    ],
)
def test_georeference_survives_decode_and_encode(run_cli, tmp_path, format_name, options):
    is_tiff = format_name == "geotiff"
    path = write_scene(tmp_path / "scene", IMAGE, format_name, **options | ({} if is_tiff else {"RESOLUTIONS": 3}))
    grids = [([], Affine.identity()), (["--region", "6,8,40,20", "--size", "10"], Affine(4, 0, 6, 0, 2, 8))]
    if not is_tiff:
        grids.append((["--region", "5,8,40,20", "--reduce", "1"], Affine(2, 0, 6, 0, 2, 8)))
    for index, (arguments, grid) in enumerate(grids):
        assert not run_cli("decode", path, "-o", f"{index}.tif", "--quiet", *arguments).stderr
        run_cli("encode", f"{index}.tif", "-o", f"{index}.jph")
        for name in f"{index}.tif", f"{index}.jph":
            with rasterio.open(path) as source, rasterio.open(tmp_path / name) as result:
                assert result.crs == source.crs
                assert_transforms_equal(result.transform, source.transform @ grid)
                assert name.endswith("jph") or result.nodata == source.nodata
            assert_matches_rasterio(tmp_path / name)


def test_control_points_survive_decode_and_encode(run_cli, tmp_path):
    points = [GroundControlPoint(row, column, 5e5 + column, 4e6 - row) for row, column in ((0, 0), (80, 4), (8, 120))]
    path = write_scene(tmp_path / "scene.jp2", IMAGE, gcps=points, RESOLUTIONS=3)
    assert (subband.open(path).crs, subband.open(path).transform) == (None, None)
    run_cli("decode", path, "-o", "out.tif", "--region", "4,8,40,20", "--reduce", "1")
    run_cli("encode", "out.tif", "-o", "out.jph")
    with rasterio.open(tmp_path / "out.jph") as result:
        actual, crs = result.gcps
    assert crs == UTM
    assert [(point.row, point.col, point.x) for point in actual] == [
        ((point.row - 8) / 2, (point.col - 4) / 2, point.x) for point in points
    ]


def test_decode_locates_the_pixels_of_reduced_tiles_and_thumbnails(run_cli, tmp_path):
    path = write_scene(tmp_path / "scene.tif", make_image(90, 131), "cog", COMPRESS="JPEG", PREDICTOR="NO")
    run_cli("decode", path, "-o", "region.tif", "--region", "5,9,41,20", "--reduce", "1")
    with rasterio.open(tmp_path / "region.tif") as result:
        assert_transforms_equal(result.transform, make_transform(10) @ Affine(2, 0, 6, 0, 2, 10))
        assert_array_equal(result.read().transpose(1, 2, 0), subband.decode(path, reduce=1)[5:15, 3:23])
    # Level 2 has 33 x 23 pixels, which extend beyond the image.
    path = write_scene(tmp_path / "scene.jp2", IMAGE, RESOLUTIONS=3)
    run_cli("decode", path, "-o", "thumbnail.tif", "--thumbnail", "20")
    with rasterio.open(tmp_path / "thumbnail.tif") as result:
        assert_transforms_equal(result.transform, make_transform(40) @ Affine.scale(33 / 20, 23 / result.height))


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("f4", float(np.finfo("f4").min)), ("f4", np.nan), ("i2", 32767), ("u2", 65535)]
)
def test_sparse_tiles_are_nodata(tmp_path, dtype, nodata):
    image = (IMAGE // 4).astype(dtype)
    image[:, :128] = nodata
    path = write_scene(tmp_path / "scene.tif", image, "cog", nodata=nodata, SPARSE_OK=True)
    with tifffile.TiffFile(path) as tiff:
        assert tiff.pages[0].databytecounts[0] == 0
    assert_array_equal(subband.decode(path), image)
    assert_array_equal(subband.open_bands([path]).read_patches([(-1, 0)], size=1).tensor, nodata)


def test_decode_warns_of_an_unreadable_georeference(run_cli, tmp_path):
    (tmp_path / "scene.jp2").write_bytes(make_gmljp2(GML[:-30]))
    assert "not georeferenced" in run_cli("decode", "scene.jp2", "-o", "out.tif").stderr


def test_transcoding_keeps_the_georeference(tmp_path):
    stream = subband.transcode(write_scene(tmp_path / "scene.jp2", IMAGE))
    assert subband.open(stream).transform == tuple(make_transform(10))[:6]
