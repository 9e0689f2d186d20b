"""The forms of data that a Model accepts, and those that it refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from model_cases import (
    logistic,
    logistic_gradient,
    short_run,
)
from support import regression

import sgmc

X, y = regression("logistic")

POINT = np.array([0.3, -0.2, 0.5])

EXPECTED = sgmc.GLM(X, y, prior=sgmc.Normal(0, 2)).gradient(POINT)


def from_table(beta, rows):
    return logistic_gradient(beta, np.c_[rows["a"], rows["b"], rows["c"]], rows["y"])


COLUMNS = {"a": X[:, 0].astype(int), "b": X[:, 1], "c": X[:, 2], "y": y}

FORMS = {
    "lists": (logistic_gradient, (X.tolist(), y.tolist())),
    "odd arrays": (logistic_gradient, (np.asfortranarray(X).astype(">f8"), np.repeat(y, 2)[::2])),
    "narrow integers": (
        lambda b, X, s: logistic_gradient(b, X, (2 * s - 1 > 0)),
        (X, y.astype("u1")),
    ),
    "frame and series": (logistic_gradient, (pd.DataFrame(X), pd.Series(y, dtype="boolean"))),
    "tuple whole": (lambda beta, batch: logistic_gradient(beta, *batch), (X, y)),
    "sparse": (
        lambda b, X, y: logistic_gradient(b, X.toarray(), y),
        (scipy.sparse.coo_array(X), y),
    ),
    "one array": (lambda b, rows: logistic_gradient(b, rows[:, :3], rows[:, 3]), np.c_[X, y]),
    "dict": (from_table, COLUMNS),
    "pandas": (from_table, pd.DataFrame(COLUMNS)),
    "polars": (from_table, pl.DataFrame(COLUMNS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_data_as_people_keep_it(form):
    gradient, data = FORMS[form]
    model = logistic(gradient, None, data=data)
    np.testing.assert_allclose(model.gradient(POINT), EXPECTED)
    ours, clean = (short_run(m, minibatch=16).draws for m in (model, logistic()))
    np.testing.assert_allclose(ours, clean)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, y[1:]), r"data\[1\] has shape \(199,\)"),
        ((X[:0], y[:0]), "no rows"),
        ({}, "no rows"),
        ((X, 2.0), "single float"),
        ([X, y], "tuple"),
        ({"X": np.where(X[7, 1] == X, np.nan, X)}, r"data\['X'\] has 1 missing.*row 7"),
        ((X, np.ma.masked_array(y, np.arange(200) == 5)), "1 missing.*row 5"),
        ((X, [None, *y[1:]]), "1 missing.*row 0"),
        (pd.DataFrame({"id": ["a", "b"]}), r"data\['id'\] must hold numbers"),
        ((pd.DataFrame(X), pd.Series(y)[::-1]), "index"),
    ],
)
def test_faulty_data(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        logistic(data=data)


def test_sums_over_float32_rows_keep_their_digits():
    rows = np.full(10**6, 0.1, np.float32)
    model = sgmc.Model(lambda m, y: y.astype(np.float32), data=rows, dim=1)
    assert model.gradient(0.0)[0] == pytest.approx(1e6 * float(rows[0]), rel=1e-10)


def test_sparse_rows_may_give_a_sparse_gradient():
    def gradient(beta, X, y):
        return X.multiply((y - 1 / (1 + np.exp(-(X @ beta))))[:, None])

    model = logistic(gradient, data=(scipy.sparse.csr_array(X), y))
    ours, dense = (short_run(each, minibatch=9).draws for each in (model, logistic()))
    np.testing.assert_allclose(ours, dense, atol=1e-12)
