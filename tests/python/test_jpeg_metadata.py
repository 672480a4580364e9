"""Every byte of a JPEG that is not coding data can be recovered from its JPH copy (docs/transcoding.md)."""

import io
import struct
import uuid

import imagecodecs
import numpy as np
import pytest
from jpylyzer import jpylyzer
from PIL import Image, ImageCms

import subband
from jpegs import encode_jpeg, make_segment
from samples import SRGB, encode_classic, make_box, make_image, make_jp2
from subband import _core

SOURCE_BYTES_ID = uuid.UUID("3d375a3c-ebe4-4f6f-b093-b20caa0b06a5").bytes
EXIF_ID = b"JpgTiffExif->JP2"
XMP_ID = uuid.UUID("be7acfcb-97a9-42e8-9c71-999491e3afac").bytes
IPTC_ID = uuid.UUID("33c7a4d2-b81d-4723-a0ba-f1a3e097ad38").bytes
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
IDENTIFIERS = [
    (0xE1, b"Exif\0\0"),
    (0xE1, b"http://ns.adobe.com/xap/1.0/\0"),
    (0xE1, b"http://ns.adobe.com/xmp/extension/\0"),
    (0xE2, b"ICC_PROFILE\0"),
    (0xE2, b"MPF\0"),
    (0xED, b"Photoshop 3.0\0"),
    (0xFE, b""),
    *((marker, b"private") for marker in range(0xE0, 0xF0)),
]


def read_boxes(data):
    while data:
        length, box_type = struct.unpack_from(">I4s", data)
        yield box_type, data[8 : length or len(data)]
        data = data[length or len(data) :]


def join_uuid_boxes(file, identifier):
    boxes = read_boxes(bytes(file))
    return b"".join(contents[16:] for box_type, contents in boxes if box_type + contents[:16] == b"uuid" + identifier)


def recover_records(file):
    """Return (offset, bytes) pairs."""
    contents = [b"", join_uuid_boxes(file, EXIF_ID), join_uuid_boxes(file, XMP_ID), subband.info(file).icc or b""]
    payloads, records, source = (
        [io.BytesIO(data) for data in contents],
        [],
        io.BytesIO(join_uuid_boxes(file, SOURCE_BYTES_ID)),
    )
    while header := source.read(15):
        offset, size, payload_box, payload_size = struct.unpack(">QIBH", header)
        records.append((offset, source.read(size) + payloads[payload_box].read(payload_size)))
    return records


def make_random_jpeg(seed):
    """Return a stream, and the (offset, bytes) of each segment and range that was added to its coding data."""
    random = np.random.default_rng(seed)
    options = [{}, {"progressive": True}, {"restart_marker_rows": 1}][seed % 3]
    complete = encode_jpeg(make_image(40, 56, seed=seed), subsampling=2, **options)
    plain = complete[:2] + complete[complete.index(b"\xff\xdb") :]
    stream, records, copied = bytearray(), [], 0

    def add_record(data):
        records.append((len(stream), data))
        stream.extend(data)

    def make_stray_bytes():
        return b"stray" + random.integers(1, 255, random.integers(16, 99), np.uint8).tobytes()

    codes = (0xDB, 0xC4, 0xDA, 0xD1, 0xD9)
    for offset in [i for i in range(len(plain) - 1) if plain[i] == 0xFF and plain[i + 1] in codes]:
        stream.extend(plain[copied:offset])
        copied, code = offset, plain[offset + 1]
        if code == 0xD9 and seed % 4 == 3:
            add_record(make_stray_bytes() + b"\xff\x55" + random.bytes(300))
            return bytes(stream), records
        # Stray bytes after a first progressive scan often parse as blocks, and are then rejected.
        if seed % 2 and (code == 0xD9 or "progressive" not in options) and random.random() < 0.6:
            add_record(make_stray_bytes())
        for _ in range(0 if code == 0xD1 else random.integers(3)):
            marker, identifier = IDENTIFIERS[random.integers(len(IDENTIFIERS))]
            add_record(make_segment(marker, identifier + random.bytes(random.choice([0, 1, 9, 300, 65_000]))))
    stream.extend(plain[copied:])
    if random.random() < 0.7:
        add_record(complete + random.bytes(random.integers(100_000)))
    return bytes(stream), records


def test_random_segments_are_recovered_in_order(backend):
    streams, expected = zip(*map(make_random_jpeg, range(48)), strict=True)
    encoder = subband.Encoder(backend)
    batch = encoder.transcode_batch(streams, verify=True)
    assert not batch.errors
    assert [recover_records(copy) for copy in batch] == list(expected)
    for options in {}, {"quality": 50}, {"coder": "classic"}:
        assert [recover_records(copy) for copy in encoder.transcode_batch(list(batch), **options)] == list(expected)


def test_segments_of_a_tiled_or_lossy_copy_are_recovered():
    stream = encode_jpeg(make_image(24, 1100), comment=b"comment")
    irregular = stream[:-2] + bytes(range(1, 41)) + stream[-2:] + b"trailer"
    for quality in None, 50:
        records = recover_records(subband.Encoder().transcode_batch([irregular], quality=quality)[0])
        assert [data for _, data in records[1:]] == [make_segment(0xFE, b"comment"), bytes(range(1, 41)), b"trailer"]


