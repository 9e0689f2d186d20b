"""The plan for an LDA: a batch, a step, and a good mode for every chain to start from."""

import math
from dataclasses import replace

import numpy as np

from .. import streams
from ..backends import Backend
from ..backends.cpu import CpuBackend
from ..blas import one_blas_thread
from ..minibatch import Batches, Minibatch
from ..plan import Plan
from ..plan.dynamics import Langevin
from ..samplers import SGLD, Sampler
from ..schedules import value_at
from ..targets.topics.lda import LDA
from ..targets.topics.topic_search import Search
from ..validation import Array
from .tuned import Tuned

# The share of the weights that one pass over the documents replaces. A batch's noise mostly
# cancels within a shuffled pass, so long as the weights remember the whole of it.
RENEWAL = 0.25
LARGEST_STEP = 0.05
# In the units of Backend.work: what a chain of the default length may spend to mix better.
CHEAP_WORK = 1e9


def tune_topics(
    backend: Backend,
    sampler: Sampler | None,
    minibatch: Minibatch | int | None,
    init: Array | None,
    chains: int,
    key: int,
) -> Tuned:
    model = backend.target
    assert isinstance(model, LDA)
    if not isinstance(backend, CpuBackend):
        raise ValueError("An LDA's Gibbs step is compiled for the CPU only. Use backend='cpu'.")
    sampler = sampler or SGLD()
    if type(sampler) is not SGLD:
        raise ValueError(
            f"{type(sampler).__name__} cannot move on the simplex. Leave the sampler out, or give "
            "SGLD(...), which for an LDA is its Riemannian form."
        )
    if sampler.preconditioner:
        raise ValueError("An LDA's sampler has a metric of its own. Leave out preconditioner.")
    batches = _batches(model, minibatch, sampler.step_size is not None)
    size = batches.size if batches else model.n_rows
    per_pass = model.n_rows / size
    step = RENEWAL / per_pass / (1 if not batches or batches.scheme == "shuffle" else 4)
    h = sampler.step_size or min(LARGEST_STEP, step)
    first = value_at("step_size", h)
    if first > 1:
        raise ValueError(
            f"step_size is {first:g}, but for an LDA it is the share of the weights that a step "
            "replaces, so at most 1. Leave it as None to have it chosen."
        )

    stride, warmup = 1, None
    if sampler.step_size is None:
        # Small corpora get nearly independent draws, and large ones at least a few passes.
        steps = min(CHEAP_WORK / model._work(size), model._default_draws / first)
        steps = max(steps, 1000, per_pass * np.clip(1e8 / model._tokens, 2, 10))
        stride = math.ceil(steps / model._default_draws - 0.5)
        warmup = math.ceil((steps / 4 if init is None else steps) / stride)
    if init is None:
        with one_blas_thread():
            init = Search(model, streams.derive(key, 1), model.topic_prior).settle(3).ravel()
    dynamics = Langevin(h, sampler.temperature, positive=True)
    plan = Plan(dynamics, key, np.full(model.dim, 1e30, backend.dtype), batches)
    start = np.broadcast_to(init, (chains, model.dim))
    return Tuned(plan, replace(sampler, step_size=h), start, stride, warmup)


def _batches(model: LDA, minibatch: Minibatch | int | None, stated_step: bool) -> Batches | None:
    if minibatch is None:
        if stated_step:
            return None
        # Enough tokens to be worth a step's update of every weight.
        tokens = max(20_000, model.dim / 20)
        size = min(tokens * model.n_rows / model._tokens, model.n_rows * LARGEST_STEP / RENEWAL)
        minibatch = math.ceil(size)
    stated = minibatch if isinstance(minibatch, Minibatch) else Minibatch(minibatch)
    if stated.scheme == "weighted" or stated.control_variate:
        raise ValueError(
            "An LDA has no single mode to weight rows by or to expand about. Give a minibatch "
            "size, or a Minibatch with another scheme and no control variate."
        )
    return Batches(stated.size, stated.scheme, model.n_rows)
