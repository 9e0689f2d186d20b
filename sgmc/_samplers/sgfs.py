"""Fisher scoring's covariance of the gradient, as a running mean over pilot runs, and its step."""

import math
from dataclasses import replace

import numpy as np

from sgmc._adapt.bias import assess
from sgmc._adapt.pilot import Pilot, RunawayError
from sgmc._adapt.unadjusted import MOST_STEPS_A_DRAW, Choice, first_draws
from sgmc._core.metric import Metric
from sgmc._core.schedules import value_at
from sgmc._core.validation import Array
from sgmc._engine.dynamics import Langevin

from .base import SGFS

# On a whitened density. Any step is exact on a Gaussian, and this one is close on most others.
STEP = 0.15
# The first estimates come from chains of the wrong width, and are left out of the mean.
DISCARDED = 2
AVERAGED = 3
MOST_ROUNDS = 20


def tune_fisher(pilot: Pilot, sampler: SGFS) -> Choice:
    dim, T, stated = pilot.dim, pilot.temperature, sampler.step_size
    draws: Array | None = first_draws(pilot)[0]
    h = min(STEP, 1 / max(1, pilot.walls.stiffness(pilot.metric)))
    if stated is not None:
        pilot.metric = Metric.scaled(pilot.metric.centre, np.ones(dim))
        h = value_at("step_size", stated)
    metric, estimates, inflation, stride = pilot.metric, [], 1.0, 1
    work = pilot.backend.work(pilot.plan(Langevin(h, T)))
    points = int(min(np.clip(2e8 / work, 1000, 20_000), max(400, 2e6 / dim)))
    choice, found, stable = None, None, False
    for _ in range(MOST_ROUNDS):
        pilot.metric = metric
        if draws is not None:
            estimates.append(_covariance(pilot, draws.reshape(-1, dim), points, sampler.diagonal))
        variances = inflation * np.mean(estimates[DISCARDED:] or estimates[-1:], axis=0)
        if not np.isfinite(variances).all():
            break
        if not sampler.diagonal:
            variances, directions = np.linalg.eigh(variances)
            pilot.metric = metric.refined(metric.centre, directions.T)
        dynamics = Langevin(h, T, fisher=np.maximum(variances, 0) / (2 * T))
        if stated is None:
            # The metric is the Hessian's, which is too narrow for the tail opposite a wall.
            span = 8 if pilot.walls.found else 2
            stride = min(MOST_STEPS_A_DRAW, math.ceil(span / h + variances.max() / T))
        choice = Choice(replace(sampler, step_size=stated or h), dynamics, stride)
        if len(estimates) >= DISCARDED + AVERAGED and stable and not found:
            return choice._replace(dynamics=replace(dynamics, step_size=stated or h), verified=True)
        count = points // len(pilot.position)
        run = pilot.run(dynamics, count, max(1, stride // 8), count // 4)
        stable = inflation == 1 and not run.error
        draws, inflation = (None, 4 * inflation) if run.error else (run.draws.values, 1.0)
        if draws is not None and stated is None and len(estimates) > DISCARDED:
            u = pilot.metric.from_target(draws)
            if found := assess(u, pilot.gradients(draws) / T, slack=0.02).biased:
                h /= 2
    if choice is None or draws is None:
        raise RunawayError(
            "SGFS diverged while it was learning the gradient's covariance. Lower step_size, or "
            "use diagonal=False."
        )
    return choice._replace(dynamics=replace(choice.dynamics, step_size=stated or h))


def _covariance(pilot: Pilot, draws: Array, points: int, diagonal: bool) -> Array:
    """That of the gradient at true draws, from draws that may be too wide or too narrow.

    The part that is linear in the position, with slope -H, has covariance T H at true draws. Taking
    it from the draws as they are would overshoot, and settle only after many rounds.
    """
    x = np.resize(draws, (max(points, len(draws)), pilot.dim))
    u, g = pilot.metric.from_target(x), pilot.gradients(x)
    if not (np.isfinite(g).all() and (diagonal or len(draws) > 20 * pilot.dim)):
        return (g * g).mean(axis=0) if diagonal else g.T @ g / len(g)
    u, g = u - u.mean(axis=0), g - g.mean(axis=0)
    if diagonal:
        slope = np.maximum(0, -(u * g).sum(axis=0) / ((u * u).sum(axis=0) + 1e-300))
        return ((g + slope * u) ** 2).mean(axis=0) + pilot.temperature * slope
    sd = u.std(axis=0) + 1e-300
    slope = -np.linalg.lstsq(u / sd, g, rcond=None)[0] / sd[:, None]
    rest = g + u @ slope
    values, axes = np.linalg.eigh((slope + slope.T) / 2)
    return rest.T @ rest / len(g) + pilot.temperature * (axes * np.maximum(values, 0)) @ axes.T
