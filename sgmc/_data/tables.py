"""Reading columns as people keep them: lists, arrays, and pandas or polars objects."""

import datetime
import numbers
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array
from sgmc._core.device import as_cupy, host_values, on_device
from sgmc._core.validation import listing

DROP_OR_FILL = "Drop or fill those rows first."
# From here on, a float cannot hold every integer.
FLOAT_EXACT_BELOW = 2**53

# These come from any of several libraries, and are told apart by their attributes.
Table = Any  # a frame, a record array, or a dict of columns
ColumnLike = Any  # a list, an array or a series


class Column(NamedTuple):
    """`values` are numbers, bools, dates or else objects. `order` is a categorical's levels.

    If this is one block of a longer column, `first` is the number of its first row. `exact` has
    the numbers in their own type where `values` cannot: decimals, and integers with gaps or of over
    64 bits.
    """

    label: str
    values: Array
    missing: Array
    order: list[Any] | None = None
    first: int = 0
    ordered: bool = False
    exact: Array | None = None

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"

    def complete(self, remedy: str = DROP_OR_FILL) -> "Column":
        if self.missing.any():
            raise missing_rows_error(self.label, flagged(self.missing), remedy)
        return self

    def undated(self, remedy: str = "Convert them to real numbers.") -> "Column":
        if self.values.dtype.kind in "mM":
            raise TypeError(f"{self.label} holds {self.values.dtype} values. {remedy}")
        return self

    def select(self, keep: Array) -> "Column":
        label = self.label if keep.all() else f"{self.label} (less the dropped rows)"
        exact = None if self.exact is None else self.exact[keep]
        values, missing = self.values[keep], self.missing[keep]
        return self._replace(label=label, values=values, missing=missing, exact=exact)

    def numbers(self) -> Array:
        if not self.complete().is_numeric:
            row = next((i for i, v in enumerate(self.values) if not _reads_as_number(v)), 0)
            raise TypeError(
                f"{self.label} must hold numbers, but row {self.first + row} holds "
                f"{self.values[row]!r}. Convert it to numbers. GLM.from_formula can encode "
                "categories."
            )
        return self.values

    def floats(self) -> Array:
        return np.ascontiguousarray(self.numbers(), float)

    def levels(self) -> list[Any]:
        """The values that occur, in a categorical's order or else sorted."""
        present = _distinct(self.values) if self.is_numeric else set(self.values)
        if self.order is not None:
            return [level for level in self.order if level in present]
        try:
            return sorted(present)
        except TypeError:
            mixed = listing({type(value): value for value in self.values}.values())
            raise TypeError(
                f"{self.label} mixes kinds of value, such as {mixed}. Make it all numbers or all "
                "text."
            ) from None


def has_mask(data: object) -> bool:
    """Whether it is a masked array. Asking numpy.ma would import it, which takes 12 ms."""
    return "numpy.ma" in sys.modules and np.ma.isMA(data)


def _distinct(values: Array) -> list[Any]:
    """As np.unique, which is slower and imports numpy.ma."""
    if len(values):
        # Two labels are the usual case, and need no sort.
        low, high = values.min(), values.max()
        if ((values == low) | (values == high)).all():
            values = np.array([low, high])
    values = np.sort(values)
    return [*values[:1].tolist(), *values[1:][values[1:] != values[:-1]].tolist()]


def flagged(flags: Array | np.bool_, first: int = 0) -> tuple[int, list[int]]:
    """How many rows are flagged, and the earliest if any is, in a form that blocks can add up."""
    return int(flags.sum()), [first + int(flags.argmax())] if flags.any() else []


def missing_rows_error(label: str, missing: tuple[int, list[int]], remedy: str) -> ValueError:
    """`missing` is as `flagged` gives it."""
    count, rows = missing
    return ValueError(
        f"{label} has {count:,} missing or infinite {'values' if count > 1 else 'value'} (NaN, "
        f"None, inf or masked), the first in row {rows[0]}. {remedy}"
    )


