"""Expands the argument of `find_series` and `read_series` to DICOM files, and scans their headers."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from subband._containers.dicom.attributes import SERIES_ATTRIBUTES
from subband._containers.dicom.instances import Instance, NotAnImage, make_instances, parse_header
from subband._containers.dicom.missing_files import find_missing_files, is_hidden
from subband._containers.dicom.scanner import Scan
from subband._containers.libraries import translate_parser_errors
from subband._containers.listing import get_child, get_parent, is_directory, is_zip, list_files
from subband._containers.sources import OpenedSource, is_path, open_as_file, open_source, read_ranges
from subband._errors import Error, InvalidArgumentError, prefix_errors
from subband._storage.range_source import RangeSource
from subband._storage.resolve import StorageOptions, get_display_name, resolve_sources

_KEYWORDS = tuple(SERIES_ATTRIBUTES)
# The MediaStorageSOPClassUID element of a DICOMDIR, which is among the first of the file.
_DICOMDIR_CLASS_PATTERN = re.compile(rb"\x02\x00\x02\x00.{4}1\.2\.840\.10008\.1\.3\.10", re.DOTALL)
_FILE_META_PREFIX_BYTES = 256
# ISO 9660 adds a version to a name, and a period if it has no extension.
_DISC_NAME_SUFFIX = re.compile(r"\.?(;\d+)?$")


class Inputs(NamedTuple):
    """A list of files."""

    sources: list[Any]
    """Each file in the form that the results report."""
    opened: list[OpenedSource]
    relative_names: list[str] | None = None
    """The names within a directory or zip file. None if the caller has chosen each file."""
    warnings: Sequence[str] = ()

    def get_name(self, index: int) -> str:
        return get_display_name(self.sources[index]) or f"item {index}"


class ScannedInputs(NamedTuple):
    scan: Scan
    results: list[Instance | NotAnImage | Error]
    warnings: list[str]


def is_single_source(paths: object) -> bool:
    if isinstance(paths, np.ndarray):
        return paths.ndim == 1 and paths.dtype.kind in "iu"
    return is_path(paths) or hasattr(paths, "read") or isinstance(paths, bytes | bytearray | memoryview | RangeSource)


def open_inputs(sources: Iterable[Any], storage_options: StorageOptions) -> Inputs:
    if not isinstance(sources, Iterable):
        raise InvalidArgumentError(f"paths must be a source or a list of sources, not {type(sources).__name__}")
    resolved = resolve_sources(sources, storage_options)
    return Inputs(resolved, list(map(open_source, resolved)))


def _make_listing(files: list[tuple[str, OpenedSource]], local_directory: str | None = None) -> Inputs:
    """With `local_directory`, the reported paths start with it, so they are relative if the caller's path is."""
    prefix = None if local_directory is None else os.path.join(local_directory, "")
    sources = [prefix + name if prefix and isinstance(opened.source, str) else opened.source for name, opened in files]
    return Inputs(sources, [opened for _, opened in files], [name for name, _ in files])


def _normalize_disc_name(name: str) -> str:
    return _DISC_NAME_SUFFIX.sub("", name.upper(), count=1)


def _list_dicomdir(dicomdir: OpenedSource) -> list[tuple[str, OpenedSource]]:
    """Return the files that a DICOMDIR refers to, whether or not they exist. Mounting may change the case of names."""
    with open_as_file(dicomdir) as file, translate_parser_errors("DICOMDIR"):
        records = parse_header(file.read()).get("DirectoryRecordSequence") or ()
        file_ids = [file_id for record in records if (file_id := record.get("ReferencedFileID"))]
    names = dict.fromkeys(file_id if isinstance(file_id, str) else "/".join(file_id) for file_id in file_ids)
    directory = get_parent(dicomdir)
    existing = {_normalize_disc_name(name): (name, opened) for name, opened in list_files(directory, recursive=True)}
    # A name that is not in the listing is never used as a path, since it could lead outside the directory.
    return [
        existing.get(_normalize_disc_name(name))
        or (name, get_child(directory, "/".join(re.findall(r"[\w-]+", name)) or "_"))
        for name in names
    ]


def _is_dicomdir(opened: OpenedSource) -> bool:
    return _DICOMDIR_CLASS_PATTERN.search(read_ranges(opened, [(0, _FILE_META_PREFIX_BYTES)])[0]) is not None


def _list_directory(path: Any, directory: OpenedSource, is_recursive: bool) -> Inputs:
    """With `is_recursive`, the members of each zip file replace it."""
    files, warnings = [], []
    for name, opened in list_files(directory, is_recursive):
        if not is_recursive or not name.lower().endswith(".zip") or is_hidden(name):
            files.append((name, opened))
            continue
        try:
            files += [(f"{name}/{member}", source) for member, source in list_files(opened, recursive=True)]
        except Error as error:
            warnings.append(f"{get_display_name(opened.source)} is skipped: {error}")
    return _make_listing(files, os.fsdecode(path) if is_path(path) else None)._replace(warnings=warnings)


def list_inputs(path: Any, storage_options: StorageOptions, is_recursive: bool) -> Inputs:
    """Return the files of a directory, zip file or DICOMDIR, or else the one file `path`."""
    inputs = open_inputs([path], storage_options)
    (opened,) = inputs.opened
    with prefix_errors(inputs.get_name(0)):
        if is_directory(opened):
            return _list_directory(inputs.sources[0], opened, is_recursive)
        if is_zip(opened):
            return _make_listing(list_files(opened, recursive=True))
        return _make_listing(_list_dicomdir(opened)) if _is_dicomdir(opened) else inputs


def scan_inputs(
    inputs: Inputs, threads: int | None, limits: Mapping[str, int] | None, finds_frames: bool
) -> ScannedInputs:
    scan = Scan(inputs.opened, _KEYWORDS, threads, limits, finds_frames=finds_frames)
    results = make_instances(scan)
    if inputs.relative_names is None or all(isinstance(result, Instance) for result in results):
        return ScannedInputs(scan, results, list(inputs.warnings))
    results, warnings = find_missing_files(list(zip(inputs.relative_names, inputs.opened, strict=True)), results)
    return ScannedInputs(scan, results, [*inputs.warnings, *warnings])
