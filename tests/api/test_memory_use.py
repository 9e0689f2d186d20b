"""A run takes little more memory than its draws."""

import tracemalloc

import numpy as np
import pytest
from support import regression

import sgmc


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_follows_the_kept_draws():
    sampler = sgmc.SGLD(sgmc.PolynomialDecay(0.01, 1, 0.1))
    peak = peak_bytes(
        lambda: sgmc.sample(sgmc.DoubleWell(), sampler, draws=100, thin=50_000, check=False)
    )
    assert peak < 2e6
    peak = peak_bytes(lambda: sgmc.sample(sgmc.DoubleWell(), sgmc.SGLD(0.01), draws=10**6, seed=0))
    assert peak < 1.5 * 4 * 10**6 * 8


@pytest.mark.parametrize(("order", "copies"), [("C", 0), ("F", 1)])
@pytest.mark.parametrize("sampler", [sgmc.SGLD(1e-7), None])
def test_data_is_copied_at_most_once(order, copies, sampler):
    X, y = regression("logistic", 200_000, 50)
    X = np.asarray(X, order=order)
    options = {"draws": 50, "minibatch": 64, "threads": 1, "seed": 0, "check": False}
    assert (
        peak_bytes(lambda: sgmc.sample(sgmc.GLM(X, y), sampler, **options))
        < (copies + 0.25) * X.nbytes
    )
