"""A formula with what it learnt from the fitted table, which is all that new rows need."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sgmc._core.device import to_host
from sgmc._core.errors import warn
from sgmc._core.validation import Array, listing, one_of, optional
from sgmc._data.chunked import is_large
from sgmc._data.labels import plain_form
from sgmc._data.tables import (
    DROP_OR_FILL,
    Column,
    as_table,
    check_aligned,
    named_columns,
    read_column,
)

from ..term_columns import TermColumns

if TYPE_CHECKING:
    from .factor import Factor
    from .model_matrix import ModelMatrix

# A pandas or polars frame, a record array, or a dict of columns.
Table = Any
DROP = "Fill them in, or pass missing='drop' to leave those rows out."


class Encoding:
    """Turns a table into a design matrix. The first table fixes the levels and transforms.

    It keeps no rows, and can be pickled. Where a method takes `keep`, that marks the rows to fit,
    and is None for new rows. A dot in the formula leaves out the `reserved` columns.
    """

    def __init__(
        self, formula: str, table: Table, offset: str | None, reserved: Iterable[str] = ()
    ) -> None:
        if not isinstance(formula, str):
            raise TypeError(
                f"formula must be text such as 'y ~ x', not a {type(formula).__name__}. The table "
                "comes second."
            )
        optional("formulaic", "formula")
        from .factor import Factor
        from .model_matrix import MatrixBuilder
        from .parsing import parse_formula, parse_offset

        available = columns_of(table)
        self.text, names = formula, available.keys()
        self._offset = [Factor(parse_offset(offset, names))] if offset else []
        model = parse_formula(formula, names, chain(reserved, _read_by(self._offset)))
        # Otherwise a misspelt name in "y ~ . - name" would leave its column in the model.
        for name in model.named:
            self.column(available, name)
        self._response, self._design = (
            Factor(model.response),
            MatrixBuilder(model.factors, model.terms),
        )
        self._predictors = list(self._design.factors.values())
        self.has_trials = self._response.label.startswith("cbind(")
        # The columns that new rows need.
        self.inputs = _read_by(self._predictors + self._offset)

    @staticmethod
    def column(table: Table, name: str) -> object:
        available = table if isinstance(table, dict) and name in table else columns_of(table)
        if name not in available:
            raise ValueError(f"The table has no column {name!r}. {_instead_of(name, available)}")
        return available[name]

    def complete_rows(self, table: Table) -> Array:
        """Which rows have a value in every column where the formula needs one."""
        factors = [self._response, *self._predictors, *self._offset]
        columns, complete = self._read_all(factors, table), np.ones(_length(table), bool)
        for name in _needed_complete(factors):
            complete &= ~columns[name].missing
        return complete

    def fit(self, table: Table, keep: Array) -> "ModelMatrix":
        fitted = self._design.fit(self._read(self._predictors, table, keep), int(keep.sum()))
        if not fitted.names:
            raise ValueError(f"The formula {self.text!r} has no predictors, and no intercept.")
        return fitted

    def apply(self, table: Table) -> object:
        """The design of new rows."""
        columns, n_rows = self._read(self._predictors, table, None), _length(table)
        if not n_rows:
            raise ValueError("new has no rows.")
        return self._design.apply(columns, n_rows)

    def response(self, table: Table, keep: Array | None = None) -> Column:
        factor = self._response
        column = self._one_column(factor, table, keep, "The response")
        if factor.expression.column is None and column.values.dtype == bool and not factor.declared:
            column = column._replace(values=column.values.astype(np.int64))
        if keep is None or not factor.options:
            return column
        levels = factor.levels_of(column.complete())
        reference = factor.reference(levels)
        return column._replace(order=sorted(levels, key=lambda level: level != reference))

    def trials(self, table: Table, keep: Array | None = None) -> Array:
        """Each row's successes and failures, shaped (rows, 2)."""
        counts, label = np.asarray(self._values(self._response, table, keep)), self._response.label
        if counts.shape[1:] != (2,) or counts.dtype.kind not in "bfiu":
            raise ValueError(f"{label} must be cbind(successes, failures), both numbers.")
        with np.errstate(invalid="ignore"):
            bad = ((counts < 0) | (counts % 1 != 0)).any(axis=1)
        for row in np.flatnonzero(bad)[:1]:
            raise ValueError(
                f"{label} must count successes and failures, which are whole and not "
                f"negative, but row {row if keep is None else np.flatnonzero(keep)[row]} holds "
                f"{listing(counts[row])}."
            )
        return counts.astype(float)

    def offset(self, table: Table, keep: Array | None = None) -> Array | None:
        if not self._offset:
            return None
        column = self._one_column(self._offset[0], table, keep, "The offset")
        return column.complete(f"The log of 0 is one such. {DROP_OR_FILL}").numbers().astype(float)

    def _one_column(self, factor: "Factor", table: Table, keep: Array | None, role: str) -> Column:
        values, label = self._values(factor, table, keep), f"{role} {factor.label}"
        if not isinstance(values, Column):
            block = list(values.values()) if isinstance(values, dict) else np.asarray(values).T
            if len(block) != 1:
                raise ValueError(f"{label} must give one value in each row.")
            values = read_column(label, block[0])
        return (
            values._replace(label=label) if factor.expression.column is None else values
        ).undated()

    def _values(self, factor: "Factor", table: Table, keep: Array | None) -> Any:
        columns = self._read([factor], table, keep)
        if keep is None:
            return factor.expression.apply(columns, _length(table))
        factor.read_options(columns, int(keep.sum()))
        return factor.expression.fit(columns, int(keep.sum()))

    def _read_all(self, factors: list["Factor"], table: Table) -> dict[str, Column]:
        available = columns_of(table)
        used = {name: self.column(available, name) for name in _read_by(factors)}
        read = {n: read_column(f"Column {n!r}", data, dates=True) for n, data in used.items()}
        check_aligned(_length(available), **used)
        return read

    def _read(self, factors: list["Factor"], table: Table, keep: Array | None) -> dict[str, Column]:
        """The columns that the factors use, with gaps only where the factors allow for them."""
        columns = self._read_all(factors, table)
        if keep is not None:
            columns = {name: column.select(keep) for name, column in columns.items()}
        for name in _needed_complete(factors):
            columns[name].complete(DROP_OR_FILL if keep is None else DROP)
        return columns


