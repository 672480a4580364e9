"""Outputs of the CLI and of `transcode_files`: sync order, atomic naming, permissions, full disks and resuming."""

import errno
import os
import resource
import stat
import struct
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

import subband
from containers import write_dicom, write_svs
from datasets import make_image_dataset
from samples import SRGB, encode_classic, encode_jxr, make_box, make_image, make_jp2
from subband import _core

IMAGE = make_image()
SLICE = make_image(40, 50, 1, np.int16)
# Runs transcode_files on the directory "in", with the keywords in argv[1], and prints each failure.
PYTHON_PROGRAM = """
import pathlib, sys, subband
sources = sorted(path for path in pathlib.Path("in").rglob("*") if path.is_file())
files = {path: "out" / path.relative_to("in").with_suffix(".jph") for path in sources}
errors = [report.error for report in subband.transcode_files(files, backend="cpu", **eval(sys.argv[1]))]
sys.exit("".join(f"{error.code}: {error}\\n" for error in errors if error) or 0)
"""
ENTRY_POINTS = ["decode", "encode", "transcode", "python"]


@pytest.fixture(autouse=True)
def set_environment(monkeypatch):
    monkeypatch.setenv("SUBBAND_PYTHON", sys.executable)
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


class Converter:
    """Converts the directory "in" to "out" through one entry point."""

    def __init__(self, entry_point, cli_path, directory):
        self.entry_point, self.command_path, self.directory = entry_point, cli_path, directory

    def add_source(self, name):
        data = imagecodecs.png_encode(IMAGE) if self.entry_point == "encode" else encode_classic(IMAGE)
        return write_file(self.directory / "in" / name, data)

    def get_output(self, name):
        return self.directory / "out" / f"{name}.{'png' if self.entry_point == 'decode' else 'jph'}"

    def run(self, *flags, status=0, **shim_variables):
        if self.entry_point == "python":
            arguments = [sys.executable, "-c", PYTHON_PROGRAM, repr(dict.fromkeys(flags, True))]
        else:
            arguments = [self.command_path, self.entry_point, "in", "-o", "out/", "--backend", "cpu"]
            arguments += [f"--{flag.replace('_', '-')}" for flag in flags]
        environment = dict(os.environ)
        if shim_variables:
            shim = Path(self.command_path).with_name("libfault_shim.so")
            if not shim.exists():
                pytest.skip("libfault_shim.so is not beside the command")
            environment["LD_PRELOAD"] = str(shim)
            environment |= {f"SUBBAND_{name.upper()}": str(value) for name, value in shim_variables.items() if value}
        process = subprocess.run(arguments, cwd=self.directory, env=environment, capture_output=True, timeout=120)
        assert process.returncode == status, process.stderr
        return process.stderr.decode()

    def trace_calls(self, *flags, **shim_variables):
        """Return each call that named or synced a file, as its name and its argument."""
        trace_path = write_file(self.directory / "trace", b"")
        self.run(*flags, trace=trace_path, **shim_variables)
        return [tuple(line.split(" ", 1)) for line in trace_path.read_text().splitlines()]


@pytest.fixture(params=ENTRY_POINTS)
def converter(request, cli_path, tmp_path):
    return Converter(request.param, cli_path, tmp_path)


def make_fsync_call(path):
    return "fsync", f"{path.stat().st_ino}:{path.stat().st_size}"


@pytest.mark.parametrize("like_nfs", [False, True])
def test_syncs_data_before_naming_and_directories_after(converter, tmp_path, like_nfs):
    converter.add_source("x/y/a")
    output = converter.get_output("x/y/a")
    for flags in [], ["overwrite"]:
        calls = converter.trace_calls(*flags, like_nfs=like_nfs)
        name_index = calls.index(("name", str(output)))
        assert make_fsync_call(output) in calls[:name_index]
        for directory in tmp_path / "out/x/y", tmp_path / "out/x", tmp_path / "out", tmp_path:
            assert make_fsync_call(directory) in calls[name_index:]


@pytest.mark.linux
def test_many_outputs_share_two_syncs_and_skipped_outputs_one(converter):
    for index in range(100):
        converter.add_source(f"{index % 7}/{index}")
    assert [call for call, _ in converter.trace_calls()] == ["syncfs", *["name"] * 100, "syncfs"]
    assert [call for call, _ in converter.trace_calls("skip_existing")] == ["syncfs"]


