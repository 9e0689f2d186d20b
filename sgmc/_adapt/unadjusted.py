"""Choosing the step, friction and batch of a sampler that has no Metropolis test to save it.

Each round measures the density's width, its stiffness and the gradient's noise at the latest
draws, picks settings that keep the predicted bias small, and tries them in a pilot run.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sgmc._core.metric import Metric
from sgmc._core.rmsprop import rmsprop_scale
from sgmc._core.schedules import value_at
from sgmc._core.validation import Array
from sgmc._engine.dynamics import Dynamics, Friction
from sgmc._samplers.base import HMC, SGHMC, SGLD, SGNHT, ByGradient
from sgmc._samplers.stated import damping_rate, dynamics_of

from .adjusted import PATH
from .bias import assess
from .pilot import Pilot, RunawayError, largest_variance

# The share by which gradient noise may widen a variance.
NOISE_BUDGET = 0.02
# Steps on a unit Gaussian. BAOAB is exact there; the others then widen its variance by 2%.
STEPS = {
    "baoab": 0.55,
    "euler": 0.25,
    "ubu": 0.35,
    "thermostat": 0.3,
    "leapfrog": 0.28,
    "langevin": 0.04,
}
# The share of a wall's stiffness that sets the step. Most collisions are slower than the one that
# it was measured for, which BAOAB then still survives.
WALL_SHARE = 0.25
MOST_STEPS_A_DRAW = 1000
ROUNDS = 7
# No sound chain moves this many of its widest sds between two draws.
LEAP = 50


class Shape(NamedTuple):
    """In the pilot's metric, with any RMSprop scale, and per unit of temperature.

    A whitened Gaussian has a width and a stiffness of 1.
    """

    width: float  # the largest sd
    stiffness: float  # the largest curvature
    noise: float  # the gradient estimate's largest variance
    mean_noise: float  # and its mean over the coordinates


class Choice(NamedTuple):
    sampler: ByGradient
    dynamics: Dynamics
    stride: int  # iterations a draw
    verified: bool = False


class UnadjustedTuner:
    def __init__(self, pilot: Pilot, sampler: ByGradient, free_batch: bool) -> None:
        self.pilot, self.sampler = pilot, sampler
        self.scheme = "leapfrog" if isinstance(sampler, HMC) else "langevin"
        if isinstance(sampler, SGHMC):
            self.scheme = sampler.integrator
        elif isinstance(sampler, SGNHT):
            self.scheme = "thermostat"
        self.rmsprop, self.squares = getattr(sampler, "preconditioner", None), np.ones(1)
        # A larger batch would change the mean squares that the step was chosen for.
        self.free_batch = free_batch and not self.rmsprop
        self.batches = pilot.batches
        self.inverse_mass: Any = 1.0
        self.caution = 1.0

    def tune(self, fixed: tuple[Metric, Any] | None, budget: float = math.inf) -> Choice | None:
        """`fixed` is the caller's metric and inverse mass. None if a draw would read more rows
        than `budget`."""
        pilot = self.pilot
        draws, approximate = first_draws(pilot)
        if fixed:
            pilot.metric, self.inverse_mass = fixed
        shape = self._measure(draws, approximate)
        choice = self._choose(shape, first=True)
        if self.sampler.step_size is not None:
            return choice._replace(stride=1, verified=True)
        for attempt in range(ROUNDS):
            steps = choice.stride * choice.dynamics.n_steps
            rows = pilot.batches.size if pilot.batches else pilot.backend.density.n_rows or 0
            if steps * rows > budget:
                return None
            work = pilot.backend.work(pilot.plan(choice.dynamics)) * choice.stride
            count = int(np.clip(1e9 / work, 100, 500))
            widest = shape.width * (
                rmsprop_scale(self.rmsprop, self.squares).max() if self.rmsprop else 1
            )
            leap = LEAP * widest * pilot.temperature**0.5
            run = pilot.run(choice.dynamics, count, choice.stride, 10 * choice.stride, leap)
            if run.error:
                self.caution /= 3
                choice = self._choose(shape)
                continue
            if steps >= MOST_STEPS_A_DRAW:
                # No pilot is long enough to test so slow a chain. The real run's checks will.
                return choice._replace(verified=True)
            draws = run.draws.values.astype(float)
            gradients = pilot.gradients(draws)
            u = pilot.metric.from_target(draws)
            if assess(u, gradients / pilot.temperature, slack=0.02).biased:
                self.caution *= 0.6
            # Beside a wall, the Laplace approximation misled the first choice, which only explores.
            elif attempt or not pilot.walls.found:
                tried, shape = pilot.batches, self._measure(draws, gradients=gradients)
                wanted = self._choose(shape)
                batch_holds = not tried or (pilot.batches and pilot.batches.size < 2 * tried.size)
                if batch_holds and _step(wanted) > 0.7 * _step(choice):
                    pilot.batches = tried
                    span = wanted.stride * _step(wanted)
                    if pilot.walls.found:
                        span = max(span, choice.stride * _step(choice) * pilot.thinning(draws))
                    return choice._replace(stride=self._stride(span / _step(choice)), verified=True)
            if not fixed:
                pilot.adapt_metric(draws, gradients)
            shape = self._measure(draws)
            choice = self._choose(shape)
        return None if budget < math.inf else choice

    def _measure(
        self, draws: Array, approximate: Metric | None = None, gradients: Array | None = None
    ) -> Shape:
        pilot, T = self.pilot, self.pilot.temperature
        draws = draws.reshape(-1, pilot.dim)
        g = pilot.gradients(draws) if gradients is None else gradients.reshape(draws.shape)
        errors = g - pilot.gradients(draws)
        scale: Any = 1.0
        if self.rmsprop:
            self.squares = (g * g).mean(axis=0)
            scale = rmsprop_scale(self.rmsprop, self.squares)
        errors *= scale
        noise, mean_noise = largest_variance(errors) / 2, (errors**2).mean() / 2
        if approximate:
            # Draws of an approximation may lie behind walls that no true draw reaches.
            g = pilot.metric.pull(approximate.inverse.transposed()(approximate.from_target(draws)))
        g = g * scale
        # The fourth moment answers to a rare steep wall, which the variance averages away.
        stiffness = max(largest_variance(g), math.sqrt((g**4).mean(axis=0).max() / 3))
        scaled = pilot.metric.refined(pilot.metric.centre, scale) if self.rmsprop else pilot.metric
        stiffness = max(stiffness, T * WALL_SHARE * pilot.walls.stiffness(scaled))
        u = pilot.metric.from_target(draws) / scale
        width = math.sqrt(largest_variance(u - u.mean(axis=0)) / T)
        return Shape(width, stiffness / T, min(noise / T, 1e30), min(mean_noise / T, 1e30))

    def _choose(self, shape: Shape, first: bool = False) -> Choice:
        sampler, langevin = self.sampler, self.scheme == "langevin"
        known = getattr(sampler, "noise_variance", 0) * np.max(self.inverse_mass)
        known /= self.pilot.temperature
        stated = getattr(sampler, "friction", None)
        thermostat = self.scheme == "thermostat"
        inverse_mass = 1.0 if thermostat else self.inverse_mass
        friction = 1 / shape.width
        if stated is not None:
            friction = np.min(damping_rate(sampler, inverse_mass))
        damping = 1 if langevin else max(friction, 0.01 / shape.width)

        if sampler.step_size is not None:
            h = value_at("step_size", sampler.step_size)
            friction = max(friction, min(h * shape.noise / (2 * NOISE_BUDGET), 0.5 / h), known * h)
        else:
            h = self.caution * STEPS[self.scheme] / shape.stiffness ** (1 if langevin else 0.5)
            h = min(h, 0.5 / friction) if friction and not langevin else h
            noise = self._resize_batch(
                shape.noise, 2 * damping * NOISE_BUDGET * self.caution / h, first
            )
            absorbed = noise * shape.mean_noise / shape.noise if thermostat and noise else known
            left = max(abs(noise - absorbed), 0.1 * noise, 1e-300)
            h = min(h, 2 * damping * NOISE_BUDGET / left)
            h = min(h, friction / known) if known and friction else h

        sampler = replace(sampler, step_size=sampler.step_size or h)
        # The time in which the widest direction forgets where it was.
        span = 2 * shape.width**2 if langevin else 2.5 * max(shape.width, damping * shape.width**2)
        jitter = None
        if isinstance(sampler, SGHMC | SGNHT) and stated is None:
            mass = 1.0 if thermostat or sampler.mass is None else sampler.mass
            sampler = replace(sampler, friction=friction * mass)
        elif isinstance(sampler, HMC) and sampler.n_steps is None:
            n_steps = min(MOST_STEPS_A_DRAW, math.ceil(PATH * shape.width / h))
            sampler, jitter = replace(sampler, n_steps=n_steps), "n_steps"
        dynamics = dynamics_of(sampler, inverse_mass, jitter)
        dynamics = replace(dynamics, temperature=self.pilot.temperature)
        if self.rmsprop:
            dynamics = replace(dynamics, memory=self.squares)
        elif thermostat and stated is None:
            dynamics = replace(dynamics, memory=friction + min(h * shape.mean_noise / 2, 1 / h))
        if isinstance(sampler, SGLD) or not dynamics.refresh:
            return Choice(sampler, dynamics, self._stride(span / h))
        # Redrawing the momentum after a short path turns the motion into a random walk.
        paths = max(1, (shape.width / (h * dynamics.n_steps)) ** 2)
        return Choice(
            sampler, dynamics, self._stride(min(paths, MOST_STEPS_A_DRAW / dynamics.n_steps))
        )

    def _resize_batch(self, noise: float, allowed: float, first: bool) -> float:
        """Grow a batch that is ours to choose until its noise is allowed. Returns that noise."""
        batches = self.pilot.batches
        if not (self.free_batch and batches and self.batches):
            return noise
        needed = batches.size * noise / allowed
        size = max(self.batches.size, 8 * math.ceil(min(needed, 16 * batches.size) / 8))
        self.pilot.batches = replace(batches, size=size) if 3 * size < batches.n_rows else None
        return 0 if first or not self.pilot.batches else noise * batches.size / size

    def _stride(self, iterations: float) -> int:
        return min(MOST_STEPS_A_DRAW, math.ceil(iterations))


def first_draws(pilot: Pilot) -> tuple[Array, Metric | None]:
    """From the Laplace approximation, whose metric then comes too, or else from a warm-up."""
    if pilot.fit:
        u = pilot.rng.normal(0, pilot.temperature**0.5, (256, pilot.dim))
        return pilot.fit.metric.to_target(u), pilot.fit.metric
    step, ceiling, draws, repelled = 0.2, 0.2, None, True
    for _ in range(40):
        # Under unit friction, a chain's speed is thermal, or that of a fall down its first slope.
        speed = 10 * pilot.temperature**0.5 + 3 * np.abs(pilot.gradients(pilot.position)).max()
        dynamics = Friction(step, pilot.temperature)
        run = pilot.run(dynamics, 2 * pilot.window, 10, leap=10 * step * speed)
        gradients = None if run.error else pilot.gradients(run.draws.values)
        if gradients is None or not np.isfinite(gradients).all():
            step, ceiling = step / 4, max(step / 2, 0.02)
            continue
        settled, draws = draws is not None, run.draws.values.astype(float)
        u = pilot.metric.from_target(draws)
        repelled = ((u - u.mean(axis=(0, 1))) * gradients).sum() > 0 and step < 0.01
        if pilot.adapt_metric(draws, gradients) < 0.5 and settled:
            break
        step = min(ceiling, 2 * step)
    if draws is None or repelled:
        raise RunawayError(
            "The chains diverged at every step size that tuning tried. Check that the gradient "
            "is that of the log density, not of the energy, and that the density is proper."
        )
    return draws, None


def _step(choice: Choice) -> float:
    assert isinstance(choice.sampler.step_size, float)
    return choice.sampler.step_size
