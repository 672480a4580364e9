"""`PatchDataset` with a resolution, masks and transforms over mixed cohorts, and the feature extraction example."""

import gc
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from range_server import serve

import subband
from containers import split_into_tiles, write_aperio_level, write_dicom, write_dicom_slide, write_svs
from samples import encode_classic, encode_ht, make_image

torch = pytest.importorskip("torch")
from subband._containers.sources import OpenedSource  # noqa: E402
from subband._containers.vendors.aperio_header import read_aperio_header  # noqa: E402
from subband._torch import cohort  # noqa: E402
from subband._torch.permutation import PermutationSampler  # noqa: E402
from subband.torch import Loader, PatchDataset  # noqa: E402

IMAGE = make_image(128, 192)
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:This process .* is multi-thr")


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """A slide of 0.5 micrometers per pixel."""
    return write_svs(tmp_path_factory.mktemp("cohort") / "slide.svs", IMAGE, 33005)


def test_slides_of_different_resolutions_share_a_batch(slide, tmp_path):
    dicom = subband.open(write_dicom_slide(tmp_path / "slide.dcm", [IMAGE]), mpp=0.25)
    slides = [slide, dicom, subband.open(encode_ht(IMAGE), mpp=0.4)]
    patches = PatchDataset(slides, size=(32, 16), mpp=0.5, stride=24, layout="nhwc")
    dicom.close()
    expected_corners, expected = [], []
    for index, scale in enumerate((1, 2, 1.25)):
        width, height, step = (round(length * scale) for length in (32, 16, 24))
        for y in range(0, 128 - height + 1, step):
            for x in range(0, 192 - width + 1, step):
                expected_corners.append((index, x, y))
                region = Image.fromarray(IMAGE[y : y + height, x : x + width])
                expected.append(region.resize((32, 16), Image.Resampling.BILINEAR))
    assert_array_equal(patches.corners, expected_corners)
    order = np.random.default_rng(0).permutation(len(expected))
    for dataset in (patches, pickle.loads(pickle.dumps(patches))):
        assert_array_equal(dataset.read(order).images, np.array(expected)[order])


def test_patch_at_mpp_may_cross_the_edge(slide):
    corners = [(-10, -10), (180, 100)]
    patches = PatchDataset(slide, corners, size=16, mpp=1, layout="nhwc")
    assert_array_equal(patches.read([0, 1]).images, subband.open(slide).read_patches(corners, 16, 1).tensor)
    with pytest.raises(subband.InvalidArgumentError, match=r"\[192, 0\] .* outside the slide"):
        PatchDataset(slide, [(192, 0)], size=16, mpp=1)


