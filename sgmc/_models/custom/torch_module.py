"""A PyTorch module whose parameters are sampled."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

from sgmc._core.parameters import Shapes
from sgmc._core.validation import optional

from .convention import Convention, Function
from .records import Batch

if TYPE_CHECKING:
    import torch
else:
    torch = optional("torch", "torch")

NORM_REMEDY = (
    "Train the module first, standardise the inputs yourself, or use LayerNorm or GroupNorm."
)


def find_network(log_likelihood: Any, module: Any, dtype: torch.dtype) -> Network | None:
    if not isinstance(log_likelihood, torch.nn.Module):
        return None if module is None else Network(module, log_likelihood, dtype)
    if module is not None:
        raise TypeError("With module=net, log_likelihood must be a function f(net, ...).")
    return Network(log_likelihood, None, dtype)


class Network:
    """Private copies of the caller's module, whose result is each row's log likelihood.

    functional_call swaps a module's parameters in place, so each call in progress needs a copy to
    itself. They are made from `template`, which is never called.
    """

    def __init__(self, module: Any, function: Function | None, dtype: torch.dtype) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, not a {type(module).__name__}.")
        _refuse_lazy(module)
        self.warnings = check_norms(module)
        self.template = deepcopy(module).to("cpu", dtype).eval()
        self.function = function or _call
        self.idle: list[_Caller] = []
        self.start = {
            name: value.numpy(force=True)
            for name, value in self.template.named_parameters()
            if value.requires_grad
        }
        if not self.start:
            raise ValueError("The module has no parameter with requires_grad=True to sample.")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "idle": []}

    def shapes(self, *given: object) -> Shapes:
        if any(option is not None for option in given):
            raise ValueError(
                "A module has its own parameters. Leave out dim, parameters and names."
            )
        return {name: value.shape for name, value in self.start.items()}

    def on_batch(self, convention: Convention) -> Function:
        """As Convention.on_batch, with the point in place of the module's parameters."""
        return partial(self.at_point, convention.on_batch(self.function))

    def at_point(self, function: Function, point: dict[str, torch.Tensor], batch: Batch) -> Any:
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

    def forward(self, function: Function, batch: Batch) -> Any:
        return function(self.inner, batch)


def _call(module: torch.nn.Module, *batch: torch.Tensor) -> Any:
    return module(*batch)


def _layers(module: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """Each layer, with what a message calls it."""
    for name, layer in module.named_modules():
        kind = getattr(layer, "original_name", type(layer).__name__)  # TorchScript renames it
        yield f"The module's layer {name!r} ({kind})" if name else f"The module ({kind})", layer


def _refuse_lazy(module: torch.nn.Module) -> None:
    for label, layer in _layers(module):
        own = *layer.parameters(recurse=False), *layer.buffers(recurse=False)
        if any(map(torch.nn.parameter.is_lazy, own)):
            remedy = NORM_REMEDY if hasattr(layer, "running_mean") else "Call the module once."
            raise ValueError(f"{label} is lazy, and has not yet seen any data. {remedy}")


def check_norms(module: torch.nn.Module) -> tuple[str, ...]:
    """Refuse a layer that would not normalise in eval mode, and warn of one that hardly would."""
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


def refuse_training_norms(function: object) -> None:
    """For a module that is called as it stands, and is not copied."""
    if not isinstance(function, torch.nn.Module):
        return
    _refuse_lazy(function)
    check_norms(function)
    for label, layer in _layers(function):
        if layer.training and getattr(layer, "running_mean", None) is not None:
            raise ValueError(
                f"{label} is in training mode, so each call would change its running statistics. "
                "Call the module's .eval() first."
            )
