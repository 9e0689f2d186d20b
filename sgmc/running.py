"""From a driver's run to a trace, and from a trace to the caller."""

import numpy as np

from .backends import BACKENDS
from .diagnostics.gradients import Origin
from .errors import warn
from .request import Course
from .storage import Checkpoint, Draws
from .targets.base import BaseTarget
from .trace import Trace


def make_trace(target: BaseTarget, course: Course, draws: Draws, checkpoint: Checkpoint) -> Trace:
    values, settings = draws.values, dict(course.settings)
    stats = {name: draws.scheduled(name) for name in ("step_size", "temperature")}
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
    trace = Trace._kind(target)(values, stats, settings, origin)
    trace.warnings += course.warnings
    return trace


def conclude(trace: Trace, error: BaseException | None, check: bool) -> Trace:
    """Check the draws and warn, or raise what ended the run with the draws on it."""
    made, wanted = trace.draws.shape[1], trace.settings["draws"]
    try:
        if isinstance(error, KeyboardInterrupt) and made:
            trace.warnings.append(f"Interrupted after {made:,} of {wanted:,} draws, unchecked.")
        elif error:
            raise error
        elif check:
            trace.warnings += trace._diagnose()
        for message in trace.warnings:
            warn(message)
    except BaseException as raised:
        vars(raised)["trace"] = trace
        raise
    return trace
