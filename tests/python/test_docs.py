"""Tests that the code samples in the documentation run, and that its links resolve."""

import os
import re
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import subband
from containers import write_dicom, write_series, write_svs
from datasets import make_image_dataset
from jpegs import decode_with_pillow, encode_jpeg, split_tables
from samples import SRGB, encode_classic, encode_ht, make_image, make_jp2

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCENE = make_image(300, 400)
# The languages of each page's samples that are tested, here or in the file that the comment names.
TESTED_LANGUAGES = {
    "README.md": {"python", "sh"},
    "archives.md": {"python", "sh"},  # And test_ray.py
    "cli.md": {"sh"},
    "cpp.md": {"c", "cmake", "cpp", "sh"},  # test_install.py
    "dicom.md": {"python"},  # test_dicom_training.py
    "plugins.md": {"python", "sh"},  # And test_openjpeg.py
    "python.md": {"python"},
    "remote.md": {"python"},  # test_remote_sources.py
    "scenes.md": {"python"},  # test_bands.py
    "slides.md": {"python"},  # test_monai_slides.py
    "training.md": {"python"},  # test_training.py
}


def extract_samples(page, language):
    """Returns the page's code blocks in `language`, without the lines that build or install."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    install_pattern = r"^(make|pip install|sudo apt-get|python3 -m venv) (.*\\\n)*.*\n"
    return [block for text in blocks if (block := re.sub(install_pattern, "", text, flags=re.M))]


def test_every_sample_language_is_tested():
    for page in PAGES:
        languages = {
            language for language in re.findall(r"```(\S+)", page.read_text()) if extract_samples(page, language)
        }
        assert languages == TESTED_LANGUAGES.get(page.name, set()), page.name


def test_readme_lists_every_page():
    index = PAGES[0].read_text().partition("## Documentation")[2]
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", index, re.M)
    assert sorted(ROOT / name for name in listed) == PAGES[1:]


def test_readme_package_list_matches_build_dependencies():
    listed = re.search(r"apt-get install (.*)", PAGES[0].read_text().replace("\\\n", ""))[1]
    assert listed.split() == (ROOT / "cmake/packages.txt").read_text().split()


def test_relative_links_and_anchors_resolve():
    for page in [*ROOT.glob("*.md"), *PAGES[1:], *ROOT.glob("src/**/README.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / (name or page.name)
            assert target.exists(), (page, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], (page, anchor)


@pytest.fixture
def run_shell_samples(cli_path, tmp_path):
    """Returns a function that runs a page's shell samples in order on generated input files, and returns stdout."""
    gray = make_image(64, 64, 1, np.uint16, bits=12)
    tile, tables = split_tables(encode_jpeg(make_image(64, 64), subsampling=0))
    jxr = bytes(imagecodecs.jpegxr_encode(make_image(), level=1.0))
    files = {
        "scene.jp2": make_jp2(SCENE, SRGB),
        "scans/a.j2k": encode_classic(make_image()),
        "scans/b.j2k": encode_ht(make_image(seed=1)),
        "pictures/c.png": imagecodecs.png_encode(make_image(seed=2)),
        "frames/d.png": imagecodecs.png_encode(gray),
        "old/e.j2k": encode_classic(make_image(seed=3)),
        "tiles/f.jpg": tile,
        "slide.tables": tables,
        "streams/g.jxr": jxr[jxr.index(b"WMPHOTO") :],
        "archive/h.j2k": encode_classic(make_image(seed=4)),
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    tifffile.imwrite(tmp_path / "scan.tif", SCENE)
    write_svs(tmp_path / "slide.svs", make_image(100, 100), 33005)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/subband").symlink_to(cli_path)
    environment = os.environ | {
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "PYTHONPATH": str(Path(subband.__file__).parents[1]),
        "SUBBAND_PYTHON": sys.executable,
    }

    def run(page):
        command = ["bash", "-e", "-o", "pipefail", "-c", "".join(extract_samples(page, "sh"))]
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE).stdout

    return run


def test_readme_shell_samples_run(run_shell_samples, tmp_path):
    assert b"400 x 300" in run_shell_samples("README.md")
    assert_array_equal(imagecodecs.imread(tmp_path / "pictures/a.png"), make_image())
    assert not subband.info(tmp_path / "archive/a.jph").reversible
    assert_array_equal(subband.decode(tmp_path / "archive/e.jph"), make_image(seed=3))


