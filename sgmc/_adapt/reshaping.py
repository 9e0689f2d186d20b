"""Fitting a metric to a sample, with a centring if that makes the density more normal."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from sgmc._core import Array, Centring, Density, Metric
from sgmc._core.centring import LOG_SCALE

from .centring_fit import fit_centring
from .metric_fit import refit
from .mixing import largest_sd
from .pilot import Pilot, PilotState

# A centring is looked for if the condition is above the first, and kept if it gains the second.
CURVED, LEAST_GAIN = 1.5, 1.2
# A neck is looked into as far as this many sds from the draws.
DEEP = 3.0
# A neck that the draws have missed is looked for above this misfit, with about so many of them.
SKEWED, NECK_DRAWS = 0.6, 200
# A tail is flat if the log density falls by less than this over so many sds. It then holds a
# noticeable part of the variance beyond 5 sds. So many tails are looked at.
FLAT_FALL, FAR, MOST_TAILS = 16.0, 10.0, 16
# Beyond this, there is not the memory or the time to pool windows, or to look for a centring.
MOST_DIM = 20_000
# The misfit of a density that is as good as normal, and the width up to which rotation serves one.
NORMAL, WIDEST_ROTATED = 0.05, 2.0


class Form(NamedTuple):
    """A `metric`, and the best one that is `plain`, with no centring. `width` and `misfit` are
    those of its sample, over the sd of a standard normal at their temperature."""

    metric: Metric
    plain: Metric
    width: float
    misfit: float

    @property
    def hubs(self) -> int:
        return len(self.metric.centring.hubs) if self.metric.centring else 0

    @property
    def is_normal(self) -> bool:
        """With a centring that cannot be told, since a slight error grows in a neck."""
        return self.misfit < NORMAL and not self.hubs


class Sample(NamedTuple):
    """Draws and the target's gradients at them, shaped (chains, draws, dim)."""

    x: Array
    g: Array

    @property
    def size(self) -> int:
        return self.x.shape[0] * self.x.shape[1]

    def rows(self) -> tuple[Array, Array]:
        return self.x.reshape(-1, self.x.shape[2]), self.g.reshape(-1, self.x.shape[2])

    def followed_by(self, other: "Sample") -> "Sample":
        return Sample(*(np.hstack(parts) for parts in zip(self, other, strict=True)))

    def width(self, metric: Metric) -> float:
        """The largest sd of the draws in the metric."""
        u = metric.from_target(self.x)
        return largest_sd(u - u.mean(axis=(0, 1)))

    def misfit(self, metric: Metric) -> float:
        """The largest sd of u + g, which is zero on a whitened normal however few the draws."""
        sums = metric.from_target(self.x) + metric.gradient_in(*self)
        return largest_sd(sums - sums.mean(axis=(0, 1)))

    def condition(self, metric: Metric, T: float = 1.0) -> float:
        """The largest sd of the draws times that of the gradients, which is 1 on a whitened normal
        density. The steps that a draw takes grow in proportion. A flat one's width counts too."""
        stiffness = max(largest_sd(metric.gradient_in(*self)), T**0.5)
        return self.width(metric) * stiffness / T


def reshaped(pilot: Pilot, state: PilotState, old: Form, sample: Sample) -> Form:
    (x, g), T, work = sample.rows(), state.temperature, state.gradient_work
    metric = plain = refit(old.plain, x, old.plain.pull(g), T, work)[0]
    if _may_centre(pilot, state):
        metric = _centred(pilot.guarded, sample, plain, work)
    return _form(pilot, sample, metric, plain, T)


def with_any_neck(
    pilot: Pilot, state: PilotState, form: Form, sample: Sample, earlier: Centring | None
) -> Form:
    """A neck with a percent of the mass may decide an sd, and yet not show in the condition of the
    draws, which seldom get there. So any centring is kept that shows it to be a flat tail."""
    if not (_may_centre(pilot, state) and form.misfit > (NORMAL if form.hubs else SKEWED)):
        return form
    density, every = pilot.guarded, math.ceil(sample.size / NECK_DRAWS)
    x, g = (rows[::every] for rows in sample.rows())
    for centring in chain([form.metric.centring, earlier], _deeper_fits(density, x, g)):
        if centring and _has_flat_neck(density, centring, x):
            if centring is not form.metric.centring:
                metric = _metric_after(centring, *sample.rows(), state.gradient_work)
                form = _form(pilot, sample, metric, form.plain, state.temperature)
            return form._replace(width=max(form.width, WIDEST_ROTATED))
    return form


def _deeper_fits(density: Density, x: Array, g: Array) -> Iterator[Centring]:
    """Each leads the next further into the neck, for as long as that brings in hubs or members."""
    centring, size = fit_centring(x, g), 0
    while centring:
        yield centring
        if centring.terms.size <= size:
            return
        size, centring = centring.terms.size, _refitted_down_the_neck(density, centring, x, g)


