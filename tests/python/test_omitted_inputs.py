"""Inputs that are not converted: left out of a directory, rejected as parts of a slide, or copied unchanged."""

import io
import os
import struct
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from pydicom import uid

import subband
from datasets import make_image_dataset
from samples import encode_classic, encode_ht, encode_jxr, make_image
from test_transcode_losses import add_jxr_tag

IMAGE = make_image()
JPEG = bytes(imagecodecs.jpeg8_encode(IMAGE))
PNG = bytes(imagecodecs.png_encode(IMAGE))
STRIP_TIFF = bytes(imagecodecs.tiff_encode(IMAGE))
FLOAT_JXR = encode_jxr(IMAGE.astype(np.float32))
RANDOM_BYTES = np.random.default_rng(0).bytes(1000)


@pytest.fixture(autouse=True)
def set_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("SUBBAND_PYTHON", sys.executable)
    monkeypatch.chdir(tmp_path)


def write_inputs(files):
    for name, data in files.items():
        path = Path("in", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def read_outputs():
    return {str(path.relative_to("out")): path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def get_reported_names(process):
    return sorted(line.split(": ")[1].removeprefix("in/") for line in process.stderr.splitlines())


@pytest.mark.parametrize("subcommand", ["decode", "encode", "transcode"])
def test_reports_possibly_corrupt_images_as_errors(run_cli, subcommand):
    corrupt_files = {
        "IM0002": b"",
        "IM0003": bytes(4096),
        "IM0004": bytes(100),
        "1.2.840.5": bytes(512) + RANDOM_BYTES,
        "1.2.840.6": RANDOM_BYTES,
        "slide.tif": b"",
        "slide.czi": b"<html>404</html>",
        "scan.raw": bytes(5000),
        "short_jpeg": JPEG[:30],
        "short_png": PNG[:-20],
        "short_tiff": STRIP_TIFF[:-200],
    }
    write_inputs({"good": PNG if subcommand == "encode" else JPEG, **corrupt_files})
    Path("in/dangling").symlink_to("absent")
    process = run_cli(subcommand, "in", "-o", "out/", "--quiet", status=1)
    assert get_reported_names(process) == sorted([*corrupt_files, "dangling"])
    assert [Path(name).stem for name in read_outputs()] == ["good"]


def test_other_files_are_named_in_warnings(run_cli):
    other_files = {
        "README": "Données".encode(),
        "empty.log": b"",
        ".gitkeep": b"",
        "._good.jpg": b"\0\5\26\7",
        "Thumbs.db": RANDOM_BYTES,
        "viewer": b"\x7fELF" + RANDOM_BYTES,
        "logo.png": PNG,
        "strips.tif": STRIP_TIFF,
        ".subband-0-1-2.part": JPEG[:100],
    }
    write_inputs({"good.jpg": JPEG, **other_files})
    os.mkfifo("in/pipe")
    process = run_cli("transcode", "in", "-o", "out/")
    assert get_reported_names(process) == sorted([*other_files, "pipe"])
    assert process.stderr.count(": warning: left out: ") == len(other_files) + 1


def test_rejects_the_parts_of_multi_file_slides(run_cli):
    index = b"[Virtual Microscope Specimen]\r\nImageFile=b.jpg\r\nImageFile(1,0) = b(1,0).JPG \r\nMapFile=b_map.jpg"
    slide_files = {"a.MRXS": JPEG, "a/Data0000.dat": JPEG, "b.vms": index, "c.vsi": STRIP_TIFF}
    slide_files |= dict.fromkeys(["b.jpg", "b(1,0).jpg", "b_map.jpg"], JPEG)
    write_inputs({"photo.jpg": JPEG, "a/Slidedat.ini": b"[GENERAL]\n", **slide_files})
    process = run_cli("transcode", "in", "-o", "out/", "--quiet", status=1)
    assert get_reported_names(process) == sorted(slide_files)
    assert process.stderr.count("slides are not supported") == len(slide_files)
    assert "MRXS" in run_cli("decode", "in/a.MRXS", "-o", "out/", status=1).stderr
    assert "b.vms" in run_cli("transcode", "in/b.jpg", "-o", "out/", status=1).stderr
    reports = subband.transcode_files({f"in/{name}": f"out/{name}" for name in slide_files})
    assert [(report.status, report.error.code) for report in reports] == [("failed", "unsupported")] * len(slide_files)
    assert list(read_outputs()) == ["photo.jph"]


def make_dicom_without_pixels():
    source, buffer = make_image_dataset(IMAGE[None], "RGB"), io.BytesIO()
    source.SOPClassUID = uid.BasicTextSRStorage
    for keyword in "PixelData", "Rows", "Columns", "BitsAllocated":
        delattr(source, keyword)
    source.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def test_inconvertible_files_are_copied_and_counted_as_copied(run_cli):
    copied_files = {"floats.jxr": FLOAT_JXR, "report.dcm": make_dicom_without_pixels()}
    write_inputs({"a.j2k": encode_classic(IMAGE), **copied_files})
    summary = run_cli("transcode", "in", "-o", "out/", "--verify").stdout
    assert summary.startswith("1 file: ") and "1 exact, 0 lossy; 1 verified\n" in summary
    assert "2 files copied unchanged; 2 verified\nin/floats.jxr: copied unchanged: JPEG XR with floating" in summary
    assert "in/report.dcm: copied unchanged: " in summary
    expected = read_outputs()
    assert expected == {"a.jph": subband.transcode(encode_classic(IMAGE)), **copied_files}

    arguments = "transcode", "in", "-o", "out/", "--verify", "--skip-existing"
    assert run_cli(*arguments).stdout == "3 files skipped; 3 verified\n"
    for name in copied_files:
        os.truncate(f"out/{name}", len(copied_files[name]) - 10)
    assert run_cli(*arguments).stdout.startswith("2 files copied unchanged; 2 verified\n")
    assert read_outputs() == expected

    for report in subband.transcode_files({f"in/{name}": f"python/{name}.copy" for name in copied_files}, quality=50):
        assert (report.status, report.error, report.exact, report.verified) == ("copied", None, True, False)
        assert Path(report.destination).read_bytes() == Path(report.source).read_bytes()
        assert report.bytes_in == report.bytes_out == os.path.getsize(report.source)
        assert len(report.notes) == 1 and report.notes[0].startswith("copied unchanged: ")


def test_a_file_whose_metadata_would_be_lost_is_copied_unless_a_raw_codestream_is_requested(run_cli):
    # The last field links to a further directory, which a JPH file cannot hold.
    source = add_jxr_tag(encode_jxr(IMAGE), 0x010E, b"scan")[:-4] + struct.pack("<I", 8)
    write_inputs({"a.jxr": source})
    assert "in/a.jxr: copied unchanged: when converted" in run_cli("transcode", "in", "-o", "out/").stdout
    assert read_outputs() == {"a.jxr": source}
    assert run_cli("transcode", "in", "-o", "out/", "--format", "j2k").stdout.startswith("1 file: ")
    reports = subband.transcode_files([("in/a.jxr", "a.jph"), ("in/a.jxr", "a.j2k")])
    assert [report.status for report in reports] == ["copied", "converted"]


def test_coder_and_bits_apply_to_standalone_images_and_containers(run_cli):
    image = make_image(64, 64, 1, np.uint16, bits=10)
    write_inputs({"a.j2c": encode_ht(image)})
    make_image_dataset(image[None], "MONOCHROME2").save_as("in/b.dcm", enforce_file_format=True)
    run_cli("transcode", "in", "-o", "out/", "--coder", "classic", "--verify")
    assert subband.info("out/a.jp2").coder == "classic"
    assert pydicom.dcmread("out/b.dcm").file_meta.TransferSyntaxUID == uid.JPEG2000Lossless
    files = {"in/a.j2c": "python/a.jp2", "in/b.dcm": "python/b.dcm"}
    subband.transcode_files(files, coder="classic")
    assert all(Path("python", name).read_bytes() == data for name, data in read_outputs().items())

    default_sizes = [report.bytes_out for report in subband.transcode_files(files, 90, overwrite=True)]
    coarse_sizes = [report.bytes_out for report in subband.transcode_files(files, 90, bits=16, overwrite=True)]
    assert np.less(coarse_sizes, default_sizes).all()
    run_cli("transcode", "in", "-o", "lossy/", "--quality", 90, "--bits", 16)
    assert [os.path.getsize(name) for name in ("lossy/a.jph", "lossy/b.dcm")] == coarse_sizes


def test_a_copy_never_replaces_an_input(run_cli):
    write_inputs({"floats.jxr": FLOAT_JXR})
    inode = os.stat("in/floats.jxr").st_ino
    assert "is an input" in run_cli("transcode", "in", "-o", "in", "--overwrite", status=1).stderr
    assert os.stat("in/floats.jxr").st_ino == inode


def test_reports_an_output_that_is_larger_than_its_source(run_cli):
    write_inputs({"grows.jpg": JPEG})
    tifffile.imwrite("in/grows.tif", make_image(64, 64), tile=(32, 32), compression="jpeg")
    tifffile.imwrite("in/shrinks.tif", np.zeros((64, 64), np.uint8), tile=(32, 32))
    note = "the output is larger than its source"
    assert f"\n2 files: {note}\n" in run_cli("transcode", "in", "-o", "out/").stdout
    reports = subband.transcode_files({path: f"python/{path.name}" for path in sorted(Path("in").iterdir())})
    assert [note in report.notes for report in reports] == [True, True, False]


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("kind", ["exif after IDAT", "xmp"])
def test_encode_warns_of_an_unapplied_png_orientation(run_cli, kind, orientation):
    if kind == "xmp":
        metadata = PngImagePlugin.PngInfo()
        metadata.add_itxt("XML:com.adobe.xmp", f'<rdf:Description tiff:Orientation="{orientation}"/>')
        Image.fromarray(IMAGE).save("a.png", pnginfo=metadata)
    else:
        exif = Image.Exif()
        exif[274] = orientation
        chunk = b"eXIf" + exif.tobytes()[6:]
        chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        Path("a.png").write_bytes(PNG[:-12] + chunk + PNG[-12:])
    with Image.open("a.png") as image:
        assert image.getexif()[274] == orientation
    assert ("orientation" in run_cli("encode", "a.png", "-o", "a.jph").stderr) == (orientation != 1)


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ((33550, "d", 3, (10, 10, 0)), "GeoTIFF"),
        ((33920, "d", 16, tuple(np.eye(4).flat)), "GeoTIFF"),
        ((42113, "s", 0, "255"), "no-data"),
    ],
)
def test_encode_warns_of_each_georeferencing_tag(run_cli, tag, expected):
    tifffile.imwrite("a.tif", IMAGE, extratags=[(*tag, True)])
    assert expected in run_cli("encode", "a.tif", "-o", "a.jph").stderr


