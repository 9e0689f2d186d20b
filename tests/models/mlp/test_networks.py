"""Networks: their gradients, their posteriors, their checks and their predictions."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from support import assert_mean

import sgmc
from sgmc._models.mlp import warm_up

SHORT = {"draws": 6, "warmup": 0, "chains": 2, "seed": 0, "check": False}


def data(task="regression", rows=60, columns=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=rows)
    return X, y if task == "regression" else np.digitize(y, [-0.4, 0.4])


def short_run(model, **options):
    return sgmc.sample(model, sgmc.SGHMC(0.003, 5.0), **SHORT | options)


@pytest.fixture(params=["regression", "classification"])
def task(request):
    return request.param


@given(
    hidden=st.lists(st.integers(1, 9), max_size=3),
    task=st.sampled_from(["regression", "classification"]),
    activation=st.sampled_from(["relu", "tanh"]),
    prior_scale=st.sampled_from([None, 1.5]),
    shape=st.sampled_from([(9, 1), (60, 19), (530, 3)]),
    minibatch=st.sampled_from([None, 7]),
)
def test_gradients_of_any_network(hidden, task, activation, prior_scale, shape, minibatch):
    model = sgmc.MLP(*data(task, *shape), hidden, activation=activation, prior_scale=prior_scale)
    x, nudge = np.random.default_rng(1).uniform(0.2, 1, (2, model.dim))
    x[: model._density.layers.n_weights : 2] *= -1
    slope = (model.log_density(x + 1e-7 * nudge) - model.log_density(x - 1e-7 * nudge)) / 2e-7
    assert slope == pytest.approx(model.gradient(x) @ nudge, rel=1e-4, abs=1e-4)
    options = {"minibatch": minibatch, "dtype": "float64", "draws": 3}
    compiled, plain = (short_run(model, backend=b, **options).draws for b in ("cpu", "numpy"))
    np.testing.assert_allclose(compiled, plain, atol=1e-8)


def test_a_large_gradient_is_shared_out_without_changing_its_bits(task):
    model = sgmc.MLP(*data(task, 1101, 80), 250)
    options = SHORT | {"chains": 1, "draws": 2, "dtype": "float64"}
    one, two = (sgmc.sample(model, sgmc.HMC(1e-3, 1), threads=n, **options).draws for n in (1, 2))
    np.testing.assert_array_equal(one, two)
    plain = sgmc.sample(model, sgmc.HMC(1e-3, 1), backend="numpy", **options).draws
    np.testing.assert_allclose(one, plain, atol=1e-9)


def test_each_build_takes_the_same_metropolis_decisions(isa, dtype, task):
    X, y = data(task, columns=20)
    model = sgmc.MLP(X.astype(dtype), y, 5, activation="tanh")
    options, step = SHORT | {"dtype": dtype, "draws": 12}, 0.1 if task == "regression" else 0.25
    ours, plain = (
        sgmc.sample(model, sgmc.HMC(step, 2), backend=b, **options) for b in ("cpu", "numpy")
    )
    assert 0 < ours.stats["acceptance"].mean() < 1
    np.testing.assert_allclose(ours.draws, plain.draws, atol=5e-3)


@pytest.mark.parametrize(("task", "rows"), [("regression", 20), ("classification", 300)])
def test_untuned_predictions_match_exact_hmc(task, rows, monkeypatch):
    monkeypatch.setattr(warm_up, "WARMUP_STEPS", (2000, 2000))
    model = sgmc.MLP(*data(task, rows, 1), 2, activation="tanh", prior_scale=1.5)
    ours = sgmc.sample(model, draws=800, chains=4, seed=0)
    assert bool(ours.settings["minibatch"]) == (rows == 300)
    start = np.resize(ours.draws[:, -1], (16, model.dim))
    exact = sgmc.sample(
        model, sgmc.HMC(0.03, 20), draws=60, warmup=10, chains=16, init=start, seed=1, check=False
    )
    grid = np.array([-4, -1, 0.5, 3])
    ours, exact = (t.predict(grid, per_draw=True, kind="linear") for t in (ours, exact))
    mean, sd = exact.mean(axis=0), exact.std(axis=0)
    ours, exact = (((p - mean) / sd).reshape(16, -1, mean.size) for p in (ours, exact))
    for power in 1, 2:
        assert_mean((ours**power).mean(1, keepdims=True) - (exact**power).mean(1)[:, None], 0)


def test_a_deep_network_on_raw_scales():
    X, y = data(rows=700)
    X, y = X * [1e-6, 1, 1e6] + [0, 1e9, 0], 1e7 + 1e4 * y
    trace = sgmc.sample(sgmc.MLP(X[:400], y[:400], (8, 8, 8)), draws=60, chains=1, seed=0)
    assert trace.draws.dtype == np.float32 and trace["w2"].shape == (1, 60, 8, 8)
    assert trace["sigma"].mean() == pytest.approx(3e3, rel=0.15)
    _, lower, upper = trace.predict(X[400:], kind="response", interval=0.9, seed=0)
    # Four binomial sds.
    assert np.mean((lower < y[400:]) & (y[400:] < upper)) == pytest.approx(0.9, abs=0.07)
    summary = trace.summary()
    assert summary.names == ("log_likelihood", "rms_error", "sigma")
    assert "Temperature of each layer" in repr(summary) and not summary._warnings


@pytest.mark.parametrize(
    "sampler",
    [sgmc.SGLD(), sgmc.SGHMC(friction=7.0), sgmc.SGHMC(n_steps=9, temperature=0.5)],
)
def test_what_is_set_is_obeyed(sampler, monkeypatch):
    monkeypatch.setattr(warm_up, "WARMUP_STEPS", (600, 600))
    model, options = sgmc.MLP(*data(), 4), SHORT | {"minibatch": 20}
    one, two = (sgmc.sample(model, sampler, threads=n, **options) for n in (1, 2))
    np.testing.assert_array_equal(one.draws, two.draws)
    assert one.settings["minibatch"].size == 20 and "step_size" in one.settings["chosen"]
    assert all(one.settings[name] == v for name, v in vars(sampler).items() if v is not None)


@pytest.mark.parametrize(
    ("sampler", "options", "message"),
    [
        (sgmc.SGHMC(0.003, 0.6), {"minibatch": 2, "warmup": 1000, "thin": 20}, "too hot"),
        (sgmc.SGHMC(0.01, 2.0, noise_variance=380), {"warmup": 1000, "thin": 20}, "too cold"),
        (sgmc.SGHMC(1e-4, 1.0), {"warmup": 0}, "have not|worse than a constant"),
        (sgmc.SGHMC(0.003, 30.0), {"warmup": 0, "thin": 40}, "have not converged"),
        (sgmc.SGHMC(0.01, 1.0), {"draws": 2}, "too few"),
    ],
)
def test_bad_runs_are_reported(sampler, options, message):
    model = sgmc.MLP(*data(rows=200), 8, activation="tanh", prior_scale=1)
    with pytest.warns(sgmc.SamplingWarning) as caught:
        sgmc.sample(model, sampler, **{"draws": 60, "chains": 2, "seed": 0} | options)
    assert pd.Series([str(w.message) for w in caught]).str.contains(message).any()


def test_too_large_a_step_diverges():
    with pytest.raises(sgmc.DivergenceError):
        sgmc.sample(sgmc.MLP(*data()), sgmc.SGLD(10.0), seed=0)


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


def test_a_stored_run_resumes(tmp_path):
    X, y = data()
    model = sgmc.MLP(X, y, 4)
    short_run(model, store=tmp_path / "run", draws=3)
    resumed, whole = sgmc.resume(tmp_path / "run", model, draws=3), short_run(model)
    np.testing.assert_array_equal(resumed.predict(X), whole.predict(X))


def test_data_in_any_form_gives_the_same_draws():
    X, y = data("classification")
    X[X < 0] = 0
    clean = short_run(sgmc.MLP(X, y, 4))
    frame, names = pd.DataFrame(X, columns=list("abc")), np.array(["ant", "bee", "cat"])
    ordered = pd.Series(pd.Categorical.from_codes(y, ["low", "mid", "high"]))
    for inputs, labels in [
        (X * [1e-6, 255, 1e6] + [0, 1e4, 0], y * 5 - 1),
        (np.asfortranarray(X, np.float32), y.astype(float)[:, None]),
        (scipy.sparse.csr_array(X), list(names[y])),
        (frame, ordered),
    ]:
        model = sgmc.MLP(inputs, labels, 4)
        trace = short_run(model)
        np.testing.assert_allclose(trace.draws, clean.draws, atol=1e-5)
        np.testing.assert_allclose(trace.predict(inputs), clean.predict(X), atol=1e-5)
    assert model.classes == ["low", "mid", "high"]
    np.testing.assert_array_equal(trace.predict(frame[list("cab")]), trace.predict(frame))


def test_the_task_follows_from_the_response():
    X, y = data()
    assert sgmc.MLP(X, y > 0).classes == [False, True]
    assert sgmc.MLP(X, np.round(100 * y)).task == "regression"
    assert sgmc.MLP(X, np.round(y), task="regression").classes is None
    with pytest.raises(ValueError, match="classes or amounts"):
        sgmc.MLP(X, np.arange(60) % 26)


def test_a_constant_column_is_ignored():
    X, y = data()
    trace = short_run(sgmc.MLP(np.c_[X, np.full(60, 7)], y, 4))
    np.testing.assert_array_equal(trace.predict([1, 1, 1, 7]), trace.predict([1, 1, 1, 700]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": ["a"] * 60}, "only one class"),
        ({"y": np.full(60, 0.5)}, "only one class or value"),
        ({"y": np.r_[np.nan, np.ones(59)]}, "y has 1 missing"),
        ({"y": np.eye(3)[np.arange(60) % 3]}, "one column"),
        ({"y": np.arange(59)}, "60 rows"),
        ({"y": ["a", "b"] * 30, "task": "regression"}, "must hold numbers"),
        ({"task": "classification"}, "does not look like classes"),
        ({"X": np.c_[np.ones(60), np.full(60, np.inf)]}, "Column 1 of X has 60 missing"),
        ({"X": np.ones((60, 2, 2))}, "rows and columns"),
        ({"hidden": (4, 0)}, "hidden"),
        ({"hidden": (10**6, 10**6)}, "GB"),
        ({"activation": "gelu"}, "activation"),
        ({"prior_scale": [1, 1, 1]}, "2 layers"),
        ({"prior_scale": 0}, "prior_scale"),
    ],
)
def test_bad_models_are_refused(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sgmc.MLP(**dict(zip("Xy", data(), strict=True)) | change)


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


def test_chains_that_disagree_on_sigma_are_reported():
    model = sgmc.MLP(*data(rows=200), 4, activation="tanh", prior_scale=1)
    init = np.tile(short_run(model, draws=1, warmup=3000, chains=1).draws[0], (2, 1))
    init[1, -1] *= 1.1
    with pytest.warns(sgmc.SamplingWarning):
        trace = sgmc.sample(model, sgmc.SGLD(1e-7), draws=50, warmup=0, chains=2, init=init, seed=0)
    summary = trace.summary()
    for name, ratio in zip(summary.names, summary["r_hat"], strict=True):
        assert (f"{ratio:.2f} for {name}" in " ".join(trace.warnings)) == (ratio > 1.1)
    assert summary["r_hat"][-1] > 1.5
