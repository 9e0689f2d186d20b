"""The special cases in the analytic targets' kernels give what the plain formulas give."""

import numpy as np
import pytest
from backend_cases import assert_backends_agree, run
from support import assert_moments

import sgmc

pytestmark = pytest.mark.usefixtures("isa")

SEPARABLE = {
    "well": sgmc.DoubleWell(),
    "three": sgmc.Gaussian([1, 2, 3], [1, 2, 3]),
    "many": sgmc.Gaussian(np.arange(21), np.linspace(1, 2, 21)),
    "many-noisy": sgmc.Gaussian(np.arange(21), np.linspace(1, 2, 21), gradient_noise=0.5),
}


@pytest.mark.parametrize("target", SEPARABLE)
@pytest.mark.parametrize("n_steps", [2, 5, 300])
def test_a_target_that_takes_its_own_steps_follows_the_plain_loops(target, n_steps, dtype):
    options = {"draws": 2, "warmup": 0, "thin": 1}
    for sampler in (sgmc.HMC(0.01, n_steps), sgmc.SGHMC(0.01, 1.0, n_steps)):
        assert_backends_agree(SEPARABLE[target], sampler, dtype, chains=2, **options)
        lone, tile = (run(SEPARABLE[target], sampler, chains=n, dtype=dtype) for n in (1, 19))
        assert np.array_equal(lone.draws, tile.draws[:1])


def test_long_trajectories_sample_a_diagonal_gaussian(dtype):
    trace = run(SEPARABLE["three"], sgmc.HMC(1.1, 7), draws=400, warmup=50, chains=64, dtype=dtype)
    assert_moments(trace.draws, [1, 2, 3], np.diag([1, 2, 3]))


@pytest.mark.parametrize("dim", [65, 66, 91, 96, 103])
def test_a_packed_symmetric_matrix_gives_the_whole_product(dim, dtype):
    factor = np.random.default_rng(dim).normal(size=(dim, dim))
    target = sgmc.Gaussian(np.arange(dim) / dim, factor @ factor.T / dim + np.eye(dim))
    assert_backends_agree(target, sgmc.HMC(0.2, 2), dtype, chains=1, draws=2)
