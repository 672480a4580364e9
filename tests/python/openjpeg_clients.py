"""Runs Debian's programs that link libopenjp2, with the real library or with the drop-in one.

Each function takes `library`: the directory of the drop-in library, or None for the real one.
"""

import os
import pickle
import re
import subprocess
from collections.abc import Callable
from typing import NamedTuple

import imagecodecs
import numpy as np
import pydicom
import tifffile

import subband

PILLOW_DECODE = """
import sys
from PIL import Image
Image.MAX_IMAGE_PIXELS = None
image = Image.open(sys.argv[1], formats=["JPEG2000"])
open(sys.argv[2], "wb").write(b"%s\\n" % image.mode.encode() + image.tobytes())
"""
PILLOW_ENCODE = """
import ast, sys
from PIL import Image
Image.open(sys.argv[1]).save(sys.argv[2], **ast.literal_eval(sys.argv[3]))
"""
# Writes the fields and samples that opj_decode returns, without any conversion by a program.
DIRECT_DECODE = """
import pickle, sys
from ctypes import *
class Component(Structure):
    _fields_ = [("fields", c_uint32 * 11), ("data", c_void_p), ("alpha", c_uint16)]
class Image(Structure):
    _fields_ = [("fields", c_int32 * 6), ("comps", POINTER(Component)), ("icc", c_void_p), ("icc_size", c_uint32)]
opj, path, image = CDLL("libopenjp2.so.7"), sys.argv[1].encode(), POINTER(Image)()
opj.opj_create_decompress.restype = opj.opj_stream_create_default_file_stream.restype = c_void_p
codec = c_void_p(opj.opj_create_decompress(0 if open(path, "rb").read(1)[0] == 255 else 2))
stream = c_void_p(opj.opj_stream_create_default_file_stream(path, 1))
if not (opj.opj_read_header(stream, codec, byref(image)) and opj.opj_decode(codec, stream, image)):
    sys.exit("error in opj_read_header or opj_decode")
image = image.contents
components = image.comps[: image.fields[4]]
layout = [image.fields[:], string_at(image.icc, image.icc_size)]
layout += [(each.fields[:], each.alpha in (1, 2)) for each in components]
data = b"".join(string_at(each.data, 4 * each.fields[2] * each.fields[3]) for each in components)
pickle.dump((layout, data), open(sys.argv[2], "wb"))
"""


class ClientError(Exception):
    """The program rejected its input. A program that is killed by a signal raises ClientCrash."""


class ClientCrash(ClientError):
    pass


def run_client(library, program, *arguments, environment=None):
    # /usr/bin excludes other builds, such as the Pillow wheel of the tests, which bundles its own OpenJPEG.
    command = [f"/usr/bin/{program}", *map(str, arguments)]
    variables = (
        {"PATH": "/usr/bin"} | ({"LD_LIBRARY_PATH": os.fspath(library)} if library else {}) | (environment or {})
    )
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", env=variables, timeout=300)
    # pdftoppm draws a blank page instead of failing.
    if process.returncode != 0 or "Did no succeed opening JPX Stream." in process.stderr:
        messages = [line for line in (process.stderr + process.stdout).splitlines() if line.strip()]
        message = next((line for line in messages if re.search(r"\berror", line, re.I)), "".join(messages[-1:]))
        raise (ClientCrash if process.returncode < 0 else ClientError)(f"status {process.returncode}: {message}")


def find_codestream_info(path):
    """Returns the Info of the first JPEG 2000 codestream anywhere in the file, or None."""
    data = path.read_bytes()
    try:
        return subband.info(data[data.index(b"\xff\x4f\xff\x51\0") :])
    except (ValueError, subband.Error):
        return None


def write_pdf(path, stream, width, height):
    """Writes a page that shows the JPEG 2000 `stream` at 72 pixels per inch."""
    content = b"%d 0 0 %d 0 0 cm /I Do" % (width, height)
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 %d %d]/Resources<</XObject<</I 4 0 R>>>>/Contents 5 0 R>>"
        % (width, height),
        b"<</Subtype/Image/Width %d/Height %d/Filter/JPXDecode/Length %d>>stream\n%s\nendstream"
        % (width, height, len(stream), stream),
        b"<</Length %d>>stream\n%s\nendstream" % (len(content), content),
    ]
    data, table = b"%PDF-1.5\n", b"xref\n0 6\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    path.write_bytes(data + table + b"trailer\n<</Size 6/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % len(data))
    return path


