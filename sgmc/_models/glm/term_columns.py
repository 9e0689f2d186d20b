"""Which columns of a design belong to each term, and which rows a term cannot tell apart."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sgmc._core.validation import Array


class TermColumns(NamedTuple):
    """`cells` numbers, in each row, the combinations of the term's factors that occur.

    It is None unless each factor is categorical, or is one column with at most two values. The
    term is `discrete` if any of its factors is such.
    """

    columns: slice
    cells: Array | None
    discrete: bool


def two_valued(values: Array) -> Array | None:
    """Codes for a single numeric column that takes at most two values."""
    if values.size != len(values):
        return None
    values = values.ravel()
    above = values != values.min()
    return above if (values[above] == values.max()).all() else None


def cells_of(factors: Iterable[Array | None], n_rows: int) -> Array | None:
    """Number the combinations that occur, given each factor's codes."""
    cells = np.zeros(n_rows, np.intp)
    for codes in factors:
        if codes is None:
            return None
        combined = cells * (int(codes.max()) + 1) + codes
        if combined.max() < 4 * n_rows:
            cells = (np.cumsum(np.bincount(combined) > 0) - 1)[combined]
        else:
            cells = np.unique(combined, return_inverse=True)[1]
    return cells
