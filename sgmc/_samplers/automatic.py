"""Decides which sampler runs, and hands what is left as None to the tuner for it."""

from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._adapt.adjusted import HmcTuner
from sgmc._adapt.batches import prepare_batches
from sgmc._adapt.mode import SMALL_WORK
from sgmc._adapt.pilot import Pilot
from sgmc._adapt.unadjusted import UnadjustedTuner
from sgmc._core.metric import Metric
from sgmc._core.minibatch import Batches, Minibatch
from sgmc._models.custom.model_density import ModelDensity

from . import subsampled_mh
from .base import AMAGOLD, HMC, MALA, SGFS, SGHMC, ByGradient, Single, SubsampledMH
from .refusals import is_exact, plain_scheme
from .sgfs import tune_fisher
from .stated import dynamics_of
from .tuned import Tuned

# Minibatches are kept while a draw reads fewer rows than this many passes. An HMC draw takes about
# five passes, and a random row with its control variate costs about three rows read in order.
PASSES_A_DRAW = 1.5
UNCONFIRMED = (
    "Tuning found no step that its pilot run could confirm, so the draws may be biased. HMC() on "
    "all the data is exact. With minibatches, leave minibatch=None to have them chosen."
)

# A metric that tuning must keep, and the inverse of the caller's mass along each of its axes.
Fixed = tuple[Metric, Any] | None


def choose(
    pilot: Pilot, sampler: Single | None, minibatch: Minibatch | int | None, fixed: Fixed, key: int
) -> Tuned:
    target = pilot.backend.density
    if isinstance(sampler, SubsampledMH):
        return subsampled_mh.tune(pilot, sampler, key)
    if sampler is None and minibatch is None and target.has_log_density:
        if pilot.fit and target.work(None) > SMALL_WORK and (tuned := _for_large_data(pilot, key)):
            return tuned
        sampler = HMC()
    sampler = sampler or SGHMC()
    if isinstance(sampler, AMAGOLD) or not is_exact(sampler):
        pilot.batches = _first_batches(pilot, sampler, minibatch)
    tuned = tune(pilot, sampler, fixed, key, free_batch=minibatch is None)
    assert tuned
    return tuned


def tune(
    pilot: Pilot,
    sampler: ByGradient,
    fixed: Fixed,
    key: int,
    free_batch: bool = False,
    budget: float = np.inf,
) -> Tuned | None:
    """On the pilot's batches. None if a draw would read more rows than `budget`."""
    if isinstance(sampler, HMC | MALA | AMAGOLD) and is_exact(sampler):
        hmc = HmcTuner(pilot, sampler, fixed)
        sampler, stride = hmc.tune()
        dynamics = dynamics_of(sampler, hmc.inverse_mass, hmc.jitter)
        return Tuned(pilot.plan(dynamics, key), sampler, pilot.position, stride)
    if isinstance(sampler, SGFS):
        choice: Any = tune_fisher(pilot, sampler)
    else:
        choice = UnadjustedTuner(pilot, sampler, free_batch).tune(fixed, budget)
    if choice is None:
        return None
    dynamics = replace(choice.dynamics, temperature=sampler.temperature)
    stride = 1 if callable(sampler.temperature) else choice.stride
    tuned = Tuned(pilot.plan(dynamics, key), choice.sampler, pilot.position, stride)
    return tuned if choice.verified else tuned._replace(warnings=(UNCONFIRMED,))


def _for_large_data(pilot: Pilot, key: int) -> Tuned | None:
    """The exact test on a few rows if it is about as cheap as SGHMC, which comes next."""
    before = pilot.metric, pilot.position
    if tuned := subsampled_mh.tune_if_cheap(pilot, key):
        return tuned
    pilot.metric, pilot.position = before
    pilot.batches = _first_batches(pilot, SGHMC(), None)
    budget = PASSES_A_DRAW * (pilot.backend.density.n_rows or 0)
    if tuned := tune(pilot, SGHMC(), None, key, free_batch=True, budget=budget):
        return tuned
    (pilot.metric, pilot.position), pilot.batches = before, None
    return None


def _first_batches(
    pilot: Pilot, sampler: Single, minibatch: Minibatch | int | None
) -> Batches | None:
    model, fit = pilot.backend.density, pilot.fit
    if model.n_rows is None:
        return None
    if minibatch is None:
        minibatch = model.least_batch()
        if sampler.step_size is not None or not fit or 3 * minibatch >= model.n_rows:
            return None
    if isinstance(minibatch, int) and fit and fit.expansion:
        # In a flat tail the second-order term is all noise, which grows the further a chain goes.
        # A Model's comes from differences, whose error also outweighs the weak pull of the prior.
        unsafe = pilot.walls.heavy_tails or (pilot.walls.found and isinstance(model, ModelDensity))
        order = 1 if unsafe else fit.expansion.order
        minibatch = Minibatch(minibatch, "weighted", order)
    elif isinstance(minibatch, int):
        minibatch = Minibatch(minibatch, plain_scheme(sampler))
    return prepare_batches(model, minibatch, fit, pilot.backend.map)
