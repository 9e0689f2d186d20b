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
