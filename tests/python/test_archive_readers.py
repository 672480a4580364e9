"""The table in docs/archives.md of the readers that open each kind of copy."""

import re
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

import subband
from containers import make_dataset, write_dicom_slide, write_svs
from jpegs import decode_with_pillow, encode_jpeg
from samples import SRGB, make_image, make_jp2

# GDAL reads an image by windows once a side exceeds 1024 pixels.
IMAGE = make_image(1088, 1088)
SMALL_IMAGE = IMAGE[:128, :128]


def read_table():
    """Return a (copy, coder, reader, expected result) for each cell that applies."""
    page = (Path(__file__).parents[2] / "docs/archives.md").read_text()
    section = page[page.index("### Which readers open the copies") :].split("\n#")[0]
    header, _, *rows = (
        [cell.strip(" `") for cell in line.split("|")] for line in re.findall(r"^\|(.*)\|$", section, re.M)
    )
    return [(*row[:2], reader, cell) for row in rows for reader, cell in zip(header[2:], row[2:], strict=True) if cell]


def write_wsi(path):
    origin = make_dataset(XOffsetInSlideCoordinateSystem=0, YOffsetInSlideCoordinateSystem=0)
    return write_dicom_slide(path, [SMALL_IMAGE], TotalPixelMatrixOriginSequence=[origin]), SMALL_IMAGE


def write_tiff(path):
    tifffile.imwrite(path, SMALL_IMAGE, tile=(64, 64), compression="zlib")
    return path, SMALL_IMAGE


def write_aperio(path):
    return write_svs(path, SMALL_IMAGE, 7), tifffile.imread(path)


def write_jpeg(path):
    path.write_bytes(stream := encode_jpeg(IMAGE, keep_rgb=True))
    return path, decode_with_pillow(stream)


def write_jp2(path):
    path.write_bytes(make_jp2(IMAGE, SRGB))
    return path, IMAGE


SOURCES = {
    "DICOM": (write_wsi, ".dcm"),
    "SVS": (write_aperio, ".svs"),
    "Other TIFF": (write_tiff, ".tif"),
    "JPH or JP2, from JPEG": (write_jpeg, ".jp2"),
    "JPH or JP2, from JP2 with one large tile": (write_jp2, ".jp2"),
}


def read_with_pydicom(path):
    tiles = pydicom.pixels.pixel_array(path, decoding_plugin="pylibjpeg")
    return np.vstack([np.hstack(row) for row in np.split(tiles, 2)])


def read_with_openslide(path):
    with pytest.importorskip("openslide").OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]


def read_with_rasterio(path):
    with pytest.importorskip("rasterio").open(path) as scene:
        return scene.read().transpose(1, 2, 0)


def read_with_pillow(path):
    with Image.open(path, formats=["TIFF", "JPEG2000"]) as image:
        assert not type(image).__module__.startswith("subband")
        return np.asarray(image)


READERS = {
    "pydicom": read_with_pydicom,
    "tifffile": tifffile.imread,
    "OpenSlide": read_with_openslide,
    "GDAL": read_with_rasterio,
    "Pillow": read_with_pillow,
    "imagecodecs": lambda path: imagecodecs.jpeg2k_decode(path.read_bytes()),
}


@pytest.fixture(scope="module")
def make_copy(tmp_path_factory):
    copies = {}

    def make(kind, coder):
        if (kind, coder) not in copies:
            write_source, suffix = SOURCES[kind]
            source, image = write_source(tmp_path_factory.mktemp("source") / "source")
            destination = tmp_path_factory.mktemp("copy") / f"copy{suffix}"
            (report,) = subband.transcode_files({source: destination}, coder=coder)
            assert report.status == "converted", report
            copies[kind, coder] = source, destination, image, " ".join(report.notes)
        return copies[kind, coder]

    return make


def classify_reader(reader, path, image):
    try:
        return "yes" if np.array_equal(READERS[reader](path), image) else "wrong pixels"
    except AssertionError:
        raise
    except Exception:
        return "no"


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize(("kind", "coder", "reader", "expected"), read_table())
def test_reader_table_is_accurate(make_copy, kind, coder, reader, expected):
    source, destination, image, notes = make_copy(kind, coder)
    assert classify_reader(reader, destination, image) == expected
    if expected != "yes" and classify_reader(reader, source, image) == "yes":
        assert reader in notes
