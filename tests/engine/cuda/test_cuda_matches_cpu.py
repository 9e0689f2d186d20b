"""Short runs on the same random streams as the CPU, at sizes that fit no warp or block."""

import numpy as np
import pytest
from cuda_cases import (
    SAMPLERS,
    assert_matches_cpu,
    covariance,
    each_pair_with_kernels,
    regression,
    samplers,
)
from pairwise import each_pair
from support import DTYPES, FAMILIES

import sgmc
from sgmc._core.minibatch import FEW_ROWS
from sgmc._engine.backends.cuda.arguments import Request
from sgmc._engine.backends.cuda.backend import CudaBackend
from sgmc._engine.dynamics import Langevin
from sgmc._engine.plan import Plan

PRIORS = {
    "flat": {"prior": sgmc.Flat(), "scale_prior": sgmc.Flat()},
    "joint_normal": {
        "prior": sgmc.Normal(0.3, cov=covariance(5) / 50),
        "scale_prior": sgmc.Normal(1, cov=[[0.1]]),
    },
    "student_t": {"prior": sgmc.StudentT(3, 0.1, 0.2), "scale_prior": sgmc.Normal(0, 0.5)},
    "laplace": {"prior": sgmc.Laplace(0.1, 0.2), "scale_prior": sgmc.Laplace(0, 0.5)},
    "by_name": {
        "prior": {"x1": sgmc.Cauchy(0.1, 0.2), "x2": sgmc.Normal(0, 0.2), "x3": sgmc.Flat()}
    },
}


@each_pair(sampler=SAMPLERS, noise=[0.0, 0.7], dtype=DTYPES)
def test_double_well(gpu, sampler, dtype, noise):
    assert_matches_cpu(sgmc.DoubleWell(noise), samplers(0.3)[sampler], dtype, chains=131, init=0.5)


@each_pair(sampler=SAMPLERS, dim=[1, 3, 4, 5, 67], dtype=DTYPES)
def test_dense_gaussian_with_dense_mass(gpu, sampler, dtype, dim):
    target = sgmc.Gaussian(np.arange(dim) / dim, covariance(dim))
    assert_matches_cpu(target, samplers(0.7, covariance(dim, 1))[sampler], dtype, chains=7)


@each_pair(sampler=SAMPLERS, dim=[2, 33, 701, 1301], dtype=DTYPES)
def test_noisy_gaussian_with_diagonal_mass(gpu, sampler, dtype, dim):
    variances = np.linspace(1, 2, dim)
    target = sgmc.Gaussian(1.0, variances, gradient_noise=0.2)
    assert_matches_cpu(target, samplers(0.3, 1 / variances)[sampler], dtype, init=0.0)


@each_pair_with_kernels(sampler=SAMPLERS, dtype=DTYPES)
def test_each_loop_on_a_regression(gpu, kernels, sampler, dtype):
    model = regression("student_t", columns=35)
    assert_matches_cpu(model, samplers(0.06, covariance(model.dim))[sampler], dtype)


@each_pair_with_kernels(family=FAMILIES, sparse=[False, True], dtype=DTYPES)
def test_each_family_on_all_the_rows(gpu, kernels, family, sparse, dtype):
    trace = assert_matches_cpu(regression(family, sparse=sparse), sgmc.HMC(0.06, 2), dtype)
    assert trace.stats["acceptance"].any()


@each_pair_with_kernels(family=FAMILIES, order=[0, 1, 2], sparse=[False, True], dtype=DTYPES)
def test_each_family_with_a_control_variate(gpu, kernels, family, sparse, dtype, order):
    minibatch = sgmc.Minibatch(67, "weighted", order)
    model = regression(family, sparse=sparse)
    assert_matches_cpu(model, sgmc.SGLD(2e-3), dtype, minibatch=minibatch, chains=1)


@each_pair_with_kernels(
    scheme=["shuffle", "subset", "replacement", "weighted"],
    size=[1, 33, 77],
    sampler=["sgld", "sghmc_redrawn", "hmc_unadjusted"],
    dtype=DTYPES,
)
def test_each_scheme(gpu, kernels, scheme, size, sampler, dtype):
    minibatch = sgmc.Minibatch(size, scheme)
    assert_matches_cpu(regression(), samplers(0.05)[sampler], dtype, minibatch=minibatch)


@pytest.mark.parametrize("rows", [FEW_ROWS, FEW_ROWS + 1])
def test_replacement_either_side_of_one_word_a_row(gpu, rows):
    minibatch = sgmc.Minibatch(35, "replacement")
    assert_matches_cpu(regression(rows=rows, columns=2), sgmc.SGLD(1e-5), minibatch=minibatch)


@pytest.mark.parametrize("priors", PRIORS)
def test_each_prior(gpu, kernels, priors):
    assert_matches_cpu(regression("gaussian", **PRIORS[priors]), sgmc.HMC(0.07, 3), draws=10)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("rows", "columns", "chains"),
    [(2, 1, 1), (32, 32, 35), (300, 65, 2), (45, 600, 1), (45, 1100, 1)],
)
def test_shapes(gpu, rows, columns, chains, sparse, dtype):
    model = regression("gaussian", rows, columns, sparse)
    assert_matches_cpu(model, sgmc.HMC(0.04, 2), dtype, chains=chains, draws=3, thin=1)


@each_pair_with_kernels(family=FAMILIES, priors=PRIORS, dtype=DTYPES)
def test_log_densities(gpu, kernels, family, priors, dtype):
    """A run shows these only through its accept decisions, which would hide a small error."""
    priors, has_scale = PRIORS[priors], regression(family)._density.scale_prior
    model = regression(family, **(priors if has_scale else {"prior": priors["prior"]}))
    points = np.random.default_rng(0).normal(0, 0.5, (4, model.dim)).astype(dtype)
    plan = Plan(Langevin(1.0, 1.0), 0, model._density.limit())
    binding = CudaBackend(model._density, points.dtype.type, 1).binding
    estimator = binding.estimator(plan, Request(gpu.asarray(points), with_density=True))
    ours = estimator(0).totals()[1].get()
    theirs = model._density.log_density(points.astype(float))
    tolerance = (1e-11 if dtype == "float64" else 1e-6) * np.abs(theirs).max()
    np.testing.assert_allclose(np.diff(ours), np.diff(theirs), rtol=0, atol=tolerance)
