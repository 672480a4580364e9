"""Measures the tile engine beside its peers: uncompressed stacks, library codecs, the tile cache and opening.

Each row alternates subband and its peer on one thread, and reports the median CPU time and its range. With --device,
subband's results stay on that device, it may use all threads, and times are wall-clock.
"""

import argparse
import importlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import openslide
import tifffile

import subband
from subband import _core
from subband._containers.decompressors import LibraryDecompressor
from subband._containers.sources import open_source
from subband._containers.tile_map import Coding, Level, RawLayout, TileMap, make_tiles
from subband._containers.vendors import tiff
from subband._tiled_file import TiledImageFile

Array = np.ndarray[Any, Any]
# A label, subband's function, the peer's name, and the peer's function.
Row = tuple[str, Callable[[], Any], str, Callable[[], Any]]


def make_texture(height: int, width: int, channels: int, maximum: int, seed: int) -> Array:
    """Return a smooth image with noise, which compresses about as a photograph does."""
    generator = np.random.default_rng(seed)
    coarse = generator.random((height // 16 + 1, width // 16 + 1, channels), np.float32)
    smooth = coarse.repeat(16, 0).repeat(16, 1)[:height, :width]
    samples = (0.95 * smooth + 0.05 * generator.random(smooth.shape, np.float32)) * maximum
    return samples.astype(np.min_scalar_type(maximum))


def open_stack(directory: Path, streams: list[bytes], coding: Coding, threads: int | None) -> tuple[Any, list[Path]]:
    """Write each 512 x 512 frame to a file, and open the files as one image."""
    paths = [directory / f"slice{index}" for index in range(len(streams))]
    for path, stream in zip(paths, streams, strict=True):
        path.write_bytes(stream)
    indices = np.arange(len(paths))
    ranges = np.array([(0, len(stream)) for stream in streams], np.uint64)
    level = Level(512, 512, make_tiles(len(paths), width=512, height=512, frame=indices, source=indices), ranges)
    tile_map = TileMap([level], [coding], 1, np.dtype(np.uint16), len(paths))
    return TiledImageFile(tile_map, [open_source(path) for path in paths], "auto", threads, None), paths


def make_stack_rows(directory: Path, device: str, threads: int | None) -> Iterator[Row]:
    slices = [make_texture(512, 512, 1, 4095, seed)[..., 0] for seed in range(300)]
    volume = np.empty((300, 512, 512), np.uint16)

    def read_bytes() -> Array:
        for path, image in zip(paths, volume, strict=True):
            with path.open("rb", buffering=0) as file:
                file.readinto(image)
        return volume

    for bits in (16, 12):
        coding = Coding(raw=RawLayout(16, bits_stored=bits))
        stack, paths = open_stack(directory, [image.tobytes() for image in slices], coding, threads)
        yield f"300 slices, {bits} of 16 bits", lambda: stack.read(device=device), "readinto", read_bytes  # noqa: B023

    for name, encode in (("jpegls", imagecodecs.jpegls_encode), ("rle", encode_rle)):
        coding = Coding(raw=RawLayout(16), decompressor=LibraryDecompressor(name, "dicom"))
        stack, paths = open_stack(directory, [bytes(encode(image)) for image in slices[:30]], coding, threads)

        def decode_in_loop(is_rle: bool = name == "rle", paths: list[Path] = paths) -> Array:
            for path, image in zip(paths, volume, strict=False):
                if is_rle:
                    imagecodecs.dicomrle_decode(path.read_bytes(), "<u2", out=image.reshape(-1).view(np.uint8))
                else:
                    imagecodecs.jpegls_decode(path.read_bytes(), out=image)
            return volume[:30]

        yield f"30 slices, {name}", lambda: stack.read(device=device), "imagecodecs", decode_in_loop  # noqa: B023


def encode_rle(image: Array) -> bytes:
    high, low = (bytes(imagecodecs.packbits_encode(plane.astype(np.uint8))) for plane in (image >> 8, image))
    return np.array([2, 64, 64 + len(high)], "<u4").tobytes().ljust(64, b"\0") + high + low


def make_tiff_rows(directory: Path, device: str, threads: int | None) -> Iterator[Row]:
    image, path = make_texture(2048, 2048, 3, 255, 0), directory / "image.tif"
    for compression, predictor in (("none", None), ("zlib", 2), ("zstd", None), ("lzw", 2)):
        tifffile.imwrite(path, image, tile=(256, 256), compression=compression, predictor=predictor)
        yield (
            f"2048 x 2048 RGB TIFF, {compression}",
            lambda: subband.open(path, threads=threads).read(device=device),
            "tifffile",
            lambda: tifffile.imread(path, maxworkers=1),
        )


def write_slide(path: Path, streams: list[bytes], columns: int, compression: int) -> Path:
    """Write an SVS file with `columns` x `columns` tiles of 240 x 240 pixels."""
    tiles = (streams[index % len(streams)] for index in range(columns**2))
    options: dict[str, Any] = {"tile": (240, 240), "compression": compression, "photometric": "rgb", "metadata": None}
    shape = (240 * columns, 240 * columns, 3)
    tifffile.imwrite(path, tiles, shape=shape, dtype="u1", description="Aperio Image Library|MPP = 0.5", **options)
    return path


def make_cache_rows(directory: Path, threads: int | None) -> Iterator[Row]:
    tiles = [make_texture(240, 240, 3, 255, seed) for seed in range(64)]
    streams = [bytes(imagecodecs.jpeg2k_encode(tile, 38, codecformat="j2k", reversible=False)) for tile in tiles]
    path = write_slide(directory / "slide.svs", streams, 8, 33005)
    corners = [(x, y) for y in range(0, 1696, 224) for x in range(0, 1696, 224)]

    def read_with_subband(cache_bytes: int | None) -> list[Array]:
        tile_map, sources = tiff.find_tiles(open_source(path), None)
        slide = TiledImageFile(tile_map._replace(cache_bytes=cache_bytes), sources, "cpu", threads, None)
        return [slide.read((*corner, 224, 224)) for corner in corners]

    def read_with_openslide() -> list[Array]:
        with openslide.OpenSlide(path) as slide:
            return [np.asarray(slide.read_region(corner, 0, (224, 224)))[..., :3] for corner in corners]

    label = f"{len(corners)} adjacent JPEG 2000 patches, one at a time"
    yield label, lambda: read_with_subband(None), "OpenSlide", read_with_openslide
    yield f"{label}, no cache", lambda: read_with_subband(0), "OpenSlide", read_with_openslide


def make_opening_rows(directory: Path) -> Iterator[Row]:
    stream = bytes(imagecodecs.jpeg2k_encode(np.zeros((240, 240, 3), np.uint8), codecformat="j2k"))
    path = write_slide(directory / "large.svs", [stream], 317, 33005)
    tile_map, sources = tiff.find_tiles(open_source(path), None)
    decoder = subband.Decoder()._native

    def open_with_openslide() -> Any:
        return openslide.OpenSlide(path).dimensions

    def construct_image() -> Any:
        _core.TiledImage(tuple(sources), tile_map, decoder)
        return tile_map.levels[0][:2]

    yield "open an SVS of 100,489 tiles", lambda: subband.open(path).shape[:2], "OpenSlide", open_with_openslide
    yield "of that, TiledImage", construct_image, "OpenSlide", open_with_openslide


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repetitions", type=int, default=7)
    arguments = parser.parse_args()
    device = arguments.device
    threads, clock = (1, time.process_time) if device == "cpu" else (None, time.perf_counter)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for rows in (
            make_stack_rows(directory, device, threads),
            make_tiff_rows(directory, device, threads),
            make_cache_rows(directory, threads),
            make_opening_rows(directory),
        ):
            for label, function, peer_name, peer_function in rows:
                result, expected = function(), np.asarray(peer_function())
                if hasattr(result, "__cuda_array_interface__"):
                    result = importlib.import_module("cupy").asarray(result).get()
                # Two irreversible JPEG 2000 decoders may round differently.
                assert np.abs(np.asarray(result, np.int32) - expected).max() <= ("JPEG 2000" in label), label
                del result
                times = np.empty((arguments.repetitions, 2))
                for repetition in times:
                    for index, timed_function in enumerate((function, peer_function)):
                        start = clock()
                        timed_function()
                        repetition[index] = 1000 * (clock() - start)
                ours, theirs = (f"{statistics.median(t):.2f} ms ({t.min():.2f} to {t.max():.2f})" for t in times.T)
                print(f"{label}: {ours}; {peer_name} {theirs}", flush=True)


if __name__ == "__main__":
    main()
