"""A corpus with planted topics, for the tests of LDA."""

import numpy as np
from scipy.optimize import linear_sum_assignment

import sgmc


def plant(topics, documents, length, prior, seed=0):
    random = np.random.default_rng(seed)
    shares = random.dirichlet(np.full(len(topics), prior), documents)
    return random.multinomial(length, shares @ topics), shares


def matched(truth, found):
    """The order of `found` that is nearest to `truth`, and each topic's total variation."""
    distances = abs(truth[:, None] - found).sum(axis=-1) / 2
    order = linear_sum_assignment(distances)[1]
    return order, distances[np.arange(len(truth)), order]


TRUTH = np.random.default_rng(1).dirichlet(np.full(60, 0.1), 4)

COUNTS, SHARES = plant(TRUTH, 260, 40, 0.2)

MODEL = sgmc.LDA(COUNTS[:200], 4)

STATED = {"sampler": sgmc.SGLD(0.05), "minibatch": 40, "seed": 0}


def small_model(rows=20, words=12):
    return sgmc.LDA(np.random.default_rng(0).poisson(1, (rows, words)), 2)


# For the tests that all models share. See support.cases_of_models.
STORED_RUNS = {"LDA": (small_model, None, {"chains": 2, "warmup": 2})}
ON_ANY_NUMBER_OF_ROWS = {"LDA": (lambda rows: small_model(rows, 5), {"minibatch": 100})}
STORED_SINCE_VERSION_2 = {
    "gibbs": (sgmc.LDA(np.arange(30).reshape(6, 5) * 7 % 4, 2, topic_prior=0.5), None, None)
}
BY_TRACE_LABEL = {"topic_trace": lambda X, y: sgmc.LDA(X, 2, topic_prior=0.1)}
