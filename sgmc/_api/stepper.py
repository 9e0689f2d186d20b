"""`Stepper`: single steps on the caller's own arrays, for their own training loop."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sgmc import _native
from sgmc._core import Array, DivergenceError, schedules, streams
from sgmc._core.validation import listing, number
from sgmc._engine import Status
from sgmc._native.baseline_float64 import Steps
from sgmc._samplers.base import Sampler

# Columns of a friction row: those that move x, those that multiply g, and the first kick's share.
MOVES_X, TAKES_G, FIRST_KICK = slice(4, 7), slice(5, 9, 3), slice(1, 2)


class Stepper:
    """Takes the steps of SGLD or SGHMC in place, one for each gradient that you give it.

        stepper = sgmc.Stepper(sgmc.SGLD(step_size=1e-4), seed=0)
        stepper.step(x, gradient)

    It sees no target, so it neither tunes nor diagnoses: the sampler needs a step size, and SGHMC
    a friction. A `mass` is one number, or one for each element of all the arrays in order.

    Each gradient is multiplied by `gradient_scale`, and must then estimate the gradient of the LOG
    DENSITY of all the data. For the gradient of a mean loss over N rows, the scale is -N.

    A pickled or copied Stepper goes on exactly where the original was.
    """

    def __init__(self, sampler: Sampler, seed: Any = None, *, gradient_scale: float = 1.0) -> None:
        self._coefficients = _Coefficients(sampler, number("gradient_scale", gradient_scale))
        self._seed = streams.resolve_seed(seed)
        self._arrays: _Arrays | None = None
        self._steps: Steps | None = None

    @property
    def seed(self) -> int:
        """The whole number that repeats these steps."""
        return self._seed

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        return self._steps.count if self._steps else 0

    def step(self, x: Any, gradient: Any) -> None:
        """Move `x` by one step, in place.

        `x` is a C-contiguous float32 or float64 array of any shape, or a CPU tensor with DLPack, or
        a list or dict of those. `gradient` matches it. The first step fixes the shapes and dtype.
        A TypeError or ValueError leaves `x` and the Stepper as they were.
        """
        status = self._steps.step(x, gradient) if self._steps else Status.FAILED
        if status:
            self._finish(x, gradient, status)

    def _finish(self, x: object, gradient: object, status: int) -> None:
        """Everything but a sound step on NumPy arrays."""
        if status == Status.FAILED:
            labels, given, gradients = _paired(x, gradient, self._arrays)
            xs = [_view("x", at, each) for at, each in zip(labels, given, strict=True)]
            gradients = [_view("gradient", *each) for each in zip(labels, gradients, strict=True)]
            if not self._steps:
                _check(labels, xs, gradients, None)
                self._bind(self._coefficients.arrays(x, xs), 0)
            assert self._steps
            status = self._steps.step(xs, gradients)
            if status == Status.FAILED:
                _check(labels, xs, gradients, self._arrays)
                raise RuntimeError("The arrays changed while the step was checking them.")
            # As PyTorch's own steps do, so that a backward pass through the earlier values raises.
            for tensor in filter(_is_torch, given):
                if not tensor.is_inference():
                    sys.modules["torch"].autograd.graph.increment_version(tensor)
        if status == Status.DIVERGED:
            dynamics = self._coefficients.dynamics
            iteration = (self.steps - 1) // dynamics.n_steps
            step_size = schedules.value_at("step_size", dynamics.step_size, iteration)
            error = DivergenceError(
                f"x diverged at step {self.steps:,}, with step size {step_size:.3g}. Try "
                f"step_size={step_size / 10:.3g}. If small steps diverge too, check the sign: the "
                "gradient of a loss needs a negative gradient_scale."
            )
            error.iteration = iteration
            raise error

    def _bind(self, arrays: "_Arrays", count: int) -> None:
        coefficients, key = self._coefficients, streams.key_from(self._seed)
        self._arrays = arrays
        self._steps = _native.kernels(arrays.dtype).Steps(
            arrays.shapes,
            arrays.momentum,
            key,
            coefficients.dynamics,
            lambda iteration: coefficients.rows(iteration, key, arrays.dtype),
            arrays.limit,
            count,
        )

    def __getstate__(self) -> tuple[Any, ...]:
        return self._coefficients, self._seed, self._arrays, self.steps

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._coefficients, self._seed, arrays, count = state
        self._arrays = self._steps = None
        if arrays:
            momentum = None if arrays.momentum is None else arrays.momentum.copy()
            self._bind(arrays._replace(momentum=momentum), count)


class _Arrays(NamedTuple):
    """What the first step fixes. The momentum of all the arrays lies end to end, at unit mass."""

    shapes: list[tuple[int, ...]]
    dtype: type
    momentum: Array | None
    limit: float
    keys: tuple[object, ...] | None  # of a dict, in order


class _Coefficients:
    """The loops' rows, with the mass and the gradient's scale folded in."""

    def __init__(self, sampler: object, gradient_scale: float) -> None:
        if not (isinstance(sampler, Sampler) and sampler.is_diffusion):
            raise TypeError(
                f"A Stepper takes sgmc.SGLD(...) or sgmc.SGHMC(...), not {sampler!r}. Other "
                "samplers need the target itself: use sgmc.Chain."
            )
        if sampler.preconditioner or vars(sampler).get("integrator") == "ubu":
            raise ValueError(
                "A Stepper makes one fixed linear move for each gradient, so it offers neither "
                "RMSprop nor integrator='ubu'. Give SGHMC a mass and 'baoab', or use sgmc.Chain."
            )
        if not sampler.is_complete:
            raise ValueError(
                "A Stepper sees no target, so it cannot tune. Give the sampler a step_size (and "
                "SGHMC a friction), or use sgmc.Chain."
            )
        if gradient_scale == 0:
            raise ValueError("gradient_scale must not be zero.")
        mass = np.asarray(1.0 if sampler.mass is None else sampler.mass)
        if mass.ndim > 1:
            raise ValueError("A Stepper's mass must be a number or a vector, not a matrix.")
        self.dynamics, self.gradient_scale = sampler.dynamics(1 / mass), gradient_scale
        self.root_inverse_mass = mass**-0.5
        if not self.dynamics.varies:
            self.rows(0, 0, np.float64)  # refuses too low a friction now

    def arrays(self, given: object, xs: list[Array]) -> _Arrays:
        size, dtype, scale = sum(x.size for x in xs), xs[0].dtype.type, self.root_inverse_mass
        if scale.ndim and len(scale) != size:
            raise ValueError(f"mass has {len(scale):,} entries, but x has {size:,} elements.")
        momentum = np.zeros(size, dtype) if self.dynamics.loop == "friction" else None
        largest = max(float(np.abs(x).max(initial=0)) for x in xs)
        keys = tuple(given) if isinstance(given, Mapping) else None
        return _Arrays([x.shape for x in xs], dtype, momentum, 1e12 + 10 * largest, keys)

    def rows(self, first: int, key: int, dtype: type) -> Array:
        dynamics, scale = self.dynamics, self.root_inverse_mass
        # The caller's own schedule may read the state of their loop, so it is never asked ahead.
        ahead = not any(map(schedules.is_user_function, (dynamics.step_size, dynamics.temperature)))
        end = first + (max(1, 1024 // dynamics.width) if ahead else 1)
        one = dynamics.rows(key, first, end, np.float64)
        rows = np.repeat(one[:, None], 2, axis=1)
        if dynamics.loop == "friction":
            rows[:, :, MOVES_X] *= scale
            rows[:, :, TAKES_G] *= scale * self.gradient_scale
            if dynamics.refresh:
                rows[:, 0, TAKES_G] *= one[:, FIRST_KICK]
        else:
            rows[:, :, 0] *= self.gradient_scale
        return rows.astype(dtype)


def _paired(x: Any, gradient: Any, fixed: _Arrays | None) -> tuple[list[str], list[Any], list[Any]]:
    """Each array's subscript, as messages show it, and the caller's arrays in that order."""
    x, gradient = (list(each) if isinstance(each, Iterator) else each for each in (x, gradient))
    if isinstance(x, Mapping):
        if not isinstance(gradient, Mapping) or x.keys() != gradient.keys():
            raise ValueError(f"x is a dict, so gradient must be one with the keys {listing(x)}.")
        # Each array keeps its own momentum and mass, whatever order the dict is in now.
        keys = fixed.keys if fixed and fixed.keys else tuple(x)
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
    return labels, list(x), list(gradient)


def _is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _view(name: str, label: str, value: Any) -> Array:
    """The caller's own memory, as a NumPy array."""
    if isinstance(value, np.ndarray):
        return value
    if name == "gradient" and isinstance(value, np.generic):
        return np.asarray(value)  # what arithmetic on an array of no dimensions gives
    if not hasattr(value, "__dlpack__"):
        kind = "None" if value is None else f"a {type(value).__name__}"
        raise TypeError(f"{name}{label} must be a NumPy array or a CPU tensor, but is {kind}.")
    try:
        # DLPack gives a read-only view with NumPy before 2.2.5, or PyTorch before 2.9.
        return value.detach().numpy() if _is_torch(value) else np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise TypeError(
            f"{name}{label} must be a dense float32 or float64 tensor on the CPU: {error}"
        ) from error


