"""Logs, powers, sums and products of primitives, rearranged where they would overflow or cancel."""

from functools import reduce

import sympy
from sympy import Add, Expr, Mul

from . import primitives as op

# Whole powers up to this are written as products.
LARGEST_POWER = 32


def log(u: Expr) -> Expr:
    """Takes the log inside products, powers and sums of exponentials."""
    if u.is_Number and u > 0:
        return sympy.log(u).evalf(20)
    if u.func is op.exp:
        return u.args[0]
    if u.func is op.sigmoid:
        return -op.softplus(-u.args[0])
    if u.func is op.sqrt:
        return log(u.args[0]) / 2
    if u.func in (sympy.Pow, op.power) and _is_positive(u.args[0]):
        return u.args[1] * log(u.args[0])
    if u.func is op.power:
        # b^e is real for any b if e happens to be whole, and 0^0 is 1.
        base, e = u.args
        return e * op.log(op.absolute(base) + op.equal(e, 0)) + op.log(op.power(_sign(base), e))
    if u.is_Mul:
        split, rest = sympy.sift(u.args, lambda f: _is_positive(f) or _is_root(f), binary=True)
        if not all(factor.is_Number for factor in split):
            return Add(*map(log, split), log(Mul(*rest)))
    if pair := _as_difference(u):
        (first, p), (second, q) = (term.as_coeff_Mul() for term in pair)
        if p.func is q.func is op.sigmoid and (first - second).is_zero:  # an ordinal outcome
            a, b = p.args[0], q.args[0]
            return log(first) + _log1mexp(b - a) - op.softplus(-a) - op.softplus(b)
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


def _sign(u: Expr) -> Expr:
    return 1 - 2 * op.less(u, 0)


def _is_root(u: Expr) -> bool:
    """Whether it is a power that, in a density, is not meant to be negative."""
    return u.func in (op.sqrt, op.power)


def _log_of_sum(u: Expr) -> Expr:
    """Log-sum-exp, shifted by the largest exponent."""
    if logistic := _as_logistic(u):
        return logistic[0] + op.softplus(logistic[1])
    terms = [_as_exponential(term) for term in u.args]
    shift = reduce(op.peak, [z for _, z in terms])
    return shift + op.log(Add(*(weight * op.exp(z - shift) for weight, z in terms)))


def power(base: Expr, e: Expr) -> Expr:
    if base.func is op.exp:
        return op.exp(base.args[0] * e)
    if base.is_Number and base > 0:
        return op.exp(e * log(base))
    if e.is_Number and e < 0 and (logistic := _as_logistic(base)):
        log_scale, z = logistic
        return _exp(e * log_scale) * power(op.sigmoid(-z), -e)
    if e.is_Number and abs(e) <= LARGEST_POWER and float(2 * e).is_integer():
        halves = int(2 * e)
        return op.sqrt(base) ** halves if halves % 2 else base ** (halves // 2)
    return op.power(base, e)


def add(*terms: Expr) -> Expr:
    """1 - sigmoid(z) and 1 + erf(z) would lose their tails to rounding."""
    total = Add(*terms)
    constant, rest = total.as_coeff_Add()
    weight, f = rest.as_coeff_Mul()
    if f.func is op.sigmoid and (constant + weight).is_zero:
        return constant * op.sigmoid(-f.args[0])
    if f.func is op.erf and (abs(constant) - abs(weight)).is_zero:
        return constant * erfc(-sympy.sign(constant * weight) * f.args[0])
    return total


def multiply(*factors: Expr) -> Expr:
    """Joins exponentials, and makes exp(z) sigmoid(-z) into sigmoid(z)."""
    product = Mul(*factors)
    if not (product.is_Mul and _has_exp(product)):
        return product
    weight, z = _as_exponential(product)
    if any(factor == op.sigmoid(-z) for factor in Mul.make_args(weight)):
        return weight / op.sigmoid(-z) * op.sigmoid(z)
    for total in (f.base for f in Mul.make_args(weight) if f.is_Pow and f.exp == -1):
        if total.is_Add and _is_positive(total) and _has_exp(total.args[-1]):
            return weight * total * op.exp(z - log(total))  # a softmax
    return weight * op.exp(z)


def erfc(z: Expr) -> Expr:
    return op.exp(op.log_erfc(z))


def _exp(z: Expr) -> Expr:
    return sympy.exp(z).evalf(20) if z.is_Number else op.exp(z)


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
    weights, exponents = [sympy.sign(number)], [log(abs(number))]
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
