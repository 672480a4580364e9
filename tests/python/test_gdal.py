"""GDAL, through rasterio, reads the JPH files that are written by default."""

import io

import imagecodecs
import numpy as np
import pytest
import rasterio
from PIL import Image

import subband
from jpegs import decode_with_pillow, encode_jpeg
from reference_codecs import openjpeg_encode
from samples import encode_classic, encode_ht, encode_jxr, make_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

IMAGE = make_image(320, 2112, 1)


def assert_gdal_reads(stream, path, tolerance=0):
    """Compare the whole image, a window and each overview with subband's decoder. Return the overview count."""
    path.write_bytes(stream)
    expected = np.atleast_3d(subband.decode(stream, color="stored")).transpose(2, 0, 1).astype(int)
    with rasterio.open(path) as dataset:
        window = dataset.read(window=((5, 60), (1000, 1090)))
        np.testing.assert_allclose(window, expected[:, 5:60, 1000:1090], atol=tolerance, rtol=0)
        np.testing.assert_allclose(dataset.read(), expected, atol=tolerance, rtol=0)
        overview_count = len(dataset.overviews(1))
    for level in range(overview_count):
        with rasterio.open(path, overview_level=level) as dataset:
            reduced = np.atleast_3d(subband.decode(stream, reduce=level + 1, color="stored")).transpose(2, 0, 1)
            np.testing.assert_allclose(dataset.read(), reduced.astype(int), atol=tolerance, rtol=0)
    return overview_count


def has_length_markers(stream):
    """Whether the main header has TLM, and the first tile-part header starts with PLT."""
    header, tile_parts = bytes(stream).split(b"\xff\x4f\xff\x51")[1].split(b"\xff\x90\x00\x0a", 1)
    return b"\xff\x55" in header and tile_parts[8:10] == b"\xff\x58"


@pytest.mark.parametrize("options", [{}, {"quality": 80}, {"bpp": 1}, {"origin": (64, 32)}])
def test_gdal_reads_default_encoding(tmp_path, options):
    stream = subband.encode(IMAGE, **options)
    assert subband.info(stream).tiles == 3 and has_length_markers(stream)
    assert assert_gdal_reads(stream, tmp_path / "a.jph", tolerance=1 if options else 0) >= 3


@pytest.mark.parametrize("tile", [(2112, 320), 4096])
def test_gdal_reads_a_requested_single_tile(tmp_path, tile):
    stream = subband.encode(IMAGE, tile=tile)
    assert subband.info(stream).tiles == 1
    assert_gdal_reads(stream, tmp_path / "a.jph")


def test_other_formats_keep_one_tile_without_length_markers():
    for options in ({"format": "j2k"}, {"format": "jp2"}, {"preset": "dicom"}):
        stream = subband.encode(IMAGE, **options)
        assert subband.info(stream).tiles == 1 and not has_length_markers(stream)
    assert not has_length_markers(subband.encode(IMAGE, tlm=False, plt=False))
    assert subband.transcode(encode_ht(IMAGE), "j2k") == encode_ht(IMAGE)
    assert subband.info(subband.transcode(encode_jpeg(IMAGE), "j2k")).tiles == 1


SOURCES = {
    "jpeg": (lambda: encode_jpeg(IMAGE), None, "coefficients"),
    "jpeg_rgb": (lambda: encode_jpeg(make_image(80, 1100), keep_rgb=True), None, "coefficients"),
    "jpeg_lossy": (lambda: encode_jpeg(IMAGE), 80, "coefficients"),
    "jxr": (lambda: encode_jxr(IMAGE), None, "samples"),
    "classic": (lambda: encode_classic(IMAGE), None, "blocks"),
    "classic_odd_size": (lambda: encode_classic(IMAGE[:-1, :-1]), None, "blocks"),
    "classic_irreversible": (lambda: encode_classic(IMAGE, reversible=False, level=35), None, "blocks"),
    "classic_lossy": (lambda: encode_classic(IMAGE), 80, "samples"),
    "ht": (lambda: encode_ht(IMAGE), None, "rewrapped"),
}


