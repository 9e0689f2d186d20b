"""Data and short runs for the tests of networks."""

import numpy as np

import sgmc

SHORT = {"draws": 6, "warmup": 0, "chains": 2, "seed": 0, "check": False}


def data(task="regression", rows=60, columns=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=rows)
    return X, y if task == "regression" else np.digitize(y, [-0.4, 0.4])


def short_run(model, **options):
    return sgmc.sample(model, sgmc.SGHMC(0.003, 5.0), **SHORT | options)
