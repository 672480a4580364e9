"""Tests that OpenJPEG, OpenJPH and jpylyzer accept the encoder's output."""

import struct

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jpylyzer import jpylyzer
from numpy.testing import assert_array_equal

import subband
from reference_codecs import PROGRESSION_ORDERS, openjpeg_decode_planes
from samples import encode_classic, encode_ht, make_image

CODERS = ["ht", "classic"]
# OpenJPEG's 32-bit coefficients must also hold the DWT's range expansion, a sign bit and a rounding bit.
OPENJPEG_BITS = 26


@pytest.fixture(params=CODERS)
def coder(request):
    return request.param


def make_extreme_image(kind, shape, bits, signed, seed=0):
    """Returns samples at the limits of their range, which expose an insufficient number of guard bits."""
    random = np.random.default_rng(seed)
    high = 2**bits - 1
    grid = np.indices(shape)
    values = {
        "noise": lambda: random.integers(0, high, shape, endpoint=True),
        "two-level noise": lambda: random.integers(0, 2, shape) * high,
        "checkerboard": lambda: grid.sum(axis=0) % 2 * high,
        "squares": lambda: ((grid[0] + 1) // 4 + (grid[1] + 1) // 4 + grid[2:].sum(axis=0)) % 2 * high,
        "lowest": lambda: np.zeros(shape, np.int64),
        "highest": lambda: np.full(shape, high),
    }[kind]()
    size = 1 if bits <= 8 else 2 if bits <= 16 else 4
    return (values - signed * 2 ** (bits - 1)).astype(f"{'i' if signed else 'u'}{size}")


PATTERNS = ["noise", "two-level noise", "checkerboard", "squares", "lowest", "highest"]


def openjph_decode(data):
    return imagecodecs.htj2k_decode(extract_codestream(data), planar=False)


def extract_codestream(data):
    data = bytes(data)
    return data[data.index(b"\xff\x4f\xff\x51") :]


def parse_main_header(data):
    """Returns the body of each marker segment before the first tile-part, by marker code."""
    data, offset, segments = extract_codestream(data), 2, {}
    while data[offset + 1] != 0x90:
        marker, length = struct.unpack_from(">HH", data, offset)
        segments[marker] = data[offset + 4 : offset + 2 + length]
        offset += 2 + length
    return segments


def get_tile_part_lengths(data):
    data, lengths = extract_codestream(data), []
    offset = 2 + sum(4 + len(segment) for segment in parse_main_header(data).values())
    while data[offset + 1] == 0x90:
        lengths.append(struct.unpack_from(">I", data, offset + 6)[0])
        offset += lengths[-1]
    assert data[offset:] == b"\xff\xd9"
    return lengths


def encode(image, backend, **options):
    """Encodes on `backend`, and asserts that the CPU backend writes identical bytes."""
    data = subband.encode(image, backend=backend, **options)
    if backend != "cpu":
        assert bytes(data) == bytes(subband.encode(image, backend="cpu", **options))
    return data


def get_decoders(coder, bits=8, layers=1, roi=None, bpp=None, **_):
    """Returns every decoder that supports these options.

    For HT, neither reference decoder supports a region of interest or refinement passes in later layers.
    """
    decoders = [lambda data: subband.decode(data, backend="cpu")]
    if bits <= OPENJPEG_BITS and not (coder == "ht" and (roi or (bpp and layers > 1))):
        decoders.append(imagecodecs.jpeg2k_decode)
    if coder == "ht" and layers == 1 and not roi:
        decoders.append(openjph_decode)
    return decoders


def assert_lossless(image, backend, **options):
    data = encode(image, backend, **options)
    for decode in get_decoders(**options):
        assert_array_equal(decode(data).reshape(image.shape), image, err_msg=f"{decode.__name__}, {options}")
    return data


def compute_psnr(decoded, image):
    return 10 * np.log10(np.iinfo(image.dtype).max ** 2 / np.mean((decoded.astype(float) - image) ** 2))


def make_natural_image(height=192, width=256, seed=0):
    """Returns noise with the decaying spectrum of a photograph, and with correlated color channels."""
    random = np.random.default_rng(seed)
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(width), np.fft.fftfreq(height))) + 0.01
    fields = np.fft.ifft2(np.fft.fft2(random.normal(size=(4, height, width))) / frequency**1.3).real
    image = np.moveaxis(fields[0] + 0.25 * fields[1:], 0, -1)
    return np.clip(128 + 45 * image / image.std(), 0, 255).astype(np.uint8)


