"""`subband.torch`, compared with tifffile and with the source images of the slides."""

import gzip
import os
import pickle
import re
import resource
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import fsspec
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from range_server import serve

import subband
from containers import subsample_image, write_aperio_level, write_svs
from samples import encode_classic, encode_ht, make_image

torch = pytest.importorskip("torch")
from subband.torch import Loader, PatchDataset  # noqa: E402

ROOT = Path(__file__).parents[2]
IMAGE = make_image(300, 420)
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def device(backend, cuda_emulator):
    if backend == "cuda" and cuda_emulator:
        pytest.skip("PyTorch cannot use the emulator")
    return backend


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return write_svs(tmp_path_factory.mktemp("slides") / "slide.svs", IMAGE, 33005)


def make_random_corners(image, count, size, seed=0):
    return np.random.default_rng(seed).integers(0, np.subtract(image.shape[1::-1], size - 1), (count, 2))


def crop_patches(image, corners, size):
    return np.stack([image[y : y + size, x : x + size] for x, y in corners])


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_dataloader_workers_read_already_open_slides(slide, tmp_path, start_method):
    other = write_svs(tmp_path / "other.svs", IMAGE[::-1], 33005, tile_size=48)
    corners = np.column_stack([np.arange(400) % 3, make_random_corners(IMAGE, 400, 56)])
    # Forked workers share a file object's position. A file object cannot be pickled, so spawned workers get its bytes.
    with open(slide, "rb") as file:
        sources = [slide, other, file if start_method == "fork" else slide.read_bytes()]
        slides = [subband.open(source) for source in sources]
        patches = PatchDataset(slides, corners, np.arange(400), size=56, layout="nhwc")
        # Initialize CUDA before the fork if it is available, as a training job does.
        patches.read([0], "cuda" if torch.cuda.is_available() else "cpu")
        loader = torch.utils.data.DataLoader(patches, 10, True, num_workers=4, multiprocessing_context=start_method)
        images, labels = map(torch.cat, zip(*loader, strict=True))
    source_images = [tifffile.imread(path) for path in (slide, other, slide)]
    assert sorted(labels.tolist()) == list(range(400))
    assert_array_equal(
        images, [source_images[slide_index][y : y + 56, x : x + 56] for slide_index, x, y in corners[labels]]
    )


@pytest.mark.parametrize(
    ("requested_threads", "worker_count", "expected_threads"), [(None, 0, None), (None, 2, 4), (3, 2, 3)]
)
def test_workers_divide_cpu_cores(slide, monkeypatch, requested_threads, worker_count, expected_threads):
    used_decoders, get_decoder = [], subband._torch.batch.get_shared_decoder
    patches = PatchDataset(slide, size=200, threads=requested_threads)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr(
        subband._torch.batch,
        "get_shared_decoder",
        lambda *arguments: used_decoders.append(get_decoder(*arguments)) or used_decoders[-1],
    )
    loader = torch.utils.data.DataLoader(
        patches,
        num_workers=worker_count,
        collate_fn=lambda _: [used_decoders[-1]._options["threads"]],
        multiprocessing_context="fork" if worker_count else None,
    )
    assert list(loader) == [[expected_threads]] * 2


def test_batch_across_slides_is_one_decode_call(slide, monkeypatch):
    calls = []
    monkeypatch.setattr("subband._torch.batch.Batch", lambda *arguments: calls.append(1) or subband.Batch(*arguments))
    for slides in (slide, [slide] * 5):
        patches = PatchDataset(slides, size=100)
        assert len(next(iter(torch.utils.data.DataLoader(patches, 60))).unique(dim=0)) == 12
    assert len(calls) == 2


