"""The `out` and `stream` arguments and device results, without any tensor framework."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import subband
from samples import corrupt_last_block, encode_ht, make_image

IMAGES = np.stack([make_image(seed=seed) for seed in range(4)])
STREAMS = [encode_ht(image) for image in IMAGES]
FILL_VALUE = 0xA5


class DlpackOnly:
    """Exposes an array only through DLPack."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.mark.parametrize(("layout", "axes"), [("nhwc", (0, 1, 2, 3)), ("nchw", (0, 3, 1, 2))])
def test_batch_fills_out(backend, copy_to_device, copy_to_host, layout, axes):
    expected = np.ascontiguousarray(IMAGES.transpose(axes))
    for device in {"cpu", backend}:
        out = copy_to_device(np.full_like(expected, FILL_VALUE), device)
        assert subband.Decoder(device, backend).decode_batch(STREAMS, layout, out).tensor is out
        assert_array_equal(copy_to_host(out), expected)


def test_row_of_failed_or_mismatched_item_is_zeroed(backend, copy_to_device, copy_to_host):
    mismatched_streams = [
        encode_ht(make_image(25, 40)),
        encode_ht(make_image(channels=1)),
        encode_ht(make_image(dtype=np.uint16)),
    ]
    items = [STREAMS[0], corrupt_last_block(STREAMS[1]), b"", None, *mismatched_streams, STREAMS[3]]
    expected = np.zeros((len(items), *IMAGES.shape[1:]), np.uint8)
    expected[[0, 7]] = IMAGES[[0, 3]]
    out = copy_to_device(np.full_like(expected, FILL_VALUE), backend)
    batch = subband.Decoder(backend, backend).decode_batch(items, out=out)
    assert [error.index for error in batch.errors] == [1, 2, 3, 4, 5, 6]
    assert batch.groups[0].indices == [0, 7]
    assert_array_equal(copy_to_host(out), expected)


@pytest.mark.parametrize("channels", [1, 3])
def test_single_image_fills_out(backend, copy_to_device, copy_to_host, channels):
    image = make_image(channels=channels, dtype=np.int16)
    out = copy_to_device(np.full_like(image, FILL_VALUE), backend)
    assert subband.decode(encode_ht(image), out=out, device=backend, backend=backend) is out
    assert_array_equal(copy_to_host(out), image)
    with pytest.raises(subband.InvalidArgumentError):
        subband.decode(encode_ht(image[1:]), out=out, device=backend, backend=backend)


@pytest.mark.parametrize("wrap", [np.asarray, DlpackOnly])
def test_does_not_write_outside_out(backend, wrap):
    memory = np.full(IMAGES.size + 2, FILL_VALUE, np.uint8)
    subband.Decoder(backend=backend).decode_batch(STREAMS, out=wrap(memory[1:-1].reshape(IMAGES.shape)))
    assert_array_equal(memory, [FILL_VALUE, *IMAGES.flat, FILL_VALUE])


def make_read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("wrap", [np.asarray, DlpackOnly])
@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (make_read_only, "read-?only"),
        (np.asfortranarray, "dense"),
        (lambda out: out[:, ::-1], "dense"),
        (lambda out: np.repeat(out, 2, axis=2)[:, :, :40], "dense"),
        (lambda out: out[0], "dimensions"),
        (lambda out: out[:3], "4"),
        (lambda out: out.astype(np.complex64), "dtype"),
        (lambda out: out.astype(">u2"), "dtype|byte order"),
    ],
)
def test_rejects_invalid_out_without_modifying_it(wrap, transform, cause):
    out = transform(np.full_like(IMAGES, FILL_VALUE))
    with pytest.raises(subband.InvalidArgumentError, match=cause):
        subband.Decoder().decode_batch(STREAMS, out=wrap(out))
    assert (out == FILL_VALUE).all()


def test_rejects_out_that_is_not_a_tensor():
    with pytest.raises(subband.InvalidArgumentError, match="not list"):
        subband.decode(STREAMS[0], out=[])


@pytest.mark.cuda
def test_rejects_out_on_wrong_device(copy_to_device):
    with pytest.raises(subband.InvalidArgumentError, match="out is on cpu"):
        subband.decode(STREAMS[0], device="cuda", out=IMAGES[0].copy())
    with pytest.raises(subband.InvalidArgumentError, match="out is on cuda:0"):
        subband.decode(STREAMS[0], out=copy_to_device(IMAGES[0], "cuda"))


@pytest.mark.cuda
def test_device_tensor_exposes_metadata_and_dlpack():
    tensor = subband.Decoder("cuda").decode_batch(STREAMS).tensor
    assert isinstance(tensor, subband.DeviceTensor)
    assert (tensor.shape, tensor.dtype, tensor.device, len(tensor)) == (IMAGES.shape, np.uint8, "cuda:0", 4)
    assert tensor.__dlpack_device__() == (2, 0)
    assert '"dltensor"' in repr(tensor.__dlpack__(stream=1))
    assert '"dltensor_versioned"' in repr(tensor.__dlpack__(max_version=(1, 0)))
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(1, 0))
    with pytest.raises(TypeError, match="GPU"):
        np.asarray(tensor)


class StreamRecordingTensor:
    """A device tensor that records the `stream` that its consumer passes to `__dlpack__`."""

    def __init__(self, tensor):
        self.tensor = tensor
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, stream):
        self.stream = stream
        return self.tensor.__dlpack__(stream=stream)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("stream", "expected_stream"),
    [
        (None, -1),
        (0, 1),
        (type("Torch", (), {"cuda_stream": 0})(), 1),
        (type("CuPy", (), {"ptr": 0})(), 1),
        (type("Core", (), {"__cuda_stream__": lambda self: (0, 0)})(), 1),
    ],
)
def test_passes_stream_to_dlpack_out(copy_to_host, stream, expected_stream):
    decoder = subband.Decoder("cuda")
    out = StreamRecordingTensor(decoder.decode_batch(STREAMS[::-1]).tensor)
    decoder.decode_batch(STREAMS, out=out, stream=stream)
    assert out.stream == expected_stream
    assert_array_equal(copy_to_host(out.tensor), IMAGES)


@pytest.mark.cuda
def test_no_cuda_allocation_in_steady_state():
    decoder = subband.Decoder("cuda")
    for _ in range(8):
        decoder.decode_batch(STREAMS)
    before = subband.cuda_allocation_count()
    for _ in range(8):
        decoder.decode_batch(STREAMS)
    assert 0 < before == subband.cuda_allocation_count()
