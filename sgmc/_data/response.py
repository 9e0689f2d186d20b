"""The columns that go with a design: its response, offset and weights. Beside a design that is too
large to load, they too are read by blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sgmc._core import Array
from sgmc._core.validation import listing

from .chunked import Chunked, add, fold, load, wrap
from .labels import blanks, lookalikes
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

    def floats(self) -> Chunked:
        return self.encoded(Column.floats, check=not self.is_numeric)

    def fold(self, function: Callable[[Column], Any], combine: Callable[..., Any] = add) -> Any:
        def on_block(block: list[Array], first: int) -> Any:
            return function(read_column(self.label, block[0])._replace(first=first))

        return fold(on_block, [self.values], BLOCK_ROWS, combine=combine)

    def encoded(self, function: Callable[[Column], Array], *, check: bool) -> Chunked:
        """With `check`, a pass finds any bad row now, and not in the middle of a run."""
        if check:
            self.fold(lambda block: len(function(block)))
        return self.values.converted(partial(_as_column, function, self.label))


def read_beside(X: object, label: str, data: object) -> Column | LongColumn:
    """Beside a Chunked X an array is never converted whole, since X may be hardly wider."""
    values = wrap(data) if isinstance(X, Chunked) else None
    if isinstance(values, Chunked) and len(values):
        return LongColumn(label, values)
    return read_column(label, load(data))


def read_numbers(label: str, data: object, X: object = None) -> Any:
    return None if data is None else read_beside(X, label, data).floats()


def check_weights(weights: Numbers | None) -> None:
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


def find_classes(column: Column | LongColumn, family: str, *, binary: bool) -> list[object]:
    """The labels in order. For a binary family the second is the event."""
    labels = column.complete().levels()
    if isinstance(column, LongColumn) and len(labels) > MOST_LEVELS:
        raise ValueError(
            f"{column.label} has over {MOST_LEVELS:,} labels, so it does not look like classes. "
            "Choose another family or task."
        )
    if len(labels) < 2 or (binary and len(labels) > 2):
        may_be_trials = binary and column.is_numeric and len(labels) > 2
        hint = (
            " A continuous response takes family='gaussian'. For counts or shares of trials, a "
            "formula takes cbind(successes, failures) ~ ..."
        )
        raise ValueError(
            f"The {family} family needs {'' if binary else 'at least '}two labels, but "
            f"{column.label} has {len(labels):,}: {listing(labels)}. Recode them, or choose "
            f"another family.{hint if may_be_trials else ''}"
        )
    if len(labels) > max(20, len(column.values) / 2):
        raise ValueError(
            f"{column.label} has {len(labels):,} labels in {len(column.values):,} rows, so it "
            "does not look like classes. Choose another family or task."
        )
    if blank := blanks(labels):
        raise ValueError(
            f"{column.label} has the blank label {listing(blank)}. If it marks a missing value, "
            "leave those rows out; otherwise give it a name."
        )
    if pair := lookalikes(labels):
        raise ValueError(
            f"{column.label} has the labels {pair}. Make them the same, or clearly distinct."
        )
    return labels


def moments(
    y: Numbers | None, offset: Numbers | None = None, weights: Numbers | None = None
) -> tuple[float, float]:
    """The mean and sd of y less any offset."""
    mean = means(lambda y, offset: (y - offset,), y, offset, weights)[1]
    return mean, means(lambda y, offset: ((y - offset - mean) ** 2,), y, offset, weights)[1] ** 0.5


def mean_offset(y: Numbers | None, offset: Numbers | None, weights: Numbers | None) -> float:
    return 0.0 if offset is None else means(lambda _, offset: (offset,), y, offset, weights)[1]


def means(
    function: Callable[[Array, Array], tuple[Array, ...]], *columns: Numbers | None
) -> list[float]:
    """The total weight, and the mean of each of a function's results on y and the offset."""

    def sums(block: list[Array], _: int) -> Array:
        y, offset, weights = block
        one = np.ones(len(y))
        terms = one, *function(y, 0 * one if offset is None else offset)
        return np.array([(term if weights is None else weights * term).sum() for term in terms])

    count, *totals = fold(sums, columns, BLOCK_ROWS).tolist()
    return [count, *(total / count for total in totals)]
