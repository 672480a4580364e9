"""The CLI's handling of inputs, outputs, failures and exit statuses."""

import json
import os
import pty
import resource
import signal
import subprocess
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import subband
from samples import SRGB, corrupt_last_block, encode_ht, make_box, make_image, make_jp2, strip_end_marker

IMAGE = make_image()
STREAM = encode_ht(IMAGE)


@pytest.fixture
def write_input(tmp_path):
    def write(name, data=STREAM):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
        return name

    return write


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir())


def test_version_names_the_simd_target_and_the_state_of_cuda(run_cli):
    reason = subband.cuda_unavailable_reason()
    assert run_cli("--version").stdout.splitlines() == [
        f"subband {subband.__version__}",
        f"SIMD: {subband.simd_target()}",
        f"CUDA: not usable: {reason}" if reason else "CUDA: usable",
    ]


def test_info_prints_text(run_cli, write_input):
    listing = " ".join(run_cli("info", write_input("a.jph")).stdout.split())
    assert listing.startswith("a.jph format j2k, ht blocks, reversible size 40 x 24 channels 3 of uint8")
    assert listing.endswith("components 0-2 40 x 24, 8 bits unsigned")


def test_info_prints_json_that_agrees_with_python(run_cli, write_input):
    data = make_jp2(IMAGE, SRGB, boxes=make_box(b"xml ", b'<a b="\n"/>') + make_box(b"uuid", bytes(range(20))))
    process = run_cli(
        "info",
        "--json",
        write_input('a "\n.jp2', data),
        write_input("bad.jp2", b"junk"),
        write_input("b.jph"),
        status=1,
    )
    first, second = map(json.loads, process.stdout.splitlines())
    info = subband.info(data)
    for name in ("format", "coder", "width", "height", "channels", "dtype", "tiles", "levels", "layers", "color"):
        assert first[name] == getattr(info, name)
    assert first["xml"] == [{"label": "", "text": '<a b="\n"/>'}]
    assert first["uuids"] == [{"id": str(info.uuids[0].id), "bytes": 4}]
    assert (first["file"], second["file"]) == ('a "\n.jp2', "b.jph")
    assert process.stderr.startswith("subband: bad.jp2: ")


def test_preserves_the_directory_tree(run_cli, write_input, tmp_path, backend):
    for name in ("in/a.jph", "in/deep/er/B.JP2", "in/deep/no suffix", "in/x.y.j2k", "[loose, one]"):
        write_input(name)
    write_input("in/notes.txt", b"not an image")
    write_input("in/._a.jph", b"\0\5\26\7 Mac OS X")
    (tmp_path / "in/deep/loop").symlink_to("..")
    process = run_cli("decode", "in", "[loose, one]", "-o", "out/", "--backend", backend)
    names = ["[loose, one].png", "a.png", "deep/er/B.png", "deep/no suffix.png", "x.y.png"]
    assert list_files(tmp_path / "out") == names
    for name in names:
        assert_array_equal(Image.open(tmp_path / "out" / name), IMAGE)
    assert [line.split(": ")[1:4] for line in process.stderr.splitlines()] == [
        [name, "warning", "left out"] for name in ("in/._a.jph", "in/deep/loop", "in/notes.txt")
    ]


def test_fails_for_a_directory_without_images(run_cli, write_input):
    write_input("in/notes.txt", b"text")
    assert "no JPEG 2000" in run_cli("decode", "in", "-o", "out/", status=1).stderr


def test_reports_each_failure_on_one_line_and_continues(run_cli, write_input, tmp_path, backend):
    invalid_inputs = [
        write_input("truncated.j2k", STREAM[:300]),
        write_input("corrupt.j2k", corrupt_last_block(STREAM)),
        write_input("empty.j2k", b""),
        "absent.j2k",
    ]
    process = run_cli(
        "decode",
        write_input("a.j2k"),
        *invalid_inputs,
        write_input("b.j2k"),
        "-o",
        "out/",
        "-q",
        "--backend",
        backend,
        status=1,
    )
    assert sorted(line.split(": ")[1] for line in process.stderr.splitlines()) == sorted(invalid_inputs)
    assert list_files(tmp_path / "out") == ["a.png", "b.png"]


