"""Settings and plans as JSON and arrays. Only what the table here lists can be made from a file."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NoReturn, get_args

import numpy as np

from .. import linear, minibatch, rmsprop, samplers, schedules
from ..plan import dynamics, jumps, plan
from ..tuning.request import Request
from ..validation import Array

TAG = "@"
# The tags, and the names of these classes' fields, are part of the format. A class may move or gain
# a field with a default. Samplers go by their public names, which are as fixed.
CLASSES: dict[str, type] = {
    "request": Request,
    "plan": plan.Plan,
    "langevin": dynamics.Langevin,
    "friction": dynamics.Friction,
    "leapfrog": dynamics.Leapfrog,
    "subsampled": dynamics.Subsampled,
    "gibbs": dynamics.Gibbs,
    "jump": jumps.Jump,
    "basis": linear.Basis,
    "linear_map": linear.LinearMap,
    "batches": minibatch.Batches,
    "expansion": minibatch.Expansion,
    "weighting": minibatch.Weighting,
    "Minibatch": minibatch.Minibatch,
    "PolynomialDecay": schedules.PolynomialDecay,
    "Cyclical": schedules.Cyclical,
    "RMSprop": rmsprop.RMSprop,
    **{sampler.__name__: sampler for sampler in get_args(samplers.Sampler)},
}
TAGS = {kind: tag for tag, kind in CLASSES.items()}


class Unknown(ValueError):
    """A tag or a field that only a later release writes."""


class Unstored:
    """Stands for a schedule that was the caller's own function."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __repr__(self) -> str:
        return f"<the function {self.__name__}, not stored>"

    def __call__(self, t: int) -> NoReturn:
        raise self.refusal("schedule")

    def refusal(self, name: str) -> ValueError:
        return ValueError(
            f"This run's {name} is your own function, {self.__name__}, and code is never stored. "
            "To go on, give the same sampler again: resume(run, target, sampler=sampler)."
        )


def encode(value: Any, keep: Callable[[Array], str]) -> Any:
    """`keep` takes an array, and returns the name of its file."""
    if isinstance(value, np.ndarray | np.float32):
        return {TAG: "array", "file": keep(np.asarray(value))}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {TAG: "float", "value": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    # A subclass of a schedule may compute anything, so it counts as the caller's function.
    for kind in type(value).__mro__[: 1 if callable(value) else None]:
        if kind in TAGS:
            return {TAG: TAGS[kind], **{f: encode(getattr(value, f), keep) for f in _fields(kind)}}
    if isinstance(value, dict):
        return {name: encode(item, keep) for name, item in value.items()}
    if type(value) in (tuple, list):
        return [encode(item, keep) for item in value]
    if callable(value):
        return {TAG: "function", "name": str(getattr(value, "__name__", type(value).__name__))}
    raise TypeError(f"A {type(value).__name__} cannot be stored.")


def decode(value: Any, read: Callable[[str], Array]) -> Any:
    """Lists come back as tuples."""
    if isinstance(value, list):
        return tuple(decode(item, read) for item in value)
    if not isinstance(value, dict):
        return value
    parts = {name: decode(item, read) for name, item in value.items() if name != TAG}
    match tag := value.get(TAG):
        case None:
            return parts
        case "array":
            return read(parts["file"])
        case "float":
            return float(parts["value"])
        case "function":
            return Unstored(str(parts["name"]))
    if tag not in CLASSES:
        raise Unknown(repr(tag))
    if extra := sorted(parts.keys() - _fields(CLASSES[tag])):
        raise Unknown(f"{extra[0]!r} in {tag!r}")
    return CLASSES[tag](**parts)


def files_named(value: Any) -> set[str]:
    """The files of the arrays in something encoded."""
    if isinstance(value, dict):
        return {value["file"]} if value.get(TAG) == "array" else files_named(list(value.values()))
    return set().union(*map(files_named, value)) if isinstance(value, list) else set()


def _fields(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.init]
    return list(kind._fields)
