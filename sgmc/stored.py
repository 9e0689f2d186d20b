"""Beginning, continuing and opening a stored run. It is imported on first use."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import __version__
from .results.trace import Trace
from .runner import Runner, assemble
from .samplers import Sampler
from .store import functions
from .store.draws import StoredDraws
from .store.files import read_path
from .store.saved import Saved
from .store.writer import Writer
from .targets.base import BaseTarget
from .tuning.planning import tune
from .tuning.request import Course, Request


def begin(store: Any, target: BaseTarget, request: Request, runner: Runner) -> Trace:
    with Writer.create(read_path("store", store), target, request, __version__) as writer:
        return _tune_and_run(writer, target, request, runner)


def resume(
    source: Any,
    target: BaseTarget,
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
        if known and known.seed != saved.request.seed:
            raise ValueError(f"The run at {folder} is no longer the one that this trace came from.")
        runner = runner_for(saved.request)
        functions.restore(saved, sampler, known.sampler if known else None)
        saved.check_target(target)
        if saved.course and (start := saved.checkpoint):
            course = saved.course.lengthened(saved.count, more, threads)
            draws = StoredDraws(writer, course, start, target._converter())
            return runner.go_on(target, course, start, draws)
        request = saved.request._replace(
            draws=more or saved.planned, threads=threads or saved.request.threads
        )
        return _tune_and_run(writer, target, request, runner)


def _tune_and_run(writer: Writer, target: BaseTarget, request: Request, runner: Runner) -> Trace:
    with request.engine(target) as engine:
        writer.read_data(target)
        course, start = tune(engine, request)
        writer.settle(target, course, start)
        draws = StoredDraws(writer, course, start, target._converter())
        run = runner.drive(target, engine, course, start, draws)
    return runner.finish(target, course, run)


def load(path: Any, target: BaseTarget | None, verify: bool) -> Trace:
    saved = Saved(read_path("path", path), verify)
    if target is None:
        target = saved.absent
    else:
        saved.check_target(target)
    if saved.course:
        parts = saved.course, saved.values, saved.scheduled
    else:
        empty = np.empty((saved.request.chains, 0, target.dim), saved.request.dtype)
        parts = _untuned(saved.request), empty, lambda name: np.empty(0)
    trace = assemble(target, *parts, saved.checkpoint, saved.folder)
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
    del settings["init"], settings["check"]
    return Course(request, None, 0, request.thin, settings, ())  # type: ignore[arg-type]
