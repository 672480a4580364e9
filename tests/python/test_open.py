"""`subband.open` on a standalone image: regions, strips and file objects."""

import gzip
import io
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import subband
from samples import encode_ht, make_image

IMAGE = make_image(500, 420)
STREAM = encode_ht(IMAGE, tile=(128, 128), tlm=True)
REGIONS = [(x, 3 * x // 2, 50, 40) for x in range(0, 300, 13)]
PATCHES = np.stack([IMAGE[y : y + height, x : x + width] for x, y, width, height in REGIONS])


class MockRemoteFile(io.BytesIO):
    """A mock remote file that counts the bytes it returns, makes short reads, and raises `failure` if that is set."""

    bytes_read = 0
    failure = None

    def read(self, size):
        if self.failure:
            raise self.failure
        data = super().read(min(size, 3000))
        self.bytes_read += len(data)
        return data


def test_all_source_types_return_equal_regions(tmp_path, backend):
    (tmp_path / "plain").write_bytes(STREAM)
    (tmp_path / "embedded").write_bytes(b"header" + STREAM)
    (tmp_path / "zipped").write_bytes(gzip.compress(STREAM, 1))
    with open(tmp_path / "embedded", "rb") as embedded, gzip.open(tmp_path / "zipped") as zipped:
        embedded.read(6)
        for source in (bytearray(STREAM), tmp_path / "plain", embedded, zipped, MockRemoteFile(STREAM)):
            with subband.open(source, backend=backend) as file:
                assert (file.shape, file.dtype, file.info) == (IMAGE.shape, np.uint8, subband.info(STREAM))
                assert_array_equal(file.read(REGIONS[9]), PATCHES[9])
                assert_array_equal(file.read_regions(REGIONS[:4]).tensor, PATCHES[:4])
        assert embedded.tell() == 6
    with pytest.raises(subband.InvalidArgumentError, match="closed"):
        file.read()


def test_levels_equal_shapes_of_reads():
    file = subband.open(STREAM)
    assert file.levels == [file.read(level=level).shape for level in range(6)]
    assert_array_equal(file.read(REGIONS[5], 2), subband.decode(STREAM, REGIONS[5], reduce=2))


def test_invalid_region_fails_independently_in_device_batch(backend, copy_to_host, copy_to_device):
    file = subband.open(STREAM, backend=backend)
    assert_array_equal(copy_to_host(file.read(REGIONS[3], device=backend)), PATCHES[3])
    out = copy_to_device(np.ones((3, 3, 40, 50), np.uint8), backend)
    batch = file.read_regions([REGIONS[0], (400, 0, 50, 40), REGIONS[7]], device=backend, layout="nchw", out=out)
    assert [(error.index, error.code) for error in batch.errors] == [(1, "invalid_argument")]
    assert_array_equal(copy_to_host(out).transpose(0, 2, 3, 1), [PATCHES[0], 0 * PATCHES[0], PATCHES[7]])


@given(top=st.integers(0, 300), height=st.integers(8, 200), level=st.integers(0, 3), size=st.integers(1, 100_000))
def test_concatenated_strips_equal_read(top, height, level, size):
    file, region = subband.open(STREAM), (7, top, 300, height)
    strips = list(file.strips(region, level, strip_bytes=size))
    assert all(strip.nbytes <= size or len(strip) <= 2 for strip in strips)
    assert_array_equal(np.concatenate(strips), file.read(region, level))


def test_region_reads_fraction_of_file():
    remote = MockRemoteFile(STREAM)
    assert_array_equal(subband.open(remote).read((300, 300, 20, 20)), IMAGE[300:320, 300:320])
    assert remote.bytes_read < len(STREAM) / 4


def test_failed_read_raises_io_error_and_can_be_retried():
    remote = MockRemoteFile(STREAM)
    file = subband.open(remote)
    remote.failure = TimeoutError("no answer")
    with pytest.raises(subband.IoError, match="no answer"):
        file.read(REGIONS[20])
    remote.failure = None
    assert_array_equal(file.read(REGIONS[20]), PATCHES[20])
    remote.truncate(1000)
    with pytest.raises(subband.IoError, match="shrank"):
        file.read()


def test_threads_share_file_object():
    file = subband.open(MockRemoteFile(STREAM))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(file.read, REGIONS * 3)), np.concatenate([PATCHES] * 3))


def test_os_file_is_read_independently_of_its_position(tmp_path):
    (tmp_path / "image").write_bytes(STREAM)
    with open(tmp_path / "image", "rb") as source:
        file = subband.open(source)
        os.lseek(source.fileno(), 12345, os.SEEK_SET)  # This simulates a forked process that shares the file offset.
        assert_array_equal(file.read(), IMAGE)
        assert os.lseek(source.fileno(), 0, os.SEEK_CUR) == 12345
