"""Carrying out a run, wherever its draws go: tune it if need be, and drive its backend."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from sgmc._adapt.batches import with_table
from sgmc._core.progress import Progress, phase
from sgmc._engine import Backend, Draws, driver
from sgmc._engine.backends.remote import spread
from sgmc._results.ending import KeepsOwnDraws
from sgmc._results.result import Result
from sgmc._run.run import Run, cores
from sgmc._run.tuning import tune

# Makes the place for the draws of a run that has been tuned.
Sink = Callable[[Run], Draws]


def execute(
    run: Run,
    sink: Sink,
    *,
    backend: Backend | None = None,
    executor: object = None,
    progress: Progress | None = None,
) -> tuple[Run, Draws, BaseException | None]:
    """Fill the sink. `backend` is for a caller that keeps one open from `prepare`.

    Returns the run as of where its chains stopped, the draws, and any error that ended it early.
    """
    if progress:
        threads = 1 if run.density.calls_python else run.threads or cores()
        each = (run.warmup or 0) + run.draws * run.thin
        progress.serial_draws = each * math.ceil(run.chains / threads)
    with ExitStack() as resources:
        if backend is None:
            run, backend = prepare(run, resources)
        assert run.checkpoint
        draws = sink(run)
        if executor is not None:
            backend = spread(executor, backend, run.plan, resources)
        warmup, thin = run.warmup_iterations, run.thin_iterations
        segment = driver.run(backend, run.plan, run.checkpoint, draws, warmup, thin, progress)
        error = segment.error
        try:
            resources.close()
            checkpoint, fault = draws.finish(segment.checkpoint)
        except KeyboardInterrupt as raised:
            # The first Ctrl-C must lose no draw. A second one gives up.
            if isinstance(error, KeyboardInterrupt):
                raise
            (checkpoint, fault), error = draws.finish(segment.checkpoint), error or raised
    return run.at(checkpoint), draws, fault or error


def prepare(run: Run, resources: ExitStack) -> tuple[Run, Backend]:
    """The run with nothing left to choose, and its backend, which `resources` will close."""
    if run.checkpoint is None:
        return tune(run, resources)
    phase("preparing to go on")
    backend = resources.enter_context(run.open_backend())
    return replace(run, tuned_plan=with_table(run.plan, backend)), backend


def in_memory(run: Run, earlier: Result | None = None) -> Draws:
    """With the draws of any `earlier` part of the run."""
    density = run.density
    if isinstance(density, KeepsOwnDraws) and (own := density.in_memory(run, earlier)):
        return own
    draws = Draws(run.chains, run.draws, density.dim, run.precision, density.converter())
    if earlier:
        names = *run.plan.dynamics.per_draw, *run.plan.dynamics.recorded
        draws.refill(earlier.draws, {name: earlier.stats[name] for name in names})
    return draws
