"""Learning a centring from draws and their gradients, which are rows.

If a coordinate is normal given the hubs, with centre m and scale s, then s g + (x - m) / s is zero
at every draw. So m and log s are regressed on the hubs, to make that small. Like the fit of the
linear metric, this needs no mixing: a few draws from one stretch of a funnel give all of it.
"""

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
        weights, residuals = _weights(a, b), a + b
        squares = t * t - 1
        squares -= t * (t * squares).mean(axis=0)
        significant, shares = np.empty((2, len(candidates), len(self.used), 3))
        for term, feature, rate in (
            (LINEAR, t, 1 / s),
            (SQUARE, squares, 1 / s),
            (LOG_SCALE, t, a - b),
        ):
            pulls = weights * rate * residuals
            total, size = (feature.T @ pulls) ** 2, (feature * feature).T
            significant[..., term] = total > SIGNIFICANT * (size @ pulls**2)
            shares[..., term] = total / (size @ (weights * rate**2))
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
        u, g, (linear, square, log_scale) = (
            self.u[:, members],
            self.g[:, members],
            self.terms[members].T,
        )
        ones, used = np.ones((1, len(members))), self.used[members].T
        for_scale = np.column_stack([np.ones(len(u)), self.t])
        for_centre = np.column_stack([for_scale, self.t**2])
        of_scale = np.vstack([self.log_scale[members], log_scale])
        of_centre = np.vstack([self.centre[members], linear, square])
        for _ in range(rounds):
            s = np.exp(for_scale @ of_scale)
            a, b = s * g, (u - for_centre @ of_centre) / s
            weights = _weights(a, b)
            free = np.vstack([ones, used[LINEAR], used[SQUARE]])
            of_centre += _newton_step(for_centre, weights * (a + b) / s, weights / s**2, free)
            b = (u - for_centre @ of_centre) / s
            weights, free = _weights(a, b), np.vstack([ones, used[LOG_SCALE]])
            step = _newton_step(
                for_scale, weights * (b * b - a * a), 2 * weights * (a * a + b * b), free
            )
            of_scale += step
            if np.abs(step).max() < 0.003:
                break
        terms, centre, constant = self.terms.copy(), self.centre.copy(), self.log_scale.copy()
        terms[members] = np.stack([of_centre[1 : 1 + hubs], of_centre[1 + hubs :], of_scale[1:]]).T
        centre[members], constant[members] = of_centre[0], of_scale[0]
        return replace(self, terms=terms, centre=centre, log_scale=constant)


def _weights(a: Array, b: Array) -> Array:
    """So that no one draw from a neck or a tail decides a fit."""
    return 1 / (1 + (a * a + b * b) / OUTLYING)


def _newton_step(features: Array, pulls: Array, curvatures: Array, free: Array) -> Array:
    """For the coefficients of many regressions on the same features, of which some are `free`."""
    size = features.shape[1]
    products = (features[:, :, None] * features[:, None]).reshape(len(features), -1)
    hessians = (curvatures.T @ products).reshape(-1, size, size)
    hessians *= np.maximum(free.T[:, :, None] * free.T[:, None], np.eye(size)) + 1e-9 * np.eye(size)
    return np.linalg.solve(hessians, (free * (features.T @ pulls)).T[..., None])[..., 0].T
