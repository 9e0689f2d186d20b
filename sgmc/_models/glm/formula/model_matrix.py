"""The design matrix of a formula's terms, and the limits on its size."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.materializers.base import EncodedTermStructure
from formulaic.parser import types

from sgmc._core.validation import require_memory
from sgmc._data.labels import MANY_LEVELS
from sgmc._data.tables import Column

from ..term_columns import TermColumns, cells_of
from .factor import CodedFactor, Factor
from .functions import Data
from .parsing import Code, Term

# Interactions may make this many columns, or one for each row if that is more.
MOST_CROSSED_COLUMNS = 20_000
# formulaic's time grows as the cube of the number of margins that a term has to supply.
MOST_MARGINS = 2**8
# formulaic tells factors apart by their text. This keeps a column named 1 from the intercept.
MARK = "\ufdd0"  # a noncharacter


class ModelMatrix(NamedTuple):
    X: Data
    names: list[str]
    terms: list[TermColumns]
    warnings: list[str]


class MatrixBuilder:
    def __init__(self, factors: dict[str, Code], terms: list[Term]) -> None:
        self.factors = {label: Factor(code) for label, code in factors.items()}
        self._terms = terms
        self._sparse = False
        self._widths: dict[str, int] = {}
        # formulaic's choice of columns for each term.
        self._structure: list[EncodedTermStructure] | None = None

    def fit(self, columns: dict[str, Column], n_rows: int) -> ModelMatrix:
        # A column that C() takes as it stands keeps its own type in the other factors too.
        declared = (f.expression.column for f in self.factors.values() if f.declared)
        exact = {name for name in declared if name is not None}
        values, warnings = {}, []
        for label, factor in self.factors.items():
            values[label], found = factor.fit(columns, n_rows, exact)
            warnings += found
        self._sparse = self._most_levels(columns) > MANY_LEVELS
        self._check_size(values, n_rows)
        X, spec = self._build(values, n_rows)
        self._structure, self._widths = spec.structure, {k: v.width for k, v in values.items()}
        names = [name.replace(MARK, "") for name in spec.column_names]
        codes = {label: factor.cell_codes() for label, factor in values.items()}
        terms, start = [], 0
        for term, built in zip(self._terms, spec.structure, strict=True):
            cells = cells_of((codes[label] for label in term.factors), n_rows)
            discrete = any(codes[label] is not None for label in term.factors)
            terms.append(TermColumns(slice(start, start + len(built.columns)), cells, discrete))
            start += len(built.columns)
        # C(x > 0) might have had as many levels as x has values.
        if self._sparse and X.shape[1] < MANY_LEVELS / 10:
            X = X.toarray()
        return ModelMatrix(X, names, terms, list(dict.fromkeys(warnings)))

    def apply(self, columns: dict[str, Column], n_rows: int) -> Data:
        values = {label: factor.apply(columns, n_rows) for label, factor in self.factors.items()}
        for label, width in self._widths.items():
            if values[label].width != width:
                raise ValueError(
                    f"{label} had {width} columns in the fit, but has {values[label].width} here, "
                    "so it depends on the other rows of the table. Compute its columns beforehand."
                )
        return self._build(values, n_rows)[0]

    def _most_levels(self, columns: dict[str, Column]) -> int:
        """The different values of all the columns that categories may be made from."""
        declared = set().union(*(f.columns for f in self.factors.values() if f.declared))
        return sum(
            len(pd.unique(column.values))
            for name, column in columns.items()
            if name in declared or column.order is not None or column.values.dtype == object
        )

    def _check_size(self, values: dict[str, CodedFactor], n_rows: int) -> None:
        most = max(MOST_CROSSED_COLUMNS, n_rows)
        crossed = [term.factors for term in self._terms if len(term.factors) > 1]
        for labels in reversed(crossed):
            width = math.prod(values[label].width for label in labels)
            if width > most:
                raise _too_wide(f"The term {':'.join(labels)}", width, most)
        dense = {label for label, factor in self.factors.items() if factor.dense_contrasts}
        # The most entries that a factor has in one row of a sparse matrix.
        stored = {k: v.width if v.codes is None or k in dense else 1 for k, v in values.items()}
        width = in_row = n_crossed = 0
        spanned: set[frozenset[str]] = set()
        for term in self._terms:
            added = _new_columns(term.factors, values, spanned)
            width += added
            n_crossed += added if len(term.factors) > 1 else 0
            if n_crossed > most:
                raise _too_wide("The formula's interactions", n_crossed, most)
            in_row += min(added, math.prod(stored[label] for label in term.factors))
        # formulaic holds each column about three times, and a sparse one in objects of its own.
        size = 36 * n_rows * in_row + 2e3 * width if self._sparse else 24 * n_rows * width
        size += sum(24 * values[label].width ** 2 for label in dense)
        require_memory(
            size,
            f"Building a design of {n_rows:,} rows and {width:,} columns",
            "Use fewer terms or levels, or give GLM(X, y) a sparse matrix or an array on disk.",
        )

    def _build(self, values: dict[str, CodedFactor], n_rows: int) -> tuple[Data, Data]:
        formula = SimpleFormula(
            types.Term(
                [types.Factor(number, eval_method="literal") for number in term.numbers]
                + [types.Factor(MARK + label, eval_method="lookup") for label in term.factors]
            )
            for term in self._terms
        )
        context = {MARK + label: factor.data for label, factor in values.items()}
        materializer = PandasMaterializer(pd.DataFrame(index=range(n_rows)), context=context)
        output = "sparse" if self._sparse else "numpy"
        try:
            with np.errstate(all="ignore"):
                matrix = materializer.get_model_matrix(
                    formula, output=output, na_action="ignore", structure=self._structure
                )
        except (FormulaicError, ValueError, TypeError, IndexError) as error:
            coded = [label for label, f in self.factors.items() if "contrasts" in f.options]
            hint = f" Check the contrasts of {', '.join(coded)}." if coded else ""
            cause = str(error).replace(MARK, "").rstrip(".")
            raise ValueError(f"Cannot build the formula's design: {cause}.{hint}") from error
        return matrix.__wrapped__, matrix.model_spec


def _new_columns(
    labels: tuple[str, ...], values: dict[str, CodedFactor], spanned: set[frozenset[str]]
) -> int:
    """How many columns a term adds: one block for each of its margins that no earlier term has."""
    choices = [(label, None) if values[label].spans_intercept else (label,) for label in labels]
    margins = {frozenset(filter(None, margin)) for margin in itertools.product(*choices)} - spanned
    if len(margins) > MOST_MARGINS:
        raise ValueError(
            f"The term {':'.join(labels)} stands for {len(margins):,} lower-order terms, and the "
            f"limit is {MOST_MARGINS}. Cross fewer factors, or write * in place of the colons."
        )
    spanned |= margins
    return sum(
        math.prod(values[label].width - values[label].spans_intercept for label in margin)
        for margin in margins
    )


def _too_wide(what: str, width: int, most: int) -> ValueError:
    return ValueError(
        f"{what} would have {width:,} columns or more, and the limit for interactions is {most:,}. "
        "Cross fewer factors, or merge some of their levels."
    )
