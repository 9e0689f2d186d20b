"""Models whose functions take their rows on the device."""

import ctypes

import numpy as np
import pytest
from model_cases import linear, linear_log_likelihood, short_run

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
