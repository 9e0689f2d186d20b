"""Choosing the step, the metric and the path length of a sampler with a Metropolis test."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sgmc._core import Array, Schedule
from sgmc._core.schedules import value_at
from sgmc._engine import Dynamics, Leapfrog

from .metric_fit import fits_every_direction
from .mixing import correlation_time, has_heavy_tails, mixing, slowest, squared_jump
from .pilot import MOST_THINNING, Pilot, PilotState, RunawayError, adapt_metric
from .probe import probe_metric

ACCEPTANCE = 0.85
# Jittered, this centres on a quarter period of a whitened Gaussian, where a draw forgets both its
# sign and its size. Longer paths would flatter the means at the cost of the sds.
PATH = 0.75 * math.pi
MOST_STEPS = 1024
# The step times the root of a wall's stiffness. Longer steps blow up when a fast chain meets it.
WALL_STEP = 2.0
# The metric may take as many steps as this many trajectories of the length that it leads to. The
# rest of tuning takes 250 to 500, and a default run 1,100, so that tuning is at most half the work.
METRIC_BUDGET = 550
MOST_WINDOWS = 15
# Iterations that are enough to check a metric from the mode's Hessian.
CHECK = 50
# A rate of mixing that shows the metric to be far from right.
POOR = 0.1
# The correlation time that the slowest coordinate may have, in draws, and one that no stride cures.
DRAW_TIME, HOPELESS = 2.0, 100.0
# The iterations of a first look at the final dynamics, and rejections that are no concern.
LOOK, SELDOM = 50, 0.05


def _leapfrog(step: float, length: int) -> Dynamics:
    return Leapfrog(step, 1.0, n_steps=length, refresh=True, metropolis=True)


@dataclass
class LeapfrogTuner:
    """Adapts `step`, `length` and `state`. A `step_size` or `n_steps` that is given is kept.

    `trajectory` makes a trial's dynamics from a step and a length. No step exceeds `longest`.
    """

    pilot: Pilot
    state: PilotState
    step_size: Schedule | None = None
    n_steps: int | None = None
    jitter: str | None = "n_steps"
    longest: float = math.inf
    trajectory: Callable[[float, int], Dynamics] = _leapfrog

    def __post_init__(self) -> None:
        self.state, self.length = self.state.fixed(), self.n_steps or 4
        self.spent = 0.0  # steps of one chain
        self.rates: dict[str, float] = {}  # the tallies of the latest trial
        self.time = 1.0  # the correlation time in iterations, once a stride has been chosen by it
        # It suits a whitened density, with some room to spare.
        self.safe_step = 0.8 / self.pilot.dim**0.25
        self.step = value_at("step_size", self.step_size or self.safe_step)
        if self.state.jumps:
            # Acceptance in the wide modes says nothing of the step for the narrowest.
            self.longest = self.pilot.dim**-0.25

    def tune(self, temperature: Schedule) -> int:
        """Adapt all that is free. Returns the iterations that a draw should take."""
        if self.step_size is None:
            self.adapt_step_and_metric()
        return self.finish(temperature)

    def finish(self, temperature: Schedule) -> int:
        """The part of `tune` that follows the metric."""
        free_step = self.step_size is None
        acceptance = self.lengthen(self.run(60)[0]) if self.n_steps is None else 1
        # If only longer paths brought the acceptance down, they are leaving the density's
        # support, which no smaller step would cure.
        if free_step and acceptance > 0.7:
            self._settle_step()
        if free_step and not callable(temperature) and self.pilot.walls.found:
            draws = self.run(100)[0]
            self.time = correlation_time(draws)
            return math.ceil(self.pilot.thinning(self.state, draws))
        return 1

    def adapt_step_and_metric(self) -> None:
        self.adapt_step(20)
        if self.state.fixed_metric:
            return
        # A fit has its Hessian already, and the draws serve better where there are enough.
        most_draws = 2 * self.state.window * len(self.state.position)
        may_probe = not (self.pilot.fit or fits_every_direction(most_draws, self.pilot.dim))
        iterations = CHECK if self.pilot.fit else self.state.window
        for window in range(MOST_WINDOWS):
            self._set_length()
            draws = self.adapt_step(iterations)
            if window and may_probe and mixing(self.state.metric.from_target(draws)) < POOR:
                # The Hessian where the chains began may be nothing like that among the draws.
                centre, work = draws.mean(axis=(0, 1), dtype=float), self.state.gradient_work
                probed = probe_metric(self.pilot.backend.density, centre, work)
                may_probe = probed.kind == "diagonal"  # as it is until the chains leave a tail
                if probed.forward.is_dense:
                    self.state, self.step = replace(self.state, metric=probed), self.safe_step
                    continue
            gradients = self.pilot.gradients(self.state, draws)
            self.state, change = adapt_metric(self.state, draws, gradients)
            if change < (0.7 if window else 0.2):
                break
            if change > 1.5:
                self._free_step(change)
            iterations = 2 * self.state.window
            if window and not self._affords(iterations, change):
                break
        self.adapt_step(30)
        self._set_length()

    def _free_step(self, change: float) -> None:
        """What held the step down may be gone, and it would take long to grow back unaided."""
        self.step = max(self.step, min(self.step * math.exp(change), self.safe_step, self.longest))

    def _affords(self, iterations: int, change: float) -> bool:
        """A metric that has just changed by much more than noise would change it may be as far
        from right still. That would lengthen the run, and so the budget grows with it."""
        self._set_length()
        budget = METRIC_BUDGET * self.length * max(1, math.exp(change) / 4)
        return self.spent + iterations * self.length <= budget

    def dynamics(self) -> Dynamics:
        dynamics = self.trajectory(self.step, self.length)
        return replace(dynamics, temperature=self.state.temperature, jitter=self.jitter)

    def run(self, iterations: int) -> tuple[Array, float, float]:
        """Draws, mean acceptance probability, and the share of trajectories that blew up."""
        trial = self.pilot.run(self.state, self.dynamics(), iterations)
        if trial.diverged:
            raise RunawayError(
                "The chains ran off towards infinity during tuning, although each move passed the "
                "Metropolis test. The density is probably not proper: check its sign and priors."
            )
        self.state, self.rates = trial.state, trial.rates
        self.spent += iterations * trial.rates.get("gradients", self.length)
        return self._in_one_mode(trial.draws), trial.rates["probability"], trial.rates["blown_up"]

    def _in_one_mode(self, draws: Array) -> Array:
        """Jumps would hide how well the chains mix within the modes, so they are undone."""
        if not self.state.jumps:
            return draws
        x = draws.reshape(-1, self.pilot.dim).astype(float)
        for jump in self.state.jumps:
            x = jump.placed(x, np.zeros(1, int), jump.owners(x)[1])
        return x.reshape(draws.shape).astype(draws.dtype)

    def adapt_step(self, iterations: int, wanted: float = ACCEPTANCE) -> Array:
        """Stochastic approximation whose gain falls each time the error changes sign."""
        draws: list[Array] = []
        steps, turns, last = [], 0, 0.0
        wall = self.pilot.walls.stiffness(self.state.metric)
        longest = min(self.longest, WALL_STEP / wall**0.5) if wall else self.longest
        while len(draws) * 5 < iterations or (turns == 0 and len(draws) < 40):
            values, acceptance, _ = self.run(5)
            error = acceptance - wanted
            turns, last = turns + (error * last < 0), error
            self.step *= math.exp(2 * error / (1 + turns) ** 0.6)
            if self.step > longest:
                self.step, turns = longest, turns + 1
            draws.append(values)
            steps.append(math.log(self.step))
        if turns > 2:
            self.step = math.exp(np.mean(steps[len(steps) // 2 :]))
        return np.concatenate(draws, axis=1)

    def _set_length(self) -> None:
        path = PATH if self.jitter == "n_steps" else PATH * 2 / 3
        most = max(32, math.ceil(path / self.safe_step))
        self.length = self.n_steps or min(most, max(2, round(path / self.step)))

    def lengthen(self, draws: Array, least_gain: float = 1.3) -> float:
        """Double the path of these draws while the slowest direction mixes poorly and that helps.

        Returns the acceptance at the doubled length, or 1 if it stayed or trajectories blew up.
        """
        metric = self.state.metric
        u, result = metric.from_target(draws), 1.0
        while 2 * self.length <= MOST_STEPS:
            rate, direction = slowest(u)
            if rate > 0.45:
                break
            before = squared_jump(u, direction)
            self.length *= 2
            draws, acceptance, blown_up = self.run(60)
            u = metric.from_target(draws)
            if not squared_jump(u, direction) > least_gain * before:
                self.length //= 2
                break
            result = 1.0 if blown_up else acceptance
        return result

    def look(self) -> Array:
        """Draws by which to judge the dynamics. Slow mixing needs more of them, and so do the rare
        stays in a neck or a tail that rejections point to. `rates` then covers them all."""
        draws, first = self.run(LOOK)[0], self.rates
        is_smooth = first["probability"] > 1 - SELDOM and not first["split"]
        if is_smooth and correlation_time(draws) < self._draw_time(draws):
            return draws
        draws = np.hstack([draws, self.run(3 * LOOK)[0]])
        self.rates = {name: (first[name] + 3 * rate) / 4 for name, rate in self.rates.items()}
        return draws

    def stride(self, draws: Array) -> int:
        """The iterations that a draw should take, by the latest look's draws."""
        self.time = time = correlation_time(draws)
        if time > HOPELESS:
            return 1  # so that the checks soon say so
        affordable = max(1, int(MOST_STEPS / 2 / self.rates["gradients"]))
        return min(MOST_THINNING, affordable, math.ceil(time / self._draw_time(draws)))

    def _draw_time(self, draws: Array) -> float:
        """Long stays in a heavy tail decide an sd, and are too rare to show in a correlation."""
        is_heavy = has_heavy_tails(self.state.metric.from_target(draws))
        return DRAW_TIME / 2 if is_heavy else DRAW_TIME

    def _settle_step(self) -> None:
        """The final step: right on average, and small enough for the stiffest place visited."""
        self.adapt_step(60)
        for _ in range(4):
            _, acceptance, blown_up = self.run(100)
            if not blown_up and acceptance > 0.7:
                return
            self.step *= 0.6
            self.length = self.n_steps or min(MOST_STEPS, math.ceil(self.length / 0.6))
