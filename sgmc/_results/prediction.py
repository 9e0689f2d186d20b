"""Predictions at new rows, by blocks of rows and groups of draws so that memory is bounded."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sgmc._core.density import Density
from sgmc._core.device import special
from sgmc._core.validation import Array, one_of, require_memory, share
from sgmc._data.design import blocks
from sgmc._models.glm.density import GLMDensity
from sgmc._models.mlp.density import MLPDensity

from .new_rows import NewRows


class Interval(NamedTuple):
    """A prediction's posterior mean, and the ends of its central interval."""

    mean: Array
    lower: Array
    upper: Array


def tails(interval: float) -> Array:
    """The quantiles that bound a central interval."""
    return (1 + np.array([-1, 1]) * share("interval", interval)) / 2


def check_options(kind: str, kinds: tuple[str, ...], interval: Any, per_draw: bool) -> None:
    one_of("kind", kind, kinds)
    if per_draw and interval is not None:
        raise ValueError("Ask for an interval or for per_draw values, not both.")


class Predictor:
    """`draws` end in an axis of parameters, in the caller's units. Their `weights` are flat, and
    sum to 1.
    """

    def __init__(self, model: Density, draws: Array, weights: Array, new: Any, offset: Any) -> None:
        if not isinstance(model, GLMDensity | MLPDensity):
            raise TypeError(
                "Predictions need a GLM or an MLP. For any other target, compute them from the "
                "draws, as trace.mean(function) does."
            )
        self.model, self.family, self.rows = model, model.family, NewRows(model, new, offset)
        self.draws, self.weights = draws, weights

    def label(self, kind: str) -> str:
        if kind != "mean":
            return "linear predictor" if kind == "linear" else "simulated response"
        if self.model.classes and self.family.response == "binary":
            return f"probability of {self.model.classes[1]!r}"
        return "probability" if self.model.classes else "expected response"

    def _groups(self, size: int) -> Iterator[tuple[Array, Array]]:
        """Draws in free coordinates, with their weights. A network's may not fit memory at once."""
        size = min(size, max(1, 2**22 // self.model.dim))
        for first in range(0, len(self.weights), size):
            weights = self.weights[first : first + size]
            places = np.unravel_index(first + np.arange(len(weights)), self.draws.shape[:-1])
            x = np.asarray(self.draws[places])
            if isinstance(self.model, MLPDensity):
                x = self.model.unconstrain_in_place(x)
            elif self.model.bounds:
                x = self.model.bounds.unconstrain(x)
            yield x, weights

    def _predictors(self, rows: slice, x: Array) -> Array:
        offset = None if self.rows.offset is None else self.rows.offset[rows]
        return self.model.predictors(self.rows.X[rows], offset, x)

    def _gathered(self, function: Callable[[Array, Array, slice], Array], add: Any) -> Array:
        """Add up a function of each group's predictors and weights, for each block of rows."""
        total = None
        for x, weights in self._groups(1024):
            spans = blocks(self.rows.X, 4 * len(x) * (self.family.predictors + 1))
            part = np.concatenate([function(self._predictors(r, x), weights, r) for r in spans])
            total = part if total is None else add(total, part)
        assert total is not None
        return total

    def average(self, function: Callable[[Array], Array]) -> Array:
        """The weighted sum over the draws of a function of the predictors."""
        return self._gathered(lambda eta, w, _: np.tensordot(w, function(eta), 1), np.add)

    def _by_block(self, function: Callable[[Array, slice], Array]) -> Array:
        """Join, along their second axis, the function's results on all the draws at each block."""
        count, out = len(self.weights), None
        held = list(self._groups(count)) if count * self.model.dim <= 2**24 else None
        # Draws that are read again for each block make longer blocks worth their memory.
        for rows in blocks(
            self.rows.X, int((4 if held else 0.5) * count * (self.family.predictors + 1))
        ):
            parts = [self._predictors(rows, x) for x, _ in held or self._groups(count)]
            part = function(np.concatenate(parts, axis=1) if parts[1:] else parts[0], rows)
            if out is None:
                shape = (len(part), self.rows.X.shape[0], *part.shape[2:])
                require_memory(
                    float(np.prod(shape, dtype=float)) * 8,
                    f"Predictions of shape {shape}",
                    "Predict fewer rows at a time, or leave per_draw off.",
                )
                out = np.empty(shape, part.dtype)
            out[:, rows] = part
        assert out is not None
        return out

    def predict(
        self, kind: str, interval: float | None, per_draw: bool, seed: Any
    ) -> Array | Interval:
        check_options(kind, ("mean", "linear", "response"), interval, per_draw)
        family, rng = self.family, np.random.default_rng(seed)
        counted = kind == "response" and self.rows.has_trials
        trials = self.rows.responses().sum(axis=1).astype(int) if counted else None

        def values(eta: Array, rows: slice = slice(None)) -> Array:
            if kind == "linear":
                return np.moveaxis(eta, 0, -1) if family.response == "classes" else eta[0]
            if trials is not None:
                return rng.binomial(trials[rows], family.mean(eta))
            return family.mean(eta) if kind == "mean" else family.simulate(eta, rng)

        if per_draw or (kind == "response" and interval is None):
            return self._by_block(values)
        if interval is None:
            return self.average(values)
        if kind == "response" and family.response == "classes":
            raise ValueError("Classes have no order, so no interval. Use kind='mean'.")
        # Weighted quantiles need a full sort, which even weights can do without.
        shares, weights = tails(interval), self.weights if np.ptp(self.weights) else None

        def summarise(eta: Array, rows: slice) -> Array:
            each = values(eta, rows)
            ends = np.quantile(each, shares, axis=0, weights=weights, method="inverted_cdf")
            if kind == "response":
                each = family.mean(eta) * (1 if trials is None else trials[rows])
            return np.stack([np.tensordot(self.weights, each, 1), *ends])

        return Interval(*self._by_block(summarise))

    def entropy(self) -> Array:
        if self.model.classes is None:
            raise ValueError(
                f"Entropy needs classes, and the {self.family.name} family has none. Use "
                "predict(new, kind='response', interval=0.9) for the spread of the response."
            )
        return entropy_of(self.average(self.family.mean))

    def log_density(self, y: Any) -> Array:
        """Of each row, averaged over the draws."""
        responses = self.rows.responses(y)

        def average(eta: Array, weights: Array, rows: slice) -> Array:
            terms = self._log_likelihood(responses[rows], eta)
            return special(terms).logsumexp(terms, axis=0, b=weights[:, None])

        return self._gathered(average, np.logaddexp)

    def log_likelihood(self) -> Array:
        """Of each row under each draw, times any weight that the row had in the fit."""
        responses, weights = self.rows.responses(), self.rows.weights

        def terms(eta: Array, rows: slice) -> Array:
            factor = 1 if weights is None else weights[rows]
            return self._log_likelihood(responses[rows], eta) * factor

        return self._by_block(terms)

    def _log_likelihood(self, y: Array, eta: Array) -> Array:
        if not self.rows.has_trials:
            return self.family.log_likelihood(y, eta)
        (successes, failures), one = y.T, np.ones(len(y))
        ways = -special(y).betaln(successes + 1, failures + 1) - np.log1p(successes + failures)
        hit, miss = (self.family.log_likelihood(label, eta) for label in (one, 0 * one))
        return ways + successes * hit + failures * miss


def entropy_of(p: Array) -> Array:
    """From each row's class probabilities, or the probability of its event."""
    p = np.stack([1 - p, p], axis=-1) if p.ndim == 1 else p
    return special(p).entr(np.clip(p, 0, 1)).sum(axis=-1)
