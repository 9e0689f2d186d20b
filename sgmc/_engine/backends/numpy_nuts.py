"""Trajectories whose steps split, in plain recursive code. nuts.pxi makes the same draws.

That of NUTS doubles, forwards or backwards in time, until it turns back on itself (Hoffman and
Gelman, 2014). The draw is one of its points, picked by their weights (Betancourt, 2017).

A step that changes the energy by more than the tolerance is tried again as 2, 4, ... smaller ones.
It counts only if the way back would be split in the same way, which keeps the trajectory
reversible (Bou-Rabee, Carpenter, Kleppe and Liu, 2025). Otherwise the tree ends there.

A trajectory of fixed length is split as a whole, by the same rule. Were its steps split one by one,
one of them would nearly always fail that test in a narrow place, and the chain would stick.
"""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from sgmc._core import Array

from ..dynamics import NoUTurn, SplitLeapfrog
from ..metropolis import BLOWN_UP, probability


class Point(NamedTuple):
    x: Array
    p: Array
    gradient: Array
    log_density: float

    @property
    def kinetic(self) -> float:
        return float(np.square(self.p, dtype=float).sum() / 2)

    @property
    def energy(self) -> float:
        return self.kinetic - self.log_density


class Verdict(Enum):
    """On an attempt at a step. One that is `WALLED` went smoothly out of the density's support."""

    SOUND = auto()
    ROUGH = auto()
    WALLED = auto()


class Trajectory:
    """One step of several parts. `row` is as its dynamics give it. `evaluate` finds the gradient
    and the log density at a point, and `words` the random words of the leaf with a given number."""

    def __init__(
        self,
        dynamics: SplitLeapfrog,
        row: Array,
        evaluate: Callable[[Array], tuple[Array, float]],
        words: Callable[[int], Array],
    ) -> None:
        self.dynamics, self.evaluate, self.words = dynamics, evaluate, words
        self.temperature, self.tolerance, self.parts = row[:3].tolist()
        self.coefficients = row[3:].reshape(-1, 3)
        self.steps = self.gradients = self.splits = 0
        self.first_tries = self.accepted = 0.0
        self.diverging = False

    def draw(self, start: Point) -> Point:
        self.start_energy = start.energy
        end = self.step(start, 1)
        if not (end and _uniform(self.words(1)[0]) < self.chance(end)):
            return start
        self.accepted = 1.0
        return end

    def chance(self, point: Point) -> float:
        return float(probability(np.array(point.energy - self.start_energy), self.temperature))

    def step(self, base: Point, sign: int) -> Point | None:
        """None if the way back would differ, or if no split carries the step through."""
        split, (verdict, end) = 0, self.attempt(base, sign, 0)
        self.steps, self.first_tries = self.steps + 1, self.first_tries + self.chance(end)
        while verdict is Verdict.ROUGH and split < self.dynamics.splits:
            split += 1
            verdict, end = self.attempt(base, sign, split)
        self.splits += split > 0
        if verdict is not Verdict.SOUND:
            # Leaving the density's support is no divergence, and leaves the momentum finite or NaN.
            has_blown_up = math.isfinite(end.energy) or end.kinetic == math.inf
            self.diverging = verdict is Verdict.ROUGH and has_blown_up
            return None
        coarser = (self.attempt(end, -sign, fewer)[0] for fewer in reversed(range(split)))
        return end if all(back is Verdict.ROUGH for back in coarser) else None

    def attempt(self, point: Point, sign: int, split: int) -> tuple[Verdict, Point]:
        """A step with 2^split times its usual parts, as far as the first that shows it to fail."""
        drift, kick, kick_by_x = sign * self.coefficients[split]
        tolerance = self.tolerance if split < self.dynamics.splits else BLOWN_UP
        least = most = point.energy
        for taken in range(1, round(self.parts) * 2**split + 1):
            p = point.p + kick_by_x * point.x + kick * point.gradient
            x = point.x + drift * p
            gradient, log_density = self.evaluate(x)
            point = Point(x, p + kick_by_x * x + kick * gradient, gradient, log_density)
            self.gradients += 1
            if not math.isfinite(point.energy):
                return Verdict.WALLED if taken > 2 else Verdict.ROUGH, point
            least, most = min(least, point.energy), max(most, point.energy)
            if self.dynamics.splits and most - least > tolerance * self.temperature:
                return Verdict.ROUGH, point
        return Verdict.SOUND, point

    def tallies(self) -> dict[str, float]:
        return {
            "probability": self.first_tries / self.steps,
            "acceptance": self.accepted / self.steps,
            "blown_up": self.diverging,
            "gradients": self.gradients,
            "split": self.splits / self.steps,
        }

    def record(self, drawn: Point) -> list[float]:
        """In the order of its dynamics' `recorded`."""
        return []


