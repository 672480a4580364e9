"""Transcoding, checked against libjpeg-turbo, OpenJPEG, OpenJPH and jxrlib."""

import io
import signal
import struct
import subprocess

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

import subband
from jpegs import decode_with_pillow, encode_jpeg, make_assorted_jpegs, make_segment, split_tables, upsample_plane
from processes import skip_without_unnamed_files, stop_while_writing
from reference_codecs import openjpeg_decode_planes, openjpeg_encode
from samples import SRGB, SYCC, encode_classic, encode_ht, make_box, make_image, make_jp2

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def transcode_all(sources, backend, **options):
    """Return the batch, after checking that its bytes equal those of the CPU backend."""
    batch = subband.Encoder(backend).transcode_batch(sources, **options)
    assert not batch.errors
    assert list(batch) == list(subband.Encoder("cpu", threads=1).transcode_batch(sources, **options))
    for source, output, report in zip(sources, batch, batch.reports, strict=True):
        assert (report.bytes_in, report.bytes_out) == (len(source), len(output))
        assert subband.info(output).coder == "ht"
    return batch


def assert_same_planes(actual, expected):
    assert len(actual) == len(expected) > 0
    for actual_plane, expected_plane in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_plane, expected_plane)


def compute_psnr(decoded, reference):
    return 10 * np.log10(255**2 / np.mean((decoded.astype(float) - reference) ** 2))


def test_stored_jpeg_copy_has_the_planes_of_libjpeg_turbo(backend):
    streams = make_assorted_jpegs(20) + make_assorted_jpegs(21)
    batch = transcode_all(streams, backend, color="stored", verify=True)
    assert batch.route == (backend, "cpu", backend, backend)
    for stream, output, report in zip(streams, batch, batch.reports, strict=True):
        header, planes = subband.info(stream), subband.decode_planes(output)
        stored = np.atleast_3d(decode_with_pillow(stream, mode="YCbCr" if header.color == "ycbcr" else None))
        for c, component in enumerate(header.components):
            np.testing.assert_array_equal(
                upsample_plane(planes[c], *component.subsampling, *stored.shape[:2]), stored[..., c]
            )
        assert subband.info(output).color == header.color
        assert (report.method, report.exact, report.verified) == ("coefficients", True, True)
        is_subsampled = any(component.subsampling != (1, 1) for component in header.components)
        assert any("upsample" in note for note in report.notes) == is_subsampled
        assert bool(report.notes) == (is_subsampled or header.color == "ycbcr")
        if not report.notes:
            np.testing.assert_array_equal(np.atleast_3d(imagecodecs.jpeg2k_decode(output)), stored)


def is_even_420(header):
    factors = [component.subsampling for component in header.components]
    return header.color == "ycbcr" and factors == [(1, 1), (2, 2), (2, 2)] and (header.width | header.height) % 2 == 0


@pytest.mark.parametrize("output_format", ["jph", "j2k"])
def test_default_jpeg_copy_decodes_to_the_pixels_of_libjpeg_turbo(backend, output_format):
    streams = [*make_assorted_jpegs(20), *make_assorted_jpegs(21), encode_jpeg(make_image(33, 1100), subsampling=1)]
    streams = [stream for stream in streams if not is_even_420(subband.info(stream))]
    batch = transcode_all(streams, backend, format=output_format, verify=True)
    for stream, output, report in zip(streams, batch, batch.reports, strict=True):
        for decode in subband.decode, imagecodecs.jpeg2k_decode:
            np.testing.assert_array_equal(np.atleast_3d(decode(output)), np.atleast_3d(decode_with_pillow(stream)))
        assert (report.exact, report.verified) == (True, True)
        assert output_format == "j2k" or report.notes == []


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("color", ["auto", "stored"])
def test_verify_copy_accepts_pixels_or_components_of_the_same_jpeg(subsampling, color):
    source, other = (encode_jpeg(make_image(33, 47, seed=seed), subsampling=subsampling) for seed in (1, 2))
    encoder = subband.Encoder("cpu")
    assert encoder.verify_copy(source, subband.transcode(source, color=color), verify=True).verified
    with pytest.raises(subband.UnsupportedError, match="source's samples"):
        encoder.verify_copy(source, subband.transcode(other, color=color), verify=True)


