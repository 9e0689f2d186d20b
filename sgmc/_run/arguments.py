"""From the caller's arguments to a Run that has yet to be tuned, within the limits on its sizes."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from sgmc._core import Array, Density, Minibatch, streams
from sgmc._core.minibatch import check_minibatch
from sgmc._core.validation import (
    at_most,
    finite_array,
    one_of,
    require_memory,
    whole,
    whole_or_none,
)
from sgmc._data.design import is_sparse
from sgmc._samplers.base import Sampler

from .reports import read_reported
from .run import BACKENDS, Run, WarmsUp
from .tuning import pilot_size

MOST_CHAINS = 50_000_000
MOST_THREADS = 4096
MOST_ITERATIONS = 10**18
MOST_REPEATED_ROWS = 100_000_000
# What a pilot chain's windows of draws and gradients take for each coordinate, as measured.
PILOT_BYTES = 7000
STACK_BYTES = 2**23


def new_run(
    density: Density,
    sampler: Sampler | None,
    *,
    draws: int | None,
    warmup: int | None,
    thin: int,
    chains: int,
    init: object,
    minibatch: int | Minibatch | None,
    seed: object,
    backend: str,
    dtype: DTypeLike | None,
    threads: int | None,
    check: bool,
) -> Run:
    if sampler is not None and not isinstance(sampler, Sampler):
        raise TypeError(f"sampler must be a sampler such as sgmc.SGLD(), not {sampler!r}.")
    chosen = ["seed"] if seed is None else []
    if draws is None and density.default_draws != Density.default_draws:
        chosen.append("draws")
    chains = whole("chains", chains)
    one_of("backend", backend, BACKENDS)
    density.check_backend(backend)
    run = Run(
        density,
        sampler,
        draws=whole("draws", density.default_draws if draws is None else draws),
        warmup=whole_or_none("warmup", warmup, 0),
        thin=whole("thin", thin),
        chains=chains,
        init=None,
        minibatch=check_minibatch(minibatch, density.n_rows),
        seed=streams.resolve_seed(seed),
        backend=backend,
        dtype=None if dtype is None else _check_dtype(dtype),
        threads=whole_or_none("threads", threads),
        check=bool(check),
        chosen=tuple(chosen),
    )
    # The sizes come first, since a start for each of too many chains would take the memory.
    _check_sizes(run)
    return run if init is None else replace(run, init=check_init(density, init, chains))


def _check_dtype(dtype: DTypeLike) -> str:
    with suppress(TypeError):
        dtype = np.dtype(dtype).name
    one_of("dtype", dtype, ("float64", "float32"))
    return str(dtype)


def check_init(density: Density, init: object, chains: int, name: str = "init") -> Array:
    points = finite_array(name, density.joined(read_reported(density, init), name))
    shape = points.shape
    if not shape:
        points = np.full(density.dim, points)
    elif density.dim == 1 and shape == (chains,):
        points = np.reshape(points, (chains, 1))
    elif shape not in ((density.dim,), (1, density.dim), (chains, density.dim)):
        raise ValueError(
            f"{name} has shape {shape}. Give one point, shaped {(density.dim,)}, or one for each "
            f"chain, shaped {(chains, density.dim)}."
        )
    return density.unconstrain(points, name)[0]


def _check_sizes(run: Run) -> None:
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
