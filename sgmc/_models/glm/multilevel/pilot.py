"""The pilot chain, which fits the quadratic, tunes the moves and measures how fast they mix.

It depends on the model alone, and not on a run's seed. So a stored run need hold nothing of the
quadratic, which would tell of the rows: resuming runs the pilot again, to the same bits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sgmc._core import Array
from sgmc._core.progress import phase
from sgmc._core.validation import listing
from sgmc._engine import Chunk, Status
from sgmc._results.diagnostics.convergence import effective_size

from .posterior import Multilevel
from .quadratic import Quadratic, fitted_quadratic
from .rows import WhitenedRows
from .system import Sweeper, System

KEY = 0x9E3779B97F4A7C15
# Rounds that take the quadratic as exact: half their length, the most of them, and how far one
# may move the linear predictor about which a count or a class is expanded.
ROUGH_SWEEPS, MOST_ROUGH_ROUNDS, LARGEST_MOVE = 4, 30, 1.5
# Exact rounds double in length, until one has enough effective draws of every parameter.
FIRST_ROUND, SHORTEST_LAST_ROUND, LONGEST_ROUND = 25, 100, 6400
# Autocorrelation times, and what is enough at each. A short round can halve the estimate, which
# matters once a draw of one sweep would leave a run short of effective draws.
TIMES, ENOUGH = (2.5, 5.0), (40, 80)
# Where a sweep is this much work and its moves are accepted this often, one in CYCLE is full.
COSTLY_SWEEP, LEAST_COEFFICIENT_ACCEPTANCE, LEAST_JOINT_ACCEPTANCE, CYCLE = 5e4, 0.96, 0.55, 24
# In the units of Density.work. A pilot that costs less goes on, for a better tuning.
CHEAP_WORK = 1e7
# The most draws of a round at which the rows are expanded.
MOST_EXPANSIONS = 64
# Over the floor of log sigma: the model then fits half of the response's digits.
FALLING_SIGMA = 16

# Whether an unconstrained point lies in it.
Region = Callable[[Array], bool]


class Fit(NamedTuple):
    """`starts` has the one point where the pilot ended. `seen` has the heads of its last round's
    points, and `correlation_time` is the longest that it found, in sweeps."""

    system: System
    starts: Array
    seen: Array
    correlation_time: float
    escapes: float  # the share of its sweeps that would have left its region

    def sweeper(self, model: Multilevel, stop: Array) -> Sweeper:
        return self.system.sweeper(model, stop)


@np.errstate(all="ignore")
def fit(
    model: Multilevel, guess: tuple[Array, float] | None = None, region: Region | None = None
) -> Fit:
    """`guess` has a linear predictor for each row, and the log of any scale. Once the chain is in
    any `region`, it is kept there."""
    if model.fixed.may_be_improper:
        model.fixed.laplace(map)  # which raises if the data do not pin the coefficients down
    phase("summing the rows")
    return _Pilot(model, *guess or _first_guess(model), region).run()


class _Pilot:
    def __init__(
        self, model: Multilevel, guess: Array, log_scale: float, region: Region | None
    ) -> None:
        self.model, self.family, self.region = model, model.family, region
        self.position, self.iteration, self.escapes = model.start(), 0, 0
        self.rows = WhitenedRows(model, guess)
        self.position[model.coefficients] = self.rows.basis.origin
        self.position[model.log_scale] = log_scale
        self.system: System | None = None
        self.followed = model.followed

    def run(self) -> Fit:
        model, rows = self.model, self.rows
        if self.family.is_quadratic:
            weights = rows.weighted(np.ones(len(rows.y)))
            quadratic = Quadratic(rows, weights, weights * (rows.y - rows.base))
        else:
            quadratic = self._approach()
        self._retune(quadratic, self.position[None, : model.head])
        # A scale has no place in the quadratic, and the Gaussian's sweeps read no rows anyway.
        may_be_quick = not self.family.scale_name and model.work(None) > COSTLY_SWEEP
        length, is_quick = FIRST_ROUND, False
        while True:
            phase("tuning")
            sweeper = self._sweeper(CYCLE if is_quick else 1)
            draws, points = self._round(sweeper, length)
            if is_quick and sweeper.joint_acceptance < LEAST_JOINT_ACCEPTANCE:
                may_be_quick = is_quick = False
                continue
            # The first rounds may still be on their way in.
            draws = draws if length >= SHORTEST_LAST_ROUND else draws[length // 3 :]
            seen, time = draws[:, : model.head], self._autocorrelation_time(draws)
            self._check_sigma(quadratic.least_log_scale + 1.5)
            system = self._retune(self._expanded_about(points) if points else quadratic, seen)
            is_enough = length >= max(SHORTEST_LAST_ROUND, np.interp(time, TIMES, ENOUGH) * time)
            if length >= LONGEST_ROUND or (is_enough and length * model.work(None) > CHEAP_WORK):
                return Fit(system, self.position[None], seen, time, self.escapes / self.iteration)
            if may_be_quick and not is_quick and length > FIRST_ROUND:
                # A quick sweep cannot leave a tail that the quadratic lacks, as where a level of a
                # factor has no events. The coefficients' own moves show such a tail sooner.
                is_quick = sweeper.coefficient_acceptance > LEAST_COEFFICIENT_ACCEPTANCE
            length *= 2

    def _sweeper(self, cycle: int = 1) -> Sweeper:
        assert self.system
        self.system.cycle = cycle
        sweeper = self.system.sweeper(self.model, np.zeros(1, np.int32))
        sweeper.adapting = True
        return sweeper

    def _sweep(self, sweeper: Sweeper, *, warming_up: bool = False) -> None:
        chunk = Chunk(self.iteration, self.iteration + 1, -1, 1, warming_up)
        unused = np.zeros((1, 1))
        inside = self.position.copy() if self.region and self.region(self.position) else None
        self.iteration, status = sweeper.advance(self.position, unused[0], unused, KEY, 0, chunk)
        if status != Status.FINISHED:
            # While sigma falls towards its floor, an sd may pass its own limit first.
            self._check_sigma(self.model.floor + FALLING_SIGMA)
            raise self._unbounded()
        if self.region and inside is not None and not self.region(self.position):
            self.position[:] = inside
            self.escapes += 1

    def _retune(self, quadratic: Quadratic, seen: Array, *, exact: bool = True) -> System:
        rows = self.rows if exact and not self.family.is_quadratic else None
        self.system = System(self.model, self.rows.basis, quadratic, rows, seen, self.system)
        return self.system

    def _approach(self) -> Quadratic:
        """Iteratively reweighted least squares, with a few sweeps for each solve."""
        phase("approaching the posterior")
        eta, before = self.rows.guess, None
        for _ in range(MOST_ROUGH_ROUNDS):
            quadratic = fitted_quadratic(self.rows, [(eta, self.position)])
            self._retune(quadratic, self.position[None, : self.model.head], exact=False)
            sweeper, total = self._sweeper(), np.zeros(self.model.dim)
            for k in range(2 * ROUGH_SWEEPS):
                self._sweep(sweeper, warming_up=True)
                total += self.position * (k >= ROUGH_SWEEPS)
            move = self.rows.predictor(total / ROUGH_SWEEPS) - eta
            if not self.family.is_continuous:
                move = move.clip(-LARGEST_MOVE, LARGEST_MOVE)
            eta = eta + move
            # Once only the sweeps' noise is left, each move undoes part of the last.
            if before is not None and move @ before < -0.25 * max(move @ move, before @ before):
                break
            before = move
        return fitted_quadratic(self.rows, [(eta, self.position)])

    def _round(self, sweeper: Sweeper, length: int) -> tuple[Array, list[Array]]:
        """The followed parameters after each sweep, and for a family that needs them some whole
        points from the later ones."""
        draws, points = np.empty((length, len(self.followed))), []
        wanted = range(length - 1, length // 3, -max(3, length // MOST_EXPANSIONS))
        for k in range(length):
            self._sweep(sweeper, warming_up=length == FIRST_ROUND)
            draws[k] = self.position[self.followed]
            if k in wanted and not self.family.is_quadratic:
                points.append(self.position.copy())
        return draws, points

    def _expanded_about(self, points: list[Array]) -> Quadratic:
        return fitted_quadratic(self.rows, ((self.rows.predictor(x), x) for x in points))

    def _autocorrelation_time(self, draws: Array) -> float:
        """The longest of any parameter but the effects, whose many estimates are too noisy for
        their worst to count."""
        times = np.nan_to_num(len(draws) / effective_size(draws[None], "bulk"), nan=len(draws))
        starts = [term.effects.start for term in self.model.terms]
        head, *terms = np.split(times, np.searchsorted(self.followed, starts))
        return max(head.max(), *(np.quantile(term, 0.8) for term in terms))

    def _check_sigma(self, least_log_scale: float | Array) -> None:
        if self.family.is_continuous and self.position[self.model.log_scale] < least_log_scale:
            raise ValueError(
                "The model fits the response exactly, or so closely that sigma is lost in rounding "
                "errors. If the response is the same in all the rows of a group, keep one row for "
                "each group, and drop that group term."
            )

    def _unbounded(self) -> ValueError:
        beyond = ~(np.abs(self.position[: self.model.head]) <= self.model.limit())
        names = [self.model.names[j] for j in np.flatnonzero(beyond)]
        return ValueError(
            f"There is no proper posterior: nothing bounds {listing(names)}. Use a proper prior, "
            "or leave the prior as None for the default."
        )


def _first_guess(model: Multilevel) -> tuple[Array, float]:
    fixed, family, y = model.fixed, model.family, model.fixed.rows.y
    if family.has_heavy_tails and (mode := fixed.laplace(map)):
        # Least squares would let outliers start the chain in a minor mode.
        centre = mode.metric.centre
        return fixed.eta(fixed.rows, centre[None])[0, 0], centre[fixed.log_scale][0]
    if family.is_continuous:
        return y, np.log(fixed.unit)
    return (np.log(y + 0.5) if family.is_count else 2 * y - 1), -1.0
