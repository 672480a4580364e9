"""Tests of decoding the codestreams that OpenJPEG and OpenJPH write with seeded random parameters."""

import contextlib
import io
import random

import imagecodecs
import numpy as np
import pytest

import subband
from reference_codecs import (
    PROGRESSION_ORDERS,
    ReferenceCodecError,
    openjpeg_decode_planes,
    openjpeg_encode,
    openjph_encode,
)
from samples import encode_ht, make_image

SEEDS = range(40)


def ceil_divide(value, divisor):
    return -(-value // divisor)


def make_random_planes(rng, shapes, bits, signed=False):
    dtype = np.int32 if signed else np.uint32
    return [make_image(*shape, 1, dtype, rng.randrange(1000), bits) for shape in shapes]


def draw_grid(rng, min_size):
    """Returns the size, origin, tile size and tile origin, each as (x, y)."""
    size = rng.randint(min_size, 90), rng.randint(min_size, 90)
    origin = rng.choice([(0, 0), (rng.randint(0, 21), rng.randint(0, 21))])
    tile = rng.choice([(128, 128), (32, 32), (rng.randint(24, 50), rng.randint(24, 50))])
    return size, origin, tile, tuple(rng.randint(0, value) for value in origin)


def make_random_classic_stream(seed):
    rng = random.Random(seed)
    # OpenJPEG's encoder exhausts its output buffer if small tiles have many headers.
    for _ in range(10):
        with contextlib.suppress(ReferenceCodecError):
            return draw_classic_stream(rng)
    return draw_classic_stream(rng)


def draw_classic_stream(rng):
    levels = rng.randint(0, 4)
    size, origin, tile, tile_origin = draw_grid(rng, 16)
    bits = rng.choice([1, 5, 8, 8, 12, 16])
    count = rng.randint(1, 5)
    steps = None
    if count in (2, 4) and rng.random() < 0.5:
        steps = [(1, 1)] * (count - 1) + [(rng.randint(1, 3), rng.randint(1, 3))]
    # With one bit and the RCT, OpenJPEG writes more bit planes than it declares.
    transforms = count >= 3 and bits > 1 and rng.random() < 0.6
    planes = make_random_planes(rng, [size[::-1]] * count, bits, signed=bits in (8, 16) and rng.random() < 0.3)
    options = ["-n", levels + 1, "-p", rng.choice(PROGRESSION_ORDERS), "-M", rng.choice([0, rng.randrange(64)])]
    options += ["-b", rng.choice(["4,4", "16,8", "8,128", "64,64"]), "-mct", int(transforms)]
    options += ["-r", rng.choice(["1", "20,1", "40,20,10,5,1"])]
    for flag, pair in [("-d", origin), ("-t", tile), ("-T", tile_origin)]:
        options += [flag, "{},{}".format(*pair)]
    if rng.random() < 0.6:
        options += ["-c", ",".join(f"[{2 ** rng.randint(3, 6)},{2 ** rng.randint(3, 6)}]" for _ in range(levels + 1))]
    options += [flag for flag in ["-SOP", "-EPH", "-PLT", "-TLM"] if rng.random() < 0.4]
    options += ["-I"] if bits > 1 and rng.random() < 0.3 else []
    return openjpeg_encode(planes, bits, *options, steps=steps)


def make_random_ht_stream(seed, steps=None):
    """Returns a lossless codestream and its source planes."""
    rng = random.Random(seed)
    size, origin, tile, tile_origin = draw_grid(rng, 4)
    bits = rng.choice([8, 10, 16])
    steps = steps or [(1, 1)] + [rng.choice([(1, 1), (2, 1), (2, 2), (1, 4)]) for _ in range(rng.choice([0, 2]))]
    shapes = [
        [ceil_divide(origin[i] + size[i], step[i]) - ceil_divide(origin[i], step[i]) for i in (1, 0)] for step in steps
    ]
    # With no wavelet levels, OpenJPH declares too few bit planes for a sample of 0.
    planes = [np.maximum(plane, 1) for plane in make_random_planes(rng, shapes, bits)]
    options = ["-reversible", "true", "-num_decomps", rng.randint(0, 5), "-prog_order", rng.choice(PROGRESSION_ORDERS)]
    options += ["-block_size", rng.choice(["{4,4}", "{8,32}", "{64,64}", "{1024,4}"])]
    options += ["-precincts", rng.choice(["{16,16}", "{8,32},{32,16}", "{256,256}"])]
    for flag, pair in [("-dims", size), ("-image_offset", origin), ("-tile_size", tile), ("-tile_offset", tile_origin)]:
        options += [flag, "{{{},{}}}".format(*pair)]
    return openjph_encode(planes, bits, *options, steps=steps), planes


def assert_close(planes, expected, tolerance=0):
    assert [plane.shape for plane in planes] == [plane.shape for plane in expected]
    for plane, other in zip(planes, expected, strict=True):
        assert np.abs(plane.astype(np.int64) - other).max(initial=0) <= tolerance


def upsample_planes(planes, info):
    """Upsamples by replication to the right and down. The first sample also fills any pixels before it."""
    channels = []
    for plane, component in zip(planes, info.components, strict=True):
        x, y = (
            np.maximum(np.arange(origin, origin + size) // step - ceil_divide(origin, step), 0)
            for origin, size, step in zip(info.origin, (info.width, info.height), component.subsampling, strict=True)
        )
        channels.append(plane[np.ix_(y, x)])
    return np.stack(channels, axis=-1)


def assert_regions_are_crops(stream, seed, backend):
    rng = random.Random(seed)
    info = subband.info(stream)
    decoder = subband.Decoder(backend=backend)
    for reduce in range(info.levels + 1):

        def reduce_position(x, y, reduce=reduce):
            return [
                ceil_divide(o + v, 2**reduce) - ceil_divide(o, 2**reduce)
                for o, v in zip(info.origin, (x, y), strict=True)
            ]

        if 0 in reduce_position(info.width, info.height):
            continue
        full_image = decoder.decode(subband.Item(stream, reduce=reduce))
        for source in stream, stream, io.BytesIO(stream):
            left, right = sorted(rng.sample(range(info.width + 1), 2))
            top, bottom = sorted(rng.sample(range(info.height + 1), 2))
            (x0, y0), (x1, y1) = reduce_position(left, top), reduce_position(right, bottom)
            if x0 < x1 and y0 < y1:
                item = subband.Item(source, region=(left, top, right - left, bottom - top), reduce=reduce)
                np.testing.assert_array_equal(decoder.decode(item), full_image[y0:y1, x0:x1])


@pytest.mark.parametrize("seed", SEEDS)
def test_classic_streams_decode_as_in_openjpeg(backend, seed):
    stream = make_random_classic_stream(seed)
    info = subband.info(stream)
    rng = random.Random(seed)
    tolerance = 0 if info.reversible else 1 + 2 ** info.components[0].bits // 8192
    for reduce, layers in [(0, info.layers), (rng.randint(0, info.levels), rng.randint(1, info.layers))]:
        planes = subband.decode_planes(stream, reduce=reduce, layers=layers, backend=backend)
        if all(plane.size for plane in planes):
            assert_close(planes, openjpeg_decode_planes(stream, "-r", reduce, "-l", layers), tolerance)
    assert_regions_are_crops(stream, seed, backend)


@pytest.mark.parametrize("seed", SEEDS)
def test_ht_streams_decode_to_source_samples(backend, seed):
    stream, planes = make_random_ht_stream(seed)
    assert_close(subband.decode_planes(stream, backend=backend), planes)
    image = np.atleast_3d(subband.decode(stream, color="stored", backend=backend))
    np.testing.assert_array_equal(image, upsample_planes(planes, subband.info(stream)))
    assert_regions_are_crops(stream, seed, backend)


@pytest.mark.parametrize("seed", range(12))
def test_subsampled_chroma_becomes_rgb_across_tiles(backend, seed):
    chroma = [(2, 1), (2, 2), (4, 1)][seed % 3]
    stream, planes = make_random_ht_stream(seed, [(1, 1), chroma, chroma])
    info = subband.info(stream)
    half = 2 ** (info.components[0].bits - 1)
    to_rgb = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])
    expected = np.clip((upsample_planes(planes, info) - np.array([0.0, half, half])) @ to_rgb.T, 0, 2 * half - 1)
    assert np.abs(subband.decode(stream, backend=backend) - expected).max() <= 0.5 + half / 32768
    assert_regions_are_crops(stream, seed, backend)


