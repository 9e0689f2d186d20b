"""Targets, samplers and comparisons that the CUDA tests share."""

from functools import partial

import numpy as np
import scipy.sparse
from pairwise import each_pair

import sgmc
from sgmc import _native
from sgmc._core.device import to_host

# Normals have float32 precision in either dtype, and a CPU without FMA rounds them otherwise.
ROUNDING = {"float64": 1e-11 if _native.isa != "baseline" else 2e-6, "float32": 2e-5}


def samplers(step, mass=None):
    """Every loop, with each of its options. `step` is a stable leapfrog step."""
    decay = sgmc.PolynomialDecay(step**2 / 2, 1.0, 0.55)
    return {
        "sgld": sgmc.SGLD(decay, temperature=1.3),
        "sghmc": sgmc.SGHMC(step / 2, friction=1.5, mass=mass),
        "sghmc_redrawn": sgmc.SGHMC(step / 2, 2.0, 3, mass, noise_variance=0.1, integrator="euler"),
        "hmc": sgmc.HMC(step, 3, mass, temperature=0.9),
        "hmc_unadjusted": sgmc.HMC(step / 2, 2, mass, metropolis=False),
    }


SAMPLERS = list(samplers(1.0))
# As each_pair, and with each value of the `kernels` fixture too.
each_pair_with_kernels = partial(each_pair, kernels=["resident", "staged"], indirect=["kernels"])


def covariance(dim, seed=0):
    factor = np.random.default_rng(seed).normal(size=(dim, dim))
    return np.eye(dim) + 0.5 * factor @ factor.T / dim


def regression_data(family, rows, columns, sparse=False):
    """X, y, and the options that the family allows."""
    rng = np.random.default_rng(rows + columns)
    X = rng.normal(size=(rows, columns)) / columns**0.5
    if sparse:
        X *= rng.random(X.shape) < rng.random((rows, 1))
    X[:, 0] = 1
    eta = X @ rng.normal(0, 0.5, columns)
    y = eta + rng.normal(size=rows)
    if family in ("logistic", "probit"):
        y = y > 0
    elif family == "softmax":
        y = np.digitize(y, np.quantile(y, [0.2, 0.5, 0.7]))
    elif family in ("poisson", "negative_binomial"):
        y = rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, rows))
    options = {"family": family, "weights": rng.uniform(0.5, 1.5, rows)}
    if family != "softmax":
        options["offset"] = rng.normal(0, 0.2, rows)
    return scipy.sparse.csr_array(X) if sparse else X, y, options


def regression(family="logistic", rows=77, columns=5, sparse=False, **priors):
    X, y, options = regression_data(family, rows, columns, sparse)
    return sgmc.GLM(X, y, **options, **priors)


def short_run(target, sampler, backend, **options):
    options = {"draws": 4, "warmup": 1, "thin": 2, "chains": 3, "seed": 7, **options}
    return sgmc.sample(target, sampler, backend=backend, check=False, **options)


def assert_matches_cpu(target, sampler, dtype="float64", reference=None, **options):
    """`reference` is the CPU's version of the target, if it needs one of its own."""
    ours = short_run(target, sampler, "cuda", dtype=dtype, **options)
    theirs = short_run(reference or target, sampler, "cpu", dtype=dtype, **options)
    assert ours.draws.dtype == dtype
    tolerance = ROUNDING[dtype] * np.abs(theirs.draws).max()
    # Agreement would mean little between chains that hardly moved.
    assert np.ptp(theirs.draws, axis=1).max() > 100 * tolerance
    np.testing.assert_allclose(ours.draws, theirs.draws, rtol=0, atol=tolerance, equal_nan=False)
    for name, values in theirs.stats.items():
        np.testing.assert_array_equal(ours.stats[name], values)
    return ours


def assert_steps_match_cpu(cupy, sampler, sizes, dtype):
    ends = []
    for library in (cupy, np):
        xs = [library.asarray(np.linspace(-2, 2, size, dtype=dtype)) for size in sizes]
        stepper = sgmc.Stepper(sampler, 7, gradient_scale=-2, warmup=3)
        for _ in range(5):
            stepper.step(xs, [x / 2 for x in xs])
        ends.append(np.concatenate([to_host(x) for x in xs]))
    np.testing.assert_allclose(*ends, rtol=0, atol=ROUNDING[dtype] * np.abs(ends[1]).max())
