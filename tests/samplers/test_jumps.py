"""Several modes under default settings: the search for them, and the jumps between them."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special
from support import assert_correct, assert_mean

import sgmc
from sgmc._adapt import mode_search
from sgmc._samplers import automatic

TWO = sgmc.GaussianMixture([-4, 4], [0.25, 0.06], [0.3, 0.7])
TILTED = [[[1, 0.99], [0.99, 1]], [[1, -0.99], [-0.99, 1]], [[1e-4, 0], [0, 4]]]
MIXTURES = {
    "two": TWO,
    "narrow": sgmc.GaussianMixture(np.outer([-2, 2], np.eye(5)[0]), [1, 1e-3]),
    "far": sgmc.GaussianMixture([-1000, 50, 3000], [0.01, 1, 4], [2, 5, 3]),
    "tilted": sgmc.GaussianMixture([[0, 0], [20, 0], [0, 20]], TILTED),
    "spike": sgmc.GaussianMixture([0, 0], [1, 1e-4]),
}


def only_density(mixture):
    return sgmc.Target(
        mixture._density.gradient, mixture._density.log_density, dim=mixture.dim, vectorized=True
    )


def assert_mixture(trace, mixture):
    variances = np.array([component.variances for component in mixture._density.components])
    mean = mixture.weights @ mixture.means
    assert_mean(trace.draws, mean)
    squares = mixture.weights @ (variances + (mixture.means - mean) ** 2)
    assert_mean((trace.draws - mean) ** 2, squares)
    assert trace.settings["modes"] == len(mixture.means) and "modes" in trace.settings["chosen"]


@pytest.mark.parametrize("name", MIXTURES)
def test_a_mixture_gets_all_its_modes(name):
    trace = sgmc.sample(MIXTURES[name], chains=32, draws=200, seed=0, check=False)
    assert_mixture(trace, MIXTURES[name])
    assert trace.settings["exact"]


@pytest.mark.parametrize("name", ["far", "tilted"])
def test_modes_are_found_from_the_density_alone(name):
    mixture = MIXTURES[name]
    options = {"init": mixture.means[0], "chains": 32, "draws": 200, "check": False}
    assert_mixture(sgmc.sample(only_density(mixture), seed=0, **options), mixture)


def test_the_search_finds_a_whole_grid():
    grid = sgmc.GaussianMixture(list(itertools.product(range(-4, 5, 2), repeat=2)), 0.03)
    with np.errstate(all="ignore"):
        found = mode_search.find_modes(
            only_density(grid)._density, grid.means[:1], 1.0, 300.0, 0, 0, patience=1
        )
    np.testing.assert_allclose(found.weights, np.full(25, 0.04), atol=0.005)


def test_a_small_model_gets_modes_that_are_not_normal():
    y = np.random.default_rng(0).normal(4, 1, 12)
    model = sgmc.Model(
        lambda m, y: 2 * m * (y - m**2),
        lambda m, y: -((y - m**2) ** 2) / 2,
        data=y,
        dim=1,
        prior=sgmc.Normal(0.3, 1),
    )
    grid = np.linspace(-4, 4, 2001)
    mass = scipy.special.softmax(-((y[:, None] - grid**2) ** 2).sum(0) / 2 - (grid - 0.3) ** 2 / 2)
    mean = mass @ grid
    assert_correct(sgmc.sample(model, seed=0), mean, math.sqrt(mass @ (grid - mean) ** 2))


@pytest.mark.parametrize("init", [None, 0.0])
def test_chains_leave_a_mode_of_no_weight(init):
    target = only_density(sgmc.GaussianMixture([0, 30], 1, [1e-9, 1]))
    assert_correct(sgmc.sample(target, init=init, seed=0), 30, 1)


def test_one_mode_keeps_its_draws_and_the_search_costs_little(monkeypatch):
    calls = []

    def log_density(x):
        calls.append(x)
        # math.exp raises far out, where only the search goes.
        return 3 * x[0] - math.exp(x[0]) - x[1] ** 2 / 2

    def gradient(x):
        calls.append(x)
        return [3 - math.exp(x[0]), -x[1]]

    searched = sgmc.sample(sgmc.Target(gradient, log_density, dim=2), seed=0)
    with_search = len(calls)
    calls.clear()
    monkeypatch.setattr(automatic, "can_search", lambda _: False)
    plain = sgmc.sample(sgmc.Target(gradient, log_density, dim=2), seed=0)
    assert np.array_equal(searched.draws, plain.draws) and searched.settings["modes"] is None
    assert with_search < 1.15 * len(calls)


def test_a_named_sampler_gets_no_jumps():
    trace = sgmc.sample(TWO, sgmc.HMC(), init=-4, draws=200, seed=0, check=False)
    assert (trace.draws < 0).all()


def test_too_many_modes_are_reported(monkeypatch):
    monkeypatch.setattr(mode_search, "MOST_MODES", 2)
    target = only_density(sgmc.GaussianMixture([-20, 0, 20], 1))
    with pytest.warns(sgmc.SamplingWarning, match="may miss the rest"):
        sgmc.sample(target, draws=10, seed=0, check=False)


def test_jumps_do_not_depend_on_how_a_run_is_carried_out(tmp_path):
    target, options = MIXTURES["tilted"], {"warmup": 3, "seed": 0, "check": False}
    whole = sgmc.sample(target, draws=30, threads=1, **options).draws
    with ThreadPoolExecutor(3) as executor:
        sgmc.sample(target, draws=7, store=tmp_path / "run", executor=executor, **options)
    assert np.array_equal(sgmc.resume(tmp_path / "run", target, draws=23).draws, whole)
    plain = sgmc.sample(target, draws=30, backend="numpy", **options).draws
    np.testing.assert_allclose(plain, whole, atol=1e-6)
