"""`quality` and PSNR refer to the range that the samples use."""

import imagecodecs
import numpy as np
import pytest

import subband
from samples import make_image
from subband._core import compute_psnr

TWELVE_BITS = make_image(96, 128, 1, np.uint16, bits=12)


def compute_rmse(stream, expected, mask=...):
    return np.sqrt(np.mean((imagecodecs.jpeg2k_decode(stream).astype(float) - expected)[mask] ** 2))


def add_padding(image, values):
    """Return a copy whose left columns cycle through `values`, and the mask of the other samples."""
    padded, mask = image.copy(), np.ones(image.shape, bool)
    mask[:, :24] = False
    padded[~mask] = np.resize(values, np.count_nonzero(~mask))
    return padded, mask


DECLARED_RMSE = compute_rmse(subband.encode(TWELVE_BITS, quality=80, bits=12, backend="cpu"), TWELVE_BITS)


@pytest.mark.parametrize("coder", ["ht", "classic"])
@pytest.mark.parametrize(("dtype", "offset"), [("u2", 0), ("u2", 40000), ("i2", -3000)])
def test_default_range_is_measured(backend, coder, dtype, offset):
    image = (TWELVE_BITS.astype(int) + offset).astype(dtype)
    stream = subband.encode(image, coder, quality=80, backend=backend)
    assert subband.info(stream).components[0].bits == 16
    assert compute_rmse(stream, image) == pytest.approx(DECLARED_RMSE, rel=0.1)
    assert stream == subband.encode(image, coder, quality=80, range_bits=12, backend="cpu")


def test_bits_declares_precision_and_range():
    declared = subband.encode(TWELVE_BITS, quality=80, bits=14)
    assert subband.info(declared).components[0].bits == 14
    assert compute_rmse(declared, TWELVE_BITS) > 2 * DECLARED_RMSE
    measured = subband.encode(TWELVE_BITS, quality=80, bits=14, range_bits="auto")
    assert measured == subband.encode(TWELVE_BITS, quality=80, bits=14, range_bits=12)


def test_each_image_of_a_batch_has_its_own_range(backend):
    images = [TWELVE_BITS, TWELVE_BITS << 4, np.zeros((0, 4), "u2"), TWELVE_BITS >> 7, np.zeros_like(TWELVE_BITS)]
    batch = subband.Encoder(backend).encode_batch(images, quality=80)
    assert [error.index for error in batch.errors] == [2]
    for index, range_bits in [(0, 12), (1, 16), (3, 8), (4, 8)]:
        assert batch[index] == subband.encode(images[index], quality=80, range_bits=range_bits, backend="cpu")


@pytest.mark.parametrize(
    ("values", "no_data"),
    [
        ([-32768], None),
        ([32767], None),
        ([-32768, 32767], None),
        ([-2000], -2000),
        (range(-9999, -9990), (-9999, -9990)),
    ],
)
def test_range_excludes_padding(values, no_data):
    padded, mask = add_padding(TWELVE_BITS.astype("i2"), values)
    stream = subband.encode(padded, quality=80, no_data=no_data)
    assert stream == subband.encode(padded, quality=80, range_bits=12)
    assert compute_rmse(stream, padded, mask) < 1.2 * DECLARED_RMSE


def test_range_excludes_opacity():
    image = make_image(40, 60, 4, np.uint16, bits=10)
    image[..., 3] = make_image(40, 60, 1, np.uint16)
    options = {"quality": 80, "alpha": "straight"}
    assert subband.encode(image, **options) == subband.encode(image, range_bits=10, **options)


@pytest.mark.parametrize("seed", range(12))
def test_range_covers_exactly_the_samples_of_a_strided_view(seed):
    rng = np.random.default_rng(seed)
    memory = rng.integers(0, 65536, (40, 50, 6), np.uint16)
    view = memory[:: rng.choice([1, -2]), 3 : 40 : rng.choice([1, 3]), : rng.choice([1, 3, 6])]
    view = view.transpose(rng.permutation(3))
    view[...] = rng.integers(0, 1000, view.shape)
    view[tuple(rng.integers(view.shape))] = 1500
    assert subband.encode(view, quality=60) == subband.encode(view, quality=60, range_bits=11)


