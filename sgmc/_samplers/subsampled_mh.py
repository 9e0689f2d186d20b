"""Proposals from the Laplace approximation, under an exact test that reads a few rows."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sgmc._adapt.bound_tables import bound_table
from sgmc._adapt.curvature import DENSE_LIMIT
from sgmc._adapt.mixing import mixing
from sgmc._adapt.pilot import Pilot, PilotState
from sgmc._core import Array, Batches, Minibatch, Weighting
from sgmc._core.validation import positive
from sgmc._data.chunked import Chunked
from sgmc._engine import Backend, Friction, Subsampled
from sgmc._engine.metropolis import BATCH, HasRowBounds, RowBounds, typical_move_bound

from .base import Sampler, Tuned, register

STEPS = 0.7 ** np.arange(12)
# Above this acceptance at a step of 1, the Laplace approximation is close.
CLOSE = 0.8
# A trial this brief measures the acceptance to about 0.015, so it settles a case this clear.
BRIEF, PLAINLY_CLOSE = 250, 0.86
# The automatic mode pays up to this many times what SGHMC could cost at best, for exact draws.
PREMIUM = 4
# SGHMC's steps to an effective draw, on a whitened Gaussian.
MINIBATCH_STEPS = 5
# A category with k rare events has a predictor of sd k^-1/2, and a tail that these proposals reach
# too seldom. With under 3 they would miss it, and with under 25 they stay long in it. Rows that
# loose are harmless if their bounds add up to under these sums, as where the likelihood is flat.
LOOSE_SD, LOOSE_SUM = 0.68, 0.03
SKEWED_SD, SKEWED_SUM = 0.2, 1.0
# The bounds hold this far beyond sqrt(dim), which a standard normal passes once in a million draws.
MARGIN = 5


class Candidate(NamedTuple):
    dynamics: Subsampled
    acceptance: float
    mixing: float
    cost: float  # of an effective draw, in rows


@register
@dataclass(frozen=True, eq=False)
class SubsampledMH(Sampler):
    """Exact draws of a regression, from a few rows a step.

    In coordinates u where the Laplace approximation is standard normal, it proposes

        u' = sqrt(1 - h^2) u + h z

    for a step size h of at most 1. Where h is chosen, some steps are a random walk instead, which
    reaches tails that the approximation lacks. The test (Prado, Nemeth and Sherlock, 2024) bounds
    each row's departure from the approximation, and draws rows in proportion to that bound. It
    reads fewer rows the more there are, and more with many columns or rare categories.
    """

    step_size: float | None = None

    exact = fitted_to_mode = True
    dtype = np.float64
    if_unmixed = "the posterior is too far from Gaussian for these proposals: use HMC()"

    def __post_init__(self) -> None:
        if self.step_size is not None and positive("step_size", self.step_size) > 1:
            raise ValueError(f"SubsampledMH's step_size is at most 1, not {self.step_size}.")
        super().__post_init__()

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), "temperature"]

    def validate(self, backend: Backend, minibatch: Minibatch | int | None) -> None:
        if minibatch:
            raise ValueError(
                "SubsampledMH decides how many rows each step reads. Leave out minibatch."
            )
        if reason := _obstacle(backend):
            raise ValueError(f"SubsampledMH {reason}. AMAGOLD and HMC are exact too.")

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        if not pilot.fit:
            raise ValueError(
                "SubsampledMH needs the posterior's mode, and none was found. Use HMC()."
            )
        bounds = _row_bounds(pilot, state)
        is_skewed = bounds.sum_looser_than(SKEWED_SD) > SKEWED_SUM
        state, total = _with_bounds(pilot, state, bounds.each)
        if self.step_size is not None:
            dynamics = _dynamics(self.step_size, total, pilot.dim)
            return self.tuned(pilot, state, dynamics)
        state, best = _try(pilot, state, _proposal(1.0, total, pilot.dim, close=True))
        if best.acceptance < CLOSE:
            best = best._replace(cost=math.inf)
            for step in STEPS.tolist():
                state, tried = _try(pilot, state, _proposal(step, total, pilot.dim, close=False))
                if not (tried.cost < best.cost or best.acceptance < 0.15):
                    break
                best = tried
        return _tuned(pilot, state, best, is_skewed=is_skewed)

    def adapt_if_cheap(self, pilot: Pilot, state: PilotState) -> Tuned | None:
        """None unless it can run here, and at little more than the least cost of minibatches."""
        model = pilot.backend.density
        if _obstacle(pilot.backend) or not state.metric.forward.is_dense:
            return None
        # These proposals would never leave the mode that they are fitted to.
        if not pilot.fit or pilot.fit.rivals or pilot.fit.warnings:
            return None
        assert isinstance(model, HasRowBounds)
        allowed = PREMIUM * MINIBATCH_STEPS * (model.least_batch() + model.dim)
        # With several predictors even a few rows' bounds are slow to find. A step then reads about
        # dim^3 / (5 sqrt(n)) rows, so the size alone settles a case that is far beyond its means.
        if not model.has_one_predictor and model.dim**3 > 30 * allowed * model.n_rows**0.5:
            return None
        largest_sum = allowed / typical_move_bound(model.dim)
        # The typical row often settles it, which saves a pass.
        some = np.sort(_row_bounds(pilot, state, model.n_rows // 500 + 1).each)
        if some[: -len(some) // 20].sum() / len(some) * model.n_rows > 1.2 * largest_sum:
            return None
        bounds = _row_bounds(pilot, state)
        if bounds.sum_looser_than(LOOSE_SD) > LOOSE_SUM or bounds.each.sum() > largest_sum:
            return None
        is_skewed = bounds.sum_looser_than(SKEWED_SD) > SKEWED_SUM
        # No stride outlasts the stays in a tail that falls as a power.
        if is_skewed and pilot.walls.heavy_tails:
            return None
        state, total = _with_bounds(pilot, state, bounds.each)
        proposal = _proposal(1.0, total, model.dim, close=True)
        state, tried = _try(pilot, state, proposal, BRIEF)
        if not (tried.acceptance > PLAINLY_CLOSE and tried.cost < 0.8 * allowed):
            state, tried = _try(pilot, state, proposal)
        is_cheap = tried.acceptance > CLOSE and tried.cost < allowed
        return _tuned(pilot, state, tried, is_skewed=is_skewed) if is_cheap else None

    def ease_in(self, pilot: Pilot, state: PilotState, tuned: Tuned) -> Array:
        """The proposals ignore the gradient, and from far out are never accepted. So chains come in
        along it, and any that have not arrived go the rest of the way straight towards the mode."""
        u = state.metric.from_target(pilot.ease_in(state, Friction(0.5, 1.0), stride=5))
        reach, distance = pilot.dim**0.5 + 3, np.linalg.norm(u, axis=1, keepdims=True)
        return state.metric.to_target(u * reach / np.maximum(reach, distance))


def _obstacle(backend: Backend) -> str | None:
    """Why SubsampledMH cannot run here, if it cannot."""
    model = backend.density
    if not (isinstance(model, HasRowBounds) and model.can_bound_rows):
        return "bounds each row's third derivative, so it needs a GLM"
    if model.dim > DENSE_LIMIT:
        return f"needs the Hessian, and is offered up to {DENSE_LIMIT:,} parameters"
    if not backend.subsamples or isinstance(model.row_arrays()[0], Chunked):
        return "runs on the cpu and numpy backends, with the data in memory"
    if backend.dtype is not np.float64:
        return "compares terms too small for float32, so it needs dtype='float64'"
    return None


def _radius(dim: int) -> float:
    return math.sqrt(dim) + MARGIN


def _weighting(pilot: Pilot, state: PilotState) -> Weighting:
    n_rows = pilot.backend.density.n_rows
    assert n_rows
    return Weighting(state.metric, None, n_rows, radius=_radius(pilot.dim), summed=True)


def _row_bounds(pilot: Pilot, state: PilotState, every: int = 1) -> RowBounds:
    assert isinstance(pilot.backend.density, HasRowBounds)
    return pilot.backend.density.row_bounds(_weighting(pilot, state), pilot.backend.map, every)


def _with_bounds(pilot: Pilot, state: PilotState, bounds: Array) -> tuple[PilotState, float]:
    """The state that draws rows in proportion to their bounds, and the sum of those."""
    assert pilot.fit
    weighting, expansion = _weighting(pilot, state), pilot.fit.expansion
    batches = Batches(BATCH, "weighted", len(bounds), expansion=expansion, weighting=weighting)
    batches, total = bound_table(batches, bounds)
    return replace(state, batches=batches), total


def _dynamics(step: float, total: float, dim: int) -> Subsampled:
    return Subsampled(step, 1.0, metropolis=True, total_bound=total, radius=_radius(dim))


def _proposal(step: float, total: float, dim: int, *, close: bool) -> Subsampled:
    dynamics = replace(_dynamics(step, total, dim), jitter="proposal")
    return replace(dynamics, walking=0.15 if close else 0.5, walk=2.4 * min(step, dim**-0.5))


def _try(
    pilot: Pilot, state: PilotState, dynamics: Subsampled, most: int = 1000
) -> tuple[PilotState, Candidate]:
    count = int(np.clip(2e7 / pilot.work(state, dynamics), 100, most))
    trial = pilot.run(state, dynamics, count, warmup=20)
    rate = max(1e-3, mixing(state.metric.from_target(trial.draws)))
    # The walk's own acceptance, of a quarter or more, says nothing of the approximation.
    acceptance = (trial.rates["acceptance"] - dynamics.walking / 4) / (1 - dynamics.walking)
    cost = (trial.rates["rows"] + pilot.dim) * (2 - min(rate, 1)) / rate
    return trial.state, Candidate(dynamics, acceptance, rate, cost)


def _tuned(pilot: Pilot, state: PilotState, best: Candidate, *, is_skewed: bool) -> Tuned:
    # Stays in a long tail are rare and slow to end, so single jumps overstate the mixing there.
    has_long_tail = is_skewed or not best.acceptance > CLOSE
    stride = min(1000, math.ceil((4 if has_long_tail else 1.2) / best.mixing))
    assert isinstance(best.dynamics.step_size, float)
    return SubsampledMH(best.dynamics.step_size).tuned(pilot, state, best.dynamics, stride)
