"""Input and output handling in `subband.transcode_files` and in the CLI, which passes containers to Python."""

import errno
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile

import subband
from containers import write_dicom, write_svs
from datasets import make_image_dataset
from samples import encode_classic, make_image

SLICE = make_image(40, 50, 1, np.int16)
IRREGULAR_NAME = os.fsdecode(b"caf\xe9 \n'$x.1")


@pytest.fixture(autouse=True)
def python(monkeypatch):
    monkeypatch.setenv("SUBBAND_PYTHON", sys.executable)


@pytest.fixture
def archive(tmp_path):
    (tmp_path / "in/ct").mkdir(parents=True)
    for name in "1.2.840.7", "IM1", IRREGULAR_NAME:
        write_dicom(tmp_path / "new", [encode_classic(SLICE)], SLICE).rename(tmp_path / "in/ct" / name)
    write_svs(tmp_path / "in/slide.SVS", make_image(100, 100), 7)
    tifffile.imwrite(tmp_path / "in/tiles.tif", SLICE, tile=(32, 32))
    tifffile.imwrite(tmp_path / "in/strips.tif", SLICE)
    (tmp_path / "in/plain.j2k").write_bytes(encode_classic(SLICE))
    return {"ct/1.2.840.7", "ct/IM1", f"ct/{IRREGULAR_NAME}", "slide.SVS", "tiles.tif", "plain.jph"}


def list_file_names(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()}


def test_preserves_directory_tree_and_container_names(run_cli, tmp_path, archive, backend):
    (tmp_path / "pydicom.py").write_text("raise SystemExit('the working directory is on sys.path')")
    result = run_cli("transcode", "in", "-o", "out/", "--verify", "--backend", backend, "--threads", 2)
    assert list_file_names(tmp_path / "out") == archive
    assert re.fullmatch(r"subband: in/strips.tif: warning: left out: not .* tiled TIFF\n", result.stderr)
    size = sum((tmp_path / "out" / name).stat().st_size for name in archive)
    assert re.match(rf"6 files: \d+ bytes in, {size} bytes out .* 6 exact, 0 lossy; 6 verified\n", result.stdout)
    script = "import sys, numpy, pydicom; numpy.save('read', pydicom.dcmread('out/ct/IM1').pixel_array)"
    (tmp_path / "pydicom.py").unlink()
    subprocess.run([sys.executable, "-c", f"{script}; assert 'subband' not in sys.modules"], cwd=tmp_path, check=True)
    assert np.array_equal(np.load(tmp_path / "read.npy"), SLICE)


@pytest.mark.parametrize("implicit", [True, False])
def test_converts_data_set_without_file_meta(run_cli, tmp_path, implicit):
    source = make_image_dataset(SLICE[None], "MONOCHROME2")
    del source.file_meta
    (tmp_path / "in").mkdir()
    source.save_as(tmp_path / "in/IM1", implicit_vr=implicit)
    run_cli("transcode", "in", "-o", "out/")
    assert np.array_equal(pydicom.dcmread(tmp_path / "out/IM1").pixel_array, SLICE)


def test_reports_failures_and_handles_existing_outputs(run_cli, tmp_path, archive):
    complete_data = (tmp_path / "in/ct/IM1").read_bytes()
    (tmp_path / "in/ct/IM1").write_bytes(complete_data[:-50])
    (tmp_path / "in/empty.dcm").touch()
    lines = run_cli("transcode", "in", "-o", "out/", "-q", status=1).stderr.splitlines()
    assert [line.split(": ")[1] for line in lines] == ["in/ct/IM1", "in/empty.dcm"]
    assert "the file ends at byte" in lines[0]
    assert list_file_names(tmp_path / "out") == archive - {"ct/IM1"}

    (tmp_path / "in/ct/IM1").write_bytes(complete_data)
    (tmp_path / "out/ct/1.2.840.7").write_text("old")
    assert "exists" in run_cli("transcode", "in/ct/1.2.840.7", "-o", "out/ct", status=1).stderr
    assert run_cli("transcode", "in/ct", "-o", "out/ct", "--skip-existing").stdout.startswith("1 file:")
    assert (tmp_path / "out/ct/1.2.840.7").read_text() == "old"
    result = run_cli("transcode", "in/ct/IM1", "-o", "out/ct/1.2.840.7", "--overwrite", "--quality", 80, "--verify")
    assert re.search(r"1 lossy; 1 verified\nthe lowest PSNR .* is \d\d\.", result.stdout)
    assert pydicom.dcmread(tmp_path / "out/ct/1.2.840.7").LossyImageCompression == "01"


