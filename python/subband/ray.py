"""File-to-file transcoding on a Ray cluster."""

import os
from collections.abc import Mapping
from typing import Any

import ray

from ._encoder import Coder
from ._errors import InvalidArgumentError
from ._storage.resolve import StorageOptions
from ._transcode.files import Files, PlannedFile, check_output_options, convert_files, plan_files
from ._transcode.job import FileReport, JobOptions
from ._transcode.recoder import OutputOptions

# Small files share a task, to fill its batches, as long as that leaves this many tasks to distribute.
_MIN_TASK_COUNT = 1024
_MAX_FILES_PER_TASK = 128
# A file that kills every worker must not be retried forever. Ray Data has no supported way to set this bound.
_MAX_RETRIES = 5


def _run_task(planned_files: list[PlannedFile], *arguments: Any) -> list[FileReport]:
    return list(convert_files(planned_files, *arguments))


def transcode_files(
    files: Files,
    quality: float | None = None,
    *,
    coder: Coder = "ht",
    bits: int | None = None,
    gpu: bool = False,
    threads: int = 1,
    workers: int | None = None,
    verify: bool = False,
    overwrite: bool = False,
    limits: Mapping[str, int] | None = None,
    storage_options: StorageOptions = None,
) -> list[FileReport]:
    """Run `subband.transcode_files` on Ray workers, which must all see the files under the same paths.

    The task of a worker that dies is run again. Without `overwrite` the call behaves as with `skip_existing`, so
    repeating it resumes a run that was stopped.

    Args:
        gpu: Give each worker a GPU, and use the CUDA backend.
        threads: The CPUs that each worker reserves and uses.
        workers: The maximum number of concurrent workers; None for as many as the cluster has resources for.
    """
    if workers is not None and workers < 1:
        raise InvalidArgumentError(f"workers must be at least 1, not {workers}")
    options = JobOptions(OutputOptions(quality, coder, bits), bool(verify), overwrite, skip_existing=not overwrite)
    check_output_options(options.output)
    planned_files = plan_files(files, storage_options)
    if not planned_files:
        return []
    for report, range_source in planned_files:
        report.source = report.source if range_source else os.path.abspath(report.source)
        report.destination = os.path.abspath(report.destination)

    # max_calls=0 reuses a worker and its CUDA context. By default Ray ends a GPU worker after each task.
    task = ray.remote(num_cpus=threads, num_gpus=int(gpu), max_retries=_MAX_RETRIES, max_calls=0)(_run_task)
    files_per_task = min(-(-len(planned_files) // _MIN_TASK_COUNT), _MAX_FILES_PER_TASK)
    results: list[Any] = []
    running_tasks: list[Any] = []
    try:
        for first_index in range(0, len(planned_files), files_per_task):
            if len(running_tasks) == workers:
                _, running_tasks = ray.wait(running_tasks)
            task_files = planned_files[first_index : first_index + files_per_task]
            results.append(task.remote(task_files, options, "cuda" if gpu else "cpu", threads, limits))
            running_tasks.append(results[-1])
        return [report for task_reports in ray.get(results) for report in task_reports]
    except BaseException:
        # Tasks outlive the call otherwise, and would race with the call that resumes it.
        for result in running_tasks:
            ray.cancel(result)
        raise
