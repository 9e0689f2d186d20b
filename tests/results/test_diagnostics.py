"""A wrong run says so, and a right one keeps quiet."""

import re
import warnings

import numpy as np
import pytest
from support import regression, standardised_default, toy_logistic

import sgmc
from sgmc._adapt.bias import assess
from sgmc._results.diagnostics.bias_check import discrepancy

NORMAL = sgmc.Gaussian([0, 5], [[1, 0.5], [0.5, 1]])
HALF_NORMAL = sgmc.Target(np.negative, lambda x: -(x[0] ** 2) / 2 if x[0] > 0 else -np.inf, dim=1)


def test_bias_that_rhat_cannot_see_is_flagged():
    with pytest.warns(sgmc.SamplingWarning, match=r"biased.*divide step_size.*minibatch") as caught:
        trace = sgmc.sample(
            standardised_default(), sgmc.SGLD(1e-3), minibatch=100, draws=20_000, seed=0
        )
    assert [warning.filename for warning in caught] == [__file__]
    summary = trace.summary()
    assert summary["r_hat"].max() < 1.01
    assert "Warning: The draws are biased" in str(summary)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.filterwarnings("ignore:The prior overrules")  # as the tutorial's does
def test_the_tutorial_step_is_flagged(seed, backend):
    with pytest.warns(sgmc.SamplingWarning, match="biased"):
        sgmc.sample(
            toy_logistic(seed)[0], sgmc.SGLD(0.01), minibatch=31, seed=seed, backend=backend
        )


@pytest.mark.parametrize("temperature", [1.0, 3.0])
def test_the_variance_factor_is_the_true_one(temperature):
    sampler = sgmc.SGLD(0.5, temperature)
    report = sgmc.sample(
        sgmc.Gaussian([0, 0], [1, 9]), sampler, draws=20_000, seed=0, check=False
    ).check_bias()
    assert report.biased
    assert report.coordinate == 0
    assert abs(report.variance_factor - 4 / 3) < 4 * report.variance_error


@pytest.mark.parametrize(("sd", "shift"), [(0.85, 0), (1.15, 0), (1, 0.2)])
def test_faults_along_one_oblique_direction_are_seen(sd, shift):
    x = np.random.default_rng(0).normal(size=(4, 2000, 4))
    x[..., 0] = sd * x[..., 0] + shift
    x = x @ (np.eye(4) - 0.5)
    assert assess(x, -x).biased


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "sampler", "options"),
    [
        (toy_logistic()[0], None, {}),
        (toy_logistic()[0], sgmc.SGHMC(), {}),
        (sgmc.DoubleWell(), sgmc.SGHMC(0.1, 1.0), {"thin": 20}),
        (sgmc.Gaussian(np.zeros(30), 1.0), sgmc.SGHMC(0.5, 1.0), {}),
    ],
)
def test_false_alarms_are_rare(target, sampler, options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sgmc.SamplingWarning)
        traces = (
            sgmc.sample(target, sampler, seed=seed, threads=1, **options) for seed in range(100)
        )
        # The toy's prior does overrule its data, so that warning is no false alarm.
        alarms = sum(
            any("prior overrules" not in text for text in trace.warnings)
            or trace.check_bias().biased
            for trace in traces
        )
    assert alarms <= 5


@pytest.mark.parametrize(
    ("message", "target", "sampler", "options"),
    [
        ("never moved.*rejected", NORMAL, sgmc.HMC(50.0, 5), {}),
        ("never moved.*rounding", NORMAL, sgmc.SGLD(1e-30), {"init": 1, "dtype": "float32"}),
        ("not converged.*Raise warmup", NORMAL, sgmc.SGLD(1e-5), {}),
        ("not converged", NORMAL, sgmc.SGLD(1e-3), {"init": 50, "chains": 1}),
        ("not converged", sgmc.Gaussian(0.0, 1e-14), sgmc.SGLD(1e-19), {}),
        (
            "several modes",
            sgmc.DoubleWell(),
            sgmc.HMC(0.1, 5, temperature=0.02),
            {"init": [1, 1, -1, -1]},
        ),
        (
            "effective sample size is only",
            sgmc.Gaussian(0.0, 1.0),
            sgmc.SGLD(0.02),
            {"draws": 5000},
        ),
        ("effective sample size", sgmc.Gaussian(0.0, 1.0), sgmc.HMC(0.1, 30), {}),
        ("far from converged", NORMAL, sgmc.HMC(0.01, 2), {"chains": 999, "draws": 7, "init": 9}),
        ("biased", NORMAL, sgmc.SGLD(0.5, lambda t: 1 + 1 / (1 + t)), {}),
        ("where log_density is -inf", HALF_NORMAL, sgmc.SGLD(0.05), {"init": 1}),
        ("too few", NORMAL, sgmc.HMC(0.3, 5), {"draws": 20}),
        ("blew up", sgmc.DoubleWell(), sgmc.HMC(0.55, 3), {}),
    ],
)
def test_warnings_name_the_remedy(message, target, sampler, options):
    with pytest.warns(sgmc.SamplingWarning) as caught:
        sgmc.sample(target, sampler, seed=0, **options)
    assert any(re.search(message, str(warning.message)) for warning in caught)
    assert not sgmc.sample(target, sampler, seed=0, check=False, **options).warnings


