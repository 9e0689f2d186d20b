"""`load` and `resume`."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sgmc._core.density import Density
from sgmc._core.validation import whole_or_none
from sgmc._engine.sinks import Draws
from sgmc._results.bare_trace import trace_class
from sgmc._results.pickling import identity_of
from sgmc._results.trace import Trace
from sgmc._run.run import Request
from sgmc._samplers.base import Sampler

from .c_target import check_target
from .execute import Runner


def load(
    path: str | os.PathLike[str] | Trace, target: Density | None = None, *, verify: bool = True
) -> Trace:
    """Open a stored run, whether finished, still running or killed, as of its last commit.

    The draws stay on disk: `trace.draws` is a read-only memory map. Nothing is written.

    path
        The run's folder. Or a trace that lacks its target, as one that was pickled does, which
        is then returned as a new trace with `target`.
    target
        Needed only to predict, or for checks that take gradients. It must be the run's own.
    verify
        Read the draws once, to test them against their checksum. False opens a run of any size
        at once, and still notices a truncated file.
    """
    if isinstance(path, Trace) and target is not None:
        return _with_target(path, check_target(target))
    from . import stored_runs

    return stored_runs.load(path, None if target is None else check_target(target), verify)


def resume(
    trace_or_path: Trace | str | os.PathLike[str],
    target: Density,
    *,
    draws: int | None = None,
    sampler: Sampler | None = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    check: bool | None = None,
) -> Trace:
    """Go on with a run, and return all its draws: the very ones it would have made unbroken.

    trace_or_path
        A stored run, or a trace of one, goes on in its folder, from the last commit. Any other
        trace is left as it is, and the longer one is made in memory.
    target
        The same model on the same data. Any other is refused.
    draws
        How many more to make. By default, the rest of those first asked for.
    sampler
        Only for a stored or pickled run with a schedule that is your own function, which is not
        kept. The function is taken from here, and nothing else is.
    threads, executor, progress, check
        As for `sample`. `threads` and `check` stay as they were, unless given.
    """
    started = time.monotonic()
    target = check_target(target)
    more, threads = whole_or_none("draws", draws), whole_or_none("threads", threads)
    if sampler is not None and not isinstance(sampler, Sampler):
        raise TypeError(f"sampler must be the run's sampler, such as sgmc.SGLD(), not {sampler!r}.")

    def runner_for(request: Request) -> Runner:
        checking = request.check if check is None else bool(check)
        return Runner(executor, progress, checking, started).checked(request.backend)

    if isinstance(trace_or_path, Trace) and trace_or_path._bookmark.folder is None:
        runner = runner_for(trace_or_path._bookmark.course.request)
        return _extend(trace_or_path, target, more, threads, sampler, runner)
    from . import stored_runs

    return stored_runs.resume(trace_or_path, target, more, threads, sampler, runner_for)


def _with_target(trace: Trace, target: Density) -> Trace:
    origin, bookmark = trace._origin, trace._bookmark
    if bookmark.folder and origin.known is None:
        from sgmc._store.reader import Saved

        saved = Saved(Path(bookmark.folder), verify=False)
        saved.check_seed(bookmark.course.request.seed)
        target = saved.own_target(target)
        if saved.course and saved.is_version_1:
            bookmark = bookmark._replace(course=saved.course, checkpoint=saved.checkpoint)
            origin = replace(origin, kept_plan=saved.course.plan)
    else:
        _check_same(trace, target)
    origin = replace(origin, target=target)
    whole = trace_class(target)(trace.draws, dict(trace.stats), dict(trace.settings), origin)
    whole.warnings, whole._bookmark = list(trace.warnings), bookmark
    return whole


def _check_same(trace: Trace, target: Density) -> None:
    from sgmc._store import identity

    if target is trace._origin.target and trace._origin.known is None:
        return
    if (known := identity_of(trace)) is None:
        raise ValueError(
            "This trace has no record of its data, so no target can be checked against it. The "
            "data could not be read when it was pickled, or it is of a stored run whose folder has "
            "the record: give that folder's path."
        )
    course = trace._bookmark.course
    identity.check(target, known, trace.names, course.request.backend)
    identity.check_draws(target, course, trace.draws)


def _extend(
    trace: Trace,
    target: Density,
    more: int | None,
    threads: int | None,
    sampler: Sampler | None,
    runner: Runner,
) -> Trace:
    from sgmc._store import schedules

    course, start, (chains, made, dim), _ = trace._bookmark
    if start is None:
        raise ValueError("This run was stopped while tuning, and goes on only from its folder.")
    if trace.draws.shape != (chains, made, dim):
        raise ValueError("This trace's draws were sliced or replaced, so its run cannot go on.")
    request = schedules.restored_request(course.request, sampler, None)
    course = schedules.restored_course(course, request, trace.stats.__getitem__)
    _check_same(trace, target)
    course = course.lengthened(made, more, threads)
    dtype = np.dtype(course.settings["dtype"]).type
    kept = Draws(chains, course.settings["draws"], dim, dtype, target.converter())
    kept.refill(trace.draws, trace.stats["step_size"], trace.stats["temperature"])
    return runner.go_on(target, course, start, kept)
