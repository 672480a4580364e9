"""Philips TIFF: the first page's description is XML with DICOM attributes, and may embed the label and the macro."""

import functools
import re
from typing import Any
from xml.etree.ElementTree import Element

from subband._containers.tile_map import TileMap

from .metadata import (
    BARCODE,
    MPP_X,
    MPP_Y,
    OBJECTIVE_POWER,
    AssociatedImage,
    Properties,
    make_number_properties,
    make_slide_levels,
)
from .safe_xml import decode_base64, decode_base64_text, parse_optional_xml
from .tiff_slide import DESCRIPTION, TiffSlide, get_pages

_SCANNED_IMAGES = "PIM_DP_SCANNED_IMAGES"
_LEVEL_SEQUENCE = "PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"
_FIRST_LEVEL = re.compile(r"(?:^|-)levels=(\d{1,3})(?:[,-]|$)")
_MAX_OBJECTIVE_POWER = 200


def _find_image(root: Element, image_type: str) -> Element:
    images = root.iterfind(f"Attribute[@Name='{_SCANNED_IMAGES}']/Array/DataObject")
    matches = (image for image in images if image.findtext("Attribute[@Name='PIM_DP_IMAGE_TYPE']") == image_type)
    return next(matches, Element(""))


def _get_attributes(data_object: Element, prefix: str) -> Properties:
    """Return the attributes that are not arrays."""
    attributes = (attribute for attribute in data_object.iterfind("Attribute[@Name]") if len(attribute) == 0)
    return {f"{prefix}.{attribute.get('Name')}": attribute.text or "" for attribute in attributes}


class PhilipsSlide(TiffSlide):
    vendor = "philips"
    has_slide_series = False

    @staticmethod
    def matches(tiff: Any) -> bool:
        page = tiff.pages.first
        return page.software.startswith("Philips") and "DPUfsImport" in page.description

    def inspect(self, tiff: Any, page: Any, tile_map: TileMap) -> None:
        for other in get_pages(tiff):
            if not other.is_tiled and other.description.startswith(("Label", "Macro")):
                self.add_page_image(other.description[:5].lower(), other)
        # Every level is padded to whole tiles, and OpenSlide removes the padding of the reduced ones.
        self.levels = [
            level._replace(size=(int(page.imagewidth / level.downsample), int(page.imagelength / level.downsample)))
            for level in make_slide_levels(tile_map.levels, has_exact_downsamples=True)
        ]

    def read_properties(self) -> Properties:
        root = parse_optional_xml(self.tags.get(DESCRIPTION, ""))
        image = _find_image(root, "WSI")
        properties = _get_attributes(root, "philips") | _get_attributes(image, "philips")
        for index, level in enumerate(image.iterfind(f"Attribute[@Name='{_LEVEL_SEQUENCE}']/Array/DataObject")):
            properties |= _get_attributes(level, f"philips.{_LEVEL_SEQUENCE}[{index}]")
        # The spacing of rows comes first, in millimeters.
        spacings = properties.get("philips.DICOM_PIXEL_SPACING", "").replace('"', " ").split()
        if len(spacings) == 2:
            properties |= make_number_properties({MPP_X: spacings[1], MPP_Y: spacings[0]}, scale=1000)
        derivation = properties.get("philips.DICOM_DERIVATION_DESCRIPTION", "").partition("sourceFilename=")[0]
        # Some converters list the magnification of each level there, and others write unrelated large numbers.
        if (match := _FIRST_LEVEL.search(derivation)) and 0 < int(match[1]) <= _MAX_OBJECTIVE_POWER:
            properties[OBJECTIVE_POWER] = str(int(match[1]))
        if (barcode := properties.get("philips.PIM_DP_UFS_BARCODE")) is not None:
            properties[BARCODE] = decode_base64_text(barcode)
        return self.get_tag_properties(has_description=False) | properties

    def find_associated_images(self) -> dict[str, AssociatedImage]:
        root, images = parse_optional_xml(self.tags.get(DESCRIPTION, "")), {}
        for name, image_type in ("label", "LABELIMAGE"), ("macro", "MACROIMAGE"):
            text = _find_image(root, image_type).findtext("Attribute[@Name='PIM_DP_IMAGE_DATA']", "")
            if (stream := decode_base64(text)).startswith(b"\xff\xd8"):
                images[name] = AssociatedImage(functools.partial(bytes, stream))
        return images | self.page_images
