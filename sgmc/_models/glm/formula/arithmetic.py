"""Running one operation so that it gives the value on paper, whatever its operands' types.

NumPy adds bools as "or", takes their square root in float16, and lets integers wrap around.
"""

from collections.abc import Callable
from fractions import Fraction

import numpy as np
import pandas as pd

from sgmc._data.tables import read_column

from .column_types import View, as_fractions, as_series, kind_of
from .functions import STATEFUL, Data
from .operations import ARITHMETIC, EQUALITY, EXTREMES, LOGIC, ORDERING, SELECTING, Operation
from .syntax import column_of


def compute(operation: Operation, function: Callable[[list[Data]], Data], data: list[Data]) -> Data:
    name, kinds = operation.name, {kind_of(operand) for operand in data}
    if name == "BitXor" and kinds != {"b"}:
        raise TypeError("^ is for True and False. Write ** for a power.")
    if name == "Invert" and kinds != {"b"}:
        raise TypeError("~ is for True and False. For numbers, write x == 0.")
    if any(map(_has_fractions, data)):
        keeps_them = name in ARITHMETIC | EQUALITY | ORDERING | SELECTING
        data = [_beside_fractions(v) if keeps_them else _without_fractions(v) for v in data]
    if name in ARITHMETIC:
        try:
            result = _arithmetic(operation, function, data)
        except ZeroDivisionError:  # which floats answer with infinity
            result = function([_unboxed(operand) for operand in data])
    elif name in LOGIC | EQUALITY | ORDERING | EXTREMES:
        result = function(data)
    elif operation.is_ufunc:
        result = function([_widened(v) if kind_of(v) in "biu" else _unboxed(v) for v in data])
    elif name in (*STATEFUL, "exp10", "np.vander") and not name.startswith("pd."):
        first = data[0].astype(float) if kind_of(data[0]) in "biu" else _unboxed(data[0])
        result = function([first, *data[1:]])
    else:
        result = function(data)
    if name == "for":
        result = pd.Series(result)
    return result if name == ".astype" else _tidied(result)


def _arithmetic(
    operation: Operation, function: Callable[[list[Data]], Data], data: list[Data]
) -> Data:
    # A column of bools counts as any other column of whole numbers does.
    data = [
        operand.astype(float) if kind_of(operand) == "b" and column_of(node) else operand
        for node, operand in zip(operation.operands, data, strict=True)
    ]
    if operation.name == "Mult" and all(kind_of(operand) == "b" for operand in data):
        return function(data)
    data = [_widened(operand) for operand in data]
    if not all(kind_of(operand) == "i" for operand in data):
        return function(data)
    estimate = function([operand * 1.0 for operand in data])
    if not np.all(np.isfinite(estimate) & (estimate % 1 == 0)):
        return estimate
    if all(np.all(abs(operand * 1.0) < 2**62) for operand in [estimate, *data]):
        negative_power = "pow" in operation.name.lower() and any(np.any(v < 0) for v in data)
        if not negative_power:
            return function(data)
    return function([_boxed(operand) for operand in data])


def _widened(data: Data) -> Data:
    if not hasattr(data, "astype") or kind_of(data) not in "biuf":
        return data
    return data.astype(float if kind_of(data) == "f" else np.int64)


def _boxed(data: Data) -> Data:
    """As Python's integers, which have no limit."""
    return data.astype(object) if np.ndim(data) else int(data)


def _unboxed(data: Data) -> Data:
    """Python's own numbers as floats, since NumPy's functions have no loops for them."""
    if kind_of(data) == "O" and np.ndim(data) == 1 and read_column("", data).is_numeric:
        return data.astype(float)
    return data


def _has_fractions(data: Data) -> bool:
    boxed = kind_of(data) == "O" and np.ndim(data) == 1
    return boxed and Fraction in set(map(type, data))


def _beside_fractions(data: Data) -> Data:
    return as_fractions(data) if kind_of(data) in "fO" else data


def _without_fractions(data: Data) -> Data:
    return data.astype(float) if _has_fractions(data) else data


def _tidied(result: Data) -> Data:
    """Numbers and bools that pandas left boxed or nullable, in plain types."""
    if not isinstance(result, pd.Series) or isinstance(result.dtype, pd.CategoricalDtype):
        return result
    nullable = kind_of(result) in "biuf" and not isinstance(result.dtype, np.dtype)
    if nullable or (result.dtype == object and not isinstance(next(iter(result), ""), str | list)):
        column = read_column("A term", result)
        if column.is_numeric and not column.missing.all():
            return as_series(column, View.EXACT).set_axis(result.index)
    return result