class Samples(NamedTuple):
    """A program's output. `layout` describes its shape and type, and `unit` is the value of one step of a sample."""

    values: np.ndarray
    layout: object
    unit: int = 1


def get_alignment_unit(info, word_bits):
    """Returns the step of samples that are shifted to the top of their words."""
    return 2 ** max(word_bits - min(component.bits for component in info.components), 0) if info else 1


def decode_directly(library, path, directory):
    run_client(library, "python3", "-c", DIRECT_DECODE, path, directory / "out")
    layout, data = pickle.loads((directory / "out").read_bytes())
    return Samples(np.frombuffer(data, np.int32), layout)


def decode_with_opj(library, path, directory, *options):
    link = directory / ("in.j2k" if path.read_bytes()[:1] == b"\xff" else "in.jp2")
    link.symlink_to(path.resolve())
    run_client(library, "opj_decompress", "-i", link, "-o", directory / "out.pgx", *options)
    headers, planes = [], []
    for output in sorted(directory.glob("out_*.pgx")):
        header, data = output.read_bytes().split(b"\n", 1)
        *_, sign, bits, _, _ = header.split()
        size = 1 if int(bits) <= 8 else 2 if int(bits) <= 16 else 4
        headers.append(header)
        planes.append(np.frombuffer(data, f">{'i' if sign == b'-' else 'u'}{size}"))
    return Samples(np.concatenate(planes), headers)


def decode_with_gdal(library, path, directory):
    run_client(library, "gdal_translate", "-q", "-if", "JP2OpenJPEG", path, directory / "out.tif")
    values = tifffile.imread(directory / "out.tif", key=0)
    return Samples(values, (values.shape, values.dtype))


def decode_with_vips(library, path, directory):
    run_client(library, "vips", "jp2kload", path, directory / "out.v")
    data = (directory / "out.v").read_bytes()
    width, height, bands, _, band_format, _, interpretation = np.frombuffer(data, "i4", 7, 4).tolist()
    values = np.frombuffer(data, ["u1", "i1", "u2", "i2", "u4", "i4"][band_format], width * height * bands, 64)
    unit = get_alignment_unit(find_codestream_info(path), 8 * values.itemsize)
    return Samples(values, (width, height, bands, band_format, interpretation), unit)


def decode_with_poppler(library, path, directory):
    info = find_codestream_info(path)
    size = (info.components[0].width, info.components[0].height) if info else (64, 64)
    document = write_pdf(directory / "in.pdf", path.read_bytes(), *size)
    run_client(library, "pdftoppm", "-r", 72, "-singlefile", document, directory / "out")
    _, layout, _, data = (directory / "out.ppm").read_bytes().split(b"\n", 3)
    return Samples(np.frombuffer(data, "u1"), layout, get_alignment_unit(info, 8))


def decode_with_imagemagick(library, path, directory):
    run_client(library, "convert", f"jp2:{path}", directory / "out.pam")
    header, data = (directory / "out.pam").read_bytes().split(b"ENDHDR\n", 1)
    return Samples(np.frombuffer(data, ">u2" if int(re.search(rb"MAXVAL (\d+)", header)[1]) > 255 else "u1"), header)


def decode_with_pillow(library, path, directory):
    run_client(library, "python3", "-c", PILLOW_DECODE, path, directory / "out")
    mode, data = (directory / "out").read_bytes().split(b"\n", 1)
    values = np.frombuffer(data, "<u2" if mode == b"I;16" else "u1")
    return Samples(values, (mode, len(data)), get_alignment_unit(find_codestream_info(path), 8 * values.itemsize))


def decode_with_gdcm(library, path, directory):
    run_client(library, "gdcmconv", "--raw", path, directory / "out.dcm")
    dataset = pydicom.dcmread(directory / "out.dcm", force=True)
    dtype = f"<{'i' if dataset.PixelRepresentation else 'u'}{max(dataset.BitsAllocated // 8, 1)}"
    return Samples(np.frombuffer(dataset.PixelData, dtype), (dtype, len(dataset.PixelData)))


