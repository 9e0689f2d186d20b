"""With nothing tuned, the answer is right."""

import re

import numpy as np
import pytest
from scipy import sparse, special
from support import FAMILIES, assert_correct, grid_moments, reference, regression

import sgmc
from sgmc._adapt.curvature import DENSE_LIMIT

TUNED = [
    None,
    sgmc.SGLD(),
    sgmc.SGHMC(),
    sgmc.SGHMC(integrator="euler"),
    sgmc.SGHMC(n_steps=3),
    sgmc.SGHMC(friction=3.0),
    sgmc.HMC(n_steps=8),
    sgmc.HMC(metropolis=False),
]


@pytest.mark.parametrize(
    ("name", "exact", "laplace_misses"),
    [
        ("default", True, False),
        ("email", True, True),
        ("insurance", True, False),
        ("flights", True, True),
        pytest.param("flights_dest", False, True, marks=pytest.mark.slow),
    ],
)
def test_reference_posteriors(name, exact, laplace_misses):
    model, mean, sd = reference(name)
    trace = sgmc.sample(model, draws=3000 if exact else 10_000, seed=0)
    assert_correct(trace, mean, sd)
    assert trace.settings["exact"] == exact
    assert (np.abs((sgmc.laplace(model).mode - mean) / sd).max() > 0.1) == laplace_misses


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_against_quadrature(family, dtype):
    model = sgmc.GLM(*regression(family, 150, 1 + (family in FAMILIES[:3])), family)
    fit = sgmc.laplace(model)
    axes = [np.linspace(m - 7 * s, m + 9 * s, 61) for m, s in zip(fit.mode, fit.sd, strict=True)]
    if model.names[-1] in ("sigma", "dispersion"):
        axes[-1] = axes[-1][axes[-1] > 0]
    mean, sd = grid_moments(model.log_density, *axes)
    for sampler, minibatch in [(None, None), (sgmc.SGHMC(), 16)]:
        trace = sgmc.sample(model, sampler, minibatch=minibatch, draws=3000, seed=0, dtype=dtype)
        assert_correct(trace, mean, sd)


@pytest.mark.parametrize("sampler", TUNED)
def test_a_gaussian_on_scales_from_a_millionth_to_a_million(sampler):
    rng = np.random.default_rng(0)
    root = np.linalg.qr(rng.normal(size=(12, 12)))[0] * np.logspace(-1.5, 1.5, 12)
    root *= np.logspace(-6, 6, 12)[:, None]
    sd = np.linalg.norm(root, axis=1)
    normal = sgmc.Gaussian(20 * sd, root @ root.T)
    assert_correct(sgmc.sample(normal, sampler, init=0, draws=3000, seed=0), 20 * sd, sd)


@pytest.mark.parametrize("sampler", TUNED)
@pytest.mark.parametrize("noise", [0, 2])
def test_the_double_well(sampler, noise):
    trace = sgmc.sample(sgmc.DoubleWell(noise), sampler, draws=3000, seed=0)
    assert_correct(trace, 0, np.sqrt(0.832745))


@pytest.mark.parametrize(
    "sampler",
    [
        sgmc.HMC(step_size=0.2),
        sgmc.HMC(mass=[1, 3]),
        sgmc.HMC(temperature=9.0),
        sgmc.SGLD(temperature=0.5),
        sgmc.SGHMC(step_size=0.3),
        sgmc.SGHMC(mass=[[1, 0.2], [0.2, 0.25]]),
        sgmc.SGHMC(noise_variance=0.1, friction=1.0),
    ],
)
def test_what_is_set_is_kept_and_the_rest_is_reported(sampler):
    target = sgmc.Gaussian([1, 2], [[1, 0.9], [0.9, 4]], 0.1**0.5)
    trace = sgmc.sample(target, sampler, draws=20_000, seed=0)
    assert_correct(trace, [1, 2], np.array([1, 2]) * sampler.temperature**0.5)
    settings = trace.settings
    for name, value in vars(sampler).items():
        assert (name in settings["chosen"]) == (value is None and settings[name] is not None)
        assert value is None or np.array_equal(settings[name], value)
    assert sampler.step_size is None or settings["preconditioner"] is None


