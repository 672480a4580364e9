"""`subband.monai.WSIReader` in MONAI, against its "openslide" backend."""

import re
from pathlib import Path

import pytest
import tifffile
from numpy.testing import assert_array_equal, assert_equal

from samples import make_image
from slide_writers import write_aperio, write_ndpi

torch = pytest.importorskip("torch")
with pytest.MonkeyPatch.context() as patch:
    # MONAI 1.6.2 decorates one of its networks with this function on import, and PyTorch 2.16 has removed it.
    patch.setattr(torch.jit, "interface", lambda definition: definition, raising=False)
    monai = pytest.importorskip("monai")
pytest.importorskip("openslide")

from subband.monai import WSIReader  # noqa: E402


@pytest.fixture(scope="module", params=[write_aperio, write_ndpi])
def path(request, tmp_path_factory):
    return str(request.param(tmp_path_factory.mktemp("slide"), make_image(192, 320)))


@pytest.mark.parametrize(
    ("reader_options", "options"),
    [
        ({}, {}),
        ({"level": 1, "channel_dim": -1}, {"location": (16, 32), "size": (20, 30)}),
        ({"mode": "RGBA", "dtype": "float32"}, {"location": (180, 300), "size": (40, 50)}),
        ({}, {"power": 10}),
    ],
)
def test_get_data_matches_openslide_backend(path, reader_options, options):
    readers = WSIReader(**reader_options), monai.data.OpenSlideWSIReader(**reader_options)
    (actual, metadata), (expected, expected_metadata) = (each.get_data(each.read(path), **options) for each in readers)
    assert_array_equal(actual, expected, strict=True)
    assert_equal(metadata, expected_metadata | {"backend": "subband"})
    assert len({each.get_mpp(each.read(path), 1) for each in readers}) == 1


def test_load_image_takes_reader(path):
    actual = monai.transforms.LoadImage(reader=WSIReader, level=1)(path)
    assert_array_equal(actual, monai.transforms.LoadImage(reader=monai.data.OpenSlideWSIReader, level=1)(path))
    assert WSIReader().verify_suffix(path)
    assert not WSIReader().verify_suffix([path, __file__])


def test_patch_dataset_takes_reader_in_workers(path):
    def load_patches(reader, worker_count):
        dataset = monai.data.SlidingPatchWSIDataset([{"image": path}], patch_size=96, patch_level=0, reader=reader)
        return next(iter(monai.data.DataLoader(dataset, batch_size=99, num_workers=worker_count)))["image"]

    actual = load_patches(WSIReader, 1)
    assert actual.shape == (6, 3, 96, 96)
    assert_array_equal(actual, load_patches("openslide", 0))


def test_slides_page_samples_run(tmp_path, monkeypatch, capsys):
    page, namespace = (Path(__file__).parents[2] / "docs/slides.md").read_text(), {}
    write_aperio(tmp_path, make_image(192, 320))
    monkeypatch.chdir(tmp_path)
    for sample in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(sample, namespace)
    assert f"# {capsys.readouterr().out}" in page
    assert (namespace["thumbnail"].shape, namespace["patches"].shape) == ((60, 100, 3), (2, 64, 64, 3))
    assert_array_equal(namespace["overview"], tifffile.imread("slide.svs", key=2))
    assert_array_equal(namespace["regions"][1], namespace["overview"][8:40, 16:48])
    assert (namespace["region"].size, namespace["sample"]["image"].shape) == ((32, 32), (3, 32, 32))