@pytest.mark.parametrize(("like_nfs", "no_links"), [(False, False), (True, False), (True, True)])
def test_keeps_a_file_that_appears_just_before_naming(converter, tmp_path, like_nfs, no_links):
    converter.add_source("a")
    output = converter.get_output("a")
    assert os.strerror(errno.EEXIST) in converter.run(status=1, race=True, like_nfs=like_nfs, no_links=no_links)
    assert output.read_bytes() == b"rival"
    output.unlink()
    converter.run(like_nfs=like_nfs, no_links=no_links)
    assert list_files(tmp_path / "out") == [output]
    decode = imagecodecs.png_decode if output.suffix == ".png" else imagecodecs.jpeg2k_decode
    assert_array_equal(decode(output.read_bytes()), IMAGE)


@pytest.mark.parametrize("converter", ["transcode", "python"], indirect=True)
@pytest.mark.parametrize(
    "source", [encode_classic(IMAGE), encode_jxr(IMAGE.astype(np.float32))], ids=["converted", "copied"]
)
def test_verify_reads_back_the_written_file(converter, tmp_path, source):
    write_file(tmp_path / "in/a", source)
    assert "does not read back" in converter.run("verify", status=1, corrupt=True)
    assert list_files(tmp_path / "out") == []


@pytest.mark.linux
def test_output_is_no_more_readable_than_its_source_or_the_file_it_replaces(converter, tmp_path):
    # The source's mode, the expected mode, the mode of the replaced file, and the expected mode then.
    cases = [(0o600, 0o600, 0o644, 0o600), (0o644, 0o644, 0o600, 0o600), (0o440, 0o640, 0o666, 0o640)]
    cases += [(0o777, 0o644, 0o640, 0o640)]
    for index, case in enumerate(cases):
        converter.add_source(f"private/public/{index}").chmod(case[0])
    converter.add_source("group/a")
    (tmp_path / "in/private").chmod(0o700)
    (tmp_path / "in/group").chmod(0o750)
    converter.run()
    outputs = [converter.get_output(f"private/public/{index}") for index in range(len(cases))]
    assert list(map(get_mode, outputs)) == [case[1] for case in cases]
    directory_modes = [get_mode(tmp_path / "out" / name) for name in ("", "private", "private/public", "group")]
    assert directory_modes == [0o755, 0o700, 0o755, 0o750]
    for output, case in zip(outputs, cases, strict=True):
        output.chmod(case[2])
    converter.run("overwrite")
    assert list(map(get_mode, outputs)) == [case[3] for case in cases]


@pytest.mark.parametrize(
    ("directory_mode", "output_directory_mode", "expected_mode"),
    [
        (0o700, 0o755, 0o600),
        pytest.param(0o750, 0o755, 0o640, marks=pytest.mark.linux),
        (0o744, 0o755, 0o600),
        (0o711, 0o755, 0o644),
        (0o700, 0o750, 0o600),
        (0o700, 0o700, 0o644),
        (0o750, 0o750, 0o644),
        (0o750, 0o700, 0o644),
    ],
    ids=oct,
)
def test_output_is_limited_by_the_directories_above_its_source(
    converter, tmp_path, directory_mode, output_directory_mode, expected_mode
):
    converter.add_source("x/a")
    converter.add_source("new/y/a")
    (tmp_path / "in").chmod(directory_mode)
    (tmp_path / "out/x").mkdir(parents=True)
    (tmp_path / "out").chmod(output_directory_mode)
    converter.run()
    assert get_mode(converter.get_output("x/a")) == expected_mode
    # The topmost new directory protects all that is below it.
    assert get_mode(tmp_path / "out/new") == {0o600: 0o700, 0o640: 0o750, 0o644: 0o755}[expected_mode]
    assert get_mode(converter.get_output("new/y/a")) == 0o644


def test_output_is_limited_by_the_directory_of_a_link_target(converter, tmp_path):
    link = converter.add_source("a")
    converter.add_source("b")
    (tmp_path / "private").mkdir(0o700)
    link.symlink_to(link.rename(tmp_path / "private/a"))
    converter.run()
    assert [get_mode(converter.get_output(name)) for name in "ab"] == [0o600, 0o644]


