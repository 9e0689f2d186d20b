"""The heaviest mode of a Student-t regression, and its rivals, by climbing from many starts.

Starts are made and sifted on a sample of the rows. Only those that lead somewhere new are climbed
on all the data.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from sgmc._adapt.curvature import COMPARABLE, DENSE_LIMIT, LaplaceFit, Rival
from sgmc._adapt.mode_search import NEGLIGIBLE
from sgmc._adapt.optimisation import UnpinnedError
from sgmc._core.metric import Metric
from sgmc._core.validation import Array, Mapper

from .derivatives import slope_at
from .leverage import LeverageSample
from .regression import Regression
from .robust_starts import (
    DOUBT,
    PROFILE,
    VALLEY,
    neighbours,
    profile,
    subset_fits,
    trimmed_models,
    valley_depth,
)

# Each costs a climb on all the data, and then a jump in every iteration.
MOST_NEIGHBOURS = 100
MOST_MOVES = 10
# Climbs that end within this many sds have found the same mode.
APART = 3

Climb = Callable[[Regression, Metric], LaplaceFit | None]


class Peak(NamedTuple):
    """`log_mass` is by Laplace's method, up to a shared constant."""

    fit: LaplaceFit
    log_mass: float

    @property
    def centre(self) -> Array:
        return self.fit.metric.centre


class Summit(NamedTuple):
    """A peak that none of its neighbours outweighs by much, and whether those were all tried."""

    peak: Peak
    neighbours: list[Peak]
    complete: bool

    def explains(self, other: Peak) -> bool:
        """Whether some of the moves to its neighbours add up to the other peak."""
        metric = self.peak.fit.metric
        apart = metric.separation(other.fit.metric) > APART
        if not (apart and self.neighbours):
            return not apart
        moves = metric.from_target(np.array([near.centre for near in self.neighbours]))
        left = metric.from_target(other.centre)
        for _ in moves:
            nearest = min([left, *(left - moves)], key=np.linalg.norm)
            if nearest is left:
                break
            left = nearest
        return bool(left @ left < 9 + np.sum(metric.from_target(other.centre) ** 2) / 100)


def heaviest_mode(model: Regression, first: LaplaceFit, climb: Climb, mapper: Mapper) -> LaplaceFit:
    """`first` is the mode that least squares leads to."""
    search = Search(model, climb, mapper)
    summits: list[Summit] = []
    for peak in sorted(search.far_peaks(first), key=lambda peak: -peak.log_mass):
        if not any(summit.explains(peak) for summit in summits):
            summits.append(search.summit_from(peak))
    best, *others = sorted(summits, key=lambda summit: -summit.peak.log_mass)
    peaks = list(best.neighbours)
    for other in others:
        if not best._replace(neighbours=peaks).explains(other.peak):
            peaks.append(other.peak)
    rivals = [Rival(peak.fit.metric, peak.log_mass - best.peak.log_mass) for peak in peaks]
    rivals = [rival for rival in rivals if rival.log_odds > math.log(NEGLIGIBLE)]
    main = best.peak.fit
    rivals = [rival for rival in rivals if _depth(model, main.metric, rival.metric) > VALLEY]
    warnings = _warnings(model, main.metric, rivals, best.complete)
    return main._replace(rivals=tuple(rivals), warnings=warnings, all_rivals=best.complete)


def rescue(model: Regression, chains: Array, settled: Array, T: float) -> Array:
    """A chain that the caller's start has led to a mode of no weight goes on from a settled one."""
    heights = model.log_density(np.vstack([chains, settled])) / T
    lost = heights[: len(chains)] < heights[len(chains) :].min() - DOUBT - 2 * model.dim
    return np.where(lost[:, None], np.resize(settled, chains.shape), chains)


