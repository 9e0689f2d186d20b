"""The caller's own models on the GPU: as functions of device arrays, or as code in the kernels."""

import re
from functools import cached_property, partial

import numpy as np

from sgmc._core import Array, Bounds, Density, DeviceArray
from sgmc._core.device import cupy, to_device, upload
from sgmc._core.validation import finite_array
from sgmc._engine import Plan
from sgmc._engine.backends.cuda.arguments import NO_TROUBLE, Request, Struct
from sgmc._engine.backends.cuda.binding import ArrayBinding, Failure, KernelBinding
from sgmc._engine.backends.cuda.kernels import TargetType, Variant, kernel_estimator
from sgmc._engine.backends.cuda.layout import Layout

from .convention import BOTH, Function, Names, pair, real_numbers
from .low_level import LowLevel
from .moving import MovesToDevice
from .target_density import FunctionDensity

# The most coordinates for which a thread runs a whole chain on functions that come as code.
MOST_IN_A_THREAD = 16
# The C++ type, its struct and its header, for code that evaluates a point, and for that of a row.
POINT = "PointFunctions", "PointData", "written.cuh"
ROWS = "RowFunctions", "RowData", "written_rows.cuh"

SIGNATURES = """\
    __device__ int gradient(int dim, const real *x, real *out, const real *data)
    __device__ int log_density(int dim, const real *x, double *out, const real *data)"""
# The namespace keeps the caller's names apart from the kernels', and #line keeps their numbering.
FRAME = """
namespace sgmc_caller {{
#line 1 "source"
{source}
#line 1 "calls from sgmc"
}}
SGMC_INLINE int sgmc_gradient_at(real *sgmc_x, real *sgmc_out, const real *sgmc_data)
{{ return {gradient}; }}
SGMC_INLINE int sgmc_density_at(real *sgmc_x, double *sgmc_out, const real *sgmc_data)
{{ return {log_density}; }}
"""
CALL = "sgmc_caller::{name}(SGMC_DIM, sgmc_x, sgmc_out, sgmc_data)"
# Here the data follow the one number that a call of the wrong shape reports.
COUNTED_CALL = """sgmc_counted<{size}>([&](double *sgmc_room) {{
return sgmc_caller::{name}(SGMC_DIM, sgmc_x, sgmc_room, sgmc_data + 1); }}, sgmc_out, sgmc_data)"""
STAND_INS = {"gradient": "sgmc_differences(sgmc_x, sgmc_out, sgmc_data)", "log_density": "1"}


class OneCallBinding(ArrayBinding):
    def estimate(self, plan: Plan, request: Request, index: int) -> tuple[Array, Array | None]:
        if plan.batches or not request.with_density:
            return super().estimate(plan, request, index)
        log_density, gradient = self.twin.log_density_and_gradient(request.points)
        return gradient, log_density


class FunctionBinding(OneCallBinding):
    density: FunctionDensity

    def upload(self) -> None:
        target = self.density
        if any(isinstance(function, LowLevel) for function in target.given.values()):
            raise TypeError(
                "A LowLevelCallable runs only on the host. Use backend='cpu', or give the "
                "functions as CUDA source to Target.from_cuda."
            )
        self.density = _rebuilt(type(target), target, _call_from_host)
        self.twin = _rebuilt(DevicePoints, target, _call)
        self.twin.bounds = self.twin.bounds and self.twin.bounds.on_device()


def _call(name: str, function: Function, x: DeviceArray) -> DeviceArray | list[DeviceArray]:
    if name == BOTH:
        return [real_numbers(name, part, device=True) for part in pair(function(x))]
    return real_numbers(name, function(x), device=True)


def _call_from_host(name: str, function: Function, x: Array) -> Array | list[Array]:
    result = _call(name, function, to_device(x))
    return [part.get() for part in result] if isinstance(result, list) else result.get()


def _rebuilt(cls: type, target: FunctionDensity, call: Function) -> FunctionDensity:
    """The same target, with each of the caller's functions behind `call`."""
    given, bounds = target.given, target.bounds
    functions = {name: f and partial(call, name, f) for name, f in given.items()}
    pairs = bounds and list(zip(bounds.low, bounds.high, strict=True))
    twin = cls(functions, target.dim, pairs, target.names, vectorized=target.vectorized)
    twin.initial = target.initial
    return twin


class DevicePoints(FunctionDensity):
    """What the loops call. No value is read on the host, so the GPU is never waited for."""

    def _numbers(self, name: str, result: DeviceArray) -> DeviceArray:
        return result

    def _at_points(self, name: str, function: Function, x: DeviceArray) -> DeviceArray:
        if self.vectorized:
            return self._ask(name, function, x)
        return np.stack([self._ask(name, function, point) for point in x])


class PosteriorBinding(OneCallBinding):
    """The rows are on the device. The host keeps the points, and waits for each gradient."""

    density: MovesToDevice

    def upload(self) -> None:
        self.twin = self.density = self.density.on_gpu()

    def estimate(self, plan: Plan, request: Request, index: int) -> tuple[Array, Array | None]:
        on_host = request._replace(points=request.points.get().astype(float))
        return super().estimate(plan, on_host, index)


