"""Learning a centring from draws and their gradients, which are rows.

If a coordinate is normal given the hubs, with centre m and scale s, then s g + (x - m) / s is zero
at every draw. So m and log s are regressed on the hubs, to make that small. Like the fit of the
linear metric, this needs no mixing: a few draws from one stretch of a funnel give all of it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sgmc._core import Array, Centring
from sgmc._core.centring import LINEAR, LOG_SCALE, MOST_HUBS, SQUARE

from .pooling_fit import Regressions, with_pooling

MOST_CANDIDATES = 64
# Of the candidates that promise most, this many are fitted before one becomes a hub.
TRIED = 2
# The squared t statistic at which a term counts.
SIGNIFICANT = 12.0
# A hub must lower the sum of the coordinates' misfits by this much, times their number so far.
LEAST_GAIN = 0.1
ROUNDS = 8
# A draw's weight is halved where its two parts have this sum of squares, which is 2 on average.
OUTLYING = 8.0


def fit_centring(x: Array, gradients: Array) -> Centring | None:
    """Hubs are added one at a time, for as long as they help. None if the first does not."""
    anchor, width, spread = x.mean(axis=0), x.std(axis=0), gradients.std(axis=0)
    if not ((width * spread > 0) & np.isfinite(width * spread)).all():
        return None
    scale = np.sqrt(width / spread)
    # A hub is much wider than its gradient would suggest.
    candidates = np.argsort(-width * spread)[:MOST_CANDIDATES]
    t = (x - anchor) / width
    fit = Fit.without_hubs((x - anchor) / scale, gradients * scale)
    while len(fit.hubs) < MOST_HUBS and len(candidates):
        significant, promise = fit.scores(t[:, candidates], candidates)
        best = [k for k in np.argsort(-promise)[:TRIED] if promise[k] > 0]
        fits = [fit.with_hub(candidates[k], t[:, candidates[k]], significant[k]) for k in best]
        better = max(fits, key=fit.gain, default=None)
        if not (better and fit.gain(better) > LEAST_GAIN * len(better.hubs)):
            break
        fit, candidates = better.reconsidered(), candidates[candidates != better.hubs[-1]]
    members, order = np.flatnonzero(fit.used.any(axis=(1, 2))), np.argsort(fit.hubs)
    if not len(members):
        return None
    hubs, used = np.array(fit.hubs)[order], fit.used[members][:, order]
    unpooled = Regressions.unpooled(fit.centre, fit.log_scale, fit.terms[:, order]).of(members)
    found = with_pooling(unpooled, used, t[:, hubs], fit.u[:, members], fit.g[:, members])
    terms = found.terms / width[hubs, None] ** np.array([1, 2, 1])
    terms[..., [LINEAR, SQUARE]] *= scale[members, None, None]
    anchor[members] += scale[members] * found.centre
    pooling = np.column_stack([np.exp(found.log_odds), scale[members] * found.gap])
    return Centring(hubs, members, anchor, terms, pooling)


@dataclass(frozen=True, eq=False)
class Fit:
    """Of draws `u` and gradients `g`, in which each coordinate has the same spread of both.

    `t` holds the hubs' draws, standardised. `terms` is as in a Centring, for every coordinate, and
    is zero where it is not `used`. `centre` and `log_scale` are the regressions' constants.
    """

    u: Array
    g: Array
    hubs: tuple[int, ...]
    t: Array
    used: Array
    terms: Array
    centre: Array
    log_scale: Array

    @classmethod
    def without_hubs(cls, u: Array, g: Array) -> "Fit":
        none, zeros = np.zeros((u.shape[1], 0, 3)), np.zeros(u.shape[1])
        return cls(u, g, (), u[:, :0], none > 0, none, zeros, zeros)

    @cached_property
    def parts(self) -> tuple[Array, Array, Array]:
        """s g, (u - m) / s, and s."""
        linear, square, log_scale = self.terms.T
        s = np.exp(self.log_scale + self.t @ log_scale)
        return s * self.g, (self.u - self.centre - self.t @ linear - self.t**2 @ square) / s, s

    @cached_property
    def misfits(self) -> Array:
        """For each coordinate, the log of the product of the two parts' sds."""
        a, b, _ = self.parts
        return np.log1p(((a + b) ** 2).mean(axis=0) / 2)

    def gain(self, other: "Fit") -> float:
        """Of one with a further hub. That hub's own gradient changes with its members' places, so
        its misfit here says nothing."""
        return float(np.nan_to_num(np.delete(self.misfits - other.misfits, other.hubs).sum()))

    def scores(self, t: Array, candidates: Array) -> tuple[Array, Array]:
        """Which terms on each candidate would count, shaped (candidates, dim, 3), and the share of
        the coordinates' residuals that those promise to explain."""
        a, b, s = self.parts
        weights, residuals = _weights(a * a + b * b), a + b
        squares = t * t - 1
        squares -= t * (t * squares).mean(axis=0)
        significant, shares = np.empty((2, len(candidates), len(self.used), 3))
        for rate, features in (1 / s, {LINEAR: t, SQUARE: squares}), (a - b, {LOG_SCALE: t}):
            pulls, curvatures = weights * rate * residuals, weights * rate**2
            for term, feature in features.items():
                total, size = (feature.T @ pulls) ** 2, (feature * feature).T
                significant[..., term] = total > SIGNIFICANT * (size @ pulls**2)
                shares[..., term] = total / (size @ curvatures)
        # The linear metric takes care of a shift, unless the coordinate also has another term.
        is_member = self.used.any(axis=(1, 2)) | significant[..., [SQUARE, LOG_SCALE]].any(axis=2)
        significant[..., LINEAR] *= is_member
        significant[:, list(self.hubs)] = significant[np.arange(len(candidates)), candidates] = 0
        explained = (significant * shares).sum(axis=2) / (weights * (residuals**2 + 0.1)).sum(
            axis=0
        )
        return significant > 0, explained.sum(axis=1)

    def with_hub(self, hub: int, t: Array, used: Array) -> "Fit":
        used = np.hstack([self.used, used[:, None]])
        used[:, -1, LINEAR] |= used[:, -1, SQUARE]
        used[hub], stays = False, np.arange(len(used)) != hub
        return replace(
            self,
            hubs=(*self.hubs, hub),
            t=np.column_stack([self.t, t]),
            used=used,
            terms=np.pad(self.terms, ((0, 0), (0, 1), (0, 0))) * used,
            centre=self.centre * stays,
            log_scale=self.log_scale * stays,
        ).improved()

    def reconsidered(self) -> "Fit":
        """With the terms that show only now that larger ones have been fitted. A shift can hide
        the others, so every coordinate has its shifts fitted before it is judged."""
        shifted = replace(self, used=self.used | (np.arange(3) == LINEAR))
        shifted.used[list(self.hubs)] = False
        shifted = shifted.improved(rounds=1)
        used = self.used | shifted.scores(self.t, np.array(self.hubs))[0].swapaxes(0, 1)
        joins = used.any(axis=(1, 2)) > self.used.any(axis=(1, 2))
        used[joins, :, LINEAR] = True
        used |= self.scores(self.t, np.array(self.hubs))[0].swapaxes(0, 1)
        return replace(self, used=used).improved() if (used > self.used).any() else self

    def improved(self, rounds: int = ROUNDS) -> "Fit":
        """By turns, least squares for the centres and a Newton step for the log scales."""
        members, hubs = np.flatnonzero(self.used.any(axis=(1, 2))), len(self.hubs)
        # Indexing would give these the other memory order, which slows every product below.
        u, g = self.u.take(members, axis=1), self.g.take(members, axis=1)
        linear, square, log_scale = self.terms[members].T
        ones, used = np.ones((1, len(members))), self.used[members].T
        for_scale = np.column_stack([np.ones(len(u)), self.t])
        for_centre = np.column_stack([for_scale, self.t**2])
        of_scale = np.vstack([self.log_scale[members], log_scale])
        of_centre = np.vstack([self.centre[members], linear, square])
        centre_step = _newton_step(for_centre, np.vstack([ones, used[LINEAR], used[SQUARE]]))
        scale_step = _newton_step(for_scale, np.vstack([ones, used[LOG_SCALE]]))
        offsets = u - for_centre @ of_centre
        for _ in range(rounds):
            s = np.exp(for_scale @ of_scale)
            a, b = s * g, offsets / s
            aa = a * a
            weights = _weights(aa + b * b) / s
            of_centre += centre_step(weights * (a + b), weights / s)
            offsets = u - for_centre @ of_centre
            bb = (offsets / s) ** 2
            weights = _weights(both := aa + bb)
            step = scale_step(weights * (bb - aa), weights * both) / 2
            of_scale += step
            if np.abs(step).max() < 0.003:
                break
        terms, centre, constant = self.terms.copy(), self.centre.copy(), self.log_scale.copy()
        terms[members] = np.stack([of_centre[1 : 1 + hubs], of_centre[1 + hubs :], of_scale[1:]]).T
        centre[members], constant[members] = of_centre[0], of_scale[0]
        return replace(self, terms=terms, centre=centre, log_scale=constant)


def _weights(sum_of_squares: Array) -> Array:
    """So that no one draw from a neck or a tail decides a fit."""
    return OUTLYING / (OUTLYING + sum_of_squares)


def _newton_step(features: Array, free: Array) -> Callable[[Array, Array], Array]:
    """For the coefficients of many regressions on the same features, of which some are `free`."""
    size = features.shape[1]
    # The Hessians are symmetric, so only one triangle is summed.
    rows, columns = np.nonzero(np.tri(size))
    products, entries = features[:, rows] * features[:, columns], np.empty((size, size), int)
    entries[rows, columns] = entries[columns, rows] = np.arange(len(rows))
    kept = np.where(rows == columns, 1 + 1e-9, free.T[:, rows] * free.T[:, columns])

    def step(pulls: Array, curvatures: Array) -> Array:
        hessians = (curvatures.T @ products * kept).take(entries, axis=1)
        return np.linalg.solve(hessians, (free * (features.T @ pulls)).T[..., None])[..., 0].T

    return step
