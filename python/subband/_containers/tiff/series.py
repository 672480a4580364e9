"""Selects the pages of a TIFF file that form one image and its pyramid levels."""

import functools
import itertools
import json
import math
import re
import struct
from typing import Any, Literal, TypeAlias

import numpy as np

from subband._containers.libraries import import_optional_package
from subband._containers.pyramid import LevelGeometry, find_integer_downsample
from subband._errors import InvalidArgumentError, InvalidDataError, TruncatedError, UnsupportedError

# One level: a `TiffPage` or `TiffFrame` for each plane, or None where that is missing.
Pages: TypeAlias = list[Any]

APERIO_KINDS = ("svs", "mikroscan", "motic")
# In these kinds of series, tifffile finds only levels with a constant ratio of 2, 3 or 4.
_VENDOR_NEUTRAL_KINDS = ("generic", "shaped", "uniform", "geotiff")
_IMAGE_DESCRIPTION = 270
_X_RESOLUTION = 282
_SUB_IFDS = 330
_XML_PACKET = 700
# The bits of NewSubfileType that a level may have: reduced resolution, and one page of many.
_LEVEL_FLAGS = 3

_ASSOCIATED_IMAGE = re.compile(r"^(label|macro)\b", re.IGNORECASE | re.MULTILINE)
_IMAGEJ_IMAGE_COUNT = re.compile(r"ImageJ=.*?\nimages=(\d{1,9})\s", re.DOTALL)
_LEVEL_MAGNIFICATION = re.compile(r"level=\d+ mag=(\d+(?:\.\d*)?)")
_PHILIPS_SPACING = re.compile(
    r'ObjectType="PixelDataRepresentation"(?:(?!</DataObject>).){0,2000}?'
    r'Name="DICOM_PIXEL_SPACING"[^>]*>(?:"|&quot;|\s)*(\d*\.?\d+(?:[eE]-?\d+)?)',
    re.DOTALL,
)


def get_size(page: Any) -> tuple[int, int]:
    return page.keyframe.imagewidth, page.keyframe.imagelength


def get_xml_packet(page: Any) -> bytes:
    packet = page.tags.valueof(_XML_PACKET)
    return packet.encode() if isinstance(packet, str) else packet if isinstance(packet, bytes) else b""


def is_ventana(tiff: Any) -> bool:
    return b"<iScan" in get_xml_packet(tiff.pages.first)


def select_series(tiff: Any, index: int | None) -> Any:
    """Return the series at `index`. The default is the first, unless it is flagged as a reduction of a larger one."""
    if not (tiff.is_ome or tiff.is_shaped or tiff.is_imagej):
        tiff.pages.cache = True
        # tifffile compares only three pages with the first.
        tiff.is_uniform = tiff.is_uniform and len({page.aspage().hash for page in tiff.pages}) == 1
    if not tiff.series:
        raise InvalidDataError("the TIFF file has no image, or is truncated before its first")
    if not 0 <= (index or 0) < len(tiff.series):
        raise InvalidArgumentError(f"series is {index}, but the file has series 0 to {len(tiff.series) - 1}")
    series = tiff.series[index or 0]
    if index is None and series.keyframe.is_reduced:
        unreduced = (candidate for candidate in tiff.series if not candidate.keyframe.is_reduced)
        series = max((series, *unreduced), key=lambda candidate: candidate.keyframe.size)
    if tiff.is_ome and series.kind == "generic" and len(series.pages) > 1:
        raise UnsupportedError(
            "the OME-XML does not map the pages to channels: it is corrupt, or the image is in several files"
        )
    return series


def _may_be_level(page: Any, allows_strips: bool = False) -> bool:
    has_level_layout = page.is_tiled or allows_strips
    return bool(
        has_level_layout and page.subfiletype <= _LEVEL_FLAGS and not _ASSOCIATED_IMAGE.search(page.description)
    )


def _find_stack_pages(tiff: Any, base: Any, warnings: list[str]) -> Pages:
    """Return the frames of the stack that `base` belongs to, in file order.

    tifffile moves a page with another strip height, tile size or compression into a series of its own.
    """

    def get_format(page: Any) -> tuple[object, ...]:
        return page.shaped, page.dtype, page.subfiletype, bool(_ASSOCIATED_IMAGE.search(page.description))

    tiff.pages.useframes = False
    pages = [page for entry in tiff.pages if get_format(page := entry.aspage()) == get_format(base)]
    count = 1 + max(index for index, page in enumerate(pages) if page.compression == base.compression)
    if 1 < count < len(pages):
        warnings.append(f"{len(pages) - count} TIFF pages after the stack are omitted: their compression differs")
    return pages[:count]


