"""Identifies the container format of a source from its signature, and calls that format's reader."""

from collections.abc import Mapping
from typing import Any

from subband import _core
from subband._errors import InvalidArgumentError

from .dicom import stacks as dicom_stacks
from .dicom.directory import open_slide_directory
from .listing import is_directory
from .sources import OpenedSource, read_signature
from .tile_map import TileMap
from .vendors import find_external_tiles

_CZI_SIGNATURE = b"ZISRAWFILE"


def find_tiles(
    source: Any, opened: OpenedSource, series: int | None, limits: Mapping[str, int] | None = None
) -> tuple[TileMap, list[OpenedSource]] | None:
    """Return the tile index of a container and the sources that it refers to, or None if it is not a container.

    `opened` is `open_source(source)`.
    """
    signature = read_signature(opened)
    if container := find_external_tiles(source, opened, signature):
        return container
    # These two readers are imported on first use, which keeps `import subband` fast.
    if _core.is_tiff(signature) and not _core.is_dicom(signature):
        from .vendors import tiff

        return tiff.find_tiles(opened, series)
    if signature.startswith(_CZI_SIGNATURE) and not _core.is_dicom(signature):
        from .vendors import zeiss

        return zeiss.find_tiles(opened, series)
    if series:
        raise InvalidArgumentError(f"series is {series}, but only TIFF and CZI files have more than one")
    if _core.is_dicom(signature):
        return dicom_stacks.find_tiles(opened, limits)
    return open_slide_directory(opened, limits) if is_directory(opened) else None
