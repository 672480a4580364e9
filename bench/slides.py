"""Times slide patches against OpenSlide, fastslide and cuCIM and a CT series against pydicom, and compares results.

Requires the test dependencies, because the tests' writers generate the files. Rows for one core use CPU time.
"""

import argparse
import contextlib
import functools
import importlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from slide_files import SLIDE_MPP, TILE_SIZES, load_images, make_random_crop, write_slide, writers
from slide_peers import PATCH_SIZE, Array, Job, find_peers, read_with_cucim_on_gpu, read_with_openslide

import subband

Corners = list[list[int]]
Reader = Callable[[Corners], Any]

PATCH_MPP = 0.5
BATCH_SIZE = 256
GPU_HOST_CORE_COUNT = 4
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def make_series(directory: Path, volume: Any) -> list[Path]:
    """Writes lossless classic JPEG 2000 slices with 200 private elements in each header, as scanners do."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        streams = iter(list(pool.map(writers.encode_classic, volume)))
    private = [pydicom.DataElement(0x00191000 + index, "LO", f"value {index}") for index in range(200)]
    paths: list[Path] = writers.write_series(directory, volume, encode=lambda _: next(streams), elements=private)
    return paths


def measure_seconds(work: Callable[[], object], repeats: int) -> tuple[float, str]:
    """Returns the median seconds, and the range relative to the median as text."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    median = statistics.median(times)
    return median, f"{min(times) / median - 1:+.0%} to {max(times) / median - 1:+.0%}"


def to_host(tensor: Any) -> Any:
    return tensor if isinstance(tensor, np.ndarray) else importlib.import_module("cupy").asarray(tensor).get()


@contextlib.contextmanager
def pin_to_cores(count: int) -> Iterator[None]:
    """Restricts all threads of this process, including those that already exist."""
    cores = sorted(os.sched_getaffinity(0))

    def set_affinity(allowed_cores: list[int]) -> None:
        for thread_id in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread_id), allowed_cores)

    set_affinity(cores[:count])
    try:
        yield
    finally:
        set_affinity(cores)


