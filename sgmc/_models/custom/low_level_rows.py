"""A Model's likelihood from functions of one row that the caller has compiled."""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from sgmc import _native
from sgmc._core.device import to_host
from sgmc._core.validation import Array

from .convention import Convention
from .likelihood import Likelihood
from .low_level import LowLevel, is_low_level
from .records import Batch, dense


class CompiledRows(Likelihood):
    """The loop over a batch is compiled. The prior and the rest of each step stay in Python."""

    def __init__(self, convention: Convention, gradient: Any, log_likelihood: Any) -> None:
        if not all(f is None or is_low_level(f) for f in (gradient, log_likelihood)):
            raise TypeError("gradient and log_likelihood must be both compiled, or both Python.")
        self.convention, self._checked = convention, set[str]()
        self.needs_check, self.has_values = gradient is not None, log_likelihood is not None
        read = partial(LowLevel, inputs=("x", "row"))
        if self.needs_check:
            self._gradient = read("gradient", gradient, convention.dim)
        if self.has_values:
            self._log_likelihood = read("log_likelihood", log_likelihood, 1)

    def values(self, x: Array, batch: Batch) -> Array:
        return self._each(self._log_likelihood, x, batch)[:, 0]

    def scores(self, x: Array, batch: Batch) -> Array:
        if not self.needs_check:
            return super().scores(x, batch)
        return self._each(self._gradient, x, batch)

    def for_device(self) -> NoReturn:
        raise TypeError("A LowLevelCallable runs only on the host. Use backend='cpu'.")

    def _each(self, function: LowLevel, x: Array, batch: Batch) -> Array:
        parts = [to_host(dense(part)) for part in batch]
        table = np.hstack([part.reshape(len(part), -1) for part in parts], dtype=float)
        if function.name not in self._checked:
            function(x, table[0])
            self._checked.add(function.name)
        out = np.full((len(table), function.size), np.nan)
        point, table = np.ascontiguousarray(x, float), np.ascontiguousarray(table)
        if not _native.kernels().call_on_rows(function, point, table, out):
            raise function.failure(x)
        return out