def test_rejects_invalid_usage_and_applies_limits(run_cli, archive):
    assert "keeps its format" in run_cli("transcode", "in/slide.SVS", "-o", "a.jph", status=2).stderr
    assert "also an input" in run_cli("transcode", "in/ct", "-o", "in/ct", "--overwrite", status=2).stderr
    assert "samples" in run_cli("transcode", "in/ct/IM1", "-o", "a", "--limit", "samples=9", status=1).stderr
    assert len(run_cli("transcode", "in/ct", "-o", "a/", "--backend", "metal", status=1).stderr.splitlines()) == 3


def test_decode_rejects_planes_of_containers(run_cli, archive):
    stderr = run_cli("decode", "-o", "a/", "--planes", "in/ct/IM1", "in/slide.SVS", status=1).stderr
    assert stderr.count("--planes applies to local standalone images") == 2


def test_reports_missing_dependency_and_converts_standalone_images(run_cli, tmp_path, archive, monkeypatch):
    def get_failure_line(python_output_pattern=""):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        stderr = run_cli("transcode", "in/ct/IM1", "in/plain.j2k", "-o", "out/", status=1).stderr
        (line,) = re.fullmatch(python_output_pattern + r"(subband: .*)\n", stderr).groups()
        assert list_file_names(tmp_path / "out") == {"plain.jph"}
        return line

    (tmp_path / "hidden").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hidden"), prepend=os.pathsep)
    (tmp_path / "hidden/pydicom.py").write_text("import os; os.kill(os.getpid(), 9)")
    assert "ended by signal 9" in get_failure_line()
    (tmp_path / "hidden/pydicom.py").write_text("raise ImportError")
    assert "pip install 'subband[dicom]'" in get_failure_line()
    (tmp_path / "hidden/subband.py").write_text("raise ImportError")
    assert "cannot import it" in get_failure_line(r"(?s:.*)ImportError.*\n")
    monkeypatch.setenv("SUBBAND_PYTHON", "no-such-python")
    assert "no-such-python cannot be run" in get_failure_line()
    # Python 3.10 exits with status 2, because it does not know the option -P.
    (tmp_path / "python3.10").write_text("#!/bin/sh\nexit 2\n")
    (tmp_path / "python3.10").chmod(0o755)
    monkeypatch.setenv("SUBBAND_PYTHON", "./python3.10")
    assert "./python3.10 is older than Python 3.11" in get_failure_line()


def test_uses_python_next_to_cli_executable(cli_path, tmp_path, archive, monkeypatch):
    monkeypatch.delenv("SUBBAND_PYTHON")
    shutil.copy(cli_path, tmp_path / "subband")
    (tmp_path / "python3").write_text(f'#!/bin/sh\necho a greeting\ntouch used\nexec "{sys.executable}" "$@"\n')
    (tmp_path / "python3").chmod(0o755)
    subprocess.run(["./subband", "transcode", "in/plain.j2k", "-o", "out/"], cwd=tmp_path, check=True)
    assert not (tmp_path / "used").exists()
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/subband").symlink_to("../subband")
    # Found on PATH; started by the script of a repaired wheel; and by a link to that script, as pipx makes.
    for name, program in [("subband", "./subband"), ("./subband", cli_path), ("linked/subband", cli_path)]:
        arguments = [name, "transcode", "in/ct/IM1", "-o", "out/", "--overwrite"]
        subprocess.run(arguments, executable=program, cwd=tmp_path, check=True)
        assert (tmp_path / "used").exists(), name
        (tmp_path / "used").unlink()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_to_cli_terminates_python_and_leaves_no_output(cli_path, tmp_path, archive, monkeypatch, number):
    # pydicom is imported when the output is open.
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow/pydicom.py").write_text("import time; open('started', 'w'); time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "slow"), prepend=os.pathsep)
    arguments = [cli_path, "transcode", "in/ct", "-o", "out/"]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (tmp_path / "started").exists():
            time.sleep(0.02)
        process.send_signal(number)
        assert process.communicate(timeout=60)[1] == b""  # This waits for Python too.
    assert process.returncode == -number
    assert list((tmp_path / "out").iterdir()) == []


