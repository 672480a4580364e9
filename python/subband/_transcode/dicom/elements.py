"""DICOM data elements as bytes (PS3.5 7). No value is decoded to be written, so each keeps its bytes and position."""

import functools
import io
import itertools
import struct
from collections.abc import Container, Iterable, Iterator
from typing import BinaryIO, NamedTuple, TypeAlias

from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from subband._errors import InvalidDataError, TruncatedError
from subband._transcode.recoder import NotConvertibleError

ITEM, ITEM_END, SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
UNDEFINED_LENGTH = 0xFFFFFFFF

_MAX_SEQUENCE_DEPTH = 64
_MAX_SHORT_LENGTH = 0xFFFF
_LONG_VRS = frozenset(vr.value for vr in EXPLICIT_VR_LENGTH_32)
_VALUE_SIZES = {
    **dict.fromkeys(("OW", "SS", "US"), 2),
    **dict.fromkeys(("AT", "FL", "OF", "OL", "SL", "UL"), 4),
    **dict.fromkeys(("FD", "OD", "OV", "SV", "UV"), 8),
}


class Element(NamedTuple):
    tag: int
    vr: str | None
    """None if the VR is implicit."""
    value: bytes
    """The value's bytes, without any Sequence Delimitation Item."""
    has_undefined_length: bool = False


class NewValue(NamedTuple):
    vr: str
    value: bytes


# By tag: a value, None to remove the element, or the changes to a sequence by item index. Absent items are appended.
Changes: TypeAlias = dict[int, "NewValue | dict[int, Changes] | None"]


def format_tag(tag: int) -> str:
    return f"({tag >> 16:04X},{tag & 0xFFFF:04X})"


def _is_vr(code: bytes) -> bool:
    return len(code) == 2 and code.isalpha() and code.isupper()


