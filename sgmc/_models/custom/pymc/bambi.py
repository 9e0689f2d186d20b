"""What Bambi does to the draws of its PyMC model, so that ours are those that `fit` would give."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import pymc as pm
from pytensor.graph import Variable

from sgmc._core import Array

if TYPE_CHECKING:
    import bambi

Values = TypeVar("Values", Array, Variable)
INNER_MODEL = (
    "This is Bambi's inner model, whose intercept is that of centred predictors. For Bambi's own "
    "intercept, and for its predict, give from_pymc the Bambi model itself."
)


class Centring(NamedTuple):
    """Bambi samples the intercept of centred predictors. `means` are those of each term's."""

    means: dict[str, Array]

    def shift(self, values: Mapping[str, Values], shape: tuple[int, ...]) -> Values:
        """What centring adds to an intercept of this shape, given the terms' coefficients."""
        first, *rest = (
            (values[term].reshape((len(means), -1)).T * means).sum(axis=1)
            for term, means in self.means.items()
        )
        return sum(rest, first).reshape(shape)


class Source(NamedTuple):
    """A PyMC model, with its centred intercepts by name, and the deterministics to leave out."""

    model: pm.Model
    centred: dict[str, Centring]
    left_out: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def read_source(model: object) -> Source:
    library = sys.modules.get("bambi")
    if library and isinstance(model, library.Model):
        return _from_bambi(model)
    if not isinstance(model, pm.Model):
        raise TypeError(
            f"model must be a pymc.Model or a bambi.Model, not a {type(model).__name__}. Give the "
            "one from `with pm.Model() as model:`."
        )
    is_inner = "__obs__" in model.coords and any("Intercept" in v.name for v in model.free_RVs)
    return Source(model, {}, notes=(INNER_MODEL,) if is_inner else ())


def _from_bambi(model: "bambi.Model") -> Source:
    if not model.built:
        model.build()
    centred, parts = {}, model.backend.distributional_components
    for built in parts.values():
        component, X = built.component, built.design_matrix_without_intercept
        if X is None:
            continue
        means, first = {}, 0
        for term in component.common_terms.values():
            width = term.data.size // len(X)
            means[term.alias or term.name] = X[:, first : first + width].mean(axis=0)
            first += width
        intercept = component.intercept_term
        centred[intercept.alias or intercept.name] = Centring(means)
    # These have a value for each row, and `predict` adds them.
    by_row = tuple(built.component.alias or name for name, built in parts.items())
    return Source(model.backend.model, centred, by_row)
