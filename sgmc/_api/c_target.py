"""Targets that another extension supplies, as a capsule that holds an sgmc_target."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from sgmc import _native
from sgmc._core import Array, Density, Expansion, Kernel
from sgmc._core.density import density_of
from sgmc._core.gradient_checks import check_finite, compare_with_differences
from sgmc._core.parameters import check_names
from sgmc._core.validation import whole

DTYPES: dict[int, type] = {4: np.float32, 8: np.float64}


class CTargetDensity(Density):
    title = "Target from an extension,"

    def __init__(self, capsule: object) -> None:
        fields = _native.kernels().describe_capsule(capsule)
        if fields["real_bytes"] not in DTYPES:
            raise ValueError(
                f"The target's real_bytes is {fields['real_bytes']}, not 4 or 8. Start the struct "
                "with sgmc_new_target."
            )
        for name, least in (("dim", 1), ("max_lanes", 1), ("scratch_bytes", 0), ("n_rows", 0)):
            whole(f"The target's {name}", fields[name], least)
        self.dim, self.n_rows = fields["dim"], fields["n_rows"] or None
        self.names = check_names(fields["names"], self.dim)
        self._capsule, self.dtype = capsule, DTYPES[fields["real_bytes"]]
        self.has_log_density = bool(fields["has_log_density"])

    def _compiled(self) -> Any:
        return _native.kernels(self.dtype).CTarget(self._capsule)

    def log_density(self, x: Array) -> Array:
        if not self.has_log_density:
            raise ValueError("This target does not set has_log_density.")
        return self._compiled().at_points(x, with_density=True)[1]

    def gradient(self, x: Array) -> Array:
        return self._compiled().at_points(x, with_density=False)[0].astype(float)

    def batch_gradient(
        self, x: Array, rows: Array, scale: Array, expansion: Expansion | None
    ) -> Array:
        gradient, _ = self._compiled().at_points(x, with_density=False, rows=rows, row_scale=scale)
        return gradient.astype(float)

    def kernel(self, kernels: ModuleType, dtype: type) -> Callable[[Expansion | None], Kernel]:
        if dtype is not self.dtype:
            how = "without" if dtype is np.float64 else "with"
            raise ValueError(
                f"dtype is {dtype.__name__}, but this target was compiled for "
                f"{self.dtype.__name__}. Leave dtype as None, or compile the target {how} "
                "SGMC_FLOAT32."
            )
        return lambda _: self._compiled()

    def work(self, batch: int | None) -> float:
        return 20.0 * self.dim * (batch or self.n_rows or 1)

    def check_start(self, start: Array, thorough: bool) -> None:
        check_finite(self, start)
        if thorough and self.has_log_density:
            compare_with_differences(self, start[0])


def check_target(target: object) -> Density:
    """Whatever a caller gives as a target, which may be a capsule."""
    return CTargetDensity(target) if type(target).__name__ == "PyCapsule" else density_of(target)
