"""`subband encode` keeps the text, EXIF, XMP and IPTC metadata of PNG, TIFF and PNM files in UUID boxes."""

import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import pytest
import tifffile
from jpylyzer import jpylyzer
from PIL import ExifTags, Image, PngImagePlugin

from samples import make_image
from test_jpeg_metadata import EXIF_ID, IPTC_ID, XMP_ID, join_uuid_boxes, read_boxes, recover_records

IMAGE = make_image()
PNG = bytes(imagecodecs.png_encode(IMAGE))
IHDR_END = 33
IEND_SIZE = 12
GRAY_PROFILE = bytes(imagecodecs.cms_profile("gray", whitepoint=[0.3457, 0.3585, 1.0], gamma=1.0))
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">' + b" " * 100_000 + b"</x:xmpmeta>"


@pytest.fixture(autouse=True)
def change_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def encode_source(run_cli, tmp_path):
    """Encode the file "source", and return the output."""

    def encode(*options, warning=None):
        stderr = run_cli("encode", "source", "-o", "output.jph", "--overwrite", *options).stderr
        assert warning in stderr if warning else stderr == ""
        return (tmp_path / "output.jph").read_bytes()

    return encode


def make_chunk(chunk_type, data):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def write_png_with_chunks(chunks):
    Path("source").write_bytes(PNG[:-IEND_SIZE] + chunks + PNG[-IEND_SIZE:])


def make_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "artist"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2020:01:02 03:04:05"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.MakerNote] = b"maker note"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (1.0, 2.0, 3.5)
    return exif


def read_exif_box(output):
    exif = Image.Exif()
    exif.load(join_uuid_boxes(output, EXIF_ID))
    return exif


@pytest.mark.parametrize("is_compressed", [False, True])
def test_keeps_png_metadata(encode_source, is_compressed):
    text = PngImagePlugin.PngInfo()
    text.add_text("Title", "title", zip=is_compressed)
    text.add_itxt("XML:com.adobe.xmp", XMP.decode(), "en", "keyword", zip=is_compressed)
    text.add_itxt("Author", "Ünal", zip=is_compressed)
    text.add(b"prVt", b"private", after_idat=True)
    Image.fromarray(IMAGE).save("source", "png", pnginfo=text, exif=make_exif())
    source = Path("source").read_bytes() + b"trailer"
    Path("source").write_bytes(source)

    output = encode_source()
    assert jpylyzer.checkOneFile("output.jph", "jph").findtext("isValid") == "True"
    assert join_uuid_boxes(output, XMP_ID) == XMP
    assert join_uuid_boxes(output, EXIF_ID) == make_exif().tobytes().removeprefix(b"Exif\0\0")
    records = recover_records(output)
    assert all(source[offset:].startswith(data) for offset, data in records)
    assert records.pop()[1] == b"trailer"
    write_png_with_chunks(b"".join(data for _, data in records))
    with Image.open("source") as restored:
        assert restored.text == {"Title": "title", "Author": "Ünal"}
        assert restored.private_chunks == [(b"prVt", b"private", True)]


@pytest.mark.parametrize(
    ("chunk_type", "data"),
    [
        (b"gAMA", struct.pack(">I", 100000)),
        (b"cHRM", struct.pack(">8I", 31270, 32900, 70800, 26200, 30000, 60000, 15000, 6000)),
        (b"cICP", bytes([9, 16, 0, 1])),
        (b"iCCP", b"gray\0\0" + zlib.compress(GRAY_PROFILE)),
        (b"pHYs", struct.pack(">IIB", 2, 1, 0)),
    ],
    ids=["gAMA", "cHRM", "cICP", "iCCP", "pHYs"],
)
def test_keeps_a_png_chunk_that_the_header_cannot_represent(encode_source, chunk_type, data):
    chunk = make_chunk(chunk_type, data)
    Path("source").write_bytes(PNG[:IHDR_END] + chunk + PNG[IHDR_END:])
    assert recover_records(encode_source(warning=chunk_type.decode())) == [(IHDR_END, chunk)]


def test_keeps_a_tiff_profile_for_another_color_space(encode_source):
    tifffile.imwrite("source", IMAGE, iccprofile=GRAY_PROFILE)
    offset = Path("source").read_bytes().index(GRAY_PROFILE)
    assert recover_records(encode_source(warning="ICC profile")) == [(offset, GRAY_PROFILE)]


@pytest.mark.parametrize(
    ("source", "records", "warning"),
    [
        (b"P5 2 1 255\nab\n", None, None),
        (b"P5\n# gain 3\n2 1 255\nab", [(0, b"P5\n# gain 3\n2 1 255\n")], None),
        (b"P2 2 1 1000 0 1000", [(0, b"P2 2 1 1000")], "maxval of 1000"),
        (b"P5 2 1 255\nab trailer", [(13, b" trailer")], "8 bytes more"),
    ],
    ids=["plain", "comment", "maxval", "trailer"],
)
def test_keeps_pnm_comments_maxval_and_trailing_data(encode_source, source, records, warning):
    Path("source").write_bytes(source)
    output = encode_source(warning=warning)
    assert (recover_records(output) if b"uuid" in dict(read_boxes(output)) else None) == records