def test_a_stated_minibatch_is_obeyed():
    model = sgmc.GLM(*regression("logistic", 500))
    exact = sgmc.sample(model, draws=5000, seed=0)
    trace = sgmc.sample(model, minibatch=sgmc.Minibatch(50, "subset"), draws=1500, seed=0)
    assert trace.settings["minibatch"] == sgmc.Minibatch(50, "subset")
    assert_correct(trace, exact.mean(), exact.sd())


@pytest.mark.parametrize("with_density", [True, False])
def test_a_curved_density_from_callables(with_density):
    def gradient(x):
        gap = x[:, 1] - x[:, 0] ** 2 / 2
        return np.c_[x[:, 0] * (gap - 1), -gap]

    def log_density(x):
        return -(x[:, 0] ** 2 + (x[:, 1] - x[:, 0] ** 2 / 2) ** 2) / 2

    target = sgmc.Target(gradient, log_density if with_density else None, dim=2, vectorized=True)
    assert_correct(sgmc.sample(target, draws=3000, seed=0), [0, 0.5], [1, np.sqrt(1.5)])


def test_the_numpy_backend_tunes_too():
    model = sgmc.GLM(*regression("poisson", 40), "poisson")
    plain, cpu = (
        sgmc.sample(model, draws=n, seed=0, backend=b)
        for n, b in [(1500, "numpy"), (20_000, "cpu")]
    )
    assert_correct(plain, cpu.mean(), cpu.sd())


@pytest.mark.parametrize("sampler", [None, sgmc.SGHMC()])
def test_raw_duplicated_constant_and_empty_columns(sampler):
    X, y = regression("gaussian", 400)
    X = np.c_[X * [1, 1e6, 1e-6], X[:, 1] * 1e6, np.full(400, 7), np.zeros(400)]
    model = sgmc.GLM(X, y, "gaussian", sgmc.Normal(0, 10), sgmc.Normal(1, 1e-4))
    # With sigma held at 1 the posterior is normal. QR keeps the digits that X'X would lose.
    Q, R = np.linalg.qr(np.r_[X, np.eye(6) / 10])
    mean, sd = np.linalg.solve(R, Q[:400].T @ y), np.linalg.norm(np.linalg.inv(R), axis=1)
    trace = sgmc.sample(model, sampler, draws=3000, seed=0)
    assert_correct(trace, [*mean, 1], [*sd, 1e-4])


def test_perfect_separation_with_a_proper_prior():
    x = np.linspace(-1, 1, 30)
    model = sgmc.GLM(np.c_[x**0, x], x > 0.3, prior=sgmc.Normal(0, 10))
    mean, sd = grid_moments(model.log_density, np.linspace(-30, 5, 150), np.linspace(-2, 70, 150))
    assert_correct(sgmc.sample(model, draws=3000, seed=0), mean, sd)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_rare_dummy_without_events_in_large_data(family):
    rows = np.arange(60_000)
    X, y = np.c_[np.ones(60_000), rows < 5], (rows % 3 == 0) & (rows >= 5)
    prior = sgmc.Normal(0, 10)
    grouped = sgmc.GLM(
        [[1, 1], [1, 0], [1, 0]], [0, 0, 1], family, prior, weights=[5, (~y).sum() - 5, y.sum()]
    )
    centre = sgmc.laplace(grouped).mode[0]
    mean, sd = grid_moments(
        grouped.log_density, centre + np.linspace(-0.06, 0.06, 60), np.linspace(-60, 6, 400)
    )
    assert_correct(sgmc.sample(sgmc.GLM(X, y, family, prior), draws=3000, seed=0), mean, sd)


