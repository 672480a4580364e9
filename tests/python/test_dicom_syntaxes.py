"""Every DICOM pixel encoding, compared with the written samples and with pydicom."""

import shutil

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid

import subband
from dicom_writers import LOSSLESS_SYNTAXES, write_image, write_slices
from samples import make_image

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

VOLUME = np.stack([make_image(9, 13, 1, np.int16, seed, bits=12) for seed in range(len(LOSSLESS_SYNTAXES))])
COLOR_FRAMES = np.stack([make_image(5, 7, seed=seed) for seed in range(3)])


@pytest.mark.parametrize("syntax", LOSSLESS_SYNTAXES)
def test_reads_signed_frames_and_regions(tmp_path, syntax, backend, copy_to_host):
    file = subband.open(write_image(tmp_path / "a", VOLUME[:3], syntax, bits=12), backend=backend)
    assert_array_equal(copy_to_host(file.read(device=backend)), VOLUME[:3], strict=True)
    assert_array_equal(file.read((2, 3, 5, 4), frame=1), VOLUME[1, 3:7, 2:7])


def test_series_may_mix_all_syntaxes(tmp_path, backend, copy_to_host):
    write_slices(tmp_path, VOLUME, syntax=LOSSLESS_SYNTAXES.__getitem__, bits=12)
    assert_array_equal(copy_to_host(subband.read_series(tmp_path, backend).volume), VOLUME, strict=True)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "u4", "i4", "i8"])
def test_unused_bits_are_ignored_as_in_pydicom(tmp_path, syntax, dtype):
    words = np.frombuffer(np.random.default_rng(0).bytes(30 * int(dtype[1])), dtype).reshape(2, 3, 5)
    path = write_image(tmp_path / "a", words, syntax, bits=8 * words.itemsize - 3)
    assert_array_equal(subband.open(path).read(), pydicom.dcmread(path).pixel_array)


@pytest.mark.parametrize(("high_bit", "shift"), [(15, 4), (11, 0), (16, 0), (0, 0)])
def test_high_bit_applies_only_if_valid(tmp_path, high_bit, shift):
    path = write_image(tmp_path / "a", VOLUME[:1] << shift, bits=12, HighBit=high_bit)
    assert_array_equal(subband.open(path).read(), VOLUME[0])


@pytest.mark.parametrize(("keyword", "dtype"), [("FloatPixelData", "f4"), ("DoubleFloatPixelData", "f8")])
def test_reads_float_pixel_data(tmp_path, keyword, dtype):
    frames = (VOLUME[:2] / 7).astype(dtype)
    dataset = pydicom.dcmread(write_image(tmp_path / "a", frames))
    del dataset.PixelData, dataset.PixelRepresentation, dataset.BitsStored
    setattr(dataset, keyword, frames.tobytes())
    dataset.save_as(tmp_path / "a")
    assert_array_equal(subband.open(tmp_path / "a").read(), frames, strict=True)


def test_one_bit_frames_need_not_start_on_a_byte(tmp_path, backend, copy_to_host):
    frames = (VOLUME[:9] > np.median(VOLUME)).astype(np.uint8)
    attributes = {"BitsAllocated": 1, "PixelData": pydicom.pixels.pack_bits(frames)}
    file = subband.open(write_image(tmp_path / "a", frames, bits=1, **attributes))
    assert_array_equal(copy_to_host(file.read(device=backend)), frames)


def test_big_endian_words_hold_swapped_bytes_across_odd_frames(tmp_path):
    data = np.frombuffer(COLOR_FRAMES.tobytes() + b"\0", "u2").byteswap().tobytes()
    element = pydicom.DataElement("PixelData", "OW", data)
    path = write_image(tmp_path / "a", COLOR_FRAMES, uid.ExplicitVRBigEndian, elements=[element])
    assert_array_equal(subband.open(path).read(), COLOR_FRAMES)


@pytest.mark.parametrize(
    ("photometric", "planar_configuration", "stored_channels"),
    [("RGB", 1, 3), ("YBR_FULL", 0, 3), ("YBR_FULL", 1, 3), ("YBR_FULL_422", 0, 2)],
)
def test_color_layouts_match_pydicom(tmp_path, photometric, planar_configuration, stored_channels):
    frames = COLOR_FRAMES[:, :, :6]
    attributes = {"PhotometricInterpretation": photometric, "PlanarConfiguration": planar_configuration}
    path = write_image(tmp_path / "a", frames, PixelData=frames[..., :stored_channels].tobytes(), **attributes)
    assert np.abs(subband.open(path).read().astype(int) - pydicom.dcmread(path).pixel_array).max() <= 1


def test_upsampled_data_that_still_declares_422_is_not_subsampled(tmp_path):
    full, mislabeled = (
        subband.open(write_image(tmp_path / name, COLOR_FRAMES, PhotometricInterpretation=name)).read()
        for name in ("YBR_FULL", "YBR_FULL_422")
    )
    assert_array_equal(mislabeled, full)


def test_native_length_must_cover_the_declared_frames(tmp_path):
    with pytest.raises(subband.TruncatedError, match=r"468 bytes.*describe 702"):
        subband.open(write_image(tmp_path / "a", VOLUME[:2], NumberOfFrames=3))
    with pytest.warns(subband.DecodeWarning, match=r"NumberOfFrames is 1.*has 2 frames"):
        assert_array_equal(subband.open(write_image(tmp_path / "a", VOLUME[:2], NumberOfFrames=1)).read(), VOLUME[:2])


def test_truncated_native_file_fails_only_its_missing_frames(tmp_path):
    file = subband.open(write_image(tmp_path / "a", VOLUME[:2]).read_bytes()[:-10])
    assert_array_equal(file.read(frame=0), VOLUME[0])
    with pytest.raises(subband.TruncatedError):
        file.read(frame=1)


