"""Drives a backend through a plan, chunk by chunk, and collects the draws."""

import sys
import time
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sgmc._core import Array, DivergenceError

from .backends import Backend
from .plan import Checkpoint, Outcome, Plan, State, Status
from .sinks import Draws

if TYPE_CHECKING:
    from tqdm import tqdm

# In the units of Backend.work. Later chunks go by the clock.
FIRST_CHUNK_WORK = 3e5
PATIENCE_SECONDS = 1.5
ON_TRACE = " The draws so far are on this error's .trace."


class Segment(NamedTuple):
    """`error` is what ended the run early, if anything did. A run goes on from `checkpoint`."""

    draws: Draws
    checkpoint: Checkpoint
    error: BaseException | None


class Progress:
    """With `wanted` None, a bar appears only on a terminal or in a notebook, in a long run."""

    def __init__(self, wanted: bool | None) -> None:
        self._due = time.monotonic() + (PATIENCE_SECONDS if wanted is None else 0)
        if wanted is None:
            wanted = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._wanted = wanted
        self._bar: tqdm | None = None

    def advance(self, first: int, end: int, total: int) -> None:
        if self._bar is None and self._wanted and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(desc="Sampling", total=total, initial=first, unit_scale=True)
        if self._bar is not None:
            self._bar.update(end - first)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@np.errstate(all="ignore")
def run(
    backend: Backend,
    plan: Plan,
    start: Array | Checkpoint,
    draws: Draws,
    warmup: int = 0,
    thin: int = 1,
    progress: Progress | None = None,
) -> Segment:
    """Take `warmup` iterations, then fill `draws` from every `thin`-th one.

    `start` is the chains' first points, or an earlier run's checkpoint, which is left unchanged.
    The first draw kept is the one after those that `draws` counts. It may lie well past the
    checkpoint, since a chunk that fails still yields its early draws.
    """
    dynamics, keeping = plan.dynamics, plan.keeping(warmup, thin)
    total = keeping.iteration(draws.earlier + draws.capacity - 1) + 1
    if not isinstance(start, Checkpoint):
        start = Checkpoint(State.at(plan, start, backend.dtype))
    longest = max(1, backend.most_coefficients // dynamics.width) if dynamics.varies else total
    length = int(FIRST_CHUNK_WORK // (backend.work(plan) * len(start.state.position)))
    good, rows, error = start, None, None
    backend.expect(total)
    try:
        while (done := good.iteration) < total and error is None:
            room, began = draws.room(), time.perf_counter()
            made = draws.earlier + draws.count
            full = keeping.iteration(made + room.shape[1])
            chunk = keeping.chunk(done, min(done + max(1, min(length, longest)), full, total), made)
            if rows is None or dynamics.varies:
                statistics = dynamics.statistics(done, chunk.end)
                rows = dynamics.rows(plan.key, done, chunk.end, backend.dtype, statistics)
            # A chunk that fails spoils the state that it works on.
            state = good.state.copy()
            outcome = backend.advance(plan, state, chunk, rows, room)
            length = int((chunk.end - done) * min(16, backend.growth(time.perf_counter() - began)))
            draws.commit(range(chunk.next_kept - done, outcome.iteration - done, thin), statistics)
            if outcome.status == Status.FINISHED:
                if chunk.end == warmup:
                    state.tallies[:] = 0
                good = Checkpoint(state, chunk.end)
                draws.reached(good)
            else:
                h = statistics["step_size"]
                step_size = h[(outcome.iteration - done) % len(h)]
                error = outcome.error or divergence(outcome, step_size, ON_TRACE)
            if progress:
                progress.advance(done, outcome.iteration, total)
    except BaseException as raised:
        error = raised
    if progress:
        progress.close()
    return Segment(draws, good, error)


def divergence(outcome: Outcome, step_size: float, more: str = "") -> DivergenceError:
    error = DivergenceError(
        f"Chain {outcome.chain} diverged at iteration {outcome.iteration:,}, with step size "
        f"{step_size:.3g}. Try step_size={step_size / 10:.3g}, or step_size=None to have it "
        "chosen. If small steps diverge too, check the sign of the gradient and that the density "
        f"is proper.{more}"
    )
    error.chain, error.iteration = outcome.chain, outcome.iteration
    return error
