"""Tests of the encoder's Python API: inputs, results, batches and errors."""

import gc
import io
import pickle
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import subband
from conftest import EmulatedDeviceArray
from samples import make_image

IMAGES = np.stack([make_image(seed=seed) for seed in range(4)])
IMAGE = IMAGES[0]
VIEWS = {
    "crop": lambda image: image[3:20, 5:38],
    "flipped": lambda image: image[::-1, ::-1],
    "bgr": lambda image: image[..., ::-1],
    "every other": lambda image: image[1::2, ::3],
    "transposed": lambda image: image.transpose(1, 0, 2),
    "one channel": lambda image: image[..., 1],
    "two channels": lambda image: image[..., 1:],
    "one column": lambda image: image[:, 7:8],
}


class DlpackOnly:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_default_is_lossless_ht_in_jph():
    info = subband.info(subband.encode(IMAGE))
    assert (info.format, info.coder, info.reversible, info.color) == ("jph", "ht", True, "rgb")


@pytest.mark.parametrize(
    ("coder", "format", "expected"),
    [("classic", None, "jp2 classic"), (None, "jp2", "jp2 classic"), (None, "j2k", "j2k ht"), ("ht", "jp2", "jph ht")],
)
def test_coder_and_format_defaults_depend_on_each_other(coder, format, expected):
    info = subband.info(subband.encode(IMAGE, coder, format))
    assert f"{info.format} {info.coder}" == expected


def test_result_is_bytes_like_and_outlives_encoder(backend, tmp_path):
    data = subband.Encoder(backend).encode(IMAGE, coder="classic")
    gc.collect()
    subband.Encoder(backend).encode_batch(IMAGES[::-1])
    assert data.readonly and data == bytes(data) and data[4:8] == b"jP  "
    (tmp_path / "a.jp2").write_bytes(data)
    for decoded in (subband.decode(data), imagecodecs.jpeg2k_decode(data), Image.open(io.BytesIO(data))):
        assert_array_equal(decoded, IMAGE)
    assert_array_equal(subband.decode(tmp_path / "a.jp2"), IMAGE)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_strided_view_encodes_like_contiguous_copy(backend, cuda_emulator, copy_to_device, view, dtype):
    full_array, make_view = make_image(dtype=dtype), VIEWS[view]
    expected = subband.encode(make_view(full_array).copy(), backend="cpu")
    assert_array_equal(subband.decode(expected), make_view(full_array))
    inputs = [make_view(full_array), DlpackOnly(make_view(full_array))]
    if backend == "cuda":
        inputs.append(
            EmulatedDeviceArray(make_view(full_array))
            if cuda_emulator
            else make_view(copy_to_device(full_array, "cuda"))
        )
    for input_array in inputs:
        assert subband.encode(input_array, backend=backend) == expected


def test_input_view_and_result_are_not_copied():
    crop = np.random.default_rng(0).integers(0, 256, (600, 600), np.uint8)[50:, 50:]
    tracemalloc.start()
    data = subband.encode(crop)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(data) / 10


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "<i2", ">i2", ">u2", "u4", ">i4", "i8", ">u8"])
def test_every_integer_dtype_round_trips(backend, dtype):
    dtype = np.dtype(dtype)
    image = IMAGE > 128 if dtype.kind == "b" else make_image(dtype=dtype, bits=min(8 * dtype.itemsize, 32))
    data = subband.encode(image, backend=backend)
    assert_array_equal(subband.decode(data), image)
    assert subband.info(data).components[0].bits == (1 if dtype.kind == "b" else min(8 * dtype.itemsize, 32))
    if dtype.isnative:
        assert subband.encode(DlpackOnly(image), backend=backend) == data


def test_pillow_boolean_array_round_trips(backend):
    mask = IMAGE[..., 0] > 128
    assert_array_equal(subband.decode(subband.encode(np.asarray(Image.fromarray(mask)), backend=backend)), mask)


@pytest.mark.parametrize("dtype", ["u4", "i4", "i8"])
@pytest.mark.parametrize("rate", [{"quality": 100}, {"bpp": 24}, {"step": 2**-10}], ids=str)
def test_lossy_encoding_of_32_and_64_bit_dtypes_requires_bits(dtype, rate):
    image = IMAGE.astype(dtype)
    with pytest.raises(subband.InvalidArgumentError, match="need bits"):
        subband.encode(image, **rate)
    assert np.abs(subband.decode(subband.encode(image, bits=9, **rate)) - IMAGE.astype(int)).mean() < 2


