"""A run on data that is too large to load is the one on the same data in memory."""

import tracemalloc

import numpy as np
import pytest
from file_arrays import KINDS, Watched, draws, logistic_model
from support import FAMILIES, assert_correct, cases_of_models, regression

import sgmc
from sgmc._data import chunked

pytestmark = pytest.mark.usefixtures("by_rows")


@pytest.mark.parametrize("kind", KINDS)
def test_a_tuned_run_is_the_one_on_memory(keep, kind):
    X, y = regression("logistic", 9000, 4)
    model = sgmc.GLM(keep(X, kind, 4000), keep(y, kind, 2500))
    assert isinstance(model._density.rows.X, chunked.Chunked) and isinstance(
        model._density.rows.y, chunked.Chunked
    )
    found, expected = draws(model, sgmc.SGHMC()), draws(sgmc.GLM(X, y), sgmc.SGHMC())
    # Dask adds up its chunks in another order.
    np.testing.assert_allclose(found, expected, 1e-7 if kind == "dask" else 0)


STATED = [
    (sgmc.SGLD(sgmc.PolynomialDecay(1e-4, 1, 0.3)), sgmc.Minibatch(101)),
    (sgmc.SGHMC(0.003, 5.0, n_steps=3), sgmc.Minibatch(33, "subset", 1)),
    (sgmc.SGHMC(0.003, 5.0), sgmc.Minibatch(70, "weighted", 2)),
    (sgmc.HMC(0.003, 3, metropolis=False), sgmc.Minibatch(30, "replacement")),
    (sgmc.SGHMC(0.001, 50.0, integrator="ubu"), sgmc.Minibatch(70)),
    (sgmc.SGNHT(0.003, 5.0), sgmc.Minibatch(70)),
    # These need all the rows.
    (sgmc.HMC(0.003, 2), None),
    (sgmc.AMAGOLD(0.003, 5.0, 2), sgmc.Minibatch(70, "replacement")),
    (sgmc.SGLD(1e-5), sgmc.Minibatch(70, control_variate=1, recentre=9)),
]


@pytest.mark.parametrize(("sampler", "minibatch"), STATED)
def test_a_stated_sampler_gives_the_same_bits_over_many_pieces(keep, sampler, minibatch, dtype):
    X, y = regression("poisson", 1500, 4)
    X, rng = X.astype(dtype), np.random.default_rng(0)
    extras = {"offset": rng.normal(0, 0.1, 1500), "weights": rng.integers(0, 3, 1500)}
    options = {"minibatch": minibatch, "thin": 3, "draws": 40 if minibatch else 5}
    found = draws(sgmc.GLM(keep(X), y, "poisson", **extras), sampler, **options)
    assert np.array_equal(found, draws(sgmc.GLM(X, y, "poisson", **extras), sampler, **options))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_its_prior_mode_and_exact_chain(keep, family):
    X, y = regression(family, 300)
    file, memory = sgmc.GLM(keep(np.asfortranarray(X)), keep(y), family), sgmc.GLM(X, y, family)
    assert repr(file) == repr(memory)
    assert np.array_equal(sgmc.laplace(file).cov, sgmc.laplace(memory).cov)
    found, expected = (draws(m, sgmc.HMC(0.02, 2), draws=3, warmup=0) for m in (file, memory))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_replicas_swap_on_all_the_rows(keep):
    X, y = regression("logistic")
    sampler = sgmc.ReplicaExchange(sgmc.SGLD(1e-3), [1, 2], swap_every=5)
    found = draws(sgmc.GLM(keep(X, "hdf5"), y), sampler, minibatch=50, draws=10)
    np.testing.assert_allclose(found, draws(sgmc.GLM(X, y), sampler, minibatch=50, draws=10))


def test_a_failed_read_keeps_the_draws_so_far():
    X, y = regression("logistic", 5000)
    watched = Watched(X, 5000)
    model = sgmc.GLM(watched, y)
    watched.broken = len(watched.reads) + 2
    with pytest.raises(OSError, match="disk is gone") as caught:
        draws(model, sgmc.SGLD(1e-5), minibatch=50, draws=500)
    kept = caught.value.trace.draws
    assert 50 < kept.shape[1] < 500
    expected = draws(sgmc.GLM(X, y), sgmc.SGLD(1e-5), minibatch=50, draws=kept.shape[1])
    assert np.array_equal(kept, expected)


@pytest.mark.parametrize("kind", ["hdf5", "dask"])
def test_other_models_read_files_too(keep, kind):
    X, y = regression("logistic", 3000)
    kept = keep(X.astype(">f4"), kind, 1700), keep(y, kind, 2000)
    for make, sampler in [(logistic_model, sgmc.SGLD(1e-4)), *cases_of_models("ON_FILES").values()]:
        models = make(*kept), make(X.astype("f4"), y)
        assert isinstance(models[0]._density.row_arrays()[0], chunked.Chunked)
        point = np.full(models[0].dim, 0.3)
        np.testing.assert_allclose(*(m.gradient(point) for m in models), 1e-5, 1e-6)
        np.testing.assert_allclose(*(draws(m, sampler, minibatch=100) for m in models), atol=1e-4)
    X[2500, 2] = np.nan
    with pytest.raises(ValueError, match=r"data\[0\] has 1 missing.*row 2500"):
        logistic_model(keep(X, kind), y)


def test_memory_stays_far_below_a_narrow_file_and_rare_rows_are_heard(keep):
    X, y = regression("logistic", 700_000, 6)
    X[:, 5] = np.arange(len(X)) >= len(X) - 150
    X = X.astype(np.float32)
    kept = keep(X), keep(y)
    sgmc.sample(sgmc.GLM(X[-500:], y[-500:]), sgmc.SGHMC(), seed=0)  # imports
    tracemalloc.start()
    try:
        trace = sgmc.sample(sgmc.GLM(*kept), seed=0, threads=1, draws=600)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert trace.settings["minibatch"].size <= 64
    normal = sgmc.laplace(sgmc.GLM(X, y))
    assert_correct(trace, normal.mode, normal.sd)
