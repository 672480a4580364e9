"""The conversion of one file: resuming, rewriting or copying, verification, and its report."""

import contextlib
import errno
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, Literal, NamedTuple

from subband import _core
from subband._encoder import TranscodeFormat
from subband._errors import Error, InvalidDataError, IoError, OutOfMemoryError, TruncatedError, UnsupportedError
from subband._info import info
from subband._items import Item

from .containers import check_existing_copy, make_container_rewriter
from .downloads import Download
from .output_file import OutputFile, commit_outputs
from .recoder import (
    NotConvertibleError,
    OutputOptions,
    Recoder,
    Rewriter,
    TranscodeItem,
    TranscodeResult,
    TranscodeSettings,
)

COPY_NOTE_PREFIX = "copied unchanged: "
LARGER_NOTE = "the output is larger than its source"

_FORMATS: dict[str, TranscodeFormat] = {".jxr": "jxr", ".j2k": "j2k", ".j2c": "j2k", ".jpc": "j2k", ".jhc": "j2k"}


@dataclass
class FileReport:
    """The result for one file."""

    source: str
    destination: str
    status: Literal["converted", "copied", "skipped", "failed"] = "converted"
    """A file that cannot be converted without loss is "copied" unchanged, and `notes` has the reason."""
    error: Error | None = None
    bytes_in: int = 0
    bytes_out: int = 0
    exact: bool = True
    """Whether the output decodes to the source's samples."""
    verified: bool = False
    psnr: float | None = None
    """The PSNR in dB of the worst frame or tile. It is set for a lossy copy that was verified."""
    notes: list[str] = field(default_factory=list)
    """Other differences from the source, and the warnings from decoding it."""


class JobOptions(NamedTuple):
    output: OutputOptions
    verify: bool = False
    overwrite: bool = False
    skip_existing: bool = False


def _make_image_settings(destination: str, options: OutputOptions) -> TranscodeSettings:
    format = _FORMATS.get(os.path.splitext(destination)[1].lower(), "jph")
    return TranscodeSettings(options.quality, options.coder, options.bits, format)


class _ImageRewriter:
    """Copies a standalone image. `Recoder` verifies its samples while transcoding."""

    def __init__(self, source: BinaryIO, output: BinaryIO, settings: TranscodeSettings) -> None:
        self.notes: list[str] = []
        self._source, self._output, self._settings = source, output, settings

    def read_items(self) -> Iterator[TranscodeItem]:
        try:
            header = info(self._source)
        except UnsupportedError as error:
            raise NotConvertibleError(str(error)) from error
        memory_bytes = math.prod(header.shape) * header.dtype.itemsize
        yield TranscodeItem("the image", Item(self._source.name), self._settings, memory_bytes, self._store_stream)

    def _store_stream(self, stream: memoryview) -> None:
        self._stream = stream
        self._output.write(stream)

    def finish(self) -> None:
        pass

    def verify(self, written: BinaryIO, compare_samples: bool) -> None:
        if compare_samples and written.read() != self._stream.tobytes():
            raise IoError("the output does not read back as it was written")


def _convert_exception(exception: Exception) -> Error:
    """Return a new error, since the traceback of `exception` would keep the file's buffers alive."""
    # pydicom and tifffile raise anything for a corrupt file, and wrap a failed read or write in other exceptions.
    cause: BaseException | None = exception
    while cause is not None:
        # EINVAL comes from seeking to a corrupt offset.
        if isinstance(cause, IoError) or (isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL)):
            return IoError(str(cause))
        cause = cause.__cause__ or cause.__context__
    if isinstance(exception, Error):
        return type(exception)(str(exception))
    if isinstance(exception, MemoryError):
        return OutOfMemoryError("out of memory")
    return InvalidDataError(f"the file is corrupt: {exception!r}")


