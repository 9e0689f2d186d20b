"""Choosing the step, the basis and the path length of HMC with a Metropolis test."""

import math
from dataclasses import replace

import numpy as np

from ..dynamics import Leapfrog
from ..samplers import HMC
from ..schedules import evaluate
from ..validation import Array
from .pilot import Pilot

ACCEPTANCE = 0.85
# Jittered, this centres on a quarter period of a whitened Gaussian, where a draw forgets both its
# sign and its size. Longer paths would flatter the means at the cost of the sds.
PATH = 0.75 * math.pi
MOST_STEPS = 1024


class HmcTuner:
    def __init__(self, pilot: Pilot, sampler: HMC) -> None:
        self.pilot, self.sampler = pilot, sampler
        self.step = 0.8 / pilot.dim**0.25
        if sampler.step_size is not None:
            self.step = float(evaluate("step_size", sampler.step_size, 0, 1)[0])
        self.length = sampler.n_steps or 4
        self.jitter = "n_steps" if sampler.n_steps is None else "step_size"

    def tune(self) -> HMC:
        pilot, sampler = self.pilot, self.sampler
        if sampler.step_size is None:
            self._adapt_step(20, ACCEPTANCE)
        if sampler.step_size is None and sampler.mass is None:
            for window in range(15):
                self._set_length(most=32)
                draws = self._adapt_step(pilot.window * (1 + (window > 0)), ACCEPTANCE)
                change = pilot.adapt_basis(draws, pilot.gradients(draws))
                if change < (0.7 if window else 0.2):
                    break
            self._adapt_step(30, ACCEPTANCE)
            self._set_length(most=32)
        acceptance = self._lengthen() if sampler.n_steps is None else 1
        # If only longer paths brought the acceptance down, they are leaving the density's
        # support, which no smaller step would cure.
        if sampler.step_size is None and acceptance > 0.7:
            self._settle_step()
        return replace(sampler, step_size=sampler.step_size or self.step, n_steps=self.length)

    def _run(self, iterations: int) -> tuple[Array, float, float]:
        """Draws, mean acceptance probability, and the share of trajectories that blew up."""
        T = self.pilot.temperature
        run = self.pilot.run(
            Leapfrog(self.step, T, self.length, True, True, self.jitter), iterations
        )
        if run.error:
            raise ValueError(
                "The chains ran off towards infinity during tuning, although each move passed the "
                "Metropolis test. The density is probably not proper: check its sign and priors."
            )
        probability, _, blown_up = run.tallies.mean(axis=0)
        return run.draws.values, probability, blown_up

    def _adapt_step(self, iterations: int, wanted: float) -> Array:
        """Stochastic approximation whose gain falls each time the error changes sign."""
        draws: list[Array] = []
        steps, turns, last = [], 0, 0.0
        while len(draws) * 5 < iterations or (turns == 0 and len(draws) < 40):
            values, acceptance, _ = self._run(5)
            error = acceptance - wanted
            turns, last = turns + (error * last < 0), error
            self.step *= math.exp(2 * error / (1 + turns) ** 0.6)
            draws.append(values)
            steps.append(math.log(self.step))
        if turns > 2:
            self.step = math.exp(np.mean(steps[len(steps) // 2 :]))
        return np.concatenate(draws, axis=1)

    def _set_length(self, most: int) -> None:
        self.length = self.sampler.n_steps or min(most, max(2, round(PATH / self.step)))

    def _lengthen(self) -> float:
        """Double the path while the slowest direction mixes poorly and doubling helps it.

        Returns the acceptance at the doubled length, or 1 if it stayed or trajectories blew up.
        """
        u, result = self.pilot.basis.from_target(self._run(60)[0]), 1.0
        while self.length < MOST_STEPS:
            centred = (u - u.mean(axis=(0, 1))).reshape(-1, self.pilot.dim)
            widest = np.linalg.svd(centred, full_matrices=False)[2][0]
            jumps = _jumps(u, widest)
            mixing = jumps / (2 * np.append(centred.var(axis=0), (centred @ widest).var()))
            slowest = np.nan_to_num(mixing).argmin()
            if mixing[slowest] > 0.45:
                break
            self.length *= 2
            draws, acceptance, blown_up = self._run(60)
            u = self.pilot.basis.from_target(draws)
            if not _jumps(u, widest)[slowest] > 1.3 * jumps[slowest]:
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
            self.length = self.sampler.n_steps or min(MOST_STEPS, math.ceil(self.length / 0.6))


def _jumps(u: Array, direction: Array) -> Array:
    """The mean squared jump in each coordinate, and lastly along `direction`."""
    moves = np.diff(u, axis=1)
    return np.append((moves**2).mean(axis=(0, 1)), ((moves @ direction) ** 2).mean())