def test_transcodes_jpeg_that_spans_many_row_bands(backend):
    stream = encode_jpeg(make_image(1500, 530, seed=3), subsampling=2, quality=30)
    assert_same_planes(subband.decode_planes(transcode_all([stream], backend)[0]), subband.decode_planes(stream))


def test_lossy_jpeg_copies_have_high_psnr(backend):
    batch = transcode_all(make_assorted_jpegs(22), backend, quality=100, verify=True)
    assert all(not report.exact and report.psnr > 48 for report in batch.reports)


@pytest.mark.parametrize("quality", [50, 85, 90])
def test_lossy_rate_distortion_matches_openjph(quality):
    stream = encode_jpeg(make_image(256, 256, 1), quality=85)
    decoded = decode_with_pillow(stream)
    batch = subband.Encoder("cpu").transcode_batch([stream], "j2k", quality, verify=True)
    actual_psnr = compute_psnr(imagecodecs.jpeg2k_decode(batch[0]), decoded)
    assert actual_psnr == pytest.approx(batch.reports[0].psnr, abs=0.01)
    reference_streams = [encode_ht(decoded, reversible=False, level=step) for step in np.geomspace(0.06, 0.006, 40)]
    reference_psnrs = [compute_psnr(imagecodecs.jpeg2k_decode(file), decoded) for file in reference_streams]
    assert len(reference_streams[0]) < len(batch[0]) < len(reference_streams[-1])
    assert actual_psnr > np.interp(len(batch[0]), [len(file) for file in reference_streams], reference_psnrs) - 0.02


@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 2}, {"keep_rgb": True}])
def test_other_readers_get_colors_and_metadata(options):
    exif = Image.Exif()
    exif[0x112] = 3
    ramp = np.dstack([*np.mgrid[40:104, 90:154], np.full((64, 64), 200)]).astype(np.uint8)
    stream = encode_jpeg(ramp, quality=95, icc_profile=PROFILE, exif=exif, **options)
    output = subband.transcode(stream)
    for decoded in (subband.decode(output), np.asarray(Image.open(io.BytesIO(output)))):
        assert np.abs(decoded.astype(int) - decode_with_pillow(stream)).max() <= 3
    header = subband.info(output)
    assert (header.format, header.icc) == ("jph", PROFILE)
    assert b"JpgTiffExif->JP2" + exif.tobytes()[6:] in bytes(output)
    assert any("orientation 3" in note for note in subband.Encoder().transcode_batch([stream]).reports[0].notes)


def test_notes_name_omitted_metadata():
    stream = encode_jpeg(make_image(), subsampling=0)
    segments = {
        "comments": make_segment(0xFE, b"block 7"),
        "extended XMP": make_segment(0xE1, b"http://ns.adobe.com/xmp/extension/\0"),
        "further pictures (MPF)": make_segment(0xE2, b"MPF\0"),
        "IPTC and Photoshop data": make_segment(0xED, b"Photoshop 3.0\0"),
    }
    batch = subband.Encoder("cpu").transcode_batch(
        [stream[:2] + segment + stream[2:] for segment in segments.values()], "j2k", color="rgb"
    )
    assert [report.notes for report in batch.reports] == [
        [f"left out: {kind}", "the copy lacks metadata of the source"] for kind in segments
    ]


