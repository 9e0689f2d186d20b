"""The search for modes. It calls the caller's functions far away, which must cost them little."""

import warnings

import numpy as np
import pytest

import sgmc
from sgmc._adapt.mode_search import find_modes


def test_a_narrow_mode_is_found_from_the_density_alone():
    mixture = sgmc.GaussianMixture(np.outer([-3, 3], np.eye(3)[0]), [1, 0.01])
    target = sgmc.Target(mixture.gradient, mixture.log_density, dim=3, vectorized=True)
    with np.errstate(all="ignore"):
        found = find_modes(target._density, mixture.means[:1], 1.0, 300.0, 1e5, 0)
    np.testing.assert_allclose(
        [mode.centre for mode in found.metrics], mixture.means[::-1], atol=0.05
    )
    np.testing.assert_allclose(found.weights, 0.5, atol=0.02)


def test_warnings_from_where_no_chain_goes_are_not_shown():
    far = []

    def log_density(x):
        if abs(x[0]) > 100:
            far.append(x[0])
            warnings.warn("outside the table", stacklevel=1)
        return -(x[0] ** 2) / 2

    with warnings.catch_warnings(record=True, action="always") as caught:
        filters = list(warnings.filters)
        sgmc.sample(sgmc.Target(lambda x: -x, log_density, dim=1), draws=10, seed=0, check=False)
        assert warnings.filters == filters
    assert far and not caught


def test_ctrl_c_ends_the_search():
    def log_density(x):
        if abs(x[0]) > 100:
            raise KeyboardInterrupt
        return -(x[0] ** 2) / 2

    with pytest.raises(KeyboardInterrupt):
        sgmc.sample(sgmc.Target(lambda x: -x, log_density, dim=1), seed=0)


def test_a_vectorized_function_gets_batches_of_few_sizes():
    """JAX compiles a function again for each size."""
    sizes = set()

    def gradient(x):
        sizes.add(len(x))
        return x * (9 - x * x)

    def log_density(x):
        return -((x[:, 0] ** 2 - 9) ** 2) / 4

    target = sgmc.Target(gradient, log_density, dim=1, vectorized=True)
    with np.errstate(all="ignore"):
        found = find_modes(target._density, np.array([[2.0]]), 1.0, 100.0, 512, key=0)
    np.testing.assert_allclose(sorted(b.centre[0] for b in found.metrics), [-3, 3], atol=0.02)
    assert {size for size in sizes if size <= 64} <= {1, 4, 16, 64}
