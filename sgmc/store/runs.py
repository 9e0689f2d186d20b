"""Beginning, continuing and opening a stored run."""

from typing import Any

import numpy as np

from ..results.trace import Trace
from ..runner import Runner, assemble
from ..running.draws import Checkpoint
from ..targets.base import BaseTarget
from ..tuning.request import Course, Request
from .draws import StoredDraws
from .files import read_path
from .saved import Saved
from .writer import Writer


def begin(store: Any, target: BaseTarget, request: Request, runner: Runner) -> Trace:
    with Writer.create(read_path("store", store), target, request) as writer:
        return tune_and_run(writer, target, request, runner)


def tune_and_run(writer: Writer, target: BaseTarget, request: Request, runner: Runner) -> Trace:
    with request.engine(target) as engine, np.errstate(all="ignore"):
        writer.read_data(target)
        course, start = request.tune(engine)
        writer.settle(target, course, start)
        run = runner.drive(target, engine, course, start, _draws(writer, target, course, start))
    return runner.finish(target, course, run)


def go_on(
    writer: Writer, target: BaseTarget, course: Course, start: Checkpoint, runner: Runner
) -> Trace:
    with course.engine(target) as engine, np.errstate(all="ignore"):
        run = runner.drive(target, engine, course, start, _draws(writer, target, course, start))
    return runner.finish(target, course, run)


def _draws(writer: Writer, target: BaseTarget, course: Course, start: Checkpoint) -> StoredDraws:
    return StoredDraws(writer, course, start, target._converter())


def trace_of(saved: Saved, target: BaseTarget) -> Trace:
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
