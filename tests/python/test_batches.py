"""`Decoder` batches: groups, errors, `prepare` and `submit`."""

import gc
import io
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import subband
from samples import CMYK, SRGB, corrupt_last_block, encode_classic, encode_ht, make_image, make_jp2, strip_end_marker

IMAGES = np.stack([make_image(seed=seed) for seed in range(6)])
STREAMS = [encode_ht(image) for image in IMAGES]


@pytest.fixture
def decoder(backend):
    return subband.Decoder(device=backend, backend=backend)


def get_error_codes(batch):
    return [(error.index, error.code) for error in batch.errors]


def test_items_of_equal_shape_form_one_tensor(decoder, copy_to_host):
    batch = decoder.decode_batch(STREAMS)
    assert_array_equal(copy_to_host(batch.tensor), IMAGES)
    assert (batch.errors, batch.group_errors) == ([], [])
    assert_array_equal(
        copy_to_host(decoder.decode_batch(iter(STREAMS), layout="nchw").tensor), IMAGES.transpose(0, 3, 1, 2)
    )


def test_one_channel_keeps_its_axis(decoder):
    assert decoder.decode_batch([encode_ht(make_image(channels=1))]).tensor.shape == (1, 24, 40, 1)


IMAGE_FORMATS = [
    (9, 9, 1, np.uint8),
    (9, 9, 3, np.uint8),
    (9, 9, 1, np.uint16),
    (9, 9, 1, np.int16),
    (33, 5, 3, np.uint8),
]


@given(
    choices=st.lists(
        st.tuples(st.sampled_from([*IMAGE_FORMATS, None]), st.sampled_from([encode_ht, encode_classic])), max_size=12
    )
)
def test_each_item_is_in_its_group_or_in_errors(decoder, copy_to_host, choices):
    images = [image_format and make_image(*image_format, seed=seed) for seed, (image_format, _) in enumerate(choices)]
    items = [
        encode(image) if image_format else b"not an image"
        for image, (image_format, encode) in zip(images, choices, strict=True)
    ]
    positions = {
        image_format: [index for index, choice in enumerate(choices) if choice[0] == image_format]
        for image_format in [*IMAGE_FORMATS, None]
    }

    batch = decoder.decode_batch(items)
    assert get_error_codes(batch) == [(index, "invalid_data") for index in positions.pop(None)]
    assert sorted(group.indices for group in batch.groups) == sorted(filter(None, positions.values()))
    for group in batch.groups:
        expected = np.stack([np.atleast_3d(images[index]) for index in group.indices])
        assert_array_equal(copy_to_host(group.tensor), expected, strict=True)


def test_different_color_spaces_form_separate_groups(decoder):
    image = make_image(channels=4)
    assert len(decoder.decode_batch([make_jp2(image, SRGB), make_jp2(image, CMYK)]).groups) == 2


def test_group_has_rects_info_and_warnings_per_item(decoder, copy_to_host):
    large = make_image(64, 64)
    items = [
        subband.Item(encode_ht(large), region=(8, 4, 40, 24)),
        strip_end_marker(STREAMS[1]),
        subband.Item(encode_ht(make_image(64, 96)), region=(4, 2, 80, 48), reduce=1),
    ]
    (group,) = decoder.decode_batch(items).groups
    assert group.rects == [(8, 4, 40, 24), (0, 0, 40, 24), (2, 1, 40, 24)]
    assert [info.width for info in group.info] == [64, 40, 96]
    assert [len(warnings) for warnings in group.warnings] == [0, 1, 0]
    assert_array_equal(copy_to_host(group.tensor)[:2], [large[4:28, 8:48], IMAGES[1]])


def test_invalid_items_fail_independently(decoder, copy_to_host, tmp_path):
    closed = io.BytesIO(STREAMS[0])
    closed.close()
    failures = [
        (STREAMS[0][:200], "truncated"),
        (corrupt_last_block(STREAMS[0]), "invalid_data"),
        (tmp_path / "absent", "io"),
        (closed, "io"),
        (None, "invalid_argument"),
        (subband.Item(STREAMS[0], reduce=20), "invalid_argument"),
        (subband.Item(STREAMS[0], color="blue"), "invalid_argument"),
    ]
    items = [STREAMS[1], *(item for item, _ in failures), STREAMS[2]]
    for batch in (
        decoder.decode_batch(items),
        decoder.submit(items).result(),
        decoder.decode_batch(decoder.prepare(items)),
    ):
        assert get_error_codes(batch) == [(index, code) for index, (_, code) in enumerate(failures, 1)]
        assert "blue" in batch.errors[-1].message
        (group,) = batch.groups
        assert group.indices == [0, len(items) - 1]
        assert_array_equal(copy_to_host(group.tensor), IMAGES[1:3])


def test_one_corrupt_tile_in_1000_fails_independently(decoder, copy_to_host):
    images = np.stack([make_image(16, 16, 1, seed=seed) for seed in range(1000)])
    streams = [encode_ht(image) for image in images]
    streams[617] = corrupt_last_block(streams[617])
    batch = decoder.decode_batch(streams)
    assert get_error_codes(batch) == [(617, "invalid_data")]
    (group,) = batch.groups
    assert group.indices == [index for index in range(1000) if index != 617]
    assert_array_equal(copy_to_host(group.tensor)[..., 0], images[group.indices])


def test_tensor_raises_unless_batch_is_one_group_without_errors(decoder):
    with pytest.raises(subband.TruncatedError, match="item 1"):
        _ = decoder.decode_batch([STREAMS[0], STREAMS[1][:200]]).tensor
    with pytest.raises(subband.InvalidArgumentError, match="2 groups"):
        _ = decoder.decode_batch([STREAMS[0], encode_ht(make_image(8, 8))]).tensor
    with pytest.raises(subband.InvalidArgumentError, match="no items"):
        _ = decoder.decode_batch([]).tensor


