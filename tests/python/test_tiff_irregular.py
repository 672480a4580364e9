"""TIFF pyramids and stacks that are irregular or truncated, and slide formats that must be rejected."""

import io
import warnings

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import subband
from containers import compute_box_mean, pad_to_tiles, split_into_tiles, subsample_image, write_aperio_level, write_svs
from samples import encode_classic, make_image
from subband._containers.tile_map import Coding, Level, TileMap, make_tiles
from subband._tiled_file import TiledImageFile

IMAGE = make_image(200, 330)
TILED = {"tile": (32, 32), "compression": 34712, "metadata": None}


def write_pages(path, *pages):
    """Each page is (image, options for tifffile)."""
    with tifffile.TiffWriter(path) as writer:
        for image, options in pages:
            writer.write(image, **TILED | options)
    return path


def assert_levels(file, downsamples, make_level=lambda level: level):
    assert file.downsamples == list(downsamples)
    for index, downsample in enumerate(downsamples[1:], 1):
        assert_array_equal(file.read(level=index), make_level(subsample_image(IMAGE, downsample)))
        assert_array_equal(file.read((192, 64, 128, 128), index), subsample_image(IMAGE[64:192, 192:320], downsample))


@pytest.mark.parametrize("downsamples", [(1, 8), (1, 4, 8), (1, 2, 8, 16)])
@pytest.mark.parametrize("kind", ["flagged", "unflagged", "subifds", "shaped", "ome"])
def test_finds_levels_with_uneven_steps(tmp_path, downsamples, kind):
    metadata = {"metadata": {}} if kind in ("shaped", "ome") else {}
    subifds = {"subifds": len(downsamples) - 1} if kind in ("subifds", "ome") else {}
    flags = {"subfiletype": int(kind != "unflagged")}
    path = write_pages(
        tmp_path / ("slide.ome.tif" if kind == "ome" else "slide.tif"),
        (IMAGE, metadata | subifds),
        *((subsample_image(IMAGE, downsample), metadata | flags) for downsample in downsamples[1:]),
    )
    assert_levels(subband.open(path), downsamples)


