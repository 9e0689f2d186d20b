"""The data and the settings that a network accepts."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from network_cases import data, short_run

import sgmc


def test_data_in_any_form_gives_the_same_draws():
    X, y = data("classification")
    X[X < 0] = 0
    clean = short_run(sgmc.MLP(X, y, 4))
    frame, names = pd.DataFrame(X, columns=list("abc")), np.array(["ant", "bee", "cat"])
    ordered = pd.Series(pd.Categorical.from_codes(y, ["low", "mid", "high"]))
    for inputs, labels in [
        (X * [1e-6, 255, 1e6] + [0, 1e4, 0], y * 5 - 1),
        (np.asfortranarray(X, np.float32), y.astype(float)[:, None]),
        (scipy.sparse.csr_array(X), list(names[y])),
        (frame, ordered),
    ]:
        model = sgmc.MLP(inputs, labels, 4)
        trace = short_run(model)
        np.testing.assert_allclose(trace.draws, clean.draws, atol=1e-5)
        np.testing.assert_allclose(trace.predict(inputs), clean.predict(X), atol=1e-5)
    assert model.classes == ["low", "mid", "high"]
    np.testing.assert_array_equal(trace.predict(frame[list("cab")]), trace.predict(frame))


def test_the_task_follows_from_the_response():
    X, y = data()
    assert sgmc.MLP(X, y > 0).classes == [False, True]
    assert sgmc.MLP(X, np.round(100 * y)).task == "regression"
    assert sgmc.MLP(X, np.round(y), task="regression").classes is None
    with pytest.raises(ValueError, match="classes or amounts"):
        sgmc.MLP(X, np.arange(60) % 26)


def test_a_constant_column_is_ignored():
    X, y = data()
    trace = short_run(sgmc.MLP(np.c_[X, np.full(60, 7)], y, 4))
    np.testing.assert_array_equal(trace.predict([1, 1, 1, 7]), trace.predict([1, 1, 1, 700]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": ["a"] * 60}, "only one class"),
        ({"y": np.full(60, 0.5)}, "only one class or value"),
        ({"y": np.r_[np.nan, np.ones(59)]}, "y has 1 missing"),
        ({"y": np.eye(3)[np.arange(60) % 3]}, "one column"),
        ({"y": np.arange(59)}, "60 rows"),
        ({"y": ["a", "b"] * 30, "task": "regression"}, "must hold numbers"),
        ({"task": "classification"}, "does not look like classes"),
        ({"X": np.c_[np.ones(60), np.full(60, np.inf)]}, "Column 1 of X has 60 missing"),
        ({"X": np.ones((60, 2, 2))}, "rows and columns"),
        ({"hidden": (4, 0)}, "hidden"),
        ({"hidden": (10**6, 10**6)}, "GB"),
        ({"activation": "gelu"}, "activation"),
        ({"prior_scale": [1, 1, 1]}, "2 layers"),
        ({"prior_scale": 0}, "prior_scale"),
    ],
)
def test_bad_models_are_refused(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sgmc.MLP(**dict(zip("Xy", data(), strict=True)) | change)
