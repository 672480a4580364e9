"""Tests of sources that change during a call, of reused memory, and of system call failures in the CLI."""

import itertools
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import subband
from samples import encode_classic, encode_ht, make_image

CODERS = {
    "ht": encode_ht,
    "classic": encode_classic,
    "jpeg": lambda image: bytes(imagecodecs.jpeg8_encode(image)),
    "jxr": lambda image: bytes(imagecodecs.jpegxr_encode(image)),
}
parametrize_encoders = pytest.mark.parametrize("encode", CODERS.values(), ids=CODERS)
IMAGE = make_image(48, 64)


def make_read_only_array(buffer):
    array = np.frombuffer(buffer, np.uint8)
    array.flags.writeable = False
    return array


@parametrize_encoders
@pytest.mark.parametrize(
    "view", [lambda buffer: buffer, lambda buffer: memoryview(buffer).toreadonly(), make_read_only_array]
)
def test_buffer_can_be_overwritten_after_submit_or_prepare(backend, encode, view):
    decoder, stream = subband.Decoder(backend=backend), encode(IMAGE)
    buffer = bytearray(stream)
    prepared = decoder.prepare([view(buffer)])
    pending = decoder.submit([stream] * 3 + [view(buffer)])
    buffer[:] = bytes(len(buffer))
    expected = subband.decode(stream)
    assert_array_equal(pending.result().tensor, [expected] * 4)
    assert_array_equal(decoder.decode_batch(prepared).tensor, [expected])
    with pytest.raises(subband.InvalidArgumentError, match="changed"):
        pickle.dumps(prepared)


def test_buffer_can_be_freed_after_submit(backend):
    buffer = bytearray(encode_ht(IMAGE))
    pending = subband.Decoder(backend=backend).submit([buffer, subband.Item(buffer, region=(8, 4, 9, 9))])
    buffer.clear()
    full_image, window = (group.tensor[0] for group in pending.result().groups)
    assert_array_equal(full_image, IMAGE)
    assert_array_equal(window, IMAGE[4:13, 8:17])


@parametrize_encoders
def test_file_truncated_while_open_raises_io_error(tmp_path, backend, encode):
    path = tmp_path / "image"
    path.write_bytes(stream := encode(make_image(100, 100)))
    decoder = subband.Decoder(backend=backend)
    prepared = decoder.prepare([path])
    with subband.open(path, backend=backend) as image:
        os.truncate(path, 600)
        with pytest.raises(subband.IoError, match="shrank"):
            image.read(partial=True)
        assert_array_equal(decoder.decode_batch(prepared).tensor[0], subband.decode(stream))
        path.write_bytes(stream)
        assert_array_equal(image.read(), subband.decode(stream))


def test_missing_file_error_includes_path(tmp_path):
    with pytest.raises(subband.IoError, match=r"absent\.jp2: No such file"):
        subband.decode(tmp_path / "absent.jp2")


