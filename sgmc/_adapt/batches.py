"""Making a Minibatch ready for a target: its control variate, and its rows' probabilities.

A table for all the rows takes 32 bytes a row, which may be more than the rows do. So on data too
large to load only the heaviest rows get probabilities of their own, and the rest share one. Those
that matter are few: the rows' leverages add up to the number of parameters.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array, Batches, Density, Mapper, Minibatch, Weighting
from sgmc._core.machine import one_blas_thread
from sgmc._core.minibatch import alias_table, needs_mode
from sgmc._data.chunked import any_chunked, fold
from sgmc._engine import Backend, Plan, Subsampled

from .abilities import HasControlVariate
from .bound_tables import with_bound_table
from .curvature import LaplaceFit
from .walls import Walls

# The share of draws that is uniform. A row that adds no noise near the mode may do so further out.
UNIFORM_SHARE = 0.1
MOST_HEAVY = 2**16
# No row gains from being drawn more than once a batch, so none may crowd out the rest.
LARGEST_SIZE = 1e3
# A row of the larger size would need to be drawn about once in every batch, so it is exact instead.
# So is one above the smaller size that would crowd others out of a batch.
NOTICEABLE, AWKWARD = 0.02, 0.3
FEWEST_ROWS, FEWEST_DRAWN = 32, 8
# The most that a drawn row's size may be, times its factor, if there are rare levels. Far from the
# mode, a second-order control variate's error grows with the distance. A level is visited again
# before it has come back, so rarer and larger kicks would feed on each other.
LARGEST_KICK = 1 / 3
# A random row with its control variate costs about this many rows that are read in order.
SCATTERED = 3
# The work, for each entry of a metric, of its two products and of that with a Hessian.
ENTRY_WORK = 0.4


def least_batch(model: Density, fit: LaplaceFit | None) -> int:
    """The model's own, or fewer rows if they already take as long as the rest of a step."""
    if not fit:
        return model.least_batch()
    rest = model.work(1) + ENTRY_WORK * fit.metric.forward.entries
    row = SCATTERED * (model.work(2) - model.work(1))
    return min(model.least_batch(), max(FEWEST_ROWS, 8 * int(rest / row / 8)))


def prepare_batches(
    model: Density,
    minibatch: Minibatch,
    fit: LaplaceFit | None,
    mapper: Mapper,
    walls: Walls | None = None,
) -> Batches:
    """`walls` are given if the size is ours to choose. Batches may then grow, by exact rows too."""
    assert model.n_rows
    batches = Batches(minibatch.size, minibatch.scheme, model.n_rows, recentre=minibatch.recentre)
    if not needs_mode(minibatch):
        return batches
    if fit is None or fit.expansion is None:
        raise ValueError(
            "Weighted rows and control variates need the posterior's mode, and none was found. "
            "Use a plain Minibatch, or all the data."
        )
    order = minibatch.control_variate
    if order > fit.expansion.order:
        raise ValueError(
            "control_variate=2 needs a reliable Hessian at the mode, and this model has none: it "
            f"has too many parameters ({model.dim:,}) for its data, has kinks, is far from "
            "quadratic, or is computed in float32. Use control_variate=1."
        )
    if order and not minibatch.recentre:
        expansion = fit.expansion if order == 2 else replace(fit.expansion, hessian=None)
        batches = replace(batches, expansion=expansion)
    if minibatch.scheme != "weighted":
        return batches
    assert isinstance(model, HasControlVariate)
    most = most_heavy(model.row_arrays())
    weighting = Weighting(fit.metric, order, most, walled=True)
    if walls:
        lines = walls.coefficients if walls.spoils_second_order and order == 2 else None
        weighting = replace(weighting, lines=lines, crowded=model.has_rare_levels)
    sizes, heavy = model.row_sizes(weighting, mapper)
    if walls:
        count, rest = _count_awkward(sizes, heavy, batches)
        drawn = int(rest / LARGEST_KICK) if weighting.crowded and order == 2 else 0
        weighting = replace(weighting, exact_rows=count)
        batches = replace(batches, size=max(batches.size, count + max(FEWEST_DRAWN, drawn)))
    return _with_sizes(replace(batches, weighting=weighting), sizes, heavy)


