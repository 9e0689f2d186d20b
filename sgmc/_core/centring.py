"""A change of coordinates that straightens funnels and bananas."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .validation import Array

# The compiled loops have room for this many.
MOST_HUBS = 8
# The last axis of a centring's terms.
LINEAR, SQUARE, LOG_SCALE = range(3)


class Frame(NamedTuple):
    """Each member's `centre` and `scale` at some points. `share` is w below, and `drift` is the
    rate at which the centre changes with l, over w."""

    centre: Array
    scale: Array
    share: Array
    drift: Array


@dataclass(frozen=True, eq=False)
class Centring:
    """The centre and the scale of each of the `members` follow a few other coordinates, the `hubs`.

    Every other coordinate stays as it is. With t the hubs' departures from the `anchor`, let

        c = t . linear + t^2 . square;   l = t . log_scale;   w = 1 / (1 + odds exp(2 l))

    and let w0 be w at the anchor. A member goes from y to

        x = anchor + w c + (w - w0) gap + exp(l) sqrt(w / w0) (y - anchor)

    These are the mean and the sd of a product of two normals, of which one follows the hubs and has
    a share w of the precision. The other is fixed, as a group's own data are. So an effect is
    non-centred where its group's sd is small, and centred where that is large (Papaspiliopoulos,
    Roberts and Sköld, 2007). `terms` is shaped (members, hubs, 3), and the columns of `pooling`
    are the odds and the gap.
    """

    hubs: Array
    members: Array
    anchor: Array
    terms: Array
    pooling: Array

    def to_target(self, y: Array) -> Array:
        frame, x = self._frame(y), y.astype(float)
        x[..., self.members] = frame.centre + frame.scale * (y - self.anchor)[..., self.members]
        return x

    def from_target(self, x: Array) -> Array:
        frame, y = self._frame(x), x.astype(float)
        departure = x[..., self.members] - frame.centre
        y[..., self.members] = self.anchor[self.members] + departure / frame.scale
        return y

    def log_jacobian(self, x: Array) -> Array:
        """What the log density of y has over that of x."""
        return np.log(self._frame(x).scale).sum(axis=-1)

    def pull(self, x: Array, gradient: Array) -> Array:
        """The gradient of the log density of y, from that of x."""
        (centre, scale, share, drift), terms = self._frame(x), self.terms
        own, pulled = gradient[..., self.members], gradient.astype(float)
        pulled[..., self.members] = own * scale
        pulled[..., self.hubs] += (
            (share * own) @ terms[..., LINEAR]
            + 2 * self._departures(x) * ((share * own) @ terms[..., SQUARE])
            + (share * (own * (x[..., self.members] - centre + drift) + 1)) @ terms[..., LOG_SCALE]
        )
        return pulled

    def _departures(self, point: Array) -> Array:
        return point[..., self.hubs] - self.anchor[self.hubs]

    def _frame(self, point: Array) -> Frame:
        """At a point of either coordinates."""
        frame = frame_at(self._departures(point), self.terms, *self.pooling.T)
        return frame._replace(centre=self.anchor[self.members] + frame.centre)


def frame_at(t: Array, terms: Array, odds: Array, gap: Array) -> Frame:
    """As a Centring states it, with an anchor of zero."""
    linear, square, log_scale = terms.T
    shift, scale = t @ linear + (t * t) @ square, np.exp(t @ log_scale)
    share = 1 / (1 + odds * scale * scale)
    centre = share * shift + (share - 1 / (1 + odds)) * gap
    return Frame(
        centre, scale * np.sqrt(share * (1 + odds)), share, 2 * (share - 1) * (shift + gap)
    )
