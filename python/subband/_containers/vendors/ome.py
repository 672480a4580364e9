"""OME-TIFF: the OME-XML has the pixel size and the objective of each series."""

from typing import Any
from xml.etree.ElementTree import Element

from subband._containers.tiff.series import select_series
from subband._containers.tile_map import TileMap

from .metadata import MPP_X, MPP_Y, OBJECTIVE_POWER, Properties, make_number_properties, parse_positive_number
from .safe_xml import parse_optional_xml
from .tiff_slide import TiffSlide

# The units of OME's `UnitsLength` that scanners use. The default is the micrometer.
_MICROMETERS_PER_UNIT = {"m": 1e6, "cm": 1e4, "mm": 1e3, "µm": 1, "μm": 1, "um": 1, "nm": 1e-3, "Å": 1e-4, "in": 25400}
# The names that Bio-Formats gives to these series.
_IMAGE_NAMES = {"label": "label", "macro": "macro", "overview": "macro", "thumbnail": "thumbnail"}


def _get_objective_power(root: Element, image: Element) -> str | None:
    settings, objectives = image.find("ObjectiveSettings"), root.findall("Instrument/Objective")
    if settings is not None:
        objectives = [objective for objective in objectives if objective.get("ID") == settings.get("ID")]
    return objectives[0].get("NominalMagnification") if len(objectives) == 1 else None


class OmeSlide(TiffSlide):
    @staticmethod
    def matches(tiff: Any) -> bool:
        return bool(tiff.is_ome)

    def make_tile_map(self, tiff: Any, series: int | None) -> tuple[TileMap, Any]:
        result, selected = super().make_tile_map(tiff, series), select_series(tiff, series)
        self._image_index = next(index for index, other in enumerate(tiff.series) if other is selected)
        self._image_count, self._xml = len(tiff.series), tiff.pages.first.description
        for other in tiff.series:
            name = _IMAGE_NAMES.get(other.name.lower().removesuffix(" image"))
            if name and other is not selected and len(other.pages) == 1 and other.keyframe.parent is tiff:
                self.add_page_image(name, other.keyframe)
        return result

    def read_properties(self) -> Properties:
        properties, root = super().read_properties(), parse_optional_xml(self._xml)
        images = root.findall("Image")
        # tifffile omits an image whose pixels are in other files, and the indices then differ.
        if len(images) != self._image_count or (pixels := images[self._image_index].find("Pixels")) is None:
            return properties
        for key, axis in (MPP_X, "X"), (MPP_Y, "Y"):
            size = parse_positive_number(pixels.get(f"PhysicalSize{axis}"))
            if size and (scale := _MICROMETERS_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"))):
                properties |= make_number_properties({key: size}, scale)
        power = _get_objective_power(root, images[self._image_index])
        return properties | make_number_properties({OBJECTIVE_POWER: power})
