"""Counts the round trips, requests and bytes of JPEG 2000 windows over HTTP, and compares them with local reads."""

import functools
import os
import pickle
import struct
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from range_server import RangeServer

import subband
from reference_codecs import openjpeg_encode
from remote_storage import call_in_fork, join_tiles, record_vectored_reads, split_tile_parts
from samples import make_image

TILE_SIZE, GRID_SIZE, BLOCK_SIZE, LEVEL_COUNT = 512, 11, 32, 4
TILES = [make_image(TILE_SIZE, TILE_SIZE, 1, np.uint16, seed, bits=9 + seed) for seed in range(3)]
PRECINCTS = ("-c", ",".join(["[128,128]"] * (LEVEL_COUNT + 1)))
# The request that opens a URL reads this much.
START_BYTES = 32 << 10


@functools.cache
def encode_tiles(*options):
    coding = ("-n", LEVEL_COUNT + 1, "-b", f"{BLOCK_SIZE},{BLOCK_SIZE}", *PRECINCTS, *options)
    return [openjpeg_encode([tile], 11, *coding) for tile in TILES]


@functools.cache
def make_band(has_tlm, has_plt=True):
    """A band with the 121 tiles of a Sentinel-2 band, at half its scale."""
    return join_tiles(encode_tiles(*["-PLT"] * has_plt), TILE_SIZE, GRID_SIZE, GRID_SIZE, has_tlm)


