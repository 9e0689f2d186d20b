"""Regressions whose posteriors have a wall on one side and a flat tail on the other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse, special
from support import FAMILIES, assert_correct, grid_moments, regression

import sgmc
from sgmc._adapt.optimisation import EXACT
from sgmc._adapt.walls import FALL


def with_a_rare_level(family, rows, size, events=0, prior=None, reference=False):
    """An intercept and a dummy, and their exact means and sds."""
    level = np.arange(rows) < size
    y = np.where(level, np.arange(rows) < events, np.arange(rows) % 3 == 0)
    X, prior = np.c_[np.ones(rows), level ^ reference], prior or sgmc.Normal(0, 20)
    cells, counts = np.unique(np.c_[X, y], axis=0, return_counts=True)
    grouped = sgmc.GLM(cells[:, :2], cells[:, 2], family, prior, weights=counts)
    # The grid is over the two levels' predictors, which the data hold separately.
    coefficients = np.array([[0, 1], [1, -1]] if reference else [[1, -1], [0, 1]])
    centre = sgmc.laplace(sgmc.GLM(X[~level, :1], y[~level], family)).mode[0]
    axes = centre + np.linspace(-12, 12, 41) / rows**0.5, np.linspace(-120, 120, 2001)
    mean, sd = grid_moments(lambda eta: grouped.log_density(eta @ coefficients), *axes)
    return sgmc.GLM(X, y, family, prior), mean @ coefficients, np.sqrt(sd**2 @ coefficients**2)


def walls_of(model):
    metric = model._density.laplace(map, EXACT).metric
    return model._density.walls(metric, 1.0, map), metric


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 8))]
)
def test_a_level_with_no_events_in_large_data(seed):
    model, mean, sd = with_a_rare_level("logistic", 60_000, 300)
    trace = sgmc.sample(model, seed=seed)
    assert_correct(trace, mean, sd)
    assert trace.settings["minibatch"].size < 500


@pytest.mark.parametrize("sampler", [None, sgmc.SGHMC()])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("poisson", {"prior": sgmc.Normal(0, 7)}),
        ("poisson", {"events": 1}),
        ("probit", {"events": 30, "prior": sgmc.Normal(0, 5)}),
        ("logistic", {"reference": True, "prior": sgmc.Normal(0, 7)}),
        ("logistic", {"prior": sgmc.Laplace(0, 3)}),
    ],
)
def test_other_walls(family, options, sampler):
    model, mean, sd = with_a_rare_level(family, 200, 30, **options)
    assert_correct(sgmc.sample(model, sampler, seed=0), mean, sd)


@pytest.mark.parametrize("seed", range(4))
def test_no_trajectory_blows_up_at_a_steep_wall(seed):
    model, mean, sd = with_a_rare_level("poisson", 60, 30)
    trace = sgmc.sample(model, seed=seed)
    assert trace.stats["blown_up"].mean() < 5e-4
    assert_correct(trace, mean, sd)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_well_determined_regression_has_no_walls(family):
    assert not walls_of(sgmc.GLM(*regression(family, 300, 5), family))[0].found


@pytest.mark.parametrize("family", ["negative_binomial", "softmax", "student_t"])
def test_the_loose_coefficient_is_found_in_other_families(family):
    X, y = regression(family, 2000)
    level = np.arange(2000) >= (1999 if family == "student_t" else 1900)
    y[level & (y > (family == "softmax"))] = 0
    model = sgmc.GLM(sparse.csr_array(np.c_[X, level]), y, family, sgmc.Normal(0, 7))
    names = [model.names[j] for j in walls_of(model)[0].coefficients]
    assert names == ["2:x3" if family == "softmax" else "x3"]


def as_a_model(glm, prior):
    def log_likelihood(beta, X, y):
        return -np.logaddexp(0, (1 - 2 * y) * (X @ beta))

    def gradient(beta, X, y):
        return X * (y - special.expit(X @ beta))[:, None]

    return sgmc.Model(gradient, log_likelihood, data=glm._density.rows[:2], dim=2, prior=prior)


@pytest.mark.parametrize("events", [0, 30])
def test_a_model_has_the_walls_of_its_regression(events):
    prior = sgmc.Normal(0, 20)
    glm = with_a_rare_level("logistic", 2000, 100, events, prior)[0]
    walls, metric = walls_of(glm)
    own = as_a_model(glm, prior)._density.walls(metric, 1.0, map)
    assert own.found == (events == 0)
    assert own.stiffness(metric) == pytest.approx(walls.stiffness(metric), rel=0.05)


@pytest.mark.slow
def test_a_model_with_a_level_with_no_events():
    prior = sgmc.Normal(0, 10)
    glm, mean, sd = with_a_rare_level("logistic", 20_000, 300, prior=prior)
    assert_correct(sgmc.sample(as_a_model(glm, prior), seed=0), mean, sd)


@settings(derandomize=True, max_examples=20)
@given(size=st.integers(1, 5000), sd=st.floats(4, 200), unit=st.floats(1e-3, 1e3))
def test_the_stiffness_is_that_of_the_exact_density(size, sd, unit):
    model = sgmc.GLM(np.full((size, 1), unit), np.zeros(size), "poisson", sgmc.Normal(0, sd / unit))
    walls, metric = walls_of(model)
    floor = model.log_density(metric.centre) - FALL
    at = optimize.brentq(lambda b: model.log_density([b]) - floor, metric.centre[0], 9 / unit)
    exact = (model.gradient([at])[0] * metric.sds[0]) ** 2 / (2 * FALL)
    # About 200 rows are sampled, but a wall's steepness barely depends on their total weight.
    assert walls.stiffness(metric) == pytest.approx(exact, rel=0.1)