@pytest.mark.parametrize("name", SOURCES)
def test_gdal_reads_each_transcoding_method(backend, tmp_path, name):
    make_source, quality, method = SOURCES[name]
    source = make_source()
    batch = subband.Encoder(backend).transcode_batch([source], quality=quality, verify=True)
    assert (batch.reports[0].method, batch.reports[0].lost) == (method, [])
    assert batch[0] == subband.transcode(source, quality=quality, backend="cpu")
    assert has_length_markers(batch[0]) == (method != "rewrapped")
    assert any("single tile" in note for note in batch.reports[0].notes) == (method in ("blocks", "rewrapped"))
    overview_count = assert_gdal_reads(batch[0], tmp_path / "a.jph", 0 if subband.info(batch[0]).reversible else 1)
    assert overview_count >= 3 or name == "classic_odd_size"


def test_classic_copy_restores_windowed_reads(tmp_path):
    stream = subband.transcode(subband.transcode(encode_classic(IMAGE)), coder="classic")
    assert_gdal_reads(stream, tmp_path / "a.jp2")
    with rasterio.open(tmp_path / "a.jp2") as dataset:
        assert dataset.block_shapes == [(320, 1024)]


def read_with_gdal(stream):
    with rasterio.MemoryFile(stream) as file, file.open() as dataset:
        return dataset.read().transpose(1, 2, 0)


def classify_reader(read, stream):
    try:
        actual = np.atleast_3d(read(stream))
    except (OSError, imagecodecs.Jpeg2kError):
        return "error"
    return "yes" if np.abs(actual - np.atleast_3d(subband.decode(stream)).astype(int)).max() <= 1 else "wrong"


def classify_readers(stream):
    """Return the results of GDAL, OpenJPEG and Pillow."""
    readers = read_with_gdal, imagecodecs.jpeg2k_decode, lambda data: np.asarray(Image.open(io.BytesIO(data)))
    return [classify_reader(read, bytes(stream)) for read in readers]


@pytest.mark.parametrize("coder", ["ht", "classic"])
@pytest.mark.parametrize(
    ("shape", "options", "expected_if_stored"),
    [
        ((63, 95, 1), {}, ["yes", "yes", "yes"]),
        ((63, 95, 3), {"keep_rgb": True}, ["yes", "yes", "yes"]),
        ((64, 96, 3), {"subsampling": "4:2:0"}, ["yes", "yes", "yes"]),
        ((64, 1100, 3), {"subsampling": "4:2:0"}, ["yes", "yes", "yes"]),
        ((64, 96, 3), {"subsampling": "4:2:2"}, ["error", "yes", "yes"]),
        ((63, 95, 3), {"subsampling": "4:2:0"}, ["error", "yes", "wrong"]),
        ((64, 96, 3), {"subsampling": "4:4:4"}, ["wrong", "yes", "yes"]),
        ((64, 1100, 3), {"subsampling": "4:4:4"}, ["wrong", "yes", "yes"]),
    ],
)
def test_reader_table_and_notes_for_jpeg_copies(coder, shape, options, expected_if_stored):
    source = encode_jpeg(make_image(*shape), **options)
    for color, expected in ("auto", ["yes"] * 3), ("stored", expected_if_stored):
        batch = subband.Encoder("cpu").transcode_batch([source], coder=coder, color=color)
        assert classify_readers(batch[0]) == expected
        assert any("GDAL" in note for note in batch.reports[0].notes) == (expected[0] != "yes")


@pytest.mark.parametrize("quality", [None, 90])
@pytest.mark.parametrize(("shape", "subsampling"), [((64, 96), 0), ((64, 96), 1), ((63, 96), 2), ((64, 95), 2)])
def test_gdal_and_pillow_read_a_jpeg_copy_as_libjpeg_turbo_reads_its_source(shape, subsampling, quality):
    source = encode_jpeg(make_image(*shape), subsampling=subsampling)
    copy = bytes(subband.transcode(source, quality=quality, verify=True))
    for actual in read_with_gdal(copy), np.asarray(Image.open(io.BytesIO(copy))):
        rms_error = np.sqrt(np.mean((actual - decode_with_pillow(source).astype(float)) ** 2))
        assert rms_error <= (3 if quality else 0)


def test_reader_table_and_note_for_a_region_of_interest():
    batch = subband.Encoder("cpu").transcode_batch([openjpeg_encode([make_image(64, 64, 1)], 8, "-ROI", "c=0,U=7")])
    assert classify_readers(batch[0]) == ["error"] * 3
    assert any("OpenJPEG" in note for note in batch.reports[0].notes)


def test_gdal_reads_a_small_image_with_an_origin():
    assert classify_reader(read_with_gdal, bytes(subband.encode(make_image(), origin=(5, 3)))) == "yes"