@pytest.mark.parametrize("min_coverage", [0, 0.3, 0.5, 1])
@pytest.mark.parametrize("mask_shape", [(2, 3), (16, 12), (128, 192)])
def test_mask_selects_patches_by_coverage(slide, mask_shape, min_coverage):
    mask = np.random.default_rng(3).random(mask_shape) < 0.6
    patches = PatchDataset(
        [slide] * 3, size=20, stride=14, mask=[mask, np.zeros((1, 1), bool), None], min_coverage=min_coverage
    )
    pixels = mask.repeat(128 // mask_shape[0], 0).repeat(192 // mask_shape[1], 1)
    grid = [(x, y) for y in range(0, 109, 14) for x in range(0, 173, 14)]
    counts = [pixels[y : y + 20, x : x + 20].sum() for x, y in grid]
    selected = [(0, *corner) for corner, count in zip(grid, counts, strict=True) if count >= max(400 * min_coverage, 1)]
    assert_array_equal(patches.corners, selected + [(2, *corner) for corner in grid])


def test_mask_function_receives_a_thumbnail(slide):
    thumbnails = []
    patches = PatchDataset(slide, size=64, mask=lambda image: thumbnails.append(image) or np.eye(2, 3, dtype=bool))
    assert_array_equal(thumbnails, [IMAGE])
    assert patches.corners.tolist() == [[0, 0, 0], [0, 64, 64]]


def test_transform_applies_to_each_sample(slide):
    patches = PatchDataset(slide, labels=range(6), size=64, transform=lambda image: {"flipped": image.flip(2)[:, :5]})
    expected = IMAGE[:5, 127:63:-1].transpose(2, 0, 1)
    assert_array_equal(patches[1][0]["flipped"], expected)
    assert_array_equal(next(iter(Loader(patches, 4))).images["flipped"][1], expected)
    assert_array_equal(next(iter(torch.utils.data.DataLoader(patches, 4)))[0]["flipped"][1], expected)
    patches.transform = lambda image: image[:1].float()
    assert patches.read([]).images.shape == (0, 1, 64, 64)


def test_no_frame_is_dropped_silently(tmp_path):
    frames = np.array([make_image(16, 32, 1, np.uint16, seed) for seed in range(3)])
    path = write_dicom(
        tmp_path / "stack", list(map(encode_classic, frames)), frames[0], RescaleSlope=2, RescaleIntercept=-5
    )
    patches = PatchDataset(path, size=16, rescale=True)
    positions = patches.locate(range(len(patches)))
    assert positions.tolist() == [[0, x, 0, frame] for frame in range(3) for x in (0, 16)]
    expected = [2.0 * frames[frame, :, x : x + 16] - 5 for _, x, _, frame in positions]
    assert_array_equal(patches.read(range(6)).images[:, 0], expected)
    assert_array_equal(PatchDataset(path, positions, size=16, rescale=True)[-1][0], expected[-1])
    assert_array_equal(PatchDataset(path, [(0, 0)], size=16, frame=1)[0][0], frames[1, :, :16])
    with pytest.raises(subband.InvalidArgumentError, match="has 3 frames"):
        PatchDataset(path, [(0, 0)], size=16)


def test_evicted_slides_are_reopened_unless_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(cohort._open_files, "_capacity", 1)
    images = [make_image(32, 32, seed=seed) for seed in range(4)]
    paths = [write_svs(tmp_path / f"{index}.svs", image, 33005, 16) for index, image in enumerate(images)]
    patches = PatchDataset(paths, size=32, layout="nhwc")
    assert_array_equal(patches.read(range(4)).images, images)
    assert len(cohort._open_files._values) == 1
    write_svs(paths[0], IMAGE, 33005)
    with pytest.raises(subband.IoError, match=r"0\.svs: .* changed"):
        patches.read([0])
    del patches
    gc.collect()
    assert not cohort._open_files._values


def test_pickle_has_no_tile_index(tmp_path):
    image = make_image(640, 640, 1)
    tifffile.imwrite(tmp_path / "slide", image, tile=(16, 16))
    corners = [(slide, x, y) for slide in range(4) for x, y in ((0, 0), (301, 173), (620, 620))]
    pickled = pickle.dumps(PatchDataset([tmp_path / "slide"] * 4, corners, size=20))
    assert len(pickled) < 4 * 1600 * 56 / 10
    images = pickle.loads(pickled).read(range(12)).images
    assert_array_equal(images[:, 0], [image[y : y + 20, x : x + 20] for _, x, y in corners])


def test_large_cohort_defers_opening_regular_aperio_slides(slide, tmp_path, monkeypatch):
    monkeypatch.setattr(cohort, "_MIN_DEFERRED_SLIDE_COUNT", 2)
    pyramid = write_svs(tmp_path / "pyramid.svs", IMAGE, 7, 32, (1, 4))
    streams = list(map(encode_classic, split_into_tiles(IMAGE, 64)))
    for name, page_count in (("big.svs", 1), ("stack.svs", 2)):
        with tifffile.TiffWriter(tmp_path / name, bigtiff=True) as writer:
            for _ in range(page_count):
                write_aperio_level(writer, streams, IMAGE.shape, 64, 33005)
    paths = [slide, pyramid, tmp_path / "big.svs", tmp_path / "stack.svs"]
    expected = PatchDataset(list(map(subband.open, paths)), size=16, mpp=2)
    opened_paths, open_file = [], cohort.open
    monkeypatch.setattr(cohort, "open", lambda path, **options: opened_paths.append(path) or open_file(path, **options))
    patches = PatchDataset(paths, size=16, mpp=2)
    assert opened_paths == [str(paths[0]), str(paths[3])]
    assert_array_equal(patches.corners, expected.corners)
    assert_array_equal(patches.read(range(len(patches))).images, expected.read(range(len(patches))).images)


def test_aperio_header_of_a_corrupt_file_is_no_exception(slide):
    data, random = slide.read_bytes(), np.random.default_rng(0)
    for _ in range(300):
        corrupt = bytearray(data[: random.choice([random.integers(600), len(data)])])
        for offset in random.integers(0, 400, 3):
            corrupt[offset : offset + 1] = random.bytes(1)
        header = read_aperio_header(OpenedSource(bytes(corrupt)))
        assert header is None or header[2:5] == (1, 3, "uint8")


def test_size_does_not_grow_with_the_patch_count(slide):
    patches = PatchDataset([slide] * 200, size=1)
    assert len(patches) == 200 * 128 * 192 and len(pickle.dumps(patches)) < 200 * 300
    batch = next(iter(Loader(patches, 64, shuffle=True)))
    slides, x, y, _ = patches.locate(batch.indices).T
    assert len(set(slides)) > 32
    assert_array_equal(batch.images[..., 0, 0], IMAGE[y, x])


@pytest.mark.parametrize("count", [1, 2, 1000, 2**16, 2**16 + 1])
def test_permutation_sampler_yields_each_index_once(count):
    sampler = PermutationSampler(count, torch.Generator().manual_seed(0))
    first, second = list(sampler), list(sampler)
    assert sorted(first) == sorted(second) == list(range(count))
    assert count < 1000 or np.abs(np.corrcoef([first, second, range(count)]) - np.eye(3)).max() < 0.15


def test_urls_work_after_fork_and_pickling(slide):
    with serve(slide.read_bytes()) as (url, _):
        patches = PatchDataset([url, slide], size=64, layout="nhwc")
        expected = [IMAGE[y : y + 64, x : x + 64] for _, x, y in patches.corners]
        assert_array_equal(pickle.loads(pickle.dumps(patches)).read(range(12)).images, expected)
        loader = torch.utils.data.DataLoader(patches, 4, num_workers=2, multiprocessing_context="fork", timeout=60)
        assert_array_equal(torch.cat(list(loader)), expected)


def test_example_features_equal_those_from_openslide_and_pillow(tmp_path, monkeypatch, capsys):
    timm = pytest.importorskip("timm")
    model = timm.create_model("test_resnet", num_classes=0).eval()
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, num_classes: model)
    (slides := tmp_path / "slides").mkdir()
    image = np.full((192, 256, 3), 240, np.uint8)
    image[64:, :192] = IMAGE // np.uint8([1, 4, 2]) + np.uint8([0, 0, 100])
    write_svs(slides / "a.svs", image, 33005)
    (slides / "notes.txt").write_text("not a slide")
    arguments = [slides, "-o", tmp_path / "out", "--mpp=1", "--size=32", "--batch-size=4", "--device=cpu"]
    monkeypatch.setattr(sys, "argv", ["extract_features.py", *map(str, arguments)])
    assert runpy.run_path(Path(__file__).parents[2] / "examples/extract_features.py")["main"]() == 1
    output = capsys.readouterr()
    assert "6 patches" in output.out and "the model waits" in output.out and "notes.txt: " in output.err

    stored, reference = np.load(tmp_path / "out/a.svs.npz"), openslide.OpenSlide(slides / "a.svs")
    assert stored["corners"].tolist() == [[x, y] for y in (64, 128) for x in (0, 64, 128)]
    regions = [reference.read_region(corner, 0, (64, 64)).convert("RGB") for corner in stored["corners"].tolist()]
    pixels = np.array([region.resize((32, 32), Image.Resampling.BILINEAR) for region in regions])
    normalized = (pixels / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    expected = model(torch.from_numpy(normalized).float().permute(0, 3, 1, 2)).detach().numpy()
    np.testing.assert_allclose(stored["features"], expected, atol=1e-5 * expected.max())
    assert Image.open(tmp_path / "out/a.svs.png").getpixel((64, 100)) == (0, 128, 0)


def test_slides_may_be_an_array_or_an_iterator(slide):
    for slides in np.array([str(slide)] * 2), np.array([slide] * 2), iter([slide] * 2):
        assert PatchDataset(slides, size=128).corners.tolist() == [[0, 0, 0], [1, 0, 0]]
    for source in slide.read_bytes(), np.fromfile(slide, np.uint8), subband.open(slide):
        assert len(PatchDataset(source, size=128)) == 1
