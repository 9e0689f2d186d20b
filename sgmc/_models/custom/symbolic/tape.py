"""Expressions as a list of single operations, each made once, and their derivatives.

Differentiating backwards along the list takes time in proportion to its length. SymPy's `diff`
and `cse` would walk the whole expression once for every parameter.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
from sympy import Add, Mul

from . import primitives as op


class Tape:
    """An atom is a number, an input, or the symbol of a step. A step's arguments are atoms."""

    def __init__(self) -> None:
        self.steps: dict[Any, Any] = {}
        self._atoms: dict[Any, Any] = {}
        self._selections: dict[Any, Any] = {}  # as they were before they were taken apart

    def record(self, expression: Any) -> Any:
        if expression.is_Atom:
            return expression
        if expression not in self._atoms:
            self._atoms[expression] = atom = self._step(expression)
            if expression.func is op.select:
                self._selections[atom] = expression
        return self._atoms[expression]

    def _step(self, expression: Any) -> Any:
        # SymPy multiplies out -(a + b), which would hide that a + b is already known.
        if expression.is_Add and expression.could_extract_minus_sign():
            return self.record(-self.record(-expression))
        if not all(argument.is_Atom for argument in expression.args):
            return self.record(expression.func(*map(self.record, expression.args)))
        symbol = sympy.Symbol(f"t{len(self.steps)}")
        self.steps[symbol] = expression
        return symbol

    def needed(self, outputs: Iterable[Any]) -> list[tuple[Any, Any]]:
        """The steps that lead to some atoms, in order."""
        live, found = set(outputs), []
        for symbol, step in reversed(self.steps.items()):
            if symbol in live:
                live.update(step.args)
                found.append((symbol, step))
        return found[::-1]

    def gradient(self, output: Any, inputs: Sequence[Any]) -> list[Any]:
        steps, varying = self.needed([output]), set(inputs)
        for symbol, step in steps:
            if varying.intersection(step.args):
                varying.add(symbol)
        shares = defaultdict(list, {output: [sympy.S.One]})
        for symbol, step in reversed(steps):
            if not shares[symbol]:
                continue
            weight = self.record(Add(*shares[symbol]))
            if step.func is op.select:
                whole = self._selections[symbol]
                slopes = [(x, whole.diff(x)) for x in inputs if whole.has(x)]
            else:
                slopes = self._slopes(symbol, varying)
            for atom, slope in slopes:
                shares[atom].append(weight * self.record(slope))
        return [self.record(Add(*shares[x])) for x in inputs]

    def along(self, outputs: Sequence[Any], moves: dict[Any, Any]) -> list[Any]:
        """The derivatives of some atoms as each input in `moves` moves at its given rate."""
        rates = dict(moves)
        for symbol, step in self.needed(outputs):
            if step.func is op.select and rates.keys() & step.args[1:]:
                rate = op.select(step.args[0], *(rates.get(atom, 0) for atom in step.args[1:]))
            else:
                slopes = [] if step.func is op.select else self._slopes(symbol, rates)
                rate = Add(*(rates[atom] * self.record(slope) for atom, slope in slopes))
            if rate != 0:
                rates[symbol] = self.record(rate)
        return [rates.get(atom, sympy.S.Zero) for atom in outputs]

    def _slopes(self, symbol: Any, varying: Any) -> list[tuple[Any, Any]]:
        """A step's nonzero derivatives in those of its arguments that vary."""
        step, slopes = self.steps[symbol], []
        for k, atom in enumerate(step.args):
            if atom not in varying:
                continue
            if step.is_Add:
                slope = sympy.S.One
            elif step.is_Mul:
                slope = Mul(*step.args[:k], *step.args[k + 1 :])
            elif step.is_Pow:
                slope = step.exp * atom ** (step.exp - 1)
            else:
                slope = step.fdiff(k + 1)
            slopes.append((atom, slope))
        return [(atom, slope) for atom, slope in slopes if slope != 0]