def test_each_call_reads_the_current_directory_permissions(tmp_path):
    source = write_file(tmp_path / "in/a", encode_classic(IMAGE))
    for directory_mode, expected_mode in (0o755, 0o644), (0o700, 0o600):
        source.parent.chmod(directory_mode)
        output = tmp_path / f"{directory_mode:o}.jph"
        subband.transcode_files({source: output})
        assert get_mode(output) == expected_mode


def test_temporary_file_is_private(cli_path, tmp_path):
    converter = Converter("decode", cli_path, tmp_path)
    converter.add_source("a").chmod(0o600)
    for call_count in range(200):
        converter.run(status=-9, like_nfs=True, fault=f"5 {call_count}")
        if temporary_files := list(tmp_path.glob("out/.subband-*.part")):
            break
    assert list(map(get_mode, temporary_files)) == [0o600]


@pytest.mark.linux
def test_group_access_goes_only_to_the_group_of_the_source(converter):
    groups = [group for group in ([4242, 4243] if os.geteuid() == 0 else os.getgroups()) if group != os.getegid()]
    if not groups:
        pytest.skip("this user has only one group")
    source, output = converter.add_source("a"), converter.get_output("a")
    os.chown(source, -1, groups[0])
    source.chmod(0o640)
    converter.run()
    assert (output.stat().st_gid, get_mode(output)) == (groups[0], 0o640)
    # No group may read both the source and the replaced file.
    os.chown(output, -1, os.getegid())
    converter.run("overwrite")
    assert get_mode(output) == 0o600


def set_acl(path, kind, user_bits, group_bits, other_bits):
    """Give user 4242 `user_bits`. The mask allows reading and searching."""
    no_id = 2**32 - 1
    entries = [(1, 7, no_id), (2, user_bits, 4242), (4, group_bits, no_id), (16, 5, no_id), (32, other_bits, no_id)]
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", value)
    except OSError:
        pytest.skip("this file system has no POSIX ACLs")


@pytest.mark.linux
def test_acls_do_not_widen_access(cli_path, tmp_path):
    converter = Converter("transcode", cli_path, tmp_path)
    set_acl(converter.add_source("allows_user"), "access", 4, 0, 0)
    set_acl(converter.add_source("denies_user"), "access", 0, 4, 4)
    converter.add_source("group").chmod(0o640)
    (tmp_path / "out").mkdir()
    set_acl(tmp_path / "out", "default", 4, 4, 4)
    converter.run()
    assert list(map(get_mode, list_files(tmp_path / "out"))) == [0o600, 0o600, 0o640]
    assert "system.posix_acl_access" not in os.listxattr(converter.get_output("group"))


def test_full_disk_is_an_io_error(tmp_path):
    # The large element makes pydicom's own writes fail.
    make_image_dataset(SLICE[None], "MONOCHROME2", ICCProfile=bytes(100_000)).save_as(
        tmp_path / "a", enforce_file_format=True
    )
    write_svs(tmp_path / "b", make_image(200, 200), 7)
    write_file(tmp_path / "c", encode_classic(make_image(100, 100)))
    write_file(tmp_path / "d", encode_jxr(make_image(100, 100).astype(np.float32)))
    files = {tmp_path / name: tmp_path / "out" / name for name in "abcd"}
    sizes = [report.bytes_out for report in subband.transcode_files(files)]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for source, size in zip(files, sizes, strict=True):
        for size_limit in 0, 200, size // 2, size - 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
            try:
                (report,) = subband.transcode_files({source: tmp_path / "full/copy"})
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            assert (report.status, report.error.code) == ("failed", "io"), report
            assert os.strerror(errno.EFBIG) in str(report.error)
    assert list_files(tmp_path / "full") == []