def test_finds_uneven_gdal_overviews(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    options = {"driver": "GTiff", "compress": "jpeg", "tiled": True, "crs": "EPSG:32632", "dtype": "uint8"}
    transform = rasterio.Affine(10, 0, 0, 0, -10, 0)
    with rasterio.open(tmp_path / "a.tif", "w", width=330, height=200, count=1, transform=transform, **options) as out:
        out.write(IMAGE[..., 0], 1)
        out.write_mask(IMAGE[..., 0] > 0)
        out.build_overviews([2, 8])
    file = subband.open(tmp_path / "a.tif")
    assert file.downsamples == [1, 2, 8]
    with rasterio.open(tmp_path / "a.tif", overview_level=1) as reference:
        assert_array_equal(file.read(level=2), reference.read(1))


@pytest.mark.parametrize("metadata", ["none", "resolution", "magnification"])
def test_padded_levels_keep_their_downsample(tmp_path, metadata):
    # The last two levels of each pyramid have the same padded size.
    downsamples = (1, 2, 4, 8, 16, 32) if metadata == "none" else (1, 4, 16, 32)

    def make_page(index, downsample):
        options = {
            "none": {},
            "resolution": {"resolution": (40000 / downsample,) * 2},
            "magnification": {"description": f"level={index} mag={40 / downsample} quality=90"},
        }[metadata]
        level = pad_to_tiles(subsample_image(IMAGE, downsample), 32) if index else IMAGE
        return level, options | {"subfiletype": int(index > 0)}

    file = subband.open(write_pages(tmp_path / "slide", *(make_page(*each) for each in enumerate(downsamples))))
    assert_levels(file, downsamples, lambda level: pad_to_tiles(level, 32))
    assert file.read((0, 0, 330, 200), 1).shape[:2] == (200 // downsamples[1], -(-330 // downsamples[1]))


def test_padded_size_that_divides_base_size_is_not_taken_for_the_downsample(tmp_path):
    image = make_image(192, 192)
    pages = [
        (pad_to_tiles(subsample_image(image, downsample), 32), {"subfiletype": int(downsample > 1)})
        for downsample in (1, 2, 4, 8)
    ]
    assert subband.open(write_pages(tmp_path / "slide", *pages)).downsamples == [1, 2, 4, 8]


def test_resolution_does_not_overrule_size_of_unpadded_level(tmp_path):
    base = IMAGE, {"resolution": (1000, 1000), "resolutionunit": "inch"}
    level = subsample_image(IMAGE, 8), {"resolution": (49, 49), "resolutionunit": "centimeter", "subfiletype": 1}
    assert_levels(subband.open(write_pages(tmp_path / "slide", base, level)), (1, 8))


def test_unrelated_pages_are_not_levels(tmp_path):
    other = make_image(160, 264, seed=1)
    path = write_pages(
        tmp_path / "slide",
        (IMAGE, {}),
        (subsample_image(IMAGE, 8), {"subfiletype": 1}),
        (subsample_image(other, 8), {"subfiletype": 1, "description": "label 33x20"}),
        (other, {}),
        (subsample_image(other, 6), {"subfiletype": 1}),
    )
    assert_levels(subband.open(path), (1, 8))


def test_default_series_is_not_a_leading_thumbnail(tmp_path):
    path = write_pages(tmp_path / "slide", (IMAGE[:20, :20], {"subfiletype": 1}), (IMAGE, {}))
    assert_array_equal(subband.open(path).read(), IMAGE)
    assert_array_equal(subband.open(path, series=0).read(), IMAGE[:20, :20])


def relabel_lzw_as_pixarlog(path):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for page in tiff.pages:
            if page.compression == tifffile.COMPRESSION.LZW:
                page.tags["Compression"].overwrite(tifffile.COMPRESSION.PIXARLOG)
    return path


def test_unsupported_level_is_omitted_with_warning(tmp_path):
    path = write_pages(
        tmp_path / "slide", (IMAGE, {}), (subsample_image(IMAGE, 2), {"subfiletype": 1, "compression": "lzw"})
    )
    with pytest.warns(subband.DecodeWarning, match="is omitted.*PIXARLOG") as records:
        assert_array_equal(subband.open(relabel_lzw_as_pixarlog(path)).read(), IMAGE)
    assert records[0].filename == __file__


@pytest.mark.parametrize("subfile_type", [0, 1])
def test_aperio_levels_without_thumbnail_match_openslide(tmp_path, subfile_type):
    openslide = pytest.importorskip("openslide")
    options = {"compression": 33005, "description": "Aperio Image Library\n330x200|AppMag = 20"}
    pages = [
        (subsample_image(IMAGE, downsample), options | {"subfiletype": subfile_type * (downsample > 1)})
        for downsample in (1, 2, 8)
    ]
    path = write_pages(tmp_path / "slide.svs", *pages)
    file = subband.open(path)
    assert [shape[1::-1] for shape in file.levels] == list(openslide.OpenSlide(path).level_dimensions)
    assert_levels(file, (1, 2, 8))


def test_empty_aperio_tile_is_derived_from_preceding_level(tmp_path, backend, copy_to_host):
    image = make_image(256, 384)
    levels = [image, compute_box_mean(image, 2), compute_box_mean(compute_box_mean(image, 2), 2)]
    streams = [list(map(encode_classic, split_into_tiles(level, 32))) for level in levels]
    # Tile 7 of level 1 lies in tile 0 of level 2, which Aperio's writer may then corrupt.
    streams[1][7], streams[2][0], streams[2][5] = b"", encode_classic(image[:32, :32].copy()), b""
    with tifffile.TiffWriter(tmp_path / "slide") as writer:
        for level, tiles in zip(levels, streams, strict=True):
            write_aperio_level(writer, tiles, level.shape, 32, 33005)
    file = subband.open(tmp_path / "slide", backend=backend)
    for index, level in enumerate(levels):
        assert_array_equal(copy_to_host(file.read(level=index, device=backend)), level)
    batch = file.read_regions([(60, 70, 40, 40)], 1, device=backend, layout="nchw", mean=3, std=2)
    assert_array_equal(copy_to_host(batch.tensor)[0].transpose(1, 2, 0), (levels[1][35:55, 30:50] - np.float32(3)) / 2)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.float16, np.float32])
