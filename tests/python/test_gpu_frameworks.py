"""Device results, `out=` and encoding with PyTorch and CuPy. These need a real GPU."""

import gc

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import subband
from samples import encode_ht, make_image

pytestmark = pytest.mark.cuda

IMAGES = np.stack([make_image(128, 128, seed=seed) for seed in range(16)])
STREAMS = [encode_ht(image) for image in IMAGES]
# This takes a few tenths of a second, which is far longer than a decode.
BUSY_CYCLES = 500_000_000


@pytest.fixture(autouse=True)
def require_real_gpu(cuda_emulator):
    if cuda_emulator:
        pytest.skip("frameworks cannot read the emulator's memory")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def decoder():
    """A warmed-up decoder, because an allocation would synchronize the device and hide a missing stream wait."""
    decoder = subband.Decoder(device="cuda")
    for _ in range(4):
        batches = [decoder.decode_batch(STREAMS) for _ in range(3)]
    del batches
    return decoder


def get_address(tensor):
    return tensor.__cuda_array_interface__["data"][0]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
def test_torch_imports_result_without_copy(torch, dtype):
    image = make_image(dtype=dtype)
    tensor = subband.decode(encode_ht(image), device=torch.device("cuda", 0))
    for shared in (torch.from_dlpack(tensor), torch.as_tensor(tensor, device="cuda")):
        assert shared.is_cuda and shared.data_ptr() == get_address(tensor)
        assert_array_equal(shared.cpu().numpy(), image, strict=True)


def test_cupy_imports_result_without_copy(cupy, decoder):
    tensor = decoder.decode_batch(STREAMS).tensor
    for shared in (cupy.from_dlpack(tensor), cupy.asarray(tensor)):
        assert shared.data.ptr == get_address(tensor)
        assert_array_equal(shared.get(), IMAGES)


@pytest.mark.parametrize("dtype", ["int32", "float16", "bfloat16", "float32"])
def test_cupy_imports_and_provides_out_for_every_dtype(cupy, decoder, dtype):
    expected = IMAGES.astype(bfloat16 if dtype == "bfloat16" else dtype)
    out = decoder.decode_batch(STREAMS, dtype=dtype, out=cupy.empty(expected.shape, expected.dtype)).tensor
    for array in (cupy.from_dlpack(decoder.decode_batch(STREAMS, dtype=dtype).tensor), out):
        assert_array_equal(array.get(), expected, strict=True)


def test_torch_tensor_keeps_memory_alive(torch):
    shared = torch.from_dlpack(subband.Decoder(device="cuda").decode_batch(STREAMS).tensor)
    gc.collect()
    for _ in range(4):
        subband.Decoder(device="cuda").decode_batch(STREAMS[::-1])
    assert_array_equal(shared.cpu().numpy(), IMAGES)


@pytest.mark.parametrize("passes_stream", [True, False])
@pytest.mark.parametrize("on_default_stream", [True, False])
def test_out_is_written_after_queued_work_on_stream(torch, decoder, passes_stream, on_default_stream):
    stream = torch.cuda.default_stream() if on_default_stream else torch.cuda.Stream()
    out = torch.empty(IMAGES.shape, dtype=torch.uint8, device="cuda").fill_(1)
    previous_contents = out.clone()
    decoder.decode_batch(STREAMS[::-1], out=out)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        previous_contents.copy_(out)
        out.fill_(7)
    assert not stream.query()
    decoder.decode_batch(STREAMS, out=out, stream=stream if passes_stream else None)
    torch.cuda.synchronize()
    assert_array_equal(previous_contents.cpu().numpy(), IMAGES[::-1])
    assert_array_equal(out.cpu().numpy(), IMAGES)


def test_freed_result_is_not_reused_while_stream_reads_it(torch, decoder):
    stream = torch.cuda.Stream()
    copy = torch.zeros(IMAGES.shape, dtype=torch.uint8, device="cuda")
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        shared = torch.from_dlpack(decoder.decode_batch(STREAMS).tensor)
        torch.cuda._sleep(BUSY_CYCLES)
        copy.copy_(shared)
    assert not stream.query()
    del shared
    later = [decoder.decode_batch(STREAMS[::-1]).tensor for _ in range(4)]
    torch.cuda.synchronize()
    assert_array_equal(copy.cpu().numpy(), IMAGES)
    assert_array_equal(torch.from_dlpack(later[-1]).cpu().numpy(), IMAGES[::-1])


