"""Tensor exchange with JAX, on host and device. It runs in a subprocess, since JAX's threads are not fork-safe."""

import importlib.util
import os
import subprocess
import sys

import pytest

from samples import encode_ht, make_image

SCRIPT = """
import sys, jax, jax.numpy as jnp, numpy as np, subband
stream, device = sys.stdin.buffer.read(), sys.argv[1]
samples = subband.decode(stream, backend="cpu")
for dtype in (None, jnp.int32, jnp.float16, jnp.bfloat16, jnp.float32):
    result = subband.Decoder(device).decode_batch([stream] * 2, dtype=dtype).tensor
    array = jax.dlpack.from_dlpack(result)
    assert array.device.platform == {"cpu": "cpu", "cuda": "gpu"}[device]
    assert device == "cpu" or array.unsafe_buffer_pointer() == result._address
    del result
    np.testing.assert_array_equal(np.asarray(array)[1], samples.astype(dtype or np.uint8), strict=True)

# JAX dispatches asynchronously, so this array is still being computed when it is encoded.
array = jax.device_put(samples, jax.devices({"cpu": "cpu", "cuda": "gpu"}[device])[0])
invert = jax.jit(lambda values: jax.lax.fori_loop(0, 1001, lambda _, value: ~value, values))
for stream_handle in None, 0:
    np.testing.assert_array_equal(subband.decode(subband.encode(invert(array), stream=stream_handle)), ~samples)

zeros = jnp.zeros_like(array)
with np.testing.assert_raises_regex(subband.InvalidArgumentError, "immutable"):
    subband.decode(stream, device=device, out=zeros)
assert not zeros.any()
"""


def test_jax_imports_every_dtype_and_its_arrays_are_read_only(backend, cuda_emulator):
    if not importlib.util.find_spec("jax") or (backend == "cuda" and cuda_emulator):
        pytest.skip("needs JAX, which cannot use the emulator")
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    subprocess.run([sys.executable, "-c", SCRIPT, backend], input=encode_ht(make_image()), env=environment, check=True)
