"""The columns that go with a design too large to load. They too are read by blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sgmc._core.validation import Array

from .chunked import Chunked, add, fold, load, wrap
from .tables import DROP_OR_FILL, Column, flagged, missing_rows_error, read_column

BLOCK_ROWS = 2**16
MOST_LEVELS = 2**15

# A number for each row, in memory or not.
Numbers = Array | Chunked


class LongColumn:
    """Offers what a complete Column does. One pass checks it, and finds its lowest levels."""

    order = None

    def __init__(self, label: str, values: Chunked) -> None:
        if values.shape[1:] not in ((), (1,)):
            raise ValueError(f"{label} must be one column, but has shape {values.shape}.")
        self.label, self.values = label, values
        missing, self._levels = self.fold(_survey, _merge_surveys)
        if missing[0]:
            raise missing_rows_error(label, missing, DROP_OR_FILL)
        self.is_numeric = self._levels.dtype.kind in "biuf"

    def complete(self) -> "LongColumn":
        return self

    def levels(self) -> list[Any]:
        """Cut short after MOST_LEVELS + 1."""
        return self._levels.tolist()

    def numbers(self) -> Chunked:
        if not self.is_numeric:
            self.fold(lambda column: len(column.numbers()))
        return self.converted(_floats)

    def fold(self, function: Callable[[Column], Any], combine: Any = add) -> Any:
        def on_block(block: list[Array], first: int) -> Any:
            return function(read_column(self.label, block[0])._replace(first=first))

        return fold(on_block, [self.values], BLOCK_ROWS, combine=combine)

    def converted(self, function: Callable[[Column], Array]) -> Chunked:
        return self.values.converted(partial(_as_column, function, self.label))


def read_beside(X: Any, label: str, data: Any) -> Column | LongColumn:
    """Beside a Chunked X an array is never converted whole, since X may be hardly wider."""
    values = wrap(data) if isinstance(X, Chunked) else None
    if isinstance(values, Chunked) and len(values):
        return LongColumn(label, values)
    return read_column(label, load(data))


def read_numbers(label: str, data: Any, X: Any = None) -> Any:
    if data is None:
        return None
    numbers = read_beside(X, label, data).numbers()
    return numbers if isinstance(numbers, Chunked) else np.ascontiguousarray(numbers, float)


def check_weights(weights: Any) -> None:
    def positive_ones(block: list[Array], first: int) -> int:
        for row in np.flatnonzero(block[0] < 0)[:1]:
            raise ValueError(
                f"weights must not be negative, but row {first + row} holds {block[0][row]}."
            )
        return int(np.count_nonzero(block[0]))

    if weights is not None and not fold(positive_ones, [weights], BLOCK_ROWS):
        raise ValueError("weights must not be all zero.")


def _survey(column: Column) -> tuple[Any, Array]:
    present = column.select(~column.missing)
    levels = np.unique(present.values) if column.is_numeric else np.array(present.levels(), object)
    return flagged(column.missing, column.first), levels[: MOST_LEVELS + 1]


def _merge_surveys(earlier: tuple[Any, Array], later: tuple[Any, Array]) -> tuple[Any, Array]:
    return add(earlier[0], later[0]), np.union1d(earlier[1], later[1])[: MOST_LEVELS + 1]


def _as_column(function: Callable[[Column], Array], label: str, block: Array) -> Array:
    return function(read_column(label, block)) if len(block) else np.empty(0)


def _floats(column: Column) -> Array:
    return column.values.astype(float, copy=False)
