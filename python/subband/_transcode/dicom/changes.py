"""The attributes in which a converted DICOM file differs from its source. Verification allows no other difference."""

import io
import itertools
import struct
from collections.abc import Iterable, Sequence

import numpy as np
from pydicom import uid
from pydicom.datadict import keyword_dict

from subband import _core
from subband._containers.dicom import syntaxes
from subband._errors import Error
from subband._transcode.recoder import NotConvertibleError, OutputOptions, Recoder

from .elements import (
    SEQUENCE_END,
    UNDEFINED_LENGTH,
    Changes,
    DataSet,
    ElementReader,
    NewValue,
    encode_header,
    get_standard_vr,
)
from .frames import DicomFrameReader
from .source import ICON_IMAGE_SEQUENCE, PIXEL_DATA, DicomSource, read_pixel_data

# The range of the Basic Offset Table's 32-bit offsets.
_BASIC_TABLE_BYTES = 2**32
# The group length, the Extended Offset Table, its lengths, and the length of all fragments.
_PIXEL_DATA_LAYOUT_TAGS = range(0x7FE00000, 0x7FE00004)
# The values of Lossy Image Compression Method (PS3.3 C.7.6.1.1.5.1), by transfer syntax.
_METHODS: dict[str, str] = {
    **dict.fromkeys(syntaxes.JPEG, "ISO_10918_1"),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "ISO_15444_15"),
    uid.JPEGLSNearLossless: "ISO_14495_1",
}
_PART_1_METHOD = "ISO_15444_1"
# Attributes that name exact sample values, which a lossy copy no longer has.
_SAMPLE_VALUE_KEYWORDS = (
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "PixelPaddingValue",
    "PixelPaddingRangeLimit",
)


def _make_text_changes(**values: str) -> Changes:
    changes: Changes = {}
    for keyword, text in values.items():
        vr = get_standard_vr(tag := keyword_dict[keyword])
        changes[tag] = NewValue(vr, text.encode("latin-1") + (b"\0" if vr == "UI" else b" ") * (len(text) % 2))
    return changes


def _make_removals(data_set: DataSet, tags: Iterable[int]) -> Changes:
    return {tag: None for tag in tags if tag in data_set}


def _make_code_item(value: str, meaning: str) -> Changes:
    return _make_text_changes(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)


def _append_value(values: str, value: str) -> str:
    return f"{values}\\{value}" if values else value


def compute_frame_offsets(frame_sizes: Sequence[int]) -> list[int]:
    return list(itertools.accumulate((size + 8 for size in frame_sizes[:-1]), initial=0))


