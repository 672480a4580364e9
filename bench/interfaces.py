"""Times each feature through Python and the CLI, on workloads that `subband-bench --save` wrote.

The baselines are imagecodecs and, if installed, the CLIs of OpenJPH, OpenJPEG, jxrlib and libjpeg-turbo. `Overhead` is
the time in excess of the C API's, whose runs on the same workload are interleaved. For the CLI, the C API's time
includes reading the same inputs and writing the same outputs.
"""

import argparse
import itertools
import math
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import c_api
import imagecodecs
import numpy as np
from interface_workloads import CORE_COUNT, MismatchError, Workload, parallel_map, to_host

import subband

FEATURES = ["decode", "region", "reduce", "encode", "transcode"]
# The maximum overhead of an interface for a batch (%) and for a single call (µs).
OVERHEAD_TARGETS = {"%": 5, "µs": 20}
Job = Callable[[], object]


@dataclass
class Timings:
    """The seconds of each run through the interface, directly through the C API, and through the baseline."""

    interface: list[float]
    direct: list[float]
    baseline: list[float]
    baseline_name: str = "imagecodecs"
    call_count: int = 0
    """The number of calls in a run if each call processes one image, otherwise 0."""

    def compute_overhead(self) -> tuple[str, list[float]]:
        pairs = zip(self.interface, self.direct, strict=False)
        if self.call_count:
            return "µs", [1e6 * (interface - direct) / self.call_count for interface, direct in pairs]
        return "%", [100 * (interface / direct - 1) for interface, direct in pairs]


def time_job(job: Job, backend: str) -> float:
    """Returns wall-clock seconds for CUDA, otherwise the CPU seconds of the job's child processes or of this one.

    If `job` returns a directory, it is removed after the measurement.
    """

    def read_clocks() -> Any:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), children.ru_utime + children.ru_stime, time.process_time()])

    start = read_clocks()
    output_directory = job()
    output_directory = output_directory if isinstance(output_directory, Path) else None  # Time the deallocation too.
    wall, child_seconds, process_seconds = read_clocks() - start
    if output_directory:
        shutil.rmtree(output_directory)
    return float((child_seconds or process_seconds) if backend == "cpu" else wall)


def time_interleaved(interface: Job, direct: Job | None, baseline: Job | None, backend: str, seconds: float) -> Timings:
    """Times the jobs and discards the first run of each.

    The baseline runs last, so that it cannot disturb the others.
    """
    times: dict[Job | None, list[float]] = {job: [] for job in (interface, direct, baseline)}
    for jobs, min_runs in ([interface, direct], 6), ([baseline], 2):
        deadline = time.perf_counter() + seconds
        while jobs[0] and (len(times[jobs[0]]) < min_runs or time.perf_counter() < deadline):
            for job in filter(None, jobs):
                times[job].append(time_job(job, backend))
    return Timings(times[interface][1:], times[direct][1:], times[baseline][1:])


def make_c_api_job(workload: Workload, backend: str, options: argparse.Namespace, one_per_call: bool = False) -> Job:
    inputs = [c_api.make_item(stream, **workload.request) for stream in workload.streams]
    if workload.operation == "encode":
        inputs = [c_api.make_pictures(np.atleast_3d(image)[None])[0] for image in workload.expected]
    job: Job = options.library.make_job(
        workload.operation, backend, [[element] for element in inputs] if one_per_call else [inputs], workload.coder
    )
    return job


def time_calls(workload: Workload, options: argparse.Namespace) -> Timings:
    settings = {"coder": workload.coder} if workload.operation == "encode" else workload.request
    call = partial(getattr(subband, workload.operation), backend="cpu", threads=1, **settings)

    def job() -> list[Any]:
        return list(map(call, workload.expected if workload.operation == "encode" else workload.streams))

    workload.check(job())
    direct = make_c_api_job(workload, "cpu", options, one_per_call=True)
    timings = time_interleaved(job, direct, workload.make_imagecodecs_job(map), "cpu", options.seconds)
    timings.call_count = len(workload.streams)
    return timings


def sort_by_input_index(groups: Iterable[subband.Group], results: Iterable[Iterable[Any]]) -> list[Any]:
    by_index = {
        i: element
        for g, group_results in zip(groups, results, strict=True)
        for i, element in zip(g.indices, group_results, strict=True)
    }
    return [by_index[index] for index in sorted(by_index)]


