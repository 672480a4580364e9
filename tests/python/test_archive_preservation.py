"""Every byte of a container that is not pixel data is in its copy, and verification detects one that is not."""

import contextlib
import io
import struct

import numpy as np
import pydicom
import pytest
import tifffile
from pydicom import uid
from pydicom.encaps import encapsulate

import subband
from containers import write_svs
from datasets import make_image_dataset
from samples import encode_classic, make_image
from subband._transcode import frames as transcode_frames
from subband._transcode import recoder as transcode_recoder
from subband._transcode.containers import check_existing_copy
from subband._transcode.dicom import rewriter as dicom_rewriter
from subband._transcode.recoder import NotConvertibleError, OutputOptions, Recoder
from subband._transcode.tiff import rewriter as tiff_rewriter

ITEM, ITEM_END, SEQUENCE_END, UNDEFINED_LENGTH = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD, 0xFFFFFFFF
# pydicom's private dictionary has the VRs SQ, IS, OB_OW and SL for these.
KNOWN_PRIVATE_TAGS = [
    (b"AGFA-AG_HPState ", 0x00711018),
    (b"1.2.840.113708.794.1.1.2.0", 0x00871050),
    (b"TOSHIBA_MEC_OT3 ", 0x70191080),
    (b"GEMS_ACQU_01", 0x00191002),
]
# Standard tags whose VRs random bytes do not fit.
STANDARD_TAGS = [(0x00100010, "PN"), (0x00180050, "DS"), (0x00200013, "IS"), (0x00189087, "FD"), (0x00181310, "US")]


def encode_element(tag, vr, value, length=None):
    length = len(value) if length is None else length
    header = struct.pack("<HH", tag >> 16, tag & 0xFFFF)
    if vr is None:
        return header + struct.pack("<I", length) + value
    return header + vr.encode() + struct.pack("<2xI" if vr in ("OB", "OW", "SQ", "UN") else "<H", length) + value


class DicomGenerator:
    """Writes elements without pydicom, in any order, and records their random values."""

    def __init__(self, seed, is_implicit):
        self.random, self.is_implicit = np.random.default_rng(seed), is_implicit
        self.values = []

    def encode(self, tag, vr, value, length=None):
        return encode_element(tag, None if self.is_implicit else vr, value, length)

    def make_value(self, size=None):
        self.values.append(self.random.bytes(size or int(self.random.integers(6, 24))))
        return self.values[-1]

    def make_elements(self, depth=0):
        elements = []
        for kind in self.random.integers(4 if depth < 2 else 3, size=self.random.integers(1, 5)):
            if kind == 0:
                creator, tag = KNOWN_PRIVATE_TAGS[self.random.integers(len(KNOWN_PRIVATE_TAGS))]
                elements += (
                    self.encode(tag & 0xFFFF0000 | 0x10, "LO", creator),
                    self.encode(tag, "UN", self.make_value()),
                )
            elif kind == 1:
                tag = int(self.random.choice([0x0009, 0x0029, 0x7FE1])) << 16 | 0x1000 + int(self.random.integers(3))
                elements.append(self.encode(tag, "OB", self.make_value()))
            elif kind == 2:
                elements.append(
                    self.encode(*STANDARD_TAGS[self.random.integers(len(STANDARD_TAGS))], self.make_value())
                )
            else:
                elements.append(self.make_sequence(depth))
        return b"".join(elements)

    def make_sequence(self, depth):
        items = b""
        for _ in range(self.random.integers(1, 3)):
            content = self.make_elements(depth + 1)
            if self.random.integers(2):
                items += encode_element(ITEM, None, content)
            else:
                items += encode_element(ITEM, None, content, UNDEFINED_LENGTH) + encode_element(ITEM_END, None, b"")
        tag = int(self.random.choice([0x00081140, 0x00111001]))
        if self.random.integers(2):
            return self.encode(tag, "SQ", items)
        return self.encode(tag, "SQ", items + encode_element(SEQUENCE_END, None, b""), UNDEFINED_LENGTH)

    def make_file(self, frames, is_encapsulated):
        syntax = uid.JPEG2000Lossless if is_encapsulated else uid.ExplicitVRLittleEndian
        syntax = uid.ImplicitVRLittleEndian if self.is_implicit else syntax
        attributes = make_image_dataset(frames, "MONOCHROME2", SOPInstanceUID="1.2.3")
        del attributes.PixelData, attributes.file_meta
        pydicom.dcmwrite(header := io.BytesIO(), attributes, implicit_vr=self.is_implicit, little_endian=True)
        if is_encapsulated:
            fragments = encapsulate([encode_classic(frame) for frame in frames], int(self.random.integers(1, 3)))
            pixel_data = self.encode(
                0x7FE00010, "OB", fragments + encode_element(SEQUENCE_END, None, b""), UNDEFINED_LENGTH
            )
        else:
            pixel_data = self.encode(0x7FE00010, "OW", frames.tobytes())
        return b"".join(
            (
                self.make_value(128) + b"DICM",
                encode_element(0x00020010, "UI", syntax.encode() + bytes(len(syntax) % 2)),
                encode_element(0x00020102, "OB", self.make_value()),
                header.getvalue(),
                self.make_elements(),
                pixel_data,
                self.make_elements(),
                self.make_value(7),
            )
        )


