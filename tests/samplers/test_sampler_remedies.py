"""Far starts, default batches and the remedies that warnings name, across the samplers."""

import re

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


def frictionless(step):
    return sgmc.HMC(step, 50, metropolis=False)


@pytest.mark.parametrize(
    ("target", "sampler", "step", "thin"),
    [
        (sgmc.DoubleWell(2.0), frictionless, 0.1, 1),
        (sgmc.DoubleWell(2.0), lambda step: sgmc.SGHMC(step, 0.1), 0.1, 30),
        (sgmc.DoubleWell(4.0), sgmc.SGLD, 0.05, 10),
        (sgmc.Gaussian(0.0, 1.0), sgmc.SGLD, 1.9, 2),
        (sgmc.Gaussian(0.0, 1.0), lambda step: sgmc.SGHMC(step, 0.1, integrator="euler"), 1.8, 7),
    ],
)
def test_the_advised_step_removes_the_bias_and_is_not_far_too_small(target, sampler, step, thin):
    text = warned(target, sampler(step), draws=10_000, thin=thin)
    assert "only if the density is Gaussian" in text
    divisor = int(re.search(r"divide step_size by (\d+)", text)[1])
    options = {"draws": 10_000, "thin": thin * divisor}
    assert not sgmc.sample(target, sampler(step / divisor), seed=0, **options).warnings
    assert "biased" in warned(target, sampler(2.5 * step / divisor), **options)


def test_noisy_trajectories_are_advised_by_their_second_order():
    text = warned(sgmc.DoubleWell(2.0), frictionless(0.1), draws=10_000)
    assert re.search(r"too hot.*divide step_size by [56],", text)
