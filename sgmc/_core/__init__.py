"""What everything else is written in: densities, parameters, priors, minibatches and streams."""

from .bounds import Bounds
from .centring import Centring
from .density import BaseTarget, Density, Kernel, KernelFactory
from .device import DeviceArray
from .errors import DivergenceError
from .metric import LinearMap, Metric, RMSprop
from .minibatch import Batches, Expansion, Minibatch, Weighting
from .schedules import Schedule
from .streams import Stream
from .validation import Array, Mapper

__version__ = "0.1.0"
