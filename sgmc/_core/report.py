"""What a trace shows of a model whose variables are not simply the coordinates that are sampled.

A simplex has one more value than it has coordinates, and a derived quantity has none of its own.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from .parameters import Shapes, spans
from .validation import Array


class Variable(NamedTuple):
    """`axes` has a name or None for each side of its shape."""

    shape: tuple[int, ...]
    dtype: str
    axes: tuple[str | None, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Report:
    """The `kept` variables, end to end, are the columns of a trace's draws, and are stored.

    The `others` are computed from the target when they are named, since they are large or would
    tell of the rows of the data. `labels` are those along the axes that have any. `is_plain` says
    that the kept variables are the density's own coordinates, in the caller's units.
    """

    kept: Mapping[str, Variable]
    others: Mapping[str, Variable]
    labels: Mapping[str, Array]
    is_plain: bool

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return {**self.kept, **self.others}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of the columns."""
        return tuple(own for name in self.kept for own in self.names_of(name))

    @cached_property
    def spans(self) -> dict[str, slice]:
        return spans(self.shapes(self.kept))

    def shapes(self, names: Iterable[str]) -> Shapes:
        return {name: self.variables[name].shape for name in names}

    def names_of(self, name: str) -> list[str]:
        """Such as theta[Choate] or W[1,2]. Labels that repeat would not tell values apart."""
        shape, _, axes = self.variables[name]
        sides = []
        for length, axis in zip(shape, axes, strict=True):
            labels = list(map(str, self.labels[axis])) if axis and axis in self.labels else []
            sides.append(labels if len(set(labels)) == length else list(map(str, range(length))))
        return [f"{name}[{','.join(at)}]" if at else name for at in product(*sides)]

    def stored(self) -> dict[str, Any]:
        """Without the labels that only the `others` have, which are often those of rows."""
        axes = {axis for variable in self.kept.values() for axis in variable.axes}
        return {
            "kept": [[name, *variable] for name, variable in self.kept.items()],
            "others": [[name, *variable] for name, variable in self.others.items()],
            "labels": [[axis, _plain(own)] for axis, own in self.labels.items() if axis in axes],
            "is_plain": self.is_plain,
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        kept, others = (
            {name: Variable(*fields) for name, *fields in stored[part]}
            for part in ("kept", "others")
        )
        return cls(kept, others, dict(stored["labels"]), stored["is_plain"])


def _plain(labels: Array) -> Array:
    """A stored run holds no Python objects."""
    return labels if labels.dtype != object else np.array(list(map(str, labels)))
