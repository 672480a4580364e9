"""Tests of the JPEG kernels.

The CPU decoder takes over any stream that the kernels reject, which would hide their faults. These tests therefore
also check the route.
"""

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import subband
from jpeg_writer import make_random_coding, make_segment, write_jpeg
from jpegs import encode_jpeg, split_tables
from samples import make_image

pytestmark = pytest.mark.cuda

EOI = b"\xff\xd9"
ON_DEVICE = ("cpu", "cuda", "cuda", "cuda")
ON_HOST = ("cpu",) * 4


@pytest.fixture(scope="module")
def decoder():
    return subband.Decoder(device="cuda", backend="cuda")


@pytest.fixture
def get_results(copy_to_host):
    """A function that returns the pixels and warnings, or the error, of each item of a batch."""

    def convert_batch(batch):
        assert not batch.group_errors
        results = {error.index: (error.code, error.message) for error in batch.errors}
        for group in batch.groups:
            for index, image, warnings in zip(group.indices, copy_to_host(group.tensor), group.warnings, strict=True):
                results[index] = (image.shape, image.tobytes(), warnings)
        return [results[index] for index in sorted(results)]

    return convert_batch


@pytest.fixture
def assert_equals_cpu(decoder, get_results):
    def assert_batch_equals_cpu(items, route, **options):
        batch = decoder.decode_batch(items, **options)
        assert batch.route == route
        assert get_results(batch) == get_results(subband.Decoder(backend="cpu").decode_batch(items, **options))

    return assert_batch_equals_cpu


def encode_lossless(image, predictor=1):
    return imagecodecs.jpeg8_encode(image, lossless=True, predictor=predictor, bitspersample=12)


@pytest.mark.parametrize("options", [{}, {"layout": "nchw"}, {"dtype": "float16"}, {"dtype": "int32"}], ids=str)
@pytest.mark.parametrize("is_lossless", [False, True])
def test_random_structures_stay_on_the_device(assert_equals_cpu, is_lossless, options):
    random, items = np.random.default_rng(7), []
    for _ in range(35):
        coding = make_random_coding(random, is_lossless, 50 if is_lossless else 100)
        stream = write_jpeg(coding, random)
        x, y = (int(random.integers(side)) for side in (coding.width, coding.height))
        items += [
            subband.Item(stream, reduce=0 if is_lossless else int(random.integers(4))),
            subband.Item(stream, (x, y, coding.width - x, coding.height - y)),
        ]
    assert_equals_cpu(items, ON_DEVICE, **options)


@pytest.mark.parametrize("restart_interval", [0, 1, 90, 700])
@pytest.mark.parametrize("subsampling", [0, 2])
def test_scan_of_several_thread_blocks_stays_on_the_device(assert_equals_cpu, subsampling, restart_interval):
    image = make_image(500, 700, seed=subsampling)
    stream = encode_jpeg(image, quality=95, subsampling=subsampling, restart_marker_blocks=restart_interval)
    assert len(stream) > 100_000
    assert_equals_cpu([stream, subband.Item(stream, (333, 251, 300, 201))], ON_DEVICE)


def test_flat_areas_coded_as_zeros_stay_on_the_device(assert_equals_cpu):
    deep = make_image(400, 515, 1, np.uint16, bits=12)
    deep[100:250] = 1000
    color = make_image(1600, 1200)
    color[40:1500] = 200
    streams = [encode_lossless(deep), encode_lossless(deep, 7), encode_jpeg(color, quality=20, optimize=True)]
    assert all(bytes(1000) in stream for stream in streams)
    assert_equals_cpu(streams, ON_DEVICE)


