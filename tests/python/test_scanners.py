"""Generated slides of each vendor: `subband.open` and `subband.openslide` against OpenSlide."""

import functools
import io
import itertools
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from range_server import RangeServer

import slide_writers as writers
import subband
import subband.openslide
from containers import compute_box_mean, pad_to_tiles
from samples import encode_classic, make_image
from subband.openslide.deepzoom import DeepZoomGenerator

openslide = pytest.importorskip("openslide")
deepzoom = pytest.importorskip("openslide.deepzoom")

IMAGE = make_image(203, 301)
NATIVE_WRITERS = {
    "aperio": writers.write_aperio,
    "dicom": writers.write_dicom_pyramid,
    "generic": writers.write_generic,
    "leica": writers.write_leica,
    "leica_two_scans": functools.partial(writers.write_leica, offsets=[(101, 50), (420, 300)]),
    "ndpi": writers.write_ndpi,
    "ndpi_over_4_gib": functools.partial(writers.write_ndpi, gap=2**32 - 5000),
    "ndpi_422_without_index": functools.partial(writers.write_ndpi, has_index=False, subsampling=1),
    "philips": writers.write_philips,
    "ventana": writers.write_ventana,
    "zeiss": writers.write_zeiss,
}
EXTERNAL_WRITERS = {
    "bif": functools.partial(writers.write_ventana, overlap=8),
    "mirax": writers.write_mirax,
    "trestle": writers.write_trestle,
    "vms": writers.write_vms,
}
WRITERS = NATIVE_WRITERS | EXTERNAL_WRITERS
each_format = pytest.mark.parametrize("name", WRITERS)


@pytest.fixture(scope="module")
def get_path(tmp_path_factory):
    return functools.cache(
        lambda name: (WRITERS | {"ome": writers.write_ome})[name](tmp_path_factory.mktemp(name), IMAGE)
    )


@pytest.fixture(scope="module")
def open_both(get_path):
    """A function that opens a slide with subband.openslide and with OpenSlide."""

    @functools.cache
    def open_slides(name):
        path = get_path(name) / "a.dcm" if name == "dicom" else get_path(name)
        return subband.openslide.OpenSlide(path), openslide.OpenSlide(path)

    return open_slides


def read_opaque(reference, location, level, size):
    region = reference.read_region(location, level, size)
    image = Image.new("RGB", size, "#" + reference.properties.get("openslide.background-color", "ffffff"))
    image.paste(region, mask=region)
    return np.asarray(image)


@each_format
def test_metadata_matches_openslide(name, get_path, open_both):
    slide, reference = subband.open(get_path(name)), open_both(name)[1]
    assert dict(slide.properties) == dict(reference.properties)
    assert slide.vendor == reference.properties["openslide.vendor"]
    assert slide.mpp == tuple(float(reference.properties[f"openslide.mpp-{axis}"]) for axis in "xy")
    assert slide.objective_power == (float(reference.properties.get("openslide.objective-power", 0)) or None)
    assert list(slide.associated_images) == list(reference.associated_images)
    for key, image in reference.associated_images.items():
        assert_array_equal(slide.associated_images[key], np.asarray(image)[..., :3])
    assert dict(pickle.loads(pickle.dumps(slide)).properties) == dict(slide.properties)


@each_format
def test_full_resolution_matches_openslide(name, get_path, open_both, backend, copy_to_host):
    slide, reference = subband.open(get_path(name), backend=backend), open_both(name)[1]
    location = [int(slide.properties[f"openslide.bounds-{axis}"]) if "leica" in name else 0 for axis in "xy"]
    assert "leica" in name or slide.shape[1::-1] == reference.dimensions
    assert_array_equal(
        copy_to_host(slide.read(device=backend)), read_opaque(reference, location, 0, slide.shape[1::-1])
    )


