"""The cpu backend for data that is too large to load.

Which rows a gradient uses does not depend on where its chain is. So a run on Chunked data goes in
pieces: the distinct rows of a piece's gradients are read in order into a small copy of the density,
and the ordinary loops run on that, with those rows renumbered, while a thread reads the next piece.
Loops that need all the rows read a memory map in place, or else run as streamed.py states.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sgmc._core import Array, Density
from sgmc._core.machine import MB, affordable_threads, soft_limits
from sgmc._data.chunked import Chunked, ahead, any_chunked

from ..plan import Chunk, Outcome, Plan, State, Status
from . import Backend
from .cpu import CpuBackend
from .streamed import StreamedBackend, fetch_batches, kernel_on_one_row

# The loops known to number their gradients as Dynamics.gradients says.
LOOPS = ("langevin", "friction", "leapfrog")
# What a drawn row takes besides its data: its number, its factor, and the sorting of the numbers.
BOOKKEEPING_BYTES = 56


class Piece(NamedTuple):
    """All that some iterations, or some lone gradients, need."""

    span: range
    backend: Backend
    plan: Plan


class OutOfCoreBackend(Backend):
    # Wraps each piece's backend in one that runs it elsewhere, so that only its rows travel.
    carrier: Callable[[Backend], Backend] | None = None
    _end = 2**62
    _run: tuple[Plan, range] | None = None
    _piece: Piece | None = None
    _upcoming: Iterator[Piece] | None = None

    def __init__(self, density: Density, dtype: type, threads: int) -> None:
        self._chunked = [array for array in density.row_arrays() if isinstance(array, Chunked)]
        super().__init__(density, dtype, affordable_threads(threads))

    def reads_here(self, plan: Plan) -> bool:
        """Whether to read the data here, even if there are workers for the chains. A Dask array's
        passes run on its workers already, and would move the data if a task began them."""
        is_dask = any(s.is_dask for array in self._chunked for s in array.sources)
        return is_dask or self._in_pieces(plan)

    def expect(self, end: int) -> None:
        self._end, self._run = end, None

    def advance(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        if (twin := self.serving(plan)) is not self:
            return twin.advance(plan, state, chunk, rows, draws)
        if not self._in_pieces(plan):
            self._whole.expect(self._end)
            return self._whole.advance(plan, state, chunk, rows, draws)
        chains = range(chunk.first_chain, chunk.first_chain + len(state.position))
        outcome = Outcome(chunk.first)
        while outcome.iteration < chunk.end and outcome.status == Status.FINISHED:
            first = outcome.iteration
            try:
                piece = self._piece_at(plan, chains, first)
            except BaseException as error:
                return Outcome(first, 0, Status.FAILED, error)
            part, kept = chunk.part(first, min(chunk.end, piece.span.stop))
            own = chunk.rows_of(part, rows)
            outcome = piece.backend.advance(piece.plan, state, part, own, draws[:, kept])
        return outcome

    def gradients(self, plan: Plan, points: Array, first_index: int = 0) -> Array:
        if plan.batches and plan.batches.recentre:
            return self._whole.gradients(plan, points, first_index)
        if not plan.batches:
            if not isinstance(self._whole, StreamedBackend):
                return self._whole.gradients(plan, points, first_index)
            # All the points share one pass.
            x = plan.metric.to_target(points) if plan.metric else points
            g = self.density.gradient(x)
            return (plan.metric.gradient_in(x, g) if plan.metric else g).astype(self.dtype)
        parts = []
        for piece in self._pieces(plan, range(1), range(first_index, first_index + len(points)), 1):
            own = points[piece.span.start - first_index : piece.span.stop - first_index]
            parts.append(piece.backend.gradients(piece.plan, own, piece.span.start))
            del piece
        return np.concatenate(parts)

    def __exit__(self, *exception: object) -> None:
        self._drop_piece()
        self._upcoming = None
        if "_whole" in vars(self):
            self._whole.__exit__(*exception)
        super().__exit__(*exception)

    @cached_property
    def _piece_rows(self) -> int:
        """Two pieces are in memory at once."""
        total = sum(array.nbytes for array in self._chunked)
        wanted = max(s.piece_bytes(total) for array in self._chunked for s in array.sources)
        # Python and its libraries take about 300 MB of any limit.
        limit = min(soft_limits())
        size = np.clip(wanted, MB, min(128 * MB, max(limit - 300 * MB, limit // 5) // 6))
        return int(size // (total // len(self._chunked[0]) + BOOKKEEPING_BYTES))

    def _in_pieces(self, plan: Plan) -> bool:
        """Whether the loop needs minibatches alone, and one iteration's are no great size."""
        batches, dynamics = plan.batches, plan.dynamics
        if not (batches and dynamics.loop in LOOPS):
            return False
        if batches.recentre or dynamics.metropolis or plan.hotter:
            return False
        return dynamics.n_steps == 1 or dynamics.n_steps * batches.size <= self._piece_rows

    def _piece_at(self, plan: Plan, chains: range, iteration: int) -> Piece:
        """Pieces outlast the driver's chunks, which are too short to be worth a read each."""
        span = self._piece.span if self._piece and self._run == (plan, chains) else range(0)
        if iteration not in span:
            self._drop_piece()
            if not span or iteration != span.stop or iteration >= self._end:
                end = self._end if iteration < self._end else 2**62
                rest, each = range(iteration, end), plan.dynamics.gradients
                self._upcoming = self._pieces(plan, chains, rest, each)
                self._run, self._end = (plan, chains), end
            assert self._upcoming
            piece = next(self._upcoming)
            if self.carrier:
                piece = piece._replace(backend=self.carrier(piece.backend))
            self._piece = piece
        assert self._piece
        return self._piece

    def _drop_piece(self) -> None:
        if self._piece and self.carrier:
            self._piece.backend.__exit__()
        self._piece = None

    def _pieces(self, plan: Plan, chains: range, whole: range, each: int) -> Iterator[Piece]:
        """For the iterations in `whole`, which take `each` gradient numbers apiece."""
        batches, density, dtype = plan.batches, self.density, self.dtype
        assert batches
        threads, pool = self.threads, self.pool

        def fetch(span: range) -> Piece:
            indices = range(span.start * each, span.stop * each)
            part, drawn = fetch_batches(density, dtype, batches, plan.key, chains, indices)
            backend = CpuBackend(part, dtype, threads)
            backend.pool = pool
            return Piece(span, backend, replace(plan, batches=drawn))

        length = max(1, self._piece_rows // (len(chains) * each * batches.size))
        return ahead(fetch, (whole[at : at + length] for at in range(0, len(whole), length)))

    @cached_property
    def _whole(self) -> Backend:
        """For loops that need all the rows."""
        density, dtype, arrays = self.density, self.dtype, self.density.row_arrays()
        if self._chunked and not kernel_on_one_row(density, dtype).copies_rows:
            arrays = tuple(map(self._mapped, arrays))
        backend = (
            StreamedBackend(density, dtype, self.threads, self._piece_rows)
            if any_chunked(arrays)
            else CpuBackend(density.with_rows(arrays), dtype, self.threads)
        )
        backend.pool = self.pool
        return backend

    def _mapped(self, array: object) -> object:
        """As an array that the kernels need not copy, if it can be. One column may be rewritten."""
        if not isinstance(array, Chunked):
            return array
        dtype = self.dtype if array.dtype.kind == "f" else array.dtype
        if (own := array.in_place()) is not None and own.dtype == dtype:
            return own
        if array.ndim > 1 or any(a.ndim > 1 and a.in_place() is None for a in self._chunked):
            return array
        import tempfile

        with tempfile.TemporaryFile() as file:
            for rows in array.spans():
                file.write(array[rows].astype(dtype).data)
            file.flush()
            return np.asarray(np.memmap(file, dtype, "r"))
