"""Decides which sampler runs, and hands what is left as None to the tuner for it."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from ..backends import Backend
from ..linear import Basis
from ..minibatch import Batches, Minibatch
from ..plan import Plan
from ..samplers import HMC, SGHMC, Sampler
from ..schedules import evaluate
from ..targets.base import BaseTarget
from ..targets.glm import GLM
from ..targets.lda import LDA
from ..validation import Array
from .blas import one_blas_thread
from .hazards import hazards, too_coarse
from .hmc import HmcTuner
from .importance import prepare_batches
from .mode import SMALL_WORK, find_mode, fit_for_tuning
from .pilot import Pilot
from .stated import dynamics_of, is_complete, limit_in, mass_basis
from .topics import plan_topics
from .tuned import Tuned
from .unadjusted import UnadjustedTuner

# Minibatches are kept while a draw reads fewer rows than this many passes. An HMC draw takes about
# five passes, and a random row with its control variate costs about three rows read in order.
PASSES_A_DRAW = 1.5
UNCONFIRMED = (
    "Tuning found no step that its pilot run could confirm, so the draws may be biased. HMC() on "
    "all the data is exact. With minibatches, leave minibatch=None to have them chosen."
)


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
    target = backend.target
    if isinstance(target, LDA):
        return plan_topics(backend, target, sampler, minibatch, init, chains, key)
    _check_metropolis(target, sampler, minibatch)
    start = np.broadcast_to(target._start() if init is None else init, (chains, target.dim))
    target._check_start(start if init is not None else start[:1], check)
    T = 1.0 if sampler is None else float(evaluate("temperature", sampler.temperature, 0, 1)[0])
    limit = target._limit() * max(1, T) + 10 * np.abs(start).max(axis=0)
    basis, inverse_mass = mass_basis(getattr(sampler, "mass", None), target.dim)
    if sampler and sampler.step_size is not None and isinstance(minibatch, int):
        minibatch = Minibatch(minibatch)

    if sampler and is_complete(sampler):
        assert not isinstance(minibatch, int)
        batches = _stated_batches(backend, minibatch, check and T > 0)
        plan = Plan(dynamics_of(sampler, inverse_mass), key, limit_in(basis, limit), batches, basis)
        return Tuned(plan, sampler, start)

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
        # A step or a noise variance is stated in the caller's coordinates, so those are kept.
        if (
            basis is None
            and sampler
            and (sampler.step_size or getattr(sampler, "noise_variance", 0))
        ):
            basis = Basis.scaled(np.zeros(target.dim), np.ones(target.dim))
        tuned = _tune(pilot, sampler, minibatch, (basis, inverse_mass) if basis else None, key)
        tuned = tuned._replace(warnings=(*warnings, *tuned.warnings))

    if sampler and sampler.step_size is not None:
        stated = tuned.plan.basis if getattr(sampler, "mass", None) is not None else None
        plan = replace(tuned.plan, basis=stated, limit=limit_in(stated, limit))
        return tuned._replace(plan=plan, start=start)
    if init is not None and (fit or chains > size):
        # No pilot chain has carried these chains on from where the caller put them.
        start = pilot.ease_in(tuned.plan.dynamics, start, tuned.stride)
    else:
        # The inverse of `spaced`, so a chain goes on from the pilot chain that had its start.
        start = pilot.position[-(-np.arange(chains) * size // chains) % size]
    return tuned._replace(start=start, warmup=100)


def _tune(
    pilot: Pilot,
    sampler: Sampler | None,
    minibatch: Minibatch | int | None,
    fixed: tuple[Basis, Array] | None,
    key: int,
) -> Tuned:
    target = pilot.backend.target
    budget = np.inf
    if sampler is None and minibatch is None and target._has_log_density:
        large = pilot.fit and target._work(None) > SMALL_WORK
        sampler, budget = SGHMC() if large else HMC(), PASSES_A_DRAW * (target.n_rows or 0)
    sampler = sampler or SGHMC()

    if not (isinstance(sampler, HMC) and sampler.metropolis):
        before = pilot.basis, pilot.position
        pilot.batches = _first_batches(pilot, sampler, minibatch)
        tuner = UnadjustedTuner(pilot, sampler, free_batch=minibatch is None)
        if choice := tuner.tune(fixed, budget):
            dynamics = replace(choice.dynamics, temperature=sampler.temperature)
            stride = 1 if callable(sampler.temperature) else choice.stride
            tuned = Tuned(pilot.plan(dynamics, key), choice.sampler, pilot.position, stride)
            return tuned if choice.verified else tuned._replace(warnings=(UNCONFIRMED,))
        sampler, pilot.batches = HMC(), None
        pilot.basis, pilot.position = before

    if fixed:
        pilot.basis = fixed[0]
    hmc = HmcTuner(pilot, sampler)
    sampler = hmc.tune()
    return Tuned(pilot.plan(dynamics_of(sampler, jitter=hmc.jitter), key), sampler, pilot.position)


def _first_batches(
    pilot: Pilot, sampler: Sampler, minibatch: Minibatch | int | None
) -> Batches | None:
    model, fit = pilot.backend.target, pilot.fit
    if model.n_rows is None:
        return None
    if minibatch is None:
        minibatch = model._least_batch()
        if sampler.step_size is not None or not fit or 3 * minibatch >= model.n_rows:
            return None
    if isinstance(minibatch, int):
        best = ("weighted", fit.expansion.order) if fit and fit.expansion else ("shuffle", 0)
        minibatch = Minibatch(minibatch, *best)
    return prepare_batches(model, minibatch, fit, pilot.backend.map)


def _stated_batches(backend: Backend, minibatch: Minibatch | None, check: bool) -> Batches | None:
    model = backend.target
    # Looking for the mode is also what shows whether a flat prior leaves a posterior.
    flat = isinstance(model, GLM) and model._prior.is_flat
    search = (minibatch and minibatch.needs_mode) or (check and flat)
    with one_blas_thread() if search else nullcontext():
        fit = find_mode(model, backend.map) if search else None
        return prepare_batches(model, minibatch, fit, backend.map) if minibatch else None


def _check_metropolis(target: BaseTarget, sampler: Sampler | None, minibatch: object) -> None:
    if (
        isinstance(sampler, HMC)
        and sampler.metropolis
        and (minibatch or not target._has_log_density)
    ):
        cause = "a minibatch does not give" if minibatch else "this Target lacks"
        remedy = "Leave out minibatch" if minibatch else "Give it a log_density"
        raise ValueError(
            f"The Metropolis test needs the exact log density, which {cause}. {remedy}, or use "
            "SGHMC, or HMC(metropolis=False). Testing a trajectory of minibatch gradients against "
            "the full log density is the AMAGOLD algorithm, which HMC does not perform."
        )
