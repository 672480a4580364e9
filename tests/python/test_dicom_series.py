"""`find_series`, and the arrangement, values and geometry of `read_series`."""

import pickle
import shutil

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from pydicom.fileset import FileSet
from pydicom.pixels import apply_modality_lut, apply_voi_lut

import subband
from containers import make_dataset
from dicom_writers import AXIAL, make_frame_groups, make_lookup_table, write_image, write_report, write_slices
from samples import make_image

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

FRAMES = np.stack([make_image(8, 10, 1, np.int16, seed, bits=12) for seed in range(12)])
VOLUME = FRAMES[:4]
SAGITTAL = [0, 1, 0, 0, 0, -1]


def read_volumes(root):
    return [subband.read_series(found).volume.tolist() for found in subband.find_series(root)]


def write_export(root):
    """Write VOLUME with a localizer, a duplicate and reports, and a second series. Return the slices of VOLUME."""
    directory = root / "patient/study/ct"
    paths = write_slices(
        directory, VOLUME, SeriesNumber=2, SeriesDescription="Thorax ü", SpecificCharacterSet="ISO_IR 192"
    )
    localizer = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "ImageOrientationPatient": SAGITTAL}
    write_slices(directory, FRAMES[4:5], "scout", SeriesNumber=2, **localizer)
    shutil.copy(paths[1], directory / "copy")
    write_report(directory / "report")
    (root / "README.txt").write_text("not DICOM")
    write_slices(
        root / "patient/study/other", FRAMES[5:8], SeriesInstanceUID="1.2.1", SeriesNumber=3, syntax=uid.RLELossless
    )
    return paths


@pytest.mark.parametrize("form", ["directory", "zip", "zip in directory", "list", "url"])
def test_finds_series_among_localizers_duplicates_and_reports(tmp_path, form):
    write_export(root := tmp_path / "export")
    archive = shutil.make_archive(tmp_path / "zipped/export", "zip", root)
    source = {
        "directory": root,
        "zip": archive,
        "zip in directory": tmp_path / "zipped",
        "list": sorted((root / "patient/study").iterdir()),
        "url": f"zip://patient::{archive}",
    }[form]
    found = pickle.loads(pickle.dumps(subband.find_series(source)))
    assert [(series.uid, series.modality, series.shape, len(series.sources)) for series in found] == [
        ("1.2.3", "CT", (4, 8, 10), 4),
        ("1.2.3", "CT", (1, 8, 10), 1),
        ("1.2.1", "CT", (3, 8, 10), 3),
    ]
    assert found[0].description == "Thorax ü"
    assert_array_equal(np.concatenate([subband.read_series(series).volume for series in found]), FRAMES[:8])


def test_read_series_omits_localizers_duplicates_and_dose_reports(tmp_path):
    directory = write_export(tmp_path)[0].parent
    write_image(directory / "dose", FRAMES[:1, :5], SOPClassUID=uid.SecondaryCaptureImageStorage)
    resent = pydicom.dcmread(directory / "IM2")
    resent.SOPInstanceUID = "1.9"
    resent.save_as(directory / "resent")
    assert_array_equal(subband.read_series(directory).volume, VOLUME)


def test_private_object_with_rows_is_not_a_truncated_image(tmp_path):
    write_slices(tmp_path, VOLUME)
    identity = {"SOPClassUID": "1.3.46.670589.11.0.0.12.2", "SOPInstanceUID": "1.5", "SeriesInstanceUID": "1.2.3"}
    series_data = make_dataset(Modality="MR", Rows=8, Columns=10, **identity)
    series_data.save_as(tmp_path / "XX_0005", implicit_vr=True, enforce_file_format=True)
    assert read_volumes(tmp_path) == [VOLUME.tolist()]


def test_second_export_of_a_slice_is_a_duplicate(tmp_path):
    options = {"SOPInstanceUID": lambda index: f"1.{index}"}
    write_slices(tmp_path, VOLUME, **options)
    options |= {"SeriesDescription": "new", "WindowCenter": 40, "WindowWidth": 400, "NumberOfFrames": 1}
    write_slices(tmp_path, VOLUME[:2], "copy", syntax=uid.RLELossless, **options)
    assert read_volumes(tmp_path) == [VOLUME.tolist()]


