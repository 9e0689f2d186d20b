"""Predictions averaged as a regression's run goes."""

import numpy as np
from support import regression

import sgmc


def test_running_averages_take_an_offset():
    X, y = regression("poisson")
    model, options = sgmc.GLM(X, y, "poisson", offset=X[:, 1]), {"draws": 200, "seed": 0}
    averages = sgmc.average_predictions(model, X[:3], offset=[0, 1, 2], check=False, **options)
    trace = sgmc.sample(model, check=False, **options)
    np.testing.assert_allclose(averages.mean, trace.predict(X[:3], offset=[0, 1, 2]))


def test_averages_of_a_regression_keep_enough_draws_to_check():
    X = np.random.default_rng(0).normal(size=(40, 2))
    averages = sgmc.average_predictions(sgmc.GLM(X, np.arange(40) % 2), X[:2], seed=0)
    assert averages.trace.draws.shape == (4, 1000, 2)
    assert not averages.trace.warnings
