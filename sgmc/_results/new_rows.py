"""Reading the rows to predict as the model read those that it was fitted to."""

from typing import Any

import numpy as np

from sgmc._core.device import to_host
from sgmc._core.validation import Array
from sgmc._data import response
from sgmc._data.design import read_design
from sgmc._data.long_columns import read_numbers
from sgmc._data.summaries import Columns
from sgmc._data.tables import as_table, check_aligned, has_mask, read_column
from sgmc._models.glm.density import GLMDensity
from sgmc._models.mlp.density import MLPDensity


class NewRows:
    """A design `X` with its `offset`. With `new` as None, the rows of the fit and their weights."""

    def __init__(self, model: GLMDensity | MLPDensity, new: Any, offset: Any) -> None:
        self.model, self.encoding = model, model.encoding
        self.has_trials = bool(self.encoding and self.encoding.has_trials)
        self.weights, self._fitted, self._chosen = None, new is None, slice(None)
        if offset is not None and isinstance(model, MLPDensity):
            raise ValueError("A network takes no offset.")
        if offset is not None and model.family.response == "classes":
            raise ValueError("The softmax family takes no offset.")
        needed = self.encoding.inputs if self.encoding else model.column_names
        # Without names, a Series is a row or a column by its length, as an array is.
        self._table = as_table(new, needed) if needed is not None else new
        self._frame = new if hasattr(new, "columns") else None
        if self._fitted:
            self._take_fitted()
        else:
            self.X = self._design()
            self.offset = self._own_offset() if offset is None else None
        if offset is not None:
            offset = np.full(self.X.shape[0], offset) if np.isscalar(offset) else offset
            check_aligned(self.X.shape[0], new=self._frame, offset=offset)
            self.offset = read_numbers("offset", offset)

    def _take_fitted(self) -> None:
        rows = self.model.rows
        if self.has_trials:
            # The model holds each row twice, weighted by its successes and by its failures.
            rows = rows.take(slice(self.model.n_rows // 2))._replace(weights=None)
        self.X, self.offset, self.weights = map(to_host, (rows.X, rows.offset, rows.weights))

    def _design(self) -> Any:
        model, width, new = self.model, len(self.model.labels), to_host(self._table)
        if self.encoding:
            X = read_design(self.encoding.apply(new), "new")[0]
        else:
            flat = isinstance(new, list | tuple) or getattr(new, "ndim", 0) == 1
            if flat and len(new) == width and np.ndim(new[:1]) == 1 and not _has_fields(new):
                new = np.ma.atleast_2d(new) if has_mask(new) else np.atleast_2d(new)
            X = read_design(new, "new", model.column_names)[0]
        if X.shape[1] != width:
            raise ValueError(f"new has {X.shape[1]} columns, but the model was fitted to {width}.")
        if not X.shape[0]:
            raise ValueError("new has no rows.")
        Columns.of(X, "new", model.labels)
        return X

    def _own_offset(self) -> Array | None:
        offset = self.encoding.offset(self._table) if self.encoding else None
        if offset is None and self.model.rows.offset is not None:
            raise ValueError("The model has an offset, so give offset= for the new rows too.")
        return offset

    def keep_only(self, row: int) -> None:
        if row >= self.X.shape[0]:
            raise ValueError(f"row is {row}, but new has only {self.X.shape[0]} rows.")
        self._chosen = slice(row, row + 1)
        self.X = self.X[self._chosen]
        self.offset = None if self.offset is None else self.offset[self._chosen]

    def responses(self, y: Any = None) -> Array:
        """As the family reads them; or for counts of trials, (successes, failures) in each row."""
        model = self.model
        if y is not None and self.has_trials:
            raise ValueError("Give the successes and failures as columns of the table, not as y.")
        if y is not None:
            check_aligned(self.X.shape[0], new=self._frame, y=y)
            return self._encoded(read_column("y", [y] if np.isscalar(y) else y))
        if self._fitted:
            own = np.asarray(to_host(model.rows.weights if self.has_trials else model.rows.y)[:])
            return (own.reshape(2, -1).T if self.has_trials else own)[self._chosen]
        if not self.encoding:
            raise ValueError("Give y, the responses of the new rows.")
        if self.has_trials:
            return self.encoding.trials(self._table)[self._chosen]
        return self._encoded(self.encoding.response(self._table))

    def _encoded(self, column: Any) -> Array:
        return response.encode(column, self.model.family.response, self.model.classes)


def _has_fields(data: Any) -> bool:
    return bool(getattr(getattr(data, "dtype", None), "names", None))
