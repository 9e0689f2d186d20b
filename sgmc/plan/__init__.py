"""A run with nothing left to choose, and the rules by which any backend carries it out."""

from .plan import Checkpoint, Chunk, Outcome, Plan, State, Status

__all__ = ["Checkpoint", "Chunk", "Outcome", "Plan", "State", "Status"]
