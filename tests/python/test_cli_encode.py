"""`subband encode`, on files that Pillow, tifffile and NumPy wrote."""

import resource
import signal
import struct
import subprocess
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import subband
from processes import skip_without_unnamed_files, stop_while_writing
from samples import make_image

IMAGE = make_image(37, 45)
GRAY = IMAGE[..., 0]
PROFILE = imagecodecs.cms_profile("adobergb")


@pytest.fixture
def source(tmp_path):
    """The suffix matches no format, so the CLI must detect it from the signature."""
    return tmp_path / "in.dat"


@pytest.fixture
def assert_encodes(run_cli, source, tmp_path):
    """Encode `source`, compare the samples and the warning, and return the output's `Info`."""

    def encode_and_compare(expected, *options, bits=None, warning=None):
        stderr = run_cli("encode", source, "-o", "out.jph", "--overwrite", *options).stderr
        assert warning in stderr if warning else stderr == ""
        assert_array_equal(subband.decode(tmp_path / "out.jph", color="stored"), expected)
        info = subband.info(tmp_path / "out.jph")
        assert {component.bits for component in info.components} == {bits or 8 * expected.itemsize}
        return info

    return encode_and_compare


@pytest.fixture
def assert_rejected(run_cli, source, tmp_path):
    def encode_and_expect_error(expected_message, *options):
        (line,) = run_cli("encode", source, "-o", "out.jph", *options, status=1).stderr.splitlines()
        assert source.name in line and expected_message in line
        assert list(tmp_path.iterdir()) == [source]

    return encode_and_expect_error


def make_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def make_png(image, bits, interlaced, chunks=b""):
    """Pillow writes neither interlaced files nor every depth."""
    height, width, channels = np.atleast_3d(image).shape
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    rows = [
        row for x, y, dx, dy in (adam7 if interlaced else [(0, 0, 1, 1)]) for row in image[y::dy, x::dx] if row.size
    ]
    data = b"".join(b"\0" + np.packbits(row.reshape(-1, 1) >> np.arange(bits)[::-1] & 1).tobytes() for row in rows)
    header = struct.pack(">IIBBxxB", width, height, bits, [0, 4, 2, 6][channels - 1], interlaced)
    return (
        b"\x89PNG\r\n\x1a\n"
        + make_chunk(b"IHDR", header)
        + chunks
        + make_chunk(b"IDAT", zlib.compress(data))
        + make_chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("channels", "bits"), [(1, 1), (1, 2), (1, 4), (1, 8), (1, 16), (2, 8), (3, 16), (4, 8), (4, 16)]
)
def test_png_of_every_depth(assert_encodes, source, channels, bits, interlaced):
    image = make_image(13, 19, channels, np.uint16, bits=bits)
    source.write_bytes(make_png(image, bits, interlaced))
    assert assert_encodes(image, bits=bits).channel_info[-1].alpha == (None if channels % 2 else "straight")


@pytest.mark.parametrize(
    ("image", "options", "mode"),
    [
        (Image.fromarray(IMAGE).quantize(200), {}, "RGB"),
        (Image.fromarray(IMAGE).quantize(4), {"transparency": bytes([0, 99])}, "RGBA"),
        (Image.fromarray(IMAGE), {"transparency": tuple(map(int, IMAGE[5, 5]))}, "RGBA"),
        (Image.fromarray(GRAY), {"transparency": int(GRAY[5, 5])}, "LA"),
    ],
)
def test_png_with_a_palette_or_a_transparent_color(assert_encodes, source, image, options, mode):
    image.save(source, "png", **options)
    assert_encodes(np.asarray(Image.open(source).convert(mode)))


