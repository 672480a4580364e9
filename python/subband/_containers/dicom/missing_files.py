"""Detects the files of a directory that should be DICOM but are not, such as an empty download."""

import os
import re
from collections.abc import Sequence

from subband._containers.sources import OpenedSource, is_path, read_signature
from subband._errors import Error, InvalidDataError, TruncatedError
from subband._storage.resolve import get_display_name

from .instances import Instance, NotAnImage

# A decimal or hexadecimal number, an entire UID, or one group of a UUID.
_NUMBER_PATTERN = re.compile(r"[a-f]*\d[\da-f]*(\.\d+)*")
_DICOM_PREAMBLE = bytes(128) + b"DICM"


def is_hidden(relative_name: str) -> bool:
    """Return whether the file is hidden, or is one of those that macOS adds to directories and zip files."""
    return any(part.startswith(".") or part == "__MACOSX" for part in relative_name.split("/"))


def _get_name_patterns(relative_name: str) -> set[object]:
    """Return the keys that file names of one series share.

    Those are the name without its numbers and, for random names, its length and suffix.
    """
    directory, name = os.path.split(relative_name.lower())
    pattern, number_count = _NUMBER_PATTERN.subn("0", name)
    random_name_patterns = {(directory, len(name), os.path.splitext(pattern)[1])} if number_count else set()
    return {(directory, pattern), *random_name_patterns}


def find_missing_files(
    files: Sequence[tuple[str, OpenedSource]], results: Sequence[Instance | NotAnImage | Error]
) -> tuple[list[Instance | NotAnImage | Error], list[str]]:
    """Return `results` with an error for each file that may be a missing DICOM file, and warnings about others.

    `files` is a listing, and `results` is its scan. A file that is not a regular one, such as the broken symbolic link
    that git-annex leaves for an unfetched file, counts as not DICOM.
    """
    new_results = list(results)
    warnings: list[str] = []
    other_indices = {
        index
        for index, ((name, (source, _)), result) in enumerate(zip(files, results, strict=True))
        if result is NotAnImage.NOT_DICOM
        or (isinstance(result, Error) and (is_hidden(name) or (is_path(source) and not os.path.isfile(source))))
    }
    if not other_indices:
        return new_results, warnings
    dicom_names = (name for index, (name, _) in enumerate(files) if index not in other_indices)
    dicom_patterns = set().union(*map(_get_name_patterns, dicom_names))
    for index in sorted(other_indices):
        name, opened = files[index]
        new_results[index] = NotAnImage.NOT_DICOM
        is_local = is_path(opened.source)
        is_broken_link = is_local and not os.path.exists(opened.source)
        if is_hidden(name) or (is_local and not is_broken_link and not os.path.isfile(opened.source)):
            continue
        signature = read_signature(opened)
        state = "a broken link" if is_broken_link else "not DICOM" if signature else "empty"
        if name.lower().endswith(".dcm") or _get_name_patterns(name) & dicom_patterns:
            new_results[index] = InvalidDataError(f"it is named like a DICOM file, but is {state}")
        elif not signature:
            warnings.append(f"{get_display_name(opened.source)} is {state}, and is skipped")
        elif _DICOM_PREAMBLE.startswith(signature):
            new_results[index] = TruncatedError("it ends inside the preamble of a DICOM file")
    return new_results, warnings
