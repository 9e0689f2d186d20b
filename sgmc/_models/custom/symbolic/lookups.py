"""Parameters that a row of data chooses, as in alpha[group].

Python turns each row's indices into the number of a coordinate, which it has checked, and which
becomes one more column of the row. So generated code cannot read past the end of a point.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sgmc._core.bounds import Bounds
from sgmc._core.validation import Array

from .formula import Formula
from .symbols import ENTRIES


def choices(node: Any, symbols: Sequence[Any]) -> list[int]:
    """The coordinates that an entry such as beta[group, 0] could stand for."""

    def fits(symbol: Any) -> bool:
        if type(symbol) is not type(node) or len(symbol.args) != len(node.args):
            return False
        indices = zip(node.args[1:], symbol.args[1:], strict=True)
        return symbol.args[0] == node.args[0] and all(
            own.is_Integer and (own == asked or not asked.is_Number) for asked, own in indices
        )

    return [j for j, s in enumerate(symbols) if fits(s)] if isinstance(node, ENTRIES) else []


class Lookup:
    """`indices` are formulas of the data's columns."""

    def __init__(self, node: Any, indices: list[Formula], symbols: Sequence[Any]) -> None:
        self.label, self.indices, self.choices = str(node), indices, choices(node, symbols)
        self.known = f"{symbols[self.choices[0]]} to {symbols[self.choices[-1]]}"
        entries = np.array([symbols[j].args[1:] for j in self.choices], int)
        self.least = entries.min(axis=0)
        self.coordinates = np.full(entries.max(axis=0) - self.least + 1, -1)
        self.coordinates[tuple((entries - self.least).T)] = self.choices

    def __call__(self, columns: Array) -> Array:
        """Each row's coordinate."""
        asked = np.stack([index.value(columns) for index in self.indices], axis=1)
        at = asked - self.least
        inside = ((at >= 0) & (at < self.coordinates.shape) & (at == np.floor(at))).all(axis=1)
        places = np.where(inside[:, None], at, 0).astype(int)
        found = np.where(inside, self.coordinates[tuple(places.T)], -1)
        for index in asked[found < 0][:1]:
            raise ValueError(
                f"A row of data gives {self.label} the index {', '.join(f'{i:g}' for i in index)}, "
                f"but the parameters are {self.known}. Number the groups to match: "
                "pandas.factorize counts from 0."
            )
        return found

    def check_bounds(self, bounds: Bounds | None) -> None:
        if bounds and len({(bounds.low[j], bounds.high[j]) for j in self.choices}) > 1:
            raise ValueError(f"{self.label} picks from {self.known}, whose bounds must be equal.")
