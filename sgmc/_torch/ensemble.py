"""Draws of a PyTorch module's weights, and predictions with all of them."""

import math
import operator
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from sgmc._core import Array
from sgmc._core.extras import optional
from sgmc._core.parameters import Shapes
from sgmc._core.validation import listing, require_memory
from sgmc._results.trace import Trace

if TYPE_CHECKING:
    import torch
    from torch.utils import _pytree as pytree
else:
    torch = optional("torch", "torch")
    pytree = optional("torch.utils._pytree", "torch")

# By name. A draw's are on the host and are never written to, so draws can share them.
Tensors = dict[str, torch.Tensor]

# What PyTorch takes for a tensor, beside its values.
TENSOR_BYTES = 500
# A module holds one draw at a time, and two ensembles may have layers in common.
_turn = threading.RLock()


class Ensemble:
    """Draws of a module's parameters and buffers, which predict together.

        ensemble = sgmc.torch.Ensemble(net)
        ensemble.add()                      # in the training loop, for each draw to keep
        ensemble(x).softmax(-1).mean(0)     # class probabilities

    Draws are kept in the host's memory, and predict on the module's device and in its dtype. A
    tensor that has not changed since the last draw, such as a frozen one, is not stored again.
    Under DistributedDataParallel, DataParallel or torch.compile, the module inside is used.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, not a {type(module).__name__}.")
        _check_kinds(module)
        while (inner := _wrapped(module)) is not None:
            module = inner
        self._module = module
        self._draws: list[Tensors] = []
        self._size = 0

    @classmethod
    def from_trace(cls, trace: Trace, module: torch.nn.Module) -> Self:
        """The draws of a run of Model.from_torch on this module, one chain after another.

        Frozen parameters and buffers are the module's, as they are now. If the step size varied,
        weigh each chain's predictions by trace.weights.
        """
        ensemble = cls(module)
        own = _tensors(ensemble._module)
        sampled = _sampled(trace, module, ensemble._module)
        chains, draws, _ = trace.draws.shape
        if not draws:
            raise ValueError("This trace has no draws: the run has not got past warm-up.")
        size = chains * draws * _size(own[name] for name in sampled)
        require_memory(size, f"{chains * draws:,} draws", "Thin the trace, as in trace[:, ::10].")
        for at in np.ndindex(chains, draws):
            draw = {name: torch.tensor(x[at], dtype=own[name].dtype) for name, x in sampled.items()}
            ensemble._keep((ensemble._draws[-1] if ensemble else own) | draw, own)
        return ensemble

    def add(self) -> None:
        """Keep a copy of the module's parameters and buffers, as they are now."""
        own = _tensors(self._module)
        _check_match(self._module, own, self._draws[-1:])
        self._keep(own, own)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The module's output under each draw, in eval mode, stacked on a new first axis.

        A tuple, list or dict of tensors is stacked entry by entry. The result has a gradient only
        if an input requires one. The module is left as it was, but holds the draws meanwhile, so
        no other thread may train it.
        """
        if not self._draws:
            raise ValueError("The ensemble has no draws. Call add() for each one to keep.")
        inputs, signature = pytree.tree_flatten((args, kwargs))
        outputs: list[list[torch.Tensor | None]] = []
        with _turn:
            module, swapper = self._module, _Swapper(self._module)
            _check_match(module, swapper.own, self._draws[:1])
            training = module.training
            for draw in self._draws:
                # A forward may write into its input, which the next draw needs too.
                args, kwargs = pytree.tree_unflatten(map(_cloned, inputs), signature)
                with swapper.holding(draw):
                    module.eval()
                    output, structure = pytree.tree_flatten(module(*args, **kwargs))
                    # A view would keep alive all that it is cut from.
                    outputs.append([_cloned(value) for value in output])
                    # Some layers' eval() alters a frozen weight, which the next draw shares.
                    module.train(training)
                layout = structure, _output_shapes(output)
                if len(outputs) == 1:
                    first_layout = layout
                    _require_room(output, len(self))
                elif layout != first_layout:
                    raise ValueError(
                        f"The outputs of draws 0 and {len(outputs) - 1} differ in their keys or "
                        f"shapes, {first_layout[1]} and {layout[1]}, so they cannot be stacked."
                    )
        by_entry = zip(*outputs, strict=True)
        stacked = [None if values[0] is None else torch.stack(values) for values in by_entry]
        return pytree.tree_unflatten(stacked, structure)

    def __len__(self) -> int:
        return len(self._draws)

    @overload
    def __getitem__(self, index: int) -> Tensors: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Tensors | Self:
        """A copy of one draw, for the module's load_state_dict, or for a slice an ensemble."""
        if isinstance(index, slice):
            part = type(self)(self._module)
            part._draws = self._draws[index]
            part._size = _size({id(x): x for draw in part._draws for x in draw.values()}.values())
            return part
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no draw {index} among {len(self):,}.")
        with _turn:
            swapper = _Swapper(self._module)
            _check_match(self._module, swapper.own, [self._draws[index]])
            with swapper.holding(self._draws[index]):
                return self._module.state_dict()

    def __repr__(self) -> str:
        return f"<Ensemble: {len(self):,} x {type(self._module).__name__}>"

    def state_dict(self) -> dict[str, list[Tensors]]:
        """All the draws, for torch.save. As with a module's, the tensors are not copies."""
        return {"draws": [dict(draw) for draw in self._draws]}

    def load_state_dict(self, state_dict: Mapping[str, list[Tensors]]) -> None:
        """Replace the draws with those of another ensemble of such a module."""
        draws = state_dict.get("draws") if isinstance(state_dict, Mapping) else None
        if not isinstance(draws, list) or not all(map(_is_draw, draws)):
            raise ValueError(
                "This is not an Ensemble's state_dict. If it is a module's, load it into the "
                "module, and call add()."
            )
        own, loaded = _tensors(self._module), Ensemble(self._module)
        _check_match(self._module, own, draws)
        before: Tensors = {}
        for draw in draws:
            # What the saved draws share need not be compared.
            same = {
                name: loaded._draws[-1][name] for name in draw if draw[name] is before.get(name)
            }
            loaded._keep(draw | same, own)
            before = draw
        self._draws, self._size = loaded._draws, loaded._size

    def _keep(self, draw: Tensors, own: Tensors) -> None:
        """Append a draw, copying only what differs from the last. `own` are the module's."""
        last = self._draws[-1] if self._draws else {}
        new = {name: x.detach() for name, x in draw.items() if not _equal(last.get(name), x)}
        size = self._size + _size(new.values())
        remedy = "Keep fewer draws, or save these and start another Ensemble."
        require_memory(size, f"An ensemble of {len(self) + 1:,} draws", remedy)
        for name, tensor in new.items():
            values = _parts(tensor)[-1]
            # A constant, such as an attention mask, may be infinite by design.
            moves = name in own and (own[name].requires_grad or "running_" in name)
            if not values.isfinite().all() and (moves or values.isnan().any()):
                raise ValueError(
                    f"Draw {len(self)} is not finite in {name!r}, and was not kept. If the "
                    "sampler has diverged, lower its learning rate."
                )
        copies = {name: tensor.to("cpu", copy=True) for name, tensor in new.items()}
        self._draws.append({name: (copies if name in copies else last)[name] for name in draw})
        self._size = size


