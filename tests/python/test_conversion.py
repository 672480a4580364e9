"""`dtype`, `mean` and `std`, compared bit for bit with NumPy's arithmetic and the bfloat16 of ml_dtypes."""

import ctypes

import imagecodecs
import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import subband
from jpegs import encode_jpeg
from samples import SYCC, corrupt_last_block, encode_classic, encode_ht, make_image, make_jp2

FLOAT_DTYPES = [np.float16, bfloat16, np.float32]
MEAN, STD = [123.675, 116.28, 103.53, 7, -2.5, 0], [58.395, 57.12, -57.375, 3, 1.1, 1000]


def convert_with_numpy(samples, dtype, mean=0, std=1):
    if dtype is np.int32:
        return samples.astype(dtype)
    return ((samples.astype(np.float32) - np.float32(mean)) / np.float32(std)).astype(dtype)


@pytest.fixture
def assert_bit_exact(cuda_emulator):
    """A function that asserts that any result has the dtype, shape and bits of the array `expected`."""

    def compare_bits(result, expected):
        assert (str(result.dtype), result.shape) == (str(expected.dtype), expected.shape)
        address = subband._tensors.get_array_interface(result, None, None, writable=False)[1]["data"][0]
        if isinstance(result, subband.DeviceTensor) and not cuda_emulator:
            copy = np.empty_like(expected, order="C")
            pytest.importorskip("cupy").cuda.runtime.memcpy(copy.ctypes.data, address, expected.nbytes, 2)
            address = copy.ctypes.data
        word_dtype = f"u{expected.itemsize}"
        bits = np.frombuffer(ctypes.string_at(address, expected.nbytes), word_dtype)
        assert_array_equal(bits.reshape(expected.shape), expected.view(word_dtype))

    return compare_bits


def encode_jxr(image):
    return bytes(imagecodecs.jpegxr_encode(image))


FILES = {
    "rgb": lambda: encode_ht(make_image(21, 45)),
    "rgb aligned": lambda: encode_ht(make_image(16, 48)),
    "lossy": lambda: encode_ht(make_image(21, 45), reversible=False, level=0.02),
    "gray": lambda: encode_classic(make_image(21, 45, 1, np.int16)),
    "2 channels": lambda: encode_ht(make_image(21, 45, 2, np.uint16)),
    "4 channels": lambda: encode_ht(make_image(21, 45, 4)),
    "6 channels": lambda: encode_ht(make_image(21, 45, 6)),
    "20 bits": lambda: encode_classic(make_image(21, 45, 3, np.uint32, bits=20), bitspersample=20),
    "sycc": lambda: make_jp2(make_image(21, 45), SYCC),
    "jpeg": lambda: encode_jpeg(make_image(21, 45)),
    "gray jpeg": lambda: encode_jpeg(make_image(21, 45, 1)),
    "jxr": lambda: encode_jxr(make_image(21, 45)),
    "jxr with alpha": lambda: encode_jxr(make_image(21, 45, 4, np.uint16)),
}


