"""What a stored run names as its dynamics. Opening one needs this, and none of the model."""

from dataclasses import dataclass

from sgmc._core import Array
from sgmc._engine.dynamics import OwnDynamics
from sgmc._engine.integrators import Coefficient


@dataclass(frozen=True, eq=False, kw_only=True)
class Sweeps(OwnDynamics):
    """An iteration moves every parameter. Its acceptance is the mean over its Metropolis tests."""

    loop = "multilevel"
    stored_counts = ()
    tallied = ("acceptance",)

    def coefficients(self, h: Array, T: Array, uniform: Array) -> list[Coefficient]:
        return []
