"""Finding the mode, and the basis that whitens the density there."""

from collections.abc import Callable

import numpy as np

from ..linear import Basis
from ..minibatch import Minibatch
from ..targets.base import BaseTarget
from ..targets.own.model import Model
from ..targets.regression.glm import GLM
from ..validation import Array, listing
from .curvature import (
    DENSE_LIMIT,
    Fit,
    Local,
    Mapper,
    diagonal_precision,
    expand_by_differences,
    expand_regression,
    first_order,
    probe_scales,
    stretched_basis,
    whitening,
)
from .search import check_proper, search

# Squared distances from the mode, in posterior sds. A control variate is unbiased about any
# centre, so sampling needs no more than to be close.
NEAR = 0.05
EXACT = 1e-10
# Progress that stalls below this is lost in rounding error.
ROUNDING = 1e-4
# A full gradient of less work than this makes exact HMC quick, so nothing else is tried.
SMALL_WORK = 2e5


def fit_for_tuning(
    target: BaseTarget, mapper: Mapper, minibatch: Minibatch | int | None, starts: Array | None
) -> Fit | None:
    """The mode, where it is worth finding and a fair summary of the posterior."""
    if isinstance(target, Model):
        # The caller's likelihood may have any shape. Where all the data is cheap, assume none.
        if minibatch is None and target._work(None) <= SMALL_WORK:
            check_proper(target, starts)
            return None
        fit, shared = search(target, starts, NEAR)
        return None if shared and not getattr(minibatch, "needs_mode", False) else fit
    return find_mode(target, mapper) if isinstance(target, GLM) else None


def find_mode(target: BaseTarget, mapper: Mapper, tolerance: float = NEAR) -> Fit | None:
    """None if there is no mode to be found. Raises if a flat prior leaves no posterior."""
    if isinstance(target, Model):
        return search(target, None, tolerance).fit
    if not isinstance(target, GLM):
        start = target._start()
        basis = Basis.scaled(start, probe_scales(target, start))
        return _newton(target, basis, lambda at: expand_by_differences(target, at), tolerance)

    def expand(at: Basis) -> Local:
        local = expand_regression(target, at, mapper)
        if np.isfinite(local.precision).all() and whitening(local.precision)[1][0] < -1e-9:
            safe = expand_regression(target, at, mapper, concave=True)
            return local._replace(precision=safe.precision)
        return local

    flat, start = target._prior.is_flat, target._start()
    if (intercept := target._columns.intercept) is not None and target._family.predictors == 1:
        start[intercept] = target._level / target._columns.mean[intercept]
        if target._family.response == "real":
            start[-1] = np.log(target._unit)
    if target.dim > DENSE_LIMIT:
        fit = _quasi_newton(target, start)
    else:
        fit = _newton(
            target, Basis.scaled(start, _units(target)), expand, EXACT if flat else tolerance
        )
    if (
        fit
        and target._family.response == "real"
        and fit.basis.centre[-1] < np.log(target._unit) - 28
    ):
        # The data are fitted to rounding error, and sigma has run off to zero.
        fit = None
    if flat and fit is None:
        raise _improper(target, np.ones(target.dim), "the likelihood has no maximum")
    return fit


def _units(model: GLM) -> Array:
    """The change in each parameter that moves a predictor by its natural unit."""
    units = np.tile(model._unit / model._columns.typical_change(), model._family.predictors)
    return np.append(units, [1.0] * (model.dim - len(units)))


def _newton(
    target: BaseTarget, basis: Basis, expand: Callable[[Basis], Local], tolerance: float
) -> Fit | None:
    flat = target if isinstance(target, GLM) and target._prior.is_flat else None
    local, was_singular, last_distance = expand(basis), False, np.inf
    for _ in range(200):
        if not (np.isfinite(local.precision).all() and np.isfinite(local.value)):
            return None
        factor, eigenvalues = whitening(local.precision)
        basis = basis.refined(basis.centre, factor)
        step = basis.pull(local.gradient)
        distance, singular = float(step @ step), abs(eigenvalues[0]) < 1e-12
        if flat and singular and was_singular:
            cause = "columns are duplicated, constant beside the intercept, or all zero"
            raise _improper(flat, basis.sds / _units(flat), cause)
        if distance < tolerance and eigenvalues[0] < -1e-9:
            step = np.ones(target.dim) / target.dim**0.5  # off a saddle or a trough
        elif distance < tolerance and not singular:
            # Towards a true mode the steps shrink ever faster. Towards infinity they stay long.
            stride = np.abs(basis.forward(step)) / _units(flat) if flat else np.zeros(1)
            if flat and stride.max() > 0.01 and distance > 0.01 * last_distance:
                raise _improper(flat, stride, "the outcomes are perfectly separated")
            return Fit(basis, local.expansion)
        elif 0.8 * last_distance < distance < ROUNDING and not singular:
            return Fit(basis, local.expansion)
        # The full step nearly always holds, so its expansion doubles as its test.
        floor = local.value - ROUNDING - 1e-12 * abs(local.value)
        moved = Basis(basis.to_target(step), basis.forward, basis.inverse)
        local = expand(moved)
        if not local.value >= floor:
            centre = _backtrack(target, basis, step, floor)
            if centre is None:
                return None
            moved = Basis(centre, basis.forward, basis.inverse)
            local = expand(moved)
        basis, was_singular, last_distance = moved, singular, distance
    return None


def _backtrack(target: BaseTarget, basis: Basis, step: Array, floor: float) -> Array | None:
    for shrink in 0.3 ** np.arange(1, 40):
        x = basis.to_target(shrink * step)[None]
        value = target._log_density(x, True) if isinstance(target, GLM) else target._log_density(x)
        if value[0] >= floor:
            return x[0]
    return None


def _improper(model: GLM, blame: Array, cause: str) -> ValueError:
    names = [name for name, size in zip(model.names, blame, strict=True) if size > blame.max() / 30]
    return ValueError(
        "With a Flat prior there is no proper posterior: the data do not pin down "
        f"{listing(names)}, because {cause}. Use a proper prior (prior=None gives the default), "
        "or drop columns."
    )


def _quasi_newton(model: GLM, x: Array) -> Fit | None:
    """L-BFGS for the mode, then a diagonal basis with its worst directions put right."""
    import scipy.optimize

    def objective(u: Array) -> tuple[float, Array]:
        point = (x + scale * u)[None]
        return -model._log_density(point, True)[0], -scale * model._gradient(point, True)[0]

    for _ in range(6):
        precision = diagonal_precision(model, x)
        loose = precision * _units(model) ** 2 < 1e-4
        if model._prior.is_flat and loose.any():
            raise _improper(model, 1.0 * loose, "columns are all zero or separate the outcomes")
        scale = precision**-0.5
        options = {"maxiter": 100, "ftol": 0, "gtol": 1e-6 if model._prior.is_flat else 1e-3}
        found = scipy.optimize.minimize(
            objective, 0 * x, jac=True, method="L-BFGS-B", options=options
        )
        if np.abs(found.x).max() < 0.1:
            break
        x = x + scale * found.x
    else:
        return None

    basis, values, directions = stretched_basis(lambda at: model._gradient(at, True), x, scale)
    if model._prior.is_flat and values.min(initial=1) < 1e-8:
        raise _improper(model, np.abs(directions[0]), "columns are linearly dependent")
    return Fit(basis, first_order(model, x))
