"""The samplers, as the caller states them.

In the updates, g estimates the gradient of the log density (with N/n applied), z is standard
normal, h is the step size, T the temperature and m the mass. A sampler at temperature T draws from
the density to the power 1/T. The step size and the temperature may be schedules.

What is set is obeyed exactly. With a step size, the update runs in the caller's coordinates. With
none, sgmc also chooses a preconditioner, unless there is a mass.
"""

from dataclasses import KW_ONLY, dataclass
from operator import length_hint
from typing import Any, ClassVar

import numpy as np

from sgmc._core.rmsprop import RMSprop
from sgmc._core.schedules import Schedule, check_schedule
from sgmc._core.validation import at_most, finite_array, flag, one_of, positive, whole

MOST_STEPS = 10_000_000
MOST_TEMPERATURES = 10_000


class _Checked:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            blank = name in ("step_size", "friction", "n_steps", "mass", "preconditioner")
            if value is not None or not blank:
                object.__setattr__(self, name, _checked(name, value))
        if isinstance(vars(self).get("friction"), np.ndarray):
            _check_friction_array(self)
        if vars(self).get("preconditioner") and (
            vars(self).get("mass") is not None or vars(self).get("noise_variance")
        ):
            raise ValueError(
                "RMSprop sets each coordinate's scale, so it takes no mass or noise_variance."
            )


def _checked(name: str, value: Any) -> Any:
    match name:
        case "step_size" | "temperature":
            return check_schedule(name, value)
        case "friction" if np.ndim(value):
            return finite_array(name, value, above_zero=np.ndim(value) < 2)
        case "friction" | "noise_variance":
            return positive(name, value, or_zero=True)
        case "n_steps":
            return at_most(
                name, whole(name, value), MOST_STEPS, "Take fewer, with more draws or thin."
            )
        case "mass":
            return finite_array(name, value, above_zero=finite_array(name, value).ndim < 2)[()]
        case "integrator":
            one_of(name, value, ("baoab", "euler", "ubu"))
        case "metropolis" | "diagonal":
            return flag(name, value)
        case "preconditioner" if not isinstance(value, RMSprop):
            raise TypeError(f"preconditioner must be sgmc.RMSprop() or None, not {value!r}.")
    return value


def _check_friction_array(sampler: Any) -> None:
    friction, mass = sampler.friction, sampler.mass
    if not isinstance(sampler, SGHMC) or friction.shape != np.shape(mass):
        raise ValueError("friction must be a number, or for SGHMC an array shaped as the mass.")
    rate = friction.flat[0] / mass.flat[0]
    if mass.ndim > 1 and not (rate > 0 and np.allclose(friction, rate * mass, 1e-6, 0)):
        raise ValueError("A matrix of friction must be a positive multiple of the mass.")


@dataclass(frozen=True, eq=False)
class SGLD(_Checked):
    """Stochastic gradient Langevin dynamics (Welling and Teh, 2011, whose epsilon is 2h).

        x += h g + sqrt(2 h T) z

    The bias is of order h. On a Gaussian of precision lam, with gradient noise of variance V, the
    variance is too large by (1 + h V/2) / (1 - h lam/2). Temperature 0 gives SGD.
    """

    step_size: Schedule | None = None
    temperature: Schedule = 1.0
    _: KW_ONLY
    preconditioner: RMSprop | None = None


@dataclass(frozen=True, eq=False)
class SGFS(_Checked):
    """Stochastic gradient Fisher scoring (Ahn, Korattikara and Welling, 2012; B = 1, epsilon = 2h).

        x += (1/h + S/2T)^-1 (g + sqrt(2 T/h) z)

    S is the covariance of g along the chain, which is the paper's gamma N I: the Fisher information
    plus the gradient's noise. It is a running mean over tuning, and is then frozen. A small step
    gives SGLD, and in a large one the batches' own noise does the sampling.

    There is no bias on a Gaussian, at any step. On other densities a large step samples something
    nearer to a Gaussian. `diagonal` keeps only the diagonal of S, which suits many parameters, but
    is biased where the gradient's coordinates are correlated.
    """

    step_size: Schedule | None = None
    _: KW_ONLY
    diagonal: bool = False
    temperature: Schedule = 1.0


@dataclass(frozen=True, eq=False)
class SGHMC(_Checked):
    """Stochastic gradient Hamiltonian Monte Carlo, with friction C and a fresh batch each step.

    "euler" (Chen, Fox and Guestrin, 2014), where V is `noise_variance`:

        p += h g - h C p/m + sqrt(2 (C T - V h/2) h) z;   x += h p/m, with the new p

    "baoab" (Leimkuhler and Matthews, 2013), with a = exp(-C h/m):

        p += h g;   x += h p/2m;   p = a p + s z;   x += h p/2m
        s^2 = (1 - a^2) m T - V (h (1 + a)/2)^2

    "ubu" (Paulin, Whalley, Chada and Leimkuhler, 2025), where U solves the motion with friction and
    noise but no force exactly, for a time h/2, at temperature T - V h/2C:

        U;   p += h g;   U

    With `n_steps`, each draw redraws p from N(0, m T) and takes that many steps. BAOAB's first kick
    is then h g/2, because its kick joins the half kicks of two steps. With None, each step is a
    draw and p is kept. `mass` is a number, a vector or a matrix. `friction` is a number, a vector
    like the mass, or a multiple of a matrix mass. A chosen one is a multiple of the mass, which
    damps all directions alike.

    Gradient noise beyond V widens the variance by about h (noise variance - V) / 2CT. With exact
    gradients and p kept, BAOAB has no bias on a Gaussian. Otherwise the bias is of order h^2.
    """

    step_size: Schedule | None = None
    friction: Any = None
    n_steps: int | None = None
    mass: Any = None
    noise_variance: float = 0.0
    integrator: str = "baoab"
    temperature: Schedule = 1.0
    _: KW_ONLY
    preconditioner: RMSprop | None = None


