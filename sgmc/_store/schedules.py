"""Schedules that are the caller's own functions, which a stored or pickled run lacks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._core.validation import Array
from sgmc._run.run import Run
from sgmc._samplers.base import Sampler

from .codec import Unstored

SCHEDULED = ("step_size", "temperature")


def with_functions(
    run: Run, given: Sampler | None, own: Sampler | None, scheduled: Callable[[str], Array]
) -> Run:
    """With its functions put back, from the sampler given, or else from the trace's own. They must
    give the `scheduled` values of the draws so far."""
    stored = _settings(run.sampler)
    names = [name for name in SCHEDULED if isinstance(stored.get(name), Unstored)]
    if not names:
        if given is not None:
            raise ValueError(
                "A run goes on with the sampler that it began with, and this one is kept whole. "
                "Leave out sampler."
            )
        return run
    functions: dict[str, Any] = {name: _settings(given or own).get(name) for name in names}
    for name, function in functions.items():
        if not callable(function) or isinstance(function, Unstored):
            raise stored[name].refusal(name)
    assert run.sampler
    sampler = run.sampler.with_settings(**functions)
    if run.checkpoint is None:
        return replace(run, sampler=sampler)
    cold, *hotter = (replace(rung.dynamics, **functions) for rung in run.plan.rungs)
    plan = replace(run.plan, dynamics=cold, hotter=tuple(hotter))
    run = replace(run, sampler=sampler, tuned_plan=plan, settings=run.settings | functions)
    count = len(scheduled("step_size"))
    for draw in np.linspace(0, count - 1, min(20, count)).astype(int).tolist():
        t = run.keeping.iteration(draw)
        for name, now in zip(SCHEDULED, cold.schedules(t, t + 1), strict=True):
            _compare(name, t, now, scheduled(name)[draw])
    return run


def _settings(sampler: Sampler | None) -> dict[str, Any]:
    return sampler.stated() if sampler else {}


def _compare(name: str, t: int, now: Array, then: float) -> None:
    if not np.isclose(now[0], then, 1e-12, 0):
        raise ValueError(
            f"This is not the schedule that the run was made with: {name}({t}) is {now[0]:g}, and "
            f"was {then:g}."
        )
