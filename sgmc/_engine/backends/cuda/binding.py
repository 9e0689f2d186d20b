"""What a model gives the cuda backend. `Density.cuda_binding` returns a subclass of `Binding`."""

from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from sgmc._core import Array, Batches, Density, DeviceArray
from sgmc._core.device import to_device

from ...plan import Plan
from . import arguments
from .arguments import ALIAS_WORD, Request, Struct
from .kernels import Estimates, Estimator, TargetType, Variant, kernel_estimator
from .layout import WARPS_AT_ONCE, Layout, Planner

Mixin = TypeVar("Mixin", bound=Density)


class Failure(NamedTuple):
    """The first gradient that device code could not evaluate."""

    gradient_number: int
    chain: int
    error: Exception


class Binding:
    """A density on the device, for the life of one backend.

    `density` is what tuning and the checks use, at points on the host.
    """

    warp_bytes = 0  # as in Planner

    def __init__(self, density: Density, dtype: type, multiprocessors: int) -> None:
        self.density, self.dtype, self.multiprocessors = density, dtype, multiprocessors
        self.upload()

    def upload(self) -> None:
        """Move data to the device, in a copy, so that the caller's density holds none there."""

    def estimator(self, plan: Plan, request: Request) -> Estimator:
        """What makes the plan's gradient estimates, in the density's own coordinates."""
        raise NotImplementedError

    def resident(self, plan: Plan, chains: int) -> tuple[TargetType, Layout, Struct] | None:
        """The resident kernel's target, layout and arguments, or None to have the loop staged."""
        return None

    def take_failure(self) -> Failure | None:
        """Any that there has been since the last call."""
        return None

    def planner(self, plan: Plan) -> Planner:
        rows = plan.batches.size if plan.batches else self.density.n_rows or 0
        warps, itemsize = WARPS_AT_ONCE * self.multiprocessors, np.dtype(self.dtype).itemsize
        return Planner(self.density.dim, rows, itemsize, warps, self.warp_bytes)


class ArrayBinding(Binding):
    """Gradients come from the array code of `twin`, which `upload` makes."""

    twin: Density

    def estimator(self, plan: Plan, request: Request) -> Estimator:
        def in_one_part(index: int) -> Estimates:
            gradient, log_density = self.estimate(plan, request, index)
            if log_density is not None:
                log_density = to_device(log_density, np.float64)[:, None]
            return Estimates(to_device(gradient, self.dtype)[:, None], log_density)

        return in_one_part

    def estimate(self, plan: Plan, request: Request, index: int) -> tuple[Array, Array | None]:
        """The gradient and any log density, on the host or the device, in any precision."""
        x, batches = request.points, plan.batches
        log_density = self.twin.log_density(x) if request.with_density else None
        if batches is None:
            return self.twin.gradient(x), log_density
        if request.series:
            drawn = [batches.draw(plan.key, 1, index + i) for i in range(len(x))]
            rows, scale = map(np.concatenate, zip(*drawn, strict=True))
        else:
            rows, scale = batches.draw(plan.key, len(x), index)
        return self.twin.batch_gradient(x, rows, scale, batches.expansion), log_density


class KernelBinding(Binding):
    """Gradients come from a C++ type, in a resident kernel or else in `gradient_kernel`."""

    gradient_kernel: str
    resident_vectors: int  # how many the resident kernel takes from a block's working space
    _alias: tuple[Array | None, DeviceArray | None] = None, None

    def target_type(self, plan: Plan) -> TargetType:
        raise NotImplementedError

    @cached_property
    def struct(self) -> Struct:
        """The type's arguments on all the data. It waits for its first use, since a backend
        whose dtype proves too coarse is replaced before then."""
        raise NotImplementedError

    def estimator(self, plan: Plan, request: Request) -> Estimator:
        variant = Variant(self.gradient_kernel, self.dtype, target=self.target_type(plan))
        layout = self.planner(plan).gradients(len(request.points))
        return kernel_estimator(variant, layout, request, self._struct_for(plan.batches))

    def resident(self, plan: Plan, chains: int) -> tuple[TargetType, Layout, Struct] | None:
        layout = self.planner(plan).resident(chains, self.resident_vectors)
        return (self.target_type(plan), layout, self._struct_for(plan.batches)) if layout else None

    def _struct_for(self, batches: Batches | None) -> Struct:
        if batches is None:
            return self.struct
        # The alias table has a line a row, and every pilot run shares it, so it is moved once.
        if batches.alias is not None and batches.alias is not self._alias[0]:
            self._alias = batches.alias, to_device(batches.alias.view(ALIAS_WORD))
        alias = None if batches.alias is None else self._alias[1]
        return self.struct | arguments.minibatch(batches, alias, self.dtype)


def overridden(density: Density, mixin: type[Mixin]) -> Mixin:
    """A shallow copy that takes the methods of `mixin` before those of its own class."""
    base = type(density)
    twin: Mixin = object.__new__(type(base.__name__, (mixin, base), {}))
    vars(twin).update(vars(density))
    return twin
