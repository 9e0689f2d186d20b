"""Carrying out a run, wherever its draws go: tune it if need be, and drive its backend."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sgmc._adapt.batches import with_table
from sgmc._engine import driver
from sgmc._engine.backends import Backend
from sgmc._engine.backends.out_of_core import FetchingBackend
from sgmc._engine.progress import Progress
from sgmc._engine.sinks import Draws
from sgmc._run.run import Run
from sgmc._run.tuning import tune

# Makes the place for the draws of a run that has been tuned.
Sink = Callable[[Run], Draws]


class Ending(NamedTuple):
    """`run` has its checkpoint where the chains stopped. `error` is what stopped them early."""

    run: Run
    draws: Draws
    error: BaseException | None


def execute(
    run: Run,
    sink: Sink,
    *,
    backend: Backend | None = None,
    executor: Any = None,
    progress: bool | None = False,
) -> Ending:
    """Fill the sink. `backend` is for a caller that keeps one open from `prepare`."""
    started = time.monotonic()
    with ExitStack() as resources:
        if backend is None:
            run, backend = prepare(run, resources)
        assert run.checkpoint
        draws, pace = sink(run), None
        if executor is not None:
            backend, pace = _spread(backend, run, executor, resources)
        with Progress(
            progress, run.iterations(draws.capacity), started, run.checkpoint.iteration
        ) as bar:
            kept = run.warmup_iterations, run.thin_iterations
            segment = driver.run(backend, run.plan, run.checkpoint, draws, *kept, bar.advance, pace)
    checkpoint, fault = draws.finish(segment.checkpoint)
    return Ending(replace(run, checkpoint=checkpoint), draws, fault or segment.error)


def prepare(run: Run, resources: ExitStack) -> tuple[Run, Backend]:
    """The run with nothing left to choose, and its backend, which `resources` will close."""
    if run.checkpoint is None:
        return tune(run, resources)
    backend = resources.enter_context(run.open_backend())
    return replace(run, tuned_plan=with_table(run.plan, backend)), backend


def in_memory(run: Run) -> Draws:
    return Draws(run.chains, run.draws, run.density.dim, run.precision, run.density.converter())


def _spread(
    local: Backend, run: Run, executor: Any, resources: ExitStack
) -> tuple[Backend, driver.Pace]:
    from sgmc._engine.backends.remote import RemoteBackend

    if isinstance(local, FetchingBackend) and local.fetches(run.plan):
        # Rows are read here once, and the workers get only those that they will use.
        local.carrier = partial(RemoteBackend, executor)
        return local, driver.Pace(lambda seconds: 1 / seconds, 2**18)
    remote = resources.enter_context(RemoteBackend(executor, run.density, local))
    return remote, driver.Pace(remote.growth, 2**18)


def check_executor(executor: Any, run: Run) -> None:
    if executor is not None:
        from sgmc._engine.backends import remote

        remote.check_executor(executor, run.backend)
