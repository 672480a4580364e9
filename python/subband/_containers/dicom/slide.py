"""Arranges tiled DICOM instances into the levels of a pyramid."""

import math
import re
from collections.abc import Sequence

import numpy as np

from subband._containers.pyramid import LevelGeometry, find_downsamples
from subband._containers.tile_map import Coding, Level, TileMap, make_tiles
from subband._containers.vendors.dicom import DicomSlide
from subband._errors import InvalidArgumentError, InvalidDataError

from .attributes import SLIDE_ATTRIBUTES
from .instances import Instance, get_concatenation_offset, join_frames
from .slide_layout import (
    Layout,
    PlaneLabel,
    find_layout,
    get_declared_plane_count,
    get_first_frame_value,
    get_grid_size,
    get_matrix_size,
    get_z_offset,
)
from .tile_maps import make_level, make_tile_map

KEYWORDS = tuple(SLIDE_ATTRIBUTES)


def _get_geometry(instance: Instance) -> LevelGeometry:
    spacing, pixel_format = float(get_first_frame_value(instance, "PixelSpacing")[1]), instance.pixel_format
    tile_size = pixel_format.width, pixel_format.height
    return LevelGeometry(get_matrix_size(instance), tile_size, spacing if math.isfinite(spacing) else 0)


def _make_grid_level(layouts: list[Layout], sources: list[int], codings: dict[Coding, int]) -> Level | None:
    """Return a level without an entry for each tile, or None unless each plane is one run of whole frames."""
    if any(layout.positions is not None or len(layout.parts) > 1 for layout in layouts):
        return None
    instances = [layout.parts[0] for layout in layouts]
    ranges, range_counts, offset_bits = instances[0].frames if len(instances) == 1 else join_frames(instances)
    # In a grid, an empty range would be background instead of an error.
    if offset_bits is not None or len(ranges) != len(range_counts) or not (range_counts.all() and ranges[:, 1].all()):
        return None
    plane_counts, pixel_format = [len(layout.labels) for layout in layouts], instances[0].pixel_format
    planes = np.arange(sum(plane_counts))
    instance_codings = [codings.setdefault(instance.pixel_format.coding, len(codings)) for instance in instances]
    tiles = make_tiles(
        len(planes),
        width=pixel_format.width,
        height=pixel_format.height,
        frame=planes,
        source=np.repeat(sources, plane_counts),
        coding=np.repeat(instance_codings, plane_counts),
        first_range=planes * math.prod(get_grid_size(instances[0])),
    )
    return Level(*get_matrix_size(instances[0]), tiles, ranges, is_grid=True)


def _make_slide_level(
    instances: Sequence[Instance], sources: list[int], codings: dict[Coding, int], warnings: list[str]
) -> tuple[Level, list[PlaneLabel]]:
    """Merge the instances at `sources` into one level, and return it with the label of each plane.

    A level is one instance or concatenation, or one for each optical path, segment or focal plane.
    """
    images: dict[object, list[int]] = {}
    for source in sorted(sources, key=lambda index: get_concatenation_offset(instances[index])):
        images.setdefault(instances[source].get_text("ConcatenationUID") or source, []).append(source)
    first = instances[sources[0]]
    name = "level of {} x {} pixels".format(*get_matrix_size(first))
    keyed_layouts: dict[tuple[int, str, float], tuple[Layout, list[int]]] = {}
    for image_sources in images.values():
        layout = find_layout([instances[source] for source in image_sources], has_all_planes=len(images) == 1)
        segment, path = layout.labels[0]
        key = segment, re.sub(r"\d+", lambda number: number[0].zfill(16), path), get_z_offset(layout.parts[0])
        if key in keyed_layouts or layout.parts[0].pixel_format[:2] != first.pixel_format[:2]:
            raise InvalidArgumentError(f"{len(sources)} files contain a {name}: open one of them")
        keyed_layouts[key] = layout, image_sources
    layouts = [keyed_layouts[key][0] for key in sorted(keyed_layouts)]
    sources = [source for key in sorted(keyed_layouts) for source in keyed_layouts[key][1]]
    labels = [label for layout in layouts for label in layout.labels]
    if len(labels) < (declared_count := get_declared_plane_count(first)):
        warnings.append(f"the {name} declares {declared_count} planes, but has {len(labels)}")
    if level := _make_grid_level(layouts, sources, codings):
        return level, labels
    x, y, plane = np.concatenate([layout.get_positions() for layout in layouts], axis=1)
    plane_counts = np.array([len(layout.labels) for layout in layouts])
    frame_counts = [sum(part.frame_count for part in layout.parts) for layout in layouts]
    plane += np.repeat(np.cumsum(plane_counts) - plane_counts, frame_counts)
    parts = [instances[source] for source in sources]
    source_indices = np.repeat(sources, [part.frame_count for part in parts])
    return make_level(parts, get_matrix_size(first), codings, x=x, y=y, frame=plane, source=source_indices), labels


