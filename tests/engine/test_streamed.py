"""The compiled loops on data that stays on disk, although they need all its rows."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pytest
from file_arrays import KINDS, Watched, draws
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import FAMILIES, assert_correct, cases_of_models, grid_moments, regression

import sgmc
from sgmc._core import Batches
from sgmc._data.chunked import wrap
from sgmc._engine import Langevin, Plan
from sgmc._engine.backends import Backend, streamed
from sgmc._engine.backends.cpu import CpuBackend
from sgmc._engine.backends.numpy import Loops
from sgmc._engine.backends.out_of_core import OutOfCoreBackend

pytestmark = pytest.mark.usefixtures("by_rows")

BATCH = sgmc.Minibatch(40, "replacement")
RUNS = {
    "HMC": (sgmc.HMC(0.03, 3), None),
    "MALA": (sgmc.MALA(2e-3), None),
    "SGLD": (sgmc.SGLD(1e-4), None),
    "SGHMC": (sgmc.SGHMC(0.003, 5.0, integrator="ubu"), None),
    "AMAGOLD": (sgmc.AMAGOLD(0.005, 5.0, 3), BATCH),
    "recentre": (sgmc.SGLD(1e-4), sgmc.Minibatch(40, control_variate=1, recentre=3)),
    "replicas": (sgmc.ReplicaExchange(sgmc.SGLD(1e-4), [1, 2], swap_every=2), BATCH),
    "exact replicas": (sgmc.ReplicaExchange(sgmc.MALA(2e-3), [1, 1.2], swap_every=2), None),
    "long trajectory": (sgmc.SGHMC(1e-4, 5.0, n_steps=30), sgmc.Minibatch(500, "subset")),
}
X, Y = regression("logistic", 700)


@pytest.fixture(autouse=True)
def small_blocks_and_no_numpy_loops(monkeypatch):
    monkeypatch.setattr(streamed, "BLOCK_NUMBERS", 1)
    monkeypatch.setattr(Loops, "__init__", lambda *_: pytest.fail("The NumPy loops ran."))


def run(model, name, **options):
    sampler, minibatch = RUNS[name]
    options = {"draws": 8, "warmup": 2, "chains": 5, "minibatch": minibatch, **options}
    return draws(model, sampler, **options)


def python_model(X, y):
    return sgmc.Model(
        lambda beta, X, y: (y - special.expit(X @ beta))[:, None] * X,
        lambda beta, X, y: y * (X @ beta) - np.logaddexp(0, X @ beta),
        data=(X, y),
        dim=3,
        prior=sgmc.Normal(0, 1),
        bounds=[(None, None), (-3, 3), (None, None)],
    )


def symbolic_model(X, y):
    sympy = pytest.importorskip("sympy")
    a, b, one, u, v, w = sympy.symbols("a b one u v w")
    term = w * (a * one + b * u) - sympy.log(1 + sympy.exp(a * one + b * u))
    data = {(one, u, v): X, w: y}
    return sgmc.Model.from_sympy(term, [a, b], data=data, prior=sgmc.Normal(0, 1))


MODELS = {"GLM": sgmc.GLM, "Model": python_model, "SymPy": symbolic_model}
CASES = list(product(MODELS, RUNS))
# These take no control variates.
OTHERS = {name: make for name, (make, _) in cases_of_models("ON_FILES").items()}
CASES += [(kind, name) for kind, name in product(OTHERS, RUNS) if name != "recentre"]
MODELS |= OTHERS


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_every_model_and_loop_gives_the_draws_from_memory(keep, kind, name):
    make = MODELS[kind]
    models = make(keep(np.asfortranarray(X)), keep(Y)), make(X, Y)
    found, expected = (run(model, name, dtype="float64") for model in models)
    np.testing.assert_allclose(found, expected, 1e-7, 1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_file_in_both_precisions(keep, kind, dtype):
    other = X.astype("f4" if dtype == "float64" else "f8")
    models = sgmc.GLM(keep(other, kind), keep(Y, kind)), sgmc.GLM(other, Y)
    for name in ("HMC", "AMAGOLD"):
        found, expected = (run(model, name, dtype=dtype, draws=3) for model in models)
        np.testing.assert_allclose(found, expected, atol=1e-9 if dtype == "float64" else 1e-4)


@given(
    family=st.sampled_from(FAMILIES),
    rows=st.integers(20, 900),
    columns=st.sampled_from([2, 7, 300]),
    chains=st.integers(1, 9),
    prior=st.sampled_from([None, sgmc.StudentT(3), sgmc.Laplace(0.1)]),
)
def test_a_pass_counts_the_prior_once(family, rows, columns, chains, prior):
    X, y = regression(family, rows, columns)
    rng = np.random.default_rng(rows)
    options = {"prior": prior, "weights": rng.integers(1, 3, rows)}
    density = sgmc.GLM(wrap(X), y, family, **options)._density
    points = rng.normal(0, 0.3 / columns**0.5, (chains + 1, density.dim))
    values, gradients = streamed.kernel_pass(density, map, points, True)
    np.testing.assert_allclose(gradients, density.gradient(points), 1e-8, 1e-8)
    np.testing.assert_allclose(np.diff(values), np.diff(density.log_density(points)), 1e-8, 1e-8)


@pytest.mark.parametrize(
    ("sampler", "minibatch"),
    [
        (sgmc.HMC(0.05, 3), None),
        (sgmc.MALA(5e-3), None),
        pytest.param(sgmc.AMAGOLD(0.02, 3.0, 6), 300, marks=pytest.mark.slow),
    ],
)
def test_exact_samplers_match_quadrature_under_a_strong_prior(sampler, minibatch):
    narrow = X[:, :2]

    def log_density(beta):
        eta = beta @ narrow.T
        return (Y * eta - np.logaddexp(0, eta)).sum(axis=1) - ((beta - 0.5) ** 2).sum(axis=1) / 0.08

    mean, sd = grid_moments(log_density, *[np.linspace(-1, 1, 81)] * 2)
    model = sgmc.GLM(Watched(narrow, 100), Y, prior=sgmc.Normal(0.5, 0.2))
    options = {"chains": 100, "draws": 200, "warmup": 50, "seed": 0, "check": False, "init": mean}
    assert_correct(sgmc.sample(model, sampler, minibatch=minibatch, **options), mean, sd)


@pytest.mark.parametrize("sampler", [sgmc.HMC(), sgmc.AMAGOLD()])
def test_a_pilot_runs_the_compiled_loops(sampler):
    options = {"seed": 0, "draws": 5, "warmup": 0, "check": False}
    found, expected = (
        sgmc.sample(sgmc.GLM(data, Y[:200]), sampler, **options)
        for data in (Watched(X[:200], 200), X[:200])
    )
    assert found.settings["backend"] == "cpu"
    assert found.settings["step_size"] == pytest.approx(expected.settings["step_size"], 0.2)


@pytest.mark.parametrize("name", RUNS)
def test_threads_chunks_and_workers_change_no_bit(monkeypatch, name):
    model = sgmc.GLM(Watched(X, 100), Y)
    expected = run(model, name, threads=1)
    assert np.array_equal(run(model, name, threads=3), expected)
    with ThreadPoolExecutor(2) as executor:
        assert np.array_equal(run(model, name, executor=executor), expected)
    monkeypatch.setattr("sgmc._engine.driver.FIRST_CHUNK_WORK", 0)
    monkeypatch.setattr(Backend, "growth", lambda *_: 1)
    monkeypatch.setattr(OutOfCoreBackend, "_piece_rows", 450)
    assert np.array_equal(run(model, name), expected)


@pytest.mark.parametrize(("name", "each"), [("HMC", 3), ("MALA", 1), ("SGLD", 1), ("AMAGOLD", 1)])
def test_all_chains_share_a_pass_even_in_chunks_of_one_iteration(monkeypatch, name, each):
    monkeypatch.setattr("sgmc._engine.driver.FIRST_CHUNK_WORK", 0)
    monkeypatch.setattr(Backend, "growth", lambda *_: 1)
    watched, counts = Watched(X, len(X)), []
    model = sgmc.GLM(watched, Y)
    for count in (2, 10):
        watched.reads.clear()
        run(model, name, draws=count, chains=9, warmup=0)
        counts.append(len(watched.reads))
    assert counts[1] - counts[0] == 8 * each


class Failing(Watched):
    """Its read number `broken` raises, once."""

    error = OSError

    def __getitem__(self, rows):
        if len(self.reads) == self.broken:
            self.broken = np.inf
            raise self.error
        return super().__getitem__(rows)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("name", ["HMC", "AMAGOLD", "recentre", "replicas"])
def test_a_stopped_run_keeps_its_draws_and_resumes(tmp_path, name, error):
    failing, (sampler, minibatch) = Failing(X, len(X)), RUNS[name]
    model = sgmc.GLM(failing, Y)
    options = {"minibatch": minibatch, "draws": 40, "warmup": 0, "seed": 1, "check": False}
    failing.reads.clear()
    expected = sgmc.sample(model, sampler, store=tmp_path / "whole", **options).draws
    failing.error, failing.broken = error, 2 * len(failing.reads) - 7
    stopped = partial(sgmc.sample, model, sampler, store=tmp_path / "stopped", **options)
    if error is KeyboardInterrupt:
        with pytest.warns(sgmc.SamplingWarning, match="Interrupted"):
            kept = stopped().draws
    else:
        with pytest.raises(error) as caught:
            stopped()
        kept = caught.value.trace.draws
    assert 15 <= kept.shape[1] < 40
    assert np.array_equal(kept, expected[:, : kept.shape[1]])
    assert np.array_equal(sgmc.resume(tmp_path / "stopped", model).draws, expected)


def test_a_model_may_change_between_a_chains_advances():
    def walk(X):
        centre = np.zeros(3)
        model = sgmc.Model(
            lambda x, X: X + centre - x,
            lambda x, X: -((X + centre - x) ** 2).sum(axis=1) / 2,
            data=X,
            dim=3,
        )
        chain = sgmc.Chain(model, sgmc.MALA(1e-3), seed=0, warmup=0, check=False)
        chain.advance(5)
        centre += 0.1
        return chain.advance(5)

    np.testing.assert_allclose(walk(Watched(X, 100)), walk(X))


def test_a_moving_control_variate_is_anchored_on_all_the_rows():
    batches = Batches(20, "subset", len(X), recentre=5)
    plan = Plan(Langevin(1e-4, 1.0), 7, np.full(3, 1e6), batches)
    points, found = np.random.default_rng(0).normal(size=(6, 3)), []
    for kind, data in [(OutOfCoreBackend, Watched(X, 100)), (CpuBackend, X)]:
        with kind(sgmc.GLM(data, Y)._density, np.float64, 1) as backend:
            found.append(backend.gradients(plan, points, 3))
    np.testing.assert_allclose(*found)


@pytest.mark.parametrize("make", [sgmc.GLM, symbolic_model])
def test_memory_stays_far_below_the_file(monkeypatch, keep, make):
    monkeypatch.setattr(streamed, "BLOCK_NUMBERS", 2**16)
    X, y = regression("logistic", 1_500_000)
    # A SymPy model would copy even a map that a regression reads in place.
    model = make(keep(np.asfortranarray(X) if make is sgmc.GLM else X), keep(y))
    options = {"minibatch": BATCH, "draws": 1, "warmup": 0, "chains": 2}
    tracemalloc.start()
    try:
        draws(model, sgmc.AMAGOLD(1e-5, 5.0, 3), **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 3