def test_mixes_slides_of_different_sizes_and_formats(tmp_path, device):
    images = [make_image(131 + 40 * seed, 203 - 30 * seed, seed=seed) for seed in range(4)]
    paths = [write_svs(tmp_path / f"{seed}.svs", images[seed], 33005, 32 << seed, (1, 2, 4)) for seed in range(2)]
    # The edge tiles of this slide are not padded.
    streams = [
        encode_classic(images[2][y : y + 64, x : x + 64].copy()) for y in range(0, 211, 64) for x in range(0, 143, 64)
    ]
    with tifffile.TiffWriter(tmp_path / "short.svs") as writer:
        write_aperio_level(writer, streams, images[2].shape, 64, 33005)
    slides, levels = [paths[0], encode_ht(images[3]), tmp_path / "short.svs", paths[1]], [1, 0, 0, 2]
    images = [images[index] for index in (0, 3, 2, 1)]
    corners, expected = [], []
    for slide_index, (image, level) in enumerate(zip(images, levels, strict=True)):
        starts = [*make_random_corners(image, 5, 16 << level), np.subtract(image.shape[1::-1], 16 << level)]
        corners += [(slide_index, x, y) for x, y in starts]
        reduced = subsample_image(image, 1 << level)
        expected += list(
            crop_patches(reduced, np.minimum(-(-np.array(starts) >> level), np.subtract(reduced.shape[1::-1], 16)), 16)
        )
    order = np.random.default_rng(0).permutation(len(corners))
    patches = PatchDataset(slides, np.array(corners)[order], size=16, level=levels, layout="nhwc")
    for dataset in (patches, pickle.loads(pickle.dumps(patches))):
        assert_array_equal(dataset.read(range(len(order)), device).images.cpu(), np.array(expected)[order])


def test_slide_count_may_exceed_open_file_limit(slide):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 40, limits[1]))
    try:
        images = PatchDataset([slide] * 80, [(slide_index, 5, 6) for slide_index in range(80)], size=8, threads=2).read(
            range(80)
        )
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_array_equal(images.images.permute(0, 2, 3, 1), [IMAGE[6:14, 5:13]] * 80)


@pytest.mark.parametrize("count", [1, 2])
def test_loader_keeps_labels_aligned_when_patches_fail(tmp_path, device, count):
    path = write_svs(
        tmp_path / "bad.svs", IMAGE, 33005, replace_tile=lambda index, stream: stream[:30] if index == 8 else stream
    )
    corners = make_random_corners(IMAGE, 150, 32)
    is_affected = ((corners > 32) & (corners < 128)).all(1)
    labels = np.arange(300).reshape(150, 2)
    slide_corners = np.column_stack([np.arange(150) % count, corners])
    patches = PatchDataset([path] * count, slide_corners, labels, size=32, dtype=torch.bfloat16, mean=(1, 2, 3), std=7)
    loader = Loader(patches, 16, shuffle=True, device=device, generator=torch.Generator().manual_seed(1))
    with pytest.warns(subband.DecodeWarning, match=r"omitted patch \d+: .* starts at byte"):
        batches = list(loader)
    assert len(batches) == len(loader) == 10 and is_affected.any()
    indices = torch.cat([batch.indices for batch in batches])
    assert sorted(indices.tolist()) == np.flatnonzero(~is_affected).tolist() != indices.tolist()
    assert sorted(error.index for batch in batches for error in batch.errors) == np.flatnonzero(is_affected).tolist()
    assert {tensor.device.type for batch in batches for tensor in batch[:2]} == {device}
    assert_array_equal(torch.cat([batch.labels for batch in batches]).cpu(), labels[indices])
    expected = (crop_patches(IMAGE, corners[indices], 32) - np.float32([1, 2, 3])) / np.float32(7)
    images = torch.cat([batch.images for batch in batches]).cpu()
    assert torch.equal(images, torch.from_numpy(expected).bfloat16().permute(0, 3, 1, 2))

    with pytest.warns(subband.DecodeWarning):
        loader = Loader(patches, 4, sampler=np.flatnonzero(is_affected), device=device)
        batches = list(loader)
    # A rank that skipped its empty batches would deadlock the others in an all-reduce.
    assert len(batches) == len(loader) > 0
    assert {(batch.images.shape, batch.labels.shape) for batch in batches} == {((0, 3, 32, 32), (0, 2))}
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 32), torch.nn.BatchNorm2d(2), torch.nn.Flatten()).to(device)
    torch.nn.functional.cross_entropy(model(batches[0].images.float()), batches[0].labels[:, 0]).backward()
    assert not any(parameter.grad.any() for parameter in model.parameters())
    with pytest.raises(subband.TruncatedError, match=f"patch {is_affected.argmax()}: "):
        list(torch.utils.data.DataLoader(patches, 16))


def test_corrupt_tile_error_names_file_and_offset(tmp_path, slide):
    (corrupt_path := tmp_path / "corrupt.svs").write_bytes(slide.read_bytes())
    patches = PatchDataset([slide, corrupt_path], [(1, 0, 0)], size=16)
    with tifffile.TiffFile(corrupt_path) as tiff, corrupt_path.open("r+b") as file:
        file.seek(offset := tiff.pages[0].dataoffsets[0])
        file.write(bytes(8))
    assert (
        f"{corrupt_path}: in the tile at (0, 0), which starts at byte {offset}:" in patches.read([0]).errors[0].message
    )


