"""Transcoding tiled TIFF files. tifffile with imagecodecs, and OpenSlide, read the outputs."""

import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import subband
from containers import convert_to_ycbcr, split_into_tiles, write_svs
from jpegs import encode_jpeg, make_segment
from reference_codecs import openjpeg_encode
from samples import SYCC, make_box, make_image, make_jp2
from subband._transcode import files as transcode_files
from subband._transcode.tiff import rewriter as tiff_rewriter

IMAGE = make_image(150, 200)
# These tags give the location and the coding of the image data, so conversion changes them.
CODING_TAGS = {259, 262, 273, 279, 317, 324, 325, 330, 347, 530, 532}


def transcode(source, **options):
    (report,) = subband.transcode_files({source: source.with_stem("out")}, overwrite=True, verify=True, **options)
    if report.error:
        raise report.error
    assert report.status == "converted", report.notes
    return source.with_stem("out")


def get_all_pages(tiff):
    return [page for parent in tiff.pages for page in (parent, *(parent.pages or ()))]


def assert_same_contents(source, copy, error=0, coder="ht"):
    """Compare the tags and samples of all pages. Return the compression of each page of `copy`."""
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(copy) as after:
        assert [series.shape for series in before.series] == [series.shape for series in after.series]
        for old, new in zip(get_all_pages(before), get_all_pages(after), strict=True):
            preserved_tags = [
                {tag.code: repr(tag.value) for tag in p.tags if tag.code not in CODING_TAGS} for p in (old, new)
            ]
            assert preserved_tags[0] == preserved_tags[1]
            assert old.dtype == new.asarray().dtype
            assert np.abs(old.asarray().astype(float) - new.asarray()).mean() <= error
            if new.compression > 33000:
                tiles = [
                    tile for tile, _ in after.filehandle.read_segments(new.dataoffsets, new.databytecounts) if tile
                ]
                assert {subband.info(tile).coder for tile in tiles} == {coder}
        return [int(page.compression) for page in get_all_pages(after)]


@pytest.mark.parametrize(("compression", "new"), [(33003, 33003), (33005, 33005), (7, 33005)])
@pytest.mark.parametrize(("quality", "error"), [(None, 0), (95, 3)])
def test_slide_copy_matches_source_in_tifffile_and_openslide(tmp_path, backend, compression, new, quality, error):
    source = write_svs(tmp_path / "in.svs", IMAGE, compression, downsamples=(1, 2))
    copy = transcode(source, quality=quality, backend=backend)
    assert assert_same_contents(source, copy, error) == [new, 1, new]
    openslide = pytest.importorskip("openslide")
    with openslide.OpenSlide(source) as before, openslide.OpenSlide(copy) as after:
        assert after.properties["openslide.mpp-x"] == "0.5"
        assert list(after.associated_images) == ["thumbnail"]
        for level, size in enumerate(before.level_dimensions):
            old, new = (np.asarray(slide.read_region((0, 0), level, size), int) for slide in (before, after))
            assert np.abs(old - new).mean() <= error


def test_preserves_aperio_subsampled_chroma(tmp_path):
    y, cb, cr = convert_to_ycbcr(IMAGE[:64, :64]).transpose(2, 0, 1)
    tile = openjpeg_encode([y, cb[:, ::2], cr[:, ::2]], 8, "-I", "-r", "4", steps=[(1, 1), (2, 1), (2, 1)])
    source = write_svs(tmp_path / "in.svs", IMAGE, replace_tile=lambda *_: tile)
    assert assert_same_contents(source, transcode(source)) == [33003]
    openslide = pytest.importorskip("openslide")
    old, new = (openslide.OpenSlide(path).read_region((0, 0), 0, (200, 150)) for path in (source, transcode(source)))
    assert old == new


@pytest.mark.parametrize("quality", [None, 95])
def test_33003_in_ome_tiff_stays_rgb(tmp_path, quality):
    tifffile.imwrite(source := tmp_path / "in.tif", IMAGE, tile=(64, 64), compression=33003, ome=True)
    copy = transcode(source, quality=quality)
    assert assert_same_contents(source, copy, 3 if quality else 0) == [33003]
    assert np.abs(subband.open(copy).read().astype(int) - IMAGE).mean() <= (3 if quality else 0)


