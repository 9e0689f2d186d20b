"""The automatic mode on a density with several modes: HMC, with jumps between them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sgmc._adapt.adjusted import HmcTuner
from sgmc._adapt.curvature import DENSE_LIMIT, Rival
from sgmc._adapt.mode_search import MOST_MODES, Found, can_scout, scout
from sgmc._adapt.pilot import Pilot
from sgmc._core import streams
from sgmc._core.metric import Metric
from sgmc._core.validation import Array
from sgmc._engine import driver
from sgmc._engine.dynamics import Dynamics
from sgmc._engine.jumps import Jump
from sgmc._engine.plan import Plan
from sgmc._models.analytic.mixture import GaussianMixtureDensity
from sgmc._models.analytic.simple import DoubleWellDensity, GaussianDensity

from .automatic import choose
from .base import HMC
from .replica_exchange import HOTTEST, MOST_SEEDS
from .stated import dynamics_of
from .tuned import Tuned

# A round of the search looks at this much work's worth of points, or at least this many. Either
# is a small part of a default run.
SEARCH_WORK = 2e6
FEWEST_POINTS = 512
# Rates of crossing between modes, as shares of the rate in independent draws. Chains that cross
# this often on their own need no jumps, and the others are thinned until they reach the second.
MIXED = 0.18
WANTED = 0.7
MOST_STRIDE = 20
# Iterations of a pilot run that counts crossings.
TRIAL = 100
# The weights are rough, so this share of the proposals is spread evenly over the modes.
EVENLY = 0.05
# Modes whose sds differ by less than this factor count as equally wide.
ALIKE = 1.5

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


def choose_and_join(pilot: Pilot, starts: Array, stated: bool, key: int) -> Tuned:
    """Choose the sampler, and add jumps where it needs them. `stated` starts are the caller's."""
    target, fit = pilot.backend.density, pilot.fit
    if fit and fit.rivals and target.dim <= DENSE_LIMIT:
        jumps = [_block_jump(fit.metric, rival) for rival in fit.rivals]
        return _with_jumps(pilot, jumps, [fit.metric, *(rival.metric for rival in fit.rivals)], key)
    # The analytic targets that have one mode, or a shallow valley, are spared the search.
    if isinstance(target, GaussianDensity | DoubleWellDensity) or not can_scout(target):
        tuned = choose(pilot, None, None, None, key)
        if isinstance(target, GaussianMixtureDensity) and len(target.means) > 1:
            return tuned._replace(warnings=(*tuned.warnings, TOO_WIDE))
        return tuned

    # Minibatches are tuned about one mode, so a fit that has seen another must do without them.
    tuned = choose(pilot, HMC() if fit and fit.warnings else None, None, None, key)
    if tuned.plan.batches:
        return tuned
    seeds = np.vstack([pilot.position, starts[:MOST_SEEDS], *(fit.other_peaks if fit else ())])
    points = max(FEWEST_POINTS, SEARCH_WORK / (target.work(None) + 100 * target.dim))
    found = scout(target, seeds, 1.0, HOTTEST, points, streams.derive(key, 2**31), patience=1)
    if len(found.metrics) + len(found.slight) < 2:
        return tuned
    chains = np.vstack([pilot.position, starts]) if stated else pilot.position
    modes, weights = _with_homes(found, chains)
    if len(modes) == 1:
        return tuned
    jump = replace(Jump.between(modes), chances=_chances(weights), refresh=_refresh(modes))
    rate = 0 if fit and fit.warnings else _unaided_rate(pilot, tuned, jump, weights)
    if rate >= MIXED:
        return tuned
    if rate >= MIXED / 2:
        # A few more compiled trajectories cost less than a jump in Python.
        return tuned._replace(stride=tuned.stride * math.ceil(2 * MIXED / rate))
    if len(found.metrics) == 1 and not stated:
        # The chains fell into a mode of no weight, to which they need never come back.
        pilot.metric, pilot.fit = modes[0], None
        pilot.position = np.tile(modes[0].centre, (len(pilot.position), 1))
        pilot.scatter(0.5)
        return choose(pilot, HMC(), None, None, key)
    tuned = _with_jumps(pilot, [jump], modes, key)
    return tuned if found.complete else tuned._replace(warnings=(*tuned.warnings, TOO_MANY))


def _with_homes(found: Found, points: Array) -> tuple[list[Metric], Array]:
    """The modes that matter, and any slight ones that chains must be able to jump out of."""
    every = [*found.metrics, *found.slight]
    homes = np.unique(Jump.between(every).owners(points)[0])
    slight = [every[k] for k in homes if k >= len(found.metrics)]
    return [*found.metrics, *slight], np.append(found.weights, np.zeros(len(slight)))


def _unaided_rate(pilot: Pilot, tuned: Tuned, jump: Jump, weights: Array) -> float:
    """The rate of crossing with no jumps, for the mode that is entered least."""
    position = pilot.position
    run = pilot.run(tuned.plan.dynamics, 2 * TRIAL, tuned.stride)
    pilot.position = position
    if run.error or not weights.all():
        return 0.0
    crossings, expected = _crossings(jump, run.draws.values, weights)
    return float((crossings / expected).min())


