"""A target from the caller's own CUDA source."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sgmc._core.bounds import Bounds
from sgmc._core.device import cupy, to_device, to_host
from sgmc._core.validation import Array, finite_array
from sgmc._engine.backends.cuda.device_code import HasCode, Written
from sgmc._engine.backends.cuda.failures import point_data, raise_failure
from sgmc._engine.backends.cuda.launch import Layout, launch_gradients
from sgmc._engine.backends.cuda.source import Variant

from .target_density import TargetDensity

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


class DeviceFunctions(HasCode, TargetDensity):
    """The checks and the tuner see it as vectorized functions, which launch a float64 kernel."""

    title = "Target from CUDA source,"

    def __init__(
        self, source: str, dim: int, data: Any, bounds: Any, names: Sequence[str] | None
    ) -> None:
        if not isinstance(source, str):
            raise TypeError(f"source must be CUDA C++ as text, not a {type(source).__name__}.")
        bare = re.sub(r"//[^\n]*|/\*.*?\*/", " ", source, flags=re.S)
        defined = [name for name in STAND_INS if re.search(rf"\b{name}\s*\(", bare)]
        if not defined:
            raise ValueError(f"source must define either or both of\n{SIGNATURES}")
        self.data = finite_array("data", 0 if data is None else to_host(data)).ravel()
        functions = {name: partial(self._launch, name) for name in defined}
        super().__init__(**functions, dim=dim, vectorized=True, bounds=bounds, names=names)
        self.on_device, sizes = True, {"gradient": self.dim, "log_density": 1}
        self._code, self._counted = (
            FRAME.format(
                source=source,
                **STAND_INS | {n: call.format(name=n, size=sizes[n]) for n in defined},
            )
            for call in (CALL, COUNTED_CALL)
        )

    def _launch(self, name: str, x: Array) -> Array:
        variant = Variant("points", np.float64, target=Written("point", self.dim, self._counted))
        request = {"key": 0, "index": 0, "series": False, "points": to_device(x, np.float64)}
        model = point_data(np.float64, np.append(-1, self.data))
        layout = Layout(len(x), self.dim, 128)
        try:
            g, density = launch_gradients(variant, layout, request, model, name != "gradient")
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
        raise_failure(model)
        return (g if density is None else density).get()

    def device_code(self, order: int) -> Written:
        return Written("point", self.dim, self._code)

    def device_inputs(self, dtype: type) -> tuple[Array, Bounds | None]:
        return self.data, self.bounds

    def work(self, batch: int | None) -> float:
        return 20.0 * self.dim + self.data.size