@pytest.mark.parametrize("format", ["png", "tiff"])
def test_keeps_icc_profile_alpha_and_resolution(assert_encodes, run_cli, source, format):
    image = make_image(channels=4)
    Image.fromarray(image).save(source, format, icc_profile=PROFILE, dpi=(300, 150))
    info = assert_encodes(image)
    assert info.icc == PROFILE and info.channel_info[3].alpha == "straight"
    assert info.capture_resolution == pytest.approx((300 / 0.0254, 150 / 0.0254), rel=1e-3)
    warnings = run_cli("encode", source, "-o", "out.j2k").stderr
    assert "ICC profile" in warnings and "is alpha" in warnings


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8"])
@pytest.mark.parametrize(
    "options",
    [
        {"rowsperstrip": 5, "byteorder": ">"},
        {"tile": (16, 32), "compression": "zlib", "bigtiff": True},
        {"planarconfig": "separate", "rowsperstrip": 8, "compression": "lzw"},
        {"planarconfig": "separate", "tile": (32, 16), "byteorder": ">", "bigtiff": True},
    ],
    ids=range(4),
)
def test_tiff_of_every_layout(assert_encodes, source, dtype, options):
    bits = min(8 * np.dtype(dtype).itemsize, 32)
    image = make_image(37, 45, 3, dtype, bits=bits)
    tifffile.imwrite(
        source, np.moveaxis(image, 2, 0) if "planarconfig" in options else image, photometric="rgb", **options
    )
    assert_encodes(image, bits=bits)


@pytest.mark.parametrize("bits", [2, 4, 10, 12, 14])
def test_tiff_with_packed_samples(assert_encodes, source, bits):
    image = make_image(5, 7, 1, np.uint8 if bits < 8 else np.uint16, bits=bits)
    rows = np.packbits((image[..., None] >> np.arange(bits)[::-1] & 1).reshape(5, -1), axis=1)
    tifffile.imwrite(source, rows)
    with tifffile.TiffFile(source, mode="r+") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(bits)
        file.pages[0].tags["ImageWidth"].overwrite(7)
    assert_encodes(image, bits=bits)


def test_deflate_tiff_with_excess_data_in_a_strip(assert_encodes, source):
    # A constant image ends in a long match, which libdeflate omits entirely if it does not fit the strip.
    image = np.full((16, 64), 200, np.uint8)
    tifffile.imwrite(source, image, compression="zlib", rowsperstrip=16, metadata=None)
    with tifffile.TiffFile(source, mode="r+") as file:
        file.pages[0].tags["ImageLength"].overwrite(10)
    assert_encodes(image[:10])


def test_tiff_of_every_color_space(assert_encodes, source):
    tifffile.imwrite(source, GRAY, photometric="miniswhite")
    assert_encodes(255 - GRAY)
    tifffile.imwrite(source, GRAY > 128, photometric="miniswhite")
    assert_encodes(GRAY <= 128, bits=1)
    Image.fromarray(GRAY > 128).save(source, "tiff", compression="group4")
    assert_encodes(GRAY > 128, bits=1)
    indexed = Image.fromarray(IMAGE).quantize(99)
    indexed.save(source, "tiff", compression="packbits")
    assert_encodes(np.asarray(indexed.convert("RGB")))
    indexed.putalpha(Image.fromarray(GRAY))
    indexed.save(source, "tiff")
    assert_encodes(np.asarray(indexed.convert("RGBA")))
    colors = make_image(3, 256, 1, np.uint16)
    tifffile.imwrite(source, GRAY, colormap=colors)
    assert_encodes(colors.T[GRAY])
    tifffile.imwrite(source, IMAGE, compression="jpeg", tile=(16, 16))
    assert assert_encodes(imagecodecs.tiff_decode(source.read_bytes())).color == "rgb"
    tifffile.imwrite(source, IMAGE, photometric="ycbcr", subsampling=(1, 1))
    assert assert_encodes(IMAGE).color == "ycbcr"
    four_channels = make_image(channels=4)
    tifffile.imwrite(source, four_channels, photometric="separated")
    assert assert_encodes(four_channels, warning="JPX").color == "cmyk"
    tifffile.imwrite(source, four_channels, photometric="rgb", extrasamples=["assocalpha"])
    assert assert_encodes(four_channels).channel_info[3].alpha == "premultiplied"
    tifffile.imwrite(source, make_image(channels=9), photometric="minisblack", planarconfig="contig")
    assert_encodes(make_image(channels=9))


