"""The short way to a large regression's mode, through a few of its rows."""

import numpy as np
import pytest
import scipy.sparse
from support import FAMILIES, regression

import sgmc
from sgmc._adapt.optimisation import EXACT, NEAR
from sgmc._models.glm import mode
from sgmc._models.glm.row_samples import few_rows

ROWS = 20_000
AWKWARD = ["rare outcome", "rare reference", "weights", "sorted", "outliers", "flat", "sparse"]


def awkward(case):
    """Data of which an even sample would miss what matters."""
    X, y = regression(case if case in FAMILIES else "logistic", ROWS)
    rng, options = np.random.default_rng(1), {"family": case if case in FAMILIES else "logistic"}
    few = np.isin(np.arange(ROWS), rng.choice(ROWS, 12))
    X = np.c_[X, few]
    if case == "rare outcome":
        y = rng.random(ROWS) < 0.002 * np.exp(X[:, 1])
    elif case == "rare reference":
        side = rng.random(ROWS) < 0.5
        X = np.c_[X[:, :3], side & ~few, ~side & ~few]
    elif case == "weights":
        options["weights"] = (rng.random(ROWS) < 0.7) * rng.lognormal(0, 1.5, ROWS)
    elif case == "sorted":
        X, y = X[np.argsort(y)] * [1, 1e-6, 1e6, 1] + [0, 0, 1e10, 0], np.sort(y)
    elif case == "outliers":
        y, options["family"] = y + 1e4 * np.roll(few, 1), "gaussian"
    elif case == "flat":
        options["prior"] = sgmc.Flat()
    elif case == "sparse":
        X = scipy.sparse.csr_array(X)
    return sgmc.GLM(X, y, **options)


@pytest.mark.parametrize("case", [*FAMILIES, *AWKWARD])
def test_a_few_rows_lead_to_the_same_mode(case, monkeypatch):
    model, expand, rows_read = awkward(case), mode.expand_regression, []

    def counted(model, *arguments, **options):
        rows_read.append(model.n_rows)
        return expand(model, *arguments, **options)

    monkeypatch.setattr(mode, "expand_regression", counted)
    quick = model._density.laplace(map).metric
    assert rows_read[0] < ROWS / 2 and rows_read.count(ROWS) <= 2
    monkeypatch.setattr(mode, "few_rows", lambda _: None)
    exact = model._density.laplace(map, EXACT).metric
    assert (exact.from_target(quick.centre) ** 2).sum() < 1.2 * NEAR
    np.testing.assert_allclose(quick.sds, exact.sds, rtol=0.05)


def test_a_rare_columns_rows_are_all_among_the_few():
    model = awkward("logistic")
    X, _, _, weights = few_rows(model._density).rows
    assert len(X) < ROWS / 4 and X[:, -1].sum() == model._density.rows.X[:, -1].sum()
    assert weights.sum() == pytest.approx(ROWS, rel=0.03)


def test_only_all_the_rows_decide_whether_a_flat_prior_will_do():
    X, y = regression("logistic", ROWS)
    with pytest.raises(ValueError, match=r"'x1', 'x3', because columns are duplicated"):
        sgmc.laplace(sgmc.GLM(np.c_[X, X[:, 1]], y, prior=sgmc.Flat()))
    y = X[:, 1] > 0
    with pytest.raises(ValueError, match="no proper posterior"):
        sgmc.laplace(sgmc.GLM(X, y, prior=sgmc.Flat()))
    # One row on the wrong side is enough, and this one is not among the few.
    y[1] = not y[1]
    model = sgmc.GLM(X, y, prior=sgmc.Flat())
    assert X[1, 1] not in few_rows(model._density).rows.X[:, 1]
    fit = sgmc.laplace(model)
    assert np.abs(model.gradient(fit.mode) * fit.sd).max() < 1e-3
