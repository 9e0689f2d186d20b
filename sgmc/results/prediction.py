"""Predictions at new rows, by blocks of rows and groups of draws so that memory is bounded."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..device import special, to_host
from ..targets.base import BaseTarget
from ..targets.data.design import Columns, blocks, read_design
from ..targets.data.tables import check_aligned, read_column
from ..targets.network.mlp import MLP
from ..targets.regression import response
from ..targets.regression.glm import GLM, read_numbers
from ..validation import Array, one_of, require_memory, share


class Interval(NamedTuple):
    mean: Array
    lower: Array
    upper: Array


class Predictor:
    """`draws` end in an axis of parameters, in the caller's units. Their `weights` are flat, and
    sum to 1.
    """

    def __init__(
        self, model: BaseTarget, draws: Array, weights: Array, new: Any, offset: Any
    ) -> None:
        if not isinstance(model, GLM | MLP):
            raise TypeError(
                f"Predictions need a regression or a network, not a {type(model).__name__}."
            )
        self.model, self.family, self.weights, self.new = model, model._family, weights, new
        self.draws = draws
        self.frame = new if hasattr(new, "columns") else None
        self.X = self._design(new)
        self.offset = self._offset(new, offset)

    def _design(self, new: Any) -> Any:
        model, width, new = self.model, len(self.model._labels), to_host(new)
        if model._encoding:
            X = read_design(model._encoding.apply(new), "new")[0]
        else:
            one_row = isinstance(new, np.ndarray | list | tuple) and np.shape(new) == (width,)
            X = read_design(
                np.reshape(new, (1, -1)) if one_row else new, "new", model._column_names
            )[0]
        if X.shape[1] != width:
            raise ValueError(f"new has {X.shape[1]} columns, but the model was fitted to {width}.")
        if not X.shape[0]:
            raise ValueError("new has no rows.")
        Columns.of(X, "new", model._labels)
        return X

    def _offset(self, new: Any, offset: Any) -> Array | None:
        if offset is None and self.model._encoding:
            offset = self.model._encoding.offset(new)
        if offset is None and self.model._rows.offset is not None:
            raise ValueError("The model has an offset, so give offset= for the new rows too.")
        if offset is not None and isinstance(self.model, MLP):
            raise ValueError("A network takes no offset.")
        if offset is not None and self.family.response == "classes":
            raise ValueError("The softmax family takes no offset.")
        offset = np.full(self.X.shape[0], offset) if np.isscalar(offset) else offset
        check_aligned(self.X.shape[0], new=self.frame, offset=offset)
        return read_numbers("offset", offset)

    def only(self, row: int) -> "Predictor":
        if row >= self.X.shape[0]:
            raise ValueError(f"row is {row}, but new has only {self.X.shape[0]} rows.")
        self.X = self.X[row : row + 1]
        self.offset = None if self.offset is None else self.offset[row : row + 1]
        return self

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
            if isinstance(self.model, MLP):
                x = self.model._freed(x)
            elif self.model._bounds:
                x = self.model._bounds.unconstrain(x)
            yield x, weights

    def _predictors(self, rows: slice, x: Array) -> Array:
        offset = None if self.offset is None else self.offset[rows]
        return self.model._predictors(self.X[rows], offset, x)

    def _gathered(self, function: Callable[[Array, Array, slice], Array], add: Any) -> Array:
        """Add up a function of each group's predictors and weights, for each block of rows."""
        total = None
        for x, weights in self._groups(1024):
            spans = blocks(self.X, 4 * len(x) * (self.family.predictors + 1))
            part = np.concatenate([function(self._predictors(r, x), weights, r) for r in spans])
            total = part if total is None else add(total, part)
        assert total is not None
        return total

    def average(self, function: Callable[[Array], Array]) -> Array:
        """The weighted sum over the draws of a function of the predictors."""
        return self._gathered(lambda eta, w, _: np.tensordot(w, function(eta), 1), np.add)

    def _by_block(self, function: Callable[[Array], Array]) -> Array:
        """Join, along their second axis, the function's results on all the draws at each block."""
        count, out = len(self.weights), None
        held = list(self._groups(count)) if count * self.model.dim <= 2**24 else None
        # Draws that are read again for each block make longer blocks worth their memory.
        for rows in blocks(
            self.X, int((4 if held else 0.5) * count * (self.family.predictors + 1))
        ):
            parts = [self._predictors(rows, x) for x, _ in held or self._groups(count)]
            part = function(np.concatenate(parts, axis=1) if parts[1:] else parts[0])
            if out is None:
                shape = (len(part), self.X.shape[0], *part.shape[2:])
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
        one_of("kind", kind, ("mean", "linear", "response"))
        family, rng = self.family, np.random.default_rng(seed)

        def values(eta: Array) -> Array:
            if kind == "linear":
                return np.moveaxis(eta, 0, -1) if family.response == "classes" else eta[0]
            return family.mean(eta) if kind == "mean" else family.simulate(eta, rng)

        if per_draw and interval is not None:
            raise ValueError("Ask for an interval or for per_draw values, not both.")
        if per_draw or (kind == "response" and interval is None):
            return self._by_block(values)
        if interval is None:
            return self.average(values)
        if kind == "response" and family.response == "classes":
            raise ValueError("Classes have no order, so no interval. Use kind='mean'.")
        tails = (1 + np.array([-1, 1]) * share("interval", interval)) / 2
        # Weighted quantiles need a full sort, which even weights can do without.
        weights = self.weights if np.ptp(self.weights) else None

        def summarise(eta: Array) -> Array:
            each = values(eta)
            ends = np.quantile(each, tails, axis=0, weights=weights, method="inverted_cdf")
            each = family.mean(eta) if kind == "response" else each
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
        model = self.model
        if y is None and not model._encoding:
            raise ValueError("Give y, the responses of the new rows.")
        check_aligned(self.X.shape[0], new=self.frame, y=y)
        column = (
            model._encoding.response(self.new)
            if y is None and model._encoding
            else read_column("y", y)
        )
        codes = response.encode(column, self.family.response, model.classes)

        def average(eta: Array, weights: Array, rows: slice) -> Array:
            terms = self.family.log_likelihood(codes[rows], eta)
            return special(terms).logsumexp(terms, axis=0, b=weights[:, None])

        return self._gathered(average, np.logaddexp)


def entropy_of(p: Array) -> Array:
    """From each row's class probabilities, or the probability of its event."""
    p = np.stack([1 - p, p], axis=-1) if p.ndim == 1 else p
    return special(p).entr(np.clip(p, 0, 1)).sum(axis=-1)
