"""The tests against fresh gradients: the bias check and the Stein discrepancy."""

import numpy as np
import pytest
from small_fits import NORMAL
from support import standardised_default, toy_logistic

import sgmc
from sgmc._adapt.bias import assess
from sgmc._results.diagnostics.bias_check import discrepancy


def test_bias_that_rhat_cannot_see_is_flagged():
    with pytest.warns(sgmc.SamplingWarning, match=r"biased.*divide step_size.*minibatch") as caught:
        trace = sgmc.sample(
            standardised_default(), sgmc.SGLD(1e-3), minibatch=100, draws=20_000, seed=0
        )
    assert [warning.filename for warning in caught] == [__file__]
    summary = trace.summary()
    assert summary["r_hat"].max() < 1.01
    assert "Warning: The draws are biased" in str(summary)


@pytest.mark.parametrize(("seed", "backend"), [*((seed, "cpu") for seed in range(5)), (0, "numpy")])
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


def test_stein_discrepancy():
    def run(sampler):
        return sgmc.sample(NORMAL, sampler, seed=0, thin=5, check=False).stein_discrepancy()

    assert run(sgmc.SGLD(0.7)) > 3 * run(sgmc.HMC(0.3, 5))
    # For true draws only the diagonal has a mean: E|g|^2 + dim, over n.
    x = np.random.default_rng(0).normal(size=(200, 50, 2))
    squares = [discrepancy(points, -points) ** 2 for points in x]
    assert abs(np.mean(squares) - 4 / 50) < 4 * np.std(squares) / np.sqrt(200)
