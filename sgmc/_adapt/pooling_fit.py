"""Adding to a member's regressions on the hubs a normal factor that does not follow them.

A log scale that is linear in the hubs can only compromise between a funnel's neck, where the group
decides an effect, and its mouth, where the data do. The neck then stays narrow, and traps chains.
"""

import numpy as np

from sgmc._core import Array
from sgmc._core.centring import LINEAR, LOG_SCALE, SQUARE, Frame, frame_at

ROUNDS = 20
# The factor bounds a scale beyond the draws, so it is kept unless it adds this much to a misfit.
MOST_LOSS = 1.02
# A residual's weight is halved where its square is this.
OUTLYING = 4.0
# Members are fitted in blocks whose Jacobians hold about this many numbers.
BLOCK = 2**20


class Regressions:
    """A row of coefficients for each member: four constants, and then a Centring's terms."""

    def __init__(self, rows: Array) -> None:
        self.rows, self.terms = rows, rows[:, 4:].reshape(len(rows), -1, 3)
        self.centre, self.log_scale, self.log_odds, self.gap = rows.T[:4]

    @classmethod
    def unpooled(cls, centre: Array, log_scale: Array, terms: Array) -> "Regressions":
        log_odds, gap = np.full_like(centre, -np.inf), np.zeros_like(centre)
        return cls(np.column_stack([centre, log_scale, log_odds, gap, terms.reshape(len(gap), -1)]))

    def of(self, members: Array) -> "Regressions":
        return Regressions(self.rows[members])

    def parts(self, t: Array, u: Array, g: Array) -> tuple[Array, Array, Frame]:
        """s g and (u - m) / s, whose sum is the residual, and the frame that holds m and s."""
        frame = frame_at(t, self.terms, np.exp(self.log_odds), self.gap)
        frame = frame._replace(scale=frame.scale * np.exp(self.log_scale))
        return frame.scale * g, (u - self.centre - frame.centre) / frame.scale, frame

    def misfits(self, t: Array, u: Array, g: Array) -> Array:
        a, b, _ = self.parts(t, u, g)
        return np.log1p((a + b) ** 2 / OUTLYING).mean(axis=0)


def with_pooling(unpooled: Regressions, used: Array, t: Array, u: Array, g: Array) -> Regressions:
    """`used` marks the terms that count. The hubs' draws are `t`, and the members' are `u`."""
    rows, free = unpooled.rows.copy(), used.copy()
    # A shift that the compromise hid may show now, and any that is missed narrows the neck.
    free[..., LINEAR] = True
    free = np.column_stack([np.ones((len(rows), 4)), free.reshape(len(rows), -1)])
    scaled = np.flatnonzero(used[..., LOG_SCALE].any(axis=1))
    size = max(1, BLOCK // (len(t) * rows.shape[1]))
    for block in (scaled[at : at + size] for at in range(0, len(scaled), size)):
        data, before = (t, u.take(block, axis=1), g.take(block, axis=1)), unpooled.of(block)
        after = _fit(before, free[block], *data)
        gains = after.misfits(*data) < MOST_LOSS * before.misfits(*data) - 1e-6
        rows[block[gains]] = after.rows[gains]
    return Regressions(rows)


def _fit(unpooled: Regressions, free: Array, t: Array, u: Array, g: Array) -> Regressions:
    """By Levenberg and Marquardt's steps, from a fixed factor with a third of the precision."""
    fit = Regressions(unpooled.rows.copy())
    fit.log_odds[:], fit.rows[:, 4:] = np.log(1 / 2), 1.5 * fit.rows[:, 4:]
    misfits, damping = fit.misfits(t, u, g), np.full(len(free), 1e-3)
    for _ in range(ROUNDS):
        a, b, frame = fit.parts(t, u, g)
        root = (1 + (a + b) ** 2 / OUTLYING) ** -0.5
        jacobian = _jacobian(fit, t, frame, -root / frame.scale, root * (a - b))
        normal = jacobian @ jacobian.swapaxes(1, 2) * (free[..., None] * free[:, None] / len(t))
        normal += (damping[:, None, None] + 1e-12 * normal) * np.eye(free.shape[1])
        pull = jacobian @ (root * (a + b)).T[..., None] * free[..., None] / len(t)
        tried = Regressions(fit.rows - np.linalg.solve(normal, pull)[..., 0])
        reached = tried.misfits(t, u, g)
        if np.all(np.abs(reached - misfits) < 0.003 * misfits + 1e-7):
            break
        better = reached < misfits
        fit.rows[better], misfits[better] = tried.rows[better], reached[better]
        damping = np.maximum(damping * np.where(better, 0.2, 10), 1e-8)
    return fit


def _jacobian(fit: Regressions, t: Array, frame: Frame, by_centre: Array, by_scale: Array) -> Array:
    """Shaped (members, coefficients, draws), from the residuals' derivatives by m and log s."""
    w, w0 = frame.share, 1 / (1 + np.exp(fit.log_odds))
    by_odds = by_centre * (w * frame.drift / 2 + w0 * (1 - w0) * fit.gap) + by_scale * (w - w0) / 2
    jacobian = np.empty((*fit.rows.shape, len(t)))
    for k, column in enumerate([by_centre, by_scale, by_odds, by_centre * (w - w0)]):
        jacobian[:, k] = column.T
    by_shift, by_log_scale = w * by_centre, w * (by_scale + by_centre * frame.drift)
    for term, rate, power in (
        (LINEAR, by_shift, 1),
        (SQUARE, by_shift, 2),
        (LOG_SCALE, by_log_scale, 1),
    ):
        np.multiply(rate.T.copy()[:, None], t.T.copy() ** power, out=jacobian[:, 4 + term :: 3])
    return jacobian
