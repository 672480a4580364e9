"""`subband.open` and `subband.read_series` on DICOM files."""

import errno
import io
import math
import resource

import imagecodecs
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom.uid import MPEG2MPML, HTJ2KLossless, JPEGBaseline8Bit, JPEGLosslessSV1

import subband
from containers import convert_to_ycbcr, make_dataset, subsample_image, write_dicom, write_dicom_slide, write_series
from samples import SYCC, corrupt_last_block, encode_classic, encode_ht, make_image, make_jp2

IMAGE = make_image(150, 203)
VOLUME = np.stack([make_image(24, 40, 1, np.int16, seed, bits=12) for seed in range(6)])


def read_with_pydicom(path, plugin="pylibjpeg"):
    return pydicom.pixels.pixel_array(path, decoding_plugin=plugin)


@pytest.mark.parametrize(("fragments", "table"), [(1, "basic"), (1, "extended"), (1, None), (3, "basic"), (3, None)])
@pytest.mark.parametrize("count", [1, 6])
def test_finds_frames_for_each_fragmentation_and_offset_table(tmp_path, fragments, table, count):
    path = write_dicom(
        tmp_path / "file", list(map(encode_classic, VOLUME[:count])), VOLUME[0], fragments=fragments, table=table
    )
    data = path.read_bytes()
    for source in (path, data, data[132:], b"II*\0" + data[4:] + b"\0" * 7):
        file = subband.open(source)
        assert (file.shape, file.frames) == (read_with_pydicom(path).shape, count)
        assert_array_equal(file.read(), VOLUME[:count].squeeze(), strict=True)
    out = np.empty_like(VOLUME[:count, 2:6, 1:4].squeeze())
    assert_array_equal(file.read((1, 2, 3, 4), out=out), VOLUME[:count, 2:6, 1:4].squeeze())


def test_separates_padded_frames_without_offset_table(tmp_path):
    frames = [encode_classic(image) + bytes(32) for image in VOLUME]
    assert_array_equal(
        subband.open(write_dicom(tmp_path / "a", frames, VOLUME[0], fragments=3, table=None)).read(), VOLUME
    )
    with pytest.raises(subband.TruncatedError, match="6 frames, expected 7"):
        subband.open(write_dicom(tmp_path / "a", frames, VOLUME[0], fragments=3, table=None, NumberOfFrames=7))


@pytest.mark.parametrize(
    ("coded", "bits", "declared", "stored_bits"),
    [
        (np.uint16, 13, np.int16, 13),
        (np.uint16, 12, np.int16, 16),
        (np.uint16, 16, np.int16, 12),
        (np.int16, 13, np.uint16, 13),
        (np.int16, 16, np.uint16, 16),
        (np.int16, 14, np.int16, 12),
        (np.uint8, 8, np.uint16, 8),
        (np.uint8, 8, np.int8, 8),
        (np.uint8, 6, np.int8, 6),
    ],
)
def test_dataset_overrides_signedness_as_in_pydicom(
    tmp_path, coded, bits, declared, stored_bits, backend, copy_to_host
):
    image = make_image(24, 40, 1, coded, bits=bits)
    path = write_dicom(
        tmp_path / "file", [encode_classic(image, bitspersample=bits)], image.astype(declared), BitsStored=stored_bits
    )
    file, expected = subband.open(path, backend=backend), read_with_pydicom(path)
    assert file.dtype == (np.int16 if declared == np.int8 else declared)
    assert_array_equal(copy_to_host(file.read(device=backend)), expected)
    assert_array_equal(copy_to_host(file.read(device=backend, mean=3, std=2)), (expected.astype(np.float32) - 3) / 2)


@pytest.mark.parametrize(("declared", "stored_bits"), [(np.int8, 8), (np.uint8, 6), (np.int8, 7)])
def test_dataset_overrides_jpeg_bit_depth(tmp_path, declared, stored_bits, backend):
    image = make_image(24, 40, 1)
    frames = [bytes(imagecodecs.jpeg8_encode(image))]
    path = write_dicom(tmp_path / "file", frames, image.astype(declared), JPEGBaseline8Bit, BitsStored=stored_bits)
    assert_array_equal(subband.open(path, backend=backend).read(), read_with_pydicom(path, "pillow"))


