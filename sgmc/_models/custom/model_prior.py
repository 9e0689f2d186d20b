"""A Model's prior: sgmc's prior objects, times any density of the caller's own."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._core.density import Density
from sgmc._core.device import to_host
from sgmc._core.parameters import check_keys, spans
from sgmc._core.priors import Prior, PriorDensity
from sgmc._core.validation import Array, listing

from .convention import Convention, Function
from .likelihood import finite_points
from .returns import differences


class ModelPrior(Density):
    """A target of its own, so that it is checked and probed as any other. It holds the Jacobian."""

    # Whether a Laplace prior's kink is smoothed, for finding the mode.
    rounded = False

    def __init__(
        self,
        convention: Convention,
        prior: Any = None,
        log_prior: Function | None = None,
        prior_gradient: Function | None = None,
        derived: bool = False,
    ) -> None:
        """`derived` functions come from an adapter: they take flat points, and need no check."""
        self.dim, self.names, self.shapes = convention.dim, convention.names, convention.shapes
        self.convention = replace(convention, shapes=None) if derived else convention
        self.derived = derived
        self.log_prior, self.prior_gradient = log_prior, prior_gradient
        self.bounds = convention.bounds
        self.has_log_density = bool(log_prior or not prior_gradient)
        own, texts = bool(log_prior or prior_gradient), []
        self.terms: list[tuple[slice, PriorDensity]] = []
        # The coordinates known to have no proper prior. Two bounds make a flat one proper.
        self.flat = np.full(self.dim, not own)
        if self.bounds:
            self.flat &= ~self.bounds.boxed()
        for label, name, at, given in self._assign(prior, own):
            if not isinstance(given, Prior):
                raise TypeError(
                    f"{label} must be a prior such as sgmc.Normal(0, 1), not {given!r}. Give "
                    "functions of your own as log_prior= and prior_gradient=."
                )
            density = given._density(label, at.stop - at.start)
            self.terms += [(at, density)] * (not density.is_flat)
            self.flat[at] &= density.is_flat
            texts.append(f"{name} ~ {density.text}" if name else density.text)
        self.text = ", ".join(texts + ["your own function"] * own) or "Flat()"

    def _assign(self, prior: Any, own: bool) -> list[tuple[str, str, slice, Any]]:
        if not isinstance(prior, Mapping):
            return [] if prior is None else [("prior", "", slice(0, self.dim), prior)]
        places = spans(self.shapes or dict.fromkeys(self.names, ()))
        check_keys("prior", prior, places, complete=False)
        if not own and (absent := [name for name in places if name not in prior]):
            raise ValueError(
                f"prior lacks the parameter {listing(absent)}. Give sgmc.Flat() if none is meant."
            )
        return [(f"prior[{name!r}]", name, places[name], given) for name, given in prior.items()]

    def independent(self) -> tuple[Array, Function | None]:
        """Each coordinate's kind, loc, inverse scale and df, and what adds any other gradient."""
        table = np.zeros((self.dim, 4))
        for at, density in self.terms:
            parts = density.kind, density.loc, density.inverse_scale, density.df
            table[at] = np.stack(np.broadcast_arrays(*parts), axis=1)
        coupled = [term for term in self.terms if term[1].root is not None]
        own = self.log_prior or self.prior_gradient

        def add_rest(x: Array, total: Array) -> None:
            for at, density in coupled:
                total[at] += density.gradient(x[at])
            if own:
                self._add_own_gradient(x, total)

        return table, add_rest if coupled or own else None

    def for_device(self) -> "ModelPrior":
        moved = copy(self)
        moved.convention = replace(self.convention, device=True)
        return moved

    def log_density(self, u: Array) -> Array:
        x = self.constrain(u)
        total = self.bounds.log_jacobian(u) if self.bounds else np.zeros(len(u))
        for at, density in self.terms:
            total += density.expand(x[:, at], self.rounded)[0]
        if self.log_prior:
            for i in finite_points(x):
                total[i] += self._own_value(x[i])
        return total

    def gradient(self, u: Array) -> Array:
        total = self.plain_gradient(self.constrain(u))
        return self.bounds.pull(u, total) if self.bounds else total

    def plain_gradient(self, x: Array) -> Array:
        """In the caller's units, and with no Jacobian."""
        total = np.zeros(x.shape)
        for at, density in self.terms:
            total[:, at] += (
                density.expand(x[:, at], True)[1] if self.rounded else density.gradient(x[:, at])
            )
        if self.log_prior or self.prior_gradient:
            for i in finite_points(x):
                self._add_own_gradient(x[i], total[i])
        return total

    def _own_value(self, x: Array) -> float:
        assert self.log_prior
        result = self.log_prior(self.convention.point(x))
        return float(to_host(self.convention.numbers("log_prior", result, (), ()))[0])

    def _add_own_gradient(self, x: Array, total: Array) -> None:
        if self.prior_gradient is None:
            total += differences(self._own_value, x, self.bounds)
            return
        result = self.prior_gradient(self.convention.point(x))
        for at, part in self.convention.gradients("prior_gradient", result, ()):
            total[at] += to_host(part)
