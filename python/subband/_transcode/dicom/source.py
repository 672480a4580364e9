"""The structure of a DICOM file that is to be converted: every byte belongs to one field of `DicomSource`."""

import io
import struct
import zlib
from typing import BinaryIO, NamedTuple

from pydicom import uid

from subband import _core
from subband._containers.dicom import scanner, syntaxes
from subband._containers.sources import OpenedSource
from subband._errors import InvalidDataError, TruncatedError
from subband._transcode.recoder import NotConvertibleError

from .elements import UNDEFINED_LENGTH, DataSet, Element, ElementReader, encode_header

PIXEL_DATA, ICON_IMAGE_SEQUENCE = 0x7FE00010, 0x00880200
PREAMBLE_BYTES = 128
NATIVE_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian)
JPEG_SYNTAXES = (*syntaxes.JPEG, *syntaxes.LOSSLESS_JPEG, *syntaxes.JPEG_LS)

_DICOMDIR_REASON = "it is a DICOMDIR, which still describes the old files"
_FLOAT_PIXEL_DATA = (0x7FE00008, 0x7FE00009)
_ENCAPSULATED_PIXEL_DATA = encode_header(PIXEL_DATA, "OB", UNDEFINED_LENGTH)


class PixelData(NamedTuple):
    """The value of a Pixel Data element."""

    file: BinaryIO
    offset: int
    size: int
    items: list[tuple[int, int]] | None
    """The (offset, size) of the Basic Offset Table and of each fragment. None if the value is not encapsulated."""


class DicomSource(NamedTuple):
    preamble: bytes | None
    file_meta: DataSet
    syntax: uid.UID
    header: DataSet
    """The elements before Pixel Data."""
    pixel_data: PixelData
    trailer_elements: list[Element]
    """The implicit elements after Pixel Data."""
    trailer_bytes: bytes
    """The rest of the file, which is copied unchanged."""


def make_scanner_source(file: BinaryIO) -> OpenedSource:
    """Return all of `file` as a source for `_core`. Reading it moves the position of `file`."""
    return OpenedSource(lambda offset, count: (file.seek(offset), file.read(count))[1], file.seek(0, io.SEEK_END))


def read_pixel_data(reader: ElementReader, length: int) -> PixelData:
    """Index the value at the position of `reader`, and advance `reader` to its end."""
    offset, items = reader.file.tell(), None
    if length == UNDEFINED_LENGTH:
        items = _core.read_dicom_items(make_scanner_source(reader.file), offset)
        reader.file.seek(sum(items[-1]) if items else offset)
        reader.read_header(is_implicit=True)  # The Sequence Delimitation Item, which a truncated file lacks.
    else:
        reader.skip_bytes(length)
    return PixelData(reader.file, offset, reader.file.tell() - offset, items)


def inflate_data_set(file: BinaryIO, max_bytes: int) -> BinaryIO:
    """Inflate the rest of `file` (PS3.5 A.5), up to `max_bytes`."""
    data, unused_data = scanner.inflate_data_set(file.read(), max_bytes)
    # Some writers append the trailer of gzip, which is only a checksum and a size.
    if surplus := unused_data.removeprefix(struct.pack("<II", zlib.crc32(data), len(data) % 2**32)).strip(b"\0"):
        raise NotConvertibleError(f"{len(surplus)} bytes follow its deflated data set")
    return io.BytesIO(data)


def _read_preamble(reader: ElementReader) -> bytes | None:
    if reader.peek_bytes(PREAMBLE_BYTES + 4)[PREAMBLE_BYTES:] != b"DICM":
        return None
    preamble = reader.read_bytes(PREAMBLE_BYTES + 4)[:PREAMBLE_BYTES]
    if _core.is_tiff(preamble):
        offset_field = preamble[8:16] if b"+" in preamble[2:4] else preamble[4:8]
        if 0 < int.from_bytes(offset_field, "little" if preamble.startswith(b"II") else "big") < reader.file_size:
            raise NotConvertibleError("it is also a TIFF file, whose offsets would no longer be valid")
    return preamble


