"""The minibatch gradients of a backend, and the rows that they use."""

import numpy as np
from scipy import sparse

import sgmc
from sgmc._engine.dynamics import Langevin
from sgmc._engine.plan import Plan
from sgmc._run.run import BACKENDS


def estimates(model, batches, points, backend="cpu", key=1):
    plan = Plan(Langevin(1.0, 1.0), key, model._density.limit(), batches)
    with BACKENDS[backend](model._density, np.float64, 1) as engine:
        return engine.gradients(plan, points)


def compiled_counts(batches, steps, key=1):
    """How much each row counts in each of the compiled loop's batches."""
    n = batches.n_rows
    model = sgmc.GLM(sparse.eye_array(n), np.full(n, 2), "poisson", prior=sgmc.Flat())
    return estimates(model, batches, np.zeros((steps, n)), key=key)
