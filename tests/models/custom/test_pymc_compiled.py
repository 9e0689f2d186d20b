"""The compiled call of a PyMC model, where no Python is at hand to catch what it raises."""

import numpy as np
import pytest

from sgmc import _native

pytest.importorskip("pymc")
pytensor, pt = map(pytest.importorskip, ["pytensor", "pytensor.tensor"])
Assert = pytest.importorskip("pytensor.raise_op").Assert
LogDensity = pytest.importorskip("sgmc._models.custom.pymc.compiled").LogDensity


def test_a_point_at_which_the_model_raises_is_quietly_nan(capfd):
    x = pt.vector("x", shape=(2,))
    value = Assert("too far out")(-pt.exp(x).sum(), x[0] < 5)
    function = LogDensity(x, [value, pytensor.grad(value, x)])
    points = np.array([[0.0, 1], [9, 1], [2, -1]])
    gradients, values = _native.kernels().CTarget(function.capsule()).at_points(points, True)
    exact = np.where(points[:, :1] < 5, -np.exp(points), np.nan)
    np.testing.assert_allclose(gradients, exact)
    np.testing.assert_allclose(values, exact.sum(axis=1))
    assert capfd.readouterr() == ("", "")
