"""Tests of JPEG XR decoding against jxrlib. JxrEncApp writes the structures that imagecodecs cannot."""

import io
import struct

import imagecodecs
import numpy as np
import pytest

import subband
from reference_codecs import jxrlib_encode
from samples import encode_ht, encode_jxr, make_image


def extract_codestream(file):
    return file[file.index(b"WMPHOTO") :]


def modify_header_byte(file, offset, change):
    """Applies `change` to the byte at `offset` in the image header."""
    position = file.index(b"WMPHOTO") + offset
    return file[:position] + bytes([change(file[position])]) + file[position + 1 :]


def add_ifd_entry(file, tag, field_type, count, value):
    """Appends a copy of the IFD with one more entry."""
    (position,) = struct.unpack_from("<I", file, 4)
    (entries,) = struct.unpack_from("<H", file, position)
    directory = (
        struct.pack("<HHHII", entries + 1, tag, field_type, count, value)
        + file[position + 2 : position + 6 + 12 * entries]
    )
    return file[:4] + struct.pack("<I", len(file)) + file[8:] + directory


def make_random_file(seed):
    random = np.random.default_rng(seed)
    image = make_image(*random.integers(64, 150, 2), channels=random.choice([1, 3, 3]), seed=seed)
    options = ["-q", random.choice([1, 5, 30, 70, 110]), "-l", seed % 3, "-U", *random.integers(1, 3, 2)]
    options += ["-s", random.choice([0, 0, 0, 1, 2, 3]), "-F", random.choice([0, 0, 2])]
    options += ["-d", random.integers(4) if image.ndim == 3 else 0, *["-f"] * random.integers(2)]
    # Odd seeds declare HD Photo's overlap filters. Hard tiles are omitted, because jxrlib differs from T.835 on them.
    return modify_header_byte(jxrlib_encode(image, *options), 8, lambda version: version - seed % 2)


def test_random_structures_decode_as_in_jxrlib_and_regions_are_crops(backend):
    for seed in range(72):
        file = make_random_file(seed)
        expected = imagecodecs.jpegxr_decode(file)
        np.testing.assert_array_equal(subband.decode(file, backend=backend), expected, f"seed {seed}", strict=True)
        x, y, width, height = map(int, np.random.default_rng(seed).integers([0, 0, 1, 1], 33))
        region = subband.decode(file, region=(x, y, width, height), backend=backend)
        np.testing.assert_array_equal(region, expected[y : y + height, x : x + width], f"seed {seed}")


@pytest.mark.parametrize("level", [None, 0.9, 0.4])
@pytest.mark.parametrize(
    ("dtype", "channels"),
    [(dtype, channels) for dtype in ("uint8", "uint16", "float16", "float32") for channels in (1, 3, 4)],
)
def test_every_type_decodes_as_in_jxrlib(backend, dtype, channels, level):
    if dtype.startswith("float"):
        image = (make_image(37, 50, channels, np.uint16) / 8192 - 2).astype(dtype)
    else:
        image = make_image(37, 50, channels, dtype)
    file = encode_jxr(image, level=level)
    decoded = subband.decode(file, backend=backend)
    np.testing.assert_array_equal(decoded, imagecodecs.jpegxr_decode(file), strict=True)
    planes = subband.decode_planes(file, backend=backend)
    np.testing.assert_array_equal(np.dstack(planes), np.atleast_3d(decoded), strict=True)


