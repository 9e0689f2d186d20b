"""The RMSprop preconditioner. The compiled loops apply the same rule, in gradient.pxi."""

from dataclasses import dataclass

from .validation import Array, flag, positive, share


@dataclass(frozen=True)
class RMSprop:
    """A diagonal preconditioner that each chain learns from its own gradients.

        v = decay v + (1 - decay) g^2;   s = (epsilon + sqrt(v))^-1/2

    The sampler's update then runs on x/s, whose gradient is s g. For SGLD that is the update of
    Li, Chen, Carlson and Carin (2016). v starts at 1, and stops changing after warm-up. With
    `freeze=False` it goes on adapting, which adds a bias that no smaller step removes.
    """

    decay: float = 0.99
    epsilon: float = 1e-5
    freeze: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "decay", share("decay", self.decay))
        object.__setattr__(self, "epsilon", positive("epsilon", self.epsilon))
        object.__setattr__(self, "freeze", flag("freeze", self.freeze))


def rmsprop_scale(rmsprop: RMSprop, squares: Array) -> Array:
    """s, from the mean squares v."""
    return (rmsprop.epsilon + squares**0.5) ** -0.5
