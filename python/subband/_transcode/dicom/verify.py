"""Comparing a converted DICOM file with its source. Both are parsed by pydicom, which the writer does not use."""

import io
import itertools
import struct
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from pydicom import uid
from pydicom.datadict import dictionary_has_tag, dictionary_VR, repeater_has_tag
from pydicom.encaps import parse_basic_offsets, parse_fragments
from pydicom.filereader import data_element_generator, read_preamble
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from subband._transcode.frames import make_mismatch_error

from .elements import Changes, NewValue, format_tag
from .source import PIXEL_DATA, inflate_data_set

_ITEM_TAG = b"\xfe\xff\x00\xe0"
_SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
_UNDEFINED_LENGTH = b"\xff" * 4
_ENCAPSULATED_PIXEL_DATA = b"\xe0\x7f\x10\x00OB\0\0" + _UNDEFINED_LENGTH
_MAX_BUFFERED_BYTES = 2 << 20


class _ParsedElement(NamedTuple):
    tag: int
    vr: str | None
    value: bytes
    has_undefined_length: bool
    encoded_size: int


class ParsedFile(NamedTuple):
    preamble: bytes | None
    file_meta: list[_ParsedElement]
    header: list[_ParsedElement]
    is_implicit: bool
    pixel_data_offset: int
    trailer: bytes


def _has_implicit_vr(file: BinaryIO) -> bool:
    offset = file.tell()
    code = file.read(6)[4:]
    file.seek(offset)
    return not (code.isalpha() and code.isupper())


def _parse_elements(
    file: BinaryIO, is_implicit: bool, should_stop: Callable[[int], bool] = lambda _: False
) -> Iterator[_ParsedElement]:
    header_vr = None

    def inspect_header(tag: BaseTag, vr: str | None, _length: int) -> bool:
        nonlocal header_vr
        header_vr = vr
        return should_stop(int(tag))

    start = file.tell()
    for element in data_element_generator(file, is_implicit, True, stop_when=inspect_header):
        end = file.tell()
        value: Any = element.value or b""
        # pydicom has replaced the value and perhaps the VR of an element whose length is undefined.
        length = getattr(element, "length", None)
        has_undefined_length = length in (None, 0xFFFFFFFF)
        if header_vr in EXPLICIT_VR_LENGTH_32:
            file.seek(start + 6)
            if any(file.read(2)):
                raise make_mismatch_error(f"the reserved bytes of {format_tag(element.tag)}")
            file.seek(end)
        if has_undefined_length:
            file.seek(start + (12 if header_vr in EXPLICIT_VR_LENGTH_32 else 8))
            value = file.read(end - file.tell()).removesuffix(_SEQUENCE_DELIMITER)
        elif len(value) != length:
            raise make_mismatch_error(f"the length of {format_tag(element.tag)}")
        yield _ParsedElement(int(element.tag), header_vr, value, has_undefined_length, end - start)
        start = end


def _parse_items(sequence: _ParsedElement) -> Iterator[list[_ParsedElement]]:
    file = io.BytesIO(sequence.value)
    while header := file.read(8):
        if not header.startswith(_ITEM_TAG):
            raise make_mismatch_error(f"the items of {format_tag(sequence.tag)}")
        length = int.from_bytes(header[4:], "little")
        item = file if header.endswith(_UNDEFINED_LENGTH) else io.BytesIO(file.read(length))
        elements = list(_parse_elements(item, sequence.vr is None or _has_implicit_vr(item)))
        if item is not file and sum(element.encoded_size for element in elements) != length:
            raise make_mismatch_error(f"the items of {format_tag(sequence.tag)}")
        yield elements


def parse_file(file: BinaryIO, max_inflated_bytes: int) -> ParsedFile:
    is_small = file.seek(0, io.SEEK_END) <= _MAX_BUFFERED_BYTES
    file.seek(0)
    # Each element takes several calls of `tell`, which is a system call for a file.
    file = io.BytesIO(file.read()) if is_small else file
    preamble = read_preamble(file, force=True)
    file_meta = list(_parse_elements(file, _has_implicit_vr(file), lambda tag: tag >> 16 != 2))
    if any(element.value.strip(b"\0 ") == uid.DeflatedExplicitVRLittleEndian.encode() for element in file_meta):
        file = inflate_data_set(file, max_inflated_bytes)
    is_implicit = _has_implicit_vr(file)
    header = list(_parse_elements(file, is_implicit, lambda tag: tag == PIXEL_DATA))
    pixel_data_offset = file.tell()
    next(data_element_generator(file, is_implicit, True, defer_size=0))
    return ParsedFile(preamble, file_meta, header, is_implicit, pixel_data_offset, file.read())


