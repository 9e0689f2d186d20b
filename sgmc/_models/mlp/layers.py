"""A dense network's passes in NumPy. mlp.h is the compiled twin, and mlp.cuh the GPU's."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sgmc._core import Array
from sgmc._core.device import special
from sgmc._core.parameters import Block, Parameters
from sgmc._data.design import is_sparse

# Every residual's square is raised by the square of this share of the response's sd. Data with no
# noise would otherwise drive sigma, and with it the step size, towards zero for ever.
NOISE_FLOOR = 3e-3


@dataclass(frozen=True, eq=False)
class Layers:
    """Layer l takes a to `gains[l] * scale * (a, 1) @ w`, where w has a standard normal prior.

    A point holds each layer's w by rows, then the log of each scale if they are `learned`, and
    then for a regression the log of sigma. The first a is (x - centre) * inverse_scale, and a
    regression's mean is level + unit * output.
    """

    widths: tuple[int, ...]
    gains: tuple[float, ...]
    activation: str
    centre: Array
    inverse_scale: Array
    level: float = 0.0
    unit: float = 1.0
    _: KW_ONLY
    learned: bool
    regression: bool

    @cached_property
    def spans(self) -> list[slice]:
        sizes = ((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(self.widths))
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    @property
    def sizes(self) -> Array:
        return np.array([span.stop - span.start for span in self.spans])

    @property
    def n_weights(self) -> int:
        return self.spans[-1].stop

    @cached_property
    def log_scales(self) -> slice:
        return slice(self.n_weights, self.n_weights + (len(self.gains) if self.learned else 0))

    @cached_property
    def sigma(self) -> int:
        """The coordinate of a regression's sigma, or of its log."""
        return self.log_scales.stop

    @property
    def dim(self) -> int:
        return self.sigma + 1 if self.regression else self.log_scales.stop

    def inputs(self, X: Any, dtype: DTypeLike) -> Array:
        X = X.toarray() if is_sparse(X) else X
        return ((X - self.centre) * self.inverse_scale).astype(dtype, copy=False)

    def _layer(self, x: Array, layer: int) -> tuple[Array, Array | float]:
        """Each point's matrix, and the factor on it."""
        w, gain = x[:, self.spans[layer]], self.gains[layer]
        factor = gain * np.exp(x[:, self.n_weights + layer, None, None]) if self.learned else gain
        return w.reshape(len(x), -1, self.widths[layer + 1]), factor

    def forward(self, inputs: Array, x: Array) -> list[Array]:
        """The inputs, and each layer's values for each point, shaped (points, rows, units)."""
        values = [inputs]
        for layer in range(len(self.gains)):
            w, factor = self._layer(x, layer)
            a = values[-1] @ w[:, :-1]
            a += w[:, -1:]
            a *= factor
            if layer < len(self.gains) - 1:
                a = np.tanh(a, out=a) if self.activation == "tanh" else np.maximum(a, 0, out=a)
            values.append(a)
        return values

    def log_likelihood(self, inputs: Array, y: Array, x: Array) -> Array:
        out = self.forward(inputs, x)[-1].astype(float)
        if self.regression:
            return -(self._residuals(out, y, x)[1] / 2 + x[:, self.sigma, None]).sum(axis=1)
        return (special(out).log_softmax(out, axis=-1) * self._is_class(y)).sum(axis=(1, 2))

    def likelihood_gradient(
        self, inputs: Array, y: Array, x: Array, scale: Array | None = None
    ) -> Array:
        """The rows are shared, or have a first axis of points, as their factors `scale` then do."""
        *values, out = self.forward(inputs, x)
        g, factors = np.zeros_like(x), 1 if scale is None else scale[..., None]
        if self.regression:
            r, squares = self._residuals(out, y, x)
            error = (r * self.unit * np.exp(-x[:, self.sigma, None]))[..., None]
            g[:, self.sigma] = (factors * (squares[..., None] - 1)).sum(axis=(1, 2))
        else:
            error = self._is_class(y) - special(out).softmax(out, axis=-1)
        error = (error * factors).astype(x.dtype)
        for layer, a in reversed(list(enumerate(values))):
            w, factor = self._layer(x, layer)
            error *= factor
            by_w = np.concatenate([a.swapaxes(-1, -2) @ error, error.sum(1, keepdims=True)], 1)
            g[:, self.spans[layer]] = by_w.reshape(len(x), -1)
            if self.learned:
                g[:, self.n_weights + layer] = (by_w * w).sum(axis=(1, 2))
            if layer:
                error = error @ w[:, :-1].swapaxes(1, 2)
                error *= 1 - a * a if self.activation == "tanh" else a > 0
        return g

    def _residuals(self, out: Array, y: Array, x: Array) -> tuple[Array, Array]:
        """In units of sigma, and their squares above the floor."""
        inverse = np.exp(math.log(self.unit) - x[:, self.sigma, None].astype(float))
        r = ((y - self.level) / self.unit - out[..., 0]) * inverse
        return r, r * r + (NOISE_FLOOR * inverse) ** 2

    def _is_class(self, y: Array) -> Array:
        return y[..., None] == np.arange(self.widths[-1])

    def log_prior(self, x: Array) -> Array:
        """Standard normal, but for sigma / unit, which is half-normal."""
        normal = x[:, : self.log_scales.stop].astype(float)
        value = (normal * normal).sum(axis=1) / -2
        return value + x[:, self.sigma] - self._variance(x) / 2 if self.regression else value

    def prior_gradient(self, x: Array) -> Array:
        g = -x
        if self.regression:
            g[:, self.sigma] = 1 - self._variance(x)
        return g

    def _variance(self, x: Array) -> Array:
        return np.exp(2 * (x[:, self.sigma] - math.log(self.unit)))

    def start(self, rng: "np.random.Generator", count: int) -> Array:
        """Weights from the prior, with the last layer's shrunk so that the outputs begin small."""
        x = np.zeros((count, self.dim))
        x[:, : self.n_weights] = rng.standard_normal((count, self.n_weights))
        x[:, self.spans[-1]] /= 10
        if self.learned:
            # A root of 2 carries a signal through the inner layers at its own size.
            scales = np.full(len(self.gains), 2**0.5)
            scales[[0, -1]] = 2
            x[:, self.log_scales] = np.log(scales)
        if self.regression:
            x[:, self.sigma] = math.log(self.unit)
        return x

    def parameters(self) -> Parameters:
        blocks: dict[str, Block] = {}
        for layer, (fan_in, fan_out) in enumerate(pairwise(self.widths), 1):
            blocks |= {f"w{layer}": Block((fan_in, fan_out)), f"b{layer}": Block((fan_out,))}
        if self.learned:
            blocks |= {f"log_scale{layer}": Block() for layer in range(1, len(self.widths))}
        return Parameters(blocks | ({"sigma": Block(positive=True)} if self.regression else {}))
