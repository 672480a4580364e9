"""`subband.find_series`: groups DICOM files into volumes from their headers."""

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from warnings import catch_warnings, simplefilter

import numpy as np

from subband._arrays import group_indices
from subband._containers.dicom.instances import Instance, NotAnImage, check_concatenation, get_concatenation_offset
from subband._containers.libraries import import_optional_package
from subband._containers.tile_map import get_result_dtype
from subband._errors import Error, emit_warnings
from subband._items import Source
from subband._storage.resolve import StorageOptions

from .arrangement import Arrangement, Conflict, arrange_frames, find_auxiliary_frames
from .frame_table import FrameTable, make_frame_table, remove_duplicates
from .inputs import Inputs, ScannedInputs, is_single_source, list_inputs, scan_inputs

# Without positions, the files of such a series are separate views.
_PROJECTION_MODALITIES = {"CR", "DX", "ES", "IO", "MG", "OP", "PX", "RF", "RG", "RTIMAGE", "US", "XA", "XC"}


@dataclasses.dataclass(frozen=True, slots=True)
class FoundSeries:
    """The images of one Series Instance UID that form one volume. `read_series` takes it. It is picklable."""

    uid: str
    modality: str
    description: str
    shape: tuple[int, ...]
    """The shape of `Series.volume`. If there is an `error`, the first axis counts the frames."""
    sources: list[Any] = dataclasses.field(repr=False)
    """The files, each once, in the order of the volume."""
    study_uid: str
    number: int | None
    """SeriesNumber."""
    channels: int
    dtype: np.dtype[Any]
    """The type of `Series.volume` without `rescale` or another conversion."""
    error: Error | None = None
    """Why the images cannot be read as a volume. `read_series` raises it."""
    frames: list[list[int]] | None = dataclasses.field(default=None, repr=False)
    """The indices of the frames in each of `sources`, or None for all frames."""


def check_concatenations(instances: Iterable[Instance]) -> None:
    concatenations: dict[str, list[Instance]] = {}
    for instance in instances:
        if uid := instance.get_text("ConcatenationUID"):
            concatenations.setdefault(uid, []).append(instance)
    for parts in concatenations.values():
        check_concatenation(sorted(parts, key=get_concatenation_offset))


def _decode_description(instance: Instance) -> str:
    data = instance.scan.get_bytes(instance.get_number("SeriesDescription"))
    if data.isascii() and b"\x1b" not in data:
        return data.decode()
    charset = import_optional_package("pydicom", "dicom").charset
    # pydicom warns about an invalid character set or byte, and then substitutes it.
    with catch_warnings():
        simplefilter("ignore")
        try:
            encodings = charset.convert_encodings(instance.get_text("SpecificCharacterSet").split("\\"))
            return str(charset.decode_bytes(data, encodings, set()))
        except (LookupError, ValueError):
            return data.decode("latin-1")


def _split_into_volumes(table: FrameTable) -> Iterator[tuple[Arrangement, Error | None]]:
    is_projection = table.match_text("Modality", _PROJECTION_MODALITIES.__contains__)
    is_projection &= np.isnan(table.get_values("ImagePositionPatient")[:, 0])
    is_projection &= np.isnan(table.get_values("ConcatenationUID")) & ~(table.get_values("TotalPixelMatrixColumns") > 0)
    labels = np.where(is_projection, 2 + table.instance_indices, find_auxiliary_frames(table))
    pending = [table.select(indices) for indices in reversed(group_indices(labels).values())]
    while pending:
        result = arrange_frames(pending.pop())
        if not isinstance(result, Conflict):
            yield result, None
        elif result.labels is None:
            yield Arrangement(result.table), result.error
        else:
            pending += [result.table.select(indices) for indices in reversed(group_indices(result.labels).values())]


def make_found_series(arrangement: Arrangement, inputs: Inputs, error: Error | None) -> FoundSeries:
    table = arrangement.frames
    frames_by_instance: dict[int, list[int]] = {}
    for index, frame in zip(table.instance_indices.tolist(), table.frame_indices.tolist(), strict=True):
        frames_by_instance.setdefault(index, []).append(frame)
    instances = [table.instances[index] for index in frames_by_instance]
    has_all_frames = len(table) == sum(instance.frame_count for instance in instances)
    first, number = instances[0], instances[0].get_number("SeriesNumber")
    return FoundSeries(
        first.get_text("SeriesInstanceUID"),
        first.get_text("Modality"),
        _decode_description(first),
        arrangement.shape,
        [inputs.sources[instance.index] for instance in instances],
        first.get_text("StudyInstanceUID"),
        int(number) if math.isfinite(number) else None,
        first.pixel_format.channels,
        get_result_dtype(first.pixel_format.dtype),
        error,
        None if has_all_frames else list(frames_by_instance.values()),
    )