def test_rejects_jpeg_with_zero_filled_end(backend):
    # The stream is so long that the zeros decode as enough codes for all remaining blocks.
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    dense, progressive = encode_jpeg(noise, quality=98), encode_jpeg(noise, quality=98, progressive=True)
    zero_filled = [
        stream[:2000].ljust(len(stream), b"\0") + end for stream in (dense, progressive) for end in (b"", b"\xff\xd9")
    ]
    padded = [dense[:-2] + bytes(99) + end for end in (b"", b"\xff\xd9")]
    batch = subband.Encoder(backend).transcode_batch(zero_filled + padded)
    assert [error.index for error in batch.errors] == [0, 1, 2, 3]
    assert batch[4] == batch[5] == subband.transcode(dense)
    assert len(subband.Decoder(backend=backend).decode_batch(zero_filled).errors) == 4


def test_warns_of_progressive_jpeg_without_last_scan(backend):
    stream = encode_jpeg(make_image(), keep_rgb=True, progressive=True)
    batch = transcode_all([stream, stream[: stream.rindex(b"\xff\xda")] + b"\xff\xd9"], backend)
    assert batch.reports[0].notes == [] and "before its scans" in batch.reports[1].notes[0]


def test_rejects_raw_codestream_with_ambiguous_color_space():
    full, subsampled = encode_jpeg(make_image(), subsampling=0), encode_jpeg(make_image(64, 96), subsampling=2)
    rgb_subsampled = subsampled[:2] + make_segment(0xEE, b"Adobe\0\x64" + bytes(5)) + subsampled[20:]
    for source, color in [(full, "stored"), (rgb_subsampled, "stored"), (make_jp2(make_image(), SYCC), "auto")]:
        with pytest.raises(subband.InvalidArgumentError, match="raw codestream"):
            subband.transcode(source, "j2k", color=color)
        raw_codestream = subband.transcode(source, "j2k", color=color, container_has_color=True)
        assert_same_planes(subband.decode_planes(raw_codestream), subband.decode_planes(source))
    assert subband.info(subband.transcode(subsampled, "j2k")).color == "ycbcr"


def test_applies_container_tables_and_color():
    complete_stream = encode_jpeg(make_image(), subsampling=0)
    stream, tables = split_tables(complete_stream)
    output = subband.transcode(stream, color="rgb", tables=tables)
    np.testing.assert_array_equal(imagecodecs.jpeg2k_decode(output), decode_with_pillow(complete_stream, mode="YCbCr"))
    for source in (
        encode_classic(make_image(), mct=False),
        encode_ht(make_image()),
        make_jp2(make_image(), SRGB),
        make_jp2(make_image(), PROFILE),
    ):
        output = subband.transcode(source, color="ycbcr")
        np.testing.assert_array_equal(subband.decode(output), subband.decode(source, color="ycbcr"))
        assert subband.info(output).icc == subband.info(source).icc


CLASSIC_OPTIONS = [
    [],
    ["-r", "12"],
    ["-I", "-r", "40,20,7"],
    ["-I", "-r", "9", "-M", "8", "-b", "16,4"],
    ["-r", "30,5", "-M", "63", "-p", "RPCL", "-c", "[32,32],[16,16]", "-SOP", "-EPH"],
    ["-r", "6", "-M", "1", "-t", "33,29", "-d", "5,3", "-n", "3", "-TP", "R", "-PLT", "-TLM"],
    ["-I", "-r", "200", "-n", "1"],
    ["-r", "8", "-ROI", "c=0,U=7"],
]


