"""The kernels' special cases give what the plain formulas give."""

import numpy as np
import pytest
from batch_gradients import compiled_counts
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FAMILIES, assert_moments, regression
from test_backends import assert_backends_agree, run

import sgmc
from sgmc._core.minibatch import Batches

pytestmark = pytest.mark.usefixtures("isa")

PRIORS = [sgmc.Normal(0.1, 2), sgmc.StudentT(4, 0.1, 2), sgmc.Laplace(0.1, 2), sgmc.Flat()]
SEPARABLE = {
    "well": sgmc.DoubleWell(),
    "three": sgmc.Gaussian([1, 2, 3], [1, 2, 3]),
    "many": sgmc.Gaussian(np.arange(21), np.linspace(1, 2, 21)),
    "many-noisy": sgmc.Gaussian(np.arange(21), np.linspace(1, 2, 21), gradient_noise=0.5),
}


@pytest.mark.parametrize("target", SEPARABLE)
@pytest.mark.parametrize("n_steps", [2, 5, 300])
def test_a_target_that_takes_its_own_steps_follows_the_plain_loops(target, n_steps, dtype):
    options = {"draws": 2, "warmup": 0, "thin": 1}
    for sampler in (sgmc.HMC(0.01, n_steps), sgmc.SGHMC(0.01, 1.0, n_steps)):
        assert_backends_agree(SEPARABLE[target], sampler, dtype, chains=2, **options)
        lone, tile = (run(SEPARABLE[target], sampler, chains=n, dtype=dtype) for n in (1, 19))
        assert np.array_equal(lone.draws, tile.draws[:1])


def test_long_trajectories_sample_a_diagonal_gaussian(dtype):
    trace = run(SEPARABLE["three"], sgmc.HMC(1.1, 7), draws=400, warmup=50, chains=64, dtype=dtype)
    assert_moments(trace.draws, [1, 2, 3], np.diag([1, 2, 3]))


@pytest.mark.parametrize("dim", [65, 66, 91, 96, 103])
def test_a_packed_symmetric_matrix_gives_the_whole_product(dim, dtype):
    factor = np.random.default_rng(dim).normal(size=(dim, dim))
    target = sgmc.Gaussian(np.arange(dim) / dim, factor @ factor.T / dim + np.eye(dim))
    assert_backends_agree(target, sgmc.HMC(0.2, 2), dtype, chains=1, draws=2)


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=6)
@given(
    columns=st.integers(1, 9),
    size=st.integers(1, 70),
    order=st.integers(0, 2),
    prior=st.sampled_from(PRIORS),
    weighted=st.booleans(),
    dtype=st.sampled_from(["float64", "float32"]),
)
def test_rows_that_fit_a_register(family, columns, size, order, prior, weighted, dtype):
    X, y = regression(family, 1200, columns)
    extras = {"weights": np.linspace(0.5, 2, 1200)} if weighted else {}
    if weighted and family != "softmax":
        extras["offset"] = np.linspace(-0.1, 0.1, 1200)
    model = sgmc.GLM(X, y, family, prior=prior, **extras)
    start = np.append(np.full(model.dim - 1, 0.05), 1.0)
    for minibatch in (sgmc.Minibatch(size, "replacement", order), None):
        options = {"minibatch": minibatch, "chains": 1, "draws": 3, "init": start}
        assert_backends_agree(model, sgmc.SGLD(1e-5), dtype, **options)


@pytest.mark.parametrize(("rows", "columns"), [(70_000, 2), (2000, 70), (1000, 140)])
@pytest.mark.parametrize("last", [255, 256])
def test_large_data_with_responses_that_fit_a_byte_or_just_fail_to(rows, columns, last):
    X, y = regression("poisson", rows, columns)
    y[rows // 2 :] = last
    model = sgmc.GLM(X, y, "poisson", prior=sgmc.Normal(0, 1))
    assert_backends_agree(model, sgmc.SGLD(1e-10), "float64", minibatch=50, chains=1, init=0)


@pytest.mark.parametrize("scheme", ["shuffle", "replacement"])
@settings(max_examples=15)
@given(n=st.integers(1, 400), size=st.integers(1, 135), key=st.integers(0, 2**64 - 1))
def test_batches_drawn_ahead_are_the_ones_stated_in_python(scheme, n, size, key):
    batches = Batches(min(size, n), scheme, n)
    counts = compiled_counts(batches, 600 // batches.size, key)
    for index in range(len(counts) - 1, 0, -max(1, len(counts) // 12)):
        (rows,), (scale,) = batches.draw(key, 1, index)
        np.testing.assert_allclose(counts[index], np.bincount(rows, scale, n), rtol=1e-12)