@pytest.mark.parametrize("sampler", [None, sgmc.SGLD(1e-3)])
@pytest.mark.parametrize("family", ["logistic", "probit", "poisson"])
@pytest.mark.parametrize("fault", ["duplicate", "constant", "zero", "no events"])
def test_a_flat_prior_that_leaves_no_posterior_is_refused(fault, family, sampler):
    X, y = regression("logistic")
    rare = (np.arange(200) < 9) & ~y
    extra = {"duplicate": 3 * X[:, 1], "constant": 2 + 0 * y, "zero": 0 * y, "no events": rare}[
        fault
    ]
    with pytest.raises(ValueError, match=r"no proper posterior.*'x3'"):
        sgmc.sample(sgmc.GLM(np.c_[X, extra], y, family, sgmc.Flat()), sampler)


def test_a_flat_prior_on_raw_powers_of_a_year():
    year = np.arange(1990.0, 2020).repeat(10)
    X, y = np.vander(year, 4), 1e6 + year + np.random.default_rng(0).normal(0, 1e-2, 300)
    trace = sgmc.sample(sgmc.GLM(X, y, "gaussian", sgmc.Flat()), seed=0)
    fitted = np.polynomial.Polynomial.fit(year, y, 3)(year)
    np.testing.assert_allclose(trace.predict(X), fitted, rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (sgmc.Target(np.zeros_like, lambda x: 0.0, dim=1), "not proper"),
        (sgmc.Target(lambda x: x, dim=1), "not of the energy"),
    ],
)
def test_densities_that_cannot_be_sampled(target, message):
    with pytest.raises(ValueError, match=message):
        sgmc.sample(target, seed=0)


@pytest.mark.slow
def test_a_large_sparse_model_gets_no_dense_preconditioner():
    levels, rows = DENSE_LIMIT + 50, 6000
    rng = np.random.default_rng(0)
    group = np.arange(rows) % levels
    X = sparse.hstack([np.ones((rows, 1)), sparse.eye_array(levels, format="csr")[group]]).tocsr()
    y = 3 + rng.normal(size=levels)[group] + rng.normal(size=rows)
    model = sgmc.GLM(X, y, "gaussian", sgmc.Normal(0, 1), sgmc.Normal(1, 1e-5))
    cov = np.linalg.inv((X.T @ X).toarray() + np.eye(levels + 1))
    trace = sgmc.sample(model, draws=4000, seed=0)
    assert trace.settings["preconditioner"] == "arrow"
    assert_correct(trace, [*cov @ (X.T @ y), 1], [*np.sqrt(np.diag(cov)), 1e-5])


def test_float32_gives_way_when_it_cannot_resolve_the_posterior():
    rng = np.random.default_rng(0)
    X, y = np.ones((2000, 1), np.float32), rng.normal(1e6, 1, 2000)
    model = sgmc.GLM(X, y, "gaussian")
    trace = sgmc.sample(model, seed=0)
    assert trace.settings["dtype"] == "float64"
    assert abs(trace.mean()[0] - y.mean()) < 0.1 / np.sqrt(2000)
    with pytest.raises(sgmc.SamplingWarning, match="float32 cannot resolve"):
        sgmc.sample(model, seed=0, dtype="float32")


def test_laplace_baseline():
    cov = np.array([[4, 1], [1, 0.5]])
    normal = sgmc.Gaussian([3, -50], cov)
    fit = sgmc.laplace(sgmc.Target(normal.gradient, normal.log_density, dim=2))
    np.testing.assert_allclose(np.r_[[fit.mode], fit.cov], [[3, -50], *cov], atol=1e-6)
    well = sgmc.laplace(sgmc.DoubleWell())
    assert (abs(well.mode[0]), well.cov[0, 0]) == pytest.approx((1, 1 / 8), rel=1e-4)
    X, y = regression("logistic")
    fit = sgmc.laplace(sgmc.GLM(X, y, prior=sgmc.Flat()))
    p = special.expit(X @ fit.mode)
    np.testing.assert_allclose(X.T @ (y - p), 0, atol=1e-4)
    np.testing.assert_allclose(np.linalg.inv(fit.cov), X.T * p * (1 - p) @ X)