def test_copy_of_a_deflated_file_is_a_duplicate(tmp_path):
    paths = write_slices(tmp_path, VOLUME, syntax=uid.DeflatedExplicitVRLittleEndian, InstanceNumber=None)
    shutil.copy(paths[0], tmp_path / "copy")
    assert read_volumes(tmp_path) == [subband.read_series(tmp_path).volume.tolist()] == [VOLUME.tolist()]


def test_study_uid_of_each_file_does_not_split_a_series(tmp_path):
    write_slices(tmp_path, VOLUME, StudyInstanceUID=lambda index: f"1.{index}")
    assert read_volumes(tmp_path) == [VOLUME.tolist()]


def test_many_shifted_time_points_are_separate_volumes(tmp_path):
    for index in range(17):
        write_slices(tmp_path, VOLUME[:3], f"{index}_", origin=(0, 0, 0.03 * index), AcquisitionNumber=index)
    assert [found.shape for found in subband.find_series(tmp_path)] == [(3, 8, 10)] * 17


def test_found_dtype_is_that_of_the_volume(tmp_path):
    write_slices(tmp_path, np.abs(VOLUME).astype(np.uint64))
    (found,) = subband.find_series(tmp_path)
    assert found.dtype == subband.read_series(found).volume.dtype == np.int64


def test_equal_uids_do_not_make_different_images_duplicates(tmp_path):
    write_slices(tmp_path / "ct", VOLUME, SOPInstanceUID="1.1")
    assert_array_equal(subband.read_series(tmp_path).volume, VOLUME)
    write_slices(
        tmp_path / "dx", VOLUME, SOPInstanceUID="1.1", InstanceNumber=1, Modality="DX", ImagePositionPatient=None
    )
    assert read_volumes(tmp_path / "dx") == VOLUME[:, None].tolist()


def test_dicomdir_selects_its_files_whatever_their_case(tmp_path):
    file_set = FileSet()
    study = {"PatientID": "1", "StudyDate": "20200101", "StudyTime": "10", "StudyID": "1", "SeriesNumber": 1}
    for path in write_slices(tmp_path / "source", VOLUME, **study):
        file_set.add(path)
    file_set.write(root := tmp_path / "disc")
    write_slices(root / "unlisted", VOLUME, SeriesInstanceUID="9")
    (root / "PT000000").rename(root / "pt000000")
    assert read_volumes(root / "DICOMDIR") == [VOLUME.tolist()]
    next(root.glob("pt*/*/*/IM000003")).unlink()
    with pytest.raises(subband.Error, match="IM000003"):
        subband.read_series(root / "DICOMDIR")


@pytest.mark.parametrize("size", [0, 200, 600])
def test_corrupt_file_fails_only_its_series(tmp_path, size):
    path = write_export(tmp_path)[-1]
    path.write_bytes(path.read_bytes()[:size])
    with pytest.warns(subband.DecodeWarning, match="IM3"):
        corrupt, _, other = subband.find_series(tmp_path)
    with pytest.raises((subband.TruncatedError, subband.InvalidDataError), match="IM3"):
        subband.read_series(corrupt)
    assert_array_equal(subband.read_series(other).volume, FRAMES[5:8])


@pytest.mark.parametrize("seed", range(6))
def test_affine_maps_each_voxel_to_its_patient_position(tmp_path, seed):
    random = np.random.default_rng(seed)
    row, column, _ = np.round(np.linalg.qr(random.normal(size=(3, 3)))[0], 8)
    step = random.choice([-2, 3]) * np.cross(row, column) + random.normal() * column
    paths = write_slices(tmp_path, VOLUME, step=step, ImageOrientationPatient=[*row.tolist(), *column.tolist()])
    series = subband.read_series(
        random.permutation(paths), region=(2, 1, 5, 6), slices=slice(seed % 2, None, 1 + seed % 2)
    )
    assert series.metadata.SOPInstanceUID == pydicom.dcmread(series.sources[0]).SOPInstanceUID
    assert "PixelData" not in series.metadata
    for index, dataset in enumerate(map(pydicom.dcmread, series.sources)):
        assert_array_equal(series.volume[index], dataset.pixel_array[1:7, 2:7])
        expected = np.array(dataset.ImagePositionPatient) + (2 + 4) * 0.75 * row + (1 + 3) * 0.5 * column
        assert_allclose(series.affine @ [4, 3, index, 1], [*expected, 1], atol=1e-5)
    assert np.linalg.det(series.affine) > 0