def test_loader_prefetches_and_joins_its_threads(slide):
    sampled_indices, threads = [], threading.active_count()
    sampler = (sampled_indices.append(index) or index for index in range(100))
    batches = iter(Loader(PatchDataset(slide, size=16), 5, sampler=sampler, prefetch=3))
    assert next(batches).indices.tolist() == [0, 1, 2, 3, 4] and len(sampled_indices) == 20
    batches.close()
    assert threading.active_count() == threads


@pytest.mark.cuda
def test_batch_is_not_overwritten_while_queued_kernels_read_it(slide, cuda_emulator):
    if cuda_emulator:
        pytest.skip("PyTorch cannot use the emulator")
    patches, copies = PatchDataset(slide, size=32, layout="nhwc"), []
    for _ in range(2):  # The first pass allocates memory, which synchronizes the device.
        copies.clear()
        for batch in Loader(patches, 8, device="cuda", prefetch=2):
            torch.cuda._sleep(40_000_000)
            copies.append(batch.images.clone())
    assert_array_equal(torch.cat(copies).cpu(), crop_patches(IMAGE, patches.corners[:, 1:], 32))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"corners": [(400, 0)]}, r"slide.svs: the patch at \[400, 0\] with a size of 224 .* not inside the slide"),
        ({"corners": [(-1, 0)]}, r"\[-1, 0\] .* not inside the slide of 420 x 300"),
        ({"corners": [(0.5, 0)]}, "rows of integers.*float64"),
        ({"corners": [(1, 0, 0)]}, r"corners\[0\] refers to slide 1, but there are 1 slides"),
        ({"labels": [1, 2, 3]}, "labels has the shape"),
        ({"level": 1}, "level is 1, but the slide has 1 levels"),
        ({"level": [0, 0]}, "level has 2 entries, but slides has 1"),
        ({"frame": 1}, "frame is 1, but the slide has 1 frames"),
        ({"size": 0}, "size must be at least 1, not 0"),
        ({"mean": (1, 2)}, "2 values"),
        ({"std": 0}, "not 0"),
    ],
)
def test_invalid_argument_raises_instead_of_omitting_patches(slide, options, cause):
    with pytest.raises(subband.InvalidArgumentError, match=cause):
        list(Loader(PatchDataset(slide, **options), 2))


def test_slides_require_equal_dtype_unless_converted(slide):
    slides = [slide, encode_ht(IMAGE.astype(np.uint16) << 8)]
    with pytest.raises(subband.InvalidArgumentError, match="differ"):
        PatchDataset(slides)
    first, second = PatchDataset(slides, dtype="int32").read([0, 1]).images
    assert torch.equal(first << 8, second)


@pytest.mark.parametrize("dtype", [torch.int32, torch.float16, torch.bfloat16, torch.float32])
def test_torch_imports_and_provides_out_for_every_dtype(device, dtype):
    expected = torch.from_numpy(IMAGE).to(dtype)
    result = subband.decode(encode_ht(IMAGE), device=device, dtype=dtype)
    out = subband.decode(encode_ht(IMAGE), device=device, dtype=dtype, out=torch.empty_like(expected, device=device))
    for tensor in (torch.from_dlpack(result), out):
        assert (tensor.dtype, tensor.device.type) == (dtype, device) and torch.equal(tensor.cpu(), expected)


def test_rejects_meta_tensor_as_out():
    with pytest.raises(subband.InvalidArgumentError, match="out is on meta"):
        subband.decode(encode_ht(make_image(8, 8)), out=torch.empty(8, 8, 3, dtype=torch.uint8, device="meta"))


def test_out_increments_the_version_counter(device):
    stream = encode_ht(make_image(8, 8))
    weight = torch.ones(8, 8, 3, device=device, requires_grad=True)
    out = torch.zeros(8, 8, 3, device=device)
    loss = (weight * out).sum()
    subband.decode(stream, device=device, out=out, dtype="float32")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        inference_out = torch.zeros(8, 8, 3, device=device)
        assert torch.equal(subband.decode(stream, device=device, out=inference_out, dtype="float32"), out)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("cache_type", ["bytes", "blockcache", "none"])
