"""From the caller's settings to a plan: as they stand, or by way of a pilot run."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from ..backends import Backend
from ..blas import one_blas_thread
from ..linear import Basis
from ..minibatch import Batches, Minibatch
from ..plan import Plan
from ..plan.dynamics import Subsampled
from ..samplers import HMC, SGFS, SGHMC, ByGradient, ReplicaExchange, Sampler, Single, SubsampledMH
from ..schedules import evaluate
from ..targets.network.mlp import MLP
from ..targets.regression.glm import GLM
from ..targets.topics.lda import LDA
from ..validation import Array
from . import ladder, subsampled
from .choosing import choose
from .hazards import hazards, too_coarse
from .importance import prepare_batches
from .mode import find_mode, fit_for_tuning
from .network import suits, tune_network
from .pilot import Pilot
from .refusals import check_together, plain_scheme
from .stated import dynamics_of, is_complete, limit_in, mass_basis
from .topics import plan_topics
from .tuned import Tuned


def make_plan(
    backend: Backend,
    sampler: Sampler | None,
    minibatch: Minibatch | int | None,
    init: Array | None,
    chains: int,
    key: int,
    check: bool,
    may_widen: bool,
) -> Tuned:
    """`may_widen` lets the backend's dtype go up to float64, if float32 proves too coarse."""
    target, exchange = backend.target, None
    if isinstance(target, LDA):
        return plan_topics(backend, target, sampler, minibatch, init, chains, key)
    if isinstance(sampler, ReplicaExchange):
        exchange, sampler = sampler, sampler.sampler or (SGHMC() if minibatch else HMC())
    check_together(target, sampler, minibatch, exchange is not None)
    if isinstance(sampler, SubsampledMH):
        backend.dtype = np.float64 if may_widen else backend.dtype
        subsampled.check(backend, minibatch)
    if isinstance(target, MLP) and isinstance(minibatch, Minibatch):
        target._check_minibatch(minibatch)
    start = np.broadcast_to(target._start() if init is None else init, (chains, target.dim))
    target._check_start(start if init is not None else start[:1], check)
    T = 1.0 if sampler is None else float(evaluate("temperature", sampler.temperature, 0, 1)[0])
    hottest = T * ladder.temperatures_for(exchange, target.dim)[-1] if exchange else T
    limit = target._limit() * max(1, hottest) + 10 * np.abs(start).max(axis=0)
    basis, inverse_mass = mass_basis(getattr(sampler, "mass", None), target.dim)
    if sampler and sampler.step_size is not None and isinstance(minibatch, int):
        minibatch = Minibatch(minibatch, plain_scheme(sampler))

    if sampler and is_complete(sampler):
        assert not isinstance(minibatch, int)
        batches = _stated_batches(backend, minibatch, check and T > 0)
        dynamics = dynamics_of(sampler, inverse_mass)
        tuned = Tuned(Plan(dynamics, key, limit_in(basis, limit), batches, basis), sampler, start)
        return ladder.copied_ladder(tuned, exchange) if exchange else tuned
    if suits(target, sampler):
        tuned = tune_network(backend, sampler, minibatch, init, chains, key)
        return ladder.copied_ladder(tuned, exchange) if exchange else tuned

    with one_blas_thread():
        fit = fit_for_tuning(target, backend.map, minibatch, init)
        if may_widen and too_coarse(target, fit, backend.dtype):
            backend.dtype = np.float64
        warnings = hazards(target, fit, backend.dtype, backend.map) if check else []
        warnings += fit.warnings if fit and check else ()
        # Schedules and temperature 0 are tuned for as temperature 1.
        T = 1.0 if sampler is None or callable(sampler.temperature) else T or 1.0
        size = np.clip(chains, 4, 16)
        spaced = np.arange(size) * chains // size
        trial = np.tile(fit.basis.centre, (size, 1)) if fit else start[spaced]
        pilot = Pilot(backend, key, trial, limit, T, fit)
        if fit or init is None:
            pilot.scatter(0.5)
        frame = basis
        # A step or a noise variance is stated in the caller's coordinates, so those are kept.
        known_noise = isinstance(sampler, SGHMC) and sampler.noise_variance
        if basis is None and (_is_textbook(sampler) or known_noise):
            frame = Basis.scaled(np.zeros(target.dim), np.ones(target.dim))
        tuned = choose(pilot, sampler, minibatch, (frame, inverse_mass) if frame else None, key)
        if exchange and isinstance(sampler, ByGradient) and sampler.step_size is None:
            tuned = ladder.tuned_ladder(pilot, tuned, sampler, exchange)
        elif exchange:
            tuned = ladder.copied_ladder(tuned, exchange)
        tuned = tuned._replace(warnings=(*warnings, *tuned.warnings))

    dynamics = tuned.plan.dynamics
    if _is_textbook(sampler):
        plan = replace(tuned.plan, basis=basis, limit=limit_in(basis, limit))
        return tuned._replace(plan=plan, start=start)
    if init is not None and (fit or chains > size) and not callable(dynamics.step_size):
        # No pilot chain has carried these chains on from where the caller put them.
        if isinstance(dynamics, Subsampled):
            start = subsampled.ease_in(pilot, start)
        else:
            start = pilot.ease_in(dynamics, start, tuned.stride)
    else:
        # The inverse of `spaced`, so a chain goes on from the pilot chain that had its start.
        start = pilot.position[-(-np.arange(chains) * size // chains) % size]
    return tuned._replace(start=start, warmup=100)


def _is_textbook(sampler: Single | None) -> bool:
    """Whether it has a step size, and an update that needs no basis fitted to the target."""
    fitted = isinstance(sampler, SGFS | SubsampledMH)
    return sampler is not None and sampler.step_size is not None and not fitted


def _stated_batches(backend: Backend, minibatch: Minibatch | None, check: bool) -> Batches | None:
    model = backend.target
    # Looking for the mode is also what shows whether a flat prior leaves a posterior.
    flat = isinstance(model, GLM) and model._prior.is_flat
    search = (minibatch and minibatch.needs_mode) or (check and flat)
    with one_blas_thread() if search else nullcontext():
        fit = find_mode(model, backend.map) if search else None
        return prepare_batches(model, minibatch, fit, backend.map) if minibatch else None
