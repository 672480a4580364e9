"""Fixtures and options for all Python tests.

The tests use the package that `import subband` finds, and the CLI on PATH or at --command=. If those are linked to the
CUDA emulator, add --cuda-emulator; `-m cuda` then selects the tests that use the CUDA backend.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import subband

settings.register_profile(
    "subband", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("subband")


def pytest_configure():
    # Child processes run in other directories, and must import this package.
    directories = [str(Path(subband.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, directories))
    os.environ["SUBBAND_PYTHON"] = sys.executable


def pytest_addoption(parser):
    parser.addoption("--command", default="subband", help="the subband CLI executable to test")
    parser.addoption("--containers", help="a directory of public DICOM, SVS and TIFF files to read")
    parser.addoption("--files", help="a directory of images for test_portable.py to compare as well")
    parser.addoption(
        "--mutations", type=int, default=4, help="the number of corrupt copies of each generated container"
    )
    parser.addoption("--cuda-emulator", action="store_true", help="CUDA is the emulator: device memory is host memory")
    parser.addoption("--forbid-skips", action="store_true", help="fail any skipped test that is not marked `cuda`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("cuda") else apply_skip_policy(report, item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return apply_skip_policy((yield), collector.config)


def apply_skip_policy(report, config):
    if report.skipped and config.getoption("--forbid-skips"):
        report.outcome, report.longrepr = "failed", f"--forbid-skips: {report.longrepr[2]}"
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and (reason := subband.cuda_unavailable_reason()):
        (pytest.fail if item.config.getoption("--cuda-emulator") else pytest.skip)(reason)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def backend(request):
    """The name of each backend, which is also the name of that backend's device."""
    return request.param


@pytest.fixture(scope="session")
def cuda_emulator(pytestconfig):
    return pytestconfig.getoption("--cuda-emulator")


@pytest.fixture(scope="session")
def copy_to_host(cuda_emulator):
    """A function that returns any result as a NumPy array."""

    def copy_tensor(tensor):
        if isinstance(tensor, np.ndarray):
            return tensor
        if not cuda_emulator:
            return pytest.importorskip("cupy").asarray(tensor).get()
        interface = tensor.__cuda_array_interface__
        dtype = np.dtype(interface["typestr"])
        data = ctypes.string_at(interface["data"][0], int(np.prod(interface["shape"])) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(interface["shape"])

    return copy_tensor


class EmulatedDeviceArray:
    """Host memory with a `__cuda_array_interface__`, which the emulator accepts as device memory."""

    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__


@pytest.fixture(scope="session")
def copy_to_device(cuda_emulator):
    """A function that copies a NumPy array to "cpu" or "cuda", for use as `out`."""

    def copy_array(array, device):
        if device == "cpu":
            return array.copy()
        return EmulatedDeviceArray(array.copy()) if cuda_emulator else pytest.importorskip("cupy").asarray(array)

    return copy_array


@pytest.fixture(scope="session")
def cli_path(pytestconfig):
    path = shutil.which(pytestconfig.getoption("--command"))
    assert path, "the subband CLI is neither on PATH nor at --command"
    return os.path.abspath(path)


@pytest.fixture
def run_cli(cli_path, tmp_path):
    """A function that runs the CLI in `tmp_path`, asserts its exit `status`, and returns the `CompletedProcess`."""

    def run_process(*arguments, status=0, **options):
        process = subprocess.run(
            [cli_path, *map(str, arguments)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=300,
            **options,
        )
        assert process.returncode == status, process.stderr
        return process

    return run_process