def test_accepts_cupy_out_and_stream(cupy, decoder):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        out = cupy.full(IMAGES.shape, 7, np.uint8)
        assert decoder.submit(STREAMS, out=out, stream=stream).result().tensor is out
        assert_array_equal(out.get(), IMAGES)


def test_accepts_torch_slice_or_pinned_memory_as_out(torch, decoder):
    tensor = torch.zeros((len(IMAGES) + 2, 3, 128, 128), dtype=torch.uint8, device="cuda")
    decoder.decode_batch(STREAMS, layout="nchw", out=tensor[1:-1])
    assert_array_equal(tensor[1:-1].permute(0, 2, 3, 1).cpu().numpy(), IMAGES)
    assert not tensor[0].any() and not tensor[-1].any()
    with pytest.raises(subband.InvalidArgumentError, match="dense"):
        decoder.decode_batch(STREAMS, out=tensor[1:-1].permute(0, 2, 3, 1))

    pinned = torch.zeros(IMAGES.shape, dtype=torch.uint8).pin_memory()
    subband.Decoder(backend="cuda").decode_batch(STREAMS, out=pinned)
    assert_array_equal(pinned.numpy(), IMAGES)


def test_torch_tensors_are_encoded_in_place(torch):
    encoder, on_cpu = subband.Encoder(), subband.Encoder("cpu")
    for tensor in (torch.from_numpy(IMAGES), torch.from_numpy(IMAGES).cuda()):
        assert encoder.encode_batch(tensor[1:, 3:, 5:99]) == on_cpu.encode_batch(IMAGES[1:, 3:, 5:99])
        assert encoder.encode_batch(tensor.permute(0, 3, 1, 2).contiguous(), "nchw") == on_cpu.encode_batch(IMAGES)
        assert subband.encode(tensor[0] > 99) == on_cpu.encode(IMAGES[0] > 99)
        assert subband.encode(tensor[0].long(), bits=9) == on_cpu.encode(IMAGES[0].astype(np.int16), bits=9)
        with pytest.raises(subband.InvalidArgumentError, match="floating-point"):
            subband.encode(tensor[0].bfloat16())
    assert encoder.encode_batch(tensor).route.entropy == "cuda"


@pytest.mark.parametrize("passes_stream", [True, False])
def test_tensor_is_encoded_after_queued_work_on_stream(torch, passes_stream):
    encoder, stream = subband.Encoder("cuda"), torch.cuda.Stream()
    images = torch.from_numpy(IMAGES).cuda()
    delayed_images = torch.zeros_like(images)
    for _ in range(4):
        encoder.encode_batch(images)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        delayed_images.copy_(images)
    assert not stream.query()
    batch = encoder.encode_batch(delayed_images, stream=stream if passes_stream else None)
    assert batch == subband.Encoder("cpu").encode_batch(IMAGES)


def test_cupy_arrays_are_encoded_in_place(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        batch = subband.Encoder().encode_batch(cupy.asarray(IMAGES)[::-1, 1:, ::2], stream=stream)
    assert batch == subband.Encoder("cpu").encode_batch(IMAGES[::-1, 1:, ::2])


def test_streams_in_pinned_memory_decode_in_any_order(torch, decoder):
    images = np.random.default_rng(1).integers(0, 256, (12, 128, 128, 3), np.uint8)
    streams = [encode_ht(image) for image in images]
    pinned = torch.frombuffer(bytearray(b"".join(streams)), dtype=torch.uint8).pin_memory().numpy()
    views = np.split(pinned, np.cumsum([len(stream) for stream in streams])[:-1])
    for order in (list(range(12)), [7, 2, 3, 11, 0, 2]):
        tensor = decoder.decode_batch([views[index] for index in order]).tensor
        assert_array_equal(torch.from_dlpack(tensor).cpu().numpy(), images[order])