@pytest.mark.parametrize("chains", [2, 3, 4, 32])
def test_chains_go_on_from_their_own_starts(chains):
    modes = sgmc.Target(
        lambda x: 30 * np.tanh(30 * x) - x,
        lambda x: np.logaddexp(30 * x, -30 * x) - x * x / 2,
        dim=1,
        vectorized=True,
    )
    init = np.where(np.arange(chains) % 2, 30, -30)
    with pytest.warns(sgmc.SamplingWarning, match="several modes"):
        trace = sgmc.sample(modes, sgmc.HMC(mass=1.0, n_steps=2), chains=chains, init=init, seed=0)
    np.testing.assert_allclose(trace["x"].mean(axis=1), init, atol=0.5)


@pytest.mark.parametrize("family", ["logistic", "poisson", "gaussian"])
@pytest.mark.parametrize("rows", [2000, 60_000])
def test_a_regression_started_far_from_its_mode(family, rows):
    model = sgmc.GLM(*regression(family, rows), family)
    near, far = (sgmc.sample(model, init=init, draws=2500, seed=0) for init in (None, 1.0))
    # Chains that accept the same independent proposal are one from then on. HMC's draw together
    # too, and whether their last bits then agree is chance.
    subsampled = family != "gaussian" and rows == 60_000
    assert (far.settings["sampler"] == "SubsampledMH") == subsampled
    assert np.array_equal(near.draws, far.draws) or not subsampled
    assert_correct(far, near.mean(), near.sd())


def test_a_second_mode_under_student_t_is_reported():
    X, y = regression("student_t", 300)
    X, y = np.c_[X, np.arange(300) < 2], y + 30 * X[:, 1]
    assert not sgmc.sample(sgmc.GLM(X, y, "student_t"), seed=0).warnings
    y[:2] += 20, -20
    with pytest.warns(sgmc.SamplingWarning, match=r"another mode.*x3"):
        sgmc.laplace(sgmc.GLM(X, y, "student_t"))


def test_an_exact_fit_is_reported():
    X, _ = regression("gaussian", 30)
    with pytest.warns(sgmc.SamplingWarning) as caught:
        sgmc.sample(sgmc.GLM(X, X @ [1, 2, 3], "gaussian"), draws=100, seed=0)
    assert "sigma falls to zero" in str(caught[0].message)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_float32_gives_way_to_a_large_offset(family):
    rng = np.random.default_rng(0)
    size = rng.uniform(1e5, 1e6, 500)
    y, offset = (
        (rng.poisson(size), np.log(size)) if family == "poisson" else (rng.normal(size), size)
    )
    model = sgmc.GLM(np.ones((500, 1), np.float32), y, family, offset=offset)
    assert sgmc.sample(model, seed=0).settings["dtype"] == "float64"


def test_a_fall_back_to_all_the_rows_is_announced(capsys, monkeypatch):
    monkeypatch.setattr("sgmc._core.progress.NOTABLE_SECONDS", 0)
    options = {"draws": 1, "seed": 0, "check": False}
    wide = sgmc.GLM(*regression("logistic", 1000, 420), prior=sgmc.Normal(0, 1))
    assert sgmc.sample(wide, **options).settings["sampler"] == "HMC"
    notice = r"sgmc: HMC will read all 1,000 rows .* because minibatches .* about \d+ seconds.\n"
    assert re.fullmatch(notice, capsys.readouterr().err)
    sgmc.sample(sgmc.GLM(*regression("logistic", 60_000)), **options)
    sgmc.sample(sgmc.GLM(*regression("logistic", 600)), **options)
    assert not capsys.readouterr().err
