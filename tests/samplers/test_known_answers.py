"""Samplers with stated settings, against exact answers."""

import numpy as np
import pytest
from scipy import integrate, linalg
from support import (
    assert_correct,
    assert_mean,
    assert_moments,
    grid_moments,
    standardised_default,
    toy_logistic,
)

import sgmc
from sgmc._core import streams
from sgmc._core.streams import Stream

COV = np.array([[1.0, 0.6], [0.6, 2.0]])
MASSES = [None, 2.5, [0.5, 3.0], [[2.0, -0.7], [-0.7, 1.0]]]
EULER = sgmc.SGHMC(0.1, friction=3.0, n_steps=50, noise_variance=4.0, integrator="euler")


def run(target, sampler, **options):
    options = {"draws": 20_000, "chains": 32, "seed": 0, "check": False, **options}
    return sgmc.sample(target, sampler, **options)


def as_matrix(mass):
    mass = np.asarray(1.0 if mass is None else mass)
    return mass if mass.ndim == 2 else np.eye(2) * mass


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize(("h", "noise", "T"), [(0.1, 0.0, 1.0), (0.2, 3.0, 1.0), (0.1, 2.0, 0.3)])
def test_sgld_on_a_gaussian_has_the_predicted_bias(h, noise, T, dtype):
    trace = run(sgmc.Gaussian(1.0, 1 / 4, noise), sgmc.SGLD(h, temperature=T), dtype=dtype)
    assert_moments(trace.draws, 1.0, (T + h * noise**2 / 2) / 4 / (1 - h * 4 / 2))


@pytest.mark.parametrize("mass", MASSES)
def test_euler_sghmc_solves_its_lyapunov_equation(mass):
    h, C, T, V, noise = 0.3, 1.2, 0.7, 1.0, 1.5
    W, P, unit = np.linalg.inv(as_matrix(mass)), np.linalg.inv(COV), np.eye(2)
    momentum = np.c_[-h * P, unit - h * C * W]
    step = np.r_[np.c_[unit, 0 * unit] + h * W @ momentum, momentum]
    kick = np.r_[h * W, unit] * np.sqrt(2 * (C * T - V * h / 2) * h + (h * noise) ** 2)
    expected = linalg.solve_discrete_lyapunov(step, kick @ kick.T)[:2, :2]
    sampler = sgmc.SGHMC(h, C, None, mass, V, "euler", T)
    assert_moments(run(sgmc.Gaussian([1, -1], COV, noise), sampler).draws, [1, -1], expected)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("mass", MASSES)
def test_baoab_is_exact_on_a_gaussian_at_a_large_step(mass, dtype):
    sampler = sgmc.SGHMC(0.7, 1.0, mass=mass, temperature=2.0)
    assert_moments(run(sgmc.Gaussian([1, -1], COV), sampler, dtype=dtype).draws, [1, -1], 2 * COV)


@pytest.mark.parametrize("V", [0.0, 4.0])
def test_baoab_with_gradient_noise_solves_its_lyapunov_equation(V):
    h, C, noise = 0.2, 1.0, 2.0
    a = np.exp(-C * h)
    travel = h * (1 + a) / 2
    s = np.sqrt(1 - a * a - V * travel**2)
    step = np.array([[1 - travel * h, travel], [-a * h, a]])
    kicks = np.array([[travel * h * noise, h * s / 2], [a * h * noise, s]])
    expected = linalg.solve_discrete_lyapunov(step, kicks @ kicks.T)[0, 0]
    assert expected == pytest.approx(1 + h * (noise**2 - V) / (2 * C), abs=0.01)
    trace = run(sgmc.Gaussian(0.0, 1.0, noise), sgmc.SGHMC(h, C, noise_variance=V))
    assert_moments(trace.draws, 0, expected)


@pytest.mark.parametrize("n_steps", [1, 5])
def test_baoab_with_redrawn_momentum_has_only_second_order_bias(n_steps):
    trace = run(sgmc.Gaussian(0.0, 1.0), sgmc.SGHMC(0.2, 0.5, n_steps))
    assert_mean(trace.draws**2, 1, slack=0.2**2 / 3)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("mass", MASSES)
def test_hmc_is_exact_at_a_large_step(mass, dtype):
    sampler = sgmc.HMC(1.1, 1, mass=mass, temperature=1.7)
    trace = run(sgmc.Gaussian([1, -1], COV), sampler, dtype=dtype, draws=8000)
    assert 0.5 < trace.stats["acceptance"].mean() < 0.99
    assert_moments(trace.draws, [1, -1], 1.7 * COV)


