"""Densities against SciPy, gradients against finite differences, and kernels against both."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_gradients import assert_kernel_matches_differences, compiled_gradient, differences
from scipy import sparse, special, stats
from support import FAMILIES, regression

import sgmc

COV = np.array([[2, 0.5, 0.1], [0.5, 1, -0.3], [0.1, -0.3, 0.5]])
PRIORS = [
    (sgmc.Flat(), lambda b: 0),
    (sgmc.Normal([0, 1, 2], [1, 2, 3]), lambda b: stats.norm([0, 1, 2], [1, 2, 3]).logpdf(b).sum()),
    (sgmc.Normal(0.5, cov=COV), stats.multivariate_normal([0.5] * 3, COV).logpdf),
    (sgmc.StudentT(3, 1, 2), lambda b: stats.t(3, 1, 2).logpdf(b).sum()),
    (sgmc.Cauchy(-1, 2), lambda b: stats.cauchy(-1, 2).logpdf(b).sum()),
    (sgmc.Laplace(0.1, 0.5), lambda b: stats.laplace(0.1, 0.5).logpdf(b).sum()),
]
LAWS = {
    "logistic": lambda y, eta, _: stats.bernoulli.logpmf(y, special.expit(eta)),
    "probit": lambda y, eta, _: stats.bernoulli.logpmf(y, stats.norm.cdf(eta)),
    "poisson": lambda y, eta, _: stats.poisson.logpmf(y, np.exp(eta)),
    "gaussian": lambda y, eta, s: stats.norm.logpdf(y, eta, s),
    "student_t": lambda y, eta, s: stats.t.logpdf(y, 4, eta, s),
    "negative_binomial": lambda y, eta, a: stats.nbinom.logpmf(y, 1 / a, 1 / (1 + a * np.exp(eta))),
}


@pytest.mark.parametrize("family", LAWS)
@pytest.mark.parametrize(("prior", "log_prior"), PRIORS)
def test_log_density_matches_scipy(family, prior, log_prior):
    X, y = regression(family)
    offset, weights = np.linspace(-1, 1, 200), np.linspace(0, 2, 200)
    scaled = family in ("gaussian", "student_t", "negative_binomial")
    model = sgmc.GLM(X, y, family, prior, sgmc.Cauchy(0, 2) if scaled else None, offset, weights)

    def expected(x):
        value = weights @ LAWS[family](1 * y, X @ x[:3] + offset, x[-1]) + log_prior(x[:3])
        return value + scaled * stats.cauchy(0, 2).logpdf(x[-1])

    a, b = np.random.default_rng(0).uniform(0.2, 0.9, (2, model.dim))
    assert model.log_density(a) - model.log_density(b) == pytest.approx(expected(a) - expected(b))
    np.testing.assert_allclose(model.gradient(a), differences(model.log_density, a), atol=1e-5)


def test_softmax_matches_its_definition():
    X, y = regression("softmax")
    model, beta = sgmc.GLM(X, y, "softmax", sgmc.Flat()), np.linspace(-1, 1, 6)
    log_p = special.log_softmax(np.c_[np.zeros(200), X @ beta.reshape(2, 3).T], axis=1)
    assert model.log_density(beta) == pytest.approx(log_p[np.arange(200), y].sum())
    assert model.names[:4] == ("1:x0", "1:x1", "1:x2", "2:x0")


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("family", FAMILIES)
@given(
    rows=st.integers(3, 150),
    columns=st.integers(1, 45),
    is_sparse=st.booleans(),
    prior=st.integers(0, 3),
)
def test_regression_kernel_at_awkward_sizes(family, dtype, rows, columns, is_sparse, prior):
    rng = np.random.default_rng(rows)
    X, y = regression(family, rows, columns)
    X = sparse.csc_matrix(X * (rng.random(X.shape) < 0.5)) if is_sparse else X
    priors = [None, sgmc.Laplace(), sgmc.StudentT(3), sgmc.Normal(cov=np.eye(columns) + 1)]
    offset = None if family == "softmax" else rng.normal(0, 0.3, rows)
    model = sgmc.GLM(X, y, family, priors[prior], offset=offset, weights=rng.random(rows))
    assert_kernel_matches_differences(model, rng.normal(0, columns**-0.5, model.dim), dtype)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("eta", [-800.0, -40.0, 40.0, 800.0])
def test_extreme_linear_predictors_stay_finite(family, eta, dtype):
    model = sgmc.GLM(*regression(family, 20, 1), family)
    x = np.array([eta, 0.0])[: model.dim]
    assert np.isfinite(model._density.log_density(x[None])[0])
    found = compiled_gradient(model, x, dtype)
    np.testing.assert_allclose(found, model._density.gradient(x[None])[0], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("log_dispersion", [-30.0, -15.0, -8.0, 5.0])
def test_negative_binomial_keeps_its_digits_near_poisson(log_dispersion):
    model = sgmc.GLM(*regression("poisson"), "negative_binomial")
    x = np.array([0.1, 0.2, 0.3, log_dispersion])
    expected = differences(model._density.log_density, x, 1e-3)
    np.testing.assert_allclose(compiled_gradient(model, x, "float64"), expected, atol=1e-3)
    np.testing.assert_allclose(model._density.gradient(x[None])[0], expected, atol=1e-3)


@pytest.mark.usefixtures("isa")
def test_a_million_float32_rows_are_summed_in_float64():
    X, y = regression("logistic", 1_000_000, 2)
    model, x = sgmc.GLM(X.astype(np.float32), y), np.array([3.0, 1.0])
    np.testing.assert_allclose(compiled_gradient(model, x, "float32"), model.gradient(x), rtol=1e-6)
    fit = sgmc.laplace(model)
    sampler = sgmc.HMC(0.1, 2, mass=np.linalg.inv(fit.cov))
    trace = sgmc.sample(
        model, sampler, draws=30, warmup=0, chains=1, init=fit.mode, seed=0, check=False
    )
    # The energy is near 6e5, which float32 could hold only to 0.06.
    assert trace.draws.dtype == np.float32
    assert trace.stats["acceptance"][0] == 1
