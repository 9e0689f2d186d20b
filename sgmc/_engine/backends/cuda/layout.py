"""How chains are spread over threads and blocks."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

WARP = 32
MOST_WARPS = 8  # as MOST_THREADS in teams.cuh
# The regression kernel's registers let a multiprocessor hold this many warps.
WARPS_AT_ONCE = 16
# What a block may have without opting in, less the kernels' own static share.
SHARED_BYTES = 47 * 1024
# Beyond this a vector is worth more than one block, and a dense metric is worth cuBLAS.
LARGE_DIM = 1024
# A gradient of this many rows outlasts the launches that spreading it over blocks would cost.
LONG_BATCH = 2**14
# The most device memory that one launch takes for draws, or for the working space of gradients.
BUFFER_BYTES = 2**28
# What an H100 could read in the 10 microseconds or so that the host takes over a launch.
LAUNCH_BYTES = 2**25


class Layout(NamedTuple):
    """`parts` blocks of `threads` share each chain, or with no parts each thread has a chain."""

    chains: int
    dim: int
    threads: int = 4 * WARP
    parts: int = 0
    block_bytes: int = 0

    @property
    def blocks(self) -> int:
        return self.chains * self.parts or ceil(self.chains / self.threads)


@dataclass
class Planner:
    """Lays out the kernels of one plan, on a GPU that `warps` warps would fill."""

    dim: int
    rows: int  # in a gradient, or 0 with no data
    itemsize: int
    warps: int
    warp_bytes: int  # of working space that each warp needs, besides the block's vectors

    def resident(self, chains: int, vectors: int) -> Layout | None:
        """A block a chain, or None if a chain has work for more, so that its loop is staged."""
        if self.dim > LARGE_DIM or self._parts(chains) >= 4:
            return None
        return self._blocks(chains, 1, vectors)

    def elementwise(self, chains: int, *, one_block: bool = False) -> Layout:
        threads = WARP * min(MOST_WARPS, ceil(self.dim / WARP))
        wanted = 1 if one_block else ceil(4 * self.warps * WARP / (threads * chains))
        return Layout(chains, self.dim, threads, min(wanted, ceil(self.dim / threads)))

    def update(self, chains: int, *, one_block: bool) -> Layout:
        """A staged update's. If chains are many, a short one takes a thread and not a warp."""
        if self.dim < WARP // 2 and chains > self.warps:
            return Layout(chains, self.dim)
        return self.elementwise(chains, one_block=one_block)

    def gradients(self, points: int) -> Layout:
        if not self.rows:
            return Layout(points, self.dim)
        parts = min(self._parts(points), self.points_at_once(points))
        return self._blocks(points, parts, vectors=4)

    def over_rows(self, points: int) -> Layout:
        """Blocks that share each point's rows, and hold none of its coordinates."""
        tiles = ceil(self.rows / WARP)
        warps = max(1, min(MOST_WARPS // 2, tiles, SHARED_BYTES // self.warp_bytes))
        block_bytes = self._block_bytes(warps, vectors=0)
        parts = min(ceil(4 * self.warps / (warps * points)), ceil(tiles / warps))
        if block_bytes > SHARED_BYTES:
            parts = max(1, min(parts, BUFFER_BYTES // (points * block_bytes)))
        return Layout(points, 0, warps * WARP, parts, block_bytes)

    def points_at_once(self, copies: int = 1) -> int:
        """How many gradients, each `copies` times over, fit in the buffer."""
        return max(1, BUFFER_BYTES // (copies * self._block_bytes(MOST_WARPS, vectors=5)))

    def _parts(self, chains: int) -> int:
        """The blocks that a chain's rows should be spread over."""
        if self.rows < LONG_BATCH:
            return 1
        return max(1, min(self.warps // (MOST_WARPS * chains), 16 * self.rows // LONG_BATCH))

    def _blocks(self, chains: int, parts: int, vectors: int) -> Layout:
        """A warp a chain if there are chains enough to fill the GPU, and otherwise more."""
        useful = ceil(max(self.rows // parts, self.dim) / WARP)
        warps = max(1, min(MOST_WARPS, useful, self.warps // (chains * parts)))
        if self._block_bytes(1, vectors) <= SHARED_BYTES:
            while self._block_bytes(warps, vectors) > SHARED_BYTES:
                warps -= 1
        return Layout(chains, self.dim, warps * WARP, parts, self._block_bytes(warps, vectors))

    def _block_bytes(self, warps: int, vectors: int) -> int:
        """What a kernel takes with Block::take. It traps if this is too little."""
        return vectors * 8 * ceil(self.dim * self.itemsize / 8) + warps * self.warp_bytes
