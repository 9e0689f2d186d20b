"""What runs if the caller names no sampler. Only this file picks one sampler over another."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sgmc._adapt import mode_search
from sgmc._adapt.abilities import SMALL_WORK
from sgmc._adapt.adjusted import DRAW_TIME, LOOK
from sgmc._adapt.batches import SCATTERED
from sgmc._adapt.curvature import DENSE_LIMIT
from sgmc._adapt.mixing import correlation_time
from sgmc._adapt.mode_search import HOTTEST, MOST_MODES, MOST_SEEDS, can_search, find_modes
from sgmc._adapt.pilot import MOST_THINNING, Pilot, PilotState
from sgmc._adapt.sufficient import on_sufficient_rows
from sgmc._adapt.unadjusted import MOST_STEPS_A_DRAW
from sgmc._core import Density, Metric, Minibatch, streams
from sgmc._core.progress import announce, phase
from sgmc._engine import Jump, Langevin, SplitLeapfrog

from .base import Sampler, Tuned
from .hmc import HMC
from .nuts import NUTS
from .sghmc import SGHMC
from .sgld import SGLD
from .subsampled_mh import SubsampledMH

# Minibatches are kept while a draw costs less than HMC's. That takes at least this many steps, and
# about this share of SGHMC's, since whatever shortens the step of one shortens that of the other.
FEWEST_HMC_STEPS, HMC_SHARE = 4.5, 0.25
# NUTS is tried if a draw takes HMC this many trajectories, and chosen if it takes this share of
# the steps. Either count is rough.
SLOW_STRIDE, CLEARLY = 4, 0.7
# A round of the search looks at this much work's worth of points, or at least this many. Either
# is a small part of a default run.
SEARCH_WORK = 2e6
FEWEST_POINTS = 512
# Rates of crossing between modes, as shares of the rate in independent draws. Chains that cross
# this often on their own need no jumps, and the others are thinned until they reach the second.
MIXED = 0.18
WANTED = 0.7
MOST_STRIDE = 20
# Draws of a pilot run that counts crossings, or tries a stride.
TRIAL = 100
# Correlation times, in draws. The checks want under 10, and a short trial may halve the estimate.
LONG_TIME, UNMIXED = 3.0, 15.0
# A draw of slow chains may take so many iterations, and this much in the units of Backend.work.
MOST_SPACING, DRAW_WORK = 100, 2e7
# Where most coordinates have a misfit above this, as under a Student-t with under 12 degrees of
# freedom, a draw takes up to so many iterations, within this much work.
FAR_FROM_NORMAL, TAIL_STRIDE, FREE_DRAW = 0.4, 8, 8e3

SEVERAL = "the posterior has several modes"
TOO_MANY = (
    f"The density has more than {MOST_MODES} modes. The chains jump between that many, and may "
    "miss the rest. If the modes are copies of each other, rule the copies out with bounds."
)
SELDOM = (
    "The density has several modes, and the chains seldom accept a jump between them, so the "
    "modes may not get their right weights. Try ReplicaExchange(), or reparametrise the model."
)
TOO_WIDE = (
    f"Jumps between modes are offered in up to {DENSE_LIMIT:,} dimensions, so each chain will stay "
    "in one component of this mixture."
)


def default_sampler(density: Density, minibatch: Minibatch | int | None) -> Sampler:
    """Where there is no pilot run to choose by."""
    return HMC() if minibatch is None and density.has_log_density else SGHMC()


def default_diffusion(*, momentum: bool) -> Sampler:
    """For a model that warms its own chains up."""
    return SGHMC() if momentum else SGLD()


def choose_sampler(density: Density, minibatch: Minibatch | int | None) -> Sampler:
    sampler = default_sampler(density, minibatch)
    return Automatic() if sampler.exact else sampler


class Automatic(Sampler):
    """An exact sampler where that is cheap, with jumps between any modes that need them."""

    exact = True

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        return _spaced_out(pilot, state, self._choose(pilot, state))

    def _choose(self, pilot: Pilot, state: PilotState) -> Tuned:
        density, fit = pilot.backend.density, pilot.fit
        if fit and fit.rivals and density.dim <= DENSE_LIMIT:
            _announce_hmc(pilot, state, SEVERAL)
            jumps = [mode_search.block_jump(fit.metric, rival) for rival in fit.rivals]
            return _with_jumps(pilot, state, jumps, [fit.metric, *(r.metric for r in fit.rivals)])
        if not (density.may_hide_modes and can_search(density)):
            tuned = _cheapest(pilot, state)
            return tuned if state.one_mode else tuned.warning(TOO_WIDE)
        # Minibatches are tuned about one mode, so a fit that has seen another must do without them.
        if fit and fit.warnings:
            tuned = _on_all_rows(pilot, state, SEVERAL)
        else:
            tuned = _cheapest(pilot, state)
        return tuned if tuned.plan.batches else _join_modes(pilot, tuned.continuing(state), tuned)


def _spaced_out(pilot: Pilot, state: PilotState, tuned: Tuned) -> Tuned:
    """A tuner's short look cannot measure slow mixing, and so it stops at a modest stride. Trials
    of ever longer ones find a stride that leaves a run enough effective draws, if any will."""
    if tuned.time < LONG_TIME * tuned.stride or tuned.plan.jumps:
        return tuned
    state, dynamics, stride = tuned.continuing(state), tuned.plan.dynamics, tuned.stride
    most = max(stride, min(MOST_SPACING, int(DRAW_WORK / pilot.work(state, dynamics))))
    time = tuned.time / stride
    while stride < most and LONG_TIME < time < UNMIXED * most / stride:
        stride = min(most, math.ceil(stride * min(MOST_THINNING, time / DRAW_TIME)))
        trial = pilot.run(state, dynamics, TRIAL, thin=stride)
        if trial.diverged:
            return tuned
        state, time = trial.state, correlation_time(trial.draws)
    # Chains that do not mix even so keep the short stride, so that the checks soon say so.
    return tuned if time > UNMIXED else tuned._replace(start=state.position, stride=stride)


def _cheapest(pilot: Pilot, state: PilotState) -> Tuned:
    """On large data, the exact test on a few rows if it is about as cheap as SGHMC, which comes
    next. HMC comes last."""
    if few := on_sufficient_rows(pilot):
        # A second trajectory to a draw halves the variance of the sds, and is often all but free.
        trajectories = 2 if few.backend.density.work(None) < SMALL_WORK / 100 else 1
        exact = HMC().adapt(few, state)
        return exact._replace(stride=trajectories * exact.stride)
    if not (n_rows := _rows_if_large(pilot.backend.density)):
        return _hamiltonian(pilot, state)
    if not pilot.fit:
        return _on_all_rows(pilot, state, "no single mode was found to centre minibatches on")
    phase("weighing the rows")
    if tuned := SubsampledMH().adapt_if_cheap(pilot, state):
        return tuned
    batched = replace(state, batches=SGHMC().first_batches(pilot))

    def is_affordable(steps: int, rows: int) -> bool:
        hmc_steps = max(FEWEST_HMC_STEPS, HMC_SHARE * steps)
        return steps < MOST_STEPS_A_DRAW and SCATTERED * steps * rows <= hmc_steps * n_rows

    phase("tuning minibatches")
    if (tuned := SGHMC().adapt_within(pilot, batched, is_affordable)) is None:
        return _on_all_rows(pilot, state, "minibatches would be too noisy for this posterior")
    if tuned.warnings:
        return _on_all_rows(pilot, state, "minibatches gave biased draws in every pilot run")
    return tuned


def _rows_if_large(density: Density) -> int | None:
    """None if it has no data, or so little that HMC on all of it is quick."""
    return density.n_rows if density.work(None) > SMALL_WORK else None


def _on_all_rows(pilot: Pilot, state: PilotState, reason: str) -> Tuned:
    _announce_hmc(pilot, state, reason)
    return _hamiltonian(pilot, state)


def _hamiltonian(pilot: Pilot, state: PilotState) -> Tuned:
    """Paths of one length waste no steps, so NUTS is tried only where they mix slowly."""
    fixed = HMC().adapt(pilot, state)
    if pilot.fit:
        return _outlasting_tails(pilot, fixed.continuing(state), fixed)
    if fixed.stride < SLOW_STRIDE or not isinstance(fixed.plan.dynamics, SplitLeapfrog):
        return fixed
    adaptive = NUTS().adapt(pilot, fixed.continuing(state))
    ours, theirs = (each.stride * each.plan.dynamics.mean_steps for each in (fixed, adaptive))
    return adaptive if theirs < CLEARLY * ours else fixed


def _outlasting_tails(pilot: Pilot, state: PilotState, tuned: Tuned) -> Tuned:
    """Few rows leave a posterior far from normal, and its sds then rest on stays in a tail that are
    too rare for a pilot to time. But they also make more iterations to a draw all but free."""
    stride = min(TAIL_STRIDE, int(FREE_DRAW / pilot.work(state, tuned.plan.dynamics)))
    if stride <= tuned.stride:
        return tuned
    draws = pilot.run(state, tuned.plan.dynamics, LOOK).draws
    # On a whitened normal, each draw is minus its gradient.
    sums = state.metric.from_target(draws) + pilot.gradients(state, draws)
    is_far = np.median(sums.std(axis=(0, 1))) > FAR_FROM_NORMAL
    return tuned._replace(stride=stride) if is_far else tuned


def _announce_hmc(pilot: Pilot, state: PilotState, reason: str) -> None:
    """On large data. The clock serves only the estimate, and no choice depends on it."""
    density = pilot.backend.density
    if not _rows_if_large(density):
        return
    phase("tuning HMC on all the rows")
    plan, points = pilot.plan(state, Langevin(1.0, 1.0), key=0), state.position[:4]
    began = time.perf_counter()
    pilot.backend.gradients(plan, state.metric.from_target(points))
    seconds = (time.perf_counter() - began) / len(points)
    # The path is a quarter period. The step falls with the dimension, and beside a wall.
    steps = max(FEWEST_HMC_STEPS, density.dim**0.25, pilot.walls.stiffness(state.metric) ** 0.5)
    message = f"HMC will read all {density.n_rows:,} rows at each step, because {reason}."
    announce(message, steps * seconds)


def _join_modes(pilot: Pilot, state: PilotState, tuned: Tuned) -> Tuned:
    """Search for other modes, and add jumps if the chains would not cross between them unaided."""
    density, fit, starts = pilot.backend.density, pilot.fit, np.unique(pilot.starts, axis=0)
    seeds = np.vstack([state.position, starts[:MOST_SEEDS], *(fit.other_peaks if fit else ())])
    points = max(FEWEST_POINTS, SEARCH_WORK / (density.work(None) + 100 * density.dim))
    key = streams.derive(pilot.key, 2**31)
    found = find_modes(density, seeds, 1.0, HOTTEST, points, key, patience=1, guarded=pilot.guarded)
    if len(found.metrics) + len(found.slight) < 2:
        return tuned
    chains = np.vstack([state.position, starts]) if pilot.has_init else state.position
    modes, weights = mode_search.with_homes(found, chains)
    if len(modes) == 1:
        return tuned
    jump = mode_search.jump_between(modes, weights)
    rate = 0.0  # of crossing with no jumps, for the mode that is entered least
    if not (fit and fit.warnings):
        trial = pilot.run(state, tuned.plan.dynamics, 2 * TRIAL, thin=tuned.stride)
        if weights.all() and not trial.diverged:
            crossings, expected = mode_search.count_crossings(jump, trial.draws, weights)
            rate = float((crossings / expected).min())
    if rate >= MIXED:
        return tuned
    if rate >= MIXED / 2:
        # A few more compiled trajectories cost less than a jump in Python.
        return tuned._replace(stride=tuned.stride * math.ceil(2 * MIXED / rate))
    if len(found.metrics) == 1 and not pilot.has_init:
        # The chains fell into a mode of no weight, to which they need never come back.
        position = np.tile(modes[0].centre, (len(state.position), 1))
        return HMC().adapt(pilot, pilot.scatter(replace(state, position=position, metric=modes[0])))
    tuned = _with_jumps(pilot, state, [jump], modes)
    return tuned if found.complete else tuned.warning(TOO_MANY)


def _with_jumps(
    pilot: Pilot, state: PilotState, jumps: Sequence[Jump], modes: Sequence[Metric]
) -> Tuned:
    metric = mode_search.narrowest(modes)
    state = replace(state, jumps=tuple(jumps), fixed_metric=metric, one_mode=False)
    tuned = HMC().adapt(pilot, state)
    state = tuned.continuing(state)
    for iterations in (TRIAL, 10 * TRIAL):
        trial = pilot.run(state, tuned.plan.dynamics, iterations)
        state = trial.state
        rate = min(mode_search.crossing_rate(jump, trial.draws.astype(float)) for jump in jumps)
        if rate >= 1 / MOST_STRIDE:
            break
    stride = max(tuned.stride, min(MOST_STRIDE, round(WANTED / max(rate, 1e-9))))
    tuned = tuned._replace(start=state.position, stride=stride)
    return tuned.warning(SELDOM) if rate * stride < MIXED else tuned
