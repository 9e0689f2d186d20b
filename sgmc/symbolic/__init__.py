"""Stable building blocks for `Target.from_sympy` and `Model.from_sympy`.

They give ordinary SymPy expressions, in forms that sgmc compiles without overflow.
"""

from typing import Any

from sgmc._core.extras import optional
from sgmc._models.custom.symbolic import check_expression

_sympy = optional("sympy", "symbolic")

__all__ = ["loggamma", "logsumexp", "softplus"]


def softplus(z: Any) -> Any:
    """log(1 + exp(z))."""
    return logsumexp(0, z)


def logsumexp(*terms: Any) -> Any:
    """log(exp(a) + exp(b) + ...), of several terms or of one list of them."""
    terms = _sympy.flatten(terms)
    if not terms:
        raise ValueError("logsumexp needs at least one term.")
    return _sympy.log(_sympy.Add(*(_sympy.exp(check_expression("A term", z)) for z in terms)))


def loggamma(z: Any) -> Any:
    """The log of the gamma function, for z > 0."""
    return _sympy.loggamma(check_expression("z", z))