def test_rejects_more_frames_than_the_file_can_hold(tmp_path):
    with pytest.raises(subband.TruncatedError, match="1000000000 frames"):
        subband.find_series(write_image(tmp_path / "a", VOLUME[:1], uid.JPEGLSLossless, NumberOfFrames=10**9))


def test_reduce_resamples_frames_without_resolution_levels(tmp_path, backend, copy_to_host):
    images = [make_image(20 + 4 * index, 28, 1, np.uint16, index, bits=12) for index in range(len(LOSSLESS_SYNTAXES))]
    paths = [
        write_image(tmp_path / str(index), image[None], syntax, bits=12)
        for index, (image, syntax) in enumerate(zip(images, LOSSLESS_SYNTAXES, strict=True))
    ]
    decoder = subband.Decoder(backend)
    items = [subband.Item(path, reduce=1) for path in paths]
    resized = copy_to_host(decoder.decode_batch(items, size=8).tensor)[..., 0]
    for image, syntax, item, actual in zip(images, LOSSLESS_SYNTAXES, items, resized, strict=True):
        (group,) = decoder.decode_batch([item._replace(region=(4, 2, 16, 12))]).groups
        assert group.rects == [(2, 1, 8, 6)]
        if syntax in (uid.JPEG2000Lossless, uid.HTJ2KLossless):
            stream = next(pydicom.encaps.generate_frames(pydicom.dcmread(item.source).PixelData))
            assert_array_equal(actual, subband.decode(stream, reduce=1, size=8))
        else:
            assert_array_equal(actual, subband.decode(item.source, size=8))
            means = image[2:14, 4:20].reshape(6, 2, 8, 2).mean(axis=(1, 3))
            assert np.abs(copy_to_host(group.tensor)[0, ..., 0] - means).max() <= 0.5


def test_reduce_uses_the_resolution_levels_of_each_file(tmp_path):
    image = make_image(16, 24, 1, np.uint8)
    streams = [bytes(subband.encode(image, levels=levels)) for levels in (0, 2)]
    paths = [
        write_image(tmp_path / str(index), image[None], uid.HTJ2KLossless, PixelData=pydicom.encaps.encapsulate([data]))
        for index, data in enumerate(streams)
    ]
    batch = subband.Decoder().decode_batch([subband.Item(path, reduce=2) for path in paths])
    expected = subband.decode(streams[0], size=(6, 4), resample="box"), subband.decode(streams[1], reduce=2)
    assert_array_equal(batch.tensor[..., 0], expected)


def test_big_endian_data_set_needs_no_preamble(tmp_path):
    dataset = pydicom.dcmread(write_image(tmp_path / "a", VOLUME[:2], uid.ExplicitVRBigEndian))
    dataset.preamble, dataset.file_meta = None, pydicom.dataset.FileMetaDataset()
    pydicom.dcmwrite(tmp_path / "a", dataset, implicit_vr=False, little_endian=False)
    assert (tmp_path / "a").read_bytes().startswith(b"\0\x08")
    assert_array_equal(subband.decode(tmp_path / "a"), VOLUME[:2])
    assert subband.read_series(tmp_path).metadata.Rows == VOLUME.shape[1]


@pytest.mark.parametrize("is_url", [False, True])
def test_batch_error_names_each_corrupt_file(tmp_path, is_url):
    paths = write_slices(tmp_path / "ct", VOLUME, syntax=LOSSLESS_SYNTAXES.__getitem__, bits=12)
    for path in paths[1:]:
        path.write_bytes(path.read_bytes()[:-60])
    if is_url:
        archive = shutil.make_archive(tmp_path / "ct", "zip", tmp_path / "ct")
        paths = [f"zip://{path.name}::{archive}" for path in paths]
    with pytest.raises(subband.TruncatedError, match="IM1"):
        subband.decode(paths[1])
    batch = subband.Decoder().decode_batch(paths)
    assert_array_equal(batch.groups[0].tensor[..., 0], VOLUME[:1])
    assert [error.index for error in batch.errors if str(paths[error.index]) in error.message] == [
        *range(1, len(paths))
    ]


def test_inflation_respects_limits(tmp_path):
    path = write_image(tmp_path / "a", np.zeros((1, 300, 300), np.uint8), uid.DeflatedExplicitVRLittleEndian)
    with pytest.raises(subband.LimitExceededError, match="inflated"):
        subband.read_series(path, limits={"output_bytes": 50_000})


@pytest.mark.parametrize("fragments", [1, 3])
def test_long_offset_table_is_trusted(tmp_path, fragments):
    frames = np.stack([make_image(4, 6, 1, seed=seed) for seed in range(20)])
    data = pydicom.encaps.encapsulate([frame.tobytes() for frame in frames], fragments)
    assert_array_equal(
        subband.open(write_image(tmp_path / "a", frames, "1.2.840.10008.1.2.1.98", PixelData=data)).read(), frames
    )


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
def test_mutated_files_raise_only_subband_errors(tmp_path, syntax):
    data = write_slices(tmp_path, VOLUME[:1], syntax=syntax, RescaleSlope=2, WindowCenter=3, WindowWidth=9)[
        0
    ].read_bytes()
    random, error_count = np.random.default_rng(0), 0
    for _ in range(150):
        mutated = np.frombuffer(data, np.uint8).copy()
        mutated[random.integers(132, len(data) - 200, 2)] = random.integers(256, size=2)
        try:
            subband.read_series(mutated.tobytes(), window=True, limits={"output_bytes": 2**20})
        except (subband.Error, subband.DecodeWarning):
            error_count += 1
    assert error_count > 10