def test_customary_boxes_hold_exif_xmp_iptc_and_icc(tmp_path):
    exif, xmp, iptc = Image.Exif(), b"<x:xmpmeta xmlns:x='adobe:ns:meta/'/>", b"\x1c\2\x78\0\4text"
    exif[0x10F] = "manufacturer"
    profile = PROFILE + bytes(range(256)) * 300
    resources = b"8BIM\3\xed\3abc\0\0\0\1x\0" + b"8BIM\4\4\0\0" + struct.pack(">I", len(iptc)) + iptc
    photoshop = b"".join(make_segment(0xED, b"Photoshop 3.0\0" + part) for part in (resources[:-4], resources[-4:]))
    photoshop += make_segment(0xE1, b"Exif\0\0")
    stream = encode_jpeg(
        make_image(), keep_rgb=True, exif=exif, xmp=xmp, icc_profile=profile, extra=photoshop, comment=b"text"
    )
    copy = bytes(subband.transcode(stream + b"trailer"))
    contents = [join_uuid_boxes(copy, identifier) for identifier in (EXIF_ID, XMP_ID, IPTC_ID)]
    assert (*contents, subband.info(copy).icc) == (exif.tobytes()[6:], xmp, iptc, profile)
    assert [copy.count(data) for data in (b"manufacturer", xmp, PROFILE)] == [1, 1, 1]
    recovered = b"".join(data for _, data in recover_records(copy))
    assert recovered == stream[2 : stream.index(b"\xff\xdb\0\x43")] + b"trailer"
    np.testing.assert_array_equal(imagecodecs.jpeg2k_decode(copy), subband.decode(stream))
    (tmp_path / "copy.jph").write_bytes(copy)
    assert jpylyzer.checkOneFile(str(tmp_path / "copy.jph"), "jph").findtext("isValid") == "True"


@pytest.mark.parametrize("size", range(1, 8))
def test_a_few_stray_bytes_after_a_scan_are_preserved(backend, size):
    stream, stray = encode_jpeg(make_image()), b"\xa7stray!"[:size]
    source, encoder = stream[:-2] + stray + stream[-2:], subband.Encoder(backend)
    batch = encoder.transcode_batch([source, stream], verify=True)
    assert f"{size} stray bytes" in batch.reports[0].notes[-1] and not batch.reports[0].lost
    (box,) = (data for identifier, data in subband.info(batch[0]).uuids if identifier.bytes == SOURCE_BYTES_ID)
    assert box.endswith(stray)
    assert encoder.verify_copy(source, batch[1], verify=True).lost


def test_verification_finds_a_changed_or_missing_record():
    stream = encode_jpeg(make_image(), comment=b"comment", xmp=b"<xmp/>")
    source = stream[:-2] + b"stray bytes " * 3 + stream[-2:] + b"trailer"
    encoder = subband.Encoder("cpu")
    copy = bytes(encoder.transcode_batch([source])[0])
    assert not encoder.verify_copy(source, copy, verify=True).lost
    for data in b"comment", b"<xmp/>", b"stray bytes", b"trailer", SOURCE_BYTES_ID:
        assert encoder.verify_copy(source, copy.replace(data, data[::-1], 1), verify=True).lost
    without_stray_bytes = encoder.transcode_batch([source.replace(b"stray bytes " * 3, bytes(36))])[0]
    assert encoder.verify_copy(source, without_stray_bytes, verify=True).lost


def test_rejects_trailer_over_metadata_limit():
    batch = subband.Encoder().transcode_batch(
        [encode_jpeg(make_image()) + b"video" * 1000], limits={"metadata_bytes": 5000}
    )
    assert [(error.code, "metadata_bytes" in error.message) for error in batch.errors] == [("limit_exceeded", True)]


def test_trailing_data_of_jpeg_2000_is_kept_once():
    for source in encode_classic(make_image()), make_jp2(make_image(), SRGB):
        copy = subband.Encoder().transcode_batch([source + b"trailing data"])[0]
        for file in copy, subband.transcode(copy):
            assert recover_records(file) == [(len(source), b"trailing data")]


def test_metadata_of_embedded_streams_is_named():
    stream = encode_jpeg(make_image())
    lossless, jpeg_ls = imagecodecs.jpeg8_encode(make_image(), lossless=True), imagecodecs.jpegls_encode(make_image())
    for plain in (
        stream,
        stream + bytes(3),
        lossless,
        encode_classic(make_image()),
        make_jp2(make_image(), SRGB) + b"\0",
        b"",
        b"junk",
    ):
        assert _core.find_stream_metadata(plain) == []
    for source in stream, lossless:
        with_metadata = (
            source[:2] + make_segment(0xFE, b"text") * 2 + make_segment(0xE9, b"private") + source[2:] + b"end"
        )
        assert _core.find_stream_metadata(with_metadata) == ["comments", "private segments", "trailing data"]
    assert _core.find_stream_metadata(jpeg_ls) == []
    assert _core.find_stream_metadata(jpeg_ls + b"end") == ["trailing data"]
    assert _core.find_stream_metadata(stream[:-2] + b"stray" * 9 + stream[-2:], parse_scans=True) == ["stray bytes"]
    assert _core.find_stream_metadata(make_jp2(make_image(), PROFILE)) == ["an ICC profile"]
    assert _core.find_stream_metadata(make_jp2(make_image(), SRGB, boxes=make_box(b"priv", b"data"))) == [
        "metadata boxes"
    ]
    assert _core.find_stream_metadata(encode_classic(make_image()) + b"end") == ["trailing data"]
