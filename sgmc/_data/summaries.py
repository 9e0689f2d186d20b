"""The range, mean and sd of each column of a design, from the pass that checks its values."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sgmc._core.validation import Array

from .design import Design, Matrix, design_of
from .tables import DROP_OR_FILL, flagged, missing_rows_error


class Columns(NamedTuple):
    """Summaries of each column of a design, over rows whose weights add up to `total`."""

    low: Array
    high: Array
    mean: Array
    sd: Array
    total: float

    @classmethod
    def of(
        cls, X: Matrix, label: str, names: Sequence[str] | None, weights: Array | None = None
    ) -> "Columns":
        """One pass, which also refuses values that are not finite. Weights count as repeats."""
        with np.errstate(invalid="ignore", over="ignore"):
            summary = cls(*design_of(X).summaries(weights))
        for j in np.flatnonzero(~np.isfinite(summary.sd))[:1]:
            where = f"Column {repr(names[j]) if names else j} of {label}"
            missing = design_of(X).fold(partial(_not_finite, int(j)))
            if not missing[0]:
                raise ValueError(f"{where} holds values too large to square. Rescale it.")
            raise missing_rows_error(where, missing, DROP_OR_FILL)
        return summary

    @property
    def intercept(self) -> int | None:
        """The first constant column that is not zero."""
        constant = np.flatnonzero((self.low == self.high) & (self.low != 0))
        return int(constant[0]) if len(constant) else None

    @property
    def reach(self) -> Array:
        """How far each column's furthest value lies from its mean."""
        return np.maximum(self.high - self.mean, self.mean - self.low)

    def largest_shift(self, moves: Array) -> Array:
        """For each move of the coefficients, a bound on how far it takes any row's predictor."""
        return np.abs(moves @ self.mean) + np.abs(moves) @ self.reach

    @property
    def two_valued(self) -> Array:
        # Only a column of two values reaches this bound on the variance (Bhatia and Davis).
        bound = (self.high - self.mean) * (self.mean - self.low)
        return (self.low < self.high) & (self.sd**2 >= (1 - 1e-6) * bound)

    def typical_change(self) -> Array:
        """The gap of a column with two values, else its sd; with no intercept, its size."""
        change = np.where(self.two_valued, self.high - self.low, self.sd)
        if self.intercept is None:
            change = np.maximum(change, np.hypot(self.mean, self.sd))
        return np.where(self.low < self.high, change, np.where(self.low != 0, abs(self.low), 1))


def _not_finite(column: int, block: Design, _: Array | None, first: int) -> tuple[int, list[int]]:
    return flagged(~np.isfinite(block.to_array(np.array([column]))[:, 0]), first)