@pytest.mark.parametrize("overlap", [0, 1, 2])
@pytest.mark.parametrize("chroma", [1, 3])
def test_reductions_are_near_box_averages(backend, overlap, chroma):
    y, x = np.mgrid[:100, :152]
    sinusoids = np.dstack([np.sin(x / 40 + y / 50 + phase) for phase in range(3)])
    file = jxrlib_encode(
        (118 + 100 * sinusoids).astype(np.uint8) + make_image(100, 152, bits=4), "-l", overlap, "-d", chroma
    )
    full = subband.decode(file)
    for reduce in range(1, 5):
        side = 2**reduce
        padded = np.pad(full.astype(float), [(0, -100 % side), (0, -152 % side), (0, 0)], constant_values=np.nan)
        boxes = np.nanmean(padded.reshape(-1, side, padded.shape[1] // side, side, 3), (1, 3))
        reduced = subband.decode(file, reduce=reduce, backend=backend)
        assert reduced.shape == boxes.shape
        exact = chroma == 3 and (reduce == 1 or overlap == 0)
        assert np.abs(reduced - boxes).max() <= (2 if exact else 16)
        assert np.abs(reduced - boxes).mean() <= (0.75 if exact else 3)
    with pytest.raises(subband.Error, match="allows 0 to 4"):
        subband.decode(file, reduce=5)


@pytest.mark.parametrize("overlap", [0, 1, 2])
@pytest.mark.parametrize(("side", "reduces"), [(51, [1]), (52, [1, 2, 3, 4])])
def test_reductions_exclude_macroblock_padding(backend, overlap, side, reduces):
    # Microscopes pad with black. The overlap filters carry some of that into the low bands.
    image = np.pad(np.full((side, side), 200, np.uint8), (0, 64 - side))
    file = jxrlib_encode(image, "-l", overlap)
    for offset in (13, 15):
        file = modify_header_byte(file, offset, lambda _: side - 1)
    assert (subband.decode(file) == 200).all()
    for reduce in reduces:
        error = np.abs(subband.decode(file, reduce=reduce, backend=backend).astype(int) - 200).max()
        assert error <= (1 if reduce == 1 or overlap == 0 else 55)


class CountingFile(io.BytesIO):
    count = 0

    def readinto(self, buffer):
        self.count += len(buffer)
        return super().readinto(buffer)

    def read(self, size=-1):
        data = super().read(size)
        self.count += len(data)
        return data


def test_regions_and_reductions_read_small_fraction_of_file():
    file = jxrlib_encode(make_image(1024, 1024), "-U", 4, 4)
    for request in ({"region": (270, 270, 200, 200)}, {"level": 2}):
        source = CountingFile(file)
        subband.open(source).read(**request)
        assert 0 < source.count < len(file) / 6
    start = file[: len(file) // 4]
    np.testing.assert_array_equal(subband.decode(start, reduce=2), subband.decode(file, reduce=2))


@pytest.mark.parametrize("variant", ["file", "alpha", "raw", "raw tiles"])
def test_every_truncation_is_an_error(backend, variant):
    file = encode_jxr(make_image(channels=4 if variant == "alpha" else 3))
    if variant.startswith("raw"):
        file = extract_codestream(jxrlib_encode(make_image(40, 40), "-U", 2, 2) if "tiles" in variant else file)
    batch = subband.Decoder(backend=backend).decode_batch([file[:end] for end in range(len(file) - 1, 8, -37)])
    assert not batch.groups
    assert {error.code for error in batch.errors} == {"truncated"}


def test_partial_returns_rows_before_truncation(backend):
    image = make_image(64, 40)
    file = encode_jxr(image)
    with pytest.warns(UserWarning):
        decoded = subband.decode(file[: len(file) * 5 // 8], partial=True, backend=backend)
    np.testing.assert_array_equal(decoded[:14], image[:14])
    assert (decoded[-8:] == 128).all()


def test_corrupt_items_do_not_affect_other_items(backend):
    image = make_image()
    file = encode_jxr(image)
    random = np.random.default_rng(0)
    items = [file]
    for position in [*range(160), *random.integers(len(file), size=60)]:
        items.append(file[:position] + bytes([file[position] ^ random.integers(1, 256)]) + file[position + 1 :])
    out = np.full((len(items) + 1, *image.shape), 7, np.uint8)
    batch = subband.Decoder(backend=backend).decode_batch(items, out=out[:-1])
    assert batch.errors and all(not out[error.index].any() for error in batch.errors)
    np.testing.assert_array_equal(out[0], image)
    assert (out[-1] == 7).all()


def test_rejects_huge_image_in_small_file():
    file = extract_codestream(encode_jxr(make_image()))
    with pytest.raises(subband.Error, match="macroblocks need at least"):
        subband.decode(file[:12] + b"\x7f\xff\x7f\xff" + file[16:])


def make_single_macroblock_stream(flags, output, planes, seed=0):
    """Returns a raw codestream with random DC coefficients and no other band."""
    header = b"WMPHOTO\0" + bytes([0x11, 0, flags, output, 0, 15, 0, 15, *planes])
    return header + b"\xff\0\0\1\0" + np.random.default_rng(seed).bytes(64)


def test_fixed_point_ycbcr_becomes_rgb(backend):
    to_rgb = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])
    for seed in range(20):
        file = make_single_macroblock_stream(0xC0, 0x33, [0x63, 0, 6, 0x80, 0], seed)
        stored = subband.decode(file, color="stored", backend=backend)
        assert stored.dtype == np.int16 and stored[..., 1:].any()
        expected = (stored @ to_rgb.T).clip(-32768, 32767)
        np.testing.assert_allclose(subband.decode(file, backend=backend), expected, rtol=0, atol=1.5)
        np.testing.assert_array_equal(np.dstack(subband.decode_planes(file, backend=backend)), stored)


def test_alpha_is_not_treated_as_chroma(backend):
    two_and_alpha = make_single_macroblock_stream(0xC1, 0x61, [0xC3, 0x10, 0x80, 0, 0x03, 0x80, 0])
    stored = subband.decode(two_and_alpha)
    np.testing.assert_array_equal(subband.decode(two_and_alpha, color="ycbcr", backend=backend), stored)


def test_cli_does_not_render_rgbe_as_rgb(run_cli, tmp_path):
    file = make_single_macroblock_stream(0xC0, 0x81, [0x63, 0, 0x80, 0])
    (tmp_path / "a.jxr").write_bytes(file)
    assert "cannot render" in run_cli("decode", "a.jxr", "-o", "a.png", "--srgb", status=1).stderr
    run_cli("decode", "a.jxr", "-o", "a.tif")
    np.testing.assert_array_equal(imagecodecs.imread(tmp_path / "a.tif"), subband.decode(file))


def test_batch_mixes_jpeg_xr_and_htj2k(backend, copy_to_host):
    images = np.stack([make_image(seed=seed) for seed in range(4)])
    items = [
        encode_jxr(images[0]),
        encode_ht(images[1]),
        extract_codestream(encode_jxr(images[2])),
        encode_jxr(images[3]),
    ]
    batch = subband.Decoder(device=backend).decode_batch(items, layout="nchw")
    np.testing.assert_array_equal(copy_to_host(batch.tensor), images.transpose(0, 3, 1, 2))


def test_decodes_floats_into_out(backend, copy_to_device, copy_to_host):
    image = (make_image() / 64).astype(np.float16)
    out = copy_to_device(np.zeros_like(image), backend)
    subband.decode(encode_jxr(image), device=backend, out=out)
    np.testing.assert_array_equal(copy_to_host(out), image, strict=True)


@pytest.mark.cuda
def test_route_reports_entropy_decoding_backend():
    image = make_image(32, 32)
    decoder = subband.Decoder(backend="cuda", threads=1)
    for count, entropy in ((1, "cpu"), (200, "cuda")):
        batch = decoder.decode_batch([encode_jxr(image)] * count)
        assert (batch.route.entropy, batch.route.transform) == (entropy, "cuda")
        assert (batch.tensor == image).all()


def test_info_reports_icc_profile_and_orientation():
    file = jxrlib_encode(make_image(100, 70), "-U", 2, 2)
    info = subband.info(add_ifd_entry(add_ifd_entry(file + b"profile", 0x8773, 7, 7, len(file)), 0xBC02, 1, 1, 4))
    assert (info.format, info.shape, info.tiles, info.levels, info.color) == ("jxr", (100, 70, 3), 4, 4, "rgb")
    assert (info.icc, info.orientation, info.reversible) == (b"profile", 6, True)
    assert subband.info(modify_header_byte(extract_codestream(file), 9, lambda flags: flags | 3 << 3)).orientation == 3
    lossy = subband.info(encode_jxr(make_image(channels=4), level=0.5))
    assert (lossy.reversible, lossy.channel_info[3].alpha) == (False, "straight")


def test_cli_writes_and_renders_floats(run_cli, tmp_path):
    image = np.float32([-1, 0, 0.002, 0.2159, 1, 9]).repeat(3).reshape(1, 6, 3).repeat(16, 0).astype(np.float16)
    (tmp_path / "a.wdp").write_bytes(encode_jxr(image))
    run_cli("decode", "a.wdp", "-o", "a.tif")
    np.testing.assert_array_equal(imagecodecs.imread(tmp_path / "a.tif"), image, strict=True)
    assert "--srgb" in run_cli("decode", "a.wdp", "-o", "a.png", status=1).stderr
    run_cli("decode", "a.wdp", "-o", "a.png", "--srgb")
    assert imagecodecs.imread(tmp_path / "a.png")[0, :, 1].tolist() == [0, 0, 7, 128, 255, 255]


@pytest.mark.parametrize("overlap", [1, 2])
def test_reduced_sharp_edges_approximate_box_averages(backend, overlap):
    boxes = np.random.default_rng(0).choice([64, 192], (24, 24)).astype(np.uint8)
    file = jxrlib_encode(boxes.repeat(4, 0).repeat(4, 1), "-l", overlap)
    assert np.abs(subband.decode(file, reduce=2, backend=backend).astype(int) - boxes).max() <= 24


@pytest.mark.parametrize("seed", range(12))
def test_reduced_regions_are_crops(backend, seed):
    # Every fourth file declares hard tiles.
    file = modify_header_byte(make_random_file(seed), 8, lambda version: version | 8 * (seed % 4 == 0))
    for reduce in (2, 3, 4):
        full_image = subband.decode(file, reduce=reduce)
        for x, y, width, height in np.random.default_rng(seed).integers([0, 0, 16, 16], 33, (3, 4)).tolist():
            top, bottom, left, right = (-(-position >> reduce) for position in (y, y + height, x, x + width))
            region = subband.decode(file, region=(x, y, width, height), reduce=reduce, backend=backend)
            np.testing.assert_array_equal(region, full_image[top:bottom, left:right])


def test_verify_accepts_wrapped_stream_with_color_override():
    stream = bytes(encode_jxr(make_image()))
    assert subband.transcode(stream, format="jxr", color="ycbcr", verify=True) == stream
