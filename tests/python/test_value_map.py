"""`rescale` and `window` on codestreams, against pydicom."""

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut, apply_voi, apply_windowing

import subband
from samples import encode_classic, encode_ht, encode_jxr, make_image
from subband import Item, LookupTable, Rescale, Window

SAMPLES = np.random.default_rng(0).permutation(4096).astype(np.uint16).reshape(64, 64)
SOURCE = subband.encode(SAMPLES, bits=12)
TABLE = LookupTable(100, np.random.default_rng(1).integers(0, 2**14, 3000).astype(np.uint16), 14)


def make_table_sequence(table):
    entry = Dataset()
    entry.add_new("LUTDescriptor", "SS", [len(table.entries), table.first_input, 16])
    entry.add_new("LUTData", "US", table.entries.tolist())
    return [entry]


def apply_with_pydicom(samples, rescale, window):
    modality, voi = Dataset(), Dataset()
    if rescale.table:
        modality.ModalityLUTSequence = make_table_sequence(rescale.table)
    else:
        modality.RescaleSlope, modality.RescaleIntercept = rescale.slope, rescale.intercept
    values = apply_modality_lut(samples.astype(np.int32), modality).astype(np.float64)
    if window is None:
        return values
    if window.table:
        voi.VOILUTSequence = make_table_sequence(window.table)
        values = apply_voi(np.rint(values).astype(np.int32), voi) / (2**window.table.bits - 1)
    else:
        # pydicom maps the window to the range of the stored bits, which is 0 to 1 for one bit.
        voi.PhotometricInterpretation, voi.BitsStored, voi.PixelRepresentation = "MONOCHROME2", 1, 0
        voi.WindowCenter, voi.WindowWidth, voi.VOILUTFunction = window.center, window.width, window.function.upper()
        with np.errstate(over="ignore"):
            values = apply_windowing(values, voi)
    return 1 - values if window.is_inverted else values


RESCALES = [Rescale(), Rescale(1, -1024), Rescale(-0.375, 700.25), Rescale(0, 40), Rescale(table=TABLE)]
WINDOWS = [
    Window(40, 400),
    Window(40.5, 1),
    Window(300, 2.5, "linear_exact"),
    Window(500, 900, "sigmoid"),
    Window(500, 3, "sigmoid"),
    Window(table=TABLE),
]


@pytest.mark.parametrize("window", [None, *WINDOWS, *(window._replace(is_inverted=True) for window in WINDOWS)])
def test_each_item_has_its_own_transform(backend, window):
    items = [Item(SOURCE, rescale=rescale, window=window) for rescale in RESCALES]
    result = subband.Decoder(backend=backend).decode_batch(items).tensor
    assert_allclose(
        result[..., 0], [apply_with_pydicom(SAMPLES, rescale, window) for rescale in RESCALES], rtol=0, atol=1e-6
    )
    assert_array_equal(result, subband.Decoder(backend="cpu").decode_batch(items).tensor, strict=True)
    assert result.dtype == np.float32


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("encode", [encode_ht, encode_classic, encode_jxr, imagecodecs.jpeg8_encode])
def test_every_codec_fuses_rescale_and_normalization(backend, encode, channels, layout):
    source = encode(make_image(channels=channels))
    items = [Item(source, rescale=Rescale(2, -100)), Item(source, window=(128.5, 65)), Item(source, rescale=True)]
    samples = np.atleast_3d(subband.decode(source)).astype(np.float32)
    expected = (np.stack([2 * samples - 100, ((samples - 96) / 64).clip(0, 1), samples]) - 0.5) / 4
    result = subband.Decoder(backend=backend).decode_batch(items, layout, dtype="float16", mean=0.5, std=4).tensor
    assert_array_equal(result if layout == "nhwc" else result.transpose(0, 2, 3, 1), expected.astype(np.float16))


@pytest.mark.parametrize("rescale", RESCALES)
@pytest.mark.parametrize("window", [None, Window(40, 400), Window(500, 900, "sigmoid")])
def test_resampling_follows_rescale_and_window(backend, rescale, window):
    values = apply_with_pydicom(SAMPLES, rescale, window).astype(np.float32)
    for size in [(23, 70), (60, 11)]:
        item = Item(SOURCE, size=size, resample="bicubic", rescale=rescale, window=window)
        expected = np.asarray(Image.fromarray(values).resize(size, Image.Resampling.BICUBIC))
        result = subband.Decoder(backend=backend).decode(item)
        assert_allclose(
            result, expected.clip(0, 1) if window else expected, rtol=0, atol=1e-6 * np.abs(values).max() + 1e-7
        )
        assert_array_equal(result, subband.Decoder(backend="cpu").decode(item), strict=True)


@pytest.mark.parametrize("rescale", [Rescale(), Rescale(2, -1024), Rescale(table=TABLE)])
def test_integer_rescale_fills_int32_out(backend, rescale):
    out = np.zeros(SAMPLES.shape, np.int32)
    subband.Decoder(backend=backend).decode(Item(SOURCE, rescale=rescale), out=out)
    assert_array_equal(out, apply_with_pydicom(SAMPLES, rescale, None))


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"rescale": Rescale(np.nan, 0)}, {}, "rescale slope is nan"),
        ({"rescale": Rescale(1e38, 0)}, {}, "finite float32"),
        ({"rescale": Rescale(0.5, 0)}, {"dtype": "int32"}, "slope 0.5"),
        ({"rescale": Rescale(100, 0)}, {"dtype": "float16"}, "overflow float16"),
        ({"rescale": True}, {"out": np.zeros((64, 64), np.uint16)}, "not uint16"),
        ({"rescale": Rescale(table=LookupTable(0, np.zeros(0, np.uint16)))}, {}, "Modality LUT has 0 entries"),
        ({"window": Window(table=TABLE._replace(bits=17))}, {}, "17 bits"),
        ({"window": (40, 0.5)}, {}, "window width is 0.5"),
        ({"window": (np.inf, 5)}, {}, "window center is inf"),
        ({"window": (40, 400)}, {"dtype": "int32"}, "not int32"),
        ({"window": True}, {}, "no window of its own"),
    ],
)
def test_rejects_invalid_transform(fields, options, message):
    with pytest.raises(subband.InvalidArgumentError, match=message):
        subband.Decoder().decode(Item(SOURCE, **fields), **options)
