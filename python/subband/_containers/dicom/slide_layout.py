"""Assigns the frames of a tiled DICOM image to positions and planes (PS3.3 C.7.6.17.3, C.8.12)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from subband._arrays import Array
from subband._containers.pyramid import Size
from subband._errors import InvalidDataError, LimitExceededError, UnsupportedError

from .instances import Instance, check_concatenation

# A plane's segment number and optical path identifier. Its focal planes share the label, in ascending z order.
PlaneLabel: TypeAlias = tuple[int, str]

_MAX_PLANES = 2**16
_COLUMN = "ColumnPositionInTotalImagePixelMatrix"
_ROW = "RowPositionInTotalImagePixelMatrix"
_Z_OFFSET = "ZOffsetInSlideCoordinateSystem"


class Layout(NamedTuple):
    """The planes of one instance or concatenation."""

    parts: Sequence[Instance]
    labels: list[PlaneLabel]
    positions: Array | None = None
    """The rows x, y and plane, with a column for each frame. None if the frames fill each plane in row-major order."""

    def get_positions(self) -> Array:
        if self.positions is not None:
            return self.positions
        (columns, rows), pixel_format = get_grid_size(self.parts[0]), self.parts[0].pixel_format
        plane, row, column = np.indices((len(self.labels), rows, columns)).reshape(3, -1)
        return np.stack([column * pixel_format.width, row * pixel_format.height, plane])


def get_count(instance: Instance, keyword: str) -> int:
    """Return 0 if the attribute is absent or invalid."""
    value = instance.get_number(keyword)
    return int(value) if 0 < value < math.inf else 0


def get_first_frame_value(instance: Instance, keyword: str) -> Any:
    """Return the first row of `Instance.get_frame_values`, without computing the others."""
    query = instance.scan.query
    value = instance.scan.rows[instance.index, query.get_index(keyword)]
    for own_row in instance.get_per_frame_rows()[:1]:
        own_value = own_row[query.get_index(keyword)]
        return value if np.isnan(own_value).any() else own_value
    return value


def get_matrix_size(instance: Instance) -> Size:
    size = get_count(instance, "TotalPixelMatrixColumns"), get_count(instance, "TotalPixelMatrixRows")
    if not 0 < min(size) <= max(size) < 2**31:
        raise InvalidDataError(f"TotalPixelMatrixColumns and TotalPixelMatrixRows are {size}, expected 1 to 2^31 - 1")
    return size


def get_grid_size(instance: Instance) -> Size:
    width, height = get_matrix_size(instance)
    return -(-width // instance.pixel_format.width), -(-height // instance.pixel_format.height)


def get_z_offset(instance: Instance) -> float:
    offsets = get_first_frame_value(instance, _Z_OFFSET), instance.get_number("OriginZOffset")
    return next((float(offset) for offset in offsets if offset and math.isfinite(offset)), 0)


def _get_optical_paths(instance: Instance) -> list[str]:
    return [str(path.get("OpticalPathIdentifier") or "") for path in instance.header.get("OpticalPathSequence") or ()]


def _get_segments(instance: Instance) -> list[int]:
    if math.isnan(instance.get_number("FirstSegmentNumber")) or instance.get_text("SegmentationType") == "LABELMAP":
        return []
    return [int(segment.get("SegmentNumber") or 0) for segment in instance.header.get("SegmentSequence") or ()]


def get_declared_plane_count(instance: Instance) -> int:
    counts = (get_count(instance, keyword) for keyword in ("TotalPixelMatrixFocalPlanes", "NumberOfOpticalPaths"))
    return math.prod(count or 1 for count in (*counts, len(_get_segments(instance))))


def _find_full_layout(parts: Sequence[Instance]) -> Layout:
    """Return the layout of a TILED_FULL image, whose frames are in row-major order within each plane."""
    first, frame_count = parts[0], sum(part.frame_count for part in parts)
    columns, rows = get_grid_size(first)
    plane_count, remainder = divmod(frame_count, columns * rows)
    if remainder or plane_count < get_declared_plane_count(first):
        check_concatenation(parts, is_complete=False)
    if remainder:
        raise InvalidDataError(f"{frame_count} DICOM frames do not fill planes of {columns} x {rows} tiles")
    segments, first_path = _get_segments(first) or [0], first.get_text("FirstOpticalPathIdentifier")
    own_path = first.scan.get_text(get_first_frame_value(first, "OpticalPathIdentifier"))
    # One plane, the usual case, needs no list of paths. pydicom would take longer to parse it than all other steps.
    paths = (_get_optical_paths(first) if plane_count > 1 else []) or [own_path or first_path]
    labels = [(segment, path) for segment in segments for path in paths]
    if plane_count % len(labels):
        labels = [(segments[0], own_path or first_path)]
    return Layout(parts, [label for label in labels for _ in range(plane_count // len(labels))])


def _find_planes_by_spacing(instance: Instance, z: Array) -> Array | None:
    """Return each frame's focal plane from SpacingBetweenSlices if some declared planes are empty, or else None."""
    declared_count = get_count(instance, "TotalPixelMatrixFocalPlanes")
    z_values, z_rank = np.unique(z, return_inverse=True)
    # The spacing is in millimeters, and z is in micrometers.
    spacing = get_first_frame_value(instance, "SpacingBetweenSlices") * 1000
    if len(z_values) >= declared_count or not 0 < spacing < math.inf:
        return None
    origin = instance.get_number("OriginZOffset")
    for first_z in (origin if math.isfinite(origin) else z_values[0], z_values[0]):
        indices = np.rint((z_values - first_z) / spacing)
        if np.all(np.diff(indices) > 0) and indices[0] >= 0 and indices[-1] < declared_count:
            return indices.astype(np.int64)[z_rank]  # type: ignore[no-any-return]
    return None