@pytest.mark.parametrize("unit", [1, 1e-18])
def test_summary_of_an_autoregression(unit):
    h, n = 0.1, 4 * 20_000
    trace = sgmc.sample(sgmc.Gaussian(0.0, unit**2), sgmc.SGLD(h * unit**2), draws=20_000, seed=0)
    summary, sd, ess = trace.summary(interval=0.95), unit / np.sqrt(1 - h / 2), n * h / (2 - h)
    assert summary["ess_bulk"][0] == pytest.approx(ess, rel=0.15)
    assert summary["mcse"][0] / sd == pytest.approx(ess**-0.5, rel=0.1)
    assert summary["97.5%"][0] / sd == pytest.approx(1.96, abs=0.1)
    assert summary["ess_tail"][0] > ess
    assert summary["r_hat"][0] == pytest.approx(1, abs=0.005)


def test_the_summary_says_what_was_run():
    X, y = regression("logistic", 60_000)
    model = sgmc.GLM({"<b>": X[:, 0], "x": X[:, 1]}, np.where(y, "Yes", "No"))
    summary = sgmc.sample(model, sgmc.SGHMC(), seed=0, chains=1).summary()
    for part in (
        "Event: 'Yes'",
        "Prior: Normal",
        "SGHMC, approximate",
        "Chosen:",
        "weighted",
        "r_hat",
    ):
        assert part in str(summary)
    assert "<th>&lt;b&gt;</th>" in summary._repr_html_()
    assert summary.to_pandas().loc["x", "r_hat"] == summary["r_hat"][1] < 1.02
    assert "HMC, exact" in str(sgmc.sample(NORMAL, seed=0).summary())


def test_sampling_threshold():
    model, X, y = toy_logistic()
    decay = sgmc.PolynomialDecay(1e-2, 1, 0.55)
    options = {
        "minibatch": sgmc.Minibatch(31, "replacement"),
        "warmup": 0,
        "seed": 0,
        "check": False,
    }
    trace = sgmc.sample(model, sgmc.SGLD(decay), draws=40_000, **options)
    found = trace.sampling_threshold(ess=1000)
    scores = X * (y - trace.predict(X))[:, None]
    expected = (
        decay(np.arange(40_000)) / 2 * 1000**2 / 31 * np.linalg.eigvalsh(np.cov(scores.T))[-1]
    )
    np.testing.assert_allclose(found.alpha, expected, rtol=4 * np.sqrt(2 / 4000))
    assert found.alpha[found.began - 1] >= 0.1 > found.alpha[found.began]
    longer = sgmc.sample(
        model, sgmc.SGLD(decay), draws=(40_000 + found.more_steps) // 10, thin=10, **options
    )
    assert found.ess < 500
    assert longer.sampling_threshold().ess == pytest.approx(1000, rel=0.4)
    assert longer.sampling_threshold(ess=10).more_steps == 0
    assert sgmc.sample(model, sgmc.SGLD(0.01), **options).sampling_threshold().began is None


def test_stein_discrepancy():
    def run(sampler):
        return sgmc.sample(NORMAL, sampler, seed=0, thin=5, check=False).stein_discrepancy()

    assert run(sgmc.SGLD(0.7)) > 3 * run(sgmc.HMC(0.3, 5))
    # For true draws only the diagonal has a mean: E|g|^2 + dim, over n.
    x = np.random.default_rng(0).normal(size=(200, 50, 2))
    squares = [discrepancy(points, -points) ** 2 for points in x]
    assert abs(np.mean(squares) - 4 / 50) < 4 * np.std(squares) / np.sqrt(200)
