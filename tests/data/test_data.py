"""Data as people keep it gives the clean data's posterior, or a message that says why not."""

import copy
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from support import regression

import sgmc

_, Y = regression("logistic", 60)
X = np.c_[np.ones(60), np.arange(60) % 7, np.arange(60) % 2]
NAMES = ["one", "level", "flag"]
FRAME = pd.DataFrame(X, columns=NAMES)
WORDS = np.where(Y, "Yes", "No")


def draws(*arguments, **options):
    return sgmc.sample(sgmc.GLM(*arguments, **options), draws=20, seed=0, check=False).draws


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def spoilt(array, value, dtype=float):
    array = array.astype(dtype)
    array[(slice(5, 7), 1)[: array.ndim]] = value
    return array


@pytest.mark.parametrize(
    ("y", "event"),
    [
        (Y, True),
        (1 * Y, 1),
        (2.0 * Y - 1, 1.0),
        (1 + Y, 2),
        (WORDS, "Yes"),
        (WORDS.astype(bytes), "Yes"),
        (WORDS.tolist(), "Yes"),
        (Y.tolist(), True),
        (Y[:, None], True),
        (np.ma.array(Y), True),
        (pd.Series(WORDS), "Yes"),
        (pd.Series(WORDS, dtype="string"), "Yes"),
        (pd.Series(Y, dtype="boolean"), True),
        (pd.Series(Y, dtype=object), True),
        (pd.DataFrame({"y": WORDS}), "Yes"),
        (pd.Categorical(np.where(Y, "bad", "good"), ["good", "bad"]), "bad"),
        (pd.Series(pd.Categorical(np.where(Y, "a", "c"), ["c", "unused", "a"])), "a"),
        (pd.Series(pd.Categorical(1 * ~Y, [1, 0])), 0),
        (pl.Series(WORDS), "Yes"),
        (pl.Series(WORDS, dtype=pl.Categorical), "Yes"),
        (pl.Series(np.where(Y, "bad", "good"), dtype=pl.Enum(["good", "bad"])), "bad"),
    ],
)
def test_labels_of_every_kind(y, event):
    assert np.array_equal(draws(X, y), draws(X, Y))
    assert f"Event: {event!r}," in repr(sgmc.GLM(X, y))


@pytest.mark.parametrize(
    "data",
    [
        X.tolist(),
        X.astype(np.int8),
        X.astype(">f8"),
        X.astype(object),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        read_only(X),
        np.ma.array(X),
        FRAME,
        FRAME.astype({"one": "Float64", "level": "Int64", "flag": "boolean"}),
        FRAME.astype({"level": int, "flag": bool}).set_axis(np.arange(60)[::-1]),
        FRAME.assign(level=[Decimal(int(v)) for v in X[:, 1]]),
        FRAME.to_records(index=False),
        FRAME.to_dict("list"),
        pl.DataFrame(X, NAMES).cast({"level": pl.UInt8, "flag": pl.Boolean}),
    ],
)
def test_matrices_of_every_kind(data):
    before = copy.deepcopy(data)
    assert np.array_equal(draws(data, Y), draws(X, Y))
    assert repr(data) == repr(before)
    named = isinstance(data, pd.DataFrame | pl.DataFrame | dict | np.recarray)
    assert sgmc.GLM(data, Y).names == (tuple(NAMES) if named else ("x0", "x1", "x2"))


@pytest.mark.parametrize(
    "form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_array]
)
def test_sparse_matrices(form):
    np.testing.assert_allclose(draws(form(X.astype(int)), Y), draws(X, Y), atol=1e-6)


def test_bool_and_one_dimensional_matrices():
    assert np.array_equal(draws(X[:, 2] > 0, Y), draws(X[:, 2:], Y))


