"""A float32 run of a bounded Target in Python transforms its points in float64."""

import numpy as np
import pytest
from support import DTYPES

import sgmc

# The distances from the bounds are exponential, with a mean that float32 would round away.
EDGES, RATES = np.array([1.0, -3.0]), np.array([1e9, -1e8])
BOUNDS = [(1, None), (None, -3)]
OPTIONS = {"draws": 20, "warmup": 0, "chains": 3, "seed": 0, "check": False}


def gradient(x):
    return 0 * x - RATES


def log_density(x):
    return (EDGES - x) @ RATES


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("joint", [False, True])
def test_the_functions_see_the_points_of_a_float64_run(vectorized, joint):
    def distances(dtype):
        seen = []

        def watched(x):
            seen.append((np.atleast_2d(x) - EDGES) * RATES)
            return (log_density(x), gradient(x)) if joint else gradient(x)

        given = {"gradient": watched, "log_density": log_density}
        given = {"log_density_and_gradient": watched} if joint else given
        target = sgmc.Target(**given, dim=2, bounds=BOUNDS, vectorized=vectorized)
        sgmc.sample(target, sgmc.HMC(0.1, 3), init=EDGES + 1 / RATES, dtype=dtype, **OPTIONS)
        return np.vstack(seen)

    double, single = map(distances, DTYPES)
    assert np.ptp(double, axis=0).min() > 0.5
    np.testing.assert_allclose(single, double, rtol=1e-3)


def test_an_exception_reaches_the_caller():
    calls = iter(range(50))

    def failing(x):
        if next(calls, None) is None:
            raise ZeroDivisionError
        return -x

    target = sgmc.Target(failing, dim=2, bounds=BOUNDS)
    with pytest.raises(ZeroDivisionError):
        sgmc.sample(target, sgmc.SGLD(0.01), dtype="float32", **OPTIONS | {"draws": 100})
