"""`subband.ray`, on a local Ray instance that uses only the loopback interface."""

import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest

import subband
from containers import write_dicom
from samples import encode_classic, make_image

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")

SCRIPT = """
import os, pathlib, pickle, sys, warnings
import ray

warnings.simplefilter("error", ray.util.annotations.RayDeprecationWarning)

def die_once():
    from subband import _core

    def commit_files(files, commit_files=_core.commit_files, mark=pathlib.Path.home() / "killed"):
        if files and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), 9)
        return commit_files(files)

    _core.commit_files = commit_files

gpu, temp_directory, sample = sys.argv[1] == "cuda", sys.argv[2], sys.argv[3]
ray.init(
    "local",
    num_cpus=2,
    num_gpus=int(gpu),
    resources={"TPU": 0},
    object_store_memory=80 << 20,
    include_dashboard=False,
    runtime_env={"worker_process_setup_hook": die_once},
    _temp_dir=temp_directory,
)
files = {path: "out" / path.relative_to("in") for path in sorted(pathlib.Path("in").iterdir())}
exec(sample.replace("workers=2", "gpu=True") if gpu else sample)
pathlib.Path("reports").write_bytes(pickle.dumps(reports))
"""


def test_resumes_earlier_run_and_retries_killed_worker(tmp_path, backend, cuda_emulator):
    if cuda_emulator:
        pytest.skip("Ray is slow to start, and the emulator covers nothing that the CPU backend does not")
    images = {f"IM{number}": make_image(40, 50, 1, np.int16, number) for number in range(6)}
    for directory in "in", "out":
        (tmp_path / directory).mkdir()
    for name, image in images.items():
        write_dicom(tmp_path / "in" / name, [encode_classic(image)], image)
    (tmp_path / "in/bad").write_bytes((tmp_path / "in/IM0").read_bytes()[:-99])
    subband.transcode_files({tmp_path / "in" / name: tmp_path / "out" / name for name in ("IM1", "IM2", "IM3")})
    os.truncate(tmp_path / "out/IM2", 0)
    os.truncate(tmp_path / "out/IM3", 1000)

    # Without this file in its home, Ray asks the clouds' metadata servers where it runs, even with statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "TPU_"))} | {
        "HOME": str(tmp_path),
        "PYTHONPATH": str(Path(subband.__file__).parents[1]),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # Workers otherwise starve on a busy machine.
        # On Linux too, this makes its address the loopback one, where it would seek the route to a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    sample = (Path(__file__).parents[2] / "docs/archives.md").read_text().split("```python\n")[-1].split("```")[0]
    with tempfile.TemporaryDirectory() as short_directory:  # A socket's path has at most 107 bytes.
        command = [sys.executable, "-c", SCRIPT, backend, short_directory, sample]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=600)

    assert (tmp_path / "killed").exists()
    reports = pickle.loads((tmp_path / "reports").read_bytes())
    assert [Path(report.source).name for report in reports] == [*images, "bad"]
    assert [report.status for report in reports] == ["converted", "skipped", *["converted"] * 4, "failed"]
    assert all(report.verified for report in reports[:-1])
    assert reports[-1].error.code == "truncated"
    assert sorted(path.name for path in (tmp_path / "out").iterdir() if path.suffix != ".part") == list(images)
    for name, image in images.items():
        copy = pydicom.dcmread(tmp_path / "out" / name)
        assert copy.file_meta.TransferSyntaxUID == pydicom.uid.HTJ2KLossless
        assert np.array_equal(copy.pixel_array, image)
