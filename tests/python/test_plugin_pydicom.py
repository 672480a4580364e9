"""The pydicom plug-in, compared with pylibjpeg's OpenJPEG."""

import imagecodecs
import numpy as np
import pydicom.pixels
import pytest
from pydicom import uid
from pydicom.pixels.encoders.base import Encoder

import subband.pydicom
from datasets import make_image_dataset
from samples import SYCC, corrupt_last_block, encode_classic, encode_ht, make_image, make_jp2

PIXEL_FORMATS = [
    ("MONOCHROME2", np.uint8, 8),
    ("MONOCHROME1", np.uint16, 12),
    ("MONOCHROME2", np.int16, 13),
    ("MONOCHROME2", np.int8, 8),
    ("MONOCHROME2", np.uint16, 7),
    ("MONOCHROME2", np.int32, 20),
    ("RGB", np.uint8, 8),
    ("YBR_RCT", np.uint16, 16),
    ("YBR_FULL", np.uint8, 8),
]


def make_frames(photometric, dtype, bits):
    return np.stack([make_image(33, 47, 1 if "MONO" in photometric else 3, dtype, seed, bits) for seed in range(2)])


def read_pixels(source, plugin="subband", **options):
    return pydicom.pixels.pixel_array(source, decoding_plugin=plugin, **options)


@pytest.fixture(autouse=True)
def register_plugin():
    subband.pydicom.register()


@pytest.mark.parametrize(("photometric", "dtype", "bits"), PIXEL_FORMATS)
@pytest.mark.parametrize(("writer", "reader"), [("pylibjpeg", "subband"), ("subband", "pylibjpeg")])
def test_round_trip_with_pylibjpeg(photometric, dtype, bits, writer, reader):
    frames = make_frames(photometric, dtype, bits)
    source = make_image_dataset(frames, photometric, bits)
    expected = pydicom.pixels.pixel_array(source)
    if writer == "pylibjpeg" and bits < 8:  # pylibjpeg requires the narrowest dtype that fits `bits`.
        source = make_image_dataset(
            frames, photometric, bits, [encode_classic(np.uint8(frame), bitspersample=bits) for frame in frames]
        )
    else:
        source.compress(uid.JPEG2000Lossless, encoding_plugin=writer)
    assert np.array_equal(read_pixels(source, reader), expected)
    assert read_pixels(source, reader).dtype == dtype
    if reader == "subband":
        assert np.array_equal(list(pydicom.pixels.iter_pixels(source, decoding_plugin=reader)), expected)


@pytest.mark.parametrize(
    ("photometric", "dtype", "bits"),
    [("MONOCHROME2", np.int16, 16), ("MONOCHROME2", np.int16, 12), ("MONOCHROME1", np.uint16, 7), ("RGB", np.uint8, 8)],
)
@pytest.mark.parametrize(("syntax", "predictor"), [(uid.JPEGLosslessSV1, 1), (uid.JPEGLossless, 6)])
def test_lossless_jpeg_decodes_exactly(photometric, dtype, bits, syntax, predictor):
    frames = make_frames(photometric, dtype, bits)
    words = (frames.astype(np.int32) & (2**bits - 1)).astype(np.uint8 if bits <= 8 else np.uint16)
    streams = [
        imagecodecs.jpeg8_encode(frame, lossless=True, predictor=predictor, bitspersample=bits) for frame in words
    ]
    pixels = read_pixels(make_image_dataset(frames, photometric, bits, list(map(bytes, streams)), syntax))
    np.testing.assert_array_equal(pixels, frames, strict=True)


@pytest.mark.parametrize(
    ("syntax", "photometric", "dtype", "bits", "tolerance"),
    [(uid.JPEGExtended12Bit, "MONOCHROME2", np.uint16, 12, 0), (uid.JPEGBaseline8Bit, "YBR_FULL_422", np.uint8, 8, 1)],
)
def test_lossy_jpeg_matches_libjpeg_turbo(syntax, photometric, dtype, bits, tolerance):
    frames = make_frames(photometric, dtype, bits)
    streams = [bytes(imagecodecs.jpeg8_encode(frame, bitspersample=bits)) for frame in frames]
    pixels = read_pixels(make_image_dataset(frames, photometric, bits, streams, syntax))
    assert np.abs(pixels.astype(int) - list(map(imagecodecs.jpeg8_decode, streams))).max() <= tolerance


