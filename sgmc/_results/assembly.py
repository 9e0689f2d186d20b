"""From a run and its draws to a checked trace."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from sgmc._adapt.abilities import SMALL_WORK
from sgmc._core.errors import warn
from sgmc._core.validation import Array
from sgmc._engine.sinks import Draws
from sgmc._run.run import Run

from .bare_trace import trace_class
from .pickling import identity_of
from .result import Result
from .trace import Trace

if TYPE_CHECKING:
    from sgmc._store.identity import Identity


def finish(run: Run, draws: Draws, error: BaseException | None, check: bool) -> Trace:
    trace, density = make_trace(run, draws.values, draws.scheduled, draws.folder), run.density
    is_cheap = density.calls_python and density.work(None) <= SMALL_WORK
    if is_cheap and check and not (error or draws.folder):
        # The caller's functions may read variables that are changed before the run is resumed.
        identity_of(trace)
    return conclude(trace, error, check, draws.record)


def make_trace(
    run: Run,
    values: Array,
    scheduled: Callable[[str], Array],
    folder: os.PathLike[str] | None = None,
    identity: "Identity | None" = None,
) -> Trace:
    stats = {name: scheduled(name) for name in ("step_size", "temperature")}
    if run.checkpoint:
        stats.update(run.plan.statistics(run.checkpoint.rates(run.warmup_iterations)))
    result = Result(run, values.shape, folder, run.warmup_iterations, run.thin_iterations, identity)
    trace = trace_class(run.density)(values, stats, dict(run.settings), result)
    trace.warnings += (*run.density.warnings, *run.warnings)
    return trace


def with_result(trace: Trace, result: Result) -> Trace:
    """A new trace of the same draws, such as one that has its target again."""
    twin = trace_class(result.density)(trace.draws, dict(trace.stats), dict(trace.settings), result)
    twin.warnings = list(trace.warnings)
    return twin


def result_of(trace: Trace) -> Result:
    return trace._result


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
            if message not in trace._result.density.warnings:
                warn(message)
    except BaseException as raised:
        vars(raised)["trace"] = trace
        raise
    return trace
