"""The steps of a tape as C, which also serves CUDA, and as a NumPy function."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from sgmc._core.validation import Array

from .primitives import IN_NUMPY
from .tape import Tape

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
