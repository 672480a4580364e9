"""Transcoding DICOM files. pydicom's own plug-ins read the output."""

import io
import tracemalloc

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import generate_frames, parse_basic_offsets, parse_fragments
from pydicom.pixels import pack_bits

import containers
import subband
from datasets import make_image_dataset
from dicom_transcoding import (
    GRAY_FRAMES,
    RGB_FRAMES,
    convert_dataset,
    encode_lossless_jpeg,
    find_differing_keywords,
    get_frames,
    serialize_dataset,
    transcode,
)
from jpegs import decode_with_pillow, encode_jpeg, make_segment
from reference_codecs import openjpeg_encode
from samples import GRAY, SYCC, encode_classic, make_box, make_jp2
from subband._transcode import files as transcode_files
from subband._transcode.dicom import changes as dicom_changes

__all__ = ["convert_dataset", "transcode"]  # Fixtures


def add_metadata(source):
    source.SpecificCharacterSet = "ISO_IR 192"
    source.PatientName = "Müller^山田"
    source.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    source.ReferencedImageSequence = [containers.make_dataset(ReferencedSOPInstanceUID="1.2.3")]
    source.private_block(0x0009, "before", create=True).add_new(1, "UN", b"\0\1\2\3")
    source.private_block(0x7FE1, "après", create=True).add_new(1, "UN", b"after the pixels")
    source.DataSetTrailingPadding = bytes(6)
    return source


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEG2000Lossless,
    ],
)
def test_changes_only_pixel_data(convert_dataset, syntax, backend):
    source = add_metadata(make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 12))
    if syntax.is_compressed:
        source.compress(syntax)
    source.file_meta.TransferSyntaxUID = syntax
    copy = convert_dataset(source, backend=backend)
    assert copy.file_meta.TransferSyntaxUID == uid.HTJ2KLossless
    assert find_differing_keywords(source, copy) == {"PixelData"}
    meta = pydicom.dcmread(io.BytesIO(serialize_dataset(source))).file_meta
    assert find_differing_keywords(meta, copy.file_meta) <= {"TransferSyntaxUID", "FileMetaInformationGroupLength"}
    assert copy.file_meta.MediaStorageSOPInstanceUID == source.SOPInstanceUID
    assert np.array_equal(copy.pixel_array, GRAY_FRAMES)
    table = parse_basic_offsets(file := io.BytesIO(copy.PixelData))
    assert [offset + 8 + 4 * len(GRAY_FRAMES) for offset in table] == parse_fragments(file)[1]


def test_converts_implicit_vrs_under_explicit_syntax_without_preamble(convert_dataset):
    source = add_metadata(make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 12))
    source.file_meta.FileMetaInformationVersion = b"\0\1"
    source.save_as(file := io.BytesIO(), implicit_vr=True, little_endian=True, force_encoding=True)
    copy = convert_dataset(file.getvalue())
    assert find_differing_keywords(source, copy) == {"PixelData"}
    assert np.array_equal(copy.pixel_array, GRAY_FRAMES)


@pytest.mark.parametrize("implicit", [True, False])
def test_adds_missing_file_meta(convert_dataset, transcode, implicit):
    source = make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 12)
    del source.file_meta
    source.save_as(file := io.BytesIO(), implicit_vr=implicit)
    copy = convert_dataset(file.getvalue())
    assert find_differing_keywords(source, copy) == {"PixelData"}
    assert np.array_equal(copy.pixel_array, GRAY_FRAMES)
    assert copy.file_meta.MediaStorageSOPInstanceUID == source.SOPInstanceUID
    assert copy.file_meta.FileMetaInformationGroupLength > 0 < len(copy.file_meta.ImplementationClassUID)
    coded = serialize_dataset(
        make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 16, [encode_classic(frame) for frame in GRAY_FRAMES])
    )
    assert "the transfer syntax is uncompressed" in str(transcode(coded[coded.index(b"\x08\0\x16\0UI") :]).error)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("quality", [None, 90])