@pytest.mark.cuda
def test_range_is_measured_on_the_device(copy_to_device):
    image = make_image(70, 90, 3, np.uint16, bits=11)
    expected = subband.encode(image, quality=80, range_bits=11, backend="cpu")
    assert subband.encode(copy_to_device(image, "cuda"), quality=80) == expected


def test_narrow_range_in_32_bits_is_not_lost_in_float_rounding():
    image = TWELVE_BITS.astype(np.uint32)
    copy = subband.transcode(subband.encode(image), quality=80, verify=True)
    np.testing.assert_array_equal(subband.decode(copy), image)


@pytest.mark.parametrize("options", [{"range_bits": 0}, {"range_bits": 33}, {"range_bits": "all"}, {"no_data": (2, 1)}])
def test_rejects_invalid_range_options(options):
    with pytest.raises(subband.InvalidArgumentError):
        subband.encode(TWELVE_BITS, quality=80, **options)


@pytest.mark.parametrize("encode", [imagecodecs.jpeg2k_encode, imagecodecs.jpegxr_encode])
def test_transcode_measures_range_and_reports_psnr_over_it(backend, encode):
    source = bytes(encode(TWELVE_BITS))
    batch = subband.Encoder(backend).transcode_batch([source], quality=80, verify=True)
    rmse = compute_rmse(batch[0], TWELVE_BITS)
    assert rmse == pytest.approx(DECLARED_RMSE, rel=0.1)
    assert batch.reports[0].psnr == pytest.approx(20 * np.log10(4095 / rmse), abs=0.02)
    assert batch[0] == subband.transcode(source, quality=80, bits=12, backend="cpu")
    batch = subband.Encoder(backend).transcode_batch([source], quality=80, bits=16, verify=True)
    rmse = compute_rmse(batch[0], TWELVE_BITS)
    assert rmse > 2 * DECLARED_RMSE
    assert batch.reports[0].psnr == pytest.approx(20 * np.log10(65535 / rmse), abs=0.02)


def test_psnr_excludes_no_data():
    source, mask = add_padding(TWELVE_BITS.astype("i2"), [-2000])
    copy = source.astype("i4") + np.where(mask, 2, 500)
    assert compute_psnr(source, copy, {"no_data": -2000}) == pytest.approx(20 * np.log10(4095 / 2))
    assert compute_psnr(source, source, {}) == np.inf
    with pytest.raises(subband.InvalidArgumentError, match="shape"):
        compute_psnr(source, copy[1:], {})


def test_cli_measures_range_of_streamed_input(run_cli, tmp_path):
    # Over 128 MiB of input and output, so the CLI encodes it in strips. Only the last strip has the full range.
    image = np.zeros((8200, 4100), np.uint16)
    image[-96:, :128] = TWELVE_BITS
    np.save(tmp_path / "large.npy", image)
    run_cli("encode", "large.npy", "-o", "large.jph", "--quality", "80", "--backend", "cpu")
    assert (tmp_path / "large.jph").read_bytes() == subband.encode(image, quality=80, range_bits=12, backend="cpu")


def test_cli_bits_option_sets_range(run_cli, tmp_path):
    (tmp_path / "in.png").write_bytes(imagecodecs.png_encode(TWELVE_BITS))
    run_cli("encode", "in.png", "-o", "measured.jph", "--quality", "80")
    assert (tmp_path / "measured.jph").read_bytes() == subband.encode(TWELVE_BITS, quality=80, range_bits=12)
    run_cli("encode", "in.png", "-o", "exact.jp2")
    run_cli("transcode", "exact.jp2", "-o", "wide.jph", "--quality", "80", "--bits", "16")
    assert compute_rmse((tmp_path / "wide.jph").read_bytes(), TWELVE_BITS) > 2 * DECLARED_RMSE
