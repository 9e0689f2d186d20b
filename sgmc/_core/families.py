"""The regression families in NumPy. families.h holds the same formulas for the compiled kernel.

`eta` has a leading axis of predictors: the linear predictors, and then the log of the scale
parameter if there is one.
"""

import math
from collections.abc import Callable

import numpy as np

from sgmc import _native

from .device import beside, on_device, special
from .validation import Array

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Family:
    name: str
    code: int  # as in families.h
    response: str  # "binary", "classes", "count" or "real"
    predictors = 1
    scale_name: str | None = None
    df = 0.0

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        raise NotImplementedError

    def scores(self, y: Array, eta: Array) -> Array:
        """First derivatives, shaped like eta."""
        raise NotImplementedError

    def curvature(self, y: Array, eta: Array) -> Array:
        """Second derivatives, with two leading axes of predictors."""
        raise NotImplementedError

    def terms(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        """All three of those at one point, for the tuner's passes. The log likelihood may lack
        its constants."""
        if on_device(eta):
            return self.log_likelihood(y, eta), self.scores(y, eta), self.curvature(y, eta)
        return _native.kernels().row_terms(self, y, eta, False)

    def quick_scores(self, y: Array, eta: Array) -> Array:
        """The scores alone, as `terms` gives them."""
        if on_device(eta):
            return self.scores(y, eta)
        return _native.kernels().row_terms(self, y, eta, True)[1]

    def taylor(self, slope: Array, bend: Callable[[Array], Array], move: Array) -> Array:
        """The gradient of a second-order expansion, a move from its centre. `bend` multiplies by
        the Hessian there. The leading axis may be of predictors or of parameters."""
        return slope + bend(move)

    def mean(self, eta: Array) -> Array:
        """The expected response. For classes, their probabilities on a last axis."""
        return eta[0]

    def simulate(self, eta: Array, rng: "np.random.Generator") -> Array:
        raise NotImplementedError


class Logistic(Family):
    name, code, response = "logistic", 0, "binary"

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        return (y - (eta[0] > 0)) * eta[0] - np.log1p(np.exp(-np.abs(eta[0])))

    def scores(self, y: Array, eta: Array) -> Array:
        sign = 2 * y - 1
        return sign * self.mean((-sign * eta)[None])

    def curvature(self, y: Array, eta: Array) -> Array:
        small = np.exp(-np.abs(eta))
        return (-small / (1 + small) ** 2)[None]

    def mean(self, eta: Array) -> Array:
        return 1 / (1 + np.exp(np.minimum(-eta[0], 700, dtype=float)))

    def simulate(self, eta: Array, rng: "np.random.Generator") -> Array:
        return (rng.random(eta[0].shape) < self.mean(eta)).astype(int)


class Probit(Logistic):
    name, code = "probit", 1

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        return special(eta).log_ndtr((2 * y - 1) * eta[0])

    def scores(self, y: Array, eta: Array) -> Array:
        sign = 2 * y - 1
        return sign * math.sqrt(2 / math.pi) / special(eta).erfcx(-sign * eta / math.sqrt(2))

    def curvature(self, y: Array, eta: Array) -> Array:
        score = self.scores(y, eta)
        return (-score * (score + eta))[None]

    def mean(self, eta: Array) -> Array:
        return special(eta).ndtr(eta[0])


class Poisson(Family):
    """Beyond eta = 50 the mean follows its tangent, which keeps the density finite."""

    name, code, response = "poisson", 2, "count"

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        mean = self.mean(eta) * (1 + np.maximum(eta[0] - 50, 0))
        return y * eta[0] - mean - special(eta).gammaln(y + 1)

    def scores(self, y: Array, eta: Array) -> Array:
        return (y - self.mean(eta))[None]

    def curvature(self, y: Array, eta: Array) -> Array:
        return -self.mean(eta)[None, None]

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta[0], 50))

    def simulate(self, eta: Array, rng: "np.random.Generator") -> Array:
        return rng.poisson(np.minimum(self.mean(eta), 1e18))


class Gaussian(Family):
    name, code, response, scale_name = "gaussian", 3, "real", "sigma"

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        r, _ = _residual(y, eta)
        return -r * r / 2 - eta[1] - LOG_ROOT_TWO_PI

    def scores(self, y: Array, eta: Array) -> Array:
        r, inverse = _residual(y, eta)
        return np.stack([r * inverse, r * r - 1])

    def curvature(self, y: Array, eta: Array) -> Array:
        r, inverse = _residual(y, eta)
        return _symmetric(-(inverse**2), -2 * r * inverse, -2 * r * r)

    def simulate(self, eta: Array, rng: "np.random.Generator") -> Array:
        return rng.normal(eta[0], np.exp(eta[1]))


