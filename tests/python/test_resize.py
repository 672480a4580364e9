"""`size` and `resample`, against Pillow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import subband
from samples import GRAY, SRGB, corrupt_last_block, encode_ht, encode_jxr, make_alpha_box, make_image, make_jp2
from subband import Item

FILTERS = ["nearest", "box", "bilinear", "bicubic", "lanczos"]


def resize_with_pillow(image, size, resample):
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling[resample.upper()]))


def resize_channels(image, size, resample):
    return np.dstack([resize_with_pillow(plane, size, resample) for plane in np.atleast_3d(image).transpose(2, 0, 1)])


def make_noise(rng, height, width, channels):
    """Return samples of which half are 0 or 255, so that filters overshoot both ends of the range."""
    return rng.integers(-128, 384, (height, width, channels)).clip(0, 255).astype(np.uint8)


def draw_size(rng, max_side):
    return tuple(int(max_side ** rng.random()) for _ in range(2))


def decode_each(backend, items, **options):
    """Decode `items` as one batch, and return their results in order."""
    batch = subband.Decoder(backend=backend).decode_batch(items, **options)
    assert (batch.errors, batch.group_errors) == ([], [])
    rows = {index: row for group in batch.groups for index, row in zip(group.indices, group.tensor, strict=True)}
    return [rows[index] for index in range(len(items))]


@pytest.mark.parametrize("resample", FILTERS)
def test_uint8_equals_pillow_for_random_sizes(backend, resample):
    rng = np.random.default_rng(FILTERS.index(resample))
    items, expected = [], []
    for index in range(120 if backend == "cpu" else 40):
        width, height = draw_size(rng, 300)
        # Some cases keep one axis or both, which skips a pass.
        size = np.where(rng.random(2) < 0.15, (width, height), draw_size(rng, 300)).tolist()
        image = make_noise(rng, height, width, [1, 3, 3, 2, 4, 5][index % 6])
        items.append(Item(subband.encode(image, format="j2k", levels=0), size=size, resample=resample))
        expected.append(resize_channels(image, size, resample))
    for result, reference in zip(decode_each(backend, items), expected, strict=True):
        assert_array_equal(result, reference, strict=True)


@pytest.mark.parametrize("resample", FILTERS)
@pytest.mark.parametrize(("color", "channels"), [(GRAY, 2), (SRGB, 4)])
def test_straight_alpha_equals_pillow(backend, resample, color, channels):
    image = make_noise(np.random.default_rng(0), 70, 45, channels)
    source = make_jp2(image, color, make_alpha_box(channels - 1))
    sizes = [(31, 80), (40, 9), (45, 70), (45, 33), (99, 70)]
    results = decode_each(backend, [Item(source, size=size, resample=resample) for size in sizes])
    for result, size in zip(results, sizes, strict=True):
        assert_array_equal(result, resize_with_pillow(image, size, resample))


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("size", [(333, 500), (700, 41), (1, 1), (1300, 1100)])
def test_bands_of_large_image_equal_pillow(threads, size):
    image = make_image(900, 800)
    result = subband.Decoder(backend="cpu", threads=threads).decode(
        Item(encode_ht(image), size=size, resample="bicubic")
    )
    assert_array_equal(result, resize_with_pillow(image, size, "bicubic"))


@pytest.mark.parametrize("resample", FILTERS)
@pytest.mark.parametrize(("dtype", "bits"), [("uint16", 12), ("int16", 16), ("int32", 20), ("float32", None)])
def test_other_types_match_pillow_floats(backend, resample, dtype, bits):
    rng = np.random.default_rng(1)
    items, expected = [], []
    lower, upper = (-1e3, 1e3) if bits is None else np.array([0, 2**bits - 1]) - (dtype[0] == "i") * 2 ** (bits - 1)
    for index in range(8):
        width, height = np.add(draw_size(rng, 100), 1)
        image = (lower + make_noise(rng, height, width, [1, 3][index % 2]) / 255 * (upper - lower)).astype(dtype)
        source = subband.encode(image, bits=bits) if bits else encode_jxr(image.squeeze())
        items.append(Item(source, size=draw_size(rng, 100), resample=resample))
        reference = resize_channels(subband.decode(source).astype(np.float32), items[-1].size, resample)
        expected.append(reference.clip(lower, upper) if bits else reference)
    results = decode_each(backend, items)
    for result, reference, on_cpu in zip(results, expected, decode_each("cpu", items), strict=True):
        assert result.dtype == dtype
        assert_allclose(result, reference, rtol=0, atol=(0.5 if bits else 0) + 1e-6 * (upper - lower))
        assert_array_equal(result, on_cpu)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_nearest_keeps_wide_labels(backend, layout):
    labels = np.random.default_rng(2).integers(0, 2**28, (20, 30, 2)).astype(np.int32)
    item = Item(subband.encode(labels, bits=29), size=(41, 7), resample="nearest")
    (result,) = decode_each(backend, [item], layout=layout)
    assert_array_equal(
        result if layout == "nhwc" else result.transpose(1, 2, 0), resize_channels(labels, (41, 7), "nearest")
    )


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("stored", [np.uint8, np.uint16])
@pytest.mark.parametrize("dtype", [None, "int32", "float16", "float32"])
def test_different_sizes_form_one_normalized_batch(backend, copy_to_host, channels, stored, dtype):
    sources = [
        subband.encode(make_image(*shape, channels, stored), format="j2k") for shape in [(24, 40), (19, 13), (50, 9)]
    ]
    items = [Item(source, size=(13, 19)) for source in sources]
    expected = np.stack(decode_each("cpu", items))
    options = {"mean": np.arange(channels) + 100, "std": 58} if dtype in ("float16", "float32") else {}
    if options:
        expected = (expected.astype(np.float32) - np.float32(options["mean"])) / np.float32(58)
    expected = expected.astype(dtype or stored)
    for layout, axes in [("nhwc", (0, 1, 2, 3)), ("nchw", (0, 3, 1, 2))]:
        batch = subband.Decoder(backend, backend).decode_batch(items, layout, dtype=dtype, **options)
        assert_array_equal(copy_to_host(batch.tensor), expected.transpose(axes), strict=True)


def test_prepared_items_fill_out_and_failed_rows_are_zeroed(backend, copy_to_device, copy_to_host):
    image = make_image(60, 50)
    source = encode_ht(image)
    items = [
        Item(source, region=(3, 5, 40, 30), size=16),
        Item(corrupt_last_block(source), size=16),
        Item(source, size=17),
        Item(source, region=(0, 0, 16, 16)),
        Item(source, reduce=1, size=16),
    ]
    expected = np.zeros((5, 16, 16, 3), np.uint8)
    expected[0] = resize_with_pillow(image[5:35, 3:43], (16, 16), "bilinear")
    expected[3] = image[:16, :16]
    expected[4] = resize_with_pillow(subband.decode(source, reduce=1), (16, 16), "bilinear")
    decoder = subband.Decoder(backend, backend)
    out = copy_to_device(np.full_like(expected, 0xA5), backend)
    batch = decoder.submit(decoder.prepare(items), out=out).result()
    assert [error.index for error in batch.errors] == [1, 2]
    assert_array_equal(copy_to_host(out), expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_batch_larger_than_scratch_memory_runs_in_chunks(backend, threads):
    images = [make_image(200, 260, seed=seed) for seed in range(30)]
    decoder = subband.Decoder(backend=backend, threads=threads, scratch_bytes=8 << 20)
    batch = decoder.decode_batch([Item(encode_ht(image), size=(30, 20)) for image in images])
    assert_array_equal(batch.tensor, [resize_with_pillow(image, (30, 20), "bilinear") for image in images])


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ({"size": 0}, "invalid_argument", "size is (0, 0)"),
        ({"size": (5, -1)}, "invalid_argument", "size is (5, -1)"),
        ({"size": 2**24 + 1}, "invalid_argument", "must be 1 to 16777216"),
        ({"size": 2**24}, "limit_exceeded", "output_bytes"),
        ({"size": (2**24, 1)}, "limit_exceeded", "scratch memory"),
        ({"size": (1, 2, 3)}, "invalid_argument", "(width, height)"),
        ({"size": 5, "resample": "cubic"}, "invalid_argument", "resample"),
    ],
)
def test_invalid_size_fails_only_its_item(options, code, message):
    source = encode_ht(make_image())
    batch = subband.Decoder(limits={"output_bytes": 2**30}).decode_batch(
        [Item(source, **options), Item(source, size=5)]
    )
    assert [(error.index, error.code) for error in batch.errors] == [(0, code)]
    assert message in batch.errors[0].message
    assert batch.groups[0].indices == [1]
