"""`sample`: target -> tuning -> plan -> backend, chunk by chunk -> draws -> trace -> checks."""

import os
import time
from typing import Any

import numpy as np

from . import driver, streams
from .backends import BACKENDS, Backend
from .diagnostics.gradients import Origin
from .errors import warn
from .minibatch import Minibatch, check_minibatch
from .progress import Progress
from .samplers import Sampler
from .storage import Draws, check_size
from .targets.base import BaseTarget, check_target
from .trace import Trace
from .tuning import Tuned, make_plan
from .validation import Array, one_of, whole


def sample(
    target: BaseTarget,
    sampler: Sampler | None = None,
    *,
    draws: int = 1000,
    warmup: int | None = None,
    thin: int = 1,
    chains: int = 4,
    init: Any = None,
    minibatch: int | Minibatch | None = None,
    seed: Any = None,
    backend: str = "cpu",
    dtype: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
    check: bool = True,
) -> Trace:
    """Draw from a target. What is set is obeyed; what is None is chosen, and reported.

    sampler
        SGLD, SGHMC or HMC. By default, exact HMC where that is cheap, and otherwise SGHMC with
        weighted rows and control variates.
    draws, warmup, thin
        Each chain discards `warmup` iterations, then keeps the last of every `thin`, `draws` times.
    init
        One starting point, or one a chain. Tuning counts as warm-up, and moves the chains on from
        there, unless `warmup` is 0.
    minibatch
        A size or a Minibatch. A sampler with a step size uses all the data without one.
    seed
        A whole number. It gives the same bits for any `threads`, on one build and machine.
    backend
        "cpu" for the compiled loops, "cuda" for an NVIDIA GPU, or "numpy" for the same samplers as
        array code.
    dtype
        "float64" or "float32". By default float64, unless a regression's X is float32.
    progress
        None shows a bar on a terminal or in a notebook, once the run is long.
    check
        Diagnose the draws, and issue a SamplingWarning for each fault.

    A chain that blows up raises DivergenceError. That and any other exception from the run carries
    the draws so far as `.trace`. Ctrl-C returns them, with a warning.
    """
    started = time.monotonic()
    check_target(target)
    if sampler is not None and not isinstance(sampler, Sampler):
        raise TypeError(f"sampler must be a sampler such as sgmc.SGLD(), not {sampler!r}.")
    draws, thin, chains = whole("draws", draws), whole("thin", thin), whole("chains", chains)
    warmup = None if warmup is None else whole("warmup", warmup, 0)
    one_of("backend", backend, BACKENDS)
    minibatch, start = check_minibatch(minibatch, target.n_rows), _check_init(target, init, chains)
    precision = target._dtype if dtype is None else _check_dtype(dtype)
    check_size(chains, draws, target.dim, precision)
    given = {"warmup": warmup, "seed": seed, "dtype": dtype, "threads": threads}
    seed = streams.resolve_seed(seed)
    threads = _cores() if threads is None else whole("threads", threads)

    with BACKENDS[backend](target, precision, threads) as engine, np.errstate(all="ignore"):
        key = streams.key_from(seed)
        tuned = make_plan(engine, sampler, minibatch, start, chains, key, check, dtype is None)
        if warmup is None:
            warmup = tuned.default_warmup(draws * thin)
        elif warmup == 0 and start is not None:
            tuned = tuned._replace(start=np.broadcast_to(start, tuned.start.shape))
        convert = Trace._kind(target)._converter(target)
        kept = Draws(chains, draws, target.dim, engine.dtype, convert)
        skipped, every = warmup * tuned.stride, thin * tuned.stride
        total = tuned.plan.keeping(skipped, every).iteration(draws - 1) + 1
        with Progress(progress, total, started) as bar:
            run = driver.run(engine, tuned.plan, tuned.start, kept, skipped, every, bar.advance)

        settings = tuned.settings(sampler, minibatch, given)
        settings.update(draws=draws, warmup=warmup, thin=thin, chains=chains, seed=seed)
        settings.update(backend=backend, dtype=engine.dtype.__name__, threads=threads)
        trace = _trace(target, engine, tuned, run, settings, skipped, every)

    trace.warnings += tuned.warnings
    if isinstance(run.error, KeyboardInterrupt) and kept.count:
        trace.warnings.append(f"Interrupted after {kept.count:,} of {draws:,} draws, unchecked.")
    elif run.error:
        vars(run.error)["trace"] = trace
        raise run.error
    try:
        if check and not run.error:
            trace.warnings += trace._diagnose()
        for message in trace.warnings:
            warn(message)
    except BaseException as error:
        vars(error)["trace"] = trace
        raise
    return trace


def _check_init(target: BaseTarget, init: Any, chains: int) -> Array | None:
    if init is None:
        return None
    shape = np.shape(init)
    if not shape:
        init = np.full(target.dim, init)
    elif target.dim == 1 and shape == (chains,):
        init = np.reshape(init, (chains, 1))
    elif shape not in ((target.dim,), (1, target.dim), (chains, target.dim)):
        raise ValueError(
            f"init has shape {shape}. Give one point, shaped {(target.dim,)}, or one for each "
            f"chain, shaped {(chains, target.dim)}."
        )
    return target._free_points(init, "init")[0]


def _check_dtype(dtype: Any) -> type:
    one_of("dtype", np.dtype(dtype).name, ("float64", "float32"))
    return np.dtype(dtype).type


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _trace(
    target: BaseTarget,
    engine: Backend,
    tuned: Tuned,
    run: driver.Run,
    settings: dict[str, Any],
    warmup: int,
    thin: int,
) -> Trace:
    values = run.draws.values
    stats = {name: run.draws.scheduled(name) for name in ("step_size", "temperature")}
    stats.update(tuned.plan.statistics(run.tallies))
    iterations = len(values) * (warmup + values.shape[1] * thin)
    origin = Origin(
        target, tuned.plan, type(engine), engine.dtype, engine.threads, iterations, warmup, thin
    )
    return Trace._kind(target)(values, stats, settings, origin)