@pytest.mark.parametrize("name", FILES)
def test_every_output_path_converts(backend, assert_bit_exact, name):
    file, decoder = FILES[name](), subband.Decoder(backend, backend)
    for item in (file, subband.Item(file, region=(3, 1, 35, 9))):
        samples = subband.Decoder(backend="cpu").decode_batch([item] * 2).tensor
        count, scale = samples.shape[3], 64 if name == "20 bits" else 1
        scaling = {"mean": MEAN[:count], "std": np.multiply(STD[:count], scale)}
        for dtype, options in [(np.int32, {}), (np.float32, {}), *((dtype, scaling) for dtype in FLOAT_DTYPES)]:
            expected = convert_with_numpy(samples, dtype, **options)
            assert_bit_exact(decoder.decode_batch([item] * 2, dtype=dtype, **options).tensor, expected)
            planar = decoder.submit([item] * 2, "nchw", dtype=dtype, **options).result()
            assert_bit_exact(planar.tensor, expected.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_every_16_bit_sample_rounds_as_in_numpy(backend, assert_bit_exact, dtype):
    samples = np.arange(-(2**15), 2**15, dtype=np.int16).reshape(256, 256)
    file = encode_ht(samples)
    # The cases: rounding ties; true division; subnormal float16 and its ties; subnormal float32; the maximum float16.
    for mean, std in [(0, 1), (0.1, 3), (0, 2**26), (-7.3, 1e9), (0.5, 3e38), (0, 0.5002)]:
        expected = convert_with_numpy(samples, dtype, mean, std)
        assert_bit_exact(subband.decode(file, device=backend, dtype=dtype, mean=mean, std=std), expected)


@pytest.mark.parametrize(("stored", "bits"), [(np.uint32, 32), (np.uint32, 31), (np.int32, 32)])
def test_32_bit_samples_keep_their_sign(backend, assert_bit_exact, stored, bits):
    samples = make_image(9, 20, 1, stored, bits=bits)
    file = subband.encode(samples, bits=bits, backend="cpu")
    assert_bit_exact(subband.decode(file, device=backend, mean=5), convert_with_numpy(samples, np.float32, 5))
    if (stored, bits) == (np.uint32, 32):
        with pytest.raises(subband.InvalidArgumentError, match="int32 cannot represent the unsigned 32-bit"):
            subband.decode(file, device=backend, dtype="int32")
    else:
        assert_bit_exact(subband.decode(file, device=backend, dtype="int32"), samples.astype(np.int32))


@pytest.mark.parametrize("stored", [np.float16, np.float32])
def test_stored_floats_are_converted_by_value(backend, assert_bit_exact, stored):
    all_float16_values = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    file = encode_jxr(all_float16_values.astype(stored))
    samples = subband.decode(file, backend="cpu")
    assert np.isnan(samples).any() and np.isinf(samples).any()
    for dtype in FLOAT_DTYPES[stored is np.float32 :]:
        with np.errstate(invalid="ignore"):
            expected = convert_with_numpy(samples, dtype, 0.001, 3)
        expected.view(f"i{expected.itemsize}")[np.isnan(samples)] = 2 ** (8 * expected.itemsize - 1) - 1
        assert_bit_exact(subband.decode(file, device=backend, dtype=dtype, mean=0.001, std=3), expected)
    with pytest.raises(subband.InvalidArgumentError, match="int32 cannot represent samples of type float"):
        subband.decode(file, dtype="int32")


@pytest.mark.parametrize("name", ["rgb", "jpeg", "jxr"])
def test_each_plane_has_its_own_mean(backend, assert_bit_exact, name):
    file = FILES[name]()
    planes = subband.decode_planes(file, device=backend, dtype="float16", mean=MEAN[:3], std=STD[:3])
    for plane, samples, mean, std in zip(planes, subband.decode_planes(file), MEAN[:3], STD[:3], strict=True):
        assert_bit_exact(plane, convert_with_numpy(samples, np.float16, mean, std))


def test_out_determines_dtype_and_failed_row_is_zeroed(backend, copy_to_device, copy_to_host):
    image = make_image()
    out = copy_to_device(np.ones((3, *image.shape), np.float16), backend)
    batch = subband.Decoder(backend).decode_batch(
        [corrupt_last_block(encode_ht(image)), encode_jpeg(image), encode_ht(image)], out=out, mean=9, std=7
    )
    assert [error.index for error in batch.errors] == [0]
    assert not copy_to_host(out)[0].any()
    assert_array_equal(
        copy_to_host(out)[1:],
        convert_with_numpy(np.stack([subband.decode(encode_jpeg(image)), image]), np.float16, 9, 7),
    )


def test_items_are_grouped_by_output_dtype(backend, assert_bit_exact):
    images = [make_image(dtype=dtype) for dtype in (np.uint8, np.int16, np.uint16)]
    batch = subband.Decoder(backend=backend).decode_batch(map(encode_ht, images), dtype="int32")
    assert_bit_exact(batch.tensor, np.array(images, np.int32))


def test_unconvertible_item_fails_independently(backend):
    items = [
        encode_ht(make_image(channels=1)),
        encode_ht(make_image(dtype=np.uint16)),
        encode_ht(make_image(dtype=np.int16)),
    ]
    batch = subband.Decoder(backend).decode_batch(items, dtype="float16", mean=[1, 2, 3])
    assert [group.indices for group in batch.groups] == [[2]]
    assert "3 values, but the image has 1 channels" in batch.errors[0].message
    assert "has the range limit 65535, which would overflow float16" in batch.errors[1].message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dtype": "float64"}, "dtype must be"),
        ({"dtype": ">f4"}, "dtype must be"),
        ({"dtype": "nonsense"}, "dtype must be"),
        ({"dtype": "int32", "mean": 0}, "floating-point"),
        ({"std": [1, 0, 1]}, "not 0"),
        ({"std": 1e-60}, "not 0"),
        ({"std": 1e-38}, "overflow float32"),
        ({"mean": float("nan")}, "not finite"),
        ({"mean": 1e60}, "not finite"),
        ({"mean": [1, 2, 3], "std": [1, 2]}, "3 values, but `std` has 2"),
        ({"mean": []}, "one for each channel"),
        ({"mean": "1"}, "one for each channel"),
        ({"mean": np.ones((3, 3))}, "one for each channel"),
        ({"dtype": "bfloat16", "out": np.empty((24, 40, 3), np.float16)}, "`out` has type float16"),
        ({"mean": 1, "out": np.empty((24, 40, 3), np.uint8)}, "floating-point"),
    ],
)
def test_rejects_invalid_conversion_arguments(options, cause):
    with pytest.raises(subband.InvalidArgumentError, match=cause):
        subband.decode(encode_ht(make_image()), **options)


def test_output_limit_applies_to_converted_size():
    decoder, file = subband.Decoder(limits={"output_bytes": 3 * make_image().size}), encode_ht(make_image())
    assert decoder.decode(file, dtype="float16").shape == make_image().shape
    assert decoder.decode_batch([file], dtype="float32").group_errors[0].code == "limit_exceeded"
    with pytest.raises(subband.LimitExceededError):
        decoder.decode(file, dtype="float32")


def test_host_bfloat16_returns_host_tensor_and_fills_numpy_out():
    image = make_image()
    tensor = subband.decode(encode_ht(image), dtype="bfloat16")
    assert isinstance(tensor, subband.HostTensor) and tensor.device == "cpu"
    with pytest.raises(TypeError, match="from_dlpack"):
        np.asarray(tensor)
    assert_array_equal(
        subband.decode(encode_ht(image), out=np.empty(image.shape, bfloat16), mean=0), image.astype(bfloat16)
    )
