"""Complete JPEG streams with stray bytes decode, and corrupt scans that end early do not."""

import io

import numpy as np
import pytest
from PIL import Image

import subband
from jpegs import SAMPLING_FACTORS, decode_with_pillow, encode_jpeg, make_random_jpeg, make_segment, split_tables
from samples import make_image

EOI = b"\xff\xd9"
STRAY = bytes(range(1, 41))
STREAMS = {
    "gray": encode_jpeg(make_image(channels=1)),
    "4:2:0": encode_jpeg(make_image(), subsampling=2),
    "optimized": encode_jpeg(make_image(), subsampling=0, optimize=True),
    "rgb": encode_jpeg(make_image(), keep_rgb=True),
    "restart": encode_jpeg(make_image(), restart_marker_blocks=2),
    "progressive": encode_jpeg(make_image(), progressive=True),
    "progressive restart": encode_jpeg(make_image(), progressive=True, restart_marker_rows=1),
    "scan per component": make_random_jpeg(45, 37, SAMPLING_FACTORS[5]),
}


def insert_bytes(stream, offset, data):
    return stream[:offset] + data + stream[offset:]


def assert_decodes_with_warning(stream, expected, backend, message, **options):
    for partial in False, True:
        with pytest.warns(subband.DecodeWarning, match=message):
            image = subband.decode(stream, backend=backend, partial=partial, **options)
        np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize("name", STREAMS)
def test_stray_bytes_before_a_marker(backend, name):
    stream = STREAMS[name]
    offsets = [stream.index(b"\xff\xc4"), stream.rindex(b"\xff\xda"), len(stream) - 2]
    offsets += [stream.rindex(b"\xff\xd1")] if "restart" in name else []
    for offset in offsets:
        irregular = insert_bytes(stream, offset, STRAY)
        np.testing.assert_array_equal(decode_with_pillow(irregular), decode_with_pillow(stream))
        assert_decodes_with_warning(irregular, decode_with_pillow(stream), backend, f"40 stray bytes at byte {offset}")
        batch = subband.Encoder(backend).transcode_batch([irregular, stream], verify=True)
        np.testing.assert_array_equal(subband.decode(batch[0]), subband.decode(batch[1]))


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize(
    "trailer",
    [STRAY, b"\xff\x55" + STRAY, STRAY + b"\xff\xe1\x7f\xff", STRAY + b"\xff\xda\0\4ab", STREAMS["gray"]],
    ids=["no marker", "unknown marker", "truncated segment", "invalid scan header", "second image"],
)
def test_trailer_in_place_of_eoi(backend, name, trailer):
    stream = STREAMS[name]
    assert_decodes_with_warning(stream[:-2] + trailer, decode_with_pillow(stream), backend, "no end marker")


def test_stray_bytes_in_the_headers_take_precedence_over_a_missing_eoi(backend):
    stream = STREAMS["4:2:0"]
    irregular = insert_bytes(stream[:-2], stream.index(b"\xff\xc4"), STRAY)
    assert_decodes_with_warning(irregular, decode_with_pillow(stream), backend, "40 stray bytes")


def test_stray_bytes_before_every_restart_marker(backend):
    stream, random = encode_jpeg(make_image(200, 200, 1), restart_marker_blocks=2), np.random.default_rng(0)
    start = stream.index(b"\xff\xda")
    offsets = [i for i in range(start, len(stream) - 1) if stream[i] == 0xFF and 0xD0 <= stream[i + 1] <= 0xD7]
    irregular = stream
    for offset in reversed(offsets):
        irregular = insert_bytes(irregular, offset, random.integers(0, 255, 12, np.uint8).tobytes())
    assert len(offsets) > 300
    assert_decodes_with_warning(irregular, decode_with_pillow(stream), backend, "stray bytes")


def test_stray_bytes_with_external_or_default_tables(backend):
    stream, tables = split_tables(STREAMS["optimized"])
    expected = decode_with_pillow(STREAMS["optimized"])
    assert_decodes_with_warning(stream[:-2] + STRAY + EOI, expected, backend, "stray bytes", tables=tables)
    # Motion JPEG frames omit the standard Huffman tables.
    complete = STREAMS["4:2:0"]
    frame = complete[: complete.index(b"\xff\xc4")] + complete[complete.index(b"\xff\xda") : -2] + STRAY + EOI
    assert_decodes_with_warning(frame, decode_with_pillow(complete), backend, "stray bytes")


@pytest.mark.parametrize("name", STREAMS)
def test_frame_header_with_too_few_rows_is_an_error(backend, name):
    stream = bytearray(STREAMS[name])
    offset = stream.index(b"\xff\xc2" if "progressive" in name else b"\xff\xc0")
    stream[offset + 5 : offset + 7] = (16).to_bytes(2, "big")
    with pytest.raises(subband.InvalidDataError):
        subband.decode(stream, backend=backend)


# The last stream's blocks can take one zero byte each, and a few zeros are indistinguishable from padding.
@pytest.mark.parametrize("name", list(STREAMS)[:-1])
@pytest.mark.parametrize("fill", [b"\0", b" ", b"\xaa"])
def test_truncated_stream_with_constant_fill_is_an_error(name, fill):
    stream = STREAMS[name]
    sizes = range(stream.rindex(b"\xff\xda") + 20, len(stream) - 24, 7)
    items = [stream[:size] + fill * 20_000 + end for size in sizes for end in (b"", EOI)]
    assert len(subband.Decoder(backend="cpu").decode_batch(items).errors) == len(items) > 0


def test_progressive_stream_with_a_destroyed_scan_header_is_an_error():
    stream = STREAMS["progressive"]
    offsets = [i for i in range(len(stream)) if stream[i : i + 2] == b"\xff\xda"]
    items = [stream[:offset] + b"\0" + stream[offset + 1 :] for offset in offsets]
    assert len(subband.Decoder(backend="cpu").decode_batch(items).errors) == len(items) == 10


def test_comment_between_stray_bytes_and_eoi(backend):
    stream = STREAMS["4:2:0"]
    irregular = stream[:-2] + STRAY + make_segment(0xFE, b"comment") + STRAY + EOI + STRAY
    assert_decodes_with_warning(irregular, decode_with_pillow(stream), backend, "stray bytes")


@pytest.mark.parametrize("name", ["gray", "4:2:0", "optimized", "rgb"])
def test_corrupt_scans_that_end_early_are_rejected(name):
    """Inserted bytes make a scan end early. libjpeg-turbo decodes these to wrong pixels, with only a warning."""
    stream, random = STREAMS[name], np.random.default_rng(0)
    offsets = random.integers(stream.index(b"\xff\xda") + 14, len(stream) - 100, 300)
    items = [insert_bytes(stream, offset, random.integers(0, 255, 60, np.uint8).tobytes()) for offset in offsets]
    assert not np.array_equal(Image.open(io.BytesIO(items[0])), decode_with_pillow(stream))
    batch = subband.Decoder(backend="cpu").decode_batch(items)
    accepted = [warnings for group in batch.groups for warnings in group.warnings if warnings]
    # Many such scans first have a coefficient past its block, which libjpeg-turbo does not notice.
    surplus_count, overrun_count = (
        sum(reason in error.message for error in batch.errors) for reason in ("extraneous bytes", "last coefficient")
    )
    assert surplus_count >= (10 if name == "optimized" else 100) and surplus_count + overrun_count > 150
    assert len(accepted) <= 3
