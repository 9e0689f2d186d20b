"""Predictions at new rows, by blocks of rows and groups of draws so that memory is bounded."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from sgmc._core import Array, Density
from sgmc._core.device import host_values, special, to_host
from sgmc._core.validation import one_of, require_memory, share
from sgmc._data.design import Matrix, Rows, design_of
from sgmc._data.device_source import host_rows
from sgmc._data.families import Family
from sgmc._data.matrices import read_design
from sgmc._data.response import read_numbers
from sgmc._data.summaries import Columns
from sgmc._data.tables import Column, Table, as_table, check_aligned, has_mask, read_column
from sgmc._run.run import Absent
from sgmc._store.identity import HasFormulaDesign

from .result import Predicts, Result


class HasRowValues(Density):
    """A model that gives ArviZ a value for each of its rows under each draw."""

    n_rows: int

    def arviz_groups(self, result: Result, wanted: list[str], seed: object) -> dict[str, Array]:
        """The wanted groups, shaped (chains * draws, rows), and any observed data."""
        raise NotImplementedError


class TableReader(Protocol):
    """A fitted formula. `inputs` are the columns that new rows need."""

    has_trials: bool
    inputs: list[str]

    def apply(self, table: Table) -> object: ...
    def offset(self, table: Table) -> Array | None: ...
    def response(self, table: Table) -> Column: ...
    def trials(self, table: Table) -> Array: ...
    def with_signed_zeros(self, block: Array, first: int) -> Array: ...


class PredictsResponses(Predicts, HasRowValues, HasFormulaDesign):
    """A model in which each row's response follows a family, given that row's predictors."""

    rows: Rows
    family: Family
    classes: list[Any] | None
    labels: list[str]  # of the design's columns
    column_names: list[str] | None  # the same, if the caller named them
    encoding: TableReader | None = None
    # The most draws of a chain that its checks look at, if they are not the general ones.
    draws_to_check: int | None = None
    needed_to_predict: tuple[str, ...] = ("dim", "bounds", "family", "classes")
    needed_to_predict += ("labels", "column_names", "encoding")  # which read new rows

    def predictors(self, X: Any, offset: Array | None, x: Array) -> Array:
        """The family's eta at unconstrained points, shaped (predictors, points, rows)."""
        raise NotImplementedError

    def unconstrain_draws(self, draws: Array) -> Array:
        """`draws` may be overwritten."""
        return self.bounds.unconstrain(draws) if self.bounds else draws

    def completed(self, X: Matrix, table: Table) -> Matrix:
        """What `predictors` takes for new rows, from the design of their coefficients."""
        return X

    def narrowed(self, X: Matrix) -> tuple[Self, Matrix, Array] | None:
        """If these rows use few of the coordinates: a model and a design on those alone, and their
        places."""
        return None

    def check_offset(self) -> None:
        """Raise if the model cannot take one."""
        raise NotImplementedError

    def dense_block_maker(self) -> Callable[[Array, int], Array] | None:
        return self.encoding.with_signed_zeros if self.encoding else None

    def without_rows(self) -> Self:
        twin = super().without_rows()
        # New rows must bring an offset if the fit had one.
        twin.rows = Rows(None, np.empty(0), None if self.rows.offset is None else np.empty(0), None)
        return twin

    def arviz_groups(self, result: Result, wanted: list[str], seed: object) -> dict[str, Array]:
        predictor = Predictor.of(result, new=None, offset=None)
        y = predictor.rows.responses()
        y = y[:, 0] if predictor.rows.has_trials else y
        groups = {"observed_data": y if self.family.is_continuous else y.astype(int)}
        if "log_likelihood" in wanted:
            groups["log_likelihood"] = predictor.log_likelihood()
        if "posterior_predictive" in wanted:
            simulated = predictor.predict("response", seed, per_draw=True)
            groups["posterior_predictive"] = np.asarray(simulated)
        return groups