def columns_of(table: Table) -> dict[str, Any]:
    columns = named_columns(table)
    if not columns:
        raise TypeError(
            "A formula needs a table with named columns: a pandas or polars frame, or a dict of "
            f"columns. This is a {type(table).__name__}."
        )
    return columns


def _instead_of(name: str, available: Collection[str]) -> str:
    if "." in name and name.partition(".")[0] in available:
        return f"To compute it, write I({name})."
    if alike := [other for other in available if plain_form(other) == plain_form(name)]:
        return f"It has {alike[0]!a}, which differs only in case, spaces or form. Rename it."
    joined = any(name in re.split(r"[;,|\t]", other) for other in available)
    hint = " Was its file read with the wrong separator?" if joined else ""
    return f"It has {listing(available, 20)}.{hint}"


def _length(table: Table) -> int:
    return len(next(iter(columns_of(table).values())))


def _read_by(factors: Iterable["Factor"]) -> list[str]:
    return sorted({name for factor in factors for name in factor.columns})


def _needed_complete(factors: Iterable["Factor"]) -> list[str]:
    return sorted({name for factor in factors for name in factor.expression.needs_complete})


class Tabulated(NamedTuple):
    """`source` says which rows and which formula, for a model's description."""

    encoding: Encoding
    source: str
    X: Any
    names: list[str]
    y: Column
    offset: Array | None
    weights: Array | None
    terms: list[TermColumns]
    warnings: tuple[str, ...]


