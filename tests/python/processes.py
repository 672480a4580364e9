"""Suspends a CLI process while it writes an output file."""

import contextlib
import os
import signal
from pathlib import Path

import pytest


def skip_without_unnamed_files(directory):
    try:
        os.close(os.open(directory, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no O_TMPFILE")


def stop_while_writing(process, directory):
    """Stop `process` with SIGSTOP at a time when it has a file open in `directory`."""

    def is_writing():
        with contextlib.suppress(OSError):
            return any(link.readlink().parent == directory for link in Path(f"/proc/{process.pid}/fd").iterdir())

    while process.poll() is None:
        if is_writing():
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            if is_writing():
                return
            process.send_signal(signal.SIGCONT)
    pytest.fail(f"the process exited before it was observed with an open file in {directory}")
