"""A network, with the abilities that it offers to a run."""

from sgmc._core.minibatch import Minibatch
from sgmc._core.validation import Array
from sgmc._engine.backends import Backend
from sgmc._results.prediction import PredictsResponses
from sgmc._results.trace import HasOwnTrace
from sgmc._samplers.base import Sampler, Tuned, WarmsUp
from sgmc._store.abilities import HasKnownLikelihood

from .network import Network
from .trace import NetworkTrace
from .warm_up import tune_network


class MLPDensity(Network, WarmsUp, HasKnownLikelihood, PredictsResponses, HasOwnTrace):
    trace_class = NetworkTrace
    needed_to_predict = (*PredictsResponses.needed_to_predict, "layers")
    draws_to_check = 40

    def cuda_binding(self) -> type:
        from .cuda import NetworkBinding

        return NetworkBinding

    def warm_up(
        self,
        backend: Backend,
        sampler: Sampler | None,
        minibatch: Minibatch | int | None,
        init: Array | None,
        chains: int,
        key: int,
    ) -> Tuned | None:
        return tune_network(self, backend, sampler, minibatch, init, chains, key)

    def settings_text(self) -> str:
        gains = ", ".join(f"{gain:.12g}" for gain in self.layers.gains)
        return f"{self.layers.activation} {self.task} (prior sds {gains})"

    def check_offset(self) -> None:
        raise ValueError("A network takes no offset.")