@pytest.mark.parametrize(("side", "route"), [(1600, ON_DEVICE), (5600, ON_HOST)])
def test_unsynchronized_scan_goes_to_the_host_after_eight_thread_blocks(decoder, copy_to_host, side, route):
    """Every block takes seven zero bits, so a wrong guess stays wrong."""
    header = encode_jpeg(np.zeros((side, side), np.uint8))
    header = header[: header.index(b"\xff\xda")]
    header += b"".join(make_segment(0xC4, [name, 1, *[0] * 15, symbol]) for name, symbol in ((0x00, 5), (0x10, 0)))
    stream = header + make_segment(0xDA, [1, 1, 0, 0, 63, 0]) + bytes((side // 8) ** 2 * 7 // 8) + EOI
    batch = decoder.decode_batch([subband.Item(stream, reduce=3)])
    assert batch.route == route
    assert_array_equal(copy_to_host(batch.tensor)[0, ..., 0], imagecodecs.jpeg8_decode(stream, scale=(1, 8)))


def test_harmless_endings_stay_on_the_device(assert_equals_cpu):
    stream = encode_jpeg(make_image(40, 56), restart_marker_blocks=5)
    streams = [
        stream[:-2],
        stream[:-2] + bytes(7) + EOI,
        stream[:-2] + b"\xff" * 40 + EOI,
        stream[:-2] + make_segment(0xFE, b"comment") + EOI,
        stream.replace(b"\xff\xd1", b"\xff\xff\xff\xd1"),
        stream + bytes(range(256)) * 300,
    ]
    assert_equals_cpu(streams, ON_DEVICE)


def test_route_reports_progressive_and_corrupt_streams(assert_equals_cpu):
    image = make_image(40, 56)
    stream = encode_jpeg(image)
    assert_equals_cpu([stream, encode_jpeg(image, progressive=True)], ("cpu", "cpu", "cuda", "cuda"))
    assert_equals_cpu([stream, stream[:-60] + EOI, subband.Item(stream[:-60], partial=True), stream], ON_HOST)


@pytest.mark.parametrize("options", [{}, {"layout": "nchw", "dtype": "float16", "mean": 100, "std": 3}], ids=str)
def test_auto_decodes_one_small_stream_on_the_host(assert_equals_cpu, get_results, options):
    small, large = encode_jpeg(make_image(40, 56)), encode_jpeg(make_image(500, 500))
    automatic = subband.Decoder(device="cuda")
    for items, route in [([small], ON_HOST), ([small, small], ON_DEVICE), ([large], ON_DEVICE)]:
        batch = automatic.decode_batch(items, **options)
        assert batch.route == route
        assert get_results(batch) == get_results(subband.Decoder(backend="cpu").decode_batch(items, **options))
    assert automatic.decode_batch(automatic.prepare([small], on_device=True)).route == ON_DEVICE
    assert_equals_cpu([small], ON_DEVICE, **options)


def test_auto_decodes_a_small_window_from_the_index(copy_to_host):
    stream, region = encode_jpeg(make_image(512, 512), quality=95), (300, 400, 20, 20)
    with subband.open(stream) as file:
        assert file.read_regions([region], device="cuda").route == ON_DEVICE
        expected = subband.decode(file, region, backend="cpu")
        batch = file.read_regions([region], device="cuda")
    assert batch.route == ON_HOST
    assert_array_equal(copy_to_host(batch.tensor)[0], expected)


def test_streams_on_the_device_need_no_source(decoder, get_results):
    image, random = make_image(40, 56), np.random.default_rng(0)
    stream = encode_jpeg(image, optimize=True)
    abbreviated, tables = split_tables(stream)
    regular = [abbreviated, *(write_jpeg(make_random_coding(random, i % 2, 40), random) for i in range(12))]
    irregular = [stream[:-2], stream[:-60] + EOI, stream[:-2] + b"\xff\0" * 20 + EOI]
    sources = [np.frombuffer(data, np.uint8).copy() for data in [*regular, *irregular, tables]]
    items = [subband.Item(sources[0], tables=sources[-1]), *sources[1:-1]]
    expected = get_results(subband.Decoder(backend="cpu").decode_batch(items))
    prepared = decoder.prepare(items, on_device=True)
    for source in sources:
        source[:] = 0
    assert get_results(decoder.decode_batch(prepared)) == expected
    assert decoder.decode_batch(prepared[: len(regular)]).route == ON_DEVICE


def test_batch_is_split_to_fit_the_scratch_memory(get_results):
    streams = [encode_jpeg(make_image(120, 160, seed=seed), progressive=seed % 5 == 0) for seed in range(30)]
    batch = subband.Decoder(device="cuda", scratch_bytes=1 << 20).decode_batch(streams)
    assert get_results(batch) == get_results(subband.Decoder(backend="cpu").decode_batch(streams))


def test_later_windows_of_a_long_stream_use_the_index():
    stream = encode_jpeg(make_image(512, 512))
    expected = imagecodecs.jpeg8_decode(stream)
    source = np.frombuffer(stream + bytes(8 << 20), np.uint8).copy()
    with subband.open(source, backend="cuda") as file:
        for y in range(0, 70, 10):
            assert_array_equal(file.read((30, 400 + y, 20, 20)), expected[400 + y : 420 + y, 30:50])
            if y == 50:
                # A decoder that started from the top would now find invalid codes.
                source[2000:2040] = list(b"\xff\0" * 20)
