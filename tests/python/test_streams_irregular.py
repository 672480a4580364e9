"""Tests of irregular and truncated codestreams, and of JP2 boxes that transform the channels."""

import struct
import warnings

import imagecodecs
import numpy as np
import pytest

import subband
from reference_codecs import openjpeg_decode_planes, openjpeg_encode
from samples import ESYCC, SRGB, SYCC, encode_classic, encode_ht, make_box, make_image, make_jp2

IMAGE = make_image(70, 90)
REGION = (50, 20, 30, 41)
EOC = b"\xff\xd9"


@pytest.fixture(params=["classic", "ht"], scope="module")
def stream(request):
    """Four tiles with a tile-part for each of four resolutions."""
    if request.param == "ht":
        # Releases of imagecodecs differ in whether `resolutions` counts the lowest.
        streams = (encode_ht(IMAGE, tile=(64, 64), resolutions=count, tilepart=1) for count in (3, 4))
        return next(stream for stream in streams if subband.info(stream).levels == 3)
    return openjpeg_encode(list(np.moveaxis(IMAGE, 2, 0)), 8, "-n", 4, "-t", "64,64", "-p", "RPCL", "-TP", "R")


def split_tile_parts(stream):
    """Returns the main header and the list of tile-parts."""
    start = offset = stream.index(b"\xff\x90\x00\x0a")
    parts = []
    while stream[offset : offset + 2] != EOC:
        (length,) = struct.unpack_from(">I", stream, offset + 6)
        parts.append(stream[offset : offset + length])
        offset += length
    return stream[:start], parts


def modify_tnsot(parts, change):
    return [part[:11] + bytes([change(part[11])]) + part[12:] for part in parts]


def zero_last_psot(parts):
    return [*parts[:-1], parts[-1][:6] + bytes(4) + parts[-1][10:]]


def sort_by_resolution(parts):
    return sorted(parts, key=lambda part: part[10])


def make_empty_tile_part(previous):
    return previous[:6] + struct.pack(">IBB", 12, previous[10] + 1, 0)


# Each case has a function that returns the data after the main header, and a substring of the expected warning.
IRREGULARITIES = {
    "padded": (lambda parts: [*parts, EOC, b"\0"], None),
    "padded with FF": (lambda parts: [*parts, EOC, b"\xff"], None),
    "no end marker": (lambda parts: parts, "end marker"),
    "Psot 0": (lambda parts: [*zero_last_psot(parts), EOC], None),
    "Psot 0, padded": (lambda parts: [*zero_last_psot(parts), EOC, bytes(3)], None),
    "Psot 0, no end marker": (zero_last_psot, "end marker"),
    "Psot 12": (lambda parts: [*modify_tnsot(parts, lambda _: 0), make_empty_tile_part(parts[-1]), EOC], None),
    "TNsot one short": (
        lambda parts: [*modify_tnsot(parts, lambda count: max(count - 1, 1)), EOC],
        "wrong tile-part index or count",
    ),
    "TPsot from 1": (
        lambda parts: [*(entry[:10] + bytes([entry[10] + 1, 4]) + entry[12:] for entry in parts), EOC],
        "wrong tile-part index or count",
    ),
    "interleaved": (lambda parts: [*sort_by_resolution(parts), EOC], None),
}


@pytest.mark.parametrize("kind", IRREGULARITIES)
def test_irregular_stream_decodes_to_same_pixels(backend, stream, kind, tmp_path):
    change, warning = IRREGULARITIES[kind]
    header, parts = split_tile_parts(stream)
    path = tmp_path / "irregular.j2k"
    path.write_bytes(header + b"".join(change(parts)))
    for source in path, path.read_bytes():
        for region, expected in [(None, IMAGE), (REGION, IMAGE[20:61, 50:80])]:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                np.testing.assert_array_equal(subband.decode(source, region=region, backend=backend), expected)
            assert [warning in str(entry.message) for entry in caught] == ([True] if warning else [])


@pytest.mark.parametrize("order", [[0, 1, 3], [0, 2, 1, 3], [1, 2, 3]], ids=str)
def test_missing_or_reordered_tile_part_is_an_error(backend, stream, order):
    header, parts = split_tile_parts(stream)
    corrupt = header + b"".join([parts[index] for index in order] + parts[4:]) + EOC
    with pytest.raises(subband.InvalidDataError, match="missing or out of order"):
        subband.decode(corrupt, backend=backend)
    with pytest.warns(subband.DecodeWarning):
        image = subband.decode(corrupt, partial=True, backend=backend)
    valid_prefix = header + b"".join(
        [part for position, part in enumerate(parts[: len(order)]) if order[: position + 1] == [*range(position + 1)]]
    )
    with pytest.warns(subband.DecodeWarning):
        np.testing.assert_array_equal(image, subband.decode(valid_prefix + b"".join(parts[4:]) + EOC, partial=True))


