"""Generalised linear models."""

from typing import Any

from sgmc._core import families
from sgmc._core.bounds import Bounds
from sgmc._core.density import check_names
from sgmc._core.device import beside, on_device, to_host
from sgmc._core.priors import Prior
from sgmc._core.validation import listing, one_of, positive
from sgmc._data import response
from sgmc._data.design import Rows, read_design
from sgmc._data.long_columns import LongColumn, check_weights, read_beside, read_numbers
from sgmc._data.summaries import Columns
from sgmc._data.tables import Column, check_aligned

from . import default_priors
from .formula import Encoding
from .formula.tabulate import tabulate
from .regression import Regression
from .term_columns import TermColumns
from .weak_prior import weak_prior


class GLM(Regression):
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

    _encoding: Encoding | None = None
    _source = ""  # which rows of a table, and which formula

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
        `missing="drop"` leaves out rows that lack a value the formula uses. For counts of
        trials, the response is "cbind(successes, failures)", under "logistic" or "probit".

        A formula is Python code, which formulaic runs. Take none from an untrusted source.
        """
        data = tabulate(formula, table, family, offset, weights, missing)
        model = cls.__new__(cls)
        model._encoding, model._source = data.encoding, data.source
        model._warnings = data.warnings
        matrix = read_design(data.X, "the design")[0]
        model._read(matrix, data.names, data.y, family, df, data.offset, data.weights)
        model._set_priors(prior, scale_prior, data.terms)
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

    def _set_priors(
        self, prior: Prior | None, scale_prior: Prior | None, terms: list[TermColumns] | None = None
    ) -> None:
        for name, given in (("prior", prior), ("scale_prior", scale_prior)):
            if given is not None and not isinstance(given, Prior):
                raise TypeError(f"{name} must be a prior such as sgmc.Normal(0, 1), not {given!r}.")
        family = self._family
        self._level, self._unit = default_priors.response_scale(
            family, *map(to_host, self._rows[1:])
        )
        if prior is None:
            self._prior = weak_prior(
                self._rows, self._columns, terms, family, self._level, self._unit
            )
        else:
            self._prior = prior._density("prior", len(self._labels), family.predictors)
        self._scale_prior = None
        if family.scale_name:
            scale_prior = scale_prior or default_priors.scale_prior(self._unit)
            self._scale_prior = scale_prior._density("scale_prior", 1)
        elif scale_prior is not None:
            raise ValueError(f"The {self.family} family has no scale parameter for a scale_prior.")

    def _describe(self) -> list[str]:
        name = f"student_t (df {self._family.df:g})" if self._family.df else self.family
        source = self._source or f"{self.n_rows:,} rows"
        lines = [f"Model: {name} regression on {source}"]
        if self.classes and self._family.response == "binary":
            lines.append(f"Event: {self.classes[1]!r}, against {self.classes[0]!r}")
        elif self.classes:
            lines.append(f"Classes: {listing(self.classes)}; the first is the reference")
        if self._rows.weights is not None and not (self._encoding and self._encoding.has_trials):
            total = self._columns.total
            lines.append(f"Weights: they count as repeated rows, and sum to {total:,.10g}")
        lines.append(f"Prior: {self._prior.text}")
        if self._scale_prior:
            lines.append(f"Prior on {self.names[-1]}: {self._scale_prior.text}, positive half")
        return lines
