"""Calls the native DICOM scanner, and inflates deflated files for it."""

import functools
import itertools
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from subband import _core
from subband._arrays import Array
from subband._containers.sources import OpenedSource, read_ranges
from subband._errors import Error, InvalidDataError, LimitExceededError, TruncatedError
from subband._threads import map_on_threads

from . import syntaxes
from .attributes import ATTRIBUTES, BASE_ATTRIBUTES


class ScannedFile(NamedTuple):
    """The members of `subband::dicom::FileStructure` and `ScannedFile`, which document them."""

    is_dicom: int
    file_size: int
    data_set_offset: int
    is_deflated: int
    is_big_endian: int
    top_level_element_count: int
    pixel_tag: int
    pixel_vr: int
    pixel_element_offset: int
    pixel_value_offset: int
    pixel_value_length: int
    declared_frame_count: int
    frame_values: bytes
    ranges: bytes
    range_counts: bytes
    has_item_headers: bool
    header: bytes
    error: Error | None


class Query:
    """The attributes of a scan, and their columns in its rows. Those in functional groups come first."""

    def __init__(self, keywords: Sequence[str]) -> None:
        names = sorted(dict.fromkeys([*BASE_ATTRIBUTES, *keywords]), key=lambda name: not ATTRIBUTES[name].is_per_frame)
        self.attributes = [ATTRIBUTES[name] for name in names]
        *starts, self.column_count = itertools.accumulate((item.multiplicity for item in self.attributes), initial=0)
        self.columns = dict(zip(names, starts, strict=True))
        self.frame_column_count = sum(item.multiplicity for item in self.attributes if item.is_per_frame)

    def get_index(self, keyword: str) -> int | slice:
        """Return the column of `keyword`, or its columns if it has several values."""
        column, multiplicity = self.columns[keyword], ATTRIBUTES[keyword].multiplicity
        return column if multiplicity == 1 else slice(column, column + multiplicity)


_make_query = functools.cache(Query)


def inflate_data_set(data: bytes, max_bytes: int) -> tuple[bytes, bytes]:
    """Inflate a data set (PS3.5 A.5) of up to `max_bytes`. Also return the bytes that follow it in `data`."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        data_set = inflater.decompress(data, min(max_bytes + 1, 2**62))
    except zlib.error as error:
        raise InvalidDataError(f"the deflated DICOM data set cannot be inflated: {error}") from error
    if len(data_set) > max_bytes:
        raise LimitExceededError(f"the inflated DICOM data set exceeds the limit output_bytes={max_bytes}")
    if not inflater.eof:
        raise TruncatedError(f"the file ends within the deflated DICOM data set, after {len(data)} bytes of it")
    return data_set, inflater.unused_data


class Scan:
    """The attribute values and the structure of a list of files.

    Attributes:
        sources: The sources that the offsets refer to. That of a deflated file is its inflated bytes, unless
            `finds_frames` is false.
        rows: One float64 row for each file. An absent value is NaN, and a malformed one is infinity. The value of a
            string attribute is an index into `strings`.
    """

    def __init__(
        self,
        sources: Sequence[OpenedSource],
        keywords: Sequence[str] = (),
        threads: int | None = None,
        limits: Mapping[str, int] | None = None,
        *,
        finds_frames: bool = True,
        keeps_header: bool = False,
    ) -> None:
        self.query, self.sources = _make_query(tuple(keywords)), list(sources)
        self.finds_frames, self._keeps_header = finds_frames, keeps_header
        self._string_indices: dict[bytes, int] = {}
        self.rows, self.files = self._scan_sources(self.sources, threads)
        if deflated := [index for index, file in enumerate(self.files) if file.is_deflated]:
            self.rows = self.rows.copy()
            scan_file = functools.partial(self._scan_deflated_file, _core.resolve_limits(limits)["output_bytes"])
            map_on_threads(scan_file, deflated, threads)
        self.strings = list(self._string_indices)

    def get_bytes(self, index: float) -> bytes:
        """Return the string that a value of `rows` refers to. It is empty for NaN."""
        return self.strings[int(index)] if index == index else b""

    def get_text(self, index: float) -> str:
        return self.get_bytes(index).decode("latin-1")

    def get_file_value(self, file_index: int, keyword: str) -> float:
        """Return a value from the top level or the shared functional groups, even if an error follows it."""
        return float(self.rows.item(file_index, self.query.columns[keyword]))

    def get_file_text(self, file_index: int, keyword: str) -> str:
        return self.get_text(self.get_file_value(file_index, keyword))

    def _scan_sources(self, sources: Sequence[OpenedSource], threads: int | None) -> tuple[Array, list[ScannedFile]]:
        rows, files = _core.scan_dicom(
            sources, self.query.attributes, self._string_indices, self.finds_frames, self._keeps_header, threads
        )
        return np.frombuffer(rows).reshape(-1, self.query.column_count), list(map(ScannedFile._make, files))

    def _scan_deflated_file(self, max_bytes: int, index: int) -> None:
        file = self.files[index]
        try:
            ranges = [(0, file.data_set_offset), (file.data_set_offset, file.file_size - file.data_set_offset)]
            file_meta, data = read_ranges(self.sources[index], ranges)
            data_set, _ = inflate_data_set(data, max_bytes)
        except Error as error:
            self.files[index] = file._replace(error=error)
            return
        # The padding keeps all lengths valid.
        new_syntax = syntaxes.EXPLICIT_LITTLE_ENDIAN.ljust(len(syntaxes.DEFLATED), "\0")
        inflated = OpenedSource(file_meta.replace(syntaxes.DEFLATED.encode(), new_syntax.encode()) + data_set)
        (self.rows[index],), (file,) = self._scan_sources([inflated], threads=1)
        self.files[index] = file._replace(is_deflated=1)
        if self.finds_frames:
            self.sources[index] = inflated
