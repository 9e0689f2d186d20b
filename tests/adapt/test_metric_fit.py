"""Metrics fitted to draws of normal densities, whose covariances are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgmc._adapt.metric_choice import cheapest
from sgmc._adapt.metric_fit import metric_of_precision, refit
from sgmc._adapt.mixing import mixing
from sgmc._core import Metric

quick = settings(max_examples=12, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32 - 1)
CHEAP, COSTLY = 1e3, 1e9


def unit(dim):
    return Metric.scaled(np.zeros(dim), np.ones(dim))


def orthonormal(rng, count, dim):
    return np.linalg.qr(rng.normal(size=(dim, count)))[0].T


def few_directions(rng, dim, rank):
    sds = 10 ** (rng.choice([-1, 1], rank) * rng.uniform(0.7, 2, rank))
    scale = 10 ** rng.uniform(-1, 1, dim)
    return Metric.stretched(np.zeros(dim), scale, orthonormal(rng, rank, dim), sds)


def refit_to(truth, metric, z, work):
    """On the draws that the true metric makes of z."""
    gradients = metric.pull(truth.inverse.transposed()(-z))
    return refit(metric, truth.to_target(z), gradients, 1.0, work)


def sds_left(truth, metric):
    """Those of the true density along its axes, in the metric."""
    return np.linalg.svd(metric.inverse(truth.forward(np.eye(len(truth.centre)))))[1]


def rank_of(metric):
    return 0 if metric.forward.left is None else metric.forward.left.shape[1]


@quick
@given(seeds, st.integers(150, 300), st.integers(1, 6))
def test_a_few_directions_are_found_from_fewer_draws_than_dimensions(seed, dim, rank):
    rng = np.random.default_rng(seed)
    truth = few_directions(rng, dim, rank)
    metric, change = refit_to(truth, unit(dim), rng.normal(size=(140, dim)), CHEAP)
    assert metric.kind == "diagonal plus low rank" and rank_of(metric) == rank and change > 1
    np.testing.assert_allclose(sds_left(truth, metric), 1, rtol=0.1)


@quick
@given(seeds, st.booleans())
def test_a_refit_mends_what_a_metric_lacks_and_keeps_what_it_has(seed, dense):
    rng, dim = np.random.default_rng(seed), 200
    truth = few_directions(rng, dim, 4)
    flaw = Metric.stretched(truth.centre, np.ones(dim), orthonormal(rng, 1, dim), np.array([0.1]))
    if dense:
        metric = truth.refined(truth.centre, flaw.forward(np.eye(dim)))
    else:
        metric = truth.refined(truth.centre, rng.uniform(0.5, 2, dim))
    better, _ = refit_to(truth, metric, rng.normal(size=(200, dim)), CHEAP)
    assert better.kind == metric.kind
    np.testing.assert_allclose(sds_left(truth, better), 1, rtol=0.1)
    np.testing.assert_allclose(better.inverse(better.forward(np.eye(dim))), np.eye(dim), atol=1e-8)
    assert refit_to(truth, better, rng.normal(size=(200, dim)), CHEAP)[1] < 0.1


@quick
@given(seeds, st.integers(2, 20))
def test_the_fit_to_a_normal_is_exact_from_draws_that_have_not_mixed(seed, dim):
    rng = np.random.default_rng(seed)
    truth = unit(dim).refined(np.zeros(dim), np.eye(dim) + rng.normal(size=(dim, dim)) / dim)
    walk = 5 + rng.normal(size=(200, dim)).cumsum(axis=0) / 100
    metric, _ = refit_to(truth, unit(dim), walk, CHEAP)
    np.testing.assert_allclose(sds_left(truth, metric), 1, rtol=0.02)


@quick
@given(seeds, st.sampled_from([100, 500, 2000]), st.sampled_from([3, 5, 10]))
def test_independent_coordinates_with_heavy_tails_yield_no_directions(seed, dim, freedom):
    x = np.random.default_rng(seed).standard_t(freedom, (200, dim))
    gradients = -(freedom + 1) * x / (freedom + x * x)
    assert refit(unit(dim), x, gradients, 1.0, COSTLY)[0].kind == "diagonal"


@pytest.mark.parametrize("dim", [3, 30, 300])
@pytest.mark.parametrize("distinct", [1, 2, 4, 9])
def test_chains_that_hardly_moved_leave_a_usable_metric(dim, distinct):
    x = np.random.default_rng(0).normal(size=(distinct, dim)).repeat(200 // distinct, axis=0)
    with np.errstate(all="ignore"):
        metric, change = refit(unit(dim), x, -np.tanh(x), 1.0, CHEAP)
    assert np.isfinite(change) and np.isfinite(metric.sds).all()
    np.testing.assert_allclose(metric.inverse(metric.forward(np.eye(dim))), np.eye(dim), atol=1e-6)


def test_the_kind_of_metric_follows_the_cost_of_a_gradient():
    rng, dim = np.random.default_rng(0), 400
    axes, mild = orthonormal(rng, dim, dim), np.geomspace(0.8, 1.25, dim)

    def kind(sds, work):
        return cheapest(np.zeros(dim), np.ones(dim), axes, sds, work).kind

    assert kind(mild, CHEAP) == "diagonal"
    assert kind(mild, COSTLY) == "dense"
    assert kind(np.append(mild[2:], [0.02, 50]), CHEAP) == "diagonal plus low rank"
    assert kind(np.geomspace(0.03, 30, dim), CHEAP) == "dense"


def test_stiff_directions_do_not_hide_the_scales_of_the_rest():
    rng, dim = np.random.default_rng(0), 300
    rows = 100 * rng.normal(size=(5, dim)) * rng.lognormal(size=dim)
    metric = metric_of_precision(np.zeros(dim), np.eye(dim) + rows.T @ rows, CHEAP)
    assert rank_of(metric) == 5
    np.testing.assert_allclose(metric.forward.diagonal, 1, rtol=0.05)


@pytest.mark.parametrize("work", [CHEAP, COSTLY])
def test_a_saddle_has_no_metric(work):
    assert metric_of_precision(np.zeros(60), np.eye(60) - 0.1, work) is None


def test_mixing_sees_a_slow_direction_in_many_dimensions_and_invents_none():
    rng, dim = np.random.default_rng(0), 3000
    u = rng.normal(size=(4, 30, dim)).repeat(2, axis=1)  # every other move is refused
    # The rate is 1/2, and is measured on 58 moves, so with a relative error of about 0.13.
    assert mixing(u) > 0.3
    walk = 3 * rng.normal(size=(4, 60, 1)).cumsum(axis=1)
    assert mixing(u + walk * orthonormal(rng, 1, dim)) < 0.15
