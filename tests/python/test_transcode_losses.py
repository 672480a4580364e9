"""`TranscodeReport.lost`, and `Encoder.verify_copy` on existing copies."""

import struct

import numpy as np
import pytest

import subband
from jpegs import encode_jpeg, make_segment
from samples import GRAY, encode_classic, encode_ht, encode_jxr, make_box, make_image, make_jp2

IMAGE = make_image(48, 64, 1)
SOT = b"\xff\x90\x00\x0a"
ENCODER = subband.Encoder("cpu")


def transcode_one(source, backend="cpu", **options):
    batch = subband.Encoder(backend).transcode_batch([source], **options)
    assert not batch.errors
    return bytes(batch[0]), batch.reports[0]


def insert_in_main_header(stream, data):
    return stream.replace(SOT, data + SOT, 1)


def insert_in_tile_header(stream, data):
    offset = stream.index(SOT) + 6
    (length,) = struct.unpack_from(">I", stream, offset)
    length_field = struct.pack(">I", length + len(data))
    return stream[:offset] + length_field + stream[offset + 4 : offset + 6] + data + stream[offset + 6 :]


def add_jxr_tag(file, tag, value):
    """Append a directory that has one more entry, with a 4-byte inline value, and point the header at it."""
    (offset,) = struct.unpack_from("<I", file, 4)
    (count,) = struct.unpack_from("<H", file, offset)
    entries = struct.pack("<HHI4s", tag, 7, 4, value) + file[offset + 2 : offset + 2 + 12 * count]
    return file[:4] + struct.pack("<I", len(file)) + file[8:] + struct.pack("<H", count + 1) + entries + bytes(4)


@pytest.mark.parametrize("options", [{}, {"quality": 80}, {"coder": "classic"}, {"format": "j2k"}])
@pytest.mark.parametrize("encode", [encode_classic, encode_ht])
def test_comments_are_copied(backend, encode, options):
    comments = make_segment(0x64, b"\0\1main comment"), make_segment(0x64, b"\0\1tile comment")
    source = insert_in_main_header(insert_in_tile_header(encode(IMAGE), comments[1]), comments[0])
    output, report = transcode_one(source, backend, verify=True, **options)
    assert report.lost == [] and all(comment in output for comment in comments)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (encode_classic(IMAGE) + b"\0", []),
        (encode_classic(IMAGE) + b"appended", []),
        (encode_ht(IMAGE) + b"appended", []),
        (insert_in_main_header(encode_classic(IMAGE), make_segment(0x6F, b"vendor")), ["marker_segments"]),
        (insert_in_tile_header(encode_classic(IMAGE), make_segment(0x6F, b"vendor")), ["marker_segments"]),
        (insert_in_main_header(encode_ht(IMAGE), make_segment(0x6F, b"vendor")), []),
        (make_jp2(IMAGE, GRAY) + make_box(b"mine", b"after the codestream"), []),
        (make_jp2(IMAGE, GRAY, boxes=make_box(b"rreq", bytes(7))), []),
        (make_jp2(IMAGE, GRAY) + b"appended bytes", []),
        (make_jp2(IMAGE, GRAY) + b"abc", []),
        (encode_jxr(IMAGE), []),
        (encode_jxr(IMAGE) + b"appended", []),
        (add_jxr_tag(encode_jxr(IMAGE), 0x010E, b"scan") + b"appended", []),
        (add_jxr_tag(encode_jxr(IMAGE), 0x010E, b"scan")[:-4] + struct.pack("<I", 8), ["metadata"]),
        (encode_jpeg(IMAGE, dpi=(300, 300), comment=b"text") + b"appended", []),
        (encode_jpeg(make_image(16, 1100, 1), comment=b"text") + b"appended", []),
    ],
    ids=lambda value: str(value) if isinstance(value, list) else "",
)
def test_losses_are_reported_without_verify(source, expected):
    output, report = transcode_one(source)
    assert report.lost == expected == ENCODER.verify_copy(source, output).lost
    if b"appended" in source:
        assert (b"appended" in output) == (not expected)
    assert sum("the copy lacks" in note for note in report.notes) == len(expected)


def test_raw_codestream_loses_boxes():
    assert transcode_one(make_jp2(IMAGE, GRAY), format="j2k")[1].lost == []
    for source in (make_jp2(IMAGE, GRAY, boxes=make_box(b"mine", b"data")), encode_jpeg(IMAGE, comment=b"text")):
        assert transcode_one(source, format="j2k")[1].lost == ["metadata"]


def test_raw_codestream_loses_trailing_data():
    assert transcode_one(encode_classic(IMAGE) + b"\0", format="j2k")[1].lost == []
    for source in (encode_classic(IMAGE), encode_jxr(IMAGE)):
        assert transcode_one(source + b"appended", format="j2k", container_has_color=True)[1].lost == ["trailing_data"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (make_jp2(IMAGE, GRAY, boxes=make_box(b"mine", b"original")), "metadata"),
        (make_jp2(IMAGE, GRAY, header_boxes=make_box(b"mine", b"original")), "metadata"),
        (encode_jpeg(IMAGE, comment=b"original"), "metadata"),
        (insert_in_tile_header(encode_classic(IMAGE), make_segment(0x64, b"\0\1original")), "marker_segments"),
        (make_jp2(IMAGE, GRAY) + b"original", "trailing_data"),
        (add_jxr_tag(encode_jxr(IMAGE), 0x010E, b"scan") + b"original", "metadata"),
    ],
    ids=["box", "header_box", "jpeg_comment", "tile_comment", "trailer", "jxr_tags"],
)
def test_verify_copy_finds_altered_metadata(source, expected):
    output, _ = transcode_one(source)
    assert ENCODER.verify_copy(source, output.replace(b"original", b"tampered")).lost == [expected]


@pytest.mark.parametrize(
    "options", [{}, {"quality": 80}, {"format": "j2k", "container_has_color": True}, {"coder": "classic"}]
)
@pytest.mark.parametrize("encode", [encode_classic, encode_ht, encode_jpeg, encode_jxr])
def test_verify_copy_accepts_only_a_complete_copy_of_the_source(tmp_path, encode, options):
    source = encode(IMAGE)
    output, expected = transcode_one(source, verify=True, **options)
    (tmp_path / "copy").write_bytes(output)
    report = ENCODER.verify_copy(source, tmp_path / "copy", verify=True, **options)
    assert report[1:6] == expected[1:6] and report.lost == []
    assert not ENCODER.verify_copy(source, output, **options).verified
    smaller_copy = transcode_one(encode(IMAGE[1:].copy()), **options)[0]
    for invalid in (b"", output[:40], output[: len(output) // 2], output[:-2], bytes(len(output)), smaller_copy):
        with pytest.raises(subband.Error):
            ENCODER.verify_copy(source, invalid, **options)
    other_copy = transcode_one(encode(np.invert(IMAGE)), **options)[0]
    with pytest.raises(subband.Error, match=r"source's samples|RMS error"):
        ENCODER.verify_copy(source, other_copy, verify=True, **options)


def test_verify_copy_rejects_another_coder():
    with pytest.raises(subband.InvalidDataError, match="coder"):
        ENCODER.verify_copy(encode_classic(IMAGE), encode_classic(IMAGE), "j2k")
