"""`load` and `resume`."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sgmc._core.density import Density
from sgmc._core.target import BaseTarget
from sgmc._core.validation import whole_or_none
from sgmc._engine.backends.remote import check_executor
from sgmc._engine.sinks import Draws
from sgmc._results.pickling import identity_of
from sgmc._results.trace import Trace, finish, result_of, with_run
from sgmc._run.arguments import check_threads
from sgmc._run.run import Run
from sgmc._samplers.base import Sampler

from .c_target import check_target
from .execute import Sink, execute, in_memory


def load(
    path: str | os.PathLike[str] | Trace, target: BaseTarget | None = None, *, verify: bool = True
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
        Only for a stored or pickled run with a schedule that is your own function, which is not
        kept. The function is taken from here, and nothing else is.
    threads, executor, progress, check
        As for `sample`. `threads` and `check` stay as they were, unless given.
    """
    density = check_target(target)
    more, threads = whole_or_none("draws", draws), whole_or_none("threads", threads)
    if sampler is not None and not isinstance(sampler, Sampler):
        raise TypeError(f"sampler must be the run's sampler, such as sgmc.SGLD(), not {sampler!r}.")

    def go_on(run: Run, made: int, sink: Sink) -> Trace:
        check_threads(threads, run.chains)
        run = run.with_draws(run.draws if more is None else made + more, threads)
        ending = execute(run, sink, executor=executor, progress=progress)
        return finish(*ending, run.check if check is None else bool(check))

    if isinstance(trace := trace_or_path, Trace) and result_of(trace).folder is None:
        check_executor(executor, result_of(trace).run.backend)
        return go_on(_run_of(trace, density, sampler), trace.draws.shape[1], partial(_after, trace))
    from . import stored_runs

    with stored_runs.reopened(trace_or_path, density, sampler, more, executor) as stored:
        return go_on(*stored)


def _with_target(trace: Trace, density: Density) -> Trace:
    result = result_of(trace)
    run = replace(result.run, density=density)
    if result.folder and result.identity is None:
        from sgmc._store.reader import Saved

        saved = Saved(Path(result.folder), verify=False)
        saved.check_seed(run.seed)
        own = saved.run_on(density)
        run = own if own.checkpoint and saved.is_version_1 else replace(run, density=own.density)
    else:
        _check_same(trace, density)
    return with_run(trace, run)


def _check_same(trace: Trace, density: Density) -> None:
    from sgmc._store import identity

    result = result_of(trace)
    if density is result.density and result.identity is None:
        return
    if (known := identity_of(result)) is None:
        raise ValueError(
            "This trace has no record of its data, so no target can be checked against it. The "
            "data could not be read when it was pickled, or it is of a stored run whose folder has "
            "the record: give that folder's path."
        )
    identity.check(density, known, trace.names, result.run.backend)
    identity.check_draws(replace(result.run, density=density), trace.draws)


def _run_of(trace: Trace, density: Density, sampler: Sampler | None) -> Run:
    """The run of a trace in memory, ready to go on."""
    from sgmc._store.schema import with_functions

    result = result_of(trace)
    if result.run.checkpoint is None:
        raise ValueError("This run was stopped while tuning, and goes on only from its folder.")
    if trace.draws.shape != result.shape:
        raise ValueError("This trace's draws were sliced or replaced, so its run cannot go on.")
    run = with_functions(result.run, sampler, None, trace.stats.__getitem__)
    _check_same(trace, density)
    return replace(run, density=density)


def _after(trace: Trace, run: Run) -> Draws:
    draws = in_memory(run)
    draws.refill(trace.draws, {name: trace.stats[name] for name in run.plan.dynamics.per_draw})
    return draws
