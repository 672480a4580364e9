"""The workloads that interfaces.py times, their baseline implementations, and the verification of their results."""

import importlib
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

import subband

Array = NDArray[Any]
CORE_COUNT = len(os.sched_getaffinity(0))
parallel_map = ThreadPoolExecutor(CORE_COUNT).map


@dataclass
class Baseline:
    """The imagecodecs module and the command-line templates of the baseline for one coder."""

    module: str
    suffix: str
    decode: str
    region: str
    reduce: str
    encode: str = ""


BASELINES = {
    "ht": Baseline(
        "htj2k", "j2c", "ojph_expand -i {i} -o {o}", "", "-skip_res 2,2", "ojph_compress -i {i} -o {o} -reversible true"
    ),
    "classic": Baseline(
        "jpeg2k",
        "j2c",
        "opj_decompress -ImgDir {directory} -OutFor {suffix}",
        "-d {x},{y},{right},{bottom}",
        "-r 2",
        "opj_compress -ImgDir {directory} -OutFor {suffix}",
    ),
    "jxr": Baseline("jpegxr", "jxr", "JxrDecApp -i {i} -o {o}", "-r {y} {x} {height} {width}", "-T 2"),
    "jpeg": Baseline("jpeg8", "jpg", "djpeg -outfile {o} {i}", "-crop {width}x{height}+{x}+{y}", "-scale 1/4"),
}


class MismatchError(Exception):
    pass


def to_host(tensor: Any) -> Any:
    return (
        tensor if isinstance(tensor, np.ndarray) else importlib.import_module("torch").from_dlpack(tensor).cpu().numpy()
    )


def to_pnm(image: Array) -> bytes:
    header = f"P{5 if image.ndim == 2 else 6}\n{image.shape[1]} {image.shape[0]}\n{np.iinfo(image.dtype).max}\n"
    return header.encode() + image.astype(image.dtype.newbyteorder(">")).tobytes()


