"""The kinds of array that a `Stepper` moves, and what it refuses of each."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array, DeviceArray
from sgmc._core.device import as_cupy, on_device, require_current, to_device, to_host
from sgmc._core.validation import listing
from sgmc._engine import Status
from sgmc._engine.steps.table import Memory, Operands, Span, Trouble, locate, overlapping
from sgmc._native.protocols import Steps

Shapes = list[tuple[int, ...]]


class Given(NamedTuple):
    """A step's arrays, with the subscripts by which messages name them."""

    labels: list[str]
    xs: list[Any]
    gradients: list[Any]
    keys: tuple[object, ...] | None  # of a dict, in order

    def named(self) -> Iterator[tuple[str, Any]]:
        for label, x, gradient in zip(self.labels, self.xs, self.gradients, strict=True):
            yield f"x{label}", x
            if gradient is not None:
                yield f"gradient{label}", gradient


def paired(x: Any, gradient: Any, keys: tuple[object, ...] | None) -> Given:
    """`keys` are those of an earlier step."""
    x, gradient = (list(each) if isinstance(each, Iterator) else each for each in (x, gradient))
    if isinstance(x, Mapping):
        if not isinstance(gradient, Mapping) or x.keys() != gradient.keys():
            raise ValueError(f"x is a dict, so gradient must be one with the keys {listing(x)}.")
        # Each array keeps its own momentum and mass, whatever order the dict is in now.
        keys = keys or tuple(x)
        if x.keys() != set(keys):
            raise ValueError(
                f"x has the keys {listing(x)}, but the first step had {listing(keys)}."
            )
        labels = [f"[{k!r}]" for k in keys]
        x, gradient = [x[k] for k in keys], [gradient[k] for k in keys]
    elif isinstance(x, list | tuple):
        if not isinstance(gradient, list | tuple) or len(gradient) != len(x):
            raise ValueError(f"x is a list of {len(x)}, so gradient must be a list of {len(x)}.")
        labels = [f"[{k}]" for k in range(len(x))]
    else:
        labels, x, gradient = [""], [x], [gradient]
    if not labels:
        raise ValueError("x holds no arrays.")
    return Given(labels, list(x), list(gradient), keys)


class Place:
    """Where a Stepper's arrays are. `dtype` is that of its coefficients."""

    dtype: type = np.float64

    def view(self, name: str, value: Any) -> Any:
        """The caller's own memory, as this kind of array."""
        raise NotImplementedError

    def address(self, array: Any) -> int:
        raise NotImplementedError

    def beside(self, x: Any, values: Array) -> Any:
        """A copy of them, for x to keep."""
        raise NotImplementedError

    def take(self, steps: Steps, table: Array, views: Given, memories: list[Memory]) -> int:
        """Returns a Status, which is FAILED if `check` would raise."""
        raise NotImplementedError

    def check_layout(self, name: str, array: Any) -> None:
        if array.dtype not in (np.float32, np.float64):
            raise TypeError(f"{name} must be float32 or float64, but is {array.dtype}.")
        if array.dtype != self.dtype:
            own = np.dtype(self.dtype)
            raise TypeError(f"{name} is {array.dtype}, but this Stepper's arrays are all {own}.")
        if not array.flags.c_contiguous or self.address(array) % array.itemsize:
            raise ValueError(f"{name} must be C-contiguous and aligned, as .copy() makes an array.")

    def span(self, array: Any) -> int:
        """The bytes from its address on that are surely its own."""
        return array.nbytes

    def values(self, array: Any) -> Array:
        return to_host(array)

    def note_change(self, given: Given) -> None:
        """For any tensors that were stepped through a view."""
        for tensor in filter(_is_torch, given.xs):
            _tensors().note_change(tensor)

    def viewed(self, given: Given, shapes: Shapes | None) -> Given:
        """`shapes` are those of an earlier step."""
        labels = given.labels
        xs = [self.view(f"x{label}", x) for label, x in zip(labels, given.xs, strict=True)]
        gradients = self._gradients(given)
        if shapes and len(xs) != len(shapes):
            raise ValueError(f"x has {len(xs)} arrays, but the first step had {len(shapes)}.")
        for k, (label, x, gradient) in enumerate(zip(labels, xs, gradients, strict=True)):
            shape = tuple(x.shape)
            if shapes and shape != shapes[k]:
                raise ValueError(
                    f"x{label} has shape {shape}, but had {shapes[k]} at the first step. Step "
                    "several arrays together, as a list."
                )
            if gradient is not None and gradient.shape != shape:
                raise ValueError(
                    f"gradient{label} has shape {tuple(gradient.shape)}, and x{label} {shape}."
                )
        return given._replace(xs=xs, gradients=gradients)

    def _gradients(self, given: Given) -> list[Any]:
        pairs = zip(given.labels, given.gradients, strict=True)
        return [self.view(f"gradient{label}", gradient) for label, gradient in pairs]

    def check(self, views: Given) -> None:
        """Name whatever makes a step refuse these arrays."""
        self.check_memory(views)
        for name, array in views.named():
            values = self.values(array)
            if not np.isfinite(values).all():
                place = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
                raise ValueError(
                    f"{name} is {values[place]} at index {place}, so no step was taken. If x has "
                    "been growing, lower the step size."
                )

    def check_memory(self, views: Given) -> None:
        """What can be told without reading a value. Only gradients may share memory."""
        xs: list[Span] = []
        gradients: list[Span] = []
        for name, array in views.named():
            self.check_layout(name, array)
            span = self.address(array), self.span(array), name
            (xs if name.startswith("x") else gradients).append(span)
        if names := overlapping(xs, gradients):
            raise ValueError(
                f"{names[0]} shares memory with {names[1]}. Give each parameter once, and its "
                "gradient in another array."
            )


