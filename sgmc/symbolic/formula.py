"""A function of the parameters, and perhaps of a row of data, with its code for each backend."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import sympy

from ..targets.bounds import Bounds
from ..validation import Array, listing
from . import primitives as op
from .lowering import VARIABLES
from .printing import c_function, numpy_function
from .tape import Tape

ADD_ROW = (
    "void sgmc_add_row(const sgmc_real *x, const sgmc_real *centre, const sgmc_real *row, "
    "sgmc_real weight, double *sums, int64_t stride)"
)


def numbered(letter: str, count: int) -> list[Any]:
    return [sympy.Symbol(f"{letter}{j}") for j in range(count)]


def read_symbols(symbols: Any) -> list[Any]:
    listed = [symbols]
    if isinstance(symbols, set | frozenset):
        raise TypeError("symbols is a set, which has no order. Give a list or a tuple.")
    if isinstance(symbols, sympy.MatrixSymbol):
        listed = list(symbols.as_explicit())
    elif not isinstance(symbols, str):
        listed = sympy.flatten([list(symbols)] if hasattr(symbols, "__len__") else listed)
    if not listed or not all(isinstance(symbol, VARIABLES) for symbol in listed):
        raise TypeError(
            f"symbols must list the parameters as SymPy symbols, not {symbols!r:.200}. Make them "
            "with sympy.symbols('a b'), or as entries such as beta[0] of an IndexedBase."
        )
    if discrete := [str(symbol) for symbol in listed if symbol.is_integer]:
        raise ValueError(f"Parameters are continuous, but {listing(discrete)} is an integer.")
    return listed


def by_name(values: Any) -> Any:
    return {str(k): v for k, v in values.items()} if isinstance(values, Mapping) else values


def read_bounds(bounds: Any, symbols: Sequence[Any]) -> Any:
    """SymPy simplifies on the strength of a declared sign, so that sign is a bound."""
    if not isinstance(bounds, Mapping | None):
        return bounds
    declared = {str(s): (0, None) for s in symbols if s.is_nonnegative}
    opposite = {str(s): (None, 0) for s in symbols if s.is_nonpositive}
    return {**declared, **opposite, **by_name(bounds or {})} or None


def check_used(symbols: Sequence[Any], used: set[Any], bounds: Bounds | None, where: str) -> None:
    boxed = set(bounds.two.tolist()) if bounds else set()
    if unused := [str(s) for j, s in enumerate(symbols) if s not in used and j not in boxed]:
        raise ValueError(
            f"The parameter {listing(unused)} does not appear in {where}, so its density is flat "
            "and cannot be sampled. Leave it out of symbols, or give it a prior."
        )


class Formula:
    """`expression` is in primitives, of the symbols x0, x1, ... and of `columns`.

    The NumPy functions work in the caller's units, and the C ones in free coordinates.
    """

    def __init__(self, expression: Any, dim: int, columns: Sequence[Any] = ()) -> None:
        self.expression, self.x, self.columns = expression, numbered("x", dim), columns

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.expression, len(self.x), self.columns)

    def value(self, *inputs: Array) -> Array:
        return self._in_numpy[0](*inputs)[..., 0]

    def gradient(self, *inputs: Array) -> Array:
        return self._in_numpy[1](*inputs)

    @cached_property
    def work(self) -> float:
        """Very roughly, the nanoseconds of a compiled gradient."""
        tape, _, slopes = self._plain
        return sum(2 if step.is_Function else len(step.args) / 8 for _, step in tape.needed(slopes))

    @cached_property
    def _plain(self) -> tuple[Tape, list[Any], list[Any]]:
        tape = Tape()
        value = tape.record(self.expression)
        return tape, [value], tape.gradient(value, self.x)

    @cached_property
    def _in_numpy(self) -> list[Callable[..., Array]]:
        tape, *outputs = self._plain
        return [numpy_function(tape, [*self.x, *self.columns], atoms) for atoms in outputs]

    def point_code(self, bounds: Bounds | None) -> str:
        """sgmc_slopes and sgmc_value, with the Jacobian."""
        expression, tape = self._free(bounds), Tape()
        expression += sympy.Add(*(op.log_jacobian(*at) for at in self._bounded(bounds)))
        inputs = _places(self.x, "x[{} * stride]")
        head = "void sgmc_slopes(const sgmc_real *x, sgmc_real *g, int64_t stride)"
        ending = " ".join(f"g[{j} * stride] = {{}};" for j in range(len(self.x)))
        slopes = tape.gradient(tape.record(expression), self.x)
        return c_function(tape, head, inputs, ending, slopes) + _value_code(
            tape, "sgmc_value(const sgmc_real *x, int64_t stride)", inputs, expression
        )

    def row_code(self, bounds: Bounds | None, order: int) -> str:
        """sgmc_add_row, less the Taylor expansion of some order, and sgmc_row_value."""
        expression, tape, centre = self._free(bounds), Tape(), numbered("m", len(self.x))
        inputs = _places(self.x, "x[{}]") | _places(centre, "centre[{}]")
        inputs |= _places(self.columns, "row[{} * stride]")
        slopes = tape.gradient(tape.record(expression), self.x)
        if order:
            moved = dict(zip(self.x, centre, strict=True))
            parts = [tape.gradient(tape.record(expression.xreplace(moved)), centre)]
            if order == 2:
                parts += [tape.along(parts[0], {m: tape.record(x - m) for x, m in moved.items()})]
            slopes = [tape.record(s - sum(rest)) for s, *rest in zip(slopes, *parts, strict=True)]
        ending = " ".join(f"sums[{j} * stride] += weight * {{}};" for j in range(len(self.x)))
        head = "sgmc_row_value(const sgmc_real *x, const sgmc_real *row, int64_t stride)"
        return c_function(tape, ADD_ROW, inputs, ending, slopes) + _value_code(
            tape, head, inputs, expression
        )

    def _bounded(self, bounds: Bounds | None) -> list[tuple[Any, float, float]]:
        if not bounds:
            return []
        return [(self.x[j], bounds.low[j], bounds.high[j]) for j in (*bounds.one, *bounds.two)]

    def _free(self, bounds: Bounds | None) -> Any:
        return self.expression.xreplace({at[0]: op.bounded(*at) for at in self._bounded(bounds)})


def _places(symbols: Sequence[Any], place: str) -> dict[Any, str]:
    return {symbol: place.format(j) for j, symbol in enumerate(symbols)}


def _value_code(tape: Tape, head: str, inputs: Mapping[Any, str], expression: Any) -> str:
    """The terms are added in float64, whatever the dtype."""
    terms = [tape.record(term) for term in sympy.Add.make_args(expression)]
    ending = f"return (double){' + '.join(['{}'] * len(terms))};"
    return c_function(tape, f"double {head}", inputs, ending, terms)
