"""Columns whose sd comes from a few far values, and so says little about a plausible slope.

Classes and counts can fit such rows at no cost, with a linear predictor in the hundreds. The other
rows then determine a slope that is enormous for each sd of the column.
"""

import math
from typing import NamedTuple

import numpy as np

from sgmc._core.device import to_host
from sgmc._core.validation import Array
from sgmc._data.design import Rows
from sgmc._data.summaries import Columns

# A column is looked at only if it has a value this many sds from its mean.
FAR = 7
# In median absolute deviations: the largest ordinary sd, and what replaces a far larger one.
ORDINARY, UNIT = 20, 5
MOST_ROWS, MOST_COLUMNS = 1000, 1000


class FarValues(NamedTuple):
    """For each column, the sd to add to its slope's prior, as a multiple of the usual one; and how
    many sds its mean lies from its median."""

    widening: Array
    skew: Array

    @classmethod
    def of(cls, rows: Rows, columns: Columns, places: Array) -> "FarValues":
        """Measured on evenly spaced rows, and only for the columns at `places`."""
        widening, skew = np.zeros((2, len(columns.mean)))
        is_far = (columns.reach > FAR * columns.sd) & (columns.sd > 0) & ~columns.two_valued
        places = places[is_far[places]][:MOST_COLUMNS]
        if not len(places):
            return cls(widening, skew)
        spaced = slice(None, None, math.ceil(rows.X.shape[0] / MOST_ROWS))
        block = rows.design.take(spaced).to_array(places)
        if rows.weights is not None:
            block = block[to_host(rows.weights[spaced]) > 0]
        for j, values in zip(places, block.T.astype(float), strict=True):
            # Without the ties, a column that is mostly zeros has the size of its other values.
            if len(values) and len(others := values[values != (median := np.median(values))]):
                ratio = columns.sd[j] / np.median(np.abs(others - median))
                widening[j] = max(0, ratio - ORDINARY) / UNIT
                skew[j] = (columns.mean[j] - median) / columns.sd[j]
        return cls(widening, skew)
