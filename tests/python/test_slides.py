"""`subband.open` on TIFF, SVS and CZI files, and the behavior that all containers share."""

import functools
import gzip
import io
import multiprocessing
import pickle
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import subband
from containers import (
    split_into_tiles,
    subsample_image,
    write_aperio_level,
    write_czi,
    write_dicom_slide,
    write_svs,
)
from samples import corrupt_last_block, encode_classic, encode_ht, make_image
from subband._containers.tile_map import Coding, Level, TileMap, make_tiles
from subband._tiled_file import TiledImageFile

IMAGE = make_image(150, 203)
REGIONS = [(x, x * 2 // 3, 50, 40) for x in range(0, 154, 9)]


def crop_regions(image, regions):
    return np.stack([image[y : y + height, x : x + width] for x, y, width, height in regions])


def generate_regions(width, height):
    corners = st.tuples(st.integers(0, width - 1), st.integers(0, height - 1))
    return corners.flatmap(
        lambda corner: st.tuples(
            *map(st.just, corner), st.integers(1, width - corner[0]), st.integers(1, height - corner[1])
        )
    )


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return write_svs(tmp_path_factory.mktemp("slide") / "misnamed.JP2", IMAGE, 33005, downsamples=(1, 4))


@pytest.mark.parametrize("compression", [7, 33003, 33005])
def test_aperio_levels_match_openslide(tmp_path, compression, backend, copy_to_host):
    openslide = pytest.importorskip("openslide")
    path = write_svs(tmp_path / "slide", IMAGE, compression, downsamples=(1, 4))
    reference, file = openslide.OpenSlide(path), subband.open(path, backend=backend)
    assert file.levels == [(height, width, 3) for width, height in reference.level_dimensions]
    assert (file.shape, file.dtype, file.downsamples, file.frames) == (IMAGE.shape, np.uint8, [1, 4], 1)
    for level, size in enumerate(reference.level_dimensions):
        expected = np.asarray(reference.read_region((0, 0), level, size))[..., :3]
        assert_array_equal(copy_to_host(file.read(level=level, device=backend)), expected)
    assert np.abs(file.read().astype(int) - IMAGE).mean() < 6


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (IMAGE, {"compression": "jpeg", "tile": (32, 48)}),
        (IMAGE, {"compression": "jpeg", "rowsperstrip": 16, "byteorder": ">"}),
        (IMAGE, {"compression": 33004, "tile": (64, 64), "bigtiff": True}),
        (IMAGE, {"compression": 33003, "tile": (64, 64), "ome": True}),
        (IMAGE, {"compression": 33003, "rowsperstrip": 64, "software": "OME Bio-Formats 7.3.1"}),
        (IMAGE, {"compression": "jpegxr", "tile": (64, 32)}),
        (make_image(70, 90, 1, np.int16), {"compression": 34712, "rowsperstrip": 32}),
        (make_image(70, 90, 4, np.uint16), {"compression": 34712, "tile": (16, 16)}),
        (make_image(70, 90, 1).astype(np.float32), {"compression": "jpegxr", "tile": (48, 48)}),
    ],
)
def test_tiff_pixels_match_tifffile(tmp_path, image, options, backend):
    tifffile.imwrite(tmp_path / "image", image, **options)
    pixels = subband.open(tmp_path / "image", backend=backend).read()
    assert_array_equal(pixels, tifffile.imread(tmp_path / "image"), strict=True)


def test_planes_become_channels_and_other_pages_become_frames(tmp_path, backend, copy_to_host):
    options = {"compression": 34712, "tile": (64, 64)}
    tifffile.imwrite(tmp_path / "planar", np.moveaxis(IMAGE, 2, 0), photometric="rgb", planarconfig=2, **options)
    assert_array_equal(subband.open(tmp_path / "planar", backend=backend).read(), IMAGE)

    stack = make_image(40, 70, 12, np.uint16).transpose(2, 0, 1).reshape(2, 2, 3, 40, 70)
    tifffile.imwrite(tmp_path / "stack", stack, ome=True, photometric=1, metadata={"axes": "TCZYX"}, **options)
    expected = np.moveaxis(stack, 1, -1).reshape(6, 40, 70, 2)
    file = subband.open(tmp_path / "stack", backend=backend)
    assert (file.shape, file.frames) == (expected.shape, 6)
    assert_array_equal(copy_to_host(file.read(device=backend)), expected)
    assert_array_equal(file.read((60, 5, 9, 7), frame=4), expected[4, 5:12, 60:69])
    batch = file.read_regions([(60, 5, 9, 7)] * 3, frame=[5, 6, 1], layout="nchw", device=backend)
    assert [(error.index, error.code) for error in batch.errors] == [(1, "invalid_argument")]
    assert_array_equal(copy_to_host(batch.groups[0].tensor), expected[[5, 1], 5:12, 60:69].transpose(0, 3, 1, 2))
    with pytest.raises(subband.InvalidArgumentError, match="6 frames"):
        file.read_regions([(0, 0, 4, 4)])