def test_rejects_icc_profile_that_contradicts_color_space():
    for image, color, profile in [(IMAGE, "rgb", "gray"), (IMAGE[..., 0], "gray", "srgb")]:
        with pytest.raises(subband.InvalidArgumentError, match="ICC profile"):
            subband.encode(image, color=color, icc=imagecodecs.cms_profile(profile))


def test_subsampled_chroma_with_alpha_is_ycbcr():
    planes = [IMAGE[..., 0], IMAGE[::2, ::2, 1:], IMAGE[..., 0]]
    assert subband.info(subband.encode(planes, alpha="straight")).color == "ycbcr"


def test_accepts_unaligned_read_only_and_broadcast_arrays(backend):
    image = make_image(dtype=np.uint16)
    unaligned = np.frombuffer(b"\0" + image.tobytes(), np.uint16, offset=1).reshape(image.shape)
    broadcast = np.broadcast_to(image[:1, :, :1], image.shape)
    for array, input_array in [(image, unaligned), (broadcast, broadcast), (broadcast, DlpackOnly(broadcast))]:
        assert_array_equal(subband.decode(subband.encode(input_array, backend=backend)), array)


@pytest.mark.parametrize(("layout", "axes"), [("nhwc", (0, 1, 2, 3)), ("nchw", (0, 3, 1, 2))])
def test_encode_batch_accepts_4d_tensor(backend, copy_to_device, layout, axes):
    expected = [subband.encode(image, backend="cpu") for image in IMAGES]
    dense = np.ascontiguousarray(IMAGES.transpose(axes))
    encoder = subband.Encoder(backend)
    for images in (
        dense,
        DlpackOnly(dense),
        copy_to_device(dense, backend),
        list(dense),
        (single_image for single_image in dense),
    ):
        batch = encoder.encode_batch(images, layout)
        assert batch == expected and batch.errors == []
        assert batch.route.entropy == batch.route.transform == backend
    assert encoder.encode_batch(dense[::-2], layout) == expected[::-2]
    assert encoder.encode_batch(dense[:0], layout) == encoder.encode_batch([]) == []
    assert subband.encode(dense[1], layout=layout, backend=backend) == expected[1]


@pytest.mark.cuda
def test_device_tensor_is_encoded_on_its_device():
    files = subband.Encoder("cpu").encode_batch(IMAGES)
    tensor = subband.Decoder("cuda").decode_batch(files).tensor
    for stream in (None, 0):
        batch = subband.Encoder().encode_batch(tensor, stream=stream)
        assert batch == files and batch.route.entropy == "cuda"
    single_image = subband.decode(files[0], device="cuda")
    assert subband.Encoder().encode_batch([IMAGES[1], single_image]) == [files[1], files[0]]
    with pytest.raises(subband.ResidentOutputRequiresCudaError):
        subband.encode(single_image, backend="cpu")
    with pytest.raises(subband.InvalidArgumentError, match="one device"):
        subband.encode([single_image, IMAGE])


def test_invalid_item_does_not_affect_other_items(backend):
    image_12_bit = make_image(31, 17, 1, np.uint16, bits=12)
    items = [
        (IMAGE, None),
        (IMAGE / 255, "floating-point"),
        (subband.Picture(image_12_bit, bits=12), None),
        (subband.Picture(image_12_bit, bits=11), "11"),
        (None, "NumPy array"),
        (IMAGE[:0], "empty"),
        (subband.Picture(IMAGE, color="purple"), "color"),
        (subband.Picture(IMAGE, quality=5), "quality"),
        ([], "plane"),
        ([image_12_bit, image_12_bit[:15]], "subsampled"),
        (IMAGES[1], None),
    ]
    batch = subband.Encoder(backend).encode_batch([item for item, _ in items])
    assert [error.index for error in batch.errors] == [index for index, data in enumerate(batch) if data is None]
    assert [error.index for error in batch.errors] == [index for index, (_, cause) in enumerate(items) if cause]
    for error in batch.errors:
        assert error.code == "invalid_argument" and items[error.index][1] in error.message
    for index, image in [(0, IMAGE), (2, image_12_bit), (10, IMAGES[1])]:
        assert_array_equal(subband.decode(batch[index]), image)


