"""An exact Metropolis-Hastings test on a few rows, after Prado, Nemeth and Sherlock (2024).

The log density is the prior, the second-order expansion of the log likelihood,
and a remainder from each row. In whitened coordinates, a move changes row i's remainder by at most
c_i M, where c_i depends only on the row and M only on the move. The test draws Poisson(M sum(c))
rows in proportion to c_i. The compiled loop, in subsampled.pxi, draws the same ones.
"""

import math

import numpy as np

from sgmc._core import streams
from sgmc._core.density import Density
from sgmc._core.metric import Metric
from sgmc._core.minibatch import Batches, Expansion
from sgmc._core.streams import Stream
from sgmc._core.validation import Array, Mapper

from .plan import Plan

# Rows are drawn as weighted batches of this size, and each iteration owns a range of batch numbers.
BATCH = 32
BATCHES_EACH = 2**19


class HasRowBounds(Density):
    """A posterior that may be able to bound its rows' remainders."""

    n_rows: int

    @property
    def can_bound_rows(self) -> bool:
        raise NotImplementedError

    def log_prior(self, x: Array) -> Array:
        raise NotImplementedError

    def row_bounds(self, metric: Metric, mapper: Mapper, every: int = 1) -> Array:
        """c_i of every so many rows, for moves in a metric that is centred on the expansion."""
        raise NotImplementedError

    def remainder_changes(self, centre: Array, ends: Array, rows: Array) -> Array:
        """D_i: the rise in each row's negative log likelihood, less that in its expansion."""
        raise NotImplementedError


def move_bound(u: Array, proposal: Array) -> float:
    """M, which is the same for the move back."""
    move = proposal - u
    length, total = math.sqrt(move @ move), move @ move / 6
    for end in (u, proposal):
        cosine = min(1, abs(end @ move) / (math.sqrt(end @ end) * length + 1e-300))
        q = math.sqrt(2 + cosine**2 / 4) - cosine / 2
        total += end @ end * ((2 + cosine * q) / 3) ** 1.5 / q
    return length * total / 2


def surrogate(model: HasRowBounds, expansion: Expansion, x: Array) -> Array:
    """The log density without the rows' remainders."""
    assert expansion.hessian
    move = x - expansion.centre
    taylor = ((expansion.gradient + expansion.hessian(move) / 2) * move).sum(axis=1)
    return model.log_prior(x) + taylor


def draw_rows(
    batches: Batches, key: int, chain: int, iteration: int, expected: float
) -> tuple[Array, Array, Array]:
    """The points of a Poisson process: each one's row, its bound c_i M, and a uniform."""
    first = iteration * BATCHES_EACH
    count = int(expected + 10 * math.sqrt(expected)) // BATCH + 2
    words = streams.words(key, Stream.NOISE, chain, first * BATCH + np.arange(count * BATCH))
    gaps, uniforms = (words[:, :2].T + 0.5) / 2**32
    n = np.count_nonzero(np.cumsum(-np.log(gaps)) < expected)
    drawn = [batches.draw(key, 1, first + k, chain) for k in range(n // BATCH + 1)]
    rows, scale = (np.ravel(part)[:n] for part in zip(*drawn, strict=True))
    return rows, expected / (scale * BATCH), uniforms[:n]


def log_ratio(
    model: HasRowBounds,
    plan: Plan,
    total_bound: float,
    u: Array,
    moved: Array,
    chain: int,
    iteration: int,
) -> tuple[float, int]:
    """What stands for the rise in log density in the acceptance ratio, and the rows read."""
    assert plan.metric and plan.batches and plan.batches.expansion
    ends, expansion = plan.metric.to_target(np.stack([u, moved])), plan.batches.expansion
    expected = total_bound * move_bound(u, moved)
    # A row drawn at random costs about as much as three read in order.
    if not expected < min(model.n_rows / 3, BATCH * BATCHES_EACH / 2):
        return np.diff(model.log_density(ends))[0], model.n_rows
    total = np.diff(surrogate(model, expansion, ends))[0]
    rows, bounds, uniforms = draw_rows(plan.batches, plan.key, chain, iteration, expected)
    if len(rows):
        changes = np.clip(model.remainder_changes(expansion.centre, ends, rows), -bounds, bounds)
        rates = bounds + np.minimum(0, changes)
        kept = uniforms * bounds < rates
        total += np.log1p(-changes[kept] / rates[kept]).sum()
    return total, len(rows)
