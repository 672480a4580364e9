"""Reads the color space that DICOM and TIFF files declare. `subband::resolve_color` reconciles it with each stream."""

from typing import Any, Literal, NamedTuple, TypeAlias

from subband import _core
from subband._items import Color

ContainerColor: TypeAlias = Literal["bands", "rgb", "ycbcr", "always_rgb", "always_ycbcr"]
"""The enumerators of `subband::ContainerColor`."""

_TIFF_PHOTOMETRIC_COLORS: dict[int, ContainerColor] = {2: "rgb", 6: "ycbcr"}
_APERIO_YCBCR = 33003
_APERIO_RGB = 33005


class ColorDecision(NamedTuple):
    """The result of `resolve_color`."""

    color: Color
    """The `color` argument for `decode` and `transcode`."""
    conflict: str | None
    """A warning message, if the stream overrides the container."""


def get_dicom_color(photometric_interpretation: str | None) -> ContainerColor:
    """Return the declared color space. YBR_RCT and YBR_ICT name the codestream's MCT, so they decode to RGB.

    See PS3.5 8.2.4.
    """
    name = str(photometric_interpretation or "").strip().upper()
    if name in ("RGB", "YBR_RCT", "YBR_ICT"):
        return "rgb"
    return "ycbcr" if name.startswith("YBR") else "bands"


def get_tiff_color(page: Any) -> ContainerColor:
    """Return the declared color space of a `TiffPage` or a `TiffFrame`."""
    keyframe = page.keyframe
    if keyframe.compression == _APERIO_RGB:
        return "always_rgb"
    if keyframe.compression == _APERIO_YCBCR:
        first_page = keyframe.parent.pages.first
        # Bio-Formats uses this code for any JPEG 2000, and may keep the description of an Aperio source.
        if not (keyframe.parent.is_ome or "Bio-Formats" in first_page.software):
            return "always_ycbcr" if first_page.description.startswith("Aperio") else "ycbcr"
    return _TIFF_PHOTOMETRIC_COLORS.get(keyframe.photometric, "bands")


def resolve_color(stream: bytes | bytearray | memoryview, declared: ContainerColor) -> ColorDecision:
    """Decide the color space of a frame or tile from its headers, or from `declared` if they cannot be parsed.

    `stream` may be a prefix of the compressed data.
    """
    return ColorDecision(*_core.resolve_color(stream, declared))
