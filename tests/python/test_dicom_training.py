"""`VolumeDataset`, the MONAI reader, and the samples and the example that use them."""

import pickle
import runpy
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid

import subband
from dicom_writers import write_image, write_slices
from samples import encode_ht, make_image
from test_docs import ROOT, extract_samples

torch = pytest.importorskip("torch")
from subband.torch import Loader, VolumeDataset  # noqa: E402

FRAMES = np.stack([make_image(40, 48, 1, np.int16, seed, bits=12) for seed in range(12)])


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """A CT series of 6 slices, and an MR series of 2 echoes and 3 slices."""
    root = tmp_path_factory.mktemp("dicom") / "export"
    tilt = {"ImageOrientationPatient": [1, 0, 0, 0, 0.8, -0.6]}
    write_slices(root / "ct", FRAMES[:6], RescaleSlope=lambda index: index + 1, RescaleIntercept=-1024, **tilt)
    for echo in range(2):
        options = {"SeriesInstanceUID": "1.2.4", "Modality": "MR", "syntax": uid.HTJ2KLossless}
        write_slices(root / "mr", FRAMES[6 + 3 * echo :][:3], f"echo{echo}_", EchoNumbers=echo, **options)
    return root


@pytest.fixture
def monai(monkeypatch):
    # MONAI 1.6.2 decorates one of its networks with this function on import, and PyTorch 2.16 has removed it.
    monkeypatch.setattr(torch.jit, "interface", lambda definition: definition, raising=False)
    return pytest.importorskip("monai")


HOUNSFIELD = FRAMES[:6] * np.arange(1, 7, dtype=np.float32)[:, None, None] - 1024
VOLUMES = [HOUNSFIELD[None], FRAMES[6:].reshape(2, 3, 40, 48)]


def test_loader_yields_every_patch_of_the_grid(export):
    dataset = VolumeDataset(subband.find_series(export), size=(16, 24, 2), stride=(16, 16, 1), rescale=True)
    assert len(dataset) == 3 * 2 * 5 + 3 * 2 * 2 * 2
    dataset.labels = dataset.locate(range(len(dataset)))
    dataset[0]
    corners = set()
    for batch in Loader(pickle.loads(pickle.dumps(dataset)), 16, shuffle=True):
        for image, (series, x, y, z, volume) in zip(batch.images, batch.labels.tolist(), strict=True):
            assert_array_equal(image, VOLUMES[series][None, volume, z : z + 2, y : y + 24, x : x + 16])
            corners.add((series, x, y, z, volume))
    assert len(corners) == len(dataset)


def test_corners_select_patches_of_stored_samples(export):
    dataset = VolumeDataset([export / "ct"], [[0, 5, 7, 2]], size=4, transform=torch.neg)
    assert_array_equal(dataset[0].numpy(), -FRAMES[None, 2:6, 7:11, 5:9], strict=True)
    with pytest.raises(subband.InvalidArgumentError, match="not inside"):
        VolumeDataset([export / "ct"], [[0, 5, 7, 3]], size=4)
    with pytest.warns(subband.DecodeWarning, match="1 series are smaller"):
        assert len(VolumeDataset(subband.find_series(export), size=(48, 40, 4))) == 1


def test_color_patches_have_channels_first(tmp_path):
    frames = np.stack([make_image(6, 8, seed=seed) for seed in range(3)])
    dataset = VolumeDataset(write_image(tmp_path / "a", frames), size=(8, 6, 3))
    assert_array_equal(dataset[0], frames.transpose(3, 0, 1, 2))


@pytest.mark.parametrize("size", [-100, 300], ids=["pixels", "header"])
def test_corrupt_slice_costs_only_its_patches(tmp_path, export, size):
    path = write_slices(tmp_path, FRAMES[:4])[3]
    dataset = VolumeDataset([tmp_path, export / "ct"], size=(48, 40, 2))
    path.write_bytes(path.read_bytes()[:size])
    batch = dataset.read([3, 1, 2])
    assert [(error.index, str(path) in error.message) for error in batch.errors] == [(1, True)]
    assert_array_equal(batch.images[:, 0], [FRAMES[2:4], FRAMES[:2]])


def test_example_prints_hounsfield_batches(export, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ct_batches.py", str(export), "--size", "48", "40", "6", "--batches", "1"])
    runpy.run_path(str(ROOT / "examples/ct_batches.py"), run_name="__main__")
    assert f"(8, 1, 6, 40, 48) mean {HOUNSFIELD.mean():.0f} HU" in capsys.readouterr().out


def test_monai_reader_matches_the_series(export, tmp_path, monai):
    from subband.monai import ImageReader

    def load(path, **options):
        return monai.transforms.LoadImage(ImageReader(**options), ensure_channel_first=True)(path)

    image = load(export / "ct")
    assert_array_equal(image, HOUNSFIELD.T[None])
    assert_allclose(image.affine @ torch.tensor([4, 10, 3, 1.0], dtype=torch.float64), [7, 16, 8, 1])
    assert_array_equal(load(export, series_uid="1.2.4"), VOLUMES[1].transpose(0, 3, 2, 1))
    (tmp_path / "a.jph").write_bytes(encode_ht(make_image(5, 7)))
    assert_array_equal(load(tmp_path / "a.jph"), make_image(5, 7).T)
    write_slices(tmp_path / "gaps", FRAMES[:3], ImagePositionPatient=lambda index: [0, 0, index**2])
    with pytest.warns(subband.DecodeWarning):
        assert load(tmp_path / "gaps", allow_uneven_spacing=True).affine[2, 2] == 2
        with pytest.raises(subband.InvalidArgumentError, match="allow_uneven_spacing"):
            load(tmp_path / "gaps")


def test_dicom_page_samples_run(export, tmp_path, monkeypatch, monai):
    monkeypatch.chdir(export.parent)
    names = {"radiograph_paths": [write_image(tmp_path / str(size), FRAMES[:1, :size]) for size in (20, 30)]}
    for sample in extract_samples("docs/dicom.md", "python"):
        exec(sample, names)
    assert (names["series"].volume.shape, names["image"].shape) == ((2, 32, 32), (1, 48, 40, 6))