@pytest.mark.parametrize("code", [0x01, 0x6F, 0x94, 0xFE])
def test_unknown_marker_segments_are_skipped(stream, code):
    header, parts = split_tile_parts(stream)
    np.testing.assert_array_equal(subband.decode(header + bytes([0xFF, code, 0, 3, 0]) + b"".join(parts) + EOC), IMAGE)


def test_partial_returns_tiles_before_truncation(backend, stream):
    header, parts = split_tile_parts(stream)
    for truncated in header + b"".join(parts[:8]) + EOC, (header + b"".join(parts[:9]))[:-1]:
        for region in None, (0, 0, 8, 8):
            with pytest.raises(subband.TruncatedError):
                subband.decode(truncated, region=region, backend=backend)
        with pytest.warns(subband.DecodeWarning, match="partial"):
            image = subband.decode(truncated, partial=True, backend=backend)
        np.testing.assert_array_equal(image[:64], IMAGE[:64])
        assert (image[64:, 64:] == 128).all()


@pytest.mark.parametrize("reduce", [1, 2, 3])
def test_prefix_decodes_its_complete_resolution_levels(backend, stream, reduce):
    header, parts = split_tile_parts(stream)
    ordered = sort_by_resolution(parts)
    prefix = header + b"".join(ordered[: 4 * (4 - reduce)]) + ordered[4 * (4 - reduce)][:17]
    expected = np.stack(openjpeg_decode_planes(stream, "-r", reduce), axis=-1)
    np.testing.assert_array_equal(subband.decode(prefix, reduce=reduce, backend=backend), expected)
    with pytest.raises(subband.TruncatedError):
        subband.decode(prefix, reduce=reduce - 1, backend=backend)


@pytest.fixture(params=["classic", "ht"], scope="module")
def tiled_stream(request):
    """Nine tiles of 32 x 32 pixels, with one tile-part each."""
    if request.param == "ht":
        return encode_ht(IMAGE, tile=(32, 32), resolutions=2)
    return openjpeg_encode(list(np.moveaxis(IMAGE, 2, 0)), 8, "-n", 3, "-t", "32,32")


def get_tile_slices(tile):
    row, column = divmod(tile, 3)
    return slice(32 * row, 32 * row + 32), slice(32 * column, 32 * column + 32)


def assert_only_tiles_are_lost(source, tiles, backend):
    with pytest.warns(subband.DecodeWarning) as caught:
        image = subband.decode(source, partial=True, backend=backend)
    assert "partial" in str(caught[0].message)
    for tile in set(range(9)) - set(tiles):
        np.testing.assert_array_equal(image[get_tile_slices(tile)], IMAGE[get_tile_slices(tile)])
    return image


def overwrite_bytes(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]


SOT_CORRUPTIONS = {
    "zeros": lambda part: bytes(len(part)),
    "random": lambda part: np.random.default_rng(0).bytes(len(part)),
    "marker": lambda part: overwrite_bytes(part, 0, b"\0"),
    "Lsot": lambda part: overwrite_bytes(part, 2, b"\1"),
    "Isot": lambda part: overwrite_bytes(part, 4, b"\1"),
    "Psot 0": lambda part: overwrite_bytes(part, 6, bytes(4)),
    "Psot short": lambda part: overwrite_bytes(part, 6, struct.pack(">I", len(part) - 50)),
    "Psot long": lambda part: overwrite_bytes(part, 6, struct.pack(">I", len(part) + 50)),
    "Psot past the end": lambda part: overwrite_bytes(part, 6, b"\x7f"),
}


@pytest.mark.parametrize("kind", SOT_CORRUPTIONS)
@pytest.mark.parametrize("tiles", [[0], [4], [1, 3, 7]], ids=str)
def test_partial_resynchronizes_after_a_corrupt_sot(backend, tiled_stream, kind, tiles, tmp_path):
    header, parts = split_tile_parts(tiled_stream)
    parts = [SOT_CORRUPTIONS[kind](part) if tile in tiles else part for tile, part in enumerate(parts)]
    path = tmp_path / "corrupt.j2k"
    path.write_bytes(header + b"".join(parts) + EOC)
    for source in path, path.read_bytes():
        for reduce in 0, 1:
            with pytest.raises(subband.InvalidDataError):
                subband.decode(source, reduce=reduce, backend=backend)
        assert_only_tiles_are_lost(source, tiles, backend)


