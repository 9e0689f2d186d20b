"""From what the caller asked for to a plan with nothing left to choose."""

from .planning import make_plan
from .tuned import Tuned

__all__ = ["Tuned", "make_plan"]