def _crossings(jump: Jump, draws: Array, weights: Array) -> tuple[Array, Array]:
    """How often the chains entered each mode, and how often independent draws would have."""
    owners = jump.owners(draws.reshape(-1, draws.shape[-1]))[0].reshape(draws.shape[:2])
    entered = owners[:, 1:][owners[:, 1:] != owners[:, :-1]]
    expected = owners[:, 1:].size * weights * (1 - weights)
    return np.bincount(entered, minlength=len(weights)), expected


def _chances(weights: Array) -> Array:
    return (1 - EVENLY) * weights + EVENLY / len(weights)


def _refresh(modes: Sequence[Metric]) -> float:
    """HMC's step must suit the narrowest mode, so a wider one is explored by fresh draws."""
    narrowest = _narrowest(modes)
    widest = max(_relative(narrowest, mode)[0].max() for mode in modes)
    return 0.0 if widest < ALIKE else 0.7


def _relative(metric: Metric, other: Metric) -> tuple[Array, Array]:
    """The sds of the other's normal along its principal axes, and those axes, in the metric."""
    _, sds, axes = np.linalg.svd(metric.inverse(other.forward(np.eye(len(metric.centre)))))
    return sds, axes


def _narrowest(modes: Sequence[Metric]) -> Metric:
    """A metric that is in no direction wider than any of the modes."""
    metric = modes[0]
    for mode in modes[1:]:
        sds, axes = _relative(metric, mode)
        metric = metric.refined(metric.centre, axes.T * np.minimum(sds, 1) @ axes)
    return metric


def _block_jump(main: Metric, rival: Rival) -> Jump:
    """A jump only in the directions where the two modes differ, in place or in width.

    It then works whichever modes the other blocks are in, so n jumps reach 2^n modes.
    """
    sds, axes = _relative(main, rival.metric)
    shift, unlike = main.from_target(rival.metric.centre), np.abs(np.log(sds)) > math.log(ALIKE)
    block = np.linalg.qr(np.vstack([axes[unlike], shift]).T)[0]
    project, root = main.inverse(np.eye(len(shift))) @ block, (sds[:, None] * axes) @ block
    scale, rotation = np.linalg.svd(root, full_matrices=False)[1:]
    first = Metric.scaled(main.centre @ project, np.ones(len(scale)))
    modes = first, first.refined(rival.metric.centre @ project, rotation.T * scale @ rotation)
    weights = np.array([1, math.exp(rival.log_odds)])
    return replace(
        Jump.between(modes),
        chances=_chances(weights / weights.sum()),
        refresh=_refresh(modes),
        project=project,
        lift=np.ascontiguousarray(main.forward(block.T)),
    )


class JumpingPilot(Pilot):
    """Its chains jump. Their draws are carried back to one mode, so that a tuner sees how well they
    mix within the modes, and `visited` keeps the latest as they were."""

    def __init__(self, pilot: Pilot, jumps: Sequence[Jump]) -> None:
        vars(self).update(vars(pilot))
        self.jumps, self.visited = tuple(jumps), pilot.position[:, None]

    def plan(self, dynamics: Dynamics, key: int | None = None) -> Plan:
        return replace(super().plan(dynamics, key), jumps=self.jumps)

    def run(
        self, dynamics: Dynamics, draws: int, thin: int = 1, warmup: int = 0, leap: float = np.inf
    ) -> driver.Segment:
        run = super().run(dynamics, draws, thin, warmup, leap)
        if run.error is None:
            self.visited = run.draws.values.astype(float)
            x = self.visited.reshape(-1, self.dim)
            for jump in self.jumps:
                x = jump.placed(x, np.zeros(1, int), jump.owners(x)[1])
            run.draws.values[:] = x.reshape(self.visited.shape)
        return run


def _with_jumps(pilot: Pilot, jumps: Sequence[Jump], modes: Sequence[Metric], key: int) -> Tuned:
    jumping = JumpingPilot(pilot, jumps)
    tuner = HmcTuner(jumping, HMC(), (_narrowest(modes), 1.0))
    # Acceptance in the wide modes says nothing of the step that the narrowest can take.
    tuner.longest = pilot.dim**-0.25
    sampler, stride = tuner.tune()
    dynamics = dynamics_of(sampler, jitter=tuner.jitter)
    jumping.run(dynamics, TRIAL)
    rate = min(_crossing_rate(jump, jumping.visited) for jump in jumps)
    if rate < 1 / MOST_STRIDE:
        jumping.run(dynamics, 10 * TRIAL)
        rate = min(_crossing_rate(jump, jumping.visited) for jump in jumps)
    stride = max(stride, min(MOST_STRIDE, round(WANTED / max(rate, 1e-9))))
    pilot.metric, pilot.position = jumping.metric, jumping.position
    warnings = (SELDOM,) if rate * stride < MIXED else ()
    return Tuned(jumping.plan(dynamics, key), sampler, pilot.position, stride, warnings=warnings)


def _crossing_rate(jump: Jump, draws: Array) -> float:
    """Of the mode that is entered least, for its weight. Too few crossings are no evidence."""
    weights = (jump.chances - EVENLY / len(jump.chances)) / (1 - EVENLY)
    crossings, expected = _crossings(jump, draws, weights)
    return float(np.minimum(1, (crossings + 2) / np.maximum(expected, 1)).min())
