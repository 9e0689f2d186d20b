"""JAX functions, compiled, and run in float64 whatever JAX's own setting."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..device import on_device
from ..errors import warn
from ..targets.likelihood import Convention, Function, Likelihood, check_functions, shape_message
from ..targets.model import Model
from ..targets.model_prior import ModelPrior
from ..targets.records import Batch, widened
from ..validation import Array, optional

jax = optional("jax", "jax")


def _density(name: str, function: Function, named: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The gradient and the value at one flat point, both still to be `compiled`."""

    def value(x: Any) -> Any:
        return _checked(name, function(named(x)), ())

    return jax.grad(value), value


def compiled(function: Function) -> Function:
    """A function of NumPy or CuPy arrays. The switch to float64 holds only within a call."""
    jitted = jax.jit(function)

    def call(*arrays: Any) -> Any:
        with jax.enable_x64(True):
            result = jitted(*(jax.numpy.from_dlpack(a) if on_device(a) else a for a in arrays))
        return result if on_device(arrays[0]) else np.asarray(result)

    return call


def target_functions(log_density: Function) -> tuple[Function, Function]:
    """The gradient and the value, for all chains in one call."""
    check_functions(log_density=log_density)
    gradient, value = _density("log_density", log_density, lambda x: x)
    return compiled(jax.vmap(gradient)), compiled(jax.vmap(value))


def complete(
    model: Model, convention: Convention, function: Function, prior: Any, log_prior: Function | None
) -> None:
    """Give a model that has read its data its likelihood and its prior."""
    check_functions(log_likelihood=function, log_prior=log_prior)
    gradient = value = None
    if log_prior:
        gradient, value = map(compiled, _density("log_prior", log_prior, convention.named))
    model._assemble(
        JaxLikelihood(convention.on_batch(function, len(model._data)), convention),
        ModelPrior(convention, model.names, prior, value, gradient, derived=True),
    )


def _checked(name: str, result: Any, lead: tuple[int, ...]) -> Any:
    """Runs when a function is traced, and so costs nothing at a step."""
    result = jax.numpy.asarray(result)
    if result.shape not in (lead, (*lead, 1)):
        hint = " A function of a single row can be given as jax.vmap(f, (None, 0))." * bool(lead)
        raise ValueError(shape_message(name, result.shape, lead, ()) + hint)
    if result.dtype.kind != "i" and result.dtype != np.float64:
        warn(
            f"{name} was given float64 and returned {result.dtype}, whose rounding errors can "
            "distort the posterior. Remove the cast, or set the dtype of its layers to float64."
        )
    return result.reshape(lead).astype(float)


class JaxLikelihood(Likelihood):
    """`function` takes a point and a list of arrays. JAX cannot write, so none is copied."""

    forms_scores = False

    def __init__(self, function: Function, convention: Convention) -> None:
        def values(x: Any, *batch: Any) -> Any:
            return _checked(
                "log_likelihood", function(convention.named(x), batch), batch[0].shape[:1]
            )

        def score(x: Any, *row: Any) -> Any:
            return jax.grad(lambda x: values(x, *(part[None] for part in row))[0])(x)

        def scores(x: Any, *batch: Any) -> Any:
            return jax.vmap(lambda *row: score(x, *row))(*batch)

        def total(x: Any, weights: Any, *batch: Any) -> Any:
            return weights @ values(x, *batch)

        self._values, self._scores, self._gradient = map(
            compiled, (values, scores, jax.grad(total))
        )

    def values(self, x: Array, batch: Batch) -> Array:
        return self._values(x, *(widened(part, copy=False) for part in batch))

    def scores(self, x: Array, batch: Batch) -> Array:
        return self._scores(x, *(widened(part, copy=False) for part in batch))

    def gradient(self, x: Array, batch: Batch, weights: Array) -> Array:
        return self._gradient(x, weights, *(widened(part, copy=False) for part in batch))
