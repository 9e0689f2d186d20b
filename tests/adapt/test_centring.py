"""The learned centring: its calculus, and what its fit finds in exact draws."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgmc._adapt.centring_fit import fit_centring
from sgmc._core import Centring


def differences(function, x, width=1e-6):
    moves = width * np.eye(len(x))
    return (function(x + moves) - function(x - moves)) / (2 * width)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(1, 4))
def test_its_inverse_jacobian_and_gradient_are_those_of_its_map(seed, hubs, members):
    rng, dim = np.random.default_rng(seed), hubs + members + 1
    order = rng.permutation(dim)
    pooling = np.c_[rng.choice([0, 0.2, 5], members), rng.normal(size=members)]
    terms = rng.normal(0, 0.3, (members, hubs, 3))
    centring = Centring(order[:hubs], order[hubs:-1], rng.normal(size=dim), terms, pooling)
    y, slopes = rng.normal(size=(2, dim))
    x = centring.to_target(y)
    assert np.allclose(centring.from_target(x), y)
    jacobian = differences(centring.to_target, y)
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(centring.log_jacobian(x), abs=1e-5)
    expected = jacobian @ slopes + differences(centring.log_jacobian, y)
    assert np.allclose(centring.pull(x, slopes), expected, atol=1e-5)


def test_an_effect_with_its_own_data_is_matched_far_beyond_the_draws():
    """Effects are N(0, tau), and are measured with an sd of 1. log tau is standard normal."""
    rng, data = np.random.default_rng(0), np.array([-2.0, -0.5, 0.3, 1.0, 2.5])

    def draw(log_tau):
        precision, z = np.exp(-2 * log_tau) + 1, rng.standard_normal((len(log_tau), 5))
        return np.c_[log_tau, data / precision + z * precision**-0.5], z

    def log_density(x):
        precision = np.exp(-2 * x[:, :1]) + 1
        each = np.log(precision) - precision * (x[:, 1:] - data / precision) ** 2
        return (each.sum(axis=1) - x[:, 0] ** 2) / 2

    x = draw(rng.standard_normal((100, 1)))[0]
    centring = fit_centring(x, np.array([differences(log_density, point) for point in x]))
    assert centring.hubs.tolist() == [0]
    x, z = draw(rng.uniform(-6, 6, (300, 1)))
    assert np.diag(np.corrcoef(centring.from_target(x)[:, 1:].T, z.T), 5).min() > 0.999


@pytest.mark.parametrize("dim", [2, 10, 100])
def test_a_correlated_normal_gets_none(dim):
    rng = np.random.default_rng(dim)
    root = np.eye(dim) + rng.normal(0, 0.3 / dim**0.5, (dim, dim))
    z = rng.standard_normal((400, dim))
    assert fit_centring(z @ root, -z @ np.linalg.inv(root).T) is None