@pytest.mark.parametrize("options", [{}, {"coder": "classic"}, {"quality": 50}, {"bpp": 8}, {"levels": 0}], ids=str)
@pytest.mark.parametrize(
    ("dtype", "bits", "value"),
    [("u1", 7, 128), ("u2", 12, 4096), ("i2", 12, 2048), ("i2", 12, -2049), ("i8", 32, 2**31), ("u8", 32, 2**40)],
)
def test_sample_out_of_bit_range_fails_only_its_item(backend, options, dtype, bits, value):
    images = np.zeros((4, 37, 67, 3), dtype)
    images[0, 0, 0, 0] = images[1, -1, -1, -1] = images[3, 20, 33, 1] = value
    batch = subband.Encoder(backend).encode_batch(images, bits=bits, **options)
    assert [(error.index, error.code) for error in batch.errors] == [(index, "invalid_argument") for index in (0, 1, 3)]
    assert np.abs(subband.decode(batch[2])).max() <= 2**bits / 50


def test_metadata_round_trips():
    fields = {
        "icc": imagecodecs.cms_profile("adobergb"),
        "capture_resolution": (300 / 0.0254, 1234.5),
        "display_resolution": (10, 20),
        "xml": (subband.XmlBox("", b"<a/>"),),
        "uuids": (subband.UuidBox(uuid.UUID(int=7), b"data"),),
    }
    info = subband.info(subband.encode(make_image(channels=4), alpha="premultiplied", **fields))
    assert [channel.alpha for channel in info.channel_info] == [None, None, None, "premultiplied"]
    for name, value in fields.items():
        assert getattr(info, name) == (pytest.approx(value, rel=1e-4) if "resolution" in name else value)
    assert subband.info(subband.encode(make_image(channels=4), color="cmyk")).color == "cmyk"


def test_explicit_subsampling_resolves_ambiguous_plane_sizes():
    planes = [make_image(2, 2, 1), make_image(1, 1, 2)]
    assert subband.info(subband.encode(planes)).color == "ycbcr"
    assert subband.info(subband.encode(planes, subsampling=[(1, 1), (4, 2)])).components[2].subsampling == (4, 2)


@pytest.mark.parametrize(
    "array",
    [
        IMAGE.astype(np.float32),
        DlpackOnly(IMAGE.astype(np.float16)),
        IMAGE.astype(object),
        IMAGE[0, 0],
        IMAGES,
        b"x",
        [[1]],
    ],
    ids=range(7),
)
def test_rejects_non_image_input(array):
    with pytest.raises(subband.InvalidArgumentError):
        subband.encode(array)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("quality", value) for value in (0, 101, float("nan"), "high")],
        *[("bits", value) for value in (0, 33, 1.5)],
        *[("block", value) for value in (48, (128, 128), (4, 4, 4))],
        *{"bpp": 0, "step": 2, "levels": 33, "layers": 0, "layer_bpp": [2, 1], "tile": 0, "origin": (-1, 0)}.items(),
        *{"coder": "mq", "format": "png", "progression": "x", "layout": "hwc", "tlm": "no", "icc": "a.icc"}.items(),
        ("qualty", 90),
    ],
    ids=str,
)
def test_invalid_option_raises_error_with_its_name(name, value):
    with pytest.raises(subband.InvalidArgumentError, match=name):
        subband.Encoder().encode_batch(IMAGES, **{name: value})


def test_encode_batch_rejects_3d_array():
    with pytest.raises(subband.InvalidArgumentError, match="4 dimensions"):
        subband.Encoder().encode_batch(IMAGE)


def test_unsupported_or_unavailable_backend_raises():
    with pytest.raises(subband.UnsupportedBackendError):
        subband.encode(IMAGE, backend="metal")
    if subband.cuda_unavailable_reason():
        with pytest.raises(subband.BackendUnavailableError):
            subband.encode(IMAGE, backend="cuda")


def test_shared_encoder_is_deterministic_across_threads(backend):
    images = [make_image(70 + seed, 90, seed=seed) for seed in range(8)]
    encoder = pickle.loads(pickle.dumps(subband.Encoder(backend, threads=3)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(encoder.encode, images)) == [
            subband.encode(single_image, backend="cpu", threads=1) for single_image in images
        ]


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("dtype", "bBhHiIlLqQ")
def test_array_and_single_plane_list_encode_identically(dtype, layout):
    full_array = (np.arange(3 * 4 * 5).reshape(3, 4, 5) - 9 * dtype.islower()).astype(dtype)
    for array in (
        full_array,
        full_array.T,
        full_array[::-1, 1:2],
        full_array[1, :, ::-2],
        np.broadcast_to(full_array[0, 0], (3, 5)),
    ):
        file = subband.encode(array, layout=layout)
        assert file == subband.encode([array], layout=layout)
        expected = np.moveaxis(array, 0, -1) if layout == "nchw" and array.ndim == 3 else array
        assert np.array_equal(subband.decode(file), expected)
