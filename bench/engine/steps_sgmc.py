"""The workloads through `sgmc.sample`, with all of its overhead."""

import numpy as np

import sgmc

from .workloads import DoubleWell, Hmc, Logistic, Run


def double_well(work: DoubleWell, dtype: str = "float64", **options: object) -> Run:
    sampler = sgmc.SGHMC(
        step_size=work.step_size,
        friction=work.friction,
        n_steps=work.n_steps,
        noise_variance=work.gradient_noise**2,
        integrator="euler",
    )
    target = sgmc.DoubleWell(work.gradient_noise)
    return run_of(target, sampler, chains=work.chains, dtype=dtype, **options)


def logistic(work: Logistic, dtype: str = "float64", **options: object) -> Run:
    model = sgmc.GLM(work.X.astype(dtype, copy=False), work.y, prior=sgmc.Normal(0, 1))
    batches = sgmc.Minibatch(work.batch, "replacement")
    options = {"chains": 1} | options
    return run_of(model, sgmc.SGLD(work.step_size), minibatch=batches, dtype=dtype, **options)


def hmc(work: Hmc, dtype: str = "float64", **options: object) -> Run:
    if work.covariance is None:
        target = sgmc.DoubleWell()
    else:
        target = sgmc.Gaussian(np.zeros(work.dim), work.covariance)
    sampler = sgmc.HMC(step_size=work.step_size, n_steps=work.n_steps)
    return run_of(target, sampler, chains=work.chains, dtype=dtype, **options)


def run_of(target: object, sampler: object, **options: object) -> Run:
    options = dict(init=0, warmup=0, seed=0, threads=1, check=False, progress=False) | options
    return lambda draws: sgmc.sample(target, sampler, draws=draws, **options).draws
