"""Reading data that is too large to load: memory maps, and HDF5, Zarr and Dask arrays."""

import pickle

import numpy as np
import pytest
from file_arrays import Watched, draws
from hypothesis import given
from hypothesis import strategies as st
from support import regression

import sgmc
from sgmc._data import chunked

pytestmark = pytest.mark.usefixtures("by_rows")


@given(st.integers(1, 30), st.integers(1, 4), st.lists(st.integers(0, 99)), st.slices(100))
def test_any_rows_come_back_and_no_chunk_is_read_twice_or_in_vain(height, many, rows, part):
    values = np.arange(300).reshape(100, 3).astype(">i2")
    watched = Watched(values, height)
    array = chunked.wrap(watched)
    array.sources[0].span = height * many
    assert np.array_equal(array[np.array(rows, int)], values[rows])
    assert watched.chunks_read() == sorted({row // height for row in rows})
    assert np.array_equal(array[part], values[part])
    array, watched.reads = chunked.wrap(watched), []
    array.sources[0].span = height * many
    total = chunked.fold(lambda block, first: [(first, block[0].sum())], [array], 7)
    assert total == [(at, values[at : at + 7].sum()) for at in range(0, 100, 7)]
    assert watched.chunks_read() == list(range(-(-100 // height)))


def records(X):
    return np.rec.fromarrays(X.T, names="a,b,c", formats="i1,>f4,f8").view(np.ndarray)


FORMS = {
    "integers": lambda keep, X: keep(X.astype(np.int8)),
    "half precision": lambda keep, X: keep(X.astype(np.float16)),
    "big-endian": lambda keep, X: keep(X.astype(">f8")),
    "some columns": lambda keep, X: np.asarray(keep(np.c_[X, X]))[:, 3:],
    "reversed": lambda keep, X: keep(X[::-1])[::-1],
    "records": lambda keep, X: keep(records(X)),
    "HDF5 records": lambda keep, X: keep(records(X), "hdf5"),
    "columns": lambda keep, X: {"a": list(X[:, 0]), "b": keep(X[:, 1], "hdf5"), "c": keep(X[:, 2])},
}


@pytest.mark.parametrize("form", FORMS)
def test_any_layout_gives_the_same_draws_also_after_pickling(keep, form):
    X, y = regression("logistic", 20_000)
    X, labels = np.round(X), np.where(y, b"yes", b"no")
    model = sgmc.GLM(FORMS[form](keep, X), keep(labels))
    assert model.classes == ["no", "yes"]
    packed = pickle.dumps(model)
    assert len(packed) < 10_000 or form == "columns"
    expected = draws(sgmc.GLM(X, y), sgmc.SGLD(1e-5), minibatch=20)
    assert np.array_equal(draws(pickle.loads(packed), sgmc.SGLD(1e-5), minibatch=20), expected)


def test_changes_to_a_copy_on_write_map_are_kept(keep):
    X, y = regression("logistic")
    changed = np.load(keep(X).filename, mmap_mode="c")
    changed[:, 1] = X[:, 1] = 2 * X[:, 1]
    assert sgmc.GLM(changed, y).log_density(np.ones(3)) == sgmc.GLM(X, y).log_density(np.ones(3))
    assert np.array_equal(changed, X)


def spoilt(values, *bad):
    values = values.astype(float)
    values[[66_000, 69_999][: len(bad)], ...] = bad
    return values


@pytest.mark.parametrize("kind", ["memmap", "dask"])
def test_bad_data_is_named_as_it_is_in_memory(keep, kind):
    X, y = regression("logistic", 70_000)
    holes = np.c_[X[:, :2], spoilt(X[:, 2], np.nan, np.inf)]
    for message, family, *data in [
        ("Column 2 of X has 2 missing.*row 66000", "logistic", holes, y),
        ("y has 2 missing.*row 66000", "logistic", X, spoilt(y, np.nan, np.nan)),
        ("needs two labels, but y has 3: 0.0, 1.0, 7.0", "logistic", X, spoilt(y, 7)),
        ("y has over 32,768 labels", "softmax", X, X[:, 1]),
        ("counts.*row 66000 holds 0.5", "poisson", X, spoilt(y, 0.5)),
        ("y has shape", "logistic", X, y[1:]),
        ("y must be one column", "logistic", X, X),
        ("X must have rows and columns of real numbers", "logistic", X[:, :, None], y),
    ]:
        with pytest.raises(ValueError, match=message):
            sgmc.GLM(*(keep(part, kind, 40_000) for part in data), family)
    with pytest.raises(ValueError, match=r"weights must not be negative.*row 66000"):
        sgmc.GLM(keep(X, kind, 40_000), y, weights=spoilt(y, -1))
    with pytest.raises(ValueError, match="Column 1 of X has 1 missing"):
        sgmc.GLM(Watched(np.ma.masked_equal(X, X[5, 1]), 1000), y)
    if kind == "dask":
        X = keep(X, kind, 40_000)
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            sgmc.GLM(X[X[:, 1] > 0], y)


def test_a_formula_says_that_it_loads(keep):
    X, y = regression("logistic")
    with pytest.warns(sgmc.SamplingWarning, match="formula loads"):
        assert sgmc.GLM.from_formula("y ~ x", {"y": keep(y), "x": keep(X[:, 1])}).dim == 2


def test_predictions_for_a_file(keep):
    X, y = regression("logistic", 2500)
    trace = sgmc.sample(sgmc.GLM(X[:99], y[:99]), draws=20, seed=0, check=False)
    assert np.array_equal(trace.predict(keep(X, "hdf5")), trace.predict(X))