class Workload:
    """Codestreams and the feature to time on them. A region is the central quarter, and a reduction is by 4."""

    def __init__(self, streams: list[bytes], coder: Any, feature: str, lossless: bool) -> None:
        self.streams, self.coder, self.feature = streams, coder, feature
        self.operation = feature if feature in ("encode", "transcode") else "decode"
        self.baseline = BASELINES[coder]
        self.request: dict[str, Any] = {"reduce": 2} if feature == "reduce" else {}
        if feature == "region":
            infos = [subband.info(stream) for stream in streams]
            width, height = min(info.width for info in infos), min(info.height for info in infos)
            self.request["region"] = (width // 4, height // 4, width // 2, height // 2)
        self.tolerance = int(not lossless and coder in ("ht", "classic"))
        self.expected = list(parallel_map(self.decode_and_verify, streams))
        """The output of subband's CPU backend, which every interface must match bit for bit."""

    def decode_and_verify(self, stream: bytes) -> Array:
        actual: Array = subband.decode(stream, backend="cpu", **self.request)
        if self.feature != "reduce":
            # OpenJPEG is the reference for HT too, because htj2k_decode wraps lossy samples that are out of range.
            reference_decode = getattr(imagecodecs, f"{self.baseline.module.replace('htj2k', 'jpeg2k')}_decode")
            x, y, _, _ = self.request.get("region", (0, 0, 0, 0))
            reference = reference_decode(stream)[y : y + actual.shape[0], x : x + actual.shape[1]]
            if np.abs(actual.astype(np.int32) - reference).max() > self.tolerance:
                raise MismatchError(f"a sample differs from imagecodecs' by more than {self.tolerance}")
        return actual

    def count_samples(self, count: int | None = None) -> int:
        return sum(image.size for image in self.expected[:count])

    def make_imagecodecs_job(self, map_function: Callable[..., Iterable[Any]]) -> Callable[[], object]:
        """Returns the baseline job. imagecodecs decodes the full image, except for HT at reduced resolution."""
        decode = getattr(imagecodecs, f"{self.baseline.module}_decode")
        if self.feature == "reduce" and self.coder == "ht":
            decode = partial(decode, skipres=2)
        encode: Any = partial(imagecodecs.htj2k_encode, reversible=True, planar=False)
        if self.feature == "encode" and self.coder == "classic":
            encode = partial(imagecodecs.jpeg2k_encode, reversible=True, codecformat="j2k")
        work = {"decode": decode, "encode": encode, "transcode": lambda stream: encode(decode(stream))}[self.operation]
        return lambda: list(map_function(work, self.expected if self.operation == "encode" else self.streams))

    def make_baseline_commands(self, sources: list[Path], directory: Path) -> list[list[str]]:
        """Copies `sources` to `directory` and returns the baseline's command lines.

        Only OpenJPEG processes a whole directory in one run.
        """
        x, y, width, height = self.request.get("region", (0, 0, 0, 0))
        placeholders = {"x": x, "y": y, "width": width, "height": height, "right": x + width, "bottom": y + height}
        option = {"region": self.baseline.region, "reduce": self.baseline.reduce}.get(self.feature, "")
        input_suffix, pnm_suffix = sources[0].suffix[1:], self.get_pnm_suffix()
        steps = [(self.baseline.decode.replace(" ", f" {option} ", 1), input_suffix, pnm_suffix)]
        if self.feature == "encode":
            steps = [(self.baseline.encode, input_suffix, "j2c")]
        if self.feature == "transcode":
            steps.append((BASELINES["ht"].encode, pnm_suffix, "jph"))
        stems = [Path(shutil.copy(source, directory)).with_suffix("") for source in sources]
        return [
            [
                word.format(i=f"{stem}.{i}", o=f"{stem}.{o}", directory=directory, suffix=o, **placeholders)
                for word in template.split()
            ]
            for template, i, o in steps
            for stem in (stems[:1] if "{directory}" in template else stems)
        ]

    def describe_baseline_extra_work(self, is_cli: bool) -> str:
        """Returns a suffix for the baseline's name if it lacks the feature and so does more work than subband."""
        if self.feature == "transcode" and self.coder == "jpeg":
            return ", via RGB"
        is_supported = {"region": is_cli and self.baseline.region, "reduce": is_cli or self.coder == "ht"}
        return "" if is_supported.get(self.feature, True) else ", full image"

    def write_inputs(self, directory: Path) -> list[Path]:
        """Writes the input files for the CLI, and returns their paths."""
        files, suffix = self.streams, self.baseline.suffix
        if self.operation == "encode":
            files, suffix = list(map(to_pnm, self.expected)), self.get_pnm_suffix()
        paths = [directory / f"{index:04}.{suffix}" for index in range(len(files))]
        for path, data in zip(paths, files, strict=True):
            path.write_bytes(data)
        return paths

    def get_pnm_suffix(self) -> str:
        return "ppm" if self.expected[0].ndim == 3 else "pgm"

    def check(self, results: Iterable[Any]) -> None:
        """Verifies one result for each stream: an image for decoding, otherwise an encoded file."""

        def is_correct(stream: bytes, expected: Array, result: Any) -> bool:
            if self.operation == "transcode" and self.coder == "jpeg":
                # Transcoding preserves the components, but the two formats upsample chroma differently.
                return all(map(np.array_equal, subband.decode_planes(stream), subband.decode_planes(result)))
            image = result if self.operation == "decode" else imagecodecs.jpeg2k_decode(result)
            return np.array_equal(image.squeeze(), expected.squeeze())

        if len(results := list(results)) != len(self.streams) or any(result is None for result in results):
            raise MismatchError(f"expected {len(self.streams)} results, but some are missing or None")
        if not all(parallel_map(is_correct, self.streams, self.expected, results)):
            raise MismatchError("a result differs from that of subband.decode")
