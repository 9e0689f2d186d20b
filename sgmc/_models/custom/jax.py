"""JAX functions, compiled, and run in float64 whatever JAX's own setting."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sgmc._core import Array
from sgmc._core.device import aligned, on_device, to_host
from sgmc._core.errors import warn
from sgmc._core.extras import optional

from .convention import Convention, Function, Shape, shape_message
from .likelihood import Likelihood, Stage
from .records import WIDE, Batch, dense, widened

if TYPE_CHECKING:
    import jax
else:
    jax = optional("jax", "jax")


class Differentiated:
    """A log density and its gradient, at one flat point or, if `vectorized`, at several."""

    def __init__(
        self, name: str, function: Function, named: Function | None = None, vectorized: bool = False
    ) -> None:
        def value(x: jax.Array) -> jax.Array:
            x = x.astype(float)
            return _checked(name, function(named(x, jax.lax.split) if named else x), ())

        self.traceable = value
        self._value, self.gradient, self.value_and_gradient = (
            _compiled(jax.vmap(f) if vectorized else f)
            for f in (value, jax.grad(value), jax.value_and_grad(value))
        )
        self._index_faults: Function | None = _index_faults(name, value)

    def value(self, x: Array) -> Array:
        """The first call also checks the function's indices."""
        if faults := self._index_faults:
            self._index_faults = None
            for message in faults(x.reshape(-1, x.shape[-1])[0]):
                warn(message)
        return self._value(x)


class JaxLikelihood(Likelihood):
    """`function` takes a point and a list of arrays. JAX cannot write, so none is copied."""

    forms_scores, shares_calls = False, True

    def __init__(
        self, function: Function, convention: Convention, own_prior: Differentiated | None
    ) -> None:
        self.convention = convention

        def values(x: jax.Array, *batch: jax.Array) -> jax.Array:
            result = function(convention.named(x, jax.lax.split), batch)
            return _checked("log_likelihood", result, batch[0].shape[:1])

        def scores(x: jax.Array, *batch: jax.Array) -> jax.Array:
            score = jax.grad(lambda x, row: values(x, *(part[None] for part in row))[0])
            return jax.vmap(score, in_axes=(None, 0))(x, batch)

        def totals(points: jax.Array, *batch: jax.Array) -> tuple[jax.Array, jax.Array]:
            return jax.lax.map(jax.value_and_grad(lambda x: values(x, *batch).sum()), points)

        self._values, self._scores = _compiled(values), _compiled(scores)
        # Loops, and not vmap, so that no chain's rounding depends on how many there are.
        of_chain = partial(_weighted_gradients, values)
        self._gradients = _compiled(lambda *stacked: jax.lax.map(of_chain, stacked))
        self._totals = _compiled(totals)
        self._staged = _staged_functions(values, own_prior.traceable if own_prior else None)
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

    def values_and_gradients(self, x: Array, batch: Batch) -> tuple[Array, Array]:
        return self._totals(x, *_arrays(batch))

    def stage(self, data: Batch, chains: int, points: int, batch: int, with_value: bool) -> Stage:
        from .jax_calls import bound_call, shareable

        x = shareable((chains, points, self.convention.dim), WIDE["f"])
        if not batch:
            whole = self._staged["both" if with_value else "gradient"]
            return Stage(x, None, (), bound_call(whole, [x], _arrays(data)))
        weights = shareable((chains, batch), WIDE["f"])
        rows = [shareable((chains, batch, *a.shape[1:]), WIDE[a.dtype.kind]) for a in data]
        return Stage(x, weights, rows, bound_call(self._staged["batch"], [x, weights, *rows], []))


def _staged_functions(values: Function, log_prior: Function | None) -> dict[str, Function]:
    """What a Stage calls: for a batch, and for all the rows without and with the value."""

    def log_density(data: Sequence[jax.Array], x: jax.Array) -> jax.Array:
        return values(x, *data).sum() + (log_prior(x) if log_prior else 0)

    def gradient(x: jax.Array, *data: jax.Array) -> jax.Array:
        return jax.lax.map(jax.grad(partial(log_density, data)), x[:, 0])

    def both(x: jax.Array, *data: jax.Array) -> jax.Array:
        value, gradient = jax.lax.map(jax.value_and_grad(partial(log_density, data)), x[:, 0])
        return jax.numpy.column_stack([gradient, value])

    def of_chain(own: tuple[jax.Array, ...]) -> jax.Array:
        sums = _weighted_gradients(values, own)
        return sums.at[0].add(jax.grad(log_prior)(own[0][0])) if log_prior else sums

    def batch(*stacked: jax.Array) -> jax.Array:
        return jax.lax.map(of_chain, stacked)

    return {"batch": batch, "gradient": gradient, "both": both}


def _weighted_gradients(values: Function, own: tuple[jax.Array, ...]) -> jax.Array:
    """At each of one chain's points, given those, its weights and its batch."""
    points, weights, *batch = own
    return jax.lax.map(jax.grad(lambda x: weights @ values(x, *batch)), points)


def _arrays(batch: Batch) -> list[Array]:
    return [widened(dense(part), copy=False) for part in batch]


def _compiled(function: Function) -> Function:
    """A function of NumPy or CuPy arrays. The switch to float64 holds only within a call."""
    jitted = jax.jit(function)

    def call(*arrays: Array) -> Any:
        with jax.enable_x64(True):
            result = jitted(*map(_taken, arrays))
        if on_device(arrays[0]):
            return result
        return tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)

    return call


def _taken(array: Array) -> Array | jax.Array:
    return jax.numpy.from_dlpack(aligned(array)) if on_device(array) else array


def _index_faults(name: str, function: Function) -> Callable[..., list[str]]:
    """Where NumPy raises IndexError, JAX reads the last element, and leaves it no gradient."""
    from jax.experimental import checkify

    checked = checkify.checkify(function, checkify.index_checks)
    guarded = jax.jit(lambda *arrays: checked(*arrays)[0])

    def faults(*arrays: Array) -> list[str]:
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


def _checked(name: str, result: jax.Array, lead: Shape) -> jax.Array:
    """Runs when a function is traced, and so costs nothing at a step."""
    result = jax.numpy.asarray(result)
    if result.shape not in (lead, (*lead, 1)):
        remedy = "A function of a single row can be given as jax.vmap(f, (None, 0))."
        raise ValueError(shape_message(name, result.shape, lead, remedy=remedy))
    if result.dtype.kind != "i" and result.dtype != np.float64:
        warn(
            f"{name} was given float64 and returned {result.dtype}, whose rounding errors can "
            "distort the posterior. Remove the cast, or set the dtype of its layers to float64."
        )
    return result.reshape(lead).astype(float)
