"""Frames and fixtures for the tests of transcoding DICOM files."""

import io

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom.encaps import generate_frames

import subband
from samples import make_image

GRAY_FRAMES = np.stack([make_image(33, 47, 1, np.int16, seed, 12) for seed in range(3)])
RGB_FRAMES = np.stack([make_image(33, 47, seed=seed) for seed in range(3)])


def serialize_dataset(source):
    file = io.BytesIO()
    source.save_as(file, enforce_file_format=True)
    return file.getvalue()


@pytest.fixture
def transcode(tmp_path):
    """Return a function that transcodes a dataset or a file's bytes, and returns the report."""

    def run(source, **options):
        (tmp_path / "in").write_bytes(source if isinstance(source, bytes) else serialize_dataset(source))
        (tmp_path / "out").unlink(missing_ok=True)
        (report,) = subband.transcode_files({tmp_path / "in": tmp_path / "out"}, verify=True, **options)
        assert {path.name for path in tmp_path.iterdir()} == ({"in"} if report.error else {"in", "out"})
        return report

    return run


@pytest.fixture
def convert_dataset(transcode):
    def run(source, **options):
        report = transcode(source, **options)
        assert (report.error, report.status, report.verified) == (None, "converted", True), report.notes
        copy = pydicom.dcmread(report.destination)
        copy.pixel_array_options(decoding_plugin="pylibjpeg", raw=True)
        assert all(subband.info(frame).coder == options.get("coder", "ht") for frame in get_frames(copy))
        assert all(frame[:2] == b"\xff\x4f" for frame in get_frames(copy))
        return copy

    return run


def get_frames(source):
    return list(generate_frames(source.PixelData, number_of_frames=source.NumberOfFrames))


def find_differing_keywords(first, second):
    return {
        pydicom.datadict.keyword_for_tag(t) for t in {*first.keys(), *second.keys()} if first.get(t) != second.get(t)
    }


def encode_lossless_jpeg(frame, **options):
    return bytes(imagecodecs.jpeg8_encode(frame, lossless=True, **options))
