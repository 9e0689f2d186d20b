"""`sample`: the arguments become a Run, which is executed, and its draws become a Trace."""

import os
from typing import Any

from sgmc._core import BaseTarget, Minibatch
from sgmc._core.progress import Progress
from sgmc._engine.backends.remote import check_executor
from sgmc._engine.sinks import check_size
from sgmc._results.ending import KeepsOwnDraws, finish
from sgmc._results.trace import Trace
from sgmc._run.arguments import new_run, state_bytes
from sgmc._run.reports import added_columns
from sgmc._samplers.base import Sampler

from .c_target import check_target
from .execute import execute, in_memory


def sample(
    target: BaseTarget,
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
        By default that is 1,000, unless the target says otherwise.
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
        "float64" or "float32". By default float64, unless the target's data are float32.
    store
        A new folder, to which the draws and the chains' state go as they are made. Memory then
        stays flat, `load` opens the run at any time, and `resume` continues it after a crash.
    executor
        A Dask client or a concurrent.futures.Executor, over whose workers the chains are spread.
        Tuning and the checks run here. The draws are the same as without it.
    progress
        None shows a bar that names the phase, on a terminal or in a notebook, after a second.
        False also silences the notice that a run will be slow.
    check
        Diagnose the draws, and issue a SamplingWarning for each fault.

    A chain that blows up raises DivergenceError. That and any other exception from the run carries
    the draws so far as `.trace`. Ctrl-C returns them, with a warning. `resume` goes on from there.
    """
    run = new_run(
        check_target(target),
        sampler,
        draws=draws,
        warmup=warmup,
        thin=thin,
        chains=chains,
        init=init,
        minibatch=minibatch,
        seed=seed,
        backend=backend,
        dtype=dtype,
        threads=threads,
        check=check,
    )
    check_executor(executor, run.backend)
    if store is not None:
        from sgmc._store.writer import Writer  # on use, to keep `import sgmc` quick

        with Progress(progress) as bar, Writer.create(store, run) as writer:
            ending = execute(run, writer.sink, executor=executor, progress=bar)
            return finish(*ending, run.check)
    kept = run.density.always_kept if isinstance(run.density, KeepsOwnDraws) else run.density.dim
    kept += added_columns(run.density)
    recorded = run.chains * run.draws * (run.sampler.recorded_bytes if run.sampler else 0)
    check_size(run.chains, run.draws, kept, run.precision, besides=state_bytes(run) + recorded)
    with Progress(progress) as bar:
        return finish(*execute(run, in_memory, executor=executor, progress=bar), run.check)
