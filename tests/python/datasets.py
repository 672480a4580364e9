"""Builds DICOM datasets with pydicom."""

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate


def make_image_dataset(frames, photometric, bits=None, streams=None, syntax=uid.JPEG2000Lossless, **elements):
    """Return a dataset of the uncompressed `frames`, or of `streams` with the attributes of `frames`."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax if streams else uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.NumberOfFrames, dataset.Rows, dataset.Columns = frames.shape[:3]
    dataset.SamplesPerPixel = frames.shape[3] if frames.ndim == 4 else 1
    if frames.ndim == 4:
        dataset.PlanarConfiguration = 0
    dataset.PhotometricInterpretation = photometric
    dataset.BitsAllocated = 8 * frames.itemsize
    dataset.BitsStored = bits or dataset.BitsAllocated
    dataset.HighBit = dataset.BitsStored - 1
    dataset.PixelRepresentation = int(frames.dtype.kind == "i")
    dataset.PixelData = encapsulate(streams) if streams else frames.tobytes()
    dataset["PixelData"].VR = "OB" if streams or frames.itemsize == 1 else "OW"
    dataset.update(elements)
    return dataset
