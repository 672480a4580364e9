"""Slide formats: one module for each vendor, and the formats that only OpenSlide reads or that nothing does."""

import dataclasses
import os
import re
from typing import Any, NoReturn

import numpy as np

from subband import _core
from subband._containers.sources import OpenedSource, is_path
from subband._containers.tile_map import TileMap
from subband._errors import InvalidArgumentError, UnsupportedError

_MIRAX = "MIRAX (MRXS)"
_MIRAX_PART = re.compile(rb"\[GENERAL\]\s.*SLIDE_|01\.0[12][0-9A-Fa-f]{32}", re.DOTALL)
_OPENSLIDE_SIGNATURES = {
    b"[Virtual Microscope Specimen]": "Hamamatsu VMS",
    b"[Uncompressed Virtual Microscope Specimen]": "Hamamatsu VMU",
}
_OPENSLIDE_SUFFIXES = {".mrxs": _MIRAX, ".vms": "Hamamatsu VMS", ".vmu": "Hamamatsu VMU"}
_UNSUPPORTED_SIGNATURES = {
    rb"\[NanoZoomer Digital Pathology Image Set\]": "Hamamatsu NDPIS is not supported: open each of its NDPI files",
    rb'(<\?xml[^>]*>\s*)?<DataObject ObjectType="DPUfsImport"': "Philips iSyntax is not supported",
}


def _reject_mirax_part() -> NoReturn:
    raise UnsupportedError(f"this is a part of a {_MIRAX} slide: open the .mrxs file beside its directory")


def find_external_tiles(
    source: Any, opened: OpenedSource, signature: bytes
) -> tuple[TileMap, list[OpenedSource]] | None:
    """Return the tile index of a multi-file slide that OpenSlide reads, or None if `source` is no part of one.

    `source` is the user's argument, `opened` is `open_source(source)`, and `signature` its first bytes.

    Raises:
        UnsupportedError: It is a slide that would otherwise open as its preview image, or fail with a vague message.
    """
    text = signature.removeprefix(b"\xef\xbb\xbf").lstrip()
    format_name = next((name for prefix, name in _OPENSLIDE_SIGNATURES.items() if text.startswith(prefix)), None)
    path = source if is_path(source) else getattr(source, "name", getattr(source, "path", None))
    if isinstance(path, str | os.PathLike):
        path = os.fsdecode(path)
        suffix = os.path.splitext(path)[1].lower()
        directory = os.path.dirname(path) if signature else path
        if (suffix == ".dat" or not signature) and os.path.isfile(os.path.join(directory, "Slidedat.ini")):
            _reject_mirax_part()
        # An .mrxs file is a JPEG preview, and may be empty.
        if signature or (suffix == ".mrxs" and os.path.isfile(path)):
            format_name = format_name or _OPENSLIDE_SUFFIXES.get(suffix)
        if signature and suffix == ".vsi":
            _core.SlideFileDetector().reject_slide_file(path)
    if format_name:
        from .external import open_with_openslide

        return open_with_openslide(opened.source, format_name)
    if _MIRAX_PART.match(text):
        _reject_mirax_part()
    for pattern, message in _UNSUPPORTED_SIGNATURES.items():
        if re.match(pattern, text):
            raise UnsupportedError(f"the slide format {message}")
    return None


def set_background(tile_map: TileMap, background: Any) -> TileMap:
    """Return `tile_map` with the user's `background`, unless that is None."""
    if background is None:
        return tile_map
    coding = tile_map.codings[0]
    # OpenSlide's pixels may be transparent, so they are composited on the background before they become tiles.
    if coding.decompressor and coding.decompressor.name == "openslide":
        try:
            color = tuple(map(int, np.broadcast_to(background, 3)))
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"background must be one number or three, not {background!r}") from error
        decompressor: Any = coding.decompressor
        coding = coding._replace(decompressor=dataclasses.replace(decompressor, background=color))
        tile_map = tile_map._replace(codings=[coding])
    return tile_map._replace(background=background)
