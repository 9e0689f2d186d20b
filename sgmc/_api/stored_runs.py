"""Beginning, continuing and opening a stored run. It is imported on first use."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sgmc import __version__
from sgmc._adapt.row_table import with_table
from sgmc._core.density import Density
from sgmc._results.trace import Trace
from sgmc._run.run import Course, Request
from sgmc._run.tuning import tune
from sgmc._samplers.base import Sampler
from sgmc._store import schedules, version1
from sgmc._store.files import read_path, require_room
from sgmc._store.reader import Saved
from sgmc._store.sink import StoredDraws
from sgmc._store.writer import Writer

from .execute import Runner, assemble

FORMER_PRIOR = (
    "This run was made under the default prior of an earlier sgmc, and this model has the present "
    "default, so its draws would be of another posterior. The run's own draws are still there: "
    "old = sgmc.load(path, model) summarises them and predicts. To go on, start a new run where it "
    "stopped, with sgmc.sample(model, init=old.draws[:, -1]), or give the model the earlier prior "
    "as prior=sgmc.Normal(mean, cov=cov), as the manual's page on storage explains."
)


def begin(store: Any, target: Density, request: Request, runner: Runner) -> Trace:
    folder = read_path("store", store)
    require_room(folder, request.chains, request.draws, target.dim, request.precision(target))
    with Writer.create(folder, target, request, __version__) as writer:
        return _tune_and_run(writer, target, request, runner)


def resume(
    source: Any,
    target: Density,
    more: int | None,
    threads: int | None,
    sampler: Sampler | None,
    runner_for: Callable[[Request], Runner],
) -> Trace:
    """`source` is the run's path, or a trace of it."""
    known = source._bookmark.course.request if isinstance(source, Trace) else None
    folder = source._bookmark.folder if known else read_path("trace_or_path", source)
    writer, saved = Writer.reopen(folder)
    with writer:
        if known:
            saved.check_seed(known.seed)
        runner = runner_for(saved.request)
        wanted = more or saved.planned - saved.count
        dtype = saved.values.dtype if saved.course else saved.request.precision(target)
        require_room(folder, saved.request.chains, wanted, saved.absent.dim, dtype)
        if saved.own_target(target) is not target:
            raise ValueError(FORMER_PRIOR)
        own = known.sampler if known else None
        request = schedules.restored_request(saved.request, sampler, own)
        if not (saved.course and (start := saved.checkpoint)):
            request = request._replace(draws=wanted, threads=threads or request.threads)
            return _tune_and_run(writer, target, request, runner)
        course = schedules.restored_course(saved.course, request, saved.scheduled)
        course = course.lengthened(saved.count, more, threads)
        with course.engine(target) as engine:
            if saved.is_version_1:
                course = course._replace(plan=version1.with_weighting(course.plan, engine))
                writer.migrate(target, course, start)
            course = course._replace(plan=with_table(course.plan, engine))
            draws = StoredDraws(writer, course, start, target.converter())
            run = runner.drive(target, engine, course, start, draws)
        return runner.finish(target, course, run)


def _tune_and_run(writer: Writer, target: Density, request: Request, runner: Runner) -> Trace:
    with request.engine(target) as engine:
        writer.read_data(target)
        course, start = tune(engine, request)
        writer.settle(target, course, start)
        draws = StoredDraws(writer, course, start, target.converter())
        run = runner.drive(target, engine, course, start, draws)
    return runner.finish(target, course, run)


def load(path: Any, target: Density | None, verify: bool) -> Trace:
    saved = Saved(read_path("path", path), verify)
    target = saved.absent if target is None else saved.own_target(target)
    if saved.course:
        parts = saved.course, saved.values, saved.scheduled
    else:
        empty = np.empty((saved.request.chains, 0, target.dim), saved.request.dtype)
        parts = _untuned(saved.request), empty, lambda name: np.empty(0)
    trace = assemble(target, *parts, saved.checkpoint, saved.folder)
    trace._origin = replace(trace._origin, known=saved.portable_identity)
    if saved.count < saved.planned:
        trace.warnings.append(
            f"This run has made {saved.count:,} of {saved.planned:,} draws, which are unchecked. "
            "If it has stopped, sgmc.resume(path, target) makes the rest."
        )
    elif saved.findings is None and saved.request.check:
        trace.warnings.append("These draws are unchecked. sgmc.resume(path, target) checks them.")
    trace.warnings += saved.findings or ()
    return trace


def _untuned(request: Request) -> Course:
    """With no plan, and only the settings that the caller gave."""
    sampler = request.sampler
    settings = {**request._asdict(), **(vars(sampler) if sampler else {})}
    settings["sampler"] = type(sampler).__name__ if sampler else None
    settings["exact"] = False
    del settings["init"], settings["check"]
    return Course(request, None, 0, request.thin, settings, ())  # type: ignore[arg-type]