class Tree(Trajectory):
    """One that doubles until it turns."""

    dynamics: NoUTurn
    depth, too_deep = 0, False

    def draw(self, start: Point) -> Point:
        self.start_energy, chosen, log_weight = start.energy, start, 0.0
        ends = {-1: start, 1: start}
        while self.depth < self.dynamics.max_depth:
            _, direction, merging, _ = self.words(2**self.depth)
            sign = 1 if direction & 1 else -1
            self.leaves, self.half_log_weight = 0, -math.inf
            if not (half := self.subtree(ends[sign], sign, self.depth)):
                return chosen
            # The new half is favoured, which moves the chain further.
            if _uniform(merging) < np.exp(self.half_log_weight - log_weight):
                chosen = self.candidate
            log_weight = np.logaddexp(log_weight, self.half_log_weight)
            self.depth += 1
            if _turn_when_joined((ends[-sign], ends[sign]), half, sign):
                return chosen
            ends[sign] = half[1]
        self.too_deep = True
        return chosen

    def subtree(self, base: Point, sign: int, depth: int) -> tuple[Point, Point] | None:
        """The first and the last of 2^depth more points. None if any part turns or fails."""
        if not depth:
            leaf = self.step(base, sign)
            return (leaf, leaf) if leaf and self.weigh(leaf) else None
        older = self.subtree(base, sign, depth - 1)
        newer = older and self.subtree(older[1], sign, depth - 1)
        if not (older and newer) or _turn_when_joined(older, newer, sign):
            return None
        return older[0], newer[1]

    def weigh(self, leaf: Point) -> bool:
        """Give a leaf its chance to be the new half's candidate, unless it has diverged."""
        error = leaf.energy - self.start_energy
        if error > BLOWN_UP * self.temperature:
            self.diverging = True
            return False
        self.accepted += self.chance(leaf)
        log_weight = np.clip(-error / max(self.temperature, 1e-300), -1e300, 1e300)
        self.half_log_weight = np.logaddexp(self.half_log_weight, log_weight)
        uniform = _uniform(self.words(2**self.depth + self.leaves)[0])
        if uniform < np.exp(log_weight - self.half_log_weight):
            self.candidate = leaf
        self.leaves += 1
        return True

    def tallies(self) -> dict[str, float]:
        return super().tallies() | {"too_deep": self.too_deep}

    def record(self, drawn: Point) -> list[float]:
        acceptance = self.accepted / self.steps
        return [self.diverging, drawn.energy, self.depth, self.gradients, acceptance]


def _uniform(word: int) -> float:
    return (word + 0.5) / 2**32


def _turns(older: Point, newer: Point, sign: int) -> bool:
    move = sign * (newer.x - older.x)
    return bool(move @ older.p < 0 or move @ newer.p < 0)


def _turn_when_joined(older: tuple[Point, Point], newer: tuple[Point, Point], sign: int) -> bool:
    """The ends of the whole could miss a turn of a full period, so each half is also checked
    together with the nearest point of the other."""
    pairs = (older[0], newer[1]), (older[0], newer[0]), (older[1], newer[1])
    return any(_turns(*pair, sign) for pair in pairs)
