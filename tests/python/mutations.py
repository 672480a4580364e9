"""Seeded mutations of the structure of TIFF, DICOM and CZI files."""

import io
import re

import pydicom
import tifffile
from pydicom.dataelem import RawDataElement

_NUMBER = re.compile(rb"(?<![A-Za-z])-?\d[\d.]*")
_NUMBERS = [b"0", b"1", b"-1", b"3", b"65536", b"99999999", b"2147483647", b"9" * 30, b"1e308", b"1e-320", b"nan", b""]
_DICOM_VALUES = [
    *(b"", b"0 ", b"-1", b"2147483647", b"1e308 ", b"1e-320", b"nan ", b"-inf", b"x ", b"1\\2 ", b"\\ ", b"9" * 400),
    *(b"0\\0 ", b"0\\0\\0 ", b"0\\0\\0\\0\\0\\0 ", b"1e308\\-1e308\\1e308 ", b"1e-200\\1e-200 "),
    *(b"\0\0", b"\1\0", b"\xff\xff", bytes(4), b"\1\0\0\0", b"\xff" * 4, b"\xff\xff\xff\x7f", b"\0\0\0\x80", bytes(6)),
]
_DICOM_VRS = ["US", "SS", "UL", "FD", "IS", "DS", "CS", "UI", "OB", "UN", "SQ"]


def find_tiff_fields(data):
    """Return the (offset, size) of the header fields, IFD links, tag fields and first tag values."""
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        size, count_size = tiff.tiff.offsetsize, tiff.tiff.tagnosize
        fields = [(4, 4), (size, size)]
        pages = [page.aspage() for page in tiff.pages]
        for page in pages + [child.aspage() for parent in pages for child in parent.pages or ()]:
            fields += [(page.offset, count_size), (page.offset + count_size + len(page.tags) * tiff.tiff.tagsize, size)]
            for tag in page.tags:
                value_size = tag.valuebytecount // max(tag.count, 1)
                fields += [(tag.offset, 2), (tag.offset + 2, 2), (tag.offset + 4, size), (tag.offset + 4 + size, size)]
                fields += [(tag.valueoffset + index * value_size, value_size) for index in {0, tag.count - 1}]
    return fields


def find_czi_fields(data):
    """Return the (offset, size) of the words at the start of each segment, directory entry and mask."""
    fields = []
    for match in re.finditer(rb"ZISRAW|DV[\0-\x0c]\0\0\0|\xec\xe3\x78\x03\x14\x48", data):
        first, end = (16, 112) if match[0] == b"ZISRAW" else (2, 132)
        fields += [(match.start() + offset, 4) for offset in range(first, end, 4)]
    return fields


def find_dicom_fields(data):
    """Return the (offset, size) of the words before the pixel data, and of the lengths of items."""
    header_size = data.rfind(b"\xe0\x7f\x10\x00") + 32
    fields = [(offset, size) for offset in range(132, max(header_size, 400), 2) for size in (2, 4)]
    return fields + [(match.end(), 4) for match in re.finditer(rb"\xfe\xff\x00\xe0", data)] * 8


def _replace_field(random, data, fields):
    offset, size = random.choice(fields)
    byte_order = "big" if data.startswith(b"MM") else "little"
    value, limit = int.from_bytes(data[offset : offset + size], byte_order), 1 << 8 * size
    candidates = [0, 1, -1, limit // 2, limit // 2 - 1, value - 1, value + 1, value * 2, len(data) - 1]
    candidates += [random.randrange(20), 1 << random.randrange(8 * size), random.choice(fields)[0]]
    return data[:offset] + (random.choice(candidates) % limit).to_bytes(size, byte_order) + data[offset + size :]


def _replace_description_numbers(random, data):
    """Replace decimal numbers in the first description of a TIFF file, which may be XML, JSON or a list of fields."""
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as tiff:
        text = tiff.pages.first.description.encode()
        for _ in range(random.randint(1, 3)):
            if matches := list(_NUMBER.finditer(text)):
                start, end = random.choice(matches).span()
                text = text[:start] + random.choice(_NUMBERS) + text[end:]
        if text:
            tiff.pages.first.tags["ImageDescription"].overwrite(text)
    return file.getvalue()


def _replace_attributes(random, data):
    """Delete DICOM attributes at any depth, or change their values or VRs, and keep the lengths consistent."""
    dataset = pydicom.dcmread(io.BytesIO(data))
    parents = [dataset, *(item for element in dataset.iterall() if element.VR == "SQ" for item in element.value)]
    elements = [(parent, element) for parent in parents for element in parent if element.keyword != "PixelData"]
    for parent, element in random.sample(elements, random.choice([1, 1, 2, 3])):
        del parent[element.tag]
        if random.random() < 0.9:
            vr = element.VR[-2:] if random.random() < 0.8 else random.choice(_DICOM_VRS)
            value = random.choice(_DICOM_VALUES)
            parent._dict[element.tag] = RawDataElement(
                element.tag, vr, len(value), value, 0, *dataset.original_encoding
            )
    output = io.BytesIO()
    dataset.save_as(output)
    return output.getvalue()


class Mutator:
    """Returns corrupt copies of one valid file."""

    def __init__(self, data):
        self._data, self._is_dicom, self._is_tiff = data, data[128:132] == b"DICM", data[:2] in (b"II", b"MM")
        find_fields = find_dicom_fields if self._is_dicom else find_tiff_fields if self._is_tiff else find_czi_fields
        self._fields = find_fields(data)

    def mutate(self, random):
        data, draw = self._data, random.random()
        if draw < 0.05:
            return data[: random.choice(self._fields)[0] + random.randrange(4)]
        if draw < 0.1:
            return data[: random.randrange(len(data))]
        if draw < 0.4 and self._is_tiff:
            data = _replace_description_numbers(random, data)
            if draw < 0.3:
                return data
        if draw < 0.7 and self._is_dicom:
            try:
                return _replace_attributes(random, data)
            except (pydicom.errors.BytesLengthException, OSError, TypeError, ValueError, OverflowError):
                pass  # pydicom refuses to write some of these values.
        # Neighboring fields are related, such as a width, a height and a tile size.
        index = random.randrange(len(self._fields))
        for _ in range(random.randint(1, 4)):
            data = _replace_field(random, data, self._fields[max(index - 12, 0) : index + 12])
        return data