@pytest.mark.parametrize("root", ["", ' UUID="urn:uuid:1"'])
@pytest.mark.parametrize("uuids", ["111", "222", "123"])
def test_ome_channels_are_never_frames(tmp_path, root, uuids):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="{c}"><UUID FileName="{uuid}.ome.tif">urn:uuid:{uuid}</UUID></TiffData>'
        for c, uuid in enumerate(uuids)
    )
    sizes = f'SizeX="{IMAGE.shape[1]}" SizeY="{IMAGE.shape[0]}" SizeC="3" SizeZ="1" SizeT="1"'
    xml = f'<OME{root}><Image><Pixels DimensionOrder="XYCZT" {sizes}>{planes}</Pixels></Image></OME>'
    path = tmp_path / "renamed.ome.tif"
    tifffile.imwrite(path, np.moveaxis(IMAGE, 2, 0), photometric=1, compression=34712, description=xml, metadata=None)
    if uuids == "123" or (root and uuids == "222"):
        with pytest.raises(subband.UnsupportedError, match=r"another file|several files"):
            subband.open(path)
    else:
        assert_array_equal(subband.open(path).read(), IMAGE)


@given(regions=st.lists(generate_regions(203, 150), min_size=1, max_size=4), threads=st.sampled_from([1, 3]))
def test_regions_equal_crops(slide, regions, threads):
    batch = subband.open(slide, threads=threads).read_regions(regions)
    assert sum(len(group.indices) for group in batch.groups) == len(regions)
    for group in batch.groups:
        assert_array_equal(group.tensor, crop_regions(IMAGE, [regions[index] for index in group.indices]))


