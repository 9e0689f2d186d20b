"""From what the caller asked for to a plan with nothing left to choose."""

from .planning import Tuned, make_plan

__all__ = ["Tuned", "make_plan"]
