"""Runs Debian's programs with the real libopenjp2 and with the drop-in one, and prints each difference.

Decoding covers every JPEG 2000, DICOM and TIFF file under DIRECTORY, and encoding a crop of the first 8-bit RGB and
16-bit gray PNG. The client `opj_decode` calls the library directly, which separates the library's differences from
those that a program's color conversion amplifies.

The exit status is 1 if a line says FAILED: samples differ by more than 1 (0 for a lossless file), an encoding is worse
than OpenJPEG's, or a program crashes only with the drop-in library. The fault may be OpenJPEG's or the program's.
"""

import argparse
import collections
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np

import openjpeg_clients as clients

ENCODINGS = {
    "opj_compress": ["", "-r 40,20,10 -t 200,150 -p RPCL -TP R -PLT -TLM -SOP -EPH", "-I -q 30,40 -c [128,128]"],
    "gdal_translate": [
        "REVERSIBLE=YES QUALITY=100",
        "",
        "QUALITY=5,10 BLOCKXSIZE=128 BLOCKYSIZE=128 TILEPARTS=RESOLUTIONS PLT=YES TLM=YES WRITE_METADATA=YES",
    ],
    "vips": ["--lossless", "", "--Q 35 --subsample-mode off --tile-width 128"],
    "convert": ["", "-quality 40", "-define jp2:rate=20"],
    "Pillow": [
        "{}",
        "{'irreversible': True, 'quality_layers': [40, 20], 'tile_size': (128, 128), 'mct': 1}",
        "{'quality_mode': 'dB', 'quality_layers': [35], 'offset': (3, 5), 'tile_size': (600, 600)}",
    ],
    "gdcmconv": ["", "--lossy -r 10", "--lossy -q 40 --irreversible"],
}


def get_file_kind(path):
    data = path.read_bytes()
    if data.startswith((b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")):
        return "jpeg2000"
    if clients.find_codestream_info(path) is None:
        return None
    if data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "tiff"
    return "dicom" if data[128:132] == b"DICM" or path.suffix == ".dcm" else None


def run_with_both_libraries(library, function):
    """Returns the result or the ClientError of `function(library, directory)` for the real and the drop-in library."""
    results = []
    for library_directory in None, library:
        with tempfile.TemporaryDirectory() as directory:
            try:
                results.append(function(library_directory, Path(directory)))
            except clients.ClientError as error:
                results.append(error)
    return results


def classify_errors(expected, actual):
    """Returns the outcome and its details if either result is an error, and otherwise None."""
    if isinstance(actual, clients.ClientCrash) and not isinstance(expected, clients.ClientCrash):
        return "FAILED", actual
    if isinstance(expected, Exception):
        return ("both reject", None) if isinstance(actual, Exception) else ("only subband accepts", expected)
    return ("only OpenJPEG accepts", actual) if isinstance(actual, Exception) else None


def compare_decoding(library, client, path):
    decode = clients.DECODERS[client].decode
    expected, actual = run_with_both_libraries(library, lambda library, directory: decode(library, path, directory))
    if outcome := classify_errors(expected, actual):
        return outcome
    difference = clients.measure_difference(expected, actual)
    info = clients.find_codestream_info(path)
    if difference <= (0 if info and info.reversible else 1):
        return "within 1" if difference else "equal", None
    return "FAILED", f"samples differ by {difference:g}"


def compare_encoding(library, client, options, image):
    expected, actual = run_with_both_libraries(
        library, lambda library, directory: clients.measure_encoding(library, client, options, image, directory)
    )
    if outcome := classify_errors(expected, actual):
        return outcome
    (expected_size, expected_psnr), (size, psnr) = expected, actual
    details = f"{size} bytes at {psnr:.2f} dB; OpenJPEG: {expected_size} bytes at {expected_psnr:.2f} dB"
    # A smaller file may have a lower PSNR: about 6 dB for each bit per sample.
    allowed_loss = 0.5 + 6 * 8 * max(expected_size - size, 0) / image.size
    is_comparable = psnr >= expected_psnr - allowed_loss and size <= 1.05 * expected_size + 100
    return "encoded" if is_comparable else "FAILED", details


def load_pictures(paths):
    pictures = {}
    for path in paths:
        image = imagecodecs.png_decode(path.read_bytes())
        kind = image.dtype.itemsize, image.shape[2:]
        if kind in {(1, (3,)), (2, ())} and min(image.shape[:2]) >= 500:
            pictures.setdefault(kind, (path, np.ascontiguousarray(image[100:500, :500])))
    return pictures.values()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--library-dir", help="default: the output of `subband --openjpeg-library-dir`")
    parser.add_argument("--only", default="", metavar="REGEX", help="selects lines by `CLIENT FILE [OPTIONS]`")
    arguments = parser.parse_args()
    library = arguments.library_dir or subprocess.check_output(["subband", "--openjpeg-library-dir"], text=True).strip()
    if not Path(library, "libopenjp2.so.7").exists():
        parser.error(f"{library} has no libopenjp2.so.7")
    counts = collections.defaultdict(collections.Counter)

    def run_case(client, path, options, compare, *inputs):
        name = f"{client} {path.relative_to(arguments.directory)} {options}".strip()
        if re.search(arguments.only, name):
            outcome, details = compare(library, client, *inputs)
            counts[client][outcome] += 1
            if details is not None:
                print(f"{outcome}\t{name}\t{details}", flush=True)

    paths = sorted(path for path in arguments.directory.rglob("*") if path.is_file())
    for path in paths:
        file_kind = get_file_kind(path)
        for client, decoder in clients.DECODERS.items():
            if decoder.file_kind == file_kind:
                run_case(client, path, "", compare_decoding, path)
    for path, image in load_pictures(path for path in paths if path.suffix == ".png"):
        for client, option_sets in ENCODINGS.items():
            for options in option_sets:
                run_case(client, path, options, compare_encoding, options, image)
    for client, outcomes in counts.items():
        print(f"{client}: " + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    return not counts or any(outcomes["FAILED"] for outcomes in counts.values())


if __name__ == "__main__":
    sys.exit(main())
