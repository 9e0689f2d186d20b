"""Cyclical SG-MCMC as a PyTorch scheduler."""

from typing import TYPE_CHECKING, Any

from sgmc._core.extras import optional
from sgmc._core.schedules import Cyclical, exploring

if TYPE_CHECKING:
    import torch
else:
    torch = optional("torch", "torch")


class CyclicalLR(torch.optim.lr_scheduler.LRScheduler):
    """Each group's lr falls from its own value towards 0 along half a cosine, and starts again
    after `period` calls of `step`.

    The first share `exploration` of each cycle runs at temperature 0, so that its long steps find
    another mode, which the rest of the cycle samples (Zhang, Li, Zhang, Chen and Wilson, 2020).
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, period: int, exploration: float = 0.25
    ) -> None:
        cycle = Cyclical(1.0, period, exploration)
        self.period, self.exploration = cycle.period, float(exploration)
        # The optimizer's steps since this one's last, and the most that there have been.
        self._waited = self._longest_wait = 0
        super().__init__(optimizer)
        self._register_hooks()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copied optimizer has lost its hooks."""
        self.__dict__.update(state)
        self._take_over()
        self._register_hooks()

    @property
    def sampling(self) -> bool:
        """Whether the weights as they are now are a draw, because the step that made them was past
        the exploration. It is the same before and after this scheduler's own `step`."""
        latest = self.last_epoch if self._waited else self.last_epoch - 1
        return latest >= 0 and not self._explores(latest)

    def get_lr(self) -> list[float]:
        self._waited, self._longest_wait = 0, max(self._waited, self._longest_wait)
        self._take_over()
        return self._rates()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """It also sets the groups' lr, so it may be made after the optimizer has been loaded."""
        super().load_state_dict(state_dict)
        self._take_over()
        for group, lr in zip(self.optimizer.param_groups, self._rates(), strict=True):
            group["lr"] = lr

    @property
    def _cycle(self) -> Cyclical:
        return Cyclical(1.0, self.period, self.exploration)

    def _rates(self) -> list[float]:
        share = float(self._cycle(self.last_epoch))
        return [lr * share for lr in self.base_lrs]

    def _explores(self, epoch: int) -> bool:
        # Whole cycles end at the start of an exploration. If the caller then goes on without this
        # scheduler, the optimizer must get its noise back.
        is_abandoned = self._waited > 2 * self._longest_wait > 0
        return epoch % self.period < exploring(self._cycle) and not is_abandoned

    def _take_over(self) -> None:
        """The hooks of a replaced scheduler stay on the optimizer. So of several, only the last to
        set the lr decides whether a step explores."""
        self.optimizer.__dict__["_cyclical_lr"] = self

    def _register_hooks(self) -> None:
        """A group is marked as exploring only during a step, so no checkpoint holds the mark."""
        self.optimizer.register_step_pre_hook(self._before_step)
        self.optimizer.register_step_post_hook(self._after_step)

    def _before_step(self, *_: object) -> None:
        self._waited += 1
        if self.optimizer.__dict__["_cyclical_lr"] is self and self._explores(self.last_epoch):
            for group in self.optimizer.param_groups:
                group["exploring"] = True

    def _after_step(self, *_: object) -> None:
        for group in self.optimizer.param_groups:
            group["exploring"] = False
