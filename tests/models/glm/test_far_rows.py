"""A Student-t regression with a few rows whose columns are miscoded."""

import numpy as np
import pytest
import scipy.sparse

import sgmc

ROWS = 20_000


def miscoded(rows, count, code):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    y = 1 + 0.3 * x + rng.standard_t(4, rows)
    x[1 : 1 + count] = code
    return np.c_[np.ones(rows), x], y


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("count", "code"), [(1, 1e5), (5, 9999), (3, -1e9)])
def test_a_few_far_rows_do_not_trap_a_student_t_regression(form, count, code):
    X, y = miscoded(ROWS, count, code)
    options = {"family": "student_t", "prior": sgmc.Normal(0, 10)}
    fit = sgmc.laplace(sgmc.GLM(form(X), y, **options))
    clean = sgmc.laplace(sgmc.GLM(X[1 + count :], y[1 + count :], **options))
    assert np.all(np.abs(fit.mode - clean.mode) < 2 * clean.sd)


def test_far_rows_are_fitted_where_that_has_more_mass_and_a_tie_is_reported():
    options = {"family": "student_t", "prior": sgmc.Normal(0, 10)}
    assert abs(sgmc.laplace(sgmc.GLM(*miscoded(2000, 20, 9999), **options)).mode[1]) < 1e-3
    with pytest.warns(sgmc.SamplingWarning, match="another mode.*x1 fits some rows"):
        sgmc.laplace(sgmc.GLM(*miscoded(1000, 1, 9999), **options))