def _find_focal_planes(instance: Instance, position: Array, z: Array) -> Array:
    """Return each frame's focal plane. Frames with equal `position` differ only in `z`.

    A focal plane may follow the tissue, so that its z differs from tile to tile.
    """
    declared_count = get_count(instance, "TotalPixelMatrixFocalPlanes")
    z_values, z_rank = np.unique(z, return_inverse=True)
    pairs, pair_index = np.unique(position * len(z_values) + z_rank, return_inverse=True)
    pair_position, pair_z_rank = np.divmod(pairs, len(z_values))
    stack_sizes = np.bincount(pair_position)
    plane_count = max(declared_count, int(stack_sizes.max()))
    if plane_count == 1:
        return np.zeros_like(z_rank)
    if len(z_values) <= plane_count:
        return z_rank
    gaps, is_same_stack = np.diff(z_values), np.diff(pair_position) == 0
    if not declared_count and gaps.min() > np.diff(z_values[pair_z_rank])[is_same_stack].min() / 2:
        return z_rank
    if np.all(stack_sizes == plane_count):
        return pair_index % plane_count  # type: ignore[no-any-return]
    # Some positions lack a plane, so the planes must be separable by z alone.
    boundaries = np.sort(np.argsort(gaps)[1 - plane_count :])
    cluster = np.searchsorted(boundaries, np.arange(len(z_values)))
    max_spread = max(np.ptp(values) for values in np.split(z_values, boundaries + 1))
    if max_spread >= gaps[boundaries].min() or not np.all(np.diff(cluster[pair_z_rank])[is_same_stack] > 0):
        raise UnsupportedError(f"the DICOM frames' z offsets cannot be clustered into {plane_count} focal planes")
    return cluster[z_rank]  # type: ignore[no-any-return]


def _find_distinct_values(values: Array) -> tuple[Array, Array]:
    """Return the sorted distinct `values` and the index of each value. Most slides have only one, so avoid sorting."""
    if (values == values[0]).all():
        return values[:1], np.zeros(len(values), np.int64)
    return np.unique(values, return_inverse=True)


