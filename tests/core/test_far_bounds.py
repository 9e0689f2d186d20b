"""A far bound changes nothing, and a density that does reach it is still right."""

import sys
from itertools import product

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from support import DTYPES

import sgmc
from sgmc._core.bounds import Bounds

MOST = sys.float_info.max
FAR = [
    *[(-1e20, 1e20), (-1e16, None), (None, 1e300), (-MOST, MOST), (-1e6, 1e6), (-1e9, 1e300)],
    *[(0, 1e20), (0, MOST), (-1e30, 20), (0, 1e6), (-1e6, 20)],
]


def assert_right(draws, mean, sd):
    """For 2,000 draws or more that are nearly independent, about four standard errors."""
    z = (draws.astype(float) - mean) / sd
    assert np.abs(z.mean((0, 1))).max() < 0.12 and np.abs(z.std((0, 1)) - 1).max() < 0.12


def normal(route, bounds):
    """Each coordinate is N(7, 1)."""
    dim, options = len(bounds), {"bounds": bounds}
    if route == "python":
        functions = (lambda x: 7 - x), (lambda x: -((x - 7) ** 2).sum(-1) / 2)
        return sgmc.Target(*functions, dim=dim, vectorized=True, **options)
    if route == "model":
        return sgmc.Model(
            lambda x, y: (y[:, None] - x) / 4,
            lambda x, y: -((y[:, None] - x) ** 2).sum(1) / 8,
            data=np.array([5.0, 6, 8, 9]),
            dim=dim,
            **options,
        )
    x, y = sympy.symbols(f"x:{dim}"), sympy.Symbol("y")
    term = -sum((each - y) ** 2 for each in x) / 2
    if route == "expression":
        return sgmc.Target.from_sympy(term.subs(y, 7), x, **options)
    return sgmc.Model.from_sympy(term / 2, x, data={y: [6.0, 8.0]}, **options)


@pytest.mark.parametrize(
    ("route", "dtype"),
    [
        *product(["python", "expression", "expression model"], DTYPES),
        ("model", "float64"),
        pytest.param("model", "float32", marks=pytest.mark.slow),
    ],
)
def test_far_bounds_leave_a_normal_alone(route, dtype):
    assert_right(sgmc.sample(normal(route, FAR), dtype=dtype, seed=0).draws, 7, 1)


def test_a_model_with_far_bounds_takes_the_same_steps_in_float32():
    options = {"draws": 20, "warmup": 0, "seed": 0, "check": False, "init": 7.0}
    model, sampler = normal("model", FAR), sgmc.HMC(0.02, 3)
    double, single = (sgmc.sample(model, sampler, dtype=d, **options).draws for d in DTYPES)
    assert np.ptp(double, axis=1).min() > 0.02
    np.testing.assert_allclose(single, double, atol=1e-3)


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
def test_a_stated_sampler_takes_the_steps_that_it_would_with_no_far_side(backend):
    def draws(bounds):
        options = {"draws": 20, "warmup": 0, "seed": 0, "check": False, "backend": backend}
        return sgmc.sample(normal("python", bounds), sgmc.HMC(0.02, 3), **options).draws

    far = draws([(-1e20, 1e20), (-1e16, None), (-MOST, MOST), (0, 1e20), (-1e300, 20)])
    np.testing.assert_allclose(far, draws([None, None, None, (0, None), (None, 20)]), 0, 1e-9)


def test_a_blow_up_is_still_reported():
    with pytest.raises(sgmc.DivergenceError):
        sgmc.sample(normal("python", [(-1e20, 1e20)]), sgmc.SGLD(3.0), seed=0)


def uniform(low, high):
    return (low, high), lambda x: 0 * x, lambda x: 0 * x, (low + high) / 2, (high - low) / 12**0.5


def exponential(bounds, edge, scale):
    functions = (lambda x: 0 * x - 1 / scale), (lambda x: (edge - x) / scale)
    return bounds, *functions, edge + scale, abs(scale)


def bell(bounds, mean, sd):
    return bounds, lambda x: (mean - x) / sd**2, lambda x: -(((x - mean) / sd) ** 2) / 2, mean, sd


@pytest.mark.parametrize(
    ("bounds", "gradient", "log_density", "mean", "sd"),
    [
        uniform(0, 1e20),
        uniform(-1e6, 1e6),
        uniform(-1e20, 1e20),
        exponential((-1e16, None), -1e16, 1e15),
        exponential((-1e6, None), -1e6, 1),
        exponential((0, 1e20), 1e20, -1e15),
        bell((1e16, None), 2e16, 1e14),
        bell((-1e20, 1e20), 1e16, 1e14),
        bell((-1e16, None), -1e16 + 1e12, 1e9),
    ],
)
def test_a_density_at_the_scale_of_its_bounds(bounds, gradient, log_density, mean, sd):
    target = sgmc.Target(gradient, log_density, dim=1, bounds=[bounds], vectorized=True)
    assert_right(sgmc.sample(target, seed=0).draws, mean, sd)


SIDES = st.floats(0, 100).map(lambda power: 10**power)


@given(SIDES | st.just(0.0), SIDES | st.just(np.inf), st.floats(-0.9, 0.9), st.booleans())
def test_each_transform_inverts_and_has_its_own_derivatives(below, above, share, mirror):
    low, high = (-above, below) if mirror else (-below, above)
    bounds = Bounds([(low, high)], ["x"])
    size = min(max(below, 1), above)
    x = np.array([(-1 if mirror else 1) * size * (share if below else 0.05 + abs(share))])
    u = bounds.unconstrain(x)
    assert bounds.constrain(u) == pytest.approx(x, abs=1e-12 * size)
    step = 1e-5 * size / np.abs(bounds.jacobian(u))
    down, up = u - step, u + step
    rise = (bounds.constrain(up) - bounds.constrain(down)) / 2
    assert rise == pytest.approx(bounds.jacobian(u) * step, rel=1e-4)
    change = np.log(bounds.jacobian(up) / bounds.jacobian(down)) / 2
    assert change == pytest.approx(bounds.log_jacobian_gradient(u) * step, abs=1e-9)
    assert 2 * change == pytest.approx(
        bounds.log_jacobian(up) - bounds.log_jacobian(down), abs=1e-9
    )
