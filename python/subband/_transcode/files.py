"""Transcoding files: DICOM, slides and standalone images, in batches and bounded memory."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

from subband import _core
from subband._decoder import Backend
from subband._encoder import Coder, Encoder
from subband._errors import InvalidArgumentError, UnsupportedError
from subband._storage.range_source import RangeSource
from subband._storage.resolve import StorageOptions, get_display_name, is_url, resolve_sources

from .downloads import Download, prefetch_downloads
from .job import FileReport, Job, JobOptions, commit_jobs
from .recoder import OutputOptions, Recoder, TranscodeItem

FilePath: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = Mapping[FilePath, FilePath] | Iterable[tuple[FilePath, FilePath]]

# A batch ends when it reaches any of these: the memory of its items, their count, or the count of open files.
_BATCH_BYTES = 64 << 20
_BATCH_ITEMS = 4096
_BATCH_FILES = 128


class PlannedFile(NamedTuple):
    report: FileReport
    range_source: RangeSource | None = None
    """The source if it is a URL or a zip member. `report` names it without its credentials."""

    def make_download(self, overwrite: bool) -> Download | None:
        if self.range_source is None:
            return None
        return Download(self.range_source, overwrite or not os.path.exists(self.report.destination))


def _plan_file(source: FilePath | RangeSource, destination: FilePath) -> PlannedFile:
    if is_url(destination):
        raise InvalidArgumentError(f"the output {get_display_name(destination)} must be a path, not a URL")
    if isinstance(source, RangeSource):
        return PlannedFile(FileReport(source.name, os.fspath(destination)), source)
    return PlannedFile(FileReport(os.fspath(source), os.fspath(destination)))


def _collect_pairs(files: Any) -> list[tuple[FilePath, FilePath]]:
    def to_entries(value: Any) -> tuple[Any, ...]:
        return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else (value,)

    pairs = [to_entries(entry) for entry in to_entries(files.items() if isinstance(files, Mapping) else files)]
    for index, pair in enumerate(pairs):
        if len(pair) != 2 or not all(isinstance(path, str | bytes | os.PathLike) for path in pair):
            # The message omits the values, since a URL may contain credentials.
            raise InvalidArgumentError(
                f"files must be a mapping or pairs of (source path, destination path), but entry {index} is "
                f"({', '.join(type(value).__name__ for value in pair)})"
            )
    return [(source, destination) for source, destination in pairs]


def plan_files(files: Files, storage_options: StorageOptions) -> list[PlannedFile]:
    """Return a report for each file to fill in. The report of a file of a multi-file slide has already failed.

    Raises InvalidArgumentError if outputs collide with each other or with inputs.
    """
    pairs = _collect_pairs(files)
    sources = resolve_sources([source for source, _ in pairs], storage_options)
    planned_files = [_plan_file(source, destination) for source, (_, destination) in zip(sources, pairs, strict=True)]

    def identify_file(name: str) -> object:
        if b"\0" in os.fsencode(name):
            raise InvalidArgumentError(f"the path {name!r} contains a null character")
        with contextlib.suppress(OSError):
            status = os.stat(name)
            return status.st_dev, status.st_ino
        return os.path.realpath(name)

    # The name of a zip member ends with that of its archive.
    input_names = {report.source.rpartition("::")[2] if source else report.source for report, source in planned_files}
    inputs, outputs = set(map(identify_file, input_names)), set()
    slide_detector = _core.SlideFileDetector()
    for report, _ in planned_files:
        if (identity := identify_file(report.destination)) in inputs:
            raise InvalidArgumentError(f"the output {report.destination} is also an input")
        if identity in outputs:
            raise InvalidArgumentError(f"two inputs would both be written to {report.destination}")
        outputs.add(identity)
        try:
            slide_detector.reject_slide_file(report.source)
        except UnsupportedError as error:
            report.status, report.error = "failed", error.with_traceback(None)
    return planned_files


def check_output_options(options: OutputOptions) -> None:
    Encoder("cpu").transcode_batch([], quality=options.quality, coder=options.coder, bits=options.bits)


def _run_batches(jobs: Iterable[Job], recoder: Recoder) -> Iterator[list[Job]]:
    """Yield, after each batch, the jobs whose last item was in it."""
    started_jobs: list[Job] = []
    batch: list[tuple[Job, TranscodeItem]] = []
    batch_bytes = 0

    def run_batch(finished_count: int) -> list[Job]:
        nonlocal batch_bytes
        for (job, item), result in zip(batch, recoder.transcode_items([item for _, item in batch]), strict=True):
            job.store_item(item, result)
        batch.clear()
        batch_bytes = 0
        finished_jobs = started_jobs[:finished_count]
        del started_jobs[:finished_count]
        for job in finished_jobs:
            job.finish()
        return finished_jobs

    for job in jobs:
        started_jobs.append(job)
        for item in job.read_items():
            batch.append((job, item))
            batch_bytes += item.memory_bytes
            if batch_bytes >= _BATCH_BYTES or len(batch) == _BATCH_ITEMS:
                yield run_batch(len(started_jobs) - 1)
        if len(started_jobs) >= _BATCH_FILES:
            yield run_batch(len(started_jobs))
    yield run_batch(len(started_jobs))


def convert_files(
    planned_files: Sequence[PlannedFile],
    options: JobOptions,
    backend: Backend = "auto",
    threads: int | None = None,
    limits: Mapping[str, int] | None = None,
) -> Iterator[FileReport]:
    """Fill in and yield each report, in order, once its output is durable."""
    recoder = Recoder(backend, threads, options.verify, limits)
    open_jobs: set[Job] = set()
    downloads = prefetch_downloads(planned.make_download(options.overwrite) for planned in planned_files)

    def start_jobs() -> Iterator[Job]:
        for planned, download in zip(planned_files, downloads, strict=True):
            open_jobs.add(job := Job(planned.report, options, recoder, download))
            yield job

    def commit_group(jobs: list[Job]) -> list[FileReport]:
        committed_reports = commit_jobs(jobs)
        open_jobs.difference_update(jobs)
        return committed_reports

    try:
        # One group of outputs is synced while the next batch is coded.
        with ThreadPoolExecutor(1, "subband-commit") as executor:
            running_commit: Future[list[FileReport]] | None = None
            for jobs in _run_batches(start_jobs(), recoder):
                committed_reports = running_commit.result() if running_commit else []
                running_commit = executor.submit(commit_group, jobs)
                yield from committed_reports
            if running_commit:
                yield from running_commit.result()
    finally:
        downloads.close()
        for job in open_jobs:
            job.close()


def transcode_files(
    files: Files,
    quality: float | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    *,
    coder: Coder = "ht",
    bits: int | None = None,
    verify: bool = False,
    overwrite: bool = False,
    skip_existing: bool = False,
    limits: Mapping[str, int] | None = None,
    storage_options: StorageOptions = None,
) -> list[FileReport]:
    """Copy DICOM files and slides with their frames or tiles as HTJ2K, and transcode standalone images.

    An output appears complete or not at all, is no more readable than its source, and is synced to disk when the call
    returns. A file that cannot be converted without loss is copied unchanged. A file that fails gets an `error` in its
    report, and does not affect the others.

    Args:
        files: Each source's path or URL with its destination's path, as a mapping or as pairs. Directories are created
            as needed.
        quality: 1 to 100, for lossy copies.
        backend: "auto", "cpu" or "cuda".
        threads: The maximum number of host threads that code; None for all.
        coder: "classic" writes Part 1 (EBCOT Tier-1) code-blocks in place of HTJ2K.
        bits: The sample range that `quality` refers to. Above 8 bits, the default is the range that the samples use.
        verify: Reopen each output and compare its samples with the source's, before it gets its name. With
            `skip_existing`, also check the outputs that are skipped.
        overwrite: Replace outputs that exist.
        skip_existing: Resume a run: keep outputs that exist, unless they are empty or truncated.
        limits: As for a `Decoder`.
        storage_options: The arguments of the fsspec file system, for sources that are URLs.
    """
    if overwrite and skip_existing:
        raise InvalidArgumentError("overwrite and skip_existing exclude each other")
    options = JobOptions(OutputOptions(quality, coder, bits), bool(verify), overwrite, skip_existing)
    check_output_options(options.output)
    return list(convert_files(plan_files(files, storage_options), options, backend, threads, limits))