def find_frames(written: BinaryIO, parsed: ParsedFile, has_extended_table: bool) -> list[tuple[int, int]]:
    """Return the (offset, size) of each frame, after checking the items and the Basic Offset Table."""
    end = written.seek(0, io.SEEK_END) - len(parsed.trailer) - len(_SEQUENCE_DELIMITER)
    written.seek(parsed.pixel_data_offset)
    if written.read(len(_ENCAPSULATED_PIXEL_DATA)) != _ENCAPSULATED_PIXEL_DATA:
        raise make_mismatch_error("the header of Pixel Data")
    table = parse_basic_offsets(written)
    offsets = parse_fragments(written)[1]
    if table != ([] if has_extended_table else [offset - offsets[0] for offset in offsets]):
        raise make_mismatch_error("the Basic Offset Table")
    written.seek(offsets[-1] + 4)
    last_size = int.from_bytes(written.read(4), "little")
    written.seek(end)
    if offsets[-1] + 8 + last_size != end or written.read(8) != _SEQUENCE_DELIMITER:
        raise make_mismatch_error("the end of Pixel Data")
    return [(start + 8, stop - start - 8) for start, stop in itertools.pairwise([*offsets, end])]


def compare_files(source: ParsedFile, written: ParsedFile, meta_changes: Changes, header_changes: Changes) -> None:
    """Compare all but the value of Pixel Data."""
    if written.preamble != (source.preamble or bytes(128)):
        raise make_mismatch_error("the preamble")
    _compare_data_sets(source.file_meta, written.file_meta, meta_changes)
    _compare_data_sets(source.header, written.header, header_changes)
    source_trailer, written_trailer = io.BytesIO(source.trailer), io.BytesIO(written.trailer)
    source_elements, written_elements = [], []
    # Implicit elements have been given VRs. The bytes after them must be equal.
    parsers = _parse_elements(source_trailer, True), _parse_elements(written_trailer, False)
    while source_trailer.getbuffer()[source_trailer.tell() :] != written_trailer.getbuffer()[written_trailer.tell() :]:
        source_element, written_element = (next(parser, None) for parser in parsers)
        if not (source.is_implicit and source_element and written_element):
            raise make_mismatch_error("the bytes after Pixel Data")
        source_elements.append(source_element)
        written_elements.append(written_element)
    _compare_data_sets(source_elements, written_elements, {})


def _compare_data_sets(source: list[_ParsedElement], written: list[_ParsedElement], changes: Changes) -> None:
    source_kept, written_kept = ([e for e in elements if e.tag not in changes] for elements in (source, written))
    group_lengths = _find_valid_group_lengths(written)
    for original, element in itertools.zip_longest(source_kept, written_kept):
        if not original or not element or original.tag != element.tag:
            raise make_mismatch_error(f"the element {format_tag((original or element).tag)}")
        if original != element and element not in group_lengths:
            _compare_elements(original, element)
    for tag, change in changes.items():
        elements = [element for element in written if element.tag == tag]
        if bool(elements) != (change is not None):
            raise make_mismatch_error(f"the element {format_tag(tag)}")
        for element in elements:
            if isinstance(change, dict):
                _compare_sequences(next((e for e in source if e.tag == tag), None), element, change)
            elif NewValue(element.vr or "", element.value) != change and element not in group_lengths:
                raise make_mismatch_error(f"the element {format_tag(tag)}")


def _find_valid_group_lengths(elements: list[_ParsedElement]) -> set[_ParsedElement]:
    valid = set()
    for _, (first, *others) in itertools.groupby(elements, lambda element: element.tag >> 16):
        length = struct.pack("<I", sum(element.encoded_size for element in others))
        if first.tag & 0xFFFF == 0 and first.vr in ("UL", "UN") and first.value == length:
            valid.add(first)
    return valid


def _compare_elements(original: _ParsedElement, element: _ParsedElement) -> None:
    """Only an implicit element may be encoded differently."""
    is_equivalent = original.vr is None and original.has_undefined_length == element.has_undefined_length
    if is_equivalent and element.vr in ("UN", *_get_allowed_vrs(BaseTag(element.tag))):
        if element.vr == "SQ":
            return _compare_sequences(original, element, {})
        if original.value == element.value:
            return None
    raise make_mismatch_error(f"the element {format_tag(element.tag)}")


def _get_allowed_vrs(tag: BaseTag) -> list[str]:
    if tag.element == 0 or tag.is_private:
        return ["UL"] if tag.element == 0 else ["LO"] if tag.is_private_creator else []
    return dictionary_VR(tag).split(" or ") if dictionary_has_tag(tag) or repeater_has_tag(tag) else []


def _compare_sequences(original: _ParsedElement | None, element: _ParsedElement, changes: dict[int, Changes]) -> None:
    source_items, written_items = list(_parse_items(original)) if original else [], list(_parse_items(element))
    source_items += [[] for index in changes if index >= len(source_items)]
    if element.vr != "SQ" or len(source_items) != len(written_items):
        raise make_mismatch_error(f"the items of {format_tag(element.tag)}")
    for index, (source_item, written_item) in enumerate(zip(source_items, written_items, strict=True)):
        _compare_data_sets(source_item, written_item, changes.get(index, {}))