def test_preserves_bytes_of_nonconforming_values(transcode, syntax, quality):
    source = make_image_dataset(
        GRAY_FRAMES, "MONOCHROME2", SpecificCharacterSet="ISO_IR 192", PatientName="M?ller", StationName="M?ller"
    )
    source.file_meta.TransferSyntaxUID = syntax
    content = containers.make_dataset(FrameContentSequence=[containers.make_dataset(FrameComments="M?ller")])
    source.SharedFunctionalGroupsSequence = [content]
    source.private_block(0x0019, "GEMS_ACQU_01", create=True).add_new(2, "OB", b"ab")  # pydicom expects four bytes.
    source.add_new(0x00191011, "OB", b"")
    source.private_block(0x0009, "GEMS_IDEN_01", create=True).add_new(1, "LO", "M?ller")
    report = transcode(serialize_dataset(source).replace(b"M?ller", "Müller".encode("latin-1")), quality=quality)
    with open(report.destination, "rb") as file:
        assert file.read().count("Müller".encode("latin-1")) == 4
    assert pydicom.dcmread(report.destination).get_item(0x00191002).value == b"ab"


def test_converts_signed_samples_without_sign_extension(convert_dataset):
    assert np.array_equal(
        convert_dataset(make_image_dataset(GRAY_FRAMES & 0xFFF, "MONOCHROME2", 12)).pixel_array, GRAY_FRAMES
    )


def test_converts_pixel_data_with_zero_padding(convert_dataset):
    source = make_image_dataset(GRAY_FRAMES, "MONOCHROME2", PixelData=GRAY_FRAMES.tobytes() + bytes(64))
    assert np.array_equal(convert_dataset(source).pixel_array, GRAY_FRAMES)


def test_converts_1_bit_samples_exactly(convert_dataset):
    bits = (GRAY_FRAMES & 1).astype(np.uint8)
    source = make_image_dataset(bits, "MONOCHROME2", 1, BitsAllocated=1, PixelData=pack_bits(bits))
    assert np.array_equal(convert_dataset(source, quality=50).pixel_array, bits)


COLOR_CASES = {
    "native": (make_image_dataset(RGB_FRAMES, "RGB"), "YBR_RCT", RGB_FRAMES),
    "planar": (
        make_image_dataset(
            RGB_FRAMES, "RGB", PlanarConfiguration=1, PixelData=RGB_FRAMES.transpose(0, 3, 1, 2).tobytes()
        ),
        "YBR_RCT",
        RGB_FRAMES,
    ),
    "native ycbcr": (make_image_dataset(RGB_FRAMES, "YBR_FULL"), "YBR_FULL", RGB_FRAMES),
    "native 4:2:2": (
        make_image_dataset(
            RGB_FRAMES[:, :, :46], "YBR_FULL_422", PixelData=RGB_FRAMES[:, :, :23][..., [0, 0, 1, 2]].tobytes()
        ),
        "YBR_FULL",
        RGB_FRAMES[:, :, :23].repeat(2, 2),
    ),
    "no transform": (
        make_image_dataset(RGB_FRAMES, "RGB", 8, [encode_classic(frame, mct=False) for frame in RGB_FRAMES]),
        "RGB",
        RGB_FRAMES,
    ),
    "unstated transform": (
        make_image_dataset(RGB_FRAMES, "RGB", 8, [encode_classic(frame) for frame in RGB_FRAMES]),
        "YBR_RCT",
        RGB_FRAMES,
    ),
    "ycbcr": (
        make_image_dataset(RGB_FRAMES, "YBR_FULL", 8, [encode_classic(frame, mct=False) for frame in RGB_FRAMES]),
        "YBR_FULL",
        RGB_FRAMES,
    ),
    "sycc box under rgb": (
        make_image_dataset(RGB_FRAMES, "RGB", 8, [make_jp2(frame, SYCC) for frame in RGB_FRAMES]),
        "YBR_FULL",
        RGB_FRAMES,
    ),
    "ycbcr in boxes": (
        make_image_dataset(RGB_FRAMES, "YBR_FULL_422", 8, [make_jp2(frame, SYCC) for frame in RGB_FRAMES]),
        "YBR_FULL",
        RGB_FRAMES,
    ),
    "jpeg": (
        make_image_dataset(
            RGB_FRAMES,
            "YBR_FULL_422",
            8,
            [encode_jpeg(frame, subsampling=1) for frame in RGB_FRAMES],
            uid.JPEGBaseline8Bit,
        ),
        "YBR_RCT",
        [decode_with_pillow(encode_jpeg(frame, subsampling=1)) for frame in RGB_FRAMES],
    ),
}


