"""The passes that measure a regression's curvature."""

import numpy as np
import pytest
from kernel_gradients import differences
from support import FAMILIES, regression

import sgmc
from sgmc._adapt.optimisation import EXACT
from sgmc._core.metric import Metric
from sgmc._models.glm.derivatives import expand_regression, falls


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("skew", [0, 1 - 1e-5])
def test_hessians(family, skew):
    X, y = regression(family)
    model = sgmc.GLM(X, y, family, weights=np.linspace(0, 2, 200))
    x, unit = np.linspace(0.1, 0.4, model.dim), np.eye(model.dim)
    factor = (1 - skew) * unit + skew
    metric = Metric.scaled(x, np.ones(model.dim)).refined(x, factor)
    local = expand_regression(model._density, metric, map)
    expected = -factor @ differences(model._density.gradient, x) @ factor.T
    np.testing.assert_allclose(local.precision, expected, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("spread", [0.5, 30])
def test_a_fall_from_the_mode_is_never_understated(family, spread):
    model = sgmc.GLM(*regression(family, 500), family)._density
    metric = model.laplace(map, EXACT).metric
    moves = metric.forward(np.random.default_rng(0).normal(0, spread, (4, model.dim)))
    exact = model.log_density(metric.centre[None]) - model.log_density(metric.centre + moves)
    ratio = falls(model, metric, moves, map) / exact
    assert np.all((ratio > 1 - 1e-6) & (ratio < (4 if spread < 1 else 1 + 1e-6)))
