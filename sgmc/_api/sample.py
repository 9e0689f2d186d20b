"""`sample`: target -> tuning -> plan -> backend, chunk by chunk -> draws -> trace -> checks."""

import os
import time
from typing import Any

from sgmc._core.density import Density
from sgmc._core.minibatch import Minibatch
from sgmc._engine.sinks import Draws, check_size
from sgmc._results.trace import Trace
from sgmc._run.limits import state_bytes
from sgmc._run.run import Request
from sgmc._run.tuning import tune
from sgmc._samplers.base import Sampler

from .c_target import check_target
from .execute import Runner


def sample(
    target: Density,
    sampler: Sampler | None = None,
    *,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    chains: int = 4,
    init: Any = None,
    minibatch: int | Minibatch | None = None,
    seed: Any = None,
    backend: str = "cpu",
    dtype: Any = None,
    threads: int | None = None,
    store: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool | None = None,
    check: bool = True,
) -> Trace:
    """Draw from a target. What is set is obeyed; what is None is chosen, and reported.

    sampler
        Such as SGLD(), SGHMC() or HMC(). By default an exact one where that is cheap, and
        otherwise SGHMC with weighted rows and control variates.
    draws, warmup, thin
        Each chain discards `warmup` iterations, then keeps the last of every `thin`, `draws` times.
        By default that is 1,000, unless the model says otherwise.
    init
        One starting point, or one a chain. Tuning counts as warm-up, and moves the chains on from
        there, unless `warmup` is 0. Named parameters may be given as a dict.
    minibatch
        A size or a Minibatch. A sampler with a step size uses all the data without one.
    seed
        A whole number. It gives the same bits for any `threads`, on one build and machine.
    backend
        "cpu" for the compiled loops, "cuda" for an NVIDIA GPU, or "numpy" for the same samplers as
        array code.
    dtype
        "float64" or "float32". By default float64, unless a regression's X is float32.
    store
        A new folder, to which the draws and the chains' state go as they are made. Memory then
        stays flat, `load` opens the run at any time, and `resume` continues it after a crash.
    executor
        A Dask client or a concurrent.futures.Executor, over whose workers the chains are spread.
        Tuning and the checks run here. The draws are the same as without it.
    progress
        None shows a bar on a terminal or in a notebook, once the run is long.
    check
        Diagnose the draws, and issue a SamplingWarning for each fault.

    A chain that blows up raises DivergenceError. That and any other exception from the run carries
    the draws so far as `.trace`. Ctrl-C returns them, with a warning. `resume` goes on from there.
    """
    started = time.monotonic()
    target = check_target(target)
    request = Request.checked(target, locals())
    runner = Runner(executor, progress, request.check, started).checked(backend)
    if store is not None:
        from . import stored_runs

        return stored_runs.begin(store, target, request, runner)
    shape = request.chains, request.draws, target.dim
    check_size(*shape, request.precision(target), besides=state_bytes(target, request))
    with request.engine(target) as engine:
        course, start = tune(engine, request)
        kept = Draws(*shape, engine.dtype, target.converter())
        run = runner.drive(target, engine, course, start, kept)
    return runner.finish(target, course, run)
