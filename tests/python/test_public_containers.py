"""Compares each DICOM, SVS and TIFF file in the --containers= directory with pydicom, tifffile and OpenSlide."""

from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile

import subband


def pytest_generate_tests(metafunc):
    directory = metafunc.config.getoption("--containers")
    paths = sorted(path for path in Path(directory).iterdir() if path.suffix != ".tsv") if directory else []
    assert paths or not directory
    metafunc.parametrize("path", paths, ids=[path.name for path in paths])


def read_reference_pixels(path):
    """Return the pixels from each reference library."""
    if path.suffix == ".dcm":
        header = pydicom.dcmread(path)
        syntax = header.file_meta.TransferSyntaxUID
        is_jpeg = syntax in pydicom.uid.JPEGTransferSyntaxes
        if is_jpeg and (header.BitsStored > 8 or "Lossless" in syntax.name):
            # Pillow decodes neither, and imagecodecs has libjpeg-turbo 3.
            (frame,) = pydicom.encaps.generate_frames(header.PixelData, number_of_frames=1)
            pixels = imagecodecs.jpeg8_decode(frame)
            return [pixels.view(np.int16) if header.PixelRepresentation else pixels]
        return [pydicom.pixels.pixel_array(path, decoding_plugin="pillow" if is_jpeg else "pylibjpeg")]
    with tifffile.TiffFile(path) as tiff:
        results = [tiff.asarray()]
    if path.suffix == ".svs":
        slide = pytest.importorskip("openslide").OpenSlide(path)
        results.append(np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3])
    return results


@pytest.mark.filterwarnings("ignore:.*wrong tile-part index or count:subband.DecodeWarning")
def test_public_file_matches_reference_libraries(path, backend, copy_to_host):
    expected = read_reference_pixels(path)
    file = subband.open(path, backend=backend)
    pixels = copy_to_host(file.read(device=backend))
    # The 9/7 wavelet is computed in floating point, so codecs differ in the last bit of a few samples.
    is_exact = file.info.reversible or file.info.format in ("jpeg", "jxr")
    for reference in expected:
        assert (pixels.shape, pixels.dtype) == (reference.shape, reference.dtype) == (file.shape, file.dtype)
        errors = np.abs(pixels.astype(int) - reference)
        assert errors.max() <= (0 if is_exact else 1)
        assert errors.mean() < 0.02
