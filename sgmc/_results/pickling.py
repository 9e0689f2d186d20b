"""What a pickle of a trace holds: no row of the data, and none of the caller's code.

It has what a stored run has, and what predicting new rows takes.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from sgmc._adapt.batches import without_table
from sgmc._core.validation import Array
from sgmc._run.absent import Absent, describe
from sgmc._store import schema
from sgmc._store.identity import Identity, identify

from .prediction import Predicts
from .result import Result

Value = TypeVar("Value")


def portable(result: Result) -> Result:
    run, density = result.run, result.density
    if result.has_target:
        predictor = density.without_rows() if isinstance(density, Predicts) else None
        density = Absent(density.names, describe(density), predictor)
    run = replace(
        run,
        density=density,
        sampler=_without_code(run.sampler),
        tuned_plan=_without_code(run.tuned_plan and without_table(run.tuned_plan)),
        settings=_without_code(run.settings),
    )
    settings = {
        name: _without_code(value) if callable(value) else value
        for name, value in result.settings.items()
    }
    return replace(result, run=run, draws=np.asarray(result.draws), settings=settings)


def identity_of(result: Result) -> Identity | None:
    """Taken once, and then kept. None if it was not, and there is no target to take it from."""

    if result.identity is None and result.run.checkpoint and result.has_target:
        result.identity = identify(result.run)
    return result.identity


def _without_code(value: Value) -> Value:
    """As it would come back from a stored run, with only the names of the caller's functions."""

    arrays: list[Array] = []

    def keep(array: Array) -> str:
        arrays.append(array)
        return str(len(arrays) - 1)

    return schema.decode(schema.encode(value, keep), lambda place: arrays[int(place)])
