"""Times the rejection of small files whose headers exceed each resource limit."""

import resource
import struct
import sys
import time

import subband


def make_segment(code: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, code, len(content) + 2) + content


def make_codestream(
    side: int, tile: int, components: int = 1, levels: int = 5, layers: int = 1, precinct_log2: int = 15
) -> bytes:
    """Returns headers and one empty tile-part. `precinct_log2` also bounds the code-block size."""
    siz = struct.pack(">H8IH", 0, side, side, 0, 0, tile, tile, 0, 0, components) + b"\7\1\1" * components
    cod = struct.pack(">BBHB5B", 1, 0, layers, 0, levels, 4, 4, 0, 1) + bytes([precinct_log2 * 0x11]) * (levels + 1)
    header = make_segment(0x51, siz) + make_segment(0x52, cod) + make_segment(0x5C, b"\x40" * (3 * levels + 2))
    return b"\xff\x4f" + header + make_segment(0x90, struct.pack(">HIBB", 0, 14, 0, 1)) + b"\xff\x93\xff\xd9"


def make_nested_boxes(depth: int) -> bytes:
    boxes = b"".join(struct.pack(">I4s", 8 * remaining, b"asoc") for remaining in range(depth, 0, -1))
    return b"\0\0\0\x0cjP  \r\n\x87\n" + boxes


FILES = {
    "samples": make_codestream(2**31, 2**31),
    "output_bytes": make_codestream(100_000, 100_000),
    "tiles": make_codestream(256, 1),
    "packets": make_codestream(1024, 1024, layers=65535, precinct_log2=2),
    "blocks": make_codestream(50_000, 50_000, precinct_log2=3),
    "resolutions": make_codestream(16, 1, components=16384, levels=32),
    "box_depth": make_nested_boxes(100_000),
}


def time_rejection(limit: str) -> float:
    start = time.perf_counter()
    try:
        subband.decode(FILES[limit])
    except subband.LimitExceededError as error:
        if f"`{limit}`" in str(error):
            return time.perf_counter() - start
        raise
    sys.exit(f"the file that exceeds `{limit}` was not rejected")


def main() -> None:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print("| Limit | First call, ms | Median of 21, ms |\n| --- | --- | --- |")
    for limit in FILES:
        times = [time_rejection(limit) * 1e3 for _ in range(21)]
        print(f"| {limit} | {times[0]:.2f} | {sorted(times)[10]:.2f} |")
    print(f"\nPeak memory grew by {(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024:.1f} MiB.")


if __name__ == "__main__":
    main()
