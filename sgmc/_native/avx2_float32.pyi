from .baseline_float64 import *  # noqa: F403
