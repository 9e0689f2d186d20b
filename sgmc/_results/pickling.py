"""What a pickle of a trace holds: no row of the data, and none of the caller's code.

It has what a stored run has, and what predicting new rows takes.
"""

import copyreg
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sgmc._adapt.batches import without_table
from sgmc._core.density import Density
from sgmc._core.validation import Array
from sgmc._data.design import Rows
from sgmc._models.glm.density import GLMDensity
from sgmc._models.lda.density import LDADensity
from sgmc._models.mlp.density import MLPDensity
from sgmc._run.absent import Absent, describe

from .bare_trace import TRACES, BareTrace, trace_class
from .result import Result
from .summary import Summary
from .trace import Trace

if TYPE_CHECKING:
    from sgmc._store.identity import Identity

Value = TypeVar("Value")

# Attributes are listed, so that one that is added to a model stays out of pickles until it is here.
READS_ROWS = ("dim", "classes", "family", "bounds", "labels", "column_names", "encoding")
PREDICTS: dict[type[Density], tuple[str, ...]] = {
    GLMDensity: (*READS_ROWS, "family", "n_coefficients", "scale_prior"),
    MLPDensity: (*READS_ROWS, "layers"),
    LDADensity: (
        "dim",
        "n_rows",
        "topics",
        "topic_prior",
        "word_prior",
        "vocabulary",
        "words",
        "tokens",
    ),
}


def reduce(trace: Trace) -> tuple[Any, ...]:
    run = trace._result.run
    run = replace(
        run,
        sampler=_without_code(run.sampler),
        tuned_plan=_without_code(run.tuned_plan and without_table(run.tuned_plan)),
        settings=_without_code(run.settings),
    )
    # Besides the documented attributes, these are any that the caller has added.
    public = {name: value for name, value in vars(trace).items() if not name.startswith("_")}
    public["draws"] = np.asarray(trace.draws)
    public["settings"] = {
        name: _without_code(value) if callable(value) else value
        for name, value in trace.settings.items()
    }
    known, summary = None, None
    # The draws must not be lost to data that can no longer be read, such as a closed file.
    with suppress(Exception):
        known = identity_of(trace)
    with suppress(Exception):
        summary = _summary_of_rows(trace)
    run = replace(run, density=_stand_in(run.density))
    return restore, (public, replace(trace._result, run=run, identity=known), summary)


def restore(public: dict[str, Any], result: Result, summary: Summary | None) -> Trace:
    # Away from its folder, a stored run's trace is one in memory.
    if result.folder and not Path(result.folder, "manifest.json").exists():
        result = replace(result, folder=None)
    trace = trace_class(result.density)(
        public["draws"], public["stats"], public["settings"], result
    )
    vars(trace).update(public)
    if isinstance(trace, BareTrace):
        trace._summary = summary
    return trace


def identity_of(trace: Trace) -> "Identity | None":
    """None if it was not kept, and the trace has no target to take it from."""
    from sgmc._store.identity import identify

    result = trace._result
    if result.identity is None and result.run.checkpoint and not isinstance(result.density, Absent):
        trace._result = replace(result, identity=identify(result.run))
    return trace._result.identity


def _summary_of_rows(trace: Trace) -> Summary | None:
    """A network's or an LDA's summary reads the data, so it is made beforehand."""
    if isinstance(trace, BareTrace):
        return trace._summary
    return trace.summary() if "summary" in trace._result.density.special else None


def _without_code(value: Value) -> Value:
    """As it would come back from a stored run, with only the names of the caller's functions."""
    from sgmc._store import schema

    arrays: list[Array] = []

    def keep(array: Array) -> str:
        arrays.append(array)
        return str(len(arrays) - 1)

    return schema.decode(schema.encode(value, keep), lambda place: arrays[int(place)])


def _stand_in(target: Density) -> Absent:
    if isinstance(target, Absent):
        return target
    kind = next((kind for kind in PREDICTS if isinstance(target, kind)), None)
    if kind is None:
        return Absent(target.names, describe(target))
    predictor = kind.__new__(kind)
    vars(predictor).update({name: getattr(target, name) for name in PREDICTS[kind]})
    if isinstance(target, LDADensity):
        vars(predictor)["corpus"] = target.corpus.take(np.empty(0, int))
    elif isinstance(target, GLMDensity | MLPDensity):
        # New rows must bring an offset if the fit had one.
        offset = None if target.rows.offset is None else np.empty(0)
        vars(predictor)["rows"] = Rows(None, np.empty(0), offset, None)
    return Absent(target.names, describe(target), predictor)


for kind in TRACES:
    copyreg.pickle(kind, reduce)
