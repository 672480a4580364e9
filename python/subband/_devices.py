"""Parses and formats device names, and detects `DataLoader` workers."""

import ctypes
import os
import re
import sys
from typing import Any

from ._errors import InvalidArgumentError


def _get_current_device() -> int:
    """Return the calling thread's current CUDA device, without loading or initializing the driver."""
    # PyTorch may defer cudaSetDevice, so its current device can differ from the driver's.
    torch_cuda: Any = sys.modules.get("torch.cuda")
    if torch_cuda is not None and torch_cuda.is_initialized():
        return int(torch_cuda.current_device())
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return 0
    # Without a current context cuCtxGetDevice fails, which compute-sanitizer reports as an error of the program.
    context, device = ctypes.c_void_p(), ctypes.c_int()
    if driver.cuCtxGetCurrent(ctypes.byref(context)) != 0 or not context:
        return 0
    return device.value if driver.cuCtxGetDevice(ctypes.byref(device)) == 0 else 0


def get_cuda_index(device: object) -> int | None:
    """Return the CUDA device index of a device name or a `torch.device`, or None for the host."""
    if device == "cpu":
        return None
    match = re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,4}))?", str(device))
    if not match:
        raise InvalidArgumentError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if match[1] == "cpu":
        return None
    return int(match[2]) if match[2] else _get_current_device()


def format_device(index: int | None) -> str:
    return "cpu" if index is None else f"cuda:{index}"


def is_data_loader_worker() -> bool:
    """Return whether this process is a worker of a PyTorch `DataLoader`."""
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return get_worker_info is not None and get_worker_info() is not None