def _narwhals(data: object) -> Any:
    """The data through one interface for all frame libraries, or None for any other object."""
    if isinstance(data, np.ndarray | list | tuple | Mapping):
        return None
    import narwhals

    wrapped = narwhals.from_native(data, allow_series=True, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        raise TypeError("This table is lazy. Collect it into memory first.")
    return None if wrapped is data else wrapped


def named_columns(table: Table) -> dict[str, ColumnLike] | None:
    """The columns of a frame, a mapping or a record array. None for anything else."""
    if isinstance(table, np.ndarray) and table.dtype.names:
        return {name: table[name] for name in table.dtype.names}
    if isinstance(table, Mapping):
        pairs = list(table.items())
    elif (frame := _narwhals(table)) is None:
        return None
    elif hasattr(frame, "columns"):
        pairs = [(name, frame.get_column(name).to_native()) for name in frame.columns]
    else:
        return {str(frame.name or "x"): table}
    named = {}
    for name, column in pairs:
        if str(name) in named:
            raise ValueError(f"The table has two columns named {str(name)!r}. Rename one.")
        named[str(name)] = column
    return named


def as_table(data: Table, needed: Sequence[str] = ()) -> Table:
    """A dict of columns from one row, a list of rows, or a dict in which some values are single.

    Anything else comes back as it is. A pandas Series may be a row, as from table.iloc[0], or the
    only column that is `needed`. Columns on a GPU are fetched.
    """
    data = data if on_device(data) else host_values(data)
    is_series = _is_pandas(data) and data.ndim == 1
    if is_series and (len(needed) != 1 or needed[0] in data.index):
        data = dict(data.items())
    elif isinstance(data, np.void) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    elif isinstance(data, list | tuple) and data and all(isinstance(r, Mapping) for r in data):
        names = dict.fromkeys(name for row in data for name in row)
        return {name: [row.get(name) for row in data] for name in names}
    if not isinstance(data, Mapping) or hasattr(data, "tocsr"):
        return data
    single = {name for name, value in data.items() if _is_single(value)}
    n_rows = next((len(value) for name, value in data.items() if name not in single), 1)
    return {name: [value] * n_rows if name in single else value for name, value in data.items()}


def _is_pandas(data: object) -> bool:
    return hasattr(getattr(data, "index", None), "equals")


def _is_single(value: object) -> bool:
    sized = hasattr(value, "__len__") and getattr(value, "shape", None) != ()
    return isinstance(value, str | bytes) or not sized


def read_column(label: str, data: ColumnLike, *, dates: bool = False) -> Column:
    """With `dates`, those and durations are let through, as on the clock of their own time zone."""
    data = host_values(data)
    series, order, exact = _narwhals(data), None, None
    if series is not None and hasattr(series, "columns") and len(series.columns) == 1:
        series = series.get_column(series.columns[0])
    if series is None or hasattr(series, "columns"):
        values = _as_array(data)
        missing = np.ma.getmaskarray(data) if has_mask(data) else np.zeros(values.shape, bool)
    else:
        if series.dtype.is_nested():
            raise TypeError(f"{label} holds {series.dtype} values. Give each part its own column.")
        if str(series.dtype).endswith("Int128"):  # which NumPy lacks
            return read_column(label, np.array(series.to_list(), object))
        if getattr(series.dtype, "time_zone", None):
            series = series.dt.replace_time_zone(None)
        values, missing = series.to_numpy(), series.is_null().to_numpy()
        if series.dtype.is_integer() and values.dtype.kind == "f":  # because it has gaps
            exact = series.fill_null(0).to_numpy()
        data = series.to_native()
    # A polars Categorical has no order of its own; its Enum, like any pandas categorical, does.
    categories = getattr(getattr(data, "dtype", None), "categories", None)
    if categories is not None and hasattr(categories, "to_list"):
        order = categories.to_list()
        if values.dtype.kind == "f" and order and type(order[0]) is int:
            exact = np.asarray(data.fillna(order[0]))
    ordered = order is not None and getattr(data.dtype, "ordered", True)
    raw = Column(label, values, missing, order, ordered=ordered, exact=exact)
    return _cleaned(raw, dates=dates)


def _as_array(data: ColumnLike) -> Array:
    """A list is held as objects where NumPy would turn its numbers to text, or round them."""
    if not isinstance(data, list | tuple):
        return np.asarray(data)
    values = np.asarray(data, object if any(isinstance(v, str) for v in data) else None)
    return np.asarray(data, object) if values.dtype.kind == "f" and _has_huge(values) else values


def _cleaned(raw: Column, *, dates: bool) -> Column:
    """With one axis, one of the dtypes that a Column may have, and every gap marked."""
    label, values, missing, order, _, ordered, exact = raw
    if values.ndim == 2 and values.shape[1] == 1:
        values, missing = values[:, 0], missing[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{label} must be one column, but has shape {values.shape}.")
    if values.dtype.kind == "c":
        raise TypeError(f"{label} holds {values.dtype} values. Convert them to real numbers.")
    if values.dtype.kind in "mM":
        microseconds = values.astype(f"{values.dtype.kind}8[us]")
        column = Column(label, microseconds, missing | np.isnat(values))
        return column if dates else column.undated()
    # HDF5 gives text as bytes, which are boxed if their lengths vary.
    if values.dtype.kind in "SO" and order is None and bytes in map(type, values[:1].tolist()):
        values = np.array([_decoded(value) for value in values.tolist()], object)
    if values.dtype.kind not in "biuf":
        values, missing, exact = _read_objects(values.astype(object), missing)
        if order is not None and values.dtype.kind == "f":
            order = [float(v) if isinstance(v, Decimal) else v for v in order]
    if dates and values.dtype == object and order is None:
        values = _unboxed_dates(values, missing)
    if values.dtype.kind == "f":
        missing = missing | ~np.isfinite(values)
    return Column(label, values, missing, order, ordered=ordered, exact=exact)


def _has_huge(values: Array) -> bool:
    return bool((np.isfinite(values) & (abs(values) >= FLOAT_EXACT_BELOW)).any())


def _decoded(value: object) -> object:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _read_objects(values: Array, missing: Array) -> tuple[Array, Array, Array | None]:
    """Find what is missing, and unbox a column of nothing but numbers. Also gives its `exact`."""
    kinds = set(map(type, values[~missing]))
    if kinds <= {str}:
        return values, missing, None
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    missing = missing | np.array([v is None or v is absent or v != v for v in values], bool)
    present = values[~missing]
    if not all(isinstance(v, numbers.Real | Decimal | np.bool_) for v in present):
        return values, missing, None
    unboxed = np.array([float(v) if isinstance(v, Decimal) else v for v in present])
    filled = np.zeros(len(values), float if unboxed.dtype == object else unboxed.dtype)
    filled[~missing] = unboxed
    rounded = kinds & {Decimal, Fraction} or (_has_huge(filled) and int in kinds)
    if filled.dtype.kind == "f" and rounded:
        return filled, missing, np.where(missing | ~np.isfinite(filled), 0, values)
    return filled, missing, None


def _unboxed_dates(values: Array, missing: Array) -> Array:
    present = values[~missing]
    for kind, dtype in ((datetime.date, "M8[us]"), (datetime.timedelta, "m8[us]")):
        if all(isinstance(value, kind) for value in present):
            clock = [v.replace(tzinfo=None) if hasattr(v, "tzinfo") else v for v in present]
            unboxed = np.full(len(values), "NaT", dtype)
            unboxed[~missing] = clock
            return unboxed
    return values


def _reads_as_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def check_aligned(n_rows: int, /, **parts: ColumnLike | Table) -> None:
    """Rows are matched by position, so lengths must agree, and so must pandas indexes."""
    first = None
    for name, part in parts.items():
        if part is None:
            continue
        sized = as_cupy(part) if on_device(part) else part  # DLPack alone promises no shape
        shape = getattr(sized, "shape", None)
        if shape is None:
            shape = () if np.isscalar(part) else (len(part),)
        if shape[:1] != (n_rows,) and not isinstance(part, Mapping):
            raise ValueError(f"{name} has shape {shape}, but the data has {n_rows:,} rows.")
        if _is_pandas(part):
            first = first or (name, part.index)
            if not part.index.equals(first[1]):
                raise ValueError(
                    f"The index of {name} differs from that of {first[0]}, in its order or its "
                    f"labels. Align them with {name}.loc[{first[0]}.index], or pass "
                    f"{name}.to_numpy() to match rows by position."
                )