def test_derived_tile_is_box_mean_of_each_channel(dtype, backend, copy_to_host):
    is_float = np.dtype(dtype).kind == "f"
    image = make_image(12, 18, 2).astype(dtype) if is_float else make_image(12, 18, 2, dtype)
    encode = imagecodecs.jpegxr_encode if is_float else encode_classic
    streams = [bytes(encode(image[..., channel].copy())) for channel in range(2)]
    tiles = make_tiles(2, width=18, height=12, channel=np.arange(2), source=np.arange(2))
    base = Level(18, 12, tiles, np.uint64([[0, len(stream)] for stream in streams]))
    tiles = make_tiles(2, width=6, height=4, channel=np.arange(2), coding=1, first_range=0, range_count=0)
    codings = [Coding("auto"), Coding("auto", is_derived=True)]
    tile_map = TileMap([base, Level(6, 4, tiles, np.uint64([]))], codings, 2, image.dtype, planar=True)
    file = TiledImageFile(tile_map, [(stream, None) for stream in streams], backend, None, None)
    assert_array_equal(copy_to_host(file.read(level=1, device=backend)), compute_box_mean(image, 3), strict=True)


@pytest.mark.parametrize(
    "stream", [bytes(99), encode_classic(IMAGE[:64, :64].copy())[:20], encode_classic(IMAGE[:9, :9].copy())]
)
def test_partial_read_fills_destroyed_tile_with_background(tmp_path, stream, backend, copy_to_host):
    path = write_svs(
        tmp_path / "slide", IMAGE, 33005, replace_tile=lambda index, valid: stream if index == 7 else valid
    )
    expected = IMAGE.copy()
    expected[64:128, 64:128] = 255
    file = subband.open(path, backend=backend, background=255)
    with pytest.warns(subband.DecodeWarning, match=r"tile at \(64, 64\).*background"):
        assert_array_equal(copy_to_host(file.read(partial=True, device=backend)), expected)


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"ome": True}], ids=["shaped", "plain", "ome"])
def test_truncated_stack_never_loses_frames_silently(options):
    stack, buffer = make_image(16, 16, 5).transpose(2, 0, 1), io.BytesIO()
    tifffile.imwrite(buffer, stack, tile=(16, 16), compression=34712, photometric="minisblack", **options)
    data = buffer.getvalue()
    expected, error_count = subband.open(data).read(), 0
    for size in range(8, len(data), 23):
        with warnings.catch_warnings(record=True) as records:
            warnings.simplefilter("always")
            try:
                result = subband.open(data[:size]).read()
            except subband.Error:
                error_count += 1
                continue
        # If only one page remains, the missing pages could be frames, levels or other images.
        is_first_page = np.array_equal(result, stack[0]) and any("truncated" in str(each.message) for each in records)
        assert is_first_page or np.array_equal(result, expected), size
    assert error_count > 100


def test_slide_truncated_after_base_level_opens_with_warning(tmp_path):
    path = write_svs(tmp_path / "slide", IMAGE, 33005, downsamples=(1, 4))
    with tifffile.TiffFile(path) as tiff:
        data = path.read_bytes()[: tiff.pages[2].offset]
    with pytest.warns(subband.DecodeWarning, match="truncated.*levels"):
        assert_array_equal(subband.open(data).read(), IMAGE)


@pytest.mark.parametrize(("photometric", "color"), [(2, "rgb"), (1, "unknown")])
def test_four_band_jpeg_tiles_are_not_cmyk(tmp_path, photometric, color):
    options = {"compression": "jpeg", "photometric": "minisblack", "planarconfig": "contig"}
    arguments = {"colorspace": "cmyk", "outcolorspace": "cmyk"}
    streams = [
        bytes(imagecodecs.jpeg8_encode(tile, **arguments)) for tile in split_into_tiles(make_image(64, 64, 4), 32)
    ]
    path = write_pages(tmp_path / "scene", (iter(streams), options | {"shape": (64, 64, 4), "dtype": "u1"}))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[0].tags["PhotometricInterpretation"].overwrite(photometric)
    file = subband.open(path)
    assert file.info.color == color
    assert_array_equal(
        split_into_tiles(file.read(), 32), [imagecodecs.jpeg8_decode(stream, **arguments) for stream in streams]
    )


