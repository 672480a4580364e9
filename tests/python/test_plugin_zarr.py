"""The codecs for zarr and numcodecs."""

import os
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import subband
from samples import make_image

zarr = pytest.importorskip("zarr", "3.1")

import subband.numcodecs  # noqa: E402
import subband.zarr  # noqa: E402

DTYPES = st.sampled_from(["?", "u1", "i1", "<u2", ">u2", "<i2", "<u4", ">i4"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, max_dims=5, max_side=6))


def create_array(store, data, version, **options):
    if version == 2:
        codec = subband.numcodecs.Htj2k(dtype=data.dtype)
        return zarr.create_array(store, data=data, zarr_format=2, compressors=codec, **options)
    return zarr.create_array(store, data=data, serializer=subband.zarr.Htj2k(), compressors=None, **options)


@given(ARRAYS, st.sampled_from([(2, {"order": "C"}), (2, {"order": "F"}), (3, {})]))
def test_integer_arrays_round_trip(data, version_and_options):
    stored = create_array({}, data, version_and_options[0], chunks=(5,) * data.ndim, **version_and_options[1])
    assert np.array_equal(stored[...], data)


@given(ARRAYS, st.sampled_from("CF"))
def test_numcodecs_round_trips_bytes(data, order):
    data = np.array(data, order=order)
    codec = subband.numcodecs.Htj2k(dtype=None if data.dtype.isnative else data.dtype)
    stream = codec.encode(data)
    assert codec.decode(stream).tobytes() == data.tobytes("A")
    assert codec.decode(stream, out=bytearray(data.nbytes)).tobytes() == data.tobytes("A")


def test_chunk_is_standard_codestream(tmp_path):
    image = make_image(64, 96)
    stored = create_array(tmp_path, image, 3, chunks=(64, 48, 3))
    assert np.array_equal(imagecodecs.jpeg2k_decode((tmp_path / "c/0/1/0").read_bytes()), image[:, 48:])
    (tmp_path / "c/0/1/0").write_bytes(subband.encode(image))
    with pytest.raises(subband.InvalidDataError, match=r"but the chunk has the shape \(64, 48, 3\)"):
        stored[...]


def test_quality_and_bits_select_lossy_coding():
    data = make_image(64, 64, 1, np.uint16, bits=12)
    error = zarr.create_array({}, data=data, serializer=subband.zarr.Htj2k(90, 12))[...] - data.astype(int)
    assert 0 < np.abs(error).mean() < 20


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_rejects_unsupported_dtype_at_array_creation(dtype):
    for shards in None, (8, 8):
        with pytest.raises(subband.InvalidArgumentError, match="32 bits"):
            zarr.create_array(
                {}, shape=(8, 8), chunks=(4, 4), shards=shards, dtype=dtype, serializer=subband.zarr.Htj2k()
            )


@pytest.mark.parametrize(("dtype", "options"), [(">u2", {}), ("u2", {"bits": 8}), ("u1", {"dtype": "u2"})])
def test_numcodecs_rejects_dtype_that_would_not_round_trip(dtype, options):
    with pytest.raises(subband.InvalidArgumentError, match="dtype="):
        subband.numcodecs.Htj2k(**options).encode(np.ones((4, 4), dtype))


def test_new_process_finds_codecs_by_entry_point(tmp_path):
    subprocess.run([sys.executable, Path(__file__).parents[2] / "tools/write_entry_points.py", tmp_path], check=True)
    data = make_image(50, 70, 6, np.int16).T
    create_array(tmp_path / "2", data, 2, chunks=(2, 32, 32))
    create_array(tmp_path / "3", data, 3, chunks=(2, 32, 32), shards=(2, 64, 64))
    script = "import numpy, zarr; numpy.save('read', [zarr.open_array(name)[...] for name in '23'])"
    path = os.pathsep.join([str(tmp_path), str(Path(subband.__file__).parents[1])])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True)
    assert np.array_equal(np.load(tmp_path / "read.npy"), [data, data])