def test_ignores_tiff_overviews(assert_encodes, source):
    with tifffile.TiffWriter(source) as file:
        file.write(IMAGE, compression="jpeg", photometric="rgb")
        file.write(IMAGE[::2, ::2], subfiletype=1)
    assert_encodes(imagecodecs.tiff_decode(source.read_bytes()))
    with tifffile.TiffWriter(source) as file:
        file.write(IMAGE, subifds=1)
        file.write(IMAGE[::2, ::2], subfiletype=1)
    assert_encodes(IMAGE)


def test_omits_a_mismatched_icc_profile_with_a_warning(assert_encodes, source):
    tifffile.imwrite(source, GRAY, iccprofile=PROFILE)
    assert assert_encodes(GRAY, warning="ICC profile").icc is None
    tifffile.imwrite(source, IMAGE, iccprofile=imagecodecs.cms_profile("gray"))
    assert assert_encodes(IMAGE, warning="ICC profile").color == "rgb"


def test_keeps_an_unrestricted_icc_profile_in_jp2_with_a_warning(assert_encodes, source):
    printer_profile = PROFILE[:12] + b"prtr" + PROFILE[16:]
    tifffile.imwrite(source, IMAGE, iccprofile=printer_profile)
    assert (
        assert_encodes(IMAGE).icc == assert_encodes(IMAGE, "--coder", "classic", warning="JPX").icc == printer_profile
    )


def test_booleans_from_pillow(assert_encodes, source):
    save_npy(source, np.asarray(Image.fromarray(GRAY > 128)))
    assert_encodes(GRAY > 128, bits=1)


def test_lossy_coding_of_64_bit_samples_requires_bits(assert_rejected, run_cli, source):
    save_npy(source, GRAY.astype(np.int64))
    assert_rejected("need bits", "--quality", "90")
    run_cli("encode", source, "-o", "out.jph", "--quality", "90", "--bits", "9")


def test_warns_of_properties_that_are_not_applied(assert_encodes, source):
    tifffile.imwrite(source, GRAY, extratags=[(34735, "H", 4, (1, 1, 0, 0))])
    assert_encodes(GRAY, warning="GeoTIFF")
    tifffile.imwrite(source, GRAY, extratags=[(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0))])
    assert_encodes(GRAY, warning="no CRS")
    tifffile.imwrite(source, GRAY, extratags=[(274, "H", 1, 6)])
    assert_encodes(GRAY, warning="orientation")
    source.write_bytes(make_png(GRAY, 8, False, make_chunk(b"gAMA", struct.pack(">I", 100000))))
    assert_encodes(GRAY, warning="gamma")
    source.write_bytes(make_png(IMAGE, 8, False, make_chunk(b"cICP", bytes([9, 16, 0, 1]))))
    assert_encodes(IMAGE, warning="cICP")
    for red, warning in [(70800, "primaries"), (64000, None)]:
        primaries = struct.pack(">8I", 31270, 32900, red, 97000 - red, 30000, 60000, 15000, 6000)
        source.write_bytes(make_png(IMAGE, 8, False, make_chunk(b"cHRM", primaries)))
        assert_encodes(IMAGE, warning=warning)
    for order, orientation, warning in [(">", 6, "orientation"), ("<", 3, "orientation"), ("<", 1, None)]:
        exif = struct.pack(order + "HIHHHIH6x", 42, 8, 1, 274, 3, 1, orientation)
        source.write_bytes(make_png(GRAY, 8, False, make_chunk(b"eXIf", (b"MM" if order == ">" else b"II") + exif)))
        assert_encodes(GRAY, warning=warning)
    source.write_bytes(b"P5 2 1 255 \nab")
    assert_encodes(np.array([[10, 97]]), bits=8, warning="1 bytes more")
    source.write_bytes(b"P2 2 1 1000 0 1000")
    assert_encodes(np.array([[0, 1000]]), bits=10, warning="maxval")


