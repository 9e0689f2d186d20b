"""Stable building blocks for `Target.from_sympy` and `Model.from_sympy`.

They give ordinary SymPy expressions, in forms that sgmc compiles without overflow.
"""

import numbers
from typing import Any

from ..validation import optional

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
    return _sympy.log(_sympy.Add(*(_sympy.exp(_expression("A term", z)) for z in terms)))


def loggamma(z: Any) -> Any:
    """The log of the gamma function, for z > 0."""
    return _sympy.loggamma(_expression("z", z))


def _expression(name: str, value: Any) -> Any:
    """SymPy would run a string as code, so none is ever handed to it."""
    if getattr(value, "is_Matrix", False) and value.shape == (1, 1):
        value = value[0, 0]
    if isinstance(value, numbers.Real):
        value = _sympy.sympify(value, strict=True)
    if not isinstance(value, _sympy.Expr) or value.is_Matrix:
        raise TypeError(
            f"{name} must be one SymPy expression, not a {type(value).__name__}. Build it from "
            "sympy.symbols(...) and SymPy's functions. Text is never evaluated."
        )
    return value