@pytest.mark.parametrize(
    ("get_position", "message"),
    [
        (lambda index: [0, 0, index + (index > 5) * 2], "mm apart"),
        (lambda index: [0, 0, round(index + max(index - 6, 0) * 0.1, 2)], "mm apart"),
        (lambda index: [index**2, 0, index], "offset irregularly"),
    ],
)
def test_irregular_positions_have_no_affine(tmp_path, get_position, message):
    write_slices(tmp_path, FRAMES, ImagePositionPatient=get_position)
    with pytest.warns(subband.DecodeWarning, match=message):
        assert subband.read_series(tmp_path).affine is None


@pytest.mark.parametrize(
    "get_attributes",
    [
        lambda volume: {"EchoNumbers": volume + 1},
        lambda volume: {"EchoTime": 9 + volume, "InstanceNumber": lambda index: (volume + index) % 3},
        lambda volume: {"AcquisitionTime": lambda index: f"10{volume:02}{index:02}", "InstanceNumber": 9 - volume},
        lambda volume: {"InstanceNumber": lambda index: 4 * volume + index, "DiffusionBValue": [0, 1000, 500][volume]},
        lambda volume: {
            "InstanceNumber": lambda index: 3 * index + volume,
            "TriggerTime": lambda index: 40 * volume + index,
        },
    ],
    ids=["echo number", "echo time", "time", "b-value", "cardiac phase"],
)
def test_repeated_positions_get_a_leading_axis(tmp_path, get_attributes, backend, copy_to_host, copy_to_device):
    expected = FRAMES.reshape(3, 4, 8, 10)
    for index, volume in enumerate(expected):
        write_slices(tmp_path, volume, "cab"[index], RescaleSlope=index + 1, **get_attributes(index))
    (found,) = subband.find_series(tmp_path)
    series = subband.read_series(found, backend)
    assert found.shape == expected.shape
    assert_array_equal(copy_to_host(series.volume), expected)
    assert (series.rescale_slope[:, 0].tolist(), series.affine[2, 2]) == ([1, 2, 3], 2)
    out = copy_to_device(np.empty_like(expected[:, 1:3]), backend)
    assert_array_equal(
        copy_to_host(subband.read_series(tmp_path, backend, slices=[1, 2], out=out).volume), expected[:, 1:3]
    )


@pytest.mark.parametrize(
    ("count", "attributes", "cause"),
    [
        (3, {"EchoNumbers": 2}, "same position"),
        (4, {"origin": (90, -20, 5)}, "offset within their plane"),
        (4, {"origin": (-10, -20, 5.5), "AcquisitionNumber": 2}, "AcquisitionNumber"),
        (4, {"StudyInstanceUID": "1.3", "AcquisitionNumber": 2}, "StudyInstanceUID"),
        (4, {"ImageOrientationPatient": SAGITTAL, "step": (-1, 0, 0)}, "ImageOrientationPatient"),
    ],
)
def test_mixed_series_is_rejected_and_split(tmp_path, count, attributes, cause):
    write_slices(tmp_path, VOLUME, "a", EchoNumbers=1, AcquisitionNumber=1)
    write_slices(tmp_path, FRAMES[4:][:count], "b", **{"EchoNumbers": 1, "AcquisitionNumber": 1} | attributes)
    with pytest.raises(subband.InvalidArgumentError, match=f"mixed.*{cause}.*find_series"):
        subband.read_series(tmp_path)
    assert sorted(read_volumes(tmp_path)) == sorted([VOLUME.tolist(), FRAMES[4:][:count].tolist()])


@pytest.mark.parametrize(
    ("attributes", "error_type", "cause"),
    [
        ({}, subband.InvalidArgumentError, "do not assign"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, subband.UnsupportedError, "mosaic"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "VFRAME"]}, subband.UnsupportedError, "mosaic"),
    ],
)
def test_series_that_is_no_volume_reports_why(tmp_path, attributes, error_type, cause):
    write_slices(tmp_path, VOLUME, "a", **attributes)
    write_slices(tmp_path, FRAMES[4:8], "b", **attributes)
    (found,) = subband.find_series(tmp_path)
    for source in found, tmp_path:
        with pytest.raises(error_type, match=cause):
            subband.read_series(source)


