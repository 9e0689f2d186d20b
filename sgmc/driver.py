"""Drives a backend through a plan, chunk by chunk, and collects the draws."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .backends import Backend
from .errors import DivergenceError
from .plan import Chunk, Outcome, Plan, State, Status
from .storage import Draws
from .validation import Array

# Short enough for a lively progress bar, and long enough to hide Python's share.
CHUNK_SECONDS = 0.1
# Keeps the coefficients of a chunk within the processor's cache.
MOST_ROWS = 2**14


@dataclass(frozen=True, eq=False)
class Run:
    """The draws are unconstrained. `error` is what ended the run early, if anything did."""

    draws: Draws
    state: State
    tallies: Array  # per iteration after warm-up
    error: BaseException | None


def run(
    backend: Backend,
    plan: Plan,
    start: Array,
    draws: Draws,
    warmup: int = 0,
    thin: int = 1,
    advanced: Callable[[int], object] | None = None,
) -> Run:
    """Take `warmup` iterations, then fill `draws` from every `thin`-th one."""
    dynamics, keeping = plan.dynamics, plan.keeping(warmup, thin)
    total = keeping.iteration(draws.capacity - 1) + 1
    state = State.at(plan, start, backend.dtype)
    tallies = state.tallies.copy()
    most = max(1, MOST_ROWS // dynamics.width) if dynamics.varies else total
    size = int(3e5 // (backend.work(plan) * len(start)))
    done, error = 0, None
    try:
        while done < total and error is None:
            began = time.perf_counter()
            end = min(done + max(1, min(size, most)), keeping.boundary(done), total)
            chunk = Chunk(done, end, keeping.iteration(draws.count), thin, done < warmup)
            h, T = dynamics.schedules(done, end)
            rows = dynamics.rows(h, T, plan.key, done, end, backend.dtype)
            outcome = backend.advance(plan, state, chunk, rows, draws.room())
            kept = range(chunk.next_kept - done, outcome.iteration - done, thin)
            draws.commit(kept, h, T)
            if outcome.status != Status.FINISHED:
                error = outcome.error or _divergence(
                    outcome, h[(outcome.iteration - done) % len(h)]
                )
            if end == warmup:
                state.tallies[:] = 0
            elif error is None and end > warmup and plan.statistics(tallies):
                tallies = state.tallies / (end - warmup)
            if advanced:
                advanced(outcome.iteration - done)
            seconds = time.perf_counter() - began
            size = int((end - done) * min(16, CHUNK_SECONDS / seconds))
            done = end
    except BaseException as raised:
        error = raised
    return Run(draws, state, tallies, error)


def _divergence(outcome: Outcome, step_size: np.floating) -> DivergenceError:
    error = DivergenceError(
        f"Chain {outcome.chain} diverged at iteration {outcome.iteration:,}, with step size "
        f"{step_size:.3g}. Try step_size={step_size / 10:.3g}, or step_size=None to have it "
        "chosen. If small steps diverge too, check the sign of the gradient and that the density "
        "is proper. The draws so far are on this error's .trace."
    )
    error.chain, error.iteration = outcome.chain, outcome.iteration
    return error
