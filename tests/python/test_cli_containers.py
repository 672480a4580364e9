"""`subband info` and `subband decode` for slides, DICOM files and URLs. Each run starts Python, so runs are shared."""

import json
import os
import sys

import numpy as np
import openslide
import pydicom
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from range_server import RangeServer

from containers import make_dataset, subsample_image, write_dicom, write_dicom_slide, write_svs
from samples import encode_classic, encode_ht, make_image

IMAGE = make_image(128, 192)
FRAMES = [make_image(32, 48, 1, np.uint16, seed, bits=12) for seed in range(2)]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.setenv("SUBBAND_PYTHON", sys.executable)
    (directory := tmp_path / "in").mkdir()
    write_svs(directory / "slide.svs", IMAGE, 33005, 64, (1, 4))
    attributes = {"RescaleSlope": 2, "RescaleIntercept": -1024, "WindowCenter": 900, "WindowWidth": 2001}
    write_dicom(directory / "stack.dcm", list(map(encode_classic, FRAMES)), FRAMES[0], **attributes)
    (directory / "plain.jph").write_bytes(encode_ht(IMAGE))
    return directory


def test_info_describes_containers_and_isolates_failures(run_cli, inputs):
    (inputs / "broken.dcm").write_bytes((inputs / "stack.dcm").read_bytes()[:400])
    report = make_dataset(SOPClassUID=pydicom.uid.BasicTextSRStorage, SOPInstanceUID="1.2.3", Modality="SR")
    report.save_as(inputs / "report.dcm", implicit_vr=True, enforce_file_format=True)
    process = run_cli("info", "--json", "in", status=1)
    plain, slide, stack = map(json.loads, process.stdout.splitlines())
    assert (plain["container"], plain["frames"]) == (None, 1)
    assert (stack["container"], stack["frames"], stack["dtype"], stack["width"]) == ("dicom", 2, "uint16", 48)
    assert (slide["vendor"], slide["mpp"], slide["objective_power"]) == ("aperio", [0.5, 0.5], 20)
    assert slide["pyramid"][1] == {"width": 48, "height": 32, "downsample": 4}
    broken_line, report_line = process.stderr.splitlines()
    assert "broken.dcm" in broken_line and "report.dcm: warning: left out" in report_line
    listing = run_cli("info", "in/slide.svs").stdout
    assert "0.5 x 0.5 micrometers" in listing and "48 x 32, downsample 4" in listing
    assert "tile levels" in listing and "64 x 64, 8 bits unsigned, in each tile" in listing


def test_decodes_a_region_of_a_level_from_paths_and_urls(run_cli, inputs, tmp_path):
    with RangeServer({"remote.svs": (inputs / "slide.svs").read_bytes()}) as server:
        remote = server.url.replace("://", "://user:hunter2@") + "/remote.svs?token=hunter2"
        arguments = ["in/slide.svs", remote, "in/stack.dcm", "-o", "out/", "--region=16,8,64,32", "--level=1"]
        process = run_cli("decode", *arguments, status=1)
        assert "stack.dcm" in process.stderr and "--frame" in process.stderr
        process = run_cli("decode", remote, "-o", "out/", status=1)
        assert "remote.png exists" in process.stderr and "hunter2" not in process.stderr
    assert sorted(os.listdir(tmp_path / "out")) == ["remote.png", "slide.png"]
    assert (tmp_path / "out/remote.png").stat().st_mode & 0o077 == 0
    for path in (tmp_path / "out").iterdir():
        assert_array_equal(Image.open(path), subsample_image(IMAGE, 4)[2:10, 4:20])


def test_names_the_outputs_of_a_mixed_directory(run_cli, tmp_path):
    (directory := tmp_path / "mixed").mkdir()
    (directory / "a.jph").write_bytes(encode_ht(IMAGE))
    tifffile.imwrite(directory / "a.tif", IMAGE[::-1])
    for index, frame in enumerate(FRAMES):
        write_dicom(directory / f"1.2.840.{index}", [encode_classic(frame)], frame)
    assert "a.tif: warning: left out" in run_cli("decode", "mixed", "-o", "out/", "--format=npy").stderr
    outputs = {path.stem: np.load(path) for path in (tmp_path / "out").iterdir()}
    np.testing.assert_equal(outputs, {"a": IMAGE, "1.2.840.0": FRAMES[0], "1.2.840.1": FRAMES[1]})


def test_writes_thumbnails_and_associated_images(run_cli, inputs, tmp_path):
    reference = openslide.OpenSlide(inputs / "slide.svs")
    (tmp_path / "levels").mkdir()
    write_dicom_slide(tmp_path / "levels/0.dcm", [IMAGE])
    run_cli("decode", "levels", "-o", "dicom.png", "--thumbnail=500")
    assert_array_equal(Image.open(tmp_path / "dicom.png"), IMAGE)
    run_cli("decode", "in/slide.svs", "-o", "thumbnail.png", "--thumbnail=30")
    assert_array_equal(Image.open(tmp_path / "thumbnail.png"), reference.get_thumbnail((30, 30)))
    run_cli("decode", "in/slide.svs", "-o", "associated.png", "--associated=thumbnail")
    assert_array_equal(Image.open(tmp_path / "associated.png"), subsample_image(IMAGE, 8))


def test_writes_modality_values_and_windows(run_cli, tmp_path):
    values = 2.0 * np.array(FRAMES) - 1024
    run_cli("decode", "in/stack.dcm", "-o", "values.tif", "--frame=all", "--rescale")
    assert_array_equal([tifffile.imread(tmp_path / f"values_{frame}.tif") for frame in range(2)], values)
    run_cli("decode", "in/stack.dcm", "-o", "window.png", "--frame=1", "--window=auto")
    expected = 255 * np.clip((values[1] - 899.5) / 2000 + 0.5, 0, 1)
    assert np.abs(np.asarray(Image.open(tmp_path / "window.png")) - expected).max() <= 0.501


def test_resizes_containers_and_standalone_images_alike(run_cli, tmp_path):
    run_cli("decode", "in/slide.svs", "in/plain.jph", "-o", "out/", "--size=20x10", "--resample=lanczos")
    for name in ("slide.png", "plain.png"):
        assert_array_equal(Image.open(tmp_path / "out" / name), Image.fromarray(IMAGE).resize((20, 10), Image.LANCZOS))


def test_missing_python_fails_only_containers(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SUBBAND_PYTHON", "/nonexistent/python")
    process = run_cli("decode", "in", "memory://user:hunter2@bucket/a.svs", "-o", "out/", status=1)
    assert process.stderr.count("SUBBAND_PYTHON") == 3 and "hunter2" not in process.stderr
    assert os.listdir(tmp_path / "out") == ["plain.png"]
