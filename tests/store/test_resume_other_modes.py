"""Changes to a target that do not show beside the first chain, or in the digest of the data."""

import pickle

import numpy as np
import pytest

import sgmc

OPTIONS = {"draws": 10, "warmup": 0, "seed": 0, "check": False}


def assert_refused(own, other, folder, reason, **options):
    sgmc.sample(own, store=folder, **OPTIONS, **options)
    pickled = pickle.loads(pickle.dumps(sgmc.sample(own, **OPTIONS, **options)))
    for run in (folder, pickled):
        with pytest.raises(ValueError, match=reason):
            sgmc.resume(run, other, draws=1)
        assert sgmc.resume(run, own, draws=1).draws.shape[1] == 11


@pytest.mark.parametrize(
    ("means", "weights"),
    [
        ([-90, 9, 50], [0.2, 0.7, 0.1]),
        ([-91, 9, 50], [0.1, 0.7, 0.2]),
        ([-90, 9, 60], [0.1, 0.7, 0.2]),
    ],
)
def test_a_change_to_any_mode_is_refused(means, weights, tmp_path):
    own = sgmc.GaussianMixture([-90, 9, 50], 0.2, [0.1, 0.7, 0.2])
    other = sgmc.GaussianMixture(means, 0.2, weights)
    assert_refused(own, other, tmp_path / "run", "is different", chains=1)


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": sgmc.HMC(0.1, 5), "init": [[-9], [9], [9], [-9]]},
        {"sampler": sgmc.ReplicaExchange(), "chains": 1},
    ],
)
def test_other_weights_are_refused_under_a_named_sampler(options, tmp_path):
    own, other = (sgmc.GaussianMixture([-9, 9], 0.2, [w, 1 - w]) for w in (0.3, 0.6))
    assert_refused(own, other, tmp_path / "run", "log density is different", **options)


def test_an_offset_that_became_the_weights_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    X, column = np.c_[np.ones(100), rng.normal(size=100)], rng.uniform(1, 2, 100)
    data = X, rng.poisson(column), "poisson", sgmc.Normal(0, 5)
    own, other = sgmc.GLM(*data, offset=column), sgmc.GLM(*data, weights=column)
    assert_refused(own, other, tmp_path / "run", "with an offset")
