"""Chains that mix slowly take as many iterations to a draw as a default run needs."""

import numpy as np
import pytest
from scipy import special
from support import regression

import sgmc
from sgmc._samplers import automatic


def assert_last_is(trace, mean, sd):
    """Within 4.5 Monte Carlo errors. Any warning has already failed the test."""
    summary = trace.summary(names=trace.names[-1])
    assert abs(summary["mean"] - mean) < 4.5 * summary["mcse"]
    assert abs(summary["sd"] - sd) < 4.5 * summary["mcse_sd"]


def crawl(monkeypatch, step):
    """On a standard normal, lone steps of h have a correlation time of 4 / h^2."""

    def choose(pilot, state):
        sampler = sgmc.HMC(step, 1)
        return sampler.tuned(pilot, state, sampler.dynamics())._replace(time=50.0)

    monkeypatch.setattr(automatic, "_hamiltonian", choose)
    return sgmc.sample(sgmc.Gaussian([0, 0], 1), seed=0)


def test_a_correlation_time_of_a_hundred_is_outrun(monkeypatch):
    trace = crawl(monkeypatch, 0.2)
    assert_last_is(trace, 0, 1)
    assert trace.settings["steps_per_draw"] > 10


def test_one_that_no_stride_would_outrun_is_soon_reported(monkeypatch):
    with pytest.warns(sgmc.SamplingWarning, match="not converged"):
        assert crawl(monkeypatch, 0.002).settings["steps_per_draw"] == 1


def test_the_sds_of_a_few_rows_are_as_good_as_those_of_independent_draws():
    """Under flat priors, the coefficients are Student-t on 7 degrees of freedom."""
    X, y = regression("gaussian", rows=11)
    sds = np.sqrt(np.linalg.lstsq(X, y)[1] / 5 * np.diag(np.linalg.inv(X.T @ X)))
    model = sgmc.GLM(X, y, "gaussian", sgmc.Flat(), sgmc.Flat())
    errors = [sgmc.sample(model, seed=seed, check=False).sd()[:3] / sds - 1 for seed in range(16)]
    # Their kurtosis is 5. The root mean square of 16 runs has an error of about a ninth of itself.
    assert np.sqrt(np.mean(np.square(errors))) < 1.5 * np.sqrt((5 - 1) / 4000) / 2


def test_more_rows_need_no_more_iterations():
    model = sgmc.GLM(*regression("logistic", rows=100))
    assert sgmc.sample(model, seed=0).settings["steps_per_draw"] == 1


@pytest.mark.slow
def test_a_regression_with_more_columns_than_rows():
    """Sigma may be near 0, in a funnel that is askew to the coefficients."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 24))
    y = X[:, 1] + rng.normal(size=12)
    sigma, (values, vectors) = np.linspace(0, 12, 6000), np.linalg.eigh(X @ X.T)
    variances = values + sigma[:, None] ** 2
    misfit = (np.log(variances) + (y @ vectors) ** 2 / variances).sum(axis=1)
    chances = special.softmax(-misfit / 2 - sigma**2 / 8)
    mean = chances @ sigma
    model = sgmc.GLM(X, y, "gaussian", sgmc.Normal(0, 1), sgmc.Normal(0, 2))
    assert_last_is(sgmc.sample(model, seed=2), mean, np.sqrt(chances @ (sigma - mean) ** 2))
