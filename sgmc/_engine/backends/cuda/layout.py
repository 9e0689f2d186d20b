"""How chains are spread over threads and blocks."""

from typing import Any

import numpy as np

from sgmc._core.density import Density
from sgmc._models.analytic.simple import DoubleWellDensity, GaussianDensity
from sgmc._models.glm.density import GLMDensity

from ...plan import Plan
from .device_code import HasCode
from .launch import SHARED_BYTES, Layout
from .source import SMALL_DIM

WARP = 32
MOST_WARPS = 8  # as MOST_THREADS in teams.cuh
# The regression kernel's registers let a multiprocessor hold this many warps.
WARPS_AT_ONCE = 16
# Beyond this a vector is worth more than one block, and a dense metric is worth cuBLAS.
LARGE_DIM = 1024
# The most coordinates for which a thread runs a whole chain on functions that come as code.
WRITTEN_DIM = 16
# A gradient of this many rows outlasts the launches that spreading it over blocks would cost.
LONG_BATCH = 2**14
# The most device memory that one launch takes for draws, or for the working space of gradients.
BUFFER_BYTES = 2**28


class Planner:
    def __init__(self, target: Density, dtype: type, plan: Plan, multiprocessors: int) -> None:
        self.target, self.dim, self.itemsize = target, target.dim, np.dtype(dtype).itemsize
        self.rows = plan.batches.size if plan.batches else target.n_rows or 0
        self.warps = WARPS_AT_ONCE * multiprocessors  # that fill the GPU
        expansion = plan.batches and plan.batches.expansion
        # Resident kernels keep their registers for the plain updates.
        self.is_plain = not len(plan.memory) and getattr(plan.dynamics, "moves", 1) == 1
        self.thermostat = getattr(plan.dynamics, "thermostat", False)
        self.written = None
        if isinstance(target, HasCode):
            self.written = target.device_code(expansion.order if expansion else 0)

    def resident(self, chains: int) -> tuple[Any, Layout] | None:
        """The resident kernel's target and layout, or None if the loop must be staged."""
        if not self.is_plain:
            return None
        if isinstance(self.target, DoubleWellDensity | GaussianDensity) and self.dim <= SMALL_DIM:
            name = (
                "double_well"
                if isinstance(self.target, DoubleWellDensity)
                else f"gaussian_{self.dim}"
            )
            return name, Layout(chains, self.dim, 4 * WARP)
        if self.dim > LARGE_DIM or self._parts(chains) >= 4:
            return None
        if self.written and self.rows:
            return self.written, self._blocks(chains, 1, vectors=10)
        if self.written and self.dim <= WRITTEN_DIM:
            return self.written, Layout(chains, self.dim, 4 * WARP)
        if isinstance(self.target, GaussianDensity):
            return "gaussian", self._blocks(chains, 1, vectors=10)
        return (
            ("glm", self._blocks(chains, 1, vectors=12))
            if isinstance(self.target, GLMDensity)
            else None
        )

    def elementwise(self, chains: int) -> Layout:
        threads = WARP * min(MOST_WARPS, -(-self.dim // WARP))
        wanted = 1 if self.thermostat else -(-4 * self.warps * WARP // (threads * chains))
        return Layout(chains, self.dim, threads, min(wanted, -(-self.dim // threads)))

    def gradients(self, points: int) -> Layout:
        if not self.rows:
            return Layout(points, self.dim, 4 * WARP)
        return self._blocks(
            points, min(self._parts(points), self.points_at_once(points)), vectors=4
        )

    def points_at_once(self, copies: int = 1) -> int:
        """How many gradients, each `copies` times over, fit in the buffer."""
        each = self._block_bytes(MOST_WARPS, vectors=5)
        return max(1, BUFFER_BYTES // (copies * each))

    def _parts(self, chains: int) -> int:
        """The blocks that a chain's rows should be spread over."""
        if self.rows < LONG_BATCH:
            return 1
        return max(1, min(self.warps // (MOST_WARPS * chains), 16 * self.rows // LONG_BATCH))

    def _blocks(self, chains: int, parts: int, vectors: int) -> Layout:
        """A warp a chain if there are chains enough to fill the GPU, and otherwise more."""
        useful = -(-max(self.rows // parts, self.dim) // WARP)
        warps = max(1, min(MOST_WARPS, useful, self.warps // (chains * parts)))
        if self._block_bytes(1, vectors) <= SHARED_BYTES:
            while self._block_bytes(warps, vectors) > SHARED_BYTES:
                warps -= 1
        return Layout(chains, self.dim, warps * WARP, parts, self._block_bytes(warps, vectors))

    def _block_bytes(self, warps: int, vectors: int) -> int:
        """What a kernel takes with Block::take. It traps if this is too little."""
        size = vectors * 8 * ((self.dim * self.itemsize + 7) // 8)
        if isinstance(self.target, GLMDensity):
            scores = 3 * self.target.family.predictors * WARP * self.itemsize
            size += warps * (8 * self.target.n_coefficients + 2 * WARP * 8 + scores)
        return size
