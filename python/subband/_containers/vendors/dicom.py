"""The metadata of a DICOM slide. Its label, overview and thumbnail are instances of the same series."""

import functools
import hashlib
import math
from typing import Any

from subband._containers.dicom.instances import parse_header
from subband._containers.tile_map import TileMap

from .metadata import (
    BARCODE,
    MPP_X,
    MPP_Y,
    OBJECTIVE_POWER,
    AssociatedImage,
    Properties,
    SlideMetadata,
    format_number,
    make_number_properties,
)

_MAX_SEQUENCE_DEPTH = 32
_NUMERIC_VRS = ("AT", "FD", "FL", "SL", "SS", "SV", "UL", "US", "UV")


def _format_values(element: Any) -> list[str]:
    """As in OpenSlide, a tag is two numbers, an empty text is one value, and binary data has none."""
    values = list(element.value) if element.VM > 1 else [element.value] * element.VM
    if element.VR == "AT":
        return [str(number) for tag in values for number in (tag.group, tag.element)]
    if element.VR in ("FD", "FL"):
        return list(map(format_number, values))
    if element.VR.startswith(("O", "UN")) or isinstance(element.value, bytes):
        return []
    return list(map(str, values)) or ([] if element.VR in _NUMERIC_VRS else [""])


def _add_properties(dataset: Any, prefix: str, properties: Properties, depth: int = 0) -> None:
    """Name each text or number of `dataset` by its path of keywords. Private and corrupt elements are omitted."""
    for tag in list(dataset.keys()):
        try:
            if tag.is_private or tag.element == 0 or not (element := dataset[tag]).keyword:
                continue
            values = [] if element.VR == "SQ" else _format_values(element)
        except Exception:  # pydicom raises many types, and the pixels do not depend on this element.
            continue
        name = f"{prefix}.{element.keyword}"
        properties |= {f"{name}[{index}]" if len(values) > 1 else name: text for index, text in enumerate(values)}
        for index, item in enumerate(element.value if element.VR == "SQ" and depth < _MAX_SEQUENCE_DEPTH else ()):
            _add_properties(item, f"{name}[{index}]", properties, depth + 1)


def _compute_quickhash(series_uid: str) -> str:
    return hashlib.sha256(series_uid.encode() + b"\0").hexdigest()


class DicomSlide(SlideMetadata):
    """`header` is the start of the largest level's file, and `pixel_spacing` its (x, y) in millimeters or NaN."""

    vendor = "dicom"

    def __init__(self, header: bytes, series_uid: str, pixel_spacing: list[float]) -> None:
        super().__init__()
        self._header, self._pixel_spacing = header, pixel_spacing
        self.images: dict[str, AssociatedImage] = {}
        self.compute_quickhash = functools.partial(_compute_quickhash, series_uid)

    def read(self, tile_map: TileMap, photometric_interpretation: str) -> TileMap:
        """Return `tile_map` with this metadata."""
        if photometric_interpretation.startswith(("RGB", "YBR")):
            return self.attach(tile_map, "RGB")
        return self.attach(tile_map, "L" if photometric_interpretation == "MONOCHROME2" else None)

    def get_mpp(self) -> tuple[float, float] | None:
        """This avoids `properties`, which converts the whole header."""
        x, y = (1000 * spacing for spacing in self._pixel_spacing)
        return (x, y) if 0 < x < math.inf and 0 < y < math.inf else None

    def read_properties(self) -> Properties:
        header, properties = parse_header(self._header), Properties()
        for dataset in header.file_meta, header:
            _add_properties(dataset, "dicom", properties)
        if (barcode := properties.get("dicom.BarcodeValue")) is not None:
            properties[BARCODE] = barcode
        x, y = self.get_mpp() or (None, None)
        power = properties.get("dicom.OpticalPathSequence[0].ObjectiveLensPower")
        return properties | make_number_properties({MPP_X: x, MPP_Y: y, OBJECTIVE_POWER: power})

    def find_associated_images(self) -> dict[str, AssociatedImage]:
        return self.images
