"""Seeded property tests of the Huffman JPEG decoder against the libjpeg-turbo 3 in imagecodecs."""

import io
import platform

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import subband
from jpeg_writer import Coding, make_random_coding, write_jpeg
from jpegs import encode_jpeg
from samples import make_image

EOI = b"\xff\xd9"


def decode_with_libjpeg(stream, reduce=0):
    return np.atleast_3d(imagecodecs.jpeg8_decode(stream, scale=(1, 1 << reduce) if reduce else None))


def decode_items(items, backend, threads=None, **options):
    """Returns each item's image, or its error, and its warnings."""
    batch = subband.Decoder(backend=backend, threads=threads).decode_batch(items, **options)
    assert not batch.group_errors
    results = {error.index: (error, []) for error in batch.errors}
    for group in batch.groups:
        results |= dict(zip(group.indices, zip(group.tensor, group.warnings, strict=True), strict=True))
    return [results[index] for index in range(len(items))]


def assert_images_equal(items, expected_images, backend, threads=None, **options):
    results = decode_items(items, backend, threads, **options)
    for index, ((image, warnings), expected) in enumerate(zip(results, expected_images, strict=True)):
        assert isinstance(image, np.ndarray) and not warnings, (index, image, warnings)
        np.testing.assert_array_equal(image, expected, f"item {index}", strict=True)


def draw_region(random, stream, image, reduce=0):
    """Returns a region in full-resolution pixels, and its crop of the reduced `image`."""
    (y, bottom), (x, right) = (np.sort(random.choice(side + 1, 2, replace=False)).tolist() for side in image.shape[:2])
    header = subband.info(stream)
    size = min(right << reduce, header.width) - (x << reduce), min(bottom << reduce, header.height) - (y << reduce)
    return (x << reduce, y << reduce, *size), image[y:bottom, x:right]


