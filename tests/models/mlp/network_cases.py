"""Data and short runs for the tests of networks."""

import numpy as np
from support import regression

import sgmc

SHORT = {"draws": 6, "warmup": 0, "chains": 2, "seed": 0, "check": False}


def data(task="regression", rows=60, columns=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=rows)
    return X, y if task == "regression" else np.digitize(y, [-0.4, 0.4])


def short_run(model, **options):
    return sgmc.sample(model, sgmc.SGHMC(0.003, 5.0), **SHORT | options)


def network(rows=60, hidden=(4,), **options):
    return sgmc.MLP(*regression("softmax", rows), hidden, **options)


X, Y = regression("logistic")
WIDE = sgmc.MLP(X, Y, 2000)

# For the tests that all models share. See support.cases_of_models.
STORED_RUNS = {"MLP": (network, sgmc.SGHMC(0.01, 1.0), {"minibatch": 16})}
ON_ANY_NUMBER_OF_ROWS = {"MLP": (lambda rows: network(rows, 3), {"sampler": sgmc.SGLD(1e-6)})}
ON_FILES = {
    "classifier": (lambda X, y: sgmc.MLP(X, y, 3), sgmc.SGHMC(1e-3, 10.0)),
    "regressor": (lambda X, y: sgmc.MLP(X, X[:, 1], 3), sgmc.SGHMC(1e-3, 10.0)),
}
IN_MEMORY = {"MLP": lambda X, y: sgmc.MLP(X, y, 2)}
ABSURD_SIZES = {
    "weights": lambda: sgmc.MLP(X, Y, (10**5, 10**5)),
    "120,000 draws": lambda: sgmc.average_predictions(WIDE, X, chains=3000),
}
# docs/api.md has no label for a network's trace, which adds no member.
BY_TRACE_LABEL = {None: lambda X, y: sgmc.MLP(X, y, hidden=(2,))}
