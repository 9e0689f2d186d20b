"""What is reported of a network's bad runs."""

import numpy as np
import pandas as pd
import pytest
from network_cases import data, short_run

import sgmc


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
