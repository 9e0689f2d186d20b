"""A network's predictions, from a trace and during a run."""

import numpy as np
import pytest
import scipy.special
from network_cases import SHORT, data, short_run

import sgmc


def test_predictions_follow_from_the_named_weights():
    X, y = data("classification")
    trace = short_run(sgmc.MLP(X, y, 4, prior_scale=[2, 3]))
    inputs = (X - X.mean(axis=0)) / X.std(axis=0) * np.sqrt(59 / 60)
    units = np.maximum(2 / 4**0.5 * (inputs @ trace["w1"] + trace["b1"][:, :, None]), 0)
    p = scipy.special.softmax(3 / 5**0.5 * (units @ trace["w2"] + trace["b2"][:, :, None]), -1)
    mean = p.mean(axis=(0, 1))
    np.testing.assert_allclose(trace.predict(X), mean, atol=1e-5)
    np.testing.assert_allclose(trace.predict(X, per_draw=True), p.reshape(12, 60, 3), atol=1e-5)
    np.testing.assert_allclose(trace.entropy(X), -(mean * np.log(mean)).sum(axis=1), atol=1e-5)
    density = trace.log_predictive_density(X, y)
    np.testing.assert_allclose(density, np.log(mean[np.arange(60), y]), atol=1e-5)
    assert trace.predict(X[0]).shape == (1, 3)


@pytest.mark.parametrize("kind", [sgmc.MLP, sgmc.GLM])
def test_averages_during_the_run_are_those_of_all_the_draws(task, kind):
    X, y = data(task)
    family = "gaussian" if task == "regression" else "softmax"
    model = sgmc.MLP(X, y, 4) if kind is sgmc.MLP else sgmc.GLM(X, y, family)
    sampler = sgmc.SGLD(sgmc.PolynomialDecay(1e-3, 1, 0.5))
    options = SHORT | {"draws": 1100, "thin": 2}
    trace = sgmc.sample(model, sampler, **options)
    averages = sgmc.average_predictions(model, X[:5], sampler, **options)
    each, weights = trace.predict(X[:5], per_draw=True), np.tile(trace.weights / 2, 2)
    np.testing.assert_allclose(averages.mean, trace.predict(X[:5]), atol=1e-6)
    variance = np.tensordot(weights, (each - averages.mean) ** 2, 1)
    np.testing.assert_allclose(averages.sd**2, variance, rtol=1e-4)
    every = 2 if isinstance(model, sgmc.GLM) else 28
    np.testing.assert_array_equal(averages.trace.draws, trace.draws[:, every - 1 :: every])
    assert (averages.entropy is None) == (task == "regression")


def test_bad_requests_are_refused():
    X, y = data()
    model = sgmc.MLP(X, y, 4)
    trace = short_run(model)
    for call, message in [
        (lambda: trace.predict(X[:, :2]), "2 columns, but the model was fitted to 3"),
        (lambda: sgmc.average_predictions(model, X[:, :2]), "2 columns"),
        (lambda: trace.predict([1, np.nan, 1]), "missing"),
        (lambda: trace.predict(X, offset=1), "no offset"),
        (lambda: trace.entropy(X), "needs classes"),
        (lambda: sgmc.sample(model, minibatch=sgmc.Minibatch(9, "weighted")), "has none"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
