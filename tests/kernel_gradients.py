"""Compiled gradients against NumPy's, and those against finite differences."""

import numpy as np

from sgmc._engine.dynamics import Langevin
from sgmc._engine.plan import Plan
from sgmc._run.run import BACKENDS


def differences(function, x, width=1e-6):
    moves = width * np.eye(len(x))
    return (function(x + moves) - function(x - moves)) / (2 * width)


def compiled_gradient(target, x, dtype):
    plan = Plan(Langevin(1.0, 1.0), 0, target._density.limit())
    with BACKENDS["cpu"](target._density, np.dtype(dtype).type, 1) as engine:
        return engine.gradients(plan, x[None])[0]


def assert_kernel_matches_differences(target, x, dtype):
    expected = differences(target._density.log_density, x)
    size = np.abs(expected).max() + 1
    np.testing.assert_allclose(target._density.gradient(x[None])[0], expected, atol=1e-6 * size)
    tolerance = 1e-12 if dtype == "float64" else 3e-5
    found = compiled_gradient(target, x, dtype)
    np.testing.assert_allclose(found, target._density.gradient(x[None])[0], atol=tolerance * size)