def test_hmc_without_its_test_has_the_predicted_bias():
    trace = run(sgmc.Gaussian(0.0, 1.0), sgmc.HMC(0.8, 2, metropolis=False))
    assert_moments(trace.draws, 0, 1 / (1 - 0.8**2 / 4))


def test_the_metropolis_test_corrects_noisy_gradients():
    assert_mean(run(sgmc.DoubleWell(2.0), sgmc.HMC(0.1, 10), draws=10_000).draws ** 2, 0.832745)


def total_variation(x):
    edges = np.linspace(-2.5, 2.5, 51)
    fine = np.linspace(edges[:-1], edges[1:], 101)
    mass = integrate.simpson(np.exp(2 * fine**2 - fine**4), x=fine, axis=0)
    return np.abs(np.histogram(x, edges)[0] / x.size - mass / mass.sum()).sum() / 2


@pytest.mark.usefixtures("isa")
def test_double_well_under_hmc(dtype):
    trace = run(sgmc.DoubleWell(), sgmc.HMC(0.1, 50), draws=2500, dtype=dtype)
    x = trace["x"]
    assert_mean(np.stack([x, x**2, x**4, abs(x) < 0.5], -1), [0, 0.832745, 1.082745, 0.2194])
    assert trace.stats["acceptance"].mean() == pytest.approx(0.996, abs=0.0015)
    assert total_variation(x) < 0.015


@pytest.mark.usefixtures("isa")
def test_double_well_under_noisy_gradients(dtype):
    noisy = sgmc.DoubleWell(gradient_noise=2.0)
    x = run(noisy, EULER, draws=2500, dtype=dtype)["x"]
    assert_mean(x**2, 0.829, slack=0.002)
    assert total_variation(x) < 0.015
    assert_mean(
        run(noisy, sgmc.SGLD(0.01), draws=2500, thin=50, dtype=dtype)["x"] ** 2, 0.829, 0.002
    )
    heated = run(noisy, sgmc.HMC(0.1, 50, metropolis=False), draws=2500, dtype=dtype)["x"]
    assert (heated**2).mean() > 0.95
    assert total_variation(heated) > 0.1


def test_sgld_diverges_on_the_double_well_at_a_step_of_a_tenth():
    when = []
    for seed in range(100):
        with pytest.raises(sgmc.DivergenceError) as caught:
            run(sgmc.DoubleWell(2.0), sgmc.SGLD(0.1), draws=80_000, chains=1, seed=seed)
        when.append(caught.value.iteration)
    # The wait is about exponential, so a median of 100 has a relative error of 0.144.
    assert abs(np.log(np.median(when) / 1390)) < 3 * 0.144 * np.sqrt(2)


def test_temperature_zero_is_gradient_descent(backend):
    options = {"draws": 5, "warmup": 0, "chains": 1, "init": 3.0, "backend": backend, "check": True}
    trace = run(sgmc.Gaussian(1.0, 0.5), sgmc.SGLD(0.1, temperature=0), **options)
    np.testing.assert_allclose(trace["x"][0], 1 + 2 * 0.8 ** np.arange(1, 6))


@pytest.mark.parametrize("integrator", ["euler", "baoab"])
def test_sghmc_is_the_update_in_its_docstring(integrator):
    h, C, m, T, key = 0.1, 1.5, 2.0, 0.8, streams.key_from(0)
    x, p, expected = (
        0.3,
        np.sqrt(m * T) * float(streams.normals(key, Stream.MOMENTUM, 1, 0, 1)[0, 0]),
        [],
    )
    for z in streams.normals(key, Stream.NOISE, 1, 0, 20)[0].astype(float):
        g, a = 4 * x - 4 * x**3, np.exp(-C * h / m)
        if integrator == "euler":
            p += h * g - h * C * p / m + np.sqrt(2 * C * T * h) * z
            x += h * p / m
        else:
            p += h * g
            x += h * p / (2 * m)
            p = a * p + np.sqrt((1 - a * a) * m * T) * z
            x += h * p / (2 * m)
        expected.append(x)
    sampler = sgmc.SGHMC(h, C, mass=m, integrator=integrator, temperature=T)
    trace = run(sgmc.DoubleWell(), sampler, draws=20, warmup=0, chains=1, init=0.3)
    np.testing.assert_allclose(trace["x"][0], expected, atol=1e-12)


