"""Aperio SVS: the first page's description has the metadata, and the pages in strips are associated images."""

import re
from typing import Any

from subband._containers.tiff.series import APERIO_KINDS
from subband._containers.tile_map import TileMap

from .metadata import MPP_X, MPP_Y, OBJECTIVE_POWER, Properties, make_number_properties
from .tiff_slide import DESCRIPTION, TiffSlide, get_pages

_IMAGE_NAME = re.compile(r"^(label|macro)\b", re.MULTILINE)
_SUBFILE_TYPE_NAMES = {1: "label", 9: "macro"}


def parse_description(description: str) -> Properties:
    fields = (field.partition("=") for field in description.split("|")[1:])
    return {key.strip(): value.strip() for key, separator, value in fields if separator}


class AperioSlide(TiffSlide):
    vendor = "aperio"
    has_slide_series = False

    @staticmethod
    def matches(tiff: Any) -> bool:
        page = tiff.pages.first
        return bool(page.is_tiled and page.description.startswith("Aperio"))

    def inspect(self, tiff: Any, page: Any, tile_map: TileMap) -> None:
        profile_name = parse_description(page.description).get("ICC Profile")
        for other in get_pages(tiff)[1:]:
            if match := _IMAGE_NAME.search(other.description):
                self.add_page_image(match[1], other)
            elif other.index == 1 and not other.is_tiled:
                has_profile = profile_name and parse_description(other.description).get("ICC Profile") == profile_name
                self.add_page_image("thumbnail", other, tile_map.icc if has_profile else None)
            elif other.subfiletype in _SUBFILE_TYPE_NAMES and not other.is_tiled:
                self.add_page_image(_SUBFILE_TYPE_NAMES[other.subfiletype], other)

    def read_properties(self) -> Properties:
        fields = parse_description(self.tags.get(DESCRIPTION, ""))
        numbers = {MPP_X: fields.get("MPP"), MPP_Y: fields.get("MPP"), OBJECTIVE_POWER: fields.get("AppMag")}
        vendor_properties = {f"aperio.{key}": value for key, value in fields.items()}
        return self.get_tag_properties() | vendor_properties | make_number_properties(numbers)


class AperioLikeSlide(AperioSlide):
    """Motic and Mikroscan write Aperio's structure under their own names. OpenSlide opens it as generic TIFF."""

    vendor = "generic-tiff"

    @staticmethod
    def matches(tiff: Any) -> bool:
        return bool(tiff.pages.first.is_tiled and any(getattr(tiff, f"is_{kind}", False) for kind in APERIO_KINDS))

    def read_properties(self) -> Properties:
        return self.get_resolution_properties() | super().read_properties()
