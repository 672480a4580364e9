"""Orders frames into one volume, or finds why they cannot form one and how they can be split."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from subband._arrays import Array, group_indices
from subband._containers.dicom import syntaxes
from subband._errors import Error, InvalidArgumentError, UnsupportedError

from .frame_table import FrameTable, has_term
from .geometry import (
    cluster_rows,
    compute_normal,
    get_in_plane_tolerance,
    get_min_spacing,
    is_collinear,
    is_evenly_spaced,
)

# All frames of a volume have the same values, within this tolerance: scanners round decimals differently in each slice.
_UNIFORM_KEYWORDS = {
    "SeriesInstanceUID": 0,
    "SamplesPerPixel": 0,
    "PhotometricInterpretation": 0,
    "Rows": 0,
    "Columns": 0,
    "BitsAllocated": 0,
    "PixelRepresentation": 0,
    "ImageOrientationPatient": 5e-4,
    "PixelSpacing": 2e-4,
}
# They distinguish volumes that share positions, and have one value throughout each such volume.
_DIMENSION_KEYWORDS = (
    "ReferencedSegmentNumber",
    "ImageType",
    "ComplexImageComponent",
    "ConvolutionKernel",
    "EchoNumbers",
    "EchoTime",
    "EffectiveEchoTime",
    "InversionTime",
    "DiffusionBValue",
    "DiffusionGradientOrientation",
    "NominalPercentageOfCardiacPhase",
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
)
_SPLIT_KEYWORDS = (*_DIMENSION_KEYWORDS, "SliceThickness", "AcquisitionNumber")
# They define the acquisition order of the frames at one position, from the most significant.
_ORDER_KEYWORDS = (
    "ReferencedSegmentNumber",
    "NominalPercentageOfCardiacPhase",
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "FrameReferenceTime",
    "AcquisitionDateTime",
    "AcquisitionDate",
    "AcquisitionTime",
    "AcquisitionNumber",
    "TriggerTime",
    "NominalCardiacTriggerDelayTime",
    "EchoNumbers",
    "EchoTime",
    "EffectiveEchoTime",
    "InstanceNumber",
    "ConcatenationFrameOffsetNumber",
)
_SECONDARY_CAPTURE_CLASS_PREFIX = "1.2.840.10008.5.1.4.1.1.7"
# A multi-frame file of these modalities is a complete object, such as the dose of one beam.
_SELF_CONTAINED_MODALITIES = {"RTDOSE", "SEG"}
# Any two slices are evenly spaced, so more volumes than this need at least three slices each.
_MAX_INTERLEAVED_PAIRS = 16


class Arrangement(NamedTuple):
    frames: FrameTable
    """The frames in the order of the result."""
    volume_count: int = 1
    """The length of the leading axis, which the result has if this exceeds 1."""

    @property
    def slice_count(self) -> int:
        return len(self.frames) // self.volume_count

    @property
    def shape(self) -> tuple[int, ...]:
        pixel_format = self.frames.get_instance(0).pixel_format
        volumes = (self.volume_count,) if self.volume_count > 1 else ()
        channels = (pixel_format.channels,) if pixel_format.channels > 1 else ()
        return *volumes, self.slice_count, pixel_format.height, pixel_format.width, *channels


class Conflict(NamedTuple):
    """The reason why frames are not one volume."""

    error: Error
    table: FrameTable
    labels: Array | None
    """If set, it has at least two distinct values, and separating the frames of `table` by them resolves `error`."""


def _make_conflict(table: FrameTable, cause: str, labels: Array | None) -> Conflict:
    advice = "" if labels is None else "; subband.find_series separates its volumes"
    return Conflict(InvalidArgumentError(f"the series is mixed: {cause}{advice}"), table, labels)


def _make_attribute_conflict(table: FrameTable, keyword: str, labels: Array) -> Conflict:
    other = int(np.argmax(labels != labels[0]))
    first, second = (f"{table.format_value(keyword, index)} in {table.get_name(index)}" for index in (0, other))
    return _make_conflict(table, f"{keyword} is {first}, but {second}", labels)


def _is_uniform(labels: Array) -> bool:
    return bool((labels == labels[0]).all())


def _count_pairs(first_ranks: Array, second_ranks: Array) -> int:
    return len(np.unique(first_ranks * (second_ranks.max() + 1) + second_ranks))


def find_auxiliary_frames(table: FrameTable) -> Array:
    """Return a mask of the localizers, and of secondary captures such as dose reports among positioned slices."""
    is_auxiliary = table.match_text("ImageType", lambda text: has_term(text, "LOCALIZER"))
    has_position = ~np.isnan(table.get_values("ImagePositionPatient")[:, 0])
    if not _is_uniform(has_position):
        is_capture = table.match_text(
            "SOPClassUID", lambda uid: f"{uid}.".startswith(f"{_SECONDARY_CAPTURE_CLASS_PREFIX}.")
        )
        is_auxiliary |= is_capture & ~has_position
    return is_auxiliary


def _label_images(table: FrameTable) -> Array:
    """Return a label that is equal for the frames of one file or concatenation."""
    concatenations = table.get_values("ConcatenationUID")
    return np.where(np.isnan(concatenations), -1 - table.instance_indices, concatenations)


def _find_identity_conflicts(table: FrameTable) -> Iterator[Conflict]:
    """Detect unrelated images that share a Series Instance UID, and whose positions could pass for one volume."""
    # Some anonymizers give each file its own Study Instance UID.
    if (
        (studies := table.get_ranks("StudyInstanceUID")).any()
        and not np.isnan(table.get_values("StudyInstanceUID")).any()
        and _count_pairs(studies, table.instance_indices) > studies.max() + 1
    ):
        yield _make_attribute_conflict(table, "StudyInstanceUID", studies)
    if (
        table.frame_indices.any()
        and not _is_uniform(images := _label_images(table))
        and table.match_text("Modality", _SELF_CONTAINED_MODALITIES.__contains__).all()
    ):
        first, other = map(table.get_name, (0, int(np.argmax(images != images[0]))))
        yield _make_conflict(table, f"{first} and {other} are separate dose grids or segmentations", images)


def _find_format_conflicts(table: FrameTable) -> Iterator[Conflict]:
    is_tiled = table.get_values("TotalPixelMatrixColumns") > 0
    # Siemens writes the first term, and United Imaging the second.
    is_mosaic = table.match_text("ImageType", lambda text: has_term(text, "MOSAIC") or has_term(text, "VFRAME"))
    for mask, error_type, cause in (
        (is_tiled, InvalidArgumentError, "the file is a tiled slide, not a slice: use subband.open"),
        (is_mosaic, UnsupportedError, "the image is a mosaic, which holds all slices of a volume side by side"),
    ):
        if mask.any():
            error = error_type(f"{table.get_name(int(mask.argmax()))}: {cause}")
            yield Conflict(error, table, None if mask.all() else mask)
    for keyword, tolerance in _UNIFORM_KEYWORDS.items():
        values = table.get_values(keyword).reshape(len(table), -1)
        if (values != values[0]).any() and not _is_uniform(
            labels := cluster_rows(np.nan_to_num(values, nan=-9, posinf=-8), tolerance or 0.5)
        ):
            yield _make_attribute_conflict(table, keyword, labels)
    # A `TileMap` has one bit depth for JPEG. The other codings have their own.
    is_jpeg = table.match_text("TransferSyntaxUID", (*syntaxes.JPEG, *syntaxes.LOSSLESS_JPEG).__contains__)
    if is_jpeg.any() and not _is_uniform((ranks := table.get_ranks("BitsStored"))[is_jpeg]):
        yield _make_attribute_conflict(table, "BitsStored", ranks)
    if not _is_uniform(lacks_position := np.isnan(table.get_values("ImagePositionPatient")[:, 0])):
        yield _make_attribute_conflict(table, "ImagePositionPatient", lacks_position)


def _arrange_without_positions(table: FrameTable) -> Arrangement | Conflict:
    """Order the frames of one file or concatenation as they are stored, and single frames by InstanceNumber."""
    if _is_uniform(images := _label_images(table)):
        return Arrangement(
            table.select(np.lexsort((table.frame_indices, table.get_ranks("ConcatenationFrameOffsetNumber"))))
        )
    numbers = table.get_values("InstanceNumber")
    order = np.argsort(numbers, kind="stable")
    with np.errstate(invalid="ignore"):
        is_ascending = np.diff(numbers[order]) > 0
    if is_ascending.all():
        return Arrangement(table.select(order))
    first, second = map(table.get_name, order[int(is_ascending.argmin()) :][:2])
    return _make_conflict(table, f"{first} and {second} have neither positions nor different instance numbers", images)


def _arrange_repeats(table: FrameTable, slice_indices: Array, volume_count: int) -> Array | None:
    """Return the frame of each volume and slice, or None if the frames at each position do not correspond."""
    slice_count = len(table) // volume_count
    labels = np.zeros(len(table), np.int64)
    for ranks in map(table.get_ranks, _DIMENSION_KEYWORDS):
        # An attribute with many more values than there are volumes is specific to each slice.
        if ranks.max() + 1 < 2 * volume_count and _count_pairs(slice_indices, ranks) > slice_count:
            labels = np.unique(labels * (ranks.max() + 1) + ranks, return_inverse=True)[1]
    # `lexsort` takes the most significant key last.
    keys = np.stack([table.frame_indices, *map(table.get_ranks, reversed(_ORDER_KEYWORDS))])
    order = np.lexsort((*keys, labels, slice_indices)).reshape(slice_count, volume_count)
    has_ties = ((np.diff(keys[:, order]) == 0).all(axis=0) & (np.diff(labels[order]) == 0)).any()
    if has_ties or (labels[order] != labels[order[0]]).any():
        return None
    return order[:, np.lexsort(keys[:, order[0]])].T


def _make_repeat_conflict(table: FrameTable, slice_indices: Array, counts: Array) -> Conflict:
    first, second = map(table.get_name, np.flatnonzero(slice_indices == counts.argmax())[:2].tolist())
    if counts.min() == counts.max():
        detail = "their attributes do not assign the frames to volumes"
    else:
        detail = f"the positions have {counts.min()} to {counts.max()} frames"
    cause = f"{first} and {second} lie at the same position, and {detail}"
    for ranks in map(table.get_ranks, _SPLIT_KEYWORDS):
        if ranks.max() < 2 * counts.max() and _count_pairs(slice_indices, ranks) > len(counts):
            return _make_conflict(table, cause, ranks)
    # A multi-frame file is a volume by itself.
    has_several_stacks = table.frame_indices.any() and not _is_uniform(images := _label_images(table))
    return _make_conflict(table, cause, images if has_several_stacks else None)


def _find_interleaved_volumes(table: FrameTable, depths: Array) -> Conflict | None:
    """Detect evenly spaced acquisitions that cover one range at different positions. `depths` ascend."""
    for keyword in _SPLIT_KEYWORDS:
        ranks = table.get_ranks(keyword)
        min_slice_count = 2 if ranks.max() < _MAX_INTERLEAVED_PAIRS else 3
        if 0 < ranks.max() < np.count_nonzero(np.diff(ranks)) and all(
            len(indices) >= min_slice_count and is_evenly_spaced(depths[indices])
            for indices in group_indices(ranks).values()
        ):
            return _make_attribute_conflict(table, keyword, ranks)
    return None


def _arrange_by_position(table: FrameTable, normal: Array) -> Arrangement | Conflict:
    table = table.select(np.argsort(table.get_values("ImagePositionPatient") @ normal, kind="stable"))
    positions, pixel_spacing = table.get_values("ImagePositionPatient"), table.get_values("PixelSpacing")[0]
    depths = positions @ normal
    slice_indices = cluster_rows(depths[:, None], min(max(get_min_spacing(pixel_spacing) / 50, 1e-4), 0.02))
    counts = np.bincount(slice_indices)

    stacks = table.get_ranks("StackID")
    # Some writers give each slice its own StackID.
    if stacks.any() and _count_pairs(stacks, slice_indices) > stacks.max() + 1:
        return _make_attribute_conflict(table, "StackID", stacks)
    if not is_collinear(positions, normal, tolerance := get_in_plane_tolerance(pixel_spacing)):
        stations = cluster_rows(positions @ table.get_values("ImageOrientationPatient")[0].reshape(2, 3).T, tolerance)
        if stations.any() and (counts.max() > 1 or 2 * (stations.max() + 1) <= len(table)):
            other = table.get_name(int(np.argmax(stations != stations[0])))
            return _make_conflict(table, f"{table.get_name(0)} and {other} are offset within their plane", stations)

    # A segmentation omits the frames in which a segment is empty.
    segments = table.get_ranks("ReferencedSegmentNumber")
    if segments.any() and _count_pairs(segments, slice_indices) < (segments.max() + 1) * len(counts):
        return _make_attribute_conflict(table, "ReferencedSegmentNumber", segments)

    if counts.max() > 1:
        is_even = counts.min() == counts.max()
        order = _arrange_repeats(table, slice_indices, int(counts[0])) if is_even else None
        if order is None:
            return _make_repeat_conflict(table, slice_indices, counts)
        return Arrangement(table.select(order.ravel()), len(order))
    return (None if is_evenly_spaced(depths) else _find_interleaved_volumes(table, depths)) or Arrangement(table)


def arrange_frames(table: FrameTable) -> Arrangement | Conflict:
    """Sort along the slice normal. Where every position repeats equally often, the result has several volumes."""
    if conflict := next(itertools.chain(_find_format_conflicts(table), _find_identity_conflicts(table)), None):
        return conflict
    normal = compute_normal(table.get_values("ImageOrientationPatient")[0])
    if normal is None or np.isnan(table.get_values("ImagePositionPatient")[0, 0]):
        return _arrange_without_positions(table)
    return _arrange_by_position(table, normal)
