"""One factor of a term: its values, and if those are categories, its levels and contrasts."""

import ast
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import C
from formulaic.transforms.contrasts import TreatmentContrasts

from sgmc._core.validation import Array, listing
from sgmc._data.labels import check_levels, is_capped_count
from sgmc._data.tables import Column

from ..term_columns import two_valued
from .column_types import dtype_kind, labels_of, recoded, unseen_error
from .expression import NO_DATES, FactorExpression, fitted_value
from .functions import MOST_BINS, Data
from .parsing import Code, columns_in

C_PARAMETERS = ("data", "contrasts", "levels", "spans_intercept")
NO_VALUE = "Each term needs a value in every row; the log of 0 or of a negative has none."


class CodedFactor(NamedTuple):
    """A factor in the form that formulaic takes.

    It has `width` columns, of which one is redundant beside an intercept if it `spans_intercept`.
    `codes` are its levels' numbers, for categories.
    """

    data: Data
    width: int = 1
    spans_intercept: bool = False
    codes: Array | None = None

    def cell_codes(self) -> Array | None:
        if self.codes is not None or self.width != 1:
            return self.codes
        return two_valued(_matrix(self.data))


class Factor:
    """It is `declared` if C() says that its values are categories."""

    def __init__(self, code: Code) -> None:
        self.label, self._arguments = code.label, _arguments_of_c(code)
        self.declared = bool(self._arguments)
        inner = self._arguments.pop("data", code.tree)
        self.expression = FactorExpression(Code(code.label, inner), as_labels=self.declared)
        self.columns = columns_in(code.tree)
        self.options: dict[str, Data] = {}
        self._levels: pd.CategoricalDtype | None = None
        self._seen = np.zeros(0, bool)  # which levels the fitted rows have
        self._exact = False

    def read_options(self, columns: dict[str, Column], n_rows: int) -> None:
        """The arguments of C(), which are computed once."""
        options = {
            name: fitted_value(self.label, tree, columns, n_rows)
            for name, tree in self._arguments.items()
        }
        self.options = {name: value for name, value in options.items() if value is not None}
        if np.isscalar(self.options.get("contrasts")):
            self.options["contrasts"] = TreatmentContrasts(self.options["contrasts"])
        if (levels := self.options.get("levels")) is not None:
            if np.isscalar(levels) or not hasattr(levels, "__len__"):
                raise ValueError(f"In {self.label}, levels must be a list.")
            if len(levels) > max(MOST_BINS, n_rows):
                raise ValueError(
                    f"{self.label} lists {len(levels):,} levels. The limit is {MOST_BINS:,}, or "
                    "the number of rows if that is more."
                )
            self.options["levels"] = list(levels)
            if len(set(levels)) < len(levels):
                raise ValueError(f"{self.label} lists a level twice.")

    def fit(
        self, columns: dict[str, Column], n_rows: int, exact: set[str]
    ) -> tuple[CodedFactor, list[str]]:
        """Also returns any warnings. The columns in `exact` are never turned into floats."""
        self.read_options(columns, n_rows)
        self._exact = self.expression.column is None or self.expression.column in exact
        data = self.expression.fit(columns, n_rows, exact)
        if not isinstance(data, Column):
            return self._block(data), []
        declared = self.declared or data.order is not None
        if not declared and data.values.dtype != object:
            return self._numbers(data), []
        self._levels = pd.CategoricalDtype(self.levels_of(data.complete(NO_VALUE)))
        coded = recoded(data.label, labels_of(data), self._levels)
        counts = np.bincount(coded.cat.codes, minlength=len(self._levels.categories))
        self._seen = counts > 0
        by_level = dict(zip(self._levels.categories, counts.tolist(), strict=True))
        warnings = check_levels(
            data.label, self._in_c(), by_level, declared=declared, listed="levels" in self.options
        )
        return self._categories(coded), warnings

    def apply(self, columns: dict[str, Column], n_rows: int) -> CodedFactor:
        data = self.expression.apply(columns, n_rows)
        if self._levels is None:
            return self._numbers(data) if isinstance(data, Column) else self._block(data)
        coded = recoded(data.label, labels_of(data.complete(NO_VALUE)), self._levels)
        if len(empty := coded[~self._seen[coded.cat.codes]].unique()):
            raise unseen_error(data.label, list(empty), list(self._levels.categories[self._seen]))
        return self._categories(coded)

    def levels_of(self, column: Column) -> list[object]:
        """Those that C() lists, or else those of a computed categorical, or those that occur."""
        stated = self.options.get("levels")
        column = column._replace(values=labels_of(column))
        if stated is not None:
            listed = set(stated)
            if extra := [level for level in pd.unique(column.values) if level not in listed]:
                raise ValueError(f"{self.label} does not list the level {listing(extra)}.")
            return list(stated)
        if column.order is not None and self.expression.column is None:
            return column.order
        if column.values.dtype == object and column.order is None:
            found = pd.unique(column.values).tolist()
            if is_capped_count(found):
                return sorted(found, key=str)
        return column.levels()

    def reference(self, levels: list[object]) -> object:
        contrasts = self.options.get("contrasts")
        contrasts = contrasts() if isinstance(contrasts, type) else contrasts
        if not isinstance(contrasts, TreatmentContrasts):
            return levels[0]
        base = contrasts.get_drop_field(levels, reduced_rank=False)
        if base not in levels:
            raise ValueError(
                f"{self.label} has no level {base!r} to be the reference. It has {listing(levels)}."
            )
        return base

    @property
    def dense_contrasts(self) -> bool:
        return not isinstance(self.options.get("contrasts"), TreatmentContrasts | None)

    def _in_c(self) -> str:
        """How the caller would declare it as categories."""
        quoted = self.expression.column == self.label and not self.label.isidentifier()
        return f"C(`{self.label}`)" if quoted else f"C({self.label})"

    def _categories(self, coded: pd.Series) -> CodedFactor:
        levels, codes = list(coded.cat.categories), coded.cat.codes.to_numpy()
        if not self.declared:
            return CodedFactor(coded, len(levels), spans_intercept=True, codes=codes)
        self.reference(levels)
        spans = self.options.get("spans_intercept", True)
        data = C(coded, self.options.get("contrasts"), spans_intercept=spans)
        return CodedFactor(data, len(levels), spans, codes)

    def _numbers(self, data: Column) -> CodedFactor:
        name = self.expression.column
        if name is not None:
            data.undated(
                f"Compute numbers from them, as in I({name}.dt.year), C({name}.dt.month) or "
                f"I(({name} - pd.Timestamp('2020-01-01')).dt.days)."
                if data.values.dtype.kind == "M"
                else f"Compute numbers from them, as in I({name}.dt.days)."
            )
        elif data.values.dtype.kind in "mM":
            raise ValueError(f"Cannot use {self.label}. {NO_DATES}")
        values = data.complete(NO_VALUE).numbers()
        if values.dtype.kind == "b":
            return CodedFactor(values)
        if not self._exact:
            return CodedFactor(values.astype(float))
        if values.dtype.kind in "iu":
            # Products of up to four such integers cannot wrap around.
            small = abs(values.astype(float)).max(initial=0) < 2**15
            return CodedFactor(values.astype(np.int64 if small else float))
        return CodedFactor(values)

    def _block(self, data: Data) -> CodedFactor:
        """Several columns, as from a spline; or the buckets of hashed()."""
        metadata = getattr(data, "__formulaic_metadata__", None)
        spans = bool(metadata and metadata.spans_intercept)
        if metadata and metadata.kind.value == "categorical":
            return CodedFactor(data, len(metadata.column_names), spans, np.asarray(data))
        matrix = _matrix(data)
        if self.declared or dtype_kind(matrix) not in "biuf":
            raise ValueError(f"{self.label} must give numbers, or one column of categories.")
        Column(self.label, matrix, np.asarray(~np.isfinite(matrix).all(axis=1))).complete(NO_VALUE)
        return CodedFactor(data, matrix.shape[1], spans)


def _matrix(data: Data) -> Array:
    return np.column_stack(list(data.values())) if isinstance(data, dict) else np.asarray(data)


def _arguments_of_c(code: Code) -> dict[str, ast.expr]:
    match code.tree:
        case ast.Call(ast.Name("C"), placed, named):
            arguments = dict(zip(C_PARAMETERS, placed, strict=False))
            arguments |= {str(keyword.arg): keyword.value for keyword in named}
            if "data" not in arguments or arguments.keys() - set(C_PARAMETERS):
                raise ValueError(f"{code.label} must read C(x, contrasts, levels=[...]).")
            return arguments
    return {}
