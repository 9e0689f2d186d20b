"""A regression's density and gradients in NumPy, once its data and priors have been read."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from sgmc._core import Array, Density, Expansion, KernelFactory
from sgmc._core.device import to_host
from sgmc._core.priors import PriorDensity
from sgmc._data.design import Design, Matrix, Rows, design_of, is_sparse
from sgmc._data.families import LOG_SCALE, Family
from sgmc._data.response import LongColumn
from sgmc._data.summaries import Columns
from sgmc._data.tables import Column
from sgmc._results.prediction import TableReader

# The sd of a dummy for one row in twenty.
RARE = 0.23


class TermColumns(NamedTuple):
    """A formula's term. `cells` numbers, in each row, the combinations of its factors that occur.

    It is None unless each factor is categorical, or is one column with at most two values. The
    term is `discrete` if any of its factors is such.
    """

    columns: slice
    cells: Array | None
    discrete: bool


class Grouping(NamedTuple):
    """All of a formula's group terms on one factor: (1 | g) + (0 + x | g) is one, of two blocks.

    `levels` label those that occur in the fitted rows, and `codes`, in int32, give each row's.
    `Z` is dense and in float64, with the `columns`. It may be shared, so it must not be written to.
    `blocks` are the widths of the consecutive runs of columns whose effects are correlated.
    """

    name: str
    levels: list[str]
    columns: list[str]
    blocks: tuple[int, ...]
    codes: Array
    Z: Array


class GroupRows(NamedTuple):
    """A grouping's `codes` and `Z` for new rows. The levels that the fit never saw are numbered
    after its own, in the order of their labels in `unseen`."""

    codes: Array
    Z: Array
    unseen: list[str]


class Inputs(NamedTuple):
    """What a regression is made from. The fields with defaults come only from a formula."""

    X: Matrix
    names: list[str] | None
    y: Column | LongColumn
    offset: object
    weights: object
    terms: list[TermColumns] | None = None
    encoding: TableReader | None = None
    source: str = ""  # which rows of a table, and which formula
    warnings: tuple[str, ...] = ()
    groupings: tuple[Grouping, ...] = ()


class Regression(Density):
    """Its parameters are the block "coefficients", with a row for each linear predictor, and the
    block "scale" if the family has one."""

    n_rows: int
    rows: Rows
    columns: Columns
    family: Family
    # A typical value of the linear predictor, less any offset, and its unit.
    level: float
    unit: float

    @property
    def coefficients(self) -> slice:
        return self.parameters.span("coefficients")

    @property
    def log_scale(self) -> slice:
        """Empty if the family has no scale."""
        return self.parameters.span("scale")

    @property
    def prior(self) -> PriorDensity:
        prior = self.parameters.blocks["coefficients"].prior
        assert prior
        return prior

    @property
    def scale_prior(self) -> PriorDensity | None:
        return self.parameters.blocks["scale"].prior if self.family.scale_name else None

    def sigma(self, x: Array) -> float:
        """The change in a linear predictor over which a row's log likelihood changes its shape."""
        return np.exp(x[self.log_scale][0]) if self.family.is_continuous else 1.0

    @property
    def rare_columns(self) -> Array:
        """Whether each is a dummy, or mostly zero, that few of the rows have."""
        columns = self.columns
        mostly_zero = np.abs(columns.mean) < columns.sd if is_sparse(self.rows.X) else False
        return (columns.two_valued | mostly_zero) & (columns.sd < RARE * columns.reach)

    @property
    def has_rare_levels(self) -> bool:
        return bool(self.rare_columns.any())

    def row_arrays(self) -> Rows:
        return self.rows

    def with_rows(self, arrays: Sequence[Matrix]) -> Self:
        twin = copy(self)
        twin.rows, twin.n_rows = Rows(*arrays), arrays[0].shape[0]
        return twin

    def predictors(self, X: Matrix, offset: Array | None, x: Array) -> Array:
        """A family's eta, shaped (predictors, points, rows)."""
        design = design_of(X)
        x = design.beside(x)
        beta = x[:, self.coefficients].reshape(-1, design.n_columns).astype(float)
        linear = design.matvec(beta).reshape(len(x), -1, design.n_rows).swapaxes(0, 1)
        return self.with_offset_and_scale(linear, offset, x)

    def with_offset_and_scale(self, eta: Array, offset: Array | None, x: Array) -> Array:
        """The same, from the products with X, which it changes."""
        if offset is not None:
            eta += offset
        if self.family.scale_name:
            eta = np.stack([eta[0], np.broadcast_to(x[:, self.log_scale], eta[0].shape)])
        return eta

    def eta(self, rows: Rows, x: Array) -> Array:
        return self.predictors(rows.X, rows.offset, x)

    def sum_scores(self, design: Design, scores: Array) -> Array:
        """The gradient at each point, from scores shaped as eta."""
        linear = scores[: self.family.predictors].swapaxes(0, 1)
        gradient = design.rmatvec(linear.reshape(-1, design.n_rows)).reshape(len(linear), -1)
        if not self.family.scale_name:
            return gradient
        by_scale = to_host(scores[LOG_SCALE].sum(axis=2)).T
        return self.parameters.pack(coefficients=gradient, scale=by_scale)

    def log_density(self, x: Array, *, rounded: bool = False) -> Array:
        def of_block(block: Rows, _: int) -> Array:
            terms = self.family.log_likelihood(block.y, self.eta(block, x))
            return to_host(block.weighted(terms).sum(axis=1))

        total = self.rows.fold(of_block, len(x) * self.family.predictors)
        return total + self.parameters.expand_prior(x, rounded=rounded)[0]

    def gradient(self, x: Array, *, rounded: bool = False) -> Array:
        def of_block(block: Rows, _: int) -> Array:
            scores = self.family.scores(block.y, self.eta(block, x))
            return self.sum_scores(block.design, block.weighted(scores))

        total = self.rows.fold(of_block, len(x) * self.family.predictors)
        return total + self.parameters.expand_prior(x, rounded=rounded)[1]

    def control_variate(self, centre: Array) -> Expansion:
        x = centre[None]
        return Expansion(centre, (self.gradient(x) - self.parameters.expand_prior(x)[1])[0])

    def batch_gradient(
        self, x: Array, rows: Array, scale: Array, expansion: Expansion | None
    ) -> Array:
        total, family = self.parameters.expand_prior(x)[1], self.family
        for chain, point in enumerate(x):
            batch = self.rows.take(rows[chain])
            eta = self.eta(batch, point[None])
            scores = family.scores(batch.y, eta)
            if expansion:
                anchor = self.eta(batch, expansion.centre[None])
                expanded, whole = family.scores(batch.y, anchor), expansion.gradient
                if expansion.hessian:
                    curvature = family.curvature(batch.y, anchor)
                    hessian = partial(np.einsum, "ij...,j...->i...", curvature)
                    expanded = family.taylor(expanded, hessian, eta - anchor, LOG_SCALE)
                    move = point - expansion.centre
                    whole = family.taylor(whole, expansion.hessian, move, self.log_scale)
                scores = scores - expanded
                total[chain] += whole
            total[chain] += self.sum_scores(batch.design, batch.weighted(scores * scale[chain]))[0]
        return total

    def kernel(self, kernels: ModuleType, dtype: type) -> KernelFactory:
        data: list[Matrix] = [a if a is None else a.astype(dtype, copy=False) for a in self.rows]
        data[0] = kernels.Design(data[0])
        return partial(kernels.GLM, *data, self.family, self.prior, self.scale_prior)

    def start(self) -> Array:
        start = np.zeros(self.dim)
        if self.family.is_continuous:
            start[self.log_scale] = np.log(np.hypot(self.level, self.unit))
        return start

    def floor(self) -> Array:
        """Below this the data are fitted to rounding error, and sigma has run off to zero."""
        floor = np.full(self.dim, -np.inf)
        if self.family.is_continuous:
            floor[self.log_scale] = np.log(self.unit) - 28
        return floor

    def limit(self) -> Array:
        """Where a column would add a million units to the linear predictor, against its prior."""
        size = np.hypot(self.level, self.unit) / self.columns.typical_change()
        limit = np.maximum(1e6 * np.tile(size, self.family.predictors), self.prior.reach())
        return self.parameters.pack(coefficients=limit, scale=300.0)

    def work(self, batch: int | None) -> float:
        row = 5 + self.rows.design.row_work
        return self.dim + (batch or self.n_rows) * self.family.predictors * row