def _find_volumes(instances: Sequence[Instance], inputs: Inputs, error: Error | None) -> list[FoundSeries]:
    """`instances` have one Series Instance UID, and `error` is that of a corrupt file of theirs."""
    try:
        instances = remove_duplicates(instances)
        check_concatenations(instances)
    except Error as series_error:
        error = error or series_error
    volumes = _split_into_volumes(make_frame_table(instances, inputs.get_name))
    return [make_found_series(arrangement, inputs, error or conflict) for arrangement, conflict in volumes]


def _get_directory(inputs: Inputs, index: int) -> str:
    return os.path.dirname(inputs.get_name(index))


def _assign_errors(inputs: Inputs, scanned: ScannedInputs) -> tuple[dict[str, Error], list[str]]:
    """Return the first error of each Series Instance UID, and a warning for each corrupt file.

    A file whose UID cannot be read belongs to the series of its directory, if that has only one.
    """
    scan, results, _ = scanned
    errors = {index: result for index, result in enumerate(results) if isinstance(result, Error)}
    uids_by_directory: dict[str, set[str]] = {}
    for result in results if errors else ():
        if isinstance(result, Instance):
            uid = result.get_text("SeriesInstanceUID")
            uids_by_directory.setdefault(_get_directory(inputs, result.index), set()).add(uid)
    errors_by_uid, messages = {}, []
    for index, error in reversed(errors.items()):
        messages.append(message := f"{inputs.get_name(index)}: {error}")
        own_uid = scan.get_file_text(index, "SeriesInstanceUID")
        uids = {own_uid} if own_uid else uids_by_directory.get(_get_directory(inputs, index), set())
        if len(uids) == 1:
            errors_by_uid[next(iter(uids))] = type(error)(message)
    return errors_by_uid, messages[::-1]


def _join_inputs(parts: list[Inputs]) -> Inputs:
    if len(parts) == 1:
        return parts[0]
    names = [
        f"{index}/{name}"
        for index, part in enumerate(parts)
        for name in ([""] if part.relative_names is None else part.relative_names)
    ]
    sources = [source for part in parts for source in part.sources]
    warnings = [warning for part in parts for warning in part.warnings]
    return Inputs(sources, [opened for part in parts for opened in part.opened], names, warnings)


def find_series(
    paths: Iterable[Source] | Source,
    *,
    threads: int | None = None,
    limits: Mapping[str, int] | None = None,
    storage_options: StorageOptions = None,
) -> list[FoundSeries]:
    """Find the volumes among DICOM files, from their headers.

    A Series Instance UID is split where its images cannot form one volume. Duplicates, and files that are not DICOM
    images, are omitted. A corrupt file causes a `DecodeWarning`, and becomes the `error` of its series.

    Args:
        paths: A directory tree, a DICOMDIR, a zip file or a DICOM file, as a path or URL, or a list of those.
        threads, limits, storage_options: As for `subband.open`.

    Returns:
        The series, sorted by study and SeriesNumber. The parts of one UID are sorted by decreasing frame count.

    Raises:
        IoError: A directory cannot be listed, or `paths` is one file that cannot be read.
    """
    roots = [paths] if is_single_source(paths) or not isinstance(paths, Iterable) else list(paths)
    inputs = _join_inputs([list_inputs(root, storage_options, is_recursive=True) for root in roots])
    scanned = scan_inputs(inputs, threads, limits, finds_frames=False)
    if inputs.relative_names is None and isinstance(error := scanned.results[0], Error):
        raise type(error)(f"{inputs.get_name(0)}: {error}")
    errors_by_uid, error_messages = _assign_errors(inputs, scanned)
    emit_warnings([*scanned.warnings, *error_messages], stacklevel=2)

    groups: dict[tuple[str, str], list[Instance]] = {}
    for result in scanned.results:
        if not isinstance(result, NotAnImage | Error):
            uid = result.get_text("SeriesInstanceUID")
            # Files without a UID are a series only within their directory.
            groups.setdefault((uid, "" if uid else _get_directory(inputs, result.index)), []).append(result)
    found = [
        series
        for (uid, _), instances in groups.items()
        for series in _find_volumes(instances, inputs, errors_by_uid.get(uid))
    ]
    return sorted(found, key=lambda series: (series.study_uid, series.number or 0, series.uid, -_count_frames(series)))


def _count_frames(series: FoundSeries) -> int:
    return len(series.sources) if series.frames is None else sum(map(len, series.frames))
