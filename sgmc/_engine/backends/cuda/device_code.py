"""Targets whose functions come as C or CUDA code, which a backend compiles into its kernels."""

from typing import NamedTuple

from sgmc._core.bounds import Bounds
from sgmc._core.validation import Array


class Written(NamedTuple):
    """`code` defines the functions of a "point", as in written.cuh, or those of "rows"."""

    kind: str
    dim: int
    code: str


class HasCode:
    def device_code(self, order: int) -> Written:
        """For a control variate of some order, which is 0 for none."""
        raise NotImplementedError

    def device_inputs(self, dtype: type) -> tuple[Array | None, Bounds | None]:
        """The numbers that the code reads, and any bounds that it does not apply itself."""
        return None, None
