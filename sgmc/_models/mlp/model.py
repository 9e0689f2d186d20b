"""`MLP`, and the abilities that a network offers to a run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sgmc._core import BaseTarget
from sgmc._core.density import shown
from sgmc._engine import Backend
from sgmc._results.prediction import PredictsResponses
from sgmc._results.trace import HasOwnTrace
from sgmc._run.run import Run, WarmsUp
from sgmc._samplers.automatic import default_diffusion
from sgmc._samplers.base import Sampler, Tuned
from sgmc._store.identity import HasKnownLikelihood

from .network import Network
from .trace import NetworkTrace
from .warm_up import Trainer, training_batches

# A sampler that sets any of these is left to a pilot run.
LEFT_TO_PILOT = "step_size", "mass", "noise_variance", "preconditioner"


class MLP(BaseTarget):
    """The posterior of a dense neural network, for classification or regression.

    X
        Rows by columns: an array, a SciPy sparse matrix, or a pandas or polars frame, on any
        scales. The network centres and scales each column as it reads it. A C-ordered float array
        is not copied, and a large np.memmap, or HDF5, Zarr or Dask array, is never loaded.
    y
        Labels of any kind, which are listed in order in `classes`, or numbers. A regression has
        normal noise, whose sd is the parameter "sigma".
    hidden
        The width of each hidden layer.
    task
        "classification" or "regression". By default text, bools, categoricals and whole numbers
        with up to 20 values are classes, and other numbers are regressed on.
    activation
        "relu" or "tanh".
    prior_scale
        A layer with n inputs has normal weights and biases of sd prior_scale / sqrt(n + 1). Give a
        number, or one a layer. By default each layer's is learned, and its log has a standard
        normal prior. The draws hold the weights in units of that sd.

    `sample(model)` trains the chains and chooses the sampler. Use the trace through `predict`,
    `entropy` and `log_predictive_density`, or keep no draws at all with `average_predictions`.
    The parameters are "w1", shaped (inputs, units), "b1", "w2" and so on, then any "log_scale1"
    and so on. `task` says which kind of model this is.
    """

    task: str = shown("task")
    classes: list[Any] | None = shown("classes")

    def __init__(
        self,
        X: object,
        y: object,
        hidden: int | Sequence[int] = (100,),
        *,
        task: str | None = None,
        activation: str = "relu",
        prior_scale: float | Sequence[float] | None = None,
    ) -> None:
        self._density = MLPDensity(X, y, hidden, task, activation, prior_scale)


class MLPDensity(Network, WarmsUp, HasKnownLikelihood, PredictsResponses, HasOwnTrace):
    trace_class = NetworkTrace
    needed_to_predict = (*PredictsResponses.needed_to_predict, "layers")
    draws_to_check = 40

    def cuda_binding(self) -> type:
        from .cuda import NetworkBinding

        return NetworkBinding

    def warm_up(self, run: Run, backend: Backend, sampler: Sampler | None) -> Tuned | None:
        asked = sampler or default_diffusion(momentum=True)
        batches = training_batches(self.n_rows, run.minibatch)
        if not asked.is_diffusion or any(np.any(vars(asked).get(name)) for name in LEFT_TO_PILOT):
            return None
        return Trainer(self, run, backend, batches, asked).tune()

    def settings_text(self) -> str:
        gains = ", ".join(f"{gain:.12g}" for gain in self.layers.gains)
        return f"{self.layers.activation} {self.task} (prior sds {gains})"

    def check_offset(self) -> None:
        raise ValueError("A network takes no offset.")