def estimate_needed_bytes(data, x, y, size):
    """Return the mean size of the code-blocks that the 5/3 DWT needs for a square window."""
    sample_count, axes = 0, [(x, x + size), (y, y + size)]
    for level in range(1, LEVEL_COUNT + 1):
        axes = [(max(begin // 2 - 1, 0), end // 2 + 1) for begin, end in axes]
        width, height = ((-(-end // BLOCK_SIZE) - begin // BLOCK_SIZE) * BLOCK_SIZE for begin, end in axes)
        sample_count += width * height * (4 if level == LEVEL_COUNT else 3)
    return sample_count * len(data) / (TILE_SIZE * GRID_SIZE) ** 2


@pytest.fixture
def server():
    with RangeServer({}) as server:
        yield server


@pytest.fixture
def publish(server):
    def publish_file(data):
        server.files["band.jp2"] = data
        return f"{server.url}/band.jp2"

    return publish_file


@pytest.fixture
def round_trips(monkeypatch):
    with record_vectored_reads(monkeypatch) as calls:
        yield calls


@pytest.mark.parametrize(
    "read", [lambda url: subband.open(url).read(level=4), lambda url: subband.decode(url, reduce=4)]
)
def test_overview_with_tlm_and_plt_takes_four_round_trips(server, publish, round_trips, read):
    data = make_band(has_tlm=True)
    assert_array_equal(read(publish(data)), subband.decode(data, reduce=4))
    assert len(round_trips) <= 4
    assert len(server.exchanges) <= 2 + 2 * GRID_SIZE**2
    assert server.count_sent_bytes() < START_BYTES + 2 * len(data) / 4**4


def test_overview_without_plt_takes_few_round_trips(server, publish, round_trips):
    data = make_band(has_tlm=True, has_plt=False)
    assert_array_equal(subband.decode(publish(data), reduce=3), subband.decode(data, reduce=3))
    assert len(round_trips) <= 6
    assert server.count_sent_bytes() < START_BYTES + 2 * len(data) / 4**3


def test_requests_of_one_round_trip_are_concurrent(server, publish):
    data = make_band(has_tlm=True)
    file = subband.open(publish(data))
    server.barrier_size = 100
    assert_array_equal(file.read(level=4), subband.decode(data, reduce=4))
    assert server.barrier_size == 0


def test_fsspec_file_object_is_read_concurrently(server, publish):
    data = make_band(has_tlm=True)
    with pytest.importorskip("fsspec").open(publish(data)) as stream:
        file = subband.open(stream)
        file.build_index()
        server.barrier_size = 50
        assert_array_equal(file.read(level=4), subband.decode(data, reduce=4))
    assert server.barrier_size == 0


@pytest.mark.parametrize("has_tlm", [False, True])
def test_window_of_open_band_takes_two_round_trips(server, publish, round_trips, has_tlm):
    data = make_band(has_tlm)
    file, local = subband.open(publish(data)), subband.open(data)
    file.build_index()
    server.exchanges.clear()
    needed_bytes = 0
    for x, y in np.random.default_rng(0).integers(TILE_SIZE * GRID_SIZE - 256, size=(8, 2)).tolist():
        round_trips.clear()
        assert_array_equal(file.read((x, y, 256, 256)), local.read((x, y, 256, 256)))
        assert len(round_trips) <= 2
        needed_bytes += estimate_needed_bytes(data, x, y, 256)
        assert server.count_sent_bytes() < 2 * needed_bytes


def test_second_window_with_tlm_fetches_all_tile_headers(server, publish, round_trips):
    data = make_band(has_tlm=True)
    file, local = subband.open(publish(data)), subband.open(data)
    corners = np.random.default_rng(1).integers(TILE_SIZE * GRID_SIZE - 256, size=(8, 2)).tolist()
    for index, (x, y) in enumerate(corners):
        round_trips.clear()
        server.exchanges.clear()
        assert_array_equal(file.read((x, y, 256, 256)), local.read((x, y, 256, 256)))
        assert len(round_trips) <= (3 if index < 2 else 2)
        assert (len(round_trips[0]) > 100) == (index == 1)
        assert server.count_sent_bytes() < 2 * estimate_needed_bytes(data, x, y, 256)


def test_failed_request_for_another_tile_does_not_fail_a_window(server, publish):
    data = make_band(has_tlm=True)
    file = subband.open(publish(data))
    server.inject_fault = lambda exchange: exchange.offset > len(data) // 2 and setattr(exchange, "status", 404)
    for index in range(3):
        assert_array_equal(file.read((index * TILE_SIZE, 0, 64, 64)), TILES[index][:64, :64])
    with pytest.raises(subband.IoError):
        file.read((5200, 5200, 64, 64))


def test_scan_without_tlm_stops_at_the_window_and_resumes(publish, round_trips):
    data = make_band(has_tlm=False)
    file = subband.open(publish(data))
    for tile_index, new_tile_count in [(3, 4), (10, 7), (5, 0)]:
        round_trips.clear()
        region = (tile_index * TILE_SIZE + 100, 100, 64, 64)
        assert_array_equal(file.read(region), TILES[tile_index % 3][100:164, 100:164])
        assert len(round_trips) <= new_tile_count + 2


def test_saved_index_replaces_the_scan(publish, round_trips):
    data = make_band(has_tlm=False)
    url, region, expected = publish(data), (5200, 5200, 256, 256), TILES[120 % 3][80:336, 80:336]
    built = subband.open(url)
    index = built.build_index()
    assert index == subband.open(data).build_index()

    def count_round_trips(open_file):
        round_trips.clear()
        assert_array_equal(open_file().read(region), expected)
        return len(round_trips)

    assert count_round_trips(lambda: subband.open(url, index=index)) <= 5
    assert count_round_trips(lambda: pickle.loads(pickle.dumps(built))) <= 5
    assert call_in_fork(lambda: count_round_trips(lambda: built)) <= 3


def make_small_codestream(*options, seed=0):
    image = make_image(96, 128, 1, seed=seed)
    return openjpeg_encode([image], 8, "-t", "32,32", "-n", 3, "-b", "8,8", *options), image


def clear_tile_part_counts(data):
    header, parts = split_tile_parts(data)
    return header + b"".join(part[:11] + b"\0" + part[12:] for part in parts) + b"\xff\xd9"


@pytest.mark.parametrize("has_counts", [False, True])
def test_stale_or_foreign_index_gives_correct_pixels(tmp_path, has_counts):
    data, image = make_small_codestream("-TP", "R")
    data = data if has_counts else clear_tile_part_counts(data)
    (tmp_path / "image").write_bytes(data)
    index = subband.open(data).build_index()
    entries = list(struct.iter_unpack(">HQ", index[24:]))
    cases = [(subband.open(make_small_codestream("-TP", "R", seed=1)[0]).build_index(), range(12)), (b"", [0])]
    # These have the file's size and end at its EOC, as after a rewrite that reorders or resizes the tile-parts.
    for position in range(len(entries) - 1):
        (tile, length), (next_tile, next_length) = entries[position : position + 2]
        for pair in (
            [(next_tile, next_length), (tile, length)],
            [(tile, length + 1), (next_tile, next_length - 1)],
            [(tile, length + next_length)],
            [((tile + 1) % 12, length), (next_tile, next_length)],
        ):
            changed = entries[:position] + pair + entries[position + 2 :]
            cases.append((index[:24] + b"".join(struct.pack(">HQ", *entry) for entry in changed), [tile, tile + 1]))
    for stale_index, tiles in cases:
        # Each tile is read from a new file, since the first mismatch discards the index.
        for y, x in (divmod(tile % 12, 4) for tile in tiles):
            window = subband.open(tmp_path / "image", index=stale_index).read((32 * x, 32 * y, 31, 32))
            assert np.array_equal(window, image[32 * y : 32 * y + 32, 32 * x : 32 * x + 31])


@pytest.mark.parametrize("index", [b"not an index", b"subband\1" + bytes(17), "text"])
def test_rejects_invalid_index(index):
    with pytest.raises(subband.InvalidArgumentError, match="index"):
        subband.open(make_small_codestream()[0], index=index)


def understate_tile_part_counts(data):
    header, parts = split_tile_parts(data)
    return header + b"".join(part[:11] + bytes([part[11] - 1]) + part[12:] for part in parts) + b"\xff\xd9"


def read_or_get_error(source, region, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", subband.DecodeWarning)
        try:
            return subband.decode(source, region, **options).tobytes()
        except subband.Error as error:
            return error.code


@pytest.mark.parametrize(
    ("options", "change"),
    [
        (("-p", "RPCL", "-c", "[16,16]", "-PLT", "-TLM", "-r", "9,3,1"), bytes),
        (("-p", "PCRL", "-c", "[16,16]", "-SOP", "-EPH", "-r", "9,3,1"), bytes),
        (("-p", "RLCP", "-TP", "R", "-M", 5, "-PLT"), bytes),
        (("-TP", "R", "-PLT"), understate_tile_part_counts),
        (("-TP", "R"), clear_tile_part_counts),
        (("-PLT",), lambda data: data[:-300]),
        (("-PLT",), lambda data: data + bytes(100)),
    ],
    ids=["rpcl", "pcrl", "tile-parts", "wrong-count", "no-count", "truncated", "padded"],
)
def test_remote_windows_equal_local_ones(publish, options, change):
    data = change(make_small_codestream(*options)[0])
    url, random = publish(data), np.random.default_rng(0)
    for _ in range(12):
        region = (*random.integers(60, size=2).tolist(), *random.integers(4, 36, size=2).tolist())
        request = {"reduce": int(random.integers(3)), "layers": int(random.integers(1, 4))}
        assert read_or_get_error(url, region, **request) == read_or_get_error(data, region, **request)


@pytest.mark.parametrize("has_plt", [False, True])
def test_concurrent_windows_share_tiles(publish, has_plt):
    data = make_band(has_tlm=False, has_plt=has_plt)
    regions = [(x, y, 40, 40) for x, y in np.random.default_rng(0).integers([1400, 600], size=(12, 2)).tolist()]
    assert_array_equal(
        subband.open(publish(data)).read_regions(regions).tensor, subband.open(data).read_regions(regions).tensor
    )


@pytest.mark.parametrize("has_plt", [False, True])
def test_cold_file_equals_memory(tmp_path, has_plt):
    data = join_tiles(encode_tiles(*["-PLT"] * has_plt), TILE_SIZE, 3, 2, has_tlm=True)
    with (tmp_path / "band").open("wb", buffering=0) as file:
        file.write(data)
        os.fsync(file)
        for request in ({"reduce": 2}, {"region": (400, 400, 700, 300)}):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert_array_equal(subband.decode(tmp_path / "band", **request), subband.decode(data, **request))
