"""`decode`, `decode_planes` and `info`: sources, arguments, results and errors."""

import array
import gc
import io
import mmap
import os
import pickle
import uuid

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import subband
from samples import (
    GRAY,
    SRGB,
    SYCC,
    corrupt_last_block,
    encode_classic,
    encode_ht,
    make_alpha_box,
    make_box,
    make_image,
    make_jp2,
    strip_end_marker,
)

IMAGE = make_image()
STREAM = encode_ht(IMAGE)


@given(
    height=st.integers(1, 70),
    width=st.integers(1, 70),
    channels=st.integers(1, 5),
    dtype=st.sampled_from([np.uint8, np.uint16, np.int16]),
    encode=st.sampled_from([encode_ht, encode_classic]),
    on_device=st.booleans(),
)
def test_returns_encoded_samples(backend, copy_to_host, height, width, channels, dtype, encode, on_device):
    image = make_image(height, width, channels, dtype)
    result = subband.decode(encode(image, planar=False), backend=backend, device=backend if on_device else "cpu")
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert_array_equal(copy_to_host(result), image)


def test_host_result_is_ndarray_that_outlives_decoder(backend):
    result = subband.Decoder(backend=backend).decode(STREAM)
    gc.collect()
    subband.decode(encode_ht(make_image(seed=1)), backend=backend)
    assert type(result) is np.ndarray
    assert result.flags.c_contiguous and result.flags.writeable and not result.flags.owndata
    assert_array_equal(result, IMAGE)


@pytest.mark.parametrize(
    "wrap",
    [
        bytearray,
        memoryview,
        io.BytesIO,
        lambda data: np.frombuffer(data, np.uint8),
        lambda data: array.array("B", data),
        lambda data: memoryview(b"abc" + data + b"def")[3:-3],
    ],
)
def test_accepts_bytes_like_sources(wrap):
    assert_array_equal(subband.decode(wrap(STREAM)), IMAGE)


