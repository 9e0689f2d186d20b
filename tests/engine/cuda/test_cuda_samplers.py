"""The samplers that go beyond the three plain updates match the CPU."""

import numpy as np
import pytest
from cuda_cases import assert_matches_cpu, covariance, each_pair_with_kernels, regression
from support import DTYPES

import sgmc
from sgmc._engine import driver
from sgmc._engine.sinks import Draws
from sgmc._run.run import BACKENDS

LEARNING = sgmc.RMSprop(0.7)
SAMPLERS = {
    "ubu": sgmc.SGHMC(0.04, 1.5, 2, integrator="ubu", noise_variance=0.1),
    "sgnht": sgmc.SGNHT(0.04, 1.0, mass=2.0),
    "amagold": sgmc.AMAGOLD(0.08, 0.5, 2, mass=0.7),
    "rmsprop_sgld": sgmc.SGLD(0.005, preconditioner=LEARNING),
    "rmsprop_sghmc": sgmc.SGHMC(0.04, 1.5, 2, preconditioner=LEARNING),
    "rmsprop_ubu": sgmc.SGHMC(0.04, 1.5, integrator="ubu", preconditioner=LEARNING),
    "cyclical": sgmc.SGLD(sgmc.Cyclical(0.005, 5, 0.4)),
    "exchange": sgmc.ReplicaExchange(sgmc.SGHMC(0.04, 1.5), [1, 1.2, 2], swap_every=2),
}


@each_pair_with_kernels(sampler=SAMPLERS, dtype=DTYPES)
def test_on_minibatches(gpu, kernels, sampler, dtype):
    assert_matches_cpu(regression(), SAMPLERS[sampler], dtype, minibatch=9, warmup=3)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_where_blocks_share_a_chain(gpu, sampler):
    target = sgmc.Gaussian(1.0, np.linspace(1, 2, 701), gradient_noise=0.2)
    assert_matches_cpu(target, SAMPLERS[sampler], init=0.0, chains=2)


def test_amagold_rejects_where_the_cpu_does(gpu):
    sampler = sgmc.AMAGOLD(0.3, 0.5, 3, mass=covariance(5))
    trace = assert_matches_cpu(regression(), sampler, minibatch=20, draws=10)
    assert 0 < trace.stats["acceptance"].mean() < 1


@pytest.mark.parametrize("sampler", ["ubu", "sgnht", "rmsprop_sgld"])
def test_a_moving_control_variate(gpu, sampler):
    minibatch = sgmc.Minibatch(9, control_variate=1, recentre=4)
    assert_matches_cpu(regression(), SAMPLERS[sampler], minibatch=minibatch)


def test_mala_on_a_mixture(gpu, dtype):
    target = sgmc.GaussianMixture([[0, 1], [1, 0]], [covariance(2), np.eye(2)], [1, 2], 0.3)
    assert_matches_cpu(target, sgmc.MALA(0.5), dtype)


def test_jumps_match_the_cpu(gpu):
    """Jumps between modes are made on the host, between the device's trajectories."""
    target = sgmc.GaussianMixture([-4, 4], [0.25, 0.06], [0.3, 0.7])
    options = {"draws": 20, "warmup": 0, "seed": 0, "check": False}
    there, here = (sgmc.sample(target, backend=name, **options) for name in ("cuda", "cpu"))
    assert there.settings["modes"] == 2
    np.testing.assert_allclose(there.draws, here.draws, atol=1e-4)


def test_fisher_scoring(gpu, kernels):
    """The plan is the CPU's, since an emulated pilot run would take long."""
    target = sgmc.Gaussian(0.0, covariance(3), gradient_noise=3.0)
    plan = sgmc.sample(target, sgmc.SGFS(0.3), draws=1, check=False, seed=0)._result.plan
    found = []
    for name in ("cpu", "cuda"):
        with BACKENDS[name](target._density, np.float64, 1) as backend:
            run = driver.run(backend, plan, np.ones((2, 3)), Draws(2, 6, 3, np.float64))
        found.append(run.draws.values)
    assert found[1].shape == (2, 6, 3)
    np.testing.assert_allclose(*found, atol=2e-6)


def test_subsampled_mh_is_refused(gpu):
    with pytest.raises(ValueError, match="cpu and numpy backends"):
        sgmc.sample(regression(), sgmc.SubsampledMH(), backend="cuda")