TILE_CASES = {
    "jpeg of ycbcr": (IMAGE, {"compression": "jpeg"}),
    "gray jpeg": (IMAGE[..., 0], {"compression": "jpeg"}),
    "jpeg 2000": (make_image(150, 200, 1, np.uint16), {"compression": "jpeg2000"}),
    "jpeg xr": (IMAGE, {"compression": "jpegxr"}),
    "lzw": (make_image(150, 200, 1, np.int16), {"compression": "lzw", "predictor": True}),
    "12-bit jpeg": (make_image(150, 200, 3, np.uint16, bits=12), {"compression": "jpeg", "bitspersample": 12}),
    "png": (IMAGE, {"compression": "png"}),
    "webp": (IMAGE, {"compression": "webp"}),
    "jpeg xl": (make_image(150, 200, 1, np.uint16), {"compression": "jpegxl"}),
    "lerc": (make_image(150, 200, 1, np.uint16), {"compression": "lerc"}),
    "zstd": (make_image(150, 200, 3, np.uint16), {"compression": "zstd", "predictor": True, "photometric": "rgb"}),
    "packbits": (IMAGE, {"compression": "packbits"}),
    "rgba": (make_image(150, 200, 4), {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    "planes": (IMAGE.transpose(2, 0, 1), {"compression": "zlib", "photometric": "rgb", "planarconfig": "separate"}),
    "bands": (make_image(150, 200, 6, np.uint16), {"photometric": "minisblack", "planarconfig": "contig"}),
}


@pytest.mark.parametrize("name", TILE_CASES)
@pytest.mark.parametrize("layout", [{}, {"bigtiff": True, "byteorder": ">"}], ids=["classic", "big"])
def test_preserves_all_fields_and_sub_ifds(tmp_path, monkeypatch, name, layout):
    monkeypatch.setattr(transcode_files, "_BATCH_ITEMS", 5)
    image, options = TILE_CASES[name]
    private = [(65000, "s", 0, "private", True), (65001, "d", 2, (1.5, 2.5), True), (65002, "H", 1, 7, True)]
    with tifffile.TiffWriter(source := tmp_path / "in.tif", **layout) as writer:
        writer.write(image, tile=(64, 48), subifds=2, iccprofile=bytes(range(201)), extratags=private, **options)
        for _ in range(2):
            writer.write(image, tile=(32, 32), subfiletype=1, resolution=(3, 4), **options)
        writer.write(IMAGE, description="label", compression="lzw", rowsperstrip=7)
    assert assert_same_contents(source, transcode(source)) == [34712, 34712, 34712, 5]


@pytest.mark.parametrize("remaining_bytes", [1000, "all but the directories"])
def test_writes_bigtiff_if_offsets_exceed_32_bits(tmp_path, monkeypatch, remaining_bytes):
    """The output's data starts just below 4 GiB, so that no gigabytes have to be written."""
    source = write_svs(tmp_path / "in.svs", IMAGE, 33005, downsamples=(1, 2))
    with tifffile.TiffFile(transcode(source)) as tiff:
        assert not tiff.is_bigtiff
        remaining_bytes = 1000 if remaining_bytes == 1000 else sum(sum(page.databytecounts) for page in tiff.pages) + 10
    monkeypatch.setattr(tiff_rewriter, "_FIRST_DATA_OFFSET", 2**32 - remaining_bytes)
    with tifffile.TiffFile(copy := transcode(source)) as tiff:
        assert tiff.is_bigtiff
    assert assert_same_contents(source, copy) == [33005, 1, 33005]
    copy.unlink()


def test_relocates_exif_directory_and_values(tmp_path):
    tifffile.imwrite(source := tmp_path / "in.tif", IMAGE, tile=(64, 64), extratags=[(34664, "I", 1, 0, True)])
    file = source.read_bytes()
    file += bytes(len(file) % 2)
    exif = struct.pack("<HHHIII", 1, 36867, 2, 20, len(file) + 18, 0) + b"2020:01:02 03:04:05\0"
    source.write_bytes(
        file.replace(struct.pack("<HHII", 34664, 4, 1, 0), struct.pack("<HHII", 34665, 4, 1, len(file))) + exif
    )
    with tifffile.TiffFile(transcode(source)) as tiff:
        assert tiff.pages.first.tags[34665].value == {"DateTimeOriginal": "2020:01:02 03:04:05"}


def test_preserves_empty_and_shared_tiles(tmp_path):
    source = write_svs(
        tmp_path / "in.svs", IMAGE, 33005, replace_tile=lambda index, stream: b"" if index == 1 else stream
    )
    with tifffile.TiffFile(source, mode="r+b") as tiff:
        for tag in tiff.pages.first.tags[324], tiff.pages.first.tags[325]:
            tag.overwrite((*tag.value[:-1], tag.value[0]))
    copy = transcode(source)
    assert assert_same_contents(source, copy) == [33005]
    with tifffile.TiffFile(copy) as tiff:
        assert tiff.pages.first.databytecounts[1] == 0
        assert tiff.pages.first.dataoffsets[0] == tiff.pages.first.dataoffsets[-1]


def assert_copied(source, reason):
    (report,) = subband.transcode_files({source: source.with_stem("out")}, overwrite=True)
    assert (report.error, report.status) == (None, "copied")
    assert reason in report.notes[0]
    assert source.with_stem("out").read_bytes() == source.read_bytes()


def write_tiles(path, streams, shape=(64, 64, 3), **options):
    tifffile.imwrite(path, iter(streams), shape=shape, dtype=np.uint8, tile=(64, 64), **options)
    return path


def test_copies_files_without_convertible_tiles(tmp_path):
    tifffile.imwrite(source := tmp_path / "in.tif", IMAGE[..., 0] / 7, tile=(64, 64), compression="zlib")
    assert_copied(source, "integers")
    tifffile.imwrite(source, IMAGE, tile=(64, 64), append=True)
    assert assert_same_contents(source, transcode(source)) == [8, 34712]
    Image.fromarray(IMAGE).save(source)
    assert_copied(source, "without tiles")


@pytest.mark.parametrize("compression", ["zlib", "lzw"])
@pytest.mark.parametrize("surplus_size", [1, 64 * 64])
def test_copies_a_file_whose_tile_has_surplus_data(tmp_path, compression, surplus_size):
    stream = getattr(imagecodecs, f"{compression}_encode")(b"\7" * (64 * 64 + surplus_size))
    assert_copied(write_tiles(tmp_path / "in.tif", [stream], (64, 64), compression=compression), "data beyond")


@pytest.mark.parametrize("compression", ["jpeg", "png", "jpeg2000", "jpegxr"])
def test_copies_a_file_whose_stream_is_larger_than_its_tile(tmp_path, compression):
    stream = tifffile.TIFF.COMPRESSORS[tifffile.COMPRESSION[compression.upper()]](IMAGE)
    assert_copied(write_tiles(tmp_path / "in.tif", [stream], compression=compression), "its directory")


@pytest.mark.parametrize("compression", ["adobe_deflate", "png", "webp", "jpegxr"])
def test_copies_a_file_with_data_after_the_stream_of_a_tile(tmp_path, compression):
    stream = bytes(tifffile.TIFF.COMPRESSORS[tifffile.COMPRESSION[compression.upper()]](IMAGE[:64, :64].copy()))
    source = write_tiles(tmp_path / "in.tif", [stream + bytes(3)], compression=compression)
    assert assert_same_contents(source, transcode(source)) == [34712]
    assert_copied(write_tiles(source, [stream + b"private data"], compression=compression), "data")


def test_preserves_maker_note_offset(tmp_path):
    tifffile.imwrite(
        source := tmp_path / "in.tif", IMAGE, tile=(64, 64), extratags=[(37500, 7, 12, b"maker's note", True)]
    )
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(transcode(source)) as after:
        assert before.pages.first.tags[37500].valueoffset == after.pages.first.tags[37500].valueoffset
        assert after.pages.first.tags[37500].value == b"maker's note"


def test_keeps_repeated_tags_unless_they_describe_the_image(tmp_path):
    private = [(65000, "H", 1, 1, True), (65001, "H", 1, 2, True)]
    tifffile.imwrite(source := tmp_path / "in.tif", IMAGE, tile=(64, 64), extratags=private)
    source.write_bytes(source.read_bytes().replace(struct.pack("<HHI", 65001, 3, 1), struct.pack("<HHI", 65000, 3, 1)))
    with tifffile.TiffFile(transcode(source)) as tiff:
        assert [tag.value for tag in tiff.pages.first.tags.getall(65000)] == [1, 2]
    source.write_bytes(source.read_bytes().replace(struct.pack("<HHI", 65000, 3, 1), struct.pack("<HHI", 259, 3, 1)))
    assert_copied(source, "repeats the tag 259")


def test_copies_a_file_with_pages_that_have_no_directories(tmp_path):
    with tifffile.TiffWriter(source := tmp_path / "in.tif") as writer:
        writer.write(IMAGE, tile=(64, 64))
        writer.write(np.stack([IMAGE] * 2), truncate=True)
    assert_copied(source, "further pages")


def test_overlapping_strips_do_not_amplify_the_output(tmp_path):
    with tifffile.TiffWriter(source := tmp_path / "in.tif") as writer:
        writer.write(IMAGE[:16, :16], tile=(16, 16))
        writer.write(IMAGE, rowsperstrip=1)
    with tifffile.TiffFile(source, mode="r+b") as tiff:
        offsets = tiff.pages[1].dataoffsets
        tiff.pages[1].tags[279].overwrite([offsets[-1] + 600 - offset for offset in offsets], dtype="I")
    assert_copied(source, "overlap")


@pytest.mark.parametrize("limit_name", ["samples", "output_bytes"])
def test_applies_limits_before_decoding(tmp_path, limit_name):
    source = write_tiles(tmp_path / "in.tif", [b"not a zstd stream"], compression="zstd")
    with pytest.raises(subband.LimitExceededError, match=limit_name):
        transcode(source, limits={limit_name: 1000})


def test_rejects_a_tile_with_too_few_samples(tmp_path):
    source = write_tiles(tmp_path / "in.tif", [imagecodecs.zlib_encode(bytes(1000))], compression="zlib")
    with pytest.raises(subband.TruncatedError, match="1000 bytes"):
        transcode(source)


def test_copies_a_file_whose_private_offset_cannot_be_kept(tmp_path):
    source = tmp_path / "in.tif"
    tifffile.imwrite(source, np.zeros((1024, 2048), np.uint8), tile=(512, 512), extratags=[(65000, "I", 1, 0, True)])
    with tifffile.TiffFile(source, mode="r+b") as tiff:
        tiff.pages.first.tags[65000].overwrite(tiff.pages.first.dataoffsets[1])
    assert_copied(source, "private tag 65000")
    with tifffile.TiffFile(source, mode="r+b") as tiff:
        tiff.pages.first.tags[65000].overwrite(source.stat().st_size)
    source.write_bytes(source.read_bytes() + b"private data")
    assert_copied(source, "padding")


def test_converts_a_file_whose_description_was_replaced(tmp_path):
    tifffile.imwrite(source := tmp_path / "in.tif", IMAGE, tile=(64, 64), ome=True)
    old_description = tifffile.tiffcomment(source)
    source.write_bytes(source.read_bytes() + b"unreferenced data")
    tifffile.tiffcomment(source, old_description.replace("Image0", "a longer name"))
    assert assert_same_contents(source, copy := transcode(source)) == [34712]
    assert b"unreferenced data" in copy.read_bytes()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("driver", ["GTiff", "COG"])
def test_converts_a_geotiff_of_gdal(tmp_path, driver):
    rasterio = pytest.importorskip("rasterio")
    layout = {"blocksize": 128} if driver == "COG" else {"tiled": True, "blockxsize": 64, "blockysize": 64}
    georeference = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    profile = {"width": 200, "height": 150, "count": 3, "dtype": "uint8", "compress": "deflate", "predictor": 2}
    with rasterio.open(source := tmp_path / "in.tif", "w", driver, **profile, **layout, **georeference) as scene:
        scene.write(IMAGE.transpose(2, 0, 1))
    if driver == "GTiff":  # An update leaves the old directory in the file.
        with rasterio.open(source, "r+") as scene:
            scene.build_overviews([2])
            scene.update_tags(sensor="MSI")
    assert assert_same_contents(source, copy := transcode(source)) == [34712, 34712]
    assert b"GDAL_STRUCTURAL_METADATA" not in copy.read_bytes()


@pytest.mark.parametrize(("dtype", "bits", "nodata"), [(np.int16, 11, -32768), (np.uint8, 8, 0)])
def test_lossy_copy_preserves_nodata_mask(tmp_path, dtype, bits, nodata):
    image = make_image(128, 192, 1, dtype, bits=bits) | 1
    image[64:, :64:2] = image[64:, 1:64:8] = 1  # Lossy coding would turn some of these into 0.
    image[:20, :30] = nodata
    tifffile.imwrite(
        source := tmp_path / "in.tif", image, tile=(64, 64), extratags=[(42113, "s", 0, str(nodata), True)]
    )
    assert assert_same_contents(source, copy := transcode(source, quality=70), error=2**bits / 30) == [34712]
    assert np.array_equal(tifffile.imread(copy) == nodata, image == nodata)
    assert not np.array_equal(tifffile.imread(copy), image)


@pytest.mark.parametrize("quality", [None, 95])
def test_keeps_the_metadata_within_tiles(tmp_path, quality):
    tiles = split_into_tiles(IMAGE[:64, :128], 64)
    streams = [
        b"\xff\xd8" + make_segment(0xFE, b"tile %d" % index) + encode_jpeg(tile)[2:] for index, tile in enumerate(tiles)
    ]
    source = write_tiles(tmp_path / "in.tif", streams, (64, 128, 3), compression="jpeg")
    assert assert_same_contents(source, copy := transcode(source, quality=quality), 3 if quality else 0) == [34712]
    assert [copy.read_bytes().count(comment) for comment in (b"tile 0", b"tile 1")] == [1, 1]
    write_tiles(
        source,
        [make_jp2(convert_to_ycbcr(tiles[0]), SYCC, boxes=make_box(b"xml ", b"<tile/>"))],
        compression="jpeg2000",
    )
    assert np.abs(tifffile.imread(transcode(source, quality=quality)).astype(int) - tiles[0]).mean() < 3
    assert b"<tile/>" in copy.read_bytes()


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("has_end_marker", [True, False])
@pytest.mark.parametrize(
    "metadata",
    [make_segment(0xFE, b"a comment"), make_segment(0xE1, b"Exif\0\0II*\0\x08" + bytes(9)), make_segment(0xE9, b"x")],
    ids=["comment", "exif", "private"],
)
def test_converts_a_jpeg_tile_with_metadata_segments(tmp_path, channel_count, has_end_marker, metadata):
    tile = make_image(64, 64, channel_count)
    stream = encode_jpeg(tile)
    stream = stream[:2] + metadata + stream[2 : None if has_end_marker else -2]
    source = write_tiles(tmp_path / "in.tif", [stream], tile.shape, compression="jpeg")
    (report,) = subband.transcode_files({source: tmp_path / "out.tif"}, verify=True)
    assert report.status == "converted", report.notes
    assert (tmp_path / "out.tif").read_bytes().count(metadata) == 1
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), imagecodecs.jpeg8_decode(encode_jpeg(tile)))
    assert [note for note in report.notes if "left out" in note or "metadata" in note] == []


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("end_marker", [b"\xff\xd9", b""], ids=["eoi", "no_eoi"])
def test_copies_a_file_with_a_comment_and_stray_bytes_in_a_jpeg_scan(tmp_path, channel_count, end_marker):
    tile = make_image(64, 64, channel_count)
    stream = b"\xff\xd8" + make_segment(0xFE, b"a comment") + encode_jpeg(tile)[2:-2] + bytes(range(1, 40)) + end_marker
    assert_copied(write_tiles(tmp_path / "in.tif", [stream], tile.shape, compression="jpeg"), "stray bytes within")


