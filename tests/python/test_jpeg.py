"""Tests of JPEG decoding against the libjpeg-turbo in Pillow."""

import platform
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

import subband
from jpegs import (
    SAMPLING_FACTORS,
    decode_with_pillow,
    encode_jpeg,
    make_assorted_jpegs,
    make_random_jpeg,
    make_segment,
    split_tables,
    upsample_plane,
)
from samples import encode_ht, make_image


def decode_all(items, backend, **options):
    batch = subband.Decoder(backend=backend).decode_batch(items, **options)
    assert not batch.errors and not batch.group_errors
    images = {index: image for group in batch.groups for index, image in zip(group.indices, group.tensor, strict=True)}
    return [images[index] for index in range(len(items))]


@pytest.mark.parametrize("reduce", [0, 1, 2, 3])
def test_every_kind_of_stream_equals_libjpeg_turbo(backend, reduce):
    streams = make_assorted_jpegs(reduce) + make_assorted_jpegs(reduce + 4)
    images = decode_all([subband.Item(stream, reduce=reduce) for stream in streams], backend)
    for stream, image in zip(streams, images, strict=True):
        np.testing.assert_array_equal(image, np.atleast_3d(decode_with_pillow(stream, reduce)), strict=True)


def test_region_equals_crop_of_full_image(backend):
    random, items, crops = np.random.default_rng(1), [], []
    for stream in make_assorted_jpegs(8):
        reduce = int(random.integers(0, 4))
        full = np.atleast_3d(decode_with_pillow(stream, reduce))
        (y, bottom), (x, right) = (np.sort(random.choice(side + 1, 2, replace=False)) for side in full.shape[:2])
        header = subband.info(stream)
        size = min(right << reduce, header.width) - (x << reduce), min(bottom << reduce, header.height) - (y << reduce)
        items.append(subband.Item(stream, (x << reduce, y << reduce, *size), reduce))
        crops.append(full[y:bottom, x:right])
    for image, crop in zip(decode_all(items, backend, layout="nchw"), crops, strict=True):
        np.testing.assert_array_equal(image, crop.transpose(2, 0, 1), strict=True)


@pytest.mark.parametrize("reduce", [0, 1, 2, 3])
def test_single_row_regions_match_at_every_offset(reduce):
    noise = np.random.default_rng(3).integers(0, 256, (139, 24, 3), np.uint8)
    streams = [encode_jpeg(noise, subsampling=kind) for kind in range(3)] + [encode_jpeg(noise[..., 0], subsampling=2)]
    streams += [
        make_random_jpeg(24, 139, factors, counts=[0, 3]) for factors in [*SAMPLING_FACTORS, [(2, 4), (1, 2), (1, 2)]]
    ]
    for stream in streams:
        full = np.atleast_3d(decode_with_pillow(stream, reduce))
        items = [subband.Item(stream, (0, y << reduce, 24, 1), reduce) for y in range(len(full))]
        np.testing.assert_array_equal(np.concatenate(decode_all(items, "cpu")), full)


