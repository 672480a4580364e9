"""DICOM inputs that need another decoder, are copied unchanged, or are rejected."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

import containers
import subband
from datasets import make_image_dataset
from dicom_transcoding import (
    GRAY_FRAMES,
    RGB_FRAMES,
    convert_dataset,
    encode_lossless_jpeg,
    serialize_dataset,
    transcode,
)
from samples import corrupt_last_block, encode_classic, encode_ht

__all__ = ["convert_dataset", "transcode"]  # Fixtures


def make_report_dataset():
    report = containers.make_dataset(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2")
    report.file_meta = make_image_dataset(GRAY_FRAMES, "MONOCHROME2").file_meta
    return report


def make_overlay_dataset():
    source = make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 12)
    source.add_new(0x60000100, "US", 16)
    return source


def make_rle_dataset(frames, **attributes):
    source = make_image_dataset(frames, "MONOCHROME2")
    source.compress(uid.RLELossless)
    source.update(attributes)
    return source


def make_file_without_frame_count(source):
    del source.NumberOfFrames
    return serialize_dataset(source)


UNSIGNED_FRAMES = (GRAY_FRAMES + 2048).astype(np.uint16)
CLASSIC_STREAMS = [encode_classic(frame) for frame in GRAY_FRAMES]
LOSSLESS_JPEG_STREAMS = [encode_lossless_jpeg(frame, bitspersample=16) for frame in UNSIGNED_FRAMES]
NOT_CONVERTIBLE = {
    "report": ("no pixel", make_report_dataset()),
    "32 bits": ("24 bits", make_image_dataset(GRAY_FRAMES.astype("i4"), "MONOCHROME2")),
    "overlay": ("overlay", make_overlay_dataset()),
    "high bit": ("lowest bit", make_image_dataset(GRAY_FRAMES << 4, "MONOCHROME2", 12, HighBit=15)),
    "unsigned high bits": ("above Bits Stored", make_image_dataset(UNSIGNED_FRAMES, "MONOCHROME2", 11)),
    "signed high bits": ("above Bits Stored", make_image_dataset(GRAY_FRAMES & 0xFFF | 0x5000, "MONOCHROME2", 12)),
    "sign extension in one frame": (
        "above Bits Stored",
        make_image_dataset(np.stack([GRAY_FRAMES[0], GRAY_FRAMES[1] & 0xFFF]), "MONOCHROME2", 12),
    ),
    "high bits in rle": ("above Bits Stored", make_rle_dataset(UNSIGNED_FRAMES, BitsStored=11, HighBit=10)),
    "high bits in jpeg": (
        "above Bits Stored",
        make_image_dataset(UNSIGNED_FRAMES, "MONOCHROME2", 11, LOSSLESS_JPEG_STREAMS, uid.JPEGLosslessSV1),
    ),
    "surplus rows": ("data beyond", make_image_dataset(GRAY_FRAMES[:1], "MONOCHROME2", Rows=32)),
    "surplus rows in rle": ("data beyond", make_rle_dataset(UNSIGNED_FRAMES, Rows=32)),
    "surplus rows in jpeg 2000": (
        "shape",
        make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 16, CLASSIC_STREAMS, Rows=32),
    ),
    "surplus bits": (
        "data beyond",
        make_image_dataset(np.ones((1, 3, 3), "u1"), "MONOCHROME2", 1, BitsAllocated=1, PixelData=b"\xff\x03"),
    ),
    "surplus native frame": ("data beyond", make_image_dataset(GRAY_FRAMES, "MONOCHROME2", NumberOfFrames=2)),
    "surplus black frame": ("data beyond", make_image_dataset(0 * GRAY_FRAMES, "MONOCHROME2", NumberOfFrames=2)),
    "surplus fragments": (
        "3 frames",
        make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 16, CLASSIC_STREAMS, NumberOfFrames=2),
    ),
    "surplus rle frames": ("3 frames", make_rle_dataset(GRAY_FRAMES, NumberOfFrames=1)),
    "no frame count": (
        "3 frames",
        make_file_without_frame_count(make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 16, CLASSIC_STREAMS)),
    ),
    "frames in one fragment": (
        "more than one",
        make_image_dataset(GRAY_FRAMES[:1], "MONOCHROME2", 16, [b"".join(CLASSIC_STREAMS)]),
    ),
    "second pixel data": (
        "more than one",
        serialize_dataset(make_image_dataset(GRAY_FRAMES, "MONOCHROME2")) + b"\xe0\x7f\x10\0OW\0\0\2\0\0\0ab",
    ),
    "rows after pixel data": (
        "(0028,0010)",
        serialize_dataset(make_image_dataset(GRAY_FRAMES, "MONOCHROME2")) + b"\x28\0\x10\0US\2\0\1\0",
    ),
    "tiff preamble": (
        "also a TIFF",
        b"II*\0\xc8\0\0\0" + serialize_dataset(make_image_dataset(GRAY_FRAMES, "MONOCHROME2"))[8:],
    ),
    "signature": (
        "signatures",
        make_image_dataset(
            GRAY_FRAMES, "MONOCHROME2", DigitalSignaturesSequence=[containers.make_dataset(MACIDNumber=1)]
        ),
    ),
    "unknown syntax": (
        "transfer syntax",
        make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 16, CLASSIC_STREAMS, uid.MPEG2MPML),
    ),
}


@pytest.mark.parametrize("name", NOT_CONVERTIBLE)
@pytest.mark.parametrize("verify", [False, True])
def test_copies_file_that_cannot_be_converted_losslessly(tmp_path, name, verify):
    reason, source = NOT_CONVERTIBLE[name]
    (tmp_path / "in").write_bytes(data := source if isinstance(source, bytes) else serialize_dataset(source))
    (report,) = subband.transcode_files({tmp_path / "in": tmp_path / "out"}, verify=verify)
    assert (report.error, report.status) == (None, "copied")
    assert reason in report.notes[0]
    assert (tmp_path / "out").read_bytes() == data


def add_point_transform(stream, shift):
    """Declare `shift` more bits of precision and as large a point transform, which leaves the coded data valid."""
    data, frame_offset, scan_offset = bytearray(stream), stream.index(b"\xff\xc3"), stream.index(b"\xff\xda")
    data[frame_offset + 4] += shift
    data[scan_offset + 9] = shift
    return bytes(data)


LIBRARY_FRAMES = {
    "point transform": (
        uid.JPEGLossless,
        UNSIGNED_FRAMES << 3,
        lambda frame: add_point_transform(encode_lossless_jpeg(frame >> 3, bitspersample=13, predictor=6), 3),
    ),
    "signed lossless jpeg": (
        uid.JPEGLosslessSV1,
        GRAY_FRAMES,
        lambda frame: encode_lossless_jpeg(frame.view("u2"), bitspersample=16),
    ),
    "rgb lossless jpeg": (uid.JPEGLosslessSV1, RGB_FRAMES, encode_lossless_jpeg),
    "jpeg-ls": (uid.JPEGLSLossless, UNSIGNED_FRAMES, imagecodecs.jpegls_encode),
    "rgb jpeg-ls": (uid.JPEGLSLossless, RGB_FRAMES, imagecodecs.jpegls_encode),
}


@pytest.mark.parametrize("name", LIBRARY_FRAMES)
def test_decodes_frames_without_pydicom_plugins(transcode, monkeypatch, name):
    syntax, frames, encode_frame = LIBRARY_FRAMES[name]
    streams = [bytes(encode_frame(frame)) for frame in frames]
    with monkeypatch.context() as patch:
        patch.delattr(pydicom.pixels.decoders.base.DecodeRunner, "decode")
        report = transcode(
            make_image_dataset(frames, "RGB" if frames.ndim == 4 else "MONOCHROME2", None, streams, syntax)
        )
    assert (report.error, report.status) == (None, "converted")
    assert np.array_equal(pydicom.dcmread(report.destination).pixel_array, frames)


def test_converts_12_bit_jpeg(convert_dataset):
    streams = [bytes(imagecodecs.jpeg8_encode(frame, 95, bitspersample=12)) for frame in UNSIGNED_FRAMES]
    source = make_image_dataset(UNSIGNED_FRAMES, "MONOCHROME2", 12, streams, uid.JPEGExtended12Bit)
    source.pixel_array_options(decoding_plugin="pylibjpeg")
    assert np.abs(convert_dataset(source).pixel_array.astype(int) - source.pixel_array).max() <= 2


@pytest.mark.parametrize(("height", "expected_status"), [(0, "failed"), (60000, "copied")])
def test_checks_the_frame_header_before_decoding(transcode, monkeypatch, height, expected_status):
    stream = bytearray(imagecodecs.jpegls_encode(UNSIGNED_FRAMES[0]))
    height_offset = stream.index(b"\xff\xf7") + 5
    stream[height_offset : height_offset + 2] = height.to_bytes(2, "big")
    monkeypatch.setattr(imagecodecs, "jpegls_decode", lambda _: pytest.fail("the frame was decoded"))
    report = transcode(make_image_dataset(UNSIGNED_FRAMES[:1], "MONOCHROME2", 16, [bytes(stream)], uid.JPEGLSLossless))
    assert report.status == expected_status


def test_rejects_a_truncated_lossless_jpeg_frame(transcode):
    source = make_image_dataset(
        UNSIGNED_FRAMES[:1], "MONOCHROME2", 16, [LOSSLESS_JPEG_STREAMS[0][:-500]], uid.JPEGLosslessSV1
    )
    assert transcode(source).error.code == "truncated"


@pytest.mark.parametrize("offset", [2, -500])
def test_rejects_a_lossless_jpeg_frame_with_an_invalid_marker(transcode, offset):
    stream = LOSSLESS_JPEG_STREAMS[0]
    stream = stream[:offset] + b"\xff\x55" + stream[offset:]
    report = transcode(make_image_dataset(UNSIGNED_FRAMES[:1], "MONOCHROME2", 16, [stream], uid.JPEGLosslessSV1))
    assert report.error.code == "invalid_data" and "invalid marker 0xFF55" in str(report.error)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
@pytest.mark.parametrize("limit_name", ["samples", "output_bytes"])
def test_applies_limits_to_every_transfer_syntax(transcode, syntax, limit_name):
    source = make_rle_dataset(GRAY_FRAMES) if syntax.is_compressed else make_image_dataset(GRAY_FRAMES, "MONOCHROME2")
    source.file_meta.TransferSyntaxUID = syntax
    assert transcode(source, limits={limit_name: 1000}).error.code == "limit_exceeded"


INVALID_DATASETS = {
    "frame 2: .* byte": make_image_dataset(
        GRAY_FRAMES,
        "MONOCHROME2",
        16,
        [encode_ht(GRAY_FRAMES[0]), corrupt_last_block(encode_ht(GRAY_FRAMES[1])), encode_ht(GRAY_FRAMES[2])],
        uid.HTJ2K,
    ),
    "3 frames, not 4": make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 16, CLASSIC_STREAMS, NumberOfFrames=4),
    "9306 bytes, not 12408": make_image_dataset(GRAY_FRAMES, "MONOCHROME2", NumberOfFrames=4),
}


@pytest.mark.parametrize("cause", INVALID_DATASETS)
def test_invalid_file_leaves_no_output(transcode, cause):
    with pytest.raises(subband.InvalidDataError, match=cause):
        raise transcode(INVALID_DATASETS[cause]).error


@pytest.mark.parametrize("streams", [None, [encode_classic(frame) for frame in GRAY_FRAMES]], ids=["native", "coded"])
@given(st.floats(0.02, 1, exclude_max=True))
def test_rejects_truncated_file(transcode, streams, fraction):
    file = serialize_dataset(make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 16, streams))
    assert transcode(file[: int(len(file) * fraction**3)]).error.code in ("truncated", "invalid_data")