def test_resuming_redoes_empty_truncated_and_zero_filled_outputs(converter):
    for name in "abcde":
        converter.add_source(name)
    converter.run()
    outputs = list(map(converter.get_output, "abcde"))
    expected, inode = outputs[0].read_bytes(), outputs[0].stat().st_ino
    half = expected[: len(expected) // 2]
    contents = b"", half, bytes(len(expected)), half.ljust(len(expected), b"\0")
    for output, content in zip(outputs[1:], contents, strict=True):
        output.write_bytes(content)
    assert converter.run("skip_existing") == ""
    assert [output.read_bytes() for output in outputs] == [expected] * 5
    assert outputs[0].stat().st_ino == inode


def write_dicom_with_sequences(path):
    source = make_image_dataset(np.stack([SLICE[:8, :8]] * 2), "MONOCHROME2")
    item = pydicom.Dataset()
    item.PatientName, item.is_undefined_length_sequence_item = "name", True
    source.ReferencedImageSequence = [item, item]
    source["ReferencedImageSequence"].is_undefined_length = True
    source.preamble = b"preamble".ljust(128, b"-")
    source.save_as(path, enforce_file_format=True)


def write_pyramid(path, **options):
    with tifffile.TiffWriter(path, **options) as writer:
        writer.write(IMAGE[..., 0], tile=(16, 16), subifds=1)
        writer.write(IMAGE[::2, ::2, 0], tile=(16, 16), subfiletype=1)
        writer.write(IMAGE[:4, :4])


def write_dicom_with_trailer(path, syntax, trailing_bytes=b"", instance_uid="1.2.3.4"):
    source = make_image_dataset(SLICE[None, :8, :8], "MONOCHROME2", SOPInstanceUID=instance_uid)
    source.file_meta.TransferSyntaxUID = syntax
    for index in range(1, 6):
        source.private_block(0x7FE1, "creator", create=True).add_new(index, "OB", b"xy" * (index % 3))
    source.DataSetTrailingPadding = bytes(4)
    source.save_as(path, enforce_file_format=True)
    path.write_bytes(path.read_bytes() + trailing_bytes)


def write_tiff_with_trailer(path, **options):
    tifffile.imwrite(path, IMAGE[..., 0], tile=(16, 16), **options)
    path.write_bytes(path.read_bytes() + b"trailing bytes\0\0")


def write_jp2_with_trailer(path):
    path.write_bytes(make_jp2(IMAGE[:4], SRGB) + make_box(b"xml ", b"<a/>") + make_box(b"uuid", b"u" * 20))


def write_tiny_image(path):
    path.write_bytes(encode_classic(make_image(9, 7, dtype=np.uint16)))


@pytest.mark.parametrize(
    ("write_source", "subcommand", "suffix"),
    [
        *[(write_tiny_image, "decode", suffix) for suffix in ("png", "tif", "pnm", "npy")],
        *[(write_tiny_image, "transcode", suffix) for suffix in ("jph", "j2k")],
        (lambda path: path.write_bytes(b"WMPHOTO" + encode_jxr(IMAGE[:4]).split(b"WMPHOTO")[1]), "transcode", "jxr"),
        (lambda path: path.write_bytes(encode_jxr(IMAGE[:4].astype(np.float32))), "transcode", "jph"),
        (write_dicom_with_sequences, "transcode", "dcm"),
        (lambda path: write_dicom_with_trailer(path, ExplicitVRLittleEndian), "transcode", "dcm"),
        (lambda path: write_dicom_with_trailer(path, ExplicitVRLittleEndian, b"stray"), "transcode", "dcm"),
        (lambda path: write_dicom_with_trailer(path, ImplicitVRLittleEndian), "transcode", "dcm"),
        (lambda path: write_dicom_with_trailer(path, ImplicitVRLittleEndian, b"stray bytes"), "transcode", "dcm"),
        (write_jp2_with_trailer, "transcode", "jph"),
        (write_tiff_with_trailer, "transcode", "tif"),
        (lambda path: write_tiff_with_trailer(path, extratags=[(65000, "H", 1, 7)]), "transcode", "tif"),
        (write_pyramid, "transcode", "tif"),
        (lambda path: write_pyramid(path, bigtiff=True, byteorder=">"), "transcode", "tif"),
    ],
)
def test_detects_truncation_at_every_length(run_cli, tmp_path, write_source, subcommand, suffix):
    source, output = tmp_path / "source", tmp_path / f"output.{suffix}"
    write_source(source)
    run_cli(subcommand, source, "-o", output, "--backend", "cpu")
    assert not _core.is_incomplete_output(output, source)
    for size in reversed(range(output.stat().st_size)):
        os.truncate(output, size)
        assert _core.is_incomplete_output(output, source), size


def test_detects_a_lossy_dicom_copy_without_its_last_element(tmp_path):
    source, output = tmp_path / "source", tmp_path / "output"
    write_dicom_with_trailer(source, ExplicitVRLittleEndian)
    subband.transcode_files({source: output}, quality=50)
    assert not _core.is_incomplete_output(output, source)
    os.truncate(output, output.stat().st_size - 16)
    assert "DataSetTrailingPadding" not in pydicom.dcmread(output)
    assert _core.is_incomplete_output(output, source)


@pytest.mark.parametrize("kind", ["dicom", "tiff"])
def test_keeps_the_complete_output_of_another_source_with_a_shorter_trailer(tmp_path, kind):
    source, output = tmp_path / "source", tmp_path / "output"
    if kind == "dicom":
        write_dicom_with_trailer(source, ExplicitVRLittleEndian)
    else:
        tifffile.imwrite(source, IMAGE[..., 0], tile=(16, 16), description="first")
    assert subband.transcode_files({source: output})[0].status == "converted"
    if kind == "dicom":
        write_dicom_with_trailer(source, ExplicitVRLittleEndian, b"stray", instance_uid="1.2.3.5")
    else:
        write_tiff_with_trailer(source, description="other")
    assert not _core.is_incomplete_output(output, source)


def test_detects_a_truncated_classic_dicom_copy(tmp_path):
    source, output = tmp_path / "source", tmp_path / "output.dcm"
    write_dicom_with_sequences(source)
    subband.transcode_files({source: output}, coder="classic")
    assert not _core.is_incomplete_output(output, source)
    os.truncate(output, output.stat().st_size - 20)
    assert _core.is_incomplete_output(output, source)


@pytest.mark.parametrize("kind", ["jp2", "dicom", "tiff"])
def test_verify_checks_skipped_outputs_and_keeps_one_that_differs(run_cli, tmp_path, kind):
    def write_source(path, image):
        if kind == "jp2":
            path.write_bytes(make_jp2(image, SRGB))
        elif kind == "tiff":
            tifffile.imwrite(path, image, tile=(16, 16))
        else:
            make_image_dataset(image[None], "RGB", SOPInstanceUID="1.2.3").save_as(path, enforce_file_format=True)

    source, output = tmp_path / "source", tmp_path / ("output.jph" if kind == "jp2" else "output")
    arguments = "transcode", source, "-o", output, "--skip-existing"
    write_source(source, IMAGE)
    run_cli(*arguments)
    expected = output.read_bytes()
    assert run_cli(*arguments, "--verify").stdout == "1 file skipped; 1 verified\n"
    (report,) = subband.transcode_files({source: output}, verify=True, skip_existing=True)
    assert (report.status, report.verified, report.exact) == ("skipped", True, True)

    changed_image = IMAGE.copy()
    changed_image[-1, -1, -1] ^= 1
    write_source(source, changed_image)
    assert run_cli(*arguments).stdout == "1 file skipped; 0 verified\n"
    assert "does not match its source" in run_cli(*arguments, "--verify", status=1).stderr
    (report,) = subband.transcode_files({source: output}, verify=True, skip_existing=True)
    assert report.status == "failed" and "does not match its source" in str(report.error)
    assert output.read_bytes() == expected


def test_resumes_with_the_output_directory_inside_the_input_directory(run_cli, tmp_path):
    write_dicom(write_file(tmp_path / "in/ct/IM1", b""), [encode_classic(SLICE)], SLICE)
    write_file(tmp_path / "in/a.j2k", encode_classic(IMAGE))
    arguments = "transcode", "in", "-o", "in/ct/../converted/", "--skip-existing"
    run_cli(*arguments)
    write_file(tmp_path / "in/b.j2k", encode_classic(IMAGE))
    process = run_cli(*arguments)
    assert process.stdout.startswith("1 file:") and process.stdout.endswith("2 files skipped; 0 verified\n")
    assert process.stderr == "subband: in/converted: warning: left out: this is the output directory\n"
    assert list_files(tmp_path / "in/converted") == [
        tmp_path / "in/converted" / name for name in ("a.jph", "b.jph", "ct/IM1")
    ]


def test_resumes_with_the_input_directory_as_the_output_directory(run_cli, tmp_path):
    for name in "ab":
        write_file(tmp_path / f"in/{name}.j2k", encode_classic(IMAGE))
    run_cli("transcode", "in", "-o", "in")
    os.truncate(tmp_path / "in/b.jph", 0)
    run_cli("transcode", "in", "-o", "in", "--skip-existing")
    assert (tmp_path / "in/b.jph").read_bytes() == (tmp_path / "in/a.jph").read_bytes()
    assert len(list_files(tmp_path / "in")) == 4
