"""Tests that the CLI's output equals the Python package's. `make clang` and `make arm64` use different builds."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest

import subband
from jpegs import encode_jpeg
from samples import encode_classic, encode_ht, make_image

IMAGES = {
    "rgb": make_image(131, 203),
    "deep": make_image(70, 150, 1, np.uint16, seed=1),
    "signed": make_image(65, 67, 1, np.int16, seed=2),
}
FILES = {
    **{f"{name}_ht.j2k": encode_ht(image) for name, image in IMAGES.items()},
    **{f"{name}_ht_lossy.j2k": encode_ht(image, reversible=False, level=0.01) for name, image in IMAGES.items()},
    **{f"{name}_classic.j2k": encode_classic(image) for name, image in IMAGES.items()},
    **{
        f"{name}_classic_lossy.j2k": encode_classic(image, reversible=False, level=35) for name, image in IMAGES.items()
    },
    **{f"{name}_lossy.jxr": bytes(imagecodecs.jpegxr_encode(IMAGES[name], level=0.7)) for name in ["rgb", "deep"]},
    **{f"rgb_{kind}.jpg": encode_jpeg(IMAGES["rgb"], subsampling=kind) for kind in range(3)},
}


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "in").mkdir()
    for name, file in FILES.items():
        (tmp_path / "in" / name).write_bytes(file)
    return tmp_path / "in"


@pytest.mark.parametrize("reduce", [0, 1])
def test_cli_decode_matches_package(run_cli, directory, tmp_path, reduce):
    run_cli("decode", directory, "-o", "out/", "--format", "npy", "--reduce", reduce)
    for name, file in FILES.items():
        actual = np.load((tmp_path / "out" / name).with_suffix(".npy"))
        np.testing.assert_array_equal(actual, subband.decode(file, reduce=reduce), name, strict=True)


def test_cli_transcode_matches_package(run_cli, directory, tmp_path):
    run_cli("transcode", directory, "-o", "out/")
    for name, file in FILES.items():
        assert (tmp_path / "out" / name).with_suffix(".jph").read_bytes() == bytes(subband.transcode(file)), name


@pytest.mark.parametrize(("coder", "suffix"), [("ht", "jph"), ("classic", "jp2")])
@pytest.mark.parametrize("options", [{}, {"quality": 70}, {"bpp": 1.5, "layers": 3}], ids=str)
def test_cli_encode_matches_package(run_cli, tmp_path, coder, suffix, options):
    for name, image in IMAGES.items():
        np.save(tmp_path / name, image)
    flags = [f"--{name}={value}" for name, value in options.items()]
    run_cli("encode", *tmp_path.iterdir(), "-o", "out/", "--format", suffix, *flags)
    for name, image in IMAGES.items():
        expected = bytes(subband.encode(image, coder=coder, **options))
        assert (tmp_path / "out" / f"{name}.{suffix}").read_bytes() == expected, name


@pytest.mark.filterwarnings("ignore::subband.DecodeWarning")
def test_cli_decode_matches_package_on_external_files(run_cli, pytestconfig, tmp_path):
    if not (directory := pytestconfig.getoption("--files")):
        pytest.skip("--files was not passed")
    compared = 0
    for path in sorted(path for path in Path(directory).resolve().rglob("*") if path.is_file()):
        try:
            expected = subband.decode(path)
        except subband.Error:
            continue
        run_cli("decode", path, "-o", "out.npy", "--overwrite")
        actual = np.load(tmp_path / "out.npy")
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), path
        assert actual.tobytes() == expected.tobytes(), path
        compared += 1
    print(f"{compared} files are identical")
    assert compared
