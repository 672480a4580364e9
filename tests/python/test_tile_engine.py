"""The compositor, on tile maps that the tests build: codings, sources in batches, reductions and the cache."""

import os
import resource
import struct
from typing import NamedTuple

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import subband
from samples import make_image
from subband import _core
from subband._containers.decompressors import LibraryDecompressor
from subband._containers.sources import OpenedSource, open_source
from subband._containers.tile_map import Coding, Level, RawLayout, TileMap, make_tiles
from subband._tiled_file import TiledImageFile

IMAGE = make_image(72, 100)
RAW_RGB = Coding(raw=RawLayout(8, color="rgb"))


def open_map(tile_map, *sources):
    opened = [source if isinstance(source, OpenedSource) else open_source(source) for source in sources]
    return TiledImageFile(tile_map, opened, "auto", None, None)


def make_grid(image, encode, coding, tile_size=32, **fields):
    """Return the tile map and the bytes of a grid whose streams `encode` makes. None is an empty tile."""
    height, width = image.shape[:2]
    padded = np.pad(image, [(0, tile_size), (0, tile_size), (0, 0)], "edge")
    corners = [(x, y) for y in range(0, height, tile_size) for x in range(0, width, tile_size)]
    streams = [bytes(encode(padded[y : y + tile_size, x : x + tile_size].copy())) for x, y in corners]
    sizes = np.array([len(stream) for stream in streams], np.uint64)
    ranges = np.stack([np.cumsum(sizes) - sizes, sizes], 1)
    level = Level(width, height, make_tiles(1, width=tile_size, height=tile_size), ranges, is_grid=True)
    return TileMap([level], [coding], image.shape[2], image.dtype, **fields), b"".join(streams)


def make_frame(stream, coding, shape, dtype):
    """Return the tile map of one frame of `shape`, whose stream is the whole source."""
    tiles = make_tiles(1, width=shape[1], height=shape[0])
    level = Level(shape[1], shape[0], tiles, np.array([[0, len(stream)]], np.uint64))
    return TileMap([level], [coding], shape[2], np.dtype(dtype))


def encode_j2k(tile):
    return imagecodecs.jpeg2k_encode(tile, codecformat="j2k", reversible=True, resolutions=3)


def crop_with_background(image, region, background):
    x, y, width, height = region
    padded = np.empty((image.shape[0] + 400, image.shape[1] + 400, image.shape[2]), image.dtype)
    padded[...] = background
    padded[200:-200, 200:-200] = image
    return padded[y + 200 : y + 200 + height, x + 200 : x + 200 + width]


class CountingDecompressor(NamedTuple):
    calls: list
    name: str = "copy"
    library: str = "test"

    def decompress(self, stream, out, shape, raw):
        self.calls.append(shape)
        out[:] = stream
        return len(out)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_one_batch_mixes_images_and_codings_with_patches_past_the_edge(tmp_path, layout, backend, copy_to_host):
    zstd = RAW_RGB._replace(decompressor=LibraryDecompressor("zstd", "tiff"))
    sources, backgrounds = [], [(1, 2, 3), 255, 0, (9, 9, 200)]
    for index, coding in enumerate(
        [(np.ndarray.tobytes, RAW_RGB), (imagecodecs.zstd_encode, zstd), (encode_j2k, Coding())]
    ):
        tile_map, data = make_grid(IMAGE, *coding, background=backgrounds[index])
        (path := tmp_path / str(index)).write_bytes(data)
        sources.append(open_map(tile_map, path)._native.make_source(allows_outside=True))
    standalone = _core.ImageFile(encode_j2k(IMAGE), None, subband.Decoder()._native).make_source()
    tile_map = make_frame(b"0", Coding(), IMAGE.shape, "u1")._replace(background=backgrounds[3])
    sources.append(open_map(tile_map, OpenedSource(standalone, None))._native.make_source(allows_outside=True))
    generator = np.random.default_rng(0)
    regions = [(*corner, 30, 20) for corner in generator.integers(-40, 110, (40, 2)).tolist()] + [(33, 33, 30, 20)] * 4
    items = [subband.Item(sources[index % 4], region) for index, region in enumerate(regions)]
    expected = np.stack([crop_with_background(IMAGE, regions[i], backgrounds[i % 4]) for i in range(len(regions))])
    decoder = subband.Decoder(device=backend)
    for options, values in (({}, expected), ({"mean": [1, 2, 3], "std": 4}, (expected - np.float32([1, 2, 3])) / 4)):
        batch = copy_to_host(decoder.decode_batch(items, layout=layout, **options).tensor)
        assert_array_equal(batch, values if layout == "nhwc" else np.moveaxis(values, 3, 1))


