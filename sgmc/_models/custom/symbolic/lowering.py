"""From the caller's expression to one in primitives and in sgmc's internal symbols.

Only numbers and structure get through, so no name of the caller's can reach generated code. On the
way, logs, powers, sums and products are rearranged where they would overflow or cancel.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, reduce

import sympy
from sympy import Add, Basic, Expr, Mul, Symbol
from sympy.codegen import cfunctions

from sgmc._core.validation import listing

from . import primitives as op
from .symbols import VARIABLES, check_terms

# Whole powers up to this are written as products.
LARGEST_POWER = 32


def _log(u: Expr) -> Expr:
    """Takes the log inside products, powers and sums of exponentials."""
    if u.is_Number and u > 0:
        return sympy.log(u).evalf(20)
    if u.func is op.exp:
        return u.args[0]
    if u.func is op.sigmoid:
        return -op.softplus(-u.args[0])
    if u.func is op.sqrt:
        return _log(u.args[0]) / 2
    if u.func in (sympy.Pow, op.power) and _is_positive(u.args[0]):
        return u.args[1] * _log(u.args[0])
    if u.func is op.power:
        # b^e is real for any b if e happens to be whole, and 0^0 is 1.
        base, e = u.args
        sign = 1 - 2 * op.less(base, 0)
        return e * op.log(op.absolute(base) + op.equal(e, 0)) + op.log(op.power(sign, e))
    if u.is_Mul:
        roots = op.sqrt, op.power  # which, in a density, are not meant to be negative
        split, rest = sympy.sift(u.args, lambda f: _is_positive(f) or f.func in roots, binary=True)
        if not all(factor.is_Number for factor in split):
            return Add(*map(_log, split), _log(Mul(*rest)))
    if pair := _as_difference(u):
        (first, p), (second, q) = (term.as_coeff_Mul() for term in pair)
        if p.func is q.func is op.sigmoid and (first - second).is_zero:  # an ordinal outcome
            a, b = p.args[0], q.args[0]
            return _log(first) + _log1mexp(b - a) - op.softplus(-a) - op.softplus(b)
        (first, a), (second, b) = map(_as_exponential, pair)
        if first == second == 1:
            return a + _log1mexp(b - a)
    if u.is_Add and any(map(_has_exp, u.args)):
        return _log_of_sum(u)
    return op.log(u)


def _log1mexp(z: Expr) -> Expr:
    """log(1 - exp(z)), which rounding would make -inf near 0."""
    return op.log(-op.expm1(z))


def _as_difference(u: Expr) -> tuple[Expr, Expr] | None:
    """(a, b) with u = a - b, if u has just one term of each sign."""
    if not (u.is_Add and len(u.args) == 2):
        return None
    minus, plus = sympy.sift(u.args, lambda term: bool(term.as_coeff_Mul()[0] < 0), binary=True)
    return (plus[0], -minus[0]) if len(plus) == 1 else None


def _log_of_sum(u: Expr) -> Expr:
    """Log-sum-exp, shifted by the largest exponent."""
    if logistic := _as_logistic(u):
        return logistic[0] + op.softplus(logistic[1])
    terms = [_as_exponential(term) for term in u.args]
    shift = reduce(op.peak, [z for _, z in terms])
    return shift + op.log(Add(*(weight * op.exp(z - shift) for weight, z in terms)))


def _power(base: Expr, e: Expr) -> Expr:
    if base.func is op.exp:
        return op.exp(base.args[0] * e)
    if base.is_Number and base > 0:
        return op.exp(e * _log(base))
    if e.is_Number and e < 0 and (logistic := _as_logistic(base)):
        log_scale, z = logistic
        scale = sympy.exp(e * log_scale).evalf(20) if log_scale.is_Number else op.exp(e * log_scale)
        return scale * _power(op.sigmoid(-z), -e)
    if e.is_Number and abs(e) <= LARGEST_POWER and float(2 * e).is_integer():
        halves = int(2 * e)
        return op.sqrt(base) ** halves if halves % 2 else base ** (halves // 2)
    return op.power(base, e)


def _add(*terms: Expr) -> Expr:
    """1 - sigmoid(z) and 1 + erf(z) would lose their tails to rounding."""
    total = Add(*terms)
    constant, rest = total.as_coeff_Add()
    weight, f = rest.as_coeff_Mul()
    if f.func is op.sigmoid and (constant + weight).is_zero:
        return constant * op.sigmoid(-f.args[0])
    if f.func is op.erf and (abs(constant) - abs(weight)).is_zero:
        return constant * _erfc(-sympy.sign(constant * weight) * f.args[0])
    return total


def _multiply(*factors: Expr) -> Expr:
    """Joins exponentials, and makes exp(z) sigmoid(-z) into sigmoid(z)."""
    product = Mul(*factors)
    if not (product.is_Mul and _has_exp(product)):
        return product
    weight, z = _as_exponential(product)
    if any(factor == op.sigmoid(-z) for factor in Mul.make_args(weight)):
        return weight / op.sigmoid(-z) * op.sigmoid(z)
    for total in (f.base for f in Mul.make_args(weight) if f.is_Pow and f.exp == -1):
        if total.is_Add and _is_positive(total) and _has_exp(total.args[-1]):
            return weight * total * op.exp(z - _log(total))  # a softmax
    return weight * op.exp(z)


def _erfc(z: Expr) -> Expr:
    return op.exp(op.log_erfc(z))


def _has_exp(term: Expr) -> bool:
    return any(factor.as_base_exp()[0].func is op.exp for factor in Mul.make_args(term))


def _is_positive(u: Expr) -> bool:
    """By its form alone."""
    if u.is_Add or u.is_Mul:
        return all(map(_is_positive, u.args))
    if u.func in (sympy.Pow, op.power):
        return _is_positive(u.args[0])
    return u.func in (op.exp, op.sigmoid) or bool(u.is_Number and u.is_positive)


def _as_exponential(term: Expr) -> tuple[Expr, Expr]:
    """(w, z) with term = w exp(z). A number goes into z: SymPy may have taken e^800 out of it."""
    number, rest = term.as_coeff_Mul()
    weights, exponents = [sympy.sign(number)], [_log(abs(number))]
    for factor in Mul.make_args(rest):
        base, e = factor.as_base_exp()
        if base.func is op.exp:
            exponents.append(e * base.args[0])
        else:
            weights.append(factor)
    return Mul(*weights), Add(*exponents)


def _as_logistic(u: Expr) -> tuple[Expr, Expr] | None:
    """(a, z) with u = exp(a) (1 + exp(z)), if u is the sum of two exponentials."""
    if not (u.is_Add and len(u.args) == 2):
        return None
    (first, a), (second, b) = map(_as_exponential, u.args)
    return (a, b - a) if first == second == 1 else None


def _piecewise(*pieces: tuple[Expr, Expr]) -> Expr:
    """Where no condition holds, the value is NaN."""
    value = op.log(-1)
    for branch, condition in reversed(pieces):
        value = branch if condition == 1 else op.select(condition, branch, value)
    return value


def _log1p(z: Expr) -> Expr:
    rearranged = _log(_add(sympy.S.One, z))
    return op.log1p(z) if rearranged.func is op.log else rearranged


def _log_beta(a: Expr, b: Expr) -> Expr:
    return op.loggamma(a) + op.loggamma(b) - op.loggamma(a + b)


# The rule for each kind of node, which takes its lowered arguments.
FUNCTIONS: dict[type, Callable[..., Expr]] = {
    sympy.exp: op.exp,
    sympy.log: _log,
    cfunctions.expm1: op.expm1,
    cfunctions.log1p: _log1p,
    sympy.loggamma: op.loggamma,
    sympy.gamma: lambda z: op.exp(op.loggamma(z)),
    sympy.factorial: lambda n: op.exp(op.loggamma(n + 1)),
    sympy.beta: lambda a, b: op.exp(_log_beta(a, b)),
    sympy.binomial: lambda n, k: op.exp(-op.log(n + 1) - _log_beta(k + 1, n - k + 1)),
    sympy.erf: op.erf,
    sympy.erfc: _erfc,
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
    sympy.Add: _add,
    sympy.Mul: _multiply,
    sympy.Pow: _power,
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
            value = node if node.is_Number else node.evalf(20)
            if not value.is_Number or value is sympy.nan:
                raise ValueError(f"{name} holds {node}, which is not a real number.")
            return value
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