def test_color_is_resolved_for_each_tile(tmp_path):
    tiles = split_into_tiles(IMAGE[:32, :64], 32)
    rgb = imagecodecs.jpeg8_encode(tiles[0], colorspace="rgb", outcolorspace="rgb")
    streams = [bytes(rgb), bytes(imagecodecs.jpeg8_encode(tiles[1]))]
    with tifffile.TiffWriter(tmp_path / "slide") as writer:
        write_aperio_level(writer, streams, (32, 64, 3), 32, 7)
    file, expected = subband.open(tmp_path / "slide"), list(map(imagecodecs.jpeg8_decode, streams))
    with pytest.warns(subband.DecodeWarning, match=r"tile at \(32, 0\).*read as YCbCr"):
        assert_array_equal(split_into_tiles(file.read(), 32), expected)
    assert_array_equal(file.read((32, 0, 32, 32), color="ycbcr"), expected[1])


def make_xml_packet(xml):
    return {"extratags": [(700, "B", len(xml), xml, False)]}


LEICA_XML = '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01"></scn>'
VENTANA_LABEL = IMAGE[:32, :32], {"description": "Label Image", **make_xml_packet(b'<iScan Magnification="40"/>')}
VENTANA_LEVEL = {"description": "level=0 mag=40 quality=90"}


@pytest.mark.parametrize(
    ("name", "pages"),
    [
        ("Trestle", [(IMAGE, {"software": "MedScan v3.4", "description": "OverlapsXY= 8 8"})]),
        ("Ventana", [VENTANA_LABEL, (IMAGE, VENTANA_LEVEL | make_xml_packet(b"<EncodeInfo></EncodeInfo>"))]),
    ],
)
def test_overlapping_tiff_slide_requires_local_path(tmp_path, name, pages):
    path = write_pages(tmp_path / "slide", *pages)
    assert pytest.importorskip("openslide").OpenSlide.detect_format(path) == name.lower()
    with pytest.raises(subband.UnsupportedError, match=name):
        subband.open(path.read_bytes())


def test_rejects_leica_description_without_image(tmp_path):
    path = write_pages(tmp_path / "slide", (IMAGE[:32], {"description": LEICA_XML}), (IMAGE, {}))
    with pytest.raises(subband.InvalidDataError, match="Leica"):
        subband.open(path)


def test_ventana_tiff_without_stitching_data_opens(tmp_path):
    reduced = pad_to_tiles(subsample_image(IMAGE, 4), 32), {"description": "level=1 mag=10 quality=90"}
    file = subband.open(write_pages(tmp_path / "slide", VENTANA_LABEL, (IMAGE, VENTANA_LEVEL), reduced))
    assert_levels(file, (1, 4), lambda level: pad_to_tiles(level, 32))


def test_multi_file_slide_never_opens_as_its_preview(tmp_path):
    (tmp_path / "slide").mkdir()
    (tmp_path / "slide/Slidedat.ini").write_text("[GENERAL]\nSLIDE_VERSION=1.9\n")
    (tmp_path / "slide.MRXS").write_bytes(imagecodecs.jpeg8_encode(IMAGE))
    with pytest.raises(subband.InvalidDataError, match="MRXS"):
        subband.open(tmp_path / "slide.MRXS")
    with open(tmp_path / "slide.MRXS", "rb") as file:
        for source in (file, tmp_path / "slide", tmp_path / "slide/Slidedat.ini"):
            with pytest.raises(subband.UnsupportedError, match="MRXS"):
                subband.open(source)
    with pytest.raises(subband.UnsupportedError, match="Hamamatsu VMS"):
        subband.open(b"[Virtual Microscope Specimen]\r\nNoLayers=1\r\n")


@pytest.mark.parametrize("rectangles", [[(0, 0, 2, 2), (1, 0, 2, 2)], [(0, 0, 2, 2), (3, 1, 2, 2)], [(-1, 0, 2, 2)]])
def test_rejects_mask_that_is_not_in_bands(rectangles):
    level = Level(9, 9, make_tiles(1, width=9, height=9), np.uint64([[0, 0]]))
    tile_map = TileMap([level], [Coding("auto", mask=np.int64(rectangles).tobytes())], 3, IMAGE.dtype)
    with pytest.raises(subband.InvalidArgumentError, match=r"codings\[0\].mask"):
        TiledImageFile(tile_map, [(b"", None)], "cpu", None, None)


