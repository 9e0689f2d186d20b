"""A density's width and stiffness, and its gradient's noise, from a few hundred draws."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sgmc._core import Array

from .mixing import largest_variance

# Up to this many coordinates, the largest of their variances is no accident.
FEW_COORDINATES = 64


class Shape(NamedTuple):
    """In the pilot's metric, with any RMSprop scale, and per unit of temperature.

    A whitened Gaussian has a width and a stiffness of 1.
    """

    width: float  # the largest sd
    stiffness: float  # the largest curvature
    noise: float  # the gradient estimate's largest variance
    mean_noise: float  # and its mean over the coordinates

    @classmethod
    def of(cls, u: Array, g: Array, again: Array, errors: Array, T: float) -> "Shape":
        """From draws, two estimates of their gradients, and differences between two estimates."""
        # The fourth moment answers to a rare steep wall, which the variance averages away. A
        # product of two estimates leaves out their own rare errors.
        stiffness = max(_widest(g), _largest(g * again, lambda s: np.sqrt(_mean_square(s) / 3)))
        width = math.sqrt(_widest(u - u.mean(axis=0)) / T)
        noise, mean_noise = _widest(errors) / 2, _mean_square(errors).mean() / 2
        return cls(width, stiffness / T, min(noise / T, 1e30), min(mean_noise / T, 1e30))


def _mean_square(samples: Array) -> Array:
    return (samples * samples).mean(axis=0)


def _largest(samples: Array, statistic: Callable[[Array], Array]) -> float:
    """Of a statistic of each coordinate. The largest of many is so mostly by chance, so each half
    of the samples picks the largest few, and the other half measures them."""
    halves, dim = np.array([*map(statistic, np.array_split(samples, 2))]), samples.shape[1]
    ranked = np.take_along_axis(halves, np.argsort(-halves[::-1]), axis=1).mean(axis=0)
    counts = 4 ** np.arange(1 + int(math.log(dim, 4)))
    plain = statistic(samples).max() * min(1, FEW_COORDINATES / dim)
    return float(max(plain, (ranked.cumsum()[counts - 1] / counts).max()))


def _widest(samples: Array) -> float:
    """The largest mean square in any direction."""
    trimmed = np.fmin(1, _largest(samples, _mean_square) / _mean_square(samples))
    return largest_variance(samples * np.sqrt(trimmed))
