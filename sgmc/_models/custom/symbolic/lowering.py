"""From the caller's expression to one in primitives and in sgmc's internal symbols.

Only numbers and structure get through, so no name of the caller's can reach generated code.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, reduce

import sympy
from sympy import Basic, Expr, Mul, Symbol
from sympy.codegen import cfunctions

from sgmc._core.validation import listing

from . import primitives as op
from . import stable
from .symbols import VARIABLES, check_terms


def _piecewise(*pieces: tuple[Expr, Expr]) -> Expr:
    """Where no condition holds, the value is NaN."""
    value = op.log(-1)
    for branch, condition in reversed(pieces):
        value = branch if condition == 1 else op.select(condition, branch, value)
    return value


def _log1p(z: Expr) -> Expr:
    rearranged = stable.log(stable.add(sympy.S.One, z))
    return op.log1p(z) if rearranged.func is op.log else rearranged


def _log_beta(a: Expr, b: Expr) -> Expr:
    return op.loggamma(a) + op.loggamma(b) - op.loggamma(a + b)


# The rule for each kind of node, which takes its lowered arguments.
FUNCTIONS: dict[type, Callable[..., Expr]] = {
    sympy.exp: op.exp,
    sympy.log: stable.log,
    cfunctions.expm1: op.expm1,
    cfunctions.log1p: _log1p,
    sympy.loggamma: op.loggamma,
    sympy.gamma: lambda z: op.exp(op.loggamma(z)),
    sympy.factorial: lambda n: op.exp(op.loggamma(n + 1)),
    sympy.beta: lambda a, b: op.exp(_log_beta(a, b)),
    sympy.binomial: lambda n, k: op.exp(-op.log(n + 1) - _log_beta(k + 1, n - k + 1)),
    sympy.erf: op.erf,
    sympy.erfc: stable.erfc,
    sympy.sin: op.sin,
    sympy.cos: op.cos,
    sympy.tan: lambda z: op.sin(z) / op.cos(z),
    sympy.asin: op.asin,
    sympy.acos: lambda z: (sympy.pi / 2).evalf(20) - op.asin(z),
    sympy.atan: op.atan,
    sympy.sinh: lambda z: (op.expm1(z) - op.expm1(-z)) / 2,
    sympy.cosh: lambda z: (op.exp(z) + op.exp(-z)) / 2,
    sympy.tanh: op.tanh,
    sympy.asinh: op.asinh,
    sympy.atanh: lambda z: (op.log1p(z) - op.log1p(-z)) / 2,
    sympy.Abs: op.absolute,
    sympy.sign: lambda z: op.less(0, z) - op.less(z, 0),
    sympy.Heaviside: lambda z, at_zero: op.less(0, z) + at_zero * op.equal(z, 0),
    sympy.Max: lambda *z: reduce(op.larger, z),
    sympy.Min: lambda *z: -reduce(op.larger, [-each for each in z]),
    sympy.Piecewise: _piecewise,
}
# Likewise, but an error does not list these by name.
STRUCTURE: dict[type, Callable[..., Expr]] = {
    sympy.Add: stable.add,
    sympy.Mul: stable.multiply,
    sympy.Pow: stable.power,
    sympy.UnevaluatedExpr: lambda z: z,
    sympy.functions.elementary.piecewise.ExprCondPair: lambda *pair: pair,
    sympy.Lt: op.less,
    sympy.Gt: lambda a, b: op.less(b, a),
    sympy.Le: lambda a, b: op.less(a, b) + op.equal(a, b),
    sympy.Ge: lambda a, b: op.less(b, a) + op.equal(a, b),
    sympy.Eq: op.equal,
    sympy.Ne: lambda a, b: 1 - op.equal(a, b),
    sympy.KroneckerDelta: op.equal,
    sympy.And: Mul,
    sympy.Or: lambda *conditions: reduce(op.larger, conditions),
    sympy.Not: lambda condition: 1 - condition,
    sympy.ITE: op.select,
    # Every symbol is real, which SymPy is often not told.
    sympy.re: lambda z: z,
    sympy.im: lambda z: sympy.S.Zero,
    sympy.conjugate: lambda z: z,
}


def lower(
    name: str,
    expression: Basic,
    internal: Mapping[Expr | str, Symbol],
    fallback: Callable[[Expr], Symbol | None] | None = None,
) -> tuple[Expr, set[Expr | str]]:
    """The expression in primitives, and the keys of `internal` that it uses.

    `internal` maps the caller's parameters, and the names of any columns, to sgmc's symbols.
    `fallback` is asked about any other variable.
    """
    used = set()

    @cache
    def visit(node: Basic) -> Expr:
        if isinstance(node, VARIABLES):
            if (key := node if node in internal else str(node)) not in internal:
                if fallback and (symbol := fallback(node)) is not None:
                    return symbol
                raise _unknown_symbol(name, node, internal)
            used.add(key)
            return internal[key]
        if node is sympy.true or node is sympy.false:
            return sympy.Integer(bool(node))
        if isinstance(node, sympy.Sum | sympy.Product):
            return visit(_unrolled(name, node))
        rule = FUNCTIONS.get(type(node)) or STRUCTURE.get(type(node))
        if getattr(node, "is_number", False) and (rule is None or not node.has(sympy.Piecewise)):
            return _number(name, node)
        if isinstance(node, sympy.IndexedBase):
            raise ValueError(f"{name} uses all of {node}. Index it, as in {node}[0] or a Sum.")
        if rule is None:
            raise ValueError(
                f"{name} uses {type(node).__name__}, which sgmc cannot compile. It knows "
                f"arithmetic, powers, Sum, and {', '.join(f.__name__ for f in FUNCTIONS)}. For "
                "anything else, give Python or compiled functions instead."
            )
        return rule(*map(visit, node.args))

    return visit(expression), used


def _number(name: str, node: Basic) -> Expr:
    value = node if node.is_Number else node.evalf(20)
    if not value.is_Number or value is sympy.nan:
        raise ValueError(f"{name} holds {node}, which is not a real number.")
    return value


def _unrolled(name: str, node: Basic) -> Expr:
    index, low, high = node.limits[-1]
    if not (low.is_Integer and high.is_Integer):
        raise ValueError(
            f"{name} has a {type(node).__name__} from {low} to {high}. Its limits must be whole "
            "numbers. For a sum over rows of data, use Model.from_sympy."
        )
    lengths = [last - first + 1 for _, first, last in node.limits]
    count = math.prod(int(length) for length in lengths if length.is_Integer)
    check_terms(f"The number of terms in a {type(node).__name__} of {name}", count)
    term = node.func(node.function, *node.limits[:-1]) if node.limits[1:] else node.function
    join = sympy.Add if isinstance(node, sympy.Sum) else Mul
    return join(*(term.xreplace({index: sympy.Integer(k)}) for k in range(low, high + 1)))


def _unknown_symbol(name: str, symbol: Expr, internal: Mapping[Expr | str, Symbol]) -> ValueError:
    known = [str(other) for other in internal]
    has_columns = any(isinstance(key, str) for key in internal)
    allowed = "the symbols or the columns of data" if has_columns else "the symbols"
    remedy = (
        "One of them has the same name, but other assumptions (such as real=True), so to SymPy it "
        "is another symbol. Use one object for both."
        if str(symbol) in known
        else "Add it to them, or put a number in its place with .subs()."
    )
    return ValueError(
        f"{name} has the symbol {str(symbol)!r}, which is not among {allowed} "
        f"({listing(known)}). {remedy}"
    )