def make_slide_image(height, width, seed=0):
    """Returns texture with a blank area, in which blocks are short and speculative decoders may never synchronize."""
    image = make_image(height, width, seed=seed)
    image[height // 3 : height // 2] = 240
    return image


def make_large_streams():
    """Each takes several rounds of lanes, and several threads."""
    image = make_slide_image(760, 1100)
    deep = make_image(500, 700, 1, np.uint16, bits=12)
    return {
        "4:2:0": encode_jpeg(image, quality=60),
        "4:2:2 optimized": encode_jpeg(image, quality=30, subsampling=1, optimize=True),
        "rgb": encode_jpeg(image, quality=40, keep_rgb=True),
        "short intervals": encode_jpeg(image, restart_marker_blocks=3),
        "long intervals": encode_jpeg(image, restart_marker_blocks=1000),
        "12 bits": imagecodecs.jpeg8_encode(image.astype(np.uint16) * 16, 30, bitspersample=12),
        "predictor 1": imagecodecs.jpeg8_encode(deep, lossless=True, predictor=1, bitspersample=12),
        "predictor 6": imagecodecs.jpeg8_encode(image[:300, :400], lossless=True, predictor=6),
    }


LARGE_STREAMS = make_large_streams()


def corrupt_scan(random, stream):
    data = bytearray(stream)
    offset, size = int(random.integers(stream.index(b"\xff\xda") + 12, len(stream))), int(random.integers(1, 30))
    match random.integers(5):
        case 0:
            data[offset] ^= 1 << random.integers(8)
        case 1:
            data[offset : offset + size] = random.bytes(size)
        case 2:
            data[offset:offset] = random.bytes(size)
        case 3:
            del data[offset : offset + size]
        case _:
            del data[offset:]
    return bytes(data)


@pytest.mark.parametrize("is_lossless", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_random_structures_equal_libjpeg_turbo(backend, seed, is_lossless):
    random, items, expected = np.random.default_rng([seed, is_lossless]), [], []
    for _ in range(40):
        stream = write_jpeg(make_random_coding(random, is_lossless, 60 if is_lossless else 150), random)
        reduce = 0 if is_lossless else int(random.choice([0, 0, 1, 2, 3]))
        image = decode_with_libjpeg(stream, reduce)
        region, crop = draw_region(random, stream, image, reduce)
        items += [subband.Item(stream, reduce=reduce), subband.Item(stream, region, reduce)]
        expected += [image, crop]
    assert_images_equal(items, expected, backend)
    assert_images_equal(items, [image.transpose(2, 0, 1) for image in expected], backend, layout="nchw")
    assert_images_equal(items, [image.astype(np.float32) for image in expected], backend, dtype="float32")


def test_encoder_settings_equal_libjpeg_turbo(backend):
    random, streams = np.random.default_rng(0), []
    for quality in (1, 10, 50, 75, 90, 97, 100):
        for subsampling in ("444", "422", "420", "440", "411"):
            bits = int(random.choice([8, 8, 12]))
            image = make_image(*random.integers(1, 200, 2), 3, np.uint8 if bits == 8 else np.uint16, quality, bits)
            options = {"subsampling": subsampling, "optimize": bool(random.integers(2)), "bitspersample": bits}
            streams.append(imagecodecs.jpeg8_encode(image, quality, **options))
    assert_images_equal(streams, map(decode_with_libjpeg, streams), backend)


def test_lossless_round_trip_at_every_depth_and_predictor(backend):
    images, streams = [], []
    for bits in range(2, 17):
        for predictor in range(1, 8):
            channel_count = 3 if (bits + predictor) % 3 == 0 else 1
            images.append(make_image(19, 23, channel_count, np.uint8 if bits <= 8 else np.uint16, predictor, bits))
            streams.append(imagecodecs.jpeg8_encode(images[-1], lossless=True, predictor=predictor, bitspersample=bits))
            header = subband.info(streams[-1])
            assert (header.components[0].bits, header.dtype) == (bits, images[-1].dtype)
    assert_images_equal(streams, map(np.atleast_3d, images), backend)
    with pytest.raises(subband.InvalidArgumentError, match="reduce"):
        subband.decode(streams[0], reduce=1, backend=backend)


@pytest.mark.parametrize("name", ["12 bits", "predictor 1", "predictor 6"])
def test_deep_and_lossless_streams_transcode_exactly(backend, name):
    stream = LARGE_STREAMS[name]
    copy = subband.Encoder(backend).transcode_batch([stream], verify=True)[0]
    planes = subband.decode_planes(stream, backend=backend)
    for plane, expected in zip(subband.decode_planes(copy), planes, strict=True):
        np.testing.assert_array_equal(plane, expected, strict=True)
    assert subband.info(copy).components[0].bits == subband.info(stream).components[0].bits
    if name != "12 bits":
        np.testing.assert_array_equal(np.dstack(planes), decode_with_libjpeg(stream))


@pytest.mark.parametrize("stored_color", ["CMYK", "YCCK"])
def test_cmyk_equals_pillow(backend, stored_color):
    stream = imagecodecs.jpeg8_encode(make_image(37, 53, 4), colorspace="CMYK", outcolorspace=stored_color)
    assert subband.info(stream).color == "cmyk"
    np.testing.assert_array_equal(subband.decode(stream, backend=backend), Image.open(io.BytesIO(stream)))
    expected = imagecodecs.jpeg8_decode(stream, colorspace=stored_color, outcolorspace=stored_color)
    np.testing.assert_array_equal(subband.decode(stream, color="stored", backend=backend), expected)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("name", LARGE_STREAMS)
def test_large_image_equals_libjpeg_turbo(backend, name, threads):
    stream = LARGE_STREAMS[name]
    assert_images_equal([stream], [decode_with_libjpeg(stream)], backend, threads)


@pytest.mark.parametrize("subsampling", ["420", "440", "411"])
def test_threads_write_the_rows_of_regions_and_reductions(subsampling):
    stream = imagecodecs.jpeg8_encode(make_slide_image(757, 1093), 30, subsampling=subsampling)
    random = np.random.default_rng(3)
    for reduce in range(4):
        image = decode_with_libjpeg(stream, reduce)
        region, crop = draw_region(random, stream, image, reduce)
        for item, expected in (
            (subband.Item(stream, reduce=reduce), image),
            (subband.Item(stream, region, reduce), crop),
        ):
            assert_images_equal([item], [expected], "cpu", 4)


@pytest.mark.parametrize("name", ["4:2:0", "short intervals"])
def test_threads_unstuff_across_their_chunk_boundaries(name):
    stream = LARGE_STREAMS[name]
    # Threads take chunks of 16 KiB from the end of the scan header on.
    boundary = stream.index(b"\xff\xda") + 14 + (2 << 14)
    # Fill bytes may precede a marker or a stuffed zero. These move its second byte across the boundary.
    offset = stream.rindex(b"\xff", 0, boundary - 2)
    expected = subband.decode(stream, backend="cpu")
    for fill_count in (*range(boundary - offset - 2, boundary - offset + 1), 40_000):
        assert_images_equal([stream[:offset] + b"\xff" * fill_count + stream[offset:]], [expected], "cpu", 4)


@pytest.mark.parametrize("name", [*LARGE_STREAMS, "separate scans", "lossless intervals"])
def test_later_windows_of_an_opened_image(name):
    codings = {
        "separate scans": Coding(530, 510, [(2, 2), (1, 1), (1, 1)], [[1, 2], [0]]),
        "lossless intervals": Coding(520, 510, [(1, 1)], [[0]], 16, predictor=4, restart_interval=50),
    }
    stream = LARGE_STREAMS.get(name) or write_jpeg(codings[name], 0)
    random, images = np.random.default_rng(1), {}
    with subband.open(stream, backend="cpu") as file:
        for _ in range(25):
            reduce = int(random.integers(subband.info(stream).levels + 1))
            if reduce not in images:
                images[reduce] = decode_with_libjpeg(stream, reduce)
            region, crop = draw_region(random, stream, images[reduce], reduce)
            np.testing.assert_array_equal(np.atleast_3d(file.read(region, reduce)), crop, strict=True)


def test_later_windows_decode_from_the_remembered_index():
    stream = LARGE_STREAMS["4:2:0"]
    source, expected = np.frombuffer(stream, np.uint8).copy(), decode_with_libjpeg(stream)
    with subband.open(source, backend="cpu") as file:
        file.read((0, 0, 8, 8))
        # A decoder that started from the top would now find invalid codes.
        source[2000:2040] = list(b"\xff\0" * 20)
        np.testing.assert_array_equal(file.read((600, 700, 50, 50)), expected[700:750, 600:650])
    with pytest.raises(subband.InvalidDataError):
        subband.decode(source, (600, 700, 50, 50), backend="cpu")


def test_every_window_of_a_corrupt_opened_image_is_an_error():
    stream = LARGE_STREAMS["4:2:0"]
    with subband.open(stream[:-3000], backend="cpu") as file:
        with pytest.warns(subband.DecodeWarning, match="partial"):
            file.read((0, 0, 8, 8), partial=True)
        for _ in range(2):
            with pytest.raises(subband.TruncatedError):
                file.read((0, 0, 8, 8))


def test_stream_that_never_synchronizes(backend):
    """Every block takes 7 bits, and any 7 bits are a valid block, so six of seven wrong guesses stay wrong."""
    side = 1600
    header = encode_jpeg(np.zeros((side, side), np.uint8))
    header = header[: header.index(b"\xff\xda")]
    # The DC code 0 has 5 extra bits, and the AC code 0 is EOB. With zeros at most bit positions, no code is invalid.
    header += b"".join(b"\xff\xc4\0\x14" + bytes([name, 1, *[0] * 15, symbol]) for name, symbol in ((0, 5), (16, 0)))
    bits = ["0000000"] * (side // 8) ** 2
    bits[-100::7] = ["0110110"] * len(bits[-100::7])
    stream = header + b"\xff\xda\0\x08\1\1\0\0\x3f\0" + int("".join(bits), 2).to_bytes(len(bits) * 7 // 8, "big") + EOI
    # The DC coefficients wrap, which libjpeg-turbo's IDCT handles alike on all processors only at reduce=3.
    for threads in 1, 4:
        assert_images_equal([subband.Item(stream, reduce=3)], [decode_with_libjpeg(stream, 3)], backend, threads)


@pytest.mark.parametrize("name", LARGE_STREAMS)
def test_corrupt_large_streams_agree_between_threads_and_backends(backend, name):
    random = np.random.default_rng(2)
    for _ in range(4):
        stream = corrupt_scan(random, LARGE_STREAMS[name])
        for item in subband.Item(stream), subband.Item(stream, partial=True):
            [(expected, expected_warnings)] = decode_items([item], "cpu", 1)
            [(result, warnings)] = decode_items([item], backend, 4)
            assert warnings == expected_warnings
            if isinstance(expected, np.ndarray):
                np.testing.assert_array_equal(result, expected)
            else:
                assert (result.code, result.message) == (expected.code, expected.message)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="libjpeg-turbo overflows differently on each processor")
@pytest.mark.parametrize("is_lossless", [False, True])
def test_corrupt_streams_are_rejected_or_equal_libjpeg_turbo(backend, is_lossless):
    random, streams = np.random.default_rng(3), []
    while len(streams) < 400:
        coding = make_random_coding(random, is_lossless, 40)
        # The 12-bit IDCT of libjpeg-turbo has 64-bit sums, so it overflows at other values.
        coding.precision = coding.precision if is_lossless else 8
        stream = write_jpeg(coding, random)
        streams += [corrupt_scan(random, stream) for _ in range(10) if len(stream) > stream.index(b"\xff\xda") + 12]
    results = decode_items(streams, backend)
    partial_results = decode_items([subband.Item(stream, partial=True) for stream in streams], backend)
    accepted_count = 0
    for stream, (result, warnings), (partial, partial_warnings) in zip(streams, results, partial_results, strict=True):
        if isinstance(result, np.ndarray):
            np.testing.assert_array_equal(partial, result)
            if not warnings:
                np.testing.assert_array_equal(result, decode_with_libjpeg(stream))
                accepted_count += 1
        else:
            assert result.code in ("invalid_data", "truncated")
            assert not isinstance(partial, np.ndarray) or "partial" in partial_warnings[0]
    assert 10 < accepted_count < 200


def test_coefficient_past_the_block_is_an_error(backend):
    header = encode_jpeg(np.zeros((8, 8), np.uint8))
    header = header[: header.index(b"\xff\xda") + 10]
    # In the tables of T.81 K.3: a zero DC difference, three ZRL, and a coefficient after 14 or 15 more zeros.
    valid, invalid = ("00" + "11111111001" * 3 + code + "1" for code in ("1111111111101011", "1111111111110101"))
    streams = [
        header + int(bits + "1111", 2).to_bytes(7, "big").replace(b"\xff", b"\xff\0") + EOI for bits in (valid, invalid)
    ]
    (image, _), (error, _) = decode_items(streams, backend)
    np.testing.assert_array_equal(image, decode_with_libjpeg(streams[0]))
    assert error.code == "invalid_data" and "passes the last coefficient" in error.message


@pytest.mark.parametrize("is_lossless", [False, True])
def test_partial_resumes_after_a_lost_restart_interval(backend, is_lossless):
    width, interval_height = 40, 2 if is_lossless else 8
    coding = Coding(width, 6 * interval_height, [(1, 1)], [[0]], 8, 4 * is_lossless, 0, 2 if is_lossless else 5)
    stream = write_jpeg(coding, 0)
    start = stream.index(b"\xff\xda")
    corrupt = stream[: stream.index(b"\xff\xd1", start)] + stream[stream.index(b"\xff\xd2", start) :]
    with pytest.raises(subband.InvalidDataError, match="0xD2 is not the expected restart marker"):
        subband.decode(corrupt, backend=backend)
    with pytest.warns(subband.DecodeWarning, match="partial"):
        image = subband.decode(corrupt, partial=True, backend=backend)
    expected = decode_with_libjpeg(stream)[..., 0]
    expected[2 * interval_height : 3 * interval_height] = 128
    np.testing.assert_array_equal(image, expected)


def test_partial_fills_components_without_a_scan(backend):
    stream = write_jpeg(Coding(40, 24, [(2, 2), (1, 1), (1, 1)], [[0], [1, 2]]), 0)
    truncated = stream[: stream.rindex(b"\xff\xda") + 3]
    with pytest.raises(subband.TruncatedError):
        subband.decode(truncated, backend=backend)
    with pytest.warns(subband.DecodeWarning, match="partial"):
        image = subband.decode(truncated, partial=True, backend=backend)
    luma = imagecodecs.jpeg8_decode(stream, outcolorspace="GRAYSCALE")
    np.testing.assert_array_equal(image, np.dstack([luma] * 3))


def test_lossless_stream_with_padding_or_stray_bytes(backend):
    image = make_image(30, 40, 1, np.uint16, bits=12)
    stream = imagecodecs.jpeg8_encode(image, lossless=True, bitspersample=12)
    np.testing.assert_array_equal(subband.decode(stream[:-2] + b"\0" + EOI + b"\0", backend=backend), image)
    with pytest.warns(subband.DecodeWarning, match="stray bytes"):
        np.testing.assert_array_equal(subband.decode(stream[:-2] + b"\xff\0" * 20 + EOI, backend=backend), image)
