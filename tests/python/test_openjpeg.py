"""Compares Debian's unmodified programs on the drop-in libopenjp2 with the same programs on the real library."""

import ctypes
import os
import re
import struct
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pytest

import openjpeg_clients as clients
import subband
from compare_openjpeg import compare_decoding, compare_encoding, run_with_both_libraries
from containers import write_svs
from reference_codecs import openjpeg_decode_planes, openjpeg_encode
from samples import GRAY, LAB, SRGB, SYCC, encode_classic, encode_ht, make_box, make_image, make_jp2
from test_docs import extract_samples

IMAGE = make_image(70, 90)


@pytest.fixture(scope="module")
def library(cli_path):
    return Path(subprocess.check_output([cli_path, "--openjpeg-library-dir"], text=True).removesuffix("\n"))


def make_palette_file():
    entries = make_image(1, 200).tobytes()
    palette = make_box(b"pclr", struct.pack(">HB3B", 200, 3, 7, 7, 7) + entries)
    mapping = make_box(b"cmap", b"".join(struct.pack(">HBB", 0, 1, column) for column in range(3)))
    return make_jp2(IMAGE[..., 0], SRGB, palette + mapping)


def make_abgr_file():
    # OpenJPEG loses the `alpha` flag of a channel that a later entry moves, so the opacity entry is last.
    rows = [(1, 0, 3), (2, 0, 2), (3, 0, 1), (0, 1, 0)]
    definitions = make_box(b"cdef", struct.pack(">H", 4) + b"".join(struct.pack(">HHH", *row) for row in rows))
    return make_jp2(make_image(70, 90, 4), SRGB, definitions)


def make_tiled_file():
    planes = list(np.moveaxis(IMAGE, -1, 0))
    return openjpeg_encode(planes, 8, "-t", "32,48", "-n", 3, "-r", "20,5,1", "-d", "3,5", "-TP", "R")


FILES = {
    "lossless": lambda: encode_classic(IMAGE),
    "lossy": lambda: encode_classic(IMAGE, reversible=False, level=40),
    "ht": lambda: encode_ht(IMAGE),
    "tiled": make_tiled_file,
    "gray16": lambda: make_jp2(make_image(70, 90, 1, np.uint16), GRAY),
    "sycc": lambda: make_jp2(IMAGE, SYCC),
    "lab": lambda: make_jp2(IMAGE, LAB),
    "palette": make_palette_file,
    "abgr": make_abgr_file,
}


def test_exports_the_functions_of_the_header_and_has_no_cuda(library):
    header = next(Path("/usr/include").glob("openjpeg-2.5/openjpeg.h")).read_text()
    names = set(re.findall(r"OPJ_CALLCONV\s+(opj_\w+)", header))
    assert len(names) > 50
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library / "libopenjp2.so.7"], text=True)
    assert set(symbols.split()) == names
    assert b"libcuda" not in (library / "libopenjp2.so.7").read_bytes()
    get_version = ctypes.CDLL(str(library / "libopenjp2.so.7")).opj_version
    get_version.restype = ctypes.c_char_p
    assert re.fullmatch(rb"2\.5\.\d+", get_version())