class NegativeBinomial(Poisson):
    """Counts of variance mean + dispersion * mean^2."""

    name, code, scale_name = "negative_binomial", 4, "dispersion"

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        size, logit = np.exp(-eta[1]), eta[0] + eta[1]
        choose = -special(eta).betaln(size, y + 1) - np.log(y + size)
        return choose - y * np.logaddexp(0, -logit) - size * np.logaddexp(0, logit)

    def scores(self, y: Array, eta: Array) -> Array:
        size, p, pull = self._parts(y, eta)
        score = y - (y + size) * p
        return np.stack([score, score - pull])

    def curvature(self, y: Array, eta: Array) -> Array:
        size, p, pull = self._parts(y, eta)
        bend = -(y + size) * p * (1 - p)
        trigamma = special(eta).zeta(2, y + size) - special(eta).zeta(2, size)
        return _symmetric(bend, bend + size * p, bend + 2 * size * p + pull + size**2 * trigamma)

    def taylor(self, slope: Array, bend: Callable[[Array], Array], move: Array) -> Array:
        """In the dispersion itself. For counts close to Poisson its log is barely pinned down,
        and the likelihood is far from quadratic in that."""
        growth = np.expm1(move[-1:])
        plain = slope + bend(np.concatenate([move[:-1], growth]))
        return np.concatenate([plain[:-1], (1 + growth) * (plain[-1:] - growth * slope[-1:])])

    def _parts(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        size, logit = np.exp(-eta[1]), eta[0] + eta[1]
        digamma = special(eta).digamma(y + size) - special(eta).digamma(size)
        # The difference cancels for counts close to Poisson, where its leading terms are exact.
        digamma = np.where(size > 1e5, np.log1p(y / size) + y / (2 * size * (y + size)), digamma)
        return size, special(eta).expit(logit), size * (digamma - np.logaddexp(0, logit))

    def simulate(self, eta: Array, rng: "np.random.Generator") -> Array:
        rate = rng.gamma(np.exp(-eta[1]), np.exp(eta[1]) * self.mean(eta))
        return rng.poisson(np.minimum(rate, 1e18))


class StudentT(Family):
    name, code, response, scale_name = "student_t", 5, "real", "sigma"

    def __init__(self, df: float) -> None:
        self.df = df

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        (r, _), df = _residual(y, eta), self.df
        constant = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi) / 2
        return constant - (df + 1) / 2 * np.log1p(r * r / df) - eta[1]

    def scores(self, y: Array, eta: Array) -> Array:
        r, inverse = _residual(y, eta)
        pull = (self.df + 1) * r / (self.df + r * r)
        return np.stack([pull * inverse, pull * r - 1])

    def curvature(self, y: Array, eta: Array) -> Array:
        (r, inverse), df = _residual(y, eta), self.df
        w = -(df + 1) / (df + r * r) ** 2
        return _symmetric(
            w * (df - r * r) * inverse**2, 2 * w * df * r * inverse, 2 * w * df * r * r
        )

    def simulate(self, eta: Array, rng: "np.random.Generator") -> Array:
        return eta[0] + np.exp(eta[1]) * rng.standard_t(self.df, eta[0].shape)


class Softmax(Family):
    """The first class is the reference, with logit 0."""

    name, code, response = "softmax", 6, "classes"

    def __init__(self, classes: int) -> None:
        self.predictors = classes - 1

    def log_likelihood(self, y: Array, eta: Array) -> Array:
        return np.where(self._is_class(y, eta), self._log_probabilities(eta), 0).sum(axis=0)

    def scores(self, y: Array, eta: Array) -> Array:
        return (self._is_class(y, eta) - np.exp(self._log_probabilities(eta)))[1:]

    def curvature(self, y: Array, eta: Array) -> Array:
        return self.terms(y, eta)[2]

    def terms(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        is_class, log_p = self._is_class(y, eta), self._log_probabilities(eta)
        p = np.exp(log_p[1:])
        curvature = p[:, None] * p
        curvature[np.diag_indices(len(p))] -= p
        return np.where(is_class, log_p, 0).sum(axis=0), is_class[1:] - p, curvature

    quick_scores = scores

    def mean(self, eta: Array) -> Array:
        return np.moveaxis(np.exp(self._log_probabilities(eta)), 0, -1)

    def simulate(self, eta: Array, rng: "np.random.Generator") -> Array:
        log_p = self._log_probabilities(eta)
        return (log_p + rng.gumbel(size=log_p.shape)).argmax(axis=0)

    def _log_probabilities(self, eta: Array) -> Array:
        logits = np.concatenate([np.zeros_like(eta[:1]), eta])
        logits -= logits.max(axis=0)
        return logits - np.log(np.exp(logits).sum(axis=0))

    def _is_class(self, y: Array, eta: Array) -> Array:
        return beside(eta, np.arange(len(eta) + 1)).reshape(-1, *[1] * (eta.ndim - 1)) == y


def _residual(y: Array, eta: Array) -> tuple[Array, Array]:
    inverse = np.exp(-eta[1])
    return (y - eta[0]) * inverse, inverse


def _symmetric(first: Array, cross: Array, second: Array) -> Array:
    return np.stack([first, cross, cross, second]).reshape(2, 2, *first.shape)


FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (Logistic, Probit, Poisson, Gaussian, NegativeBinomial, StudentT, Softmax)
}