@pytest.mark.parametrize("bits", [8, 16])
def test_classic_blocks_keep_their_samples(backend, bits):
    planes = list(make_image(70, 90, dtype=f"u{bits // 8}", seed=bits).transpose(2, 0, 1))
    sources = [openjpeg_encode(planes, bits, *options) for options in CLASSIC_OPTIONS]
    batch = transcode_all(sources, backend, format="j2k")
    assert batch.route == (backend,) * 4
    for source, output, report in zip(sources, batch, batch.reports, strict=True):
        before, after = subband.info(source), subband.info(output)
        assert_same_planes(subband.decode_planes(output), subband.decode_planes(source))
        assert (after.origin, after.tiles, after.levels, after.layers) == (
            before.origin,
            before.tiles,
            before.levels,
            1,
        )
        assert (report.method, report.exact) == ("blocks", True)
        assert any("layers" in note for note in report.notes) == (before.layers > 1)
        assert b"Created by OpenJPEG" in bytes(output)
    # OpenJPEG reads no HT region of interest.
    for source, output in zip(sources[:-1], batch[:-1], strict=True):
        assert_same_planes(openjpeg_decode_planes(output), openjpeg_decode_planes(source))
    np.testing.assert_array_equal(imagecodecs.htj2k_decode(batch[0], planar=False), np.dstack(planes))


def test_transcodes_deep_constant_and_large_classic_images(backend):
    images = [
        make_image(dtype=np.uint32),
        make_image(dtype=np.int32),
        np.full((200, 300), 128, np.uint8),
        make_image(1, 1),
    ]
    sources = [subband.encode(image, "classic") for image in images]
    images.append(make_image(1100, 1000, 1))
    sources.append(subband.encode(images[-1], "classic", layers=4, backend="cpu"))
    for image, output in zip(images, transcode_all(sources, backend), strict=True):
        np.testing.assert_array_equal(subband.decode(output), image, strict=True)


def test_palette_and_boxes_are_kept():
    indices, table = make_image(channels=1), np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
    palette = make_box(b"pclr", struct.pack(">HB3B", 256, 3, 7, 7, 7) + table.tobytes())
    palette += make_box(b"cmap", b"".join(struct.pack(">HBB", 0, 1, column) for column in range(3)))
    before, after = (
        make_box(b"asoc", make_box(b"lbl ", b"gml") + make_box(b"xml ", b"<a/>")),
        make_box(b"mine", b"unknown"),
    )
    source = make_jp2(indices, SRGB, palette, before) + after
    output = bytes(subband.transcode(source))
    np.testing.assert_array_equal(imagecodecs.jpeg2k_decode(output), table[indices])
    assert subband.info(output).format == "jph" and all(
        expected_box in output for expected_box in (palette, before, after)
    )
    with pytest.raises(subband.InvalidArgumentError, match="palette"):
        subband.transcode(source, "j2k", container_has_color=True)
    with pytest.raises(subband.UnsupportedError, match="several codestreams"):
        subband.transcode(source + make_box(b"jp2c", encode_classic(indices)))


def test_ht_is_only_rewrapped():
    stream = encode_ht(make_image())
    batch = subband.Encoder().transcode_batch([stream], verify=True)
    assert bytes(batch[0]).endswith(make_box(b"jp2c", stream)) and batch.reports[0].method == "rewrapped"
    np.testing.assert_array_equal(imagecodecs.jpeg2k_decode(batch[0]), make_image())
    assert subband.transcode(batch[0], "j2k") == stream and subband.transcode(batch[0]) == batch[0]


def test_lossy_jpeg_2000_copy_uses_samples_method(backend):
    batch = transcode_all([make_jp2(make_image(64, 64), PROFILE)], backend, quality=90, verify=True)
    assert (batch.reports[0].method, batch.reports[0].exact, subband.info(batch[0]).icc) == ("samples", False, PROFILE)
    assert compute_psnr(imagecodecs.jpeg2k_decode(batch[0]), make_image(64, 64)) == pytest.approx(
        batch.reports[0].psnr, abs=0.02
    )