@pytest.mark.parametrize(
    ("data", "expected", "bits"),
    [
        (b"P1\n# ink\n3 2\n101\n0 1 1\n", [[0, 1, 0], [1, 0, 0]], 1),
        (b"P2 2#a\n#b\r\n1 65535\n7\t65535", [[7, 65535]], 16),
        (b"P3\r\n1 1\r\n15\r\n1 2 3\r\n", [[[1, 2, 3]]], 4),
        (b"P4 9 2\n\xa0\x80\x01\x00", [[0, 1, 0, 1, 1, 1, 1, 1, 0], [1, 1, 1, 1, 1, 1, 1, 0, 1]], 1),
        (b"P5 3 1 255\n\n #", [[10, 32, 35]], 8),
        (b"P5 2 1 255\r\n\x01\x02", [[1, 2]], 8),
        (b"P5 2 1 255\r\n\x01", [[10, 1]], 8),
        (b"P6\n# 12 bits\n1 1\n4095\n\x0f\xff\x01\x02\x00\x03\n", [[[4095, 258, 3]]], 12),
        (b"P7\nWIDTH 1\nHEIGHT 1\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n\x05\x06", [[[5, 6]]], 8),
    ],
)
def test_pnm_of_every_kind(assert_encodes, source, data, expected, bits):
    source.write_bytes(data)
    assert_encodes(np.array(expected), bits=bits)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "<i2", ">i4", "u8"])
def test_npy_of_every_type_and_order(assert_encodes, source, dtype, order):
    bits = 1 if dtype == "?" else min(8 * np.dtype(dtype).itemsize, 32)
    for channels, version in [(1, (1, 0)), (5, (2, 0))]:
        image = make_image(9, 14, channels, dtype, bits=bits).copy(order)
        with source.open("wb") as file:
            np.lib.format.write_array(file, image, version)
        assert_encodes(image, bits=bits)


def save_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


def save_thumbnail_first(path, **options):
    with tifffile.TiffWriter(path) as file:
        file.write(IMAGE[::4, ::4], subfiletype=1, **options)
        file.write(IMAGE, subfiletype=0 if options else 1)


def save_frames(path, format):
    Image.fromarray(IMAGE).save(path, format, save_all=True, append_images=[Image.fromarray(IMAGE[::-1])])


@pytest.mark.parametrize(
    ("write", "expected_message"),
    [
        (lambda path: tifffile.imwrite(path, GRAY.astype(np.float32)), "floating-point"),
        (lambda path: save_npy(path, GRAY / 2), "floating-point"),
        (lambda path: path.write_bytes(b"Pf\n1 1\n-1.0\n\0\0\0\0"), "floating-point"),
        (lambda path: save_frames(path, "tiff"), "multi-page"),
        (lambda path: tifffile.imwrite(path, np.stack([GRAY] * 5), imagej=True, truncate=True), "multi-page"),
        (lambda path: tifffile.imwrite(path, np.stack([GRAY] * 5), truncate=True), "multi-page"),
        (lambda path: tifffile.imwrite(path, GRAY, extratags=[(33629, "2I", 2, (1, 1, 1, 1))]), "multi-page"),
        (save_thumbnail_first, "multi-page"),
        (lambda path: save_thumbnail_first(path, subifds=1), "multi-page"),
        (lambda path: save_frames(path, "png"), "animated"),
        (lambda path: path.write_bytes(b"P5 1 1 255\n\0" * 2), "multiple images"),
        (lambda path: save_npy(path, IMAGE[None]), "4 dimensions"),
        (lambda path: save_npy(path, np.array([["a"]])), "neither integers"),
        (lambda path: save_npy(path, GRAY[:0]), "empty"),
        (lambda path: save_npy(path, np.array([[2**32]])), "32"),
        (lambda path: tifffile.imwrite(path, IMAGE, photometric="cielab"), "photometric"),
        (lambda path: path.write_bytes(b"P2 1 1 255 256"), "exceeds maxval 255"),
        (lambda path: path.write_bytes(b"P5 99999999999 99999999999 255\n"), "limit"),
        (lambda path: Image.fromarray(IMAGE).save(path, "gif"), "not that of a PNG, TIFF, PNM or NPY"),
    ],
)
def test_rejects_unsupported_inputs_with_the_reason(assert_rejected, source, write, expected_message):
    write(source)
    assert_rejected(expected_message)