def test_forked_workers_read_a_slide_that_was_opened_through_fsspec(slide, cache_type):
    corners = make_random_corners(IMAGE, 8, 32)
    with (
        serve(slide.read_bytes()) as (url, _),
        fsspec.filesystem("http").open(url, cache_type=cache_type, block_size=4096) as file,
    ):
        patches = PatchDataset(subband.open(file), corners, size=32, layout="nhwc")
        loader = torch.utils.data.DataLoader(patches, 2, num_workers=2, multiprocessing_context="fork", timeout=60)
        images = torch.cat(list(loader))
        # The parent's file still works.
        assert_array_equal(patches.read(range(8)).images, images)
    assert_array_equal(images, crop_patches(tifffile.imread(slide), corners, 32))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_forked_workers_reject_a_wrapper_around_an_fsspec_file(slide):
    with serve(gzip.compress(slide.read_bytes())) as (url, _), fsspec.open(url) as file:
        patches = PatchDataset(subband.open(gzip.GzipFile(fileobj=file)), size=32)
        loader = torch.utils.data.DataLoader(patches, 2, num_workers=1, multiprocessing_context="fork", timeout=60)
        with pytest.raises(subband.IoError, match="open it again"):
            list(loader)


WORKER_ROUTE_SCRIPT = """
import sys, numpy, torch, subband

class Routes(torch.utils.data.Dataset):
    def __init__(self):
        self.decoder = subband.Decoder(threads=1)
        image = numpy.random.default_rng(0).integers(0, 256, (64, 64), "u1")
        self.items = [bytes(subband.encode(image, coder="classic", backend="cpu"))] * 128
    def __len__(self):
        return 1
    def __getitem__(self, index):
        subband.Decoder("cuda")  # Once CUDA has started, `auto` selects it for these items.
        return self.decoder.decode_batch(self.items).route.entropy

if __name__ == "__main__":
    routes = Routes()
    for start in "fork", "spawn":
        print(*torch.utils.data.DataLoader(routes, None, num_workers=1, multiprocessing_context=start))
    print(routes[0])
"""


@pytest.mark.cuda
def test_auto_keeps_host_results_on_the_cpu_in_workers(tmp_path):
    (tmp_path / "routes.py").write_text(WORKER_ROUTE_SCRIPT)
    output = subprocess.check_output([sys.executable, tmp_path / "routes.py"], text=True, timeout=200)
    assert output.split() == ["cpu", "cpu", "cuda"]


def test_rejects_subset_and_suggests_sampler(slide):
    with pytest.raises(subband.InvalidArgumentError, match="sampler"):
        Loader(torch.utils.data.Subset(PatchDataset(slide, size=50), [1, 2]), 2)


def test_training_example_runs_on_cpu(slide, tmp_path, monkeypatch, capsys):
    class Event:
        def __init__(self, enable_timing):
            self.time = None

        def record(self):
            self.time = time.perf_counter()

        def elapsed_time(self, end):
            return 1000 * (end.time - self.time)

    def get_model(name, num_classes):
        model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, num_classes))
        models.append((model, model[-1].weight.clone()))
        return model

    models, namespace = [], {"torchvision": types.SimpleNamespace(models=types.SimpleNamespace(get_model=get_model))}
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    other = write_svs(tmp_path / "other.svs", IMAGE[::-1], 7)
    monkeypatch.setattr(sys, "argv", ["train.py", str(slide), str(other), "--batch-size=2", "--epochs=1"])
    exec(
        (ROOT / "examples/train.py").read_text().replace('"cuda"', '"cpu"').replace("import torchvision", ""), namespace
    )
    namespace["main"]()
    assert len(re.findall(r"patches/s, loss \d\.\d+, the GPU waits \d", capsys.readouterr().out)) == 2
    ((model, weight),) = models
    assert not torch.equal(model[-1].weight, weight)


def test_importing_subband_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import subband, sys; assert 'torch' not in sys.modules"], check=True)


def test_training_page_samples_run(tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    write_svs("slide.svs", IMAGE, 33005)
    write_svs("other.svs", IMAGE, 7)
    namespace = {}
    for sample in re.findall(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL):
        exec(sample.replace('"cuda"', repr(device)), namespace)
    assert namespace["batch"].images.shape == (1, 3, 224, 224)
    assert_array_equal(namespace["patch"].permute(1, 2, 0), IMAGE[30:126, 100:196])
