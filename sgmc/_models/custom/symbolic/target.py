"""A Target from a SymPy expression."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from sgmc._core.gradient_checks import check_finite
from sgmc._core.validation import Array
from sgmc._engine.backends.cuda.device_code import HasCode, Written

from ..target_density import TargetDensity
from . import check_expression, compiler
from .formula import Formula
from .lowering import lower
from .symbols import read_parameters

# Beyond this many parameters a vector loop costs the compiler more than it is likely to save.
MOST_IN_TILES = 64
ON_DEVICE = """
SGMC_INLINE int sgmc_gradient_at(real *x, real *g, const real *)
{ return sgmc_slopes(x, g, 1), 1; }
SGMC_INLINE int sgmc_density_at(real *x, double *value, const real *)
{ return *value = sgmc_value(x, 1), 1; }
"""


class ExpressionTarget(HasCode, TargetDensity):
    """The checks, the tuner's few probes and the numpy backend use its NumPy functions."""

    title = "Target from an expression,"

    def __init__(self, log_density: Any, symbols: Any, bounds: Any) -> None:
        parameters = read_parameters(symbols, bounds)
        own = parameters.own
        expression, used = lower("log_density", check_expression("log_density", log_density), own)
        self._formula = Formula(expression, list(own.values()))
        super().__init__(
            self._formula.gradient,
            self._formula.value,
            dim=len(own),
            vectorized=True,
            bounds=parameters.bounds,
            names=parameters.names,
        )
        parameters.check_used(used, self.bounds, "log_density")
        self.shapes = parameters.shapes
        self.calls_python = False

    @cached_property
    def _code(self) -> str:
        return self._formula.point_code(self.bounds)

    def kernel(self, kernels: Any, dtype: type) -> Callable[[Any], Any]:
        lanes = 64 if self.dim <= MOST_IN_TILES else 1
        library = compiler.load(self._code, dtype, SGMC_DIM=self.dim, SGMC_LANES=lanes)
        return lambda _: kernels.Expression(library, self.dim, lanes)

    def device_code(self, order: int) -> Written:
        return Written("point", self.dim, self._code + ON_DEVICE)

    def check_start(self, start: Array, thorough: bool) -> None:
        check_finite(self, start)

    def work(self, batch: int | None) -> float:
        return 5.0 * self.dim + self._formula.work