def _order_values(used: list[Any], declared: list[Any], has_all_planes: bool) -> tuple[Array, list[Any]]:
    """Return the index of each of `used` in the list of the planes' values, and that list."""
    # Frames that name none of the declared values do not have this dimension.
    used_values = set(used)
    declared = [value for value in declared if value in used_values or (has_all_planes and any(used_values))]
    indices = {value: index for index, value in enumerate(dict.fromkeys([*declared, *sorted(used_values)]))}
    return np.array([indices[value] for value in used]), list(indices)


def _find_sparse_layout(parts: Sequence[Instance], has_all_planes: bool) -> Layout:
    """Return the layout of a TILED_SPARSE image from its per-frame functional groups.

    With `has_all_planes`, a declared segment, optical path or focal plane is a plane even if it has no frame.
    """
    first = parts[0]

    def get_values(keyword: str, default: float | None = None) -> Array:
        values = np.concatenate([part.get_frame_values(keyword) for part in parts])
        if default is not None:
            values[np.isnan(values)] = default
        for index in np.flatnonzero(~(np.abs(values) < 2**53))[:1]:
            raise InvalidDataError(f"{keyword} of DICOM frame {index} is absent or malformed")
        return values

    x, y = (get_values(keyword).astype(np.int64) - 1 for keyword in (_COLUMN, _ROW))
    numbers, number_indices = _find_distinct_values(get_values("ReferencedSegmentNumber", 0))
    segment_indices, segments = _order_values(list(map(int, numbers)), sorted(_get_segments(first)), has_all_planes)
    string_indices, name_indices = _find_distinct_values(get_values("OpticalPathIdentifier", -1))
    declared_paths = _get_optical_paths(first)
    default_path = declared_paths[0] if len(declared_paths) == 1 else ""
    names = [(first.scan.get_text(index) if index >= 0 else "") or default_path for index in string_indices]
    path_indices, paths = _order_values(names, declared_paths, has_all_planes)
    label, z = segment_indices[number_indices] * len(paths) + path_indices[name_indices], get_values(_Z_OFFSET, 0)
    declared_count = get_count(first, "TotalPixelMatrixFocalPlanes")
    focal_plane = _find_planes_by_spacing(first, z) if has_all_planes and declared_count > 1 else None
    if focal_plane is not None:
        focal_plane_count = declared_count
    elif (z == z[0]).all():
        focal_plane, focal_plane_count = np.zeros_like(label), 1
    else:
        corner = np.unique((y << 32) + x, return_inverse=True)[1]
        position = np.unique(label * len(z) + corner, return_inverse=True)[1]
        focal_plane = _find_focal_planes(first, position, z)
        focal_plane_count = int(focal_plane.max()) + 1
    if (plane_count := focal_plane_count * len(segments) * len(paths)) > _MAX_PLANES:
        raise LimitExceededError(f"the DICOM slide has {plane_count} planes, but the limit is {_MAX_PLANES}")
    labels = [(number, name) for number in segments for name in paths for _ in range(focal_plane_count)]
    return Layout(parts, labels, np.stack([x, y, label * focal_plane_count + focal_plane]))


def find_layout(parts: Sequence[Instance], has_all_planes: bool) -> Layout:
    """`parts` are one instance, or a concatenation in order. `has_all_planes` is false if a level has other images."""
    first = parts[0]
    check_concatenation(parts)
    if first.get_text("DimensionOrganizationType") == "TILED_FULL" or np.isnan(get_first_frame_value(first, _COLUMN)):
        return _find_full_layout(parts)
    if len(parts) == 1:
        check_concatenation(parts, is_complete=first.get_number("InConcatenationTotalNumber") == 1)
    return _find_sparse_layout(parts, has_all_planes)