def test_escapes_control_characters_in_file_names(run_cli, write_input):
    assert run_cli("info", write_input("\033[2J\n\x9b", b"junk"), status=1).stderr.startswith(
        r"subband: \x1b[2J\x0a\x9b: "
    )


def test_many_inputs_run_in_several_batches(run_cli, write_input, tmp_path):
    images = [make_image(4 + seed % 3, 4, 1, seed=seed) for seed in range(2500)]
    for index, image in enumerate(images):
        write_input(f"in/{index}.j2k", encode_ht(image))
    run_cli("decode", "in", "-o", "out/", "--format", "npy")
    for index, image in enumerate(images):
        assert_array_equal(np.load(tmp_path / f"out/{index}.npy"), image)


def test_warnings_are_printed_unless_quiet(run_cli, write_input):
    write_input("a.j2k", strip_end_marker(STREAM))
    assert run_cli("decode", "a.j2k", "-o", "a.png").stderr.startswith("subband: a.j2k: warning: ")
    assert run_cli("decode", "a.j2k", "-o", "b.png", "--quiet").stderr == ""
    assert "warning" in run_cli("decode", write_input("truncated.j2k", STREAM[:300]), "-o", "c.png", "--partial").stderr


def test_replaces_an_existing_file_only_with_overwrite(run_cli, write_input, tmp_path):
    inputs = write_input("a.j2k"), write_input("b.j2k")
    existing_file = tmp_path / write_input("out/a.png", b"existing")
    assert "--overwrite" in run_cli("decode", *inputs, "-o", "out", status=1).stderr
    assert run_cli("decode", *inputs, write_input("c.j2k"), "-o", "out", "--skip-existing").stderr == ""
    run_cli("decode", write_input("bad.j2k", corrupt_last_block(STREAM)), "-o", existing_file, "--overwrite", status=1)
    assert existing_file.read_bytes() == b"existing"
    assert list_files(tmp_path / "out") == ["a.png", "b.png", "c.png"]
    run_cli("decode", *inputs, "-o", "out", "--overwrite")
    assert_array_equal(Image.open(existing_file), IMAGE)


def test_only_a_regular_file_is_replaced(run_cli, write_input, tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    assert "regular" in run_cli("decode", write_input("a.j2k"), "-o", "pipe.png", "--overwrite", status=1).stderr
    assert (tmp_path / "pipe.png").is_fifo()


def test_skip_existing_completes_a_set_of_planes(run_cli, write_input, tmp_path):
    existing_file = tmp_path / write_input("out/a_1.npy", b"existing")
    run_cli("decode", write_input("a.j2k"), "-o", "out/", "--planes", "--skip-existing")
    assert list_files(tmp_path / "out") == ["a_0.npy", "a_1.npy", "a_2.npy"]
    assert existing_file.read_bytes() == b"existing"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("b.j2k a.j2k sub/a.jp2 -o out/", "both"),
        ("a.j2k sub/a.jp2 -o out/ --planes", "both"),
        ("a.j2k misnamed.png -o . --overwrite", "also an input"),
        ("a.j2k -o link.png --overwrite", "also an input"),
        ("a.j2k b.j2k -o one.png", "directory"),
        ("sub -o out", "directory"),
        ("a.j2k -o a.jpg", "format"),
        ("a.j2k -o a.png --format tif", "contradicts"),
        ("a.j2k", "--output"),
        ("-o a.png", "input"),
        ("a.j2k -o out/ --format gif", "--format"),
        ("a.j2k -o a.png --region 1,2,3", "--region"),
        ("a.j2k -o a.png --region 1,2,3,4x", "--region"),
        ("a.j2k -o a.png --region 0,0,0,4", "--region"),
        ("a.j2k -o a.png --reduce -1", "--reduce"),
        ("a.j2k -o a.png --layers 0", "--layers"),
        ("a.j2k -o a.png --threads 0", "--threads"),
        ("a.j2k -o a.png --backend fast", "--backend"),
        ("a.j2k -o a.png --limit pixels=1", "output_bytes"),
        ("a.j2k -o a.png --limit tiles", "NAME=N"),
        ("a.j2k -o a.png --overwrite --skip-existing", "excludes"),
        ("a.j2k -o a.png --planes --srgb", "excludes"),
        ("a.j2k -o a.png --color stored --srgb", "excludes"),
        ("a.j2k -o a.png --unknown", "--unknown"),
    ],
)
def test_usage_error_writes_nothing(run_cli, write_input, tmp_path, arguments, expected_message):
    for name in ("a.j2k", "b.j2k", "sub/a.jp2", "misnamed.png"):
        write_input(name)
    (tmp_path / "link.png").symlink_to("a.j2k")
    initial_files = list_files(tmp_path)
    (line,) = run_cli("decode", *arguments.split(), status=2).stderr.splitlines()
    assert expected_message in line
    assert list_files(tmp_path) == initial_files
    assert all((tmp_path / name).read_bytes() == STREAM for name in initial_files)


