"""Networks, whose gradients come from CuPy."""

import numpy as np
import pytest
import scipy.sparse
from emulator import Traffic

import sgmc
from sgmc._models.mlp import warm_up

X = np.random.default_rng(0).normal(size=(40, 3))
RESPONSES = {"regression": X[:, 0] ** 2, "classification": X.argmax(axis=1)}
SHORT = {"draws": 9, "warmup": 0, "chains": 2, "seed": 0, "check": False}


@pytest.mark.parametrize("task", RESPONSES)
@pytest.mark.parametrize(
    ("sampler", "minibatch"),
    [
        (sgmc.SGHMC(0.01, 2.0, mass=2.0), 7),
        (sgmc.SGHMC(0.01, 2.0), sgmc.Minibatch(7, "replacement")),
        (sgmc.HMC(0.02, 2), None),
    ],
)
def test_draws_match_the_cpu(gpu, task, sampler, minibatch):
    model = sgmc.MLP(X if minibatch else scipy.sparse.csr_array(X), RESPONSES[task], (5, 4))
    ours, cpu = (
        sgmc.sample(model, sampler, minibatch=minibatch, backend=b, **SHORT)
        for b in ("cuda", "cpu")
    )
    np.testing.assert_allclose(ours.draws, cpu.draws, atol=1e-4)


def test_tuning_and_checks_with_data_on_the_device(gpu, monkeypatch):
    monkeypatch.setattr(warm_up, "WINDOWS", 3)
    monkeypatch.setattr(warm_up, "WARMUP_STEPS", (9, 9))
    monkeypatch.setattr(warm_up, "DRAW_WORK", 0)
    options, y = SHORT | {"draws": 4, "minibatch": 10}, RESPONSES["regression"]
    ours = sgmc.sample(sgmc.MLP(gpu.asarray(X), y, 4, activation="tanh"), backend="cuda", **options)
    cpu = sgmc.sample(sgmc.MLP(X, y, 4, activation="tanh"), **options)
    np.testing.assert_allclose(ours.predict(X), cpu.predict(X), atol=1e-2)
    np.testing.assert_allclose(ours.summary()["mean"], cpu.summary()["mean"], atol=1e-2)


def test_the_host_does_not_wait_for_each_step(emulator):
    model, before = sgmc.MLP(X, RESPONSES["classification"], 4), Traffic.downloads
    options = SHORT | {"draws": 1, "thin": 40, "minibatch": 8}
    sgmc.sample(model, sgmc.SGHMC(0.01, 2.0), backend="cuda", **options)
    assert Traffic.downloads - before < 20
