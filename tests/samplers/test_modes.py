"""Mixtures, the cyclical schedule and replica exchange."""

import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from support import assert_mean

import sgmc
from sgmc._core.schedules import exploring
from sgmc._engine.plan import Keeping

GRID = np.array(list(itertools.product(range(-4, 5, 2), repeat=2)))
UNEQUAL = sgmc.GaussianMixture([[-4, 0], [4, 2]], [0.25, 0.06], [0.3, 0.7])


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 3), st.integers(0, 2**32))
def test_a_mixture_is_the_sum_of_its_parts(count, dim, rank, seed):
    rng = np.random.default_rng(seed)
    means, weights, x = rng.normal(size=(count, dim)), rng.random(count), rng.normal(size=(5, dim))
    roots = rng.normal(size=(count, dim, dim))
    full, sizes = roots @ roots.mT + np.eye(dim), 0.5 + rng.random(count)
    cov = [sizes[0], sizes, full[0], full][rank]
    each = cov if rank % 2 else [cov] * count
    normals = map(scipy.stats.multivariate_normal, means, each)
    density = sum(w * normal.pdf(x) for w, normal in zip(weights, normals, strict=True))
    target = sgmc.GaussianMixture(means, cov, weights)
    np.testing.assert_allclose(np.diff(target.log_density(x)), np.diff(np.log(density)), atol=1e-9)
    up, down = (target.log_density(x[0] + side * np.eye(dim)) for side in (1e-6, -1e-6))
    np.testing.assert_allclose(target.gradient(x[0]), (up - down) / 2e-6, atol=1e-6)
    assert np.isfinite(target.gradient(1e4 * x)).all()


def modes_visited(step_size):
    """With the paper's rule: 100 draws within 0.25 of the mode."""
    target, starts = sgmc.GaussianMixture(GRID, 0.03), np.random.default_rng(0).normal(size=(8, 2))
    sampler = sgmc.SGLD(step_size)
    draws = 37_500 if isinstance(step_size, sgmc.Cyclical) else 50_000
    options = {"chains": 8, "warmup": 0, "init": starts, "seed": 0, "check": False}
    x = sgmc.sample(target, sampler, draws=draws, **options).draws
    near = [((x - mode) ** 2).sum(axis=2) < 0.25**2 for mode in GRID]
    return (np.sum(near, axis=2) >= 100).sum(axis=0).mean()


def test_a_cyclical_chain_visits_more_modes():
    """Each chain has 50,000 gradients."""
    cyclical = modes_visited(sgmc.Cyclical(0.09, 1000))
    decaying = max(modes_visited(sgmc.PolynomialDecay(a, 1, 0.55)) for a in (0.05, 0.15))
    assert cyclical >= 2 * decaying


@given(st.integers(0, 40), st.integers(1, 9), st.integers(2, 12), st.floats(0, 0.99))
def test_exploration_keeps_no_draws(warmup, thin, period, exploration):
    cycle = sgmc.Cyclical(0.01, period, exploration)
    options = {"draws": 7, "warmup": warmup, "thin": thin, "seed": 0, "check": False}
    trace = sgmc.sample(sgmc.DoubleWell(), sgmc.SGLD(cycle), **options)
    t = np.arange(warmup, 2000)
    kept = t[t % period >= exploring(cycle)][thin - 1 :: thin][:7]
    assert Keeping(warmup, thin, period, exploring(cycle)).iteration(6) == kept[-1]
    np.testing.assert_allclose(
        trace.stats["step_size"], 0.005 * (1 + np.cos(np.pi * (kept % period) / period))
    )
    # The same run, spelt out with plain schedules.
    plain = sgmc.SGLD(lambda t: float(cycle(t)), lambda t: float(t % period >= exploring(cycle)))
    options.update(draws=kept[-1] + 1, warmup=0, thin=1)
    every = sgmc.sample(sgmc.DoubleWell(), plain, **options)
    np.testing.assert_allclose(trace.draws, every.draws[:, kept], atol=1e-12)


@pytest.mark.parametrize("replicas", [sgmc.HMC(0.2, 5), sgmc.SGHMC(0.1, 2.0)])
def test_replica_exchange_finds_the_weights(replicas):
    sampler = sgmc.ReplicaExchange(replicas, [1, 3, 9, 27, 81])
    thin = 1 if isinstance(replicas, sgmc.HMC) else 10
    options = {"init": [-4, 0], "chains": 64, "thin": thin, "warmup": 300 * thin, "check": False}
    trace = sgmc.sample(UNEQUAL, sampler, seed=0, **options)
    right = trace.draws[..., :1] > 0
    assert right.mean() == pytest.approx(0.7, abs=0.03)
    assert_mean(right, 0.7)
    squares = (trace.draws - np.where(right, *UNEQUAL.means[::-1])) ** 2
    assert_mean(squares / np.where(right, 0.06, 0.25), 1, slack=0.01)
    assert trace.stats["swap_acceptance"].shape == (64, 4)
    assert not (sgmc.sample(UNEQUAL, replicas, seed=0, **options).draws[..., 0] > 0).any()


