"""A Gaussian regression, drawn exactly from its sufficient statistics."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from file_arrays import Watched
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from support import assert_correct, assert_mean, regression

import sgmc
from sgmc._engine.backends.cpu import CpuBackend
from sgmc._engine.backends.remote import Parcel
from sgmc._results.trace import result_of

PRIORS = [None, sgmc.Normal(0, 5), sgmc.Laplace(0, 2), sgmc.StudentT(3, 0, 2)]


def uses_sufficient_rows(trace):
    return trace.settings["exact"] and result_of(trace).run.plan.sufficient is not None


def gaussian(rows=3000):
    X, y = regression("gaussian", rows, 4)
    return X, y, {"offset": np.sin(np.arange(rows)), "weights": np.arange(rows) % 3 / 2}


@given(
    st.integers(0, 2**32),
    st.sampled_from([np.asarray, sparse.csr_array]),
    st.sampled_from(PRIORS),
    st.sampled_from(["plain", "duplicate", "far column", "far response", "close fit", "empty"]),
)
def test_they_have_the_density_of_all_the_rows(seed, form, prior, trouble):
    """Out to many sds, and to the rounding error of the rows themselves."""
    rng = np.random.default_rng(seed)
    X, y, extras = gaussian(500)
    X[:, 1:] *= 10 ** rng.uniform(-3, 3, 3)
    if trouble == "duplicate":
        X[:, 3] = X[:, 2]
    elif trouble == "far column":
        X[:, 1] += 1e7 * X[:, 1].std()
    elif trouble == "far response":
        y, prior = y + 1e8, None
    elif trouble == "close fit":
        y = extras["offset"] + X @ (1 / np.abs(X).max(axis=0)) * 1e-2 + 1e-8 * y
    elif trouble == "empty":
        X[:, 2] = 0
    model = sgmc.GLM(form(X), y, "gaussian", prior, **extras)._density
    with np.errstate(all="ignore"):
        metric = model.laplace(map).metric
    few = model.with_rows(model.sufficient_rows(metric, map))
    assert few.n_rows == 5
    x = metric.to_target(rng.normal(size=(20, 5)) * np.geomspace(0.1, 5, 20)[:, None])
    tolerance = 1e-9 if trouble in ("plain", "empty") else 1e-4
    np.testing.assert_allclose(few.log_density(x), model.log_density(x), rtol=0, atol=tolerance)
    gradients = (metric.pull(each.gradient(x)) for each in (few, model))
    np.testing.assert_allclose(*gradients, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("origin", "levels"), [(0, 1200), (1e6, 1200), (0, 120)])
def test_a_wide_factor_keeps_them_sparse(origin, levels):
    """Its dummies add up to the intercept and lie among the other columns, and one is empty."""
    X, y, extras = gaussian(20_000)
    X[:, 2] += origin
    codes = np.random.default_rng(0).integers(1, levels, len(y))
    dummies = sparse.csr_array((np.ones(len(y)), codes, np.arange(len(y) + 1)))
    X = sparse.hstack([X[:, :2], dummies, X[:, 2:]], format="csr")
    X = X if levels > 1000 else X.toarray()
    model = sgmc.GLM(X, y + np.cos(codes), "gaussian", sgmc.Normal(0, 1), **extras)._density
    assert model.gains_by_sufficient_rows(np.zeros(model.dim), np.float64)
    few = model.with_rows(model.sufficient_rows(None, map))
    assert few.n_rows == model.dim and few.rows.X.nnz < 6 * model.dim
    x = np.random.default_rng(1).normal(0, 0.1, (5, model.dim))
    x[:, 0] -= origin * x[:, levels + 2]
    prior = model.log_prior(x)
    np.testing.assert_allclose(few.log_density(x) - prior, model.log_density(x) - prior, rtol=1e-9)


def test_the_default_run_with_a_wide_factor_matches_the_closed_form():
    """Given sigma the coefficients are normal, and with this many rows sigma is nearly known."""
    X, y = regression("gaussian", 20_000, 3)
    dummies = sparse.csr_array((np.ones(len(y)), np.arange(len(y)) % 120, np.arange(len(y) + 1)))
    X = sparse.hstack([X, dummies], format="csr")
    trace = sgmc.sample(sgmc.GLM(X, y, "gaussian", sgmc.Normal(0, 1)), draws=2500, seed=0)
    assert uses_sufficient_rows(trace)
    variance = np.mean(trace["sigma"] ** 2)
    cov = np.linalg.inv((X.T @ X).toarray() / variance + np.eye(123))
    beta = cov @ (X.T @ y) / variance
    sigma = np.sqrt(np.sum((y - X @ beta) ** 2) / (len(y) - 122))
    assert_correct(trace, np.r_[beta, sigma], np.r_[np.diag(cov) ** 0.5, sigma / 40_000**0.5])


@pytest.mark.parametrize(
    ("sampler", "backend"),
    [(None, "cpu"), (sgmc.HMC(), "cpu"), (sgmc.MALA(), "cpu"), (sgmc.MALA(), "numpy")],
)
def test_a_tuned_run_matches_the_closed_form(sampler, backend):
    """Under flat priors the coefficients are Student's t, and 1 / sigma^2 is a gamma."""
    X, y, extras = gaussian(60)
    model = sgmc.GLM(X, y, "gaussian", sgmc.Flat(), sgmc.Flat(), **extras)
    trace = sgmc.sample(model, sampler, draws=500, chains=32, seed=0, backend=backend)
    assert uses_sufficient_rows(trace)
    w, z = extras["weights"], y - extras["offset"]
    inverse = np.linalg.inv(X.T * w @ X)
    beta = inverse @ (X.T * w) @ z
    squares, df = w @ (z - X @ beta) ** 2, w.sum() - 5
    assert_mean(trace.draws[..., :4], beta)
    assert_mean((trace.draws[..., :4] - beta) ** 2, np.diag(inverse) * squares / (df - 2))
    assert_mean(trace["sigma"], np.sqrt(squares / 2) / special.poch((df - 1) / 2, 0.5))
    assert_mean(trace["sigma"] ** 2, squares / (df - 2))


