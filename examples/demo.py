"""Decodes a batch of real HTJ2K tiles to one tensor, checks every sample, and prints the backend and the speed."""

import itertools
import statistics
import sys
import time
from typing import Any

import imagecodecs
import numpy as np
import skimage.data

import subband

TILE_SIZE = 256
TILE_COUNT = 256
REPEATS = 9


def make_tiles() -> np.ndarray[Any, Any]:
    """Returns distinct crops of a stained section of colon tissue from scikit-image's sample data."""
    image = skimage.data.immunohistochemistry()
    corners = itertools.product(range(0, image.shape[0] - TILE_SIZE, 16), range(0, image.shape[1] - TILE_SIZE, 16))
    return np.stack([image[y : y + TILE_SIZE, x : x + TILE_SIZE] for y, x in itertools.islice(corners, TILE_COUNT)])


def time_decoding(decoder: subband.Decoder, streams: list[bytes], sample_count: int) -> subband.Batch:
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        batch = decoder.decode_batch(streams)
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds)
    backend = f"cpu ({subband.simd_target()})" if batch.route.entropy == "cpu" else batch.route.entropy
    print(
        f"backend {backend}: {batch.tensor.shape} {batch.tensor.dtype} on {getattr(batch.tensor, 'device', 'cpu')}"
        f" in {median * 1e3:.1f} ms, {len(streams) / median:,.0f} tiles/s, {sample_count / median / 1e6:,.0f} MS/s"
    )
    return batch


def main() -> int:
    tiles = make_tiles()
    streams = [bytes(imagecodecs.htj2k_encode(tile, reversible=True)) for tile in tiles]
    print(
        f"{len(streams)} lossless HTJ2K tiles of {TILE_SIZE} x {TILE_SIZE} RGB, {sum(map(len, streams)) / 1e6:.1f} MB"
    )

    results = [time_decoding(subband.Decoder(backend="cpu"), streams, tiles.size).tensor]
    if reason := subband.cuda_unavailable_reason():
        print(f"backend cuda: not usable: {reason}")
    else:
        time_decoding(subband.Decoder(device="cuda"), streams, tiles.size)
        # Reading a device tensor requires a framework, so verify the CUDA backend with a host result.
        results.append(subband.Decoder(backend="cuda").decode_batch(streams).tensor)

    is_exact = all(np.array_equal(result, tiles) for result in results)
    print(
        f"all {tiles.size:,} samples are exact"
        if is_exact
        else "FAILED: the decoded samples differ from the source image"
    )
    return 0 if is_exact else 1


if __name__ == "__main__":
    sys.exit(main())
