"""Samplers that are `torch.optim.Optimizer`s."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from sgmc._core import Array, DivergenceError, RMSprop, streams
from sgmc._core.extras import optional
from sgmc._engine.steps.table import PG, PP, STEP, XP, Memory, Operands, Trouble, overlapping
from sgmc._engine.steps.tensors import (
    TensorSteps,
    Verdicts,
    fault_of,
    operands_of,
    real_view,
    span_of,
    zeros_for,
)

from . import keys, settings
from .temperatures import Temperatures, Thermometer

if TYPE_CHECKING:
    import torch
else:
    torch = optional("torch", "torch")

Group = dict[str, Any]
Parameters = Iterable[torch.Tensor] | Iterable[tuple[str, torch.Tensor]] | Iterable[Group]

# The temperatures are read, and any GPU is asked for trouble, once in so many steps. A prime falls
# at every place in an epoch.
INTERVAL = 11


class Planned(NamedTuple):
    """A tensor's part in a step. Its momentum is first multiplied by `carry`."""

    step: Array
    operands: Operands
    state: Memory
    chain: int
    learning: float
    carry: float
    changes: Memory  # to its state, once the step has been taken


class Sampler(torch.optim.Optimizer):
    """Tensor number k, counting through the groups, has the random streams of chain k."""

    _has_thermostat: ClassVar[bool] = False

    def __new__(cls, *_: Any, **arguments: Any) -> Self:
        """A call that was written for SGD is told what to give instead."""
        settings.refuse_foreign(arguments)
        return super().__new__(cls)

    def __init__(self, params: Parameters, seed: Any, **defaults: Any) -> None:
        drawn = keys.draw_seed(needed=defaults["temperature"] != 0) if seed is None else None
        seed = drawn if seed is None else streams.resolve_seed(seed)
        own = {"warmup": None, "exploring": False, "seed": seed, "drawn_seed": drawn}
        super().__init__(params, defaults | own)
        self._forget_readings()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget_readings()

    def _forget_readings(self) -> None:
        self._verdicts, self._thermometer, self._calls = Verdicts(), Thermometer(), 0

    def add_param_group(self, param_group: Group) -> None:
        """It may have its own lr, n_rows, momentum, prior_sd, temperature, preconditioner, and
        `warmup`, the number of steps for which that adapts."""
        super().add_param_group(param_group)
        group = self.param_groups.pop()
        settings.refuse_foreign(group)
        settings.refuse_misspelt(group)
        group.update(settings.plain(group))
        if len(set(group["params"])) < len(group["params"]):
            raise ValueError("A parameter group has the same tensor twice. Give each one once.")
        self.param_groups.append(group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step from the gradients of a batch's MEAN loss. Returns any closure's loss.

        A gradient that is not finite raises a DivergenceError, and moves nothing.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        self._step()
        return loss

    @torch.compiler.disable
    @torch.no_grad()
    def _step(self) -> None:
        planned = list(self._plan())
        if not planned:
            return
        steps, operands, states, chains, learning, carry, changes = zip(*planned, strict=True)
        table = np.frombuffer(bytearray().join(steps), STEP)
        table["chain"], table["learning"] = chains, learning
        table["size"] = [each.x.numel() for each in operands]
        table["key"] = np.array([state["key"] for state in states], np.uint64)
        table["count"] = [state["step"] for state in states]
        table["move"][:, XP] *= carry
        table["move"][:, PP] *= carry

        if not self._calls or not table["count"].all():
            self._check_newcomers(operands, chains)
        self._calls += 1
        is_due = self._calls % INTERVAL == 0
        if is_due:
            self._thermometer.read(table, operands)
        mover = TensorSteps(table, operands, states, self._verdicts)
        self._raise(mover.survey())
        # Before the move, so that one which Ctrl-C ends does not leave its noise to be used again.
        for state, change in zip(states, changes, strict=True):
            state.update(change)
        self._raise(mover.move())
        if is_due:
            self._raise(self._verdicts.wait())
            self._thermometer.watch(self._describe)

    def _check_newcomers(self, operands: Sequence[Operands], chains: Sequence[int]) -> None:
        named = zip(operands, chains, strict=True)
        if names := overlapping(
            (o.x.data_ptr(), span_of(o.x), self._describe(k)[0]) for o, k in named
        ):
            raise ValueError(
                f"The parameters {names[0]} and {names[1]} share memory, so it would get the prior "
                "and the noise twice. To tie weights, assign the same Parameter to both."
            )
        group = self.param_groups[0]
        if not self._calls and group["seed"] != group["drawn_seed"]:
            keys.compare_ranks((t for each in operands for t in each[:2]), group["seed"])

    def _plan(self) -> Iterator[Planned]:
        if all(x.grad is None for _, x in self._tensors()):
            return
        chain = -1
        for group in self.param_groups:
            settings.refuse_foreign(group)
            own, rmsprop = settings.read(group), settings.preconditioner_of(group)
            step = settings.step_for(own, rmsprop, self._has_thermostat)
            for x in group["params"]:
                chain, gradient, state = chain + 1, x.grad, self.state.get(x, {})
                if own.temperature and state.get("required_grad"):
                    if not x.requires_grad:
                        continue  # it has been frozen, whatever gradient it still holds
                    # This batch made no use of it, as others have. Were it to rest, as under SGD,
                    # the data would count for more against its prior.
                    gradient = torch.zeros_like(x) if gradient is None else gradient
                if gradient is None:
                    continue
                if not x.is_meta:
                    yield self._plan_one(x, gradient, chain, group, own, step, rmsprop)

    def _plan_one(
        self,
        x: torch.Tensor,
        gradient: torch.Tensor,
        chain: int,
        group: Group,
        own: settings.Settings,
        step: Array,
        rmsprop: RMSprop | None,
    ) -> Planned:
        state = self.state[x]
        if fault := fault_of(x):
            raise TypeError(f"The parameter {self._describe(chain)[0]} {fault}")
        state.setdefault("required_grad", x.requires_grad)
        x = real_view(x)
        if own.momentum and "momentum" not in state:
            state["momentum"] = zeros_for(x)
        if rmsprop and "squares" not in state:
            state["squares"] = zeros_for(x)
        if self._has_thermostat and own.momentum and "friction" not in state:
            state["friction"] = zeros_for(x.new_empty(()))
        operands = operands_of(x, gradient, state)
        if state.get("seed") != (seed := group["seed"]):
            key = keys.key_for(x, operands.gradient, seed, is_given=seed != group["drawn_seed"])
            state.update(seed=seed, key=key, step=state.get("step", 0))

        changes: Memory = {"step": state["step"] + 1}
        learning, carry = 0.0, 1.0
        if rmsprop:
            adapted = state.get("adapted", 0)
            learning = settings.learning_rate(rmsprop, group["warmup"], adapted, own.temperature)
            changes["adapted"] = adapted + bool(learning)
        elif operands.squares is not None:
            operands = operands._replace(squares=None)
        if own.momentum:
            # When lr changes, SGD keeps its sum of gradients, which is the momentum over `unit`. A
            # momentum that holds any noise must instead keep its size, which is its temperature.
            unit = step["move"].item(PG)
            last = None if own.temperature else state.get("unit", unit)
            carry, changes["unit"] = (unit / last, unit) if last else (1.0, None)
        elif operands.momentum is not None:
            operands = operands._replace(momentum=None)
        if operands.friction is not None and not step["thermostat_rate"].item():
            operands = operands._replace(friction=None)
        return Planned(step, operands, state, chain, learning, carry, changes)

    def _tensors(self) -> Iterator[tuple[Group, torch.Tensor]]:
        return ((group, x) for group in self.param_groups for x in group["params"])

    def _describe(self, chain: int) -> tuple[str, Group]:
        """What messages call a tensor, and its group."""
        for number, group in enumerate(self.param_groups):
            if chain < len(group["params"]):
                if "param_names" in group:
                    return group["param_names"][chain], group
                place = f" of group {number}" if len(self.param_groups) > 1 else ""
                return f"tensor {chain}{place} {list(group['params'][chain].shape)}", group
            chain -= len(group["params"])
        raise IndexError(chain)

    def _raise(self, trouble: Trouble | None) -> None:
        if not trouble:
            return
        name, group = self._describe(trouble.chain)
        lr = settings.read(group).lr
        remedy = f"Try lr={lr / 10:.3g}, and check that the loss is a batch's mean, not its sum."
        if trouble.diverged:
            raise DivergenceError(f"The run diverged in {name}, with lr={lr:.3g}. {remedy}")
        raise DivergenceError(
            f"The gradient of {name} is not finite, so that step was not taken. If the loss has "
            f"been growing, the run diverged. {remedy} If not, look for NaN in the batch. In "
            "float16, step through a torch.amp.GradScaler."
        )

    def temperatures(self) -> Temperatures:
        """Each tensor's kinetic and configurational temperature, over the latter half of the run.

        It warns if they are far from the temperature that was set.
        """
        self._raise(self._verdicts.wait())
        return self._thermometer.report(self._describe)

    def state_dict(self) -> dict[str, Any]:
        self._raise(self._verdicts.wait())
        state = super().state_dict()
        for group in state["param_groups"]:
            group.update(settings.plain(group))
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not all("n_rows" in group for group in state_dict["param_groups"]):
            raise ValueError(
                "This is the state of another kind of optimizer. To start from its run, load the "
                "module's weights alone."
            )
        super().load_state_dict(state_dict)
        self.defaults |= {name: self.param_groups[0][name] for name in ("seed", "drawn_seed")}
        # PyTorch has rounded the tensors to their parameters' dtype, or else has not copied them.
        numbers = (number for group in state_dict["param_groups"] for number in group["params"])
        for number, (_, x) in zip(numbers, self._tensors(), strict=True):
            if number in state_dict["state"]:
                self.state[x] = deepcopy(state_dict["state"][number])


class SGLD(Sampler):
    """Stochastic gradient Langevin dynamics, in place of torch.optim.SGD.

    The loss must be the MEAN negative log likelihood of a batch, with no penalty. The optimizer
    scales it to `n_rows`, the size of the training set, and gives every weight a normal prior of sd
    `prior_sd`, or with None a flat one. With g the loss's gradient and z a standard normal:

        x -= lr (g + x / (n_rows prior_sd^2)) + sqrt(2 lr temperature / n_rows) z

    `preconditioner=sgmc.RMSprop()` scales each weight's step as torch.optim.RMSprop does. It adapts
    for 10 / (1 - decay) steps, and after that only in steps at temperature 0.

    With no `seed`, torch.manual_seed repeats a run, and distributed replicas get the same noise.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float,
        n_rows: int,
        *,
        prior_sd: float | None = 1.0,
        temperature: float = 1.0,
        preconditioner: RMSprop | None = None,
        seed: Any = None,
    ) -> None:
        # As with SGD, a scheduler that cycles the momentum may give it some.
        posterior = {"n_rows": n_rows, "prior_sd": prior_sd, "temperature": temperature}
        super().__init__(
            params, seed, lr=lr, momentum=0.0, **posterior, preconditioner=preconditioner
        )


class WithMomentum(Sampler):
    def __init__(
        self,
        params: Parameters,
        lr: float,
        n_rows: int,
        *,
        momentum: float = 0.9,
        prior_sd: float | None = 1.0,
        temperature: float = 1.0,
        preconditioner: RMSprop | None = None,
        seed: Any = None,
    ) -> None:
        if self._has_thermostat and momentum == 0:
            raise ValueError("A thermostat acts on the momentum, so momentum must be above 0.")
        posterior = {"n_rows": n_rows, "prior_sd": prior_sd, "temperature": temperature}
        super().__init__(
            params, seed, lr=lr, momentum=momentum, **posterior, preconditioner=preconditioner
        )


class SGHMC(WithMomentum):
    """Stochastic gradient Hamiltonian Monte Carlo, in place of torch.optim.SGD with momentum.

    It takes BAOAB's steps, which at temperature 0 are SGD's, and which with exact gradients have no
    bias on a Gaussian. The noise of minibatches heats the draws in proportion to
    lr / (1 - momentum). The other arguments are those of SGLD.
    """


class SGNHT(WithMomentum):
    """SGHMC with a Nose-Hoover thermostat for each tensor (Ding and others, 2014).

    A tensor that minibatches heat gets more friction, until its kinetic temperature is the one
    asked for. That is right if their noise is alike across the tensor. It settles in about
    10 / (1 - momentum) steps, and rests at temperature 0.

    The noise of a shuffled epoch partly cancels, but is cooled in full, which leaves the draws too
    narrow. Draw the batches with replacement, as RandomSampler(data, replacement=True) does.
    """

    _has_thermostat = True