class _Swapper:
    """Puts one draw after another in a module, and leaves no trace of them.

    A deep copy of the module would not do: many cannot be made, and a closure in one still reads
    the original. torch.func.functional_call keeps whatever the forward assigns, and misses a weight
    that is read from a list. So each layer gets a temporary copy of its attributes.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        _check_kinds(module)
        if torch.nn.utils.parametrize._cache_enabled:
            raise ValueError(
                "Under parametrize.cached(), all the draws would get the same weights. Use the "
                "ensemble outside it."
            )
        self.own = _tensors(module)
        ids = set(map(id, self.own.values()))
        self.holders = [(layer, _holders(layer, ids)) for layer in module.modules()]
        self.held: Tensors = {}
        self.stand_ins: dict[int, torch.Tensor] = {}

    @contextmanager
    def holding(self, draw: Tensors) -> Iterator[None]:
        for name, own in self.own.items():
            kept = draw.get(name, own)
            # A frozen weight goes to the device once. A forward may write into a buffer.
            if kept is not self.held.get(name) or not isinstance(own, torch.nn.Parameter):
                self.stand_ins[id(own)], self.held[name] = _copy_like(own, kept.detach()), kept
        originals = [(layer, vars(layer)) for layer, _ in self.holders]
        try:
            for layer, keys in self.holders:
                attributes = vars(layer) | {key: self._swapped(vars(layer)[key]) for key in keys}
                # Wrappers are bypassed, so that nothing is sent to other ranks or compiled anew.
                attributes["_compiled_call_impl"] = None
                if (inner := _wrapped(layer)) is not None:
                    attributes["forward"] = inner
                object.__setattr__(layer, "__dict__", attributes)
            yield
        finally:
            for layer, attributes in originals:
                object.__setattr__(layer, "__dict__", attributes)

    def _swapped(self, holder: Any) -> Any:
        if isinstance(holder, dict):
            return {key: self.stand_ins.get(id(value), value) for key, value in holder.items()}
        return type(holder)(self.stand_ins.get(id(value), value) for value in holder)


def _holders(layer: torch.nn.Module, ids: set[int]) -> list[str]:
    """The layer's attributes that hold any of those tensors, or that it registers tensors in."""
    keys = ["_parameters", "_buffers"]
    for key, value in vars(layer).items():
        members = value.values() if type(value) is dict else value
        is_plain = type(value) in (dict, list, tuple)
        if is_plain and key not in keys and not ids.isdisjoint(map(id, members)):
            keys.append(key)
    return keys