def test_tile_parts_after_a_gap_in_their_tile_are_ignored(backend, stream):
    header, parts = split_tile_parts(stream)
    with pytest.warns(subband.DecodeWarning):
        image = subband.decode(
            header + b"".join([*parts[:2], bytes(len(parts[2])), *parts[3:]]) + EOC, partial=True, backend=backend
        )
    with pytest.warns(subband.DecodeWarning):
        expected = subband.decode(header + b"".join(parts[:2] + parts[4:]) + EOC, partial=True)
    np.testing.assert_array_equal(image, expected)
    np.testing.assert_array_equal(image[64:], IMAGE[64:])


def test_resynchronization_stops_at_another_codestream(tiled_stream):
    with pytest.warns(subband.DecodeWarning, match="no end marker"):
        np.testing.assert_array_equal(subband.decode(tiled_stream[:-2] + tiled_stream), IMAGE)


def test_corrupt_main_header_is_an_error_with_partial(tiled_stream):
    header, parts = split_tile_parts(tiled_stream)
    with pytest.raises(subband.InvalidDataError, match="expected a marker segment"):
        subband.decode(header + bytes(8) + b"".join(parts) + EOC, partial=True)


@pytest.mark.parametrize("start, end", [(14, None), (14, 100), (100, None)], ids=["body", "start", "end"])
def test_tile_overwritten_with_zeros_is_an_error(backend, tiled_stream, start, end, tmp_path):
    header, parts = split_tile_parts(tiled_stream)
    parts[4] = overwrite_bytes(parts[4], start, bytes(len(parts[4][start:end])))
    path = tmp_path / "zeros.j2k"
    path.write_bytes(header + b"".join(parts) + EOC)
    for source in path, path.read_bytes():
        for options in {}, {"region": (40, 40, 4, 4)}, {"reduce": 1}:
            with pytest.raises(subband.InvalidDataError, match="tile 4 is overwritten with zeros"):
                subband.decode(source, backend=backend, **options)
        np.testing.assert_array_equal(subband.decode(source, region=(0, 0, 90, 32), backend=backend), IMAGE[:32])
        assert_only_tiles_are_lost(source, [4], backend)


def test_zero_filled_end_of_file_is_an_error():
    stream = encode_classic(IMAGE)
    sizes = range(stream.index(b"\xff\x93") + 2, len(stream) - 32, 97)
    items = [stream[:size].ljust(len(stream), b"\0") for size in sizes]
    assert len(subband.Decoder(backend="cpu").decode_batch(items).errors) == len(items) > 20


@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
@pytest.mark.parametrize("image", [IMAGE, np.full_like(IMAGE, 77)], ids=["detailed", "empty last packets"])
def test_padding_after_the_last_packet_decodes(backend, image, fill):
    header, (part,) = split_tile_parts(encode_ht(image))
    padded = overwrite_bytes(part, 6, struct.pack(">I", len(part) + 5000)) + fill * 5000
    with pytest.warns(subband.DecodeWarning, match="bytes after its last packet"):
        np.testing.assert_array_equal(subband.decode(header + padded + EOC, backend=backend), image)


def make_cdef_box(*rows):
    return make_box(b"cdef", struct.pack(">H", len(rows)) + b"".join(struct.pack(">HHH", *row) for row in rows))


def test_palette_is_applied_as_in_openjpeg(backend):
    table = make_image(1, 256, 3, np.uint16, bits=12)[0]
    palette = make_box(b"pclr", struct.pack(">HB3B", 256, 3, 11, 11, 11) + table.astype(">u2").tobytes())
    mapping = make_box(b"cmap", b"".join(struct.pack(">HBB", 0, 1, column) for column in range(3)))
    indices = make_image(channels=1)
    file = make_jp2(indices, SRGB, palette + mapping)
    np.testing.assert_array_equal(subband.decode(file, backend=backend), table[indices])
    np.testing.assert_array_equal(imagecodecs.jpeg2k_decode(file), table[indices])
    np.testing.assert_array_equal(subband.decode_planes(file, backend=backend)[0], indices)


@pytest.mark.parametrize("mapping_type", [0, 1])
def test_cmap_with_repeated_channel_is_repaired(mapping_type):
    table, indices = make_image(1, 256)[0], make_image(channels=1)
    palette = make_box(b"pclr", struct.pack(">HB3B", 256, 3, 7, 7, 7) + table.tobytes())
    file = make_jp2(indices, SRGB, palette + make_box(b"cmap", struct.pack(">HBB", 0, mapping_type, 0) * 3))
    with pytest.warns(subband.DecodeWarning, match="mapping"):
        np.testing.assert_array_equal(subband.decode(file), table[indices])