class PatchBenchmark:
    """The rows of one job."""

    def __init__(self, job: Job, repeats: int) -> None:
        self.job, self.repeats, self.random = job, repeats, np.random.default_rng(0)
        self.slide_size = subband.info(job.path).width
        self.mpp = None if job.region_size == PATCH_SIZE else PATCH_MPP
        self.best_peer_rate = 0.0

    def draw_corners(self, count: int) -> Corners:
        """Returns random corners or, for a sequential job, a block of the patch grid in row-major order."""
        size = self.job.region_size
        if not self.job.is_sequential:
            corners: Corners = self.random.integers(0, self.slide_size - size, (count, 2)).tolist()
            return corners
        columns = min(self.slide_size // size, 32)
        x, y = self.random.integers(0, self.slide_size - size * np.array([columns, -(-count // columns)]) + 1).tolist()
        return [[x + size * (index % columns), y + size * (index // columns)] for index in range(count)]

    def make_reader(self, threads: int, device: str = "cpu", **options: Any) -> Reader:
        slide = subband.open(self.job.path, backend="cuda" if device == "cuda" else "cpu", threads=threads)
        if self.job.is_sequential:
            return lambda corners: np.stack([slide.read((x, y, PATCH_SIZE, PATCH_SIZE)) for x, y in corners])
        options |= {"device": device, "srgb": self.job.icc is not None}
        return lambda corners: slide.read_patches(corners, PATCH_SIZE, self.mpp, **options).tensor

    def measure_difference(self, read: Reader) -> int:
        """Returns the largest difference from OpenSlide and Pillow."""
        corners = self.draw_corners(8)
        return int(np.abs(to_host(read(corners)).astype(int) - read_with_openslide(self.job, corners)).max())

    def check_reader(self, read: Reader) -> None:
        # The 9/7 wavelet is computed in floating point, so codecs differ in the last bit.
        tolerance = 2 if self.job.icc else int(self.job.path.stem == "classic")
        assert self.measure_difference(read) <= tolerance

    def compare_readers(self, readers: dict[str, Reader], count: int, clock: Callable[[], float]) -> None:
        """Alternates between the readers. The ratio is to the fastest peer of this or the preceding comparison."""
        rates: dict[str, list[float]] = {name: [] for name in readers}
        for _ in range(self.repeats + 1):
            corners = self.draw_corners(count)
            for name, read in readers.items():
                start = clock()
                read(corners)
                rates[name].append(count / (clock() - start))
        medians = {name: statistics.median(values[1:]) for name, values in rates.items()}
        peer_rates = [rate for name, rate in medians.items() if not name.startswith("subband")]
        self.best_peer_rate = max(peer_rates, default=self.best_peer_rate)
        for name, rate in medians.items():
            spread = f"{min(rates[name][1:]) / rate - 1:+.0%} to {max(rates[name][1:]) / rate - 1:+.0%}"
            ratio = f", {rate / self.best_peer_rate:.1f} times the fastest peer" if name.startswith("subband") else ""
            print(f"  {name:64} {rate:8.0f} patches/s ({spread}){ratio}", flush=True)

    def run_on_one_core(self, peers: dict[str, Callable[[Job, Corners], Array]], count: int) -> None:
        with pin_to_cores(1):
            readers: dict[str, Reader] = {}
            for name, read_patches in peers.items():
                read: Reader = functools.partial(read_patches, self.job)
                readers[f"{name}, 1 core (differs from OpenSlide by {self.measure_difference(read)})"] = read
            self.check_reader(read := self.make_reader(1))
            self.compare_readers(readers | {"subband, 1 core": read}, count, time.process_time)

    def run_on_all_cores(self, peers: dict[str, Callable[[Job, Corners], Array]], count: int) -> None:
        cores = len(os.sched_getaffinity(0))
        with multiprocessing.get_context("forkserver").Pool(cores) as pool:

            def read_in_processes(read: Callable[[Job, Corners], Array], corners: Corners) -> None:
                chunks = [corners[first : first + 4] for first in range(0, len(corners), 4)]
                pool.starmap(count_patches, [(read, self.job, chunk) for chunk in chunks], 1)

            readers: dict[str, Reader] = {
                f"{name}, {cores} processes": functools.partial(read_in_processes, read) for name, read in peers.items()
            }
            readers[f"subband, {cores} threads"] = self.make_reader(cores)
            self.compare_readers(readers, count * cores, time.perf_counter)

    def run_on_gpu(self, has_cucim: bool) -> None:
        cores = len(os.sched_getaffinity(0))
        if has_cucim and self.mpp is None:
            read: Reader = functools.partial(read_with_cucim_on_gpu, self.job, worker_count=cores)
            name = f"cuCIM, GPU, {cores} cores (differs from OpenSlide by {self.measure_difference(read)})"
            cpu_peer_rate = self.best_peer_rate
            self.compare_readers({name: read}, BATCH_SIZE, time.perf_counter)
            self.best_peer_rate = max(self.best_peer_rate, cpu_peer_rate)
        options = {"dtype": "bfloat16", "mean": MEAN, "std": STD} if self.job.icc else {}
        for core_count in sorted({min(GPU_HOST_CORE_COUNT, cores), cores}):
            with pin_to_cores(core_count):
                self.check_reader(self.make_reader(core_count, "cuda"))
                read_batch = self.make_reader(core_count, "cuda", **options)
                for batch_size, in_flight in ((BATCH_SIZE, 1), (BATCH_SIZE, 4), (4 * BATCH_SIZE, 4)):
                    with ThreadPoolExecutor(in_flight) as pool:
                        name = f"subband, CUDA, {core_count} cores, batches of {batch_size}, {in_flight} at a time"
                        read = functools.partial(read_batches, pool, read_batch, batch_size)
                        self.compare_readers({name: read}, 4 * in_flight * batch_size, time.perf_counter)


def count_patches(read: Callable[[Job, Corners], Array], job: Job, corners: Corners) -> int:
    """Runs in a worker process, and spares a peer the cost of sending the patches back."""
    return len(read(job, corners))


def read_batches(pool: ThreadPoolExecutor, read: Reader, batch_size: int, corners: Corners) -> int:
    first_indices = range(0, len(corners), batch_size)
    return sum(pool.map(lambda first: len(read(corners[first : first + batch_size])), first_indices))


def benchmark_slide(path: Path, icc: bytes, arguments: argparse.Namespace) -> None:
    region_size = round(PATCH_SIZE * PATCH_MPP / SLIDE_MPP)
    jobs = {
        "aperio": {"at 0.5 µm": Job(path, region_size), "at 0.5 µm, to sRGB": Job(path, region_size, icc)},
        "jpeg": {"unscaled": Job(path)},
        "classic": {"unscaled": Job(path), "adjacent, one at a time": Job(path, is_sequential=True)},
    }
    peers = find_peers()
    for name, job in jobs[path.stem].items():
        print(f"{PATCH_SIZE} x {PATCH_SIZE} patches, {name}")
        benchmark = PatchBenchmark(job, arguments.repeats)
        benchmark.run_on_one_core(peers, arguments.patches)
        if job.is_sequential or arguments.one_core:
            continue
        benchmark.run_on_all_cores(peers, arguments.patches)
        if not subband.cuda_unavailable_reason():
            benchmark.run_on_gpu(any(peer.startswith("cuCIM") for peer in peers))


def benchmark_series(paths: list[Path], volume: Any, repeats: int) -> None:
    def read_with_pydicom(plugin: str, slice_paths: list[Path]) -> Any:
        files = sorted(map(pydicom.dcmread, slice_paths), key=lambda file: float(file.ImagePositionPatient[2]))
        return np.stack([pydicom.pixels.pixel_array(file, decoding_plugin=plugin) for file in files])

    plugins = pydicom.pixels.get_decoder(pydicom.uid.JPEG2000Lossless).available_plugins
    trials = {
        name: measure_seconds(functools.partial(read_with_pydicom, name, paths[:4]), 3)[0]
        for name in plugins
        if name != "subband"
    }
    plugin = min(trials, key=trials.__getitem__)
    results: list[Any] = []
    baseline_seconds, _ = measure_seconds(lambda: results.append(read_with_pydicom(plugin, paths)), 1)
    assert np.array_equal(results.pop(), volume)
    print(
        f"{f'pydicom {pydicom.__version__} with {plugin}, 1 thread':48} {1000 * baseline_seconds:8.0f} ms", flush=True
    )

    core_count = len(os.sched_getaffinity(0))
    runs = [("cpu", cores) for cores in sorted({1, core_count})] + [("cuda", core_count)] * (
        not subband.cuda_unavailable_reason()
    )
    for device, threads in runs:
        backend: Any = device
        read = functools.partial(subband.read_series, sorted(paths), device, backend=backend, threads=threads)
        first, _ = measure_seconds(lambda read=read: results.append(read().volume), 1)  # type: ignore[misc]
        assert np.array_equal(to_host(results.pop()), volume)
        median, spread = measure_seconds(read, repeats if threads > 1 else 1)
        name, speedup = f"subband, {device}, {threads} threads", baseline_seconds / median
        print(f"{name:48} {1000 * median:8.0f} ms ({spread}), {speedup:.1f} times pydicom; first {first:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="a directory with he_* and ct_* images")
    parser.add_argument("--codings", nargs="*", choices=list(TILE_SIZES), default=list(TILE_SIZES))
    parser.add_argument("--tiles", type=int, default=128, help="tiles per side of each slide; 0 skips the slides")
    parser.add_argument("--patches", type=int, default=BATCH_SIZE, help="patches per core in each CPU measurement")
    parser.add_argument("--one-core", action="store_true", help="skip the slide rows for all cores and for the GPU")
    parser.add_argument("--slices", type=int, default=512, help="the slice count; 0 skips the series")
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory, icc, tiles = Path(name), bytes(imagecodecs.cms_profile("adobergb")), arguments.tiles
        for coding in arguments.codings if tiles else ():
            path = directory / f"{coding}.svs"
            write_slide(path, load_images(arguments.pictures, "he_*"), tiles, coding, icc)
            bits = 8 * path.stat().st_size / (tiles * TILE_SIZES[coding]) ** 2
            print(f"\n{coding}: {tiles} x {tiles} different tiles, {bits:.2f} bits per pixel")
            benchmark_slide(path, icc, arguments)
        if arguments.slices:
            images = load_images(arguments.pictures, "ct_*")
            volume = np.stack([make_random_crop(images, 512, seed) for seed in range(arguments.slices)])
            paths = make_series(directory, volume)
            bits = 8 * sum(path.stat().st_size for path in paths) / volume.size
            print(f"{len(paths)} different CT slices of 512 x 512, {bits:.2f} bits per sample")
            benchmark_series(paths, volume, arguments.repeats)


if __name__ == "__main__":
    main()
