"""Models whose functions take their rows on the device."""

import ctypes

import numpy as np
import pytest
import scipy.sparse
from model_cases import linear, linear_log_likelihood, short_run
from support import regression

import sgmc


@pytest.mark.parametrize(
    ("sampler", "minibatch"),
    [(sgmc.HMC(0.03, 3), None), (sgmc.SGLD(1e-3), sgmc.Minibatch(16, "weighted", 2))],
)
def test_a_run_matches_the_cpu(gpu, sampler, minibatch):
    def log_likelihood(p, X, y):
        kinds.add(type(X))
        return linear_log_likelihood(p, X, y)

    model, kinds = linear(log_likelihood=log_likelihood, log_prior=lambda p: -p["sigma"]), set()
    ours = short_run(model, sampler, minibatch=minibatch, backend="cuda")
    assert kinds == {gpu.ndarray}
    theirs = short_run(model, sampler, minibatch=minibatch)
    np.testing.assert_allclose(ours.draws, theirs.draws, atol=1e-5)
    points = theirs._result.spaced(4)
    estimates = (trace._result.estimates(points, theirs._result.plan) for trace in (ours, theirs))
    np.testing.assert_allclose(*estimates, atol=1e-5)


def test_a_result_on_the_host_is_refused(gpu):
    model = sgmc.Model(lambda m, y: np.zeros(len(y)), data=np.ones(9), dim=1)
    with pytest.raises(TypeError, match="backend='cpu'"):
        short_run(model, backend="cuda")


def test_a_compiled_likelihood_is_refused(gpu):
    pointers = [ctypes.POINTER(ctypes.c_double)] * 3
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, *pointers, ctypes.c_void_p)
    model = sgmc.Model(signature(lambda *_: 0), data=np.ones(9), dim=1)
    with pytest.raises(TypeError, match="runs only on the host"):
        short_run(model, backend="cuda")
    with pytest.raises(TypeError, match="runs only on the host"):
        sgmc.Model(signature(lambda *_: 0), data=gpu.asarray(np.ones(9)), dim=1)


def test_the_rest_of_the_data_joins_an_array_on_the_device(gpu):
    X, y = regression("gaussian")
    model, point = linear(data=(X, gpu.asarray(np.c_[y, y])[:, 1])), np.ones(4)
    np.testing.assert_allclose(model.gradient(point), linear().gradient(point))
    with pytest.raises(TypeError, match="must be dense arrays"):
        linear(data=(scipy.sparse.csr_array(X), gpu.asarray(y)))


@pytest.mark.parametrize(
    ("data", "message"),
    [(1.0, "a single float"), ([1j, 2j], "real numbers"), ([1, np.nan], "first in row 1")],
)
def test_bad_device_data_is_refused(gpu, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sgmc.Model(lambda m, y: y - m, data=gpu.asarray(data), dim=1)


def test_rounding_does_not_depend_on_where_the_data_was_given(gpu):
    """These rows are one block on the device, and would be two on the host."""
    X, y = regression("gaussian", 70_000)
    models = linear(data=(gpu.asarray(X), y)), linear(data=(X, y))
    options = {"sampler": sgmc.SGLD(1e-5), "backend": "cuda", "draws": 3, "chains": 1}
    np.testing.assert_array_equal(*(short_run(model, **options).draws for model in models))


def test_arviz_gives_the_functions_of_a_run_on_the_gpu_its_arrays(gpu):
    def log_likelihood(p, X, y):
        assert isinstance(X, gpu.ndarray)
        return linear_log_likelihood(p, X, y)

    pytest.importorskip("arviz")
    traces = short_run(linear(log_likelihood=log_likelihood), backend="cuda"), short_run(linear())
    exported = (trace.to_arviz(log_likelihood=True).log_likelihood["y"].values for trace in traces)
    np.testing.assert_allclose(*exported, atol=1e-4)


@pytest.mark.hardware
def test_a_cupyx_matrix_comes_to_the_host(hardware):
    import cupyx.scipy.sparse

    pytest.importorskip("cupyx.cusparse", exc_type=ImportError)
    X, y = regression("gaussian")
    data = cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(X)), y
    point = np.ones(4)
    np.testing.assert_allclose(linear(data=data).log_density(point), linear().log_density(point))