def test_palette_entries_wider_than_declared_are_kept(backend):
    table, indices = make_image(1, 16)[0].copy(), make_image(channels=1) % 16
    table[:, 2] %= 16
    palette = make_box(b"pclr", struct.pack(">HB3B", 16, 3, 3, 3, 3) + table.tobytes())
    mapping = make_box(b"cmap", b"".join(struct.pack(">HBB", 0, 1, column) for column in range(3)))
    file = make_jp2(indices, SRGB, palette + mapping)
    with pytest.warns(subband.DecodeWarning, match="wider than their declared depth"):
        np.testing.assert_array_equal(subband.decode(file, backend=backend), table[indices], strict=True)
    assert [channel.bits for channel in subband.info(file).channel_info] == [8, 8, 8]


DENSITY = struct.pack(">4H2b", 72, 1, 72, 1, 0, 0)
# The channel definitions follow the resolution box and reverse the channels, so a parser that skips them is wrong.
BOXED_FILE = make_jp2(
    IMAGE[..., ::-1].copy(),
    SRGB,
    make_box(b"res ", make_box(b"resc", DENSITY) + make_box(b"resd", DENSITY))
    + make_cdef_box((0, 0, 3), (1, 0, 2), (2, 0, 1)),
    make_box(b"xml ", b"<before/>" * 9) + make_box(b"uuid", bytes(range(1, 60))),
) + make_box(b"xml ", b"<after/>")


def set_box_length(file, box_type, change):
    offset = file.index(box_type) - 4
    return file[:offset] + struct.pack(">I", change(*struct.unpack_from(">I", file, offset))) + file[offset + 4 :]


LENGTH_CHANGES = {
    "below the header size": lambda _: 3,
    "without the header": lambda length: length - 8,
    "one short": lambda length: length - 1,
    "one long": lambda length: length + 1,
    "three long": lambda length: length + 3,
    "past the file": lambda _: len(BOXED_FILE),
    "huge": lambda _: 0xFFFFFFF0,
}


@pytest.mark.parametrize(
    "box_type", [b"ftyp", b"jp2h", b"ihdr", b"colr", b"res ", b"resc", b"resd", b"xml ", b"uuid", b"jp2c"]
)
@pytest.mark.parametrize("change", LENGTH_CHANGES)
def test_wrong_box_length_is_corrected(backend, box_type, change, tmp_path):
    path = tmp_path / "irregular.jp2"
    path.write_bytes(set_box_length(BOXED_FILE, box_type, LENGTH_CHANGES[change]))
    for source in path, path.read_bytes():
        with pytest.warns(subband.DecodeWarning, match="wrong length"):
            np.testing.assert_array_equal(subband.decode(source, backend=backend), IMAGE)
    assert subband.info(path) == subband.info(BOXED_FILE)
    batch = subband.Encoder(backend).transcode_batch([path, BOXED_FILE], verify=True)
    assert not batch.errors and batch[0] == batch[1]


@pytest.mark.parametrize("box_type", [b"ftyp", b"ihdr", b"colr"])
@pytest.mark.parametrize("color", [SYCC, struct.pack(">I12x4s108x", 128, b"RGB ")], ids=["enumerated", "ICC"])
def test_wrong_box_length_keeps_the_color_space(box_type, color):
    """The file is large enough for misaligned bytes to form a box length that fits."""
    file = make_jp2(IMAGE, color) + make_box(b"free", bytes(1 << 17))
    expected = subband.decode(file)
    for difference in [*range(-12, 0), *range(1, 50)]:
        irregular = set_box_length(file, box_type, lambda length, difference=difference: length + difference)
        with pytest.warns(subband.DecodeWarning, match="wrong length"):
            np.testing.assert_array_equal(subband.decode(irregular), expected)
        assert subband.info(irregular) == subband.info(file)


def test_long_codestream_box_with_missing_packets_is_truncated(stream):
    header, parts = split_tile_parts(stream)
    start = make_jp2(IMAGE, SRGB).partition(b"jp2c")[0][:-4] + struct.pack(">I", 8 + len(stream)) + b"jp2c"
    with pytest.raises(subband.TruncatedError, match="codestream box"):
        subband.decode(start + header + b"".join(parts[:-1]) + EOC)


