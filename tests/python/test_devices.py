"""The selection of the CUDA device for a call, and the detection of the device of a caller's memory."""

import os
import subprocess
import sys
import types

import numpy as np
import pytest

import subband
from samples import encode_ht, make_image

IMAGE = make_image(16, 16)
STREAM = encode_ht(IMAGE)

pytestmark = pytest.mark.cuda


@pytest.fixture
def two_devices(cuda_emulator):
    if not cuda_emulator:
        pytest.skip("needs the emulator's two devices")


def expose_array_interface(interface):
    return types.SimpleNamespace(__cuda_array_interface__=interface)


def test_cuda_means_the_current_device_of_pytorch(two_devices, monkeypatch):
    opened = subband.open(STREAM)
    for index in 0, 1, 0:
        torch_cuda = types.SimpleNamespace(is_initialized=lambda: True, current_device=lambda index=index: index)
        monkeypatch.setitem(sys.modules, "torch.cuda", torch_cuda)
        results = (
            subband.decode(STREAM, device="cuda"),
            opened.read(device="cuda"),
            subband.Decoder("cuda").decode(STREAM),
        )
        assert [result.device for result in results] == [f"cuda:{index}"] * 3
        assert subband.Encoder().encode(results[0]) == subband.encode(IMAGE)
        assert subband.decode(STREAM, device="cuda:0").device == "cuda:0"


def test_cuda_means_the_device_of_the_current_context(two_devices, tmp_path):
    mock_driver = b"""
        void abort(void);
        void* current;
        int cuCtxSetCurrent(void* context) { current = context; return 0; }
        int cuCtxGetCurrent(void** context) { *context = current; return 0; }
        int cuCtxGetDevice(int* device) { if (!current) abort(); *device = 1; return 0; }"""
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=mock_driver, check=True
    )
    script = f"""
import ctypes, subband
print(subband.decode({STREAM!r}, device="cuda").device)
driver = ctypes.CDLL("libcuda.so.1")
print(subband.decode({STREAM!r}, device="cuda").device)
driver.cuCtxSetCurrent(ctypes.c_void_p(1))
print(subband.decode({STREAM!r}, device="cuda").device)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    )
    assert output.split() == [b"cuda:0", b"cuda:0", b"cuda:1"]


def test_an_array_interface_pointer_must_be_on_the_requested_device(two_devices):
    tensor = subband.decode(STREAM, device="cuda:1")
    array = expose_array_interface(tensor.__cuda_array_interface__)
    with pytest.raises(subband.InvalidArgumentError, match="out is on cuda:1, but device is 'cuda:0'"):
        subband.decode(STREAM, device="cuda:0", out=array)
    with pytest.raises(subband.InvalidArgumentError, match="device 1"):
        subband.Encoder(device="cuda:0").encode(array)
    assert subband.decode(STREAM, device="cuda:1", out=array) is array
    assert subband.encode(array) == subband.encode(IMAGE)


def test_an_array_interface_pointer_must_be_cuda_memory(cuda_emulator):
    if cuda_emulator:
        pytest.skip("the emulator accepts host memory as device memory")
    host_array = np.zeros_like(IMAGE)
    with pytest.raises(subband.InvalidArgumentError, match="is not CUDA memory"):
        subband.decode(STREAM, device="cuda", out=expose_array_interface(host_array.__array_interface__))
    tensor = subband.decode(STREAM, device="cuda")
    assert subband.encode(expose_array_interface(tensor.__cuda_array_interface__)) == subband.encode(IMAGE)