@given(x=st.integers(0, 203 - 48), y=st.integers(0, 150 - 32), size=st.integers(1, 500))
def test_patch_size_is_constant_at_level_edges(slide, x, y, size):
    file, region = subband.open(slide), (x, y, 48, 32)
    (group,) = file.read_regions([region], 1).groups
    assert group.rects == [(min(-(-x // 4), 50 - 12), min(-(-y // 4), 37 - 8), 12, 8)]
    assert_array_equal(group.tensor, crop_regions(subsample_image(IMAGE, 4), group.rects))
    assert_array_equal(np.concatenate(list(file.strips(region, 1, strip_bytes=size))), group.tensor[0])


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("dtype", [None, "int32", "float16", "float32"])
def test_blit_applies_dtype_and_normalization(tmp_path, layout, dtype, backend, copy_to_host, copy_to_device):
    image = IMAGE.copy()
    image[64:128, 64:128] = 255
    path = write_svs(tmp_path / "slide", image, 33005, replace_tile=lambda index, stream: b"" if index == 5 else stream)
    expected, options = crop_regions(image, REGIONS), {"dtype": dtype, "layout": layout, "device": backend}
    if dtype in ("float16", "float32"):
        options |= {"mean": [120, 110.5, 99], "std": [58, 57.1, 3]}
        expected = (expected - np.float32(options["mean"])) / np.float32(options["std"])
    expected = expected.astype(dtype or np.uint8).transpose((0, 3, 1, 2) if layout == "nchw" else (0, 1, 2, 3))
    file = subband.open(path, backend=backend, background=255)
    assert_array_equal(copy_to_host(file.read_regions(REGIONS, **options).tensor), expected, strict=True)
    out = copy_to_device(np.ones(expected.shape, expected.dtype), backend)
    assert file.read_regions(REGIONS, out=out, stream=0, **options).route.store == backend
    assert_array_equal(copy_to_host(out), expected)


class CountingFile(io.BytesIO):
    def __init__(self, data):
        super().__init__(data)
        self.read_offsets, self.bytes_read = [], 0

    def read(self, size):
        self.read_offsets.append(self.tell())
        self.bytes_read += size
        return super().read(size)


def test_region_reads_only_part_of_large_tile(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (1280, 1280, 3), np.uint8)
    with tifffile.TiffWriter(tmp_path / "slide") as writer:
        write_aperio_level(writer, [encode_ht(noise, tile=(256, 256), tlm=True)], noise.shape, 1280, 33005)
    source = CountingFile((tmp_path / "slide").read_bytes())
    assert_array_equal(subband.open(source).read((600, 600, 9, 9)), noise[600:609, 600:609])
    assert source.bytes_read < noise.size / 8


def test_each_tile_is_read_once(slide):
    source = CountingFile(slide.read_bytes())
    file = subband.open(source)
    source.read_offsets.clear()
    file.read_regions([(x, 10, 60, 60) for x in range(40)])
    with tifffile.TiffFile(slide) as tiff:
        assert sorted(source.read_offsets) == [tiff.pages[0].dataoffsets[index] for index in (0, 1, 4, 5)]


@pytest.mark.parametrize(
    ("stream", "code"),
    [
        (corrupt_last_block(encode_ht(IMAGE[:64, :64].copy())), "invalid_data"),
        (encode_classic(IMAGE[:64, :64].copy())[:900], "truncated"),
        (b"\0" * 99, "invalid_data"),
        (encode_classic(IMAGE[:32, :64].copy()), "invalid_data"),
        (encode_classic(IMAGE[:80, :64].copy()), "invalid_data"),
        (encode_classic(IMAGE[:64, :64, 0].copy()), "invalid_data"),
        (encode_classic(IMAGE[:64, :64].astype(np.uint16)), "invalid_data"),
    ],
    ids=["corrupt-block", "truncated", "zeros", "too-small", "too-large", "gray", "16-bit"],
)
def test_corrupt_tile_fails_only_intersecting_patches(tmp_path, stream, code, backend, copy_to_host, copy_to_device):
    path = write_svs(
        tmp_path / "slide", IMAGE, 33005, replace_tile=lambda index, valid_stream: valid_stream if index else stream
    )
    file = subband.open(path, backend=backend)
    regions = [(64, 0, 50, 40), (14, 24, 50, 40), (0, 64, 50, 40), (63, 63, 50, 40), (100, 100, 50, 40)]
    batch = file.read_regions(regions, device=backend)
    assert [(error.index, error.code) for error in batch.errors] == [(1, code), (3, code)]
    assert "in the tile at (0, 0), which starts at byte" in batch.errors[0].message
    assert_array_equal(copy_to_host(batch.groups[0].tensor), crop_regions(IMAGE, regions[::2]))
    out = copy_to_device(np.ones((5, 40, 50, 3), np.uint8), backend)
    file.read_regions(regions, device=backend, out=out)
    assert_array_equal(copy_to_host(out), crop_regions(IMAGE, regions) * np.reshape([1, 0, 1, 0, 1], (5, 1, 1, 1)))
    with pytest.raises(subband.Error, match=r"tile at \(0, 0\)"):
        file.read()


def test_corrupt_block_outside_a_patch_does_not_fail_it(tmp_path, backend, copy_to_host):
    image = make_image(256, 256)
    path = write_svs(
        tmp_path / "slide", image, 33005, 256, replace_tile=lambda *_: corrupt_last_block(encode_ht(image))
    )
    file = subband.open(path, backend=backend)
    assert_array_equal(copy_to_host(file.read_regions([(3, 5, 20, 10)], device=backend).tensor)[0], image[5:15, 3:23])
    assert [error.code for error in file.read_regions([(230, 240, 20, 10)], device=backend).errors] == ["invalid_data"]


def test_partial_read_decodes_truncated_tile_and_fills_empty_tile(tmp_path):
    replacements = {0: encode_classic(IMAGE[:64, :64].copy())[:900], 1: b""}
    with pytest.warns(subband.DecodeWarning, match=r"tile at \(0, 0\)"):
        pixels = subband.open(write_svs(tmp_path / "slide", IMAGE, 33005, replace_tile=replacements.get)).read(
            partial=True
        )
    assert_allclose(pixels[:64, :64].mean(), IMAGE[:64, :64].mean(), atol=2)
    assert (pixels[:64, 64:128] == 255).all()
    assert_array_equal(pixels[64:], IMAGE[64:])


def test_read_spans_several_tile_batches(tmp_path, backend):
    tiles = [np.roll(make_image(512, 512) // 64, index, 1) for index in range(12)]
    with tifffile.TiffWriter(tmp_path / "slide") as writer:
        write_aperio_level(writer, map(encode_ht, tiles), (1536, 2048, 3), 512, 33005)
    assert_array_equal(
        split_into_tiles(subband.open(tmp_path / "slide", backend=backend, threads=1).read(), 512), tiles
    )


def test_all_source_types_return_equal_patches(slide, tmp_path):
    data = slide.read_bytes()
    (tmp_path / "embedded").write_bytes(b"header" + data)
    stream = io.BytesIO(data)
    stream.seekable = bool
    with open(tmp_path / "embedded", "rb") as embedded:
        embedded.read(6)
        for source in (data, np.frombuffer(data, np.uint8), str(slide), embedded, io.BytesIO(data), stream):
            assert_array_equal(subband.open(source).read_regions(REGIONS).tensor, crop_regions(IMAGE, REGIONS))
        assert embedded.tell() == 6


def has_correct_patches(file, seed):
    regions = [(x, y, 30, 30) for x, y in np.random.default_rng(seed).integers(0, 120, (40, 2)).tolist()]
    return np.array_equal([file.read(region) for region in regions], crop_regions(IMAGE, regions))


def run_in_forks(function):
    """Return the results of `function(seed)` in this process and in three concurrent forked children."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def run_child(seed):
        try:
            results.put(function(seed))
        except Exception as error:
            results.put(str(error))

    children = [context.Process(target=run_child, args=[seed]) for seed in range(3)]
    for child in children:
        child.start()
    parent_result = function(9)
    for child in children:
        child.join()
    return [parent_result, *(results.get() for child in children if child.exitcode == 0)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_open_files_work_in_threads_and_after_fork(slide):
    with open(slide, "rb") as os_file, tempfile.NamedTemporaryFile() as wrapped:
        wrapped.write(slide.read_bytes())
        wrapped.seek(0)
        for source in (slide, os_file, wrapped, io.BytesIO(slide.read_bytes())):
            check = functools.partial(has_correct_patches, subband.open(source, backend="cpu"))
            with ThreadPoolExecutor(3) as pool:
                assert all(pool.map(check, range(3)))
            assert run_in_forks(check) == [True] * 4


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_rejects_file_object_with_shared_position(slide, tmp_path):
    (tmp_path / "zipped").write_bytes(gzip.compress(slide.read_bytes(), 1))
    with gzip.open(tmp_path / "zipped") as zipped:
        parent_result, *child_results = run_in_forks(
            functools.partial(has_correct_patches, subband.open(zipped, backend="cpu"))
        )
    assert parent_result is True
    assert ["open it again" in message for message in child_results] == [True] * 3


def test_open_file_pickles_as_path(slide, tmp_path, monkeypatch):
    (tmp_path / "plain").write_bytes(encode_ht(IMAGE))
    write_dicom_slide(tmp_path / "dicom", [IMAGE])
    monkeypatch.chdir(tmp_path)
    pickles = [pickle.dumps(subband.open(path)) for path in (slide, "plain", "dicom")]
    assert max(map(len, pickles)) < 1000
    monkeypatch.chdir("/")
    for data in [*pickles, pickle.dumps(subband.open(memoryview(slide.read_bytes())))]:
        assert_array_equal(pickle.loads(data).read(), IMAGE)


def test_errors_name_their_cause(slide, tmp_path, monkeypatch):
    assert_array_equal(subband.open(slide, series=1).read(), tifffile.imread(slide, series=1))
    with pytest.raises(subband.InvalidArgumentError, match="series is 2"):
        subband.open(slide, series=2)
    with pytest.raises(subband.InvalidArgumentError, match="background"):
        subband.open(slide, background=256)
    with pytest.raises(subband.InvalidArgumentError, match="level is 2"):
        subband.open(slide).read(level=2)
    with pytest.raises(subband.InvalidArgumentError, match="not inside"):
        subband.open(slide).read((200, 0, 4, 4))
    with pytest.raises(subband.LimitExceededError, match="output_bytes"):
        subband.open(slide, limits={"output_bytes": 9999}).read()
    with pytest.raises(subband.InvalidDataError, match="TIFF"):
        subband.open(slide.read_bytes()[:40])
    dicom = write_dicom_slide(tmp_path / "dicom", [IMAGE])
    for package, extra, source in (
        ("tifffile", "tiff", slide),
        ("pydicom", "dicom", dicom),
        ("czifile", "czi", b"ZISRAWFILE"),
    ):
        monkeypatch.setitem(sys.modules, package, None)
        with pytest.raises(subband.UnsupportedError, match=rf"subband\[{extra}\]"):
            dict(subband.open(source).properties)


@pytest.mark.parametrize("field", ["frame", "channel", "source", "coding", "first_range"])
def test_rejects_tile_map_with_out_of_range_index(field):
    stream = encode_classic(IMAGE)
    level = Level(203, 150, make_tiles(1, width=203, height=150, **{field: 1}), np.uint64([[0, len(stream)]]))
    with pytest.raises(subband.InvalidArgumentError, match=rf"levels\[0\]\.tiles\[0\]\.{field} is 1\b"):
        TiledImageFile(TileMap([level], [Coding("auto")], 3, IMAGE.dtype), [(stream, None)], "cpu", None, None)


@given(rectangles=st.lists(generate_regions(90, 70), max_size=6), region=generate_regions(60, 40))
def test_tiles_may_overlap_and_extend_past_every_edge(rectangles, region):
    canvas, streams = np.full((70, 90), -5, np.int16), []
    for index, (x, y, width, height) in enumerate(rectangles):
        canvas[y : y + height, x : x + width] = tile = make_image(height, width, 1, np.int16, index)
        streams.append(bytes(subband.encode(tile)))
    x, y, width, height = np.reshape(rectangles, (-1, 4)).T
    tiles = make_tiles(
        len(rectangles), x=x - 15, y=y - 15, width=width, height=height, source=np.arange(len(rectangles))
    )
    level = Level(60, 40, tiles, np.uint64([[0, len(stream)] for stream in streams]))
    tile_map = TileMap([level], [Coding("auto")], 1, canvas.dtype, background=-5)
    file = TiledImageFile(tile_map, [(stream, None) for stream in streams], "cpu", None, None)
    assert_array_equal(file.read(region), crop_regions(canvas[15:, 15:], [region])[0])


@pytest.fixture(scope="module")
def czi():
    pytest.importorskip("czifile")
    return pytest.importorskip("pylibCZIrw.czi")


@given(rectangles=st.lists(generate_regions(120, 90), min_size=1, max_size=7), shift=st.integers(-500, 500))
def test_overlapping_czi_tiles_match_libczi(czi, tmp_path_factory, rectangles, shift):
    subblocks = [
        (make_image(h, w, seed=index), (x + shift, y - shift), {}) for index, (x, y, w, h) in enumerate(rectangles)
    ]
    path = write_czi(tmp_path_factory.mktemp("czi") / "mosaic", subblocks)
    with czi.open_czi(str(path)) as reference:
        assert_array_equal(subband.open(path, background=0).read(), reference.read()[..., ::-1])


def test_czi_channels_frames_scenes_and_levels(czi, tmp_path, backend, copy_to_host):
    stack = make_image(40, 60, 4, np.uint16).reshape(40, 60, 2, 2).transpose(2, 0, 1, 3)
    subblocks = [
        (
            stack[z, ::downsample, ::downsample, c] + scene,
            (100 * scene, 10),
            {"plane": {"Z": z, "C": c}, "scene": scene, "downsample": downsample},
        )
        for scene in (0, 1)
        for z in (0, 1)
        for c in (0, 1)
        for downsample in (1, 2)
    ]
    path = write_czi(tmp_path / "stack", subblocks)
    file = subband.open(path, backend=backend, series=1)
    assert (file.levels, file.downsamples) == ([(2, 40, 60, 2), (2, 20, 30, 2)], [1, 2])
    assert_array_equal(copy_to_host(file.read(device=backend)), stack + 1)
    assert_array_equal(file.read(level=1), stack[:, ::2, ::2] + 1)
    both = subband.open(path, backend=backend, background=7).read()
    assert_array_equal(both, np.concatenate([stack, np.full((2, 40, 40, 2), 7), stack + 1], 2))


def test_corrupt_czi_subblock_fails_only_regions_where_it_is_visible(czi, tmp_path):
    image = make_image(40, 60)
    path = write_czi(tmp_path / "mosaic", [(image, (0, 0), {}), (image, (30, 0), {})])
    stream = bytes(imagecodecs.jpegxr_encode(image, level=1.0))[-50:]
    data = path.read_bytes()
    for corrupt_data in (data.replace(stream, b"\xff" * 50, 1), data.replace(b"ZISRAWSUBBLOCK", b"?" * 14, 1)):
        batch = subband.open(corrupt_data).read_regions([(30, 0, 60, 40), (0, 0, 60, 40)])
        assert [error.index for error in batch.errors] == [1]
        assert_array_equal(batch.groups[0].tensor[0], image)