def test_transcode_files_follows_cli_rules(tmp_path, archive, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {f"in/{name}".replace(".jph", ".j2k"): f"out/{name}" for name in sorted(archive)}
    reports = subband.transcode_files({"in/none": "out/none", "in/strips.tif": "out/strips.tif", **files})
    assert [report.error and report.error.code for report in reports] == ["io", *[None] * 7]
    assert [report.status for report in reports] == ["failed", "copied", *["converted"] * 6]
    assert Path("out/strips.tif").read_bytes() == Path("in/strips.tif").read_bytes()
    Path("out/strips.tif").unlink()
    assert [report.source for report in reports[2:]] == list(files)
    assert list_file_names(tmp_path / "out") == archive
    assert subband.info("out/plain.jph").format == "jph"
    for options, status in ({}, "failed"), ({"skip_existing": True}, "skipped"), ({"overwrite": True}, "converted"):
        assert {report.status for report in subband.transcode_files(files, **options)} == {status}
    assert list_file_names(tmp_path / "out") == archive
    for colliding_files in {"in/ct/IM1": "in/ct/../ct/IM1"}, [("in/ct/IM1", "a"), ("in/tiles.tif", "./a")]:
        with pytest.raises(subband.InvalidArgumentError, match="input"):
            subband.transcode_files(colliding_files, overwrite=True)


def test_failed_write_leaves_no_output(run_cli, tmp_path, archive):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    result = run_cli("transcode", "in/slide.SVS", "in/ct/IM1", "-o", "out/", status=1, preexec_fn=limit_file_size)
    assert result.stderr.count(os.strerror(errno.EFBIG)) == 2
    assert list_file_names(tmp_path / "out") == set()


def test_small_files_share_batches(tmp_path, monkeypatch):
    sizes, transcode_frames = [], subband._core.transcode_frames

    def record_batch_size(encoder, decoder, sources, settings):
        sizes.append(len(sources))
        return transcode_frames(encoder, decoder, sources, settings)

    monkeypatch.setattr(subband._core, "transcode_frames", record_batch_size)
    files = {tmp_path / f"{number}": tmp_path / f"out/{number}" for number in range(130)}
    for number, source in enumerate(files):
        make_image_dataset(SLICE[None] // (number + 1), "MONOCHROME2").save_as(source, enforce_file_format=True)
    subband.transcode_files(files)
    assert sizes == [128, 2]
    for number in 0, 127, 129:
        assert np.array_equal(pydicom.dcmread(tmp_path / f"out/{number}").pixel_array, SLICE // (number + 1))


@pytest.mark.parametrize("is_lossless", [False, True])
def test_converts_standalone_jpeg_of_12_bits(tmp_path, is_lossless):
    image = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    (source := tmp_path / "in.jpg").write_bytes(imagecodecs.jpeg8_encode(image, bitspersample=12, lossless=is_lossless))
    (report,) = subband.transcode_files({source: tmp_path / "out.jph"}, verify=True)
    assert (report.status, report.error) == ("converted", None)
    assert np.array_equal(subband.decode(tmp_path / "out.jph"), imagecodecs.jpeg8_decode(source.read_bytes()))


@pytest.mark.parametrize("frame_marker", [b"\xff\xc2", b"\xff\xcb"], ids=["progressive", "lossless arithmetic"])
def test_copies_standalone_jpeg_of_unsupported_process(tmp_path, frame_marker):
    stream = imagecodecs.jpeg8_encode(np.zeros((8, 8), np.uint16), bitspersample=12)
    (source := tmp_path / "in.jpg").write_bytes(stream.replace(b"\xff\xc1", frame_marker, 1))
    (report,) = subband.transcode_files({source: tmp_path / "out.jpg"}, verify=True)
    assert (report.status, report.error) == ("copied", None)
    assert (tmp_path / "out.jpg").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("files", ["ct", Path("archive"), ["ab", "cd"], [("a", "b", "c")], {"a": None}, None])
def test_rejects_files_that_are_not_pairs_of_paths(files):
    with pytest.raises(subband.InvalidArgumentError, match="pairs of"):
        subband.transcode_files(files)


def test_errors_name_the_call_that_reads_the_format(run_cli, tmp_path, archive):
    for name in "in/tiles.tif", "in/ct/IM1":
        with pytest.raises(subband.InvalidDataError, match="transcode_files"):
            subband.transcode(tmp_path / name)
    with pytest.raises(subband.InvalidDataError, match=r"PNG.*subband encode"):
        subband.decode(b"\x89PNG\r\n\x1a\n" + bytes(20))
    assert "subband transcode" in run_cli("encode", "in/plain.j2k", "-o", "a.jph", status=1).stderr


def test_rejects_path_with_null_character(tmp_path):
    with pytest.raises(subband.InvalidArgumentError, match="null character"):
        subband.transcode_files({tmp_path / "in.dcm": tmp_path / "out\0.dcm"})