class HasCode(Density):
    """A density whose functions come as C or CUDA code, which is compiled into the kernels."""

    def device_code(self, order: int) -> str:
        """For a control variate of some order, which is 0 for none."""
        raise NotImplementedError

    def device_inputs(self, dtype: type) -> tuple[Array | None, Bounds | None]:
        """What the code reads, on the host or the GPU, and any bounds that it does not apply."""
        return None, None

    def cuda_binding(self) -> type:
        return CodeBinding


class CodeBinding(KernelBinding):
    density: HasCode
    gradient_kernel, resident_vectors = "points", 10

    def target_type(self, plan: Plan) -> TargetType:
        expansion = plan.batches and plan.batches.expansion
        code = self.density.device_code(expansion.order if expansion else 0)
        return TargetType(*(ROWS if self.density.n_rows else POINT), code, self.density.dim)

    @cached_property
    def struct(self) -> Struct:
        data, bounds = self.density.device_inputs(self.dtype)
        if not self.density.n_rows:
            return _point_struct(data, bounds, self.dtype)
        table = to_device(data)
        sizes = {"n_rows": self.density.n_rows, "columns": table.shape[1]}
        return {**sizes, "table": table, "batches": None, "expansion": None}

    def resident(self, plan: Plan, chains: int) -> tuple[TargetType, Layout, Struct] | None:
        if self.density.n_rows:
            return super().resident(plan, chains)
        if self.density.dim > MOST_IN_A_THREAD:
            return None
        return self.target_type(plan), Layout(chains, self.density.dim), self.struct

    def take_failure(self) -> Failure | None:
        return None if self.density.n_rows else _take_failure(self.struct)


def _point_struct(data: Array | None, bounds: Bounds | None, dtype: type) -> Struct:
    return {
        "data": to_device(data, dtype),
        "low": bounds and to_device(bounds.low, dtype),
        "high": bounds and to_device(bounds.high, dtype),
        "failure": to_device(np.array([NO_TROUBLE], np.uint64)),
    }


def _take_failure(model: Struct) -> Failure | None:
    if (word := int(model["failure"].get()[0])) == NO_TROUBLE:
        return None
    model["failure"][...] = NO_TROUBLE
    gradient_number, chain = divmod(word, 2**24)  # as written.cuh packs them
    message = (
        f"A CUDA device function returned 0, which means failure, for chain {chain}. Both gradient "
        "and log_density must return 1 on success."
    )
    return Failure(gradient_number, chain, RuntimeError(message))


class DeviceFunctions(HasCode, FunctionDensity):
    """The checks and the tuner see it as vectorized functions, which launch a float64 kernel."""

    title = "Target from CUDA source,"

    def __init__(self, source: str, dim: int, data: object, bounds: object, names: Names) -> None:
        if not isinstance(source, str):
            raise TypeError(f"source must be CUDA C++ as text, not a {type(source).__name__}.")
        bare = re.sub(r"//[^\n]*|/\*.*?\*/", " ", source, flags=re.S)
        defined = [name for name in STAND_INS if re.search(rf"\b{name}\s*\(", bare)]
        if not defined:
            raise ValueError(f"source must define either or both of\n{SIGNATURES}")
        self.data = finite_array("data", 0 if data is None else data).ravel()
        functions = {name: partial(self._launch, name) for name in defined}
        super().__init__(functions, dim, bounds, names, vectorized=True)
        self.on_device, sizes = True, {"gradient": self.dim, "log_density": 1}

        def framed(call: str) -> str:
            calls = {name: call.format(name=name, size=sizes[name]) for name in defined}
            return FRAME.format(source=source, **STAND_INS | calls)

        self._code, self._counted = framed(CALL), framed(COUNTED_CALL)

    def _launch(self, name: str, x: Array) -> Array:
        variant = Variant("points", np.float64, target=TargetType(*POINT, self._counted, self.dim))
        request = Request(to_device(x, np.float64), with_density=name == "log_density")
        numbers = cupy().empty(1 + len(self.data), np.float64)
        numbers[:1] = -1
        upload(numbers[1:], self.data)
        model = _point_struct(numbers, None, np.float64)
        try:
            estimator = kernel_estimator(variant, Layout(len(x), self.dim), request, model)
            gradient, value = estimator(0)
        except cupy().cuda.compiler.CompileException as error:
            raise ValueError(
                f"The CUDA source does not compile. NVRTC says:\n\n{error}\n\n"
                f"Its functions must have these signatures:\n{SIGNATURES}"
            ) from None
        if (count := float(model["data"][0])) >= 0:
            raise ValueError(
                f"A CUDA device function wrote shape ({count:.0f},) to out, where ({self.dim},) is "
                "expected of gradient and (1,) of log_density."
            )
        if failure := _take_failure(model):
            raise failure.error
        return (gradient if value is None else value).get()[:, 0]

    def device_code(self, order: int) -> str:
        return self._code

    def device_inputs(self, dtype: type) -> tuple[Array, Bounds | None]:
        return self.data, self.bounds

    def work(self, batch: int | None) -> float:
        return 20.0 * self.dim + self.data.size
