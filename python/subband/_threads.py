"""Runs Python functions that release the GIL on a temporary thread pool."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

Argument = TypeVar("Argument")
Result = TypeVar("Result")


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_on_threads(
    function: Callable[[Argument], Result], arguments: Sequence[Argument], max_threads: int | None
) -> list[Result]:
    """Return the result for each of `arguments`. The first exception in their order cancels the remaining calls.

    If `max_threads` is None, it is the number of cores.
    """
    if (thread_count := min(len(arguments), max_threads or count_cores())) < 2:
        return list(map(function, arguments))
    # This import takes 7 ms, which a process that reads local files need not spend.
    from concurrent.futures import ThreadPoolExecutor

    executor = ThreadPoolExecutor(thread_count, "subband")
    try:
        return list(executor.map(function, arguments))
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
