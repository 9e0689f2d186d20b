"""nutpie's NUTS on QR-whitened columns, with a compiled gradient that reads each row once."""

import numba
import numpy as np
import nutpie
import scipy.linalg
from nutpie.compiled_pyfunc import from_pyfunc

# Rows that stay in cache between the two products. Their factors of up to 2 share one logarithm.
BLOCK = 128


@numba.njit(fastmath=True, inline="always")
def decay(x: float) -> float:
    """exp(-x) to 14 digits, for x >= 0. Numba's own exp keeps a loop from vectorising."""
    r, value = min(x, 40.0) / -64, 1.0
    for k in range(14, 0, -1):
        value = 1 + value * (r * (1 / k))
    return value**64


@numba.njit(fastmath=True, error_model="numpy")
def likelihood(Q: np.ndarray, y: np.ndarray, u: np.ndarray) -> tuple[float, np.ndarray]:
    """Q is shaped (blocks, columns, rows), so that every inner loop runs along rows."""
    value, gradient, eta, scores = 0.0, np.zeros(len(u)), np.empty(BLOCK), np.empty(BLOCK)
    for block in range(len(Q)):
        eta[:], product = 0, 1.0
        for j in range(len(u)):
            for i in range(BLOCK):
                eta[i] += Q[block, j, i] * u[j]
        for i in range(BLOCK):
            small = decay(abs(eta[i]))
            product *= 1 + small
            value += y[block, i] * eta[i] - max(eta[i], 0.0)
            scores[i] = y[block, i] - (1.0 if eta[i] > 0 else small) / (1 + small)
        value -= np.log(product)
        for j in range(len(u)):
            total = 0.0
            for i in range(BLOCK):
                total += Q[block, j, i] * scores[i]
            gradient[j] += total
    return value, gradient


def in_blocks(rows: np.ndarray) -> np.ndarray:
    """The rows of zeros that fill the last block add only a constant to the log likelihood."""
    padding = np.zeros((-len(rows) % BLOCK, *rows.shape[1:]))
    blocks = np.concatenate([rows, padding]).reshape(-1, BLOCK, *rows.shape[1:])
    return np.ascontiguousarray(np.moveaxis(blocks, 1, -1))


def sample(X: np.ndarray, y: np.ndarray, prior_sd: float, warmup: int, draws: int) -> np.ndarray:
    Q, R = scipy.linalg.qr(X, mode="economic")
    Q, y, to_coefficients, dim = in_blocks(Q), in_blocks(y), np.linalg.inv(R), len(R)
    prior_precision = to_coefficients.T @ to_coefficients / prior_sd**2

    def log_posterior(u: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), pull = likelihood(Q, y, u), prior_precision @ u
        return value - u @ pull / 2, gradient - pull

    model = from_pyfunc(
        dim, lambda: log_posterior, lambda *_: lambda u: {"u": u}, [Q.dtype], [(dim,)], ["u"]
    )
    trace = nutpie.sample(
        model, tune=warmup, draws=draws, chains=1, cores=1, seed=0, progress_bar=False
    )
    return trace.posterior["u"].to_numpy() @ to_coefficients.T
