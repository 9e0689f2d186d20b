"""Far starts, default batches and the remedies that warnings name, across the samplers."""

import numpy as np
import pytest

import sgmc

CORRELATED = sgmc.Gaussian([1, -2], [[1, 0.08], [0.08, 0.01]])


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    return sgmc.GLM(X, rng.logistic(size=len(X)) < X[:, 0])


def warned(target, sampler, **options):
    with pytest.warns(sgmc.SamplingWarning):
        return " ".join(map(str, sgmc.sample(target, sampler, seed=0, **options).warnings))


@pytest.mark.parametrize("init", [1.0, 1000.0])
def test_subsampled_chains_come_in_from_any_start(model, init):
    fit = sgmc.laplace(model)
    trace = sgmc.sample(model, sgmc.SubsampledMH(), init=init, seed=0)
    assert np.abs((trace.mean() - fit.mode) / fit.sd).max() < 0.15
    assert trace.sd() == pytest.approx(fit.sd, rel=0.07)


def test_a_thermostat_is_right_on_batches_given_as_a_size(model):
    fit = sgmc.laplace(model)
    options = {"init": fit.mode, "warmup": 50_000, "thin": 30, "seed": 0, "check": False}
    trace = sgmc.sample(model, sgmc.SGNHT(1e-3, 1.0), minibatch=100, **options)
    assert trace.settings["minibatch"].scheme == "subset"
    # The noise differs between directions, which one thermostat evens out only on average.
    assert np.mean(trace.sd() / fit.sd) == pytest.approx(1, abs=0.07)


def test_a_thermostat_that_runs_cold_is_not_told_to_shorten_its_step(model):
    text = warned(model, sgmc.SGNHT(1e-3, 1.0), minibatch=sgmc.Minibatch(100), thin=10)
    assert "thermostat has settled" in text
    assert "scheme='subset'" in text
    assert "divide step_size" not in text


def test_diagonal_fisher_scoring_keeps_only_settings_that_it_has_run():
    assert "diagonal=False" in warned(CORRELATED, sgmc.SGFS(0.5, diagonal=True), thin=20)


def test_cycles_that_cool_the_chains_are_named():
    text = warned(CORRELATED, sgmc.SGHMC(sgmc.Cyclical(0.05, 100)), thin=20)
    assert "lower exploration" in text
    assert "divide step_size" not in text


def test_replica_exchange_is_not_told_to_use_replica_exchange():
    ladder = sgmc.ReplicaExchange(sgmc.HMC(0.5, 3), [1, 2], swap_every=50)
    text = warned(sgmc.GaussianMixture([-20, 20], 1), ladder, chains=2, init=[[-20], [20]])
    assert "hotter temperatures" in text
    assert "ReplicaExchange can join" not in text