def test_keeps_a_corrupt_xmp_chunk_as_source_bytes(encode_source):
    chunk = make_chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(XMP)[:-9])
    write_png_with_chunks(chunk)
    assert recover_records(encode_source()) == [(len(PNG) - IEND_SIZE, chunk)]


@pytest.mark.parametrize(
    "chunk",
    [(b"tEXt", b"Title\0" + XMP), (b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(XMP))],
    ids=["text", "xmp"],
)
def test_rejects_metadata_above_the_limit(run_cli, chunk):
    write_png_with_chunks(make_chunk(*chunk))
    process = run_cli("encode", "source", "-o", "output.jph", "--limit", "metadata_bytes=50000", status=1)
    assert "exceed the limit metadata_bytes=50000" in process.stderr


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"bigtiff": True, "tile": (16, 16)}], ids=str)
def test_keeps_tiff_tags(encode_source, options):
    iptc = b"\x1c\x02\x78\x00\x07caption"
    tags = [(700, "B", len(XMP), XMP), (33723, "B", len(iptc), iptc), (315, "s", 0, "artist")]
    tags += [(65000, "d", 2, (1.5, -2.5)), (65001, "H", 3, (1, 2, 3)), (65002, "H", 1, 7)]
    tifffile.imwrite("source", IMAGE, description="text", software="writer", metadata=None, extratags=tags, **options)
    output = encode_source()
    assert (join_uuid_boxes(output, XMP_ID), join_uuid_boxes(output, IPTC_ID)) == (XMP, iptc)
    expected = {270: "text", 305: "writer", 315: "artist", 65000: (1.5, -2.5), 65001: (1, 2, 3), 65002: 7}
    assert dict(read_exif_box(output)) == expected


def test_keeps_the_exif_and_gps_ifds_of_a_tiff(encode_source):
    expected = Image.Exif()
    expected.load(make_exif().tobytes())
    Image.fromarray(IMAGE).save("source", "tiff", exif=expected)
    output = encode_source()
    for ifd in ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo:
        assert read_exif_box(output).get_ifd(ifd) == expected.get_ifd(ifd) != {}
    assert recover_records(output) == [(Path("source").read_bytes().index(b"maker note"), b"maker note")]


def write_tiff_with_offset(tag, trailer):
    """Write "source" with a LONG field that holds the offset of `trailer`, and return that offset."""
    file = io.BytesIO()
    tifffile.imwrite(file, IMAGE, byteorder="<", extratags=[(65000, "I", 1, 0)])
    data = file.getvalue()
    entry_format = struct.Struct("<HHII")
    entries = entry_format.pack(65000, 4, 1, 0), entry_format.pack(tag, 4, 1, len(data))
    Path("source").write_bytes(data.replace(*entries) + trailer)
    return len(data)


def test_keeps_the_data_behind_a_private_tiff_offset(encode_source):
    offset = write_tiff_with_offset(65000, b"private data")
    output = encode_source()
    assert read_exif_box(output)[65000] == offset
    assert recover_records(output) == [(offset, b"private data")]


def test_keeps_tiff_data_after_the_header_and_at_the_end(encode_source):
    tifffile.imwrite("source", IMAGE, byteorder="<", tile=(16, 16))
    data = bytearray(Path("source").read_bytes())
    # The IFD moves to the end of the file, which frees its 12-byte entries for other data.
    ifd_end = 8 + 2 + 12 * int.from_bytes(data[8:10], "little") + 4
    data += bytes(len(data) % 2)
    data[4:8] = struct.pack("<I", len(data))
    data += data[8:ifd_end]
    data[8:ifd_end] = header_data = b"h" * (ifd_end - 8)
    Path("source").write_bytes(data + b"trailer")
    assert recover_records(encode_source()) == [(8, header_data), (len(data), b"trailer")]


def test_keeps_the_scale_of_an_imagej_tiff(encode_source):
    tifffile.imwrite("source", IMAGE, imagej=True, resolution=(4, 2.5), metadata={"unit": "um"})
    exif = read_exif_box(encode_source())
    assert (exif[282], exif[283], exif[296]) == (4, 2.5, 1)
    assert "unit=um" in exif[270]


def test_warns_of_a_dangling_exif_pointer_and_keeps_other_tags(encode_source):
    write_tiff_with_offset(ExifTags.IFD.Exif, b"")
    output = encode_source(warning="TIFF tag 34665 does not point to one valid IFD")
    assert read_exif_box(output)[ExifTags.Base.Software] == "tifffile.py"


@pytest.mark.parametrize("file_format", ["png", "tiff"])
def test_writes_no_box_for_a_source_without_metadata(encode_source, file_format):
    Image.fromarray(IMAGE).save("source", file_format, dpi=(72, 72))
    assert b"uuid" not in dict(read_boxes(encode_source()))


def test_names_the_metadata_that_a_raw_codestream_omits(run_cli):
    chunks = [(b"eXIf", make_exif().tobytes()[6:]), (b"tEXt", b"XML:com.adobe.xmp\0" + XMP), (b"tEXt", b"Title\0a")]
    write_png_with_chunks(b"".join(make_chunk(*chunk) for chunk in chunks))
    warnings = run_cli("encode", "source", "-o", "output.j2k").stderr.splitlines()
    for warning, name in zip(warnings, ["EXIF", "XMP", "text"], strict=True):
        assert f"codestream does not record {name}" in warning
