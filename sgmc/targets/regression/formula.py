"""Formulas, through formulaic, with guards against what it would let pass in silence."""

import re
import warnings
from typing import Any

import numpy as np

from ...validation import Array, listing, optional
from ..data.tables import DROP_OR_FILL, Column, check_aligned, named_columns, read_column
from . import terms as text
from .factors import MANY_LEVELS, check_levels
from .term_columns import TermColumns, cells_of, two_valued

DROP = "Fill them in, or pass missing='drop' to leave those rows out."


class Encoding:
    """Turns a table into a design matrix. The first table fixes the levels and transforms.

    Where a method takes `keep`, that marks the rows to fit, and is None for new rows.
    """

    def __init__(self, formula: str, table: Any, offset: str | None) -> None:
        if not isinstance(formula, str):
            raise TypeError(
                f"formula must be text such as 'y ~ x', not a {type(formula).__name__}. The table "
                "comes second."
            )
        self.text, self._names = formula, list(_columns(table))
        names = self._names
        self._response, self._predictors = text.parse_model(formula, names)
        self._offset = offset and text.parse(
            f"0 + `{offset}`" if offset in names else f"0 + I({offset})", names
        )
        self._outcome = str(self._response[0].factors[0].expr)
        self.has_trials = self._outcome.startswith("cbind(")
        # The columns that new rows need.
        self.inputs = sorted(_read_by(self._predictors, names) | _read_by(self._offset, names))
        self.warnings: list[str] = []
        self._levels: dict[str, list[Any]] = {}
        # formulaic's record of each set of terms, or None if it cannot be applied to new rows.
        self._specs: dict[str, Any] = {}

    @staticmethod
    def column(table: Any, name: str) -> Any:
        available = table if isinstance(table, dict) and name in table else _columns(table)
        if name not in available:
            method = "." in name and name.partition(".")[0] in available
            hint = (
                f"To compute it, write I({name})."
                if method
                else f"It has {listing(available, 20)}."
            )
            raise ValueError(f"The table has no column {name!r}. {hint}")
        return available[name]

    def complete_rows(self, table: Any) -> Array:
        """Which rows have a value in every column where the formula needs one."""
        complete = np.ones(_length(table), bool)
        for terms in (self._response, self._predictors, self._offset):
            for name, column in self._read_all(terms, table).items():
                if column.missing.any() and not text.allows_missing(terms, name):
                    complete &= ~column.missing
        return complete

    def response(self, table: Any, keep: Array | None = None) -> Column:
        for name, column in self._read(self._response, table, keep).items():
            if text.is_bare(self._outcome, name) or text.is_declared(self._outcome, name):
                return column.undated()
        values = self._values(self._response, table, keep)
        if values.shape[1] != 1:
            raise ValueError(
                f"The response {self._outcome} must give one number in each row. Labels must be a "
                "column of the table as they stand."
            )
        return read_column(f"The response {self._outcome}", values)

    def trials(self, table: Any, keep: Array | None = None) -> Array:
        """Each row's successes and failures, shaped (rows, 2)."""
        counts = self._values(self._response, table, keep)
        if counts.shape[1] != 2 or counts.dtype.kind not in "fiu":
            raise ValueError(f"{self._outcome} must be cbind(successes, failures), both numbers.")
        with np.errstate(invalid="ignore"):
            bad = ((counts < 0) | (counts % 1 != 0)).any(axis=1)
        for row in np.flatnonzero(bad)[:1]:
            raise ValueError(
                f"{self._outcome} must count successes and failures, which are whole and not "
                f"negative, but row {row if keep is None else np.flatnonzero(keep)[row]} holds "
                f"{listing(counts[row])}."
            )
        return counts.astype(float)

    def offset(self, table: Any, keep: Array | None = None) -> Array | None:
        if not self._offset:
            return None
        offset = read_column("The offset", self._values(self._offset, table, keep))
        return offset.complete(f"The log of 0 is one such. {DROP_OR_FILL}").numbers()

    def fit(self, table: Any, keep: Array) -> tuple[Any, list[str], list[TermColumns]]:
        """The design, its columns' names, and its terms."""
        columns, n_rows = self._read(self._predictors, table, keep), int(keep.sum())
        levels = sum(self._find_levels(name, column) for name, column in columns.items())
        factors: dict[str, Any] = {}
        output = "sparse" if levels > MANY_LEVELS else "numpy"
        matrix = self._learn(self._predictors, columns, n_rows, output, factors)
        design = matrix.__wrapped__
        for factor, (_, state) in matrix.model_spec.encoder_state.items():
            plain = (text.is_bare(factor, n) or text.is_declared(factor, n) for n in self._levels)
            if "categories" in state and not any(plain):
                declared = factor.startswith("C(")
                self.warnings += check_levels(
                    factor, factor, list(state["categories"]), n_rows, declared
                )
        # C(x > 0) might have had as many levels as x has values.
        narrow = output == "sparse" and design.shape[1] < MANY_LEVELS / 10
        codes = {expr: _codes(factor, n_rows) for expr, factor in factors.items()}
        terms, start = [], 0
        for term, _, names in matrix.model_spec.structure:
            cells = cells_of((codes[factor.expr] for factor in term.factors), n_rows)
            terms.append(TermColumns(slice(start, start + len(names)), cells))
            start += len(names)
        return design.toarray() if narrow else design, list(matrix.model_spec.column_names), terms

    def apply(self, table: Any) -> Any:
        """The design of new rows."""
        spec, columns = self._spec(self._predictors), self._read(self._predictors, table, None)
        self._check_seen(spec, columns)
        return self._evaluate(spec, columns, _length(table)).__wrapped__

    def _learn(
        self, terms: Any, columns: dict[str, Column], n_rows: int, output: str, factors: Any = None
    ) -> Any:
        matrix = self._evaluate(terms, columns, n_rows, factors, output=output)
        if not matrix.shape[1]:
            raise ValueError(f"The formula {self.text!r} has no predictors, and no intercept.")
        by_row = self._encodes_by_row(matrix.model_spec, columns, matrix.__wrapped__)
        self._specs[str(terms)] = matrix.model_spec if by_row else None
        return matrix

    def _spec(self, terms: Any) -> Any:
        if (spec := self._specs[str(terms)]) is None:
            raise ValueError(
                f"In '{terms}', a row's terms depend on the other rows of the table, so new rows "
                "cannot be encoded like the fitted ones. Use scale(x) or center(x), which "
                "remember the fit, or compute the column beforehand."
            )
        return spec

    def _find_levels(self, name: str, column: Column) -> int:
        """Fix the levels of a column of categories. Returns the most that its terms may have."""
        uses = text.expressions(self._predictors, name)
        declared = any(text.is_declared(use, name) for use in uses)
        bare = any(text.is_bare(use, name) for use in uses)
        if bare:
            column.undated(
                f"Compute numbers from them, as in I({name}.dt.year), C({name}.dt.month) or "
                f"I(({name} - pd.Timestamp('2020-01-01')).dt.days)."
                if column.values.dtype.kind == "M"
                else f"Compute numbers from them, as in I({name}.dt.days)."
            )
        is_factor = column.order is not None or column.values.dtype == object
        if declared or (is_factor and bare):
            levels = self._levels[name] = column.levels()
            declared = declared or column.order is not None
            self.warnings += check_levels(
                f"Column {name!r}", name, levels, len(column.values), declared
            )
            return len(levels)
        computed = is_factor or any(use.startswith("C(") for use in uses)
        return len(set(column.values)) if computed else 0

    def _encodes_by_row(self, spec: Any, columns: dict[str, Column], design: Any) -> bool:
        """Whether a few rows come out alone as they did in the table. x - x.mean() does not."""
        gaps = [column.missing.argmax() for column in columns.values() if column.missing.any()]
        rows = np.unique([*np.linspace(0, design.shape[0] - 1, 5)[1:], *gaps]).astype(int)
        few = {name: column.select(rows) for name, column in columns.items()}
        try:
            alone = self._evaluate(spec, few, len(rows)).__wrapped__
            with np.errstate(invalid="ignore"):
                gap = abs(1.0 * alone - design[rows])
        except (ValueError, TypeError):
            return False
        return not (gap > 1e-9 * abs(design[rows])).sum() or gap.max() < 1e-12

    def _read_all(self, terms: Any, table: Any) -> dict[str, Column]:
        available = _columns(table)
        used = {name: self.column(available, name) for name in sorted(_read_by(terms, self._names))}
        read = {n: read_column(f"Column {n!r}", data, dates=True) for n, data in used.items()}
        check_aligned(_length(available), **used)
        return read

    def _read(self, terms: Any, table: Any, keep: Array | None) -> dict[str, Column]:
        """The columns that the terms use, with gaps only where the terms allow for them."""
        columns = self._read_all(terms, table)
        if keep is not None:
            columns = {name: column.select(keep) for name, column in columns.items()}
        for name, column in columns.items():
            if column.missing.any() and not text.allows_missing(terms, name):
                column.complete(DROP_OR_FILL if keep is None else DROP)
        return columns

    def _check_seen(self, spec: Any, columns: dict[str, Column]) -> None:
        for name, column in columns.items():
            if name in self._levels:
                known = set(self._levels[name])
                if unseen := [level for level in column.levels() if level not in known]:
                    raise ValueError(
                        f"Column {name!r} has the category {listing(unseen)}, which the fit never "
                        f"saw. It knows {listing(self._levels[name])}."
                    )
            elif name in spec.encoder_state:
                column.undated().numbers()

    def _values(self, terms: Any, table: Any, keep: Array | None) -> Array:
        columns = self._read(terms, table, keep)
        if keep is None:
            return self._evaluate(self._spec(terms), columns, _length(table)).__wrapped__
        return self._learn(terms, columns, keep.sum(), "numpy").__wrapped__

    def _series(self, terms: Any, name: str, column: Column) -> Any:
        pandas, values = optional("pandas", "formula"), column.values
        if name in self._levels and (column.order is not None or not column.is_numeric):
            return pandas.Categorical(values, self._levels[name])
        # Whole numbers would overflow in a formula's arithmetic, and bools would add as "or".
        logical = values.dtype == bool and not re.search(
            r"[-+*/]|fillna", " ".join(text.expressions(getattr(terms, "formula", terms), name))
        )
        if column.is_numeric and not logical and name not in self._levels:
            values = values.astype(float)
        series = pandas.Series(values, dtype=object if values.dtype == object else None)
        return series.mask(column.missing) if column.missing.any() else series

    def _evaluate(
        self,
        terms: Any,
        columns: dict[str, Column],
        n_rows: int,
        factors: Any = None,
        **options: Any,
    ) -> Any:
        pandas, errors = optional("pandas", "formula"), optional("formulaic.errors", "formula")
        series = {name: self._series(terms, name, column) for name, column in columns.items()}
        frame = pandas.DataFrame(series, index=range(n_rows))
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", errors.DataMismatchWarning)
            try:
                materializers = optional("formulaic.materializers", "formula")
                builder = materializers.PandasMaterializer(frame, context=text.functions())
                matrix = builder.get_model_matrix(terms, na_action="raise", **options)
            except errors.DataMismatchWarning as warning:
                unseen = str(warning).partition(". They")[0]
                raise ValueError(
                    f"The fit never saw some of these rows' levels. {unseen}."
                ) from None
            except (errors.FormulaicError, ValueError, TypeError) as error:
                raise ValueError(
                    f"Cannot apply {self.text!r} to this table. {error} {text.remedy_for(error)}"
                ) from error
        if factors is not None:
            factors.update(builder.factor_cache)
        if matrix.dtype.kind in "mM":
            raise ValueError(f"Cannot apply {self.text!r} to this table. {text.UNDATE}")
        return matrix


def _codes(factor: Any, n_rows: int) -> Array | None:
    values, kind = factor.values.__wrapped__, factor.metadata.kind.value
    if kind == "constant":
        return np.zeros(n_rows, np.intp)
    if kind == "categorical":
        pandas = optional("pandas", "formula")
        return pandas.Series(values).factorize(sort=True)[0]
    if isinstance(values, dict):
        values = np.column_stack(list(values.values()))
    return two_valued(np.asarray(values))


def _columns(table: Any) -> dict[str, Any]:
    columns = named_columns(table)
    if not columns:
        raise TypeError(
            "A formula needs a table with named columns: a pandas or polars frame, or a dict of "
            f"columns. This is a {type(table).__name__}."
        )
    return columns


def _length(table: Any) -> int:
    return len(next(iter(_columns(table).values())))


def _read_by(terms: Any, available: list[str]) -> set[str]:
    names = set()
    for factor in text.factors(terms or ()):
        if factor.eval_method.value == "lookup":
            names.add(factor.expr)
        elif factor.eval_method.value == "python":
            names.update(name for name in available if text.mentions(factor.expr, name))
    return names
