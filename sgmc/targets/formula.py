"""Formulas, through formulaic, with guards against what it would let pass in silence."""

import re
import warnings
from typing import Any

import numpy as np

from ..errors import warn
from ..validation import Array, listing, optional
from .response import near_duplicates
from .tables import Column, check_aligned, named_columns, read_column

NUMBER_AS_TEXT = re.compile(r"[-+(\s$€£¥]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[\s%$€£¥)]*")
# With more levels than this, the design is built sparse, and a bare column is taken for an id.
MANY_LEVELS = 1000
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
        name = str(self._response[0].factors[0])
        columns = self._read(self._response, table, keep)
        if name in columns:
            return columns[name].complete(DROP)
        return self._one_column(self._response, table, keep, f"The response {name}")

    def offset(self, table: Any, keep: Array | None = None) -> Array | None:
        if not self._offset:
            return None
        return self._one_column(self._offset, table, keep, "The offset").numbers()

    def design(self, table: Any, keep: Array | None = None) -> tuple[Any, list[str]]:
        columns = self._read(self._predictors, table, keep)
        if self._spec is not None:
            self._check_seen(columns)
            matrix = self._evaluate(self._spec, columns, table, keep)
        else:
            output = "sparse" if self._check_factors(columns) > MANY_LEVELS else "numpy"
            matrix = self._evaluate(self._predictors, columns, table, keep, output=output)
            self._spec = matrix.model_spec
        return matrix.__wrapped__, list(matrix.model_spec.column_names)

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

    def _check_factors(self, columns: dict[str, Column]) -> int:
        """Refuse columns that would become dummies by mistake. Returns the count of levels."""
        factors = {str(factor) for term in self._predictors for factor in term.factors}
        for name, column in columns.items():
            wrapped = any(re.match(rf"C\(`?{re.escape(name)}`?[,)]", f) for f in factors)
            bare = name in factors and (column.order is not None or not column.is_numeric)
            if not (wrapped or bare):
                continue
            levels = self._levels[name] = column.complete(DROP).levels()
            undeclared = bare and column.order is None
            numeric = [v for v in levels if NUMBER_AS_TEXT.fullmatch(str(v))] if undeclared else []
            if 2 * len(numeric) > len(levels):
                odd = [level for level in levels if not NUMBER_AS_TEXT.fullmatch(str(level))]
                examples = listing(numeric[:2] + odd[:2])
                raise ValueError(
                    f"Column {name!r} holds numbers as text, such as {examples}. Convert it to "
                    f"numbers, or write C({name}) if they are categories."
                )
            rows = len(column.values)
            if len(levels) > max(10, rows / 2) or (undeclared and len(levels) > MANY_LEVELS):
                raise ValueError(
                    f"Column {name!r} has {len(levels):,} different values in {rows:,} rows, like "
                    "an id, and each would get a coefficient. Leave it out"
                    + (
                        f", or write C({name}) if that is meant."
                        if 2 * len(levels) <= rows
                        else "."
                    )
                )
            if pair := near_duplicates(levels):
                warn(
                    f"Column {name!r} has the levels {listing(pair)}, which differ only in case or "
                    "spaces, and each gets a coefficient. Clean the column if they are the same."
                )
        return sum(map(len, self._levels.values()))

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
        matrix = self._evaluate(terms, self._read(terms, table, keep), table, keep, output="numpy")
        return read_column(label, matrix.__wrapped__)

    def _evaluate(
        self, terms: Any, columns: dict[str, Column], table: Any, keep: Array | None, **options: Any
    ) -> Any:
        pandas, errors = optional("pandas", "formula"), optional("formulaic.errors", "formula")
        frame = pandas.DataFrame(index=range(_length(table) if keep is None else keep.sum()))
        for name, column in columns.items():
            values = (column.complete() if self._spec else column.complete(DROP)).values
            if name in self._levels and (column.order is not None or not column.is_numeric):
                frame[name] = pandas.Categorical(values, self._levels[name])
            else:
                # Narrow types would overflow or lose digits in a formula's arithmetic.
                wide = {"f": float, "i": np.int64, "u": np.int64}.get(
                    values.dtype.kind, values.dtype
                )
                frame[name] = pandas.Series(values.astype(wide), dtype=wide)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", errors.DataMismatchWarning)
            try:
                return terms.get_model_matrix(frame, na_action="raise", **options)
            except (errors.FormulaicError, errors.DataMismatchWarning) as error:
                raise ValueError(f"Cannot apply {self.text!r} to this table: {error}") from error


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


def _mentions(code: str, name: str) -> bool:
    """Whether a piece of Python in a formula reads the column, bare, in backticks or through Q."""
    quoted = re.escape(name)
    if re.search(rf"`{quoted}`|Q\(['\"]{quoted}['\"]\)", code):
        return True
    bare = re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "", code)
    return name.isidentifier() and bool(re.search(rf"(?<![\w.]){quoted}(?![\w(]|=[^=])", bare))
