"""Fast stochastic-gradient Monte Carlo that tunes itself and checks its answers."""

from .approximation import laplace
from .averaging import average_predictions
from .chain import Chain
from .embedding import _c_api, get_include  # noqa: F401
from .errors import DivergenceError, SamplingWarning
from .minibatch import Minibatch
from .results.trace import Trace
from .resuming import load, resume
from .rmsprop import RMSprop
from .samplers import AMAGOLD, HMC, MALA, SGFS, SGHMC, SGLD, SGNHT, ReplicaExchange, SubsampledMH
from .sampling import sample
from .schedules import Cyclical, PolynomialDecay
from .stepper import Stepper
from .targets.analytic import DoubleWell, Gaussian
from .targets.mixture import GaussianMixture
from .targets.network.mlp import MLP
from .targets.own.callback import Target
from .targets.own.model import Model
from .targets.priors import Cauchy, Flat, Laplace, Normal, StudentT
from .targets.regression.glm import GLM
from .targets.topics.lda import LDA

__version__ = "0.1.0"

__all__ = [
    "AMAGOLD",
    "GLM",
    "HMC",
    "LDA",
    "MALA",
    "MLP",
    "SGFS",
    "SGHMC",
    "SGLD",
    "SGNHT",
    "Cauchy",
    "Chain",
    "Cyclical",
    "DivergenceError",
    "DoubleWell",
    "Flat",
    "Gaussian",
    "GaussianMixture",
    "Laplace",
    "Minibatch",
    "Model",
    "Normal",
    "PolynomialDecay",
    "RMSprop",
    "ReplicaExchange",
    "SamplingWarning",
    "Stepper",
    "StudentT",
    "SubsampledMH",
    "Target",
    "Trace",
    "average_predictions",
    "get_include",
    "laplace",
    "load",
    "resume",
    "sample",
]


def __dir__() -> list[str]:
    """The modules that importing leaves here are not for use."""
    return [*__all__, "__version__"]
