"""The way from a run's draws to a checked trace, however the run ended."""

from collections.abc import Iterator
from contextlib import contextmanager

from sgmc._adapt.abilities import SMALL_WORK
from sgmc._core import Density
from sgmc._core.errors import warn
from sgmc._core.progress import phase
from sgmc._engine import Draws
from sgmc._run.run import Run

from .result import Result
from .trace import Trace, result_of, trace_of


class OwnDraws(Draws):
    """A sink that makes its own kind of result."""

    def result(self, run: Run) -> Result:
        raise NotImplementedError


class KeepsOwnDraws(Density):
    """A model whose runs in memory may keep every draw of only `always_kept` coordinates."""

    always_kept: int

    def in_memory(self, run: Run, earlier: Result | None) -> OwnDraws | None:
        """With the draws of any `earlier` part of the run. None if it keeps them all."""
        raise NotImplementedError


def finish(run: Run, draws: Draws, error: BaseException | None, check: bool) -> Trace:
    """Check the draws and warn, or raise what ended the run with the draws on it."""
    try:
        trace = _trace(run, draws)
    except KeyboardInterrupt as raised:
        trace, error = _trace(run, draws), error or raised
    density = run.density
    with _carrying(trace):
        try:
            if error:
                raise error
            if check:
                phase("checking")
                if density.calls_python and density.work(None) <= SMALL_WORK and not draws.folder:
                    # The caller's functions may read variables that change before a resume.
                    result_of(trace).identify()
                draws.record(_check(trace))
            _warn(trace)
        except KeyboardInterrupt:
            if not result_of(trace).made:
                raise
            trace.warnings.append(_interruption(result_of(trace).made, trace.settings["draws"]))
            _warn(trace)
    return trace


def conclude(trace: Trace, check: bool) -> Trace:
    """For draws that the caller asks for in a loop, which Ctrl-C must be able to break."""
    with _carrying(trace):
        if check:
            _check(trace)
        _warn(trace)
    return trace


def _trace(run: Run, draws: Draws) -> Trace:
    if isinstance(draws, OwnDraws):
        return trace_of(draws.result(run))
    result = Result(run, draws.values, draws.statistic, draws.folder)
    result.known_report = draws.reported
    return trace_of(result)


@contextmanager
def _carrying(trace: Trace) -> Iterator[None]:
    try:
        yield
    except BaseException as raised:
        vars(raised)["trace"] = trace
        raise


def _check(trace: Trace) -> list[str]:
    # At temperature 0 the run is an optimiser, which makes no claim to sample.
    findings = trace._problems() if trace.stats["temperature"][-1] else []
    trace.warnings += findings
    return findings


def _interruption(made: int, wanted: int) -> str:
    remedy = "makes the rest" if made < wanted else "checks them"
    return (
        f"Interrupted after {made:,} of {wanted:,} draws, unchecked. "
        f"sgmc.resume(trace, target) {remedy}."
    )


def _warn(trace: Trace) -> None:
    for message in trace.warnings:
        # The model issued its own when it was made.
        if message not in result_of(trace).density.warnings:
            warn(message)
