"""NUTS, and HMC whose steps split: exact answers, reversibility, and the same bits however run."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import sympy
from hard_shapes import funnel
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from stored_runs import assert_same
from support import assert_mean, assert_moments, regression

import sgmc
from sgmc._core import Centring, Metric
from sgmc._engine import Backend, Draws, NoUTurn, Plan, SplitLeapfrog, driver
from sgmc._engine.backends.cpu import CpuBackend
from sgmc._engine.backends.numpy import NumpyBackend
from sgmc._engine.backends.numpy_nuts import Point, Trajectory

MEAN, COV = np.array([1.0, -2.0, 0.5]), np.array([[1, 0.6, 0], [0.6, 2, -0.3], [0, -0.3, 0.25]])
RECORDED = "diverging", "energy", "tree_depth", "n_steps", "acceptance_rate"
SPLITTING = {"refresh": True, "metropolis": True, "splits": 8}
KINDS = {"tree": partial(NoUTurn, max_depth=4), "fixed": partial(SplitLeapfrog, n_steps=3)}


@cache
def small_funnel():
    """v ~ N(0, 1), and two of x ~ N(0, exp(v))."""
    v, a, b = sympy.symbols("v a b")
    log_density = -(v**2) / 2 - 2 * v - (a**2 + b**2) * sympy.exp(-2 * v) / 2
    return sgmc.Target.from_sympy(log_density, [v, a, b])._density


# It is wrong for that density in every term, so that all of them are put to use.
CENTRING = Centring(
    hubs=np.array([0]),
    members=np.array([1, 2]),
    anchor=np.array([0.2, -0.1, 0.1]),
    terms=np.array([[[0.1, 0.02, 0.8]], [[-0.05, 0.0, 0.6]]]),
    pooling=np.array([[0.3, 0.2], [0.0, 0.0]]),
)


def run(backend, dynamics, start, draws, centring=None):
    metric = replace(Metric.scaled(np.zeros(3), np.array([1, 0.8, 1.2])), centring=centring)
    plan, kept = (
        Plan(dynamics, 7, np.full(3, 1e9), None, metric),
        Draws(len(start), draws, 3, float),
    )
    segment = driver.run(backend(small_funnel(), np.float64, 1), plan, start, kept)
    assert segment.error is None
    return kept.values, dict(zip(dynamics.tallied, segment.checkpoint.rates(0).T, strict=True))


def exact_draws(count):
    z = np.random.default_rng(0).standard_normal((count, 3))
    return np.c_[z[:, 0], z[:, 1:] * np.exp(z[:, :1])]


@pytest.mark.parametrize("rotates", [False, True])
@pytest.mark.parametrize("centring", [None, CENTRING])
@pytest.mark.parametrize("kind", KINDS)
def test_the_backends_agree_where_steps_split(kind, centring, rotates):
    dynamics = KINDS[kind](1.1, 1.0, rotates=rotates, jitter="step_size", **SPLITTING)
    (ours, rates), (theirs, expected) = (
        run(backend, dynamics, exact_draws(11), 4, centring)
        for backend in (CpuBackend, NumpyBackend)
    )
    assert rates["split"].mean() > 0.05
    assert np.allclose(ours, theirs, rtol=1e-3, atol=1e-4)
    for name, values in expected.items():
        assert np.allclose(rates[name], values, atol=1e-3), name


@pytest.mark.parametrize(("rotates", "centring"), [(False, None), (True, None), (True, CENTRING)])
@pytest.mark.parametrize("kind", KINDS)
def test_exact_draws_stay_exact_and_moves_go_both_ways(kind, rotates, centring):
    """There are so many chains that a slight fault in the test of a split would show."""
    start, dynamics = exact_draws(20_000), KINDS[kind](1.3, 1.0, rotates=rotates, **SPLITTING)
    draws, rates = run(CpuBackend, dynamics, start, 4, centring)
    assert rates["split"].mean() > 0.1 and (draws[:, -1] != start).any(axis=1).mean() > 0.8
    v, x = draws[:, -1, 0], draws[:, -1, 1:]
    for z in (v, *(x.T * np.exp(-v))):
        assert stats.kstest(z, "norm").pvalue > 1e-4
    # Under detailed balance, a pair of points is as likely in one order as in the other.
    before, after = start[:, 0], draws[:, 0, 0]
    flows = np.c_[before - after, before * after**2 - after * before**2, np.sign(after - before)]
    assert_mean(flows.reshape(100, -1, 3), 0)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.floats(0.2, 1.5), st.booleans(), st.sampled_from(list(KINDS)))
def test_a_step_back_undoes_a_step(seed, step, rotates, kind):
    dynamics = KINDS[kind](step, 1.0, rotates=rotates, **SPLITTING)

    def evaluate(x):
        values, gradients = small_funnel().log_density_and_gradient(x[None])
        return gradients[0], values[0]

    x, p = np.random.default_rng(seed).standard_normal((2, 3))
    x[1:] *= np.exp(x[0])
    trajectory = Trajectory(dynamics, dynamics.rows(0, 0, 1, float)[0, :, 0], evaluate, None)
    start = Point(x, p, *evaluate(x))
    trajectory.start_energy = start.energy
    with np.errstate(all="ignore"):
        if end := trajectory.step(start, 1):
            back = trajectory.step(end, -1)
            assert np.allclose([back.x, back.p], [x, p], atol=1e-7)


@pytest.mark.parametrize(
    "sampler",
    [
        sgmc.NUTS(),
        sgmc.NUTS(0.4),
        sgmc.NUTS(0.3, max_depth=1),
        sgmc.NUTS(0.5, mass=np.linalg.inv(COV)),
        sgmc.NUTS(mass=[1, 0.5, 4]),
        sgmc.NUTS(temperature=3.0),
        sgmc.NUTS(lambda t: 0.2 + 0.1 * (t % 3)),
    ],
)
def test_a_gaussian_has_its_moments(sampler, dtype):
    options = {"chains": 32, "draws": 600, "dtype": dtype, "check": False}
    trace = sgmc.sample(sgmc.Gaussian(MEAN, COV), sampler, seed=0, **options)
    assert_moments(trace.draws, MEAN, sampler.temperature * COV)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("numpy", marks=pytest.mark.slow)])
def test_a_skewed_density_has_its_moments(backend):
    """The log of a Gamma(1/2), which has a long tail on one side and a wall on the other."""
    target = sgmc.Target(lambda x: 0.5 - np.exp(x), lambda x: x[0] / 2 - np.exp(x[0]), dim=1)
    options = {"chains": 16, "draws": 150, "backend": backend, "check": False}
    trace = sgmc.sample(target, sgmc.NUTS(), seed=0, **options)
    assert_moments(trace.draws, [special.digamma(0.5)], [[special.polygamma(1, 0.5)]])


def test_leaving_the_support_is_no_divergence():
    target = sgmc.Target(lambda x: -x, lambda x: -x @ x / 2 if x[0] > 0 else -np.inf, dim=1)
    trace = sgmc.sample(target, sgmc.NUTS(), init=1.0, chains=16, draws=400, seed=0)
    assert_moments(trace.draws, [(2 / np.pi) ** 0.5], [[1 - 2 / np.pi]])
    assert not trace.stats["diverging"].any()


@pytest.mark.parametrize("sampler", [sgmc.NUTS(0.3), sgmc.NUTS(), None], ids=repr)
def test_the_bits_do_not_depend_on_threads_or_chunks(sampler, monkeypatch):
    options = {"chains": 19, "draws": 300, "seed": 0, "check": False}
    whole = sgmc.sample(funnel(), sampler, threads=1, **options)
    monkeypatch.setattr("sgmc._engine.backends.cpu.SHARED_WORK", 0)
    assert_same(sgmc.sample(funnel(), sampler, threads=3, **options), whole)
    monkeypatch.setattr(driver, "FIRST_CHUNK_WORK", 0)
    monkeypatch.setattr(Backend, "growth", lambda *_: 1)
    assert_same(sgmc.sample(funnel(), sampler, threads=1, **options), whole)


def test_each_draw_has_its_statistics():
    trace = sgmc.sample(sgmc.Gaussian(MEAN, COV), sgmc.NUTS(0.2), chains=16, draws=500, seed=0)
    assert {trace.stats[name].shape for name in RECORDED} == {(16, 500)}
    depth, steps = trace.stats["tree_depth"], trace.stats["n_steps"]
    assert ((2**depth - 1 <= steps) & (steps < 2 ** (depth + 1))).all()
    # Less the potential, the energy is that of three standard normal momenta.
    kinetic = trace.stats["energy"] + sgmc.Gaussian(MEAN, COV).log_density(trace.draws)
    assert kinetic.min() > 0
    assert_mean(kinetic, 1.5)
    assert np.array_equal(trace[1:3, ::2].stats["energy"], trace.stats["energy"][1:3, ::2])


def test_arviz_gets_them_under_its_own_names():
    trace = sgmc.sample(sgmc.GLM(*regression("logistic")), sgmc.NUTS(), seed=0)
    exported = trace.to_arviz()["sample_stats"]
    for name in RECORDED:
        assert np.array_equal(exported[name], trace.stats[name])
    assert exported["diverging"].dtype == bool


def test_a_stated_step_is_never_split_and_its_divergences_are_told():
    with pytest.warns(sgmc.SamplingWarning) as caught:
        trace = sgmc.sample(funnel(), sgmc.NUTS(0.5), seed=0)
    assert any("blew up" in str(warning.message) for warning in caught)
    assert not trace.stats["split"].any()
    assert np.allclose(trace.stats["diverging"].mean(axis=1), trace.stats["blown_up"])


def test_slow_chains_are_told_of_trees_that_were_cut_short():
    with pytest.warns(sgmc.SamplingWarning, match="100% of the trees reached max_depth"):
        sgmc.sample(sgmc.Gaussian(MEAN, COV), sgmc.NUTS(0.001, max_depth=2), init=MEAN, seed=0)


def test_it_runs_under_replica_exchange():
    mixture = sgmc.GaussianMixture([-3, 3], cov=[0.25, 0.25], weights=[0.3, 0.7])
    sampler = sgmc.ReplicaExchange(sgmc.NUTS(), [1, 4, 16])
    trace = sgmc.sample(mixture, sampler, chains=16, draws=300, seed=0)
    assert_mean(trace.draws > 0, 0.7)
    assert trace.stats["energy"].shape == (16, 300)


def test_a_schedule_of_temperatures_gets_no_centring():
    """Its Jacobian would be tempered too."""
    trace = sgmc.sample(
        funnel(), sgmc.NUTS(temperature=lambda t: 1.0), draws=20, check=False, seed=0
    )
    assert "centring" not in trace.settings


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sgmc.NUTS(max_depth=0), "max_depth"),
        (lambda: sgmc.NUTS(max_depth=31), "max_depth"),
        (lambda: sgmc.sample(sgmc.DoubleWell(1.0), sgmc.NUTS()), "exact gradients"),
        (lambda: sgmc.sample(sgmc.Target(np.negative, dim=1), sgmc.NUTS()), "log density"),
        (lambda: sgmc.sample(sgmc.GLM(*regression("logistic")), sgmc.NUTS(), minibatch=9), "AMAG"),
    ],
)
def test_what_it_cannot_do_is_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