@pytest.mark.parametrize("name", COLOR_CASES)
def test_photometric_interpretation_matches_codestreams(convert_dataset, name):
    source, photometric, samples = COLOR_CASES[name]
    copy = convert_dataset(source)
    assert (copy.PhotometricInterpretation, copy.PlanarConfiguration) == (photometric, 0)
    assert np.array_equal(copy.pixel_array, samples)
    lossy = convert_dataset(source, quality=95)
    assert lossy.PhotometricInterpretation == ("YBR_FULL" if photometric == "YBR_FULL" else "YBR_ICT")
    assert np.abs(lossy.pixel_array.astype(int) - samples).mean() < 2


def test_reencodes_region_of_interest_for_openjpeg(convert_dataset):
    frame = RGB_FRAMES[:1, ..., 0]
    stream = openjpeg_encode([frame[0]], 8, "-n", "3", "-ROI", "c=0,U=3")
    assert np.array_equal(convert_dataset(make_image_dataset(frame, "MONOCHROME2", 8, [stream])).pixel_array, frame[0])


def test_exact_copy_of_lossy_source_has_lossy_attributes(convert_dataset):
    source = make_image_dataset(
        RGB_FRAMES, "YBR_FULL_422", 8, [encode_jpeg(frame) for frame in RGB_FRAMES], uid.JPEGBaseline8Bit
    )
    copy = convert_dataset(source)
    assert (copy.file_meta.TransferSyntaxUID, copy.SOPInstanceUID) == (uid.HTJ2KLossless, source.SOPInstanceUID)
    assert (copy.LossyImageCompression, copy.LossyImageCompressionMethod) == ("01", "ISO_10918_1")
    assert copy.LossyImageCompressionRatio == pytest.approx(RGB_FRAMES.size / len(source.PixelData), rel=0.01)
    source = make_image_dataset(
        RGB_FRAMES,
        "YBR_ICT",
        8,
        [encode_classic(frame, reversible=False, level=40) for frame in RGB_FRAMES],
        uid.JPEG2000,
    )
    copy = convert_dataset(source)
    assert (copy.file_meta.TransferSyntaxUID, copy.SOPInstanceUID) == (uid.HTJ2K, source.SOPInstanceUID)
    assert np.array_equal(copy.pixel_array, source.pixel_array)


def test_lossy_copy_is_new_derived_instance(convert_dataset, backend):
    # The codestream holds 12-bit signed samples as unsigned, and the dataset declares Bits Stored 16.
    streams = [encode_classic(frame.view(np.uint16) & 0xFFF, bitspersample=12) for frame in GRAY_FRAMES]
    source = add_metadata(
        make_image_dataset(GRAY_FRAMES, "MONOCHROME2", 16, streams, uid.JPEG2000, LossyImageCompression="01")
    )
    source.LossyImageCompressionRatio = "2"
    frame_type = containers.make_dataset(FrameType=source.ImageType)
    source.SharedFunctionalGroupsSequence = [containers.make_dataset(CTImageFrameTypeSequence=[frame_type])]
    copy = convert_dataset(source, quality=90, backend=backend)
    assert copy.file_meta.TransferSyntaxUID == uid.HTJ2K
    assert source.SOPInstanceUID != copy.SOPInstanceUID == copy.file_meta.MediaStorageSOPInstanceUID
    assert copy.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert copy.ImageType == ["DERIVED", "PRIMARY", "AXIAL"]
    assert copy.SharedFunctionalGroupsSequence[0].CTImageFrameTypeSequence[0].FrameType == copy.ImageType
    assert copy.LossyImageCompressionMethod == ["ISO_15444_1", "ISO_15444_15"]
    assert copy.LossyImageCompressionRatio == [
        2,
        pytest.approx(GRAY_FRAMES.nbytes / sum(map(len, get_frames(copy))), rel=1e-3),
    ]
    assert 0 < np.abs(copy.pixel_array - GRAY_FRAMES).mean() < 16
    assert convert_dataset(source, quality=90) == copy
    assert convert_dataset(source, quality=80).SOPInstanceUID != copy.SOPInstanceUID


