"""Corrupt TIFF, DICOM and CZI files raise only subband's errors. `--mutations=COUNT` runs a longer campaign."""

import contextlib
import io
import random
import re

import numpy as np
import pytest
import tifffile
from pydicom import uid

import slide_writers
import subband
from containers import write_czi, write_dicom_slide, write_svs
from dicom_writers import make_frame_groups, make_lookup_table, write_image, write_slices
from mutations import Mutator
from samples import make_image

IMAGE = make_image(100, 194)
VOLUME = np.stack([make_image(12, 16, 1, np.int16, seed, bits=12) for seed in range(4)])
LIMITS = {"output_bytes": 2**22}
GEOTIFF_TAGS = [
    (33550, "d", 3, (10, 10, 0)),
    (33922, "d", 6, (0, 0, 0, 499980, 5200020, 0)),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32632)),
    (42113, "s", 0, "-9999"),
]


def make_tiff_writer(image, **options):
    def write_tiff(directory):
        tifffile.imwrite(directory / "a.tif", image, **options)
        return directory / "a.tif"

    return write_tiff


def make_series_writer(syntax, **attributes):
    return lambda directory: write_slices(directory, VOLUME[:3], syntax=syntax, **attributes)[1]


def write_enhanced_image(directory):
    groups = [make_frame_groups([0, 0, index % 2], TemporalPositionIndex=index // 2 + 1) for index in range(4)]
    attributes = {"SOPClassUID": uid.EnhancedMRImageStorage, "PerFrameFunctionalGroupsSequence": groups}
    return write_image(directory / "a.dcm", VOLUME, uid.HTJ2KLossless, **attributes)


def write_czi_pyramid(directory):
    tile = IMAGE[:32, :32]
    subblocks = [(tile, (0, 0), {}), (tile, (30, 2), {"mask": tile[..., 0] > 100}), (tile, (9, 40), {"scene": 1})]
    return write_czi(directory / "a.czi", [*subblocks, (tile, (0, 0), {"downsample": 2})])


def make_slide_writer(name):
    return lambda directory: getattr(slide_writers, f"write_{name}")(directory, IMAGE)


# Each function writes files into a directory, and returns the path of the one to mutate.
WRITERS = {
    name: make_slide_writer(name)
    for name in ("aperio", "generic", "leica", "ndpi", "ome", "philips", "qptiff", "ventana", "zeiss")
} | {
    "aperio_jpeg2000": lambda directory: write_svs(directory / "a.svs", IMAGE, downsamples=(1, 2)),
    "geotiff": make_tiff_writer(VOLUME[0], compression="zlib", predictor=True, extratags=GEOTIFF_TAGS, metadata=None),
    "imagej": make_tiff_writer(VOLUME.reshape(2, 2, 12, 16), imagej=True, metadata={"axes": "ZCYX"}),
    "ome_channels": make_tiff_writer(VOLUME.reshape(2, 2, 12, 16), ome=True, metadata={"axes": "CZYX"}),
    "planar_bigtiff": make_tiff_writer(
        VOLUME, planarconfig="separate", photometric="minisblack", rowsperstrip=5, bigtiff=True, byteorder=">"
    ),
    "palette": make_tiff_writer(IMAGE[..., 0], colormap=np.arange(768, dtype="u2").reshape(3, 256), tile=(48, 48)),
    "czi_pyramid": write_czi_pyramid,
    "dicom_pyramid": lambda directory: slide_writers.write_dicom_pyramid(directory, IMAGE) / "b.dcm",
    "dicom_planes": lambda directory: write_dicom_slide(directory / "a.dcm", [IMAGE] * 2, table="extended"),
    "dicom_enhanced": write_enhanced_image,
    "dicom_implicit": make_series_writer(uid.ImplicitVRLittleEndian, RescaleSlope=2, WindowCenter=3, WindowWidth=9),
    "dicom_big_endian": make_series_writer(uid.ExplicitVRBigEndian, SliceThickness=2),
    "dicom_rle": make_series_writer(uid.RLELossless, VOILUTSequence=make_lookup_table(-2, [1, 5, 9])),
    "dicom_jpeg": make_series_writer(uid.JPEGLosslessSV1, ModalityLUTSequence=make_lookup_table(0, [1, 5, 9])),
}


def generate_calls(path):
    """Yield functions that together parse all of the structure of `path`, and decode some of its pixels."""
    yield lambda: subband.info(path, limits=LIMITS)
    yield lambda: subband.decode_batch([subband.Item(path, (1, 1, 4, 4), frame=0)], backend="cpu", threads=1)
    if path.suffix in ("", ".dcm"):
        yield lambda: subband.find_series(path.parent)
        yield lambda: subband.read_series(path.parent, limits=LIMITS)
        yield lambda: subband.read_series(path, rescale=True, window=True, limits=LIMITS)
        yield lambda: subband.open(path.parent, limits=LIMITS)
    files = []
    yield lambda: files.append(subband.open(path, backend="cpu", threads=1, limits=LIMITS))
    for file in files:
        yield file.read
        yield lambda file=file: file.get_thumbnail(16)
        yield lambda file=file: file.read(level=len(file.levels) - 1)
        yield lambda file=file: file.read_patches([(-3, 5), (60, 60)], size=8, frame=0)
        yield lambda file=file: file.read_patches([(0, 0)], size=8, mpp=2, frame=0)
        yield lambda file=file: (dict(file.properties), file.mpp, file.objective_power, dict(file.associated_images))
        yield lambda file=file: (file.transform, file.nodata)


@pytest.mark.filterwarnings("ignore::subband.DecodeWarning", "ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_mutated_files_raise_only_subband_errors(name, tmp_path, pytestconfig):
    path = WRITERS[name](tmp_path)
    subband.open(path).read()
    mutator, versions = Mutator(path.read_bytes()), {hash(path.read_bytes())}
    for seed in range(pytestconfig.getoption("--mutations")):
        path.write_bytes(mutator.mutate(random.Random(f"{name}{seed}")))
        versions.add(hash(path.read_bytes()))
        for call in generate_calls(path):
            with contextlib.suppress(subband.Error):
                call()
    assert len(versions) > 1


@pytest.mark.parametrize("attribute", ["SizeX", "SizeT", "PlaneCount"])
def test_rejects_ome_xml_with_more_planes_than_the_file_can_hold(tmp_path, attribute):
    with tifffile.TiffFile(path := WRITERS["ome_channels"](tmp_path), mode="r+b") as tiff:
        xml = re.sub(rf' {attribute}="\d+"', f' {attribute}="99999999"', tiff.ome_metadata)
        tiff.pages.first.tags["ImageDescription"].overwrite(xml)
    with pytest.raises(subband.InvalidDataError, match=r"declares \d+ planes, but the file has 4 pages"):
        subband.open(path)


@pytest.mark.parametrize("name", ["leica", "ndpi"])
def test_slide_with_an_invalid_bit_depth_is_unsupported(tmp_path, name):
    data = bytearray(WRITERS[name](tmp_path).read_bytes())
    with tifffile.TiffFile(io.BytesIO(data), is_ndpi=name == "ndpi") as tiff:
        for page in tiff.pages:
            offset = page.aspage().tags["BitsPerSample"].valueoffset
            data[offset : offset + 2] = b"\xff\0"
    with pytest.raises(subband.UnsupportedError, match="bits is not supported"):
        subband.open(data)
