"""DICOM, TIFF and CZI files, URLs and opened files as sources of `info`, `decode` and the batch calls."""

import io
import pickle

import numpy as np
import openslide
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from range_server import serve

import subband
from containers import write_czi, write_dicom, write_svs
from samples import encode_classic, encode_ht, make_image
from slide_writers import write_mirax, write_vms

IMAGE = make_image(70, 90)
SLICES = [make_image(32, 48, 1, np.uint16, seed, bits=12) for seed in range(3)]


def resize_image(image, size, resample=Image.Resampling.BILINEAR):
    return np.asarray(Image.fromarray(image).resize(size, resample))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("containers")
    (directory / "plain.jph").write_bytes(encode_ht(IMAGE))
    write_svs(directory / "slide.svs", IMAGE, 33005, 32, (1, 2))
    write_svs(directory / "misnamed.jp2", IMAGE, 33005, 32)
    write_dicom(directory / "color.dcm", [encode_classic(IMAGE)], IMAGE)
    write_czi(directory / "scene.czi", [(IMAGE, (0, 0), {})])
    write_dicom(directory / "stack.dcm", list(map(encode_classic, SLICES)), SLICES[0])
    for index, image in enumerate(SLICES):
        attributes = {"RescaleSlope": index + 1, "RescaleIntercept": -1024, "WindowCenter": 900, "WindowWidth": 2001}
        write_dicom(directory / f"slice{index}", [encode_classic(image)], image, **attributes)
    return directory


@pytest.mark.parametrize("name", ["slide.svs", "misnamed.jp2", "color.dcm", "scene.czi"])
def test_every_source_type_decodes_a_container(files, name):
    data = (files / name).read_bytes()
    for source in (files / name, str(files / name), data, io.BytesIO(data), subband.open(files / name)):
        assert subband.info(source).shape == IMAGE.shape
        assert_array_equal(subband.decode(source, (5, 6, 40, 50)), IMAGE[6:56, 5:45])


@pytest.mark.parametrize("call", ["decode_batch", "submit", "prepare"])
def test_mixed_batch_isolates_bad_items(files, backend, copy_to_host, call):
    decoder, dicom = subband.Decoder(backend), (files / "color.dcm").read_bytes()
    with serve((files / "slide.svs").read_bytes()) as (url, _):
        good = [files / "plain.jph", files / "slide.svs", dicom, url, files / "scene.czi", files / "misnamed.jp2"]
        bad = [dicom[:300], files / "absent.dcm", files / "stack.dcm", subband.Item(files / "plain.jph", frame=1), 5]
        items = [item for pair in zip(good, bad, strict=False) for item in pair] + good[len(bad) :]
        batch = getattr(decoder, call)(items, size=(30, 20))
        if call != "decode_batch":
            batch = batch.result() if call == "submit" else decoder.decode_batch(batch)
    assert [(error.index, error.code) for error in batch.errors] == [
        (1, "truncated"),
        (3, "io"),
        *((index, "invalid_argument") for index in (5, 7, 9)),
    ]
    assert "has 3 frames" in batch.errors[2].message
    (group,) = batch.groups
    assert group.indices == [0, 2, 4, 6, 8, 10]
    assert_array_equal(copy_to_host(group.tensor), [resize_image(IMAGE, (30, 20))] * 6)


def test_multi_file_slides_decode_in_a_batch(tmp_path):
    paths = [write(tmp_path, make_image(256, 384)) for write in (write_mirax, write_vms)]
    expected = [openslide.OpenSlide(path).read_region((3, 4), 0, (20, 10)).convert("RGB") for path in paths]
    batch = subband.decode_batch([subband.Item(path, (3, 4, 20, 10)) for path in paths])
    assert_array_equal(batch.tensor, np.array(expected))


def test_misnamed_container_decodes_among_paths(files):
    decoder, paths = subband.Decoder(), [files / "plain.jph", files / "misnamed.jp2"]
    out = np.empty((2, *IMAGE.shape), np.uint8)
    assert_array_equal(decoder.decode_batch(iter(paths)).tensor, [IMAGE] * 2)
    assert_array_equal(decoder.submit(paths, out=out).result().tensor, [IMAGE] * 2)


class ShortReadFile(io.BytesIO):
    def __init__(self, data, is_seekable):
        super().__init__(data)
        self.seekable = lambda: is_seekable

    def read(self, size=-1):
        return super().read(min(size, 50))


def test_irregular_file_objects_survive_a_failing_neighbor(files, tmp_path):
    (tmp_path / "archive").write_bytes(b"PK\3\4" + bytes(200))
    dicom = (files / "color.dcm").read_bytes()
    batch = subband.Decoder().submit([ShortReadFile(dicom, True), ShortReadFile(dicom, False), tmp_path / "archive"])
    assert [error.index for error in batch.result().errors] == [2]
    assert_array_equal(batch.result().groups[0].tensor, [IMAGE] * 2)