def _read_trailer(reader: ElementReader, is_implicit: bool) -> tuple[list[Element], bytes]:
    """Return the elements after Pixel Data, and the bytes from the first that does not parse as an element."""
    elements, end = [], reader.file.tell()
    try:
        for element in reader.read_elements(is_implicit):
            if element.tag >> 16 == 0 or (element.vr is None) != is_implicit:
                break
            elements.append(element)
            end = reader.file.tell()
    except (InvalidDataError, TruncatedError):
        pass
    reader.file.seek(end)
    return elements, reader.file.read()


def read_dicom_source(file: BinaryIO, max_inflated_bytes: int) -> DicomSource:
    file.seek(0)
    reader = ElementReader(file)
    preamble = _read_preamble(reader)
    meta_elements = []
    is_implicit = reader.has_implicit_vr()
    while reader.peek_bytes(2) == b"\2\0":
        meta_elements.append(reader.read_element(is_implicit))
    file_meta = DataSet(meta_elements)
    syntax = uid.UID(file_meta.get_text("TransferSyntaxUID") or uid.ExplicitVRLittleEndian)
    if not reader.peek_bytes(1):
        raise TruncatedError(f"the DICOM file ends at byte {reader.file_size}, before its data set")
    if file_meta.get_text("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
        raise NotConvertibleError(_DICOMDIR_REASON)
    if syntax not in (*NATIVE_SYNTAXES, *JPEG_SYNTAXES, *syntaxes.JPEG_2000, uid.RLELossless):
        raise NotConvertibleError(f"its transfer syntax is {syntax.name!r}")
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        reader = ElementReader(inflate_data_set(file, max_inflated_bytes))

    is_implicit = reader.has_implicit_vr()
    elements = list(reader.read_elements(is_implicit, (PIXEL_DATA, *_FLOAT_PIXEL_DATA)))
    if len(reader.peek_bytes(8)) < 8:
        raise _make_missing_pixel_data_error(DataSet(elements), file_meta, reader.file_size)
    tag, _, length = reader.read_header(is_implicit)
    if tag != PIXEL_DATA:
        raise NotConvertibleError("its samples are floats")
    pixel_data = read_pixel_data(reader, length)
    trailer_elements, trailer_bytes = _read_trailer(reader, is_implicit)
    header = DataSet(elements, (element.tag for element in trailer_elements))
    _reject_dependent_elements(header, trailer_elements)
    if not is_implicit:
        reader.file.seek(pixel_data.offset + pixel_data.size)
        trailer_elements, trailer_bytes = [], reader.file.read()
    return DicomSource(preamble, file_meta, syntax, header, pixel_data, trailer_elements, trailer_bytes)


def _make_missing_pixel_data_error(header: DataSet, file_meta: DataSet, file_size: int) -> Exception:
    sop_class = uid.UID(header.get_text("SOPClassUID") or file_meta.get_text("MediaStorageSOPClassUID"))
    if sop_class == uid.MediaStorageDirectoryStorage:
        return NotConvertibleError(_DICOMDIR_REASON)
    if "SOPInstanceUID" not in header or "BitsAllocated" in header or "Image Storage" in sop_class.name:
        return TruncatedError(f"the DICOM file has no pixel data: it ends at byte {file_size}")
    return NotConvertibleError("it has no pixel data")


def _reject_dependent_elements(header: DataSet, trailer_elements: list[Element]) -> None:
    """Reject elements that are valid only with the source's Pixel Data or transfer syntax."""
    for element in (*header.elements, *trailer_elements):
        if element.tag in (PIXEL_DATA, *_FLOAT_PIXEL_DATA):
            raise NotConvertibleError("it has more than one Pixel Data element")
        if element.tag == 0xFFFAFFFA and element.value:
            raise NotConvertibleError("its digital signatures would no longer be valid")
        if element.tag != ICON_IMAGE_SEQUENCE and _ENCAPSULATED_PIXEL_DATA in element.value:
            raise NotConvertibleError("a sequence holds a further image in its transfer syntax")
        is_overlay_bits = element.tag & 0xFFE1FFFF == 0x60000100
        if is_overlay_bits and element.tag & 0xFFFF0000 | 0x3000 not in header:
            raise NotConvertibleError("it has an overlay in the spare bits of its pixels")
