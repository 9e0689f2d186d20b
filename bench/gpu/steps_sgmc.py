"""The GPU workloads through `sgmc.sample`, with all of its overhead."""

import cupy

import sgmc
from bench.engine import steps_sgmc
from bench.engine.workloads import Run

from .workloads import Regression, Wells


def double_well(work: Wells) -> Run:
    return steps_sgmc.double_well(work, "float32", backend="cuda", thin=work.thin)


def logistic(work: Regression) -> Run:
    model = sgmc.GLM(cupy.asarray(work.X), work.y, prior=sgmc.Normal(0, 1))
    options = {"chains": work.chains, "thin": work.thin, "backend": "cuda"}
    batches = sgmc.Minibatch(work.batch, "replacement")
    return steps_sgmc.run_of(model, sgmc.SGLD(work.step_size), minibatch=batches, **options)
