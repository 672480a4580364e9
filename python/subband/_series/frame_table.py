"""The attributes of the frames of many DICOM files, as one matrix."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from subband._arrays import Array, get_row_keys
from subband._containers.dicom.attributes import ATTRIBUTES
from subband._containers.dicom.instances import Instance, join_frame_rows
from subband._containers.dicom.scanner import Scan
from subband._containers.sources import open_as_file

_HASH_CHUNK_BYTES = 1 << 20
# An archive or a viewer may change these when it exports an image again.
_INCIDENTAL_KEYWORDS = (
    "SOPInstanceUID",
    "MediaStorageSOPClassUID",
    "TransferSyntaxUID",
    "PlanarConfiguration",
    "NumberOfFrames",
    "SpecificCharacterSet",
    "SeriesDescription",
    "SeriesNumber",
    "WindowCenter",
    "WindowWidth",
    "VOILUTFunction",
)


def _is_constant(values: Array) -> bool:
    """Most attributes are constant or absent in a series, and this is ten times faster than `np.unique`."""
    data = values.tobytes()
    return len(values) > 0 and data == data[: len(data) // len(values)] * len(values)


@dataclasses.dataclass(frozen=True, slots=True)
class FrameTable:
    """Entry i of each array belongs to frame `frame_indices[i]` of `instances[instance_indices[i]]`."""

    instances: Sequence[Instance]
    get_file_name: Callable[[int], str]
    """It takes an `Instance.index`."""
    instance_indices: Array
    frame_indices: Array
    rows: Array
    """The values of each frame, encoded as in `Scan.rows`."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def scan(self) -> Scan:
        return self.instances[0].scan

    def select(self, indices: Array) -> "FrameTable":
        arrays = self.instance_indices[indices], self.frame_indices[indices], self.rows[indices]
        return FrameTable(self.instances, self.get_file_name, *arrays)

    def get_instance(self, index: int) -> Instance:
        return self.instances[int(self.instance_indices[index])]

    def get_name(self, index: int) -> str:
        """Return the name of a frame for messages."""
        instance = self.get_instance(index)
        name = self.get_file_name(instance.index)
        return name if instance.frame_count == 1 else f"{name} (frame {self.frame_indices[index]})"

    def get_values(self, keyword: str) -> Array:
        return self.rows[:, self.scan.query.get_index(keyword)]

    def get_ranks(self, keyword: str) -> Array:
        """Return the rank of each frame's value among the distinct values. An absent value is last."""
        if _is_constant(values := self.get_values(keyword)):
            return np.zeros(len(values), np.intp)
        values, ranks = np.unique(values, return_inverse=True)
        if ATTRIBUTES[keyword].is_string and len(values) > 1:
            texts = [(math.isnan(index), self.scan.get_bytes(index)) for index in values.tolist()]
            ranks = np.argsort(sorted(range(len(texts)), key=texts.__getitem__))[ranks]
        return ranks

    def match_text(self, keyword: str, predicate: Callable[[str], bool]) -> Array:
        """Return `predicate` of each frame's text."""
        if _is_constant(values := self.get_values(keyword)):
            return np.full(len(values), predicate(self.scan.get_text(values[0])))
        values, indices = np.unique(values, return_inverse=True)
        matches = np.array([predicate(self.scan.get_text(value)) for value in values.tolist()])
        frame_matches: Array = matches[indices]
        return frame_matches

    def format_value(self, keyword: str, index: int) -> str:
        value = self.get_values(keyword)[index]
        if np.isnan(value).all():
            return "absent"
        if ATTRIBUTES[keyword].is_string:
            return repr(self.scan.get_text(value)[:80])
        return "\\".join(f"{number:g}" for number in np.ravel(value))


def has_term(text: str, term: str) -> bool:
    """Return whether `term` is one of the values of a multi-valued code string."""
    return term in (value.strip() for value in text.upper().split("\\"))


def _get_frame_offsets(instance: Instance) -> Array | None:
    """Return each frame's distance from the first along the normal, in RT Dose (PS3.3 C.8.8.3.2) or NM (C.8.4.15)."""
    if text := instance.get_text("GridFrameOffsetVector"):
        try:
            offsets = np.array([float(value) for value in text.split("\\")])
        except ValueError:
            return None
        return offsets[: instance.frame_count] - offsets[0] if len(offsets) >= instance.frame_count else None
    slice_count, spacing = instance.get_number("NumberOfSlices"), instance.get_number("SpacingBetweenSlices")
    if "RECON" in instance.get_text("ImageType") and slice_count >= 1 and 0 < abs(spacing) < math.inf:
        return np.arange(instance.frame_count) % slice_count * spacing
    return None


