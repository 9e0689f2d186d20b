"""The densities behind Target.from_sympy and Model.from_sympy."""

from collections.abc import Mapping
from contextlib import suppress
from ctypes import CDLL
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from sympy import Add, Expr, Mul, S, Symbol

from sgmc._core import Array, DeviceArray, KernelFactory
from sgmc._core.gradient_checks import check_finite
from sgmc._core.priors import Kind, Prior, PriorDensity
from sgmc._data.chunked import any_chunked

from ..checks import PosteriorChecks
from ..convention import BOTH
from ..cuda import HasCode
from ..mode import PosteriorMode
from ..records import Batch, block_rows
from ..target_density import FunctionDensity
from . import check_expression, compiler
from . import primitives as op
from .codegen import SymbolicFunction
from .lowering import lower
from .row_likelihood import CompiledPasses, RowLikelihood, read_likelihood
from .symbols import by_name, read_parameters

# Beyond this many parameters a vector loop costs the compiler more than it is likely to save.
MOST_IN_TILES = 64
# From this many rows, the passes that find the mode and make the checks repay compiling them.
MANY_ROWS = 1000
NOT_PICKLED = ("_passes", "rows_as_given")
ON_DEVICE = """
SGMC_INLINE int sgmc_gradient_at(real *x, real *g, const real *)
{ return sgmc_slopes(x, g, 1), 1; }
SGMC_INLINE int sgmc_density_at(real *x, double *value, const real *)
{ real g[SGMC_DIM]; return *value = sgmc_slopes(x, g, 1), 1; }
"""


class ExpressionTarget(HasCode, FunctionDensity):
    """The checks, the tuner's few probes and the numpy backend use its NumPy functions."""

    title = "Target from an expression,"

    def __init__(self, log_density: object, symbols: object, bounds: object) -> None:
        parameters = read_parameters(symbols, bounds)
        log_density = check_expression("log_density", log_density)
        expression, used = lower("log_density", log_density, parameters.internal)
        self._function = SymbolicFunction(expression, list(parameters.internal.values()))
        functions = {BOTH: self._function.value_and_gradient, "log_density": self._function.value}
        names = parameters.names
        super().__init__(functions, len(names), parameters.bounds, names, vectorized=True)
        parameters.check_used(used, self.bounds, "log_density")
        self.shapes = parameters.shapes
        self.calls_python = False

    @cached_property
    def _code(self) -> str:
        return self._function.point_code(self.bounds)

    def kernel(self, kernels: Any, dtype: type) -> KernelFactory:
        lanes = 64 if self.dim <= MOST_IN_TILES else 1
        library = compiler.load(self._code, dtype, SGMC_DIM=self.dim, SGMC_LANES=lanes)
        return lambda _: kernels.Expression(library, self.dim, lanes)

    def device_code(self, order: int) -> str:
        return self._code + ON_DEVICE

    def check_start(self, start: Array, thorough: bool) -> None:
        check_finite(self, start)

    def work(self, batch: int | None) -> float:
        return 5.0 * self.dim + self._function.work


