"""Checks on a caller's own functions, made at the starting points."""

from typing import TYPE_CHECKING

import numpy as np

from ..errors import warn
from ..validation import Array
from . import records
from .base import BaseTarget

if TYPE_CHECKING:
    from .model import Model

# The caller's names for the gradient and for the density.
Labels = tuple[str, str]
OF_TARGET = ("gradient", "log_density")
OF_ROWS = ("gradient", "log_likelihood")
OF_PRIOR = ("prior_gradient", "log_prior")


def check_finite(target: BaseTarget, start: Array, labels: Labels = OF_TARGET) -> None:
    asked = [(labels[1], target._log_density)] * target._has_log_density
    for name, function in [*asked, (labels[0], target._gradient)]:
        values = function(start).reshape(len(start), -1)
        for chain, j in np.argwhere(~np.isfinite(values))[:1]:
            raise ValueError(
                f"{name} is {values[chain, j]} at the starting point of chain {chain}. Give "
                "an init where the density is positive and smooth, or give bounds."
            )


def compare_with_differences(target: BaseTarget, start: Array, labels: Labels = OF_TARGET) -> None:
    """Warn unless some width of difference agrees with the gradient."""
    rng = np.random.default_rng(0)
    # Starts are often points of symmetry, where even a wrong gradient is zero.
    x = (start + 0.05 * rng.uniform(0.5, 1, target.dim))[None]
    if not np.isfinite(target._log_density(x)[0]):
        x = start[None]
    gradient = target._gradient(x)[0]
    if not np.array_equal(gradient, target._gradient(x)[0]):
        return  # noisy by design
    for group in np.array_split(np.arange(target.dim), min(target.dim, 32)):
        direction = np.zeros(target.dim)
        direction[group] = np.where(gradient[group] < 0, -1, 1)
        claimed, slopes = gradient @ direction, []
        for width in (1e-5, 1e-3, 1e-7, 1e-2, 1e-9):
            up, down = target._log_density(x + np.outer([width, -width], direction))
            slopes.append((up - down) / (2 * width))
            rounding = 1e-15 * abs(up) / width if width > 1e-6 else 0
            if abs(slopes[-1] - claimed) <= 0.01 * abs(claimed) + rounding:
                break
        else:
            if not np.isfinite(slopes[0]):
                continue
            sign = direction[group[0]]
            remedy = (
                "The sign is wrong: give the gradient of the log density, not of the energy."
                if abs(slopes[0] + claimed) < 0.1 * claimed
                else "Check both functions."
            )
            warn(
                f"{labels[0]} disagrees with {labels[1]} along {target.names[group[0]]}"
                f"{' and the coordinates after it' * (len(group) > 1)}: it gives "
                f"{sign * claimed:.4g}, and finite differences give {sign * slopes[0]:.4g}. "
                + remedy
            )
            return


def check_model(model: "Model", start: Array, thorough: bool) -> None:
    rng = np.random.default_rng(0)
    # Nearby, since at a point of symmetry many a wrong function is right.
    _check_rows(model, start[0] + 1e-3 * rng.uniform(0.5, 1, model.dim))
    check_finite(model._prior, start, OF_PRIOR)
    check_finite(model, start[:16], OF_ROWS)
    if not thorough:
        return
    if model._prior.log_prior and model._prior.prior_gradient and not model._prior.derived:
        compare_with_differences(model._prior, start[0], OF_PRIOR)
    if model._likelihood.has_values and model._likelihood.needs_check:
        # A few rows show a mistake as well as all, and a prior would only hide it.
        rows = np.linspace(0, model.n_rows - 1, min(model.n_rows, 1000)).astype(int)
        some = model._with_rows(records.take(model._data, rows))
        some._assemble(model._likelihood, model._prior.flattened())
        compare_with_differences(some, start[0], OF_ROWS)


def _check_rows(model: "Model", u: Array) -> None:
    """Batches of two sizes expose a wrong shape, whatever it happens to equal on all the data."""
    likelihood, x = model._likelihood, model._plain(u)
    rows = np.linspace(0, model.n_rows - 1, 7).astype(int)
    asked = [("log_likelihood", likelihood.values)] * likelihood.has_values
    for name, function in asked + [("gradient", likelihood.scores)] * likelihood.needs_check:
        try:
            many, again, few = (
                function(x, records.take(model._data, at)) for at in (rows, rows, rows[:1:-1])
            )
        except Exception as error:
            error.add_note(
                "sgmc was trying the model on batches of 7 and 5 rows. Its functions get the point "
                "and then any rows in any order, so all that belongs to a row, such as the index "
                "of its group, must be in data."
            )
            raise
        if not (np.array_equal(many, again) and np.isfinite(many).all()):
            continue  # noisy by design, or another check's business
        if (np.abs(few - many[:1:-1]) > 1e-3 * np.abs(many).max(axis=0) + 1e-6).any():
            raise ValueError(
                f"{name} gives a row a result that depends on the other rows of its batch, or on "
                "their number or order. Do not centre, average or scale by N/n there: sgmc applies "
                "N/n itself. All that belongs to a row, such as its group, must be in data."
            )