@st.composite
def layouts(draw):
    """Draws an image shape and encoding options. The first and last tiles are often 1 or 2 samples wide."""
    options = {
        "levels": draw(st.integers(0, 6)),
        "block": draw(st.sampled_from([4, (8, 4), (4, 64), 32, 64, (1024, 4)])),
    }
    size = [draw(st.sampled_from([1, 2, 3]) | st.integers(1, 70)) for _ in "xy"]
    origin = [draw(st.sampled_from([0, 1]) | st.integers(0, 300)) for _ in "xy"]
    if draw(st.booleans()):
        options["tile"] = [draw(st.integers(9, 33)) for _ in "xy"]
        for axis, side in enumerate(options["tile"]):
            origin[axis] = draw(st.sampled_from([0, side - 1, side - 2, origin[axis]]))
            size[axis] = side - origin[axis] % side + side * draw(st.integers(0, 1)) + draw(st.integers(1, 2))
    options["origin"] = origin
    options["precincts"] = draw(st.none() | st.lists(st.tuples(*[st.sampled_from([8, 16, 128])] * 2), min_size=1))
    options["progression"] = draw(st.sampled_from(PROGRESSION_ORDERS))
    options["tile_parts"] = (
        draw(st.sampled_from([None, "resolution", "component"])) if not options["precincts"] else None
    )
    options["format"] = draw(st.sampled_from([None, "j2k"]))
    options |= {flag: draw(st.booleans()) for flag in ("tlm", "plt", "sop", "eph")}
    return (size[1], size[0], draw(st.sampled_from([1, 2, 3, 4, 5]))), options


@settings(max_examples=60)
@given(layouts(), st.sampled_from(PATTERNS), st.sampled_from([1, 8, 12, 16]), st.booleans())
def test_any_layout_is_lossless(backend, coder, layout, kind, bits, signed):
    shape, options = layout
    assert_lossless(make_extreme_image(kind, shape, bits, signed), backend, coder=coder, bits=bits, **options)


@given(layouts(), st.sampled_from([{"quality": 90}, {"step": 1 / 256}]))
def test_decoders_agree_on_lossy_files_of_any_layout(backend, coder, layout, rate):
    shape, options = layout
    image = make_image(*shape).reshape(shape) // 2 + 64
    data = encode(image, backend, coder=coder, **options, **rate)
    subband_result, *reference = (decode(data).reshape(shape).astype(int) for decode in get_decoders(coder))
    assert np.abs(subband_result - image).max() <= (5 if "step" in rate else 40)
    assert all(np.abs(other - subband_result).max() <= 1 for other in reference)


