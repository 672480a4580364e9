"""Runs mixed batches of all formats for minutes, and fails if memory usage grows after the first minute.

The inputs are files or directories. Images that Pillow reads are cropped to tiles and encoded as HTJ2K, classic JPEG
2000 and JPEG. JPEG 2000 and JPEG XR files are used both intact and truncated. Device memory is measured for the entire
GPU.
"""

import argparse
import contextlib
import ctypes
import io
import random
import sys
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import subband

MIB = 2**20
# The fraction by which each kind of memory may grow. Resident memory includes free pages that malloc may retain.
GROWTH_TOLERANCE = {"heap": 0.02, "resident": 0.25, "pinned": 0, "device": 0}
MAX_SAMPLES = 2**21


class Workload:
    """A fixed sequence of batches, whose results must be identical in every round."""

    def __init__(self, paths: list[Path], backend: Any, max_batch_size: int) -> None:
        self.tiles: list[Any] = []
        self.sources: dict[str, list[Any]] = {"ht": [], "classic": [], "jpeg": [], "jxr": []}
        for path in paths:
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                self.add(file)
        if not self.tiles or not all(self.sources.values()):
            sys.exit("the inputs must include an image of at least 256 x 256 pixels, and a JPEG XR file")
        self.max_batch_size = max_batch_size
        self.decoders = [subband.Decoder(device, backend) for device in dict.fromkeys(["cpu", backend])]
        self.encoder = subband.Encoder(backend)

    def add(self, file: Path) -> None:
        try:
            info = subband.info(file)
        except subband.Error:
            with contextlib.suppress(OSError), Image.open(file) as image:
                self.add_tiles(np.asarray(image.convert("RGB")))
            return
        if info.width * info.height * info.channels <= MAX_SAMPLES:
            data = file.read_bytes()
            truncated = data[: len(data) * 3 // 4]
            self.sources.get(info.coder, self.sources["ht"]).extend(
                [file, data, truncated, subband.Item(truncated, partial=True)]
            )

    def add_tiles(self, image: Any) -> None:
        for side in (64, 256):
            if min(image.shape[:2]) < side:
                return
            tile = image[-side:, -side:].copy()
            self.tiles.append(tile)
            jpeg = io.BytesIO()
            Image.fromarray(tile).save(jpeg, "JPEG")
            self.sources["jpeg"] += [jpeg.getvalue(), subband.Item(jpeg.getvalue(), reduce=1)]
            for coder in ("ht", "classic"):
                for quality in (None, 80):
                    data = bytearray(subband.encode(tile, coder=coder, quality=quality, backend="cpu"))
                    self.sources[coder] += [data, subband.Item(bytes(data), region=(8, 8, 40, 40))]

    def run_round(self) -> tuple[int, int]:
        """Returns the item count, and a checksum of the errors and of all results in host memory."""
        generator = random.Random(1)
        count = checksum = 0
        for size in (self.max_batch_size, 1, self.max_batch_size // 4 + 1, 7):
            items = [generator.choice(generator.choice(list(self.sources.values()))) for _ in range(size)]
            for decoder in self.decoders:
                prepared = decoder.prepare(items)
                # This batch is discarded, possibly before it allocates. Submitting it first keeps the round's peak
                # memory constant.
                decoder.submit(items)
                in_flight = [decoder.submit(prepared if index % 2 else items) for index in range(8)]
                for batch in [*(pending.result() for pending in in_flight), decoder.decode_batch(items, "nchw")]:
                    if batch.group_errors:
                        sys.exit(batch.group_errors[0].message)
                    checksum = zlib.crc32(repr(batch.errors).encode(), checksum)
                    count += size
                for group in batch.groups:
                    if isinstance(group.tensor, np.ndarray):
                        checksum = zlib.crc32(group.tensor.data, checksum)
            tiles = generator.choices(self.tiles, k=size)
            for files in (
                self.encoder.encode_batch(tiles),
                self.encoder.encode_batch(tiles, coder="classic", quality=80),
                self.encoder.transcode_batch(items),
            ):
                for file in files:
                    checksum = zlib.crc32(file or b"failed", checksum)
                count += size
        with subband.open(subband.encode(self.tiles[-1], tile=32, backend="cpu")) as image:
            checksum = zlib.crc32(image.read_regions([(x, x, 40, 40) for x in range(16)]).tensor.data, checksum)
        return count, checksum


def measure_cuda_memory() -> tuple[int, int]:
    """Returns the bytes of pinned and of device memory in use, according to the CUDA driver."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, free, total, kind = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint()
    if (
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or driver.cuCtxSetCurrent(context)
        or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    ):
        sys.exit("the CUDA driver failed to report free memory (cuMemGetInfo)")
    step, memory_type, on_host = MIB // 4, 2, 1
    pinned = 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        address_range, permissions = line.split()[:2]
        begin, end = (int(address, 16) for address in address_range.split("-"))
        for address in range(begin, end if permissions.startswith("rw") else begin, step):
            status = driver.cuPointerGetAttribute(ctypes.byref(kind), memory_type, ctypes.c_uint64(address))
            pinned += min(step, end - address) if not status and kind.value == on_host else 0
    return pinned, total.value - free.value


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def measure_heap() -> int:
    """Returns the allocated heap bytes: `hblkhd` plus `uordblks` of glibc's `mallinfo2`."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    counts = mallinfo().counts
    return int(counts[4] + counts[7])


def measure_memory() -> dict[str, int]:
    status = Path("/proc/self/status").read_text()
    memory = {"heap": measure_heap(), "resident": 1024 * int(status.split("VmRSS:")[1].split()[0])}
    if "libcuda.so" in Path("/proc/self/maps").read_text():
        memory["pinned"], memory["device"] = measure_cuda_memory()
    return memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, nargs="+")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--minutes", type=int, default=5)
    parser.add_argument("--minute", type=float, default=60, help="seconds per measurement interval, for short runs")
    parser.add_argument("--batch", type=int, default=256, help="the maximum batch size")
    options = parser.parse_args()

    workload = Workload(options.inputs, options.backend, options.batch)
    start = time.monotonic()
    first = workload.run_round()
    items = first[0]
    history = []
    for minute in range(1, options.minutes + 1):
        while time.monotonic() < start + minute * options.minute:
            if workload.run_round() != first:
                sys.exit(f"in minute {minute}, a round's checksum differed from the first round's")
            items += first[0]
        history.append(measure_memory())
        sizes = ", ".join(f"{name} {size / MIB:.1f} MiB" for name, size in history[-1].items())
        print(
            f"minute {minute}: {items} items, {sizes}, {subband.cuda_allocation_count()} CUDA allocations", flush=True
        )
    grown = [name for name, size in history[-1].items() if size > history[0][name] * (1 + GROWTH_TOLERANCE[name])]
    if grown:
        sys.exit(f"{' and '.join(grown)} memory grew after the first minute")


if __name__ == "__main__":
    main()