def test_replica_exchange_needs_no_tuning():
    trace = sgmc.sample(UNEQUAL, sgmc.ReplicaExchange(), init=[-4, 0], chains=48, draws=120, seed=0)
    assert (trace["x0"] > 0).mean() == pytest.approx(0.7, abs=0.03)
    assert trace.settings["exact"]
    assert {"temperatures", "replicas", "step_size"} <= set(trace.settings["chosen"])


def narrow(dim):
    """Equal masses. Heat leaves the narrow mode almost none."""
    means = np.outer([-3, 3], np.eye(dim)[0])
    return sgmc.GaussianMixture(means, [1, 0.01])


@pytest.mark.parametrize(("replicas", "T"), [(sgmc.HMC, 0.8), (sgmc.SGHMC, 1.0)])
def test_jumps_give_a_narrow_mode_its_weight(replicas, T):
    sampler = sgmc.ReplicaExchange(replicas(temperature=T), [1, 2, 4])
    trace = sgmc.sample(narrow(3), sampler, chains=32, draws=100, seed=0, check=False)
    right, odds = trace.draws[..., :1] > 2, 0.1 ** (3 - 3 / T)
    assert trace.settings["modes"] == 2
    assert_mean(right, odds / (1 + odds))
    squares = (trace.draws - np.where(right, *narrow(3).means[::-1])) ** 2
    assert_mean(squares / np.where(right, 0.01, 1), T, slack=0.01)


def test_jumps_are_stored_and_do_not_depend_on_the_chunks(tmp_path):
    sampler, target = sgmc.ReplicaExchange(temperatures=[1, 3]), narrow(1)
    options = {"warmup": 3, "seed": 0, "check": False}
    whole = sgmc.sample(target, sampler, draws=20, **options)
    sgmc.sample(target, sampler, draws=7, store=tmp_path / "run", **options)
    assert np.array_equal(sgmc.resume(tmp_path / "run", target, draws=13).draws, whole.draws)


def test_a_stated_ladder_that_misses_a_mode_is_reported():
    sampler = sgmc.ReplicaExchange(sgmc.HMC(0.5, 3), [1, 2])
    with pytest.warns(sgmc.SamplingWarning, match=r"mode at \[ ?3\..* about 50% of the mass"):
        sgmc.sample(narrow(5), sampler, init=[-3, 0, 0, 0, 0], draws=300, seed=0)


def test_a_ladder_with_a_gap_is_reported():
    sampler = sgmc.ReplicaExchange(sgmc.HMC(0.3, 5), [1, 1.2, 100])
    with pytest.warns(sgmc.SamplingWarning, match="temperatures 1.2 and 100"):
        sgmc.sample(sgmc.Gaussian(np.zeros(10), 1), sampler, draws=400, seed=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sgmc.Cyclical(0.1, 1), "period"),
        (lambda: sgmc.Cyclical(0.1, 10, 1.0), "exploration"),
        (lambda: sgmc.SGLD(0.1, sgmc.Cyclical(1, 10)), "not for temperature"),
        (lambda: sgmc.ReplicaExchange(temperatures=[2, 4]), "rise from 1"),
        (lambda: sgmc.ReplicaExchange([1, 2]), "must be a sampler"),
        (lambda: sgmc.ReplicaExchange(sgmc.SGFS()), "one mode"),
        (lambda: sgmc.sample(sgmc.Target(np.negative, dim=1), sgmc.ReplicaExchange()), "density"),
        (lambda: sgmc.GaussianMixture([0, 1], [1, 2, 3]), "cov has shape"),
        (lambda: sgmc.GaussianMixture([0, 1], 1, [1, -1]), "weights"),
        (lambda: sgmc.GaussianMixture([0, 1], -1), "positive"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("exploration", [0, 0.25])
def test_a_run_that_explores_is_not_called_exact(exploration):
    sampler = sgmc.MALA(sgmc.Cyclical(0.2, 20, exploration))
    trace = sgmc.sample(sgmc.DoubleWell(), sampler, seed=0, check=False)
    assert trace.settings["exact"] == (exploration == 0)
