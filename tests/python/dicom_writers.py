"""Writes DICOM images in every transfer syntax, with pydicom and imagecodecs."""

import zlib

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid

from containers import make_dataset
from datasets import make_image_dataset
from samples import encode_classic, encode_ht

AXIAL = [1, 0, 0, 0, 1, 0]


def to_unsigned_words(image, bits):
    return (image.view(f"u{image.itemsize}") & (2**bits - 1)).astype(f"u{image.itemsize}")


_ENCODERS = {
    uid.JPEG2000Lossless: lambda image, bits: encode_classic(image, mct=False),
    uid.HTJ2KLossless: lambda image, bits: encode_ht(image),
    uid.JPEGLosslessSV1: lambda image, bits: imagecodecs.jpeg8_encode(
        to_unsigned_words(image, bits), lossless=True, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda image, bits: imagecodecs.jpegls_encode(to_unsigned_words(image, 8 * image.itemsize)),
    "1.2.840.10008.1.2.1.98": lambda image, bits: image.tobytes(),
    "1.2.840.10008.1.2.8.1": lambda image, bits: zlib.compress(image.tobytes())[2:-4],
    "1.2.840.10008.1.2.4.110": lambda image, bits: imagecodecs.jpegxl_encode(
        to_unsigned_words(image, 8 * image.itemsize), lossless=True, effort=1
    ),
}
LOSSLESS_SYNTAXES = [*uid.UncompressedTransferSyntaxes, uid.RLELossless, *_ENCODERS]


def write_image(path, frames, syntax=uid.ExplicitVRLittleEndian, bits=None, elements=(), **attributes):
    """Write the array `frames`. An attribute that is None is omitted."""
    encode = _ENCODERS.get(syntax)
    streams = encode and [bytes(encode(frame, bits or 8 * frames.itemsize)) for frame in frames]
    dataset = make_image_dataset(frames, "RGB" if frames.ndim == 4 else "MONOCHROME2", bits, streams, syntax)
    dataset.update({"SOPClassUID": uid.CTImageStorage, "StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.2.3"})
    if syntax == uid.RLELossless and "PixelData" not in attributes:
        dataset.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    elif syntax == uid.ExplicitVRBigEndian:
        dataset.PixelData = frames.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    for name, value in attributes.items():
        if value is None:
            dataset.pop(name, None)
        else:
            setattr(dataset, name, value)
    for element in elements:
        dataset.add(element)
    dataset["PixelData"].is_undefined_length = bool(streams) or syntax == uid.RLELossless
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.preamble = bytes(128)
    path.parent.mkdir(parents=True, exist_ok=True)
    is_implicit, is_little_endian = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
    pydicom.dcmwrite(path, dataset, implicit_vr=is_implicit, little_endian=is_little_endian, force_encoding=True)
    return path


def write_slices(directory, volume, prefix="IM", step=(0, 0, 2), origin=(-10, -20, 5), **options):
    """Write one CT file for each slice. An option that is a function takes the slice's index."""
    paths = []
    for index, image in enumerate(volume):
        attributes = {
            "Modality": "CT",
            "NumberOfFrames": None,
            "InstanceNumber": index + 1,
            "ImagePositionPatient": np.round(np.add(origin, np.multiply(step, index)), 6).tolist(),
            "ImageOrientationPatient": AXIAL,
            "PixelSpacing": [0.5, 0.75],
            **{name: value(index) if callable(value) else value for name, value in options.items()},
        }
        paths.append(write_image(directory / f"{prefix}{index}", image[None], **attributes))
    return paths


def make_frame_groups(position, orientation=AXIAL, echo_time=None, **frame_content):
    """Return one item of PerFrameFunctionalGroupsSequence."""
    return make_dataset(
        FrameContentSequence=[make_dataset(**frame_content)],
        PlanePositionSequence=[make_dataset(ImagePositionPatient=position)],
        PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=orientation)],
        PixelMeasuresSequence=[make_dataset(PixelSpacing=[0.5, 0.75])],
        MREchoSequence=echo_time and [make_dataset(EffectiveEchoTime=echo_time)],
    )


def make_lookup_table(first_input, entries, bits=16):
    """Return the items of ModalityLUTSequence or VOILUTSequence."""
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "SS" if first_input < 0 else "US", [len(entries), first_input, bits])
    item.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    return [item]


def write_report(path):
    report = make_dataset(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.5", SeriesInstanceUID="1.2.3")
    report.save_as(path, implicit_vr=True, enforce_file_format=True)
