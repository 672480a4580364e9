"""Tests that the CLI decodes or rejects small files that declare large workloads, within memory and CPU limits."""

import os
import resource
import struct

import numpy as np
import pytest

from jpegs import encode_jpeg, make_segment


def make_tile_part(tile=0, data=b"", part_index=0, count=1):
    return make_segment(0x90, struct.pack(">HIBB", tile, 14 + len(data), part_index, count)) + b"\xff\x93" + data


def make_codestream(
    side, parts, tile=None, steps=(1,), levels=5, layers=1, precinct_log2=15, block=6, origin=0, extra_segments=b""
):
    """Returns an 8-bit codestream. `precinct_log2` and `block` are the log2 sizes of precincts and code-blocks."""
    end = origin + side
    size = struct.pack(">H8IH", 0, end, end, origin, origin, tile or end, tile or end, 0, 0, len(steps))
    size += b"".join(bytes([7, step, step]) for step in steps)
    coding = struct.pack(">BBHB5B", 1, 0, layers, 0, levels, block - 2, block - 2, 0, 1)
    header = make_segment(0x51, size) + make_segment(0x52, coding + bytes([precinct_log2 * 0x11]) * (levels + 1))
    return (
        b"\xff\x4f"
        + header
        + make_segment(0x5C, b"\x40" * (3 * levels + 2))
        + extra_segments
        + b"".join(parts)
        + b"\xff\xd9"
    )


def make_poc_segment(count):
    """Returns a POC marker segment with `count` progressions that each add one layer."""
    return make_segment(0x5F, b"".join(struct.pack(">BBHBBB", 0, 0, layer + 1, 33, 0, 4) for layer in range(count)))


def make_jp2(boxes):
    return b"\0\0\0\x0cjP  \r\n\x87\n" + boxes + b"\0\0\0\0jp2c" + make_codestream(8, [make_tile_part()])