@parametrize_encoders
@pytest.mark.parametrize("has_out", [False, True])
def test_reused_memory_does_not_leak_earlier_pixels(backend, copy_to_device, copy_to_host, encode, has_out):
    stream = encode(IMAGE)
    ends = [len(stream) * eighths // 8 for eighths in (1, 3, 7)]
    streams = [stream[:end] for end in ends] + [stream[:end] + b"\xff" * 24 + stream[end + 24 :] for end in ends]
    items = [subband.Item(data, partial=partial) for data in streams for partial in (False, True)]

    def decode_after(earlier):
        decoder = subband.Decoder(backend, backend, threads=1)
        out = copy_to_device(np.stack([earlier] * len(items)), backend) if has_out else None
        decoder.decode_batch([encode(earlier)] * len(items), out=out)
        batch = decoder.decode_batch(items, out=out)
        assert batch.errors
        assert any(any(group.warnings) for group in batch.groups)
        return batch.errors, [copy_to_host(group.tensor).tobytes() for group in batch.groups]

    assert decode_after(make_image(48, 64, seed=1)) == decode_after(255 - make_image(48, 64, seed=2))


# The values of `Kind` in tests/fault_injection/shim.h.
ALLOCATION, THREAD, FILE, KILL = 1, 3, 4, 5
CONVERSIONS = {
    "png": ["decode", "a.j2k", "-o", "out/"],
    "tif": ["decode", "a.j2k", "-o", "out/", "--format", "tif"],
    "planes": ["decode", "a.j2k", "-o", "out/", "--planes"],
    "encode": ["encode", "a.png", "-o", "out/"],
    "encode-tif": ["encode", "a.tif", "-o", "out/"],
    "transcode": ["transcode", "a.jpg", "-o", "out/"],
}


class Conversion:
    """Runs the CLI with an output directory that is empty or holds earlier outputs."""

    def __init__(self, cli_path, directory, arguments):
        image = make_image(16, 16)
        for name, encode in [("j2k", encode_ht), ("png", imagecodecs.png_encode), ("tif", imagecodecs.tiff_encode)]:
            (directory / f"a.{name}").write_bytes(encode(image))
        (directory / "a.jpg").write_bytes(CODERS["jpeg"](image))
        self.command = [cli_path, *arguments, "--overwrite"]
        self.out = directory / "out"
        self.out.mkdir()
        self.expected_outputs = {}
        assert self.run().returncode == 0
        self.expected_outputs = self.read_outputs()

    def read_outputs(self):
        return {path.name: path.read_bytes() for path in self.out.iterdir()}

    def run(self, environment=None, overwrites=False, backend="cpu", **options):
        for name in self.expected_outputs:
            (self.out / name).write_bytes(b"old") if overwrites else (self.out / name).unlink(missing_ok=True)
        command = [*self.command, "--backend", backend]
        return subprocess.run(command, cwd=self.out.parent, env=environment, capture_output=True, timeout=60, **options)

    def check(self, process, causes, overwrites=False):
        """Checks that each output is complete or unchanged, and that an error message contains one of `causes`."""
        outputs = self.read_outputs()
        assert process.returncode in (0, 1), process.stderr
        assert all(
            data == self.expected_outputs.get(name) or (overwrites and data == b"old") for name, data in outputs.items()
        )
        assert outputs.keys() == self.expected_outputs.keys() or not overwrites
        if process.returncode == 0:
            assert outputs == self.expected_outputs
        else:
            assert any(cause in process.stderr.decode().lower() for cause in causes), process.stderr


@pytest.fixture(params=CONVERSIONS)
def conversion(request, cli_path, tmp_path):
    return Conversion(cli_path, tmp_path, CONVERSIONS[request.param])


@pytest.fixture(scope="session")
def make_fault_environment(cli_path):
    shim = Path(cli_path).with_name("libfault_shim.so")
    if not shim.exists():
        pytest.skip("libfault_shim.so is not in the CLI's directory")

    def environment(kind, call_index, emulate_nfs=False):
        return {"LD_PRELOAD": str(shim), "SUBBAND_FAULT": f"{kind} {call_index}"} | (
            {"SUBBAND_LIKE_NFS": "1"} if emulate_nfs else {}
        )

    return environment


def inject_at_each_call(conversion, make_fault_environment, kind, emulate_nfs=False, overwrites=False):
    """Yields one completed process for each call of `kind`, in which that call failed."""
    for call_index in itertools.count():
        process = conversion.run(make_fault_environment(kind, call_index, emulate_nfs), overwrites)
        if b"[fault]" not in process.stdout:
            assert process.returncode == 0
            assert call_index > 0 or kind == THREAD
            return
        yield process


def test_cli_handles_each_failed_allocation(conversion, make_fault_environment):
    for process in inject_at_each_call(conversion, make_fault_environment, ALLOCATION):
        conversion.check(process, ["memory"])


def test_cli_handles_each_failed_thread_creation(conversion, make_fault_environment):
    for process in inject_at_each_call(conversion, make_fault_environment, THREAD):
        conversion.check(process, [])


@pytest.mark.parametrize("emulate_nfs", [False, True])
@pytest.mark.parametrize("overwrites", [False, True])
def test_cli_handles_each_failed_file_operation(conversion, make_fault_environment, emulate_nfs, overwrites):
    for process in inject_at_each_call(conversion, make_fault_environment, FILE, emulate_nfs, overwrites):
        conversion.check(process, ["no space left", "input/output", "too many open", "quota"], overwrites)


@pytest.mark.cuda
def test_cli_handles_each_failed_cuda_call(cli_path, tmp_path, cuda_emulator):
    if not cuda_emulator:
        pytest.skip("fault injection requires the CUDA emulator")
    conversion = Conversion(cli_path, tmp_path, CONVERSIONS["png"])
    statuses = []
    # A failed allocation is retried, so a single success does not mean that all calls were covered.
    while statuses[-3:] != [0, 0, 0]:
        process = conversion.run({"SUBBAND_CUDA_EMULATOR_FAIL_AFTER": str(len(statuses))}, backend="cuda")
        conversion.check(process, ["cuda"])
        statuses.append(process.returncode)
    assert statuses.count(1) > 10


def test_file_size_limit_leaves_no_partial_output(conversion):
    size = max(map(len, conversion.expected_outputs.values()))
    for size_limit in (0, 7, size // 2, size - 1):
        process = conversion.run(
            preexec_fn=lambda size_limit=size_limit: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
        )
        conversion.check(process, ["file too large"])
        assert (process.returncode, conversion.read_outputs()) == (1, {})


@pytest.mark.parametrize("emulate_nfs", [False, True])
def test_next_run_removes_temporary_files_of_killed_cli(conversion, make_fault_environment, emulate_nfs):
    for process in inject_at_each_call(conversion, make_fault_environment, KILL, emulate_nfs):
        assert process.returncode == -signal.SIGKILL
        assert all(
            data == conversion.expected_outputs[name]
            for name, data in conversion.read_outputs().items()
            if name[0] != "."
        )
    assert conversion.read_outputs() == conversion.expected_outputs


def test_temporary_files_of_other_hosts_expire_after_24_hours(cli_path, tmp_path, make_fault_environment):
    conversion = Conversion(cli_path, tmp_path, CONVERSIONS["png"])
    for name, hours in [(".subband-0-1-new.part", 23), (".subband-0-1-old.part", 25), ("mine.part", 25)]:
        (conversion.out / name).touch()
        os.utime(conversion.out / name, 2 * (time.time() - 3600 * hours,))
    conversion.run(make_fault_environment(THREAD, 1000, emulate_nfs=True))
    assert conversion.read_outputs().keys() == {".subband-0-1-new.part", "mine.part", "a.png"}


def test_python_package_removes_temporary_files_of_killed_cli(cli_path, tmp_path, make_fault_environment):
    conversion = Conversion(cli_path, tmp_path, CONVERSIONS["png"])
    next(
        process
        for process in inject_at_each_call(conversion, make_fault_environment, KILL, emulate_nfs=True)
        if conversion.read_outputs()
    )
    assert [name[-5:] for name in conversion.read_outputs()] == [".part"]
    (source := tmp_path / "source").write_bytes(encode_classic(IMAGE))
    program = "import subband, sys; subband.transcode_files([sys.argv[1:]])"
    emulate_nfs = os.environ | make_fault_environment(THREAD, 1000, emulate_nfs=True)
    subprocess.run([sys.executable, "-c", program, source, conversion.out / "copy"], env=emulate_nfs, check=True)
    assert conversion.read_outputs() == {"copy": subband.transcode(source)}
