"""A Model whose data was given on a GPU, or is taken there for a run."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from sgmc._core import Array
from sgmc._core.device import on_device, to_device
from sgmc._results.result import Result

from .likelihood import CompiledLikelihood, Likelihood
from .mode import PosteriorMode
from .posterior import ModelPrior
from .records import block_rows


class MovesToDevice(PosteriorMode):
    """If any of its data is on the GPU then all is, and its functions always get arrays there."""

    def assemble(self, likelihood: Likelihood, prior: ModelPrior) -> None:
        super().assemble(likelihood, prior)
        if self.on_device:
            self._move_to_device()

    def on_gpu(self) -> Self:
        """A copy that works as if its data had been given on the GPU. Points stay on the host."""
        twin = copy(self)
        twin._move_to_device()
        return twin

    def _move_to_device(self) -> None:
        if not all(isinstance(part, np.ndarray) or on_device(part) for part in self.data):
            raise TypeError(
                "With backend='cuda' or any data on the GPU, all of a Model's data must be dense "
                "arrays in memory. Use backend='cpu', with all of it on the host."
            )
        if isinstance(self.likelihood, CompiledLikelihood):
            raise TypeError(
                "A LowLevelCallable runs only on the host. Use backend='cpu', with the data there."
            )
        self.data = tuple(map(to_device, self.data))
        self.on_device, self.rows_weighed_at_once = True, block_rows(self.data, self.dim)
        self.likelihood, self.prior = copy(self.likelihood), copy(self.prior)
        for part in (self.likelihood, self.prior):
            part.convention = replace(part.convention, device=True)

    def arviz_groups(self, result: Result, wanted: list[str], seed: object) -> dict[str, Array]:
        # The functions of a run on the GPU may take no other arrays.
        model = self.on_gpu() if result.run.backend == "cuda" else self
        return super(MovesToDevice, model).arviz_groups(result, wanted, seed)