def _find_aperio_levels(tiff: Any) -> list[Pages]:
    """Group the tiled pages by size. Each is a level or a focal plane, regardless of order and NewSubfileType."""
    levels: dict[tuple[int, int], Pages] = {}
    for index, page in enumerate(tiff.pages):
        if index == 0 or _may_be_level(page):
            levels.setdefault(get_size(page), []).append(page)
    return list(levels.values())


def _find_other_levels(tiff: Any, series: Any) -> list[Pages]:
    """Find the reductions of `series` that tifffile lists as series of their own."""
    base, levels = series.keyframe, []
    others = [level for other in tiff.series if other is not series for level in other.levels]
    # The width of the last unrelated image in file order: smaller pages that follow it are its own reductions.
    unrelated_width = 0
    for other in sorted(others, key=lambda other: other.keyframe.treeindex):
        page = other.keyframe
        is_flagged = page.is_reduced or page.is_subifd
        # If the base image is tiled, a page in strips is a thumbnail.
        allows_strips = is_flagged and not base.is_tiled and page.compression == base.compression
        if page.treeindex < base.treeindex or not _may_be_level(page, allows_strips):
            continue
        if not is_flagged and page.shaped == base.shaped:
            continue
        if is_flagged:
            is_level = page.imagewidth > unrelated_width or page.treeindex[0] == base.treeindex[0]
        else:
            factor = find_integer_downsample(get_size(base), get_size(page)) or 0
            is_level = factor > 1 and series.kind == "generic" and len(other.pages) == len(series.pages)
            is_level &= page.imagewidth > unrelated_width
            unrelated_width = unrelated_width if is_level else page.imagewidth
        if is_level and (page.dtype, page.samplesperpixel) == (base.dtype, base.samplesperpixel):
            # tifffile merges levels that are padded to the same size.
            levels += [[level_page] for level_page in other.pages] if len(series.pages) == 1 else [list(other.pages)]
    return levels


def _make_contiguous_frames(page: Any, count: int) -> Pages:
    """Return `page`, and virtual frames for the `count - 1` images whose samples follow its own."""
    make_frame = functools.partial(import_optional_package("tifffile", "tiff").TiffFrame, page.parent, keyframe=page)
    offsets = np.add.outer(np.arange(1, count) * page.nbytes, page.dataoffsets).tolist()
    return [page] + [
        make_frame(page.index + index, dataoffsets=tuple(frame_offsets), databytecounts=page.databytecounts)
        for index, frame_offsets in enumerate(offsets, 1)
    ]


def _has_regular_ifds(second: Any, third: Any, last: Any) -> bool:
    """Return whether each IFD before `last` differs from its predecessor as `third` does from `second`."""
    stride, file = third.offset - second.offset, second.parent.filehandle
    if stride <= 0 or last.offset != second.offset + (last.index - second.index) * stride:
        return False
    file.seek(second.offset)
    data = file.read(last.offset - second.offset)
    # Each field is constant or an offset that grows linearly, so the IFD read as one integer grows linearly too.
    byte_order: Literal["big", "little"] = "big" if second.parent.byteorder == ">" else "little"
    ifds = (int.from_bytes(data[start : start + stride], byte_order) for start in range(0, len(data), stride))
    return len({following - ifd for ifd, following in itertools.pairwise(ifds)}) == 1


def _is_contiguous_stack(series: Any) -> bool:
    """Return whether ImageJ or tifffile has written all samples as one block, and no IFD has been edited since."""
    first, count = series.keyframe, len(series)
    if count < 4 or series.kind not in ("imagej", "shaped") or first.subifds or first.is_subifd:
        return False
    if series.dataoffset is None or first.index + count > len(first.parent.pages):
        return False
    pages = {index: series[index].aspage() for index in (1, 2, count - 1)}
    return all(
        page.hash == first.hash
        and tuple(page.dataoffsets) == tuple(offset + index * first.nbytes for offset in first.dataoffsets)
        for index, page in pages.items()
    ) and _has_regular_ifds(*pages.values())


def _get_series_pages(series: Any) -> Pages:
    page, count = series.keyframe, len(series)
    if count == 1 and series.is_truncated and page.is_contiguous:
        # In STK and large ImageJ files, the other frames have no IFD.
        count, file_size = series.size // page.size, page.parent.filehandle.size
        if page.dataoffsets[0] + count * page.nbytes > file_size:
            raise TruncatedError(f"the TIFF file ends at byte {file_size}, before the last of its {count} frames")
        return _make_contiguous_frames(page, count)
    # Parsing an IFD takes as long as reading 0.5 MB of samples.
    return _make_contiguous_frames(page, count) if _is_contiguous_stack(series) else list(series.pages)