@dataclass(frozen=True, eq=False)
class SGNHT(_Checked):
    """The stochastic gradient Nose-Hoover thermostat (Ding and others, 2014), split as BAOAB is.

    Each chain's friction C starts at `friction`, A, and follows the kinetic temperature. With D for
    C += (h/2) (p.p/(m dim) - T):

        p += h g;   D;   x += h p/2m
        p = exp(-C h) p + sqrt((1 - exp(-2 A h)) m T) z;   x += h p/2m;   D

    That absorbs gradient noise of any size, as long as it is alike in all directions once divided
    by the mass. C takes about C/h steps to settle. The bias that is left is of order h^2.
    """

    step_size: Schedule | None = None
    friction: float | None = None
    _: KW_ONLY
    mass: Any = None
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


@dataclass(frozen=True, eq=False)
class MALA(_Checked):
    """The Metropolis-adjusted Langevin algorithm (Roberts and Tweedie, 1996), which is exact.

    It proposes x + h g/m + sqrt(2 h T/m) z, as HMC does with one step of size sqrt(2h).
    """

    step_size: Schedule | None = None
    _: KW_ONLY
    mass: Any = None
    temperature: Schedule = 1.0


@dataclass(frozen=True, eq=False)
class AMAGOLD(_Checked):
    """SGHMC made exact by one full-data Metropolis test a draw (Zhang, Cooper and De Sa, 2020).

    Each draw takes p from N(0, m T), and then `n_steps` steps, with a fresh batch for each and with
    b = C/2m, the paper's beta:

        x += h p/2m;   p' = ((1 - h b) p + h g + sqrt(2 h C T) z) / (1 + h b);   x += h p'/2m
        rho -= h g.(p + p')/2m

    It is accepted with probability min(1, exp((the rise in log density + rho)/T)). Gradient noise
    lowers the acceptance, and adds no bias.
    """

    step_size: Schedule | None = None
    friction: float | None = None
    n_steps: int | None = None
    _: KW_ONLY
    mass: Any = None
    temperature: Schedule = 1.0


@dataclass(frozen=True, eq=False)
class SubsampledMH(_Checked):
    """Exact draws of a logistic or probit regression, from a few rows a step.

    In coordinates u where the Laplace approximation is standard normal, it proposes

        u' = sqrt(1 - h^2) u + h z

    for a step size h of at most 1. Where h is chosen, some steps are a random walk instead, which
    reaches tails that the approximation lacks. The test (Prado, Nemeth and Sherlock, 2024) bounds
    each row's departure from the approximation, and draws rows in proportion to that bound. It
    reads fewer rows the more there are, and more with many columns or rare categories.
    """

    step_size: float | None = None
    temperature: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        if self.step_size is not None and positive("step_size", self.step_size) > 1:
            raise ValueError(f"SubsampledMH's step_size is at most 1, not {self.step_size}.")
        super().__post_init__()


ByGradient = SGLD | SGFS | SGHMC | SGNHT | HMC | MALA | AMAGOLD
Single = ByGradient | SubsampledMH


@dataclass(frozen=True, eq=False)
class ReplicaExchange:
    """Gives each chain a replica at each of `temperatures`, and keeps the draws of the first.

    This is parallel tempering (Geyer, 1991), in which even and odd pairs take turns to swap (Okabe,
    Kawata, Okamoto and Mikami, 2001).

    Hot replicas cross between modes. Every `swap_every` iterations, neighbours swap places with
    probability min(1, exp((1/T - 1/T') (log p(x') - log p(x)))), on all the data. That adds no
    bias to that of `sampler`, and gives the modes their right weights. The temperatures multiply
    the sampler's own, and by default rise from 1 to 300.

    Heat seldom finds a mode that is much narrower than the rest. So where the step size is chosen,
    tuning also searches for modes, from `init` among other places, and the first replica jumps
    between them under a Metropolis test. settings["modes"] counts them. With a step size there are
    no jumps, and the checks warn of a mode that lacks its weight. No search finds every mode.
    """

    sampler: Single | None = None
    temperatures: Any = None
    _: KW_ONLY
    swap_every: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.sampler, Single | None):
            raise TypeError(f"sampler must be a sampler such as sgmc.HMC(), not {self.sampler!r}.")
        if isinstance(self.sampler, SubsampledMH | SGFS):
            name = type(self.sampler).__name__
            raise ValueError(f"{name} is fitted to one mode, so it cannot exchange replicas.")
        if self.sampler and (callable(self.sampler.temperature) or not self.sampler.temperature):
            raise ValueError("ReplicaExchange needs a sampler of constant, positive temperature.")
        if self.temperatures is not None:
            count = length_hint(self.temperatures)
            at_most("The number of temperatures", count, MOST_TEMPERATURES, "Space them wider.")
            ladder = finite_array("temperatures", self.temperatures, above_zero=True)
            if ladder.ndim != 1 or len(ladder) < 2 or ladder[0] != 1 or np.diff(ladder).min() <= 0:
                raise ValueError(
                    f"temperatures must rise from 1, as [1, 3, 10] does, not {ladder}."
                )
            object.__setattr__(self, "temperatures", tuple(ladder.tolist()))
        if self.swap_every is not None:
            object.__setattr__(self, "swap_every", whole("swap_every", self.swap_every))


Sampler = Single | ReplicaExchange
