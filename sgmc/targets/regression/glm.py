"""Generalised linear models."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from ...chunked import is_large
from ...device import beside, on_device, to_host
from ...errors import warn
from ...minibatch import Expansion
from ...validation import Array, listing, one_of, positive
from ..base import BaseTarget, check_names
from ..bounds import Bounds
from ..data.design import Rows, read_design
from ..data.long_columns import LongColumn, check_weights, read_beside, read_numbers
from ..data.summaries import Columns
from ..data.tables import Column, check_aligned, named_columns, read_column
from ..priors import Density, Prior
from . import default_priors, families, response
from .formula import Encoding


class GLM(BaseTarget):
    """A regression's posterior. The parameters are the coefficients, then any scale parameter.

    X
        Rows by columns: an array, a SciPy sparse matrix, or a pandas or polars frame. It is used
        as given, so an intercept needs a column of ones. A C-ordered float array is not copied.
        One that is on a GPU stays there, for backend="cuda". A large np.memmap, or HDF5, Zarr or
        Dask array, is read by its rows and never loaded, as are `y`, `offset` and `weights` then.
    y
        The response. Labels may be of any kind; they are listed in order in `classes`. A binary
        family's event is the second, and softmax's reference is the first.
    family
        "logistic", "probit", "poisson", "gaussian" (with `sigma`), "student_t" (with `sigma`, and
        `df` degrees of freedom), "negative_binomial" (with variance mean + `dispersion` mean^2),
        or "softmax" (a set of coefficients for each class but the first).
    prior, scale_prior
        By default weakly informative, in the data's own units. Print the model to see them.
    offset, weights
        A term added to each row's linear predictor, and a factor on its log likelihood.
    """

    n_rows: int
    _encoding: Encoding | None = None
    _dropped = 0

    def __init__(
        self,
        X: Any,
        y: Any,
        family: str = "logistic",
        prior: Prior | None = None,
        scale_prior: Prior | None = None,
        offset: Any = None,
        weights: Any = None,
        *,
        df: float = 4.0,
    ) -> None:
        matrix, names = read_design(X, "X")
        column = read_beside(matrix, "y", y)
        check_aligned(matrix.shape[0], X=X, y=y, offset=offset, weights=weights)
        self._read(matrix, names, column, family, df, offset, weights)
        self._set_priors(prior, scale_prior)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        table: Any,
        family: str = "logistic",
        prior: Prior | None = None,
        scale_prior: Prior | None = None,
        offset: Any = None,
        weights: Any = None,
        *,
        df: float = 4.0,
        missing: str = "raise",
    ) -> "GLM":
        """A model such as "y ~ x + C(group)", with an intercept, on a frame or a dict of columns.

        `offset` may also be a column's name or an expression, such as "log(exposure)", which
        predictions then take from their own table. `weights` may be a column's name.
        `missing="drop"` leaves out rows that lack a value the formula uses.

        A formula is Python code, which formulaic runs. Take none from an untrusted source.
        """
        one_of("missing", missing, ("raise", "drop"))
        if is_large(*(named_columns(table) or {}).values()):
            warn(
                "A formula loads its columns, and builds the design in memory. To leave the data "
                "where it is, give the encoded columns to GLM(X, y)."
            )
        encoding = Encoding(formula, table, offset if isinstance(offset, str) else None)
        keep = encoding.complete_rows(table)
        if isinstance(weights, str):
            weights = encoding.column(table, weights)
        given = {"offset": None if isinstance(offset, str) else offset, "weights": weights}
        check_aligned(len(keep), table=table, **given)
        extras = {name: read_column(name, v) for name, v in given.items() if v is not None}
        if missing == "drop":
            keep = keep & ~np.any([column.missing for column in extras.values()], axis=0)
        else:
            keep[:] = True
        if not keep.any():
            raise ValueError("The table has no complete rows.")
        numbers = {name: column.select(keep).numbers() for name, column in extras.items()}
        matrix, names = encoding.fit(table, keep)
        offset = encoding.offset(table, keep) if isinstance(offset, str) else numbers.get("offset")
        model = cls.__new__(cls)
        model._encoding, model._dropped = encoding, int((~keep).sum())
        matrix, column = read_design(matrix, "the design")[0], encoding.response(table, keep)
        model._read(matrix, names, column, family, df, offset, numbers.get("weights"))
        model._set_priors(prior, scale_prior)
        return model

    def _read(
        self,
        X: Any,
        names: list[str] | None,
        y: Column | LongColumn,
        family: str,
        df: float,
        offset: Any,
        weights: Any,
    ) -> None:
        one_of("family", family, families.FAMILIES)
        if 0 in X.shape:
            raise ValueError(f"X has no {'columns' if X.shape[0] else 'rows'}.")
        self.family, self.n_rows, self._dtype = family, X.shape[0], X.dtype.type

        kind = families.FAMILIES[family]
        self.classes = response.find_classes(y, family, kind.response)
        self._family: families.Family
        if kind is families.Softmax:
            self._family = families.Softmax(len(self.classes or ()))
            if offset is not None:
                raise ValueError("The softmax family takes no offset.")
        else:
            self._family = (
                families.StudentT(positive("df", df)) if kind is families.StudentT else kind()
            )
        offset, weights = read_numbers("offset", offset, X), read_numbers("weights", weights, X)
        check_weights(weights)
        self._columns, self._column_names = Columns.of(X, "X", names, weights), names
        columns = response.encode(y, kind.response, self.classes), offset, weights
        self._rows, self._on_device = Rows(X, *(beside(X, c) for c in columns)), on_device(X)

        parameters = self._labels = list(check_names(names, X.shape[1]))
        if kind is families.Softmax:
            parameters = [f"{c}:{name}" for c in (self.classes or ())[1:] for name in self._labels]
        self._n_coefficients = len(parameters)
        if scale_name := self._family.scale_name:
            parameters = [*parameters, scale_name + "_" * (scale_name in parameters)]
            self._bounds = Bounds([(None, None)] * self._n_coefficients + [(0, None)], parameters)
        self.dim, self.names = len(parameters), tuple(parameters)

    def _set_priors(self, prior: Prior | None, scale_prior: Prior | None) -> None:
        for name, given in (("prior", prior), ("scale_prior", scale_prior)):
            if given is not None and not isinstance(given, Prior):
                raise TypeError(f"{name} must be a prior such as sgmc.Normal(0, 1), not {given!r}.")
        family = self._family
        self._level, self._unit = default_priors.response_scale(
            family, *map(to_host, self._rows[1:])
        )
        if prior is None:
            self._prior = default_priors.coefficient_prior(
                self._columns, self._labels, family.predictors, self._level, self._unit
            )
        else:
            self._prior = prior._density("prior", len(self._labels), family.predictors)
        self._scale_prior: Density | None = None
        if family.scale_name:
            scale_prior = scale_prior or default_priors.scale_prior(self._unit)
            self._scale_prior = scale_prior._density("scale_prior", 1)
        elif scale_prior is not None:
            raise ValueError(f"The {self.family} family has no scale parameter for a scale_prior.")

    def _row_arrays(self) -> Rows:
        return self._rows

    def _with_rows(self, arrays: Sequence[Any]) -> Self:
        twin = copy(self)
        twin._rows, twin.n_rows = Rows(*arrays), arrays[0].shape[0]
        return twin

    def _predictors(self, X: Any, offset: Array | None, x: Array) -> Array:
        """A family's eta, shaped (predictors, points, rows)."""
        x = beside(X, x)
        beta = x[:, : self._n_coefficients].reshape(-1, X.shape[1]).astype(float)
        eta = (beta @ X.T).reshape(len(x), -1, X.shape[0]).swapaxes(0, 1)
        if offset is not None:
            eta += offset
        if self._scale_prior:
            eta = np.stack([eta[0], np.broadcast_to(x[:, -1:], eta[0].shape)])
        return eta

    def _gather(self, X: Any, scores: Array) -> Array:
        """The gradient at each point, from scores shaped as `_predictors` gives."""
        linear = scores[: self._family.predictors].swapaxes(0, 1)
        gradient = to_host(linear.reshape(-1, X.shape[0]) @ X).reshape(len(linear), -1)
        return np.c_[gradient, to_host(scores[-1].sum(axis=1))] if self._scale_prior else gradient

    def _expand_prior(self, x: Array, rounded: bool = False) -> tuple[Array, Array, Array]:
        """As Density.expand, for all the parameters."""
        value, gradient, curvature = self._prior.expand(x[:, : self._n_coefficients], rounded)
        if self._scale_prior:
            scale = np.exp(x[:, -1:])
            own, slope, bend = self._scale_prior.expand(scale, rounded)
            value = value + own + x[:, -1]
            gradient = np.c_[gradient, slope * scale + 1]
            curvature = np.c_[curvature, bend * scale**2 + slope * scale]
        return value, gradient, curvature

    def _log_density(self, x: Array, rounded: bool = False) -> Array:
        def of_block(block: Rows, _: int) -> Array:
            X, y, offset, weights = block
            terms = self._family.log_likelihood(y, self._predictors(X, offset, x))
            return to_host(weighted(terms, weights).sum(axis=1))

        total = self._rows.fold(of_block, len(x) * self._family.predictors)
        return total + self._expand_prior(x, rounded)[0]

    def _gradient(self, x: Array, rounded: bool = False) -> Array:
        def of_block(block: Rows, _: int) -> Array:
            X, y, offset, weights = block
            scores = self._family.scores(y, self._predictors(X, offset, x))
            return self._gather(X, weighted(scores, weights))

        total = self._rows.fold(of_block, len(x) * self._family.predictors)
        return total + self._expand_prior(x, rounded)[1]

    def _batch_gradient(
        self, x: Array, rows: Array, scale: Array, expansion: Expansion | None
    ) -> Array:
        total = self._expand_prior(x)[1]
        for chain, point in enumerate(x):
            X, y, offset, weights = self._rows.take(rows[chain])
            eta = self._predictors(X, offset, point[None])
            scores = self._family.scores(y, eta)
            if expansion:
                anchor = self._predictors(X, offset, expansion.centre[None])
                scores = scores - self._family.scores(y, anchor)
                total[chain] += expansion.gradient
                if expansion.hessian:
                    scores -= (self._family.curvature(y, anchor) * (eta - anchor)).sum(axis=1)
                    total[chain] += expansion.hessian(point - expansion.centre)
            total[chain] += self._gather(X, weighted(scores * scale[chain], weights))[0]
        return total

    def _compiled(self, kernels: Any, dtype: type) -> Callable[[Expansion | None], Any]:
        data: list[Any] = [
            part if part is None else part.astype(dtype, copy=False) for part in self._rows
        ]
        return partial(kernels.GLM, *data, self._family, self._prior, self._scale_prior)

    def _start(self) -> Array:
        start = np.zeros(self.dim)
        if self._family.response == "real":
            start[-1] = np.log(np.hypot(self._level, self._unit))
        return start

    def _limit(self) -> Array:
        """Where a column would add a million units to the linear predictor, against its prior."""
        size = np.hypot(self._level, self._unit) / self._columns.typical_change()
        limit = np.maximum(1e6 * np.tile(size, self._family.predictors), self._prior.reach())
        return np.append(limit, [300.0] * (self.dim - len(limit)))

    def _work(self, batch: int | None) -> float:
        X = self._rows.X
        width = 2 * X.nnz / self.n_rows if hasattr(X, "nnz") else X.shape[1] / 2
        return self.dim + (batch or self.n_rows) * self._family.predictors * (5 + width)

    def _describe(self) -> list[str]:
        name = f"student_t (df {self._family.df:g})" if self._family.df else self.family
        lines = [f"Model: {name} regression on {self.n_rows:,} rows"]
        if self._dropped:
            lines[0] += f" ({self._dropped:,} incomplete rows dropped)"
        if self._encoding:
            lines[0] += f", {self._encoding.text}"
        if self.classes and self._family.response == "binary":
            lines.append(f"Event: {self.classes[1]!r}, against {self.classes[0]!r}")
        elif self.classes:
            lines.append(f"Classes: {listing(self.classes)}; the first is the reference")
        lines.append(f"Prior: {self._prior.text}")
        if self._scale_prior:
            lines.append(f"Prior on {self.names[-1]}: {self._scale_prior.text}, positive half")
        return lines


def weighted(terms: Array, weights: Array | None) -> Array:
    return terms if weights is None else terms * weights
