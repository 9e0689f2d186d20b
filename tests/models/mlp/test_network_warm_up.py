"""The posteriors that a network's warm-up leads to."""

import numpy as np
import pytest
from network_cases import SHORT, data
from support import assert_mean

import sgmc
from sgmc._models.mlp import warm_up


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
    # Two draws in three are effective, so with 60 the R-hat exceeds 1.1 for 3 seeds in 10.
    trace = sgmc.sample(sgmc.MLP(X[:400], y[:400], (8, 8, 8)), draws=300, chains=1, seed=0)
    assert trace.draws.dtype == np.float32 and trace["w2"].shape == (1, 300, 8, 8)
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
