"""A search for the modes that replica exchange would miss.

Heat shrinks a narrow mode's share by the ratio of the volumes, so hot replicas seldom enter it, and
more seldom carry it down. But one point anywhere in its basin is enough to climb to it from.
"""

from typing import NamedTuple

import numpy as np

from ..linear import Basis
from ..plan.jumps import Modes
from ..targets.base import BaseTarget
from ..targets.mixture import GaussianMixture
from ..targets.regression.glm import GLM
from ..validation import Array
from .curvature import expand_by_differences, probe_scales, whitening
from .uphill import ascend

MOST_MODES = 32
MOST_DIM = 100
# In the units of Backend.work.
MOST_WORK = 1e10
ROUNDS = 8
# The search goes on while it knows only one mode, since the caller expects more.
MOST_ROUNDS = 24
SHELL = 64  # points
CLIMBS_A_ROUND = 2
# A mode with less than this share of the heaviest one's mass is left out.
NEGLIGIBLE = 1e-3


class Found(NamedTuple):
    """Narrowest first. `weights` are estimates of the modes' shares of the mass."""

    bases: tuple[Basis, ...]
    weights: Array


def scout(
    target: BaseTarget, seeds: Array, T: float, hottest: float, points: float, key: int
) -> Found:
    """Climb from `seeds`, and from the oddest of up to `points` points about the modes so far.

    Those spread as a replica's would, at temperatures from `T` to `hottest`.
    """
    dim, rng = target.dim, np.random.default_rng(key)
    bases: list[Basis] = []
    if isinstance(target, GLM) or dim > MOST_DIM or 1e4 * dim * target._work(None) > 10 * MOST_WORK:
        return Found((), np.empty(0))

    def climb_from(starts: Array) -> None:
        for x in starts:
            known = any(_distance(basis, x) < 0.5 for basis in bases)
            peak = None if known or len(bases) == MOST_MODES else _climb(target, x)
            if peak and all(_are_apart(peak, basis) for basis in bases):
                bases.append(peak)

    climb_from(np.vstack([target.means, seeds]) if isinstance(target, GaussianMixture) else seeds)
    # A basin is ever harder to hit as the dimension grows, until no number of points will do.
    each = min(points, 1e4 * 3.0**dim, 8e6 / dim, MOST_WORK / target._work(None)) / ROUNDS
    for done in range(MOST_ROUNDS if bases else 0):
        if done >= ROUNDS and (len(bases) > 1 or done * each >= points):
            break
        about = rng.permutation(len(bases))[:4]
        if shells := int(each / (len(about) * SHELL)):
            radii = np.geomspace((T * dim) ** 0.5, hottest**0.5 * (dim**0.5 + 2), shells + 1)
            for k in about:
                climb_from(_oddest(target, bases[k], radii, rng))
    if not bases:
        return Found((), np.empty(0))
    modes = Modes(bases)
    masses = np.array([_log_mass(target, modes, k, T, rng) for k in range(len(bases))])
    weights = np.exp(masses - masses.max())
    kept = [k for k in np.argsort(modes.log_volumes) if weights[k] > NEGLIGIBLE]
    return Found(tuple(bases[k] for k in kept), weights[kept] / weights[kept].sum())


def _oddest(target: BaseTarget, basis: Basis, radii: Array, rng: "np.random.Generator") -> Array:
    """Of random points in the shells between `radii`, those that most outdo their shell."""
    u = rng.standard_normal((len(radii) - 1, SHELL, target.dim))
    lengths = rng.uniform(radii[:-1, None], radii[1:, None], u.shape[:2])
    u *= (lengths / np.sqrt(np.einsum("ijk,ijk->ij", u, u)))[..., None]
    x = basis.to_target(u.reshape(-1, target.dim))
    heights = np.nan_to_num(target._log_density(x), nan=-1e300, neginf=-1e300).reshape(-1, SHELL)
    low, high = np.quantile(heights, [0.25, 0.75], axis=1)
    excess = (heights.max(axis=1) - high) / (high - low + 1)
    shells = np.argsort(-excess)[:CLIMBS_A_ROUND]
    return x[SHELL * shells + heights[shells].argmax(axis=1)]


def _climb(target: BaseTarget, x: Array) -> Basis | None:
    """Curvatures are taken over half an sd, which gives a flat top or a kink a fair width."""
    basis = Basis.scaled(x, probe_scales(target, x))
    for _ in range(8):
        u, _ = ascend(target, basis, 1e-3, 20)
        basis = Basis(basis.to_target(u), basis.forward, basis.inverse)
        local = expand_by_differences(target, basis, 0.5)
        if not (np.isfinite(local.precision).all() and np.isfinite(local.value)):
            return None
        factor, eigenvalues = whitening(local.precision)
        basis = basis.refined(basis.centre, factor)
        settled = np.abs(np.log(np.linalg.svd(factor, compute_uv=False))).max() < 0.3
        if settled and u @ u < 0.1:
            return basis if eigenvalues[0] > 1e-9 else None
    return None


def _log_mass(
    target: BaseTarget, modes: Modes, k: int, T: float, rng: "np.random.Generator"
) -> float:
    """Of a mode's region, up to a shared constant, by importance sampling."""
    u = rng.standard_normal((256, target.dim))
    x = modes.bases[k].to_target(T**0.5 * u)
    ratios = target._log_density(x) / T + (u * u).sum(axis=1) / 2
    ratios = ratios[np.isfinite(ratios) & (modes.owners(x)[0] == k)]
    return np.logaddexp.reduce(ratios, initial=-np.inf) + modes.log_volumes[k]


def _distance(basis: Basis, x: Array) -> float:
    return float(np.linalg.norm(basis.from_target(x)))


def _are_apart(one: Basis, other: Basis) -> bool:
    return max(_distance(one, other.centre), _distance(other, one.centre)) > 2
