"""Zeiss CZI: the metadata segment is XML, and the associated images are attachments."""

import functools
import hashlib
import struct
from collections import Counter
from xml.etree.ElementTree import Element

from subband._containers.czi import reader as czi_reader
from subband._containers.libraries import translate_parser_errors
from subband._containers.sources import OpenedSource, open_as_file

from .metadata import (
    BARCODE,
    MPP_X,
    MPP_Y,
    OBJECTIVE_POWER,
    AssociatedImage,
    Container,
    Properties,
    SlideMetadata,
    make_number_properties,
    make_rectangle_properties,
    make_slide_levels,
)
from .safe_xml import MAX_PROPERTY_NAME_LENGTH, parse_optional_xml

_SECTIONS = ("AttachmentInfos", "DisplaySetting", "Information", "Scaling")
_ATTACHMENT_NAMES = {"Label": "label", "SlidePreview": "macro", "Thumbnail": "thumbnail"}
_SEGMENT_HEADER_BYTES = 32
# The fixed part of a metadata or attachment segment, which starts with the size of the data that follows it.
_FIXED_PART_BYTES = 256
# The two file GUIDs, and the positions of the metadata segment and of the attachment directory.
_FILE_HEADER = struct.Struct("<48x32s12xq4xq")
# The position of an attachment's segment, and its name.
_ATTACHMENT_ENTRY = struct.Struct("<12xq28x80s")


def _read_segment_data(opened: OpenedSource, position: int, item_bytes: int = 1) -> bytes:
    """Return the data of a segment whose fixed part starts with its item count. It is short if the file is."""
    with open_as_file(opened) as file, translate_parser_errors("CZI"):
        file.seek(min(position, 2**62) + _SEGMENT_HEADER_BYTES)
        return file.read(item_bytes * int.from_bytes(file.read(_FIXED_PART_BYTES)[:4], "little"))


def _add_properties(element: Element, path: str, properties: Properties) -> None:
    """Name each value by its path. A list's member is named by its identifier, and ambiguous paths are omitted."""
    if len(path) > MAX_PROPERTY_NAME_LENGTH:
        return
    properties |= {f"{path}.{name}": value for name, value in element.attrib.items() if value.strip()}
    if element.text and element.text.strip():
        properties[path] = element.text
    names = [
        child.get("Id", child.get("Name"))
        if element.tag == f"{child.tag}s" or (element.tag, child.tag) == ("Items", "Distance")
        else child.tag
        for child in element
    ]
    counts = Counter(names)
    for child, name in zip(element, names, strict=True):
        if name is not None and counts[name] == 1:
            _add_properties(child, f"{path}.{name}", properties)


def _compute_quickhash(opened: OpenedSource, guids: bytes, metadata_position: int) -> str:
    xml = _read_segment_data(opened, metadata_position).partition(b"\0")[0]
    return hashlib.sha256(guids + xml + b"\0").hexdigest()


class ZeissSlide(SlideMetadata):
    """`header` is the start of the file."""

    vendor = "zeiss"

    def __init__(self, opened: OpenedSource, header: bytes, scene_boxes: list[list[int]]) -> None:
        super().__init__()
        self._opened, self._scene_boxes = opened, scene_boxes
        guids, self._metadata_position, self._attachments_position = _FILE_HEADER.unpack(header)
        if self._metadata_position > 0:
            self.compute_quickhash = functools.partial(_compute_quickhash, opened, guids, self._metadata_position)

    def read_properties(self) -> Properties:
        position = self._metadata_position
        root = parse_optional_xml(_read_segment_data(self._opened, position) if position > 0 else b"")
        properties: Properties = {}
        for index, box in enumerate(self._scene_boxes):
            properties |= make_rectangle_properties(f"region[{index}].", *box)
        for name in _SECTIONS:
            if (section := root.find(f"Metadata/{name}")) is not None:
                _add_properties(section, f"zeiss.{name}", properties)
        meters = {
            key: properties.get(f"zeiss.Scaling.Items.{axis}.Value") for key, axis in ((MPP_X, "X"), (MPP_Y, "Y"))
        }
        objective = properties.get("zeiss.Information.Image.ObjectiveSettings.ObjectiveRef.Id")
        power = properties.get(f"zeiss.Information.Instrument.Objectives.{objective}.NominalMagnification")
        if barcode := root.findtext("Metadata/AttachmentInfos/AttachmentInfo/Label/Barcodes/Barcode/Content"):
            properties[BARCODE] = barcode
        return properties | make_number_properties(meters, 1e6) | make_number_properties({OBJECTIVE_POWER: power})

    def find_associated_images(self) -> dict[str, AssociatedImage]:
        entries = b""
        if self._attachments_position > 0:
            entries = _read_segment_data(self._opened, self._attachments_position, _ATTACHMENT_ENTRY.size)
        # The directory is usually last in the file, so it may be truncated.
        entries = entries[: len(entries) - len(entries) % _ATTACHMENT_ENTRY.size]
        positions = {
            _ATTACHMENT_NAMES.get(name.partition(b"\0")[0].decode("latin-1")): position
            for position, name in _ATTACHMENT_ENTRY.iter_unpack(entries)
        }
        # Each is a JPEG file, or a CZI file of its own.
        return {
            name: AssociatedImage(functools.partial(_read_segment_data, self._opened, position))
            for name, position in positions.items()
            if name
        }


def find_tiles(opened: OpenedSource, scene: int | None) -> Container:
    with open_as_file(opened) as file:
        tile_map, scene_boxes = czi_reader.find_tiles(file, scene)
        file.seek(0)
        slide = ZeissSlide(opened, file.read(_FILE_HEADER.size), scene_boxes)
    # Subblocks overlap and differ in size, so the levels have no tile size.
    slide.levels = [level._replace(tile_size=None) for level in make_slide_levels(tile_map.levels, True)]
    return slide.attach(tile_map, "L" if tile_map.planar else "RGB"), [opened]
