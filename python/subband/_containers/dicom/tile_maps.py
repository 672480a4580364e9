"""Builds the levels and the `TileMap` of DICOM instances, with one tile for each frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from subband._containers.tile_map import Coding, Level, TileMap, make_tiles

from .instances import Instance, join_frames
from .value_transforms import ValueTransforms


def make_level(
    instances: Sequence[Instance], size: tuple[int, int], codings: dict[Coding, int], **fields: Any
) -> Level:
    """Return a level of `size` (width, height) with the frames of `instances`. `fields` go to `make_tiles`.

    `codings` maps each coding of the `TileMap` to its index, and is extended.
    """
    ranges, range_counts, offset_bits = join_frames(instances)
    # Instances share their format objects, and hashing a coding is slow.
    formats = {id(instance.pixel_format): instance.pixel_format for instance in instances}
    indices = {key: codings.setdefault(pixel_format.coding, len(codings)) for key, pixel_format in formats.items()}
    instance_codings = [indices[id(instance.pixel_format)] for instance in instances]
    frame_codings = np.array(instance_codings).repeat([instance.frame_count for instance in instances])
    if offset_bits is not None:
        # Frames that do not start on a byte need one coding for each bit position.
        base_codings = list(codings)
        pairs, pair_indices = np.unique(frame_codings * 16 + offset_bits, return_inverse=True)
        shifted_indices = []
        for coding_index, offset in (divmod(pair, 16) for pair in pairs.tolist()):
            coding = base_codings[coding_index]
            shifted = coding._replace(raw=coding.raw and coding.raw._replace(offset_bits=offset))
            shifted_indices.append(codings.setdefault(shifted, len(codings)))
        frame_codings = np.array(shifted_indices)[pair_indices]
    pixel_format = instances[0].pixel_format
    fields |= {"width": pixel_format.width, "height": pixel_format.height, "coding": frame_codings}
    if len(ranges) != len(range_counts):
        fields |= {"first_range": np.cumsum(range_counts) - range_counts, "range_count": range_counts}
    return Level(*size, make_tiles(len(range_counts), **fields), ranges)


def make_tile_map(
    instance: Instance,
    levels: list[Level],
    codings: dict[Coding, int],
    frame_count: int,
    value_transforms: ValueTransforms | None = None,
) -> TileMap:
    """Return a map with the sample type of `instance`. By default, all frames get the transforms of its first."""
    if value_transforms is None:
        first_row = instance.scan.rows[instance.index, None].copy()
        for own_row in instance.get_per_frame_rows()[:1]:
            np.copyto(first_row[0, : len(own_row)], own_row, where=~np.isnan(own_row))
        value_transforms = ValueTransforms([instance], first_row)
    pixel_format = instance.pixel_format
    return TileMap(
        levels,
        list(codings),
        pixel_format.channels,
        pixel_format.dtype,
        frame_count,
        bits=pixel_format.bits_stored,
        icc=instance.scan.get_bytes(instance.get_number("ICCProfile")) or None,
        value_transforms=value_transforms,
    )
