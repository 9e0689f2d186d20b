"""The samplers whose Metropolis test removes the bias of minibatches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_correct, assert_mean, assert_moments, grid_moments, reference, regression

import sgmc
from sgmc._engine import metropolis
from sgmc._engine.backends import Backend
from sgmc._results.diagnostics.convergence import effective_size

NOISY = sgmc.Gaussian([1, -2], [[1, 0.6], [0.6, 0.5]], gradient_noise=1.0)


def quartic(seed):
    rng = np.random.default_rng(seed)
    energy = np.polynomial.Polynomial.fromroots([-4, -1, 1, 3]) / 14 + 0.5
    slope = energy.deriv().coef[::-1]
    return sgmc.Target(
        lambda x: rng.standard_normal(x.shape) - np.polyval(slope, x),
        lambda x: -energy(x[:, 0]),
        dim=1,
        vectorized=True,
    )


def test_amagold_is_exact_at_a_step_where_sghmc_is_biased():
    """The step and beta are 0.25, so the friction is 0.5."""
    options = {"draws": 700, "warmup": 150, "chains": 400, "seed": 0, "check": False}
    exact = sgmc.sample(quartic(0), sgmc.AMAGOLD(0.25, 0.5, 10), **options)
    assert exact.settings["exact"]
    assert_moments(exact.draws, [-2.147955], 2.861767)
    assert_mean(exact.draws < 0, 0.8712, slack=5e-5)
    biased = sgmc.sample(quartic(0), sgmc.SGHMC(0.25, 0.5, 10, integrator="euler"), **options)
    with pytest.raises(AssertionError):
        assert_moments(biased.draws, [-2.147955], 2.861767)


@pytest.mark.parametrize(
    "sampler",
    [
        sgmc.AMAGOLD(0.3, 0.5, 4),
        sgmc.AMAGOLD(0.3, 0.0, 3, mass=[[2, 0.5], [0.5, 3]]),
        sgmc.AMAGOLD(0.2, 2.0, 4, mass=[1, 3], temperature=2.0),
        sgmc.AMAGOLD(),
        sgmc.AMAGOLD(0.2),
        sgmc.AMAGOLD(n_steps=5, mass=2.0),
    ],
)
def test_amagold_under_gradient_noise(sampler, dtype):
    trace = sgmc.sample(NOISY, sampler, chains=64, seed=1, dtype=dtype, check=False)
    assert_moments(trace.draws, NOISY.mean, sampler.temperature * NOISY.cov)


def test_tuned_amagold_does_not_stick_in_a_stiff_tail():
    """The curvature of a Gamma(2, 1) on the log scale grows with x."""
    functions = lambda x: 1 / x - 1, lambda x: (np.log(x) - x)[:, 0]
    gamma = sgmc.Target(*functions, dim=1, bounds=[(0, None)], vectorized=True)
    trace = sgmc.sample(gamma, sgmc.AMAGOLD(), chains=64, seed=1)
    assert_moments(trace.draws, [2], 2)
    assert np.abs(trace.draws.std(axis=1) / 2**0.5 - 1).max() < 0.25


@pytest.mark.parametrize("sampler", [sgmc.MALA(0.1), sgmc.MALA(0.2, mass=[1, 4]), sgmc.MALA()])
def test_mala(sampler):
    trace = sgmc.sample(sgmc.Gaussian(NOISY.mean, NOISY.cov), sampler, chains=64, thin=5, seed=1)
    assert_moments(trace.draws, NOISY.mean, NOISY.cov)


def test_mala_is_hmc_with_one_step():
    mala, hmc = (
        sgmc.sample(sgmc.DoubleWell(), sampler, draws=50, seed=0, check=False)
        for sampler in (sgmc.MALA(0.125), sgmc.HMC(0.5, 1))
    )
    assert np.array_equal(mala.draws, hmc.draws)


def skewed(family):
    """A rare category with no events, among enough rows for a batch to be a small part of them."""
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(400), np.arange(400) < 12]
    y = (rng.random(400) < 0.3) & (X[:, 1] == 0)
    model = sgmc.GLM(X, y, family, sgmc.Normal(0, 3))
    axes = np.linspace(-1.6, 0.2, 50), np.linspace(-18, 4, 200)
    return model, *grid_moments(model.log_density, *axes)


@pytest.mark.parametrize("family", ["logistic", "probit"])
def test_subsampled_mh_matches_quadrature_where_laplace_fails(family):
    model, mean, sd = skewed(family)
    fit = sgmc.laplace(model)
    assert abs(fit.mode[1] - mean[1]) > 0.3 * sd[1]
    trace = sgmc.sample(model, sgmc.SubsampledMH(), draws=500, chains=32, seed=0)
    assert_mean(trace.draws, mean)
    assert_mean((trace.draws - mean) ** 2, sd**2)
    assert trace.stats["rows"].mean() < model.n_rows / 2


def test_amagold_matches_quadrature_on_plain_minibatches():
    model, mean, sd = skewed("logistic")
    sampler = sgmc.AMAGOLD(0.02, 1.0, 10, mass=[1, 0.01])
    trace = sgmc.sample(model, sampler, minibatch=100, draws=700, chains=32, seed=0, check=False)
    assert trace.settings["minibatch"] == sgmc.Minibatch(100, "subset")
    assert_mean(trace.draws, mean)
    assert_mean((trace.draws - mean) ** 2, sd**2)


def test_subsampled_mh_with_weights_an_offset_and_a_kinked_prior():
    X, y = regression("logistic", 300, 2)
    rng = np.random.default_rng(1)
    extras = {"weights": rng.integers(0, 3, 300), "offset": rng.normal(size=300)}
    model = sgmc.GLM(X, y, prior=sgmc.Laplace(0, 0.05), **extras)
    mean, sd = grid_moments(model.log_density, np.linspace(0, 1.4, 71), np.linspace(-0.4, 0.9, 131))
    with pytest.warns(sgmc.SamplingWarning, match="prior overrules"):
        trace = sgmc.sample(model, sgmc.SubsampledMH(0.9), draws=4000, chains=32, seed=0)
    assert trace.stats["rows"].max() < 10
    assert_mean(trace.draws, mean)
    assert_mean((trace.draws - mean) ** 2, sd**2, slack=3e-3 * sd**2)  # the grid's, at the kink


@pytest.mark.parametrize("name", ["default", "flights"])
def test_subsampled_mh_matches_the_references(name):
    model, mean, sd = reference(name)
    trace = sgmc.sample(model, sgmc.SubsampledMH(), draws=4000, seed=0)
    assert_correct(trace, mean, sd)
    if name == "flights":
        steps = trace.draws[..., 0].size * trace.settings["steps_per_draw"]
        assert trace.stats["rows"].mean() < 0.002 * model.n_rows
        assert effective_size(trace.draws, "bulk").min() > 0.3 * steps


@given(
    st.sampled_from(["logistic", "probit"]),
    st.integers(1, 6),
    st.floats(0.01, 30),
    st.floats(1e-3, 3),
    st.integers(0, 2**32),
)
def test_no_row_passes_its_bound(family, dim, distance, stride, seed):
    """Whitened rows are the design here. Those along the ends of the move are the tightest."""
    rng = np.random.default_rng(seed)
    u = distance * rng.normal(size=dim)
    ends = np.stack([u, u + stride * distance * rng.normal(size=dim)])
    X = np.vstack([rng.normal(size=(300, dim)), rng.normal(size=(300, 2)) @ ends / distance])
    X *= np.exp(rng.normal(-1.5, 1.5, (600, 1))) / distance
    offset = rng.normal(0, 2, 600)
    model = sgmc.GLM(X, np.arange(600) % 2, family, offset=offset)
    changes = model._density.remainder_changes(np.zeros(dim), ends, np.arange(600))
    bound = metropolis.move_bound(*ends)
    bounds = model._density.family.third_derivative * np.linalg.norm(X, axis=1) ** 3 * bound
    assert np.all(np.abs(changes) <= bounds + 1e-13)
    assert bound == pytest.approx(metropolis.move_bound(*ends[::-1]))


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("family", ["logistic", "probit"])
def test_the_compiled_test_is_the_stated_one(family, monkeypatch):
    """Some of these steps read no rows, some several batches, and some all the data."""
    X, y = regression(family, 300, 6)
    model = sgmc.GLM(X, y, family, weights=np.linspace(0, 2, 300), offset=np.sin(np.arange(300)))

    def run(**options):
        sampler = sgmc.SubsampledMH(0.8)
        return sgmc.sample(model, sampler, draws=40, warmup=0, seed=0, check=False, **options)

    cpu, plain = run(), run(backend="numpy")
    np.testing.assert_allclose(cpu.draws, plain.draws, atol=1e-6)
    assert np.array_equal(cpu.stats["rows"], plain.stats["rows"])
    monkeypatch.setattr(Backend, "chunk_seconds", 0)
    monkeypatch.setattr("sgmc._engine.backends.Backend.work", lambda *_: 1e6)
    assert np.array_equal(run(threads=3).draws, cpu.draws)


def test_the_automatic_mode_is_exact_where_that_is_cheap():
    X, y = regression("logistic", 60_000, 4)
    trace = sgmc.sample(sgmc.GLM(X, y), seed=0)
    assert trace.settings["sampler"] == "SubsampledMH"
    assert "SubsampledMH, exact" in str(trace.summary())
    # One event in a category leaves a tail that only gradients explore well.
    rare = np.arange(len(y)) < 40
    y[rare] = np.arange(40) == 0
    assert sgmc.sample(sgmc.GLM(np.c_[X, rare], y), seed=0).settings["sampler"] != "SubsampledMH"


@pytest.mark.parametrize(
    ("family", "sampler", "options", "message"),
    [
        ("poisson", sgmc.SubsampledMH(), {}, "logistic or probit"),
        ("logistic", sgmc.SubsampledMH(), {"minibatch": 10}, "Leave out minibatch"),
        ("logistic", sgmc.SubsampledMH(), {"dtype": "float32"}, "float64"),
        ("logistic", sgmc.AMAGOLD(), {"minibatch": sgmc.Minibatch(10)}, "independent"),
        ("logistic", sgmc.AMAGOLD(), {"minibatch": sgmc.Minibatch(9, "subset", 1, 5)}, "recentre"),
        ("logistic", sgmc.MALA(), {"minibatch": 10}, "AMAGOLD"),
    ],
)
def test_refusals(family, sampler, options, message):
    with pytest.raises(ValueError, match=message):
        sgmc.sample(sgmc.GLM(*regression(family), family), sampler, **options)