@pytest.mark.parametrize(
    "items",
    [STREAMS[0], np.frombuffer(STREAMS[0], np.uint8), "tile.j2k", subband.Item(STREAMS[0]), io.BytesIO(), None],
    ids=type,
)
def test_rejects_single_source_as_batch(items):
    with pytest.raises(subband.InvalidArgumentError, match="list"):
        subband.Decoder().decode_batch(items)


def test_rejects_unknown_layout():
    with pytest.raises(subband.InvalidArgumentError, match="nchw"):
        subband.Decoder().decode_batch(STREAMS, layout="chw")


@pytest.mark.parametrize(
    "key", [slice(None), slice(4, 0, -2), [5, 0, 0, -1], np.array([3, 1], np.uint8), np.arange(6) % 2 == 0], ids=str
)
def test_prepared_indexing_matches_numpy(decoder, copy_to_host, key):
    selection = subband.Decoder().prepare(STREAMS)[key]
    assert len(selection) == len(IMAGES[key])
    for _ in range(2):
        assert_array_equal(copy_to_host(decoder.decode_batch(selection).tensor), IMAGES[key])


@pytest.mark.cuda
def test_device_resident_items_decode_only_on_their_device(copy_to_host):
    decoder = subband.Decoder(device="cuda")
    resident = decoder.prepare([*STREAMS, b"no image"], on_device=True)
    batch = decoder.submit(resident[[4, 6, 0, 4]]).result()
    assert get_error_codes(batch) == [(1, "invalid_data")]
    assert_array_equal(copy_to_host(batch.groups[0].tensor), IMAGES[[4, 0, 4]])
    assert get_error_codes(subband.Decoder().decode_batch(resident[:1])) == [(0, "invalid_argument")]
    assert_array_equal(subband.Decoder().decode_batch(pickle.loads(pickle.dumps(resident[:6]))).tensor, IMAGES)
    for call in (
        lambda: subband.Decoder().prepare(STREAMS, on_device=True),
        lambda: decoder.prepare(resident, on_device=True),
    ):
        with pytest.raises(subband.InvalidArgumentError):
            call()


def test_prepared_indexing_validates_indices():
    decoder = subband.Decoder()
    prepared = decoder.prepare([STREAMS[0], None, STREAMS[2][:200]])
    assert_array_equal(decoder.decode_batch(prepared[0]).tensor, IMAGES[:1])
    assert get_error_codes(decoder.decode_batch(prepared[::-1][[0, 2, 1]])) == [
        (0, "truncated"),
        (2, "invalid_argument"),
    ]
    assert len(prepared[[]]) == 0
    for key in (3, -4, [0, 3], [0.5], [True, False]):
        with pytest.raises(IndexError):
            prepared[key]


def test_source_references_are_released_after_decode(decoder, copy_to_host):
    source = bytes(bytearray(STREAMS[0]))
    references = sys.getrefcount(source)
    selection = decoder.prepare([source, bytearray(STREAMS[1])])[[1, 0]]
    pending = decoder.submit(selection)
    del selection
    gc.collect()
    assert sys.getrefcount(source) > references
    assert_array_equal(copy_to_host(pending.result().tensor), IMAGES[[1, 0]])
    assert sys.getrefcount(source) == references


def test_pending_batches_complete_in_any_order(decoder, copy_to_host):
    pending_batches = [decoder.submit([bytearray(stream) for stream in STREAMS[start:]]) for start in range(5)]
    for start, pending in reversed(list(enumerate(pending_batches))):
        assert_array_equal(copy_to_host(pending.result().tensor), IMAGES[start:])
        assert pending.result() is pending.result()


def test_deleting_pending_waits_until_out_is_written(decoder, backend, copy_to_device, copy_to_host):
    out = copy_to_device(np.zeros_like(IMAGES), backend)
    decoder.submit(STREAMS, out=out)
    assert_array_equal(copy_to_host(out), IMAGES)


def test_results_outlive_their_decoder(backend, copy_to_host):
    pending = subband.Decoder(device=backend, backend=backend).submit(STREAMS)
    tensor = pending.result().tensor
    del pending
    gc.collect()
    subband.Decoder(device=backend, backend=backend).decode_batch(STREAMS[::-1])
    assert_array_equal(copy_to_host(tensor), IMAGES)


def test_decoder_and_items_pickle(decoder, copy_to_host):
    copy, items = pickle.loads(pickle.dumps((decoder, [subband.Item(STREAMS[0], region=(0, 0, 8, 8))])))
    assert repr(copy) == repr(decoder)
    assert_array_equal(copy_to_host(copy.decode_batch(items).tensor), IMAGES[:1, :8, :8])


def test_prepared_items_pickle_as_their_selection(decoder, copy_to_host, tmp_path):
    (tmp_path / "image").write_bytes(STREAMS[2])
    items = [STREAMS[0], subband.Item(memoryview(STREAMS[1])), tmp_path / "image", b"no image", bytes(10**6)]
    prepared = decoder.prepare(iter(items))[::-1][[2, 3, 1, 3, 4]]
    pickled = pickle.dumps(prepared)
    assert len(pickled) < 10**5
    batch = decoder.decode_batch(pickle.loads(pickle.dumps(pickle.loads(pickled)[:4])))
    assert [error.index for error in batch.errors] == [2]
    assert_array_equal(copy_to_host(batch.groups[0].tensor), IMAGES[[2, 1, 1]])
    limited = subband.Decoder(limits={"samples": 9}).prepare(STREAMS[:1])
    assert decoder.decode_batch(pickle.loads(pickle.dumps(limited))).errors[0].code == "limit_exceeded"