def leapfrog(h, n_steps, x, seed):
    """One trajectory on a quartic, as the positions at which the loop asked for gradients."""
    seen = []
    target = sgmc.Target(lambda x: seen.append(x) or -(x**3), dim=2)
    options = {"draws": 1, "warmup": 0, "chains": 1, "init": x, "seed": seed}
    run(target, sgmc.HMC(h, n_steps, metropolis=False), **options)
    return np.array(seen[-n_steps - 1 :])


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("seed", range(3))
def test_leapfrog_is_reversible(seed):
    path = leapfrog(0.1, 30, [0.5, -1.0], seed)
    back = [path[-1], path[-2]]
    for _ in range(29):
        back.append(2 * back[-1] - back[-2] - 0.1**2 * back[-1] ** 3)
    np.testing.assert_allclose(back[::-1], path, atol=1e-10)


@pytest.mark.usefixtures("isa")
def test_leapfrog_is_of_second_order():
    p = streams.normals(streams.key_from(0), Stream.MOMENTUM, 1, 0, 2)[0]
    exact = integrate.solve_ivp(
        lambda _, s: np.r_[s[2:], -(s[:2] ** 3)], (0, 1), [0.5, -1.0, *p], rtol=1e-12, atol=1e-12
    ).y[:2, -1]
    errors = [np.linalg.norm(leapfrog(1 / n, n, [0.5, -1.0], 0)[-1] - exact) for n in (20, 40, 80)]
    np.testing.assert_allclose(np.log2(errors[:2]) - np.log2(errors[1:]), 2, atol=0.02)


def test_averages_are_weighted_by_the_step():
    trace = run(
        sgmc.DoubleWell(), sgmc.SGLD(sgmc.PolynomialDecay(0.02, 1, 0.55)), draws=50, warmup=0
    )
    h = np.broadcast_to(0.02 * (1 + np.arange(50)) ** -0.55, (32, 50))
    mean = np.average(trace["x"], weights=h)
    assert trace.mean() == pytest.approx(mean)
    assert trace.sd() ** 2 == pytest.approx(np.average((trace["x"] - mean) ** 2, weights=h))
    assert trace.mean(lambda x: x[:, 0] ** 4) == pytest.approx(
        np.average(trace["x"] ** 4, weights=h)
    )


def test_toy_logistic_regression():
    model, _, _ = toy_logistic()
    fit = sgmc.laplace(model)
    axes = (
        np.linspace(m - 5.5 * s, m + 5.5 * s, 21) for m, s in zip(fit.mode, fit.sd, strict=True)
    )
    mean, sd = grid_moments(model.log_density, *axes)
    options = {"minibatch": sgmc.Minibatch(31, "subset"), "chains": 4, "draws": 10_000}
    small = run(model, sgmc.SGLD(1e-4), thin=60, **options)
    assert np.abs((small.mean() - mean) / sd).max() < 0.1
    # The step's own bias reaches 6%, and the Monte Carlo error is 0.6%.
    assert np.abs(small.sd() / sd - 1).max() < 0.06 + 3 * 0.006
    _, X, y = toy_logistic(seed=1, rows=5000)
    assert np.mean((X @ small.mean() > 0) == y) == pytest.approx(0.85, abs=0.025)


@pytest.mark.filterwarnings("ignore:The prior overrules")  # as the tutorial's does
def test_the_tutorial_step_makes_the_toy_posterior_four_to_seven_times_too_wide():
    ratios = []
    for seed in range(5):
        model, _, _ = toy_logistic(seed)
        wide = run(model, sgmc.SGLD(0.01), minibatch=sgmc.Minibatch(31, "subset"), chains=4)
        ratios.append(wide.sd() / sgmc.sample(model, draws=3000, seed=0).sd())
    assert set(np.round(np.mean(ratios, axis=0))) <= {4, 5, 6, 7}


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (sgmc.HMC(0.03, 12), {"draws": 1000}),
        (
            sgmc.SGLD(1e-4),
            {"minibatch": sgmc.Minibatch(32, "weighted", 1), "thin": 100, "draws": 5000},
        ),
        (sgmc.SGHMC(0.01, 10.0), {"minibatch": sgmc.Minibatch(64, "shuffle", 2), "thin": 25}),
    ],
)
def test_standardised_default(sampler, options):
    mean, sd = [-5.991, -0.649, 2.783, 0.040], [0.194, 0.237, 0.112, 0.109]
    options = {"chains": 4, "draws": 10_000, "init": [-6, -0.6, 2.8, 0], "warmup": 100, **options}
    assert_correct(run(standardised_default(), sampler, **options), mean, sd)