def time_batch(backend: Any, workload: Workload, options: argparse.Namespace) -> Timings:
    """Times one batch at a time. With CUDA, the samples are in device memory and the files in host memory."""
    threads = 1 if backend == "cpu" else None
    decoder, encoder = subband.Decoder(backend, backend, threads), subband.Encoder(backend, threads)
    direct = make_c_api_job(workload, backend, options)
    job: Callable[[], Any]
    if workload.operation == "decode":
        items = [
            subband.Item(stream, **workload.request) if workload.request else stream for stream in workload.streams
        ]
        job = partial(decoder.decode_batch, items)
        groups = job().groups
        workload.check(sort_by_input_index(groups, (to_host(group.tensor) for group in groups)))
    elif workload.operation == "transcode":
        workload.check((job := partial(encoder.transcode_batch, workload.streams))())
    elif backend == "cpu":
        workload.check((job := partial(encoder.encode_batch, workload.expected, coder=workload.coder))())
    else:
        groups = decoder.decode_batch(workload.streams).groups
        direct = options.library.make_job(
            "encode", backend, [c_api.make_pictures(group.tensor) for group in groups], workload.coder
        )

        def job() -> Any:
            return [encoder.encode_batch(group.tensor, coder=workload.coder) for group in groups]

        workload.check(sort_by_input_index(groups, job()))
    timings = time_interleaved(
        job, direct, workload.make_imagecodecs_job(map if threads else parallel_map), backend, options.seconds
    )
    timings.baseline_name += "" if threads else f" on {CORE_COUNT} cores"
    return timings


def run_commands(commands: Iterable[list[Any]]) -> None:
    for command in commands:
        subprocess.run(command, check=True, capture_output=True)


def time_cli(backend: str, workload: Workload, options: argparse.Namespace) -> Timings:
    """Times a CLI run, including start-up.

    A baseline that takes one file per run processes only the first files, and its time is extrapolated.
    """
    # Use tmpfs to exclude the disk's speed from the result.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:

        def make_directory() -> Path:
            return Path(tempfile.mkdtemp(dir=name))

        inputs = workload.write_inputs(source := make_directory())
        arguments = {"decode": ["--format", "npy"], "encode": ["--coder", workload.coder], "transcode": []}[
            workload.operation
        ]
        for key, value in workload.request.items():
            arguments += [f"--{key}", ",".join(map(str, np.ravel(value)))]
        arguments += ["--backend", backend, "--threads", "1" if backend == "cpu" else str(CORE_COUNT), "--quiet"]

        def interface() -> Path:
            run_commands([[options.command, workload.operation, source, "-o", target := make_directory(), *arguments]])
            return target

        outputs = sorted(interface().iterdir())
        workload.check(map(np.load if workload.operation == "decode" else Path.read_bytes, outputs))
        codec, files = make_c_api_job(workload, "cpu", options), list(map(Path.read_bytes, outputs))

        def direct() -> Path:
            list(map(Path.read_bytes, inputs))
            codec()
            target = make_directory()
            for index, data in enumerate(files):
                (target / str(index)).write_bytes(data)
            return target

        cores = 1 if backend == "cpu" else min(CORE_COUNT, len(inputs))
        baseline_inputs = (
            inputs
            if workload.coder == "classic" and workload.operation != "transcode"
            else inputs[: cores * options.files]
        )
        baseline_commands = [
            workload.make_baseline_commands(baseline_inputs[core::cores], make_directory()) for core in range(cores)
        ]
        programs = list(dict.fromkeys(command[0] for command in baseline_commands[0]))
        map_function = map if backend == "cpu" else parallel_map
        baseline = (
            (lambda: list(map_function(run_commands, baseline_commands))) if all(map(shutil.which, programs)) else None
        )
        is_batch = backend == "cpu" and len(inputs) > 1
        timings = time_interleaved(interface, direct if is_batch else None, baseline, backend, options.seconds)
    timings.baseline = [
        seconds * workload.count_samples() / workload.count_samples(len(baseline_inputs))
        for seconds in timings.baseline
    ]
    timings.baseline_name = ", ".join(programs) + ("" if backend == "cpu" else f" on {CORE_COUNT} cores")
    return timings


MODES: dict[str, Callable[[Workload, argparse.Namespace], Timings]] = {
    "gpu": partial(time_batch, "cuda"),
    "gpu-command": partial(time_cli, "cuda"),
    "batch": partial(time_batch, "cpu"),
    "calls": time_calls,
    "command": partial(time_cli, "cpu"),
}


def is_applicable(feature: str, directory: str) -> bool:
    coder, lossless = directory.split("-")[0], directory.endswith("-lossless")
    if feature == "encode":
        return lossless and coder in ("ht", "classic")
    return feature != "transcode" or coder == "jpeg" or (lossless and coder != "ht")


def load_workload(directory: Path, feature: str, max_samples: float) -> Workload:
    paths = sorted(directory.glob("*.j2c"))
    count = math.ceil(min(max_samples / math.prod(subband.info(paths[0]).shape), len(paths)))
    streams = [path.read_bytes() for path in paths[:count]]
    return Workload(streams, directory.name.split("-")[0], feature, directory.name.endswith("-lossless"))


