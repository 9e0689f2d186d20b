"""The passes that measure a regression's curvature."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from kernel_gradients import differences
from support import FAMILIES, regression

import sgmc
from sgmc._adapt.optimisation import EXACT
from sgmc._core.metric import Metric
from sgmc._models.glm.derivatives import (
    dense_precision,
    expand_regression,
    falls,
    value_and_gradient,
)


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


@pytest.mark.usefixtures("isa")
@given(
    st.sampled_from(FAMILIES), st.integers(8, 100), st.integers(1, 40), st.booleans(), st.booleans()
)
def test_one_read_of_dense_rows_gives_the_sums_of_sparse_ones(
    family, rows, columns, shifted, weighted
):
    rng = np.random.default_rng([rows, columns])
    X, y = rng.normal(size=(rows, columns)), np.arange(rows) % 2
    offset = rng.normal(size=rows) if shifted and family != "softmax" else None
    weights = np.append(rng.integers(3, size=rows - 1), 0.5) if weighted else None
    dense, sparse = (
        sgmc.GLM(form, y, family, sgmc.Normal(0, 1), offset=offset, weights=weights)._density
        for form in (X, scipy.sparse.csr_array(X))
    )
    x = rng.normal(0, 0.2, dense.dim)
    found, expected = (
        [*dense_precision(model, x, map, concave=False), *value_and_gradient(model, x, map)]
        for model in (dense, sparse)
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)
