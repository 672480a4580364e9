"""DICOM images as the native scanner finds them: their attributes, and the byte ranges of their frames."""

import enum
import functools
import io
import itertools
import math
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from subband._arrays import Array, get_row_keys
from subband._containers.libraries import import_optional_package, translate_parser_errors
from subband._containers.sources import OpenedSource
from subband._errors import (
    Error,
    InvalidArgumentError,
    InvalidDataError,
    LimitExceededError,
    TruncatedError,
    UnsupportedError,
)

from .attributes import PIXEL_FORMAT_ATTRIBUTES
from .pixel_format import PixelDescription, PixelFormat, make_pixel_format, remove_subsampling
from .scanner import Scan

_MAX_UNCHECKED_FRAMES = 2**12
# Each frame of a stack takes a row of attribute values, and each tile of a slide only its range.
_MAX_STACK_FRAMES = 2**19
_MAX_SLIDE_FRAMES = 2**24
_ONE_RANGE = struct.pack("I", 1)
_IMAGE_CLASS_NAME = re.compile(
    r"Image Storage|Volume Storage|^(RT Dose|(Label Map )?Segmentation|Parametric Map) Storage"
)


class NotAnImage(enum.Enum):
    NOT_DICOM = enum.auto()
    NO_PIXEL_DATA = enum.auto()


class Frames(NamedTuple):
    ranges: Array
    """uint64 rows of (offset, size)."""
    range_counts: Array
    """The number of consecutive ranges of each frame."""
    offset_bits: Array | None = None
    """The position of each frame's first sample in its range, unless all are 0."""


def parse_header(data: bytes) -> Any:
    """Return the `pydicom.Dataset` of the bytes that precede the pixel data."""
    pydicom = import_optional_package("pydicom", "dicom")
    with translate_parser_errors("DICOM"):
        return pydicom.dcmread(io.BytesIO(data), stop_before_pixels=True, force=True)