class ElementReader:
    """Reads little-endian elements from the position of `file`."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        offset = file.tell()
        self.file_size = file.seek(0, io.SEEK_END)
        file.seek(offset)

    def peek_bytes(self, size: int) -> bytes:
        data = self.file.read(size)
        self.file.seek(-len(data), io.SEEK_CUR)
        return data

    def has_implicit_vr(self) -> bool:
        """Test the next element, because some writers contradict the transfer syntax."""
        return not _is_vr(self.peek_bytes(6)[4:])

    def read_bytes(self, size: int) -> bytes:
        # `tell` is a system call, so a small read is checked afterwards.
        data = self.file.read(size if size <= _MAX_SHORT_LENGTH else self._check_size(size))
        if len(data) < size:
            raise self._make_truncation_error(self.file.tell() - len(data), size)
        return data

    def skip_bytes(self, size: int) -> None:
        self.file.seek(self._check_size(size), io.SEEK_CUR)

    def _check_size(self, size: int) -> int:
        if (offset := self.file.tell()) + size > self.file_size:
            raise self._make_truncation_error(offset, size)
        return size

    def _make_truncation_error(self, offset: int, size: int) -> TruncatedError:
        return TruncatedError(
            f"the file ends at byte {self.file_size}, within {size} bytes of DICOM data at byte {offset}"
        )

    def read_header(self, is_implicit: bool) -> tuple[int, str | None, int]:
        """Return the tag, the VR and the value length."""
        header = self.read_bytes(8)
        group, number, length = struct.unpack("<HHI", header)
        if is_implicit or group == ITEM >> 16 or not _is_vr(header[4:6]):
            return group << 16 | number, None, length
        vr = header[4:6].decode()
        length = int.from_bytes(self.read_bytes(4), "little") if vr in _LONG_VRS else length >> 16
        return group << 16 | number, vr, length

    def read_element(self, is_implicit: bool) -> Element:
        tag, vr, length = self.read_header(is_implicit)
        if tag >= ITEM:
            raise InvalidDataError(
                f"the DICOM tag {format_tag(tag)} at byte {self.file.tell() - 8} is outside any sequence"
            )
        if length != UNDEFINED_LENGTH:
            return Element(tag, vr, self.read_bytes(length))
        start = self.file.tell()
        self._skip_sequence(vr is None, depth=0)
        size = self.file.tell() - start
        self.file.seek(start)
        return Element(tag, vr, self.read_bytes(size)[:-8], True)

    def read_elements(self, is_implicit: bool, stop_tags: Container[int] = ()) -> Iterator[Element]:
        """Stop before one of `stop_tags`, or where no element header fits."""
        while len(header := self.peek_bytes(8)) == 8:
            group, number = struct.unpack_from("<HH", header)
            if group << 16 | number in stop_tags:
                return
            yield self.read_element(is_implicit)

    def read_item_length(self) -> int | None:
        """Return None at the Sequence Delimitation Item."""
        tag, _, length = self.read_header(True)
        if tag not in (ITEM, SEQUENCE_END):
            offset = self.file.tell() - 8
            raise InvalidDataError(f"expected a DICOM item at byte {offset}, but found the tag {format_tag(tag)}")
        return length if tag == ITEM else None

    def _skip_sequence(self, is_implicit: bool, depth: int) -> None:
        _check_depth(depth)
        while (item_length := self.read_item_length()) is not None:
            if item_length != UNDEFINED_LENGTH:
                self.skip_bytes(item_length)
                continue
            is_item_implicit = is_implicit or self.has_implicit_vr()
            while (header := self.read_header(is_item_implicit))[0] != ITEM_END:
                if header[2] == UNDEFINED_LENGTH:
                    self._skip_sequence(header[1] is None, depth + 1)
                else:
                    self.skip_bytes(header[2])


def _check_depth(depth: int) -> None:
    if depth > _MAX_SEQUENCE_DEPTH:
        raise NotConvertibleError(f"its sequences are nested more than {_MAX_SEQUENCE_DEPTH} levels deep")


def parse_items(sequence: Element) -> list[list[Element]]:
    """Raise InvalidDataError or TruncatedError unless the items account for the entire value."""
    reader, items = ElementReader(io.BytesIO(sequence.value)), []
    while reader.peek_bytes(1):
        if (length := reader.read_item_length()) is None:
            raise InvalidDataError(f"the DICOM sequence {format_tag(sequence.tag)} has a length and a delimiter")
        is_delimited = length == UNDEFINED_LENGTH
        item_reader = reader if is_delimited else ElementReader(io.BytesIO(reader.read_bytes(length)))
        is_implicit = sequence.vr is None or item_reader.has_implicit_vr()
        items.append(list(item_reader.read_elements(is_implicit, (ITEM_END,))))
        if is_delimited:
            reader.skip_bytes(8)
        elif item_reader.peek_bytes(1):
            raise InvalidDataError(f"an item of the DICOM sequence {format_tag(sequence.tag)} has surplus bytes")
    return items


@functools.lru_cache(maxsize=4096)
def get_standard_vr(tag: int) -> str:
    """Return the VR of PS3.6, or UN. A private dictionary is only a guess, so none is used."""
    if tag & 0xFFFF == 0:
        return "UL"
    if tag >> 16 & 1:
        return "LO" if 0x10 <= tag & 0xFFFF <= 0xFF else "UN"
    try:
        return dictionary_VR(tag)
    except KeyError:
        return "UN"


class DataSet:
    """Looks up elements by keyword. A tag that readers may resolve differently makes the file not convertible."""

    def __init__(self, elements: list[Element], trailer_tags: Iterable[int] = ()) -> None:
        self.elements = elements
        self._by_tag = {element.tag: element for element in elements}
        self._ambiguous_tags = {element.tag for element in elements if element != self._by_tag[element.tag]}
        self._ambiguous_tags.update(trailer_tags)

    def __contains__(self, key: int | str) -> bool:
        return self.find_element(key) is not None

    def find_element(self, key: int | str) -> Element | None:
        tag = keyword_dict[key] if isinstance(key, str) else key
        if tag in self._ambiguous_tags:
            raise NotConvertibleError(
                f"its element {format_tag(tag)} is repeated with another value, or follows Pixel Data"
            )
        return self._by_tag.get(tag)

    def get_bytes(self, key: int | str) -> bytes:
        return element.value if (element := self.find_element(key)) else b""

    def get_text(self, key: int | str) -> str:
        return self.get_bytes(key).decode("latin-1").strip("\0 ")

    def get_integer(self, keyword: str, is_signed: bool = False) -> int | None:
        """Return the first value of a US or SS element."""
        value = self.get_bytes(keyword)
        return int.from_bytes(value[:2], "little", signed=is_signed) if value else None

    def get_items(self, key: int | str) -> list["DataSet"]:
        element = self.find_element(key)
        if element is None:
            return []
        try:
            return [DataSet(item) for item in parse_items(element)]
        except (InvalidDataError, TruncatedError) as error:
            raise NotConvertibleError(f"its element {format_tag(element.tag)} is not a valid sequence") from error


def encode_header(tag: int, vr: str | None, length: int) -> bytes:
    if vr is None:
        return struct.pack("<HHI", tag >> 16, tag & 0xFFFF, length)
    return struct.pack("<HH2s2xI" if vr in _LONG_VRS else "<HH2sH", tag >> 16, tag & 0xFFFF, vr.encode(), length)


def encode_elements(elements: Iterable[Element]) -> bytes:
    parts: list[bytes] = []
    for tag, vr, value, has_undefined_length in elements:
        if has_undefined_length:
            parts += encode_header(tag, vr, UNDEFINED_LENGTH), value, encode_header(SEQUENCE_END, None, 0)
        else:
            parts += encode_header(tag, vr, len(value)), value
    return b"".join(parts)


def _make_sequence(original: Element, items: Iterable[list[Element]]) -> Element:
    value = b"".join(encode_header(ITEM, None, len(item)) + item for item in map(encode_elements, items))
    return original._replace(vr="SQ", value=value)


def _update_group_lengths(elements: list[Element], groups: Container[int]) -> list[Element]:
    updated: list[Element] = []
    for group, members in itertools.groupby(elements, lambda element: element.tag >> 16):
        first, *others = members
        if group in groups and first.tag & 0xFFFF == 0 and len(first.value) == 4:
            first = first._replace(value=struct.pack("<I", len(encode_elements(others))))
        updated += first, *others
    return updated


def make_explicit(elements: list[Element], is_signed: bool, depth: int = 0) -> list[Element]:
    """Give each implicit element its standard VR, or UN if its value does not fit that VR (PS3.5 6.2.2)."""
    _check_depth(depth)
    if not (groups := {element.tag >> 16 for element in elements if element.vr is None}):
        return elements
    for element in elements:
        if element.tag == keyword_dict["PixelRepresentation"]:
            is_signed = element.value.startswith(b"\1")
    explicit = [element if element.vr else _add_vr(element, is_signed, depth) for element in elements]
    return _update_group_lengths(explicit, groups)


def _add_vr(element: Element, is_signed: bool, depth: int) -> Element:
    vr = get_standard_vr(element.tag)
    if vr == "SQ":
        try:
            items = parse_items(element)
        except (InvalidDataError, TruncatedError):
            return element._replace(vr="UN")
        return _make_sequence(element, (make_explicit(item, is_signed, depth + 1) for item in items))
    if " or " in vr:
        vr = "OW" if "OW" in vr else "SS" if is_signed else "US"
    size = len(element.value)
    fits_vr = size % _VALUE_SIZES.get(vr, 1) == 0 and (vr in _LONG_VRS or size < _MAX_SHORT_LENGTH)
    return element._replace(vr=vr if fits_vr and not element.has_undefined_length else "UN")


def apply_changes(elements: list[Element], changes: Changes, is_signed: bool) -> list[Element]:
    """Return explicit elements. A new one precedes the first that has a greater tag."""
    result, data_set = make_explicit(elements, is_signed), DataSet(elements)
    for tag, change in changes.items():
        original = data_set.find_element(tag)
        if change is None:
            result = [element for element in result if element.tag != tag]
            continue
        if isinstance(change, NewValue):
            changed = Element(tag, *change)
        else:
            items = parse_items(original) if original else []
            items += [[] for index in change if index >= len(items)]
            items = [apply_changes(item, change.get(index, {}), is_signed) for index, item in enumerate(items)]
            changed = _make_sequence(original or Element(tag, "SQ", b""), items)
        if original:
            result = [changed if element.tag == tag else element for element in result]
        else:
            index = next((index for index, element in enumerate(result) if element.tag > tag), len(result))
            result = [*result[:index], changed, *result[index:]]
    return _update_group_lengths(result, {tag >> 16 for tag in changes})