def _group_by_level(instances: Sequence[Instance]) -> list[tuple[LevelGeometry, list[int]]]:
    """Group the indices of `instances` by level, largest first.

    Small levels may be padded to the same size, and then differ only in their pixel spacing.
    """
    geometries = [_get_geometry(instance) for instance in instances]
    groups: list[tuple[LevelGeometry, list[int]]] = []
    for source, geometry in sorted(
        enumerate(geometries), key=lambda pair: (pair[1].size, -pair[1].pixel_spacing), reverse=True
    ):
        last = groups[-1][0] if groups else None
        if not last or last.size != geometry.size or 0 < 1.2 * last.pixel_spacing < geometry.pixel_spacing:
            groups.append((geometry, []))
        groups[-1][1].append(source)
    return groups


def check_base_level(instances: Sequence[Instance]) -> list[str]:
    """Return a warning if the largest level was resampled from a larger one."""
    if "RESAMPLED" not in max(instances, key=get_matrix_size).get_text("TopLevelImageType"):
        return []
    return ["the largest level has the ImageType RESAMPLED: the file of the full resolution may be missing"]


def find_tiles(instances: Sequence[Instance]) -> TileMap:
    """Return the tile index of a pyramid. `instances` are its tiled files in any order, scanned with `KEYWORDS`."""
    if len(series_uids := {instance.get_text("SeriesInstanceUID") for instance in instances}) > 1:
        raise InvalidArgumentError(
            f"the files belong to more than one DICOM series: SeriesInstanceUID is {sorted(series_uids)}"
        )
    warnings = [warning for instance in instances for warning in instance.warnings]
    groups, codings = _group_by_level(instances), dict[Coding, int]()
    base = min((instances[source] for source in groups[0][1]), key=get_concatenation_offset)
    base_level, base_labels = _make_slide_level(instances, groups[0][1], codings, warnings)
    base_order = sorted(range(len(base_labels)), key=base_labels.__getitem__)
    levels = [base_level]
    downsamples = find_downsamples([geometry for geometry, _ in groups])
    for (geometry, sources), downsample in zip(groups[1:], downsamples[1:], strict=True):
        name = "the level of {} x {} pixels".format(*geometry.size)
        if downsample is None:
            warnings.append(f"{name} is omitted: it is not a reduction of the largest level")
            continue
        level, labels = _make_slide_level(instances, sources, codings, warnings)
        if len(set(labels)) > len(set(base_labels)):
            raise InvalidDataError(f"{name} has an optical path or segment whose full-resolution file is missing")
        if sorted(labels) == sorted(base_labels):
            base_plane = np.empty(len(labels), np.uint32)
            base_plane[sorted(range(len(labels)), key=labels.__getitem__)] = base_order
            level.tiles["frame"] = base_plane[level.tiles["frame"]]
        elif len(labels) != len(base_labels) or len(set(labels + base_labels)) > 2:
            warnings.append(f"{name} is omitted: its {len(labels)} planes are not the {len(base_labels)} of level 0")
            continue
        levels.append(level._replace(downsample=downsample))
    tile_map = make_tile_map(base, levels, codings, len(base_labels))._replace(warnings=tuple(warnings))
    metadata = DicomSlide(
        base.file.header, series_uids.pop(), get_first_frame_value(base, "PixelSpacing")[::-1].tolist()
    )
    return metadata.read(tile_map, base.pixel_format.photometric)
