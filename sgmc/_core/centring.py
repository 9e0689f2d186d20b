"""A change of coordinates that straightens funnels and bananas."""

from dataclasses import dataclass

import numpy as np

from .validation import Array

# The compiled loops have room for this many.
MOST_HUBS = 8
# The last axis of a centring's terms.
LINEAR, SQUARE, LOG_SCALE = range(3)


@dataclass(frozen=True, eq=False)
class Centring:
    """The centre and the scale of each of the `members` follow a few other coordinates, the `hubs`.

    With t the hubs' departures from the `anchor`, a member goes from y to

        x = anchor + t . linear + t^2 . square + exp(t . log_scale) (y - anchor)

    and every other coordinate stays as it is. `terms` is shaped (members, hubs, 3). A log scale of
    1 on a group's log sd makes a centred effect non-centred, -1 does the reverse, and those in
    between are the partial centrings of Papaspiliopoulos, Roberts and Sköld (2007).
    """

    hubs: Array
    members: Array
    anchor: Array
    terms: Array

    def to_target(self, y: Array) -> Array:
        centre, log_scale = self._frame(y)
        x = y.astype(float)
        x[..., self.members] = centre + np.exp(log_scale) * (y - self.anchor)[..., self.members]
        return x

    def from_target(self, x: Array) -> Array:
        centre, log_scale = self._frame(x)
        y = x.astype(float)
        departure = x[..., self.members] - centre
        y[..., self.members] = self.anchor[self.members] + np.exp(-log_scale) * departure
        return y

    def log_jacobian(self, x: Array) -> Array:
        """What the log density of y has over that of x."""
        return self._frame(x)[1].sum(axis=-1)

    def pull(self, x: Array, gradient: Array) -> Array:
        """The gradient of the log density of y, from that of x."""
        (centre, log_scale), terms = self._frame(x), self.terms
        own, pulled = gradient[..., self.members], gradient.astype(float)
        pulled[..., self.members] = own * np.exp(log_scale)
        pulled[..., self.hubs] += (
            own @ terms[..., LINEAR]
            + 2 * self._departures(x) * (own @ terms[..., SQUARE])
            + (own * (x[..., self.members] - centre) + 1) @ terms[..., LOG_SCALE]
        )
        return pulled

    def _departures(self, point: Array) -> Array:
        return point[..., self.hubs] - self.anchor[self.hubs]

    def _frame(self, point: Array) -> tuple[Array, Array]:
        """Each member's centre and log scale, at a point of either coordinates."""
        t, (linear, square, log_scale) = self._departures(point), self.terms.T
        return self.anchor[self.members] + t @ linear + (t * t) @ square, t @ log_scale
