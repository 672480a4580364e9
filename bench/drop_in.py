"""Times whole commands of Debian's programs with the real libopenjp2 and with the drop-in one.

Requires the test dependencies and the programs in docs/contributing.md. Each program is limited to one thread, and the
time is the smallest CPU time (user and system) of the runs, which alternate between the libraries. For decoding, it
also prints the share of OpenJPEG's command that is spent in the library's functions, and the ratio for those alone.
"""

import argparse
import functools
import importlib
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

import subband

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
clients = importlib.import_module("openjpeg_clients")
writers = importlib.import_module("containers")

ONE_THREAD = {"GDAL_NUM_THREADS": "1", "VIPS_CONCURRENCY": "1", "OMP_NUM_THREADS": "1"}
PILLOW_LOAD = "import sys; from PIL import Image; Image.open(sys.argv[1]).load()"
OPENSLIDE_READ = """
import ctypes, sys
library, side = ctypes.CDLL("libopenslide.so.0"), int(sys.argv[2])
library.openslide_open.restype = library.openslide_get_error.restype = ctypes.c_void_p
slide = ctypes.c_void_p(library.openslide_open(sys.argv[1].encode()))
zero, size = ctypes.c_int64(0), ctypes.c_int64(side)
library.openslide_read_region(slide, ctypes.create_string_buffer(4 * side * side), zero, zero, 0, size, size)
sys.exit(bool(library.openslide_get_error(slide)))
"""
Command = list[Any]


