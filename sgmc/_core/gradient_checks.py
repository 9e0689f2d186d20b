"""Checks on a caller's own functions, made at the starting points."""

from collections.abc import Callable

import numpy as np

from .density import Density
from .errors import warn
from .validation import Array

# The caller's names for the gradient and for the density.
Labels = tuple[str, str]
OF_TARGET = ("gradient", "log_density")


def check_finite(
    target: Density,
    start: Array,
    labels: Labels = OF_TARGET,
    detail: Callable[[Array], str] = lambda _: "",
) -> None:
    """`detail` adds to the message, given the point at fault."""
    asked = [(labels[1], target.log_density)] if target.has_log_density else []
    for name, function in [*asked, (labels[0], target.gradient)]:
        values = function(start).reshape(len(start), -1)
        for chain, j in np.argwhere(~np.isfinite(values))[:1]:
            raise ValueError(
                f"{name} is {values[chain, j]} at the starting point of chain {chain}. Give "
                "an init where the density is positive and smooth, or give bounds."
                + detail(start[chain])
            )


def compare_with_differences(target: Density, start: Array, labels: Labels = OF_TARGET) -> None:
    """Warn unless some width of difference agrees with the gradient."""
    rng = np.random.default_rng(0)
    # Starts are often points of symmetry, where even a wrong gradient is zero.
    x = (start + 0.05 * rng.uniform(0.5, 1, target.dim))[None]
    if not np.isfinite(target.log_density(x)[0]):
        x = start[None]
    gradient = target.gradient(x)[0]
    if not np.array_equal(gradient, target.gradient(x)[0]):
        return  # noisy by design
    for group in np.array_split(np.arange(target.dim), min(target.dim, 32)):
        direction = np.zeros(target.dim)
        direction[group] = np.where(gradient[group] < 0, -1, 1)
        claimed, measured = gradient @ direction, []
        for width in (1e-5, 1e-3, 1e-7, 1e-2, 1e-9):
            up, down = target.log_density(x + np.outer([width, -width], direction))
            measured.append((up - down) / (2 * width))
            rounding = 1e-15 * (1 + abs(up)) / width if width > 1e-6 else 0
            if abs(measured[-1] - claimed) <= 0.01 * abs(claimed) + rounding:
                break
        else:
            if not np.isfinite(measured[0]):
                continue
            sign = direction[group[0]]
            remedy = (
                "The sign is wrong: give the gradient of the log density, not of the energy."
                if abs(measured[0] + claimed) < 0.1 * claimed
                else "Check both functions."
            )
            others = " and the coordinates after it" if len(group) > 1 else ""
            warn(
                f"{labels[0]} disagrees with {labels[1]} along {target.names[group[0]]}{others}: "
                f"it gives {sign * claimed:.4g}, and finite differences give "
                f"{sign * measured[0]:.4g}. {remedy}"
            )
            return
