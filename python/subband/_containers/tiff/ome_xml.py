"""Validates OME-XML before tifffile builds series from it."""

import math
from typing import Any
from xml.etree import ElementTree

from subband._errors import InvalidDataError

# A dataset in several files declares planes that this file lacks, so the file's size alone is no bound.
_MAX_ABSENT_PLANES = 1 << 22
# Less than the size of any IFD that locates a plane.
_MIN_PLANE_BYTES = 16


def _get_integer(element: ElementTree.Element, name: str) -> int:
    try:
        return abs(int(element.get(name, 0)))
    except ValueError:
        return 0


def _count_planes(tiff: Any, pixels: ElementTree.Element) -> int:
    """Return the number of pages that the element `pixels` declares, by its plane counts or by its sample count."""
    blocks = [child for child in pixels if child.tag.endswith("TiffData")]
    plane_count = math.prod(max(_get_integer(pixels, f"Size{axis}"), 1) for axis in "ZCT")
    counts = [plane_count, *(_get_integer(block, name) for block in blocks for name in ("PlaneCount", "NumPlanes"))]
    sample_count = plane_count * _get_integer(pixels, "SizeX") * _get_integer(pixels, "SizeY")
    if blocks and sample_count > _MAX_ABSENT_PLANES:
        page_index = min(_get_integer(block, "IFD") for block in blocks)
        if page_index < len(tiff.pages):
            counts.append(sample_count // max(tiff.pages[page_index].size, 1))
    return max(counts)


def validate_plane_count(tiff: Any, xml: str) -> None:
    """Reject `xml` if it declares far more planes than `tiff` can hold. tifffile allocates a list entry for each."""
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        return  # tifffile ignores it too.
    count = sum(_count_planes(tiff, element) for element in root.iter() if element.tag.endswith("Pixels"))
    if count > _MAX_ABSENT_PLANES + tiff.filehandle.size // _MIN_PLANE_BYTES:
        raise InvalidDataError(f"the OME-XML declares {count} planes, but the file has {len(tiff.pages)} pages")