@pytest.mark.parametrize("sampler", [None, sgmc.HMC()])
def test_numpy_takes_the_same_trajectories_on_them(sampler):
    X, y, extras = gaussian(60)
    model = sgmc.GLM(X, y, "gaussian", sgmc.Flat(), sgmc.Flat(), **extras)
    options = {"draws": 20, "warmup": 0, "seed": 0, "check": False}
    cpu, plain = (sgmc.sample(model, sampler, backend=b, **options) for b in ("cpu", "numpy"))
    assert uses_sufficient_rows(cpu) and uses_sufficient_rows(plain)
    np.testing.assert_allclose(plain.draws, cpu.draws, atol=1e-6)


def test_every_way_to_run_makes_the_same_rows(tmp_path):
    X, y, extras = gaussian()
    model, options = sgmc.GLM(X, y, "gaussian", **extras), {"seed": 0, "check": False, "warmup": 9}
    whole = sgmc.sample(model, draws=30, threads=1, **options)
    assert uses_sufficient_rows(whole)
    part = sgmc.sample(model, draws=10, store=tmp_path, **options)
    with ThreadPoolExecutor(2) as executor:
        spread = sgmc.sample(model, draws=30, executor=executor, **options)
    chain = sgmc.Chain(model, threads=2, **options)
    chained = np.hstack([chain.advance(10), pickle.loads(pickle.dumps(chain)).advance(20)])
    unpickled = pickle.loads(pickle.dumps(sgmc.sample(model, draws=10, **options)))
    resumed = (sgmc.resume(start, model, draws=20).draws for start in (part, unpickled))
    for draws in (spread.draws, chained, *resumed):
        assert np.array_equal(draws, whole.draws)


def test_chains_come_in_from_a_far_start_on_them(monkeypatch):
    sizes, iterate = set(), CpuBackend.iterate

    def noted(backend, *arguments):
        sizes.add(backend.density.n_rows)
        return iterate(backend, *arguments)

    monkeypatch.setattr(CpuBackend, "iterate", noted)
    model = sgmc.GLM(*gaussian()[:2], "gaussian")
    trace, fit = sgmc.sample(model, init=30.0, draws=2500, seed=0), sgmc.laplace(model)
    assert_correct(trace, fit.mode, fit.sd)
    assert sizes == {5}


@pytest.mark.usefixtures("by_rows")
def test_data_on_disk_is_read_no_more_for_more_draws():
    X, y, _ = gaussian()

    def reads(draws, init=None):
        watched = Watched(X, 500)
        model = sgmc.GLM(watched, y, "gaussian")
        trace = sgmc.sample(model, draws=draws, init=init, seed=0, check=False)
        assert uses_sufficient_rows(trace)
        return len(watched.chunks_read())

    assert reads(1) == reads(50) < 15 * 6
    assert reads(1, init=1.0) <= reads(1) + 6


@pytest.mark.parametrize(("weight", "is_fine"), [(1, True), (1e4, False)])
def test_float32_has_them_only_while_it_can_hold_the_density(weight, is_fine):
    X, y, _ = gaussian(50_000)
    model = sgmc.GLM(X, y, "gaussian", weights=np.full(len(y), weight))
    assert model._density.gains_by_sufficient_rows(np.zeros(5), np.float32) == is_fine
    if is_fine:
        trace, fit = sgmc.sample(model, chains=32, seed=0, dtype="float32"), sgmc.laplace(model)
        assert uses_sufficient_rows(trace)
        assert_mean(trace.draws[..., :4], fit.mode[:4])
        assert_mean((trace.draws - fit.mode) ** 2, fit.sd**2)


def test_float32_bears_a_response_far_from_zero():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(300_000), rng.normal(size=(300_000, 4))].astype(np.float32)
    model = sgmc.GLM(X, rng.normal(X @ [100, 0.5, -0.3, 0.2, 0.1]), "gaussian")
    trace, fit = sgmc.sample(model, draws=2500, seed=0), sgmc.laplace(model)
    assert uses_sufficient_rows(trace) and trace.settings["dtype"] == "float32"
    assert_correct(trace, fit.mode, fit.sd)


def test_an_executor_is_sent_only_the_sufficient_rows(monkeypatch):
    sent, make = set(), Parcel.__init__

    def noted(parcel, density, *rest, **named):
        sent.add(density.n_rows)
        make(parcel, density, *rest, **named)

    monkeypatch.setattr(Parcel, "__init__", noted)
    with ThreadPoolExecutor(2) as executor:
        sgmc.sample(sgmc.GLM(*gaussian()[:2], "gaussian"), seed=0, executor=executor)
    assert sent == {5}