def test_cli_page_shell_samples_run(run_shell_samples, tmp_path):
    assert run_shell_samples("docs/cli.md").endswith(b"\nscans/a.j2k\n")
    assert tifffile.imread(tmp_path / "window.tif").shape == (64, 128, 3)
    assert imagecodecs.imread(tmp_path / "overview.png").shape == (100, 100, 3)
    assert subband.info(tmp_path / "scan.jp2").layers == 4
    assert subband.info(tmp_path / "dicom/d.j2k").components[0].bits == 12
    assert subband.info(tmp_path / "small/f.jph").color == "rgb"
    assert_array_equal(imagecodecs.jpegxr_decode((tmp_path / "files/g.jxr").read_bytes()), make_image())


def test_archives_page_shell_samples_run(run_shell_samples, tmp_path):
    run_shell_samples("docs/archives.md")
    assert_array_equal(subband.decode(tmp_path / "converted/h.jph"), make_image(seed=4))
    assert not subband.open(tmp_path / "small.svs").info.reversible


def test_readme_python_sample_runs(tmp_path, monkeypatch, backend):
    monkeypatch.chdir(tmp_path)
    photo, volume = encode_jpeg(make_image(96, 128)), make_image(24, 24, 3, np.int16).transpose(2, 0, 1).copy()
    write_svs("slide.svs", SCENE, 33005)
    Path("ct").mkdir()
    write_series(Path("ct"), volume)
    Path("scene.jp2").write_bytes(make_jp2(SCENE, SRGB))
    Path("photo.jpg").write_bytes(photo)
    sample = "".join(extract_samples("README.md", "python"))
    exec(sample.replace('device="cpu"', f"backend={backend!r}"), names := {})
    assert_array_equal(names["patches"], [SCENE[:224, :224], SCENE[64:288, 128:352]])
    assert_array_equal(names["volume"], volume.astype(np.float32) - 1024)
    for actual, source in zip(names["images"], (SCENE, decode_with_pillow(photo)), strict=True):
        assert_array_equal(actual, Image.fromarray(source).resize((224, 224), Image.Resampling.BILINEAR))


def test_python_page_samples_run_in_order(tmp_path, monkeypatch):
    scene, tiles = make_image(300, 400), [make_image(256, 256, seed=seed) for seed in range(3)]
    (tmp_path / "scene.jp2").write_bytes(make_jp2(scene, SRGB))
    volume = make_image(24, 24, 3, np.int16).transpose(2, 0, 1).copy()
    write_dicom(tmp_path / "multiframe.dcm", list(map(encode_classic, volume)), volume[0])
    monkeypatch.chdir(tmp_path)
    names = {"tiles": [encode_ht(tile) for tile in tiles]}
    for sample in extract_samples("docs/python.md", "python"):
        exec(sample, names)
    assert names["total"] == scene.sum()
    assert np.array_equal(names["out"], tiles)
    assert_array_equal(names["pairs"][1, ..., 0], volume[2, 8:, 8:])
    assert_array_equal(imagecodecs.jpeg2k_decode(Path("copy.jph").read_bytes()), scene)


def test_plugins_page_samples_run(tmp_path):
    pytest.importorskip("zarr", "3.1")
    scene, frame = make_image(300, 400), make_image(128, 128, 1, np.int16)
    (tmp_path / "scene.jp2").write_bytes(make_jp2(scene, SRGB))
    make_image_dataset(frame[None], "MONOCHROME2", 16, [encode_classic(frame)]).save_as(
        tmp_path / "slice.dcm", enforce_file_format=True
    )
    # Plug-in registration changes global state, so run the samples in a subprocess.
    script = ["import numpy", "volume = numpy.ones((9, 20, 20), 'i2')", *extract_samples("docs/plugins.md", "python")]
    script += ["assert pydicom.pixels.get_decoder(pydicom.uid.JPEG2000).available_plugins == ('subband',)"]
    script += ["numpy.save('pixels', pixels)"]
    environment = os.environ | {"PYTHONPATH": str(Path(subband.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", "\n".join(script)], cwd=tmp_path, env=environment, check=True)
    assert np.array_equal(np.load(tmp_path / "pixels.npy"), frame)
    assert subband.info(tmp_path / "half.jph").shape == (150, 200, 3)


def test_archives_page_python_sample_runs(tmp_path, monkeypatch):
    """The page's Ray sample is run by test_ray.py."""
    (tmp_path / "archive/ct").mkdir(parents=True)
    make_image_dataset(make_image()[None], "RGB").save_as(tmp_path / "archive/ct/IM1", enforce_file_format=True)
    monkeypatch.chdir(tmp_path)
    exec(extract_samples("docs/archives.md", "python")[0], names := {})
    assert names["report"].verified
    assert (tmp_path / "converted/ct/IM1").stat().st_size == names["report"].bytes_out
