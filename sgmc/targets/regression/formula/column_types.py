"""What a term sees of a column, whichever library holds it.

Numbers are float64 wherever that gives the value on paper, since floats cannot wrap around. An
operation that could tell the difference asks for a closer `View`.
"""

from enum import IntEnum

import numpy as np
import pandas as pd

from ....validation import Array, listing
from ...data.tables import LONG, Column
from .functions import Data


class View(IntEnum):
    FLOAT = 0
    EXACT = 1  # integers stay whole, and float32 stays float32
    ORDERED = 2  # also, categories compare in their own order
    CATEGORICAL = 3  # also, a categorical is one even where its order changes nothing


def type_of(column: Column) -> np.dtype:
    """All that the fit records of a column."""
    is_integer = column.exact is not None or column.values.dtype.kind in "iu"
    return np.dtype(np.int64) if is_integer else column.values.dtype


def conformed(column: Column, dtype: np.dtype) -> Column:
    """A column of new rows, as the type that it had in the fit."""
    label, values, missing = column[:3]
    if missing.all():
        return Column(label, np.zeros(len(values), dtype), missing)
    if dtype.kind not in "bif":
        if values.dtype.kind != dtype.kind:
            held = {"O": "text", "M": "dates", "m": "durations"}[dtype.kind]
            raise TypeError(
                f"{label} held {held} in the fit, but here holds {listing(values[~missing][:1])}. "
                f"Convert it to {held}."
            )
        return Column(label, values, missing)
    if not column.undated().is_numeric:
        column._replace(values=np.where(missing, 0, values), missing=missing & False).numbers()
    values, exact = np.where(missing, False, values), column.exact
    if dtype.kind == "f":
        return Column(label, values.astype(float), missing, exact=values.astype(dtype))
    if dtype.kind == "b" and ((values == 0) | (values == 1)).all():
        return Column(label, values.astype(bool), missing)
    if values.dtype.kind == "b":
        values = values.astype(np.int64)
    elif values.dtype.kind == "f" and exact is None:
        if (values % 1 == 0).all() and not is_long(values):
            values = values.astype(np.int64)
        else:
            exact = np.array([int(v) if v % 1 == 0 else v for v in values.tolist()], object)
    return Column(label, values, missing, exact=exact)


def as_series(column: Column, view: View) -> pd.Series:
    values = column.values
    if view > View.FLOAT and column.exact is not None:
        values = column.exact
    if values.dtype.kind in "iuf" and view is View.FLOAT:
        values = values.astype(float)
    elif values.dtype.kind in "iu":
        values = values.astype(np.int64 if values.max(initial=0) < 2**63 else object)
    if column.missing.any() and values.dtype.kind in "bi":
        values = values.astype(object)
    series = pd.Series(values, dtype=object if values.dtype == object else None)
    series = series.mask(column.missing) if column.missing.any() else series
    if view is View.CATEGORICAL or (view is View.ORDERED and _order_matters(column)):
        return series if column.order is None else _categorical(series, column)
    return series


def _order_matters(column: Column) -> bool:
    if column.order is None:
        return False
    unsorted = not pd.Index(column.order).is_monotonic_increasing
    return (column.ordered and unsorted) if column.is_numeric else (column.ordered or unsorted)


def _categorical(series: pd.Series, column: Column) -> pd.Series:
    return recoded(column.label, series, pd.CategoricalDtype(column.order, column.ordered))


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
    if column.exact is not None and (column.exact.dtype.kind == "f" or is_long(column.values)):
        return column.exact
    return column.values


def kind_of(data: Data) -> str:
    """NumPy's letter for the type of a Series, an array or a number."""
    if isinstance(data, bool | int | float):
        return "b" if isinstance(data, bool) else "i" if isinstance(data, int) else "f"
    return getattr(getattr(data, "dtype", None), "kind", "?")


def is_long(data: Data) -> bool:
    """Whether it has a number so large that a float may have lost its last digits."""
    if isinstance(data, int):
        return abs(data) >= LONG
    return kind_of(data) in "iuf" and bool(np.any(abs(np.asarray(data, float)) >= LONG))
