"""What a trace hands to ArviZ."""

import arviz
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from small_fits import TABLE, short
from support import regression

import sgmc


def test_to_arviz_keeps_every_draw():
    X, y = regression("gaussian")
    model = sgmc.GLM({"chain": X[:, 0], "I(a / 2)": X[:, 1], "sigma": X[:, 2]}, y, "gaussian")
    trace = sgmc.sample(model, seed=0)
    data = trace.to_arviz()
    assert list(data.posterior.data_vars) == ["chain_", "I(a \u2215 2)", "sigma", "sigma_"]
    assert np.array_equal(data.posterior["sigma_"], trace["sigma_"])
    assert float(arviz.ess(data)["sigma"]) == pytest.approx(trace.summary()["ess_bulk"][2])


def test_loo_against_the_exact_answer():
    X, y = regression("gaussian")
    X, y = X[:60], y[:60]
    trace = sgmc.sample(sgmc.GLM(X, y, "gaussian", sgmc.Flat(), sgmc.Flat()), seed=0)
    loo = arviz.loo(trace.to_arviz(log_likelihood=True), pointwise=True)
    leverage = np.diag(hat := X @ np.linalg.pinv(X))
    residual, df = y - hat @ y, len(y) - 2 - X.shape[1]
    variance = (residual @ residual - residual**2 / (1 - leverage)) / df / (1 - leverage)
    exact = stats.t.logpdf(residual / (1 - leverage), df, scale=variance**0.5)
    # The worst row's importance weights have an sd of about 1, over some 2,000 effective draws.
    each = loo["loo_i"] if isinstance(loo, pd.Series) else loo.elpd_i
    np.testing.assert_allclose(each, exact, atol=4 / 2000**0.5)


def test_the_log_likelihood_of_weighted_rows_and_of_a_model():
    y, w = TABLE.hits.to_numpy(), 1 + TABLE.n.to_numpy()
    trace = short(sgmc.GLM(np.ones(30), y, "poisson", offset=TABLE.x, weights=w))
    exact = w * stats.poisson.logpmf(y, np.exp(trace.draws + TABLE.x.to_numpy()))
    np.testing.assert_allclose(trace.to_arviz(log_likelihood=True).log_likelihood["y"], exact)

    own = sgmc.Model(lambda t, y: (y - t)[:, None], lambda t, y: -((y - t) ** 2) / 2, data=y, dim=1)
    trace = sgmc.sample(own, sgmc.MALA(0.02), draws=10, seed=0, check=False)
    exact = -((y - trace.draws) ** 2) / 2
    np.testing.assert_allclose(trace.to_arviz(log_likelihood=True).log_likelihood["y"], exact)
    with pytest.raises(ValueError, match="cannot simulate"):
        trace.to_arviz(posterior_predictive=True)