@pytest.mark.parametrize("format", ["png", "tiff", "ppm", "npy"])
def test_rejects_a_truncated_file(assert_rejected, source, format):
    save_npy(source, IMAGE) if format == "npy" else Image.fromarray(IMAGE).save(source, format)
    complete_data = source.read_bytes()
    for size in (9, len(complete_data) // 2, len(complete_data) - 1):
        source.write_bytes(complete_data[:size])
        assert_rejected("")


@pytest.mark.parametrize("options", [{"rowsperstrip": 8}, {"tile": (16, 16)}], ids=["strips", "tiles"])
def test_rejects_a_tiff_with_too_few_strips_or_tiles(assert_rejected, source, options):
    tifffile.imwrite(source, IMAGE[:32], **options)
    with tifffile.TiffFile(source, mode="r+") as file:
        file.pages[0].tags["ImageLength"].overwrite(40)
    assert_rejected("has no data")


def test_rejects_a_tiff_with_a_truncated_icc_profile(assert_rejected, source):
    tifffile.imwrite(source, IMAGE, iccprofile=PROFILE)
    with tifffile.TiffFile(source, mode="r+") as file:
        file.pages[0].tags["InterColorProfile"].overwrite(PROFILE * 2)  # This moves it to the end.
    source.write_bytes(source.read_bytes()[:-9])
    assert_rejected("past the end")


def test_rejects_a_corrupt_png(assert_rejected, source):
    data = bytearray(make_png(IMAGE, 8, False))
    data[len(data) // 2] ^= 1
    source.write_bytes(data)
    assert_rejected("PNG")


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (
            "--coder classic --quality 80 --visual-weighting off",
            {"coder": "classic", "quality": 80, "visual_weighting": False},
        ),
        ("--step 0.01 --color-transform off --levels 2", {"step": 0.01, "color_transform": False, "levels": 2}),
        ("--bpp 6 --layer-bpp 2,3.5 --roi 1,2,8,9", {"bpp": 6, "layer_bpp": [2, 3.5], "roi": (1, 2, 8, 9)}),
        ("--layers 2 --tile-parts layer --tlm --sop", {"layers": 2, "tile_parts": "layer", "tlm": True, "sop": True}),
        ("--block 16x8 --precincts 64x32,16 --plt", {"block": (16, 8), "precincts": [(64, 32), 16], "plt": True}),
        (
            "--tile 20 --origin 3,4 --progression CPRL --eph",
            {"tile": 20, "origin": (3, 4), "progression": "cprl", "eph": True},
        ),
        ("--bits 7 --color gray --alpha straight", {"bits": 7, "color": "gray", "alpha": "straight"}),
        ("--preset dicom", {"preset": "dicom"}),
        ("--format jp2", {"format": "jp2"}),
    ],
    ids=range(9),
)
def test_options_match_the_python_api(run_cli, source, tmp_path, backend, arguments, options):
    save_npy(source, IMAGE // 2)
    run_cli("encode", source, "-o", "out/", "--backend", backend, *arguments.split())
    expected = subband.encode(IMAGE // 2, backend="cpu", **options)
    assert (tmp_path / f"out/in.{subband.info(expected).format}").read_bytes() == expected


@pytest.mark.parametrize(
    "arguments",
    [
        "-o a.png",
        "-o a.jph --format j2k",
        "-o a.jph --quality 0",
        "-o a.jph --quality 9 --bpp 1",
        "-o a.jph --block 48",
        "-o a.jph --tile 8x",
        "-o a.jph --preset dicom",
        "-o a.jph --bits 33",
        "-o in.dat --format jph --overwrite",
    ],
)
def test_usage_error_writes_nothing(run_cli, source, tmp_path, arguments):
    save_npy(source, IMAGE)
    assert len(run_cli("encode", source, *arguments.split(), status=2).stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == [source]


def test_preserves_the_directory_tree_and_continues_after_failures(run_cli, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    Image.fromarray(IMAGE // 2).save(tmp_path / "in/a.PNG")
    tifffile.imwrite(tmp_path / "in/deep/b", GRAY // 2)
    np.save(tmp_path / "in/bright.npy", IMAGE)
    (tmp_path / "in/broken.png").write_text("nothing of the kind")
    (tmp_path / "in/notes.txt").write_text("Pictures of a slope")
    stderr = run_cli("encode", "in", "-o", "out/", "--bits", 7, status=1).stderr
    assert sorted(line.split(": ")[1] for line in stderr.splitlines()) == [
        "in/bright.npy",
        "in/broken.png",
        "in/notes.txt",
    ]
    assert sorted(path.name for path in (tmp_path / "out").rglob("*")) == ["a.jph", "b.jph", "deep"]
    assert_array_equal(subband.decode(tmp_path / "out/deep/b.jph"), GRAY // 2)

    assert "exists" in run_cli("encode", "in/a.PNG", "-o", "out/", status=1).stderr
    run_cli("encode", "in/a.PNG", "-o", "out/", "--skip-existing")
    assert subband.info(tmp_path / "out/a.jph").components[0].bits == 7
    np.save(tmp_path / "in/a.npy", IMAGE)
    assert "would both be written" in run_cli("encode", "in", "-o", "other/", status=2).stderr


def test_full_disk_leaves_no_file(run_cli, source, tmp_path):
    save_npy(source, IMAGE)
    run_cli(
        "encode",
        source,
        "-o",
        "a.jph",
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)),
    )
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    "write",
    [
        save_npy,
        lambda path, image: save_npy(path, np.asfortranarray(image)),
        lambda path, image: path.write_bytes(
            imagecodecs.png_encode(image, level=1, filter=imagecodecs.PNG.FILTER.NONE)
        ),
        lambda path, image: tifffile.imwrite(
            path, image, compression="zstd", rowsperstrip=len(image), metadata=None, software=False
        ),
        lambda path, image: tifffile.imwrite(path, image, tile=(208, 208), metadata=None, software=False),
    ],
    ids=["npy", "fortran", "png", "one strip", "tiles"],
)
def test_streams_a_large_image(run_cli, source, tmp_path, write):
    image = np.zeros((8300, 4100), np.uint16)
    image[::499] = image[:, ::1013] = 999
    image[np.arange(8300), np.arange(8300) // 3] = np.arange(8300)
    write(source, image)
    # The limit proves that no buffer holds half of the image.
    options = ["--tile", 1000, "--tlm", "--backend", "cpu", "--limit", f"output_bytes={image.nbytes // 2}"]
    run_cli("encode", source, "-o", "out.jph", *options)
    assert (tmp_path / "out.jph").read_bytes() == subband.encode(image, tile=1000, tlm=True, backend="cpu")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_interrupted_streaming_leaves_no_file(cli_path, source, tmp_path, signal_number):
    if signal_number == signal.SIGKILL:
        skip_without_unnamed_files(tmp_path)
    np.lib.format.open_memmap(source, "w+", np.uint8, (40000, 40000))  # Sparse on the disk.
    with subprocess.Popen([cli_path, "encode", source, "-o", "out/", "--backend", "cpu"], cwd=tmp_path) as process:
        stop_while_writing(process, tmp_path / "out")
        process.send_signal(signal_number)
        process.send_signal(signal.SIGCONT)
    assert process.returncode == -signal_number
    assert not list((tmp_path / "out").iterdir())
