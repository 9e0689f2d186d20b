"""UBU, Fisher scoring, the thermostat, RMSprop and a moving control variate."""

from functools import cache

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from support import assert_correct, assert_mean, assert_moments, grid_moments, regression

import sgmc
from sgmc._engine import integrators

COV = np.array([[1, 0.8, 0], [0.8, 1, 0.1], [0, 0.1, 0.25]])
QUIET = {"seed": 0, "check": False}


@pytest.mark.parametrize(
    ("h", "scheme", "published"),
    [
        (1 / 4, "replacement", 0.115),
        (1 / 8, "replacement", 0.048),
        (1 / 4, "shuffle", 0.027),
        (1 / 8, "shuffle", 0.006),
    ],
)
def test_ubu_has_its_published_errors(h, scheme, published):
    """Paulin, Whalley, Chada and Leimkuhler (2025). A huge mass holds sigma at 1."""
    means, sds = np.array([-1, 1]), np.array([0.5, 2])
    model = sgmc.GLM(1 / sds, means / sds, "gaussian", sgmc.Flat())
    sampler = sgmc.SGHMC(h, 1.0, mass=[1, 1e40], integrator="ubu")
    options = {"minibatch": sgmc.Minibatch(1, scheme), "init": [0, 1], "warmup": 200, "thin": 2}
    draws = sgmc.sample(model, sampler, draws=40_000, chains=8, **options, **QUIET).draws[..., 0]
    precision = (sds**-2).sum()
    truth = scipy.stats.norm(means @ sds**-2 / precision, precision**-0.5)

    def error(x):
        places = (np.arange(2000) + 0.5) / 2000
        return np.abs(np.sort(x)[(places * len(x)).astype(int)] - truth.ppf(places)).mean()

    spread = np.std([error(chain) for chain in draws], ddof=1) / np.sqrt(len(draws))
    assert error(draws.ravel()) == pytest.approx(published, abs=4.5 * spread + 5e-4)


@given(st.floats(1e-3, 2), st.one_of(st.just(0.0), st.floats(1e-7, 20)), st.floats(0.1, 3))
def test_ubu_solves_the_free_motion_exactly(h, C, T):
    """Against the matrix exponential that gives any linear diffusion's mean and covariance."""
    drift, noise = np.array([[0, 1], [0, -C]]), np.diag([0, 2 * C * T])
    both = scipy.linalg.expm(np.block([[-drift, noise], [0 * drift, drift.T]]) * h / 16)
    step, part = both[2:, 2:].T, both[2:, 2:].T @ both[:2, 2:]
    mean, cov = np.eye(2), np.zeros((2, 2))
    for _ in range(16):
        mean, cov = step @ mean, step @ cov @ step.T + part
    ours, spread = np.eye(2), np.zeros((2, 2))
    for xp, _, xz, pp, _, pz in integrators.ubu(np.array(h), np.array(T), C, 0.0):
        move = np.array([[1, xp], [0, pp]])
        ours, spread = move @ ours, move @ spread @ move.T + np.outer([xz, pz], [xz, pz])
    np.testing.assert_allclose(ours, mean, rtol=1e-8, atol=1e-15)
    np.testing.assert_allclose(spread, cov, rtol=1e-6, atol=1e-20)


def variance_ratios(trace, cov):
    return scipy.linalg.eigvalsh(np.cov(trace.draws.reshape(-1, len(cov)).T), cov)


@pytest.mark.parametrize(
    ("cure", "plain"),
    [(sgmc.SGFS(0.05), sgmc.SGLD(0.05)), (sgmc.SGNHT(0.05, 0.5), sgmc.SGHMC(0.05, 0.5))],
)
def test_unknown_gradient_noise_is_absorbed(cure, plain, dtype):
    target = sgmc.Gaussian([1, 2, 3], COV, gradient_noise=6.0)
    options = {"draws": 2000, "thin": 40, "chains": 32, "dtype": dtype, "seed": 0}
    trace = sgmc.sample(target, cure, **options)
    assert_mean(trace.draws, target.mean)
    centred = trace.draws - target.mean
    # S comes from 60,000 gradients, and the thermostat has a bias of order h^2.
    assert_mean(centred[..., None] * centred[..., None, :], COV, slack=0.01 * np.abs(COV).max())
    with pytest.warns(sgmc.SamplingWarning, match="biased"):
        assert variance_ratios(sgmc.sample(target, plain, **options), COV).min() > 1.7


