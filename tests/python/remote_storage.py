"""Helpers for the tests of URLs. Each server runs in the test's process, on the loopback interface."""

import contextlib
import multiprocessing
import struct

from subband._storage.clients import Client


@contextlib.contextmanager
def record_vectored_reads(monkeypatch):
    """Yield a list that gains the ranges of each call to fsspec. On one thread, each call is one round trip."""
    calls, cat_ranges = [], Client._cat_ranges

    def record_call(client, url, ranges, *arguments, **options):
        calls.append(ranges)
        return cat_ranges(client, url, ranges, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Client, "_cat_ranges", record_call)
        yield calls


def call_in_fork(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(False)
    process = context.Process(target=lambda: sender.send(function()))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        process.join()


def split_tile_parts(stream):
    """Return the main header of a codestream and its tile-parts."""
    offset = header_size = stream.index(b"\xff\x90\x00\x0a")
    parts = []
    while offset < len(stream) - 2:
        (length,) = struct.unpack_from(">I", stream, offset + 6)
        parts.append(stream[offset : offset + length])
        offset += length
    return stream[:header_size], parts


def join_tiles(streams, tile_size, columns, rows, has_tlm):
    """Return a codestream whose tile i is the only tile of `streams[i % len(streams)]`."""
    headers, tiles = zip(*map(split_tile_parts, streams), strict=True)
    grid = struct.pack(">6I", tile_size * columns, tile_size * rows, 0, 0, tile_size, tile_size)
    parts = [
        part[:4] + struct.pack(">H", index) + part[6:]
        for index in range(columns * rows)
        for part in tiles[index % len(tiles)]
    ]
    tlm = struct.pack(">HHBB", 0xFF55, 4 + 6 * len(parts), 0, 0x60) + b"".join(part[4:10] for part in parts)
    return b"".join([headers[0][:8], grid, headers[0][32:], tlm if has_tlm else b"", *parts, b"\xff\xd9"])