@pytest.mark.parametrize("has_subifds", [False, True])
def test_finds_uneven_levels_in_strips(tmp_path, has_subifds):
    base = IMAGE, {"tile": None, "subifds": 2 if has_subifds else None}
    levels = [(subsample_image(IMAGE, downsample), {"tile": None, "subfiletype": 1}) for downsample in (2, 16)]
    assert_levels(subband.open(write_pages(tmp_path / "slide", base, *levels)), (1, 2, 16))


# tifffile compares only pages 1, 7 and the last with the first if there are 8 or more.
@pytest.mark.parametrize(("page_count", "odd_index"), [(4, 0), (4, 2), (4, 3), (10, 3)])
@pytest.mark.parametrize("layout", [{"tile": (16, 16)}, {"tile": None, "rowsperstrip": 8}], ids=["tiles", "strips"])
def test_stack_keeps_page_with_another_layout(tmp_path, page_count, odd_index, layout):
    stack = make_image(40, 48, page_count).transpose(2, 0, 1)
    pages = [(image, layout if index == odd_index else {}) for index, image in enumerate(stack)]
    assert_array_equal(subband.open(write_pages(tmp_path / "stack", *pages)).read(), stack)


@pytest.mark.parametrize("page_count", [4, 10])
def test_stack_does_not_skip_unsupported_page(tmp_path, page_count):
    pages = [(IMAGE[:32, :32], {"compression": "lzw"} if index == 2 else {}) for index in range(page_count)]
    with pytest.raises(subband.UnsupportedError, match="PIXARLOG"):
        subband.open(relabel_lzw_as_pixarlog(write_pages(tmp_path / "stack", *pages)))
    assert subband.open(write_pages(tmp_path / "stack", *pages)).frames == page_count
    with pytest.warns(subband.DecodeWarning, match="1 TIFF pages after the stack are omitted"):
        assert subband.open(write_pages(tmp_path / "stack", *pages[:3])).frames == 2


@pytest.mark.parametrize("edited_index", [1, 2, 20, 38, 39])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 4}, {"byteorder": ">"}])
@pytest.mark.parametrize("imagej", [False, True])
def test_contiguous_stack_parses_few_ifds_unless_one_is_edited(tmp_path, monkeypatch, imagej, layout, edited_index):
    stack = np.random.default_rng(0).integers(2**16, size=(40, 9, 16), dtype=np.uint16)
    tifffile.imwrite(path := tmp_path / "stack", stack, imagej=imagej, metadata={"axes": "ZYX"}, **layout)
    parsed_pages, parse_page = [], tifffile.TiffPage.__init__
    monkeypatch.setattr(tifffile.TiffPage, "__init__", lambda *a, **k: parsed_pages.append(parse_page(*a, **k)))
    assert_array_equal(subband.decode(path), stack)
    assert len(parsed_pages) < 8
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[edited_index].aspage().tags["StripOffsets"].overwrite(tiff.pages[3].dataoffsets)
    stack[edited_index] = stack[3]
    assert_array_equal(subband.decode(path), stack)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
@pytest.mark.parametrize("layout", [{}, {"rowsperstrip": 50}, {"tile": (64, 64), "compression": "zstd"}])
def test_interleaves_many_channel_planes(dtype, layout):
    planes = np.random.default_rng(0).integers(127, size=(2, 19, 140, 250)).astype(dtype)
    tifffile.imwrite(file := io.BytesIO(), planes, ome=True, metadata={"axes": "ZCYX"}, **layout)
    image = subband.open(file.getvalue(), threads=3)
    assert_array_equal(image.read(), planes.transpose(0, 2, 3, 1))
    regions = image.read_regions([(5, 3, 200, 131)] * 2, frame=[1, 0], layout="nchw").tensor
    assert_array_equal(regions, planes[::-1, :, 3:134, 5:205])


def test_imagej_stack_truncated_after_first_page_is_an_error(tmp_path):
    stack = make_image(16, 16, 5).transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "stack", stack, imagej=True, compression=34712, metadata={"axes": "ZYX"})
    assert_array_equal(subband.open(tmp_path / "stack").read(), stack)
    with tifffile.TiffFile(tmp_path / "stack") as tiff:
        size = tiff.pages[1].offset
    with pytest.raises(subband.TruncatedError):
        subband.open((tmp_path / "stack").read_bytes()[:size])