class Search:
    def __init__(self, model: Regression, climb: Climb, mapper: Mapper) -> None:
        self.model, self._climb, self.mapper = model, climb, mapper
        self.sample = LeverageSample(model, mapper)

    def climb(self, model: Regression, metric: Metric, start: Array) -> LaplaceFit | None:
        # A start may mislead in any way, and no verdict rests on it.
        with suppress(UnpinnedError):
            return self._climb(model, Metric(start, metric.forward, metric.inverse))
        return None

    def weigh(self, fit: LaplaceFit) -> Peak:
        metric, dim = fit.metric, self.model.dim
        if dim <= DENSE_LIMIT:
            volume = np.linalg.slogdet(metric.forward(np.eye(dim)))[1]
        else:
            volume = np.log(metric.sds).sum()
        return Peak(fit, slope_at(self.model, metric.centre, self.mapper)[0] + volume)

    def new_peaks(self, known: Peak, starts: Iterable[Array]) -> Iterator[Peak]:
        """The distinct modes of all the data that the starts lead to, other than the known one."""
        peaks = [known]
        for start in starts:
            if len(peaks) > 1 and self._leads_to(peaks[1:], start):
                continue
            fit = self.climb(self.model, known.fit.metric, start)
            if fit and all(fit.metric.separation(peak.fit.metric) > APART for peak in peaks):
                peaks.append(self.weigh(fit))
                yield peaks[-1]

    def _leads_to(self, peaks: list[Peak], start: Array) -> bool:
        """Whether the sample shows no valley between a start and the peak that is nearest."""
        end = min(peaks, key=lambda peak: peak.fit.metric.distance(start)).centre
        return bool(valley_depth(profile(self.sample, start, end)[0]) < VALLEY / 10)

    def far_peaks(self, first: LaplaceFit) -> list[Peak]:
        """From fits to the central rows and to small subsets, which bad rows cannot spoil."""
        starts = list(self._rough_modes(first.metric))
        peak = self.weigh(first)
        return [peak, *self.new_peaks(peak, starts)]

    def _rough_modes(self, metric: Metric) -> Iterator[Array]:
        """Modes of the sample, other than its own version of the one in `metric`."""
        model = self.sample.model
        seen = [metric]
        if (self.sample.repeats > 1).any() and (home := self.climb(model, metric, metric.centre)):
            seen = [home.metric]
        trimmed = (self.climb(some, metric, metric.centre) for some in trimmed_models(self.sample))
        starts = [fit.metric.centre for fit in trimmed if fit]
        for start in (*starts, *subset_fits(self.sample, metric.centre)):
            fit = self.climb(model, metric, start)
            if fit and all(fit.metric.separation(other) > APART for other in seen):
                seen.append(fit.metric)
                yield fit.metric.centre

    def summit_from(self, peak: Peak) -> Summit:
        for _ in range(MOST_MOVES):
            starts = neighbours(self.sample, peak.centre)
            near = list(islice(self.new_peaks(peak, starts), MOST_NEIGHBOURS))
            better = [other for other in near if other.log_mass > peak.log_mass + 1]
            if not better:
                return Summit(peak, near, len(near) < MOST_NEIGHBOURS)
            better.sort(key=lambda other: -other.log_mass)
            together = self.new_peaks(better[0], [_combined(peak.fit.metric, better)])
            peak = max([better[0], *together], key=lambda other: other.log_mass)
        return Summit(peak, [], False)


def _combined(metric: Metric, peaks: list[Peak]) -> Array:
    """The moves to all the peaks at once, except those that compete with an earlier one."""
    total, taken = np.zeros(len(metric.centre)), list[Array]()
    for peak in peaks:
        move = metric.from_target(peak.centre)
        direction = move / np.linalg.norm(move)
        if all(abs(direction @ other) < 0.5 for other in taken):
            total += move
            taken.append(direction)
    return metric.to_target(total)


def _depth(model: Regression, one: Metric, other: Metric) -> float:
    line = one.centre + np.outer(PROFILE, other.centre - one.centre)
    return float(valley_depth(model.log_density(line)))


def _warnings(
    model: Regression, main: Metric, rivals: list[Rival], complete: bool
) -> tuple[str, ...]:
    rival = max(rivals, key=lambda rival: rival.log_odds, default=None)
    if rival is None or (rival.log_odds < -COMPARABLE and complete):
        return ()
    other = rival.metric
    gaps = np.abs(main.centre - other.centre) / np.minimum(main.sds, other.sds)
    remedy = "Check those rows for errors, pool rare categories, or raise df."
    if complete and model.dim <= DENSE_LIMIT:
        remedy = "sample(model) jumps between the modes, if it is given no sampler or minibatch."
    return (
        f"The posterior has another mode, which the result may leave out. In it, "
        f"{model.names[int(gaps.argmax())]} fits some rows that are otherwise outliers, or the "
        f"reverse. {remedy}",
    )
