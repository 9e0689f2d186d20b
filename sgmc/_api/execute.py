"""Carrying out a course: backend -> draws -> trace -> checks."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sgmc._adapt.mode import SMALL_WORK
from sgmc._adapt.row_table import with_table
from sgmc._core.density import Density
from sgmc._core.errors import warn
from sgmc._core.validation import Array
from sgmc._engine import driver
from sgmc._engine.backends import BACKENDS, Backend
from sgmc._engine.backends.out_of_core import FetchingBackend
from sgmc._engine.plan import Checkpoint
from sgmc._engine.progress import Progress
from sgmc._engine.sinks import Draws
from sgmc._results.bare_trace import trace_class
from sgmc._results.diagnostics.gradients import Origin
from sgmc._results.pickling import identity_of
from sgmc._results.trace import Trace
from sgmc._run.run import Bookmark, Course


class Runner(NamedTuple):
    """How a run is carried out. None of this changes its draws."""

    executor: Any
    progress: bool | None
    check: bool
    started: float

    def checked(self, backend: str) -> "Runner":
        if self.executor is not None:
            from sgmc._engine.backends.remote import check_executor

            check_executor(self.executor, backend)
        return self

    def drive(
        self, target: Density, engine: Backend, course: Course, start: Checkpoint, draws: Draws
    ) -> driver.Segment:
        total = course.iterations(draws.capacity)
        with Progress(self.progress, total, self.started, start.iteration) as bar:
            arguments = course.plan, start, draws, course.warmup, course.thin, bar.advance
            if self.executor is None:
                return driver.run(engine, *arguments)
            from sgmc._engine.backends.remote import RemoteBackend

            if isinstance(engine, FetchingBackend) and engine.fetches(course.plan):
                # Rows are read here once, and the workers get only those that they will use.
                engine.carrier = partial(RemoteBackend, self.executor)
                return driver.run(engine, *arguments, driver.Pace(lambda s: 1 / s, 2**18))
            with RemoteBackend(self.executor, target, engine) as remote:
                return driver.run(remote, *arguments, driver.Pace(remote.growth, 2**18))

    def go_on(self, target: Density, course: Course, start: Checkpoint, draws: Draws) -> Trace:
        """For a run that was tuned earlier."""
        with course.engine(target) as engine:
            course = course._replace(plan=with_table(course.plan, engine))
            run = self.drive(target, engine, course, start, draws)
        return self.finish(target, course, run)

    def finish(self, target: Density, course: Course, run: driver.Segment) -> Trace:
        checkpoint, fault = run.draws.finish(run.checkpoint)
        trace = make_trace(target, course, run.draws, checkpoint)
        is_cheap = target.calls_python and target.work(None) <= SMALL_WORK
        if is_cheap and self.check and not (run.error or run.draws.folder):
            # The caller's functions may read variables that are changed before the run is resumed.
            identity_of(trace)
        return conclude(trace, fault or run.error, self.check, run.draws.record)


def make_trace(target: Density, course: Course, draws: Draws, checkpoint: Checkpoint) -> Trace:
    return assemble(target, course, draws.values, draws.scheduled, checkpoint, draws.folder)


def assemble(
    target: Density,
    course: Course,
    values: Array,
    scheduled: Callable[[str], Array],
    checkpoint: Checkpoint | None,
    folder: os.PathLike[str] | None,
) -> Trace:
    settings = dict(course.settings)
    stats = {name: scheduled(name) for name in ("step_size", "temperature")}
    if checkpoint:
        stats.update(course.plan.statistics(checkpoint.rates(course.warmup)))
    origin = Origin(
        target,
        course.plan,
        BACKENDS[settings["backend"]],
        np.dtype(settings["dtype"]).type,
        settings["threads"],
        len(values) * (course.warmup + values.shape[1] * course.thin),
        course.warmup,
        course.thin,
    )
    trace = trace_class(target)(values, stats, settings, origin)
    trace.warnings += (*target.warnings, *course.warnings)
    trace._bookmark = Bookmark(course, checkpoint, values.shape, folder)
    return trace


def conclude(
    trace: Trace,
    error: BaseException | None,
    check: bool,
    record: Callable[[list[str]], None] | None = None,
) -> Trace:
    """Check the draws and warn, or raise what ended the run with the draws on it."""
    made, wanted = trace.draws.shape[1], trace.settings["draws"]
    try:
        if isinstance(error, KeyboardInterrupt) and made:
            trace.warnings.append(
                f"Interrupted after {made:,} of {wanted:,} draws, unchecked. "
                "sgmc.resume(trace, target) makes the rest."
            )
        elif error:
            raise error
        elif check:
            findings = trace._diagnose()
            trace.warnings += findings
            if record:
                record(findings)
        for message in trace.warnings:
            # The model issued its own when it was made.
            if message not in trace._origin.target.warnings:
                warn(message)
    except BaseException as raised:
        vars(raised)["trace"] = trace
        raise
    return trace