@pytest.mark.parametrize("compression", [33003, 33005])
def test_converts_htj2k_back_to_part_1(tmp_path, compression):
    source = write_svs(tmp_path / "in.svs", IMAGE, compression)
    ht_copy = transcode(source).rename(tmp_path / "ht.svs")
    assert assert_same_contents(source, transcode(ht_copy, coder="classic"), coder="classic") == [compression]


def test_rejects_truncated_tile_and_directory_cycle(tmp_path):
    source = write_svs(
        tmp_path / "in.svs", IMAGE, replace_tile=lambda index, stream: stream[:-99] if index == 5 else stream
    )
    with pytest.raises(subband.TruncatedError, match="the tile at byte"):
        transcode(source)
    with tifffile.TiffFile(source) as tiff:
        first, link = tiff.pages.first.offset, tiff.pages.next_page_offset
    file = bytearray(source.read_bytes())
    struct.pack_into("<I", file, link, first)
    source.write_bytes(file)
    with pytest.raises(subband.InvalidDataError, match="linked twice"):
        transcode(source)
    assert list(tmp_path.iterdir()) == [source]


@given(st.floats(0, 1, exclude_max=True))
def test_rejects_truncated_file(tmp_path, fraction):
    source = tmp_path / "in.svs"
    file = write_svs(source, IMAGE[:70, :70], 7, downsamples=(1, 2)).read_bytes()
    source.write_bytes(file[: int(len(file) * fraction)])
    with pytest.raises((subband.TruncatedError, subband.InvalidDataError)):
        transcode(source)