@pytest.mark.parametrize("option", ["--region 30,0,20,5", "--reduce 20", "--backend metal", "--limit output_bytes=9"])
def test_unsatisfiable_request_fails_the_input(run_cli, write_input, tmp_path, option):
    assert run_cli("decode", *option.split(), write_input("a.j2k"), "-o", "a.png", status=1).stderr.startswith(
        "subband: a.j2k"
    )
    assert list_files(tmp_path) == ["a.j2k"]


@pytest.mark.parametrize("suffix", ["png", "tif", "pnm", "npy"])
@pytest.mark.parametrize("size", [16, 300])
def test_failed_write_leaves_no_file(run_cli, write_input, tmp_path, suffix, size):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    write_input("a.j2k", encode_ht(make_image(size, size)))
    (line,) = run_cli("decode", "a.j2k", "-o", f"a.{suffix}", status=1, preexec_fn=limit_file_size).stderr.splitlines()
    assert "File too large" in line
    assert list_files(tmp_path) == ["a.j2k"]


def test_interrupt_leaves_only_complete_files(cli_path, write_input, tmp_path):
    image = make_image(700, 700)
    write_input("in/0.j2k", encode_ht(image))
    for index in range(1, 200):
        (tmp_path / f"in/{index}.j2k").symlink_to("0.j2k")
    with subprocess.Popen([cli_path, "decode", "in", "-o", "out/", "--threads", "2"], cwd=tmp_path) as process:
        while process.poll() is None and not list(tmp_path.glob("out/*.png")):
            time.sleep(0.001)
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    for name in list_files(tmp_path / "out"):
        assert_array_equal(Image.open(tmp_path / "out" / name), image)
        assert name.endswith(".png")


def test_writes_more_planes_than_the_descriptor_limit(run_cli, write_input, tmp_path):
    image = make_image(4, 4, 1)[..., None] + np.arange(100, dtype=np.uint8)
    write_input("bands.jph", subband.encode(image))
    for options in ([], ["--overwrite"]):
        arguments = ["decode", "bands.jph", "-o", "out/", "--planes", "--backend", "cpu", *options]
        run_cli(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)))
        assert len(list((tmp_path / "out").iterdir())) == 100
        assert_array_equal(np.dstack([np.load(tmp_path / f"out/bands_{c}.npy") for c in range(100)]), image)


@pytest.mark.parametrize("descriptors", [(2,), (1, 2), (0, 1, 2)], ids=str)
def test_closed_standard_streams_do_not_corrupt_outputs(run_cli, write_input, tmp_path, descriptors):
    # Each input causes a warning, and the outputs of the first batch are still open during the second.
    for index in range(1500):
        write_input(f"in/{index}.pgm", b"P5 8 8 100\n" + bytes(64))
    run_cli("encode", "in/0.pgm", "-o", "expected.jph")
    run_cli("encode", "in", "-o", "out/", preexec_fn=lambda: [os.close(descriptor) for descriptor in descriptors])
    outputs = [path.read_bytes() for path in (tmp_path / "out").iterdir()]
    assert len(outputs) == 1500
    assert set(outputs) == {(tmp_path / "expected.jph").read_bytes()}


def test_shows_a_progress_bar_on_a_terminal(cli_path, write_input, tmp_path):
    reader, terminal = pty.openpty()
    subprocess.run(
        [cli_path, "decode", write_input("a.j2k"), write_input("b.j2k"), "-o", "."],
        cwd=tmp_path,
        stderr=terminal,
        check=True,
    )
    os.close(terminal)
    with open(reader, "rb", buffering=0) as screen:
        terminal_output = b""
        while not terminal_output.endswith(b"\r\033[K"):
            terminal_output += screen.read(4096)
    assert b"] 2/2" in terminal_output
