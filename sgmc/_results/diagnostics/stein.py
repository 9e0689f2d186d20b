"""Kernel Stein discrepancy, with the inverse multiquadric kernel (Gorham and Mackey, 2017)."""

import numpy as np

from sgmc._adapt.bias import whiten
from sgmc._core.validation import Array, at_most, whole

from ..result import Result

MOST_POINTS = 200_000


def stein_discrepancy(result: Result, points: int) -> float:
    result.need_target("stein_discrepancy")
    x = result.spaced(whole("points", points, 2))
    check_points(x.size // x.shape[-1])
    g = result.gradients(x) / (result.stats["temperature"][-1] or 1)
    return discrepancy(*(a.reshape(-1, x.shape[-1]) for a in whiten(x, g)))


def check_points(count: int) -> None:
    at_most("The number of points", count, MOST_POINTS, "The time grows as its square. Give fewer.")


def discrepancy(x: Array, g: Array) -> float:
    """For points and their scores, both (n, dim), under the kernel (1 + |x - y|^2)^(-1/2)."""
    n, dim = x.shape
    check_points(n)
    height = min(256, 2**22 // n)
    squares, own, total = (x * x).sum(axis=1), (x * g).sum(axis=1), 0.0
    for start in range(0, n, height):
        rows = slice(start, start + height)
        distance = np.maximum(squares[rows, None] + squares - 2 * x[rows] @ x.T, 0)
        q = 1 / (1 + distance)
        mixed = own[rows, None] + own - x[rows] @ g.T - g[rows] @ x.T
        total += (np.sqrt(q) * (g[rows] @ g.T + q * (mixed + dim - 3 * q * distance))).sum()
    return float(np.sqrt(total) / n)