@pytest.mark.parametrize("seed", range(24))
def test_lossy_ht_streams_decode_as_in_openjpeg(backend, seed):
    rng = random.Random(seed)
    dtype = rng.choice([np.uint8, np.uint8, np.uint16, np.int16])
    image = make_image(rng.randint(2, 150), rng.randint(2, 150), rng.choice([1, 3, 4]), dtype, seed)
    tile = rng.randint(20, 70), rng.randint(20, 70)
    options = {"level": rng.choice([0.001, 0.01, 0.05]), "resolutions": rng.randint(2, 5), "rgb": rng.random() < 0.7}
    stream = encode_ht(image, reversible=False, tile=tile, tlm=rng.random() < 0.7, **options)
    tolerance = 1 + 2 ** (8 * image.itemsize) // 8192
    assert_close([subband.decode(stream, backend=backend)], [imagecodecs.jpeg2k_decode(stream)], tolerance)
    assert_regions_are_crops(stream, seed, backend)


def test_progression_changes_and_a_region_of_interest(backend):
    planes = make_random_planes(random.Random(0), [(70, 90)] * 3, 8)
    changes = "T1=0,0,3,2,3,CPRL/T1=2,0,3,4,3,RLCP"
    stream = openjpeg_encode(planes, 8, "-n", 4, "-r", "20,5,1", "-POC", changes, "-ROI", "c=1,U=11")
    assert_close(subband.decode_planes(stream, backend=backend), openjpeg_decode_planes(stream))