def generate_cases(options: argparse.Namespace) -> Iterator[tuple[str, str, str, Callable[[], Workload]]]:
    """Yields the name, the mode, the unit and the workload factory of each benchmark case."""
    # imagecodecs does not convert subsampled chroma.
    directories = sorted({path.parent for path in options.workloads.glob("*/*.j2c") if "ycbcr" not in path.parent.name})
    if not directories:
        sys.exit(f"{options.workloads} contains no saved workloads")
    for mode, feature, directory in itertools.product(MODES, FEATURES, directories):
        unit, max_samples = ("GS/s", math.inf) if mode.startswith("gpu") else ("MS/s", 1e6 * options.samples)
        if is_applicable(feature, directory.name):
            yield (
                f"{mode}/{feature}/{directory.name}",
                mode,
                unit,
                partial(load_workload, directory, feature, max_samples),
            )
    pixel = bytes(imagecodecs.htj2k_encode(np.full((1, 1), 200, np.uint8), reversible=True))
    for feature in "decode", "encode":
        yield f"overhead/{feature}", "calls", "µs", partial(Workload, [pixel] * 100, "ht", feature, True)
    yield "overhead/command", "command", "µs", partial(Workload, [pixel], "ht", "decode", True)


def compute_percentiles(values: Iterable[float]) -> tuple[float, float, float]:
    """Returns the median and the 10th and 90th percentiles."""
    ordered = sorted(values)
    tenth = len(ordered) // 10
    return statistics.median(ordered), ordered[tenth], ordered[-1 - tenth]


def measure(
    name: str, mode: str, unit: str, workload: Workload, options: argparse.Namespace
) -> tuple[float, list[str]]:
    """Returns the speed-up over the baseline and the table cells, and appends the case to `options.results`."""

    def convert_to_unit(times: list[float]) -> list[float]:
        if unit == "µs":
            return [1e6 * seconds / len(workload.streams) for seconds in times]
        amount = workload.count_samples() / (1e9 if unit == "GS/s" else 1e6)
        return [amount / seconds for seconds in times]

    def record(name: str, unit: str, values: list[float], *baseline: str) -> str:
        median, low, high = (f"{value:.4g}" for value in compute_percentiles(values))
        if options.results:
            with options.results.open("a") as file:
                print(name, unit, median, *(baseline or [""] * 3), low, high, options.versions, sep="\t", file=file)
        return f"{median} ({low} to {high})"

    timings = MODES[mode](workload, options)
    timings.baseline_name += workload.describe_baseline_extra_work(mode.endswith("command"))
    ratio, baseline, overhead = math.inf, ["", "", ""], ""
    if timings.baseline:
        ratio = statistics.median(timings.baseline) / statistics.median(timings.interface)
        baseline = [
            f"{statistics.median(convert_to_unit(timings.baseline)):.4g}",
            timings.baseline_name,
            f"{ratio:.2f}",
        ]
    interface = record(name, unit, convert_to_unit(timings.interface), *baseline)
    if timings.direct:
        overhead_unit, overheads = timings.compute_overhead()
        record(f"adds/{name}", overhead_unit, overheads)
        median, target = statistics.median(overheads), OVERHEAD_TARGETS[overhead_unit]
        overhead = f"{median:.1f} {overhead_unit}" + (f", over {target}" if median >= target else "")
    return ratio, [name, unit, interface, " ".join(baseline[:2]), baseline[2], overhead]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path, help="the directory passed to subband-bench --save")
    parser.add_argument("--build", type=Path, default="build/release", help="contains bin/subband and libsubband.so")
    parser.add_argument("--only", default="", help="run the cases whose names match this regular expression")
    parser.add_argument("--seconds", type=float, default=1, help="the duration of each measurement")
    parser.add_argument("--samples", type=float, default=6, help="the sample limit of a single-core case, in millions")
    parser.add_argument("--files", type=int, default=32, help="files per core for a baseline that takes one per run")
    parser.add_argument("--results", type=Path, help="append each result to this file, as subband-bench does")
    options = parser.parse_args()
    options.command, options.library = options.build / "bin/subband", c_api.Library(options.build / "libsubband.so")
    options.versions = f"subband {subband.__version__}; imagecodecs {imagecodecs.__version__}; "
    options.versions += f"{imagecodecs.htj2k_version()}; {imagecodecs.jpeg2k_version()}"

    selected = [row for row in generate_cases(options) if re.search(options.only, row[0])]
    if not selected:
        parser.error(f"no case matches --only {options.only!r}")
    lines: list[tuple[float, list[str]]] = []
    for name, mode, unit, make_workload in selected:
        if mode.startswith("gpu") and subband.cuda_unavailable_reason():
            continue
        try:
            lines.append(measure(name, mode, unit, make_workload(), options))
        except (subband.Error, MismatchError, OSError, ImportError, subprocess.CalledProcessError) as error:
            lines.append((0, [name, "", f"FAILED: {error}", "", "", ""]))
        print(*lines[-1][1], sep=" | ", file=sys.stderr)
    print(f"\n- {options.versions}\n- Median (10th to 90th percentile); all cases except gpu use one core\n")
    print("| Case | Unit | subband | Baseline | Ratio | Overhead |\n| --- | --- | --- | --- | --- | --- |")
    for _, cells in sorted(lines):
        print("|", " | ".join(cells), "|")
    return any(ratio == 0 for ratio, _ in lines)


if __name__ == "__main__":
    sys.exit(main())
