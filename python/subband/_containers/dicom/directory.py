"""Opens the files in a directory as the levels and the associated images of one DICOM slide."""

import functools
from collections.abc import Mapping, Sequence
from typing import cast

from subband import _core
from subband._containers.libraries import translate_parser_errors
from subband._containers.listing import get_parent, list_files
from subband._containers.sources import OpenedSource, is_path, read_signature
from subband._containers.vendors.dicom import DicomSlide
from subband._containers.vendors.metadata import AssociatedImage, Container
from subband._errors import Error, InvalidArgumentError, prefix_errors
from subband._storage.resolve import get_display_name

from . import slide as dicom_slide
from . import stacks
from .instances import Instance, NotAnImage, make_instances, read_instance
from .missing_files import find_missing_files
from .scanner import Scan

Limits = Mapping[str, int] | None

# Value 3 of Image Type for the images that are not levels, and their names in `associated_images`.
_ASSOCIATED_IMAGE_NAMES = {"LABEL": "label", "OVERVIEW": "macro", "THUMBNAIL": "thumbnail", "LOCALIZER": None}


def _get_flavor(scan: Scan, index: int) -> str:
    """Return value 3 of Image Type, such as VOLUME or LABEL, or "" if it is absent."""
    return "".join(scan.get_file_text(index, "TopLevelImageType").split("\\")[2:3]).strip()


def _select_levels(scan: Scan, results: Sequence[Instance | NotAnImage | Error]) -> list[Instance]:
    """Return the instances that are levels, without copies. Raise the error of any file that may be one."""
    candidates: dict[object, Instance] = {}
    for index, result in enumerate(results):
        if _get_flavor(scan, index) in _ASSOCIATED_IMAGE_NAMES or isinstance(result, NotAnImage):
            continue
        with prefix_errors(get_display_name(scan.sources[index].source)), translate_parser_errors("DICOM"):
            if isinstance(result, Error):
                raise result
            if result.is_tiled:
                identity = result.file.header, result.file.file_size
                candidates.setdefault(identity if result.get_text("SOPInstanceUID") else index, result)
            elif "ImagePositionPatient" in result.header:
                raise InvalidArgumentError("the file is a slice, not a slide: use subband.read_series on the directory")
    # A level may lack ImageType, but so may a segmentation of the slide, which has its own SeriesInstanceUID.
    instances = list(candidates.values())
    volumes = (instance for instance in instances if _get_flavor(scan, instance.index) == "VOLUME")
    volume_series = {instance.get_text("SeriesInstanceUID") for instance in volumes}
    return [each for each in instances if each.get_text("SeriesInstanceUID") in volume_series or not volume_series]


def _make_slide(scan: Scan, levels: list[Instance], warnings: list[str], limits: Limits) -> Container:
    with translate_parser_errors("DICOM"):
        tile_map = dicom_slide.find_tiles(levels)
    images = cast(DicomSlide, tile_map.slide).images
    for index, source in enumerate(scan.sources):
        name = _ASSOCIATED_IMAGE_NAMES.get(_get_flavor(scan, index))
        if name and scan.get_file_text(index, "SeriesInstanceUID") == levels[0].get_text("SeriesInstanceUID"):
            profile = scan.get_bytes(scan.get_file_value(index, "ICCProfile")) or None
            images.setdefault(name, AssociatedImage(functools.partial(stacks.find_tiles, source, limits), profile))
    warnings += [*tile_map.warnings, *dicom_slide.check_base_level(levels)]
    return tile_map._replace(warnings=tuple(warnings)), [instance.source for instance in levels]


def open_slide_directory(directory: OpenedSource, limits: Limits = None) -> Container:
    """Return the tile index of the DICOM slide in `directory`, and the files of its levels."""
    files = list_files(directory)
    scan = Scan([opened for _, opened in files], dicom_slide.KEYWORDS, limits=limits, keeps_header=True)
    results, warnings = find_missing_files(files, make_instances(scan))
    if not (levels := _select_levels(scan, results)):
        name = get_display_name(directory.source)
        raise InvalidArgumentError(f"the directory {name} contains no level of a DICOM slide")
    return _make_slide(scan, levels, warnings, limits)


def find_tiles_with_siblings(opened: OpenedSource) -> Container | None:
    """Return the slide that a local DICOM file belongs to, or None if it is another kind of source.

    As in OpenSlide, the slide consists of the files in the same directory that have the same SeriesInstanceUID.
    """
    if not is_path(opened.source) or not _core.is_dicom(read_signature(opened)):
        return None
    if not (instance := read_instance(opened)).is_tiled or not (uid := instance.get_text("SeriesInstanceUID")):
        return None
    siblings = [sibling for _, sibling in list_files(get_parent(opened))]
    headers = Scan(siblings, finds_frames=False)
    members = [each for index, each in enumerate(siblings) if headers.get_file_text(index, "SeriesInstanceUID") == uid]
    scan = Scan(members, dicom_slide.KEYWORDS, keeps_header=True)
    levels = _select_levels(scan, make_instances(scan))
    return _make_slide(scan, levels, [], None) if levels else None
