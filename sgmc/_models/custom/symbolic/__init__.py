"""Targets and Models from SymPy expressions, which become C, CUDA and NumPy code."""

import numbers
from typing import Any

from sgmc._core.extras import optional

sympy = optional("sympy", "symbolic")


def check_expression(name: str, value: Any) -> Any:
    """SymPy would run a string as code, so none is ever handed to it."""
    if getattr(value, "is_Matrix", False) and value.shape == (1, 1):
        value = value[0, 0]
    if isinstance(value, numbers.Real):
        value = sympy.sympify(value, strict=True)
    if not isinstance(value, sympy.Expr) or value.is_Matrix:
        raise TypeError(
            f"{name} must be one SymPy expression, not a {type(value).__name__}. Build it from "
            "sympy.symbols(...) and SymPy's functions. Text is never evaluated."
        )
    return value