@pytest.mark.parametrize(
    ("stream", "photometric", "error"),
    [
        (encode_classic(IMAGE, mct=True), "YBR_RCT", 0),
        (encode_classic(IMAGE, mct=True, reversible=False), "YBR_ICT", 3),
        (encode_classic(IMAGE, mct=False), "RGB", 0),
        (encode_classic(convert_to_ycbcr(IMAGE), mct=False), "YBR_FULL", 2),
        (make_jp2(convert_to_ycbcr(IMAGE), SYCC), "YBR_FULL", 2),
        (
            make_jp2(IMAGE, SYCC).split(b"jp2c")[0][:-4] + b"\0\0\0\0jp2c" + encode_classic(IMAGE, mct=True),
            "YBR_RCT",
            0,
        ),
    ],
    ids=["rct", "ict", "rgb", "full", "full-in-jp2", "rct-in-jp2"],
)
def test_color_is_converted_exactly_once(tmp_path, stream, photometric, error):
    path = write_dicom(tmp_path / "file", [stream], IMAGE, PhotometricInterpretation=photometric)
    assert np.abs(subband.open(path).read().astype(int) - IMAGE).max() <= error


def test_reads_tiled_full_and_tiled_sparse_slides(tmp_path, backend, copy_to_host):
    planes = np.stack([IMAGE, IMAGE[::-1]])
    full = subband.open(
        write_dicom_slide(tmp_path / "full", planes, encode=encode_ht, syntax=HTJ2KLossless), backend=backend
    )
    assert_array_equal(copy_to_host(full.read(device=backend)), planes)
    tile_indices = [index for index in np.random.default_rng(0).permutation(24).tolist() if index not in (0, 17)]
    sparse = subband.open(write_dicom_slide(tmp_path / "sparse", planes, tile_indices=tile_indices), backend=backend)
    planes[0, :64, :64] = planes[1, 64:128, 64:128] = 255
    assert_array_equal(copy_to_host(sparse.read(device=backend)), planes)


