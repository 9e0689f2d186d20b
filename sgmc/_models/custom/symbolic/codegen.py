"""A lowered expression and its gradient as C, which also serves CUDA, and as NumPy functions."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr, Symbol

from sgmc._core import Array, Bounds

from . import primitives as op
from .symbols import numbered
from .tape import Tape

# The functions that sweeps.h and the CUDA kernels call. Each returns the value.
GRADIENT = "double sgmc_slopes(const sgmc_real *x, sgmc_real *g, int64_t stride)"
ADD_ROW = (
    "double sgmc_add_row(const sgmc_real *x, const sgmc_real *centre, const sgmc_real *row, "
    "sgmc_real weight, double *sums, int64_t stride)"
)
# Clang refuses brackets that are nested 256 deep.
MOST_FUSED = 200


class SymbolicFunction:
    """An expression in primitives, of the parameters `x` and any `columns` of a row of data.

    The NumPy functions take constrained parameters, and the C ones unconstrained.
    """

    def __init__(self, expression: Expr, x: list[Symbol], columns: Sequence[Symbol] = ()) -> None:
        self.expression, self.x, self.columns = expression, x, columns

    def __reduce__(self) -> tuple[object, ...]:
        # The cached NumPy functions cannot be pickled.
        return SymbolicFunction, (self.expression, self.x, self.columns)

    def value(self, *inputs: Array) -> Array:
        return self._value_in_numpy(*inputs)[..., 0]

    def gradient(self, *inputs: Array) -> Array:
        return self.value_and_gradient(*inputs)[1]

    def value_and_gradient(self, *inputs: Array) -> tuple[Array, Array]:
        both = self._both_in_numpy(*inputs)
        return both[..., 0], both[..., 1:]

    @cached_property
    def work(self) -> float:
        """Very roughly, the nanoseconds of a compiled gradient."""
        tape, _, gradient = self._recorded
        return sum(2 if s.is_Function else len(s.args) / 8 for _, s in tape.needed(gradient))

    @cached_property
    def _recorded(self) -> tuple[Tape, list[Expr], list[Expr]]:
        tape = Tape()
        value = tape.record(self.expression)
        return tape, [value], tape.gradient(value, self.x)

    @cached_property
    def _value_in_numpy(self) -> Callable[..., Array]:
        tape, value, _ = self._recorded
        return _numpy_function(tape, [*self.x, *self.columns], value)

    @cached_property
    def _both_in_numpy(self) -> Callable[..., Array]:
        tape, value, gradient = self._recorded
        return _numpy_function(tape, [*self.x, *self.columns], value + gradient)

    def point_code(self, bounds: Bounds | None) -> str:
        """GRADIENT of a log density, with the Jacobian of the bounds."""
        expression, log_jacobian = self._unconstrained(bounds, range(len(self.x)))
        expression, tape = expression + log_jacobian, Tape()
        gradient = tape.gradient(expression, self.x)
        inputs = {x: f"x[{j} * stride]" for j, x in enumerate(self.x)}
        store = " ".join(f"g[{j} * stride] = {{}};" for j in range(len(self.x)))
        return _c_function(tape, GRADIENT, inputs, store, gradient, expression)

    def row_code(
        self, bounds: Bounds | None, order: int, fixed: list[int], looked_up: list[int], dim: int
    ) -> str:
        """ADD_ROW, for the gradient less a control variate of some order.

        Among the `dim` coordinates, x is those in `fixed` and then one for each lookup. The row's
        last columns say which, and `looked_up` has a coordinate with the same bounds.
        """
        expression, tape = self._unconstrained(bounds, fixed + looked_up)[0], Tape()
        centre = numbered("m", len(self.x))
        gradient = tape.gradient(expression, self.x)
        if order:
            # The gradient at the centre, and for order 2 the Hessian there times x - centre.
            to_centre = dict(zip(self.x, centre, strict=True))
            taylor = [tape.gradient(expression.xreplace(to_centre), centre)]
            if order == 2:
                direction = {m: tape.record(x - m) for x, m in to_centre.items()}
                taylor.append(tape.directional_derivatives(taylor[0], direction))
            gradient = [tape.record(g - sum(t)) for g, *t in zip(gradient, *taylor, strict=True)]

        n_lookups = len(looked_up)
        places = [(f"x[{j}]", f"centre[{j}]", str(j)) for j in fixed]
        places += [_lookup_places(k, n_lookups, len(self.columns), dim) for k in range(n_lookups)]
        inputs = {column: f"row[{j} * stride]" for j, column in enumerate(self.columns)}
        for x, m, (x_place, m_place, _) in zip(self.x, centre, places, strict=True):
            inputs |= {x: x_place, m: m_place}
        store = " ".join(f"sums[{j} * stride] += weight * {{}};" for *_, j in places)
        return _c_function(tape, ADD_ROW, inputs, store, gradient, expression)

    def _unconstrained(self, bounds: Bounds | None, at: Sequence[int]) -> tuple[Expr, Expr]:
        """The expression in unconstrained parameters, and the log Jacobian of that change."""
        limits = {
            x: (x, bounds.low[j], bounds.high[j])
            for x, j in zip(self.x, at, strict=True)
            if bounds and bounds.is_bounded(j)
        }
        expression = self.expression.xreplace({x: op.bounded(*limits[x]) for x in limits})
        return expression, sympy.Add(*(op.log_jacobian(*limits[x]) for x in limits))


def _lookup_places(k: int, n_lookups: int, width: int, dim: int) -> tuple[str, str, str]:
    """C for the parameter that lookup k chooses, its centre, and the index of its sum.

    A lone row has stride 1, and does its own indexing. For a block of rows, sweeps.h appends the
    chosen values to the `width` columns, and further sums to the `dim`.
    """
    index = f"(int)row[{width - n_lookups + k}]"
    return (
        f"(stride == 1 ? x[{index}] : row[{width + k} * stride])",
        f"(stride == 1 ? centre[{index}] : row[{width + n_lookups + k} * stride])",
        f"(stride == 1 ? {index} : {dim + k})",
    )


def _c_function(
    tape: Tape,
    signature: str,
    inputs: Mapping[Symbol, str],
    store: str,
    gradient: list[Expr],
    expression: Expr,
) -> str:
    """`inputs` says where each is read from, and `store` has a {} for each part of the gradient.

    It returns the expression, whose terms it adds in float64 whatever the dtype.
    """
    terms = [tape.record(term) for term in sympy.Add.make_args(expression)]
    ending = f"{store}\n    return (double){' + '.join(['{}'] * len(terms))};"
    outputs = gradient + terms
    steps = tape.needed(outputs)
    read = {*outputs, *(atom for _, step in steps for atom in step.args)}
    values = [(symbol, place) for symbol, place in inputs.items() if symbol in read]
    values += [(symbol, _c_step(step, tape)) for symbol, step in steps]
    body = "".join(f"    const sgmc_real {symbol.name} = {value};\n" for symbol, value in values)
    return f"SGMC_INLINE {signature}\n{{\n{body}    {ending.format(*map(_c_atom, outputs))}\n}}\n"


def _c_atom(atom: Expr) -> str:
    if atom.is_Symbol:
        return atom.name
    number = float(atom)
    if math.isinf(number):
        return "SGMC_INFINITY" if number > 0 else "-SGMC_INFINITY"
    return "SGMC_NAN" if math.isnan(number) else f"(sgmc_real){number!r}"


def _c_product(atoms: Sequence[Expr]) -> str:
    return " * ".join(map(_c_atom, atoms))


def _c_step(step: Expr, tape: Tape) -> str:
    if step.is_Mul:
        return _c_product(step.args)
    if step.is_Pow:
        product = _c_product([step.base] * abs(int(step.exp)))
        return product if step.exp > 0 else f"1 / ({product})"
    if not step.is_Add:
        return f"{step.func.__name__}({', '.join(map(_c_atom, step.args))})"
    # Contraction is off, for the reason that real.h gives, so products are fused here.
    terms = {atom: tape.steps.get(atom, atom) for atom in step.args}
    first, *rest = sorted(terms, key=lambda atom: terms[atom].is_Mul)
    total = _c_atom(first)
    for atom in rest[:MOST_FUSED]:
        if (term := terms[atom]).is_Mul:
            total = f"sgmc_fma({_c_product(term.args[:-1])}, {_c_atom(term.args[-1])}, {total})"
        else:
            total = f"{total} + {_c_atom(atom)}"
    return " + ".join([total, *map(_c_atom, rest[MOST_FUSED:])])


def _numpy_function(tape: Tape, inputs: list[Symbol], outputs: list[Expr]) -> Callable[..., Array]:
    """The inputs lie along the last axes of its arguments, and the outputs along its result's."""
    function = sympy.lambdify(
        inputs,
        outputs,
        [op.IN_NUMPY, "numpy"],
        cse=lambda _: (tape.needed(outputs), outputs),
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
