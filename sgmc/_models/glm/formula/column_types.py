"""What a term sees of a column, whichever library holds it.

Numbers are float64 wherever that gives the value on paper, since floats cannot wrap around. An
operation that could tell the difference asks for a closer `View`.
"""

import math
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction

import numpy as np
import pandas as pd

from sgmc._core import Array
from sgmc._core.validation import listing
from sgmc._data.tables import FLOAT_EXACT_BELOW, Column

from .functions import Data


class View(IntEnum):
    FLOAT = 0
    EXACT = 1  # integers stay whole, decimals are fractions, and float32 stays float32
    ORDERED = 2  # also, categories compare in their own order
    CATEGORICAL = 3  # also, a categorical is one even where its order changes nothing


class ColumnKind(Enum):
    """All that the fit records of a column."""

    BOOL = "bools"
    INTEGER = "integers"
    DECIMAL = "decimals"
    FLOAT32 = "float32"
    FLOAT = "floats"
    TEXT = "text"
    DATE = "dates"
    DURATION = "durations"

    @classmethod
    def of(cls, column: Column) -> "ColumnKind":
        if column.exact is not None:
            boxed = column.exact.dtype == object
            whole = not boxed or all(isinstance(value, int) for value in column.exact)
            return cls.INTEGER if whole else cls.DECIMAL
        dtype = column.values.dtype
        if dtype.kind == "f":
            return cls.FLOAT32 if dtype.itemsize == 4 else cls.FLOAT
        others = {"b": cls.BOOL, "O": cls.TEXT, "M": cls.DATE, "m": cls.DURATION}
        return others.get(dtype.kind, cls.INTEGER)


# With the dtype that holds each.
NOT_NUMBERS = {ColumnKind.TEXT: "O", ColumnKind.DATE: "M8[us]", ColumnKind.DURATION: "m8[us]"}


def conformed(column: Column, kind: ColumnKind) -> Column:
    """A column of new rows, as the kind that it was in the fit."""
    label, values, missing = column.label, column.values, column.missing
    if missing.all():
        dtype = {ColumnKind.BOOL: "?", ColumnKind.INTEGER: "i8", **NOT_NUMBERS}.get(kind, "f8")
        return Column(label, np.zeros(len(values), dtype), missing)
    if kind in NOT_NUMBERS:
        if ColumnKind.of(column) is not kind:
            raise TypeError(
                f"{label} held {kind.value} in the fit, but here holds "
                f"{listing(values[~missing][:1])}. Convert it to {kind.value}."
            )
        return Column(label, values, missing)
    values, exact = np.where(missing, False, column.undated().values), column.exact
    Column(label, values, np.zeros_like(missing)).numbers()  # which refuses text
    if kind is ColumnKind.BOOL and ((values == 0) | (values == 1)).all():
        return Column(label, values.astype(bool), missing)
    if kind is ColumnKind.FLOAT:
        return Column(label, values.astype(float), missing)
    if kind is ColumnKind.FLOAT32:
        return Column(label, values.astype(float), missing, exact=values.astype(np.float32))
    given = ColumnKind.of(column)
    if given is ColumnKind.BOOL:
        values = values.astype(np.int64)
    if kind is ColumnKind.DECIMAL:
        exact = as_fractions(values if exact is None else exact)
    elif given is not ColumnKind.INTEGER and values.dtype.kind == "f":
        if exact is None and is_huge(values):
            raise TypeError(
                f"{label} held integers in the fit, but here holds floats so large that they may "
                "have lost digits. Give it as integers; for one row, use table.iloc[[0]]."
            )
        if exact is None and (values % 1 == 0).all():
            return Column(label, values.astype(np.int64), missing)
        listed = (values if exact is None else exact).tolist()
        exact = np.array([int(v) if v % 1 == 0 else float(v) for v in listed], object)
    return Column(label, values, missing, exact=exact)


def as_series(column: Column, view: View) -> pd.Series:
    values = column.values
    if view is View.FLOAT:
        values = values.astype(float) if values.dtype.kind in "iuf" else values
    elif column.exact is not None:
        values = column.exact
        if values.dtype == object and any(isinstance(value, Decimal) for value in values):
            values = as_fractions(values)
    if values.dtype.kind in "iu":
        values = values.astype(np.int64 if values.max(initial=0) < 2**63 else object)
    if column.missing.any() and values.dtype.kind in "bi":
        values = values.astype(object)
    series = pd.Series(values, dtype=object if values.dtype == object else None)
    series = series.mask(column.missing) if column.missing.any() else series
    if column.order is None or view < View.ORDERED:
        return series
    if view is View.ORDERED:
        # It stays a categorical only if it would compare otherwise than its bare values.
        ordered, unsorted = column.ordered, not pd.Index(column.order).is_monotonic_increasing
        if not ((ordered and unsorted) if column.is_numeric else (ordered or unsorted)):
            return series
    return recoded(column.label, series, pd.CategoricalDtype(column.order, column.ordered))


def _fraction(value: object) -> object:
    if isinstance(value, Decimal | float | np.floating) and math.isfinite(value):
        return Fraction(str(value))
    return Fraction(value) if type(value) is int else value


def as_fractions(data: Data) -> Data:
    """Each number as it is written, so that 0.1 is one tenth."""
    return np.frompyfunc(_fraction, 1, 1)(data)


def recoded(label: str, values: Data, dtype: pd.CategoricalDtype) -> pd.Series:
    """Values as known categories. Python's equality decides, so 1, 1.0 and True are the same."""
    codes, found = pd.Series(values, dtype=getattr(values, "dtype", None)).factorize()
    known = {level: code for code, level in enumerate(dtype.categories)}
    # Without its one "3+", a file's column of 0, 1 and 2 is read as numbers.
    places = [known.get(level, known.get(_as_text(level), -1)) for level in found]
    if unseen := [level for level, place in zip(found, places, strict=True) if place < 0]:
        raise unseen_error(label, unseen, list(known))
    return pd.Series(pd.Categorical.from_codes(np.array([*places, -1])[codes], dtype=dtype))


def _as_text(level: object) -> str:
    return str(int(level) if isinstance(level, float) and level % 1 == 0 else level)


def unseen_error(label: str, unseen: list[object], known: list[object]) -> ValueError:
    return ValueError(
        f"{label} has the category {listing(unseen)}, which the fit never saw. It knows "
        f"{listing(known)}."
    )


def labels_of(column: Column) -> Array:
    """A column's values as categories, among which no two different numbers are merged."""
    if column.exact is not None and (column.exact.dtype.kind == "f" or is_huge(column.values)):
        return column.exact
    return column.values


def dtype_kind(data: Data) -> str:
    """NumPy's letter for the type of a Series, an array or a number."""
    if isinstance(data, bool | int | float):
        return "b" if isinstance(data, bool) else "i" if isinstance(data, int) else "f"
    return getattr(getattr(data, "dtype", None), "kind", "?")


def is_huge(data: Data) -> bool:
    """Whether it has a number so large that a float may have lost its last digits."""
    if isinstance(data, int):
        return abs(data) >= FLOAT_EXACT_BELOW
    is_numeric = dtype_kind(data) in "iuf"
    return is_numeric and bool(np.any(abs(np.asarray(data, float)) >= FLOAT_EXACT_BELOW))
