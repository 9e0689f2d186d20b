"""Targets from SymPy expressions, against SymPy's own exact arithmetic and known answers."""

import pickle

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import assert_correct

import sgmc
from sgmc._models.custom.symbolic import compiler
from sgmc.symbolic import loggamma, logsumexp, softplus

x, y = sp.symbols("x y")
SHORT = {"draws": 20, "warmup": 0, "seed": 0, "check": False}
P = 1 / (1 + sp.exp(-x))
WELL = 2 * x**2 - x**4
WIDE, POSITIVE = (-800, -30, -0.7, 0.01, 2.5, 30, 800), (1e-9, 0.3, 1, 7.9, 8.1, 800, 1e12)
NARROW = (-0.9, -0.03, 0.001, 0.07, 0.4)
CASES = [
    (softplus(x), WIDE),
    (sp.log(3 + 2 * sp.exp(-x)), WIDE),
    (sp.log(P) + 2 * sp.log(1 - P) + 3 * P, WIDE),
    (sp.log(sp.exp(x) / (1 + sp.exp(x))), WIDE),
    (logsumexp(x, -2 * x + 800.0, 1), WIDE),
    (sp.log(P / 3 * sp.exp(-(x**2)) + sp.exp(-((x - 1) ** 2) / 2) / 2), WIDE),
    (sp.exp(x) / (sp.exp(x) + sp.exp(-x) + sp.exp(x / 2)), WIDE),
    (sp.log(sp.cosh(x)) + sp.tanh(x), WIDE),
    (sp.log((1 + sp.erf(x)) / 2), WIDE[1:]),
    (sp.log(sp.erfc(x)) + sp.erf(x), WIDE),
    (loggamma(x), POSITIVE),
    (sp.log(sp.gamma(x) * 3**x / sp.factorial(2 * x)), POSITIVE),
    (sp.log(sp.beta(x, 2) * sp.binomial(x + 3, x)) + sp.log(x**x), POSITIVE[:-1]),
    (sp.sqrt(x) + x**-1.5 + x**0.3 + sp.log(x, 2), POSITIVE),
    (sp.Piecewise((sp.sqrt(x), (x > 0) & (x < 5)), (x**2, x <= -1), (-x, True)), WIDE),
    (sp.Max(x, x**2, 0.2) + sp.Min(x, 1) + abs(x), WIDE),
    (sp.sin(x) + sp.tan(x) * sp.acos(x) + sp.atan(x) + sp.asinh(x), NARROW),
    (sp.sinh(x) + sp.atanh(x) + sp.erf(x) + x**40, NARROW),
]


def compiled(target, points, dtype="float64"):
    """The log density and gradient that the generated C gives."""
    points = np.ascontiguousarray(np.transpose(points), dtype)
    sizes = {"SGMC_DIM": target.dim, "SGMC_LANES": 64}
    library = compiler.load(target._density._code, points.dtype.type, **sizes)
    gradients, values = np.empty_like(points), np.empty(points.shape[1])
    library.sweep_lanes(points.shape[1], *(a.ctypes for a in (points, gradients, values)))
    return values, gradients.T


@pytest.fixture(scope="module")
def every_function():
    """Coordinate 0 chooses among the cases, so that one build serves them all."""
    pieces = [(case, sp.Eq(y, k)) for k, (case, _) in enumerate(CASES)]
    target = sgmc.Target.from_sympy(sp.Piecewise(*pieces, evaluate=False), [y, x])
    points, exact = [], []
    for k, (case, places) in enumerate(CASES):
        function = sp.lambdify(x, case, "mpmath")
        with mp.workdps(480):
            for at in map(mp.mpf, places):
                points.append([k, float(at)])
                exact.append([function(at), (function(at + mp.mpf(1e-30)) - function(at)) * 1e30])
    return target, np.array(points), np.array(exact, float)


@pytest.mark.parametrize("route", ["numpy", "float64", "float32"])
def test_values_and_gradients_far_into_the_tails(every_function, route, monkeypatch):
    # One dtype takes the build with SIMD, and the other that for long code.
    monkeypatch.setattr(compiler, "MOST_CALLS", 10**6 if route == "float64" else 0)
    target, points, exact = every_function
    if route == "numpy":
        values, gradients = target.log_density(points), target.gradient(points)
    else:
        values, gradients = compiled(target, points, route)
    tolerance = 2e-4 if route == "float32" else 1e-9
    np.testing.assert_allclose(np.c_[values, gradients[:, 1]], exact, tolerance, tolerance)