def test_documented_sample_loads_the_library(library, cli_path, tmp_path):
    (tmp_path / "scene.jp2").write_bytes(make_jp2(IMAGE, SRGB))
    (tmp_path / "subband").symlink_to(cli_path)
    (sample,) = extract_samples("docs/plugins.md", "sh")
    environment = os.environ | {"PATH": f"{tmp_path}:/usr/bin", "LD_DEBUG": "libs"}
    process = subprocess.run(["bash", "-ec", sample], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert f"calling init: {library}/libopenjp2.so.7" in process.stderr
    np.testing.assert_array_equal(imagecodecs.imread(tmp_path / "scene.png"), IMAGE)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("client", ["opj_decode", "opj_decompress", "pdftoppm", "Pillow"])
def test_client_decodes_as_with_the_real_library(library, tmp_path, client, name):
    (tmp_path / "image").write_bytes(FILES[name]())
    outcome, details = compare_decoding(library, client, tmp_path / "image")
    assert outcome in ({"equal", "within 1"} if name == "lossy" else {"equal"}), details


@pytest.mark.parametrize(
    "options", ["-r 1", "-l 1", "-d 10,20,70,60", "-r 2 -d 10,20,70,60", "-t 4", "-c 2,0", "-threads 2 -allow-partial"]
)
def test_decoding_options_match_the_real_library(library, tmp_path, options):
    (tmp_path / "image").write_bytes(make_tiled_file())
    expected, actual = run_with_both_libraries(
        library,
        lambda library, directory: clients.decode_with_opj(library, tmp_path / "image", directory, *options.split()),
    )
    assert clients.measure_difference(expected, actual) == 0


@pytest.mark.parametrize("compression", [33003, 33005])
def test_openslide_reads_without_a_seek_function(library, tmp_path, compression):
    path = write_svs(tmp_path / "slide.svs", make_image(128, 192), compression)
    assert compare_decoding(library, "OpenSlide", path) == ("equal", None)


def test_second_decode_into_an_image_with_a_palette_fails_as_with_the_real_library(library, tmp_path):
    (tmp_path / "image").write_bytes(make_palette_file())
    second_decode = "opj.opj_set_decode_area(codec, image, 0, 0, 8, 8) and opj.opj_decode(codec, stream, image)"
    script = clients.DIRECT_DECODE.replace("image = image.contents", f"sys.exit({second_decode})")
    for directory in None, library:
        clients.run_client(directory, "python3", "-c", script, tmp_path / "image")


def test_decodes_a_window_of_a_large_ht_tile(library, tmp_path):
    image = make_image(1100, 1100, 1)
    (tmp_path / "image").write_bytes(encode_ht(image))
    window = clients.decode_with_opj(library, tmp_path / "image", tmp_path, "-d", "1024,512,1100,1024")
    np.testing.assert_array_equal(window.values, image[512:1024, 1024:].ravel())


@pytest.mark.parametrize(
    ("client", "options"),
    [
        ("opj_compress", "-n 3"),
        ("opj_compress", "-n 3 -r 10,5 -t 64,40 -p RPCL -TP R -PLT -TLM -SOP -EPH -b 32,16"),
        ("opj_compress", "-n 3 -I -q 30,38 -c [64,64] -p CPRL"),
        ("opj_compress", "-n 3 -I -d 3,5 -T 1,2 -t 50,50"),
        ("opj_compress", "-n 3 -POC T1=0,0,1,2,3,CPRL/T1=2,0,1,3,3,LRCP"),
        ("Pillow", "{}"),
        ("Pillow", "{'irreversible': True, 'quality_layers': [8, 4], 'tile_size': (64, 64), 'mct': 1}"),
    ],
)
def test_client_encodes_as_well_as_with_the_real_library(library, client, options):
    outcome, details = compare_encoding(library, client, options, IMAGE)
    assert outcome == "encoded", details


@pytest.mark.parametrize(("options", "profile", "tile_part_count"), [("-cinema2K 24", 3, 3), ("-cinema4K", 4, 6)])
def test_encodes_the_cinema_profiles(library, tmp_path, options, profile, tile_part_count):
    planes = np.moveaxis(make_image(70, 90, 3, np.uint16, bits=12), -1, 0)
    (tmp_path / "in.rawl").write_bytes(planes.astype("<u2").tobytes())
    arguments = ["-i", tmp_path / "in.rawl", "-F", "90,70,3,12,u", "-o", tmp_path / "out.j2k", *options.split()]
    clients.run_client(library, "opj_compress", *arguments)
    stream = (tmp_path / "out.j2k").read_bytes()
    assert struct.unpack_from(">H", stream, 6) == (profile,)
    assert stream.count(b"\xff\x90\x00\x0a") == tile_part_count and not subband.info(stream).reversible
    assert np.abs(np.array(openjpeg_decode_planes(stream), int) - planes).max() <= 4


def test_unsupported_parameter_is_reported_by_name(library, tmp_path):
    with pytest.raises(clients.ClientError, match="opj_cparameters_t::mode"):
        clients.measure_encoding(library, "opj_compress", "-n 3 -M 1", IMAGE, tmp_path)
