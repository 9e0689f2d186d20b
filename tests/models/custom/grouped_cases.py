"""Small models of grouped rows, whose functions can be pickled by name."""

import numpy as np

import sgmc

GROUP = np.arange(40) % 4
Y = np.random.default_rng(0).normal(size=40) + GROUP


def start(target):
    """Makes the starting checks, and takes no step."""
    return sgmc.Chain(target, sgmc.SGLD(1e-3), warmup=0, chains=1, seed=0)


def by_group(p, group, y):
    return -((y - p[group]) ** 2) / 2


def fitted(net, X, y):
    return -((y - net(X)[:, 0]) ** 2) / 2


def weight_decay(p):
    return -(p["weight"] ** 2).sum()
