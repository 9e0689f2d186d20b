"""`load` and `resume`."""

import os
import time
from typing import Any

import numpy as np

from .results.trace import Trace
from .runner import Runner
from .running.draws import Draws
from .samplers import Sampler
from .targets.base import BaseTarget, check_target
from .tuning.request import Course, Request, cores
from .validation import whole


def load(
    path: str | os.PathLike[str], target: BaseTarget | None = None, *, verify: bool = True
) -> Trace:
    """Open a stored run, whether finished, still running or killed, as of its last commit.

    The draws stay on disk: `trace.draws` is a read-only memory map. Nothing is written.

    target
        Needed only to predict, or for checks that take gradients. It must be the run's own.
    verify
        Read the draws once, to test them against their checksum. False opens a run of any size
        at once, and still notices a truncated file.
    """
    from .store import files, runs, saved

    run = saved.Saved(files.read_path("path", path), verify)
    if target is None:
        return runs.trace_of(run, run.absent)
    target = check_target(target)
    run.check_target(target)
    return runs.trace_of(run, target)


def resume(
    trace_or_path: Trace | str | os.PathLike[str],
    target: BaseTarget,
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
        Only for a stored run with a schedule that is your own function, which cannot be stored.
        The function is taken from here, and nothing else is.
    threads, executor, progress, check
        As for `sample`. `threads` and `check` stay as they were, unless given.
    """
    from .store import files, functions, runs, writer

    started = time.monotonic()
    target = check_target(target)
    more = None if draws is None else whole("draws", draws)
    threads = None if threads is None else whole("threads", threads)
    if sampler is not None and not isinstance(sampler, Sampler):
        raise TypeError(f"sampler must be the run's sampler, such as sgmc.SGLD(), not {sampler!r}.")

    def runner_for(request: Request) -> Runner:
        checking = request.check if check is None else bool(check)
        return Runner(executor, progress, checking, started).checked(request.backend)

    if isinstance(trace_or_path, Trace):
        course, _, _, folder = trace_or_path._bookmark
        if folder is None:
            if sampler is not None:
                raise ValueError("A trace in memory keeps its own sampler. Leave out sampler.")
            return _extend(trace_or_path, target, more, threads, runner_for(course.request))
        own = course.request.sampler
    else:
        folder, course, own = files.read_path("trace_or_path", trace_or_path), None, None

    holder, saved = writer.Writer.reopen(folder)
    with holder:
        if course and course.request.seed != saved.request.seed:
            raise ValueError(f"The run at {folder} is no longer the one that this trace came from.")
        runner = runner_for(saved.request)
        functions.restore(saved, sampler, own)
        saved.check_target(target)
        if saved.course and saved.checkpoint:
            course = _lengthened(saved.course, saved.count, more, threads)
            return runs.go_on(holder, target, course, saved.checkpoint, runner)
        request = saved.request._replace(
            draws=more or saved.planned, threads=threads or saved.request.threads
        )
        return runs.tune_and_run(holder, target, request, runner)


def _extend(
    trace: Trace, target: BaseTarget, more: int | None, threads: int | None, runner: Runner
) -> Trace:
    from .store import identity

    course, start, (chains, made, dim), _ = trace._bookmark
    assert start
    if trace.draws.shape != (chains, made, dim):
        raise ValueError("This trace's draws have been replaced, so its run cannot be continued.")
    if target is not (own := trace._origin.target):
        identity.check_outline(
            target, identity.outline(own), tuple(target.names) == tuple(own.names)
        )
        probed = identity.probe(own, course, start)
        identity.check_density(target, course.request.backend, identity.digests(own), probed)
    course = _lengthened(course, made, more, threads)
    with course.engine(target) as engine, np.errstate(all="ignore"):
        convert = target._converter()
        kept = Draws(chains, course.settings["draws"], dim, engine.dtype, convert)
        kept.refill(trace.draws, trace.stats["step_size"], trace.stats["temperature"])
        run = runner.drive(target, engine, course, start, kept)
    return runner.finish(target, course, run)


def _lengthened(course: Course, made: int, more: int | None, threads: int | None) -> Course:
    request = course.request._replace(threads=threads or course.request.threads)
    draws = course.settings["draws"] if more is None else made + more
    settings = {**course.settings, "draws": draws, "threads": request.threads or cores()}
    return course._replace(request=request, settings=settings)