def tabulate(
    formula: str, table: Any, family: str, offset: Any, weights: Any, missing: str
) -> Tabulated:
    one_of("missing", missing, ("raise", "drop"))
    table = as_table(table)
    findings = []
    if is_large(*(named_columns(table) or {}).values()):
        findings.append(
            "A formula loads its columns, and builds the design in memory. To leave the data "
            "where it is, give the encoded columns to GLM(X, y)."
        )
    expression, offset = (offset, None) if isinstance(offset, str) else (None, offset)
    encoding = Encoding(formula, table, expression, _columns_given(table, offset, weights))
    if encoding.has_trials and (family not in ("logistic", "probit") or weights is not None):
        raise ValueError("cbind(successes, failures) is for logistic or probit, with no weights.")
    weights = encoding.column(table, weights) if isinstance(weights, str) else weights
    keep, given = encoding.complete_rows(table), {"offset": offset, "weights": weights}
    check_aligned(len(keep), table=table, **given)
    extras = {name: read_column(name, data) for name, data in given.items() if data is not None}
    for column in extras.values():
        keep &= ~column.missing
    keep |= missing == "raise"
    if not keep.any():
        raise ValueError(f"The table has no {'complete rows' if len(keep) else 'rows'}.")
    numbers = {
        name: column.select(keep).complete(DROP).numbers() for name, column in extras.items()
    }
    X, names, terms, on_levels = encoding.fit(table, keep)
    warnings = (*findings, *on_levels)
    for message in warnings:
        warn(message)
    offset = encoding.offset(table, keep) if expression else numbers.get("offset")
    rows, dropped = f"{keep.sum():,} rows", int((~keep).sum())
    rest = f" ({dropped:,} incomplete rows dropped)" * bool(dropped) + f", {formula}"
    if not encoding.has_trials:
        y = encoding.response(table, keep)
        return Tabulated(
            encoding, rows + rest, X, names, y, offset, numbers.get("weights"), terms, warnings
        )

    # Each row stands twice: first for its successes and then for its failures, weighted by them.
    counts = encoding.trials(table, keep)
    twice = np.tile(np.arange(len(counts)), 2)
    y = read_column("y", np.repeat(["success", "failure"], len(counts)))
    source = f"{counts.sum():,.0f} trials in {rows}{rest}"
    offset = None if offset is None else offset[twice]
    terms = [t if t.cells is None else t._replace(cells=t.cells[twice]) for t in terms]
    return Tabulated(
        encoding, source, X[twice], names, y, offset, counts.T.ravel(), terms, warnings
    )


def _columns_given(table: Any, offset: Any, weights: Any) -> Iterator[str]:
    """The table's columns that are the offset or its exposure, or the weights on any scale."""
    if isinstance(weights, str):
        yield weights
    offset, weights = _floats(offset), _floats(weights)
    if offset is None and weights is None:
        return
    for name, data in columns_of(table).items():
        if (column := _floats(data)) is not None and _gives(column, offset, weights):
            yield name


@np.errstate(all="ignore")
def _gives(column: Array, offset: Array | None, weights: Array | None) -> bool:
    if offset is not None and (_same(column, offset) or _same(column, np.exp(offset))):
        return True
    return weights is not None and _same(*(v / v[np.isfinite(v)].sum() for v in (column, weights)))


def _floats(data: Any) -> Array | None:
    if data is None or isinstance(data, str):
        return None
    try:
        return np.asarray(to_host(data), float).ravel()
    except (TypeError, ValueError):
        return None


def _same(a: Array, b: Array) -> bool:
    """But for rounding, which may be that of float32."""
    if a.shape != b.shape or not np.array_equal(np.isfinite(a), np.isfinite(b)):
        return False
    a, b = a[np.isfinite(a)], b[np.isfinite(a)]
    # The second bound keeps apart two columns that share only a level far from zero.
    return bool(len(a) and (np.abs(a - b) <= np.minimum(1e-5 * np.abs(a), 1e-3 * np.ptp(a))).all())
