"""The summary's statistics are ArviZ's, though they are computed for many parameters at once."""

import arviz
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_fits import autoregression

from sgmc._results.diagnostics.convergence import Series, effective_size, rhat


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    chains=st.integers(2, 5),
    draws=st.integers(4, 40) | st.sampled_from([200, 501]),
    rho=st.sampled_from([-0.95, -0.5, 0, 0.5, 0.9, 0.999]),
    form=st.sampled_from(
        [np.positive, np.round, lambda x: np.exp(20 * x), lambda x: 1e9 + x, np.float32]
    ),
    seed=st.integers(0, 1000),
)
def test_they_are_arviz_s(chains, draws, rho, form, seed):
    x = form(autoregression(rho, 3, seed, chains, draws)).astype(float)
    x[0, 1::3] = x[0, :-1:3]  # as rejections repeat a draw
    x[1, :, 2] += 1
    centred, even = x - x.mean(axis=(0, 1)), np.full(draws, 1 / draws)
    for ours, theirs in [
        (effective_size(x, "bulk"), lambda j: arviz.ess(x[..., j], method="bulk")),
        (rhat(x), lambda j: arviz.rhat(x[..., j], method="rank")),
        (Series(centred).error_of_mean(even), lambda j: arviz.mcse(centred[..., j])),
    ]:
        with np.errstate(all="ignore"):
            expected = np.ravel([theirs(j) for j in range(3)])
        # Chains that are each constant have an R-hat that only rounding keeps finite.
        np.testing.assert_allclose(np.minimum(ours, 1e12), np.minimum(expected, 1e12), rtol=1e-8)


@pytest.mark.parametrize("draws", [9, 100, 1001])
@pytest.mark.parametrize("rho", [-0.5, 0.5, 0.99])
def test_the_size_for_the_tails_is_arviz_s(draws, rho):
    x = autoregression(rho, 4, draws=draws)
    expected = [arviz.ess(x[..., j], method="tail", prob=(0.05, 0.95)) for j in range(4)]
    np.testing.assert_allclose(effective_size(x, "tail"), np.ravel(expected), rtol=1e-8)


def test_a_faulty_parameter_spoils_no_other():
    x = autoregression(0.5, 5, draws=100)
    sound = rhat(x)[-1], effective_size(x, "bulk")[-1]
    x[0, 3, :3], x[..., 3] = [np.nan, np.inf, -np.inf], 7
    np.testing.assert_allclose(rhat(x), [np.nan] * 4 + [sound[0]])
    np.testing.assert_allclose(effective_size(x, "bulk"), [np.nan] * 3 + [400, sound[1]])
    assert np.isnan([rhat(x[:, :3]), effective_size(x[:, :3], "tail")]).all()


def test_a_single_chain_is_compared_with_itself():
    x = autoregression(0.9, 2, chains=1, draws=101)
    expected = [arviz.rhat(x[0, :100, j].reshape(2, 50)) for j in range(2)]
    np.testing.assert_allclose(rhat(x), np.ravel(expected))


@pytest.mark.parametrize("draws", [50, 101, 601])
def test_chains_that_are_stuck_apart_have_an_infinite_r_hat(draws):
    stuck = np.repeat([[0.0], [0.1], [0.7]], draws, axis=1)
    assert rhat(stuck) == np.inf