def _wrapped(layer: torch.nn.Module) -> torch.nn.Module | None:
    if isinstance(layer, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return layer.module
    return layer._modules.get("_orig_mod")  # torch.compile's


def _check_kinds(module: torch.nn.Module) -> None:
    for kind in set(map(type, module.modules())):
        if issubclass(kind, torch.jit.ScriptModule):
            raise TypeError(
                "An Ensemble cannot swap the weights of a TorchScript module or layer. Give it "
                "the module as it was before torch.jit.script or torch.jit.trace."
            )
        # By name, because these are slow to import, and move between versions.
        if any(
            base.__name__ in ("FullyShardedDataParallel", "FSDPModule") for base in kind.__mro__
        ):
            raise TypeError(
                "A rank has only a part of the weights of a sharded (FSDP) module. Load its full "
                "state_dict into a plain module, and give the Ensemble that."
            )


def _tensors(module: torch.nn.Module) -> Tensors:
    """Its parameters and buffers. A tied one comes once, under its first name."""
    with _turn:
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    for name, tensor in tensors.items():
        if torch.nn.parameter.is_lazy(tensor):
            raise ValueError(f"The module's {name!r} is lazy. Call the module once, to shape it.")
        if tensor.is_meta:
            raise ValueError(f"The module's {name!r} is on the meta device, and has no values.")
    return tensors


def _is_draw(draw: object) -> bool:
    return isinstance(draw, dict) and all(isinstance(x, torch.Tensor) for x in draw.values())


def _check_match(module: torch.nn.Module, own: Tensors, draws: Iterable[Tensors]) -> None:
    """A buffer that is not persistent may be a cache, which comes and grows with use."""
    caches = {
        f"{prefix}.{name}" if prefix else name
        for prefix, layer in module.named_modules()
        for name in layer._non_persistent_buffers_set
    }

    def shapes(tensors: Tensors) -> Shapes:
        return {name: tuple(x.shape) for name, x in tensors.items() if name not in caches}

    needed = shapes(own)
    for draw in draws:
        if difference := _difference(shapes(draw), needed):
            raise ValueError(f"The draws do not match the module: {difference}.")


def _difference(drawn: Shapes, needed: Shapes) -> str | None:
    if extra := [name for name in drawn if name not in needed]:
        return f"the module has no {listing(extra)}"
    if missing := [name for name in needed if name not in drawn]:
        return f"the draws have no {listing(missing)}"
    for name, shape in needed.items():
        if drawn[name] != shape:
            return f"{name!r} is shaped {drawn[name]} in the draws, and {shape} in the module"
    return None


def _sampled(trace: Trace, given: torch.nn.Module, module: torch.nn.Module) -> dict[str, Array]:
    """The trace's draws of each parameter of `module`, which is `given` without its wrappers."""
    if not isinstance(trace, Trace):
        raise TypeError(f"trace must be a Trace, as sample gives, not a {type(trace).__name__}.")
    parameters = dict(module.named_parameters())
    # The run may have been of the module in its wrappers, whose names are longer.
    prefix = next(f"{name}." for name, layer in given.named_modules() if layer is module)
    prefix = prefix if trace.names[0].startswith(prefix) else ""
    sampled = {name: trace[prefix + name] for name in parameters if prefix + name in trace}
    drawn = {name: x.shape[2:] for name, x in sampled.items()}
    needed = {n: tuple(p.shape) for n, p in parameters.items() if p.requires_grad or n in sampled}
    if sum(map(math.prod, drawn.values())) < len(trace.names):
        drawn = {name.removeprefix(prefix).partition("[")[0]: () for name in trace.names} | drawn
    if difference := _difference(drawn, needed):
        raise ValueError(
            f"This trace is not of Model.from_torch on this module: {difference}. Give the module "
            "of the run, with the same parameters frozen."
        )
    return sampled


def _parts(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Dense tensors that define it, with its values last. A graph's adjacency is often sparse."""
    if tensor.layout == torch.strided:
        return (tensor,)
    entries = tensor.to_sparse_coo().coalesce()
    return entries.indices(), entries.values()


def _equal(kept: torch.Tensor | None, tensor: torch.Tensor) -> bool:
    """By value, since a write through .data or NumPy leaves no other sign."""
    if kept is None or kept is tensor:
        return kept is tensor
    if (kept.dtype, kept.layout, kept.shape) != (tensor.dtype, tensor.layout, tensor.shape):
        return False
    return all(map(torch.equal, _parts(kept), _parts(tensor.detach().cpu())))


def _size(tensors: Iterable[torch.Tensor]) -> int:
    return sum(TENSOR_BYTES + part.nbytes for tensor in tensors for part in _parts(tensor))


def _copy_like(own: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
    """`kept` on the device of `own`, and in its dtype and memory format."""
    if own.layout == kept.layout == torch.strided and own.shape == kept.shape:
        return torch.empty_like(own).copy_(kept)
    return kept.to(own.device, own.dtype, copy=True)


def _cloned(value: object) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def _output_shapes(output: list[Any]) -> list[tuple[int, ...] | None]:
    for value in output:
        if not (value is None or isinstance(value, torch.Tensor)):
            raise TypeError(
                f"The module returned a {type(value).__name__}, which cannot be stacked over "
                "draws. Return tensors, or tuples, lists or dicts of them."
            )
    return [None if value is None else tuple(value.shape) for value in output]


def _require_room(output: list[torch.Tensor | None], draws: int) -> None:
    """For every draw's output and then their stack. A GPU raises its own error when it is full."""
    size = _size(value for value in output if value is not None and value.is_cpu)
    require_memory(2 * draws * size, f"The outputs of {draws:,} draws", "Predict in batches.")
