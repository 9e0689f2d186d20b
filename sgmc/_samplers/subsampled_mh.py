"""The rows' bounds for SubsampledMH, its proposal, and whether it is worth choosing."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgmc._adapt.curvature import DENSE_LIMIT
from sgmc._adapt.pilot import Pilot, mixing
from sgmc._core.metric import Metric
from sgmc._core.minibatch import Batches, Minibatch, Weighting, alias_table
from sgmc._core.validation import Array
from sgmc._data.chunked import Chunked
from sgmc._data.design import Rows
from sgmc._engine.backends import Backend
from sgmc._engine.dynamics import Friction, Subsampled
from sgmc._engine.subsampling import BATCH, THIRD_DERIVATIVE
from sgmc._models.glm.density import GLMDensity
from sgmc._models.glm.derivatives import predictor_variances
from sgmc._models.glm.regression import weighted

from .base import SubsampledMH
from .tuned import Tuned

STEPS = 0.7 ** np.arange(12)
# Above this acceptance at a step of 1, the Laplace approximation is close.
CLOSE = 0.8
# A trial this brief measures the acceptance to about 0.015, so it settles a case this clear.
BRIEF, PLAINLY_CLOSE = 250, 0.86
# The automatic mode pays up to this many times what SGHMC could cost at best, for exact draws.
PREMIUM = 4
# SGHMC's steps to an effective draw, on a whitened Gaussian.
SGHMC_STEPS = 5
# A bound above this marks a row whose predictor the data hardly pin down, as in a category with
# one event. The posterior then has a long tail, which these proposals would seldom reach.
LARGEST_BOUND = 0.03


class Trial(NamedTuple):
    dynamics: Subsampled
    acceptance: float
    mixing: float
    cost: float  # of an effective draw, in rows


def obstacle(backend: Backend) -> str | None:
    """Why SubsampledMH cannot run here, if it cannot."""
    model = backend.density
    if not isinstance(model, GLMDensity) or model.family.name not in THIRD_DERIVATIVE:
        return "bounds each row's third derivative, so it needs a logistic or probit GLM"
    if model.dim > DENSE_LIMIT:
        return f"needs the Hessian, and is offered up to {DENSE_LIMIT:,} parameters"
    if not backend.subsamples or isinstance(model.rows.X, Chunked):
        return "runs on the cpu and numpy backends, with the data in memory"
    if backend.dtype is not np.float64:
        return "compares terms too small for float32, so it needs dtype='float64'"
    return None


def check(backend: Backend, minibatch: Minibatch | int | None) -> None:
    if minibatch:
        raise ValueError("SubsampledMH decides how many rows each step reads. Leave out minibatch.")
    if reason := obstacle(backend):
        raise ValueError(f"SubsampledMH {reason}. AMAGOLD and HMC are exact too.")


def tune(pilot: Pilot, sampler: SubsampledMH, key: int) -> Tuned:
    if not pilot.fit:
        raise ValueError("SubsampledMH needs the posterior's mode, and none was found. Use HMC().")
    total = _use_bounds(pilot, row_bounds(pilot.backend, pilot.metric))
    if sampler.step_size is not None:
        dynamics = Subsampled(sampler.step_size, 1.0, metropolis=True, total_bound=total)
        return Tuned(pilot.plan(dynamics, key), sampler, pilot.position)
    best = _try(pilot, _proposal(1.0, total, pilot.dim, close=True))
    if best.acceptance < CLOSE:
        best = best._replace(cost=math.inf)
        for step in STEPS.tolist():
            trial = _try(pilot, _proposal(step, total, pilot.dim, close=False))
            if trial.cost < best.cost or best.acceptance < 0.15:
                best = trial
            else:
                break
    return _tuned(pilot, best, key)


def tune_if_cheap(pilot: Pilot, key: int) -> Tuned | None:
    model = pilot.backend.density
    if obstacle(pilot.backend):
        return None
    assert model.n_rows
    allowed = PREMIUM * SGHMC_STEPS * (model.least_batch() + model.dim)
    # A step reads about dim^1.5 rows for each unit of the bounds' sum.
    largest_sum = allowed / model.dim**1.5
    # The typical row often settles it, which saves a pass.
    some = np.sort(row_bounds(pilot.backend, pilot.metric, model.n_rows // 500 + 1))
    if some[: -len(some) // 20].sum() / len(some) * model.n_rows > 1.2 * largest_sum:
        return None
    bounds = row_bounds(pilot.backend, pilot.metric)
    if bounds.max() > LARGEST_BOUND or bounds.sum() > largest_sum:
        return None
    proposal = _proposal(1.0, _use_bounds(pilot, bounds), model.dim, close=True)
    trial = _try(pilot, proposal, BRIEF)
    if not (trial.acceptance > PLAINLY_CLOSE and trial.cost < 0.8 * allowed):
        trial = _try(pilot, proposal)
    return _tuned(pilot, trial, key) if trial.acceptance > CLOSE and trial.cost < allowed else None


def ease_in(pilot: Pilot, start: Array) -> Array:
    """The proposals ignore the gradient, and from far out are never accepted. So chains come in
    along it, and any that have not arrived go the rest of the way straight towards the mode."""
    u = pilot.metric.from_target(pilot.ease_in(Friction(0.5, 1.0), start, 5))
    reach, distance = pilot.dim**0.5 + 3, np.linalg.norm(u, axis=1, keepdims=True)
    return pilot.metric.to_target(u * reach / np.maximum(reach, distance))


def row_bounds(backend: Backend, metric: Metric, every: int = 1) -> Array:
    """c_i, from the sd of each row's predictor under the Laplace approximation."""
    model = backend.density
    assert isinstance(model, GLMDensity)
    variances = predictor_variances(model, metric)
    rows = model.rows if every == 1 else model.rows.take(np.arange(0, model.n_rows, every))

    def bound_block(block: Rows, _: int) -> list[Array]:
        variance = variances(block.X)[0]
        bounds = THIRD_DERIVATIVE[model.family.name] * variance * np.sqrt(variance)
        return [weighted(bounds, block.weights)]

    return np.concatenate(rows.fold(bound_block, model.dim, backend.map))


