"""Runs of format version 1 on a target with far bounds, whose free coordinates were others.

Version 1 took a log beside any one bound, and a logit between any two. Such a run goes on from the
same points, in a metric that is as wide there as its own was. Its draws are then of the same
posterior, though not those that it would have made.
"""

from dataclasses import replace

import numpy as np

from sgmc._core.bounds import Bounds
from sgmc._core.metric import LinearMap, Metric
from sgmc._core.minibatch import Expansion
from sgmc._core.validation import Array
from sgmc._engine.plan import Checkpoint, Plan


class FormerCoordinates:
    """Its methods take points u of the former coordinates, and give results in the present ones."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        below, above = np.isfinite(bounds.low), np.isfinite(bounds.high)
        self.kinds = [below & above, below, above]

    @np.errstate(all="ignore")
    def plain(self, u: Array) -> Array:
        low, high = self.bounds.low, self.bounds.high
        each = [low + (high - low) / (1 + np.exp(-u)), low + np.exp(u), high - np.exp(u)]
        return np.clip(np.select(self.kinds, each, u), self.bounds.least, self.bounds.most)

    def points(self, u: Array) -> Array:
        return self.bounds.unconstrain(self.plain(u))

    @np.errstate(all="ignore")
    def stretch(self, u: Array) -> Array:
        """The derivative of each present coordinate in the former one."""
        width = self.bounds.high - self.bounds.low
        slope = np.select(self.kinds, [width / (2 + 2 * np.cosh(u)), np.exp(u), -np.exp(u)], 1)
        return slope / self.bounds.slope(self.points(u))

    def jacobian_gap(self, u: Array) -> Array:
        """What the change of coordinates adds to the gradient of a log density."""
        former = np.select(self.kinds, [-np.tanh(u / 2), 1, 1], 0)
        return self.bounds.log_jacobian_gradient(self.points(u)) - former / self.stretch(u)

    def gradients(self, u: Array, gradients: Array) -> Array:
        return gradients / self.stretch(u) + self.jacobian_gap(u)

    def metric(self, metric: Metric, centre: Array) -> Metric:
        stretch = self.stretch(centre)
        forward = metric.forward.transposed().after(stretch).transposed()
        return Metric(self.points(centre), forward, metric.inverse.after(1 / stretch))

    def expansion(self, expansion: Expansion) -> Expansion:
        centre, hessian = expansion.centre, expansion.hessian
        stretch = self.stretch(centre)
        gradient = expansion.gradient / stretch
        if hessian:
            matrix = hessian(np.diag(1 / stretch)) / stretch
            matrix += np.diag(gradient * self.jacobian_gap(centre))
            hessian = LinearMap(len(centre), right=matrix)
        return Expansion(self.points(centre), gradient, hessian)

    def run(self, plan: Plan, at: Checkpoint) -> tuple[Plan, Checkpoint]:
        dim, batches, memory = len(plan.limit), plan.batches, at.state.memory.copy()
        former = plan.metric or Metric.scaled(np.zeros(dim), np.ones(dim))
        u = former.to_target(at.state.position.astype(float))
        metric = self.metric(former, np.median(u.reshape(len(u), -1, dim)[:, 0], axis=0))
        position = np.ascontiguousarray(metric.from_target(self.points(u)), at.state.position.dtype)
        if batches and batches.expansion:
            batches = replace(batches, expansion=self.expansion(batches.expansion))
        if batches and batches.recentre:
            anchor, whole = np.split(memory[..., -2 * dim :], 2, axis=-1)
            anchor[:], whole[:] = self.points(anchor), self.gradients(anchor, whole)
        modes = tuple(self.metric(mode, mode.centre) for mode in plan.modes)
        plan = replace(plan, metric=metric, batches=batches, modes=modes)
        return plan, at._replace(state=at.state._replace(position=position, memory=memory))
