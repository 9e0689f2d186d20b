"""The limits on a run's sizes, and the memory that it takes besides its draws."""

import math

import numpy as np

from sgmc._core.minibatch import Minibatch
from sgmc._core.validation import at_most, require_memory
from sgmc._data.design import is_sparse
from sgmc._samplers.base import WarmsUp

from .pilot_run import pilot_size
from .run import Run

MOST_CHAINS = 50_000_000
MOST_THREADS = 4096
MOST_ITERATIONS = 10**18
MOST_REPEATED_ROWS = 100_000_000
# What a pilot chain's windows of draws and gradients take for each coordinate, as measured.
PILOT_BYTES = 4000
STACK_BYTES = 2**23


def check_sizes(run: Run) -> None:
    """Refuse a run that cannot fit, before any of its memory is taken."""
    chains, sampler = run.chains, run.sampler
    at_most("chains", chains, MOST_CHAINS, "Use fewer chains, with more draws each.")
    iterations = (run.warmup or 0) + run.draws * run.thin
    at_most("warmup + draws * thin", iterations, MOST_ITERATIONS, "Ask for fewer.")
    check_threads(run.threads, chains)
    require_memory(
        state_bytes(run),
        f"The state of {chains:,} chains in {run.density.dim:,} dimensions",
        "Use fewer chains" + (" or temperatures." if _replicas(run) > 1 else "."),
    )
    if not (sampler and sampler.is_complete) and not isinstance(run.density, WarmsUp):
        require_memory(
            PILOT_BYTES * pilot_size(chains) * run.density.dim,
            f"Tuning in {run.density.dim:,} dimensions",
            "State all of a sampler's settings, as in HMC(step_size=0.01, n_steps=20).",
        )
    if isinstance(run.minibatch, Minibatch):
        _check_batch(run, run.minibatch.size)


def check_threads(threads: int | None, chains: int) -> None:
    if threads:
        remedy = "Leave threads as None, for one on each core."
        at_most("threads", threads, MOST_THREADS, remedy)
        started = min(threads, chains)
        require_memory(STACK_BYTES * started, f"The stacks of {started:,} threads", remedy)


def state_bytes(run: Run) -> int:
    """Each chain has a start, and several copies of its position, momentum and tallies."""
    coordinate = 16 + 8 * np.dtype(run.precision).itemsize
    return run.chains * _replicas(run) * (coordinate * run.density.dim + 100)


def _replicas(run: Run) -> int:
    return len(run.sampler.ladder(run.density.dim)) if run.sampler else 1


def _check_batch(run: Run, size: int) -> None:
    """Only a batch that repeats rows can be larger than the data, which already fits."""
    if not run.density.n_rows or size <= run.density.n_rows:
        return
    remedy = f"Use a smaller one, or minibatch=None for all {run.density.n_rows:,} rows."
    at_most("The minibatch size", size, MOST_REPEATED_ROWS, remedy)
    # Each row's number and factor are held for all the chains that move together.
    row = 16 * min(run.chains, 64)
    if run.density.calls_python or run.backend == "numpy":
        arrays = [array for array in run.density.row_arrays() if array is not None]
        numbers = sum(a.nnz if is_sparse(a) else math.prod(a.shape) for a in arrays)
        row += 24 * (numbers // run.density.n_rows)
    require_memory(size * row, f"A minibatch of {size:,} rows", remedy)
