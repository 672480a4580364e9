"""Opens DICOM files whose frames are separate images. Files of one size and type share a `TileMap`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from subband._containers.libraries import translate_parser_errors
from subband._containers.sources import OpenedSource
from subband._containers.tile_map import Coding, TileMap
from subband._errors import Error

from . import slide
from .instances import Instance, NotAnImage, join_frame_rows, make_instances, read_instance, require_image
from .scanner import Scan
from .tile_maps import make_level, make_tile_map
from .value_transforms import ValueTransforms


class Stack(NamedTuple):
    tile_map: TileMap
    sources: list[OpenedSource]


class StackSlot(NamedTuple):
    """The frames of one file within a `Stack`."""

    stack: Stack
    first_frame: int
    frame_count: int
    warnings: list[str]


def make_stack(instances: Sequence[Instance]) -> Stack:
    """`instances` share a scan, a size and a sample type. Those that are JPEG also have the same BitsStored."""
    frame_counts = [instance.frame_count for instance in instances]
    source_indices = np.arange(len(instances)).repeat(frame_counts)
    codings: dict[Coding, int] = {}
    size = instances[0].pixel_format.width, instances[0].pixel_format.height
    level = make_level(instances, size, codings, frame=np.arange(len(source_indices)), source=source_indices)
    transforms = ValueTransforms(instances, join_frame_rows(instances))
    jpeg_instances = (instance for instance in instances if instance.pixel_format.is_jpeg)
    tile_map = make_tile_map(next(jpeg_instances, instances[0]), [level], codings, len(source_indices), transforms)
    return Stack(tile_map, [instance.source for instance in instances])


def _make_slots(instances: Sequence[Instance]) -> list[StackSlot]:
    """Return the slot of each of `instances`, which share a scan."""
    groups: dict[object, list[int]] = {}
    for index, instance in enumerate(instances):
        icc_index = instance.get_number("ICCProfile")
        # Instances share their format objects, and hashing one is slow.
        groups.setdefault((id(instance.pixel_format), icc_index if icc_index >= 0 else None), []).append(index)
    slots: dict[int, StackSlot] = {}
    for indices in groups.values():
        stack, first_frame = make_stack([instances[index] for index in indices]), 0
        for index in indices:
            instance = instances[index]
            slots[index] = StackSlot(stack, first_frame, instance.frame_count, instance.warnings)
            first_frame += instance.frame_count
    return [slots[index] for index in range(len(instances))]


def open_stacks(
    sources: Sequence[OpenedSource], threads: int | None = None, limits: Mapping[str, int] | None = None
) -> list[StackSlot | Error | None]:
    """Return the slot or the error of each source. The result is None if it is not DICOM, or is a tiled slide."""
    results: list[StackSlot | Error | None] = [None] * len(sources)
    instances = []
    for index, result in enumerate(make_instances(Scan(sources, (), threads, limits))):
        try:
            if result is not NotAnImage.NOT_DICOM and not (instance := require_image(result)).is_tiled:
                instances.append(instance)
        except Error as error:
            results[index] = error
    for instance, slot in zip(instances, _make_slots(instances), strict=True):
        results[instance.index] = slot
    return results


def find_tiles(opened: OpenedSource, limits: Mapping[str, int] | None = None) -> tuple[TileMap, list[OpenedSource]]:
    """Return the tile index of one DICOM file, which may be a level of a slide, and the source that it refers to."""
    instance = read_instance(opened, slide.KEYWORDS, limits)
    if instance.is_tiled:
        with translate_parser_errors("DICOM"):
            return slide.find_tiles([instance]), [instance.source]
    return make_stack([instance]).tile_map._replace(warnings=tuple(instance.warnings)), [instance.source]
