"""Ventana's plain TIFF export. BIF files, whose tiles overlap, have the same structure and go to OpenSlide."""

from typing import Any

from subband._containers.tiff.series import get_xml_packet, is_ventana
from subband._containers.tile_map import TileMap

from .metadata import MPP_X, MPP_Y, OBJECTIVE_POWER, Properties, make_number_properties, make_slide_levels
from .safe_xml import parse_optional_xml
from .tiff_slide import TiffSlide, get_pages

_IMAGE_NAMES = {"Label Image": "macro", "Label_Image": "macro", "Thumbnail": "thumbnail"}


def has_stitching_data(tiff: Any) -> bool:
    return is_ventana(tiff) and any(b"<EncodeInfo" in get_xml_packet(page) for page in get_pages(tiff))


class VentanaSlide(TiffSlide):
    vendor = "ventana"
    has_slide_series = False
    matches = staticmethod(is_ventana)

    def make_tile_map(self, tiff: Any, series: int | None) -> tuple[TileMap, Any]:
        tile_map, first_page = super().make_tile_map(tiff, series)
        return tile_map, next((page for page in get_pages(tiff) if page.description.startswith("level=")), first_page)

    def inspect(self, tiff: Any, page: Any, tile_map: TileMap) -> None:
        self._xml = get_xml_packet(tiff.pages.first)
        self.levels = make_slide_levels(tile_map.levels, has_exact_downsamples=True)
        for other in get_pages(tiff):
            if other.description in _IMAGE_NAMES:
                self.add_page_image(_IMAGE_NAMES[other.description], other)

    def read_properties(self) -> Properties:
        scan = next(parse_optional_xml(self._xml).iter("iScan"), None)
        fields = {} if scan is None else scan.attrib
        resolution = fields.get("ScanRes")
        numbers = {MPP_X: resolution, MPP_Y: resolution, OBJECTIVE_POWER: fields.get("Magnification")}
        vendor_properties = {f"ventana.{key}": value for key, value in fields.items() if value}
        return self.get_tag_properties() | vendor_properties | make_number_properties(numbers)
