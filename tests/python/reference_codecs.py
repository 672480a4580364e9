"""Wrappers for the CLIs of OpenJPEG, OpenJPH and jxrlib, which have coding options that imagecodecs lacks."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

SEARCH_PATH = os.pathsep.join([str(Path(__file__).parents[2] / "build/peers/bin"), os.environ["PATH"]])
PROGRESSION_ORDERS = ["LRCP", "RLCP", "RPCL", "PCRL", "CPRL"]


class ReferenceCodecError(Exception):
    pass


def run_tool(program, *arguments):
    executable = shutil.which(program, path=SEARCH_PATH)
    assert executable, f"{program} is not installed; run `tools/setup test`"
    process = subprocess.run([executable, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    if process.returncode != 0:
        raise ReferenceCodecError(arguments, process.stdout, process.stderr)


def pack_samples(planes, bits):
    signed = planes[0].dtype.kind == "i"
    return b"".join(plane.astype(f"<{'i' if signed else 'u'}{1 if bits <= 8 else 2}").tobytes() for plane in planes)


def openjpeg_encode(planes, bits, *options, steps=None, suffix=".j2k"):
    """`planes[0]` has the size of the image, and `steps` holds each plane's (x, y) subsampling."""
    height, width = planes[0].shape
    layout = f"{width},{height},{len(planes)},{bits},{'s' if planes[0].dtype.kind == 'i' else 'u'}"
    if steps:
        layout += "@" + ":".join(f"{x}x{y}" for x, y in steps)
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "in.rawl"), Path(directory, "out" + suffix)
        # With an origin or odd sizes, OpenJPEG may read a few extra samples.
        source.write_bytes(pack_samples(planes, bits) * 2)
        run_tool("opj_compress", "-i", source, "-o", target, "-F", layout, *options)
        return target.read_bytes()


def openjph_encode(planes, bits, *options, steps):
    # OpenJPH computes the input row length as if the origin were 0.
    width = planes[0].shape[1]
    planes = [
        np.pad(plane, [(0, 0), (0, -(-width // x) - plane.shape[1])])
        for plane, (x, _) in zip(planes, steps, strict=True)
    ]
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "in.yuv"), Path(directory, "out.j2c")
        source.write_bytes(pack_samples(planes, bits))
        subsampling = ",".join(f"{{{x},{y}}}" for x, y in steps)
        layout = ["-num_comps", len(planes), "-bit_depth", bits, "-signed", "false", "-downsamp", subsampling]
        run_tool("ojph_compress", "-i", source, "-o", target, *layout, *options)
        return target.read_bytes()


def jxrlib_encode(image, *options):
    """Encodes an 8-bit gray or RGB image with JxrEncApp."""
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "in.pnm"), Path(directory, "out.jxr")
        source.write_bytes(b"P%d\n%d %d\n255\n" % (3 + image.ndim, *image.shape[1::-1]) + image.tobytes())
        run_tool("JxrEncApp", "-i", source, "-o", target, "-c", 2 if image.ndim == 2 else 9, *options)
        return target.read_bytes()


def read_pgx(path):
    header, data = path.read_bytes().split(b"\n", 1)
    *_, sign, bits, width, height = header.split()
    dtype = f">{'i' if sign == b'-' else 'u'}{1 if int(bits) <= 8 else 2}"
    return np.frombuffer(data, dtype).reshape(int(height), int(width))


def openjpeg_decode_planes(stream, *options, suffix=".j2k"):
    """Returns the decoded components.

    OpenJPEG converts three components to RGB if the last two are subsampled, or if a JP2 file declares sYCC.
    """
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "in" + suffix)
        source.write_bytes(stream)
        run_tool("opj_decompress", "-i", source, "-o", Path(directory, "out.pgx"), *options)
        return [read_pgx(path) for path in sorted(Path(directory).glob("out_*.pgx"))]