def decode_with_openslide(library, path, directory):
    with tifffile.TiffFile(path) as file:
        size = file.pages[0].imagewidth, file.pages[0].imagelength
    run_client(library, "openslide-write-png", path, 0, 0, 0, *size, directory / "out.png")
    return Samples(imagecodecs.png_decode((directory / "out.png").read_bytes()), size)


class DecodingClient(NamedTuple):
    decode: Callable
    # The kind of file that it reads: "jpeg2000", "dicom" or "tiff".
    file_kind: str = "jpeg2000"


DECODERS = {
    "opj_decode": DecodingClient(decode_directly),
    "opj_decompress": DecodingClient(decode_with_opj),
    "gdal_translate": DecodingClient(decode_with_gdal),
    "vips": DecodingClient(decode_with_vips),
    "pdftoppm": DecodingClient(decode_with_poppler),
    "convert": DecodingClient(decode_with_imagemagick),
    "Pillow": DecodingClient(decode_with_pillow),
    "gdcmconv": DecodingClient(decode_with_gdcm, "dicom"),
    "OpenSlide": DecodingClient(decode_with_openslide, "tiff"),
}


def measure_difference(expected, actual):
    """Returns the largest difference in steps of a sample, or infinity if the layouts differ."""
    if expected.layout != actual.layout:
        return np.inf
    return np.abs(expected.values.astype(np.int64) - actual.values).max(initial=0) / expected.unit


def make_encode_command(client, options, source, target):
    """Returns the command that encodes `source`, which is DICOM for gdcmconv and otherwise PNM."""
    match client:
        case "opj_compress":
            return ["opj_compress", "-i", source, "-o", target, *options.split()]
        case "gdal_translate":
            creation_options = [word for option in options.split() for word in ("-co", option)]
            return ["gdal_translate", "-q", "-of", "JP2OpenJPEG", *creation_options, source, target]
        case "vips":
            return ["vips", "jp2ksave", source, target, *options.split()]
        case "convert":
            return ["convert", source, *options.split(), target]
        case "Pillow":
            return ["python3", "-c", PILLOW_ENCODE, source, target, options]
        case "gdcmconv":
            return ["gdcmconv", "--j2k", *options.split(), source, target]
    raise ValueError(f"unknown client {client}")


def write_encoder_input(client, image, directory):
    """Writes an unsigned gray or RGB image in the format that `make_encode_command` expects."""
    if client != "gdcmconv":
        path = directory / ("in.ppm" if image.ndim == 3 else "in.pgm")
        header = b"P%d\n%d %d\n%d\n" % (3 + image.ndim, image.shape[1], image.shape[0], np.iinfo(image.dtype).max)
        path.write_bytes(header + image.astype(image.dtype.newbyteorder(">")).tobytes())
        return path
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(image, "RGB" if image.ndim == 3 else "MONOCHROME2", 8 * image.itemsize)
    dataset.save_as(directory / "in.dcm", enforce_file_format=True)
    return directory / "in.dcm"


def measure_encoding(library, client, options, image, directory):
    """Encodes `image`, decodes it with the real OpenJPEG, and returns the size in bytes and the PSNR in dB."""
    target = directory / ("out.dcm" if client == "gdcmconv" else "out.jp2")
    source = write_encoder_input(client, image, directory)
    run_client(library, *make_encode_command(client, options, source, target))
    if client == "gdcmconv":
        frame = next(pydicom.encaps.generate_frames(pydicom.dcmread(target).PixelData, number_of_frames=1))
        target = directory / "out.j2k"
        target.write_bytes(frame)
    planes = np.moveaxis(np.atleast_3d(image), -1, 0).ravel()
    squared_error = np.mean((decode_with_opj(None, target, directory).values - planes.astype(float)) ** 2)
    psnr = 10 * np.log10(float(np.iinfo(image.dtype).max) ** 2 / squared_error) if squared_error else np.inf
    return target.stat().st_size, psnr
