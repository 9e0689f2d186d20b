"""Expressions as a list of single operations, each made once, and their derivatives.

This is a Wengert list. Reverse-mode differentiation takes time in proportion to its length, whereas
SymPy's `diff` and `cse` would walk the whole expression once for every parameter.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from sympy import Add, Expr, Mul, S, Symbol

from . import primitives as op


class Tape:
    """An atom is a number, an input, or the symbol of a step. A step's arguments are atoms."""

    def __init__(self) -> None:
        self.steps: dict[Symbol, Expr] = {}
        self._atoms: dict[Expr, Expr] = {}
        self._selections: dict[Expr, Expr] = {}  # as they were before they were taken apart

    def record(self, expression: Expr) -> Expr:
        """The atom that stands for an expression."""
        if expression.is_Atom:
            return expression
        if expression not in self._atoms:
            self._atoms[expression] = atom = self._step(expression)
            if expression.func is op.select:
                self._selections[atom] = expression
        return self._atoms[expression]

    def _step(self, expression: Expr) -> Expr:
        # SymPy multiplies out -(a + b), which would hide that a + b is already known.
        if expression.is_Add and expression.could_extract_minus_sign():
            return self.record(-self.record(-expression))
        if not all(argument.is_Atom for argument in expression.args):
            return self.record(expression.func(*map(self.record, expression.args)))
        symbol = Symbol(f"t{len(self.steps)}")
        self.steps[symbol] = expression
        return symbol

    def needed(self, outputs: Iterable[Expr]) -> list[tuple[Symbol, Expr]]:
        """The steps that lead to some atoms, in order."""
        live, found = set(outputs), []
        for symbol, step in reversed(self.steps.items()):
            if symbol in live:
                live.update(step.args)
                found.append((symbol, step))
        return found[::-1]

    def gradient(self, expression: Expr, inputs: Sequence[Symbol]) -> list[Expr]:
        """An atom for each input, by reverse mode."""
        output = self.record(expression)
        steps, varying = self.needed([output]), set(inputs)
        for symbol, step in steps:
            if varying.intersection(step.args):
                varying.add(symbol)
        adjoints = defaultdict(list, {output: [S.One]})
        for symbol, step in reversed(steps):
            if not adjoints[symbol]:
                continue
            adjoint = self.record(Add(*adjoints[symbol]))
            if step.func is op.select:
                # Step by step, a NaN in the branch that is not taken would be multiplied by zero.
                whole = self._selections[symbol]
                partials = [(x, whole.diff(x)) for x in inputs if whole.has(x)]
            else:
                partials = self._partials(symbol, varying)
            for atom, partial in partials:
                adjoints[atom].append(adjoint * self.record(partial))
        return [self.record(Add(*adjoints[x])) for x in inputs]

    def directional_derivatives(
        self, outputs: Sequence[Expr], direction: dict[Symbol, Expr]
    ) -> list[Expr]:
        """Of some atoms, by forward mode. `direction` has an atom for each input that moves."""
        rates = dict(direction)
        for symbol, step in self.needed(outputs):
            if step.func is op.select and rates.keys() & step.args[1:]:
                rate = op.select(step.args[0], *(rates.get(atom, 0) for atom in step.args[1:]))
            else:
                partials = [] if step.func is op.select else self._partials(symbol, rates)
                rate = Add(*(rates[atom] * self.record(partial) for atom, partial in partials))
            if rate != 0:
                rates[symbol] = self.record(rate)
        return [rates.get(atom, S.Zero) for atom in outputs]

    def _partials(self, symbol: Symbol, varying: Container[Symbol]) -> list[tuple[Expr, Expr]]:
        """A step's nonzero derivatives in those of its arguments that vary."""
        step, partials = self.steps[symbol], []
        for k, atom in enumerate(step.args):
            if atom not in varying:
                continue
            if step.is_Add:
                partial = S.One
            elif step.is_Mul:
                partial = Mul(*step.args[:k], *step.args[k + 1 :])
            elif step.is_Pow:
                partial = step.exp * atom ** (step.exp - 1)
            else:
                partial = step.fdiff(k + 1)
            partials.append((atom, partial))
        return [(atom, partial) for atom, partial in partials if partial != 0]
