"""The attributes that the native scanner extracts, by their DICOM keywords (PS3.6)."""

from typing import NamedTuple

_PER_FRAME_GROUPS = 0x52009230


class Attribute(NamedTuple):
    """It mirrors `subband::dicom::Attribute`, which documents the fields."""

    vr: str
    multiplicity: int
    allows_more_values: bool
    paths: tuple[tuple[int, ...], ...]

    @property
    def is_per_frame(self) -> bool:
        return any(path[0] == _PER_FRAME_GROUPS for path in self.paths)

    @property
    def is_string(self) -> bool:
        return self.vr not in ("DS", "IS", "US", "SS", "UL", "SL", "FL", "FD")


def _define(vr: str, *paths: int | tuple[int, ...], multiplicity: int = 1, takes_first: bool = False) -> Attribute:
    return Attribute(vr, multiplicity, takes_first, tuple((path,) if isinstance(path, int) else path for path in paths))


def _in_group(*path: int) -> tuple[int, ...]:
    """Return the path of an element in the per-frame or shared functional groups."""
    return _PER_FRAME_GROUPS, *path


def _in_both(group: int, *path: int) -> tuple[tuple[int, ...], ...]:
    """Return the paths of an element that is at the top level, or in `group` if the file is enhanced."""
    return path, _in_group(group, *path)


_FRAME_CONTENT = 0x00209111
_PIXEL_MEASURES = 0x00289110
_PIXEL_VALUE_TRANSFORMATION = 0x00289145
_FRAME_VOI_LUT = 0x00289132
_PLANE_POSITION_SLIDE = 0x0048021A
_MR_DIFFUSION = 0x00189117
_MR_FRAME_TYPE = 0x00189226
_DETECTOR_INFORMATION = 0x00540022

# They determine how the frames of a file are decoded.
PIXEL_FORMAT_ATTRIBUTES = {
    "TransferSyntaxUID": _define("UI", 0x00020010),
    "SamplesPerPixel": _define("US", 0x00280002),
    "PhotometricInterpretation": _define("CS", 0x00280004),
    "PlanarConfiguration": _define("US", 0x00280006),
    "Rows": _define("US", 0x00280010, takes_first=True),
    "Columns": _define("US", 0x00280011, takes_first=True),
    "BitsAllocated": _define("US", 0x00280100),
    "BitsStored": _define("US", 0x00280101),
    "HighBit": _define("US", 0x00280102),
    "PixelRepresentation": _define("US", 0x00280103),
}

VALUE_ATTRIBUTES = {
    "RescaleSlope": _define("DS", *_in_both(_PIXEL_VALUE_TRANSFORMATION, 0x00281053)),
    "RescaleIntercept": _define("DS", *_in_both(_PIXEL_VALUE_TRANSFORMATION, 0x00281052)),
    "DoseGridScaling": _define("DS", 0x3004000E),
    "WindowCenter": _define("DS", *_in_both(_FRAME_VOI_LUT, 0x00281050), takes_first=True),
    "WindowWidth": _define("DS", *_in_both(_FRAME_VOI_LUT, 0x00281051), takes_first=True),
    "VOILUTFunction": _define("CS", *_in_both(_FRAME_VOI_LUT, 0x00281056)),
    # The last four are LUTDescriptor and LUTData, in ModalityLUTSequence and VOILUTSequence.
    "ModalityLUTDescriptor": _define("OB", (0x00283000, 0x00283002)),
    "ModalityLUTData": _define("OB", (0x00283000, 0x00283006)),
    "VOILUTDescriptor": _define("OB", *_in_both(_FRAME_VOI_LUT, 0x00283010, 0x00283002)),
    "VOILUTData": _define("OB", *_in_both(_FRAME_VOI_LUT, 0x00283010, 0x00283006)),
}

# They are read from every file.
BASE_ATTRIBUTES = {
    **PIXEL_FORMAT_ATTRIBUTES,
    **VALUE_ATTRIBUTES,
    "MediaStorageSOPClassUID": _define("UI", 0x00020002),
    "SOPClassUID": _define("UI", 0x00080016),
    "SeriesInstanceUID": _define("UI", 0x0020000E),
    "ConcatenationUID": _define("UI", 0x00209161),
    "InConcatenationNumber": _define("US", 0x00209162),
    "InConcatenationTotalNumber": _define("US", 0x00209163),
    "ConcatenationFrameOffsetNumber": _define("UL", 0x00209228),
    "NumberOfFrames": _define("LO", 0x00280008),
    "ICCProfile": _define("OB", 0x00282000, (0x00480105, 0x00282000)),
    "TotalPixelMatrixColumns": _define("UL", 0x00480006),
    "DoseUnits": _define("CS", 0x30040002),
}