def convert_file(source, **options):
    (report,) = subband.transcode_files({source: source.with_stem("out")}, overwrite=True, **options)
    assert (report.error, report.status) == (None, "converted"), report.notes
    return source.with_stem("out")


def write_random_dicom(path, seed, frames):
    generator = DicomGenerator(seed, is_implicit=seed % 3 == 0)
    path.write_bytes(generator.make_file(frames, is_encapsulated=seed % 3 == 1))
    return generator.values


@pytest.mark.parametrize("seed", range(60))
def test_dicom_copy_has_every_private_byte(tmp_path, seed):
    frames = np.stack([make_image(9, 12, 1, np.uint16, seed + index) for index in range(1 + seed % 2)])
    values = write_random_dicom(source := tmp_path / "in.dcm", seed, frames)
    quality = 90 if seed % 5 == 0 else None
    copy = convert_file(source, quality=quality, verify=seed % 4 == 0)
    data = copy.read_bytes()
    offsets = [data.index(value) for value in values]
    source_offsets = [source.read_bytes().index(value) for value in values]
    assert np.array_equal(np.argsort(offsets), np.argsort(source_offsets))
    assert data.startswith(source.read_bytes()[:132])
    assert data.endswith(values[-1])
    error = np.abs(pydicom.pixels.pixel_array(copy).astype(int) - frames).mean()
    assert error <= (1000 if quality else 0)


def get_offset_tag(seed):
    return [65100, 5000, 41000, 50000, 33000, 64000, 37000][seed % 7]


def write_random_tiff(path, seed, image):
    """Return the private values of each page by tag, and the data behind each private offset tag."""
    random = np.random.default_rng(seed)
    fields = [{65000 + index: random.bytes(random.integers(1, 40)) for index in range(3)} for _ in range(2)]
    compression = ["zlib", "jpeg2000", "lzw", None][seed % 4]
    with tifffile.TiffWriter(path, bigtiff=seed % 3 == 0, byteorder="<>"[seed % 2]) as writer:
        blobs = {}
        for page_index, layout in enumerate(({"tile": (16, 16)}, {"rowsperstrip": 5})):
            writer.filehandle.seek(0, io.SEEK_END)
            blobs[page_index] = (
                writer.filehandle.tell(),
                bytes(random.integers(3)) + random.bytes(random.integers(9, 90)),
            )
            writer.filehandle.write(blobs[page_index][1])
            tags = [(tag, 7, len(value), value, True) for tag, value in fields[page_index].items()]
            tags.append((get_offset_tag(seed), "I", 1, blobs[page_index][0], True))
            writer.write(image, compression=compression, extratags=tags, metadata=None, **layout)
    blobs[2] = path.stat().st_size, random.bytes(20)
    path.write_bytes(path.read_bytes() + blobs[2][1])
    return fields, blobs


@pytest.mark.parametrize("seed", range(36))
def test_tiff_copy_has_every_private_byte(tmp_path, seed):
    image = make_image(20, 30, 1 + 2 * (seed % 5 % 2), seed=seed)
    fields, blobs = write_random_tiff(source := tmp_path / "in.tif", seed, image)
    copy = convert_file(source, verify=seed % 5 == 0)
    data = copy.read_bytes()
    assert all(data[offset:].startswith(blob) for offset, blob in blobs.values())
    with tifffile.TiffFile(copy) as tiff:
        assert tiff.pages.first.compression == 34712
        for page_index, page in enumerate(tiff.pages):
            assert {tag: page.tags[tag].value for tag in fields[page_index]} == fields[page_index]
            assert page.tags[get_offset_tag(seed)].value == blobs[page_index][0]
            assert np.array_equal(page.asarray(), image)


def find_undetected_corruptions(source, data, offsets):
    """Return those of `offsets` at which a changed bit passes the verification of an existing copy."""
    recoder, undetected = Recoder("cpu", 1, True, None), []
    with source.open("rb") as source_file:
        assert check_existing_copy(source_file, io.BytesIO(data), True, OutputOptions(), recoder) is None
        for offset in offsets:
            corrupted = bytearray(data)
            corrupted[offset] ^= 1
            with contextlib.suppress(NotConvertibleError):
                check_existing_copy(source_file, io.BytesIO(corrupted), False, OutputOptions(), recoder)
                undetected.append(offset)
    return undetected


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", [3, 4])
def test_verification_detects_any_changed_dicom_byte_outside_frames(tmp_path, seed):
    write_random_dicom(source := tmp_path / "in.dcm", seed, make_image(9, 12, 1)[None])
    data = convert_file(source).read_bytes()
    frame_start, frame_end = data.index(b"\xff\x4f\xff\x51"), data.index(b"\xff\xd9", data.index(b"\xff\x93")) + 3
    offsets = [*range(frame_start + 4), *range(frame_end, len(data))]
    assert find_undetected_corruptions(source, data, offsets) == []


