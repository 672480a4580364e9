"""The converter detects frames and tiles whose compressed data ends before or after their samples."""

import re
import struct

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import uid

import subband
from datasets import make_image_dataset
from samples import make_image

TILE = make_image(128, 128, 1).reshape(128, 128)
FRAME = make_image(40, 56, 1, np.uint16, bits=12).reshape(40, 56)
TILE_ENCODERS = {
    "lzw": imagecodecs.lzw_encode,
    "zstd": imagecodecs.zstd_encode,
    "lzma": imagecodecs.lzma_encode,
    "lerc": imagecodecs.lerc_encode,
    "jpegxl": lambda tile: imagecodecs.jpegxl_encode(tile, lossless=True, effort=1),
}
ZSTANDARD_SKIPPABLE_FRAME = struct.pack("<II4s", 0x184D2A50, 4, b"note")


def convert_file(source, **options):
    (report,) = subband.transcode_files({source: source.with_stem("out")}, **options)
    return report


def write_tile(directory, stream, compression, reference_image=TILE, **options):
    layout = {
        "shape": reference_image.shape,
        "dtype": reference_image.dtype,
        "tile": reference_image.shape,
        "compression": compression,
    }
    tifffile.imwrite(path := directory / "in.tif", iter([stream]), **layout, **options)
    return path


def write_frame(directory, stream, syntax, reference_image=FRAME):
    photometric = "RGB" if reference_image.ndim == 3 else "MONOCHROME2"
    make_image_dataset(reference_image[None], photometric, None, [stream], syntax).save_as(
        directory / "in.dcm", enforce_file_format=True
    )
    return directory / "in.dcm"


@pytest.mark.parametrize("compression", TILE_ENCODERS)
@pytest.mark.parametrize("trailer", [b"\1", b"private data", ZSTANDARD_SKIPPABLE_FRAME, None])
def test_data_after_a_tile_stream_is_kept(tmp_path, compression, trailer):
    stream = bytes(TILE_ENCODERS[compression](TILE))
    if trailer is None:
        trailer = stream[-20:] if compression != "lzma" else stream[-20:-2]
    source = write_tile(tmp_path, stream + trailer, compression)
    report = convert_file(source)
    assert report.status == "copied"
    assert "beyond its compressed stream" in report.notes[0]
    assert (tmp_path / "out.tif").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("compression", TILE_ENCODERS)
@pytest.mark.parametrize("padding_size", [0, 3])
@pytest.mark.parametrize("tile", [TILE, np.zeros_like(TILE)], ids=["textured", "constant"])
def test_zero_padding_after_a_tile_stream_is_accepted(tmp_path, compression, padding_size, tile):
    source = write_tile(tmp_path, bytes(TILE_ENCODERS[compression](tile)) + bytes(padding_size), compression)
    assert convert_file(source, verify=True).status == "converted"
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), tile)


@pytest.mark.parametrize("seed", range(8))
def test_finds_the_end_of_libtiff_lzw(tmp_path, seed):
    tile = np.random.default_rng(seed).integers(2 << seed, size=(208, 208), dtype=np.uint8)
    Image.fromarray(tile).save(tmp_path / "strip.tif", compression="tiff_lzw")
    with tifffile.TiffFile(tmp_path / "strip.tif") as tiff:
        ((stream, _),) = tiff.filehandle.read_segments(tiff.pages[0].dataoffsets, tiff.pages[0].databytecounts)
    for trailer, status in (b"", "converted"), (b"\x80", "copied"):
        assert convert_file(write_tile(tmp_path, stream + trailer, "lzw", tile), overwrite=True).status == status


def encode_jpeg(image, process, **options):
    if process == "lossless":
        color = "rgb" if image.ndim == 3 else None
        options = {"lossless": True, "bitspersample": 16, "colorspace": color, "outcolorspace": color} | options
    else:
        options = {"bitspersample": 12, "level": 90} | options
    return bytes(imagecodecs.jpeg8_encode(image, optimize=True, **options))