@pytest.mark.parametrize("name", [name for name in WRITERS if "leica" not in name])
@pytest.mark.parametrize("size", [(100, 90), (50, 70), (999, 999)])
def test_thumbnail_matches_openslide(name, size, get_path, open_both):
    expected = np.asarray(open_both(name)[1].get_thumbnail(size))
    assert_array_equal(subband.open(get_path(name)).get_thumbnail(size), expected)


@pytest.mark.parametrize("seed", range(12))
def test_thumbnail_equals_pillow_for_any_reduction(seed, monkeypatch):
    random = np.random.default_rng(seed)
    image = random.integers(256, size=[*random.integers(200, 700, 2), 3][: 2 + seed % 2], dtype=np.uint8)
    bounds = tuple(random.integers(4, 90, 2).tolist())
    monkeypatch.setattr("subband._thumbnails._MAX_STRIP_BYTES", 1 << 16)
    tifffile.imwrite(stream := io.BytesIO(), image, tile=(64, 64), photometric="rgb" if seed % 2 else "minisblack")
    (expected := Image.fromarray(image)).thumbnail(bounds, Image.Resampling.LANCZOS)
    assert_array_equal(subband.open(stream.getvalue()).get_thumbnail(bounds), expected)


@each_format
def test_route_and_format_name_the_decoder(name, get_path, backend):
    slide, is_external = subband.open(get_path(name), backend=backend), name in EXTERNAL_WRITERS
    assert (slide.info.format == "openslide") == is_external
    route = slide.read_regions([(70, 0, 8, 8)], device=backend).route
    assert (route.entropy, route.store) == ("cpu" if is_external else backend, backend)
    assert route.libraries == (("openslide",) if is_external else ())
    assert ("openslide" in repr(pickle.loads(pickle.dumps(route)))) == is_external


def test_route_lists_libraries_of_requested_level_and_items(get_path):
    # Level 0 of the generic slide is JPEG, and the others are Deflate.
    slide = subband.open(get_path("generic"))
    assert slide.read_patches([(70, 0)], 8).route.libraries == ()
    assert slide.read_patches([(70, 0)], 8, level=1, frame=[0]).route.libraries == ("imagecodecs",)
    decoder = subband.Decoder()
    items = [slide, get_path("mirax"), get_path("ome")]
    assert decoder.decode_batch(items).route.libraries == ("imagecodecs", "openslide")
    prepared = decoder.prepare(items)
    assert [decoder.decode_batch(prepared[i]).route.libraries for i in range(2)] == [(), ("openslide",)]


@each_format
def test_only_external_formats_require_openslide(name, get_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openslide", None)
    if name in EXTERNAL_WRITERS:
        with pytest.raises(subband.UnsupportedError, match=r"pip install 'subband\[openslide\]'"):
            subband.open(get_path(name))
    else:
        assert subband.open(get_path(name)).read((0, 0, 8, 8)).shape == (8, 8, 3)


@pytest.mark.parametrize(("name", "corner"), [("generic", (0, 0)), ("dicom", (128, 64)), ("mirax", (64, 0))])
def test_background_overrides_default(name, corner, get_path):
    region = subband.open(get_path(name), background=9).read((*corner, 64, 64))
    assert_array_equal(region, np.full((64, 64, 3), 9))


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (IMAGE[..., 0], {}),
        (IMAGE.astype(np.uint16), {}),
        (IMAGE, {"photometric": "minisblack", "planarconfig": "contig"}),
        (IMAGE, {"extratags": [(33550, "d", 3, (10, 10, 0), True)]}),
    ],
)
def test_background_is_zero_unless_bright_field(tmp_path, image, options):
    layout = {"shape": image.shape, "dtype": image.dtype, "tile": (208, 160)}
    tifffile.imwrite(tmp_path / "a.tif", iter([image[:, :160], None]), **layout, **options)
    assert not subband.open(tmp_path / "a.tif").read((160, 0, 141, 203)).any()


