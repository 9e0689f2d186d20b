"""A function of some parameters, and perhaps of a row of data, with its code for each backend."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from sgmc._core.bounds import Bounds
from sgmc._core.validation import Array

from . import primitives as op
from .primitives import IN_NUMPY
from .symbols import numbered
from .tape import Tape

ADD_ROW = (
    "void sgmc_add_row(const sgmc_real *x, const sgmc_real *centre, const sgmc_real *row, "
    "sgmc_real weight, double *sums, int64_t stride)"
)


class SymbolicFunction:
    """`expression` is in primitives, of the symbols in `x` and in `columns`.

    The NumPy functions work in the caller's units, and the C ones in free coordinates.
    """

    def __init__(self, expression: Any, x: Sequence[Any], columns: Sequence[Any] = ()) -> None:
        self.expression, self.x, self.columns = expression, list(x), columns

    def __reduce__(self) -> tuple[Any, ...]:
        return SymbolicFunction, (self.expression, self.x, self.columns)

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
        (expression, limits), tape = self._free(bounds, range(len(self.x))), Tape()
        expression += sympy.Add(*(op.log_jacobian(*at) for at in limits))
        inputs = _places(self.x, "x[{} * stride]")
        head = "void sgmc_slopes(const sgmc_real *x, sgmc_real *g, int64_t stride)"
        ending = " ".join(f"g[{j} * stride] = {{}};" for j in range(len(self.x)))
        slopes = tape.gradient(tape.record(expression), self.x)
        return c_function(tape, head, inputs, ending, slopes) + _value_code(
            tape, "sgmc_value(const sgmc_real *x, int64_t stride)", inputs, expression
        )

    def row_code(
        self, bounds: Bounds | None, order: int, places: list[int], chosen: int, dim: int
    ) -> str:
        """sgmc_add_row, less the Taylor expansion of some order, and sgmc_row_value.

        `places` are the coordinates of x, among `dim`. The row's last columns give those of the
        last `chosen`, whose places here say only which bounds they have.
        """
        expression, tape = self._free(bounds, places)[0], Tape()
        centre, width = numbered("m", len(self.x)), len(self.columns)
        texts = [(f"x[{j}]", f"centre[{j}]", str(j)) for j in places[: len(places) - chosen]]
        for k in range(chosen):
            # A lone row has stride 1. For a block of them, sweeps.h does the indexing.
            at = f"(int)row[{width - chosen + k}]"
            lone = f"x[{at}]", f"centre[{at}]", at
            block = *(f"row[{width + k + more} * stride]" for more in (0, chosen)), dim + k
            x_k, m_k, j = (f"(stride == 1 ? {a} : {b})" for a, b in zip(lone, block, strict=True))
            texts.append((x_k, m_k, j))
        inputs = _places(self.columns, "row[{} * stride]")
        for x, m, (x_text, m_text, _) in zip(self.x, centre, texts, strict=True):
            inputs |= {x: x_text, m: m_text}
        slopes = tape.gradient(tape.record(expression), self.x)
        if order:
            moved = dict(zip(self.x, centre, strict=True))
            parts = [tape.gradient(tape.record(expression.xreplace(moved)), centre)]
            if order == 2:
                parts += [tape.along(parts[0], {m: tape.record(x - m) for x, m in moved.items()})]
            slopes = [tape.record(s - sum(rest)) for s, *rest in zip(slopes, *parts, strict=True)]
        ending = " ".join(f"sums[{j} * stride] += weight * {{}};" for *_, j in texts)
        head = "sgmc_row_value(const sgmc_real *x, const sgmc_real *row, int64_t stride)"
        return c_function(tape, ADD_ROW, inputs, ending, slopes) + _value_code(
            tape, head, inputs, expression
        )

    def _free(self, bounds: Bounds | None, places: Sequence[int]) -> tuple[Any, list[Any]]:
        """The expression in free coordinates, and (symbol, low, high) for each bounded one."""
        limits = []
        for symbol, j in zip(self.x, places, strict=True):
            if bounds and bounds.is_bounded(j):
                limits.append((symbol, bounds.low[j], bounds.high[j]))
        return self.expression.xreplace({at[0]: op.bounded(*at) for at in limits}), limits


def _places(symbols: Sequence[Any], place: str) -> dict[Any, str]:
    return {symbol: place.format(j) for j, symbol in enumerate(symbols)}


def _value_code(tape: Tape, head: str, inputs: Mapping[Any, str], expression: Any) -> str:
    """The terms are added in float64, whatever the dtype."""
    terms = [tape.record(term) for term in sympy.Add.make_args(expression)]
    ending = f"return (double){' + '.join(['{}'] * len(terms))};"
    return c_function(tape, f"double {head}", inputs, ending, terms)


# Clang refuses brackets that are nested 256 deep.
MOST_FUSED = 200


def c_function(
    tape: Tape, head: str, inputs: Mapping[Any, str], ending: str, outputs: Sequence[Any]
) -> str:
    """`inputs` says where each is read from, and `ending` has a {} for each output."""
    steps = tape.needed(outputs)
    read = {*outputs, *(atom for _, step in steps for atom in step.args)}
    values = [(symbol, place) for symbol, place in inputs.items() if symbol in read]
    values += [(symbol, _operation(step, tape)) for symbol, step in steps]
    body = "".join(f"    const sgmc_real {symbol.name} = {value};\n" for symbol, value in values)
    return f"SGMC_INLINE {head}\n{{\n{body}    {ending.format(*map(_atom, outputs))}\n}}\n"


def _atom(atom: Any) -> str:
    if atom.is_Symbol:
        return atom.name
    number = float(atom)
    if math.isinf(number):
        return "SGMC_INFINITY" if number > 0 else "-SGMC_INFINITY"
    return "SGMC_NAN" if math.isnan(number) else f"(sgmc_real){number!r}"


def _product(atoms: Sequence[Any]) -> str:
    return " * ".join(map(_atom, atoms))


def _operation(step: Any, tape: Tape) -> str:
    if step.is_Mul:
        return _product(step.args)
    if step.is_Pow:
        product = _product([step.base] * abs(int(step.exp)))
        return product if step.exp > 0 else f"1 / ({product})"
    if not step.is_Add:
        return f"{step.func.__name__}({', '.join(map(_atom, step.args))})"
    # Contraction is off, for the reason that real.h gives, so products are fused here.
    terms: dict[Any, Any] = {atom: tape.steps.get(atom, atom) for atom in step.args}
    first, *rest = sorted(terms, key=lambda atom: terms[atom].is_Mul)
    total = _atom(first)
    for atom in rest[:MOST_FUSED]:
        if (term := terms[atom]).is_Mul:
            total = f"sgmc_fma({_product(term.args[:-1])}, {_atom(term.args[-1])}, {total})"
        else:
            total = f"{total} + {_atom(atom)}"
    return " + ".join([total, *map(_atom, rest[MOST_FUSED:])])


def numpy_function(
    tape: Tape, inputs: Sequence[Any], outputs: Sequence[Any]
) -> Callable[..., Array]:
    """The inputs lie along the last axes of its arguments, and the outputs along its result's."""
    function = sympy.lambdify(
        inputs,
        list(outputs),
        [IN_NUMPY, "numpy"],
        cse=lambda _: (tape.needed(outputs), list(outputs)),
        docstring_limit=0,
    )

    def evaluate(*arrays: Array) -> Array:
        out = np.empty((*np.broadcast_shapes(*(a.shape[:-1] for a in arrays)), len(outputs)))
        with np.errstate(all="ignore"):
            columns = [np.moveaxis(np.asarray(array, float), -1, 0) for array in arrays]
            for j, values in enumerate(function(*(c for group in columns for c in group))):
                out[..., j] = values
        return out

    return evaluate
