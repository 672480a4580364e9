"""Akoya (PerkinElmer) QPTIFF: each page's description is XML that names its role."""

import re
from typing import Any

from subband._containers.tile_map import TileMap

from .metadata import BARCODE, OBJECTIVE_POWER, Properties, make_number_properties
from .safe_xml import parse_optional_xml
from .tiff_slide import DESCRIPTION, TiffSlide, get_pages

_IMAGE_TYPE = re.compile(r"<ImageType>(Thumbnail|Overview|Label)<")
_IMAGE_NAMES = {"Thumbnail": "thumbnail", "Overview": "macro", "Label": "label"}
_OBJECTIVE_NAME = re.compile(r"(\d+(?:\.\d+)?)\s*x", re.IGNORECASE)


class QptiffSlide(TiffSlide):
    has_slide_series = False

    @staticmethod
    def matches(tiff: Any) -> bool:
        return bool(tiff.is_qpi)

    def inspect(self, tiff: Any, page: Any, tile_map: TileMap) -> None:
        for other in get_pages(tiff):
            if match := _IMAGE_TYPE.search(other.description):
                self.add_page_image(_IMAGE_NAMES[match[1]], other)

    def read_properties(self) -> Properties:
        root = parse_optional_xml(self.tags.get(DESCRIPTION, ""))
        properties = {f"qptiff.{field.tag}": field.text for field in root if len(field) == 0 and field.text}
        if "qptiff.Barcode" in properties:
            properties[BARCODE] = properties["qptiff.Barcode"]
        # `Objective` is a name such as "20x", and serves only if the scan profile has no `Magnification`.
        objective = _OBJECTIVE_NAME.match(root.findtext("Objective", "")[:32])
        power = root.findtext(".//Magnification") or (objective and objective[1])
        return super().read_properties() | properties | make_number_properties({OBJECTIVE_POWER: power})
