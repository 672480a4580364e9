"""Extracts the tags that georeference a TIFF page. `_core` interprets them."""

import math
from typing import Any, TypeAlias

import numpy as np

# Maps a tag's code to its string as bytes, or to its numbers.
GeoTiffTags: TypeAlias = dict[int, bytes | list[Any]]

NODATA_TAG = 42113
# ModelPixelScale, ModelTiepoint, ModelTransformation, GeoKeyDirectory, GeoDoubleParams and RPCCoefficient.
_NUMERIC_TAGS = (33550, 33922, 34264, 34735, 34736, 50844)
_ASCII_TAGS = (34737, NODATA_TAG)


def read_geotiff_tags(page: Any) -> GeoTiffTags:
    """Return the GeoTIFF tags of tifffile's `TiffPage`."""
    tags: GeoTiffTags = {}
    for code in _NUMERIC_TAGS:
        if (value := page.tags.valueof(code)) is not None:
            tags[code] = np.ravel(value).tolist()
    # GeoKeys have byte offsets into the string, which tifffile's decoding and stripping would shift.
    file = page.parent.filehandle
    for code in _ASCII_TAGS:
        if (tag := page.tags.get(code)) is not None:
            file.seek(tag.valueoffset)
            tags[code] = file.read(tag.count)
    return tags


def parse_nodata(text: object) -> float | None:
    """`text` is the value of `NODATA_TAG`, or None."""
    try:
        # Some writers use their locale's decimal comma.
        return float(text.strip(b"\0 ").replace(b",", b".")) if isinstance(text, bytes) else None
    except ValueError:
        return None


def get_fill_value(nodata: float | None, dtype: np.dtype[Any]) -> float:
    """Return `nodata` as a sample of `dtype`, or 0 if it is not one."""
    if nodata is None:
        return 0
    if dtype.kind == "f":
        # The usual -3.4028235e38 is the lowest float32 only after rounding.
        limit = float(np.finfo(dtype).max)
        return min(max(nodata, -limit), limit) if math.isfinite(nodata) else nodata
    is_in_range = dtype.kind in "iu" and np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max
    return nodata if is_in_range and nodata.is_integer() else 0
