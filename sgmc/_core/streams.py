"""Addressed randomness.

Every random number is a function of (key, chain, stream, position), through Philox4x32-10. Nothing
is consumed, so threads, chunks and backends cannot change what a chain sees. A block holds four
32-bit words, which make four normals, two or four row numbers, or one uniform.

Noise and gradient noise
    The number of the move, or of the gradient, times dim, plus the coordinate.
Momentum
    The iteration times dim, plus the coordinate.
Acceptance and jitter
    One block for each iteration.
A tree's leaves
    The noise stream, with 2^32 blocks for each iteration and one for each leaf. A trajectory of
    fixed length that may split takes its uniform from the first leaf's.
Swaps
    One block for each pair of replicas at each turn, and a last one for the jump between modes.
Jumps
    Under a derived key for each jump, one block of the swaps' stream for each iteration, and the
    noise stream for fresh draws.
Rows
    Two in a block (four, if they are uniform among up to 65,536), or one block as the key of an
    epoch's or a subset's order.
Gibbs samplers
    Streams 16 to 20 for an LDA, and 21 for a multilevel regression, with 2^32 blocks for each
    gradient or sweep. Collapsed Gibbs takes its Dirichlet draws from a NumPy generator that is
    seeded by the key, the chain and the iteration.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from sgmc import _native

from .validation import Array, whole


class Stream(IntEnum):
    """The first five are numbered as in philox.h."""

    NOISE = 0
    GRADIENT_NOISE = 1
    MOMENTUM = 2
    ACCEPT = 3
    ROWS = 4
    JITTER = 5
    KEYS = 6
    SWAP = 7


def resolve_seed(seed: object) -> int:
    """The whole number that repeats a run."""
    if seed is None:
        seed = np.random.SeedSequence()
    if isinstance(seed, np.random.SeedSequence):
        return int(seed.generate_state(1, np.uint64)[0])
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    return whole("seed", seed, 0)


def key_from(seed: int) -> int:
    return int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


def derive(key: int, number: int) -> int:
    """An independent key. 0 serves the diagnostics, and the rest pilot runs and replicas."""
    low, high = words(key, Stream.KEYS, 0, number)[:2]
    return int(high) << 32 | int(low)


def words(key: int, stream: Stream, chains: ArrayLike, blocks: ArrayLike) -> Array:
    """Shaped as `chains` and `blocks` broadcast, with a last axis of four."""
    both = np.empty((2, *np.broadcast(chains, blocks).shape), np.int64)
    both[0], both[1] = chains, blocks
    return _native.kernels().words(key, stream, *both.reshape(2, -1)).reshape(*both.shape[1:], 4)


def uniforms(key: int, stream: Stream, chains: ArrayLike, blocks: ArrayLike) -> Array:
    return (words(key, stream, chains, blocks)[..., 0] + 0.5) / 2**32


def normals(
    key: int, stream: Stream, chains: int, index: int, dim: int, first_chain: int = 0
) -> Array:
    """Vector number `index` of each chain, as float32 shaped (chains, dim)."""
    return _native.kernels().standard_normals(key, stream, first_chain, chains, index * dim, dim)
