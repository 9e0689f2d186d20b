"""Targets that another extension supplies, as a capsule that holds an sgmc_target."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sgmc import _native
from sgmc._core.density import BaseTarget, check_names
from sgmc._core.gradient_checks import check_finite, compare_with_differences
from sgmc._core.minibatch import Expansion
from sgmc._core.validation import Array, whole

DTYPES: dict[int, type] = {4: np.float32, 8: np.float64}


class CTarget(BaseTarget):
    def __init__(self, capsule: Any) -> None:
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
        self._capsule, self._dtype = capsule, DTYPES[fields["real_bytes"]]
        self._has_log_density = bool(fields["has_log_density"])

    def _twin(self) -> Any:
        return _native.kernels(self._dtype).CTarget(self._capsule)

    def _log_density(self, x: Array) -> Array:
        if not self._has_log_density:
            raise ValueError("This target does not set has_log_density.")
        return self._twin().at_points(x, True)[1]

    def _gradient(self, x: Array) -> Array:
        return self._twin().at_points(x, False)[0].astype(float)

    def _batch_gradient(
        self, x: Array, rows: Array, scale: Array, expansion: Expansion | None
    ) -> Array:
        return self._twin().at_points(x, False, rows, scale)[0].astype(float)

    def _compiled(self, kernels: Any, dtype: type) -> Callable[[Any], Any]:
        if dtype is not self._dtype:
            raise ValueError(
                f"dtype is {dtype.__name__}, but this target was compiled for "
                f"{self._dtype.__name__}. Leave dtype as None, or compile the target with"
                f"{'out' * (dtype is np.float64)} SGMC_FLOAT32."
            )
        return lambda _: self._twin()

    def _work(self, batch: int | None) -> float:
        return 20.0 * self.dim * (batch or self.n_rows or 1)

    def _check_start(self, start: Array, thorough: bool) -> None:
        check_finite(self, start)
        if thorough and self._has_log_density:
            compare_with_differences(self, start[0])


def check_target(target: Any) -> BaseTarget:
    """Whatever a caller gives as a target, which may be a capsule."""
    if type(target).__name__ == "PyCapsule":
        return CTarget(target)
    if not isinstance(target, BaseTarget):
        raise TypeError(
            f"target must be a sgmc target such as GLM, not a {type(target).__name__}. Wrap your "
            "own functions in sgmc.Target(gradient, log_density, dim=...), or in sgmc.Model."
        )
    return target
