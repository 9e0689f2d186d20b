"""A regression's predictions at new rows, a block of rows at a time so that memory is bounded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from .device import to_host
from .targets import response
from .targets.base import BaseTarget
from .targets.design import Columns, blocks, read_design
from .targets.glm import GLM, read_numbers
from .targets.tables import check_aligned, read_column
from .validation import Array, one_of, require_memory, share


class Interval(NamedTuple):
    mean: Array
    lower: Array
    upper: Array


class Predictor:
    """`draws` are shaped (n, dim), in the caller's units, with `weights` that sum to 1."""

    def __init__(
        self, model: BaseTarget, draws: Array, weights: Array, new: Any, offset: Any
    ) -> None:
        if not isinstance(model, GLM):
            raise TypeError(f"Predictions need a regression, not a {type(model).__name__}.")
        self.model, self.family, self.weights, self.new = model, model._family, weights, new
        self.draws = model._bounds.unconstrain(draws) if model._bounds else draws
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

    def _by_block(self, function: Callable[[Array, slice], Array], axis: int = 0) -> Array:
        """Join, along their axis of rows, the function's results on each block's predictors."""
        out = None
        for rows in blocks(self.X, 4 * len(self.draws) * (self.family.predictors + 1)):
            offset = None if self.offset is None else self.offset[rows]
            part = function(self.model._predictors(self.X[rows], offset, self.draws), rows)
            if out is None:
                shape = (*part.shape[:axis], self.X.shape[0], *part.shape[axis + 1 :])
                require_memory(
                    float(np.prod(shape, dtype=float)) * 8,
                    f"Predictions of shape {shape}",
                    "Predict fewer rows at a time, or leave per_draw off.",
                )
                out = np.empty(shape, part.dtype)
            out[(slice(None),) * axis + (rows,)] = part
        assert out is not None
        return out

    def predict(
        self, kind: str, interval: float | None, per_draw: bool, seed: Any
    ) -> Array | Interval:
        one_of("kind", kind, ("mean", "linear", "response"))
        family, rng = self.family, np.random.default_rng(seed)

        def values(eta: Array, rows: slice | None = None) -> Array:
            if kind == "linear":
                return np.moveaxis(eta, 0, -1) if family.response == "classes" else eta[0]
            return family.mean(eta) if kind == "mean" else family.simulate(eta, rng)

        if per_draw and interval is not None:
            raise ValueError("Ask for an interval or for per_draw values, not both.")
        if per_draw or (kind == "response" and interval is None):
            return self._by_block(values, axis=1)
        if interval is None:
            return self._by_block(lambda eta, _: self._average(values(eta)))
        if kind == "response" and family.response == "classes":
            raise ValueError("Classes have no order, so no interval. Use kind='mean'.")
        tails = (1 + np.array([-1, 1]) * share("interval", interval)) / 2
        # Weighted quantiles need a full sort, which even weights can do without.
        weights = self.weights if np.ptp(self.weights) else None

        def summarise(eta: Array, _: slice) -> Array:
            each = values(eta)
            ends = np.quantile(each, tails, axis=0, weights=weights, method="inverted_cdf")
            return np.stack(
                [self._average(family.mean(eta) if kind == "response" else each), *ends]
            )

        return Interval(*self._by_block(summarise, axis=1))

    def entropy(self) -> Array:
        if self.model.classes is None:
            raise ValueError(
                f"Entropy needs classes, and the {self.family.name} family has none. Use "
                "predict(new, kind='response', interval=0.9) for the spread of the response."
            )
        p = self._by_block(lambda eta, _: self._average(self.family.mean(eta)))
        p = np.stack([1 - p, p], axis=-1) if p.ndim == 1 else p
        return scipy.special.entr(np.clip(p, 0, 1)).sum(axis=-1)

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

        def average(eta: Array, rows: slice) -> Array:
            terms = self.family.log_likelihood(codes[rows], eta)
            return scipy.special.logsumexp(terms, axis=0, b=self.weights[:, None])

        return self._by_block(average)

    def _average(self, values: Array) -> Array:
        return np.tensordot(self.weights, values, 1)
