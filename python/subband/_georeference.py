"""The map coordinates of an `ImageFile`. `_core` interprets the GeoTIFF tags and the boxes of JPEG 2000."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from . import _core
from ._containers.libraries import translate_parser_errors
from ._containers.tiff.geotiff import NODATA_TAG, GeoTiffTags, parse_nodata
from ._errors import UnsupportedError
from ._items import Size

if TYPE_CHECKING:
    from ._image_file import ImageFile

Transform: TypeAlias = tuple[float, float, float, float, float, float]


@functools.lru_cache(maxsize=64)
def _resolve_user_defined_crs(geotiff: bytes) -> str | None:
    """Return the CRS of a GeoTIFF file whose keys are more than an EPSG code. That needs PROJ's database."""
    try:
        import rasterio
    except ImportError as error:
        raise UnsupportedError(
            "the CRS is user-defined, and converting it to WKT requires the package rasterio: "
            "pip install 'subband[scenes]'"
        ) from error
    with translate_parser_errors("GeoTIFF"), rasterio.MemoryFile(geotiff) as file, file.open(driver="GTiff") as dataset:
        crs = dataset.crs
    if not crs:
        return None
    code = crs.to_epsg(confidence_threshold=100)
    return f"EPSG:{code}" if code else str(crs.to_wkt())


class GeoreferenceMixin:
    """`crs`, `transform` and `nodata`. They are interpreted on access, so corrupt metadata does not fail `open`."""

    # It is None for a standalone image, whose boxes apply instead. The boxes of a container are those of one tile.
    _geotiff_tags: GeoTiffTags | None = None

    @property
    def crs(self) -> str | None:
        """The coordinate reference system, as "EPSG:32632" or as WKT. It is None if the file has none.

        Raises:
            InvalidDataError: The georeferencing is corrupt.
            UnsupportedError: The CRS is user-defined and rasterio is not installed, or it is defined in GML.
        """
        if (georeference := self._georeference) is None:
            return None
        if srs_name := georeference.get_unresolved_srs_name():
            raise UnsupportedError(f"GMLJP2's srsName {srs_name} is not an EPSG code, so the CRS is unknown")
        if not georeference.has_crs():
            return None
        code = georeference.find_epsg_code()
        return f"EPSG:{code}" if code else _resolve_user_defined_crs(georeference.make_crs_geotiff())

    @property
    def transform(self) -> Transform | None:
        """The affine transform (a, b, c, d, e, f), in rasterio's order. It is None if the file has none.

        The top left corner of a pixel is at x = a * column + b * row + c and y = d * column + e * row + f.

        Raises:
            InvalidDataError: The georeferencing is corrupt.
            UnsupportedError: The axis order of a CRS in GML is unknown.
        """
        return None if self._georeference is None else self._georeference.get_transform()

    @property
    def nodata(self) -> float | None:
        """The sample value that marks missing data (a TIFF's GDAL_NODATA), or None."""
        return self._nodata

    def get_transform(
        self, region: Sequence[int] | None = None, level: int = 0, *, size: Size = None
    ) -> Transform | None:
        """Return the transform of the result of `read(region, level, size=size)`, or None if `transform` is None.

        Raises:
            InvalidArgumentError: `region`, `level` or `size` is invalid.
            Error: As for `transform`.
        """
        grid = self._get_pixel_grid(region, level, size)
        return None if self._georeference is None else self._georeference.apply_grid(*grid).get_transform()

    @functools.cached_property
    def _georeference(self) -> "_core.Georeference | None":
        if self._geotiff_tags is not None:
            return _core.Georeference(self._geotiff_tags) if self._geotiff_tags else None
        file = cast("ImageFile", self)
        return _core.find_georeference([(box.id.bytes, box.data) for box in file.info.uuids], file.info.xml)

    @functools.cached_property
    def _nodata(self) -> float | None:
        return parse_nodata((self._geotiff_tags or {}).get(NODATA_TAG))

    def _get_geojp2_box(self, grid: Sequence[float]) -> bytes | None:
        """Return the GeoTIFF tags of a result with `grid` as from `_get_pixel_grid`, as a TIFF file of one pixel."""
        return None if self._georeference is None else self._georeference.apply_grid(*grid).make_geojp2_box()

    def _get_pixel_grid(self, region: Sequence[int] | None, level: int, size: Size) -> tuple[float, ...]:
        """Return the top left corner and the pixel size of a read's result, in full-resolution pixels."""
        file = cast("ImageFile", self)
        info = file.info

        def make_item(region: Sequence[int] | None, level: int) -> tuple[Any, ...]:
            return None, region, level, None, "auto", False, None, size, "nearest", False, False, None

        if self._geotiff_tags is None:
            return _core.get_decoded_grid(info, make_item(region, level))
        # An overview covers the whole extent, whatever the rounding of its size.
        x, y, width, height = _core.get_decoded_grid(
            info, make_item(file._get_native().locate(make_item(region, level)), 0)
        )
        level_height, level_width = file._level_sizes[level]
        scale_x, scale_y = info.width / level_width, info.height / level_height
        return x * scale_x, y * scale_y, width * scale_x, height * scale_y
