"""Transcoding to Part 1, checked with OpenJPEG."""

import imagecodecs
import numpy as np
import pytest

import subband
from jpegs import encode_jpeg
from reference_codecs import openjpeg_decode_planes, openjpeg_encode
from samples import SRGB, encode_classic, encode_ht, encode_jxr, make_box, make_image, make_jp2
from test_transcode import CLASSIC_OPTIONS, assert_same_planes


def transcode_to_classic(sources, backend, **options):
    """Return the batch, after checking that its bytes equal those of the CPU backend."""
    batch = subband.Encoder(backend).transcode_batch(sources, coder="classic", verify=True, **options)
    assert not batch.errors
    assert list(batch) == list(subband.Encoder("cpu", threads=1).transcode_batch(sources, coder="classic", **options))
    for output in batch:
        assert subband.info(output).coder == "classic"
        # Rsiz has no Part 15 flag, so there is no CAP.
        assert bytes(output).split(b"\xff\x4f\xff\x51")[1][2:4] == b"\0\0"
    return batch


@pytest.mark.parametrize("bits", [8, 16])
def test_round_trip_keeps_the_samples_of_truncated_blocks(backend, bits):
    planes = list(make_image(70, 90, dtype=f"u{bits // 8}", seed=bits).transpose(2, 0, 1))
    sources = [openjpeg_encode(planes, bits, *options) for options in CLASSIC_OPTIONS]
    batch = transcode_to_classic([subband.transcode(source, "j2k") for source in sources], backend, format="j2k")
    for source, output, report in zip(sources, batch, batch.reports, strict=True):
        assert_same_planes(openjpeg_decode_planes(output), openjpeg_decode_planes(source))
        assert (report.method, report.exact, report.lost, report.notes) == ("blocks", True, [], [])
        assert len(output) < 1.05 * len(source) + 50


def test_openjph_streams_keep_their_samples(backend):
    images = [
        make_image(),
        make_image(130, 70, 1, np.uint16),
        make_image(33, 47, 1, np.int16),
        np.full((9, 9), 128, np.uint8),
    ]
    sources = [
        encode_ht(image, **options) for image in images for options in ({}, {"reversible": False, "level": 0.02})
    ]
    for source, output in zip(sources, transcode_to_classic(sources, backend), strict=True):
        assert subband.info(output).format == "jp2"
        np.testing.assert_array_equal(imagecodecs.jpeg2k_decode(output), imagecodecs.jpeg2k_decode(source))


def test_deep_and_layered_streams_keep_their_samples(backend):
    sources = [subband.encode(make_image(dtype=dtype)) for dtype in (np.uint32, np.int32)]
    sources += [
        subband.encode(make_image(64, 96), quality=60, layers=3, **extra_options)
        for extra_options in ({}, {"roi": (8, 8, 9, 9)})
    ]
    for source, output in zip(sources, transcode_to_classic(sources, backend), strict=True):
        assert_same_planes(subband.decode_planes(output), subband.decode_planes(source))


def test_other_sources_become_jp2(backend):
    image = make_image(channels=1)
    sources = [encode_jpeg(image), encode_jxr(image), encode_classic(image)]
    batch = transcode_to_classic(sources, backend)
    assert [report.method for report in batch.reports] == ["coefficients", "samples", "rewrapped"]
    for source, output in zip(sources, batch, strict=True):
        assert subband.info(output).format == "jp2"
        np.testing.assert_array_equal(imagecodecs.jpeg2k_decode(output), subband.decode(source))


def test_boxes_survive_the_round_trip():
    private_box = make_box(b"mine", b"payload")
    output = bytes(subband.transcode(subband.transcode(make_jp2(make_image(), SRGB, boxes=private_box)), "jp2"))
    assert private_box in output and make_box(b"ftyp", b"jp2 \0\0\0\0jp2 ") in output


def test_cli_writes_classic_copies(run_cli, tmp_path):
    source = subband.encode(make_image(), quality=70)
    (tmp_path / "a.jph").write_bytes(source)
    run_cli("transcode", "a.jph", "-o", "b.jp2", "--verify")
    run_cli("transcode", "a.jph", "-o", "out/", "--coder", "classic")
    for name in ("b.jp2", "out/a.jp2"):
        assert (tmp_path / name).read_bytes() == subband.transcode(source, coder="classic")