def test_batch_decodes_each_tile_once(backend):
    decompressor = CountingDecompressor([])
    file = open_map(*make_grid(IMAGE, np.ndarray.tobytes, RAW_RGB._replace(decompressor=decompressor)))
    items = [subband.Item(file._native.make_source(), (x, 20, 20, 20)) for x in range(40)]
    assert not subband.Decoder(device=backend).decode_batch(items).errors
    assert decompressor.calls == [(32, 32, 3)] * 4


@pytest.mark.parametrize(("cache_bytes", "maximum_count"), [(None, 14), (0, None)])
def test_cache_serves_a_loop_over_single_patches(cache_bytes, maximum_count):
    decompressor = CountingDecompressor([])
    coding = RAW_RGB._replace(decompressor=decompressor)
    file = open_map(*make_grid(IMAGE, np.ndarray.tobytes, coding, cache_bytes=cache_bytes))
    corners = [(x, y) for y in range(0, 60, 12) for x in range(0, 88, 12)]
    for x, y in corners:
        assert_array_equal(file.read((x, y, 12, 12)), IMAGE[y : y + 12, x : x + 12])
    assert len(decompressor.calls) <= maximum_count if maximum_count else len(decompressor.calls) > len(corners)


def test_cache_is_bounded_and_keyed_by_color():
    decompressor = CountingDecompressor([])
    coding = Coding(raw=RawLayout(8, color="ycbcr"), decompressor=decompressor)
    file = open_map(*make_grid(IMAGE, np.ndarray.tobytes, coding, cache_bytes=4000))
    converted = file.read()
    for _ in range(3):
        assert_array_equal(file.read((1, 1, 9, 9)), converted[1:10, 1:10])
    assert_array_equal(file.read((1, 1, 9, 9), color="stored"), IMAGE[1:10, 1:10])
    decompressor.calls.clear()
    for _ in range(3):
        assert_array_equal(file.read((1, 1, 9, 9)), converted[1:10, 1:10])
    assert len(decompressor.calls) == 2


def test_cache_does_not_spread_an_error_within_a_tile():
    def decompress_half(tile):
        return imagecodecs.zstd_encode(tile[:16].tobytes())

    coding = RAW_RGB._replace(decompressor=LibraryDecompressor("zstd", "tiff"))
    file = open_map(*make_grid(IMAGE, decompress_half, coding))
    for _ in range(3):
        assert_array_equal(file.read((1, 1, 9, 9)), IMAGE[1:10, 1:10])
        with pytest.raises(subband.TruncatedError):
            file.read((1, 10, 9, 9))


@pytest.mark.parametrize("encode", [encode_j2k, imagecodecs.jpeg8_encode])
def test_reduced_levels_decode_the_tiles_of_their_base(encode, backend, copy_to_host):
    tile_map, data = make_grid(IMAGE[:71, :99], encode, Coding())
    base = tile_map.levels[0]
    tile_map.levels.append(Level(49, 36, base.tiles[:0], base.ranges[:0], 2, reduce=1))
    file = open_map(tile_map, data)
    streams = [data[offset : offset + size] for offset, size in base.ranges.tolist()]
    mosaics = [
        np.vstack([np.hstack([subband.decode(tile, reduce=r) for tile in streams[i : i + 4]]) for i in (0, 4, 8)])
        for r in (1, 2)
    ]
    assert_array_equal(copy_to_host(file.read(level=1, device=backend)), mosaics[0][:36, :49])
    assert_array_equal(
        subband.decode(file._native.make_source(1), region=(13, 9, 30, 21), reduce=1), mosaics[1][5:15, 7:22]
    )
    assert_array_equal(subband.decode(file._native.make_source(0), reduce=2), mosaics[1][:18, :25])


