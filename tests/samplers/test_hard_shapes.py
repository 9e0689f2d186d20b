"""With nothing tuned: funnels, bananas and hierarchies. Any warning fails a test."""

import hard_shapes
import numpy as np
import pytest
from hard_shapes import schools_moments, sleepstudy, sleepstudy_moments
from support import assert_mean, assert_moments

import sgmc
from sgmc._results.diagnostics.convergence import Series

# A target, what to take of its draws, their means and sds, and the error of those in sds.
CASES = {
    "funnel": lambda: (hard_shapes.funnel(), hard_shapes.unfunnelled, 0, 1, 0),
    "banana": lambda: (hard_shapes.banana(), hard_shapes.unbent, 0, 1, 0),
    "schools": lambda: (hard_shapes.schools(), with_log_tau, *schools_moments(), 0),
    "centred": lambda: (sleepstudy(True), first_six, *sleepstudy_moments(), 3554**-0.5),
    "non-centred": lambda: (sleepstudy(False), first_six, *sleepstudy_moments(), 3554**-0.5),
}
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))]


def with_log_tau(draws):
    return np.dstack([draws, np.log(draws[..., 1])])


def first_six(draws):
    return draws[..., :6]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("sampler", [None, sgmc.NUTS()], ids=["automatic", "NUTS"])
@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=pytest.mark.slow if c == "non-centred" else ()) for c in CASES]
)
def test_they_are_right_with_no_warning(case, sampler, seed):
    target, take, mean, sd, error_of_reference = CASES[case]()
    trace = sgmc.sample(target, sampler, seed=seed)
    x = take(trace.draws)
    found_mean, found_sd = x.mean(axis=(0, 1)), x.std(axis=(0, 1))
    series = Series((x - found_mean) / found_sd)
    gaps = (found_mean - mean) / sd, found_sd / sd - 1
    errors = series.error_of_mean(trace.weights), series.error_of_sd(trace.weights)
    assert np.max(errors) < 0.06
    assert (np.abs(gaps) < 4.5 * np.hypot(errors, error_of_reference)).all()
    assert not np.any(trace.stats.get("blown_up", 0))


def test_the_neck_of_the_funnel_gets_its_share():
    trace = sgmc.sample(hard_shapes.funnel(), draws=5000, seed=0)
    # Beyond 2.5 sds lie 0.62%, of which 20,000 draws have a binomial error of 0.056%.
    assert abs((trace["v"] < -7.5).mean() - 0.0062) < 0.0025
    assert trace.settings["centring"] == "by v"


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_so_does_a_neck_that_warm_up_hardly_enters(seed):
    target, values, chances = hard_shapes.thin_neck()
    x = sgmc.sample(target, draws=8000, seed=seed, check=False)["log_tau"].reshape(32, -1)
    mean = chances @ values
    assert_mean(x < -2, chances[values < -2].sum())  # 6 sds down, and 0.4% of the mass
    assert_mean((x - mean) ** 2, chances @ (values - mean) ** 2)


def test_the_summary_says_which_sds_are_rough():
    text = " ".join(str(sgmc.sample(hard_shapes.funnel(), seed=0).summary()).split())
    assert "set the scale of some, such as 'x" in text and "Prefer medians" in text


def test_a_normal_density_takes_one_rotation_a_draw():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(20, 20)) * np.geomspace(1e-3, 1e3, 20)
    target = sgmc.Gaussian(rng.normal(0, 1e3, 20), root.T @ root)
    settings = sgmc.sample(target, seed=0).settings
    assert (settings["integrator"], settings["n_steps"], settings["steps_per_draw"]) == (
        "rotation",
        1,
        1,
    )
    assert "centring" not in settings


def test_a_wide_tail_behind_a_normal_core_gets_its_share():
    mixture = sgmc.GaussianMixture(np.zeros((2, 2)), [1, 25], [0.98, 0.02])._density
    target = sgmc.Target(mixture.gradient, mixture.log_density, dim=2, vectorized=True)
    trace = sgmc.sample(target, sgmc.HMC(), chains=32, draws=500, seed=0, check=False)
    assert "integrator" not in trace.settings
    assert_moments(trace.draws, 0, 1.48 * np.eye(2))