def _may_centre(pilot: Pilot, state: PilotState) -> bool:
    return state.temperature == 1 and state.one_mode and pilot.dim <= MOST_DIM


def _form(pilot: Pilot, sample: Sample, metric: Metric, plain: Metric, T: float) -> Form:
    metric = on_the_mean(metric, sample.x, metric.gradient_in(*sample))
    misfit = sample.misfit(metric) / T**0.5
    width = min(sample.width(metric) / T**0.5, 1 + misfit)
    if _has_flat_tail(pilot.guarded, sample, metric, T):
        # It is far wider than the sd, and a rotation would turn back short of its end.
        width = max(width, WIDEST_ROTATED)
    return Form(metric, plain, width, misfit)


def _has_flat_tail(density: Density, sample: Sample, metric: Metric, T: float) -> bool:
    """Along the axes that the draws went furthest on. Draws that are few could not show it."""
    reach = np.abs(metric.from_target(sample.x)).max(axis=(0, 1))
    axes = 1.0 * (np.argsort(-reach)[:MOST_TAILS, None] == np.arange(len(reach)))
    x = metric.to_target(FAR * T**0.5 * np.vstack([0 * reach, axes, -axes]))
    centre, *far = (density.log_density(x) + metric.log_jacobian(x)) / T
    return bool((np.array(far) > centre - FLAT_FALL).any())


def _has_flat_neck(density: Density, centring: Centring, x: Array) -> bool:
    if not len(far := _down_the_neck(centring, x[::4], FAR)):
        return False
    here, there = (density.log_density(at) + centring.log_jacobian(at) for at in (x[::4], far))
    return bool(np.median(here - there) < FLAT_FALL)


def on_the_mean(metric: Metric, draws: Array, gradients: Array) -> Metric:
    """The same axes about the density's mean, which is where a rotation must turn.

    The gradients are in the metric. As a control variate they find a normal's mean exactly. But at
    an edge of the support their own mean is not 0, so they may correct only what chance explains.
    """
    u, g = metric.from_target(draws), gradients - gradients.mean(axis=(0, 1))
    slopes = (u * g).sum(axis=(0, 1)) / (g * g).sum(axis=(0, 1))
    chance = 6 * u.std(axis=(0, 1)) / u[..., 0].size ** 0.5
    correction = np.clip(np.nan_to_num(slopes * gradients.mean(axis=(0, 1))), -chance, chance)
    return replace(metric, centre=metric.centre + metric.forward(u.mean(axis=(0, 1)) - correction))


def _centred(density: Density, sample: Sample, plain: Metric, work: float) -> Metric:
    """`plain` has been fitted to the same sample, and is returned unless a centring betters it."""
    (x, g), condition = sample.rows(), sample.condition(plain)
    # Noise raises the condition of a wide normal density, but not its misfit.
    is_curved = condition > CURVED and sample.misfit(plain) > NORMAL
    if not (is_curved and (centring := fit_centring(x, g))):
        return plain
    centred = _metric_after(centring, x, g, work)
    reached = sample.condition(centred)
    if not reached < condition / LEAST_GAIN:
        return plain
    if again := _refitted_down_the_neck(density, centring, x, g):
        thorough = _metric_after(again, x, g, work)
        return thorough if sample.condition(thorough) < LEAST_GAIN * reached else centred
    return centred


def _refitted_down_the_neck(
    density: Density, centring: Centring, x: Array, g: Array
) -> Centring | None:
    """Draws seldom reach a neck, and a term that is missed for that is what keeps them out."""
    if not len(deep := _down_the_neck(centring, x[::4], DEEP)):
        return None
    return fit_centring(np.vstack([x, deep]), np.vstack([g, density.gradient(deep)]))


def _metric_after(centring: Centring, x: Array, g: Array, work: float) -> Metric:
    y, pulled = centring.from_target(x), centring.pull(x, g)
    scaled = Metric.scaled(y.mean(axis=0), np.sqrt(y.std(axis=0) / pulled.std(axis=0)))
    return replace(refit(scaled, y, scaled.pull(pulled), 1.0, work)[0], centring=centring)


def _down_the_neck(centring: Centring, x: Array, depth: float) -> Array:
    """The same points with any hub that most sets the scales moved `depth` sds to narrow them."""
    y, sds = centring.from_target(x), x[:, centring.hubs].std(axis=0)
    rates = centring.terms[..., LOG_SCALE].sum(axis=0) * sds
    k = np.abs(rates).argmax()
    y[:, centring.hubs[k]] -= depth * sds[k] * np.sign(rates[k])
    return centring.to_target(y) if rates[k] else x[:0]