UNARY = [sp.sin, sp.tanh, softplus, lambda a: -a, lambda a: a**2, lambda a: 1 / (2 + sp.exp(a))]
BINARY = [sp.Add, sp.Mul, logsumexp, lambda a, b: sp.exp(a) / (1 + sp.exp(b))]
LEAVES = st.sampled_from([x, y, x - y, y / 2 + 0.3])
TERMS = st.builds(lambda f, a: f(a), st.sampled_from(UNARY), LEAVES)
PAIRS = st.builds(lambda f, a, b: f(a, b), st.sampled_from(BINARY), TERMS, TERMS | LEAVES)
EXPRESSIONS = st.builds(lambda f, a: f(a), st.sampled_from(UNARY), PAIRS)


@settings(max_examples=10)
@given(EXPRESSIONS)
def test_rearranging_and_differentiating_change_nothing(expression):
    expression += x / 7 + y / 11
    target, at = sgmc.Target.from_sympy(expression, [x, y]), [0.3, -0.6]
    plain = sp.lambdify([x, y], [expression, expression.diff(x), expression.diff(y)], "math")
    np.testing.assert_allclose([target.log_density(at), *target.gradient(at)], plain(*at), 1e-9)


@pytest.mark.parametrize("chains", [1, 70])
def test_the_double_well_follows_the_built_in(isa, chains):
    target = sgmc.Target.from_sympy(WELL, x)
    for sampler in sgmc.HMC(0.2, 3), sgmc.SGHMC(0.05, 1.0, 5):
        ours, theirs = (
            sgmc.sample(t, sampler, chains=chains, **SHORT) for t in (target, sgmc.DoubleWell())
        )
        np.testing.assert_allclose(ours.draws, theirs.draws, atol=1e-9)


def test_bounds_declared_signs_and_awkward_names():
    a, b, c = sp.Symbol("x1", positive=True), sp.Symbol("}; exit(1); {"), sp.Symbol("lambda")
    density = sp.log(a) - a + sp.log(b * (1 - b) ** 4) + 2 * sp.log(3 - c) + c
    target = sgmc.Target.from_sympy(density, [a, b, c], bounds={b: (0, 1), "lambda": (None, 3)})
    trace = sgmc.sample(pickle.loads(pickle.dumps(target)), draws=4000, seed=0)
    sds = [law.std() for law in (stats.gamma(2), stats.beta(2, 5), stats.gamma(3))]
    assert_correct(trace, [2, 2 / 7, 0], sds)
    assert trace.names == (a.name, b.name, c.name) and "exit" not in target._density._code
    ours, plain = (
        sgmc.sample(target, sgmc.HMC(0.5, 3), backend=backend, **SHORT).draws
        for backend in ("cpu", "numpy")
    )
    np.testing.assert_allclose(ours, plain, atol=1e-5)


def test_sums_and_matrices():
    z, k, m = sp.IndexedBase("z"), sp.Symbol("k", integer=True), sp.MatrixSymbol("m", 2, 1)
    summed = sgmc.Target.from_sympy(sp.Sum(-k * z[k] ** 2, (k, 1, 2)), [z[1], z[2]])
    product = sgmc.Target.from_sympy(-m.T * sp.diag(1, 2) * m, m)
    assert summed.names == ("z[1]", "z[2]")
    assert summed.gradient([1, 1]).tolist() == product.gradient([1, 1]).tolist() == [-2, -4]


def test_a_forbidden_region_is_a_rejection_but_no_start():
    target = sgmc.Target.from_sympy(sp.log(x) - x, x)
    assert sgmc.sample(target, sgmc.HMC(1.0, 3), init=1, **SHORT).draws.min() > 0
    with pytest.raises(ValueError, match="log_density is -inf at the starting point"):
        sgmc.sample(target)


@pytest.mark.parametrize(
    ("density", "symbols", "message"),
    [
        ("-x**2", x, "Text is never evaluated"),
        (x > 0, x, "must be one SymPy expression"),
        (-(x**2), "x", "as SymPy symbols"),
        (-(x**2) - y**2, {x, y}, "no order"),
        (-(x**2), [x, x], "'x' is repeated"),
        (-(x**2), [x, y], "'y' does not appear"),
        (-x * y, x, "symbol 'y', which is not among"),
        (-(x**2), sp.Symbol("x", real=True), "other assumptions"),
        (sp.besselj(0, x), x, "uses besselj"),
        (sp.Function("exp")(x), x, "uses exp"),
        (x * sp.I, x, "not a real number"),
        (sp.Sum(x, (sp.Symbol("k"), 0, y)), [x, y], "limits must be whole"),
    ],
)
def test_bad_input(density, symbols, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sgmc.Target.from_sympy(density, symbols)


def test_text_is_no_term():
    for function in softplus, logsumexp, loggamma:
        with pytest.raises(TypeError, match="never evaluated"):
            function("x")
