"""The compiled loops, on data that stays on disk although they need all of it.

All the chains share one tile, so that one pass over the data serves them all.
"""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from sgmc import _native
from sgmc._core import Array, Batches, Density, Kernel, Mapper
from sgmc._core.minibatch import DrawnBatches
from sgmc._data.chunked import Chunked, fold

from ..plan import Chunk, Outcome, Plan, State
from .cpu import CpuBackend

# A block fits the cache, unless it needs more rows to repay adding up its gradients.
BLOCK_NUMBERS, FEWEST_ROWS, MOST_NUMBERS = 2**17, 256, 2**22
# The log densities at some points, or None if they were not wanted, and the gradients.
Found = tuple[Any, Array]


class StreamedBackend(CpuBackend):
    """It holds the minibatches of about `piece_rows` rows at once."""

    _end = 2**62
    _plan: Plan | None = None

    def __init__(self, density: Density, dtype: type, threads: int, piece_rows: int) -> None:
        super().__init__(density, dtype, threads)
        self._piece_rows, self._fetchers = piece_rows, dict[int, Fetcher]()
        self._by_kernel = kernel_on_one_row(density, dtype).can_leave_out_prior

    @property
    def calls_python(self) -> bool:
        return True

    def expect(self, end: int) -> None:
        if end != self._end and self.density.calls_python:
            self._forget()  # the caller's functions may read variables that have changed since
        self._end = end

    def advance(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        self._begin(plan, max(self._end, chunk.end) * plan.dynamics.gradients)
        return super().advance(plan, state, chunk, rows, draws)

    def gradients(self, plan: Plan, points: Array, first_index: int = 0) -> Array:
        self._begin(plan, first_index + len(points))
        try:
            return super().gradients(plan, points, first_index)
        finally:
            self._forget()

    def __exit__(self, *exception: object) -> None:
        self._forget()
        super().__exit__(*exception)

    def _begin(self, plan: Plan, end: int) -> None:
        """The plan will ask for no gradient from number `end` on."""
        if plan is not self._plan:
            self._forget()
            self._plan = plan
            if plan.batches:
                share = self._piece_rows // len(plan.rungs)
                make = partial(Fetcher, self.density, self.dtype, plan.batches, share)
                self._fetchers = {rung.key: make(rung.key) for rung in plan.rungs}
        for fetcher in self._fetchers.values():
            fetcher.end = end

    def _forget(self) -> None:
        self._plan, self._fetchers = None, {}
        self._prepared.clear()

    def _kernel(self, plan: Plan) -> Kernel:
        density = self.density
        if self._by_kernel:
            mapper = self.pool.map if self.threads > 1 else map
            make_pass = partial(kernel_pass, density, mapper)
        else:
            # The friction loop asks for the log density only for its test, which needs no gradient.
            make_pass = partial(density_pass, density, plan.dynamics.loop == "friction")
        functions = Remembering(make_pass), self._fetchers.get(plan.key)
        return _native.kernels(self.dtype).Streamed(*functions, density.dim)

    def _inner_threads(self, kernel: Kernel, threads: int = 1) -> AbstractContextManager[Any]:
        """The threads share out the blocks instead."""
        return self.density.inner_threads()


def kernel_on(density: Density, dtype: type, batches: Batches | None = None) -> Kernel:
    return density.kernel(_native.kernels(dtype), dtype)(batches.expansion if batches else None)


def kernel_on_one_row(density: Density, dtype: type) -> Kernel:
    """For asking what the density's kernels can do."""
    return kernel_on(take_rows(density, np.arange(1)), dtype)


def take_rows(density: Density, rows: Array) -> Density:
    return density.with_rows(tuple(None if a is None else a[rows] for a in density.row_arrays()))


def kernel_pass(density: Density, mapper: Mapper, points: Array, with_values: bool) -> Found:
    """One pass, with a kernel on each block. A chain's sums do not depend on the other chains."""
    dtype, arrays = points.dtype.type, density.row_arrays()

    def of_block(block: list[Any], first: int) -> Found:
        kernel = kernel_on(density.with_rows(tuple(block)), dtype)
        if first:
            kernel.leave_out_prior()
        values, gradients = _native.kernels(dtype).evaluate_points(kernel, points, with_values)
        return values if with_values else 0, gradients.astype(float, copy=False)

    width = sum(array.size // len(array) for array in arrays if isinstance(array, Chunked))
    size = max(1, min(max(FEWEST_ROWS, BLOCK_NUMBERS // width), MOST_NUMBERS // width))
    values, gradients = fold(of_block, arrays, size, mapper)
    return values if with_values else None, gradients


def density_pass(density: Density, values_alone: bool, points: Array, with_values: bool) -> Found:
    """The density's own passes. With `values_alone`, zeros stand for the values' gradients."""
    x = points.astype(float)
    if not with_values:
        return None, density.gradient(x)
    if values_alone:
        return density.log_density(x), np.zeros(x.shape)
    return density.log_density_and_gradient(x)


class Remembering:
    """Saves the pass with which a loop begins each chunk, which here is often one iteration.

    Each chain then stands where the last Metropolis test began, or at that test's proposal.
    """

    def __init__(self, make_pass: Callable[[Array, bool], Found]) -> None:
        self._make_pass, self._latest = make_pass, deque[tuple[Array, Array, Array]](maxlen=2)

    def __call__(self, points: Array, with_values: bool) -> Found:
        if not with_values:
            return self._make_pass(points, False)
        found = self._recall(points) or self._make_pass(points, True)
        self._latest.append((points, *found))
        return found

    def _recall(self, points: Array) -> Found | None:
        if len(self._latest) < 2 or any(len(x) != len(points) for x, _, _ in self._latest):
            return None
        (start, *at_start), (proposal, *at_proposal) = self._latest
        moved = (points == proposal).all(axis=1)
        if not (moved | (points == start).all(axis=1)).all():
            return None
        values = np.where(moved, at_proposal[0], at_start[0])
        return values, np.where(moved[:, None], at_proposal[1], at_start[1])


def fetch_batches(
    density: Density, dtype: type, batches: Batches, key: int, chains: range, indices: range
) -> tuple[Density, DrawnBatches]:
    """The density on just the rows that some gradients use, and their batches, renumbered."""
    rows, scale = _native.kernels(dtype).draw_batches(
        batches, key, chains.start, len(chains), indices.start, len(indices)
    )
    distinct, places = np.unique(rows, return_inverse=True)
    places, fields = places.reshape(rows.shape), vars(batches)
    drawn = DrawnBatches(
        **fields, rows=places, scale=scale, first_chain=chains.start, first_index=indices.start
    )
    return take_rows(density, distinct), drawn


class Fetcher:
    """Minibatch gradients, whose rows it fetches many at a time, up to gradient number `end`.

    It has no thread to read ahead, since a caller's array may not bear that during a pass.
    """

    end = 0
    _chains = _indices = range(0)
    _held: tuple[Kernel, DrawnBatches] | None = None

    def __init__(
        self, density: Density, dtype: type, batches: Batches, most_rows: int, key: int
    ) -> None:
        self._fetch = partial(fetch_batches, density, dtype, batches, key)
        self._dtype, self._most_batches = dtype, most_rows // batches.size

    def __call__(self, points: Array, first_chain: int, index: int) -> Found:
        chains = range(first_chain, first_chain + len(points))
        if not (self._held and chains == self._chains and index in self._indices):
            end = min(self.end, index + max(1, self._most_batches // len(chains)))
            self._held, self._chains, self._indices = None, chains, range(index, end)
            part, drawn = self._fetch(chains, self._indices)
            self._held = kernel_on(part, self._dtype, drawn), drawn
        kernel, drawn = self._held
        evaluate = _native.kernels(self._dtype).evaluate_points
        return evaluate(kernel, points, False, drawn, first_chain, index)
