"""The compiled loops' own way into a JAX Model, held to the NumPy backend's."""

from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import jax
import numpy as np
import pytest
import scipy.sparse
from model_cases import logistic, short_run
from support import regression

import sgmc
from sgmc._models.custom import jax_calls

X, Y = regression("logistic", 400)
BOUNDS = [(-3, None), (None, None), (-4, 5)]


def log_likelihood(beta, X, y):
    return y * (X @ beta) - jax.nn.softplus(X @ beta)


def in_jax(function=log_likelihood, data=(X, Y), **options):
    return sgmc.Model.from_jax(function, data=data, dim=data[0].shape[1], **options)


@pytest.fixture(scope="module")
def model():
    prior = sgmc.Normal(0, cov=np.eye(3) + 1)
    return in_jax(prior=prior, log_prior=lambda beta: -(beta**4).sum(), bounds=BOUNDS)


def assert_backends_agree(model, sampler=None, **options):
    runs = (short_run(model, sampler, backend=name, **options) for name in ("cpu", "numpy"))
    np.testing.assert_allclose(*(run.draws for run in runs), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("sampler", "minibatch"),
    [
        (None, sgmc.Minibatch(20, control_variate=0)),
        (None, sgmc.Minibatch(20, control_variate=1)),
        (None, sgmc.Minibatch(20, "weighted", 2)),
        (sgmc.HMC(0.05, 3), None),
        (sgmc.AMAGOLD(0.02, 1.0, 3), sgmc.Minibatch(20, "subset", 0)),
    ],
)
def test_priors_bounds_and_control_variates(model, sampler, minibatch):
    assert_backends_agree(model, sampler, minibatch=minibatch)


@pytest.mark.parametrize(
    ("build", "data"),
    [
        (in_jax, (X.astype(np.float32), Y.astype(bool))),
        (in_jax, (np.asfortranarray(X), Y.astype(np.int8))),
        (in_jax, (scipy.sparse.csr_array(X), Y.astype(np.int32))),
        (logistic, (X.astype(">f8"), Y.astype(np.float32))),
        (logistic, ((10 * X).astype(np.int32), Y.astype(bool))),
    ],
)
def test_rows_of_any_type_arrive_dense_and_widened(build, data):
    assert_backends_agree(build(data=data), minibatch=20)


def test_a_chain_depends_neither_on_its_company_nor_on_chunks(optimised_jax):
    # Three of these batches fill a call, so five chains take two, with a place to spare.
    wide = in_jax(data=regression("logistic", 400, 40), prior=sgmc.Normal(0, 1))
    options = {"minibatch": 250, "init": 0, "warmup": 0, "seed": 1}
    five = short_run(wide, chains=5, **options).draws
    for chains in 1, 4:
        np.testing.assert_array_equal(
            short_run(wide, chains=chains, **options).draws, five[:chains]
        )
    chain = sgmc.Chain(wide, sgmc.SGLD(1e-3), chains=5, **options)
    np.testing.assert_array_equal(np.hstack([chain.advance(n) for n in (1, 3, 2)]), five)
    assert_backends_agree(wide, chains=5, **options)


def test_runs_on_several_threads_share_no_arrays(model):
    def draws(seed):
        batches = sgmc.Minibatch(20, control_variate=0)
        return short_run(model, minibatch=batches, draws=2000, seed=seed).draws

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(draws, (1, 2))), [draws(1), draws(2)])


def test_this_release_of_jax_allows_the_quick_call():
    """If not, steps are still right, but small ones take twice as long."""
    array = jax_calls.shareable((3,), np.dtype(float))
    call = jax_calls.bound_call(jax.numpy.abs, [array], [])
    for number in 0.1, 0.2:
        array[:] = -number
        assert call().tolist() == [number] * 3
    assert call().device == jax_calls._inline_device() != jax.devices()[0]


def test_without_the_inline_device(model, monkeypatch):
    options = {"minibatch": sgmc.Minibatch(20, control_variate=0)}
    expected = short_run(model, **options).draws
    monkeypatch.setattr(jax_calls, "_inline_device", lambda: None)
    np.testing.assert_array_equal(short_run(model, **options).draws, expected)


def test_a_model_that_was_sent_to_a_worker():
    sent = in_jax()
    runs = (short_run(m, minibatch=20) for m in (sent, cloudpickle.loads(cloudpickle.dumps(sent))))
    np.testing.assert_array_equal(*(run.draws for run in runs))


def test_a_function_that_names_a_device():
    device = jax.devices()[0]
    scales = jax.device_put(np.ones(3, np.float32), device)
    placed = in_jax(lambda beta, X, y: log_likelihood(jax.device_put(beta, device) * scales, X, y))
    assert_backends_agree(placed, minibatch=20)