@pytest.mark.parametrize("syntax", [uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K])
def test_every_transfer_syntax_decodes(syntax):
    frames = make_frames("RGB", np.uint8, 8)
    encode = encode_classic if syntax == uid.JPEG2000 else encode_ht
    source = make_image_dataset(
        frames, "YBR_RCT", 8, [encode(frame) for frame in frames], syntax, PlanarConfiguration=1
    )
    assert np.array_equal(read_pixels(source), frames)
    source.decompress(decoding_plugin="subband")
    assert (source.PhotometricInterpretation, source.PixelData) == ("RGB", frames.tobytes())


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL", "YBR_RCT"])
def test_color_is_converted_once_for_each_photometric_interpretation(photometric):
    image = make_image(33, 47)
    ycbcr = pydicom.pixels.convert_color_space(image, "RGB", "YBR_FULL")
    for stream in encode_classic(image, mct=True), make_jp2(ycbcr, SYCC):
        assert (
            np.abs(read_pixels(make_image_dataset(image[None], photometric, 8, [stream])).astype(int) - image).max()
            <= 2
        )


def test_dataset_signedness_overrides_codestream():
    frames = make_frames("MONOCHROME2", np.int16, 13)
    source = make_image_dataset(
        frames, "MONOCHROME2", 13, [encode_classic(frame.view(np.uint16) & 8191, bitspersample=13) for frame in frames]
    )
    assert np.array_equal(read_pixels(source), frames)
    assert np.array_equal(list(pydicom.pixels.iter_pixels(source, decoding_plugin="subband")), frames)


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        (encode_ht(make_image(47, 33, 1)), "the dataset declares"),
        (encode_ht(make_image(33, 47, 1, np.uint16)), "do not fit"),
        (corrupt_last_block(encode_ht(make_image(33, 47, 1))), "byte"),
    ],
    ids=["transposed", "16-bit", "corrupt"],
)
def test_invalid_frame_raises(stream, cause):
    with pytest.raises(RuntimeError, match=cause):
        read_pixels(make_image_dataset(make_image(33, 47, 1)[None], "MONOCHROME2", 8, [stream], uid.HTJ2K))


def test_lossy_encoding_meets_its_ratio():
    image = make_image(256, 256)
    source = make_image_dataset(image[None], "YBR_ICT")
    source.compress(uid.JPEG2000, encoding_plugin="subband", j2k_cr=[20, 5])
    assert len(source.PixelData) == pytest.approx(image.size / 5, rel=0.03)
    assert np.abs(read_pixels(source, "pylibjpeg") - image.astype(int)).mean() < 9
    for syntax, options in (
        (uid.JPEG2000, {}),
        (uid.JPEG2000, {"j2k_psnr": [40]}),
        (uid.JPEG2000Lossless, {"quality": 9}),
    ):
        with pytest.raises(RuntimeError, match="j2k_cr"):
            make_image_dataset(image[None], "RGB").compress(syntax, encoding_plugin="subband", **options)


@pytest.mark.parametrize("syntax", [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL])
def test_htj2k_encoder_accepts_plugin(syntax):
    encoder = Encoder(syntax)
    encoder.add_plugin("subband", ("subband.pydicom", "encode_frame"))
    frames = make_frames("MONOCHROME2", np.int16, 12)
    streams = list(encoder.iter_encode(make_image_dataset(frames, "MONOCHROME2", 12)))
    assert subband.info(streams[0]).coder == "ht"
    assert np.array_equal(
        read_pixels(make_image_dataset(frames, "MONOCHROME2", 12, streams, syntax), "pylibjpeg"), frames
    )