@pytest.mark.parametrize(
    ("write", "power", "names"),
    [(writers.write_ome, None, ["label"]), (writers.write_qptiff, 20, ["label", "macro", "thumbnail"])],
)
def test_reads_metadata_that_openslide_ignores(tmp_path, write, power, names):
    slide = subband.open(path := write(tmp_path, IMAGE))
    assert slide.vendor == openslide.OpenSlide.detect_format(path)
    assert (slide.mpp, slide.objective_power, list(slide.associated_images)) == ((0.25, 0.5), power, names)
    assert_array_equal(slide.associated_images["label"], writers.LABEL)
    assert_array_equal(slide.read(), IMAGE)
    assert_array_equal(slide.read(level=1), compute_box_mean(IMAGE, 2))


@pytest.mark.parametrize("is_bigtiff", [False, True])
def test_aperio_slide_with_many_tiles(tmp_path, is_bigtiff, caplog):
    image = make_image(16 * 93, 16 * 91)
    with tifffile.TiffWriter(path := tmp_path / "a.svs", bigtiff=is_bigtiff) as writer:
        for level in image, image[::2, ::2]:
            streams = [writers.encode_jpeg(level[:16, 16 * index : 16 * index + 16]) for index in range(11)]
            streams = itertools.islice(itertools.cycle(streams), -(-len(level) // 16) * -(-level.shape[1] // 16))
            options = {"shape": level.shape, "dtype": np.uint8, "tile": (16, 16), "subsampling": (1, 1)}
            writer.write(streams, **options, compression="jpeg", description="Aperio\n|MPP = 1", metadata=None)
    reference = openslide.OpenSlide(path)
    for slide in subband.open(path), subband.open(path.read_bytes(), lazy_offsets=True):
        assert dict(slide.properties) == dict(reference.properties)
        for level in (0, 1):
            expected = read_opaque(reference, (1000, 1200), level, (456 >> level, 288 >> level))
            assert_array_equal(slide.read((1000, 1200, 456, 288), level), expected)
    assert not caplog.records


def test_other_image_has_no_slide_metadata():
    image = subband.open(encode_classic(IMAGE))
    assert (image.vendor, image.mpp, image.objective_power) == (None, None, None)
    assert (dict(image.properties), dict(image.associated_images)) == ({}, {})
    assert image.get_thumbnail(50).shape == (34, 50, 3)
    with pytest.raises(subband.InvalidArgumentError, match="size"):
        image.get_thumbnail(0)


def test_mpp_argument_overrides_file(get_path):
    assert pickle.loads(pickle.dumps(subband.open(get_path("aperio"), mpp=2))).mpp == (2, 2)
    for mpp in (0, "1", (1, 2, 3), float("nan")):
        with pytest.raises(subband.InvalidArgumentError, match="mpp"):
            subband.open(get_path("aperio"), mpp=mpp)


def test_dicom_file_has_mpp_of_its_level(get_path):
    assert subband.open(get_path("dicom") / "a.dcm").mpp == (1, 2)


def test_dicom_slide_ignores_copies_and_other_series(tmp_path):
    writers.write_dicom_pyramid(tmp_path, IMAGE)
    shutil.copy(tmp_path / "b.dcm", tmp_path / "b (copy).dcm")
    assert subband.open(tmp_path).downsamples == [1, 4]
    writers.write_dicom_level(tmp_path / "other.dcm", IMAGE[:100], 1, SeriesInstanceUID="1.9")
    (tmp_path / "empty.dcm").touch()
    for name in ("a.dcm", "c.dcm", "other.dcm"):
        slide, reference = (module.OpenSlide(tmp_path / name) for module in (subband.openslide, openslide))
        assert dict(slide.properties) == dict(reference.properties)


def test_remote_dicom_slide_opens_in_four_round_trips(tmp_path):
    path = writers.write_dicom_level(tmp_path / "a.dcm", np.tile(IMAGE[:160, :200], (2, 1, 1)), 1, tile_size=8)
    with RangeServer({"a.dcm": path.read_bytes()}) as server:
        slide = subband.open(f"{server.url}/a.dcm")
        assert slide.mpp == (0.25, 0.5)
        assert len(server.exchanges) <= 4
        assert server.count_sent_bytes() < path.stat().st_size / 4
        assert_array_equal(slide.read((150, 300, 20, 20)), subband.open(path).read((150, 300, 20, 20)))


@pytest.mark.parametrize("subsampling", [0, 1])
def test_ndpi_wider_than_jpeg_allows(tmp_path, subsampling):
    # Two rows of intervals, declared as one row: the frame header then cannot hold the width.
    mcu_height, mcu_width = 8, 8 << subsampling
    image = np.tile(IMAGE[: 2 * mcu_height, :256], (1, 136, 1))
    stream, _, tags = writers.make_ndpi_page(image, 40, 2048 // mcu_width, subsampling=subsampling)
    size, start = (2 * image.shape[1], mcu_height), stream.index(b"\xff\xc0") + 5
    path = writers.write_ndpi_pages(tmp_path / "a", [(stream[:start] + bytes(4) + stream[start + 4 :], size, tags)])
    assert_array_equal(subband.open(path).read(), read_opaque(openslide.OpenSlide(path), (0, 0), 0, size))


def test_ndpi_focal_planes_are_frames(tmp_path):
    planes = {z: pad_to_tiles(make_image(60, 100, seed=seed), 64) for seed, z in enumerate((500, -500, 0))}
    pages = [writers.make_ndpi_page(plane, 40, z=z) for z, plane in planes.items()]
    slide = subband.open(path := writers.write_ndpi_pages(tmp_path / "a.ndpi", pages))
    expected = [subband.decode(pages[index][0]) for index in (1, 2, 0)]
    assert_array_equal(slide.read(), expected)
    assert_array_equal(slide.get_thumbnail(128), openslide.OpenSlide(path).get_thumbnail((128, 128)))


@pytest.mark.filterwarnings("ignore::subband.DecodeWarning", "ignore::UserWarning")
@pytest.mark.parametrize("name", ["aperio", "dicom", "leica", "ndpi", "philips", "ventana", "zeiss"])
def test_corrupt_metadata_raises_only_subband_errors(name, get_path):
    data = np.fromfile(get_path(name) / "b.dcm" if name == "dicom" else get_path(name), np.uint8)
    # Headers and XML are where bytes are zero or text for a while, unlike compressed data.
    is_header = np.convolve(data < 128, np.ones(24), "same") == 24
    random, opened_count = np.random.default_rng(0), 0
    candidates = np.flatnonzero(is_header) if name != "zeiss" else np.r_[:120, len(data) - 2600 : len(data)]
    for _ in range(20):
        corrupt = data.copy()
        corrupt[random.choice(candidates, 3)] = random.integers(256, size=3)
        try:
            slide = subband.open(corrupt.tobytes())
            opened_count += 1
            dict(slide.properties), dict(slide.associated_images), slide.mpp, slide.objective_power
        except subband.Error:
            pass
    assert opened_count


@each_format
def test_openslide_attributes_match(name, open_both):
    slide, reference = open_both(name)
    for attribute in ("level_count", "dimensions", "level_dimensions", "level_downsamples"):
        assert getattr(slide, attribute) == getattr(reference, attribute)
    assert dict(slide.properties) == dict(reference.properties)
    assert dict(slide.associated_images) == dict(reference.associated_images)
    assert slide.get_thumbnail((60, 50)) == reference.get_thumbnail((60, 50))
    assert (slide.color_profile is None) == (reference.color_profile is None)
    assert slide.detect_format(slide._filename) == reference.detect_format(slide._filename)
    for downsample in (0.5, 1, 2, 4, 4.1, 100):
        assert slide.get_best_level_for_downsample(downsample) == reference.get_best_level_for_downsample(downsample)


@each_format
def test_read_region_matches_openslide(name, open_both):
    (slide, reference), random = open_both(name), np.random.default_rng(0)
    for level in [*range(-1, slide.level_count + 1)] * 8:
        location, size = random.integers(-60, slide.dimensions).tolist(), random.integers(0, 150, 2).tolist()
        if name == "leica_two_scans" and level == 1:
            # Otherwise OpenSlide rounds the position differently for each scan.
            location = [position // 4 * 4 for position in location]
        actual, expected = (each.read_region(location, level, size) for each in (slide, reference))
        assert (actual.mode, actual.size, actual.info) == (expected.mode, expected.size, expected.info)
        if level <= 0 or 0 in size:
            assert actual.tobytes() == expected.tobytes()
            continue
        # OpenSlide interpolates each tile separately, so it rounds up to four times where tiles meet.
        actual, expected = (np.asarray(image.convert("RGBa")) for image in (actual, expected))
        assert_allclose(actual, expected, atol=3)
        is_interior = []
        for position, length, axis in zip(location, size, ("width", "height"), strict=True):
            tile_length = int(slide.properties.get(f"openslide.level[{level}].tile-{axis}", 2**31))
            first = int(position / slide.level_downsamples[min(level, slide.level_count - 1)])
            is_interior.append(np.arange(first + 1, first + 1 + length) % tile_length > 0)
        # Elsewhere only the order of the floating-point operations differs.
        differences = np.abs(actual.astype(int) - expected)[np.ix_(*is_interior[::-1])]
        assert differences.max(initial=0) <= 1
        assert differences.sum() <= 1 + 0.002 * differences.size


@pytest.mark.parametrize("image", [IMAGE[..., 0] // 64 * 64, make_image(50, 70, 4), make_image(50, 70, 3, np.uint16)])
def test_read_region_converts_other_pixel_types(tmp_path, image):
    tifffile.imwrite(tmp_path / "a.tif", image, tile=(32, 32), compression="zlib")
    slides = (module.OpenSlide(tmp_path / "a.tif") for module in (subband.openslide, openslide))
    assert_allclose(*(np.asarray(slide.read_region((-3, -2), 0, (80, 60)).convert("RGBa")) for slide in slides), atol=1)


@pytest.mark.parametrize("name", ["aperio", "generic", "leica", "ndpi"])
@pytest.mark.parametrize("options", [{}, {"tile_size": 100, "overlap": 3, "limit_bounds": True}])
def test_deep_zoom_matches_openslide(name, options, open_both):
    slide, reference = open_both(name)
    expected = deepzoom.DeepZoomGenerator(reference, **options)
    on_reference, on_subband = DeepZoomGenerator(reference, **options), deepzoom.DeepZoomGenerator(slide, **options)
    for attribute in ("level_count", "level_tiles", "level_dimensions", "tile_count"):
        assert getattr(on_reference, attribute) == getattr(on_subband, attribute) == getattr(expected, attribute)
    assert on_reference.get_dzi("jpeg") == expected.get_dzi("jpeg")
    for level, counts in enumerate(expected.level_tiles):
        for address in np.ndindex(counts):
            for method in ("get_tile", "get_tile_coordinates", "get_tile_dimensions"):
                assert getattr(on_reference, method)(level, address) == getattr(expected, method)(level, address)
            assert_allclose(on_subband.get_tile(level, address), expected.get_tile(level, address), atol=3)
    for arguments in ((-1, (0, 0)), (0, (0, 1)), (0, (-1, 0))):
        with pytest.raises(ValueError, match=r"level is|address is"):
            on_reference.get_tile(*arguments)


@pytest.mark.parametrize("module", [subband.openslide, openslide])
def test_openslide_errors_and_image_fallback(module, get_path, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.jpg")
    tifffile.imwrite(tmp_path / "strips.tif", IMAGE)
    for name in ("missing.svs", "a.jpg", "strips.tif", "."):
        assert module.OpenSlide.detect_format(tmp_path / name) is None
        with pytest.raises(module.OpenSlideUnsupportedFormatError):
            module.OpenSlide(tmp_path / name)
    with module.open_slide(tmp_path / "strips.tif") as slide:
        assert (type(slide), slide.level_dimensions) == (module.ImageSlide, ((301, 203),))
        expected = np.pad(np.dstack([IMAGE, np.full((203, 301), 255)])[200:, :7], [(0, 6), (2, 0), (0, 0)])
        assert_array_equal(slide.read_region((-2, 200), 0, (9, 9)), expected)
    with module.open_slide(get_path("aperio")) as slide:
        expected = slide.read_region((5, 5), 0, (9, 9))
        slide.set_cache(module.OpenSlideCache(0))
        assert slide.read_region((5, 5), 0, (9, 9)) == expected
        with pytest.raises(TypeError):
            slide.set_cache(None)
        with pytest.raises(module.OpenSlideError):
            slide.read_region((0, 0), 0, (-1, 1))
    with pytest.raises(Exception, match="closed"):
        slide.read_region((0, 0), 0, (1, 1))


def test_corrupt_tile_does_not_disable_slide(get_path, open_both, tmp_path):
    data = bytearray(get_path("aperio").read_bytes())
    with tifffile.TiffFile(get_path("aperio")) as tiff:
        offset = tiff.pages.first.dataoffsets[1]
    data[offset : offset + 400] = bytes(400)
    slide = subband.openslide.OpenSlide(data)
    with pytest.raises(subband.openslide.OpenSlideError):
        slide.read_region((64, 0), 0, (8, 8))
    assert slide.read_region((0, 0), 0, (8, 8)) == open_both("aperio")[1].read_region((0, 0), 0, (8, 8))


@pytest.mark.parametrize("name", ["dicom", "mirax"])
def test_openslide_object_is_picklable_and_thread_safe(name, open_both):
    slide, reference = open_both(name)
    slide, locations = pickle.loads(pickle.dumps(slide)), [(7 * index, 5 * index) for index in range(32)]
    with ThreadPoolExecutor(4) as pool:
        regions = list(pool.map(lambda location: slide.read_region(location, 0, (70, 70)), locations))
    assert regions == [reference.read_region(location, 0, (70, 70)) for location in locations]


def test_openslide_accepts_relative_and_bytes_paths(get_path, monkeypatch):
    monkeypatch.chdir(get_path("aperio").parent)
    slides = [subband.openslide.OpenSlide(name) for name in ("slide.svs", b"slide.svs")]
    monkeypatch.chdir("..")
    assert [pickle.loads(pickle.dumps(slide)).dimensions for slide in slides] == [(301, 203)] * 2
    with pytest.raises(subband.openslide.lowlevel.OpenSlideUnsupportedFormatError):
        subband.openslide.OpenSlide(b"slide.svs")


@pytest.mark.parametrize("background", [[1, 2, 3], np.array([1, 2, 3])])
def test_background_may_be_any_sequence(background, get_path):
    assert subband.open(get_path("generic"), background=background).read((0, 0, 1, 1)).tolist() == [[[1, 2, 3]]]


def test_default_tiff_resolution_is_not_used_for_patches(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", IMAGE, tile=(64, 64), resolution=(72, 72), resolutionunit="inch")
    with pytest.raises(subband.InvalidArgumentError, match=r"declares 352.778 micrometers.*mpp=\.\.\."):
        subband.open(path).read_patches([(0, 0)], 64, mpp=0.5)
    assert_array_equal(subband.open(path, mpp=0.5).read_patches([(0, 0)], 64, mpp=0.5).tensor[0], IMAGE[:64, :64])


def test_overwriting_file_invalidates_cached_tiles(tmp_path):
    def write_constant_image(value):
        tifffile.imwrite(tmp_path / "a.tif", np.full((64, 128), value, np.uint8), tile=(64, 64), compression="zstd")
        os.utime(tmp_path / "a.tif", (value, value))

    write_constant_image(10)
    slide = subband.open(tmp_path / "a.tif")
    for _ in range(3):
        assert_array_equal(slide.read((0, 0, 8, 8)), 10)
    write_constant_image(20)
    assert_array_equal(slide.read((0, 0, 128, 8)), 20)
