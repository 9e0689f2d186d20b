"""PyTorch functions. Tensors share the memory of the copies that sgmc hands over."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sgmc._core.device import on_device
from sgmc._core.errors import warn
from sgmc._core.validation import Array, one_of, optional

from .convention import Convention, Function, check_functions
from .likelihood import Likelihood
from .records import Batch, dense, widened
from .returns import shape_message
from .torch_module import refuse_training_norms

torch = optional("torch", "torch")


def read_dtype(dtype: Any) -> Any:
    name = (
        str(dtype).removeprefix("torch.")
        if isinstance(dtype, torch.dtype)
        else np.dtype(dtype).name
    )
    one_of("dtype", name, ("float64", "float32"))
    return getattr(torch, name)


def target_functions(log_density: Function, dtype: Any) -> tuple[Function, Function]:
    """The gradient and the value."""
    check_functions(log_density=log_density)
    refuse_training_norms(log_density)
    density = _Density("log_density", log_density, None, read_dtype(dtype))
    return density.gradient, density.value


def prior_functions(
    log_prior: Function, convention: Convention, dtype: Any
) -> tuple[Function, Function]:
    """The value and the gradient, at one flat point."""
    refuse_training_norms(log_prior)
    density = _Density("log_prior", log_prior, convention.named, dtype)
    return density.value, density.gradient


@dataclass(frozen=True, eq=False)
class _Density:
    """A function of one flat point, which is a NumPy or a CuPy array."""

    name: str
    function: Function
    named: Callable[[Any], Any] | None
    dtype: Any

    def gradient(self, x: Any) -> Any:
        result = _backward(self._value, _tensor(x, self.dtype), None)
        return result if on_device(x) else result.numpy(force=True)

    def value(self, x: Any) -> Any:
        with torch.no_grad():
            result = self._value(_tensor(x, self.dtype))
        return result if on_device(x) else result.numpy(force=True)

    def _value(self, x: Any) -> Any:
        result = self.function(self.named(x) if self.named else x)
        return _checked(self.name, result, (), self.dtype)


def _tensor(array: Any, dtype: Any) -> Any:
    tensor = torch.from_dlpack(array) if on_device(array) else torch.from_numpy(array)
    return tensor.to(dtype) if array.dtype.kind == "f" else tensor


def _checked(name: str, result: Any, lead: tuple[int, ...], dtype: Any) -> Any:
    if not isinstance(result, torch.Tensor):
        if lead or np.ndim(result) or np.isfinite(result):
            raise TypeError(
                f"{name} must return a tensor made by PyTorch's own operations, so that it can be "
                f"differentiated, not a {type(result).__name__}."
            )
        result = torch.tensor(result, dtype=dtype)
    if result.shape not in (lead, (*lead, 1)):
        hint = " A loss needs reduction='none', and a minus sign." * bool(lead)
        raise ValueError(shape_message(name, result.shape, lead, ()) + hint)
    if result.requires_grad and result.dtype.itemsize < dtype.itemsize:
        warn(
            f"{name} was given {dtype} and returned {result.dtype}, whose rounding errors can "
            "distort the posterior. Make its own tensors float64, or pass dtype='float32'."
        )
    return result if result.shape == lead else result.reshape(lead)


def _backward(function: Function, x: Any, weights: Any) -> Any:
    """The gradient of a weighted sum of the results, by one backward pass."""
    with torch.enable_grad():
        # The clone lets the function write into its argument.
        result = function(x.requires_grad_().clone())
    if not result.requires_grad:
        return torch.zeros_like(x)
    (gradient,) = torch.autograd.grad(result, x, weights, allow_unused=True)
    if gradient is None:
        raise ValueError(
            "A PyTorch function's result depends on tensors that require a gradient, but not on "
            "its first argument. Use that argument, and not a module or parameters from outside: "
            "sgmc moves only its own copy."
        )
    return gradient


class TorchLikelihood(Likelihood):
    """`function` takes a point and a list of tensors."""

    forms_scores = False

    def __init__(self, function: Function, convention: Convention, dtype: Any) -> None:
        self.function, self.convention, self.dtype = function, convention, dtype
        # A detached tensor drops a term of the gradient in silence. Differences need float64.
        self.needs_check = dtype == torch.float64

    def _tensors(self, x: Array, batch: Batch) -> list[Any]:
        tensors = [_tensor(widened(dense(part)), self.dtype) for part in batch]
        return [torch.tensor(x, dtype=self.dtype, device=tensors[0].device), *tensors]

    def _values(self, x: Any, *batch: Any) -> Any:
        result = self.function(self.convention.named(x), batch)
        return _checked("log_likelihood", result, tuple(batch[0].shape[:1]), self.dtype)

    def values(self, x: Array, batch: Batch) -> Array:
        with torch.no_grad():
            return _array(self._values(*self._tensors(x, batch)))

    def gradient(self, x: Array, batch: Batch, weights: Array) -> Array:
        point, *tensors = self._tensors(x, batch)
        factors = torch.tensor(weights, dtype=self.dtype, device=point.device)
        return _array(_backward(lambda at: self._values(at, *tensors), point, factors))

    def scores(self, x: Array, batch: Batch) -> Array:
        point, *tensors = self._tensors(x, batch)

        def score(*row: Any) -> Any:
            rows = [part[None] for part in row]
            return torch.func.grad(lambda at: self._values(at.clone(), *rows)[0])(point)

        try:
            return _array(torch.func.vmap(score)(*tensors))
        except RuntimeError:
            # vmap cannot follow masks, branches on the data, or recurrent layers.
            return super().scores(x, batch)


def _array(tensor: Any) -> Array:
    return tensor.numpy(force=True).astype(float, copy=False)
