"""Atomic and durable outputs, as the CLI writes them."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from subband import _core
from subband._errors import IoError


class OutputFile:
    """An output that has no name in the file system until `commit_outputs`. It is no more readable than `source`."""

    def __init__(self, destination: str, source: str, overwrite: bool) -> None:
        self.native = _core.OutputFile(os.path.realpath(destination), source, bool(overwrite))
        self.file = os.fdopen(self.native.descriptor(), "wb", closefd=False)

    def end_writing(self) -> Path:
        """Return a path under which the file can be read until it is committed."""
        self.file.close()
        self.native.close()
        return self.native.get_temporary_path()

    def close(self) -> None:
        """Remove the file unless it is committed."""
        with contextlib.suppress(OSError):  # The buffered bytes of a discarded file do not matter.
            self.file.close()
        with contextlib.suppress(AttributeError):
            del self.native


def commit_outputs(outputs: Sequence[OutputFile]) -> list[IoError | None]:
    """Sync the outputs, name them, and sync their directories. Return each one's failure, or None."""
    messages = _core.commit_files([output.native for output in outputs])
    return [None if message is None else IoError(message.decode(errors="replace")) for message in messages]
