"""Whole runs of networks, and what a step costs."""

import numpy as np
import pytest
import scipy.sparse
from emulator import Traffic
from pairwise import each_pair

import sgmc
from sgmc._models.mlp import passes, warm_up

X = np.random.default_rng(0).normal(size=(40, 3))
RESPONSES = {"regression": X[:, 0] ** 2, "classification": X.argmax(axis=1)}
SHORT = {"draws": 9, "warmup": 0, "chains": 2, "seed": 0, "check": False}


@pytest.fixture(params=["narrow", "wide"])
def layers(request, monkeypatch):
    """Sends a small network's hidden layers through cuBLAS too."""
    if request.param == "wide":
        monkeypatch.setattr(passes, "NARROW_WEIGHTS", 15)


@each_pair(
    run=[
        (sgmc.SGHMC(0.01, 2.0, mass=2.0), 7),
        (sgmc.SGHMC(0.01, 2.0), sgmc.Minibatch(7, "replacement")),
        (sgmc.SGLD(1e-3), sgmc.Minibatch(7, "subset")),
        (sgmc.HMC(0.02, 2), None),
        (sgmc.ReplicaExchange(sgmc.HMC(0.02, 2), [1, 1.1]), None),
    ],
    layers=["narrow", "wide"],
    task=RESPONSES,
    indirect=["layers"],
)
def test_draws_match_the_cpu(gpu, layers, task, run):
    sampler, minibatch = run
    model = sgmc.MLP(X if minibatch else scipy.sparse.csr_array(X), RESPONSES[task], (5, 4))
    ours, cpu = (
        sgmc.sample(model, sampler, minibatch=minibatch, backend=b, **SHORT)
        for b in ("cuda", "cpu")
    )
    np.testing.assert_allclose(ours.draws, cpu.draws, atol=1e-4)


def test_tuning_and_checks_with_data_on_the_device(gpu, layers, monkeypatch):
    monkeypatch.setattr(warm_up, "WINDOWS", 3)
    monkeypatch.setattr(warm_up, "WARMUP_STEPS", (9, 9))
    monkeypatch.setattr(warm_up, "DRAW_WORK", 0)
    options, y = SHORT | {"draws": 4, "minibatch": 10}, RESPONSES["regression"]
    ours = sgmc.sample(sgmc.MLP(gpu.asarray(X), y, 4, activation="tanh"), backend="cuda", **options)
    cpu = sgmc.sample(sgmc.MLP(X, y, 4, activation="tanh"), **options)
    np.testing.assert_allclose(ours.predict(X), cpu.predict(X), atol=1e-2)
    np.testing.assert_allclose(ours.summary()["mean"], cpu.summary()["mean"], atol=1e-2)


def test_a_model_on_the_device_has_the_same_density(gpu, task):
    ours, cpu = (sgmc.MLP(rows, RESPONSES[task], 4) for rows in (gpu.asarray(X), X))
    x = np.linspace(0.1, 1, cpu.dim)
    assert ours.log_density(x) == pytest.approx(cpu.log_density(x))
    np.testing.assert_allclose(ours.gradient(x), cpu.gradient(x))


def test_the_tuners_passes_run_on_the_device(emulator, layers, task):
    model = sgmc.MLP(scipy.sparse.csr_array(X), RESPONSES[task], 4)._density
    moved = model.cuda_binding()(model, np.float32, 2).density
    x, some = np.random.default_rng(0).normal(size=(3, model.dim)), model.rows.take(slice(9))
    for ours, cpu in (moved, model), (moved.with_rows(some), model.with_rows(some)):
        emulator.launched.clear()
        np.testing.assert_allclose(ours.log_density(x), cpu.log_density(x), rtol=1e-11)
        np.testing.assert_allclose(ours.gradient(x), cpu.gradient(x), atol=1e-10)
        assert sum(name == "mlp_narrow" for name, *_ in emulator.launched) == 2


def test_a_sparse_matrix_stays_sparse(emulator):
    sparse = scipy.sparse.eye_array(2000, format="csr")
    model = sgmc.MLP(sparse, np.arange(2000) % 2, 2)
    sgmc.sample(model, sgmc.SGLD(1e-4), minibatch=8, backend="cuda", **SHORT | {"draws": 1})
    assert emulator.peak < 2000**2


def cost_of_a_step(emulator, model, minibatch):
    """The launches, bytes uploaded and downloads that one more step adds to a chunk."""
    counts = []
    for n_steps in (2, 3):
        emulator.launched.clear()
        before = np.array([Traffic.operations, Traffic.bytes_up, Traffic.downloads])
        sampler = sgmc.SGHMC(1e-3, 2.0, n_steps, mass=np.full(model.dim, 2.0))
        sgmc.sample(model, sampler, minibatch=minibatch, backend="cuda", **SHORT | {"draws": 1})
        after = [Traffic.operations + len(emulator.launched), Traffic.bytes_up, Traffic.downloads]
        counts.append(after - before)
    return tuple(counts[1] - counts[0])


@pytest.mark.parametrize("scheme", ["shuffle", "subset", "replacement"])
def test_a_small_networks_step_is_two_launches_and_moves_nothing(emulator, task, scheme):
    model = sgmc.MLP(X, RESPONSES[task], (50, 50, 50))
    assert cost_of_a_step(emulator, model, sgmc.Minibatch(8, scheme)) == (2, 0, 0)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_wide_networks_step_is_at_most_20_launches(emulator, task, depth):
    model = sgmc.MLP(np.tile(X, 70), RESPONSES[task], [200] * depth)
    launches, uploaded, downloads = cost_of_a_step(emulator, model, 8)
    assert launches == 1 + 5 * depth <= 20
    assert uploaded == downloads == 0


def test_cupy_copies_no_operand_of_a_product(emulator, monkeypatch):
    """It would, unless all three were contiguous and had the same first axis."""
    product, operands = passes._product, []
    monkeypatch.setattr(
        passes, "_product", lambda *three: operands.extend(three) or product(*three)
    )
    cost_of_a_step(emulator, sgmc.MLP(np.tile(X, 70), RESPONSES["regression"], (201, 199)), 7)
    assert operands
    assert all(a.flags.c_contiguous and a.ndim == 3 and len(a) == 2 for a in operands)
    assert all(a.shape[2] % 4 == 0 for a in operands)
