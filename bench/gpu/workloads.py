"""The work on a GPU. Contenders are modules as in bench.engine, and keep one draw in `thin`."""

from dataclasses import dataclass

import numpy as np

from bench.engine.workloads import DoubleWell, Logistic


@dataclass(frozen=True)
class Wells(DoubleWell):
    thin: int = 1

    @property
    def steps_per_draw(self) -> int:
        return super().steps_per_draw * self.thin


@dataclass(frozen=True, eq=False)
class Regression(Logistic):
    """Each chain draws rows of its own. The data go to the device before the clock starts."""

    chains: int
    thin: int

    @property
    def steps_per_draw(self) -> int:
        return self.chains * self.thin

    def start(self) -> np.ndarray:
        return np.zeros((self.chains, self.X.shape[1]), np.float32)
