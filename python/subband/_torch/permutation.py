"""A shuffling sampler in constant memory. `RandomSampler` builds a list of all indices, at 44 bytes for each."""

from collections.abc import Iterator

import numpy as np
import torch

from subband._arrays import Array

_ROUND_COUNT = 6
_CHUNK_SIZE = 1 << 14
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _encrypt_indices(indices: Array, half_bits: int, keys: Array) -> Array:
    """Permute the integers of `2 * half_bits` bits with a Feistel network."""
    shift = np.uint64(half_bits)
    left, right = indices >> shift, indices & np.uint64((1 << half_bits) - 1)
    for key in keys:
        mixed = (right ^ key) * _MULTIPLIER
        mixed = (mixed ^ (mixed >> np.uint64(32))) * _MULTIPLIER
        left, right = right, left ^ (mixed >> np.uint64(64 - half_bits))
    permuted: Array = left << shift | right
    return permuted


class PermutationSampler:
    """Yields each index below `count` once, in a new pseudorandom order on each iteration."""

    def __init__(self, count: int, generator: torch.Generator | None) -> None:
        self._count, self._generator = count, generator

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[int]:
        keys = torch.randint(2**62, (_ROUND_COUNT,), generator=self._generator).numpy().astype(np.uint64)
        half_bits = (self._count.bit_length() + 1) // 2
        domain_size = 1 << 2 * half_bits
        # Omitting the values beyond `count` from a permutation of the domain leaves a permutation.
        for first_index in range(0, domain_size, _CHUNK_SIZE):
            indices = np.arange(first_index, min(first_index + _CHUNK_SIZE, domain_size), dtype=np.uint64)
            permuted = _encrypt_indices(indices, half_bits, keys)
            yield from permuted[permuted < self._count].tolist()
