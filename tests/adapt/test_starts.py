"""No proper density with one mode needs an `init`, and a poor one does no harm."""

import numpy as np
import pytest
from hard_shapes import sleepstudy, sleepstudy_moments
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_moments, regression

import sgmc
from sgmc._adapt.guarded import Guarded
from sgmc._adapt.starts import find_mass

EXPONENTS = st.lists(st.integers(-7, 7), min_size=3, max_size=3)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(EXPONENTS, st.integers(0, 6), st.sampled_from([8.0, np.inf]))
def test_the_mass_is_found_at_any_distance_and_scale(exponents, distance, df):
    """A correlated normal or Student-t, whose tails give a far start little to go by."""
    scale, shape = 10.0 ** np.array(exponents), np.array([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]])
    centre, precision = scale * 10.0**distance * [1, -1, 0.5], np.linalg.inv(shape)

    def both(x):
        z = (x - centre) / scale
        pull = z @ precision
        squares = (pull * z).sum(axis=1)
        if df == np.inf:
            return -squares / 2, -pull / scale
        rate = (df + 3) / (df + squares[:, None])
        return -(df + 3) / 2 * np.log1p(squares / df), -rate * pull / scale

    target = sgmc.Target(log_density_and_gradient=both, dim=3, vectorized=True)
    trace = sgmc.sample(target, chains=16, draws=300, seed=0, check=False)
    assert_moments((trace.draws - centre) / scale, 0, shape / (1 - 2 / df))


def test_a_location_is_found_although_its_scale_could_explain_the_start():
    y = np.random.default_rng(0).normal(3e5, 0.02, 30)

    def both(x):
        z = (y - x[0]) * np.exp(-x[1])
        return -30 * x[1] - z @ z / 2, np.array([z.sum() * np.exp(-x[1]), z @ z - 30])

    target = sgmc.Target(log_density_and_gradient=both, dim=2)
    trace = sgmc.sample(target, chains=16, draws=300, seed=0)
    # The mean is a Student-t with 29 degrees of freedom.
    assert_moments((trace.draws[..., :1] - y.mean()) / y.std() * 27**0.5, 0, [[1]])


def test_a_chain_that_is_stranded_far_below_the_rest_is_dropped():
    """A named sampler gets no jumps, so nothing else would bring it back."""
    mixture = sgmc.GaussianMixture([0, 60], cov=[1, 1], weights=[1, 1e-15])
    trace = sgmc.sample(mixture, sgmc.HMC(), init=[[0], [1], [60], [-1]], seed=0)
    assert np.abs(trace.draws).max() < 6


@pytest.mark.parametrize("centred", [True, False])
def test_a_hierarchy_recovers_from_a_start_far_up_its_ridge(centred):
    init = {"a": -400, "sd_a": 600, "sd_b": 1e-3}
    trace, (mean, sd) = sgmc.sample(sleepstudy(centred), init=init, seed=0), sleepstudy_moments()
    # The run has an effective size of at least 400, or it would have warned.
    assert (np.abs(trace.mean()[:6] - mean) / sd).max() < 4.5 / 400**0.5


def test_a_correlated_mode_of_equal_weight_keeps_its_chains():
    """By each coordinate's sd given the rest, that mode would seem to have next to no mass."""
    ridge = 0.003 * np.eye(10) + 1e3 * np.diag(np.arange(10) >= 5)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]
    mixture = sgmc.GaussianMixture([[-300] * 10, [300] * 10], [np.eye(10), turn @ ridge @ turn.T])
    starts = mixture.means.repeat(2, axis=0)
    with np.errstate(all="ignore"):
        rng, guarded = np.random.default_rng(0), Guarded(mixture._density)
        points, _ = find_mass(guarded, starts, 1.0, np.full(10, 1e9), rng)
    assert np.array_equal(np.sign(points[:, 0]), [-1, -1, 1, 1])


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_rotation_brings_in_chains_that_begin_far_from_its_centre(family):
    model = sgmc.GLM(*regression(family, 3000), family)
    trace = sgmc.sample(model, init=[0.5, 0.5, -0.5], warmup=0, draws=60, seed=0, check=False)
    fit = sgmc.laplace(model)
    assert trace.settings["integrator"] == "rotation"
    assert np.abs((trace.draws[:, 30:] - fit.mode) / fit.sd).max() < 5


@pytest.mark.parametrize("seed", range(3))
def test_a_gradient_that_never_changes_does_not_mislead_tuning(seed):
    def both(x):
        return np.where(x[:, 0] > -1, -x[:, 0] - x[:, 1] ** 2 / 2, -np.inf), -(x ** [0, 1])

    target = sgmc.Target(log_density_and_gradient=both, dim=2, vectorized=True)
    trace = sgmc.sample(target, chains=16, draws=100, seed=seed, check=False)
    assert_moments(trace.draws, 0, np.eye(2))
