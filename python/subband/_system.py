"""Queries of the CPU and CUDA capabilities."""

from . import _core


def simd_target() -> str:
    """Return the name of the instruction set that the CPU kernels use, such as "AVX2"."""
    return _core.simd_target()


def cuda_unavailable_reason() -> str | None:
    """Return the reason why CUDA is unavailable, or None if it is available. This loads the driver."""
    return _core.cuda_unavailable_reason()


def cuda_allocation_count() -> int:
    """Return the number of device and pinned memory allocations so far. It is constant in steady state."""
    return _core.cuda_allocation_count()