@pytest.mark.parametrize(
    ("message", "data", "y", "options"),
    [
        ("3: 'No', 'Yes', 'yes '", X, spoilt(WORDS, "yes ", object), {}),
        ("has 1: 'No'", X, ["No"] * 60, {}),
        ("case or spaces", X, spoilt(WORDS, "yes ", object), {"family": "softmax"}),
        ("does not look like classes", X, np.arange(60) / 7, {"family": "softmax"}),
        ("mixes kinds", X, spoilt(WORDS, 1, object), {}),
        (r"y has shape \(59,\), but the data has 60 rows", X, Y[1:], {}),
        ("one column", X, np.c_[Y, Y], {}),
        ("no rows", X[:0], Y[:0], {}),
        ("no rows", FRAME[:0], [], {}),
        ("differ in length", [[1, 2], [1]], [0, 1], {}),
        ("index of y differs", FRAME, pd.Series(Y)[::-1], {}),
        ("index of weights differs", FRAME, Y, {"weights": pd.Series(np.ones(60))[::-1]}),
        ("Column 1 of X has 2 missing.*row 5", spoilt(X, np.nan), Y, {}),
        ("Column 1 of X has 2 missing", spoilt(X, -np.inf), Y, {}),
        ("Column 1 of X has 2 missing", spoilt(X, None, object).tolist(), Y, {}),
        ("Column 1 of X has 2 missing", np.ma.masked_invalid(spoilt(X, np.nan)), Y, {}),
        ("Column 1 of X has 2 missing", sparse.csr_array(spoilt(X, np.nan)), Y, {}),
        (
            "'level' of X has 2 missing",
            pd.DataFrame(spoilt(X, np.nan), columns=NAMES).astype("Int64"),
            Y,
            {},
        ),
        (
            "'level' of X has 2 missing",
            pl.DataFrame(spoilt(X, np.nan), NAMES).fill_nan(None),
            Y,
            {},
        ),
        (
            "'level' of X must hold numbers.*row 5.*n/a",
            FRAME.assign(level=spoilt(X[:, 1], "n/a", object)),
            Y,
            {},
        ),
        ("datetime", FRAME.assign(level=pd.Timestamp("2020-01-01")), Y, {}),
        ("real numbers", X + 1j, Y, {}),
        ("y has 2 missing", X, spoilt(Y, np.nan), {}),
        ("y has 2 missing", X, spoilt(WORDS, None, object), {}),
        ("y has 2 missing", X, spoilt(WORDS, np.nan, object).tolist(), {}),
        ("y has 2 missing", X, pd.Series(spoilt(WORDS, None, object), dtype="category"), {}),
        ("y has 2 missing", X, np.ma.masked_equal(spoilt(Y, 9, int), 9), {}),
        ("offset has 2 missing", X, Y, {"offset": spoilt(Y, np.inf)}),
        ("weights must not be negative.*row 5", X, Y, {"weights": spoilt(Y, -1)}),
        ("counts.*row 5", X, spoilt(Y, -1), {"family": "poisson"}),
        ("counts.*row 5", X, spoilt(Y, 0.5), {"family": "negative_binomial"}),
        ("y must hold numbers", X, WORDS, {"family": "gaussian"}),
        ("'one'", FRAME.set_axis(["one", "one", "b"], axis=1), Y, {}),
    ],
)
def test_bad_data_is_named(message, data, y, options):
    with pytest.raises((ValueError, TypeError), match=message):
        sgmc.GLM(data, y, **options)


@pytest.mark.parametrize("family", ["logistic", "poisson", "gaussian"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_weights_count_like_repeated_rows_even_in_the_default_prior(family, form):
    times, data, y = np.arange(60) % 3, X.copy(), regression(family, 60)[1]
    data[0] = -999
    weighted = sgmc.laplace(sgmc.GLM(form(data), y, family, weights=times))
    repeated = sgmc.laplace(sgmc.GLM(data.repeat(times, 0), y.repeat(times), family))
    np.testing.assert_allclose(weighted.mode, repeated.mode, atol=1e-5)
    np.testing.assert_allclose(weighted.cov, repeated.cov, atol=1e-5)


@pytest.mark.parametrize("family", ["logistic", "poisson", "gaussian", "softmax"])
def test_the_default_prior_follows_each_columns_unit_and_origin(family):
    data, y = regression(family, 40)
    moved = data * [1, 1e-6, 1e6] + [0, 5e-4, -3e8]
    plain, raw = (sgmc.laplace(sgmc.GLM(matrix, y, family)).mode for matrix in (data, moved))
    plain, raw = (mode[: len(mode) // 3 * 3].reshape(-1, 3).T for mode in (plain, raw))
    np.testing.assert_allclose(moved @ raw, data @ plain, atol=1e-4)
    assert "(the default)" in repr(sgmc.GLM(data, y, family))