class Job:
    """Converts one file and fills in `report`. Call `read_items`, `store_item`, `finish` and `commit_jobs`."""

    def __init__(self, report: FileReport, options: JobOptions, recoder: Recoder, download: Download | None) -> None:
        self.report, self._download = report, download
        self.output: OutputFile | None = None
        self._options, self._recoder = options, recoder
        self._overwrite = options.overwrite
        self._source: BinaryIO | None = None
        self._rewriter: Rewriter | None = None

    def close(self) -> None:
        """Release the source, and discard the output unless it is committed."""
        self._close_files()
        if self._download:
            self._download.remove()

    def _fetch_source_path(self) -> str:
        return self._download.fetch_path() if self._download else self.report.source

    def _close_files(self) -> None:
        if self._source:
            self._source.close()
        if self.output:
            self.output.close()
        self._source = self._rewriter = self.output = None

    def fail(self, error: Error) -> None:
        self.report.status, self.report.error, self.report.verified = "failed", error, False

    @contextlib.contextmanager
    def _capture_failure(self) -> Iterator[None]:
        try:
            yield
        except NotConvertibleError as reason:
            self._switch_to_copy(str(reason))
        except Exception as exception:
            self.fail(_convert_exception(exception))

    def _switch_to_copy(self, reason: str) -> None:
        report = self.report
        report.status, report.exact, report.psnr = "copied", True, None
        report.notes = [COPY_NOTE_PREFIX + reason]

    def read_items(self) -> Iterator[TranscodeItem]:
        with self._capture_failure():
            if self.report.status == "converted":
                self._resolve_existing_output()
            if self.report.status == "converted":
                for item in self._make_rewriter().read_items():
                    yield item
                    if self.report.status != "converted":
                        return

    def _resolve_existing_output(self) -> None:
        destination = self.report.destination
        if not os.path.exists(destination):
            return
        if not os.path.isfile(destination):
            raise IoError(f"{destination} is not a regular file")
        if self._overwrite:
            return
        if not self._options.skip_existing:
            raise IoError(f"{destination} exists")
        # An output that is complete in itself is skipped without downloading its source.
        if self._download is None or _core.is_incomplete_output(destination, ""):
            self._overwrite = _core.is_incomplete_output(destination, self._fetch_source_path())
        if not self._overwrite:
            self.report.status, self.report.exact = "skipped", self._options.output.quality is None
            if self._options.verify:
                self._verify_existing_output()

    def _verify_existing_output(self) -> None:
        report = self.report
        if not _core.have_equal_content(self._fetch_source_path(), report.destination):
            try:
                report.psnr = self._compare_existing_output()
            except (NotConvertibleError, InvalidDataError, TruncatedError, UnsupportedError) as difference:
                # It is not replaced, because it may be a valid copy of another source or with other options.
                raise InvalidDataError(
                    f"{report.destination} exists but does not match its source; remove or overwrite it: {difference}"
                ) from None
        report.verified, report.exact = True, report.psnr is None

    def _compare_existing_output(self) -> float | None:
        """Return the PSNR of a lossy copy."""
        report, options = self.report, self._options.output
        with open(self._fetch_source_path(), "rb") as source, open(report.destination, "rb") as output:
            signature = source.read(_core.SIGNATURE_BYTES)
            if _core.is_dicom(signature) or _core.is_tiff(signature):
                return check_existing_copy(source, output, True, options, self._recoder)
        settings = _make_image_settings(report.destination, options)
        return self._recoder.verify_image_copy(self._fetch_source_path(), report.destination, settings)

    def _make_rewriter(self) -> Rewriter:
        report, options = self.report, self._options.output
        self._source = open(self._fetch_source_path(), "rb")  # noqa: SIM115
        report.bytes_in = os.fstat(self._source.fileno()).st_size
        self.output = OutputFile(report.destination, self._fetch_source_path(), self._overwrite)
        self._rewriter = make_container_rewriter(self._source, self.output.file, options, self._recoder)
        if self._rewriter is None:
            settings = _make_image_settings(report.destination, options)
            self._rewriter = _ImageRewriter(self._source, self.output.file, settings)
        return self._rewriter

    def store_item(self, item: TranscodeItem, result: TranscodeResult | Error) -> None:
        report = self.report
        if report.status != "converted":
            return
        if isinstance(result, UnsupportedError):
            return self._switch_to_copy(str(result) if item.settings.format else f"{item.name}: {result}")
        if isinstance(result, Error):
            return self.fail(type(result)(f"{item.name}: {result}"))
        report.exact &= item.settings.quality is None
        report.notes += [note for note in result.notes if note not in report.notes]
        self._record_psnr(result.psnr)
        with self._capture_failure():
            item.store(result.stream)

    def _record_psnr(self, psnr: float | None) -> None:
        if psnr is not None:
            self.report.psnr = psnr if self.report.psnr is None else min(self.report.psnr, psnr)

    def finish(self) -> None:
        """Complete and verify the output, which then stays open for `commit_jobs`."""
        report = self.report
        if report.status == "converted":
            with self._capture_failure():
                self._finish_conversion()
        if report.status == "copied":
            with self._capture_failure():
                self._copy_source()
        output = None
        if report.status in ("converted", "copied"):
            report.verified = self._options.verify
            output, self.output = self.output, None
        self.close()
        self.output = output

    def _finish_conversion(self) -> None:
        assert self._rewriter and self.output
        report = self.report
        self._rewriter.finish()
        with open(self.output.end_writing(), "rb") as written:
            report.bytes_out = os.fstat(written.fileno()).st_size
            self._record_psnr(self._rewriter.verify(written, self._options.verify))
        report.notes = list(dict.fromkeys(self._rewriter.notes + report.notes))
        if report.bytes_out > report.bytes_in:
            report.notes.append(LARGER_NOTE)

    def _copy_source(self) -> None:
        report = self.report
        self._close_files()
        self.output = OutputFile(report.destination, self._fetch_source_path(), self._overwrite)
        with open(self._fetch_source_path(), "rb") as source:
            shutil.copyfileobj(source, self.output.file, 1 << 20)
            report.bytes_in = report.bytes_out = source.tell()
        written_path = self.output.end_writing()
        if self._options.verify and not _core.have_equal_content(self._fetch_source_path(), written_path):
            raise IoError("the copy does not read back equal to its source")


def commit_jobs(jobs: Sequence[Job]) -> list[FileReport]:
    """Make the outputs of finished jobs durable, close the jobs, and return their reports."""
    outputs = {job: job.output for job in jobs if job.output}
    for job, error in zip(outputs, commit_outputs(list(outputs.values())), strict=True):
        job.close()
        if error:
            job.fail(error)
    # A killed run may have named outputs that it did not sync.
    skipped_jobs = [job for job in jobs if job.report.status == "skipped"]
    try:
        _core.sync_file_systems([job.report.destination for job in skipped_jobs])
    except IoError as sync_error:
        for job in skipped_jobs:
            job.fail(IoError(str(sync_error)))
    return [job.report for job in jobs]
