"""Irregular DICOM files and directories, whose frames, planes, levels or slices could be dropped or misindexed."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal

import subband
from containers import (
    make_dataset,
    pad_to_tiles,
    split_into_tiles,
    subsample_image,
    write_dicom,
    write_dicom_slide,
    write_series,
)
from samples import encode_classic, make_image

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

IMAGE = make_image(200, 330, 1)
VOLUME = np.stack([make_image(32, 32, 1, seed=seed) for seed in range(4)])
FRAMES = list(map(encode_classic, VOLUME))


def make_spacing(spacing, **attributes):
    measures = make_dataset(PixelSpacing=[spacing, spacing], **attributes)
    return {"SharedFunctionalGroupsSequence": [make_dataset(PixelMeasuresSequence=[measures])]}


def make_optical_paths(*names):
    return {"OpticalPathSequence": [make_dataset(OpticalPathIdentifier=name) for name in names]}


def write_sparse_slide(path, frames, z=lambda plane, tile: 0, make_group=lambda plane: {}, **attributes):
    """`frames` are pairs of a plane of VOLUME and one of its four tiles."""

    def make_groups(plane, tile):
        position = make_dataset(
            ColumnPositionInTotalImagePixelMatrix=tile % 2 * 16 + 1,
            RowPositionInTotalImagePixelMatrix=tile // 2 * 16 + 1,
            ZOffsetInSlideCoordinateSystem=round(z(plane, tile), 6),
        )
        return make_dataset(PlanePositionSlideSequence=[position], **make_group(plane))

    attributes["PerFrameFunctionalGroupsSequence"] = [make_groups(*frame) for frame in frames]
    attributes.setdefault("TotalPixelMatrixFocalPlanes", 1)
    return write_dicom_slide(path, VOLUME, 16, [4 * plane + tile for plane, tile in frames], **attributes)


def render_planes(frames, plane_count):
    planes = np.zeros_like(VOLUME[:plane_count])
    for plane, tile in frames:
        planes[plane, tile // 2 * 16 :, tile % 2 * 16 :][:16, :16] = split_into_tiles(VOLUME[plane], 16)[tile]
    return planes


@pytest.mark.parametrize("declared_count", [None, 0, 1, 3])
@pytest.mark.parametrize(("fragments", "table"), [(1, "basic"), (1, "extended"), (1, None), (3, "basic"), (2, None)])
def test_reads_frames_beyond_number_of_frames(tmp_path, declared_count, fragments, table):
    options = {"fragments": fragments, "table": table, "NumberOfFrames": declared_count}
    with pytest.warns(subband.DecodeWarning, match="NumberOfFrames.*has 4 frames"):
        assert_array_equal(subband.open(write_dicom(tmp_path / "a", FRAMES, VOLUME[0], **options)).read(), VOLUME)


def test_series_does_not_drop_undeclared_frames(tmp_path):
    options = {"NumberOfFrames": None, "ImagePositionPatient": [0, 0, 0]}
    with pytest.warns(subband.DecodeWarning, match="has 4 frames"):
        assert_array_equal(
            subband.read_series(write_dicom(tmp_path / "a", FRAMES, VOLUME[0], **options)).volume, VOLUME
        )


@pytest.mark.parametrize("offsets", [[0, -2, -4, -6], [7, 5, 3, 1]], ids=["relative", "absolute"])
def test_rt_dose_positions_come_from_grid_offsets(tmp_path, offsets):
    geometry = {"ImagePositionPatient": [1, 2, 7], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    path = write_dicom(tmp_path / "a", FRAMES, VOLUME[0], GridFrameOffsetVector=offsets, **geometry)
    series = subband.read_series(path)
    assert_array_equal(series.volume, VOLUME[::-1])
    assert series.positions.tolist() == [[1, 2, z] for z in (1, 3, 5, 7)]


@pytest.mark.parametrize("read", [subband.open, subband.read_series])
def test_truncated_file_in_directory_is_an_error(tmp_path, read):
    if read is subband.open:
        write_dicom_slide(tmp_path / "IM1", VOLUME[:1, ::2, ::2], 16)
        path = write_dicom_slide(tmp_path / "IM0", VOLUME[:1], 16)
    else:
        path = write_series(tmp_path, VOLUME[:2], SOPClassUID=pydicom.uid.RTDoseStorage)[-1]
    data = path.read_bytes()
    for size in range(128, data.index(b"\xe0\x7f\x10\x00") + 24, 3):
        path.write_bytes(data[:size])
        with pytest.raises((subband.TruncatedError, subband.InvalidDataError), match=path.name):
            read(tmp_path)


@pytest.mark.parametrize("read", [subband.open, subband.read_series])
def test_corrupt_header_raises_only_subband_errors(tmp_path, read):
    if read is subband.open:
        path = write_sparse_slide(tmp_path / "IM0", [(0, 0), (0, 3)], **make_spacing(0.5))
    else:
        path = write_series(tmp_path, VOLUME[:1])[0]
    data, random, error_count = path.read_bytes(), np.random.default_rng(0), 0
    for offset in range(132, data.index(b"\xe0\x7f\x10\x00") + 24, 3):
        path.write_bytes(data[:offset] + random.bytes(1) + data[offset + 1 :])
        try:
            read(tmp_path)
        except (subband.Error, subband.DecodeWarning):
            error_count += 1
    assert error_count > 20


def test_report_is_unsupported_not_truncated(tmp_path):
    report = make_dataset(SOPClassUID=pydicom.uid.BasicTextSRStorage, SOPInstanceUID="1.5")
    report.save_as(tmp_path / "report", implicit_vr=True, enforce_file_format=True)
    with pytest.raises(subband.UnsupportedError, match="not an image"):
        subband.open(tmp_path / "report")
    with pytest.raises(subband.InvalidArgumentError, match="no level of a DICOM slide"):
        subband.open(tmp_path)


@pytest.mark.parametrize("missing_part", [None, 0, 1, 2])
@pytest.mark.parametrize("organization", ["TILED_FULL", "TILED_SPARSE"])
@pytest.mark.parametrize("has_numbers", [False, True])
def test_concatenation_must_have_every_part(tmp_path, missing_part, organization, has_numbers):
    for part in {0, 1, 2} - {missing_part}:
        # Only InConcatenationTotalNumber reveals that a sparse image lacks its last part.
        total = 3 if organization == "TILED_SPARSE" and missing_part == 2 else None
        attributes = {
            "ConcatenationUID": "1.9",
            "InConcatenationNumber": part + 1 if has_numbers else None,
            "InConcatenationTotalNumber": total,
            "ConcatenationFrameOffsetNumber": 4 * part,
            "DimensionOrganizationType": organization,
        }
        write_dicom_slide(tmp_path / str(-part), VOLUME[:3], 16, range(4 * part, 4 * part + 4), **attributes)
    if missing_part is None:
        assert_array_equal(subband.open(tmp_path).read(), VOLUME[:3])
    else:
        with pytest.raises(subband.InvalidDataError, match="concatenation is missing"):
            subband.open(tmp_path)


@pytest.mark.parametrize("is_padded", [False, True])
def test_downsamples_come_from_pixel_spacing(tmp_path, is_padded):
    # The last two padded levels have the same size.
    downsamples = [1, 4, 16, 32]
    for downsample in downsamples:
        level = pad_to_tiles(subsample_image(IMAGE, downsample), 32 if is_padded else 1)
        spacing = make_spacing(float(f"{0.0002527 * downsample:.3g}"))
        write_dicom_slide(tmp_path / f"level{downsample}", [level], 32, **spacing)
    file = subband.open(tmp_path)
    assert file.downsamples == downsamples
    for index, downsample in enumerate(downsamples):
        assert_array_equal(file.read((192, 64, 128, 128), index), subsample_image(IMAGE[64:192, 192:320], downsample))


def test_directory_without_base_level_warns(tmp_path):
    write_dicom_slide(tmp_path / "a", [IMAGE], ImageType=["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED"])
    assert subband.open(tmp_path / "a").shape == IMAGE.shape
    with pytest.warns(subband.DecodeWarning, match="full resolution may be missing"):
        subband.open(tmp_path)


def test_level_without_image_type_is_kept_but_segmentation_is_not(tmp_path):
    write_dicom_slide(tmp_path / "a", [IMAGE], ImageType=None)
    write_dicom_slide(tmp_path / "b", [subsample_image(IMAGE, 2)])
    write_dicom_slide(tmp_path / "c", [IMAGE], ImageType=["DERIVED", "PRIMARY"], SeriesInstanceUID="9.9")
    assert subband.open(tmp_path).levels == [(200, 330), (100, 165)]


@pytest.mark.parametrize("level", [[IMAGE[:50]] * 2, [subsample_image(IMAGE, 2)]], ids=["other-area", "fewer-planes"])
def test_unusable_level_is_omitted_with_warning(tmp_path, level):
    write_dicom_slide(tmp_path / "a", [IMAGE, IMAGE])
    write_dicom_slide(tmp_path / "b", level)
    with pytest.warns(subband.DecodeWarning, match="is omitted"):
        assert subband.open(tmp_path).levels == [(2, 200, 330)]


def test_instance_per_optical_path_gives_frames_in_identifier_order(tmp_path):
    for plane, name in enumerate(["2", "10", "11"]):
        write_dicom_slide(tmp_path / f"base{-plane}", VOLUME[plane, None], 16, **make_optical_paths(name))
    write_dicom_slide(
        tmp_path / "reduced",
        VOLUME[[2, 0, 1], ::2, ::2],
        16,
        TotalPixelMatrixFocalPlanes=1,
        **make_optical_paths("11", "2", "10"),
    )
    file = subband.open(tmp_path)
    assert_array_equal(file.read(), VOLUME[:3])
    assert_array_equal(file.read(level=1), VOLUME[:3, ::2, ::2])
    (tmp_path / "base-1").unlink()
    with pytest.raises(subband.InvalidDataError, match="full-resolution file is missing"):
        subband.open(tmp_path)


def test_instance_per_focal_plane_gives_frames_in_z_order(tmp_path):
    for plane in range(3):
        origin = [make_dataset(ZOffsetInSlideCoordinateSystem=plane - 1)]
        write_dicom_slide(tmp_path / str(-plane), VOLUME[plane, None], 16, TotalPixelMatrixOriginSequence=origin)
    assert_array_equal(subband.open(tmp_path).read(), VOLUME[:3])


@pytest.mark.parametrize("dimension", ["segment", "optical path"])
def test_declared_plane_without_frames_is_background(tmp_path, dimension):
    def make_group(plane):
        if dimension == "segment":
            return {"SegmentIdentificationSequence": [make_dataset(ReferencedSegmentNumber=plane + 1)]}
        return {"OpticalPathIdentificationSequence": [make_dataset(OpticalPathIdentifier="dcba"[plane])]}

    segments = {"SegmentSequence": [make_dataset(SegmentNumber=number) for number in (1, 2, 3, 4)]}
    attributes = segments if dimension == "segment" else make_optical_paths(*"dcba")
    frames = [(2, 1), (0, 0), (0, 1)]
    path = write_sparse_slide(tmp_path / "a", frames, make_group=make_group, **attributes)
    assert_array_equal(subband.open(path).read(), render_planes(frames, 4))


ALL_FRAMES = [(plane, tile) for tile in (2, 0, 3, 1) for plane in (1, 2, 0)]


@pytest.mark.parametrize(
    ("frames", "tilt", "declared_count"),
    [
        (ALL_FRAMES, 0.01, 3),
        (ALL_FRAMES, 0.01, None),
        (ALL_FRAMES, 0.7, 3),
        (ALL_FRAMES[1:-1], 0.01, 3),
        ([(0, 0), (1, 1), (2, 2)], 0, 3),
        ([(0, 0), (1, 0), (1, 1), (2, 1)], 0, None),
        ([(0, 0), (2, 0)], 0, 3),
    ],
)
def test_sparse_focal_planes_keep_their_index(tmp_path, frames, tilt, declared_count):
    attributes = make_spacing(0.5, SpacingBetweenSlices=0.001) | {"TotalPixelMatrixFocalPlanes": declared_count}
    path = write_sparse_slide(tmp_path / "a", frames, lambda plane, tile: plane + tilt * tile, **attributes)
    assert_array_equal(subband.open(path).read(), render_planes(frames, 3))


def test_rejects_ambiguous_focal_planes(tmp_path):
    attributes = {"TotalPixelMatrixFocalPlanes": 3}
    path = write_sparse_slide(tmp_path / "a", ALL_FRAMES[1:], lambda plane, tile: plane + 0.7 * tile, **attributes)
    with pytest.raises(subband.UnsupportedError, match="3 focal planes"):
        subband.open(path)


def write_uncounted_stack(path, streams):
    return write_dicom(path, streams, VOLUME[0], table=None, NumberOfFrames=None)


def test_uncounted_frames_may_mix_codestreams_and_jp2_files(tmp_path):
    streams = [bytes(imagecodecs.jpeg2k_encode(VOLUME[i], codecformat=("j2k", "jp2")[i % 2])) for i in range(4)]
    with pytest.warns(subband.DecodeWarning, match="has 4 frames"):
        assert_array_equal(subband.open(write_uncounted_stack(tmp_path / "a", streams)).read(), VOLUME)


def test_corrupt_uncounted_frame_does_not_shift_the_others(tmp_path):
    streams = [bytes(50) if index == 1 else encode_classic(image) for index, image in enumerate(VOLUME)]
    with pytest.warns(subband.DecodeWarning, match="has 4 frames"):
        file = subband.open(write_uncounted_stack(tmp_path / "a", streams))
    assert_array_equal(file.read(frame=2), VOLUME[2])
    with pytest.raises(subband.InvalidDataError):
        file.read(frame=1)


def test_uncounted_stack_truncated_between_frames_is_an_error(tmp_path):
    data = write_uncounted_stack(tmp_path / "a", FRAMES).read_bytes()
    with pytest.raises(subband.TruncatedError, match="after 3 frames"):
        subband.open(data[: data.rindex(b"\xfe\xff\x00\xe0")])


@pytest.mark.filterwarnings("ignore:Invalid value for VR IS")
@pytest.mark.parametrize("value", [b"1A", b"4\\"])
def test_invalid_number_of_frames_counts_as_absent(tmp_path, value):
    data = write_dicom(tmp_path / "a", FRAMES, VOLUME[0]).read_bytes()
    element = b"\x28\x00\x08\x00IS\x02\x00"
    with pytest.warns(subband.DecodeWarning, match="has 4 frames"):
        assert_array_equal(subband.open(data.replace(element + b"4 ", element + value)).read(), VOLUME)


@pytest.mark.parametrize("size", [1, 128, 131])
def test_slice_truncated_in_preamble_is_an_error_whatever_its_name(tmp_path, size):
    path = write_series(tmp_path, VOLUME)[-1].rename(tmp_path / "last")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(subband.TruncatedError, match="last"):
        subband.read_series(tmp_path)


@pytest.mark.parametrize("plane_indices", [(0, 1), (0, 3), (1, 2), (3,)])
def test_empty_focal_planes_keep_their_index(tmp_path, plane_indices):
    path = write_dicom_slide(
        tmp_path / "a",
        list(VOLUME),
        tile_size=32,
        tile_indices=plane_indices,
        TotalPixelMatrixOriginSequence=[make_dataset(ZOffsetInSlideCoordinateSystem=0)],
        **make_spacing(1, SpacingBetweenSlices=0.001),
    )
    assert_array_equal(subband.open(path).read(), VOLUME * np.isin(range(4), plane_indices)[:, None, None])