def make_frame_table(instances: Sequence[Instance], get_file_name: Callable[[int], str]) -> FrameTable:
    """Return the frames of `instances` in order. A malformed position, orientation or spacing becomes absent."""
    frame_counts = np.array([instance.frame_count for instance in instances])
    first_frames = np.cumsum(frame_counts) - frame_counts
    instance_indices = np.repeat(np.arange(len(instances)), frame_counts)
    frame_indices = np.arange(len(instance_indices)) - first_frames[instance_indices]
    table = FrameTable(instances, get_file_name, instance_indices, frame_indices, join_frame_rows(instances))
    positions, cosines, spacings = map(
        table.get_values, ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    )
    # The bounds also keep all later arithmetic finite.
    for values, bound in (positions, 1e9), (cosines, 2), (spacings, 1e9):
        values[~(np.abs(values) < bound).all(axis=1)] = np.nan
    spacings[(spacings <= 0).any(axis=1)] = np.nan
    for index in np.flatnonzero(frame_counts > 1).tolist():
        if instances[index].file.frame_values:
            continue
        # Without functional groups, ImagePositionPatient is that of the first frame alone.
        frames = slice(first_frames[index], first_frames[index] + frame_counts[index])
        offsets, first_cosines = _get_frame_offsets(instances[index]), cosines[first_frames[index]]
        if offsets is not None and (np.abs(offsets) < 1e9).all():
            positions[frames] += offsets[:, None] * np.cross(first_cosines[:3], first_cosines[3:])
        else:
            positions[frames] = np.nan
    return table


def _hash_pixel_data(instance: Instance) -> bytes:
    # The offset of a deflated file's pixel data refers to inflated bytes, which a scan of headers does not retain.
    is_compressed = instance.file.is_deflated and not instance.scan.finds_frames
    digest = hashlib.sha256()
    with open_as_file(instance.source) as file:
        file.seek(instance.file.data_set_offset if is_compressed else instance.file.pixel_value_offset)
        while chunk := file.read(_HASH_CHUNK_BYTES):
            digest.update(chunk)
    return digest.digest()


def _select_distinct_images(candidates: list[Instance]) -> list[Instance]:
    """`candidates` have equal attributes apart from their UID. After anonymization, different images may too."""
    first = candidates[0]
    has_position = not np.isnan(first.get_frame_values("ImagePositionPatient")).any()
    is_identified = has_position and math.isfinite(first.get_number("InstanceNumber"))
    by_uid: dict[object, list[Instance]] = {}
    # The largest copy is the one that is neither truncated nor lossy.
    for instance in sorted(candidates, key=lambda instance: -instance.file.file_size):
        by_uid.setdefault(instance.get_text("SOPInstanceUID"), []).append(instance)
    if is_identified:
        groups = [[instance for uid, copies in by_uid.items() for instance in (copies[:1] if uid else copies)]]
    else:
        groups = list(by_uid.values())
    distinct: list[Instance] = []
    for group in groups:
        distinct += group if len(group) == 1 else {_hash_pixel_data(copy): copy for copy in reversed(group)}.values()
    return distinct


def remove_duplicates(instances: Sequence[Instance]) -> list[Instance]:
    """Keep one copy of each image. A copy may have another transfer syntax, or another UID and the same pixel data."""
    scan = instances[0].scan
    rows = scan.rows[[instance.index for instance in instances]]
    for keyword in _INCIDENTAL_KEYWORDS:
        rows[:, scan.query.columns[keyword]] = 0
    groups: dict[tuple[bytes, int, bytes], list[Instance]] = {}
    for instance, row in zip(instances, get_row_keys(rows), strict=True):
        groups.setdefault((row, instance.frame_count, instance.file.frame_values), []).append(instance)
    if len(groups) == len(instances):
        return list(instances)
    distinct = (_select_distinct_images(group) if len(group) > 1 else group for group in groups.values())
    return sorted((instance for group in distinct for instance in group), key=lambda instance: instance.index)
