"""A network's gradients, by differences and across backends and builds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from network_cases import SHORT, data, short_run
from scipy.linalg import cython_blas

import sgmc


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


@pytest.mark.parametrize("hidden", [15, 16, 17, 33, 64, 65, 100, 113, 2100])
def test_layers_of_any_width_give_the_same_gradient(isa, dtype, hidden):
    """These widths end at each place in a tile of sgmc's own product, and the last goes to BLAS."""
    X, y = data("classification", 43, 100)
    model = sgmc.MLP(X.astype(dtype), y, hidden, activation="tanh")
    options = SHORT | {"dtype": dtype, "draws": 1, "chains": 1}
    ours, plain = (
        sgmc.sample(model, sgmc.SGLD(0.01), minibatch=None, backend=b, **options).draws
        for b in ("cpu", "numpy")
    )
    np.testing.assert_allclose(ours, plain, atol=1e-10 if dtype == "float64" else 1e-5)


@pytest.mark.parametrize("other", ["dgemm", "sgemv"])
def test_a_blas_function_of_another_signature_is_refused(monkeypatch, other):
    functions = cython_blas.__pyx_capi__
    monkeypatch.setitem(functions, "sgemm", functions[other])
    with pytest.raises(RuntimeError, match="this SciPy declares it as void"):
        short_run(sgmc.MLP(*data("regression"), 3), dtype="float32")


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
