"""`python -m subband._transcode transcode ...`, to which the executable hands its command line if it finds a container.

The extension module contains the CLI's code for this subcommand, which parses the arguments, plans the jobs, converts
standalone images and prints the summary. It calls `_convert_containers` for DICOM and TIFF files.
"""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence

from subband import _core
from subband._decoder import Backend
from subband._encoder import Coder

from .files import PlannedFile, convert_files
from .job import COPY_NOTE_PREFIX, LARGER_NOTE, FileReport, JobOptions
from .recoder import OutputOptions

_EXIT_TIMEOUT_SECONDS = 10


def _set_interrupt_handler(handler: Callable[[int, object], None] | signal.Handlers) -> None:
    for signal_number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handler)


def _exit_on_signal(signal_number: int, _frame: object) -> None:
    """Exit by an exception, which removes unfinished files. If a finalizer swallows it, SIGALRM ends the process."""
    signal.alarm(_EXIT_TIMEOUT_SECONDS)
    sys.exit(128 + signal_number)


def _convert_containers(
    files: Sequence[tuple[bytes, bytes]],
    *,
    quality: float | None,
    coder: Coder,
    bits: int | None,
    verify: bool,
    overwrite: bool,
    skip_existing: bool,
    backend: Backend,
    threads: int | None,
    limits: Mapping[str, int],
) -> Iterator[FileReport]:
    _set_interrupt_handler(_exit_on_signal)
    options = JobOptions(OutputOptions(quality, coder, bits), verify, overwrite, skip_existing)
    reports = [FileReport(os.fsdecode(source), os.fsdecode(destination)) for source, destination in files]
    for report in convert_files(list(map(PlannedFile, reports)), options, backend, threads, limits):
        # The summary adds both texts itself, as it does for standalone images.
        report.notes = [note.removeprefix(COPY_NOTE_PREFIX) for note in report.notes if note != LARGER_NOTE]
        yield report


def main() -> None:
    # Standard error is reserved for the command's one line per failure or warning.
    warnings.simplefilter("ignore")
    logging.disable()
    # A Python handler would not run until planning returns, and planning writes nothing that needs cleanup.
    _set_interrupt_handler(signal.SIG_DFL)
    sys.exit(_core.run_transcode_command([os.fsencode(argument) for argument in sys.argv[1:]], _convert_containers))


if __name__ == "__main__":
    main()
