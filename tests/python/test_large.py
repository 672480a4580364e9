"""Tests of remote regions, and of images above the size thresholds at which the decoder changes strategy.

The scripts in bench/ run the same cases at full size.
"""

import struct

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from range_server import serve

import subband
from reference_codecs import openjpeg_encode
from samples import encode_classic, encode_ht, make_image


def repeat_tile(stream, side, columns, rows):
    """Repeats the only tile of a square codestream. `side` must be a power of two."""
    start = stream.index(b"\xff\x90\x00\x0a")
    header = stream[:8] + struct.pack(">6I", side * columns, side * rows, 0, 0, side, side) + stream[32:start]
    rest = stream[start + 6 : -2]
    parts = (b"\xff\x90\x00\x0a" + struct.pack(">H", index) + rest for index in range(columns * rows))
    return b"".join([header, *parts, b"\xff\xd9"])


@pytest.fixture(scope="module")
def remote():
    """Serves 16 tiles with the coding parameters of a Sentinel-2 band, through an fsspec file with default settings."""
    fsspec = pytest.importorskip("fsspec")
    tile = make_image(1024, 1024, 1, np.uint16, bits=15)
    data = repeat_tile(openjpeg_encode([tile], 15, "-n", 5, "-c", ",".join(["[256,256]"] * 5), "-PLT"), 1024, 4, 4)
    with serve(data) as (url, response_sizes), fsspec.open(url) as file:
        yield np.tile(tile, (4, 4)), data, file, response_sizes


@pytest.mark.parametrize("corner", [(0, 0), (1400, 2400), (2000, 900)])
@pytest.mark.parametrize("read", [subband.decode, lambda file, region: subband.open(file).read(region)])
def test_remote_region_fetches_under_one_megabyte(remote, corner, read):
    image, _, file, response_sizes = remote
    x, y = corner
    response_sizes.clear()
    assert_array_equal(read(file, (x, y, 256, 256)), image[y : y + 256, x : x + 256])
    assert 0 < sum(response_sizes) < 1e6


def test_remote_info_and_overview_fetch_small_fraction(remote):
    _, data, file, response_sizes = remote
    response_sizes.clear()
    assert subband.info(file) == subband.info(data)
    assert 0 < sum(response_sizes) < 10_000
    assert_array_equal(subband.open(file).read(level=4), subband.decode(data, reduce=4))
    assert sum(response_sizes) < 0.05 * len(data)


@pytest.mark.parametrize("style", [0, 1, 4], ids=["plain", "bypass", "terminated"])
def test_decodes_layered_blocks_beyond_concatenation_limit(backend, tmp_path, style):
    tile = make_image(256, 256, 1, np.uint16)
    data = repeat_tile(openjpeg_encode([tile], 16, "-r", "8,3,1", "-M", style), 256, 5, 2)
    assert len(data) > 1.05 * 2**20
    (tmp_path / "image").write_bytes(data)
    source = tmp_path / "image" if style == 1 else data
    assert_array_equal(subband.decode(source, backend=backend), np.tile(tile, (2, 5)))


@pytest.mark.cuda
@pytest.mark.parametrize("encode", [encode_ht, encode_classic])
def test_decodes_tile_larger_than_scratch_limit(encode, copy_to_host):
    image = make_image(1300, 1200, 1, np.uint16) >> 14
    decoder = subband.Decoder("cuda", scratch_bytes=image.nbytes)
    assert_array_equal(copy_to_host(decoder.decode(encode(image, resolutions=2))), image)


@pytest.mark.parametrize("threads", [1, 3])
def test_narrow_tall_images_decode_in_row_bands_within_a_batch(threads):
    images = [make_image(20, 30, 1), make_image(40_000, 5, 1), make_image(9, 7, 1), make_image(9000, 256, 1)]
    files = subband.Encoder("cpu", threads=threads).encode_batch(images, block=(256, 16))
    assert_array_equal(imagecodecs.jpeg2k_decode(files[1]), images[1])
    items = [*files[:3], subband.Item(files[3], region=(101, 3, 2, 8990))]
    groups = subband.Decoder(backend="cpu", threads=threads).decode_batch(items).groups
    for group, image in zip(groups, [*images[:3], images[3][3:8993, 101:103]], strict=True):
        assert_array_equal(group.tensor[0, ..., 0], image)


def test_reads_region_of_image_with_over_2_to_the_32_samples(backend):
    tile = np.zeros((2048, 2048), np.uint8)
    tile[-40:, -40:] = make_image(40, 40, 1)
    file = subband.open(repeat_tile(encode_ht(tile), 2048, 49, 49), backend=backend)
    assert file.shape == (100_352, 100_352)
    assert_array_equal(file.read((100_302, 100_302, 50, 50)), tile[-50:, -50:])
    with pytest.raises(subband.LimitExceededError, match="output_bytes"):
        file.read()


def test_large_planes_are_streamed(run_cli, tmp_path):
    luma = np.zeros((1024, 1024), np.uint16)
    luma[:, 500:504] = make_image(1024, 4, 1, np.uint16)
    planes = [luma, luma[::2, ::2], luma[1::2, 1::2]]
    (tmp_path / "in").write_bytes(repeat_tile(openjpeg_encode(planes, 16, steps=[(1, 1), (2, 2), (2, 2)]), 1024, 5, 5))
    # This limit is below the size of the planes, so the CLI must decode them in strips.
    run_cli("decode", "in", "-o", "in.npy", "--planes", "--region", "3,5,5116,5114", "--limit", "output_bytes=50000000")
    crops = [np.s_[5:-1, 3:-1], np.s_[3:, 2:], np.s_[3:, 2:]]
    for index, (plane, crop) in enumerate(zip(planes, crops, strict=True)):
        assert np.array_equal(np.load(tmp_path / f"in_{index}.npy"), np.tile(plane, (5, 5))[crop])


@pytest.mark.parametrize(("channels", "quality", "levels"), [(1, None, 0), (3, 80, 2)])
def test_thin_region_of_tall_code_blocks_equals_the_full_image(channels, quality, levels):
    image = np.concatenate([make_image(1024, 257, channels)] * 9, axis=1)
    data = subband.encode(image, quality=quality, levels=levels, block=(4, 1024))
    expected = subband.decode(data, backend="cpu")
    for x, y, height in [(0, 0, 1), (3, 701, 2)]:
        region = (x, y, image.shape[1] - x, height)
        assert_array_equal(subband.decode(data, region, backend="cpu"), expected[y : y + height, x:])
