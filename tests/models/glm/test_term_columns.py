import numpy as np
import pandas as pd
import pytest

import sgmc
from sgmc._models.glm.formula.encoding import tabulate

ROW = np.arange(24)
TABLE = pd.DataFrame(
    {"y": ROW % 5, "x": ROW / 7, "g": list("abc") * 8, "h": ROW // 6, "sex": 1 + ROW % 2}
)


def test_each_term_has_its_columns_and_its_cells():
    formula = "y ~ x + C(g, Sum) + sex + poly(h, 2) + g:C(h) + x:g + I(h > 1):C(h)"
    data = tabulate(formula, TABLE, "gaussian", None, None, "raise")
    edges = [0, *(term.columns.stop for term in data.terms)]
    assert [term.columns.start for term in data.terms] == edges[:-1]
    assert edges[-1] == len(data.names)
    counts = [None if cells is None else cells.max() + 1 for _, cells, _ in data.terms]
    assert counts == [1, None, 3, 2, None, 12, None, 4]
    assert [term.discrete for term in data.terms[1:]] == [0, 1, 1, 0, 1, 1, 1]
    for columns, cells, _ in data.terms:
        if cells is not None:
            first = np.unique(cells, return_index=True)[1]
            assert np.array_equal(data.X[:, columns], data.X[first[cells], columns])


def test_cells_are_doubled_with_the_rows_of_trials():
    data = tabulate("cbind(y, h) ~ g", TABLE, "logistic", None, None, "raise")
    assert np.array_equal(data.terms[1].cells, np.tile(ROW % 3, 2))


def test_warnings_are_kept_as_well_as_issued():
    table = TABLE.assign(g=["Paris", "paris", "Rome"] * 8)
    with pytest.warns(sgmc.SamplingWarning) as issued:
        data = tabulate("y ~ g", table, "gaussian", None, None, "raise")
    assert data.warnings == tuple(str(warning.message) for warning in issued)
