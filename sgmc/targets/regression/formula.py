"""Formulas, through formulaic, with guards against what it would let pass in silence."""

import re
import warnings
from typing import Any

import numpy as np

from ...validation import Array, listing, optional
from ..data.tables import Column, check_aligned, named_columns, read_column
from .factors import MANY_LEVELS, check_levels

DROP = "Fill them in, or pass missing='drop' to leave those rows out."


class Encoding:
    """Turns a table into a design matrix. The first table fixes the levels and transforms."""

    def __init__(self, formula: str, table: Any, offset: str | None) -> None:
        self.text, self._spec = formula, None
        context = {"__formulaic_variables_available__": list(_columns(table))}
        parsed = self._parse(formula, context)
        if not hasattr(parsed, "lhs") or len(parsed.lhs) != 1 or isinstance(parsed.rhs, tuple):
            raise ValueError(f"The formula must read 'response ~ predictors', not {formula!r}.")
        self._response, self._predictors = parsed.lhs, parsed.rhs
        self._offset = offset and self._parse(
            f"0 + `{offset}`" if offset in _columns(table) else f"0 + I({offset})", context
        )
        self._levels: dict[str, list[Any]] = {}
        self._by_row = True

    def _parse(self, text: str, context: dict[str, Any]) -> Any:
        formulaic = optional("formulaic", "formula")
        try:
            return formulaic.Formula(text, _context=context)
        except (formulaic.errors.FormulaicError, SyntaxError) as error:
            raise ValueError(f"Cannot read the formula {text!r}: {error}") from error

    @staticmethod
    def column(table: Any, name: str) -> Any:
        available = _columns(table)
        if name not in available:
            raise ValueError(f"The table has no column {name!r}. It has {listing(available, 20)}.")
        return available[name]

    def complete_rows(self, table: Any) -> Array:
        """Which rows have a value in every column that the formula uses."""
        parts = self._response, self._predictors, self._offset
        read = [column for part in parts if part for column in self._read(part, table).values()]
        return ~np.any([column.missing for column in read], axis=0)

    def response(self, table: Any, keep: Array | None = None) -> Column:
        expression = str(self._response[0].factors[0].expr)
        for name, column in self._read(self._response, table, keep).items():
            if _is_bare(expression, name) or _is_declared(expression, name):
                return column.complete(DROP)
        return self._one_column(self._response, table, keep, f"The response {expression}")

    def offset(self, table: Any, keep: Array | None = None) -> Array | None:
        if not self._offset:
            return None
        return self._one_column(self._offset, table, keep, "The offset").numbers()

    def fit(self, table: Any, keep: Array) -> tuple[Any, list[str]]:
        """The design and its columns' names."""
        columns = self._read(self._predictors, table, keep)
        levels = 0
        for name, column in columns.items():
            expressions = _expressions(self._predictors, name)
            declared = any(_is_declared(expression, name) for expression in expressions)
            is_factor = column.order is not None or not column.is_numeric
            if declared or (is_factor and any(_is_bare(e, name) for e in expressions)):
                self._levels[name] = column.complete(DROP).levels()
                declared = declared or column.order is not None
                check_levels(f"Column {name!r}", name, self._levels[name], keep.sum(), declared)
            if is_factor or any(expression.startswith("C(") for expression in expressions):
                levels += len(self._levels.get(name) or set(column.values))
        output = "sparse" if levels > MANY_LEVELS else "numpy"
        matrix = self._evaluate(self._predictors, columns, keep.sum(), output=output)
        self._spec = matrix.model_spec
        for factor, (_, state) in matrix.model_spec.encoder_state.items():
            plain = any(_is_bare(factor, n) or _is_declared(factor, n) for n in self._levels)
            if "categories" in state and not plain:
                declared = factor.startswith("C(")
                check_levels(factor, factor, list(state["categories"]), keep.sum(), declared)
        self._by_row = self._encodes_by_row(columns, matrix.__wrapped__)
        return matrix.__wrapped__, list(matrix.model_spec.column_names)

    def apply(self, table: Any) -> Any:
        """The design of new rows."""
        if not self._by_row:
            raise ValueError(
                f"In {self.text!r}, a row's terms depend on the other rows of the table, so new "
                "rows cannot be encoded like the fitted ones. Use scale(x) or center(x), which "
                "remember the fit, or compute the column beforehand."
            )
        columns = self._read(self._predictors, table)
        self._check_seen(columns)
        return self._evaluate(self._spec, columns, _length(table)).__wrapped__

    def _encodes_by_row(self, columns: dict[str, Column], design: Any) -> bool:
        """Whether a few rows come out alone as they did in the table. x - x.mean() does not."""
        rows = np.unique(np.linspace(0, design.shape[0] - 1, 5).astype(int))[1:]
        few = {name: column.select(rows) for name, column in columns.items()}
        try:
            gap = abs(self._evaluate(self._spec, few, len(rows)).__wrapped__ - design[rows])
        except ValueError:
            return False
        return not (gap > 1e-9 * abs(design[rows])).sum() or gap.max() < 1e-12

    def _read(self, terms: Any, table: Any, keep: Array | None = None) -> dict[str, Column]:
        available, names = _columns(table), set()
        for factor in (factor for term in terms for factor in term.factors):
            if factor.eval_method.value == "lookup":
                names.add(factor.expr)
            elif factor.eval_method.value == "python":
                names.update(name for name in available if _mentions(factor.expr, name))
        used = {name: self.column(available, name) for name in sorted(names)}
        read = {name: read_column(f"Column {name!r}", data) for name, data in used.items()}
        check_aligned(_length(available), **used)
        return read if keep is None else {name: c.select(keep) for name, c in read.items()}

    def _check_seen(self, columns: dict[str, Column]) -> None:
        assert self._spec is not None
        for name, column in columns.items():
            if name in self._levels:
                known = set(self._levels[name])
                if unseen := [v for v in column.complete().levels() if v not in known]:
                    raise ValueError(
                        f"Column {name!r} has the category {listing(unseen)}, which the fit never "
                        f"saw. It knows {listing(self._levels[name])}."
                    )
            elif name in self._spec.encoder_state:
                column.numbers()

    def _one_column(self, terms: Any, table: Any, keep: Array | None, label: str) -> Column:
        n_rows = _length(table) if keep is None else keep.sum()
        matrix = self._evaluate(terms, self._read(terms, table, keep), n_rows, output="numpy")
        return read_column(label, matrix.__wrapped__)

    def _evaluate(self, terms: Any, columns: dict[str, Column], n_rows: int, **options: Any) -> Any:
        pandas, errors = optional("pandas", "formula"), optional("formulaic.errors", "formula")
        frame = pandas.DataFrame(index=range(n_rows))
        for name, column in columns.items():
            values = (column.complete() if self._spec else column.complete(DROP)).values
            if name in self._levels and (column.order is not None or not column.is_numeric):
                frame[name] = pandas.Categorical(values, self._levels[name])
                continue
            # Whole numbers would overflow in a formula's arithmetic, and bools would add as "or".
            uses = " ".join(_expressions(getattr(terms, "formula", terms), name))
            logical = values.dtype == bool and not re.search(r"[-+*/]", uses)
            if column.is_numeric and not logical and name not in self._levels:
                values = values.astype(float)
            frame[name] = pandas.Series(values, dtype=values.dtype)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", errors.DataMismatchWarning)
            try:
                return terms.get_model_matrix(frame, na_action="raise", **options)
            except errors.DataMismatchWarning as warning:
                unseen = str(warning).partition(". They")[0]
                raise ValueError(
                    f"The fit never saw some of these rows' levels. {unseen}."
                ) from None
            except (errors.FormulaicError, ValueError) as error:
                raise ValueError(
                    f"Cannot apply {self.text!r} to this table. Each term must give a value in "
                    f"every row; the log of a negative number, say, does not. {error}"
                ) from error