def _count_awkward(sizes: Array, heavy: Array | None, batches: Batches) -> tuple[int, float]:
    """How many rows should be exact, and the sum of the other rows' sizes."""
    own = sizes if heavy is None else sizes[:-1]
    largest = -np.sort(-own[own > NOTICEABLE])[: batches.n_rows // 3]
    rest = sizes.sum() - largest.cumsum()
    is_awkward = largest > np.minimum(AWKWARD, rest / batches.size)
    count = int(np.flatnonzero(is_awkward).max(initial=-1)) + 1
    return count, float(rest[count - 1] if count else sizes.sum())


def _with_sizes(batches: Batches, sizes: Array, heavy: Array | None) -> Batches:
    """Add the exact rows, and the table for the rest. It spoils the `sizes`."""
    assert batches.weighting
    own, count = sizes if heavy is None else sizes[:-1], batches.weighting.exact_rows
    slots = np.sort(np.argsort(-own, kind="stable")[:count]) if count else np.empty(0, int)
    sizes[slots], drawn = 0, batches.n_rows - len(slots)
    if heavy is None:
        sizes *= (1 - UNIFORM_SHARE) / sizes.sum()
        sizes += UNIFORM_SHARE / drawn
    else:
        counts = np.append(np.ones(len(heavy)), batches.n_rows - len(heavy))
        sizes = (1 - UNIFORM_SHARE) * sizes / sizes.sum() + UNIFORM_SHARE * counts / drawn
    sizes[slots] = 0
    exact = None if not len(slots) else slots if heavy is None else heavy[slots]
    return replace(batches, alias=alias_table(sizes), heavy=heavy, exact=exact)


@np.errstate(all="ignore")
def with_table(plan: Plan, backend: Backend) -> Plan:
    """Make the table of weighted rows again, for a run that was stored or pickled without it.

    On the same build and machine it has the bits that tuning gave it. Elsewhere it may round
    otherwise, which is as sound, since each row's factor comes from the table that drew the row.
    """
    batches = plan.batches
    if not (batches and batches.lacks_table):
        return plan
    if not batches.weighting:
        raise ValueError(
            "This run's weights for its rows are only in its folder. Give the folder's path in "
            "place of this trace."
        )
    with one_blas_thread():
        if isinstance(plan.dynamics, Subsampled):
            return with_bound_table(plan, backend)
        assert isinstance(backend.density, HasControlVariate)
        sizes, heavy = backend.density.row_sizes(batches.weighting, backend.map)
    return replace(plan, batches=_with_sizes(batches, sizes, heavy))


def without_table(plan: Plan) -> Plan:
    batches = plan.batches
    bare = batches and replace(batches, alias=None, heavy=None, exact=None, cumulative=None)
    return replace(plan, batches=bare)


class Heaviest(NamedTuple):
    """The rows whose sizes are above `floor`, and the sum of the other rows' squared sizes.

    `parts` are joined only now and then. Each holds row numbers over their sizes.
    """

    parts: list[Array]
    held: int
    floor: float = 0.0
    squares: float = 0.0

    def above(self, floor: float) -> "Heaviest":
        if floor <= self.floor:
            return self
        table = np.hstack(self.parts)
        kept = table[1] > floor
        squares = self.squares + float((table[1, ~kept] ** 2).sum())
        return Heaviest([table[:, kept]], int(kept.sum()), floor, squares)

    def trimmed(self, most: int) -> "Heaviest":
        cut = self.held - most - 1
        return self if cut < 0 else self.above(np.partition(np.hstack(self.parts)[1], cut)[cut])

    def merged(self, later: "Heaviest", most: int) -> "Heaviest":
        a, b = self.above(later.floor), later.above(self.floor)
        parts = a.parts + b.parts if b.held else a.parts
        both = Heaviest(parts, a.held + b.held, a.floor, a.squares + b.squares)
        return both.trimmed(most) if both.held > 1.25 * most else both


def most_heavy(arrays: Sequence[Any]) -> int:
    """How many rows of this data get probabilities of their own."""
    n_rows = arrays[0].shape[0]
    return min(n_rows, MOST_HEAVY) if any_chunked(arrays) else n_rows


def weigh_rows(
    size_block: Callable[[Any], Array],
    arrays: Sequence[Any],
    block_rows: int,
    mapper: Mapper = map,
    most: int | None = None,
) -> tuple[Array, Array | None]:
    """The sizes for an alias table's slots, and the `heavy` rows, as Batches has them.

    `most` rows get slots of their own, or by default as many as suits the data.
    """

    def sizes(block: list[Any]) -> Array:
        return np.minimum(np.nan_to_num(size_block(block), nan=LARGEST_SIZE), LARGEST_SIZE) + 1e-300

    n_rows, most = arrays[0].shape[0], most or most_heavy(arrays)
    if most >= n_rows:
        parts = fold(lambda block, _: [sizes(block)], arrays, block_rows, mapper)
        return np.concatenate(parts), None

    def of_block(block: list[Any], first: int) -> Heaviest:
        size = sizes(block)
        return Heaviest([np.stack([first + np.arange(len(size)), size], dtype=float)], len(size))

    found = fold(of_block, arrays, block_rows, mapper, partial(Heaviest.merged, most=most))
    found = found.trimmed(most)
    heavy, size = np.hstack(found.parts)
    # Rows that share a probability add least noise with that of their root mean square size.
    light = np.sqrt((n_rows - len(heavy)) * found.squares) + 1e-300
    return np.append(size, light), heavy.astype(np.int64)
