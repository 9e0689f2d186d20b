"""Choosing the step, the metric and the path length of a sampler with a Metropolis test."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._core.metric import Metric
from sgmc._core.schedules import value_at
from sgmc._core.validation import Array
from sgmc._samplers.base import AMAGOLD, HMC, MALA
from sgmc._samplers.stated import dynamics_of

from .pilot import Pilot, RunawayError, jumps, mixing, mixing_rates

ACCEPTANCE = 0.85
LANGEVIN_ACCEPTANCE = 0.65
# AMAGOLD's friction times the time of a trajectory.
DAMPING = 0.3
# Its steps are cheap beside its test, and longer ones than this stick in a stiff tail.
LONGEST_CHEAP_STEP = 0.4
# Jittered, this centres on a quarter period of a whitened Gaussian, where a draw forgets both its
# sign and its size. Longer paths would flatter the means at the cost of the sds.
PATH = 0.75 * math.pi
MOST_STEPS = 1024
# The step times the root of a wall's stiffness. Longer steps blow up when a fast chain meets it.
WALL_STEP = 2.0


class HmcTuner:
    """`step` is always that of a leapfrog step, which for MALA is not its step size."""

    def __init__(
        self, pilot: Pilot, sampler: HMC | MALA | AMAGOLD, fixed: tuple[Metric, Any] | None
    ) -> None:
        self.pilot, self.sampler, self.is_free = pilot, sampler, fixed is None
        self.inverse_mass: Any = 1.0
        if fixed:
            pilot.metric, self.inverse_mass = fixed
        self.step = 0.8 / pilot.dim**0.25
        if sampler.step_size is not None:
            self.step = value_at("step_size", sampler.step_size)
        self.n_steps = getattr(sampler, "n_steps", None)
        self.length = self.n_steps or 4
        self.jitter: str | None = "n_steps" if self.n_steps is None else "step_size"
        self.longest = math.inf
        if isinstance(sampler, AMAGOLD):
            self.jitter = "step_size" if sampler.step_size is None else None
            self.longest = LONGEST_CHEAP_STEP if self.is_free else math.inf

    def tune(self) -> tuple[HMC | MALA | AMAGOLD, int]:
        """The sampler with its blanks filled in, and its iterations a draw."""
        pilot, sampler = self.pilot, self.sampler
        if sampler.step_size is None:
            self._adapt_step(20, ACCEPTANCE)
        if sampler.step_size is None and self.is_free:
            for window in range(15):
                self._set_length(most=32)
                draws = self._adapt_step(pilot.window * (1 + (window > 0)), ACCEPTANCE)
                change = pilot.adapt_metric(draws, pilot.gradients(draws))
                if change < (0.7 if window else 0.2):
                    break
            self._adapt_step(30, ACCEPTANCE)
            self._set_length(most=32)
        if isinstance(sampler, MALA):
            return self._shorten_to_one_step(sampler)
        acceptance = self._lengthen() if self.n_steps is None else 1
        # If only longer paths brought the acceptance down, they are leaving the density's
        # support, which no smaller step would cure.
        if sampler.step_size is None and acceptance > 0.7:
            self._settle_step()
        chosen = self._current()
        step_size, temperature = sampler.step_size or self.step, sampler.temperature
        steady = sampler.step_size is None and not callable(temperature)
        stride = 1
        if steady and pilot.walls.found:
            stride = math.ceil(pilot.thinning(self._run(100)[0]))
        return replace(chosen, step_size=step_size, temperature=temperature), stride

    def _current(self) -> HMC | AMAGOLD:
        sampler, mass, T = self.sampler, self.sampler.mass, self.pilot.temperature
        if not isinstance(sampler, AMAGOLD):
            return HMC(self.step, self.length, mass, temperature=T)
        friction = sampler.friction
        if friction is None:
            friction = DAMPING / (self.step * self.length * np.max(self.inverse_mass))
        return AMAGOLD(self.step, friction, self.length, mass=mass, temperature=T)

    def _shorten_to_one_step(self, sampler: MALA) -> tuple[MALA, int]:
        self.length, self.jitter = 1, None
        self._adapt_step(200, LANGEVIN_ACCEPTANCE)
        rate = mixing(self.pilot.metric.from_target(self._run(400)[0]))
        return replace(sampler, step_size=self.step**2 / 2), math.ceil(1.5 / max(rate, 2e-3))

    def _run(self, iterations: int) -> tuple[Array, float, float]:
        """Draws, mean acceptance probability, and the share of trajectories that blew up."""
        dynamics = dynamics_of(self._current(), self.inverse_mass, self.jitter)
        run = self.pilot.run(dynamics, iterations)
        if run.error:
            raise RunawayError(
                "The chains ran off towards infinity during tuning, although each move passed the "
                "Metropolis test. The density is probably not proper: check its sign and priors."
            )
        probability, _, blown_up = run.tallies.mean(axis=0)
        return run.draws.values, probability, blown_up

    def _adapt_step(self, iterations: int, wanted: float) -> Array:
        """Stochastic approximation whose gain falls each time the error changes sign."""
        draws: list[Array] = []
        steps, turns, last = [], 0, 0.0
        wall = self.pilot.walls.stiffness(self.pilot.metric)
        longest = min(self.longest, WALL_STEP / wall**0.5) if wall else self.longest
        while len(draws) * 5 < iterations or (turns == 0 and len(draws) < 40):
            values, acceptance, _ = self._run(5)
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

    def _set_length(self, most: int) -> None:
        path = PATH if self.jitter == "n_steps" else PATH * 2 / 3
        self.length = self.n_steps or min(most, max(2, round(path / self.step)))

    def _lengthen(self) -> float:
        """Double the path while the slowest direction mixes poorly and doubling helps it.

        Returns the acceptance at the doubled length, or 1 if it stayed or trajectories blew up.
        """
        u, result = self.pilot.metric.from_target(self._run(60)[0]), 1.0
        while self.length < MOST_STEPS:
            rates, widest = mixing_rates(u)
            slowest = rates.argmin()
            if rates[slowest] > 0.45:
                break
            before = jumps(u, widest)[slowest]
            self.length *= 2
            draws, acceptance, blown_up = self._run(60)
            u = self.pilot.metric.from_target(draws)
            if not jumps(u, widest)[slowest] > 1.3 * before:
                self.length //= 2
                break
            result = 1.0 if blown_up else acceptance
        return result

    def _settle_step(self) -> None:
        """The final step: right on average, and small enough for the stiffest place visited."""
        self._adapt_step(60, ACCEPTANCE)
        for _ in range(4):
            _, acceptance, blown_up = self._run(100)
            if not blown_up and acceptance > 0.7:
                return
            self.step *= 0.6
            self.length = self.n_steps or min(MOST_STEPS, math.ceil(self.length / 0.6))