@pytest.mark.parametrize(
    ("code", "values"), [(33922, (0, 0, 0, 5e5, 4e6, 0)), (34264, tuple(np.eye(4).flat)), (50844, (1,) * 92)]
)
def test_encode_keeps_each_georeferencing_tag(run_cli, code, values):
    tifffile.imwrite("a.tif", IMAGE, extratags=[(code, "d", len(values), values, True)])
    assert "georeferencing" in run_cli("encode", "a.tif", "-o", "a.j2k").stderr
    # Only an RPC model implies a CRS.
    warnings = run_cli("encode", "a.tif", "-o", "a.jph").stderr.splitlines()
    assert ["define no CRS" in warning for warning in warnings] == ([] if code == 50844 else [True])
    run_cli("decode", "a.jph", "-o", "b.tif")
    with tifffile.TiffFile("b.tif") as tiff:
        assert np.ravel(tiff.pages.first.tags[code].value).tolist() == list(values)


def test_every_reader_rejects_the_preview_of_an_mrxs_slide(tmp_path):
    (path := tmp_path / "slide.mrxs").write_bytes(JPEG)
    for read in subband.decode, subband.info, subband.open:
        with pytest.raises(subband.InvalidDataError, match="MRXS"):
            read(path)
    with pytest.raises(subband.UnsupportedError, match="MRXS"):
        subband.transcode(path)
    assert [error.code for error in subband.Decoder().decode_batch([path]).errors] == ["invalid_data"]


def test_the_cli_copies_a_jpeg_that_it_cannot_decode(run_cli, tmp_path):
    data = imagecodecs.jpeg8_encode(np.arange(256, dtype="u2").reshape(16, 16), bitspersample=12)
    # Progressive 12-bit JPEG is not supported.
    data = data.replace(b"\xff\xc1", b"\xff\xc2", 1)
    (tmp_path / "deep.jpg").write_bytes(data)
    assert "copied" in run_cli("transcode", "deep.jpg", "-o", "out/").stdout
    assert (tmp_path / "out/deep.jpg").read_bytes() == data