def find_levels(tiff: Any, series: Any, is_default_series: bool, warnings: list[str]) -> list[Pages]:
    """Return the full-resolution level, then the candidates for reduced levels in descending size."""
    is_stack = is_default_series and series.kind == "generic" and not (tiff.is_ome or series.keyframe.is_subifd)
    levels = [_find_stack_pages(tiff, series.keyframe, warnings) if is_stack else _get_series_pages(series)]
    levels += [list(level.pages) for level in series.levels[1:]]
    if series is tiff.series[0] and series.kind in APERIO_KINDS:
        levels = _find_aperio_levels(tiff)
    elif series is tiff.series[0] and is_ventana(tiff):
        pages = (page.aspage() for page in tiff.pages)
        levels = [[page] for page in pages if _LEVEL_MAGNIFICATION.match(page.description)] or levels
    elif series.kind in _VENDOR_NEUTRAL_KINDS:
        levels += _find_other_levels(tiff, series)
    return [levels[0], *sorted(levels[1:], key=lambda pages: -math.prod(get_size(pages[0])) if pages[0] else 0)]


def get_geometries(tiff: Any, pages: Pages) -> list[LevelGeometry]:
    """Return the geometry of each level. `pages` has one page of each."""
    keyframes = [page.keyframe for page in pages]
    philips_spacings = _PHILIPS_SPACING.findall(tiff.philips_metadata or "")
    magnifications = [
        float(match[1]) for keyframe in keyframes if (match := _LEVEL_MAGNIFICATION.match(keyframe.description))
    ]
    if len(philips_spacings) == len(pages):
        spacings = list(map(float, philips_spacings))
    elif len(magnifications) == len(pages) and all(magnifications):
        spacings = [1 / magnification for magnification in magnifications]
    else:
        resolutions = (keyframe.tags.valueof(_X_RESOLUTION) for keyframe in keyframes)
        spacings = [
            resolution[1] / resolution[0] if isinstance(resolution, tuple) and resolution[0] else 0
            for resolution in resolutions
        ]
    return [
        LevelGeometry(get_size(keyframe), (keyframe.tilewidth or 1, keyframe.tilelength or 1), spacing)
        for keyframe, spacing in zip(keyframes, spacings, strict=True)
    ]


def _get_declared_page_count(series: Any) -> int | None:
    if series.kind == "ome":
        return len(series.pages)
    if match := _IMAGEJ_IMAGE_COUNT.match(series.keyframe.description):
        # An RGB page in separate planes may count as three images.
        return int(match[1]) // int(series.keyframe.shaped[0])
    try:
        return int(math.prod(json.loads(series.keyframe.shaped_description)["shape"]) // series.keyframe.size)
    except (TypeError, ValueError, KeyError):
        return None


def _has_unreadable_structure_tag(tiff: Any, page: Any) -> bool:
    """Return whether tifffile dropped ImageDescription or SubIFDs because its value is past the end of the file.

    OME-XML is usually written last, so truncation removes it first.
    """
    file, layout = tiff.filehandle, tiff.tiff
    file.seek(page.offset)
    (tag_count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    entries = file.read(tag_count * layout.tagsize)
    codes = [code for (code,) in struct.iter_unpack(f"{tiff.byteorder}H{layout.tagsize - 2}x", entries)]
    return any(codes.count(code) > len(page.tags.getall(code, ())) for code in (_IMAGE_DESCRIPTION, _SUB_IFDS))


def is_chain_truncated(tiff: Any) -> bool:
    """Return whether the last readable page links to another. tifffile only logs an offset that it cannot follow."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    return bool(tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize))


def check_completeness(tiff: Any, series: Any, pages: Pages) -> list[str]:
    """Raise if the full-resolution `pages` may lack frames. Return warnings if only other pages may be missing."""
    file = tiff.filehandle
    is_truncated = is_chain_truncated(tiff) or _has_unreadable_structure_tag(tiff, series.keyframe)
    page_count = sum(page is not None for page in pages)
    declared_count = _get_declared_page_count(series)
    cause = f"the TIFF file is truncated or corrupt ({len(tiff.pages)} pages are readable)"
    if is_truncated and (page_count < declared_count if declared_count else page_count > 1):
        raise TruncatedError(f"{cause}: frames or channels of the image may be missing")
    for index, page in enumerate(pages):
        if page is None or page.parent is not tiff:
            raise UnsupportedError(f"page {index} of the TIFF series is missing, or in another file")
    warnings = [f"{cause}: levels or frames may be missing"] if is_truncated else []
    if page_count < (declared_count or 0):
        warnings.append(f"the TIFF description declares {declared_count} pages, but the image has {page_count}")
    if not all(0 < offset < file.size for page in pages for offset in page.subifds or ()):
        warnings.append("a SubIFD of the TIFF file is missing or truncated: levels may be missing")
    return warnings
