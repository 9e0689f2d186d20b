"""Schedules that are the caller's own functions, which a stored or pickled run lacks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._core.validation import Array
from sgmc._run.run import Course, Request
from sgmc._samplers.base import ReplicaExchange, Sampler

from .codec import Unstored

SCHEDULED = ("step_size", "temperature")


def restored_request(request: Request, given: Sampler | None, own: Sampler | None) -> Request:
    """With its functions put back, from the sampler given, or else from the trace's own."""
    asked = request.sampler
    stored, names = _inner(asked), _lacking(request)
    if not names:
        if given is not None:
            raise ValueError(
                "A run goes on with the sampler that it began with, and this one is kept whole. "
                "Leave out sampler."
            )
        return request
    functions: dict[str, Any] = {name: getattr(_inner(given or own), name, None) for name in names}
    for name, function in functions.items():
        if not callable(function) or isinstance(function, Unstored):
            raise getattr(stored, name).refusal(name)
    sampler = replace(stored, **functions)
    if isinstance(asked, ReplicaExchange):
        sampler = replace(asked, sampler=sampler)
    return request._replace(sampler=sampler)


def restored_course(course: Course, request: Request, scheduled: Callable[[str], Array]) -> Course:
    """With the functions of a restored request, which must give the draws' `scheduled` values."""
    functions = {name: getattr(_inner(request.sampler), name) for name in _lacking(course.request)}
    if not functions:
        return course
    cold, *hotter = (replace(rung.dynamics, **functions) for rung in course.plan.rungs)
    plan = replace(course.plan, dynamics=cold, hotter=tuple(hotter))
    keeping, count = plan.keeping(course.warmup, course.thin), len(scheduled("step_size"))
    for draw in np.linspace(0, count - 1, min(20, count)).astype(int).tolist():
        t = keeping.iteration(draw)
        for name, now in zip(SCHEDULED, plan.dynamics.schedules(t, t + 1), strict=True):
            _compare(name, t, now, scheduled(name)[draw])
    return course._replace(request=request, plan=plan, settings=course.settings | functions)


def _lacking(request: Request) -> list[str]:
    sampler = _inner(request.sampler)
    return [name for name in SCHEDULED if isinstance(getattr(sampler, name, None), Unstored)]


def _inner(sampler: Sampler | None) -> Any:
    return sampler.sampler if isinstance(sampler, ReplicaExchange) else sampler


def _compare(name: str, t: int, now: Array, then: float) -> None:
    if not np.isclose(now[0], then, 1e-12, 0):
        raise ValueError(
            f"This is not the schedule that the run was made with: {name}({t}) is {now[0]:g}, and "
            f"was {then:g}."
        )
