"""A regression's density, with all its abilities."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from sgmc._adapt.abilities import HasControlVariate, HasLaplace
from sgmc._api.sample_prior import HasPriorDraws
from sgmc._core import Array, prior_draws
from sgmc._core.device import beside, on_device, to_host
from sgmc._core.parameters import Block, Parameters, check_names
from sgmc._core.priors import Kind, Prior
from sgmc._data.design import Matrix, Rows, is_sparse
from sgmc._data.families import FAMILIES, Family
from sgmc._data.response import check_weights, read_numbers
from sgmc._data.summaries import Columns
from sgmc._engine.backends import HasSufficientRows
from sgmc._engine.metropolis import HasRowBounds
from sgmc._results.diagnostics.checks import HasOwnChecks
from sgmc._results.prediction import PredictsResponses
from sgmc._store.identity import HasProbedPrior

from . import (
    default_priors,
    derivatives,
    mode,
    prior_checks,
    remainders,
    robust_modes,
    row_sizes,
    sufficient,
    walls,
)
from .named_priors import GivenPrior, RegressionPriors
from .regression import Inputs, Regression
from .third_derivatives import BOUNDS


class GLMDensity(
    Regression,
    HasLaplace,
    HasControlVariate,
    HasRowBounds,
    HasSufficientRows,
    HasProbedPrior,
    HasPriorDraws,
    PredictsResponses,
    HasOwnChecks,
):
    finds_all_modes = True
    needed_to_predict = (*PredictsResponses.needed_to_predict, "parameters")

    # These take the model as their first argument.
    laplace, too_coarse, mode_warnings = mode.laplace, mode.too_coarse, mode.mode_warnings
    rescue = robust_modes.rescue
    walls = walls.find_walls
    falls, row_sizes = derivatives.falls, row_sizes.row_sizes
    row_bounds, remainder_changes = remainders.row_bounds, remainders.remainder_changes
    gains_by_sufficient_rows = sufficient.gains_by_sufficient_rows
    sufficient_rows = sufficient.sufficient_rows
    diagnose = prior_checks.diagnose

    def __init__(
        self, inputs: Inputs, family: str, df: float, prior: GivenPrior, scale_prior: Prior | None
    ) -> None:
        X, names, y, offset, weights, terms, self.encoding, self.source, self.warnings, _ = inputs
        if 0 in X.shape:
            raise ValueError(f"X has no {'columns' if X.shape[0] else 'rows'}.")
        self.n_rows, self.dtype = X.shape[0], X.dtype.type

        self.family = FAMILIES[family].for_response(y, df)
        self.classes = self.family.classes
        if offset is not None:
            self.check_offset()
        offset, weights = read_numbers("offset", offset, X), read_numbers("weights", weights, X)
        check_weights(weights)
        self.columns, self.column_names = Columns.of(X, "X", names, weights), names
        columns = self.family.read(y), offset, weights
        self.rows, self.on_device = Rows(X, *(beside(X, c) for c in columns)), on_device(X)
        self.level, self.unit = self.family.level_and_unit(*map(to_host, self.rows[1:]))

        self.labels = list(check_names(names, X.shape[1]))
        self.parameters = _parameters(self.family, self.labels)
        self.dim, self.names = self.parameters.dim, self.parameters.names()
        self.bounds = self.parameters.bounds(self.names)
        self._priors = RegressionPriors(self, self.labels, terms, prior, scale_prior)
        self.parameters = self.parameters.with_priors(**self._priors.densities)

    @cached_property
    def priors(self) -> dict[str, Prior]:
        return self._priors.each()

    @property
    def has_stated_scale_prior(self) -> bool:
        return self._priors.states_scale

    def draw_prior(self, rng: "np.random.Generator", count: int) -> Array:
        draws = {}
        for name, block in self.parameters.blocks.items():
            assert block.prior
            prior_draws.require_proper(block.prior, block.labels)
            draw = prior_draws.draw_positive if block.positive else prior_draws.draw
            draws[name] = draw(block.prior, rng, count)
        return self.parameters.pack(**draws)

    @property
    def has_kinked_prior(self) -> bool:
        return self.prior.kind == Kind.LAPLACE

    @property
    def may_be_improper(self) -> bool:
        return self.prior.is_flat

    def cuda_binding(self) -> type:
        from .cuda import RegressionBinding

        return RegressionBinding

    @property
    def can_bound_rows(self) -> bool:
        return type(self.family) in BOUNDS

    @property
    def has_one_predictor(self) -> bool:
        return self.family.predictors == 1 and not self.family.scale_name

    def log_prior(self, x: Array) -> Array:
        return self.parameters.expand_prior(x)[0]

    def settings_text(self) -> str:
        name = self.family.describe(number_format="")
        # The digest of the data does not show whether a column is the offset or the weights.
        return name if self.rows.offset is None else f"{name} with an offset"

    def probe_prior(self, x: Array) -> tuple[Array, Array]:
        return self.parameters.expand_prior(x)[:2]

    def with_former_default_prior(self, text: str) -> Self:
        if not self.prior.is_default:
            return self
        twin = copy(self)
        former = default_priors.former_default(self, text)
        twin.parameters = self.parameters.with_priors(coefficients=former)
        return twin

    def without_rows(self) -> Self:
        twin = super().without_rows()
        # A default prior is made from summaries of the data, and can be large.
        twin.parameters = self.parameters.with_priors(coefficients=None)
        return twin

    def narrowed(self, X: Matrix) -> tuple[Self, Matrix, Array] | None:
        if not (is_sparse(X) and X.shape[1] > X.shape[0] and X.nnz):
            return None
        used, indices = np.unique(X.indices, return_inverse=True)
        span, narrow = self.coefficients, copy(self)
        kept = np.arange(span.start, span.stop, X.shape[1])[:, None] + used
        narrow.parameters = Parameters(self.parameters.blocks | {"coefficients": Block(kept.shape)})
        narrow.bounds = narrow.parameters.bounds([""] * narrow.parameters.dim)
        X = type(X)((X.data, indices, X.indptr), (X.shape[0], len(used)))
        return narrow, X, np.r_[: span.start, kept.ravel(), span.stop : self.dim]

    def check_offset(self) -> None:
        if self.family.is_multiclass:
            raise ValueError(f"The {self.family.name} family takes no offset.")

    def describe(self) -> list[str]:
        source = self.source or f"{self.n_rows:,} rows"
        lines = [f"Model: {self.family.describe()} regression on {source}"]
        lines += self.family.describe_classes()
        if self.rows.weights is not None and not (self.encoding and self.encoding.has_trials):
            total = self.columns.total
            lines.append(f"Weights: they count as repeated rows, and sum to {total:,.10g}")
        lines.append(f"Prior: {self.prior.text}")
        if self.scale_prior:
            (name,) = self.names[self.log_scale]
            note = "" if self.has_stated_scale_prior else " (the default)"
            lines.append(f"Prior on {name}: {self.scale_prior.text}{note}, positive half")
        return lines


def _parameters(family: Family, labels: list[str]) -> Parameters:
    shape = family.predictors, len(labels)
    if family.is_multiclass:
        labels = [f"{label}:{column}" for label in (family.classes or ())[1:] for column in labels]
    blocks = {"coefficients": Block(shape, labels=labels)}
    if name := family.scale_name:
        blocks["scale"] = Block(positive=True, labels=[f"{name}_" if name in labels else name])
    return Parameters(blocks)