def test_verification_detects_any_changed_tiff_byte_outside_tiles(tmp_path):
    write_random_tiff(source := tmp_path / "in.tif", 4, make_image(10, 12, 1))
    data = (copy := convert_file(source)).read_bytes()
    with tifffile.TiffFile(copy) as tiff:
        page = tiff.pages.first
        tile_range = range(page.dataoffsets[0] + 4, page.dataoffsets[0] + page.databytecounts[0])
    offsets = [offset for offset, byte in enumerate(data) if byte and offset not in tile_range]
    assert find_undetected_corruptions(source, data, offsets) == []


def write_container(directory, kind):
    if kind == "tiff":
        return write_svs(directory / "in.svs", make_image(70, 70), 33005)
    frames = np.stack([make_image(seed=seed) for seed in range(2)])
    make_image_dataset(frames, "RGB", PatientID="patient").save_as(directory / "in.dcm", enforce_file_format=True)
    return directory / "in.dcm"


def assert_verification_fails(source, verify):
    (report,) = subband.transcode_files({source: source.with_stem("out")}, verify=verify)
    assert report.status == "copied"
    assert "verification found" in report.notes[0]
    assert source.with_stem("out").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("kind", ["dicom", "tiff"])
@pytest.mark.parametrize("position", [0, 0.5, 1])
def test_detects_corrupt_output_without_verify(tmp_path, monkeypatch, kind, position):
    rewriter_type = dicom_rewriter.DicomRewriter if kind == "dicom" else tiff_rewriter.TiffRewriter
    finish = rewriter_type.finish

    def finish_with_corruption(rewriter):
        finish(rewriter)
        rewriter._output.seek(max(int(rewriter._output.seek(0, io.SEEK_END) * position) - 4, 0))
        rewriter._output.write(b"oops")

    monkeypatch.setattr(rewriter_type, "finish", finish_with_corruption)
    assert_verification_fails(write_container(tmp_path, kind), verify=False)


@pytest.mark.parametrize("kind", ["dicom", "tiff"])
def test_verify_detects_a_valid_codestream_with_one_wrong_sample(tmp_path, monkeypatch, kind):
    transcode_items = Recoder.transcode_items

    def transcode_with_wrong_sample(recoder, items):
        results = transcode_items(recoder, items)
        samples = subband.decode(results[-1].stream)
        samples[0, 0, 0] ^= 1
        return [*results[:-1], transcode_recoder.TranscodeResult(subband.encode(samples, format="j2k"), ())]

    monkeypatch.setattr(Recoder, "transcode_items", transcode_with_wrong_sample)
    monkeypatch.setattr(transcode_frames, "_VERIFY_BATCH_FRAMES", 3)
    assert_verification_fails(write_container(tmp_path, kind), verify=True)


@pytest.mark.parametrize("kind", ["dicom", "tiff"])
@pytest.mark.parametrize("quality", [None, 90])
def test_verifies_existing_copy(tmp_path, kind, quality):
    source = write_container(tmp_path, kind)
    data = convert_file(source, quality=quality).read_bytes()
    arguments = True, OutputOptions(quality), Recoder("cpu", 1, True, None)
    with source.open("rb") as source_file:
        psnr = check_existing_copy(source_file, io.BytesIO(data), *arguments)
        assert 30 < psnr < 60 if quality else psnr is None
        for size in 0, 10, len(data) // 2, len(data) - 1:
            with pytest.raises(NotConvertibleError, match="verification found"):
                check_existing_copy(source_file, io.BytesIO(data[:size]), *arguments)


def resume_conversion(source, **options):
    (report,) = subband.transcode_files({source: source.with_stem("out")}, skip_existing=True, **options)
    return report


@pytest.mark.parametrize("quality", [50, 90])
def test_resuming_rejects_a_lossy_copy_of_other_samples(tmp_path, quality):
    image = make_image(70, 70)
    convert_file(source := write_svs(tmp_path / "in.svs", image, 33005), quality=quality)
    assert resume_conversion(source, quality=quality, verify=True).verified
    report = resume_conversion(write_svs(source, 255 - image, 33005), quality=quality, verify=True)
    assert (report.status, report.verified) == ("failed", False)
    assert "differs in the samples" in str(report.error)


@pytest.mark.parametrize(("old_coder", "new_coder"), [("ht", "classic"), ("classic", "ht")])
def test_resuming_rejects_a_tiff_copy_with_another_coder(tmp_path, old_coder, new_coder):
    convert_file(source := write_container(tmp_path, "tiff"), coder=old_coder)
    assert resume_conversion(source, coder=old_coder, verify=True).verified
    assert "differs in the coder" in str(resume_conversion(source, coder=new_coder, verify=True).error)


def test_skipped_lossy_copy_is_not_reported_as_exact(tmp_path):
    convert_file(source := write_container(tmp_path, "dicom"), quality=50)
    report = resume_conversion(source, quality=50)
    assert (report.status, report.exact) == ("skipped", False)
