"""Fast stochastic-gradient Monte Carlo that tunes itself and checks its answers."""

from importlib import import_module as _import_module

from ._api.average_predictions import average_predictions
from ._api.c_interface import _c_api, get_include  # noqa: F401
from ._api.chain import Chain
from ._api.laplace import laplace
from ._api.resume import load, resume
from ._api.sample import sample
from ._api.sample_prior import sample_prior
from ._api.stepper import Stepper
from ._core import __version__ as __version__
from ._core.errors import DivergenceError, SamplingWarning
from ._core.metric import RMSprop
from ._core.minibatch import Minibatch
from ._core.priors import Cauchy, Flat, Laplace, Normal, StudentT
from ._core.schedules import Cyclical, PolynomialDecay
from ._models.analytic.targets import DoubleWell, Gaussian, GaussianMixture
from ._models.custom.model import Model
from ._models.custom.target import Target
from ._models.glm.model import GLM
from ._models.lda.model import LDA
from ._models.mlp.model import MLP
from ._results.trace import Trace
from ._samplers.amagold import AMAGOLD
from ._samplers.hmc import HMC
from ._samplers.mala import MALA
from ._samplers.nuts import NUTS
from ._samplers.replica_exchange import ReplicaExchange
from ._samplers.sgfs import SGFS
from ._samplers.sghmc import SGHMC
from ._samplers.sgld import SGLD
from ._samplers.sgnht import SGNHT
from ._samplers.subsampled_mh import SubsampledMH

__all__ = [
    "AMAGOLD",
    "GLM",
    "HMC",
    "LDA",
    "MALA",
    "MLP",
    "NUTS",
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
    "sample_prior",
]


def __getattr__(name: str) -> object:
    """These modules need an extra, so each is imported when it is first used."""
    if name not in ("symbolic", "torch"):
        raise AttributeError(f"module 'sgmc' has no attribute {name!r}")
    return _import_module(f"sgmc.{name}")


def __dir__() -> list[str]:
    """The modules that importing leaves here are not for use."""
    return [*__all__, "__version__"]
