"""The samplers, as the caller states them.

In the updates, g estimates the gradient of the log density (with N/n applied), z is standard
normal, h is the step size, T the temperature and m the mass. A sampler at temperature T draws from
the density to the power 1/T. The step size and the temperature may be schedules.

What is set is obeyed exactly. With a step size, the update runs in the caller's coordinates. With
none, sgmc also chooses a preconditioner, unless there is a mass.
"""

from dataclasses import dataclass
from typing import Any

from .schedules import Schedule, check_schedule
from .validation import finite_array, one_of, positive, whole


class _Checked:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None and name in ("step_size", "friction", "n_steps", "mass"):
                continue
            if name in ("step_size", "temperature"):
                value = check_schedule(name, value)
            elif name in ("friction", "noise_variance"):
                value = positive(name, value, or_zero=True)
            elif name == "n_steps":
                value = whole(name, value)
            elif name == "mass":
                value = finite_array(name, value)
                if value.ndim < 2:
                    value = finite_array(name, value, above_zero=True)[()]
            elif name == "integrator":
                one_of(name, value, ("baoab", "euler"))
            elif name == "metropolis":
                one_of(name, value, (True, False))
            object.__setattr__(self, name, value)


@dataclass(frozen=True, eq=False)
class SGLD(_Checked):
    """Stochastic gradient Langevin dynamics (Welling and Teh, 2011, whose epsilon is 2h).

        x += h g + sqrt(2 h T) z

    The bias is of order h. On a Gaussian of precision lam, with gradient noise of variance V, the
    variance is too large by (1 + h V/2) / (1 - h lam/2). Temperature 0 gives SGD.
    """

    step_size: Schedule | None = None
    temperature: Schedule = 1.0


@dataclass(frozen=True, eq=False)
class SGHMC(_Checked):
    """Stochastic gradient Hamiltonian Monte Carlo, with friction C and a fresh batch each step.

    "euler" (Chen, Fox and Guestrin, 2014), where V is `noise_variance`:

        p += h g - h C p/m + sqrt(2 (C T - V h/2) h) z;   x += h p/m, with the new p

    "baoab" (Leimkuhler and Matthews, 2013), with a = exp(-C h/m):

        p += h g;   x += h p/2m;   p = a p + s z;   x += h p/2m
        s^2 = (1 - a^2) m T - V (h (1 + a)/2)^2

    With `n_steps`, each draw redraws p from N(0, m T) and takes that many steps. BAOAB's first kick
    is then h g/2, because its kick joins the half kicks of two steps. With None, each step is a
    draw and p is kept. `mass` is a number, a vector or a matrix.

    Gradient noise beyond V widens the variance by about h (noise variance - V) / 2CT. With exact
    gradients and p kept, BAOAB has no bias on a Gaussian, and one of order h^2 elsewhere.
    """

    step_size: Schedule | None = None
    friction: float | None = None
    n_steps: int | None = None
    mass: Any = None
    noise_variance: float = 0.0
    integrator: str = "baoab"
    temperature: Schedule = 1.0


@dataclass(frozen=True, eq=False)
class HMC(_Checked):
    """Hamiltonian Monte Carlo (Duane, Kennedy, Pendleton and Roweth, 1987).

    Each draw takes p from N(0, m T), and then `n_steps` leapfrog steps:

        p += h g/2;   x += h p/m;   p += h g/2

    The Metropolis test accepts with probability min(1, exp(-dH/T)), where H is p^2/2m less the log
    density, and makes the draws exact. Without it the bias is of order h^2, and gradient noise
    heats the chain with nothing to cool it. `mass` is a number, a vector or a matrix.
    """

    step_size: Schedule | None = None
    n_steps: int | None = None
    mass: Any = None
    metropolis: bool = True
    temperature: Schedule = 1.0


Sampler = SGLD | SGHMC | HMC
