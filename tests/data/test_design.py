"""A design's products and summaries."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from sgmc._data.design import NARROW, design_of
from sgmc._data.summaries import Columns


@pytest.mark.usefixtures("isa")
@given(
    st.integers(1, 70),
    st.integers(1, 35) | st.sampled_from([NARROW, NARROW + 1, 2 * NARROW + 3]),
    st.sampled_from([-2.0, 0.0, 2.0]),
)
def test_products_and_summaries_of_any_shape(rows, columns, tilt):
    rng = np.random.default_rng([rows, columns])
    X, weights = rng.normal(size=(rows, columns)), rng.uniform(-1, 1, rows) + tilt
    lower = np.tril(rng.normal(size=(columns, columns)))
    for form in (X, scipy.sparse.csr_array(X)):
        np.testing.assert_allclose(design_of(form).sandwich(weights), X.T * weights @ X, atol=1e-11)
        np.testing.assert_allclose(
            design_of(form).squared_norms(lower), ((X @ lower) ** 2).sum(axis=1)
        )
        expected = X @ lower[-1], ((X @ lower) ** 2).sum(axis=1)
        np.testing.assert_allclose(design_of(form).project(lower[-1], lower), expected, atol=1e-11)
        np.testing.assert_allclose(design_of(form).matmul(lower[-1]), expected[0], atol=1e-11)
    repeats = np.append(rng.integers(3, size=rows - 1), 1)
    for far in (X + 1e6, X.astype(np.float32)):
        for counts, plain in ((None, far), (1.0 * repeats, far.repeat(repeats, axis=0))):
            plain = plain.astype(float)
            expected = plain.min(axis=0), plain.max(axis=0), plain.mean(axis=0), plain.std(axis=0)
            found = Columns.of(far, "X", None, counts)
            np.testing.assert_allclose(found[:4], expected, 0, 1e-7)
            assert found.total == len(plain)


@given(st.integers(0, 99), st.sampled_from([3, 50, 40_000]), st.booleans())
def test_a_sparse_matrix_has_the_summaries_of_its_dense_form(seed, rows, weighted):
    rng = np.random.default_rng(seed)
    x, kept = rng.normal(size=(rows, 3)), rng.random((rows, 3)) < [0.02, 0.5, 0.99]
    X = np.c_[x * kept, kept, -1.0 * kept, x + 1e9, np.full(rows, 0.1), np.zeros(rows)]
    weights = np.append(rng.integers(3, size=rows - 1), 0.5) if weighted else None
    dense, found = (Columns.of(form, "X", None, weights) for form in (X, scipy.sparse.csr_array(X)))
    np.testing.assert_allclose(found[:4], dense[:4], 1e-9, 1e-11)
    assert found.total == dense.total and found.sd[-2] == 0
    assert np.array_equal(found.two_valued, dense.two_valued)
