"""All that generated code may call. Each has a twin of the same name in include/expression.h.

A condition is a number, 0 or 1.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import special
from sympy import Expr, Function, FunctionClass, S

from sgmc._core import Array

IN_NUMPY: dict[str, Callable[..., Array] | None] = {}


class Primitive(Function):
    partials: Callable[..., Expr]

    def fdiff(self, argindex: int = 1) -> Expr:
        partials = type(self).partials(self, *self.args)
        return S.One * (partials[argindex - 1] if len(self.args) > 1 else partials)

    def _eval_derivative(self, symbol: Expr) -> Expr:
        # The chain rule would multiply the other branch, which may be NaN, by zero.
        if self.func is select:
            return select(self.args[0], *(branch.diff(symbol) for branch in self.args[1:]))
        return super()._eval_derivative(symbol)


def _define(
    name: str, in_numpy: Callable[..., Array] | None, partials: Callable[..., Expr] | None
) -> FunctionClass:
    """`partials` gives the derivative in each argument, from the value and then the arguments."""
    name = f"sgmc_op_{name}"
    IN_NUMPY[name] = in_numpy
    # pickle looks a class up by its own name.
    globals()[name] = type(name, (Primitive,), {"partials": partials, "__module__": __name__})
    return globals()[name]


def _of_positive(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda z: np.where(z >= 0, function(z), np.nan)


less = _define("less", lambda a, b: 1.0 * (a < b), lambda f, a, b: (0, 0))
equal = _define("equal", lambda a, b: 1.0 * (a == b), lambda f, a, b: (0, 0))
select = _define("select", np.where, None)
exp = _define("exp", np.exp, lambda f, z: f)
expm1 = _define("expm1", np.expm1, lambda f, z: exp(z))
log = _define("log", np.log, lambda f, z: 1 / z)
log1p = _define("log1p", np.log1p, lambda f, z: 1 / (1 + z))
# A root's derivative at 0 is taken as 0. A base that is 0 comes from the data, as in (dose / a)^b,
# and stays there, and an infinite derivative would make that row's gradient NaN.
sqrt = _define("sqrt", np.sqrt, lambda f, z: 0.5 * (1 - equal(z, 0)) / (f + equal(z, 0)))
power = _define(
    "power",
    np.float_power,
    lambda f, b, e: (
        e * f / (b + equal(b, 0)) + equal(b, 0) * equal(e, 1),
        f * log(b + equal(b, 0)),
    ),
)
sigmoid = _define("sigmoid", special.expit, lambda f, z: f * (1 - f))
softplus = _define("softplus", lambda z: -special.log_expit(-z), lambda f, z: sigmoid(z))
trigamma = _define("trigamma", _of_positive(lambda z: special.zeta(2, z)), None)
digamma = _define("digamma", _of_positive(special.digamma), lambda f, z: trigamma(z))
loggamma = _define("loggamma", _of_positive(special.gammaln), lambda f, z: digamma(z))
erf = _define("erf", special.erf, lambda f, z: 2 / math.pi**0.5 * exp(-z * z))
erfcx = _define("erfcx", special.erfcx, lambda f, z: 2 * z * f - 2 / math.pi**0.5)
log_erfc = _define(
    "log_erfc",
    lambda z: special.log_ndtr(-(2**0.5) * z) + math.log(2),
    lambda f, z: -2 / math.pi**0.5 / erfcx(z),
)
tanh = _define("tanh", np.tanh, lambda f, z: 1 - f * f)
sin = _define("sin", np.sin, lambda f, z: cos(z))
cos: FunctionClass = _define("cos", np.cos, lambda f, z: -sin(z))
asin = _define("asin", np.arcsin, lambda f, z: 1 / sqrt(1 - z * z))
atan = _define("atan", np.arctan, lambda f, z: 1 / (1 + z * z))
asinh = _define("asinh", np.arcsinh, lambda f, z: 1 / sqrt(1 + z * z))
absolute = _define("abs", np.abs, lambda f, z: less(0, z) - less(z, 0))
larger = _define("larger", np.maximum, lambda f, a, b: (less(b, a), 1 - less(b, a)))
# The larger, as a shift that cancels in the result, so that its derivative need not be followed.
peak = _define("peak", np.maximum, lambda f, a, b: (0, 0))

# Of (u, low, high), as in bounds.h. `stretch` is the derivative of the constrained value, and
# `pull` that of the log Jacobian. For NumPy, the Bounds class does this.
pull = _define("pull", None, None)
stretch = _define("stretch", None, lambda f, *at: (f * pull(*at), 0, 0))
bounded = _define("bounded", None, lambda f, *at: (stretch(*at), 0, 0))
log_jacobian = _define("log_jacobian", None, lambda f, *at: (pull(*at), 0, 0))
