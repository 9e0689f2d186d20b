"""The compiled gradients of the analytic targets."""

import numpy as np
import pytest
from kernel_gradients import assert_kernel_matches_differences

import sgmc


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("dim", [1, 3, 17, 70])
def test_analytic_kernels(dim, dtype):
    rng = np.random.default_rng(dim)
    root, x = rng.normal(size=(dim, 2 * dim)), rng.normal(size=dim)
    for cov in (root @ root.T, rng.uniform(1, 2, dim), 3.0):
        assert_kernel_matches_differences(sgmc.Gaussian(np.arange(dim), cov), x, dtype)
    assert_kernel_matches_differences(sgmc.DoubleWell(), x[:1], dtype)