def make_mosaic(directory: Path, side: int) -> Any:
    """Returns a square of 512 x 512 crops of the 8-bit RGB pictures in `directory`."""
    pictures = (imagecodecs.png_decode(path.read_bytes()) for path in sorted(directory.glob("*.png")))
    crops = [
        image[:512, :512] for image in pictures if image.dtype == np.uint8 and image[:512, :512].shape == (512, 512, 3)
    ]
    count = -(-side // 512)
    rows = [np.hstack([crops[(y * count + x) % len(crops)] for x in range(count)]) for y in range(count)]
    return np.ascontiguousarray(np.vstack(rows)[:side, :side])


def list_cases(image: Any, directory: Path) -> dict[str, Callable[[], Command]]:
    """Returns a function for each case, which writes its input and returns its command."""
    side, output = len(image), directory / "out"
    coding_options: dict[str, dict[str, Any]] = {
        "lossless": {"coder": "classic", "tile": (1024, 1024)},
        "lossy": {"coder": "classic", "bpp": 2.0},
        "ht": {"coder": "ht"},
    }

    @functools.cache
    def write_file(coding: str) -> Path:
        path = directory / f"{coding}.jp2"
        path.write_bytes(bytes(subband.encode(image, backend="cpu", **coding_options[coding])))
        return path

    def write_pdf(coding: str) -> Any:
        return clients.write_pdf(directory / "in.pdf", write_file(coding).read_bytes(), side, side)

    def encode_codestream(pixels: Any, coding: str) -> bytes:
        options: dict[str, Any] = coding_options[coding] | {"tile": None, "format": "j2k"}
        return bytes(subband.encode(np.ascontiguousarray(pixels), backend="cpu", **options))

    def write_dicom(coding: str) -> Any:
        # GDCM rejects an irreversible codestream in the lossless transfer syntax.
        lossy_options = {"syntax": "1.2.840.10008.1.2.4.91", "PhotometricInterpretation": "YBR_ICT"}
        options = lossy_options if coding == "lossy" else {}
        return writers.write_dicom(directory / "j2k.dcm", [encode_codestream(image, coding)], image, **options)

    def write_slide(coding: str) -> Path:
        tiles = [encode_codestream(tile, coding) for tile in writers.split_into_tiles(image, 256)]
        with writers.tifffile.TiffWriter(directory / "in.svs") as writer:
            writers.write_aperio_level(writer, tiles, image.shape, 256, 33005)
        return directory / "in.svs"

    def make_encode_command(client: str, options: str) -> Any:
        source = clients.write_encoder_input(client, image, directory)
        return clients.make_encode_command(client, options, source, f"{output}.jp2")

    decoders: dict[str, Callable[[str], Command]] = {
        "opj_decompress": lambda coding: ["opj_decompress", "-i", write_file(coding), "-o", f"{output}.bmp"],
        "gdal_translate": lambda coding: ["gdal_translate", "-q", write_file(coding), f"{output}.tif"],
        "vips": lambda coding: ["vips", "copy", write_file(coding), f"{output}.v"],
        "pdftoppm": lambda coding: ["pdftoppm", "-r", 72, write_pdf(coding), output],
        "convert": lambda coding: ["convert", write_file(coding), f"{output}.ppm"],
        "Pillow": lambda coding: ["python3", "-c", PILLOW_LOAD, write_file(coding)],
        "gdcmconv": lambda coding: ["gdcmconv", "--raw", write_dicom(coding), f"{output}.dcm"],
        "OpenSlide": lambda coding: ["python3", "-c", OPENSLIDE_READ, write_slide(coding), side],
    }
    encoders = {
        "opj_compress": ("", "-I -r 12"),
        "gdal_translate": ("REVERSIBLE=YES QUALITY=100", ""),
        "vips": ("--lossless", ""),
        "convert": ("", "-quality 40"),
        "Pillow": ("{}", "{'irreversible': True, 'quality_layers': [12], 'mct': 1}"),
        "gdcmconv": ("", "--lossy -r 12 --irreversible"),
    }
    cases: dict[str, Callable[[], Command]] = {}
    for client, make_command in decoders.items():
        for coding in coding_options:
            cases[f"decode/{client}/{coding}"] = functools.partial(make_command, coding)
    for client, option_sets in encoders.items():
        for coding, options in zip(("lossless", "lossy"), option_sets, strict=True):
            cases[f"encode/{client}/{coding}"] = functools.partial(make_encode_command, client, options)
    return cases


def build_timer(directory: Path) -> Path:
    source, timer = Path(__file__).with_name("openjpeg_timer.c"), directory / "timer.so"
    subprocess.run(["cc", "-std=c23", "-O2", "-shared", "-fPIC", source, "-o", timer], check=True)
    return timer


def measure_cpu_seconds(library: str | None, command: Command, timer: Path) -> tuple[float, float]:
    """Returns the CPU time of the whole command, and that of the library's decoding functions."""
    output = timer.with_suffix(".txt")
    output.write_text("nan")
    environment = ONE_THREAD | {"LD_PRELOAD": str(timer), "OPENJPEG_TIMER_OUTPUT": str(output)}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    clients.run_client(library, *command, environment=environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, float(output.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="a directory with 8-bit RGB PNG files")
    parser.add_argument("--library-dir", help="default: the output of `subband --openjpeg-library-dir`")
    parser.add_argument("--side", type=int, default=4096, help="the image's width and height")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", metavar="REGEX", help="selects cases by name")
    arguments = parser.parse_args()
    library = arguments.library_dir or subprocess.check_output(["subband", "--openjpeg-library-dir"], text=True).strip()
    print(f"{'case':32} {'OpenJPEG':>9} {'subband':>9} {'ratio':>6} {'decoding share':>15} {'decoding ratio':>15}")
    with tempfile.TemporaryDirectory() as directory:
        timer = build_timer(Path(directory))
        for name, make_command in list_cases(make_mosaic(arguments.pictures, arguments.side), Path(directory)).items():
            if not re.search(arguments.only, name):
                continue
            command = make_command()
            runs = [
                [measure_cpu_seconds(path, command, timer) for path in (None, library)] for _ in range(arguments.runs)
            ]
            (real_seconds, real_decoding_seconds), (seconds, decoding_seconds) = np.min(runs, axis=0)
            line = f"{name:32} {real_seconds:7.2f} s {seconds:7.2f} s {real_seconds / seconds:6.1f}"
            if name.startswith("decode/"):
                line += (
                    f" {real_decoding_seconds / real_seconds:15.0%} {real_decoding_seconds / decoding_seconds:15.1f}"
                )
            print(line, flush=True)


if __name__ == "__main__":
    main()
