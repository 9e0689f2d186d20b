"""Beginning, continuing and opening a stored run. It is imported on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sgmc._core.density import Density
from sgmc._engine.backends.remote import check_executor
from sgmc._results.trace import Trace, finish, make_trace, result_of
from sgmc._run.run import Run
from sgmc._samplers.base import Sampler
from sgmc._store import schema, version1
from sgmc._store.files import read_path, require_room
from sgmc._store.reader import Saved
from sgmc._store.writer import StoredDraws, Writer

from .execute import Sink, execute

FORMER_PRIOR = (
    "This run was made under the default prior of an earlier sgmc, and this model has the present "
    "default, so its draws would be of another posterior. The run's own draws are still there: "
    "old = sgmc.load(path, model) summarises them and predicts. To go on, start a new run where it "
    "stopped, with sgmc.sample(model, init=old.draws[:, -1]), or give the model the earlier prior "
    "as prior=sgmc.Normal(mean, cov=cov), as the manual's page on storage explains."
)


def begin(store: Any, run: Run, executor: Any, progress: bool | None) -> Trace:
    folder = read_path("store", store)
    require_room(folder, run.chains, run.draws, run.density.dim, run.precision)
    with Writer.create(folder, run) as writer:
        ending = execute(run, _sink(writer, run), executor=executor, progress=progress)
        return finish(*ending, run.check)


@contextmanager
def reopened(
    source: Any, density: Density, sampler: Sampler | None, more: int | None, executor: Any
) -> Iterator[tuple[Run, int, Sink]]:
    """The run at a path, or of a trace, with the count of its draws and the sink for more."""
    known = result_of(source) if isinstance(source, Trace) else None
    folder = read_path("trace_or_path", known.folder if known else source)
    writer, saved = Writer.reopen(folder)
    with writer:
        run = saved.run
        if known:
            saved.check_seed(known.run.seed)
        check_executor(executor, run.backend)
        wanted = more or run.draws - saved.count
        require_room(folder, run.chains, wanted, run.density.dim, run.precision)
        run = saved.run_on(density)
        if run.density is not density:
            raise ValueError(FORMER_PRIOR)
        own = known.run.sampler if known else None
        run = schema.with_functions(run, sampler, own, saved.scheduled)
        if run.checkpoint and saved.is_version_1:
            run = version1.with_weighting(run)
            writer.migrate(run)
        yield run, saved.count, _sink(writer, run)


def _sink(writer: Writer, run: Run) -> Sink:
    if run.checkpoint is None:
        writer.read_data(run.density)

    def sink(tuned: Run) -> StoredDraws:
        if run.checkpoint is None:
            writer.settle(tuned)
        return StoredDraws(writer, tuned)

    return sink


def load(path: Any, density: Density | None, verify: bool) -> Trace:
    saved = Saved(read_path("path", path), verify)
    run = saved.run if density is None else saved.run_on(density)
    if run.checkpoint is None:
        run = replace(run, settings=_settings_asked_for(run))
    trace = make_trace(run, saved.values, saved.scheduled, saved.folder, saved.portable_identity)
    if saved.count < run.draws:
        trace.warnings.append(
            f"This run has made {saved.count:,} of {run.draws:,} draws, which are unchecked. "
            "If it has stopped, sgmc.resume(path, target) makes the rest."
        )
    elif saved.findings is None and run.check:
        trace.warnings.append("These draws are unchecked. sgmc.resume(path, target) checks them.")
    trace.warnings += saved.findings or ()
    return trace


def _settings_asked_for(run: Run) -> dict[str, Any]:
    names = [
        name for name in schema.RECORDS["request"].fields.values() if name not in ("init", "check")
    ]
    settings = {name: getattr(run, name) for name in names} | {"sampler": None}
    if run.sampler:
        settings |= vars(run.sampler) | {"sampler": type(run.sampler).__name__}
    return settings | {"exact": False}
