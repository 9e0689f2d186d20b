"""What the families need to know of a response column: its labels, or its moments."""

from collections.abc import Callable

import numpy as np

from sgmc._core.validation import Array, listing

from .chunked import fold
from .labels import blanks, describe_lookalikes, lookalikes
from .long_columns import BLOCK_ROWS, MOST_LEVELS, LongColumn, Numbers
from .tables import Column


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
        hint = " For counts or shares of trials, a formula takes cbind(successes, failures) ~ ..."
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
            f"{column.label} has the labels {describe_lookalikes(pair)}. Make them the same, or "
            "clearly distinct."
        )
    return labels


def class_codes(column: Column, classes: list[object]) -> Array:
    # Sums of small integers are several times quicker than assigning through masks.
    codes = np.full(len(column.complete().values), -1, np.min_scalar_type(-len(classes) - 1))
    for code, label in enumerate(classes):
        codes += (column.values == label) * codes.dtype.type(code + 1)
    for row in np.flatnonzero(codes < 0)[:1]:
        raise ValueError(
            f"Row {row} of {column.label} has the label {listing([column.values[row]])}, but "
            f"the model knows only {listing(classes)}."
        )
    return codes.astype(float)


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