SLIDE_ATTRIBUTES = {
    "ColumnPositionInTotalImagePixelMatrix": _define("SL", *_in_both(_PLANE_POSITION_SLIDE, 0x0048021E)),
    "RowPositionInTotalImagePixelMatrix": _define("SL", *_in_both(_PLANE_POSITION_SLIDE, 0x0048021F)),
    "ZOffsetInSlideCoordinateSystem": _define("DS", *_in_both(_PLANE_POSITION_SLIDE, 0x0040074A)),
    "ReferencedSegmentNumber": _define("US", _in_group(0x0062000A, 0x0062000B), takes_first=True),
    "OpticalPathIdentifier": _define("SH", *_in_both(0x00480207, 0x00480106)),
    "PixelSpacing": _define("DS", *_in_both(_PIXEL_MEASURES, 0x00280030), multiplicity=2),
    "SpacingBetweenSlices": _define("DS", *_in_both(_PIXEL_MEASURES, 0x00180088)),
    "SOPInstanceUID": _define("UI", 0x00080018),
    "DimensionOrganizationType": _define("CS", 0x00209311),
    "TotalPixelMatrixRows": _define("UL", 0x00480007),
    "TotalPixelMatrixFocalPlanes": _define("UL", 0x00480303),
    "NumberOfOpticalPaths": _define("UL", 0x00480302),
    "SegmentationType": _define("CS", 0x00620001),
    # These names are not DICOM's. The last three are in the first item of a top-level sequence.
    "TopLevelImageType": _define("CS", 0x00080008),
    "OriginZOffset": _define("DS", (0x00480008, 0x0040074A)),
    "FirstSegmentNumber": _define("US", (0x00620002, 0x00620004)),
    "FirstOpticalPathIdentifier": _define("SH", (0x00480105, 0x00480106)),
}

SERIES_ATTRIBUTES = {
    **{name: SLIDE_ATTRIBUTES[name] for name in ("ReferencedSegmentNumber", "PixelSpacing", "SpacingBetweenSlices")},
    "SpecificCharacterSet": _define("CS", 0x00080005),
    "SOPInstanceUID": _define("UI", 0x00080018),
    "StudyInstanceUID": _define("UI", 0x0020000D),
    "Modality": _define("CS", 0x00080060),
    "SeriesDescription": _define("LO", 0x0008103E),
    "SeriesNumber": _define("IS", 0x00200011),
    "InstanceNumber": _define("IS", 0x00200013),
    # FrameType replaces it in the frame type groups of MR, CT and PET images.
    "ImageType": _define(
        "CS", 0x00080008, *(_in_group(group, 0x00089007) for group in (_MR_FRAME_TYPE, 0x00189329, 0x00189751))
    ),
    "ComplexImageComponent": _define("CS", _in_group(_MR_FRAME_TYPE, 0x00089208)),
    "SliceThickness": _define("DS", *_in_both(_PIXEL_MEASURES, 0x00180050)),
    "ImagePositionPatient": _define(
        "DS", *_in_both(0x00209113, 0x00200032), (_DETECTOR_INFORMATION, 0x00200032), multiplicity=3
    ),
    "ImageOrientationPatient": _define(
        "DS", *_in_both(0x00209116, 0x00200037), (_DETECTOR_INFORMATION, 0x00200037), multiplicity=6
    ),
    "GridFrameOffsetVector": _define("LO", 0x3004000C),
    "NumberOfSlices": _define("US", 0x00540081),
    "StackID": _define("SH", _in_group(_FRAME_CONTENT, 0x00209056)),
    "TemporalPositionIndex": _define("UL", _in_group(_FRAME_CONTENT, 0x00209128)),
    "TemporalPositionIdentifier": _define("IS", 0x00200100),
    "FrameReferenceTime": _define("DS", 0x00541300),
    "AcquisitionDate": _define("DA", 0x00080022),
    "AcquisitionTime": _define("TM", 0x00080032),
    # FrameAcquisitionDateTime replaces it.
    "AcquisitionDateTime": _define("DT", 0x0008002A, _in_group(_FRAME_CONTENT, 0x00189074)),
    "AcquisitionNumber": _define("IS", 0x00200012),
    "TriggerTime": _define("DS", 0x00181060),
    "NominalCardiacTriggerDelayTime": _define("FD", _in_group(0x00189118, 0x00209153)),
    "NominalPercentageOfCardiacPhase": _define("FL", *_in_both(0x00189118, 0x00209241)),
    "EchoNumbers": _define("IS", 0x00180086, takes_first=True),
    "EchoTime": _define("DS", 0x00180081),
    "EffectiveEchoTime": _define("FD", _in_group(0x00189114, 0x00189082)),
    "InversionTime": _define("DS", 0x00180082),
    "DiffusionBValue": _define("FD", *_in_both(_MR_DIFFUSION, 0x00189087)),
    # Its bytes are only compared.
    "DiffusionGradientOrientation": _define("OB", 0x00189089, _in_group(_MR_DIFFUSION, 0x00189076, 0x00189089)),
    "ConvolutionKernel": _define("SH", 0x00181210),
}

ATTRIBUTES = BASE_ATTRIBUTES | SLIDE_ATTRIBUTES | SERIES_ATTRIBUTES
