"""Counts the round trips, requests and bytes of reads over loopback HTTP with latency, beside GDAL and tiffslide.

Requires opj_compress on PATH, and the dependency groups `test` and `peers`. The server runs in another process. Every
result is compared with a local read.
"""

import argparse
import contextlib
import importlib
import io
import itertools
import multiprocessing
import statistics
import struct
import sys
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
import tiffslide
from range_server import RangeServer, count_round_trips

import subband

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
containers, reference_codecs, remote_storage, samples = map(
    importlib.import_module, ("containers", "reference_codecs", "remote_storage", "samples")
)

BAND_SIZE, WINDOW_SIZE, SLIDE_SIZE, PATCH_SIZE = 11 * 1024, 256, 64 * 256, 224
# At this latency, the client's CPU time does not split concurrent requests into several round trips.
COUNTING_LATENCY_SECONDS = 0.15
# Without these, GDAL also probes for sidecar files.
GDAL_OPTIONS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO"}

Region = tuple[int, int, int, int]
Read = Callable[[], Any]


class Case(NamedTuple):
    job: str
    file_name: str
    readers: dict[str, Callable[[Any, int], Read]]
    """Each takes a URL and a seed, does what the job excludes, and returns the job. The first also takes bytes."""


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    round_trip_count: int
    request_count: int
    byte_count: int


def make_band(has_tlm: bool) -> bytes:
    """Return a JP2 file of about 81 MB with the tiles, precincts and PLT of a Sentinel-2 band."""
    options = ("-n", 5, "-c", ",".join(["[256,256]"] * 5), "-PLT")
    tiles = [samples.make_image(1024, 1024, 1, np.uint16, seed, bits=15) % 28 + 1000 * seed for seed in range(3)]
    streams = [reference_codecs.openjpeg_encode([tile], 15, *options) for tile in tiles]
    box = samples.make_box
    header = box(b"ihdr", struct.pack(">IIHBBBB", BAND_SIZE, BAND_SIZE, 1, 14, 7, 0, 0))
    boxes = box(b"jP  ", b"\r\n\x87\n") + box(b"ftyp", b"jp2 \0\0\0\0jp2 ")
    boxes += box(b"jp2h", header + box(b"colr", struct.pack(">BBBI", 1, 0, 0, 17)))
    return bytes(boxes + box(b"jp2c", remote_storage.join_tiles(streams, 1024, 11, 11, has_tlm)))


