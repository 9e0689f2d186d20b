"""A Model from SymPy expressions."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np
import sympy

from ..backends.cuda.arguments import Struct
from ..backends.cuda.source import Written
from ..backends.cuda.written import HasCode
from ..chunked import Chunked
from ..device import to_device
from ..minibatch import Expansion
from ..targets.data.tables import named_columns
from ..targets.own.model import Model
from ..targets.own.model_prior import ModelPrior
from ..targets.own.records import Batch
from ..targets.priors import Density, Kind, Prior
from ..validation import Array
from . import _expression, compiler
from . import primitives as op
from .formula import Formula, by_name, check_used, numbered, read_bounds, read_symbols
from .lowering import lower
from .rows import Passes, RowFormula

# From this many rows, the passes that find the mode and make the checks repay compiling them.
MANY_ROWS = 1000


class ExpressionModel(HasCode, Model):
    _likelihood: RowFormula
    _calls_python = False

    def __init__(
        self, log_likelihood: Any, symbols: Any, data: Any, prior: Any, log_prior: Any, bounds: Any
    ) -> None:
        symbols, (parts, columns) = read_symbols(symbols), _offered(data)
        names, dim = [str(symbol) for symbol in symbols], len(symbols)
        own = dict(zip(symbols, numbered("x", dim), strict=True))
        if isinstance(data, Mapping) and (both := [name for name in names if name in columns]):
            raise ValueError(f"{both[0]!r} is both a parameter, in symbols, and a column of data.")
        others = [name for name in columns if name not in names]
        offered = dict(zip(others, numbered("c", len(others)), strict=True))
        term, used = lower(
            "log_likelihood", _expression("log_likelihood", log_likelihood), own | offered
        )
        if not (read := [name for name in offered if name in used]):
            raise ValueError(
                "log_likelihood uses no column of data. It must be the term of one row. For a "
                "density with no data, use Target.from_sympy."
            )
        parts = {columns[name][0]: parts[columns[name][0]] for name in read}
        convention = self._read(parts, dim, None, read_bounds(bounds, symbols), names)
        picks = [(list(parts).index(columns[name][0]), columns[name][1]) for name in read]
        likelihood = RowFormula(Formula(term, dim, [offered[name] for name in read]), picks)
        if not any(isinstance(part, Chunked) for part in self._data):
            self._data = (likelihood.whole_table(self._data, np.float64),)
            likelihood, self._on_device = RowFormula(likelihood.formula, None), False
        self._is_long = self.n_rows >= MANY_ROWS

        if not isinstance(prior, Prior | Mapping | None):
            raise TypeError(
                "prior must be a prior such as sgmc.Normal(0, 1), or a dict of them by symbol. "
                "Give an expression as log_prior=."
            )
        total, functions = sympy.S.Zero, (None, None)
        if log_prior is not None:
            total, in_prior = lower("log_prior", _expression("log_prior", log_prior), own)
            formula, used = Formula(total, dim), used | in_prior
            functions = formula.value, formula.gradient  # type: ignore[assignment]
        self._assemble(likelihood, ModelPrior(convention, by_name(prior), *functions, True))
        for at, density in self._prior.terms:
            total += _as_expression(density, list(own.values())[at])
            used.update(symbols[at])
        check_used(symbols, used, self._bounds, "log_likelihood or the prior")
        self._prior_code = Formula(total, dim).point_code(self._bounds)
        self._codes: dict[int, str] = {}

    def _code(self, order: int) -> str:
        if order not in self._codes:
            row_code = self._likelihood.formula.row_code(self._bounds, order)
            self._codes[order] = self._prior_code + row_code
        return self._codes[order]

    def _library(self, order: int, dtype: type) -> Any:
        sizes = {"SGMC_DIM": self.dim, "SGMC_COLUMNS": len(self._likelihood.formula.columns)}
        return compiler.load(self._code(order), dtype, SGMC_ORDER=order, **sizes)

    def _compiled(self, kernels: Any, dtype: type) -> Callable[[Expansion | None], Any]:
        table, library = self._likelihood.whole_table(self._data, dtype), cache(self._library)
        return lambda expansion: kernels.RowExpression(
            library(expansion.order if expansion else 0, dtype), self.dim, table, expansion
        )

    @cached_property
    def _passes(self) -> Passes | None:
        """None where NumPy will do, or must. A backend that needs the compiler will say so."""
        with suppress(RuntimeError, OSError):
            return Passes(self._library(0, np.float64)) if self._is_long else None
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_passes"}

    def _log_density(self, u: Array) -> Array:
        if not (passes := self._passes):
            return super()._log_density(u)
        total = self._fold(lambda batch: passes.values(u, self._likelihood.table(batch)))
        return total + self._prior._log_density(u)

    def _gradient(self, u: Array) -> Array:
        return self._data_gradient(u) + self._prior._gradient(u)

    def _data_gradient(self, u: Array) -> Array:
        if not (passes := self._passes):
            return super()._data_gradient(u)
        return self._fold(lambda batch: passes.gradients(u, self._likelihood.table(batch)))

    def _scores(self, u: Array, batch: Batch) -> Array:
        if not (passes := self._passes):
            return super()._scores(u, batch)
        return passes.scores(u, self._likelihood.table(batch))

    def _written(self, order: int) -> Written:
        return Written("rows", self.dim, self._code(order))

    def _device_arguments(self, dtype: type) -> Struct:
        table = to_device(self._likelihood.whole_table(self._data, dtype))
        sizes = {"n_rows": self.n_rows, "columns": table.shape[1]}
        return {**sizes, "table": table, "batches": None, "expansion": None}

    def _work(self, batch: int | None) -> float:
        row = 1 + self._likelihood.formula.work
        return 20 + 5 * self.dim + (batch * (10 + 2 * row) if batch else self.n_rows * row)


def _offered(data: Any) -> tuple[dict[str, Any], dict[str, tuple[str, int]]]:
    """The parts of the data by name, and the part and place of every column that they hold."""
    parts = named_columns(data)
    if parts is None:
        raise TypeError(
            "data must be a frame whose columns are named as the symbols are, or a dict of arrays "
            f"by symbol, such as {{x: xs, y: ys}}, not a {type(data).__name__}."
        )
    keys, columns = list(data if isinstance(data, Mapping) else parts), {}
    if len(keys) != len(parts):
        raise ValueError("Two keys of data have the same name.")
    for key, (label, part) in zip(keys, parts.items(), strict=True):
        shape = part.shape if hasattr(part, "shape") else np.shape(part)
        names = [f"{label}[{', '.join(map(str, at))}]" for at in np.ndindex(shape[1:]) if at]
        if isinstance(key, tuple):
            if len(key) != max(1, len(names)):
                raise ValueError(f"data has {len(key)} symbols, {label}, for the shape {shape}.")
            names = [str(symbol) for symbol in key]
        elif len(names) <= 1:
            columns[label] = label, 0
        columns.update({name: (label, j) for j, name in enumerate(names)})
    return parts, columns


def _as_expression(density: Density, x: list[Any]) -> Any:
    """As Density.expand."""
    gaps, terms = [x_j - loc for x_j, loc in zip(x, density.loc.tolist(), strict=True)], []
    for gap, inverse, df in zip(gaps, density.inverse_scale, density.df.tolist(), strict=True):
        if density.kind == Kind.STUDENT_T:
            terms.append(-(df + 1) / 2 * op.log1p(gap**2 * float(inverse**2 / df)))
        elif density.kind == Kind.LAPLACE:
            terms.append(-float(inverse) * op.absolute(gap))
        elif density.kind == Kind.NORMAL:
            terms.append(-float(inverse**2 / 2) * gap**2)
    for row in [] if density.root is None else density.root.tolist():
        terms.append(-(sympy.Add(*map(sympy.Mul, row, gaps)) ** 2) / 2)
    return sympy.Add(*terms)
