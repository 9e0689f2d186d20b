"""Schedules that are the caller's own functions, which a stored run must be given again."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..samplers import ReplicaExchange, Sampler
from ..validation import Array
from .codec import Unstored
from .saved import Saved

SCHEDULED = ("step_size", "temperature")


def restore(saved: Saved, given: Sampler | None, own: Sampler | None) -> None:
    """Put them back into `saved`, from the sampler given, or else from the trace's own."""
    asked = saved.request.sampler
    stored = _inner(asked)
    names = [name for name in SCHEDULED if isinstance(getattr(stored, name, None), Unstored)]
    if not (stored and names):
        if given is not None:
            raise ValueError(
                "A run goes on with the sampler that it began with, and this one is stored whole. "
                "Leave out sampler."
            )
        return
    functions: dict[str, Any] = {name: getattr(_inner(given or own), name, None) for name in names}
    for name, function in functions.items():
        if not callable(function) or isinstance(function, Unstored):
            raise getattr(stored, name).refusal(name)
    sampler = replace(stored, **functions)
    if isinstance(asked, ReplicaExchange):
        sampler = replace(asked, sampler=sampler)
    saved.request = saved.request._replace(sampler=sampler)
    if course := saved.course:
        cold, *hotter = (replace(rung.dynamics, **functions) for rung in course.plan.rungs)
        plan = replace(course.plan, dynamics=cold, hotter=tuple(hotter))
        settings = course.settings | functions
        saved.course = course._replace(request=saved.request, plan=plan, settings=settings)
        keeping = plan.keeping(course.warmup, course.thin)
        for draw in np.linspace(0, saved.count - 1, min(20, saved.count)).astype(int).tolist():
            t = keeping.iteration(draw)
            for name, now in zip(SCHEDULED, plan.dynamics.schedules(t, t + 1), strict=True):
                _compare(name, t, now, saved.scheduled(name)[draw])


def _inner(sampler: Sampler | None) -> Any:
    return sampler.sampler if isinstance(sampler, ReplicaExchange) else sampler


def _compare(name: str, t: int, now: Array, then: float) -> None:
    if not np.isclose(now[0], then, 1e-12, 0):
        raise ValueError(
            f"This is not the schedule that the run was made with: {name}({t}) is {now[0]:g}, and "
            f"was {then:g}."
        )
