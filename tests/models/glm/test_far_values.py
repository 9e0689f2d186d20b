"""The default prior stays weak for a column whose sd comes from a few far values."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import sgmc


def skewed(n_rows, kind):
    rng = np.random.default_rng(1)
    x = np.exp(2.5 * rng.normal(size=n_rows)) if kind == "skewed" else rng.normal(size=n_rows)
    if kind == "one far row":
        x[7] = 999_999
    table = pd.DataFrame(
        {"x": x, "z": rng.normal(size=n_rows), "g": rng.choice(["a", "b"], n_rows)}
    )
    return table.assign(
        event=rng.random(n_rows) < special.expit(x - 1),
        count=rng.poisson(np.exp(2 - x / 2)),
        repeats=rng.integers(0, 3, n_rows),
    )


def assert_agrees_with_maximum_likelihood(build):
    flat, weak = (sgmc.laplace(build(prior)) for prior in (sgmc.Flat(), None))
    assert np.abs((weak.mode - flat.mode) / flat.sd).max() < 0.25
    np.testing.assert_allclose(weak.sd, flat.sd, rtol=0.1)


@pytest.mark.parametrize("n_rows", [300, 3000])
@pytest.mark.parametrize("kind", ["skewed", "one far row"])
@pytest.mark.parametrize(
    ("formula", "family", "weights"),
    [
        ("event ~ x + z + g", "logistic", None),
        ("event ~ 0 + g + x", "logistic", "repeats"),
        ("count ~ x", "poisson", None),
    ],
)
def test_formulas_agree_with_maximum_likelihood(n_rows, kind, formula, family, weights):
    table = skewed(n_rows, kind)
    assert_agrees_with_maximum_likelihood(
        lambda prior: sgmc.GLM.from_formula(formula, table, family, prior, weights=weights)
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("others", [1, 110])
def test_arrays_agree_with_maximum_likelihood(form, others):
    table = skewed(3000, "skewed")
    noise = np.random.default_rng(2).normal(size=(len(table), others))
    X = form(np.column_stack([np.ones(len(table)), table.x, noise]))
    assert_agrees_with_maximum_likelihood(lambda prior: sgmc.GLM(X, table.event, prior=prior))


def test_shifting_and_rescaling_change_nothing():
    table = skewed(300, "skewed")
    fits = [
        sgmc.laplace(sgmc.GLM.from_formula("event ~ x * g", table.assign(x=x)))
        for x in (table.x, 50 - table.x / 1000)
    ]
    slopes = [fits[0].names.index(name) for name in ("x", "x:g[T.b]")]
    np.testing.assert_allclose(fits[1].mode[slopes] / -1000, fits[0].mode[slopes], rtol=1e-4)
    np.testing.assert_allclose(fits[1].sd[slopes] / 1000, fits[0].sd[slopes], rtol=1e-4)


def test_a_column_that_is_mostly_zeros_is_not_widened():
    table = skewed(3000, "skewed")
    assert "far values" in str(sgmc.GLM.from_formula("event ~ x", table))
    assert "far values" not in str(sgmc.GLM.from_formula("event ~ I(z * (z > 2.5))", table))


def test_an_array_in_chunks_gets_the_same_prior():
    dask = pytest.importorskip("dask.array")
    table = skewed(3000, "skewed")
    X, weights = np.column_stack([np.ones(len(table)), table.x]), table.repeats.to_numpy()
    whole, chunked = (
        sgmc.GLM(form(X), table.event.to_numpy(), weights=form(weights))._density.prior.sds
        for form in (np.asarray, lambda array: dask.from_array(array, 700))
    )
    np.testing.assert_allclose(chunked, whole)
