"""The workloads through `sgmc.sample`, with all of its overhead."""

from typing import Any

from workloads import DoubleWell, Logistic, Run

import sgmc


def double_well(work: DoubleWell, dtype: str = "float64") -> Run:
    sampler = sgmc.SGHMC(
        step_size=work.step_size,
        friction=work.friction,
        n_steps=work.n_steps,
        noise_variance=work.gradient_noise**2,
        integrator="euler",
    )
    return _run(sgmc.DoubleWell(work.gradient_noise), sampler, chains=work.chains, dtype=dtype)


def logistic(work: Logistic, dtype: str = "float64") -> Run:
    model = sgmc.GLM(work.X.astype(dtype, copy=False), work.y, prior=sgmc.Normal(0, 1))
    batches = sgmc.Minibatch(work.batch, "replacement")
    return _run(model, sgmc.SGLD(work.step_size), chains=1, minibatch=batches, dtype=dtype)


def _run(target: Any, sampler: Any, **options: Any) -> Run:
    options.update(init=0, warmup=0, seed=0, threads=1, check=False, progress=False)
    return lambda draws: sgmc.sample(target, sampler, draws=draws, **options).draws