def encode_restart_intervals(band, count, process):
    """Return a JPEG stream of `count` copies of `band`, with a restart marker between them."""
    stream = bytearray(encode_jpeg(band, process))
    height, width = band.shape
    struct.pack_into(">H", stream, re.search(rb"\xff[\xc1\xc3]", stream).start() + 5, count * height)
    scan_offset = stream.index(b"\xff\xda")
    restart = struct.pack(">HHH", 0xFFDD, 4, height * width // (1 if process == "lossless" else 64))
    data = b"".join(stream[scan_offset + 10 : -2] + bytes((0xFF, 0xD0 + index % 8)) for index in range(count))
    return bytes(stream[:scan_offset] + restart + stream[scan_offset : scan_offset + 10] + data[:-2] + b"\xff\xd9")


JPEG_SYNTAXES = {"lossless": uid.JPEGLossless, "dct": uid.JPEGExtended12Bit}


@pytest.mark.parametrize("predictor", range(1, 8))
@pytest.mark.parametrize("shape", [(9, 14), (9, 14, 3), (1, 5), (5, 1)])
def test_valid_lossless_jpeg_is_converted(tmp_path, predictor, shape):
    image = np.random.default_rng(predictor).choice(np.array([0, 1, 500, 32768, 65535], np.uint16), shape)
    source = write_frame(tmp_path, encode_jpeg(image, "lossless", predictor=predictor), uid.JPEGLossless, image)
    assert convert_file(source).status == "converted"
    assert np.array_equal(pydicom.pixels.pixel_array(tmp_path / "out.dcm"), image)


@pytest.mark.parametrize("shape", [(21, 35), (21, 35, 3)])
@pytest.mark.parametrize("max_sample", [0, 4095])
def test_valid_12_bit_jpeg_is_converted(tmp_path, shape, max_sample):
    image = np.random.default_rng(0).integers(max_sample + 1, size=shape, dtype=np.uint16)
    source = write_frame(tmp_path, encode_jpeg(image, "dct"), uid.JPEGExtended12Bit, image)
    assert convert_file(source, verify=True).status == "converted"


@pytest.mark.parametrize("process", JPEG_SYNTAXES)
@pytest.mark.parametrize("marker", [b"\xff\xd1", b"\xff\xd9"], ids=["restart", "end"])
@pytest.mark.parametrize(
    ("removed_count", "inserted", "status"),
    [(0, b"", "converted"), (0, b"\0\xff", "converted"), (0, b"private", "copied"), (9, b"", "failed")],
)
def test_checks_size_of_each_jpeg_restart_interval(tmp_path, process, marker, removed_count, inserted, status):
    stream = encode_restart_intervals(FRAME[:8], 5, process)
    offset = stream.rindex(marker)
    stream = stream[: offset - removed_count] + inserted + stream[offset:]
    report = convert_file(write_frame(tmp_path, stream, JPEG_SYNTAXES[process]), verify=True)
    assert report.status == status, (report.error, report.notes)
    assert isinstance(report.error, subband.InvalidDataError) == (status == "failed")


@pytest.mark.parametrize("process", JPEG_SYNTAXES)
@pytest.mark.parametrize("seed", range(4))
def test_does_not_convert_jpeg_scan_with_zeroed_range(tmp_path, process, seed):
    stream = bytearray(encode_jpeg(FRAME, process))
    offset = np.random.default_rng(seed).integers(stream.index(b"\xff\xda") + 20, len(stream) - 200)
    stream[offset : offset + 128] = bytes(128)
    assert convert_file(write_frame(tmp_path, bytes(stream), JPEG_SYNTAXES[process])).status in ("copied", "failed")


def test_jpeg_tiles_deeper_than_bits_per_sample_are_copied(tmp_path):
    stream = encode_jpeg(TILE.astype(np.uint16) << 4, "dct")
    report = convert_file(write_tile(tmp_path, stream, "jpeg"))
    assert report.status == "copied"
    assert "BitsPerSample is 8" in report.notes[0]