class NewRows:
    """A design `X` with its `offset`. With `new` as None, the rows of the fit and their weights."""

    _chosen: slice | Array

    def __init__(self, model: Density, new: Any, offset: Any) -> None:
        if not isinstance(model, PredictsResponses):
            raise TypeError(
                "Predictions need a GLM or an MLP. For any other target, compute them from the "
                "draws, as trace.mean(function) does."
            )
        if offset is not None:
            model.check_offset()
        new, offset = host_rows(new), host_values(offset)
        self.model, self.encoding = model, model.encoding
        self.has_trials = bool(self.encoding and self.encoding.has_trials)
        self.weights, self._fitted, self._chosen = None, new is None, slice(None)
        needed = self.encoding.inputs if self.encoding else model.column_names
        # Without names, a Series is a row or a column by its length, as an array is.
        self._table = as_table(new, needed) if needed is not None else new
        self._frame = new if hasattr(new, "columns") else None
        if self._fitted:
            rows = model.rows
            if self.has_trials:
                # The model holds each row twice, weighted by its successes and by its failures.
                rows = rows.take(slice(model.n_rows // 2))._replace(weights=None)
            self.X, self.offset, self.weights = map(host_rows, (rows.X, rows.offset, rows.weights))
        else:
            self.X, self.offset = self._design(), None
            if offset is None and self.encoding:
                self.offset = self.encoding.offset(self._table)
            if offset is None and self.offset is None and model.rows.offset is not None:
                raise ValueError("The model has an offset, so give offset= for the new rows too.")
        if offset is not None:
            offset = np.full(self.X.shape[0], offset) if np.isscalar(offset) else offset
            check_aligned(self.X.shape[0], new=self._frame, offset=offset)
            self.offset = read_numbers("offset", offset)

    def _design(self) -> Any:
        model, width, new = self.model, len(self.model.labels), self._table
        if self.encoding:
            X = read_design(self.encoding.apply(new), "new")[0]
        else:
            flat = isinstance(new, list | tuple) or getattr(new, "ndim", 0) == 1
            has_fields = getattr(getattr(new, "dtype", None), "names", None)
            # So many numbers are one row, and not one column.
            if flat and len(new) == width and np.ndim(new[:1]) == 1 and not has_fields:
                new = np.ma.atleast_2d(new) if has_mask(new) else np.atleast_2d(new)
            X = read_design(new, "new", model.column_names)[0]
        if X.shape[1] != width:
            raise ValueError(f"new has {X.shape[1]} columns, but the model was fitted to {width}.")
        if not X.shape[0]:
            raise ValueError("new has no rows.")
        Columns.of(X, "new", model.labels)  # which refuses values that are not finite
        return model.completed(X, new)

    def keep_only(self, rows: slice | Array) -> None:
        """Once. It changes no array, so a shallow copy can keep other rows."""
        self._chosen, self.X = rows, self.X[rows]
        self.offset = None if self.offset is None else self.offset[rows]
        self.weights = None if self.weights is None else self.weights[rows]

    def responses(self, y: Any = None) -> Array:
        """As the family reads them; or for counts of trials, (successes, failures) in each row."""
        model, y = self.model, host_values(y)
        if y is not None and self.has_trials:
            raise ValueError("Give the successes and failures as columns of the table, not as y.")
        if y is not None:
            y = [y] if np.isscalar(y) else y
            check_aligned(self.X.shape[0], new=self._frame, y=y)
            return model.family.encode(read_column("y", y))
        if self._fitted:
            own = to_host(model.rows.weights if self.has_trials else model.rows.y)
            return np.asarray((own.reshape(2, -1).T if self.has_trials else own)[self._chosen])
        if not self.encoding:
            raise ValueError("Give y, the responses of the new rows.")
        if self.has_trials:
            return self.encoding.trials(self._table)[self._chosen]
        return model.family.encode(self.encoding.response(self._table))


class Interval(NamedTuple):
    """A prediction's posterior mean, and the ends of its central interval."""

    mean: Array
    lower: Array
    upper: Array


def quantile_levels(interval: float) -> Array:
    """Of the two ends of a central interval."""
    return (1 + np.array([-1, 1]) * share("interval", interval)) / 2


def check_options(kind: str, kinds: Sequence[str], interval: float | None, per_draw: bool) -> None:
    one_of("kind", kind, kinds)
    if per_draw and interval is not None:
        raise ValueError("Ask for an interval or for per_draw values, not both.")


class _RowBlock(NamedTuple):
    """Some rows, and a model of them that reads only the `coordinates` of each draw."""

    model: PredictsResponses
    X: Matrix
    offset: Array | None
    coordinates: Array | None = None

    @classmethod
    def of(cls, rows: NewRows, at: slice) -> "_RowBlock":
        X, offset = rows.X[at], None if rows.offset is None else rows.offset[at]
        model, X, coordinates = rows.model.narrowed(X) or (rows.model, X, None)
        return cls(model, X, offset, coordinates)

    def predictors(self, x: Array) -> Array:
        """At unconstrained points of the whole model."""
        if (at := self.coordinates) is not None:
            # Each way is several times quicker than the other for its order.
            x = x.take(at, axis=1) if x.flags.c_contiguous else x[:, at]
        return self.model.predictors(self.X, self.offset, x)

    def predictors_of_draws(self, draws: Array) -> Array:
        """The same for constrained draws, of which only the `coordinates` are read."""
        x = np.asarray(draws[..., self.coordinates])
        x = self.model.unconstrain_draws(x.reshape(-1, x.shape[-1]))
        return self.model.predictors(self.X, self.offset, x)


class Predictor:
    """`draws` are constrained, with any leading axes. Their `weights` are flat, and sum to 1."""

    def __init__(self, rows: NewRows, draws: Array, weights: Array) -> None:
        self.rows, self.model, self.family = rows, rows.model, rows.model.family
        self.draws, self.weights = draws, weights

    @classmethod
    def of(cls, result: Result, new: object, offset: object) -> Self:
        model, chains = result.density, len(result.draws)
        result.refuse_if_reported()
        if isinstance(model, Absent) and model.model_without_rows and new is not None:
            model = model.model_without_rows
        else:
            result.need_target("Predicting the fitted rows" if new is None else "Prediction")
        weights = np.tile(result.weights / chains, chains)
        return cls(NewRows(model, new, offset), result.draws, weights)

    def at_draws(self, places: Array) -> Self:
        """Under only the draws at these places in `weights`, which then count alike."""
        few = copy(self)
        few.draws = np.asarray(self.draws[np.unravel_index(places, self.draws.shape[:-1])])
        few.weights = np.full(len(places), 1 / len(places))
        return few

    def label(self, kind: str) -> str:
        if kind != "mean":
            return "linear predictor" if kind == "linear" else "simulated response"
        if self.model.classes and self.family.is_binary:
            return f"probability of {self.model.classes[1]!r}"
        return "probability" if self.model.classes else "expected response"

    def _groups(self, size: int) -> Iterator[tuple[Array, Array]]:
        """Unconstrained draws, with their weights. A network's may not fit memory at once."""
        size = min(size, max(1, 2**22 // self.model.dim))
        for first in range(0, len(self.weights), size):
            weights = self.weights[first : first + size]
            places = np.unravel_index(first + np.arange(len(weights)), self.draws.shape[:-1])
            yield self.model.unconstrain_draws(np.asarray(self.draws[places])), weights

    def _all_predictors(self, block: _RowBlock, held: list[Array] | None) -> Array:
        """Under every draw. Those that are not `held` in memory are read again."""
        if held is None and block.coordinates is not None:
            return block.predictors_of_draws(self.draws)
        groups = held or (x for x, _ in self._groups(len(self.weights)))
        parts = [block.predictors(x) for x in groups]
        return np.concatenate(parts, axis=1) if parts[1:] else parts[0]

    def add_up(
        self, function: Callable[[Array, Array, slice], Array], add: np.ufunc = np.add
    ) -> Array:
        """Add up a function of each group's predictors and weights, for each block of rows."""
        total = None
        for x, weights in self._groups(1024):
            spans = design_of(self.rows.X).blocks(4 * len(x) * (self.family.predictors + 1))
            part = np.concatenate(
                [function(_RowBlock.of(self.rows, r).predictors(x), weights, r) for r in spans]
            )
            total = part if total is None else add(total, part)
        assert total is not None
        return total

    def average(self, function: Callable[[Array], Array]) -> Array:
        """The weighted sum over the draws of a function of the predictors."""
        return self.add_up(lambda eta, w, _: np.tensordot(w, function(eta), 1))

    def _by_block(self, function: Callable[[Array, slice], Array]) -> Array:
        """Join, along their second axis, the function's results on all the draws at each block."""
        count, out = len(self.weights), None
        held = [x for x, _ in self._groups(count)] if count * self.model.dim <= 2**24 else None
        # Draws that are read again for each block make longer blocks worth their memory.
        working_space = int((4 if held else 0.5) * count * (self.family.predictors + 1))
        for rows in design_of(self.rows.X).blocks(working_space):
            part = function(self._all_predictors(_RowBlock.of(self.rows, rows), held), rows)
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
        self, kind: str, seed: Any, interval: float | None = None, *, per_draw: bool
    ) -> Array | Interval:
        check_options(kind, ("mean", "linear", "response"), interval, per_draw)
        family, rng = self.family, np.random.default_rng(seed)
        counted = kind == "response" and self.rows.has_trials
        trials = self.rows.responses().sum(axis=1).astype(int) if counted else None

        def values(eta: Array, rows: slice = slice(None)) -> Array:
            if kind == "linear":
                return np.moveaxis(eta, 0, -1) if family.is_multiclass else eta[0]
            if trials is not None:
                return rng.binomial(trials[rows], family.mean(eta))
            return family.mean(eta) if kind == "mean" else family.simulate(eta, rng)

        if per_draw or (kind == "response" and interval is None):
            return self._by_block(values)
        if interval is None:
            return self.average(values)
        if kind == "response" and family.is_multiclass:
            raise ValueError("Classes have no order, so no interval. Use kind='mean'.")
        # Weighted quantiles need a full sort, which even weights can do without.
        levels, weights = quantile_levels(interval), self.weights if np.ptp(self.weights) else None

        def summarise(eta: Array, rows: slice) -> Array:
            each = values(eta, rows)
            ends = np.quantile(each, levels, axis=0, weights=weights, method="inverted_cdf")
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

    def log_density(self, y: object) -> Array:
        """Of each row, averaged over the draws."""
        responses = self.rows.responses(y)

        def average(eta: Array, weights: Array, rows: slice) -> Array:
            terms = self._log_likelihood(responses[rows], eta)
            return special(terms).logsumexp(terms, axis=0, b=weights[:, None])

        return self.add_up(average, np.logaddexp)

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
        (successes, failures), one, betaln = y.T, np.ones(len(y)), special(y).betaln
        log_choose = -betaln(successes + 1, failures + 1) - np.log1p(successes + failures)
        hit, miss = (self.family.log_likelihood(label, eta) for label in (one, 0 * one))
        return log_choose + successes * hit + failures * miss


def entropy_of(p: Array) -> Array:
    """From each row's class probabilities, or the probability of its event."""
    p = np.stack([1 - p, p], axis=-1) if p.ndim == 1 else p
    return special(p).entr(np.clip(p, 0, 1)).sum(axis=-1)