def test_plain_batch_is_not_inspected_in_python(files, monkeypatch):
    monkeypatch.setattr("subband._resolve.SourceResolver", None)
    data = (files / "plain.jph").read_bytes()
    batch = subband.decode_batch([data, files / "plain.jph", subband.Item(bytearray(data)), b"corrupt"])
    assert batch.groups[0].indices == [0, 1, 2]


def test_frames_are_stacked_or_selected(files, backend, copy_to_host):
    path = files / "stack.dcm"
    assert (subband.info(path).frames, subband.info(files / "slice0").frames) == (3, 1)
    assert_array_equal(copy_to_host(subband.decode(path, device=backend)), SLICES)
    assert_array_equal(subband.decode(path, frame=2, backend=backend), SLICES[2])
    reduced = [subband.decode(encode_classic(image), reduce=1) for image in SLICES]
    assert_array_equal(subband.decode(path, reduce=1, backend=backend), reduced)
    items = [subband.Item(path, frame=frame) for frame in (2, 0)] + [files / "slice1"]
    assert_array_equal(subband.decode_batch(items, backend=backend).tensor[..., 0], [SLICES[i] for i in (2, 0, 1)])
    with pytest.raises(subband.InvalidArgumentError, match="frame is 3"):
        subband.decode(path, frame=3)


def test_each_file_has_its_own_rescale_and_window(files, backend):
    paths = [files / f"slice{index}" for index in range(3)]
    values = np.array([image * (index + 1.0) - 1024 for index, image in enumerate(SLICES)])
    assert_array_equal(subband.decode_batch(paths, rescale=True, backend=backend).tensor[..., 0], values)
    assert_array_equal(subband.open(paths[1]).read(rescale=True, dtype="int32"), values[1])
    windowed = subband.decode_batch(paths, window=True, backend=backend).tensor[..., 0]
    np.testing.assert_allclose(windowed, np.clip((values - 899.5) / 2000 + 0.5, 0, 1), atol=1e-6)


def test_item_options_override_those_of_the_call(files):
    items = [
        files / "color.dcm",
        subband.Item(encode_ht(IMAGE), size=(9, 7)),
        subband.Item(files / "slide.svs", resample="bilinear"),
    ]
    first, second = subband.decode_batch(items, size=16, resample="lanczos").groups
    lanczos = Image.Resampling.LANCZOS
    assert_array_equal(first.tensor, [resize_image(IMAGE, (16, 16), lanczos), resize_image(IMAGE, (16, 16))])
    assert_array_equal(second.tensor[0], resize_image(IMAGE, (9, 7), lanczos))


@pytest.mark.parametrize("options", [{"size": 0}, {"size": (1, 2, 3)}, {"resample": "cubic"}, {"window": "auto"}])
def test_invalid_option_fails_the_call(files, options):
    with pytest.raises(subband.InvalidArgumentError, match=next(iter(options))):
        subband.decode_batch([files / "plain.jph"], **options)


def test_prepared_copies_mutable_containers_and_pickles(files):
    decoder, buffer = subband.Decoder(), bytearray((files / "color.dcm").read_bytes())
    with (files / "slide.svs").open("rb") as file:
        prepared = decoder.prepare([buffer, file, files / "scene.czi"], size=8)
    buffer[:] = bytes(len(buffer))
    expected = resize_image(IMAGE, (8, 8))
    assert_array_equal(decoder.decode_batch(prepared).tensor, [expected] * 3)
    assert_array_equal(decoder.decode_batch(pickle.loads(pickle.dumps(prepared[2]))).tensor, [expected])
    with pytest.raises(subband.InvalidArgumentError, match="to prepare"):
        decoder.decode_batch(prepared, size=4)


def test_container_warnings_reach_their_item(files, tmp_path):
    path = write_dicom(tmp_path / "extra", list(map(encode_classic, SLICES)), SLICES[0], NumberOfFrames=2)
    with pytest.warns(subband.DecodeWarning, match="NumberOfFrames") as records:
        assert len(subband.decode(path)) == 3
    assert records[0].filename == __file__
    decoder = subband.Decoder()
    prepared = decoder.prepare([subband.Item(path, frame=0), files / "slice0"])
    assert list(map(bool, decoder.decode_batch(prepared[[1, 0]]).groups[0].warnings)) == [False, True]


def test_storage_options_reach_the_file_system(files):
    fsspec = pytest.importorskip("fsspec")
    url, options = "reference://image", {"fo": {"image": (files / "color.dcm").read_bytes()}}
    assert fsspec.filesystem("reference", **options).exists("image")
    assert subband.info(url, storage_options=options).shape == IMAGE.shape
    assert_array_equal(subband.decode(url, storage_options=options), IMAGE)
    assert_array_equal(subband.decode_batch([url], storage_options=options).tensor[0], IMAGE)
    assert_array_equal(subband.open(url, storage_options=options).read(), IMAGE)