def make_slide(streams: list[bytes]) -> bytes:
    """Return an SVS with three levels of JPEG tiles."""
    tables, tiles = containers.split_tables(streams[0])[0], [containers.split_tables(stream)[1] for stream in streams]
    with containers.tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        for side in (SLIDE_SIZE, SLIDE_SIZE // 4, SLIDE_SIZE // 16):
            level_tiles = itertools.islice(itertools.cycle(tiles), (side // 256) ** 2)
            containers.write_aperio_level(writer, list(level_tiles), (side, side, 3), 256, 7, tables)
            if side == SLIDE_SIZE:
                writer.write(samples.make_image(256, 256), description="Aperio Image Library\nthumbnail", metadata=None)
    return buffer.getvalue()


def make_dicom_slide(streams: list[bytes]) -> bytes:
    """Return one level of 1,000 frames with a Basic Offset Table."""
    plane, frames = np.broadcast_to(np.uint8(0), (25 * 256, 40 * 256, 3)), itertools.cycle(streams)
    with tempfile.TemporaryDirectory() as directory:
        options = {"syntax": "1.2.840.10008.1.2.4.50", "PhotometricInterpretation": "RGB"}
        path = containers.write_dicom_slide(
            Path(directory, "slide"), [plane], 256, encode=lambda _: next(frames), **options
        )
        return bytes(path.read_bytes())


def make_files() -> dict[str, bytes]:
    tiles = [containers.encode_aperio_tile(samples.make_image(256, 256, seed=seed) // 4, 7) for seed in range(13)]
    files = {"tlm.jp2": make_band(True), "band.jp2": make_band(False)}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("band.jp2", files["tlm.jp2"])
    return files | {"band.zip": buffer.getvalue(), "slide.svs": make_slide(tiles), "slide.dcm": make_dicom_slide(tiles)}


def make_regions(seed: int, count: int, image_size: int, size: int) -> list[Region]:
    return [
        (x, y, size, size) for x, y in np.random.default_rng(seed).integers(image_size - size, size=(count, 2)).tolist()
    ]


def open_with_subband(source: Any, **options: Any) -> Callable[[list[Region]], Any]:
    is_zip = isinstance(source, str) and source.endswith(".zip")
    file = subband.open(f"zip://band.jp2::{source}" if is_zip else source, backend="cpu", **options)
    return lambda regions: np.squeeze(file.read_regions(regions).tensor)


def open_with_gdal(url: str) -> Callable[[list[Region]], Any]:
    dataset = rasterio.open(f"/vsizip//vsicurl/{url}/band.jp2" if url.endswith(".zip") else f"/vsicurl/{url}")
    return lambda regions: np.squeeze([dataset.read(1, window=rasterio.windows.Window(*region)) for region in regions])


def open_with_tiffslide(url: str) -> Callable[[list[Region]], Any]:
    """By default, fsspec would read 5 MB ahead for each tile."""
    slide = tiffslide.TiffSlide(url, storage_options={"block_size": 32 << 10})
    # These are parsed on first use, which is not thread-safe.
    _ = slide.properties, slide.zarr_group

    def read_patches(regions: list[Region]) -> Any:
        with ThreadPoolExecutor(len(regions)) as pool:
            return np.stack(list(pool.map(lambda r: slide.read_region(r[:2], 0, r[2:], as_array=True), regions)))

    return read_patches


def make_readers(
    openers: dict[str, Any], region_count: int, image_size: int, size: int, earlier_regions: list[Region] | None = None
) -> dict[str, Callable[[Any, int], Read]]:
    """With `earlier_regions`, the file is opened and has read those before the job starts."""

    def prepare_read(open_file: Any, source: Any, seed: int) -> Read:
        regions = make_regions(seed, region_count, image_size, size)
        if earlier_regions is None:
            return lambda: open_file(source)(regions)
        read_regions = open_file(source)
        read_regions(earlier_regions)
        return partial(read_regions, regions)

    return {name: partial(prepare_read, open_file) for name, open_file in openers.items()}


def read_overview_with_gdal(url: str) -> Any:
    with rasterio.open(f"/vsicurl/{url}", overview_level=3) as dataset:
        return dataset.read(1)


def make_cases(index: bytes) -> list[Case]:
    slide_openers = {"subband": open_with_subband, "tiffslide": open_with_tiffslide}
    band_openers = {"subband": open_with_subband, "GDAL": open_with_gdal}
    indexed_opener = {"subband, saved index": partial(open_with_subband, index=index)}
    make_patch_readers = partial(make_readers, slide_openers, image_size=SLIDE_SIZE, size=PATCH_SIZE)
    make_window_readers = partial(make_readers, region_count=1, image_size=BAND_SIZE, size=WINDOW_SIZE)
    last_corner = BAND_SIZE - 8, BAND_SIZE - 8, 8, 8
    second_window_readers = make_window_readers(band_openers, earlier_regions=[last_corner])
    open_band_readers = make_window_readers(band_openers, earlier_regions=[last_corner] * 2)
    overview_readers: dict[str, Callable[[Any, int], Read]] = {
        "subband": lambda source, _: lambda: subband.open(source, backend="cpu").read(level=4),
        "GDAL": lambda url, _: partial(read_overview_with_gdal, url),
    }
    return [
        Case("Open an SVS and read 32 patches", "slide.svs", make_patch_readers(32)),
        Case("A later batch of 64 patches", "slide.svs", make_patch_readers(64, earlier_regions=[(0, 0, 8, 8)] * 2)),
        Case(
            "Open a DICOM slide of 1,000 frames", "slide.dcm", {"subband": lambda s, _: lambda: subband.open(s).shape}
        ),
        Case("1/16 overview of 121 tiles with TLM", "tlm.jp2", overview_readers),
        Case("The second window of an open band with TLM", "tlm.jp2", second_window_readers),
        Case("A later window of an open band with TLM", "tlm.jp2", open_band_readers),
        Case("A window of an open band without TLM", "band.jp2", open_band_readers),
        Case("A first window without TLM", "band.jp2", make_window_readers(band_openers | indexed_opener)),
        Case("A chip from a stored zip member with TLM", "band.zip", make_window_readers(band_openers)),
    ]


def run_server(files: dict[str, bytes], connection: Connection) -> None:
    """Answer each (alias, file name, latency) with the exchanges since the previous one."""
    with RangeServer(files) as server, contextlib.suppress(EOFError):
        connection.send(server.url)
        while command := connection.recv():
            alias, name, server.latency_seconds = command
            server.files[alias] = files[name]
            connection.send(server.exchanges)
            server.exchanges = []


@contextlib.contextmanager
def start_server(files: dict[str, bytes]) -> Iterator[Connection]:
    connection, server_connection = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=run_server, args=(files, server_connection))
    process.start()
    try:
        yield connection
    finally:
        connection.send(None)
        process.join()


class Runner:
    def __init__(self, files: dict[str, bytes], connection: Connection) -> None:
        self._files, self._connection, self._url = files, connection, connection.recv()
        self._run_indices = itertools.count()

    def measure_run(self, case: Case, reader_name: str, seed: int, latency: float) -> Measurement:
        """Each run has a new URL, which defeats the readers' caches."""
        alias = f"{next(self._run_indices)}/{case.file_name}"

        def exchange_command(latency_seconds: float) -> Any:
            self._connection.send((alias, case.file_name, latency_seconds))
            return self._connection.recv()

        exchange_command(0)
        read = case.readers[reader_name](f"{self._url}/{alias}", seed)
        exchange_command(latency)
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        result = read()
        times = time.perf_counter() - start_time, time.process_time() - start_cpu_time
        exchanges = exchange_command(0)
        local_source = self._files["tlm.jp2" if case.file_name == "band.zip" else case.file_name]
        if not np.array_equal(result, case.readers["subband"](local_source, seed)()):
            raise ValueError(f"{case.job}: the result of {reader_name} differs from a local read")
        byte_count = sum(exchange.size for exchange in exchanges)
        return Measurement(*times, count_round_trips(exchanges), len(exchanges), byte_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=25, help="the milliseconds that each request waits")
    parser.add_argument("--runs", type=int, default=5, help="the number of runs, each with other regions")
    parser.add_argument("--only", default="", help="run the jobs whose names contain this text")
    options = parser.parse_args()
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    files = make_files()
    print(", ".join(f"{name}: {len(data) / 1e6:.0f} MB" for name, data in files.items()))
    print(f"GDAL {rasterio.__gdal_version__}, tiffslide {version('tiffslide')}; medians of {options.runs} runs\n")
    print("| Job | Reader | Round trips | Requests | MB | ms (range) | CPU ms |\n" + "| --- " * 7 + "|")
    with start_server(files) as connection, rasterio.Env(**GDAL_OPTIONS):
        runner = Runner(files, connection)
        for case in make_cases(subband.open(files["band.jp2"]).build_index()):
            for name in case.readers if options.only in case.job else ():
                # This run also imports the reader's modules.
                round_trips = runner.measure_run(case, name, 0, COUNTING_LATENCY_SECONDS).round_trip_count
                runs = [runner.measure_run(case, name, seed, options.latency / 1e3) for seed in range(options.runs)]
                seconds, cpu_seconds, _, requests, sizes = zip(*runs, strict=True)
                print(
                    f"| {case.job} | {name} | {round_trips} | {statistics.median(requests)} | "
                    f"{statistics.median(sizes) / 1e6:.2f} | {statistics.median(seconds) * 1e3:.0f} "
                    f"({min(seconds) * 1e3:.0f} to {max(seconds) * 1e3:.0f}) | "
                    f"{statistics.median(cpu_seconds) * 1e3:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
