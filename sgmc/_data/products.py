"""The two quadratic products of a block of a design: dense, sparse or on a GPU, in float64."""

from typing import Any

import numpy as np

from sgmc import _native
from sgmc._core.device import beside, to_host
from sgmc._core.validation import Array

from .design import is_sparse

# BLAS spends its time on packing a narrow matrix. On wider ones it beats the compiled sums.
NARROW = 100


def gram(X: Any, weights: Any) -> Array:
    """X' diag(weights) X, on the host."""
    if isinstance(X, np.ndarray) and X.shape[1] <= NARROW:
        lower = _native.kernels().lower_gram(X, weights)
        return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
    if not is_sparse(X) and (weights.min() >= 0 or weights.max() <= 0):
        # NumPy spots a product with the transpose, and does half the work.
        rooted = X * np.sqrt(np.abs(weights))[:, None]
        return to_host(rooted.T @ rooted) * np.sign(float(weights.sum()))
    product = X.T @ (X * weights[:, None])
    return product.toarray() if is_sparse(product) else to_host(product)


def squared_norms(X: Any, lower: Array) -> Any:
    """Of the rows of X @ lower, for a lower triangular matrix."""
    if not isinstance(X, np.ndarray):
        return _row_squares(X @ beside(X, lower))
    if X.shape[1] <= NARROW:
        return _native.kernels().squared_norms(X, lower)
    # Strips leave out most of the zeros.
    X, starts = X.astype(float, copy=False), range(0, X.shape[1], NARROW)
    return sum(_row_squares(X[:, j:] @ lower[j:, j : j + NARROW]) for j in starts)


def _row_squares(matrix: Any) -> Any:
    return np.einsum("ij,ij->i", matrix, matrix)
