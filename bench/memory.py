"""Measures the peak memory of decoding very large single-tile images, and verifies every sample.

Requires opj_compress and ojph_compress on PATH, 12 GB of disk space in the directory, and 8 GB of memory.
"""

import argparse
import multiprocessing
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from patterns import Pattern

import subband

MIB = 2**20
CODINGS = {
    "ht": ["ojph_compress", "-reversible", "true"],
    "classic": ["opj_compress"],
    "layers5": ["opj_compress", "-r", "80,40,20,10,1"],
}
# A child inherits its parent's `ru_maxrss`, so start the CLI from a minimal interpreter.
LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"""


def get_peak_rss() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def run_cli(*arguments: object) -> tuple[float, float]:
    """Runs the command line `arguments`, and returns its CPU seconds and its peak RSS in MiB."""
    seconds, peak = subprocess.check_output([sys.executable, "-S", "-c", LAUNCHER, *map(str, arguments)]).split()
    return float(seconds), float(peak)


def check_image(image: Any, pattern: Pattern) -> None:
    if image.shape[:2] != (pattern.side, pattern.side):
        raise ValueError(f"image.shape is {image.shape}, expected {pattern.side} x {pattern.side} pixels")
    pattern.check(image)


def measure_decode(path: Path, pattern: Pattern, threads: int) -> float:
    """Returns the peak RSS in MiB, excluding the input and the output. Call it in a fresh process."""
    before = get_peak_rss()
    image = subband.decode(path, backend="cpu", threads=threads)
    overhead = get_peak_rss() - before - image.nbytes - path.stat().st_size
    check_image(image, pattern)
    return float(overhead / MIB)


def measure_cli_decode(path: Path, pattern: Pattern, executable: str, threads: int) -> float:
    """Returns the peak RSS of the CLI process in MiB."""
    output = path.with_suffix(".npy")
    _, peak = run_cli(executable, "decode", path, "-o", output, "--backend", "cpu", "--threads", threads, "--overwrite")
    image = np.load(output, mmap_mode="r")
    output.unlink()
    check_image(image, pattern)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="caches the generated files between runs")
    parser.add_argument("--only", default="", help="run the cases whose names match this regular expression")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 16], help="each is capped at the core count")
    parser.add_argument("--command", default="subband", help="the path of the subband CLI")
    options = parser.parse_args()

    cases = [("decode", 12000, channels, coding) for coding in CODINGS for channels in (1, 3)]
    cases += [("stream", 40000, 3, "ht"), ("decode", 40000, 3, "ht")]  # More than 2^32 samples.
    print("- decode: one call, excluding its input and output; stream: the CLI process, writing NPY\n")
    print("| Case | File, MiB | Threads | Peak, MiB |\n| --- | --- | --- | --- |")
    for mode, side, channels, coding in cases:
        name = f"{side}-{'gray' if channels == 1 else 'rgb'}-{coding}"
        if not re.search(options.only, f"{mode}/{name}"):
            continue
        path = Pattern(side, channels).encode(options.directory / f"{name}.j2c", *CODINGS[coding])
        for threads in options.threads:
            if mode == "stream":
                peak = measure_cli_decode(path, Pattern(side, channels), options.command, threads)
            else:
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    peak = pool.apply(measure_decode, (path, Pattern(side, channels), threads))
            print(f"| {mode}/{name} | {path.stat().st_size / MIB:.0f} | {threads} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
