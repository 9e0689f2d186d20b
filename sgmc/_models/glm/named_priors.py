"""A regression's priors as the caller states them: one for all the coefficients, or some by name.

A coefficient that is named has just the prior stated, independent of the others. Those keep their
marginal under the default, which in every direction is at least as wide as the whole default. To
condition on the named ones instead would move the others' priors with the value that is stated.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from sgmc._core import Array
from sgmc._core.marginal_priors import combined, default_marginals, split
from sgmc._core.priors import Prior, PriorDensity, given_or_default, is_default, prior_density
from sgmc._core.validation import listing
from sgmc._results.names import coordinates, members_of

from . import default_priors
from .regression import Regression, TermColumns

GivenPrior = Prior | Mapping[str, Prior] | None
MOST_SHOWN = 8


class RegressionPriors:
    """`densities` has the prior of each block of parameters."""

    def __init__(
        self,
        model: Regression,
        labels: Sequence[str],
        terms: list[TermColumns] | None,
        prior: GivenPrior,
        scale_prior: Prior | None,
    ) -> None:
        if not isinstance(prior, Prior | Mapping | None):
            raise TypeError(
                "prior must be a prior such as sgmc.Normal(0, 1), or a dict of them by name, not "
                f"{prior!r:.200}."
            )
        if scale_prior is not None:
            check_prior("scale_prior", scale_prior)
        self._names, self._shape = model.names, (len(labels), model.family.predictors)
        self._whole = prior if isinstance(prior, Prior) else None
        self._default: PriorDensity | None = None
        self._stated: list[Prior | None] = [None] * (len(labels) * model.family.predictors)

        columns = labels if model.family.is_multiclass else ()
        named = by_name(prior, model.names, columns) if isinstance(prior, Mapping) else {}
        self._scale = _scale_prior(model, named.pop(len(self._stated), None), scale_prior)
        self.states_scale = bool(self._scale and not is_default(self._scale))
        if self._whole:
            self.densities = {"coefficients": prior_density(self._whole, "prior", *self._shape)}
        else:
            self.densities = {"coefficients": self._fill_in(model, terms, named)}
        if self._scale:
            self.densities["scale"] = prior_density(self._scale, "scale_prior", 1)

    def _fill_in(
        self, model: Regression, terms: list[TermColumns] | None, named: dict[int, "Named"]
    ) -> PriorDensity:
        is_stated = np.zeros(len(self._stated), bool)
        is_stated[[j for j, (_, prior) in named.items() if not is_default(prior)]] = True
        if not is_stated.all():
            in_all_classes = np.asarray(is_stated.reshape(self._shape[::-1]).all(axis=0))
            self._default = default_priors.coefficient_prior(model, terms, in_all_classes)
        has_marks = len(named) > is_stated.sum()
        marginals = default_marginals(self._default) if self._default and has_marks else []
        for j, (_, prior) in named.items():
            prior = prior if is_stated[j] else given_or_default(prior, marginals[j])
            self._stated[j] = None if is_default(prior) else prior
        if self._default and not any(self._stated):
            return self._default
        return combined(self._stated, self._default, self._describe(named))

    def _describe(self, named: dict[int, "Named"]) -> str:
        keys: dict[str, dict[str, None]] = defaultdict(dict)
        for j, prior in enumerate(self._stated):
            if prior:
                keys[repr(prior)][named[j][0]] = None
        parts = [f"{text} on {listing(keys[text], 4)}" for text in list(keys)[:MOST_SHOWN]]
        if len(keys) > MOST_SHOWN:
            parts.append(f"{len(keys) - MOST_SHOWN:,} more, which are in model.priors")
        if self._default and not all(self._stated):
            parts.append(f"the rest as under {self._default.text}")
        return "; ".join(parts)

    def each(self) -> dict[str, Prior]:
        """Every parameter's, by name."""
        if self._whole:
            priors = split(self._whole, "prior", *self._shape)
        else:
            marginals = default_marginals(self._default) if self._default else []
            priors = [prior or marginals[j] for j, prior in enumerate(self._stated)]
        return dict(zip(self._names, [*priors, *filter(None, [self._scale])], strict=True))


# The key of a dict of priors, and its prior on one of the coordinates that it stands for.
Named = tuple[str, Prior]


def by_name(
    priors: Mapping[str, Prior], names: Sequence[str], columns: Sequence[str] = ()
) -> dict[int, Named]:
    """For each place in `names` that has a prior. Under softmax, `columns` are those of one class.

    A key for fewer coordinates overrides one for more, and any stated prior overrides a default.
    """
    entries = [(str(key), check_prior(f"prior[{key!r}]", value)) for key, value in priors.items()]
    groups = _places([key for key, _ in entries], names, columns)
    order = sorted(range(len(entries)), key=lambda k: (is_default(entries[k][1]), len(groups[k])))
    found: dict[int, Named] = {}
    for k in order:
        (key, prior), places = entries[k], groups[k]
        if not is_default(prior) and all(j in found for j in places):
            others = listing(dict.fromkeys(found[j][0] for j in places), 4)
            raise ValueError(
                f"prior[{key!r}] would have no effect, since prior also has {others}. Remove the "
                "entries that are not meant."
            )
        classes = len({j // len(columns) for j in places}) if columns else 1
        repeats = 1 if len(places) % classes else classes
        each = split(prior, f"prior[{key!r}]", len(places) // repeats, repeats)
        for j, own in zip(places, each, strict=True):
            found.setdefault(j, (key, own))
    return found


def check_prior(label: str, prior: object) -> Prior:
    if not isinstance(prior, Prior):
        raise TypeError(f"{label} must be a prior such as sgmc.Normal(0, 1), not {prior!r:.200}.")
    return prior


def _places(keys: list[str], names: Sequence[str], columns: Sequence[str]) -> list[list[int]]:
    """As a summary reads names. Under softmax a column or a term stands for it in every class."""
    in_classes: dict[str, Array] = {}
    if columns:
        starts = np.arange(0, len(names), len(columns))[:, None]
        place_of = {column: [j] for j, column in enumerate(columns)}
        for key in set(keys) - set(names):
            if own := place_of.get(key) or members_of(key, columns):
                in_classes[key] = (starts + own).ravel()
    try:
        groups = iter(coordinates([key for key in keys if key not in in_classes], names))
    except KeyError as error:
        raise ValueError(f"prior has a name that the model lacks. {error.args[0]}") from None
    return [in_classes[key].tolist() if key in in_classes else next(groups) for key in keys]


def _scale_prior(model: Regression, named: Named | None, given: Prior | None) -> Prior | None:
    if not model.family.scale_name:
        if given is not None:
            raise ValueError(
                f"The {model.family.name} family has no scale parameter for a scale_prior."
            )
        return None
    if named and given and not is_default(named[1]):
        raise ValueError(f"Both prior[{named[0]!r}] and scale_prior are given. Give only one.")
    return given_or_default(given or (named and named[1]), default_priors.scale_prior(model.unit))
