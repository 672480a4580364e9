"""TIFF files whose tiles and strips are uncompressed, or are decompressed by imagecodecs."""

import io
import pickle
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import subband
from samples import make_image
from subband._containers.dispatch import find_tiles
from subband._containers.sources import open_source
from subband._containers.tile_map import keep_ranges_in_file
from subband._tiled_file import TiledImageFile

LAYOUTS = [{"tile": (16, 32)}, {"rowsperstrip": 7}, {"rowsperstrip": 100}]


def make_samples(dtype, channels, bits=None):
    shape, generator = (37, 53, channels), np.random.default_rng(channels)
    if np.dtype(dtype).kind == "f":
        return generator.normal(0, 1000, shape).astype(dtype)
    limits = np.iinfo(dtype)
    maximum = min(limits.max, 2**63 - 1) if bits is None else 2**bits - 1
    return generator.integers(limits.min, maximum, shape, dtype, endpoint=True)


def write_tiff(path, samples, is_planar=False, **options):
    if samples.shape[-1] == 1:
        samples = samples[..., 0]
    else:
        options["planarconfig"] = "separate" if is_planar else "contig"
        options.setdefault("photometric", "rgb" if samples.shape[-1] in (3, 4) else "minisblack")
        samples = np.moveaxis(samples, -1, 0) if is_planar else samples
    tifffile.imwrite(path, samples, **options)
    return path


def check_reads(path, expected, device, copy_to_host):
    file = subband.open(path)
    assert_array_equal(copy_to_host(file.read(device=device)).reshape(expected.shape), expected)
    regions = [(0, 0, 30, 20), (23, 17, 30, 20), (11, 6, 30, 20)]
    batch = copy_to_host(file.read_regions(regions, device=device, layout="nchw").tensor)
    for patch, (x, y, width, height) in zip(batch, regions, strict=True):
        assert_array_equal(np.moveaxis(patch, 0, -1), expected[y : y + height, x : x + width])


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_reads_uncompressed_samples_of_any_type(tmp_path, dtype, backend, copy_to_host):
    for index, (channels, is_planar) in enumerate([(1, False), (3, False), (3, True), (5, False)] * 2):
        samples, byteorder = make_samples(dtype, channels), "<>"[index // 4]
        path = write_tiff(tmp_path / f"{index}.tif", samples, is_planar, byteorder=byteorder, **LAYOUTS[index % 3])
        check_reads(path, samples, backend, copy_to_host)
        if dtype in ("u1", "i2", "u4", "f8"):
            normalized = copy_to_host(subband.open(path).read(device=backend, mean=3, std=7))
            assert_array_equal(normalized.reshape(samples.shape), (samples.astype("f4") - 3) / 7)


@pytest.mark.parametrize(
    ("compression", "dtype", "channels", "predictor"),
    [
        ("zlib", "u1", 3, 2),
        ("deflate", "i2", 1, 2),
        ("zlib", "f4", 2, 3),
        ("zstd", "f8", 1, 3),
        ("zstd", "u4", 3, 2),
        ("lzw", "u2", 3, 2),
        ("lzw", "u1", 1, None),
        ("packbits", "u2", 4, None),
        ("lzma", "i1", 1, 2),
        ("lerc", "i2", 1, None),
        ("lerc", "f4", 3, None),
        ("webp", "u1", 3, None),
        ("png", "u2", 3, None),
        ("jpegxl", "u2", 1, None),
    ],
)
def test_reads_library_compressions(tmp_path, compression, dtype, channels, predictor, backend, copy_to_host):
    samples = make_samples(dtype, channels)
    is_byte_codec = compression not in ("lerc", "webp", "png", "jpegxl")
    for index, layout in enumerate(LAYOUTS):
        options = {"compression": compression, "predictor": predictor, **layout}
        options["byteorder"] = ">" if index == 1 and is_byte_codec else "<"
        path = write_tiff(tmp_path / f"{index}.tif", samples, index == 2 and is_byte_codec, **options)
        check_reads(path, samples, backend, copy_to_host)
    file = subband.open(path)
    assert file.info.format == {"deflate": "zlib"}.get(compression, compression)
    assert file.read_regions([(0, 0, 8, 8)], device=backend).route.entropy == "cpu"


@pytest.mark.parametrize("bits", [1, 4, 12])
def test_reads_packed_samples(tmp_path, bits, backend, copy_to_host):
    samples = make_samples("u1" if bits < 8 else "u2", 1, bits)
    for index, layout in enumerate(LAYOUTS):
        stored = samples.astype(bool) if bits == 1 else samples
        path = write_tiff(tmp_path / f"{index}.tif", stored, bitspersample=bits, **layout)
        check_reads(path, samples, backend, copy_to_host)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "tiff_adobe_deflate", "packbits"])
@pytest.mark.parametrize("mode", ["1", "RGBA", "CMYK", "F"])
def test_reads_what_libtiff_writes(compression, mode):
    image, file = Image.fromarray(make_image(45, 67)).convert(mode), io.BytesIO()
    image.save(file, "tiff", compression=compression, strip_size=1000)
    assert_array_equal(subband.open(file.getvalue()).read(), np.asarray(image))


def test_converts_subsampled_ycbcr_as_libtiff_does(tmp_path):
    blocks = np.random.default_rng(0).integers(0, 256, (6, 9, 6), np.uint8)
    options = {"photometric": "ycbcr", "subsampling": (1, 1), "compression": "zlib", "rowsperstrip": 12}
    strips = iter([imagecodecs.zlib_encode(blocks.tobytes())])
    tifffile.imwrite(tmp_path / "a.tif", strips, shape=(12, 18, 3), dtype="u1", **options)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages.first.tags["YCbCrSubSampling"].overwrite((2, 2))
    expected = np.asarray(Image.open(tmp_path / "a.tif").convert("RGB"))
    assert np.abs(subband.open(tmp_path / "a.tif").read().astype(int) - expected).max() <= 1


