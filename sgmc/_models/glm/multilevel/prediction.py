"""A multilevel model's linear predictor at rows whose groups the fit may never have seen.

A new group is treated as one more level, which has no rows. Its effects under a draw come from that
draw's covariance, by random numbers that are addressed by the group's label and the draw. So they
are the same in all its rows, however those are split between blocks or calls.
"""

import hashlib
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, Self, cast

import numpy as np
from scipy import sparse, special

from sgmc._core import Array, Stream, streams
from sgmc._data.design import Matrix, Rows, design_of
from sgmc._data.tables import Table
from sgmc._results.prediction import PredictsResponses

from ..formula.encoding import Encoding
from .posterior import Multilevel, Term


class TermRows(NamedTuple):
    """In a point, a row's first effect is at `first` + its code, and the others `stride` apart.

    Where `seeds` is not 0, it is that of a new group, and the code means nothing.
    """

    Z: Array
    codes: Array
    first: int
    stride: int
    seeds: Array | None = None

    @property
    def starts(self) -> Array:
        """Of each column's effects."""
        return self.first + self.stride * np.arange(self.Z.shape[1])

    def take(self, rows: slice | Array) -> "TermRows":
        seeds = None if self.seeds is None else self.seeds[rows]
        return self._replace(Z=self.Z[rows], codes=self.codes[rows], seeds=seeds)


class GroupedDesign:
    """Stands for a design matrix where rows are only counted and picked."""

    def __init__(self, fixed: Matrix, terms: Sequence[TermRows]) -> None:
        self.fixed, self.terms = fixed, terms
        entries = int(design_of(fixed).row_entries) + sum(term.Z.shape[1] for term in terms)
        self.shape = fixed.shape[0], entries

    def __getitem__(self, rows: slice | Array) -> "GroupedDesign":
        return GroupedDesign(self.fixed[rows], [term.take(rows) for term in self.terms])

    def of_known_groups(self, dim: int) -> sparse.csr_array:
        """The design of the effects, with a column for each coordinate of a point."""
        values = np.hstack(
            [t.Z if t.seeds is None else t.Z * (t.seeds == 0)[:, None] for t in self.terms]
        )
        places = np.hstack([t.codes[:, None] + t.starts for t in self.terms])
        ends = np.arange(0, values.size + 1, values.shape[1])
        return sparse.csr_array((values.ravel(), places.ravel(), ends), (len(values), dim))


class PredictsGroups(Multilevel, PredictsResponses):
    """Its predictors take draws as they are, but for the log of the scale."""

    needed_to_predict = (
        *PredictsResponses.needed_to_predict,
        *("head", "coefficients", "log_scale", "parameters"),
    )

    def read_rows(self) -> None:
        fixed = self.fixed
        self.classes, self.encoding = fixed.classes, fixed.encoding
        self.labels, self.column_names = fixed.labels, fixed.column_names
        own = [_term_rows(term, term.grouping.Z, term.grouping.codes) for term in self.terms]
        self.rows = Rows(GroupedDesign(fixed.rows.X, own), *fixed.rows[1:])

    def check_offset(self) -> None:
        self.fixed.check_offset()

    def completed(self, X: Matrix, table: Table) -> GroupedDesign:
        terms, found = [], cast(Encoding, self.encoding).group_rows(table)
        for term, (codes, Z, unseen) in zip(self.terms, found, strict=True):
            known = len(term.grouping.levels)
            rows = _term_rows(term, Z, np.where(codes < known, codes, 0))
            if unseen:
                seeds = [0, *(_seed(term.grouping.name, label) for label in unseen)]
                rows = rows._replace(seeds=np.array(seeds)[np.maximum(0, codes - known + 1)])
            terms.append(rows)
        return GroupedDesign(X, terms)

    def narrowed(self, X: GroupedDesign) -> tuple[Self, GroupedDesign, Array] | None:
        if self.dim < 2 * self.head + 4 * X.shape[0] * len(X.terms):
            return None
        coordinates, terms, first = [np.arange(self.head)], [], self.head
        for rows in X.terms:
            used, codes = np.unique(rows.codes, return_inverse=True)
            coordinates.append(np.add.outer(rows.starts, used).ravel())
            terms.append(rows._replace(codes=codes, first=first, stride=len(used)))
            first += len(coordinates[-1])
        return self, GroupedDesign(X.fixed, terms), np.concatenate(coordinates)

    def unconstrain_draws(self, draws: Array) -> Array:
        draws[..., self.log_scale] = np.log(draws[..., self.log_scale])
        # So that each effect's draws lie together, as a sparse product needs them.
        return np.asfortranarray(draws)

    def predictors(self, X: GroupedDesign, offset: Array | None, x: Array) -> Array:
        eta = self.fixed.predictors(X.fixed, offset, self.fixed_part(x))
        eta[0] += (X.of_known_groups(x.shape[1]) @ x.T).T
        for term, rows in zip(self.terms, X.terms, strict=True):
            if rows.seeds is not None and len(new := np.flatnonzero(rows.seeds)):
                seeds, which = np.unique(rows.seeds[new], return_inverse=True)
                effects = _new_effects(term, x[:, term.parameters], seeds)
                eta[0][:, new] += np.einsum("dar,ra->dr", effects[..., which], rows.Z[new])
        return eta

    def without_rows(self) -> Self:
        twin = super().without_rows()
        twin.fixed, twin.terms = self.fixed.without_rows(), [*map(_without_rows, self.terms)]
        return twin


def _without_rows(term: Term) -> Term:
    """The covariance's coordinates and priors are made from summaries of the rows."""
    covariance = copy(term.covariance)
    del covariance.whitening, covariance.centring, covariance.to_prior
    del covariance.priors, covariance.densities
    grouping = term.grouping._replace(codes=np.empty(0, np.int32), Z=np.empty((0, 0)))
    return term._replace(grouping=grouping, covariance=covariance)


def _term_rows(term: Term, Z: Array, codes: Array) -> TermRows:
    return TermRows(Z, codes, term.effects.start, len(term.grouping.levels))


def _seed(grouping: str, label: str) -> int:
    digest = hashlib.blake2b(ascii((grouping, label)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True) | 1


def _new_effects(term: Term, values: Array, seeds: Array) -> Array:
    """Under each draw of the sds and correlations, shaped (draws, columns, seeds)."""
    width = term.covariance.width
    # The bits of an sd tell one draw from the others. Its last ones are left out, since NumPy's
    # exp may round the same number differently in another array.
    places = (values[:, 0].astype(float).view(np.int64) >> 20)[:, None, None] ^ seeds
    normals = special.ndtri(streams.uniforms(0, Stream.NOISE, np.arange(width)[:, None], places))
    # Unlike Cholesky's, this root is there for a correlation that has been rounded to 1.
    variances, axes = np.linalg.eigh(term.covariance.correlations(values))
    root = values[:, :width, None] * axes * np.sqrt(variances.clip(0))[:, None]
    return root @ normals