class Host(Place):
    """NumPy's arrays, and any that it can view."""

    def view(self, name: str, value: Any) -> Array:
        if isinstance(value, np.ndarray):
            return value
        if name.startswith("gradient") and isinstance(value, np.generic):
            return np.asarray(value)  # what arithmetic on an array of no dimensions gives
        if not hasattr(value, "__dlpack__"):
            raise TypeError(f"{name} must be a NumPy array or a tensor, but is {_kind(value)}.")
        try:
            # DLPack gives a read-only view with NumPy before 2.2.5, or PyTorch before 2.9.
            return value.detach().numpy() if _is_torch(value) else np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError) as error:
            raise TypeError(
                f"{name} must be dense, float32 or float64, and on the CPU like the rest: {error}"
            ) from error

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def beside(self, x: Array, values: Array) -> Array:
        return np.array(values, self.dtype, order="C")

    def check_layout(self, name: str, array: Array) -> None:
        super().check_layout(name, array)
        if name.startswith("x") and not array.flags.writeable:
            raise ValueError(f"{name} is read-only, and a step is in place. Step a NumPy copy.")

    def take(self, steps: Steps, table: Array, views: Given, memories: list[Memory]) -> int:
        return steps.step(views.xs, views.gradients)


class Device(Place):
    """CuPy's arrays, and any that it can view. A step waits for the GPU, to hear of any trouble."""

    def view(self, name: str, value: Any) -> DeviceArray:
        if not on_device(value):
            raise TypeError(f"{name} must be on the GPU like the rest, but is {_kind(value)}.")
        require_current(name, value)
        if name.startswith("x") and type(value).__module__.startswith("jax"):
            raise ValueError(f"{name} is read-only, and a step is in place. Step a CuPy copy.")
        return as_cupy(value.detach() if _is_torch(value) else value)

    def address(self, array: DeviceArray) -> int:
        return array.data.ptr

    def beside(self, x: DeviceArray, values: Array) -> DeviceArray:
        return to_device(values.ravel(), self.dtype)

    def take(self, steps: Steps, table: Array, views: Given, memories: list[Memory]) -> int:
        from sgmc._engine.steps.cuda import DeviceSteps, Verdict

        self.check_memory(views)
        for memory in memories:
            require_current("This Stepper's state", *memory.values())
        moves = steps.prepare()
        own = _each_arrays_moves(to_device(moves) if moves.shape[1] > 1 else None, table)
        every = zip(views.xs, views.gradients, memories, own, strict=True)
        operands = [Operands.of(*each) for each in every]
        verdict = Verdict()
        queued = DeviceSteps(table, locate(table, operands, self.address), self.dtype, verdict)
        queued.survey()
        queued.move()
        return _count(steps, verdict.read())