def test_directory_pyramid_matches_openslide(tmp_path):
    openslide = pytest.importorskip("openslide")
    options = {"PhotometricInterpretation": "RGB", "encode": lambda tile: encode_classic(tile, mct=False)}
    write_dicom_slide(tmp_path / "a", [subsample_image(IMAGE, 4)], **options)
    reference = openslide.OpenSlide(write_dicom_slide(tmp_path / "b", [IMAGE], **options))
    write_dicom_slide(tmp_path / "c", [IMAGE[:9]], ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"])
    (tmp_path / "notes").write_text("not DICOM")
    file = subband.open(tmp_path)
    assert len(file.levels) == 2
    for level, size in enumerate(reference.level_dimensions):
        assert_array_equal(file.read(level=level), np.asarray(reference.read_region((0, 0), level, size))[..., :3])
    write_dicom_slide(tmp_path / "d", [IMAGE[:70]], SeriesInstanceUID="9.9")
    with pytest.raises(subband.InvalidArgumentError, match="more than one DICOM series"):
        subband.open(tmp_path)


def test_concatenation_requires_its_directory(tmp_path):
    for name, tile_indices in (("a", range(5, 12)), ("b", range(5))):
        options = {
            "ConcatenationUID": "1.9",
            "InConcatenationTotalNumber": 2,
            "ConcatenationFrameOffsetNumber": tile_indices[0],
        }
        write_dicom_slide(
            tmp_path / name, [IMAGE], tile_indices=tile_indices, DimensionOrganizationType="TILED_FULL", **options
        )
    assert_array_equal(subband.open(tmp_path).read(), IMAGE)
    with pytest.raises(subband.InvalidArgumentError, match="open the directory"):
        subband.open(tmp_path / "b")


def test_truncated_slide_decodes_remaining_tiles(tmp_path):
    data = write_dicom_slide(tmp_path / "slide", [IMAGE]).read_bytes()
    batch = subband.open(data[: len(data) // 2]).read_regions([(0, 0, 99, 20), (0, 130, 99, 20)])
    assert [(error.index, error.code) for error in batch.errors] == [(1, "truncated")]
    assert_array_equal(batch.groups[0].tensor[0], IMAGE[:20, :99])
    for size in range(140, 900, 37):
        with pytest.raises((subband.TruncatedError, subband.InvalidDataError)):
            subband.open(data[:size]).read()


def test_rejects_unsupported_transfer_syntax_by_name(tmp_path):
    with pytest.raises(subband.UnsupportedError, match="MPEG2 Main Profile"):
        subband.open(write_dicom(tmp_path / "file", [b"\xff\xd8"], IMAGE, MPEG2MPML))


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_reads_lossless_jpeg(tmp_path, backend, dtype):
    image = make_image(channels=1, dtype=dtype)
    stream = imagecodecs.jpeg8_encode(image.view(np.uint16), lossless=True, bitspersample=16)
    with subband.open(write_dicom(tmp_path / "file", [stream], image, JPEGLosslessSV1), backend=backend) as file:
        assert_array_equal(file.read(), image, strict=True)


def test_series_is_sorted_into_one_volume(tmp_path, backend, copy_to_host, copy_to_device):
    paths = write_series(tmp_path, VOLUME, fragments=2)
    (tmp_path / ".DS_Store").write_text("not DICOM")
    report = make_dataset(SOPClassUID=pydicom.uid.BasicTextSRStorage, SOPInstanceUID="1.5")
    report.save_as(tmp_path / "report", implicit_vr=True, enforce_file_format=True)
    series = subband.read_series(tmp_path, backend, backend=backend)
    assert_array_equal(copy_to_host(series.volume), VOLUME, strict=True)
    assert (series.spacing, series.orientation) == ((2.5, 0.5, 0.75), (1, 0, 0, 0, 1, 0))
    assert (series.rescale_slope.tolist(), series.rescale_intercept.tolist()) == ([1] * 6, [-1024] * 6)
    assert (series.sources, series.positions[1].tolist()) == (list(map(str, paths)), [-10, -20, -2.5])
    out = copy_to_device(np.empty(VOLUME.shape, np.float16), backend)
    assert subband.read_series(sorted(paths), backend, dtype="float16", mean=1024, std=500, out=out).volume is out
    assert_array_equal(copy_to_host(out), ((VOLUME - np.float32(1024)) / np.float32(500)).astype(np.float16))


def test_native_scanner_matches_pydicom(tmp_path, monkeypatch):
    nested = make_dataset(Rows=3, ImagePositionPatient=[9, 9, 9], ReferencedImageSequence=[make_dataset(Columns=5)])
    nested.is_undefined_length_sequence_item = True
    sequence = pydicom.DataElement("IconImageSequence", "SQ", [nested, make_dataset(Rows=4)], is_undefined_length=True)
    paths = write_series(tmp_path, VOLUME, elements=[sequence], ImageOrientationPatient=[0, 1, 0, 1, 0, 0])
    without_preamble = subband.read_series([io.BytesIO(path.read_bytes()[132:]) for path in paths])
    monkeypatch.delattr(pydicom, "dcmread")
    scanned = subband.read_series(paths)
    for name in ("volume", "spacing", "rescale_slope", "rescale_intercept", "positions", "orientation"):
        assert_array_equal(getattr(scanned, name), getattr(without_preamble, name))
    assert_array_equal(scanned.volume, VOLUME[::-1])


def test_reads_enhanced_multiframe_file_as_series(tmp_path):
    def make_groups(index):
        return make_dataset(
            PlanePositionSequence=[make_dataset(ImagePositionPatient=[0, 0, -index])],
            PixelValueTransformationSequence=[make_dataset(RescaleSlope=index + 1, RescaleIntercept=0)],
        )

    shared = make_dataset(
        PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[make_dataset(PixelSpacing=[2, 3])],
    )
    options = {
        "PerFrameFunctionalGroupsSequence": list(map(make_groups, range(6))),
        "SharedFunctionalGroupsSequence": [shared],
    }
    series = subband.read_series(
        write_dicom(tmp_path / "file", list(map(encode_classic, VOLUME)), VOLUME[0], **options)
    )
    assert_array_equal(series.volume, VOLUME[::-1])
    assert (series.spacing, series.rescale_slope.tolist()) == ((1, 2, 3), [6, 5, 4, 3, 2, 1])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"SeriesInstanceUID": "7.7"}, "SeriesInstanceUID"),
        ({"Rows": 23}, "Rows"),
        ({"PixelRepresentation": 0}, "PixelRepresentation"),
        ({"PixelSpacing": [0.5, 0.5]}, "PixelSpacing"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "ImageOrientationPatient"),
        ({"ImagePositionPatient": [-10, -20, 0]}, "same position"),
        ({"ImagePositionPatient": None}, "ImagePositionPatient"),
    ],
)
def test_rejects_mixed_series(tmp_path, attributes, cause):
    (tmp_path / "other").mkdir()
    paths = write_series(tmp_path, VOLUME)[1:] + write_series(tmp_path / "other", VOLUME[:1], **attributes)
    with pytest.raises(subband.InvalidArgumentError, match=f"mixed.*({cause}.*other|other.*{cause})"):
        subband.read_series(paths)