def test_reduces_a_standalone_image_with_an_odd_origin():
    stream = bytearray(encode_j2k(IMAGE))
    # Moving the origin by a multiple of every block size would change nothing, so this only shrinks the image.
    struct.pack_into(">II", stream, 16, 1, 3)
    expected = subband.decode(bytes(stream), reduce=1, partial=True)
    source = _core.ImageFile(bytes(stream), None, subband.Decoder()._native).make_source()
    tile_map = make_frame(b"0", Coding(), (69, 99, 3), "u1")
    base = tile_map.levels[0]
    tile_map.levels.append(Level(*expected.shape[1::-1], base.tiles[:0], base.ranges[:0], 2, reduce=1))
    assert_array_equal(open_map(tile_map, OpenedSource(source, None)).read(level=1, partial=True), expected)


def wrap_in_items(*fragments):
    return b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(fragment)) + fragment for fragment in fragments)


@pytest.mark.parametrize("is_in_file", [False, True])
@pytest.mark.parametrize("padding", [0, 5 << 20])
def test_joins_prefix_items_and_suffix(tmp_path, is_in_file, padding):
    stream = encode_j2k(IMAGE)
    items = wrap_in_items(stream[50:90], b"", stream[90:-2]) + struct.pack("<HHI", 0xFFFE, 0xE0DD, 0) + bytes(padding)
    coding = Coding(prefix=stream[:50], suffix=stream[-2:], has_item_headers=True)
    (path := tmp_path / "a").write_bytes(items)
    assert_array_equal(
        open_map(make_frame(items, coding, IMAGE.shape, "u1"), path if is_in_file else items).read(), IMAGE
    )


@pytest.mark.parametrize(
    ("items", "error", "message"),
    [
        (wrap_in_items(b"ab") + b"12345678", subband.InvalidDataError, r"\(3231,3433\) at offset 10"),
        (wrap_in_items(b"abcd")[:-1], subband.TruncatedError, "4 bytes, but only 3 remain"),
    ],
)
def test_rejects_damaged_items(items, error, message):
    with pytest.raises(error, match=message):
        open_map(make_frame(items, Coding(has_item_headers=True), (4, 4, 1), "u1"), items)


@pytest.mark.parametrize("block_size", [(2, 1), (2, 2), (4, 2)])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_replicates_subsampled_chroma(block_size, dtype, backend, copy_to_host):
    width, height = block_size
    blocks = np.random.default_rng(0).integers(0, 1 << 16, (9, 7, width * height + 2)).astype(dtype)
    luma = blocks[..., :-2].reshape(9, 7, height, width).swapaxes(1, 2).reshape(9 * height, 7 * width, 1)
    expected = np.dstack([luma, blocks[..., -2:].repeat(height, 0).repeat(width, 1)])[:, :-1]
    raw = RawLayout(8 * blocks.itemsize, color="ycbcr", chroma_block_width=width, chroma_block_height=height)
    file = open_map(make_frame(blocks.tobytes(), Coding(raw=raw), expected.shape, dtype), blocks.tobytes())
    assert_array_equal(copy_to_host(file.read(color="stored", device=backend)), expected)
    assert_array_equal(copy_to_host(file.read((3, 1, 7, 6), color="stored", device=backend)), expected[1:7, 3:10])


def test_reads_bytes_in_swapped_words():
    data = np.frombuffer(b"\0" + IMAGE[:7, :9].tobytes(), np.uint16).byteswap().tobytes()
    coding = Coding(raw=RawLayout(8, offset_bits=8, has_swapped_bytes=True))
    file = open_map(make_frame(data, coding, (7, 9, 3), "u1"), data)
    assert_array_equal(file.read(), IMAGE[:7, :9])
    assert_array_equal(file.read((1, 2, 3, 4)), IMAGE[2:6, 1:4])


def test_reads_only_the_rows_of_a_region():
    samples, requests = np.arange(1000 * 600, dtype=np.uint16).reshape(1000, 600, 1), []
    data = samples.tobytes()

    def read(offset, count):
        requests.append((offset, count))
        return data[offset : offset + count]

    file = open_map(make_frame(data, Coding(raw=RawLayout(16)), samples.shape, "u2"), OpenedSource(read, len(data)))
    assert_array_equal(file.read((0, 100, 600, 10)), samples[100:110, :, 0])
    assert requests == [(100 * 1200, 10 * 1200)]
    assert_array_equal(file.read(), samples[..., 0])


