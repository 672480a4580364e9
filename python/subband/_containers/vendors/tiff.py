"""Identifies the dialect of a TIFF file, and returns its tile index with the slide's metadata."""

from typing import Any

from subband._containers.sources import OpenedSource
from subband._containers.tiff import reader as tiff_reader
from subband._containers.tiff.series import select_series
from subband._errors import UnsupportedError

from .aperio import AperioLikeSlide, AperioSlide
from .aperio_arrays import open_large_aperio_tiff
from .external import open_with_openslide
from .hamamatsu import NdpiSlide
from .leica import LeicaSlide
from .metadata import Container
from .ome import OmeSlide
from .philips import PhilipsSlide
from .qptiff import QptiffSlide
from .tiff_slide import TiffSlide, open_tiff
from .ventana import VentanaSlide, has_stitching_data

# OME-TIFF comes first, because Bio-Formats may retain the tags of the file that it converted.
_DIALECTS = (OmeSlide, NdpiSlide, AperioSlide, AperioLikeSlide, LeicaSlide, PhilipsSlide, VentanaSlide, QptiffSlide)
# ModelPixelScale, ModelTiepoint, ModelTransformation, GeoKeyDirectory and RPCCoefficient.
_GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 50844)


def find_overlapping_format(tiff: Any) -> str | None:
    """Return the name of the format if its tiles overlap, so that only OpenSlide can position them."""
    page = tiff.pages.first
    if page.software.startswith("MedScan") and page.description and page.is_tiled:
        return "Trestle"
    return "Ventana BIF" if has_stitching_data(tiff) else None


def find_dialect(tiff: Any, series: int | None) -> type[TiffSlide] | None:
    """Return None if `series` is not a slide."""
    if dialect := next((dialect for dialect in _DIALECTS if dialect.matches(tiff)), None):
        return dialect if dialect.has_slide_series or not series else None
    page = select_series(tiff, series).keyframe
    is_georeferenced = any(code in page.tags or code in tiff.pages.first.tags for code in _GEOTIFF_TAGS)
    return TiffSlide if page.is_tiled and not is_georeferenced else None


def find_tiles(opened: OpenedSource, series: int | None) -> Container:
    """Return the tile index of the pyramid at index `series` of `TiffFile.series`, or with None of the default one."""
    with open_tiff(opened, open_large_aperio_tiff) as tiff:
        if not tiff.pages:
            return tiff_reader.make_tile_map(tiff, series), [opened]
        if not (tiff.is_bigtiff or tiff.tiff.offsetsize == 8) and tiff.filehandle.size > 2**32:
            raise UnsupportedError("a classic TIFF file larger than 4 GiB is not supported, unless it is NDPI")
        format_name = find_overlapping_format(tiff)
        if format_name and series:
            page = select_series(tiff, series).keyframe
            if format_name == "Trestle" or page.description.startswith("level="):
                raise UnsupportedError(f"series {series} is a {format_name} level, whose tiles overlap: omit series")
        if series or format_name is None:
            dialect = find_dialect(tiff, series)
            tile_map = dialect(opened).read(tiff, series) if dialect else tiff_reader.make_tile_map(tiff, series)
            return tile_map, [opened]
    return open_with_openslide(opened.source, format_name)
