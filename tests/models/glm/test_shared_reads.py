"""Chains that share a tile of the regression kernel get the bits that they would get alone."""

import numpy as np
import pytest
from backend_cases import assert_backends_agree
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_gradients import compiled_gradient
from pairwise import each_pair
from scipy import sparse
from support import DTYPES, FAMILIES, regression, with_a_factor

import sgmc
from sgmc import _native
from sgmc._engine import Langevin, Plan

pytestmark = pytest.mark.usefixtures("isa")


def assert_alone_is_the_same(model, sampler, dtype, **options):
    options |= {"draws": 3, "warmup": 0, "seed": 0, "dtype": dtype, "threads": 1, "check": False}
    draws = {n: sgmc.sample(model, sampler, chains=n, **options).draws for n in (1, 2, 3, 5)}
    assert np.ptp(draws[5], axis=1).any()
    for n in (1, 2, 3):
        assert np.array_equal(draws[n], draws[5][:n])


@each_pair(family=FAMILIES, form=["dense", "coded", "csr"], dtype=DTYPES)
def test_all_the_rows(family, form, dtype):
    X, y = with_a_factor(family, 9001, 20)
    if form == "csr":
        X = sparse.vstack([np.linspace(-1, 1, X.shape[1])[None], X[1:]], format="csr")
    weights, offset = np.linspace(0.5, 2, 9001), None if family == "softmax" else np.full(9001, 0.1)
    model = sgmc.GLM(X.toarray() if form == "dense" else X, y, family, None, None, offset, weights)
    density = model._density
    kernel = density.kernel(_native.kernels(), np.float64)(None)
    assert kernel.lanes(Plan(Langevin(1.0, 1.0), 0, density.limit())) == 4
    assert_alone_is_the_same(model, sgmc.HMC(1e-3, 2), dtype)
    x = np.linspace(-0.2, 0.3, model.dim)
    exact, found = density.gradient(x[None])[0], compiled_gradient(model, x, dtype)
    tolerance = (1e-12 if dtype == "float64" else 3e-5) * np.abs(exact).max()
    np.testing.assert_allclose(found, exact, atol=tolerance)


@each_pair(
    family=["logistic", "negative_binomial", "softmax"],
    minibatch=[sgmc.Minibatch(41, "weighted", 2), sgmc.Minibatch(9, "subset", 1, 2)],
    dtype=DTYPES,
)
def test_batches_under_a_dense_mass(family, minibatch, dtype):
    model = sgmc.GLM(*regression(family, 3000, 131), family, sgmc.Normal(0, 1))
    sampler = sgmc.SGHMC(1e-3, 1.0, mass=np.eye(model.dim) + 0.1)
    assert_alone_is_the_same(model, sampler, dtype, minibatch=minibatch)
    assert_backends_agree(model, sampler, dtype, minibatch=minibatch, chains=3, draws=3)


@settings(max_examples=10)
@given(seed=st.integers(0, 999), entries=st.integers(1, 5), share=st.sampled_from([0, 0.3, 1]))
def test_coded_rows_hold_any_values(seed, entries, share):
    rng, rows = np.random.default_rng(seed), 8200
    values = rng.choice([0, 1, 255, 256, -1, 0.5], (rows, entries))
    values = np.where(rng.random(values.shape) < share, values, 1) * (rng.random((rows, 1)) < 0.9)
    columns = rng.integers(300, size=values.shape) + 300 * np.arange(entries)
    X = sparse.csr_array((values.ravel(), columns.ravel(), entries * np.arange(rows + 1)))
    X.eliminate_zeros()
    model = sgmc.GLM(X, rng.random(rows) < 0.5, prior=sgmc.Normal(0, 1))
    x = rng.normal(0, 0.01, model.dim)
    np.testing.assert_allclose(compiled_gradient(model, x, "float64"), model.gradient(x), atol=1e-9)
