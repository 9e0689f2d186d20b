"""Fitting a metric to a sample, with a centring if that makes the density more normal."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sgmc._core import Array, Density, Metric

from .centring_fit import fit_centring
from .metric_fit import refit
from .mixing import largest_sd

# A centring is looked for if the condition is above the first, and kept if it gains the second.
CURVED, LEAST_GAIN = 1.5, 1.2
# A tail is flat if the log density falls by less than this over so many sds, as that of a Student-t
# does with under 6 degrees of freedom. So many tails are looked at.
FLAT_FALL, FAR, MOST_TAILS = 15.0, 20.0, 16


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

    def condition(self, metric: Metric) -> float:
        """The largest sd of the draws times that of the gradients. It is the temperature on a
        whitened normal density, and the steps that a draw takes grow in proportion."""
        return self.width(metric) * largest_sd(metric.gradient_in(*self))


def has_flat_tail(density: Density, sample: Sample, metric: Metric, T: float) -> bool:
    """Whether a tail falls off like a power, along the axes that the draws went furthest on. Draws
    that are few could not show it."""
    reach = np.abs(metric.from_target(sample.x)).max(axis=(0, 1))
    axes = 1.0 * (np.argsort(-reach)[:MOST_TAILS, None] == np.arange(len(reach)))
    x = metric.to_target(FAR * T**0.5 * np.vstack([0 * reach, axes, -axes]))
    centre, *far = (density.log_density(x) + metric.log_jacobian(x)) / T
    return bool((np.array(far) > centre - FLAT_FALL).any())


def on_the_mean(metric: Metric, draws: Array, gradients: Array) -> Metric:
    """The same axes about the density's mean, which is where a rotation must turn. The gradients,
    which are in the metric, have mean 0. As a control variate they find a normal's mean exactly."""
    u, g = metric.from_target(draws), gradients - gradients.mean(axis=(0, 1))
    slopes = np.nan_to_num((u * g).sum(axis=(0, 1)) / (g * g).sum(axis=(0, 1)), posinf=0, neginf=0)
    mean = (u - slopes * gradients).mean(axis=(0, 1))
    return replace(metric, centre=metric.centre + metric.forward(mean))


def centred_metric(sample: Sample, plain: Metric, work: float) -> Metric:
    """`plain` has been fitted to the same sample, and is returned unless a centring betters it."""
    (x, g), condition = sample.rows(), sample.condition(plain)
    if not (condition > CURVED and (centring := fit_centring(x, g))):
        return plain
    y, pulled = centring.from_target(x), centring.pull(x, g)
    scaled = Metric.scaled(y.mean(axis=0), np.sqrt(y.std(axis=0) / pulled.std(axis=0)))
    centred = replace(refit(scaled, y, scaled.pull(pulled), 1.0, work)[0], centring=centring)
    return centred if sample.condition(centred) < condition / LEAST_GAIN else plain