class ExpressionModel(HasCode, PosteriorChecks, PosteriorMode):
    likelihood: RowLikelihood
    calls_python = False

    def __init__(
        self,
        log_likelihood: object,
        symbols: object,
        data: object,
        prior: object,
        log_prior: object,
        bounds: object,
    ) -> None:
        parameters = read_parameters(symbols, bounds)
        likelihood, arrays = read_likelihood(log_likelihood, parameters, data)
        shapes, names = parameters.shapes, None if parameters.shapes else parameters.names
        super().__init__(arrays, len(names) if names else None, shapes, parameters.bounds, names)
        for lookup in likelihood.lookups:
            lookup.check_bounds(self.bounds)
        self.rows_as_given = self.data
        self.rows_weighed_at_once = block_rows(self.data, self.dim)
        if not any_chunked(self.data):
            # Joined once, so that no batch has to be.
            self.data = (likelihood.whole_table(self.data, np.float64),)
            likelihood = replace(likelihood, picks=None)
        used = {parameters.symbols[j] for j in likelihood.coordinates_used(self.data, self.dim)}
        self._has_many_rows = self.n_rows >= MANY_ROWS

        if not isinstance(prior, Prior | Mapping | None):
            raise TypeError(
                "prior must be a prior such as sgmc.Normal(0, 1), or a dict of them by symbol. "
                "Give an expression as log_prior=."
            )
        internal = parameters.internal
        x, total, own = list(internal.values()), S.Zero, None
        if log_prior is not None:
            total, in_prior = lower("log_prior", check_expression("log_prior", log_prior), internal)
            own, used = SymbolicFunction(total, x), used | in_prior
        self.assemble_derived(likelihood, by_name(prior), own)
        # Compiled code takes the whole prior as one expression.
        for at, density in self.prior.terms:
            total += _as_expression(density, x[at])
            used.update(parameters.symbols[at])
        parameters.check_used(used, self.bounds, "log_likelihood or the prior")
        self._prior_code = SymbolicFunction(total, x).point_code(self.bounds)
        self._codes: dict[int, str] = {}

    def device_code(self, order: int) -> str:
        """The cpu backend compiles the same code."""
        if order not in self._codes:
            rows = self.likelihood
            looked_up = [lookup.choices[0] for lookup in rows.lookups]
            row_code = rows.function.row_code(self.bounds, order, rows.fixed, looked_up, self.dim)
            self._codes[order] = self._prior_code + row_code
        return self._codes[order]

    def _library(self, order: int, dtype: type) -> CDLL:
        sizes = {"SGMC_DIM": self.dim, "SGMC_COLUMNS": len(self.likelihood.function.columns)}
        sizes |= {"SGMC_ORDER": order, "SGMC_CHOSEN": len(self.likelihood.lookups)}
        return compiler.load(self.device_code(order), dtype, **sizes)

    def kernel(self, kernels: Any, dtype: type) -> KernelFactory:
        table, library = self.likelihood.whole_table(self.data, dtype), cache(self._library)
        return lambda expansion: kernels.RowExpression(
            library(expansion.order if expansion else 0, dtype), self.dim, table, expansion
        )

    @cached_property
    def _passes(self) -> CompiledPasses | None:
        """None where NumPy will do, or must. A backend that needs the compiler will say so."""
        with suppress(RuntimeError, OSError):
            if self._has_many_rows:
                return CompiledPasses(self._library(0, np.float64), self.likelihood)
        return None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in NOT_PICKLED}

    def log_density(self, u: Array) -> Array:
        return self.log_density_and_gradient(u)[0] if self._passes else super().log_density(u)

    def log_density_and_gradient(self, u: Array) -> tuple[Array, Array]:
        if not (passes := self._passes):
            return super().log_density_and_gradient(u)
        values, gradients = self.fold(partial(passes.sums, u, with_values=True))
        value, gradient = self.prior.log_density_and_gradient(u)
        return values + value, gradients + gradient

    def gradient(self, u: Array) -> Array:
        return self.data_gradient(u) + self.prior.gradient(u)

    def data_gradient(self, u: Array) -> Array:
        if not (passes := self._passes):
            return super().data_gradient(u)
        return self.fold(partial(passes.sums, u, with_values=False))[1]

    def scores(self, u: Array, batch: Batch) -> Array:
        return self._passes.scores(u, batch) if self._passes else super().scores(u, batch)

    def device_inputs(self, dtype: type) -> tuple[DeviceArray, None]:
        return self.likelihood.device_table(self.data, dtype), None

    def work(self, batch: int | None) -> float:
        row = 1 + self.likelihood.function.work + 3 * len(self.likelihood.lookups)
        return 20 + 5 * self.dim + (batch * (10 + 2 * row) if batch else self.n_rows * row)


def _as_expression(density: PriorDensity, x: list[Symbol]) -> Expr:
    """Its log density, up to a constant. This must agree with PriorDensity.expand."""
    centred, terms = [x_j - loc for x_j, loc in zip(x, density.loc.tolist(), strict=True)], []
    for z, inverse, df in zip(centred, density.inverse_scale, density.df.tolist(), strict=True):
        if density.kind == Kind.STUDENT_T:
            terms.append(-(df + 1) / 2 * op.log1p(z**2 * float(inverse**2 / df)))
        elif density.kind == Kind.LAPLACE:
            terms.append(-float(inverse) * op.absolute(z))
        elif density.kind == Kind.NORMAL:
            terms.append(-float(inverse**2 / 2) * z**2)
    for row in [] if density.root is None else density.root.tolist():
        terms.append(-(Add(*map(Mul, row, centred)) ** 2) / 2)
    return Add(*terms)