@pytest.mark.parametrize("width", [1, 3, 4, 5, 8])
def test_narrow_images_and_regions_equal_libjpeg_turbo(width):
    noise = np.random.default_rng(width).integers(0, 256, (1100, width, 3), np.uint8)
    streams = [encode_jpeg(noise, progressive=True), encode_jpeg(noise[..., 0])]
    streams += [make_random_jpeg(width, 75, factors, counts=[0, 3]) for factors in SAMPLING_FACTORS]
    for stream in streams:
        expected = np.atleast_3d(decode_with_pillow(stream))
        np.testing.assert_array_equal(decode_all([stream], "cpu")[0], expected)
        item = subband.Item(stream, (width // 2, 5, width - width // 2, 66))
        region = decode_all([item], "cpu", layout="nchw", dtype="float32")[0]
        np.testing.assert_array_equal(region, expected[5:71, width // 2 :].transpose(2, 0, 1))


@pytest.mark.parametrize("restart_marker_rows", [0, 3])
def test_consecutive_long_codes_equal_libjpeg_turbo(restart_marker_rows):
    stripes = np.random.default_rng(5).integers(0, 256, (1, 300, 3), np.uint8).repeat(200, axis=0)
    stream = encode_jpeg(stripes, quality=100, restart_marker_rows=restart_marker_rows)
    np.testing.assert_array_equal(subband.decode(stream, backend="cpu"), decode_with_pillow(stream))
    with pytest.raises(subband.TruncatedError):
        subband.decode(stream[:-300], backend="cpu")


def test_detects_corruption_in_skipped_rows(backend):
    stream = encode_jpeg(make_image(1200, 16))
    for offset, error_type, reason in (
        (len(stream) // 4, subband.InvalidDataError, "passes the last coefficient"),
        (len(stream) * 3 // 4, subband.TruncatedError, "precedes the last MCU"),
    ):
        with pytest.raises(error_type, match=f"near byte .*{reason}"):
            subband.decode(stream[:offset] + stream[offset + 500 :], (0, 600, 8, 8), backend=backend)


def test_upsampled_planes_equal_libjpeg_turbo(backend):
    for stream in make_assorted_jpegs(9):
        header = subband.info(stream)
        stored = np.atleast_3d(decode_with_pillow(stream, mode="YCbCr" if header.color == "ycbcr" else None))
        np.testing.assert_array_equal(np.atleast_3d(subband.decode(stream, color="stored", backend=backend)), stored)
        for c, plane in enumerate(subband.decode_planes(stream, backend=backend)):
            steps = header.components[c].subsampling
            assert plane.shape == (-(-header.height // steps[1]), -(-header.width // steps[0]))
            np.testing.assert_array_equal(upsample_plane(plane, *steps, header.height, header.width), stored[..., c])


@pytest.mark.parametrize("reduce", [1, 2, 3])
def test_decode_planes_with_region_and_reduce(backend, reduce):
    stream = encode_jpeg(make_image(75, 150), subsampling=0, keep_rgb=True)
    planes = subband.decode_planes(stream, (24, 16, 100, 59), reduce, backend=backend)
    expected = decode_with_pillow(stream, reduce)[16 >> reduce :, 24 >> reduce : -(-124 >> reduce)]
    np.testing.assert_array_equal(np.dstack(planes), expected, strict=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="libjpeg-turbo overflows differently on each processor")
def test_idct_overflow_matches_libjpeg_turbo(backend):
    stream = make_random_jpeg(136, 40, [(1, 1)], max_magnitude=1023, max_step=255)
    np.testing.assert_array_equal(subband.decode_planes(stream, backend=backend)[0], decode_with_pillow(stream))


@pytest.mark.parametrize("step", [2, 12, 255])
def test_runs_of_flat_blocks_equal_libjpeg_turbo(backend, step):
    if step > 2 and platform.machine() != "x86_64":
        pytest.skip("libjpeg-turbo overflows differently on this architecture")
    stream = make_random_jpeg(300, 64, [(1, 1)], max_magnitude=60, max_step=step, counts=[0] * 40 + [1, 63])
    np.testing.assert_array_equal(subband.decode_planes(stream, backend=backend)[0], decode_with_pillow(stream))


def test_mixed_batch_with_jpeg_reports_route(backend, copy_to_host):
    image = make_image(32, 48)
    batch = subband.Decoder(device=backend, backend=backend).decode_batch([encode_ht(image), encode_jpeg(image)])
    np.testing.assert_array_equal(copy_to_host(batch.tensor), [image, decode_with_pillow(encode_jpeg(image))])
    assert batch.route == ("cpu", backend, backend, backend)


def test_abbreviated_stream_uses_external_tables_and_color(backend, run_cli, tmp_path):
    full = encode_jpeg(make_image(), subsampling=0, optimize=True)
    stream, tables = split_tables(full)
    np.testing.assert_array_equal(subband.decode(stream, tables=tables, backend=backend), decode_with_pillow(full))
    as_rgb = subband.decode(stream, tables=tables, color="rgb", backend=backend)
    np.testing.assert_array_equal(as_rgb, decode_with_pillow(full, mode="YCbCr"))
    with pytest.raises(subband.InvalidDataError, match="`tables`"):
        subband.decode(stream, backend=backend)
    for invalid_tables in (full, b"tables", "tables"):
        with pytest.raises(subband.InvalidArgumentError, match="tables"):
            subband.decode(stream, tables=invalid_tables, backend=backend)
    (tmp_path / "tile.JPG").write_bytes(stream)
    (tmp_path / "tables").write_bytes(tables)
    run_cli("decode", "tile.JPG", "-o", "tile.npy", "--tables", "tables", "--backend", backend)
    np.testing.assert_array_equal(np.load(tmp_path / "tile.npy"), decode_with_pillow(full))


def test_reads_the_orientation_after_exif_segments_that_overstate_their_entry_count():
    exif = Image.Exif()
    exif[0x112] = 6
    stream = encode_jpeg(make_image(8, 8), exif=exif)
    empty_directory = b"\xff\xe1\x00\x12Exif\0\0MM\0*\0\0\0\x08\xff\xff"
    assert subband.info(stream[:2] + empty_directory * 20_000 + stream[2:]).orientation == 6


def test_info_and_open(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + bytes(range(256)) * 300
    stream = encode_jpeg(make_image(33, 51), subsampling=1, icc_profile=profile, exif=exif, dpi=(254, 127))
    (tmp_path / "photo").write_bytes(stream)
    header = subband.info(tmp_path / "photo")
    assert (header.format, header.shape, header.color, header.levels) == ("jpeg", (33, 51, 3), "ycbcr", 3)
    assert (header.icc, header.orientation) == (profile, 6)
    assert header.display_resolution == pytest.approx((10000, 5000))
    with subband.open(tmp_path / "photo") as file:
        np.testing.assert_array_equal(file.read((8, 4, 20, 20), 1), decode_with_pillow(stream, 1)[2:12, 4:14])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_every_truncation_is_an_error_for_any_region(backend, options):
    stream = encode_jpeg(make_image(20, 20), **options)
    prefixes = [subband.Item(stream[:size], (0, 0, 1, 1)) for size in range(2, len(stream) - 2)]
    batch = subband.Decoder(backend=backend).decode_batch([*prefixes, stream])
    assert [error.code for error in batch.errors] == ["truncated"] * len(prefixes)
    np.testing.assert_array_equal(batch.groups[0].tensor[0], decode_with_pillow(stream))


def test_partial_returns_rows_before_truncation(backend):
    stream = encode_jpeg(make_image(64, 32, 1), quality=95)
    with pytest.warns(subband.DecodeWarning, match="is truncated at byte"):
        image = subband.decode(stream[: len(stream) * 2 // 3], partial=True, backend=backend)
    np.testing.assert_array_equal(image[:16], decode_with_pillow(stream)[:16])
    assert (image[-8:] == 128).all()


def test_partial_returns_scans_before_truncated_header(backend):
    stream = encode_jpeg(make_image(24, 24), progressive=True)
    start = stream.index(b"\xff\xc4", stream.index(b"\xff\xda"))
    with pytest.warns(subband.DecodeWarning, match="ends before its scans"):
        expected = subband.decode(stream[:start] + stream[-2:], backend=backend)
    for size in range(start, stream.index(b"\xff\xda", start) + 9):
        with pytest.warns(subband.DecodeWarning, match=f"is truncated at byte {size}"):
            np.testing.assert_array_equal(subband.decode(stream[:size], partial=True, backend=backend), expected)


def test_partial_returns_rows_before_unknown_marker(backend):
    stream = encode_jpeg(make_image(64, 32, 1), quality=95)
    corrupt = stream[:-200] + b"\xff\x55" + stream[-198:]
    with pytest.warns(subband.DecodeWarning, match="near byte"):
        image = subband.decode(corrupt, partial=True, backend=backend)
    np.testing.assert_array_equal(image[:16], decode_with_pillow(stream)[:16])


def test_ignores_jpegmem_environment_variable(monkeypatch):
    stream = encode_jpeg(make_image(400, 400), progressive=True)
    expected = decode_with_pillow(stream)
    monkeypatch.setenv("JPEGMEM", "1")
    np.testing.assert_array_equal(subband.decode(stream, backend="cpu"), expected)


def test_irregular_streams_decode(backend):
    stream = encode_jpeg(make_image())
    for irregular in (stream + b"\0junk", stream[:-2] + bytes(40) + stream[-2:], stream[:20] + b"\0\0" + stream[20:]):
        np.testing.assert_array_equal(subband.decode(irregular, backend=backend), decode_with_pillow(stream))
    with pytest.warns(subband.DecodeWarning, match="no end marker"):
        np.testing.assert_array_equal(subband.decode(stream[:-2], backend=backend), decode_with_pillow(stream))


def test_libjpeg_corruption_warnings_are_errors(backend):
    stream = encode_jpeg(make_image(64, 64), restart_marker_rows=1)
    for corrupt in (
        stream.replace(b"\xff\xd1", b"\xff\xd4"),
        stream[:-60] + stream[-2:],
        stream[:-2] + stream[stream.index(b"\xff\xd1") + 2 : stream.index(b"\xff\xd2")] + stream[-2:],
    ):
        with pytest.raises((subband.InvalidDataError, subband.TruncatedError), match="near byte"):
            subband.decode(corrupt, backend=backend)


def test_invalid_huffman_code_is_an_error_anywhere_in_scan(backend):
    stream = encode_jpeg(make_image(256, 256))
    for offset in range(len(stream) // 4, len(stream) - 20, len(stream) // 8):
        with pytest.raises(subband.InvalidDataError, match="bad Huffman code"):
            subband.decode(stream[:offset] + b"\0" + b"\xff\0" * 6 + stream[offset + 13 :], backend=backend)


def test_accepts_zero_padding_of_any_length_after_scan():
    stream = encode_jpeg(make_image(64, 64))
    expected = subband.decode(stream)
    for zeros in range(600):
        np.testing.assert_array_equal(subband.decode(stream[:-2] + bytes(zeros) + stream[-2:]), expected)


def test_backends_agree_on_corrupt_streams(backend):
    random, streams = np.random.default_rng(2), []
    for stream in make_assorted_jpegs(10) * 4:
        streams.append(bytearray(stream))
        streams[-1][random.integers(len(stream) // 2, len(stream))] = random.integers(256)
    limits = {"output_bytes": 2**24}
    actual, cpu = (
        subband.Decoder(backend=backend_name, limits=limits).decode_batch(streams) for backend_name in (backend, "cpu")
    )
    assert actual.errors and actual.groups
    assert [(error.index, error.code) for error in actual.errors] == [(error.index, error.code) for error in cpu.errors]
    for group, expected in zip(actual.groups, cpu.groups, strict=True):
        np.testing.assert_array_equal(group.tensor, expected.tensor)


def test_unsupported_jpeg_variants_are_rejected_by_name():
    frame = struct.pack(">BHHB", 8, 8, 8, 3) + bytes([1, 0x31, 0, 2, 0x21, 0, 3, 0x11, 0])
    lossless = imagecodecs.jpeg8_encode(make_image(), lossless=True)
    deep = imagecodecs.jpeg8_encode(make_image(channels=1, dtype=np.uint16, bits=12), bitspersample=12)
    for name, stream in {
        "lossless JPEG with arithmetic coding": lossless.replace(b"\xff\xc3", b"\xff\xcb", 1),
        "12-bit JPEG with progressive": deep.replace(b"\xff\xc1", b"\xff\xc2", 1),
        "hierarchical": deep.replace(b"\xff\xc1", b"\xff\xc5", 1),
        "fractional": b"\xff\xd8" + make_segment(0xC0, frame),
    }.items():
        with pytest.raises(subband.UnsupportedError, match=name):
            subband.decode(stream)


@pytest.mark.parametrize("channel_count", [2, 4])
def test_bands_decode_and_transcode_as_stored(backend, channel_count):
    stream = imagecodecs.jpeg8_encode(make_image(37, 53, channel_count), colorspace=0, outcolorspace=0)
    expected = imagecodecs.jpeg8_decode(stream)
    assert expected.shape == (37, 53, channel_count)
    items = [subband.Item(stream, color="stored")]
    np.testing.assert_array_equal(subband.decode(stream, backend=backend), expected, strict=True)
    np.testing.assert_array_equal(decode_all(items, backend)[0], expected, strict=True)
    np.testing.assert_array_equal(decode_all(items, backend, layout="nchw")[0], expected.transpose(2, 0, 1))
    mean = list(range(channel_count))
    np.testing.assert_array_equal(
        decode_all(items, backend, dtype="float32", mean=mean)[0], expected - np.float32(mean)
    )
    region = subband.decode(stream, (20, 9, 30, 17), color="stored", backend=backend)
    np.testing.assert_array_equal(region, expected[9:26, 20:50])
    copy = subband.Encoder(backend).transcode_batch(items, verify=True)[0]
    np.testing.assert_array_equal(subband.decode(copy), expected)


def test_adobe_cmyk_is_never_converted_to_rgb_or_transcoded():
    image = make_image(channels=4)
    cmyk, ycck = (imagecodecs.jpeg8_encode(image, colorspace="CMYK", outcolorspace=name) for name in ("CMYK", "YCCK"))
    with pytest.raises(subband.UnsupportedError, match="YCCK"):
        subband.decode(ycck, color="rgb")
    with pytest.raises(subband.UnsupportedError, match="CMYK"):
        subband.transcode(cmyk, color="stored")
    with pytest.raises(subband.UnsupportedError, match="CMYK"):
        subband.transcode(ycck, format="j2k")


def test_rejects_huge_image_in_small_file():
    stream = make_random_jpeg(8, 8, [(1, 1)]).replace(b"\x08\0\x08\0\x08\x01", b"\x08\xff\0\xff\0\x01")
    with pytest.raises(subband.TruncatedError, match="its size needs"):
        subband.decode(stream, (0, 0, 8, 8))


def test_rejects_more_than_500_scans(backend):
    stream = encode_jpeg(make_image(8, 8, 1), progressive=True)
    # With this table, a zero bit encodes EOB.
    table, scan = make_segment(0xC4, [0x10, 1, *[0] * 15, 0]), make_segment(0xDA, [1, 1, 0, 1, 63, 0]) + b"\x7f"
    assert subband.decode(stream[:-2] + table + scan * 9 + stream[-2:], backend=backend).shape == (8, 8)
    with pytest.raises(subband.LimitExceededError, match="500 scans"):
        subband.decode(stream[:-2] + table + scan * 500 + stream[-2:], backend=backend)


def test_icc_profile_with_missing_chunk_is_ignored():
    stream = encode_jpeg(make_image(), icc_profile=bytes(70_000))
    assert subband.info(stream).icc == bytes(70_000)
    assert not subband.info(stream.replace(b"ICC_PROFILE\0\2", b"ICC_PROFILX\0\2")).icc


@pytest.mark.parametrize("seed", range(4))
def test_stray_bytes_between_progressive_scans(backend, seed):
    stream, random = encode_jpeg(make_image(70, 90, seed=seed), progressive=True), np.random.default_rng(seed)
    first_scan = stream.index(b"\xff\xda")
    offsets = [offset for offset in range(first_scan, len(stream)) if stream[offset : offset + 2] == b"\xff\xc4"]
    # After the first scan, which holds DC coefficients, 8 bytes or more may be indistinguishable from further MCUs.
    items = [
        stream[:offset] + random.integers(1, 255, size, np.uint8).tobytes() + stream[offset:]
        for offset in offsets
        for size in range(1, 8 if offset == offsets[0] else 40)
    ]
    assert len(offsets) == 8
    expected = decode_with_pillow(stream)
    for image in decode_all(items, backend):
        np.testing.assert_array_equal(image, expected)
