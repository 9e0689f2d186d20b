"""`load` and `resume`. What reads and writes a folder is imported on use, to keep `import sgmc`
quick."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sgmc._core import BaseTarget, Density
from sgmc._core.progress import Progress, phase
from sgmc._core.validation import whole_or_none
from sgmc._engine.backends.remote import check_executor
from sgmc._results.ending import finish
from sgmc._results.result import Result
from sgmc._results.trace import Trace, result_of, trace_of
from sgmc._run.arguments import check_threads
from sgmc._run.run import Run
from sgmc._samplers.base import Sampler
from sgmc._store import identity, schema

from .c_target import check_target
from .execute import Sink, execute, in_memory

FORMER_PRIOR = (
    "This run was made under the default prior of an earlier sgmc, and this model has the present "
    "default, so its draws would be of another posterior. The run's own draws are still there: "
    "old = sgmc.load(path, model) summarises them and predicts. To go on, start a new run where it "
    "stopped, with sgmc.sample(model, init=old.draws[:, -1]), or give the model the earlier prior "
    "as prior=sgmc.Normal(mean, cov=cov), as the manual's page on storage explains."
)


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
    from sgmc._store.files import read_path
    from sgmc._store.reader import StoredRun

    density = None if target is None else check_target(target)
    if density and isinstance(path, Trace):
        return _with_target(path, density)
    stored = StoredRun(read_path("path", path), verify=verify)
    run = stored.run_on(density) if density else stored.run
    if run.checkpoint is None:
        run = replace(run, settings=_settings_asked_for(run))
    result = Result(run, stored.values, stored.statistic, stored.folder, stored.portable_identity)
    result.known_report = stored.reported
    trace = trace_of(result)
    if stored.count < run.draws:
        trace.warnings.append(
            f"This run has made {stored.count:,} of {run.draws:,} draws, which are unchecked. "
            "If it has stopped, sgmc.resume(path, target) makes the rest."
        )
    elif stored.findings is None and run.check:
        trace.warnings.append("These draws are unchecked. sgmc.resume(path, target) checks them.")
    trace.warnings += stored.findings or ()
    return trace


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
        ending = execute(run, sink, executor=executor, progress=bar)
        return finish(*ending, run.check if check is None else bool(check))

    with Progress(progress) as bar:
        phase("verifying the run and its data")
        result = result_of(trace_or_path) if isinstance(trace_or_path, Trace) else None
        if isinstance(trace := trace_or_path, Trace) and result and result.folder is None:
            check_executor(executor, result.run.backend)
            run = _run_of(trace, density, sampler)
            return go_on(run, result.made, partial(in_memory, earlier=result))
        from sgmc._store.files import read_path, require_room
        from sgmc._store.writer import Writer

        folder = read_path("trace_or_path", result.folder if result else trace_or_path)
        writer, stored = Writer.reopen(folder)
        with writer:
            if result:
                stored.check_seed(result.run.seed)
            check_executor(executor, stored.run.backend)
            require_room(folder, stored.run, more or stored.run.draws - stored.count)
            run = stored.run_on(density)
            if run.density is not density:
                raise ValueError(FORMER_PRIOR)
            own = result.run.sampler if result else None
            run = schema.with_functions(run, sampler, stored.statistic, own)
            return go_on(writer.resume(run, stored), stored.count, writer.sink)


def _settings_asked_for(run: Run) -> dict[str, Any]:
    """What a run that was stopped while tuning has to report."""
    names = schema.RECORDS["request"].fields.values()
    settings = {name: getattr(run, name) for name in names if name not in ("init", "check")}
    if run.sampler:
        settings |= vars(run.sampler) | {"sampler": run.sampler.name}
    return settings | {"exact": False}


def _with_target(trace: Trace, density: Density) -> Trace:
    result = result_of(trace)
    run = replace(result.run, density=density)
    if result.folder and result.identity is None:
        from sgmc._store.reader import StoredRun

        stored = StoredRun(Path(result.folder), verify=False)
        stored.check_seed(run.seed)
        own = stored.run_on(density)
        run = own if own.checkpoint and stored.is_version_1 else replace(run, density=own.density)
    else:
        _check_same(trace, density)
    return trace_of(result.replaced(run=run, names=density.names))


def _check_same(trace: Trace, density: Density) -> None:
    result = result_of(trace)
    if density is result.density and result.identity is None:
        return
    if (known := result.identify()) is None:
        raise ValueError(
            "This trace has no record of its data, so no target can be checked against it. The "
            "data could not be read when it was pickled, or it is of a stored run whose folder has "
            "the record: give that folder's path."
        )
    run = replace(result.run, density=density)
    identity.check(run, known, result.names)
    identity.check_support(run, result.draws)
    identity.check_report(density, result.density, result.draws, result.known_report)


def _run_of(trace: Trace, density: Density, sampler: Sampler | None) -> Run:
    """The run of a trace in memory, ready to go on."""
    result = result_of(trace)
    result.need_posterior("Resuming")
    if result.run.checkpoint is None:
        raise ValueError("This run was stopped while tuning, and goes on only from its folder.")
    if result.draws.shape != result.shape or trace.draws.shape[:2] != result.shape[:2]:
        raise ValueError("This trace's draws were sliced or replaced, so its run cannot go on.")
    run = schema.with_functions(result.run, sampler, trace.stats.__getitem__)
    _check_same(trace, density)
    return replace(run, density=density)
