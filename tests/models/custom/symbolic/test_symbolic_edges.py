"""Formulas at the edges of their range, where a NaN would cut the posterior short."""

import numpy as np
import pytest

import sgmc

sympy = pytest.importorskip("sympy")
a, b, x, y = sympy.symbols("a b x y")


def expit(z):
    return 1 / (1 + sympy.exp(-z))


@pytest.mark.parametrize(
    ("term", "point", "expected"),
    [
        (b - sympy.sqrt(a * x), (0.5, 2), (2, 0, 1)),
        (b - (x / b) ** a, (0.5, 2), (2, 0, 1)),
        (sympy.log(1 - sympy.exp(-sympy.exp(a + x))) + b, (-45, 1), (-44, 1, 1)),
        (
            sympy.log(expit(b + x - a) - expit(x - a)),
            (-800, 1),
            (-800 + np.log(1 - np.exp(-1)), 1, 1 / np.expm1(1)),
        ),
    ],
)
def test_values_and_gradients_stay_finite(term, point, expected):
    model = sgmc.Model.from_sympy(term, [a, b], data={x: [0.0]})
    assert np.allclose([model.log_density(point), *model.gradient(point)], expected, rtol=1e-12)


def test_a_dose_of_zero_does_not_rule_out_powers_below_one():
    doses = np.repeat([0.0, 0.3, 1, 3], 5)
    effects = (doses / 2) ** 0.8 + 0.2 * np.random.default_rng(0).normal(size=20)
    model = sgmc.Model.from_sympy(
        -(((y - (x / b) ** a) / 0.2) ** 2) / 2,
        [a, b],
        data={x: doses, y: effects},
        bounds={a: (0.2, 3), b: (1, 4)},
    )
    grid = np.stack(np.meshgrid(np.linspace(0.2, 3, 200), np.linspace(1, 4, 200)), 2).reshape(-1, 2)
    misfit = (effects - (doses / grid[:, 1:]) ** grid[:, :1]) / 0.2
    weights = np.exp(-(misfit**2).sum(axis=1) / 2)
    mean = np.average(grid, 0, weights)
    sd = np.average((grid - mean) ** 2, 0, weights) ** 0.5

    draws = sgmc.sample(model, seed=0).draws.reshape(-1, 2)
    # Four standard errors, at an effective sample size of 1,000.
    assert np.all(np.abs(draws.mean(axis=0) - mean) < 0.13 * sd)
    assert np.allclose(draws.std(axis=0), sd, rtol=0.12)
