"""Posteriors of the caller's own models, and what the tuner makes of them."""

import numpy as np
import pytest
from model_cases import (
    eight_schools,
    linear,
    linear_glm,
    logistic,
    logistic_gradient,
    short_run,
    tied_means,
)
from scipy import special
from support import assert_correct, reference, regression

import sgmc
from sgmc._adapt.optimisation import NEAR
from sgmc._models.custom import mode


@pytest.mark.slow
def test_eight_schools():
    trace = sgmc.sample(eight_schools(), draws=1500, seed=0)
    draws, sd = trace.draws[..., :2].reshape(-1, 2), np.array([3.31, 3.20])
    assert np.abs((draws.mean(axis=0) - [4.41, 3.60]) / sd).max() < 0.1
    assert np.abs(draws.std(axis=0) / sd - 1).max() < 0.07
    assert trace["z"].shape == (4, 1500, 8) and trace["tau"].min() > 0


def test_both_modes_of_the_tied_means_mixture():
    model = tied_means(100)
    a, b = np.meshgrid(np.linspace(-2, 3, 61), np.linspace(-4, 4, 80), indexing="ij")
    x = model._density.data[0][:, None, None]
    density = np.logaddexp(-((x - a) ** 2) / 4, -((x - a - b) ** 2) / 4).sum(axis=0)
    weights = special.softmax(density - a**2 / 20 - b**2 / 2)
    along = weights.sum(axis=0)
    assert along[40] < 0.7 * min(along[:40].max(), along[40:].max()), "there are two modes"
    points = np.c_[a.ravel(), b.ravel()]
    mean = weights.ravel() @ points
    trace = sgmc.sample(model, seed=0)
    assert_correct(trace, mean, np.sqrt(weights.ravel() @ (points - mean) ** 2))
    # Each chain has some 300 effective draws, and so an error of 0.03.
    assert np.abs((trace["x1"] > 0).mean(axis=1) - along[40:].sum()).max() < 0.13


def test_logistic_regression_on_raw_columns_matches_the_reference():
    glm, mean, sd = reference("default")
    model = logistic(data=glm._density.rows[:2], dim=4, prior=sgmc.Normal(0, 10))
    trace = sgmc.sample(model, draws=600, seed=0)
    batch = trace.settings["minibatch"]
    assert (batch.scheme, batch.control_variate) == ("weighted", 2)
    assert_correct(trace, mean, sd)


@pytest.mark.parametrize(
    "minibatch",
    [None, 20, sgmc.Minibatch(20, "subset", 1), sgmc.Minibatch(20, "replacement", 2)],
)
def test_steps_are_those_of_the_same_regression(minibatch, monkeypatch, backend):
    """The two searches stop at different points near the mode, unless told to go on."""
    for model in (linear(), linear_glm()):
        monkeypatch.setattr(type(model._density).laplace, "__defaults__", (1e-12,))
    ours, theirs = (
        short_run(model, minibatch=minibatch, init=[0, 0.5, 0, 1], backend=backend).draws
        for model in (linear(), linear_glm())
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("sampler", [sgmc.SGHMC(0.02, 3.0), sgmc.HMC(0.03, 3)])
def test_the_other_loops(sampler, dtype):
    ours, theirs = (
        short_run(model, sampler, init=[0, 0.5, 0, 1], dtype=dtype).draws
        for model in (linear(), linear_glm())
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_the_mode_of_badly_scaled_data_is_found_from_gradients_alone():
    X, y = regression("gaussian", 500)
    X, y = np.add(X, [0, 3, 0]) * [1, 1e6, 1e-6], 1e3 * y + 5e4
    fit = linear(log_likelihood=None, data=(X, y), prior=None)._density.laplace(map)
    exact = sgmc.laplace(sgmc.GLM(X, y, "gaussian", sgmc.Flat(), sgmc.Flat()))
    assert np.abs((fit.metric.centre - exact.mode) / exact.sd)[:3].max() < NEAR**0.5
    np.testing.assert_allclose(fit.metric.sds[:3], exact.sd[:3], rtol=0.02)


def test_laplace():
    ours, theirs = sgmc.laplace(linear()), sgmc.laplace(linear_glm())
    np.testing.assert_allclose(ours.mode, theirs.mode, atol=1e-5)
    np.testing.assert_allclose(ours.sd, theirs.sd, rtol=0.01)


def test_the_fit_above_the_dense_limit(monkeypatch):
    monkeypatch.setattr(mode, "DENSE_LIMIT", 2)
    monkeypatch.setattr(mode, "MOST_DENSE", 2)
    fit, exact = (
        logistic()._density.laplace(map),
        sgmc.laplace(sgmc.GLM(*regression("logistic"), prior=sgmc.Normal(0, 2))),
    )
    assert fit.expansion.order == 1
    assert np.abs((fit.metric.centre - exact.mode) / exact.sd).max() < NEAR**0.5
    np.testing.assert_allclose(fit.metric.sds, exact.sd, rtol=0.2)


@pytest.mark.parametrize("rows", [100, 5000])
def test_kinks_get_no_second_order_control_variate(rows):
    y = np.random.default_rng(0).laplace(size=rows)
    model = sgmc.Model(lambda m, y: np.sign(y - m), data=y, dim=1, prior=sgmc.Normal(0, 3))
    assert 0.5 < model._density.laplace(map).metric.sds[0] * rows**0.5 < 2
    with pytest.raises(ValueError, match="kinks"):
        short_run(model, minibatch=sgmc.Minibatch(10, control_variate=2))


def test_a_rare_row_is_drawn_more_often():
    X, y = regression("logistic", 2000)
    X[:, 2], y[:4] = np.arange(2000) < 4, [0, 1, 1, 1]
    trace = short_run(logistic(data=(X, y)), minibatch=sgmc.Minibatch(4000, "weighted", 2), draws=1)
    rows, _ = trace._result.plan.batches.draw(0, 1, 0)
    assert (rows < 4).mean() > 0.3


@pytest.mark.parametrize("with_density", [True, False])
def test_a_mode_that_no_chain_can_reach_is_reported(with_density):
    density = tied_means(20_000, with_density)._density
    assert "more than one mode" in density.laplace_for_tuning(map, None, None).warnings[0]
    chosen = density.laplace_for_tuning(map, None, np.array([[1.0, -1]]))
    assert chosen.metric.centre[1] < 0 and not chosen.warnings


def test_modes_that_chains_can_share_are_not_summarised_by_one():
    density = tied_means(1000)._density
    assert density.laplace_for_tuning(map, 10, None) is None
    # A control variate still needs a centre.
    assert density.laplace_for_tuning(map, sgmc.Minibatch(10, control_variate=1), None)


@pytest.mark.parametrize("fault", ["separated", "duplicated", "no events"])
def test_a_flat_prior_that_leaves_no_posterior(fault):
    X, y = regression("logistic")
    if fault == "separated":
        y = X[:, 2] > 0
    else:
        X[:, 2] = X[:, 1] if fault == "duplicated" else ~y & (np.arange(200) < 10)
    with pytest.raises(ValueError, match=r"no proper posterior.*x2"):
        sgmc.sample(sgmc.Model(logistic_gradient, data=(X, y), dim=3))