def _columns(table: Any) -> dict[str, Any]:
    columns = named_columns(table.to_dict() if _is_row(table) else table)
    if not columns:
        raise TypeError(
            "A formula needs a table with named columns: a pandas or polars frame, or a dict of "
            f"columns. This is a {type(table).__name__}."
        )
    return {name: [data] if np.isscalar(data) else data for name, data in columns.items()}


def _is_row(table: Any) -> bool:
    """A pandas Series labelled by column names, as table.iloc[0] gives."""
    return (
        getattr(getattr(table, "index", None), "inferred_type", "") == "string" and table.ndim == 1
    )


def _length(table: Any) -> int:
    return len(next(iter(_columns(table).values())))


def _expressions(terms: Any, name: str) -> list[str]:
    """The factors that read a column."""
    found = (str(factor.expr) for term in terms for factor in term.factors)
    return [expression for expression in found if expression == name or _mentions(expression, name)]


def _spellings(name: str) -> str:
    quoted = re.escape(name)
    return rf"(?:{quoted}|`{quoted}`|Q\(['\"]{quoted}['\"]\)|I\({quoted}\))"


def _is_bare(expression: str, name: str) -> bool:
    return bool(re.fullmatch(_spellings(name), expression))


def _is_declared(expression: str, name: str) -> bool:
    """Whether it is C(name), which declares the column's values to be categories."""
    return bool(re.match(rf"C\({_spellings(name)}[,)]", expression))


def _mentions(code: str, name: str) -> bool:
    """Whether a piece of Python in a formula reads the column, bare, in backticks or through Q."""
    quoted = re.escape(name)
    if re.search(rf"`{quoted}`|Q\(['\"]{quoted}['\"]\)", code):
        return True
    bare = re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "", code)
    return name.isidentifier() and bool(re.search(rf"(?<![\w.]){quoted}(?![\w(]|=[^=])", bare))
