"""PyTorch functions and modules. Tensors share the memory of the copies that sgmc hands over."""

import operator
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sgmc._core import Array
from sgmc._core.device import aligned, on_device
from sgmc._core.errors import warn
from sgmc._core.extras import optional
from sgmc._core.parameters import Shapes
from sgmc._core.validation import one_of

from .convention import Convention, Function, Shape, shape_message
from .likelihood import Likelihood
from .records import Batch, dense, widened

if TYPE_CHECKING:
    import torch
else:
    torch = optional("torch", "torch")

NORM_REMEDY = (
    "Train the module first, standardise the inputs yourself, or use LayerNorm or GroupNorm."
)


def read_dtype(dtype: Any) -> torch.dtype:
    is_torch = isinstance(dtype, torch.dtype)
    name = str(dtype).removeprefix("torch.") if is_torch else np.dtype(dtype).name
    one_of("dtype", name, ("float64", "float32"))
    return getattr(torch, name)


@dataclass(frozen=True, eq=False)
class Differentiated:
    """A log density's value and gradient at one flat point, a NumPy or a CuPy array."""

    name: str
    function: Function
    dtype: torch.dtype
    named: Function | None = None

    def __post_init__(self) -> None:
        # A module is here called as it stands, and is not copied.
        if isinstance(self.function, torch.nn.Module):
            _check_layers(self.function)
            for label, layer in _layers(self.function):
                if layer.training and getattr(layer, "running_mean", None) is not None:
                    raise ValueError(
                        f"{label} is in training mode, so each call would change its running "
                        "statistics. Call the module's .eval() first."
                    )

    def gradient(self, x: Array) -> Array | torch.Tensor:
        return self.value_and_gradient(x)[1]

    def value_and_gradient(self, x: Array) -> tuple[Array | torch.Tensor, Array | torch.Tensor]:
        value, gradient = _backward(self._value, _tensor(x, self.dtype), None)
        return (value, gradient) if on_device(x) else (_array(value), _array(gradient))

    def value(self, x: Array) -> Array | torch.Tensor:
        with torch.no_grad():
            result = self._value(_tensor(x, self.dtype))
        return result if on_device(x) else result.numpy(force=True)

    def _value(self, x: torch.Tensor) -> torch.Tensor:
        result = self.function(self.named(x, _split) if self.named else x)
        # A plain -inf becomes a tensor on the host.
        return _checked(self.name, result, (), self.dtype).to(x.device)


def _split(x: torch.Tensor, sizes: list[int]) -> list[torch.Tensor]:
    """Copies, since autograd lets no function write into one of several views."""
    return [part.clone() for part in x.split(sizes)]