def test_transcodes_integer_jpeg_xr_and_wraps_raw_codestreams(backend):
    images = [make_image(), make_image(channels=1, dtype=np.uint16), make_image(channels=4)]
    files = [bytes(imagecodecs.jpegxr_encode(image, level=level)) for image in images for level in (1.0, 0.6)]
    for file, output in zip(files, transcode_all(files, backend, verify=True), strict=True):
        np.testing.assert_array_equal(imagecodecs.jpeg2k_decode(output), imagecodecs.jpegxr_decode(file), strict=True)
    wrapped = subband.transcode(files[0][files[0].index(b"WMPHOTO") :], "jxr", verify=True)
    np.testing.assert_array_equal(imagecodecs.jpegxr_decode(wrapped), images[0])
    with pytest.raises(subband.UnsupportedError, match="floating-point"):
        subband.transcode(imagecodecs.jpegxr_encode(np.ones((16, 16), np.float32)))


def test_samples_method_shares_batch_with_other_methods(backend):
    corrupt_stream = bytearray(openjpeg_encode([make_image(64, 64, 1)], 8, "-M", "32"))
    corrupt_stream[-900:-890] = bytes(10)
    jxr_file = bytes(imagecodecs.jpegxr_encode(make_image(), level=1.0))
    items = [
        jxr_file,
        corrupt_stream,
        encode_classic(make_image(33, 47)),
        encode_jpeg(make_image(64, 64)),
        encode_ht(make_image(channels=1, dtype=np.uint16)),
    ]
    batch = subband.Encoder(backend).transcode_batch(items, quality=80)
    assert [(error.index, error.code) for error in batch.errors] == [(1, "invalid_data")]
    for index in (0, 2, 3, 4):
        assert batch[index] == subband.transcode(items[index], quality=80, backend="cpu")


def test_invalid_item_does_not_affect_other_items(backend):
    photo, classic_stream = encode_jpeg(make_image(64, 64)), encode_classic(make_image())
    corrupt_stream = bytearray(openjpeg_encode([make_image(64, 64, 1)], 8, "-M", "32"))
    corrupt_stream[-900:-890] = bytes(10)
    items = [
        photo[:-99],
        photo,
        classic_stream[:-99],
        classic_stream,
        corrupt_stream,
        b"junk",
        subband.Item(classic_stream, reduce=1),
        7,
    ]
    batch = subband.Encoder(backend).transcode_batch(items)
    codes = ["truncated", "truncated", "invalid_data", "invalid_data", "invalid_argument", "invalid_argument"]
    assert [(error.index, error.code) for error in batch.errors] == list(zip([0, 2, 4, 5, 6, 7], codes, strict=True))
    assert "segmentation symbol" in batch.errors[2].message
    assert [batch[1], batch[3]] == [subband.transcode(photo), subband.transcode(classic_stream)]
    assert [report is None for report in batch.reports] == [output is None for output in batch]


def test_verify_detects_corruption_in_rewrapped_stream():
    stream = encode_ht(make_image())
    with pytest.raises(subband.InvalidDataError, match=r"the code-block at byte \d+ is corrupt"):
        subband.transcode(stream[:-3] + b"\xff" + stream[-2:], verify=True)


@pytest.mark.parametrize("quality", [None, 90])
def test_truncated_jpeg_does_not_affect_adjacent_items(backend, quality):
    encoder = subband.Encoder(backend=backend, threads=1)
    valid_stream = encode_jpeg(make_image(128, 128))
    expected = bytes(subband.transcode(valid_stream, quality=quality))
    batch = encoder.transcode_batch([valid_stream, valid_stream[:-50], valid_stream], quality=quality)
    assert [error.index for error in batch.errors] == [1]
    assert bytes(batch[0]) == bytes(batch[2]) == expected


