"""JAX functions, compiled, and run in float64 whatever JAX's own setting."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sgmc._core.device import on_device, to_host
from sgmc._core.errors import warn
from sgmc._core.validation import Array, optional

from .convention import Convention, Function, check_functions, shape_message
from .likelihood import Likelihood
from .records import Batch, dense, widened

jax = optional("jax", "jax")


def _density(name: str, function: Function, named: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The gradient and the value at one flat point, both still to be `compiled`."""

    def value(x: Any) -> Any:
        return _checked(name, function(named(x.astype(float))), ())

    return jax.grad(value), value


def compiled(function: Function) -> Function:
    """A function of NumPy or CuPy arrays. The switch to float64 holds only within a call."""
    jitted = jax.jit(function)

    def call(*arrays: Any) -> Any:
        with jax.enable_x64(True):
            result = jitted(*(jax.numpy.from_dlpack(a) if on_device(a) else a for a in arrays))
        return result if on_device(arrays[0]) else np.asarray(result)

    return call


def _index_faults(name: str, function: Function) -> Callable[..., list[str]]:
    """Where NumPy raises IndexError, JAX reads the last element, and leaves it no gradient."""
    from jax.experimental import checkify

    guarded = jax.jit(
        lambda *arrays: checkify.checkify(function, checkify.index_checks)(*arrays)[0]
    )

    def faults(*arrays: Any) -> list[str]:
        try:
            with jax.enable_x64(True):
                fault = guarded(*map(to_host, arrays)).get_exception()
        except Exception:
            return []  # checkify cannot follow all that jit can, and a real error is raised later
        # JAX's own functions, such as repeat, write past the end on purpose.
        if fault is None or "scatter" in getattr(fault, "prim", ""):
            return []
        return [
            f"{name} indexes past the end of an array, which JAX does not refuse. Unless that is "
            f"meant, the draws will be wrong: indices count from 0. JAX reports: {fault}"
        ]

    return faults


def _checked_once(name: str, value: Function, call: Function) -> Function:
    """`call`, which looks at the indices of `value` at the first point that it is given."""
    pending = [value]

    def checked(x: Any) -> Any:
        if pending:
            for message in _index_faults(name, pending.pop())(x.reshape(-1, x.shape[-1])[0]):
                warn(message)
        return call(x)

    return checked


def target_functions(log_density: Function) -> tuple[Function, Function]:
    """The gradient and the value, for all chains in one call."""
    check_functions(log_density=log_density)
    gradient, value = _density("log_density", log_density, lambda x: x)
    values = _checked_once("log_density", value, compiled(jax.vmap(value)))
    return compiled(jax.vmap(gradient)), values


def prior_functions(log_prior: Function, convention: Convention) -> tuple[Function, Function]:
    """The value and the gradient, at one flat point."""
    gradient, value = _density("log_prior", log_prior, convention.named)
    return _checked_once("log_prior", value, compiled(value)), compiled(gradient)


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


def _arrays(batch: Batch) -> list[Any]:
    return [widened(dense(part), copy=False) for part in batch]


class JaxLikelihood(Likelihood):
    """`function` takes a point and a list of arrays. JAX cannot write, so none is copied."""

    forms_scores, shares_calls = False, True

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

        def gradients(*stacked: Any) -> Any:
            """Loops, and not vmap, so that no chain's rounding depends on how many there are."""

            def of_batch(own: Any) -> Any:
                return jax.lax.map(lambda x: jax.grad(total)(x, *own[1:]), own[0])

            return jax.lax.map(of_batch, stacked)

        self._values, self._scores, self._gradients = map(compiled, (values, scores, gradients))
        faults = _index_faults("log_likelihood", values)
        self.index_faults = lambda x, batch: faults(x, *_arrays(batch))

    def values(self, x: Array, batch: Batch) -> Array:
        return self._values(x, *_arrays(batch))

    def scores(self, x: Array, batch: Batch) -> Array:
        return self._scores(x, *_arrays(batch))

    def gradient(self, x: Array, batch: Batch, weights: Array) -> Array:
        return self.gradients(x[None, None], [batch], weights[None])[0, 0]

    def gradients(self, x: Array, batches: Iterable[Batch], weights: Array) -> Array:
        stacked = map(np.stack, zip(*map(_arrays, batches), strict=True))
        return np.array(self._gradients(x, weights, *stacked))