class ChangePlan:
    """The changes for one file, derived from its first new frame. Their encoded size does not depend on the others."""

    def __init__(
        self, source: DicomSource, frames: DicomFrameReader, codestream: bytes, options: OutputOptions, recoder: Recoder
    ) -> None:
        self._source, self._header, self._frames = source, source.header, frames
        self._sample_bytes = frames.frame_count * frames.frame_bytes
        may_be_lossy = source.syntax in (uid.JPEG2000, uid.JPEG2000MC, uid.HTJ2K)
        is_lossy = (
            source.syntax in (*syntaxes.JPEG, uid.JPEGLSNearLossless)
            or frames.is_irreversible
            or (may_be_lossy and source.header.get_text("LossyImageCompression") == "01")
        )
        syntax = self._choose_syntax(options.coder, may_be_lossy or frames.is_irreversible or bool(frames.quality))
        # The table is reserved before the sizes of the frames are known.
        max_bytes = 1.5 * self._sample_bytes + 512 * frames.frame_count + (source.pixel_data.size >> 1)
        self.has_extended_table = "ExtendedOffsetTable" in source.header or max_bytes >= _BASIC_TABLE_BYTES

        self._changes = _make_removals(source.header, _PIXEL_DATA_LAYOUT_TAGS)
        self._changes |= self._make_color_changes(codestream) | self._decompress_icons(recoder)
        self._ratios = source.header.get_text("LossyImageCompressionRatio")
        methods = source.header.get_text("LossyImageCompressionMethod")
        if is_lossy:  # The old transfer syntax may have been the only record of the loss.
            self._ratios = self._ratios or f"{self._sample_bytes / source.pixel_data.size:.4g}"
            methods = methods or _METHODS.get(source.syntax, _PART_1_METHOD)
        if frames.quality:
            methods = _append_value(methods, _METHODS.get(syntax, _PART_1_METHOD))
        if is_lossy or frames.quality:
            self._set_texts(
                LossyImageCompression="01", LossyImageCompressionRatio=self._ratios, LossyImageCompressionMethod=methods
            )
        self.meta_changes = self._make_file_meta_changes(syntax)
        if frames.quality:
            self._mark_derived(is_lossy, options)

    def get_header_changes(self, frame_sizes: Sequence[int]) -> Changes:
        """`frame_sizes` has an entry for each frame, which is 0 if the frame is not coded yet."""
        changes = dict(self._changes)
        if self._frames.quality:
            ratio = f"{min(self._sample_bytes / sum(frame_sizes), 9999):.6f}"[:6]
            changes |= _make_text_changes(LossyImageCompressionRatio=_append_value(self._ratios, ratio))
        if self.has_extended_table:
            for keyword, values in ("", compute_frame_offsets(frame_sizes)), ("Lengths", frame_sizes):
                changes[keyword_dict[f"ExtendedOffsetTable{keyword}"]] = NewValue(
                    "OV", np.array(values, "<u8").tobytes()
                )
        return changes

    def _set_texts(self, **values: str) -> None:
        """An attribute that already has its value keeps its bytes."""
        self._changes |= _make_text_changes(
            **{keyword: text for keyword, text in values.items() if self._header.get_text(keyword) != text}
        )

    def _choose_syntax(self, coder: str, may_be_lossy: bool) -> str:
        if coder == "classic":
            return uid.JPEG2000 if may_be_lossy else uid.JPEG2000Lossless
        if may_be_lossy:
            return uid.HTJ2K
        return uid.HTJ2KLosslessRPCL if self._source.syntax == uid.HTJ2KLosslessRPCL else uid.HTJ2KLossless

    def _make_color_changes(self, codestream: bytes) -> Changes:
        """Make Photometric Interpretation and Planar Configuration match `codestream` (PS3.5 8.2.4)."""
        frames, stream_header = self._frames, _core.read_jpeg2000_header(codestream)
        photometric = frames.photometric
        if frames.color == "rgb":
            transform = "YBR_ICT" if stream_header.is_irreversible else "YBR_RCT"
            photometric = transform if stream_header.has_color_transform else "RGB"
        elif frames.color == "ycbcr" and not photometric.startswith("YBR_PARTIAL"):
            photometric = "YBR_FULL_422" if stream_header.is_subsampled else "YBR_FULL"
        changes = {} if photometric == frames.photometric else _make_text_changes(PhotometricInterpretation=photometric)
        if frames.shape[2] > 1 and self._header.get_integer("PlanarConfiguration") != 0:
            changes[keyword_dict["PlanarConfiguration"]] = NewValue("US", bytes(2))
        return changes

    def _decompress_icons(self, recoder: Recoder) -> Changes:
        """An icon may be uncompressed in any transfer syntax, but not compressed in the old one."""
        item_changes: dict[int, Changes] = {}
        if self._source.pixel_data.items is None:
            return {}
        for index, icon in enumerate(self._header.get_items(ICON_IMAGE_SEQUENCE)):
            if (element := icon.find_element(PIXEL_DATA)) and element.has_undefined_length:
                try:
                    item_changes[index] = self._decompress_icon(icon, element.value, recoder)
                except Error as error:
                    raise NotConvertibleError(f"its icon cannot be decompressed: {error}") from error
        return {ICON_IMAGE_SEQUENCE: item_changes} if item_changes else {}

    def _decompress_icon(self, icon: DataSet, value: bytes, recoder: Recoder) -> Changes:
        reader = ElementReader(io.BytesIO(value + encode_header(SEQUENCE_END, None, 0)))
        pixel_data = read_pixel_data(reader, UNDEFINED_LENGTH)
        frames = DicomFrameReader(icon, pixel_data, self._source.syntax, OutputOptions(), recoder)
        frame, *other_frames = frames.read_frames()
        samples = recoder.decode_frame(frame.source)
        if other_frames or samples.itemsize > frames.dtype.itemsize or icon.get_integer("BitsAllocated") == 1:
            raise NotConvertibleError("its compressed icon is not one frame of byte-aligned samples")
        data = samples.astype(frames.dtype).tobytes()
        changes: Changes = {
            PIXEL_DATA: NewValue("OB" if frames.dtype.itemsize == 1 else "OW", data + bytes(len(data) % 2))
        }
        if frames.color in ("rgb", "ycbcr"):
            changes |= _make_text_changes(PhotometricInterpretation="RGB" if frames.color == "rgb" else "YBR_FULL")
            changes[keyword_dict["PlanarConfiguration"]] = NewValue("US", bytes(2))
        return changes

    def _make_file_meta_changes(self, syntax: str) -> Changes:
        """Return the changes to the file meta information (PS3.10 7.1). The writer computes the group length."""
        file_meta, changes = self._source.file_meta, _make_text_changes(TransferSyntaxUID=syntax)
        required: Changes = {0x00020000: NewValue("UL", struct.pack("<I", 0))}
        if "MediaStorageSOPClassUID" not in file_meta:  # The source is a data set without file meta information.
            required[keyword_dict["FileMetaInformationVersion"]] = NewValue("OB", b"\0\1")
            required |= _make_text_changes(
                MediaStorageSOPClassUID=self._header.get_text("SOPClassUID"),
                MediaStorageSOPInstanceUID=self._header.get_text("SOPInstanceUID"),
                ImplementationClassUID=uid.PYDICOM_IMPLEMENTATION_UID,
            )
        return changes | {tag: value for tag, value in required.items() if tag not in file_meta}

    def _mark_derived(self, is_source_lossy: bool, options: OutputOptions) -> None:
        """Mark a lossy copy as a derived instance (PS3.3 C.7.6.1.1.5).

        The new UIDs are a function of the old ones, so the parts of a concatenation still agree.
        """
        header, changes = self._header, self._changes
        reference = _make_text_changes(
            ReferencedSOPClassUID=header.get_text("SOPClassUID"),
            ReferencedSOPInstanceUID=header.get_text("SOPInstanceUID"),
        )
        reference[keyword_dict["PurposeOfReferenceCodeSequence"]] = {
            0: _make_code_item("121330", "Lossy compressed predecessor")
            if is_source_lossy or header.get_text("LossyImageCompression") == "01"
            else _make_code_item("121320", "Uncompressed predecessor")
        }
        derivation = _make_code_item("113040", "Lossy Compression")
        for keyword, item in ("SourceImageSequence", reference), ("DerivationCodeSequence", derivation):
            changes[keyword_dict[keyword]] = {len(header.get_items(keyword)): item}

        settings = f" subband {_core.version()} {self._frames.quality:g} {options.coder} {options.bits}"
        new_uids = {
            keyword: uid.generate_uid(entropy_srcs=[old_uid, settings])
            for keyword in ("SOPInstanceUID", "ConcatenationUID", "SOPInstanceUIDOfConcatenationSource")
            if (old_uid := header.get_text(keyword))
        }
        self._set_texts(**new_uids)
        self.meta_changes |= _make_text_changes(MediaStorageSOPInstanceUID=new_uids.get("SOPInstanceUID", ""))

        changes |= _mark_type_derived(header, "ImageType")
        for keyword in "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence":
            group_changes = [_mark_frame_types_derived(group) for group in header.get_items(keyword)]
            if any(group_changes):
                changes[keyword_dict[keyword]] = dict(enumerate(group_changes))
        changes |= _make_removals(header, (keyword_dict[keyword] for keyword in _SAMPLE_VALUE_KEYWORDS))


def _mark_type_derived(data_set: DataSet, keyword: str) -> Changes:
    if keyword not in data_set:
        return {}
    return _make_text_changes(**{keyword: "\\".join(["DERIVED", *data_set.get_text(keyword).split("\\")[1:]])})


def _mark_frame_types_derived(functional_group: DataSet) -> Changes:
    changes: Changes = {}
    for element in functional_group.elements:
        if get_standard_vr(element.tag) == "SQ":
            item_changes = [_mark_type_derived(item, "FrameType") for item in functional_group.get_items(element.tag)]
            if any(item_changes):
                changes[element.tag] = dict(enumerate(item_changes))
    return changes