def test_cli_converts_directory_and_resumes(run_cli, tmp_path, backend):
    sources = {
        "a.JPG": encode_jpeg(make_image(64, 64)),
        "deep/b.jp2": make_jp2(make_image(), SRGB),
        "truncated.jpeg": encode_jpeg(make_image())[:-50],
    }
    (tmp_path / "in/deep").mkdir(parents=True)
    for name, source in sources.items():
        (tmp_path / "in" / name).write_bytes(source)
    result = run_cli("transcode", "in", "-o", "out/", "--verify", "--backend", backend, status=1)
    assert "truncated.jpeg" in result.stderr and "is truncated at byte" in result.stderr
    written = {str(path.relative_to(tmp_path)): path.read_bytes() for path in tmp_path.glob("out/**/*.*")}
    assert written == {
        "out/a.jph": subband.transcode(sources["a.JPG"]),
        "out/deep/b.jph": subband.transcode(sources["deep/b.jp2"]),
    }
    assert (
        f"{sum(map(len, written.values()))} bytes out" in result.stdout
        and "2 exact, 0 lossy; 2 verified" in result.stdout
    )
    assert "three to five times" in result.stdout and "upsample" in result.stdout
    (tmp_path / "in/truncated.jpeg").write_bytes(encode_jpeg(make_image()))
    result = run_cli("transcode", "in", "-o", "out/", "--skip-existing", "--quality", "80")
    assert result.stdout.startswith("1 file:") and "0 exact, 1 lossy" in result.stdout
    assert (tmp_path / "out/a.jph").read_bytes() == written["out/a.jph"]


def test_killed_conversion_leaves_only_complete_files_and_resumes(run_cli, cli_path, tmp_path):
    skip_without_unnamed_files(tmp_path)
    source = encode_jpeg(make_image(256, 256))
    (tmp_path / "in").mkdir()
    (tmp_path / "source").write_bytes(source)
    for index in range(500):
        (tmp_path / f"in/{index}.jpg").symlink_to("../source")
    arguments = ["transcode", "in", "-o", "out/", "--backend", "cpu", "--threads", "1"]
    with subprocess.Popen([cli_path, *arguments], cwd=tmp_path) as process:
        stop_while_writing(process, tmp_path / "out")
        process.kill()
    assert process.returncode == -signal.SIGKILL
    completed_count = len(list((tmp_path / "out").iterdir()))
    assert run_cli(*arguments, "--skip-existing").stdout.startswith(f"{500 - completed_count} file")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {f"{index}.jph" for index in range(500)}
    assert {path.read_bytes() for path in (tmp_path / "out").iterdir()} == {bytes(subband.transcode(source))}


def test_cli_wraps_jpeg_xr_and_rejects_invalid_usage(run_cli, tmp_path):
    file = bytes(imagecodecs.jpegxr_encode(make_image(), level=1.0))
    (tmp_path / "raw").write_bytes(file[file.index(b"WMPHOTO") :])
    assert run_cli("transcode", "raw", "-o", "out/", "--format", "jxr", "-q").stdout == ""
    np.testing.assert_array_equal(imagecodecs.jpegxr_decode((tmp_path / "out/raw.jxr").read_bytes()), make_image())
    for invalid_arguments in (
        ["x.png"],
        ["x.jxr", "--quality", "50"],
        ["x.jph", "--quality", "0"],
        ["x.jph", "--tables", "none"],
    ):
        run_cli("transcode", "raw", "-o", *invalid_arguments, status=2)


def insert_main_header_segment(stream, marker, body):
    offset = stream.index(b"\xff\x90\x00\x0a")
    return stream[:offset] + make_segment(marker, body) + stream[offset:]


def test_cap_and_rsiz_match_header_segments():
    stream = encode_classic(make_image(channels=1, dtype=np.int16))
    region = bytes(subband.transcode(insert_main_header_segment(stream, 0x5E, [0, 0, 0]), "j2k", verify=True))
    assert region[region.index(b"\xff\x50") + 8] == 0x10  # T.814 A.3.4
    floats = subband.transcode(insert_main_header_segment(stream, 0x76, [0xFF, 0xFF, 0x8F, 3]), "j2k", verify=True)
    assert floats[6:8] == b"\xc2\0"  # Rsiz, as OpenJPH writes it.
    with pytest.raises(subband.UnsupportedError, match="allows 37"):
        subband.transcode(insert_main_header_segment(stream, 0x5E, [0, 0, 38]))