@pytest.mark.parametrize("bits", range(1, 33))
def test_extreme_values_are_lossless_at_every_bit_depth(backend, coder, bits):
    for index, kind in enumerate(PATTERNS):
        signed = bool((bits + index) % 2)
        image = make_extreme_image(kind, (19, 21, 3 if (bits // 2 + index) % 3 else 1), bits, signed)
        data = assert_lossless(image, backend, coder=coder, bits=bits, levels=3)
        assert {(component.bits, component.signed) for component in subband.info(data).components} == {(bits, signed)}


@given(layouts(), st.integers(2, 5), st.booleans(), st.sampled_from([None, "layer"]))
def test_all_layers_together_are_lossless(backend, coder, layout, layers, has_region, parts):
    shape, options = layout
    options["tile_parts"] = parts if options["progression"] == "LRCP" else None
    region = (shape[1] // 2, 0, (shape[1] + 1) // 2, (shape[0] + 1) // 2) if has_region else None
    data = assert_lossless(make_image(*shape), backend, coder=coder, layers=layers, roi=region, **options)
    assert subband.info(data).layers == layers


def test_psnr_increases_with_each_layer(backend, coder):
    image = make_natural_image(96, 128)
    data = encode(image, backend, coder=coder, layer_bpp=[1, 2], bpp=3, tile_parts="layer", format="j2k")
    psnrs = [compute_psnr(subband.decode(data, layers=layers), image) for layers in (1, 2, 3)]
    assert psnrs[0] < psnrs[1] < psnrs[2]
    assert np.all(np.cumsum(get_tile_part_lengths(data)) * 8 / (96 * 128) <= [1, 2, 3])
    if coder == "classic":
        assert np.all(np.diff(psnrs) > 2)


def test_fifty_layers_meet_bpp_with_increasing_psnr():
    image = make_natural_image(96, 128)
    data = encode(image, "cpu", coder="classic", layers=50, bpp=3, block=16, tile_parts="layer", format="j2k")
    assert 0.98 * 3 <= len(data) * 8 / (96 * 128) <= 3
    psnrs = [compute_psnr(subband.decode(data, layers=layers), image) for layers in range(42, 51)]
    assert np.all(np.diff(psnrs) > 0)
    assert np.abs(imagecodecs.jpeg2k_decode(data).astype(int) - subband.decode(data)).max() <= 1


@pytest.mark.parametrize(("step", "order"), [(2, "RPCL"), (3, "RLCP"), (4, "RPCL")])
def test_default_progression_depends_on_subsampling(step, order):
    plane = make_image(24, 36, 1)
    data = bytes(subband.encode([plane, plane[:, ::step]], format="j2k"))
    assert PROGRESSION_ORDERS[data[data.index(b"\xff\x52") + 5]] == order
    np.testing.assert_array_equal(openjpeg_decode_planes(data)[1], plane[:, ::step])


@pytest.mark.parametrize(("connection_space", "method"), [(b"XYZ ", 2), (b"Lab ", 3)])
def test_restricted_icc_method_requires_xyz_connection_space(connection_space, method):
    profile = imagecodecs.cms_profile("gray")
    data = bytes(subband.encode(make_image(channels=1), icc=profile[:20] + connection_space + profile[24:]))
    assert data[data.index(b"colr") + 4] == method


def test_region_of_interest_has_higher_psnr(backend, coder):
    image, window = make_natural_image(256, 384), np.s_[96:160, 64:128]
    without_roi, with_roi = (
        encode(image, backend, coder=coder, bpp=0.5, block=16, roi=roi) for roi in (None, (64, 96, 64, 64))
    )
    for decode in get_decoders(coder, roi=True):
        assert (
            compute_psnr(decode(with_roi)[window], image[window])
            > compute_psnr(decode(without_roi)[window], image[window]) + 2
        )


def test_planes_differ_in_size_and_depth(backend, coder):
    planes = [make_image(21, 33, 1), make_image(11, 17, 1, np.int16, bits=11), make_image(21, 9, 1, np.uint16, bits=13)]
    data = encode(planes, backend, coder=coder, bits=[8, 11, 13], format="j2k")
    assert [component[2:] for component in subband.info(data).components] == [
        (8, False, (1, 1)),
        (11, True, (2, 2)),
        (13, False, (4, 1)),
    ]
    for plane, expected in zip(subband.decode_planes(data), planes, strict=True):
        assert_array_equal(plane, expected, strict=True)


def test_options_are_written_to_headers(backend, coder):
    options = {
        "levels": 2,
        "block": (16, 8),
        "precincts": [(64, 32), 16],
        "progression": "pcrl",
        "sop": True,
        "eph": True,
    }
    data = encode(make_image(50, 70), backend, coder=coder, tile=(40, 64), origin=(3, 5), tlm=True, plt=True, **options)
    header = parse_main_header(data)
    assert struct.unpack_from(">8I", header[0xFF51], 2) == (73, 55, 3, 5, 40, 64, 0, 0)
    assert list(header[0xFF52]) == [7, 3, 0, 1, 1, 2, 2, 1, 0x40 if coder == "ht" else 0, 1, 0x44, 0x44, 0x56]
    assert len(get_tile_part_lengths(data)) == 2
    assert all(struct.pack(">I", length) in header[0xFF55] for length in get_tile_part_lengths(data))
    assert all(marker in extract_codestream(data) for marker in (b"\xff\x58", b"\xff\x91\x00\x04", b"\xff\x92"))
    assert parse_main_header(encode(make_image(), backend, coder=coder, color_transform=False))[0xFF52][4] == 0


@pytest.mark.parametrize("bpp", [0.25, 1, 3.5])
@pytest.mark.parametrize("options", [{}, {"tile": 100, "plt": True, "tlm": True, "sop": True}, {"layers": 3}], ids=str)
def test_bpp_is_met_within_two_percent_and_never_exceeded(backend, coder, bpp, options):
    image = make_natural_image()
    data = encode(image, backend, coder=coder, bpp=bpp, **options)
    assert 0.98 * bpp <= len(data) * 8 / image[..., 0].size <= bpp
    subband_result, *reference = (decode(data).astype(int) for decode in get_decoders(coder, bpp=bpp, **options))
    assert compute_psnr(subband_result, image) > 16 + 3 * bpp
    assert all(
        abs(compute_psnr(np.clip(other, 0, 255), image) - compute_psnr(subband_result, image)) < 0.5
        for other in reference[:1]
    )


def test_rejects_bpp_below_header_size(backend, coder):
    with pytest.raises(subband.InvalidArgumentError, match="headers alone"):
        subband.encode(make_image(8, 8), coder, bpp=1, backend=backend)


def test_size_and_psnr_increase_with_quality(backend, coder):
    image = make_natural_image(64, 96)
    files = [encode(image, backend, coder=coder, quality=quality) for quality in (1, 30, 75, 95, 100)]
    psnrs = [compute_psnr(imagecodecs.jpeg2k_decode(data), image) for data in files]
    assert np.all(np.diff(list(map(len, files))) > 0) and np.all(np.diff(psnrs) > 0)
    assert psnrs[2] > 26 and psnrs[-1] > 48
    assert len(encode(image, backend, coder=coder, quality=75, visual_weighting=False)) > len(files[2])


@pytest.mark.parametrize(
    "image", [make_natural_image(), make_natural_image()[..., 0].astype(np.uint16) * 201], ids=["rgb", "16 bits"]
)
def test_lossless_size_matches_reference_encoders(coder, image):
    reference = encode_ht(image, resolutions=5) if coder == "ht" else encode_classic(image, resolutions=6, mct=True)
    subband_result = subband.encode(image, coder, "j2k", levels=subband.info(reference).levels)
    assert len(subband_result) <= 1.005 * len(reference)


def test_psnr_at_equal_size_matches_reference_encoders(coder):
    image = make_natural_image(256, 384)
    reference = (
        encode_ht(image, reversible=False, level=0.03)
        if coder == "ht"
        else encode_classic(image, reversible=False, level=36, mct=True)
    )
    bpp, levels = len(reference) * 8 / image[..., 0].size, subband.info(reference).levels
    subband_result = [subband.encode(image, coder, "j2k", bpp=bpp * scale, levels=levels) for scale in (1, 1.03)]
    at_equal_size = np.interp(
        len(reference),
        list(map(len, subband_result)),
        [compute_psnr(subband.decode(data), image) for data in subband_result],
    )
    assert at_equal_size > compute_psnr(imagecodecs.jpeg2k_decode(reference), image) - 0.1


@pytest.mark.parametrize("shape", [(1, 1), (64, 64), (40, 2049), (4200, 9)])
def test_dicom_preset_conforms_to_transfer_syntax(backend, shape):
    data = assert_lossless(make_image(*shape, 1, np.int16, bits=12), backend, coder="ht", bits=12, preset="dicom")
    header, info = parse_main_header(data), subband.info(data)
    assert (info.format, info.coder, info.reversible) == ("j2k", "ht", True)
    assert PROGRESSION_ORDERS[header[0xFF52][1]] == "RPCL" and 0xFF55 in header
    assert max(subband.decode(data, reduce=info.levels).shape) <= 64
    assert len(get_tile_part_lengths(data)) == info.levels + 1


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (make_image(), {}),
        (make_image(1, 1, 1), {"quality": 50}),
        (make_image(channels=4), {"alpha": "straight", "icc": imagecodecs.cms_profile("srgb")}),
        (make_image(channels=2, dtype=np.int16), {"alpha": "premultiplied", "capture_resolution": (11811.02, 5000)}),
        (make_image(channels=7), {"xml": ["<a>é</a>"], "uuids": [(bytes(range(16)), b"data")]}),
        (
            [make_image(24, 40, 1), make_image(12, 20, 2)],
            {"tile": 16, "tlm": True, "plt": True, "tile_parts": "resolution"},
        ),
        ([make_image(channels=1), make_image(channels=1, dtype=np.uint16)], {"layers": 3, "precincts": 32}),
        (make_image(), {"roi": (1, 2, 8, 8), "origin": (7, 9)}),
    ],
    ids=range(8),
)
def test_files_pass_jpylyzer_validation(coder, image, options, tmp_path):
    kinds = {"ht": ("jph", "jhc"), "classic": ("jp2", "j2c")}[coder]
    for kind, format in zip(kinds, (kinds[0], "j2k"), strict=True):
        (tmp_path / kind).write_bytes(subband.encode(image, coder, format, **options))
        report = jpylyzer.checkOneFile(str(tmp_path / kind), kind)
        assert report.findtext("isValid") == "True", [test.tag for test in report.find("tests").iter()]
