"""Drives a backend through a plan, chunk by chunk, and collects the draws."""

import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sgmc._core import Array, DivergenceError
from sgmc._core.progress import Progress

from .backends import Backend
from .plan import Checkpoint, Outcome, Plan, State, Status
from .sinks import Draws

# In the units of Backend.work. Later chunks go by the clock.
FIRST_CHUNK_WORK = 3e5
ON_TRACE = " The draws so far are on this error's .trace."


class Segment(NamedTuple):
    """`error` is what ended the run early, if anything did. A run goes on from `checkpoint`."""

    draws: Draws
    checkpoint: Checkpoint
    error: BaseException | None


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
    done, made, rows, error = start.iteration, draws.earlier + draws.count, None, None
    backend.expect(total)
    chains = backend.start(plan, start, draws)
    try:
        while done < total and error is None:
            if progress:
                progress.show("warming up" if done < warmup else "sampling", done, total)
            full, began = keeping.iteration(made + chains.room()), time.perf_counter()
            chunk = keeping.chunk(done, min(done + max(1, min(length, longest)), full, total), made)
            if rows is None or dynamics.varies:
                statistics = dynamics.statistics(done, chunk.end)
                rows = dynamics.rows(plan.key, done, chunk.end, backend.dtype, statistics)
            outcome = chains.advance(chunk, rows)
            length = int((chunk.end - done) * min(16, backend.growth(time.perf_counter() - began)))
            kept = range(chunk.next_kept - done, outcome.iteration - done, thin)
            chains.commit(kept, statistics)
            if outcome.status == Status.FINISHED:
                chains.reached(chunk.end, clear_tallies=chunk.end == warmup)
                done, made = chunk.end, made + len(kept)
            else:
                h = statistics["step_size"]
                step_size = h[(outcome.iteration - done) % len(h)]
                error = outcome.error or divergence(outcome, step_size, ON_TRACE)
        chains.settle()
        if progress and error is None:
            progress.show("sampling", total, total)
    except BaseException as raised:
        error = error or raised
        # If that fails too, the run goes on from an earlier checkpoint.
        with suppress(Exception):
            chains.settle()
    return Segment(draws, chains.checkpoint, error)


def divergence(outcome: Outcome, step_size: float, more: str = "") -> DivergenceError:
    error = DivergenceError(
        f"Chain {outcome.chain} diverged at iteration {outcome.iteration:,}, with step size "
        f"{step_size:.3g}. Try step_size={step_size / 10:.3g}, or step_size=None to have it "
        "chosen. If small steps diverge too, check the sign of the gradient and that the density "
        f"is proper.{more}"
    )
    error.chain, error.iteration = outcome.chain, outcome.iteration
    return error
