"""A prior that pins the scale is how a caller states that it is known."""

import warnings

import numpy as np

import sgmc


def findings(prior):
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(400), rng.normal(size=400)]
    y = X[:, 1] + 2 * rng.normal(size=400)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sgmc.SamplingWarning)
        trace = sgmc.sample(sgmc.GLM(X, y, "gaussian", prior, sgmc.Normal(1, 1e-4)), seed=0)
    return " ".join(trace.warnings)


def test_a_pinned_scale_gets_no_warning():
    assert not findings(None)


def test_a_pinned_coefficient_still_does():
    assert "overrules the data for 'x1', by" in findings(sgmc.Normal(0, [10, 1e-4]))