def test_embedded_thumbnail_does_not_replace_truncated_image():
    file = make_jp2(IMAGE, SRGB, boxes=make_box(b"uuid", bytes(16) + make_jp2(IMAGE[::-1].copy(), SRGB) + bytes(99)))
    with pytest.raises(subband.TruncatedError):
        subband.decode(file[: file.rindex(b"jp2c") - 50])


def test_wrong_length_of_channel_definitions_is_an_error():
    with pytest.raises(subband.InvalidDataError, match=r"`cdef` box .* does not fit"):
        subband.decode(set_box_length(BOXED_FILE, b"cdef", lambda length: length + 9))


def test_only_tiles_without_samples_may_be_omitted(backend):
    """With subsampling 2, the last column and row of a 16 x 16 grid have no sample, and they are tiles 1 to 3."""
    plane = make_image(8, 8, 1)
    header, (part,) = split_tile_parts(encode_classic(plane))

    def make_stream(tile_size):
        grid = struct.pack(">8IH3B", 16, 16, 0, 0, tile_size, tile_size, 0, 0, 1, 7, 2, 2)
        return header[:8] + grid + header[8 + len(grid) :] + part + EOC

    with pytest.warns(subband.DecodeWarning, match="omits 3 tiles"):
        np.testing.assert_array_equal(subband.decode_planes(make_stream(15), backend=backend)[0], plane)
    with pytest.warns(subband.DecodeWarning, match="omits 3 tiles"):
        image = subband.decode(make_stream(15), backend=backend)
    np.testing.assert_array_equal(image, plane.repeat(2, 0).repeat(2, 1))
    copy = subband.Encoder(backend).transcode_batch([make_stream(15)], verify=True)[0]
    np.testing.assert_array_equal(subband.decode_planes(copy)[0], plane)
    with pytest.raises(subband.TruncatedError, match="without tile 1"):
        subband.decode(make_stream(14), backend=backend)


def test_extended_sycc_is_converted_as_in_openjpeg():
    file = make_jp2(make_image(), ESYCC)
    assert (
        np.abs(subband.decode(file).astype(int) - np.stack(openjpeg_decode_planes(file, suffix=".jp2"), axis=-1)).max()
        <= 1
    )


def test_channels_are_ordered_before_ycbcr_is_converted(backend):
    image = make_image(channels=4)
    file = make_jp2(image, SYCC, make_cdef_box((0, 1, 0), (1, 0, 3), (2, 0, 2), (3, 0, 1)))
    np.testing.assert_array_equal(subband.decode(file, color="stored", backend=backend), image[..., ::-1])
    expected = np.stack(openjpeg_decode_planes(make_jp2(image[..., :0:-1].copy(), SYCC), suffix=".jp2"), axis=-1)
    rgba = subband.decode(file, backend=backend)
    # OpenJPEG truncates where subband rounds.
    assert np.abs(rgba[..., :3].astype(int) - expected).max() <= 1
    np.testing.assert_array_equal(rgba[..., 3], image[..., 0])


@pytest.mark.parametrize("style", [0, 4], ids=["plain", "terminated"])
def test_passes_below_the_last_bit_plane_are_ignored_as_in_openjpeg(backend, style):
    stream = bytearray(openjpeg_encode([make_image(channels=1)], 8, "-n", 2, "-r", "4,1", "-M", style))
    stream[stream.index(b"\xff\x5c") + 4] -= 0x20  # One guard bit fewer.
    with pytest.warns(subband.DecodeWarning, match="more coding passes"):
        image = subband.decode(stream, backend=backend)
    np.testing.assert_array_equal(image, openjpeg_decode_planes(stream)[0])


@pytest.mark.parametrize("coder", ["classic", "ht"])
def test_roi_background_keeps_only_subband_bit_planes(backend, coder):
    """Covers T.800 H.1 with an ROI shift that exceeds the subband's bit-plane count."""
    image = np.arange(256, dtype=np.uint8).reshape(16, 16)
    stream = bytearray(subband.encode(image, coder=coder, format="j2k", levels=0))
    quantization, shift = stream.index(b"\xff\x5c") + 4, 6
    stream[quantization + 1] -= shift << 3
    planes = (stream[quantization] >> 5) + (stream[quantization + 1] >> 3) - 1
    assert 0 < planes < shift
    stream[quantization + 2 : quantization + 2] = b"\xff\x5e\0\5\0\0" + bytes([shift])
    signed = image.astype(int) - 128
    magnitudes = np.where(abs(signed) >> shift, abs(signed) >> shift, abs(signed) % 2**planes)
    np.testing.assert_array_equal(subband.decode(stream, backend=backend), 128 + np.sign(signed) * magnitudes)