@pytest.mark.parametrize("options", [{"imagej": True}, {"photometric": "minisblack"}])
def test_reads_frames_that_have_no_ifd(tmp_path, options):
    frames = np.moveaxis(make_samples("u2", 5), 2, 0)
    tifffile.imwrite(tmp_path / "a.tif", frames, truncate=True, metadata={"axes": "ZYX"}, rowsperstrip=8, **options)
    assert_array_equal(subband.open(tmp_path / "a.tif").read(), frames)
    # tifffile does not treat an incomplete ImageJ file as a stack.
    is_imagej = "imagej" in options
    with pytest.warns(subband.DecodeWarning, match="5 pages") if is_imagej else pytest.raises(subband.TruncatedError):
        subband.open((tmp_path / "a.tif").read_bytes()[:-1000]).read()


def test_masked_lerc_pixels_are_nan(tmp_path):
    samples = make_samples("f4", 1)[:16, :16, 0].copy()
    is_valid = samples > 0
    tiles = iter([imagecodecs.lerc_encode(samples, masks=is_valid)])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(16, 16), dtype="f4", tile=(16, 16), compression="lerc")
    assert_array_equal(subband.open(tmp_path / "a.tif").read(), np.where(is_valid, samples, np.nan))


def test_rejects_unsigned_sample_that_int64_cannot_hold(tmp_path):
    samples = make_samples("u8", 1)
    samples[30, 40] = 2**63
    file = subband.open(write_tiff(tmp_path / "a.tif", samples))
    assert_array_equal(file.read((0, 0, 40, 37)), samples[:, :40, 0])
    with pytest.raises(subband.UnsupportedError, match="int64"):
        file.read()


def test_corrupt_tile_fails_only_the_patches_that_show_it(tmp_path, backend, copy_to_host):
    samples = make_samples("u2", 1)
    path = write_tiff(tmp_path / "a.tif", samples, compression="zstd", tile=(16, 16))
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages.first.dataoffsets[1]
    data = bytearray(path.read_bytes())
    data[offset : offset + 4] = bytes(4)
    file = subband.open(bytes(data))
    batch = file.read_regions([(10, 0, 8, 8), (10, 16, 8, 8)], device=backend)
    assert [(error.index, error.code) for error in batch.errors] == [(0, "invalid_data")]
    assert f"starts at byte {offset}: cannot decompress its zstd data" in batch.errors[0].message
    assert_array_equal(copy_to_host(batch.groups[0].tensor)[0], samples[16:24, 10:18])
    samples[:16, 16:32] = 0
    with pytest.warns(subband.DecodeWarning, match="filled with the background"):
        assert_array_equal(copy_to_host(file.read(device=backend, partial=True)), samples[..., 0])


def test_truncated_strip_keeps_the_rows_before_the_end(tmp_path):
    samples = make_samples("u2", 1)[..., 0]
    file = subband.open(write_tiff(tmp_path / "a.tif", samples[..., None]).read_bytes()[: -5 * 53 * 2])
    assert_array_equal(file.read((0, 0, 53, 32)), samples[:32])
    with pytest.raises(subband.TruncatedError):
        file.read()


def test_limits_bound_the_decompressed_tile(tmp_path):
    path = write_tiff(tmp_path / "a.tif", make_samples("u1", 3), compression="zlib", tile=(64, 64))
    with pytest.raises(subband.LimitExceededError, match="decompresses to 12288 bytes"):
        subband.open(path, limits={"output_bytes": 12287}).read((0, 0, 1, 1))


def test_rejects_stream_that_decompresses_beyond_its_tile(tmp_path):
    tiles = iter([imagecodecs.zlib_encode(bytes(1 << 22))])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(16, 16), dtype="u1", tile=(16, 16), compression="zlib")
    with pytest.raises(subband.InvalidDataError, match="zlib"):
        subband.open(tmp_path / "a.tif").read()


@pytest.mark.parametrize("options", [{"byteorder": ">"}, {"bigtiff": True, "compression": "jpeg2000"}])
def test_ranges_may_stay_in_the_file(tmp_path, options):
    samples = np.tile(make_samples("u1", 3), (5, 4, 1))
    path = write_tiff(tmp_path / "a.tif", samples, is_planar=True, tile=(16, 16), **options)
    with tifffile.TiffFile(path) as tiff:
        tag = tiff.pages.first.tags["TileOffsets"]
        position, size = tag.valueoffset, struct.calcsize(tag.dataformat)
    data = bytearray(path.read_bytes())
    data[position : position + size] = bytes(size)
    path.write_bytes(data)
    samples[:16, :16, 0] = 0
    tile_map, sources = find_tiles(path, open_source(path), None)
    resident = TiledImageFile(tile_map._replace(background=0), sources, "auto", None, None)
    file = TiledImageFile(keep_ranges_in_file(tile_map._replace(background=0)), sources, "auto", None, None)
    assert file._native.get_index_bytes() < 300 < resident._native.get_index_bytes()
    assert_array_equal(file.read(), samples)
    assert_array_equal(pickle.loads(pickle.dumps(file)).read((40, 50, 60, 70)), samples[50:120, 40:100])
    assert_array_equal(file._get_level(0).ranges, resident._get_level(0).ranges)