def test_enhanced_file_with_two_stacks_and_two_echoes(tmp_path):
    groups = [make_frame_groups([0, 0, z], echo_time=time, StackID="1") for time in (5, 9) for z in range(4)]
    groups += [make_frame_groups([0, 0, 20 + z], echo_time=5, StackID="2") for z in range(4)]
    order = np.random.default_rng(0).permutation(12)
    path = write_image(tmp_path / "a", FRAMES[order], PerFrameFunctionalGroupsSequence=[groups[i] for i in order])
    assert read_volumes(path) == [FRAMES[:8].reshape(2, 4, 8, 10).tolist(), FRAMES[8:].tolist()]
    assert len(subband.read_series(subband.find_series(path)[1]).metadata.PerFrameFunctionalGroupsSequence) == 12
    with pytest.raises(subband.InvalidArgumentError, match="StackID"):
        subband.read_series(path)


@pytest.mark.parametrize(
    ("slice_indices", "shapes"), [([0, 1, 0, 1], [(2, 2, 8, 10)]), ([0, 1, 1, 2], [(2, 8, 10)] * 2)]
)
def test_segments_form_one_array_only_if_they_share_all_positions(tmp_path, slice_indices, shapes):
    groups = [make_frame_groups([0, 0, index]) for index in slice_indices]
    for index, group in enumerate(groups):
        group.SegmentIdentificationSequence = [make_dataset(ReferencedSegmentNumber=1 + index // 2)]
    path = write_image(tmp_path / "a", VOLUME, PerFrameFunctionalGroupsSequence=groups)
    assert [found.shape for found in subband.find_series(path)] == shapes
    assert_array_equal(np.reshape(read_volumes(path), VOLUME.shape), VOLUME)


def test_corrupt_zip_file_in_a_tree_warns(tmp_path):
    write_slices(tmp_path, VOLUME)
    (tmp_path / "other.zip").write_bytes(b"PK\3\4")
    with pytest.warns(subband.DecodeWarning, match=r"other\.zip is skipped"):
        assert read_volumes(tmp_path) == [VOLUME.tolist()]


@pytest.mark.parametrize(("modality", "second_origin"), [("RTDOSE", 0), ("RTDOSE", 1), ("OT", 0)])
def test_multi_frame_files_of_one_series_are_separate_volumes(tmp_path, modality, second_origin):
    grid = {"ImageOrientationPatient": AXIAL, "GridFrameOffsetVector": [0, 2, 4, 6], "Modality": modality}
    write_image(tmp_path / "a", VOLUME, ImagePositionPatient=[0, 0, 0], **grid)
    write_image(tmp_path / "b", FRAMES[4:8], ImagePositionPatient=[0, 0, second_origin], **grid)
    assert sorted(read_volumes(tmp_path)) == sorted([VOLUME.tolist(), FRAMES[4:8].tolist()])


@pytest.mark.parametrize("attributes", [{}, {"RescaleSlope": 1, "RescaleIntercept": 0}])
def test_rt_dose_is_rescaled_to_gray(tmp_path, attributes):
    geometry = {"ImagePositionPatient": [1, 2, 7], "ImageOrientationPatient": AXIAL, "PixelSpacing": [2, 2]}
    geometry |= attributes
    dose = np.abs(VOLUME).astype(np.uint32) * 100_000
    path = write_image(tmp_path / "a", dose, GridFrameOffsetVector=[0, 3, 6, 9], DoseGridScaling=1e-7, **geometry)
    series = subband.read_series(path, rescale=True)
    assert_allclose(series.volume, dose * 1e-7, rtol=1e-6)
    assert series.affine.tolist() == [[2, 0, 0, 1], [0, 2, 0, 2], [0, 0, 3, 7], [0, 0, 0, 1]]


def test_frames_that_share_one_top_level_position_have_no_geometry(tmp_path):
    geometry = {"ImagePositionPatient": [1, 2, 7], "ImageOrientationPatient": AXIAL}
    series = subband.read_series(write_image(tmp_path / "cine", VOLUME, PixelSpacing=[2, 2], **geometry))
    assert (series.volume.tolist(), series.affine) == (VOLUME.tolist(), None)
    spect = {"ImageType": ["ORIGINAL", "PRIMARY", "RECON TOMO"], "NumberOfSlices": 4, "SpacingBetweenSlices": -4}
    path = write_image(tmp_path / "spect", VOLUME, DetectorInformationSequence=[make_dataset(**geometry)], **spect)
    assert subband.read_series(path).positions[:, 2].tolist() == [-5, -1, 3, 7]


MODALITY_TRANSFORMS = [
    {"RescaleSlope": lambda index: 0.25 + index, "RescaleIntercept": lambda index: -100 * index},
    {"ModalityLUTSequence": lambda index: make_lookup_table(-500, np.arange(1000) ** 2 // (300 + index))},
    {},
]


@pytest.mark.parametrize("attributes", MODALITY_TRANSFORMS, ids=["linear", "table", "none"])
def test_rescale_matches_pydicom(tmp_path, attributes, backend, copy_to_host):
    datasets = map(pydicom.dcmread, write_slices(tmp_path, VOLUME, **attributes))
    expected = np.float32([apply_modality_lut(dataset.pixel_array, dataset) for dataset in datasets])
    series = subband.read_series(tmp_path, backend, rescale=True)
    assert_array_equal(copy_to_host(series.volume), expected, strict=True)
    assert np.isnan(series.rescale_slope).all() == ("ModalityLUTSequence" in attributes)
    normalized = subband.read_series(tmp_path, backend, rescale=True, mean=40, std=400).volume
    assert_allclose(copy_to_host(normalized), (expected - 40) / 400, atol=1e-5)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"WindowCenter": [900, 0], "WindowWidth": [1500, 5]},
        {"WindowCenter": 900, "WindowWidth": 1500, "VOILUTFunction": "SIGMOID"},
        {"VOILUTSequence": make_lookup_table(100, np.sqrt(np.arange(2000) * 8000).astype(int), 12)},
        {},
    ],
    ids=["linear", "sigmoid", "table", "none"],
)
def test_own_window_matches_pydicom(tmp_path, attributes, photometric):
    volume = (VOLUME + 2048).astype(np.uint16)
    paths = write_slices(tmp_path, volume, bits=12, PhotometricInterpretation=photometric, **attributes)
    expected = apply_voi_lut(volume, pydicom.dcmread(paths[0])) / 4095
    expected = 1 - expected if photometric == "MONOCHROME1" else expected
    assert_allclose(subband.read_series(tmp_path, window=True).volume, expected, atol=1e-6)


def test_window_is_in_modality_units(tmp_path):
    write_slices(tmp_path, VOLUME, RescaleSlope=2, RescaleIntercept=-1000)
    expected = np.clip((VOLUME * 2.0 - 1000 - 39.5) / 399 + 0.5, 0, 1)
    assert_allclose(subband.read_series(tmp_path, window=(40, 400)).volume, expected, atol=1e-6)


def test_malformed_slope_is_an_error_only_if_it_is_applied(tmp_path):
    path = write_slices(tmp_path, VOLUME, RescaleSlope=1.25)[2]
    path.write_bytes(path.read_bytes().replace(b"1.25", b"1.x5"))
    assert_array_equal(subband.read_series(tmp_path).rescale_slope, [1.25, 1.25, np.nan, 1.25])
    with pytest.raises(subband.InvalidDataError, match=r"IM2.*RescaleSlope"):
        subband.read_series(tmp_path, rescale=True)


def test_slices_decodes_only_the_selection(tmp_path):
    path = write_slices(tmp_path, VOLUME)[3]
    path.write_bytes(path.read_bytes()[:-20])
    assert_array_equal(subband.read_series(tmp_path, slices=slice(3)).volume, VOLUME[:3])
    assert_array_equal(subband.read_series(tmp_path, region=(0, 0, 10, 7)).volume, VOLUME[:, :7])
    with pytest.raises(subband.TruncatedError, match="IM3"):
        subband.read_series(tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        {"slices": slice(4, 9)},
        {"slices": [4]},
        {"slices": 2},
        {"region": (8, 0, 5, 5)},
        {"window": 3},
        {"out": VOLUME[:3].copy()},
    ],
)
def test_rejects_invalid_arguments(tmp_path, arguments):
    write_slices(tmp_path, VOLUME)
    with pytest.raises(subband.InvalidArgumentError, match=next(iter(arguments))):
        subband.read_series(tmp_path, **arguments)
