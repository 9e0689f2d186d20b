"""From the caller's response column to the numbers that a family works with."""

from functools import partial
from typing import Any

import numpy as np

from sgmc._core.validation import listing

from .labels import blanks, describe_lookalikes, lookalikes
from .long_columns import MOST_LEVELS, LongColumn
from .tables import Column


def find_classes(column: Column | LongColumn, family: str, kind: str) -> list[Any] | None:
    """The labels in order, if the family has any. For a binary family the second is the event."""
    if kind not in ("binary", "classes"):
        return None
    labels = column.complete().levels()
    if isinstance(column, LongColumn) and len(labels) > MOST_LEVELS:
        raise ValueError(
            f"{column.label} has over {MOST_LEVELS:,} labels, so it does not look like classes. "
            "Choose another family or task."
        )
    if len(labels) < 2 or (kind == "binary" and len(labels) > 2):
        shares = kind == "binary" and column.is_numeric and len(labels) > 2
        hint = " For counts or shares of trials, a formula takes cbind(successes, failures) ~ ..."
        raise ValueError(
            f"The {family} family needs {'at least ' * (kind == 'classes')}two labels, but "
            f"{column.label} has {len(labels):,}: {listing(labels)}. Recode them, or choose "
            f"another family.{hint * shares}"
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


def encode(column: Column | LongColumn, kind: str, classes: list[Any] | None) -> Any:
    if isinstance(column, LongColumn):
        if kind == "count" or not (classes or column.is_numeric):
            column.fold(lambda block: len(encode(block, kind, classes)))
        return column.converted(partial(encode, kind=kind, classes=classes))
    if classes is not None:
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
    y = np.ascontiguousarray(column.numbers(), float)
    if kind == "count":
        for row in np.flatnonzero((y < 0) | (y % 1 != 0))[:1]:
            raise ValueError(
                f"{column.label} must hold counts, which are whole and not negative, but row "
                f"{column.first + row} holds {y[row]}. To model a rate, give the counts, with the "
                "log of the exposure as offset."
            )
    return y
