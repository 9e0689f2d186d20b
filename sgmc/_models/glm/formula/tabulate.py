"""From a formula and a table to the arrays of a regression."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sgmc._core.device import to_host
from sgmc._core.errors import warn
from sgmc._core.validation import Array, one_of
from sgmc._data.chunked import is_large
from sgmc._data.tables import Column, as_table, check_aligned, named_columns, read_column

from ..term_columns import TermColumns
from .encoding import DROP, Encoding, columns_of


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
