"""Carrying out a plan: the loops' coefficients, the Metropolis rule, the driver and backends."""

from .backends import Backend
from .dynamics import Dynamics, Friction, Langevin, Leapfrog, NoUTurn, SplitLeapfrog, Subsampled
from .jumps import Jump
from .plan import Checkpoint, Chunk, Keeping, Outcome, Plan, State, Status
from .sinks import Draws