def test_ignores_quality_for_palette_color(transcode):
    report = transcode(make_image_dataset(RGB_FRAMES[..., 0], "PALETTE COLOR"), quality=50)
    assert report.exact
    assert "palette" in report.notes[0]
    assert np.array_equal(pydicom.dcmread(report.destination).pixel_array, RGB_FRAMES[..., 0])


@pytest.mark.parametrize(("table", "fragments"), [("extended", 1), ("basic", 3), (None, 3)])
def test_rebuilds_offset_tables(convert_dataset, tmp_path, table, fragments):
    streams = [encode_classic(frame) for frame in GRAY_FRAMES]
    source = containers.write_dicom(tmp_path / "in", streams, GRAY_FRAMES[0], fragments=fragments, table=table)
    copy = convert_dataset(source.read_bytes())
    assert ("ExtendedOffsetTable" in copy) == (table == "extended") == (not parse_basic_offsets(copy.PixelData))
    assert np.array_equal(pydicom.pixels.pixel_array(copy, index=2), GRAY_FRAMES[2])


@pytest.mark.parametrize("quality", [None, 90])
def test_writes_extended_offset_table_if_basic_table_could_overflow(convert_dataset, monkeypatch, quality):
    frames = np.random.default_rng(0).integers(1 << 16, size=(3, 64, 64), dtype=np.uint16)
    basic = convert_dataset(source := make_image_dataset(frames, "MONOCHROME2"), quality=quality)
    assert "ExtendedOffsetTable" not in basic
    monkeypatch.setattr(dicom_changes, "_BASIC_TABLE_BYTES", len(basic.PixelData))  # Noise grows when it is coded.
    copy = convert_dataset(source, quality=quality)
    assert not parse_basic_offsets(copy.PixelData)
    offsets = copy.ExtendedOffsetTable, copy.ExtendedOffsetTableLengths
    assert list(generate_frames(copy.PixelData, extended_offsets=offsets)) == get_frames(basic)


def test_decompresses_icon(convert_dataset):
    icon = make_image_dataset(RGB_FRAMES[:1, ..., 0], "MONOCHROME2", 8, [encode_classic(RGB_FRAMES[0, ..., 0].copy())])
    icon["PixelData"].is_undefined_length = True
    copy = convert_dataset(
        make_image_dataset(
            GRAY_FRAMES, "MONOCHROME2", 16, [encode_classic(frame) for frame in GRAY_FRAMES], IconImageSequence=[icon]
        )
    )
    assert copy.IconImageSequence[0].PixelData == RGB_FRAMES[0, ..., 0].tobytes() + b"\0"


@pytest.mark.parametrize("quality", [None, 90])
def test_keeps_the_metadata_within_frames(convert_dataset, quality):
    frame, long_payload = RGB_FRAMES[0, ..., 0].copy(), np.random.default_rng(0).bytes(65000)
    jpeg_stream = encode_jpeg(frame)
    jpeg_segments = make_segment(0xFE, b"a comment") + make_segment(0xE9, long_payload)
    codestream = subband.encode(frame, "classic", "j2k").tobytes()
    header_end = codestream.index(b"\xff\x90")
    for syntax, stream, payloads in (
        (uid.JPEGBaseline8Bit, jpeg_stream[:2] + jpeg_segments + jpeg_stream[2:], (b"a comment", long_payload)),
        (uid.JPEGBaseline8Bit, jpeg_stream + b"a trailer", (b"a trailer",)),
        (uid.JPEG2000Lossless, codestream + b"a trailer", (b"a trailer",)),
        # Psot = 0, so only the EOC marker ends the tile-part.
        (
            uid.JPEG2000Lossless,
            codestream[: header_end + 6] + bytes(4) + codestream[header_end + 10 :] + b"a trailer",
            (b"a trailer",),
        ),
        (uid.JPEGLosslessSV1, b"\xff\xd8" + jpeg_segments + encode_lossless_jpeg(frame)[2:], (long_payload,)),
        (
            uid.JPEG2000Lossless,
            make_jp2(frame, GRAY, boxes=make_box(b"xml ", b"<before/>")) + make_box(b"uuid", b"0123456789abcdef after"),
            (b"<before/>", b"0123456789abcdef after"),
        ),
        (
            uid.JPEG2000Lossless,
            codestream[:header_end] + make_segment(0x64, b"\0\1a comment") + codestream[header_end:],
            (b"a comment",),
        ),
    ):
        source = make_image_dataset(frame[None], "MONOCHROME2", 8, [stream], syntax)
        copy = convert_dataset(source, quality=quality)
        assert [copy.PixelData.count(payload) for payload in payloads] == [1] * len(payloads)
        assert np.abs(copy.pixel_array.astype(int) - source.pixel_array).mean() <= (4 if quality else 1)


