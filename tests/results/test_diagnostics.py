"""A wrong run says so, and a right one keeps quiet."""

import re
import warnings

import numpy as np
import pytest
from small_fits import NORMAL
from support import toy_logistic

import sgmc

HALF_NORMAL = sgmc.Target(np.negative, lambda x: -(x[0] ** 2) / 2 if x[0] > 0 else -np.inf, dim=1)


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
