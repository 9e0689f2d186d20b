"""Predictions averaged as a regression's run goes."""

import time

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


def test_a_seed_gives_the_same_bits_however_fast_the_chunks_go():
    X, y = regression("poisson")
    model, found = sgmc.GLM(X, y, "poisson"), []
    for pause in (0, 3e-4):

        def step_size(t, pause=pause):
            time.sleep(pause)
            return 1e-4 * (10 + t) ** -0.3

        options = {"draws": 700, "warmup": 0, "seed": 0, "check": False}
        found.append(sgmc.average_predictions(model, X[:20], sgmc.SGLD(step_size), **options))
    np.testing.assert_array_equal(found[0][:2], found[1][:2])
    trace = sgmc.sample(model, sgmc.SGLD(step_size), **options)
    np.testing.assert_allclose(found[0].mean, trace.predict(X[:20]))
