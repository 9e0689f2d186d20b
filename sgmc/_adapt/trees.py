"""Warm-up by No-U-Turn trajectories, which find their own length and split their own steps.

So they reach a density's necks and tails while its metric is still poor, and the metric is fitted
to all of it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from sgmc._core import Array
from sgmc._engine import NoUTurn

from .adjusted import LOOK, LeapfrogTuner
from .metric_fit import refit
from .pilot import Pilot, PilotState
from .reshaping import LEAST_GAIN, Sample, centred_metric, has_flat_tail, on_the_mean
from .starts import is_stranded

# A step is halved up to this many times, until the energy varies by no more than this along it.
SPLITS, TOLERANCE = 8, 1.0
# The acceptance of steps before any splitting, in warm-up. It is quicker than that of the run.
WARM_ACCEPTANCE = 0.8
# Warm-up's trees deepen from this only if the metric stops improving.
FIRST_DEPTH = 5
# Iterations of a window. Each is half as long again as the last.
SHORTEST, LONGEST_FIRST, LONGEST, MOST_WINDOWS = 20, 50, 100, 12
# Beyond this, there is not the memory or the time to pool windows, or to look for a centring.
MOST_DIM = 20_000
# The draws of each chain's window at which the log density is looked at.
HEIGHTS = 8
# Warm-up ends on a window whose condition or misfit is below these, or on so many draws that gain
# no more.
SETTLED, NORMAL, ENOUGH_DRAWS = 1.6, 0.05, 300
# Rotation serves a density that is nowhere wider than this. Its longest step leaves a tree two
# doublings to a half period.
WIDEST_ROTATED, LONGEST_ROTATION = 2.0, 1.2


def can_reshape(pilot: Pilot, state: PilotState) -> bool:
    """Whether the metric is free, and exact gradients of one mode show what it should be."""
    return state.one_mode and not (state.fixed_metric or pilot.backend.density.gradient_noise)


@dataclass
class TreeTuner(LeapfrogTuner):
    """Its `length` is the mean of the latest trees' gradients."""

    max_depth: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self.depth = min(FIRST_DEPTH, self.max_depth)
        self.rotates = can_reshape(self.pilot, self.state)
        self.longest = LONGEST_ROTATION if self.rotates else math.inf
        # The sample's, in the metric, over the sd of a standard normal at that temperature.
        self.width = self.misfit = math.inf
        # The best metric with no centring, and the latest window's draws from the mass.
        self.plain = replace(self.state.metric, centring=None)
        self.sample: Sample | None = None

    def dynamics(self) -> NoUTurn:
        return NoUTurn(
            self.step,
            self.state.temperature,
            n_steps=self.length,
            refresh=True,
            metropolis=True,
            rotates=self.rotates,
            splits=SPLITS,
            tolerance=TOLERANCE,
            max_depth=self.depth,
        )

    def run(self, iterations: int) -> tuple[Array, float, float]:
        found = super().run(iterations)
        self.length = math.ceil(self.rates["gradients"])
        return found

    @property
    def is_normal(self) -> bool:
        """With a centring that is not enough, since a slight error grows in a neck."""
        return self.misfit < NORMAL and not self.state.metric.centring

    def learn_metric(self) -> None:
        """In windows that grow, until the chains have arrived and the metric gains no more."""
        chains, dim = self.state.position.shape
        self.adapt_step(5, WARM_ACCEPTANCE)
        iterations = min(LONGEST_FIRST, max(SHORTEST, math.ceil(6 * dim / chains)))
        for window in range(0 if self.state.fixed_metric else MOST_WINDOWS):
            new, has_arrived = self._window(iterations)
            pooled = self.sample.followed_by(new) if self.sample and has_arrived else new
            before, after = self._refit(pooled, new)
            self.sample = new if has_arrived and dim <= MOST_DIM else None
            # A metric flatters the draws that it is fitted to, and patience runs out by degrees.
            has_stalled = pooled.size >= ENOUGH_DRAWS and before < (1.3 + 0.1 * window) * after
            if has_arrived and (before < SETTLED or self.is_normal or has_stalled):
                break
            if before > 3 * after:
                self._free_step(math.log(before / after) / 2)
            elif self.rates["too_deep"] > 0.3:
                self.depth = min(self.depth + 1, self.max_depth)
            iterations = min(LONGEST, 5 * math.ceil(0.3 * iterations))

    def reconsider(self, draws: Array) -> bool:
        """Refit the metric to a longer run of draws, which may have found a neck or a tail that
        the windows missed. Returns whether that gained enough to be kept."""
        self.state = state = replace(self.state, position=draws[:, -1].astype(float))
        if state.fixed_metric or self.pilot.dim > MOST_DIM:
            return False
        kept, new = vars(self).copy(), self._sample(draws[:, 1::2])
        pooled = self.sample.followed_by(new) if self.sample else new
        before, after = self._refit(pooled, pooled)
        if before < LEAST_GAIN * after:
            vars(self).update(kept)
        return self.state is not state

    def settle(self) -> int:
        """The final step, for trees of any depth. Returns the iterations of a draw."""
        self.depth = self.max_depth
        self.adapt_step(80)
        draws = self.look()
        if draws.shape[1] > LOOK and self.reconsider(draws):
            self.adapt_step(80)
            draws = self.look()
        return self.stride(draws)

    def _refit(self, sample: Sample, latest: Sample) -> tuple[float, float]:
        """Returns the condition of the `latest` draws in the old metric, and in the new."""
        (x, g), T, work = sample.rows(), self.state.temperature, self.state.gradient_work
        metric = self.plain = refit(self.plain, x, self.plain.pull(g), T, work)[0]
        if T == 1 and self.state.one_mode and self.pilot.dim <= MOST_DIM:
            metric = centred_metric(sample, self.plain, work)
        before, after = latest.condition(self.state.metric) / T, latest.condition(metric) / T
        if after > 1.5 * before:
            metric, after = self.state.metric, before  # these draws hid a centring
        metric = on_the_mean(metric, sample.x, metric.gradient_in(*sample))
        self.state, self.misfit = replace(self.state, metric=metric), sample.misfit(metric) / T**0.5
        self.width = min(sample.width(metric) / T**0.5, 1 + self.misfit)
        if has_flat_tail(self.pilot.guarded, sample, metric, T):
            # It is far wider than the sd, and a rotation would turn back short of its end.
            self.width = max(self.width, WIDEST_ROTATED)
        self.rotates = self.state.one_mode and self.width < WIDEST_ROTATED
        self.longest = LONGEST_ROTATION if self.rotates else math.inf
        return before, after

    def _sample(self, draws: Array) -> Sample:
        g = self.pilot.gradients(replace(self.state, metric=self.plain), draws)
        return Sample(draws.astype(float), self.plain.inverse.transposed()(g))

    def _window(self, iterations: int) -> tuple[Sample, bool]:
        """A sample, and whether the chains had arrived in the mass by the time that it began."""
        x, g = self._sample(self.adapt_step(iterations, WARM_ACCEPTANCE))
        (chains, draws, dim), metric = x.shape, self.state.metric
        some = x[:, np.linspace(0, draws - 1, HEIGHTS).astype(int)]
        heights = self.pilot.backend.density.log_density(some.reshape(-1, dim)).reshape(chains, -1)
        heights = (heights + metric.log_jacobian(some)) / self.state.temperature
        volumes = -np.log((metric.gradient_in(x, g) ** 2).mean(axis=1)).sum(axis=1) / 2
        if (stranded := is_stranded(heights.mean(axis=1) + volumes, dim)).any():
            kept = np.where(stranded, np.resize(np.flatnonzero(~stranded), chains), range(chains))
            self.state = replace(self.state, position=self.state.position[kept])
            return Sample(x[kept], g[kept]), False
        first, second = (half.mean() for half in np.array_split(heights, 2, axis=1))
        return Sample(x, g), bool(abs(second - first) < 1 + dim**0.5)