def _tensor(array: Array, dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.from_dlpack(aligned(array)) if on_device(array) else torch.from_numpy(array)
    return tensor.to(dtype) if array.dtype.kind == "f" else tensor


def _checked(name: str, result: Any, lead: Shape, dtype: torch.dtype) -> torch.Tensor:
    if not isinstance(result, torch.Tensor):
        if lead or np.ndim(result) or np.isfinite(result):
            raise TypeError(
                f"{name} must return a tensor made by PyTorch's own operations, so that it can be "
                f"differentiated, not a {type(result).__name__}."
            )
        result = torch.tensor(result, dtype=dtype)
    if result.shape not in (lead, (*lead, 1)):
        remedy = "A loss needs reduction='none', and a minus sign."
        raise ValueError(shape_message(name, result.shape, lead, remedy=remedy))
    if result.requires_grad and result.dtype.itemsize < dtype.itemsize:
        warn(
            f"{name} was given {dtype} and returned {result.dtype}, whose rounding errors can "
            "distort the posterior. Make its own tensors float64, or pass dtype='float32'."
        )
    return result if result.shape == lead else result.reshape(lead)


def _backward(
    function: Function, x: torch.Tensor, weights: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The results, and the gradient of their weighted sum, by one backward pass."""
    with torch.enable_grad():
        # The clone lets the function write into its argument.
        result = function(x.requires_grad_().clone())
    if not result.requires_grad:
        return result, torch.zeros_like(x)
    (gradient,) = torch.autograd.grad(result, x, weights, allow_unused=True)
    if gradient is None:
        raise ValueError(
            "A PyTorch function's result depends on tensors that require a gradient, but not on "
            "its first argument. Use that argument, and not a module or parameters from outside: "
            "sgmc moves only its own copy."
        )
    return result.detach(), gradient


class TorchLikelihood(Likelihood):
    """`function` takes a point and a list of tensors."""

    forms_scores = False

    def __init__(self, function: Function, convention: Convention, dtype: torch.dtype) -> None:
        self.function, self.convention, self.dtype = function, convention, dtype
        # A detached tensor drops a term of the gradient in silence. Differences need float64.
        self.needs_check = dtype == torch.float64

    def _tensors(self, x: Array, batch: Batch) -> list[torch.Tensor]:
        tensors = [_tensor(widened(dense(part)), self.dtype) for part in batch]
        return [torch.tensor(x, dtype=self.dtype, device=tensors[0].device), *tensors]

    def _values(self, x: torch.Tensor, *batch: torch.Tensor) -> torch.Tensor:
        result = self.function(self.convention.named(x, _split), batch)
        return _checked("log_likelihood", result, tuple(batch[0].shape[:1]), self.dtype)

    def values(self, x: Array, batch: Batch) -> Array:
        with torch.no_grad():
            return _array(self._values(*self._tensors(x, batch)))

    def gradient(self, x: Array, batch: Batch, weights: Array) -> Array:
        return _array(self._passes(x, batch, weights)[1])

    def value_and_gradient(self, x: Array, batch: Batch) -> tuple[float, Array]:
        values, gradient = self._passes(x, batch, np.ones(batch[0].shape[0]))
        return _array(values).sum(), _array(gradient)

    def _passes(self, x: Array, batch: Batch, weights: Array) -> tuple[torch.Tensor, torch.Tensor]:
        point, *tensors = self._tensors(x, batch)
        factors = torch.tensor(weights, dtype=self.dtype, device=point.device)
        return _backward(lambda at: self._values(at, *tensors), point, factors)

    def scores(self, x: Array, batch: Batch) -> Array:
        point, *tensors = self._tensors(x, batch)

        def score(copies: int, *row: torch.Tensor) -> torch.Tensor:
            rows = [torch.stack([part] * copies) for part in row]
            return torch.func.grad(lambda at: self._values(at.clone(), *rows)[0])(point)

        # A function that calls squeeze() fails on a lone row, and not on two.
        for copies in (1, 2):
            with suppress(RuntimeError, ValueError, IndexError):
                return _array(torch.func.vmap(partial(score, copies))(*tensors))
        # vmap cannot follow masks, branches on the data, or recurrent layers.
        return super().scores(x, batch)


def _array(tensor: torch.Tensor) -> Array:
    return tensor.numpy(force=True).astype(float, copy=False)


class SampledModule:
    """Private copies of the caller's module, whose result is each row's log likelihood.

    functional_call swaps a module's parameters in place, so each call in progress needs a copy to
    itself. They are made from `template`, which is never called.
    """

    def __init__(self, module: object, function: Function, dtype: torch.dtype) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, not a {type(module).__name__}.")
        self.warnings = _check_layers(module)
        self.template = deepcopy(module).to("cpu", dtype).eval()
        self.function = function
        self.idle: list[_Caller] = []
        self.start = {
            name: value.numpy(force=True)
            for name, value in self.template.named_parameters()
            if value.requires_grad
        }
        if not self.start:
            raise ValueError("The module has no parameter with requires_grad=True to sample.")

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "idle": []}

    def shapes(self, *given: object) -> Shapes:
        """`given` are the caller's own dim, parameters and names, which must be None."""
        if any(option is not None for option in given):
            raise ValueError(
                "A module has its own parameters. Leave out dim, parameters and names."
            )
        return {name: value.shape for name, value in self.start.items()}

    def on_batch(self, convention: Convention) -> Function:
        """As Convention.on_batch, with the point in place of the module's parameters."""
        return partial(self._at_point, convention.on_batch(self.function))

    def _at_point(self, function: Function, point: dict[str, torch.Tensor], batch: Batch) -> object:
        try:
            caller = self.idle.pop()
        except IndexError:
            caller = _Caller(deepcopy(self.template))
        try:
            if batch[0].device != caller.device:
                caller.device = batch[0].device
                caller.to(caller.device)
            swapped = {f"inner.{name}": value for name, value in point.items()}
            return torch.func.functional_call(caller, swapped, (function, batch))
        finally:
            self.idle.append(caller)


class _Caller(torch.nn.Module):
    """Lets functional_call run any function of a module, and not only its forward."""

    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner, self.device = inner, torch.device("cpu")

    def forward(self, function: Function, batch: Batch) -> object:
        return function(self.inner, batch)


def find_module(
    log_likelihood: Function, module: object, dtype: torch.dtype
) -> SampledModule | None:
    if not isinstance(log_likelihood, torch.nn.Module):
        return None if module is None else SampledModule(module, log_likelihood, dtype)
    if module is not None:
        raise TypeError("With module=net, log_likelihood must be a function f(net, ...).")
    return SampledModule(log_likelihood, operator.call, dtype)


def _layers(module: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """Each layer, with what a message calls it."""
    for name, layer in module.named_modules():
        kind = getattr(layer, "original_name", type(layer).__name__)  # TorchScript renames it
        yield f"The module's layer {name!r} ({kind})" if name else f"The module ({kind})", layer


def _check_layers(module: torch.nn.Module) -> tuple[str, ...]:
    """Refuse a layer that is lazy or would not normalise in eval mode. Warn if it hardly would."""
    for label, layer in _layers(module):
        own = *layer.parameters(recurse=False), *layer.buffers(recurse=False)
        if any(map(torch.nn.parameter.is_lazy, own)):
            remedy = NORM_REMEDY if hasattr(layer, "running_mean") else "Call the module once."
            raise ValueError(f"{label} is lazy, and has not yet seen any data. {remedy}")
    warnings = []
    for label, layer in _layers(module):
        mean, variance = getattr(layer, "running_mean", None), getattr(layer, "running_var", None)
        if not (isinstance(mean, torch.Tensor) and isinstance(variance, torch.Tensor)):
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                raise ValueError(
                    f"{label} keeps no running statistics, so a row's result would depend on its "
                    f"batch. Give it track_running_stats=True. {NORM_REMEDY}"
                )
            continue
        if not mean.any() and (variance == 1).all():
            raise ValueError(
                f"{label} has running statistics that were never updated. A likelihood needs eval "
                f"mode, in which the layer would not normalise at all. {NORM_REMEDY}"
            )
        count = getattr(layer, "num_batches_tracked", None)
        momentum = getattr(layer, "momentum", None)
        if count and momentum and (1 - momentum) ** int(count) > 0.5:
            warnings.append(
                f"{label} has running statistics from only {int(count)} batch"
                f"{'es' if count > 1 else ''}, so they are still mostly its initial ones, and it "
                f"hardly normalises. {NORM_REMEDY}"
            )
    return tuple(warnings)