@pytest.mark.parametrize("padding", [b"", b"x"])
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 3), ("u2", 1), ("i2", 3), ("u4", 1)])
def test_decodes_dicom_rle_and_jpeg_ls(dtype, channels, padding):
    samples = np.random.default_rng(0).integers(0, 1 << 32, (9, 7, channels)).astype(dtype)
    raw = RawLayout(8 * samples.itemsize, samples.dtype.kind)
    planes = np.moveaxis(samples.astype(">" + dtype).view(np.uint8), 2, 0)
    # Each segment has the `padding` samples, and a padding byte.
    segments = [imagecodecs.packbits_encode(plane.tobytes() + padding) + b"\0" for plane in planes]
    offsets = 64 + np.cumsum([0, *map(len, segments[:-1])])
    streams = {"rle": np.array([len(segments), *offsets], "<u4").tobytes().ljust(64, b"\0") + b"".join(segments)}
    if samples.itemsize <= 2:
        streams["jpegls"] = imagecodecs.jpegls_encode(samples.view(f"u{samples.itemsize}"))
    for name, stream in streams.items():
        coding = Coding(raw=raw._replace(is_planar=name == "rle"), decompressor=LibraryDecompressor(name, "dicom"))
        assert_array_equal(open_map(make_frame(stream, coding, samples.shape, dtype), stream).read(), samples.squeeze())
        with pytest.raises(subband.InvalidDataError):
            open_map(make_frame(stream, coding, (9, 8, channels), dtype), stream).read((0, 0, 8, 9), partial=False)


def test_damaged_file_of_a_stack_fails_only_its_frame_and_is_named(tmp_path, backend, copy_to_host):
    stream, paths = encode_j2k(IMAGE), [tmp_path / f"slice{index}" for index in range(3)]
    paths[1].write_bytes(bytes(len(stream)))
    paths[2].write_bytes(stream)
    tiles = make_tiles(3, width=100, height=72, frame=np.arange(3), source=np.arange(3), first_range=0)
    tile_map = make_frame(stream, Coding(), IMAGE.shape, "u1")
    tile_map = tile_map._replace(levels=[tile_map.levels[0]._replace(tiles=tiles)], frames=3)
    file = open_map(tile_map, *(OpenedSource(str(path), None) for path in paths))
    batch = subband.Decoder(device=backend).decode_batch([file._native.make_source(0, frame) for frame in range(3)])
    assert [error.index for error in batch.errors] == [0, 1]
    assert all(str(paths[error.index]) in error.message for error in batch.errors)
    assert_array_equal(copy_to_host(batch.groups[0].tensor)[0], IMAGE)


def test_more_images_may_be_open_than_the_process_has_descriptors(tmp_path):
    tile_map, data = make_grid(IMAGE, np.ndarray.tobytes, RAW_RGB)
    (path := tmp_path / "a").write_bytes(data)
    limits, limit = resource.getrlimit(resource.RLIMIT_NOFILE), 2 * len(os.listdir("/dev/fd")) + 64
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limits[1]))
    try:
        files = [open_map(tile_map, path) for _ in range(2 * limit)]
        batch = subband.Decoder().decode_batch([file._native.make_source() for file in files])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_array_equal(batch.tensor, [IMAGE] * len(files))
    path.write_bytes(data + b"0")
    with pytest.raises(subband.IoError, match="changed"):
        files[-1].read()


@pytest.mark.cuda
def test_overlapping_tile_batches_write_their_own_patches(tmp_path, copy_to_host):
    image = np.random.default_rng(0).integers(2**32, size=(768, 1024), dtype=np.uint32)
    tifffile.imwrite(path := tmp_path / "tiled.tif", image, tile=(128, 128))
    with tifffile.TiffFile(path, mode="r+") as file:
        offsets = list(file.pages[0].dataoffsets)
        offsets[1] = 2**30
        file.pages[0].tags["TileOffsets"].overwrite(offsets)
    corners = [(x, y) for y in range(0, 768, 256) for x in range(0, 1024, 256)]
    # An eighth of `scratch_bytes` bounds a tile batch. That makes five, each large enough to be pinned.
    decoder = subband.Decoder("cuda", scratch_bytes=5 << 20, threads=2)
    batch = decoder.decode_batch([subband.Item(path, (x, y, 256, 256)) for x, y in corners])
    assert [(error.index, error.code) for error in batch.errors] == [(0, "truncated")]
    expected = [image[y : y + 256, x : x + 256] for x, y in corners[1:]]
    assert_array_equal(copy_to_host(batch.groups[0].tensor).squeeze(), expected)
