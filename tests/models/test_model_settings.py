"""Bad settings of targets and priors are refused, by name."""

import numpy as np
import pytest
from support import regression

import sgmc


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf, "1", 1j])
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("sd", lambda v: sgmc.Normal(0, v)),
        ("scale", lambda v: sgmc.Cauchy(0, v)),
        ("cov", lambda v: sgmc.Gaussian(0, v)),
    ],
)
def test_what_must_be_positive(name, make, bad):
    with pytest.raises((ValueError, TypeError), match=name):
        make(bad)


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("symmetric", lambda: sgmc.Gaussian([0, 0], [[1, 0.5], [0, 1]])),
        ("do not fit", lambda: sgmc.Gaussian([0, 0], np.eye(3))),
        (
            "prior has 2 values",
            lambda: sgmc.GLM(*regression("logistic"), prior=sgmc.Normal(0, [1, 2])),
        ),
        ("no scale parameter", lambda: sgmc.GLM(*regression("logistic"), scale_prior=sgmc.Flat())),
        ("family", lambda: sgmc.GLM(*regression("logistic"), "binomial")),
    ],
)
def test_errors_name_the_cause(message, make):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