@pytest.mark.parametrize("name", ["tile.jph", "misnamed.PNG", "ünï cödé", os.fsdecode(b"not-utf8-\xff")])
def test_accepts_paths_and_files_with_any_name(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(STREAM)
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        for source in (path, str(path), np.str_(path), file, mapped):
            assert subband.info(source).shape == IMAGE.shape
            assert_array_equal(subband.decode(source), IMAGE)


def test_reads_file_object_from_its_position_and_restores_it():
    file = io.BytesIO(b"header" + STREAM)
    file.seek(6)
    assert_array_equal(subband.decode(file), IMAGE)
    assert file.tell() == 6
    file.seek(0, io.SEEK_END)
    with pytest.raises(subband.InvalidArgumentError, match="at its end"):
        subband.decode(file)


def test_reads_pipe():
    reader, writer = os.pipe()
    os.write(writer, STREAM)
    os.close(writer)
    with open(reader, "rb") as file:
        assert_array_equal(subband.decode(file), IMAGE)


def test_file_errors_name_their_cause(tmp_path):
    path = tmp_path / "tile.j2k"
    with pytest.raises(subband.IoError, match="No such file"):
        subband.decode(path)
    with pytest.raises(OSError, match="directory"):
        subband.decode(tmp_path)
    path.write_bytes(STREAM)
    with open(path) as file, pytest.raises(subband.InvalidArgumentError, match="binary mode"):
        subband.decode(file)
    with pytest.raises(subband.IoError, match="closed file"):
        subband.decode(file)


@pytest.mark.parametrize("source", [None, 3, [STREAM], np.frombuffer(STREAM, np.uint8)[::2], "nul\0byte"])
def test_rejects_invalid_source(source):
    with pytest.raises(subband.InvalidArgumentError):
        subband.decode(source)


@pytest.mark.parametrize(
    "options",
    [
        {"region": (0, 0, 1)},
        {"region": 4},
        {"region": (0.5, 0, 1, 1)},
        {"region": (-1, 0, 4, 4)},
        {"region": (0, 0, 0, 4)},
        {"region": (38, 0, 4, 4)},
        {"region": (2**63 - 1, 0, 2**63 - 1, 1)},
        {"region": (2**64, 0, 1, 1)},
        {"reduce": -1},
        {"reduce": 30},
        {"reduce": 2**32},
        {"reduce": "1"},
        {"layers": 0},
        {"color": "RGB"},
        {"color": None},
        {"device": "gpu"},
        {"device": "cuda:-1"},
        {"backend": "fast"},
        {"threads": 0},
        {"threads": 1.5},
        {"stream": "default"},
        {"stream": -2},
    ],
    ids=str,
)
def test_rejects_invalid_argument(options):
    with pytest.raises(subband.InvalidArgumentError) as caught:
        subband.decode(STREAM, **options)
    assert caught.value.code == "invalid_argument"


def test_applies_region_and_reduce(backend):
    assert_array_equal(subband.decode(STREAM, np.array([5, 3, 20, 9]), backend=backend), IMAGE[3:12, 5:25])
    gray = encode_ht(make_image(channels=1) // 2 + 64)
    assert_array_equal(
        subband.decode(gray, reduce=np.int8(2), backend=backend), imagecodecs.htj2k_decode(gray, skipres=2)
    )


def test_applies_color_argument(backend):
    ycbcr_file, rgb_file = make_jp2(IMAGE, SYCC), make_jp2(IMAGE, SRGB)
    converted = subband.decode(ycbcr_file, backend=backend)
    assert np.abs(converted.astype(int) - imagecodecs.jpeg2k_decode(ycbcr_file)).max() <= 2
    assert_array_equal(subband.decode(rgb_file, color="ycbcr", backend=backend), converted)
    assert_array_equal(subband.decode(ycbcr_file, color="stored", backend=backend), IMAGE)
    assert_array_equal(subband.decode(ycbcr_file, color="rgb", backend=backend), IMAGE)


def test_decode_planes_returns_components(backend, copy_to_host):
    planes = subband.decode_planes(make_jp2(IMAGE, SYCC), region=(1, 2, 30, 20), device=backend, backend=backend)
    assert_array_equal(np.stack([copy_to_host(plane) for plane in planes], axis=2), IMAGE[2:22, 1:31])


def test_invalid_data_error_names_byte_offset(backend):
    with pytest.raises(subband.InvalidDataError):
        subband.decode(b"<html>404 Not Found</html>", backend=backend)
    with pytest.raises(subband.InvalidDataError, match=r"byte \d+"):
        subband.decode(corrupt_last_block(STREAM), backend=backend)
    with pytest.raises(subband.TruncatedError, match=r"byte \d+"):
        subband.decode(STREAM[: len(STREAM) // 2], backend=backend)


def test_warnings_are_attributed_to_caller(backend):
    with pytest.warns(subband.DecodeWarning) as caught:
        assert subband.decode(STREAM[: len(STREAM) // 2], partial=True, backend=backend).shape == IMAGE.shape
        assert_array_equal(subband.Decoder(backend=backend).decode(strip_end_marker(STREAM)), IMAGE)
        subband.decode_planes(strip_end_marker(STREAM), backend=backend)
    assert len(caught) >= 3
    assert {warning.filename for warning in caught} == {__file__}


def test_every_error_code_has_picklable_class():
    classes = {error_type.code: error_type for error_type in subband.Error.__subclasses__()}
    assert set(classes) == {
        *("invalid_data", "truncated", "unsupported", "limit_exceeded", "invalid_argument", "io", "out_of_memory"),
        *("backend_unavailable", "unsupported_backend", "resident_output_requires_cuda", "device_failure"),
    }
    for code, error_type in classes.items():
        copy = pickle.loads(pickle.dumps(error_type("the cause")))
        assert (type(copy), copy.code, str(copy)) == (getattr(subband, error_type.__name__), code, "the cause")


def test_limits_can_be_overridden():
    with pytest.raises(subband.LimitExceededError):
        subband.Decoder(limits={"output_bytes": IMAGE.size - 1}).decode(STREAM)
    assert_array_equal(subband.Decoder(limits={"output_bytes": IMAGE.size}).decode(STREAM), IMAGE)
    with pytest.raises(subband.LimitExceededError):
        subband.info(make_jp2(IMAGE, SRGB, boxes=make_box(b"xml ", b"<a/>")), limits={"metadata_bytes": 1})
    with pytest.raises(subband.InvalidArgumentError, match="output_bytes"):
        subband.Decoder(limits={"output": 1})


@pytest.mark.parametrize(
    "call",
    [
        subband.decode,
        subband.decode_planes,
        subband.transcode,
        lambda stream, limits: subband.decode_batch([stream], limits=limits).tensor,
    ],
)
def test_module_functions_take_limits(call):
    with pytest.raises(subband.LimitExceededError):
        call(STREAM, limits={"samples": IMAGE.size - 1})
    assert len(call(STREAM, limits={"samples": IMAGE.size})) > 0
    for limits in 7, {"samples": []}:
        with pytest.raises((subband.InvalidArgumentError, TypeError), match="limit"):
            call(STREAM, limits=limits)


def test_info_describes_codestream():
    info = subband.info(encode_ht(make_image(70, 100, 1, np.int16), tile=(32, 64)))
    assert (info.format, info.coder, info.shape, info.dtype) == ("j2k", "ht", (70, 100), np.int16)
    assert info.components == (subband.Component(100, 70, 16, True, (1, 1)),)
    assert ({info.tile_width, info.tile_height}, info.levels, info.layers) == ({32, 64}, 5, 1)
    assert info.tiles == -(-100 // info.tile_width) * -(-70 // info.tile_height)
    assert info.reversible and info.icc is None
    assert pickle.loads(pickle.dumps(info)) == info


def test_info_returns_metadata_boxes():
    profile = bytes(imagecodecs.cms_profile("adobergb"))
    name = uuid.UUID(int=0x0123456789ABCDEF << 32)
    boxes = make_box(b"xml ", b"<a>\xff</a>") + make_box(b"uuid", name.bytes + b"vendor")
    info = subband.info(make_jp2(make_image(channels=4), profile, make_alpha_box(3), boxes))
    assert (info.format, info.coder, info.color, info.icc) == ("jp2", "classic", "rgb", profile)
    assert [channel.alpha for channel in info.channel_info] == [None, None, None, "straight"]
    assert info.xml == (("", b"<a>\xff</a>"),)
    assert info.uuids == ((name, b"vendor"),)
    assert subband.info(make_jp2(make_image(channels=1), GRAY)).color == "gray"


def test_threads_share_the_read_of_a_large_file(tmp_path):
    image = np.random.default_rng(0).integers(2**16, size=(1201, 2003), dtype=np.uint16)
    (path := tmp_path / "large.jph").write_bytes(subband.encode(image))
    assert path.stat().st_size > 4 << 20
    assert_array_equal(subband.decode(path, threads=5), image)
    assert_array_equal(subband.decode_batch([path] * 2, threads=7).tensor[1, ..., 0], image)
    assert_array_equal(subband.open(path, threads=3).read(), image)
    assert subband.transcode(path, threads=3) == subband.transcode(path.read_bytes())
