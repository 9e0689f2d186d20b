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
from .pilot import Pilot, PilotState, RunawayError
from .reshaping import LEAST_GAIN, MOST_DIM, WIDEST_ROTATED, Form, Sample, reshaped, with_any_neck
from .starts import is_stranded

# A step is halved up to this many times, until the energy varies by no more than this along it.
SPLITS, TOLERANCE = 8, 1.0
# The acceptance of steps before any splitting, in warm-up. It is quicker than that of the run.
WARM_ACCEPTANCE = 0.8
# Warm-up's trees deepen from this only if the metric stops improving.
FIRST_DEPTH = 5
# Iterations of a window. Each is half as long again as the last.
SHORTEST, LONGEST_FIRST, LONGEST, MOST_WINDOWS = 20, 50, 100, 12
# Warm-up gives up after this many steps of a chain.
MOST_SPENT = 20_000
# The draws of each chain's window at which the log density is looked at.
HEIGHTS = 8
# Warm-up ends on a window whose condition is below this, or on so many draws that gain no more.
SETTLED, ENOUGH_DRAWS = 1.6, 300
# A step of rotation that is no longer than this leaves a tree two doublings to a half period.
LONGEST_ROTATION = 1.2


def can_reshape(pilot: Pilot, state: PilotState) -> bool:
    """Whether the metric is free, and exact gradients of one mode show what it should be."""
    is_able = pilot.backend.builds_trees and not pilot.backend.density.gradient_noise
    return is_able and state.one_mode and not state.fixed_metric


@dataclass
class TreeTuner(LeapfrogTuner):
    """Its `length` is the mean of the latest trees' gradients."""

    max_depth: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self.depth = min(FIRST_DEPTH, self.max_depth)
        metric = self.state.metric
        width = 1.0 if can_reshape(self.pilot, self.state) else math.inf  # until a window shows it
        self._adopt(Form(metric, replace(metric, centring=None), width, math.inf))
        # The latest window's draws from the mass.
        self.sample: Sample | None = None

    @property
    def rotates(self) -> bool:
        return self.state.one_mode and self.form.width < WIDEST_ROTATED

    def _adopt(self, form: Form) -> None:
        self.form, self.state = form, replace(self.state, metric=form.metric)
        self.longest = LONGEST_ROTATION if self.rotates else math.inf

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
        try:
            found = super().run(iterations)
        except RunawayError:
            if not self.form.metric.centring:
                raise
            # One that was fitted to a short stretch of a funnel may be far out beyond that.
            self._adopt(Form(self.form.plain, self.form.plain, math.inf, math.inf))
            found = super().run(iterations)
        self.length = math.ceil(self.rates["gradients"])
        return found

    def learn_metric(self) -> None:
        """In windows that grow, until the chains have arrived and the metric gains no more."""
        (chains, dim), earlier = self.state.position.shape, self.state.metric.centring
        self.adapt_step(5, WARM_ACCEPTANCE)
        iterations = min(LONGEST_FIRST, max(SHORTEST, math.ceil(6 * dim / chains)))
        for window in range(0 if self.state.fixed_metric else MOST_WINDOWS):
            new, has_arrived = self._window(iterations)
            pooled = self.sample.followed_by(new) if self.sample and has_arrived else new
            form = reshaped(self.pilot, self.state, self.form, pooled)
            before, after = (self._condition(new, each) for each in (self.form, form))
            if after > 1.5 * before:  # these draws hid a centring
                form, after = self.form._replace(plain=form.plain), before
            self._adopt(form)
            self.sample = new if has_arrived and dim <= MOST_DIM else None
            # A metric flatters the draws that it is fitted to, and patience runs out by degrees.
            has_stalled = pooled.size >= ENOUGH_DRAWS and before < (1.3 + 0.1 * window) * after
            if has_arrived and (before < SETTLED or form.is_normal or has_stalled):
                break
            if self.spent > MOST_SPENT:
                break
            if before > 3 * after > 0:
                self._free_step(math.log(before / after) / 2)
            elif self.rates["too_deep"] > 0.3:
                self.depth = min(self.depth + 1, self.max_depth)
            iterations = min(LONGEST, 5 * math.ceil(0.3 * iterations))
        if self.sample:
            self._adopt(with_any_neck(self.pilot, self.state, self.form, self.sample, earlier))

    def reconsider(self, draws: Array) -> bool:
        """Refit the metric to a longer run of draws, which may have found a neck or a tail that
        the windows missed. Returns whether that gained enough to be kept."""
        self.state = replace(self.state, position=draws[:, -1].astype(float))
        if self.state.fixed_metric or self.pilot.dim > MOST_DIM:
            return False
        new = self._sample(draws[:, 1::2])
        pooled = self.sample.followed_by(new) if self.sample else new
        form = reshaped(self.pilot, self.state, self.form, pooled)
        before, after = (self._condition(pooled, each) for each in (self.form, form))
        # A missing hub does its harm deep in a neck, where few of these draws are.
        gains = before > (1 if form.hubs > self.form.hubs > 0 else LEAST_GAIN) * after
        if gains:
            self._adopt(form)
        return gains

    def settle(self) -> int:
        """The final step, for trees of any depth. Returns the iterations of a draw."""
        self.depth = self.max_depth
        self.adapt_step(80)
        draws = self.look()
        if draws.shape[1] > LOOK and self.reconsider(draws):
            self.adapt_step(80)
            draws = self.look()
        return self.stride(draws)

    def _condition(self, sample: Sample, form: Form) -> float:
        return sample.condition(form.metric, self.state.temperature)

    def _sample(self, draws: Array) -> Sample:
        g = self.pilot.gradients(replace(self.state, metric=self.form.plain), draws)
        return Sample(draws.astype(float), self.form.plain.inverse.transposed()(g))

    def _window(self, iterations: int) -> tuple[Sample, bool]:
        """A sample, and whether the chains had arrived in the mass by the time that it began."""
        x, g = self._sample(self.adapt_step(iterations, WARM_ACCEPTANCE))
        (chains, draws, dim), metric = x.shape, self.state.metric
        some = x[:, np.linspace(0, draws - 1, HEIGHTS).astype(int)]
        heights = self.pilot.backend.density.log_density(some.reshape(-1, dim)).reshape(chains, -1)
        heights = (heights + metric.log_jacobian(some)) / self.state.temperature
        volumes = -np.log((metric.gradient_in(x, g) ** 2).mean(axis=1)).sum(axis=1) / 2
        stranded = is_stranded(heights.mean(axis=1) + volumes, dim)
        # Those volumes leave out correlations, and so are no ground to overrule the caller.
        if stranded.any() and not self.pilot.has_init:
            kept = np.where(stranded, np.resize(np.flatnonzero(~stranded), chains), range(chains))
            self.state = replace(self.state, position=self.state.position[kept])
            return Sample(x[kept], g[kept]), False
        first, second = (half.mean() for half in np.array_split(heights, 2, axis=1))
        return Sample(x, g), bool(abs(second - first) < 1 + dim**0.5)