class Instance:
    """One DICOM file with pixel data. The constructor raises if its attributes do not describe that data."""

    def __init__(self, scan: Scan, index: int, pixel_format: PixelFormat) -> None:
        self.scan, self.index, self.file = scan, index, scan.files[index]
        self.pixel_format = pixel_format
        if self.file.pixel_value_length >= 0:
            self.frame_count = self._count_native_frames()
        else:
            self.frame_count = len(self.file.range_counts) // 4 or self.file.declared_frame_count
        if self.frame_count > _MAX_UNCHECKED_FRAMES:
            self._check_frame_count()

    @property
    def source(self) -> OpenedSource:
        """The source that `frames` refers to."""
        return self.scan.sources[self.index]

    @functools.cached_property
    def header(self) -> Any:
        """A `pydicom.Dataset` without the per-frame functional groups. It requires a scan with `keeps_header`."""
        return parse_header(self.file.header)

    @property
    def is_tiled(self) -> bool:
        return self.get_number("TotalPixelMatrixColumns") > 0

    @property
    def warnings(self) -> list[str]:
        if self.frame_count == self.file.declared_frame_count:
            return []
        declared = self.get_text("NumberOfFrames")[:20].encode("unicode_escape").decode() or "absent"
        return [f"NumberOfFrames is {declared}, but the DICOM pixel data has {self.frame_count} frames: all are read"]

    @property
    def frames(self) -> Frames:
        file = self.file
        if file.pixel_value_length < 0:
            return Frames(np.frombuffer(file.ranges, np.uint64).reshape(-1, 2), np.frombuffer(file.range_counts, "u4"))
        raw, frame_bits = self.pixel_format.coding.raw, self.pixel_format.frame_bits
        word_bytes = 2 if raw and raw.has_swapped_bytes else 1
        first_words, offset_bits = np.divmod(np.arange(self.frame_count) * frame_bits, 8 * word_bytes)
        word_counts = -(-(offset_bits + frame_bits) // (8 * word_bytes))
        ranges = np.stack([file.pixel_value_offset + first_words * word_bytes, word_counts * word_bytes], axis=1)
        range_counts = np.ones(self.frame_count, np.uint32)
        return Frames(ranges.astype(np.uint64), range_counts, offset_bits if offset_bits.any() else None)

    def get_number(self, keyword: str) -> float:
        """Return a value from the top level or the shared functional groups, or NaN if it is absent."""
        return self.scan.get_file_value(self.index, keyword)

    def get_text(self, keyword: str) -> str:
        return self.scan.get_file_text(self.index, keyword)

    def get_per_frame_rows(self) -> Array:
        """Return the values of the per-frame functional groups alone. There may be fewer rows than frames."""
        return np.frombuffer(self.file.frame_values).reshape(-1, self.scan.query.frame_column_count)[: self.frame_count]

    def get_frame_values(self, keyword: str) -> Array:
        """Return each frame's value, from its functional groups, the shared ones or the top level, or else NaN."""
        query = self.scan.query
        columns = query.get_index(keyword)
        values = np.repeat(self.scan.rows[self.index, None, columns], self.frame_count, axis=0)
        if query.columns[keyword] < query.frame_column_count:
            own_values = self.get_per_frame_rows()[:, columns]
            np.copyto(values[: len(own_values)], own_values, where=~np.isnan(own_values))
        return values

    def _check_frame_count(self) -> None:
        count, file_size = self.frame_count, self.file.file_size
        if count > file_size // 8:
            raise TruncatedError(f"the DICOM file has {count} frames, but only {file_size} bytes")
        if count > (limit := _MAX_SLIDE_FRAMES if self.is_tiled else _MAX_STACK_FRAMES):
            raise LimitExceededError(f"the DICOM file has {count} frames, but the limit is {limit}")

    def _count_native_frames(self) -> int:
        length, declared_count = self.file.pixel_value_length, self.file.declared_frame_count
        raw = self.pixel_format.coding.raw
        if raw and raw.chroma_block_width == 2:
            full_format = remove_subsampling(self.pixel_format)  # type: ignore[arg-type]
            if 0 <= length - declared_count * full_format.frame_bits // 8 < max(full_format.frame_bits // 24, 2):
                self.pixel_format = full_format
        frame_bits = self.pixel_format.frame_bits
        expected_length = -(-declared_count * frame_bits // 8)
        if length < expected_length:
            raise TruncatedError(
                f"the DICOM pixel data has {length} bytes, but Rows, Columns, BitsAllocated and NumberOfFrames "
                f"describe {expected_length}"
            )
        # One byte pads the value to an even length.
        if length <= expected_length + 1:
            return declared_count
        return max(8 * min(length, self.file.file_size - self.file.pixel_value_offset) // frame_bits, declared_count)


def join_frames(instances: Sequence[Instance]) -> Frames:
    """Concatenate the frames of `instances`. Files with one frame, the usual case, take no NumPy call each."""
    ranges, range_counts, offset_bits, first_frame = [], [], None, 0
    for instance in instances:
        file, frame_count = instance.file, instance.frame_count
        if file.pixel_value_length < 0:
            ranges.append(file.ranges)
            range_counts.append(file.range_counts)
        elif frame_count == 1:
            ranges.append(struct.pack("QQ", file.pixel_value_offset, file.pixel_value_length))
            range_counts.append(_ONE_RANGE)
        else:
            frames = instance.frames
            ranges.append(frames.ranges.tobytes())
            range_counts.append(_ONE_RANGE * frame_count)
            if frames.offset_bits is not None:
                if offset_bits is None:
                    offset_bits = np.zeros(sum(other.frame_count for other in instances), np.int64)
                offset_bits[first_frame : first_frame + frame_count] = frames.offset_bits
        first_frame += frame_count
    all_ranges = np.frombuffer(b"".join(ranges), np.uint64).reshape(-1, 2)
    return Frames(all_ranges, np.frombuffer(b"".join(range_counts), np.uint32), offset_bits)


def join_frame_rows(instances: Sequence[Instance]) -> Array:
    """Return one row for each frame of `instances`, which share a scan, with the values of `get_frame_values`."""
    frame_counts = [instance.frame_count for instance in instances]
    rows = instances[0].scan.rows[np.array([instance.index for instance in instances]).repeat(frame_counts)]
    for instance, first_frame in zip(instances, itertools.accumulate(frame_counts, initial=0), strict=False):
        if instance.file.frame_values:
            own_rows = instance.get_per_frame_rows()
            destination = rows[first_frame : first_frame + len(own_rows), : own_rows.shape[1]]
            np.copyto(destination, own_rows, where=~np.isnan(own_rows))
    return rows


def _classify_without_pixel_data(scan: Scan, index: int) -> NotAnImage | Error:
    """Distinguish an object such as a report or a DICOMDIR from an image whose header is truncated or corrupt."""
    file, get_text = scan.files[index], functools.partial(scan.get_file_text, index)

    def has_value(keyword: str) -> bool:
        return not math.isnan(scan.get_file_value(index, keyword))

    sop_class = get_text("MediaStorageSOPClassUID") or get_text("SOPClassUID")
    if not sop_class or file.top_level_element_count == 0:
        is_image = True
    elif (name := import_optional_package("pydicom", "dicom").uid.UID(sop_class, validation_mode=0).name) != sop_class:
        # An RT Dose that holds only histograms has no Image Pixel module.
        is_image = _IMAGE_CLASS_NAME.search(name) is not None and (has_value("Rows") or not get_text("DoseUnits"))
    else:
        # The SOP class is private, or its UID is corrupt. Philips's private series data has Rows, but no BitsAllocated.
        is_image = has_value("BitsAllocated") or file.error is not None or file.top_level_element_count <= 4
    if not is_image:
        return NotAnImage.NO_PIXEL_DATA
    return file.error or TruncatedError(f"the DICOM image has no pixel data: the file ends at byte {file.file_size}")


def _parse_pixel_format(scan: Scan, row: bytes, *element_fields: Any) -> PixelFormat:
    """`row` has the float64 values of `PIXEL_FORMAT_ATTRIBUTES`."""
    syntax, samples, photometric, *numbers = (-1 if math.isnan(value) else value for value in memoryview(row).cast("d"))
    syntax_uid, name = (scan.get_text(index) if index >= 0 else "" for index in (syntax, photometric))
    fields: list[Any] = [syntax_uid, samples, name.upper(), *numbers, *element_fields]
    return make_pixel_format(PixelDescription._make(fields))


def make_instances(scan: Scan) -> list[Instance | NotAnImage | Error]:
    """Return the result for each file of `scan`. Errors are returned, and do not name their file."""
    first_column = scan.query.columns["TransferSyntaxUID"]
    format_rows = get_row_keys(scan.rows[:, first_column : first_column + len(PIXEL_FORMAT_ATTRIBUTES)])
    pixel_formats: dict[tuple[Any, ...], PixelFormat] = {}
    results: list[Instance | NotAnImage | Error] = []
    for index, (file, format_row) in enumerate(zip(scan.files, format_rows, strict=True)):
        try:
            if not file.is_dicom:
                results.append(file.error or NotAnImage.NOT_DICOM)
            elif not file.pixel_tag:
                results.append(_classify_without_pixel_data(scan, index))
            elif file.error:
                results.append(file.error)
            else:
                element = file.pixel_tag, file.pixel_vr, bool(file.is_big_endian), file.pixel_value_length < 0
                if (pixel_format := pixel_formats.get(key := (format_row, *element, file.has_item_headers))) is None:
                    pixel_format = pixel_formats[key] = _parse_pixel_format(scan, *key)
                results.append(Instance(scan, index, pixel_format))
        except Error as error:
            results.append(error)
    return results


def read_instances(
    sources: Sequence[OpenedSource],
    keywords: Sequence[str] = (),
    threads: int | None = None,
    limits: Mapping[str, int] | None = None,
) -> list[Instance | NotAnImage | Error]:
    """Scan `sources` on all threads. `keywords` names the entries of `ATTRIBUTES` to read besides the base ones."""
    return make_instances(Scan(sources, keywords, threads, limits, keeps_header=True))


def require_image(result: Instance | NotAnImage | Error) -> Instance:
    if isinstance(result, Error):
        raise result
    if result is NotAnImage.NOT_DICOM:
        raise InvalidDataError("the file is not DICOM")
    if result is NotAnImage.NO_PIXEL_DATA:
        raise UnsupportedError("the DICOM file is not an image: it has no pixel data")
    return result


def read_instance(
    opened: OpenedSource, keywords: Sequence[str] = (), limits: Mapping[str, int] | None = None
) -> Instance:
    return require_image(read_instances([opened], keywords, 1, limits)[0])


def get_concatenation_offset(instance: Instance) -> int:
    offset = instance.get_number("ConcatenationFrameOffsetNumber")
    return int(offset) if math.isfinite(offset) else 0


def check_concatenation(parts: Sequence[Instance], is_complete: bool = True) -> None:
    """Raise if a part of a concatenation is missing (PS3.3 C.7.6.16.2.2.4).

    `parts` are sorted by ConcatenationFrameOffsetNumber. A caller that has other evidence of a missing part passes
    `is_complete=False`. An instance without a ConcatenationUID always passes.
    """
    if not parts[0].get_text("ConcatenationUID"):
        return
    numbers = [part.get_number("InConcatenationNumber") for part in parts]
    offsets = list(map(get_concatenation_offset, parts))
    if all(map(math.isfinite, numbers)) and numbers[0] != 0:
        is_complete &= numbers == list(range(1, len(parts) + 1))
    elif math.isfinite(parts[0].get_number("ConcatenationFrameOffsetNumber")):
        is_complete &= offsets == [0, *itertools.accumulate(part.frame_count for part in parts[:-1])]
    total = parts[0].get_number("InConcatenationTotalNumber")
    if is_complete and (len(parts) == total or not total > 0):
        return
    if len(parts) == 1:
        raise InvalidArgumentError("the file is one part of a DICOM concatenation: open the directory with all parts")
    raise InvalidDataError(
        f"a part of the DICOM concatenation is missing or duplicated: its {len(parts)} files have the frame offsets "
        f"{offsets}, and InConcatenationTotalNumber is {f'{total:g}' if total > 0 else 'absent'}"
    )
