"""The special cases in a regression's kernel give what the plain formulas give."""

import numpy as np
import pytest
from backend_cases import assert_backends_agree
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FAMILIES, regression

import sgmc

pytestmark = pytest.mark.usefixtures("isa")

PRIORS = [sgmc.Normal(0.1, 2), sgmc.StudentT(4, 0.1, 2), sgmc.Laplace(0.1, 2), sgmc.Flat()]


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=6)
@given(
    columns=st.integers(1, 9),
    size=st.integers(1, 70),
    order=st.integers(0, 2),
    prior=st.sampled_from(PRIORS),
    weighted=st.booleans(),
    dtype=st.sampled_from(["float64", "float32"]),
)
def test_rows_that_fit_a_register(family, columns, size, order, prior, weighted, dtype):
    X, y = regression(family, 1200, columns)
    extras = {"weights": np.linspace(0.5, 2, 1200)} if weighted else {}
    if weighted and family != "softmax":
        extras["offset"] = np.linspace(-0.1, 0.1, 1200)
    model = sgmc.GLM(X, y, family, prior=prior, **extras)
    start = np.append(np.full(model.dim - 1, 0.05), 1.0)
    for minibatch in (sgmc.Minibatch(size, "replacement", order), None):
        options = {"minibatch": minibatch, "chains": 1, "draws": 3, "init": start}
        assert_backends_agree(model, sgmc.SGLD(1e-5), dtype, **options)


@pytest.mark.parametrize(("rows", "columns"), [(70_000, 2), (2000, 70), (1000, 140)])
@pytest.mark.parametrize("last", [255, 256])
def test_large_data_with_responses_that_fit_a_byte_or_just_fail_to(rows, columns, last):
    X, y = regression("poisson", rows, columns)
    y[rows // 2 :] = last
    model = sgmc.GLM(X, y, "poisson", prior=sgmc.Normal(0, 1))
    assert_backends_agree(model, sgmc.SGLD(1e-10), "float64", minibatch=50, chains=1, init=0)
