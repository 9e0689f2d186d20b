"""From what the caller asked for to a plan with nothing left to choose: see planning.py."""
