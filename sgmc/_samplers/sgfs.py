"""Langevin dynamics, preconditioned by the covariance of the gradient."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from sgmc._adapt.bias import assess
from sgmc._adapt.curvature import DENSE_LIMIT
from sgmc._adapt.pilot import Pilot, PilotState, RunawayError
from sgmc._adapt.unadjusted import MOST_STEPS_A_DRAW, first_draws
from sgmc._core import Array, Metric, Minibatch, Schedule
from sgmc._core.schedules import value_at
from sgmc._core.validation import flag
from sgmc._engine import Backend, Langevin

from .base import UNCONFIRMED, Remedies, Sampler, Tuned, register

# On a whitened density. Any step is exact on a Gaussian, and this one is close on most others.
STEP = 0.15
# The first estimates come from chains of the wrong width, and are left out of the mean.
DISCARDED = 2
AVERAGED = 3
MOST_ROUNDS = 20


@register
@dataclass(frozen=True, eq=False)
class SGFS(Sampler):
    """Stochastic gradient Fisher scoring (Ahn, Korattikara and Welling, 2012; B = 1, epsilon = 2h).

        x += (1/h + S/2T)^-1 (g + sqrt(2 T/h) z)

    S is the covariance of g along the chain, which is the paper's gamma N I: the Fisher information
    plus the gradient's noise. It is a running mean over tuning, and is then frozen. A small step
    gives SGLD, and in a large one the batches' own noise does the sampling.

    There is no bias on a Gaussian, at any step. On other densities a large step samples something
    nearer to a Gaussian. `diagonal` keeps only the diagonal of S, which suits many parameters, but
    is biased where the gradient's coordinates are correlated.
    """

    step_size: Schedule | None = None
    _: KW_ONLY
    diagonal: bool = False
    temperature: Schedule = 1.0

    fitted_to_mode = needs_independent_batches = True
    batch_scheme = "subset"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "diagonal", flag("diagonal", self.diagonal))

    def validate(self, backend: Backend, minibatch: Minibatch | int | None) -> None:
        dim = backend.density.dim
        if dim > DENSE_LIMIT and not self.diagonal:
            raise ValueError(
                f"SGFS forms a {dim:,} x {dim:,} covariance, and is offered up to {DENSE_LIMIT:,} "
                "parameters. Use SGFS(diagonal=True)."
            )
        super().validate(backend, minibatch)

    def adapt(self, pilot: Pilot, state: PilotState) -> Tuned:
        dim, T, stated = pilot.dim, state.temperature, self.step_size
        draws: Array | None
        state, draws = first_draws(pilot, state)
        metric, h = state.metric, min(STEP, 1 / max(1, pilot.walls.stiffness(state.metric)))
        if stated is not None:
            metric, h = Metric.scaled(metric.centre, np.ones(dim)), value_at("step_size", stated)
        work = pilot.work(replace(state, metric=metric), Langevin(h, T))
        points = int(min(np.clip(2e8 / work, 1000, 20_000), max(400, 2e6 / dim)))
        estimates, inflation, stride = [], 1.0, 1
        dynamics, biased, stable, verified = None, False, False, False
        for _ in range(MOST_ROUNDS):
            state = replace(state, metric=metric)
            if draws is not None:
                estimates.append(self._covariance(pilot, state, draws.reshape(-1, dim), points))
            variances = inflation * np.mean(estimates[DISCARDED:] or estimates[-1:], axis=0)
            if not np.isfinite(variances).all():
                break
            if not self.diagonal:
                variances, directions = np.linalg.eigh(variances)
                state = replace(state, metric=metric.refined(metric.centre, directions.T))
            dynamics = Langevin(h, T, fisher=np.maximum(variances, 0) / (2 * T))
            if stated is None:
                # The metric is the Hessian's, which is too narrow for the tail opposite a wall.
                span = 8 if pilot.walls.found else 2
                stride = min(MOST_STEPS_A_DRAW, math.ceil(span / h + variances.max() / T))
            if verified := len(estimates) >= DISCARDED + AVERAGED and stable and not biased:
                break
            count = points // len(state.position)
            trial = pilot.run(state, dynamics, count, thin=max(1, stride // 8), warmup=count // 4)
            state, stable = trial.state, inflation == 1 and not trial.diverged
            draws, inflation = (None, 4 * inflation) if trial.diverged else (trial.draws, 1.0)
            if draws is not None and stated is None and len(estimates) > DISCARDED:
                u = state.metric.from_target(draws)
                if biased := assess(u, pilot.gradients(state, draws) / T, slack=0.02).biased:
                    h /= 2
        if dynamics is None or draws is None:
            raise RunawayError(
                "SGFS diverged while it was learning the gradient's covariance. Lower step_size, "
                "or use diagonal=False."
            )
        stride = 1 if callable(self.temperature) else stride  # as a schedule counts iterations
        sampler = replace(self, step_size=stated or h)
        tuned = sampler.tuned(pilot, state, replace(dynamics, step_size=stated or h), stride)
        return tuned if verified else tuned.warning(UNCONFIRMED)

    def _covariance(self, pilot: Pilot, state: PilotState, draws: Array, points: int) -> Array:
        """That of the gradient at true draws, from draws that may be too wide or too narrow.

        The part that is linear in the position, as -H x, has covariance T H at true draws. Taking
        it from the draws as they are would overshoot, and settle only after many rounds.
        """
        x = np.resize(draws, (max(points, len(draws)), pilot.dim))
        u, g = state.metric.from_target(x), pilot.gradients(state, x)
        if not (np.isfinite(g).all() and (self.diagonal or len(draws) > 20 * pilot.dim)):
            return (g * g).mean(axis=0) if self.diagonal else g.T @ g / len(g)
        u, g = u - u.mean(axis=0), g - g.mean(axis=0)
        if self.diagonal:
            hessian = np.maximum(0, -(u * g).sum(axis=0) / ((u * u).sum(axis=0) + 1e-300))
            return ((g + hessian * u) ** 2).mean(axis=0) + state.temperature * hessian
        sd = u.std(axis=0) + 1e-300
        hessian = -np.linalg.lstsq(u / sd, g, rcond=None)[0] / sd[:, None]
        rest = g + u @ hessian
        values, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        return rest.T @ rest / len(g) + state.temperature * (axes * np.maximum(values, 0)) @ axes.T

    @classmethod
    def remedies(cls, settings: Mapping[str, Any], *, cold: bool) -> Remedies:
        return Remedies(("use diagonal=False",) if settings["diagonal"] else ())