@cache
def correlated_regression():
    """A Gaussian posterior, but for sigma, which so many rows pin down."""
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal(np.zeros(3), COV, 2000)
    y = X @ [1, -1, 2] + rng.normal(size=2000)
    beta, (residual,), *_ = np.linalg.lstsq(X, y)
    model = sgmc.GLM(X, y, "gaussian", sgmc.Flat(), sgmc.Flat())
    variance = residual / (2000 - 3 - 3)
    return model, beta, variance * np.linalg.inv(X.T @ X)


def test_minibatch_noise_is_absorbed():
    model, mean, cov = correlated_regression()
    mass = scipy.linalg.block_diag(np.linalg.inv(cov), 2 * model.n_rows)
    options = {"minibatch": sgmc.Minibatch(100, "subset"), "init": [*mean, 1], "chains": 16}
    for cure, plain in [
        (sgmc.SGFS(1e-4), sgmc.SGLD(1e-4)),
        (sgmc.SGNHT(0.1, 0.5, mass=mass), sgmc.SGHMC(0.1, 500.0, mass=mass)),
    ]:
        right, wide = (sgmc.sample(model, s, thin=8, **options, **QUIET) for s in (cure, plain))
        centred = (right.draws[..., :3] - mean) @ np.linalg.cholesky(np.linalg.inv(cov))
        assert_mean(centred, 0)
        assert_mean(centred[..., None] * centred[..., None, :], np.eye(3), slack=0.02)
        assert (wide.sd()[:3] ** 2 / np.diag(cov)).max() > 1.25


def test_diagonal_fisher_scoring_is_exact_on_independent_coordinates():
    target = sgmc.Gaussian(0.0, [0.01, 1, 4], gradient_noise=5.0)
    trace = sgmc.sample(target, sgmc.SGFS(0.5, diagonal=True), chains=32, thin=50, seed=0)
    assert_mean(trace.draws**2 / target.cov, 1, slack=0.015)


def test_rmsprop_freezes_at_the_scale_of_its_gradients():
    """Frozen, it is SGLD with a step of h s^2, where s^-4 is the gradient's mean square."""
    precision, h = np.array([1.0, 400.0]), 0.02
    target, slow = sgmc.Gaussian(0.0, 1 / precision), sgmc.RMSprop(0.9995)
    sampler = sgmc.SGLD(h, preconditioner=slow)
    trace = sgmc.sample(target, sampler, warmup=20_000, thin=20, chains=64, **QUIET)
    factor = np.ones(2)
    for _ in range(50):
        factor = 1 / (1 - h * precision / np.sqrt(precision * factor) / 2)
    assert_mean(trace.draws**2 * precision, factor, slack=0.003)
    with pytest.raises(sgmc.DivergenceError):
        sgmc.sample(target, sgmc.SGLD(h), **QUIET)


def test_only_frozen_rmsprop_is_unbiased():
    def squares(freeze):
        sampler = sgmc.SGHMC(0.1, 1.0, preconditioner=sgmc.RMSprop(0.9, freeze=freeze))
        return sgmc.sample(sgmc.Gaussian(0.0, 1.0), sampler, thin=10, chains=64, **QUIET).draws ** 2

    assert_mean(squares(True), 1)
    assert abs(squares(False).mean() - 1) > 0.1


@cache
def small_logistic():
    model = sgmc.GLM(*regression("logistic", 500, 2))
    fit = sgmc.laplace(model)
    axes = (m + s * np.linspace(-6, 6, 41) for m, s in zip(fit.mode, fit.sd, strict=True))
    return model, *grid_moments(model.log_density, *axes)


def test_a_moving_control_variate_needs_no_mode(monkeypatch):
    model, mean, sd = small_logistic()
    monkeypatch.setattr(model._density, "laplace", None)
    options = {"sampler": sgmc.SGHMC(0.02, 10.0), "draws": 4000, "thin": 10, "init": 3.0}
    moving = sgmc.Minibatch(10, "replacement", 1, recentre=10)
    trace = sgmc.sample(model, minibatch=moving, seed=0, **options)
    assert_correct(trace, mean, sd)
    assert trace.settings["minibatch"] == moving
    plain = sgmc.sample(model, minibatch=sgmc.Minibatch(10, "replacement"), **options, **QUIET)
    assert (plain.sd() / sd).min() > 2


