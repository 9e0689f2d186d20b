"""Opening a stored run, with its target or without, and with its draws left on disk."""

import os
import pickle
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pytest
from stored_runs import logistic

import sgmc


def test_without_its_target(run):
    trace, full = sgmc.load(run), sgmc.load(run, logistic())
    assert isinstance(trace.draws, np.memmap) and not trace.draws.flags.writeable
    assert str(trace.summary()) == str(full.summary())
    assert "logistic regression on 500 rows" in str(trace.summary())
    assert trace.to_arviz().posterior["x1"].shape == (4, 100)
    trace.plot_schedule()
    plt.close("all")
    new = np.ones((2, 3))
    for use in ("check_bias", "sampling_threshold", "stein_discrepancy"):
        getattr(full, use)()
        with pytest.raises(ValueError, match=rf"{use} needs the target.*load\(path, target\)"):
            getattr(trace, use)()
    with pytest.raises(ValueError, match="needs the target"):
        trace.predict(new)
    assert full.predict(new).shape == (2,)


def test_opening_without_reading_the_draws(run):
    np.load(run / "draws.npy", "r+")[5] = 0
    assert not sgmc.load(run, verify=False).draws[:, 5].any()
    os.truncate(run / "draws.npy", 1000)
    with pytest.raises(ValueError, match="truncated"):
        sgmc.load(run, verify=False)


def test_memory_stays_flat(tmp_path):
    model, peaks = sgmc.Gaussian(np.zeros(100), 1.0), []
    for draws in (1000, 10_000):
        tracemalloc.start()
        sgmc.sample(model, sgmc.SGLD(0.1), draws=draws, check=False, store=tmp_path / str(draws))
        sgmc.load(tmp_path / str(draws)).sd()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < min(1.3 * peaks[0], 10_000 * 4 * 100 * 8 / 4)


def test_predicting_does_not_load_stored_draws(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 110))
    model = sgmc.GLM(X, X[:, 0] + rng.logistic(size=200) > 0)
    options = {"draws": 5000, "warmup": 0, "chains": 2, "seed": 0, "check": False}
    trace = sgmc.sample(model, sgmc.SGLD(1e-4), minibatch=2, store=tmp_path, **options)
    tracemalloc.start()
    try:
        linear, peak = trace.predict(X[:2], kind="linear"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.allclose(linear, X[:2] @ trace.mean())
    assert peak < trace.draws.nbytes / 2


def test_a_models_own_warnings_are_kept_and_not_issued_again(tmp_path):
    table = {"g": ["F", "f", "M"] * 4, "y": [0, 1] * 6}
    with pytest.warns(sgmc.SamplingWarning, match="Column 'g' has the levels") as issued:
        target = sgmc.GLM.from_formula("y ~ g", table)
    trace = sgmc.sample(target, sgmc.SGLD(1e-3), draws=5, store=tmp_path, seed=0, check=False)
    longer = sgmc.resume(tmp_path, target, draws=5)
    for kept in (trace, longer, sgmc.load(tmp_path), pickle.loads(pickle.dumps(trace))):
        assert kept.warnings == [str(issued[0].message)]