def make_jxr(side, tiles, packet):
    """Returns a gray, DC-only codestream of `tiles` x `tiles` tiles, whose index entries all point to `packet`."""
    header = (
        b"WMPHOTO\0\x11\x84\x40\x01"
        + struct.pack(">II", side - 1, side - 1)
        + ((tiles - 1) * 0x1001).to_bytes(3, "big")
    )
    header += struct.pack(">H", side // 16 // tiles) * (2 * tiles - 2)
    return header + b"\x03\x80\0" + b"\0\1" + b"\0\0" * min(tiles**2, 65535) + b"\xff\0\0\1\0" + packet


def make_jpeg_with_scans(side, count):
    """Returns a blank progressive JPEG with `count` extra scans of a few bytes that each cover all blocks."""
    stream = encode_jpeg(np.full((side, side), 128, np.uint8), progressive=True)
    # With this table, 15 zero bits encode an EOB run of 16,384 blocks.
    table, runs = make_segment(0xC4, [0x10, 1, *[0] * 15, 0xE0]), bytes(15 * (side // 8) ** 2 // 16384 // 8)
    pair = b"".join(make_segment(0xDA, [1, 1, 0, 1, 63, bits]) + runs for bits in (0x01, 0x10))
    return stream[:-2] + table + pair * (count // 2) + stream[-2:]


def set_jpeg_size(stream, side):
    offset = stream.index(b"\xff\xc2") + 5
    return stream[:offset] + struct.pack(">HH", side, side) + stream[offset + 4 :]


WINDOW = ["--region", "99990,99990,8,8"]
# Each case has a file factory, CLI options, and either the shape of its blank image or a substring of the error.
CASES = {
    "layers over tiny precincts": (
        lambda: make_codestream(64, [make_tile_part(0, bytes(200_000))], None, [1], 0, 65535, 0),
        [],
        (64, 64),
    ),
    "layers over many precincts": (
        lambda: make_codestream(1024, [make_tile_part()], layers=65535, precinct_log2=2),
        [],
        "`packets`",
    ),
    "layers over many blocks": (
        lambda: make_codestream(4096, [make_tile_part(0, b"\x80" * 65535)], None, [1], 0, 65535, 15, 2),
        [],
        (4096, 4096),
    ),
    "progression changes": (
        lambda: make_codestream(
            64, [make_tile_part(0, bytes(54_000))], layers=9000, extra_segments=make_poc_segment(9000)
        ),
        [],
        (64, 64),
    ),
    "progression changes over many components": (
        lambda: make_codestream(1, [make_tile_part()], steps=[1] * 256, extra_segments=make_poc_segment(9000)),
        [],
        "`resolutions`",
    ),
    "progression changes over many tiles": (
        lambda: make_codestream(64, map(make_tile_part, range(4096)), 1, extra_segments=make_poc_segment(9000)),
        [],
        "`resolutions`",
    ),
    "tile-parts": (
        lambda: make_codestream(8, [make_tile_part(0, b"", part_index % 256, 0) for part_index in range(50_000)]),
        [],
        (8, 8),
    ),
    "chroma across tiles": (
        lambda: make_codestream(1500, map(make_tile_part, range(10_000)), 15, [1, 2, 2], 2),
        [],
        (1500, 1500, 3),
    ),
    "components and levels": (
        lambda: make_codestream(1, [make_tile_part()], steps=[1] * 16384, levels=8),
        [],
        (1, 1, 16384),
    ),
    "a huge image": (lambda: make_codestream(100_000, [make_tile_part()]), [], "`output_bytes`"),
    "a region of a huge image": (
        lambda: make_codestream(100_000, [make_tile_part()], layers=100, precinct_log2=7, levels=4, block=2),
        WINDOW,
        (8, 8),
    ),
    "an overview of a huge image": (
        lambda: make_codestream(2**20, [make_tile_part()], levels=32, block=2),
        ["--reduce", 15],
        (32, 32),
    ),
    "deep boxes": (
        lambda: make_jp2(b"".join(struct.pack(">I4s", 8 * remaining, b"asoc") for remaining in range(99_999, 0, -1))),
        [],
        "`box_depth`",
    ),
    "many boxes": (lambda: make_jp2(b"\0\0\0\x08xml " * 100_000), [], (8, 8)),
    "JPEG scans": (lambda: make_jpeg_with_scans(4096, 490), [], "too many scans"),
    "a few JPEG scans": (lambda: make_jpeg_with_scans(4096, 10), ["--reduce", 3], (512, 512)),
    "a huge JPEG": (lambda: set_jpeg_size(make_jpeg_with_scans(8, 0), 65500), ["--reduce", 3], "its size needs"),
    "JPEG XR tiles that share bytes": (
        lambda: make_jxr(255 * 4096, 255, bytes(9000)),
        ["--reduce", 4, "--limit", f"samples={2**41}"],
        "tiles that share packets",
    ),
    "a few JPEG XR tiles that share bytes": (lambda: make_jxr(1024, 4, bytes(300)), [], (1024, 1024)),
    "JPEG XR tiles": (lambda: make_jxr(65536, 4096, b""), [], "`tiles`"),
    "a huge JPEG XR image": (lambda: make_jxr(2**19, 1, bytes(999)), WINDOW, "macroblocks need at least"),
    "a region of a huge JPEG XR image": (lambda: make_jxr(2**19, 1, bytes(999)), [*WINDOW, "--partial"], (8, 8)),
    "the last corner of a huge JPEG XR image": (
        lambda: make_jxr(2**19, 1, bytes(999)),
        ["--region", "524280,524280,8,8", "--partial"],
        (8, 8),
    ),
    "a region of a very wide JPEG XR image": (
        lambda: make_jxr(16, 1, bytes(99)).replace(struct.pack(">II", 15, 15), struct.pack(">II", 2**30 - 1, 15)),
        ["--region", "0,0,8,8", "--partial"],
        "macroblocks need at least",
    ),
}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (512 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)
    # Thread stacks count toward RLIMIT_DATA, so limit the thread pool to two cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


@pytest.mark.parametrize("name", CASES)
def test_rejects_work_disproportionate_to_file_size(run_cli, tmp_path, name):
    make_file, options, expected = CASES[name]
    (tmp_path / "in").write_bytes(make_file())
    arguments = ["decode", "in", "-o", "out.npy", "--backend", "cpu", "--threads", 1, *options]
    if isinstance(expected, str):
        assert expected in run_cli(*arguments, status=1, preexec_fn=set_resource_limits).stderr
    else:
        run_cli(*arguments, preexec_fn=set_resource_limits)
        np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.full(expected, 128, np.uint8), strict=True)


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize(("width", "height"), [(1, 2_500_000), (4096, 150_000)], ids=["image", "region"])
def test_single_column_decodes_within_memory_limit(run_cli, tmp_path, threads, width, height):
    stream = bytearray(make_codestream(1, [make_tile_part()]))
    struct.pack_into(">6I", stream, 8, width, height, 0, 0, width, height)
    # The blocks are 1024 wide and 4 high.
    struct.pack_into("2B", stream, stream.index(b"\xff\x52") + 10, 8, 0)
    (tmp_path / "in").write_bytes(stream)
    options = ["--region", f"0,0,1,{height}", "--backend", "cpu", "--threads", threads]
    run_cli("decode", "in", "-o", "out.npy", *options, preexec_fn=set_resource_limits)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.full((height, 1), 128, np.uint8), strict=True)


def test_transcode_rejects_huge_image_in_small_file(run_cli, tmp_path):
    (tmp_path / "in").write_bytes(make_codestream(100_000, [make_tile_part()]))
    assert (
        "`output_bytes`"
        in run_cli("transcode", "in", "-o", "out.jph", "--threads", 1, status=1, preexec_fn=set_resource_limits).stderr
    )