class Tensors(Place):
    """PyTorch's tensors, of any dtype, layout and device. One with no gradient stays as it is."""

    def view(self, name: str, value: Any) -> Any:
        if not _is_torch(value):
            value = value if on_device(value) else Host().view(name, value)
            if name.startswith("gradient"):
                value = value.copy()  # PyTorch cannot view what is read-only or reversed
            elif isinstance(value, np.ndarray) and not value.flags.writeable:
                raise ValueError(f"{name} is read-only, and a step is in place. Step a copy.")
            value = sys.modules["torch"].from_dlpack(value)
        value = value.detach()
        if name.startswith("gradient"):
            value = value.to_dense()
        if value.is_meta or value.is_complex():
            raise TypeError(
                f"{name} must hold real values, but is {value.dtype} on {value.device}."
            )
        if name.startswith("x") and (fault := _tensors().fault_of(value)):
            raise TypeError(f"{name} {fault}")
        return value

    def _gradients(self, given: Given) -> list[Any]:
        if all(gradient is None for gradient in given.gradients):
            raise TypeError(f"gradient{given.labels[0]} must be a tensor, but is None, as all are.")
        pairs = zip(given.labels, given.gradients, strict=True)
        return [None if g is None else self.view(f"gradient{label}", g) for label, g in pairs]

    def address(self, array: Any) -> int:
        return array.data_ptr()

    def beside(self, x: Any, values: Array) -> Any:
        return sys.modules["torch"].tensor(values, dtype=_tensors().working_dtype(x))

    def check_layout(self, name: str, array: Any) -> None:
        """Any will do."""

    def span(self, array: Any) -> int:
        return _tensors().span_of(array)

    def values(self, array: Any) -> Array:
        return array.cpu().to(_tensors().working_dtype(array)).clone().numpy(force=True)

    def take(self, steps: Steps, table: Array, views: Given, memories: list[Memory]) -> int:
        self.check_memory(views)
        moves, tensors = steps.prepare(), _tensors()
        own = _each_arrays_moves(moves if moves.shape[1] > 1 else None, table)
        rows = [k for k, gradient in enumerate(views.gradients) if gradient is not None]
        operands = []
        for k in rows:
            x, coefficients = views.xs[k], own[k]
            if coefficients is not None:
                coefficients = self.beside(x, coefficients).to(x.device).contiguous()
                table["width"][k] = x.numel()
            each = tensors.operands_of(x, views.gradients[k], memories[k])
            operands.append(each._replace(moves=coefficients))
        part, verdicts = table if len(rows) == len(table) else table[rows], tensors.Verdicts()
        mover = tensors.TensorSteps(part, operands, [memories[k] for k in rows], verdicts)
        return _count(steps, mover.survey() or mover.move() or verdicts.wait())

    def note_change(self, given: Given) -> None:
        """The step has done so."""


@cache
def _tensors() -> ModuleType:
    """It imports PyTorch."""
    from sgmc._engine.steps import tensors

    return tensors


def place_for(given: Given) -> Place:
    if all(map(_is_torch, given.xs)):
        return Tensors()
    place = Device() if on_device(given.xs[0]) else Host()
    place.dtype = place.view(f"x{given.labels[0]}", given.xs[0]).dtype.type
    return place


def _each_arrays_moves(moves: Any, table: Array) -> Sequence[Any]:
    """`moves` has a column for each element of all the arrays, or is None if they share one."""
    if moves is None:
        return [None] * len(table)
    ends = table["size"].cumsum().tolist()
    return [moves[:, first:end] for first, end in zip([0, *ends], ends, strict=False)]


def _count(steps: Steps, trouble: Trouble | None) -> int:
    if trouble and not trouble.diverged:
        return Status.FAILED
    steps.count += 1
    return Status.DIVERGED if trouble else Status.FINISHED


def _is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _kind(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