def bound_table(bounds: Array) -> tuple[Array, float]:
    """The alias table that draws rows in proportion to `bounds`, which it spoils, and their sum."""
    bounds += 1e-9 * bounds.mean() + 1e-300  # the table needs a probability above 0
    total = float(bounds.sum())
    return alias_table(np.divide(bounds, total, out=bounds)), total


def _use_bounds(pilot: Pilot, bounds: Array) -> float:
    """Have the pilot draw rows in proportion to their bounds. Returns their sum."""
    assert pilot.fit
    alias, total = bound_table(bounds)
    weighting = Weighting(pilot.metric, None, len(bounds))
    pilot.batches = Batches(
        BATCH, "weighted", len(bounds), alias, pilot.fit.expansion, weighting=weighting
    )
    return total


def _proposal(step: float, total: float, dim: int, close: bool) -> Subsampled:
    dynamics = Subsampled(step, 1.0, metropolis=True, jitter="proposal", total_bound=total)
    return replace(dynamics, walking=0.15 if close else 0.5, walk=2.4 * min(step, dim**-0.5))


def _try(pilot: Pilot, dynamics: Subsampled, most: int = 1000) -> Trial:
    work = pilot.backend.work(pilot.plan(dynamics))
    run = pilot.run(dynamics, int(np.clip(2e7 / work, 100, most)), warmup=20)
    _, accepted, rows = run.tallies.mean(axis=0)
    rate = max(1e-3, mixing(pilot.metric.from_target(run.draws.values)))
    # The walk's own acceptance, of a quarter or more, says nothing of the approximation.
    acceptance = (accepted - dynamics.walking / 4) / (1 - dynamics.walking)
    return Trial(dynamics, acceptance, rate, (rows + pilot.dim) * (2 - min(rate, 1)) / rate)


def _tuned(pilot: Pilot, trial: Trial, key: int) -> Tuned:
    # Stays in a long tail are rare and slow to end, so single jumps overstate the mixing there.
    stride = min(1000, math.ceil((1.2 if trial.acceptance > CLOSE else 4) / trial.mixing))
    assert isinstance(trial.dynamics.step_size, float)
    sampler = SubsampledMH(trial.dynamics.step_size)
    return Tuned(pilot.plan(trial.dynamics, key), sampler, pilot.position, stride)
