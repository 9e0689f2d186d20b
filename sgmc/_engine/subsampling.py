"""An exact Metropolis-Hastings test on a few rows, after Prado, Nemeth and Sherlock (2024).

A binary regression's log density is its prior, the second-order expansion of its log likelihood,
and a remainder from each row. In whitened coordinates, a move changes row i's remainder by at most
c_i M, where c_i depends only on the row and M only on the move. The test draws Poisson(M sum(c))
rows in proportion to c_i. The compiled loop, in subsampled.pxi, draws the same ones.
"""

import math

import numpy as np

from sgmc._core import streams
from sgmc._core.minibatch import Batches, Expansion
from sgmc._core.streams import Stream
from sgmc._core.validation import Array
from sgmc._models.glm.density import GLMDensity
from sgmc._models.glm.regression import weighted

from .plan import Plan

# The largest third derivative of a row's log likelihood in its linear predictor.
THIRD_DERIVATIVE = {"logistic": math.sqrt(3) / 18, "probit": 0.3}
# Rows are drawn as weighted batches of this size, and each iteration owns a range of batch numbers.
BATCH = 32
BATCHES_EACH = 2**19


def move_bound(u: Array, proposal: Array) -> float:
    """M, which is the same for the move back."""
    move = proposal - u
    length, total = math.sqrt(move @ move), move @ move / 6
    for end in (u, proposal):
        cosine = min(1, abs(end @ move) / (math.sqrt(end @ end) * length + 1e-300))
        q = math.sqrt(2 + cosine**2 / 4) - cosine / 2
        total += end @ end * ((2 + cosine * q) / 3) ** 1.5 / q
    return length * total / 2


def surrogate(model: GLMDensity, expansion: Expansion, x: Array) -> Array:
    """The log density without the rows' remainders."""
    assert expansion.hessian
    move = x - expansion.centre
    taylor = ((expansion.gradient + expansion.hessian(move) / 2) * move).sum(axis=1)
    return model.expand_prior(x)[0] + taylor


def remainder_changes(model: GLMDensity, centre: Array, ends: Array, rows: Array) -> Array:
    """D_i: the rise in each row's negative log likelihood, less that in its expansion."""
    X, y, offset, weights = model.rows.take(rows)
    family, eta = model.family, model.predictors(X, offset, np.vstack([centre, ends]))
    anchor, move = eta[:, :1], eta[0, 1:] - eta[0, 0]
    slope, bend = family.scores(y, anchor)[0], family.curvature(y, anchor)[0, 0]
    before, after = family.log_likelihood(y, eta[:, 1:]) - (slope + bend * move / 2) * move
    return weighted(before - after, weights)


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
    model: GLMDensity,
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
        changes = np.clip(remainder_changes(model, expansion.centre, ends, rows), -bounds, bounds)
        rates = bounds + np.minimum(0, changes)
        kept = uniforms * bounds < rates
        total += np.log1p(-changes[kept] / rates[kept]).sum()
    return total, len(rows)