def _check(
    labels: list[str], xs: list[Array], gradients: list[Array], fixed: _Arrays | None
) -> None:
    """Name whatever makes the compiled step refuse these arrays."""
    if not xs:
        raise ValueError("x holds no arrays.")
    shapes = fixed.shapes if fixed else [x.shape for x in xs]
    dtype = np.dtype(fixed.dtype if fixed else xs[0].dtype)
    if len(xs) != len(shapes):
        raise ValueError(f"x has {len(xs)} arrays, but the first step had {len(shapes)}.")
    for label, x, gradient, shape in zip(labels, xs, gradients, shapes, strict=True):
        if x.shape != shape:
            raise ValueError(
                f"x{label} has shape {x.shape}, but had {shape} at the first step. Step several "
                "arrays together, as a list."
            )
        if gradient.shape != shape:
            raise ValueError(f"gradient{label} has shape {gradient.shape}, and x{label} {shape}.")
        _check_array(f"x{label}", x, dtype)
        _check_array(f"gradient{label}", gradient, dtype)
        if not x.flags.writeable:
            raise ValueError(f"x{label} is read-only, and a step is in place. Step a NumPy copy.")
    for k, x in enumerate(xs):
        for name, others in (("x", xs[:k]), ("gradient", gradients)):
            for j, other in enumerate(others):
                if np.may_share_memory(x, other):
                    raise ValueError(
                        f"x{labels[k]} shares memory with {name}{labels[j]}. Give each parameter "
                        "once, and its gradient in another array."
                    )


def _check_array(name: str, array: Array, dtype: np.dtype) -> None:
    if array.dtype not in (np.float32, np.float64):
        raise TypeError(f"{name} must be float32 or float64, but is {array.dtype}.")
    if array.dtype != dtype:
        raise TypeError(f"{name} is {array.dtype}, but this Stepper's arrays are all {dtype}.")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise ValueError(
            f"{name} must be C-contiguous and aligned, as .copy() makes an array and "
            ".contiguous() a tensor."
        )
    if not np.isfinite(array).all():
        place = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(
            f"{name} is {array[place]} at index {place}, so no step was taken. If x has been "
            "growing, lower the step size."
        )
