"""Settings and plans as JSON and arrays. Only what the schema lists can be made from a file."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from sgmc._core.validation import Array

from . import schema

TAG = "@"
RECORDS = schema.records()
TAGS = {record.kind: tag for tag, record in RECORDS.items()}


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
        if tag := TAGS.get(kind):
            fields = RECORDS[tag].fields.items()
            return {TAG: tag} | {name: encode(getattr(value, own), keep) for name, own in fields}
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
    if tag not in RECORDS:
        raise Unknown(repr(tag))
    kind, fields = RECORDS[tag]
    if extra := sorted(parts.keys() - fields):
        raise Unknown(f"{extra[0]!r} in {tag!r}")
    attributes = {fields[name]: part for name, part in parts.items()}
    # The rest of a Run is under other keys of the manifest.
    return attributes if tag == "request" else kind(**attributes)


def files_named(value: Any) -> set[str]:
    """The files of the arrays in something encoded."""
    if isinstance(value, dict):
        return {value["file"]} if value.get(TAG) == "array" else files_named(list(value.values()))
    return set().union(*map(files_named, value)) if isinstance(value, list) else set()