@pytest.mark.parametrize(
    ("sampler", "minibatch"),
    [
        (sgmc.SGFS(), None),
        (sgmc.SGFS(diagonal=True), 50),
        (sgmc.SGNHT(), None),
        (sgmc.SGNHT(), sgmc.Minibatch(50, "subset")),
        (sgmc.SGHMC(integrator="ubu"), None),
        (sgmc.SGLD(preconditioner=sgmc.RMSprop()), None),
        (sgmc.SGHMC(preconditioner=sgmc.RMSprop()), 50),
        (sgmc.SGHMC(), sgmc.Minibatch(50, control_variate=1, recentre=20)),
        (sgmc.AMAGOLD(), None),
    ],
)
def test_blanks_are_chosen_on_raw_scales(sampler, minibatch):
    _, mean, sd = small_logistic()
    X, y = regression("logistic", 500, 2)
    units = np.array([1, 1e5])
    trace = sgmc.sample(sgmc.GLM(X * units, y), sampler, minibatch=minibatch, draws=2000, seed=0)
    assert_correct(trace, mean / units, sd / units)
    assert "step_size" in trace.settings["chosen"]


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("step_size", [None, 0.3])
def test_a_chosen_friction_damps_a_mass_of_many_scales(dense, step_size):
    sds = np.array([1e-3, 1, 1e3])
    target = sgmc.Gaussian(0.0, COV * np.outer(sds, sds))
    mass = np.linalg.inv(target.cov) if dense else 1 / np.diag(target.cov)
    trace = sgmc.sample(target, sgmc.SGHMC(step_size, mass=mass), chains=32, draws=500, **QUIET)
    assert_moments(trace.draws / sds, 0, COV)
    # Undamped, each chain keeps the energy that it began with.
    assert ((trace.draws / sds) ** 2).mean(axis=1).std(axis=0).max() < 0.4
    again = sgmc.SGHMC(0.3, trace.settings["friction"], mass=mass)
    assert_moments(sgmc.sample(target, again, chains=32, **QUIET).draws / sds, 0, COV)


def test_ubu_at_a_temperature_with_known_noise():
    target = sgmc.Gaussian([1, 2, 3], COV, gradient_noise=3.0)
    sampler = sgmc.SGHMC(0.03, 1.0, noise_variance=9.0, integrator="ubu", temperature=0.5)
    trace = sgmc.sample(target, sampler, thin=30, chains=32, **QUIET)
    assert_moments(trace.draws, target.mean, COV / 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sgmc.RMSprop(decay=1), "decay"),
        (lambda: sgmc.SGLD(preconditioner="adam"), "RMSprop"),
        (lambda: sgmc.SGHMC(mass=2, preconditioner=sgmc.RMSprop()), "no mass"),
        (lambda: sgmc.SGNHT(0.1, -1), "friction"),
        (lambda: sgmc.SGHMC(0.1, [1, 2]), "shaped as the mass"),
        (lambda: sgmc.SGNHT(0.1, [1, 2], mass=[1, 2]), "must be a number"),
        (lambda: sgmc.SGHMC(0.1, np.eye(3), mass=COV), "multiple of the mass"),
        (lambda: sgmc.SubsampledMH(2), "at most 1"),
        (lambda: sgmc.Minibatch(5, recentre=10), "control_variate=1"),
        (lambda: sgmc.sample(sgmc.Gaussian(np.zeros(2000), 1), sgmc.SGFS()), "diagonal=True"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_covariance_too_large_is_refused_before_any_tuning():
    calls = []
    target = sgmc.Target(lambda x: calls.append(1) or -x, dim=2000)
    with pytest.raises(ValueError, match="diagonal=True"):
        sgmc.sample(target, sgmc.SGFS(), chains=1, seed=0)
    assert len(calls) < 5


def test_tuning_survives_a_step_that_throws_a_chain_down_a_gentle_slope():
    """Eight schools, from the gradient alone. The answers are posteriordb's."""
    y, sd = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])

    def gradient(x):
        mu, tau, z = x[:, :1], x[:, 1:2], x[:, 2:]
        slope = (y - mu - tau * z) / sd**2
        on_tau = (slope * z).sum(axis=1, keepdims=True) - 2 * tau / (25 + tau**2)
        return np.hstack([slope.sum(axis=1, keepdims=True) - mu / 25, on_tau, slope * tau - z])

    bounds = [(None, None), (0, None), *[(None, None)] * 8]
    target = sgmc.Target(gradient, dim=10, vectorized=True, bounds=bounds)
    trace = sgmc.sample(target, chains=8, seed=1)
    np.testing.assert_allclose(trace.mean()[:2], [4.41, 3.60], atol=0.32)
    np.testing.assert_allclose(trace.sd()[:2], [3.31, 3.20], rtol=0.07)