def test_spacing_is_nan_for_gaps_and_missing_positions(tmp_path):
    paths = write_series(tmp_path, VOLUME)
    with pytest.warns(subband.DecodeWarning, match="2.5 to 5 mm"):
        assert math.isnan(subband.read_series(paths[:2] + paths[3:]).spacing[0])
    assert subband.read_series(paths[:1]).volume.shape == (1, 24, 40)
    paths = write_series(tmp_path, VOLUME, ImagePositionPatient=None)
    series = subband.read_series(paths)
    assert math.isnan(series.spacing[0])
    assert series.sources == sorted(paths)


def test_reads_tilted_series_with_mixed_bit_depths(tmp_path):
    options = {"slice_spacing": -2, "ImageOrientationPatient": [1, 0, 0, 0, 0.8, -0.6]}
    first = write_series(tmp_path, VOLUME[:1], BitsStored=12, **options)[0].read_bytes()[132:]
    series = subband.read_series([first, *write_series(tmp_path, VOLUME, **options)[1:]])
    assert_array_equal(series.volume, VOLUME[::-1])
    assert series.spacing[0] == pytest.approx(1.6)


@pytest.mark.parametrize("read", [subband.open, subband.read_series])
def test_missing_or_unreadable_file_in_directory_is_an_error(tmp_path, monkeypatch, read):
    write_dicom_slide(tmp_path / "IM0", [IMAGE]) if read is subband.open else write_series(tmp_path, VOLUME)
    (tmp_path / "._last.DCM").write_text("macOS leaves these")
    (tmp_path / ".lock").symlink_to("nowhere")
    read(tmp_path)
    (tmp_path / "last.DCM").touch()
    with pytest.raises(subband.InvalidDataError, match=r"/last\.DCM"):
        read(tmp_path)

    (tmp_path / "last.DCM").unlink()
    (tmp_path / "last.DCM").symlink_to("gone")
    with pytest.raises(subband.InvalidDataError, match=r"/last\.DCM.*a broken link"):
        read(tmp_path)
    (tmp_path / "gone").touch()

    def open_with_permission_error(path, *arguments, **options):  # File permissions have no effect on root.
        if path.endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return open(path, *arguments, **options)

    (tmp_path / "last.DCM").rename(tmp_path / "locked")
    monkeypatch.setattr("subband._containers.sources.open", open_with_permission_error, raising=False)
    with pytest.raises(subband.IoError, match=r"locked.*denied"):
        read(tmp_path)


@pytest.mark.parametrize("content", [b"", bytes(100), bytes(5000), b"<html>Not found</html>"])
@pytest.mark.parametrize(
    "names",
    [["IM8", "IM9", "IM10"], ["1.2.9", "1.2.10", "1.2.3.11"], ["a7.IMA", "19f.IMA", "c0de.ima"], ["Z2K", "8QX", "KL5"]],
)
def test_detects_missing_last_slice_by_file_name(tmp_path, names, content):
    for path, name in zip(write_series(tmp_path, VOLUME[:3]), names, strict=True):
        path.rename(tmp_path / name)
    for other in "README", f"{names[0]}.json", "viewer32.exe":
        (tmp_path / other).write_text("not DICOM")
    assert_array_equal(subband.read_series(tmp_path).volume, VOLUME[:3])
    (tmp_path / names[-1]).write_bytes(content)
    with pytest.raises(subband.InvalidDataError, match=f"{names[-1]}: it is named like a DICOM file"):
        subband.read_series(tmp_path)


def test_other_empty_file_warns(tmp_path):
    write_series(tmp_path, VOLUME)
    (tmp_path / "LOCKFILE").touch()
    with pytest.warns(subband.DecodeWarning, match="LOCKFILE is empty") as warnings:
        assert_array_equal(subband.read_series(tmp_path).volume, VOLUME)
    assert warnings[0].filename == __file__


def test_error_names_corrupt_slice(tmp_path):
    paths = write_series(tmp_path, VOLUME, encode=encode_ht, syntax=HTJ2KLossless)
    valid_data = paths[2].read_bytes()
    stream = encode_ht(VOLUME[2])
    for corrupt_data in (
        valid_data.replace(stream, corrupt_last_block(stream)),
        valid_data[:-300],
        valid_data[:400],
        b"text",
    ):
        paths[2].write_bytes(corrupt_data)
        with pytest.raises((subband.InvalidDataError, subband.TruncatedError), match=paths[2].name):
            subband.read_series(paths)
    paths[2].unlink()
    with pytest.raises(subband.IoError, match=paths[2].name):
        subband.read_series(paths)


def test_series_may_exceed_open_file_limit(tmp_path):
    volume = np.arange(150, dtype=np.uint8).reshape(-1, 1, 1).repeat(2, 1)
    paths, limits = write_series(tmp_path, volume), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        assert_array_equal(subband.read_series(paths, threads=2).volume, volume)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
