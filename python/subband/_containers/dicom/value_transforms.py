"""The modality and VOI transforms of DICOM frames (PS3.3 C.11.1, C.11.2). The library applies them."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from subband._arrays import Array, get_row_keys
from subband._errors import InvalidArgumentError, InvalidDataError
from subband._items import LookupTable, Rescale, RescaleOption, Window, WindowFunction, WindowOption

from .attributes import ATTRIBUTES, VALUE_ATTRIBUTES
from .instances import Instance

_WINDOW_FUNCTIONS: dict[bytes, WindowFunction] = {b"LINEAR_EXACT": "linear_exact", b"SIGMOID": "sigmoid"}
_STRING_COLUMNS = [column for column, keyword in enumerate(VALUE_ATTRIBUTES) if ATTRIBUTES[keyword].is_string]


class _FrameValues(NamedTuple):
    """The values of `VALUE_ATTRIBUTES` in a scan, and then those that follow from the pixel format."""

    slope: float
    intercept: float
    dose_scaling: float
    center: float
    width: float
    function: float
    modality_descriptor: float
    modality_data: float
    voi_descriptor: float
    voi_data: float
    min_sample: float
    max_sample: float
    is_inverted: float
    is_big_endian: float


@functools.lru_cache(maxsize=16)
def _parse_table(name: str, descriptor: bytes, data: bytes, is_big_endian: bool, is_signed: bool) -> LookupTable:
    """`is_signed` is whether the table's input can be negative."""
    word_type = ">u2" if is_big_endian else "<u2"
    if len(descriptor) != 6:
        raise InvalidDataError(f"the LUTDescriptor of {name} has {len(descriptor)} bytes, expected 6")
    entry_count, first_input, bits = np.frombuffer(descriptor, word_type).tolist()
    entry_count = entry_count or 2**16
    words = np.frombuffer(data, word_type, len(data) // 2)
    # 8-bit entries are stored one or two to a word.
    entries = words.astype("<u2").view(np.uint8) if bits <= 8 and len(words) < entry_count else words
    if len(entries) < entry_count:
        raise InvalidDataError(f"the LUTData of {name} has {len(entries)} entries, but declares {entry_count}")
    entries = entries[:entry_count].astype(np.uint16)
    bits = min(max(bits, int(entries.max()).bit_length(), 1), 16)
    return LookupTable(first_input - 2**16 if is_signed and first_input >= 2**15 else first_input, entries, bits)


def _get_format_values(instance: Instance) -> tuple[float, ...]:
    _, _, _, dtype, bits, photometric, *_ = instance.pixel_format
    minimum = math.nan if dtype.kind == "f" else -(2.0 ** (bits - 1)) if dtype.kind == "i" else 0
    return minimum, minimum + 2.0**bits - 1, photometric == "MONOCHROME1", instance.file.is_big_endian


class ValueTransforms:
    """The transforms of the frames of a `TileMap`. It is picklable, and parses lookup tables on first use."""

    def __init__(self, instances: Sequence[Instance], frame_rows: Array) -> None:
        """`frame_rows` is `join_frame_rows(instances)`, or its first row to use that for all frames."""
        scan = instances[0].scan
        values = frame_rows.take([scan.query.columns[keyword] for keyword in VALUE_ATTRIBUTES], axis=1)
        runs = [list(run) for _, run in itertools.groupby(instances, lambda instance: id(instance.pixel_format))]
        frame_counts = [sum(instance.frame_count for instance in run) for run in runs]
        format_values = np.array([_get_format_values(run[0]) for run in runs])
        format_rows = format_values.repeat(frame_counts, axis=0) if len(values) > 1 else format_values[:1]
        self._rows = np.concatenate([values, format_rows], axis=1)
        string_indices = values.take(_STRING_COLUMNS, axis=1)
        self._strings = {index: scan.get_bytes(index) for index in set(string_indices[string_indices >= 0].tolist())}

    def get(self, frame: int, rescale: RescaleOption, window: WindowOption) -> tuple[RescaleOption, WindowOption]:
        """Return the `rescale` and `window` of an `Item`, with the values of `frame` in place of True."""
        has_window = window is not None and window is not False
        if not has_window and not rescale:
            return rescale, window
        values = _FrameValues._make(self._rows[frame if len(self._rows) > 1 else 0].tolist())
        if not isinstance(rescale, Rescale):
            rescale = self._make_rescale(values)
        if window is True:
            window = self._make_window(values, rescale)
        elif has_window and not isinstance(window, Window):
            try:
                center, width = window  # type: ignore[misc]
            except (TypeError, ValueError):
                raise InvalidArgumentError(f"window must be True or (center, width), not {window!r}") from None
            window = Window(center, width, is_inverted=bool(values.is_inverted))
        return rescale, window

    def get_keys(self, frames: Sequence[int]) -> list[bytes]:
        """Return a key for each of `frames`. Frames with equal keys have equal transforms."""
        return get_row_keys(self._rows.take(frames, axis=0, mode="clip"))

    def get_linear_rescale(self) -> tuple[Array, Array]:
        """Return each frame's slope and intercept. Both are NaN if they are malformed, or if a table replaces them."""
        columns = _FrameValues._make(self._rows.T)
        slopes = np.where(np.isnan(columns.dose_scaling), columns.slope, columns.dose_scaling)
        slopes = np.where(np.isnan(slopes), 1, slopes)
        intercepts = np.where(np.isnan(columns.intercept), 0, columns.intercept)
        is_linear = np.isnan(columns.modality_data) & np.isfinite(slopes) & np.isfinite(intercepts)
        return np.where(is_linear, slopes, np.nan), np.where(is_linear, intercepts, np.nan)

    def _get_table(
        self, name: str, descriptor: float, data: float, values: _FrameValues, minimum: float
    ) -> LookupTable:
        descriptor_bytes = self._strings.get(descriptor, b"")
        return _parse_table(name, descriptor_bytes, self._strings[data], bool(values.is_big_endian), not minimum >= 0)

    def _make_rescale(self, values: _FrameValues) -> Rescale:
        if values.modality_data >= 0:
            indices = values.modality_descriptor, values.modality_data
            return Rescale(table=self._get_table("ModalityLUTSequence", *indices, values, values.min_sample))
        # Some writers add a RescaleSlope to an RT Dose, where only DoseGridScaling defines the dose.
        slope = values.slope if math.isnan(values.dose_scaling) else values.dose_scaling
        if math.isinf(slope) or math.isinf(values.intercept):
            raise InvalidDataError("the DICOM attribute RescaleSlope, RescaleIntercept or DoseGridScaling is malformed")
        return Rescale(1 if math.isnan(slope) else slope, 0 if math.isnan(values.intercept) else values.intercept)

    def _make_window(self, values: _FrameValues, rescale: Rescale) -> Window:
        is_inverted = bool(values.is_inverted)
        minimum, maximum = 0.0, 2.0**rescale.table.bits - 1 if rescale.table else 0.0
        if not rescale.table:
            limits = values.min_sample, values.max_sample
            minimum, maximum = sorted(sample * rescale.slope + rescale.intercept for sample in limits)
        if values.voi_data >= 0:
            table = self._get_table("VOILUTSequence", values.voi_descriptor, values.voi_data, values, minimum)
            return Window(is_inverted=is_inverted, table=table)
        if math.isfinite(values.center) and 0 < values.width < math.inf:
            # LINEAR is undefined for a width below 1, which images of small real values declare anyway.
            default: WindowFunction = "linear" if values.width >= 1 else "linear_exact"
            function = _WINDOW_FUNCTIONS.get(self._strings.get(values.function, b""), default)
            return Window(values.center, values.width, function, is_inverted)
        if not maximum > minimum:
            raise InvalidArgumentError("window is True, but the DICOM image has no window: pass (center, width)")
        # Without a VOI transform, the whole range of modality values is of interest.
        return Window((minimum + maximum) / 2, maximum - minimum, "linear_exact", is_inverted)