def test_copies_a_file_with_stray_bytes_in_a_jpeg_scan(transcode):
    stream = encode_jpeg(RGB_FRAMES[0, ..., 0])
    stream = stream[:-2] + bytes(range(1, 40)) + stream[-2:]
    report = transcode(make_image_dataset(RGB_FRAMES[:1, ..., 0], "MONOCHROME2", 8, [stream], uid.JPEGBaseline8Bit))
    assert report.status == "copied"


@pytest.mark.parametrize(("padding_value", "range_limit"), [(-2000, None), (-32768, None), (-9000, -2500)])
def test_quality_ignores_pixel_padding(convert_dataset, padding_value, range_limit):
    frames = GRAY_FRAMES[:1] // 8
    baseline_error = np.abs(
        convert_dataset(make_image_dataset(frames, "MONOCHROME2"), quality=80).pixel_array - frames[0]
    )[8:].mean()
    frames[0, :8] = np.linspace(padding_value, range_limit or padding_value, frames.shape[2])
    source = make_image_dataset(frames, "MONOCHROME2")
    source.add_new("PixelPaddingValue", "SS", padding_value)
    if range_limit:
        source.add_new("PixelPaddingRangeLimit", "SS", range_limit)
    assert convert_dataset(source).PixelPaddingValue == padding_value
    copy = convert_dataset(source, quality=80)
    assert 0 < np.abs(copy.pixel_array.astype(int) - frames[0])[8:].mean() < 1.5 * baseline_error
    assert "PixelPaddingValue" not in copy
    assert "PixelPaddingRangeLimit" not in copy


def test_bits_sets_the_range_of_quality(convert_dataset):
    source = make_image_dataset(GRAY_FRAMES, "MONOCHROME2")
    errors = [
        np.abs(convert_dataset(source, quality=90, bits=bits).pixel_array - GRAY_FRAMES).mean()
        for bits in (None, 12, 15)
    ]
    assert errors[0] == errors[1] < errors[2] / 4


@pytest.mark.parametrize(("quality", "expected_syntax"), [(None, uid.JPEG2000Lossless), (90, uid.JPEG2000)])
def test_converts_htj2k_back_to_part_1(convert_dataset, quality, expected_syntax):
    ht_copy = convert_dataset(make_image_dataset(RGB_FRAMES, "RGB"), quality=quality)
    copy = convert_dataset(ht_copy, coder="classic")
    assert copy.file_meta.TransferSyntaxUID == expected_syntax
    assert find_differing_keywords(ht_copy, copy) == {"PixelData"}
    assert np.array_equal(copy.pixel_array, ht_copy.pixel_array)
    lossy_copy = convert_dataset(make_image_dataset(RGB_FRAMES, "RGB"), quality=90, coder="classic")
    assert lossy_copy.file_meta.TransferSyntaxUID == uid.JPEG2000
    assert lossy_copy.LossyImageCompressionMethod == "ISO_15444_1"


def test_peak_memory_is_independent_of_frame_count(transcode, monkeypatch):
    monkeypatch.setattr(transcode_files, "_BATCH_BYTES", 100_000)
    frames = np.random.default_rng(0).integers(256, size=(200, 128, 128), dtype=np.uint8)
    report = transcode(make_image_dataset(frames, "MONOCHROME2"))
    assert np.array_equal(pydicom.dcmread(report.destination).pixel_array, frames)
    tracemalloc.start()
    (second_report,) = subband.transcode_files({report.source: report.destination}, overwrite=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert second_report.bytes_out == report.bytes_out
    assert peak < frames.size / 4
