"""A formula's design is built from level codes, and its form changes no result."""

import pickle
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pairwise import each_pair
from scipy import sparse

import sgmc
from sgmc._models.glm.formula import products
from sgmc._models.glm.formula.encoding import tabulate

QUICK = {"warmup": 0, "chains": 2, "seed": 0, "check": False}


def table_of(rows, levels, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        "g": rng.permutation(np.arange(rows) % levels),
        "k": rng.permutation(np.arange(rows) % levels),
        "h": rng.choice(list("abc"), rows),
        "x": rng.normal(size=rows),
        "z": rng.normal(size=rows).round(),  # with -0.0
        "sex": rng.integers(1, 3, rows),
        "y": rng.poisson(1, rows).clip(0, 2),
    }
    return pd.DataFrame(columns)


def built(form, function, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "SMALL", 0)
        patch.setattr(products, "DENSE_WITHIN", np.inf if form == "dense" else 0)
        return function(*arguments, **options)


def model_in(form, formula, table, family="poisson", **options):
    model = built(form, sgmc.GLM.from_formula, formula, table, family, **options)
    assert sparse.issparse(model._density.rows.X) == (form == "sparse")
    return model


FACTORS = ["h", "x", "z", "poly(x, 2)", "bs(x, df=4, include_intercept=True)", "C(g)"]
FACTORS += ["C(k, Sum)", "C(k, Helmert(scale=True))", "C(g, Treatment(2))", "C(g, contr.SAS)"]
FACTORS += ["C(sex)", "C(h, [[1, 0], [0, 2.5], [-1, 1]])", "hashed(h, 5)"]
FACTORS += ["hashed(g, 3, Sum, spans_intercept=True)"]
TERMS = st.lists(st.sampled_from(FACTORS), min_size=1, max_size=3, unique=True).map(":".join)


@given(st.lists(TERMS, min_size=1, max_size=3), st.sampled_from(["", "0 + ", "2:sex + "]))
def test_both_forms_are_formulaics_own_matrix(terms, start):
    table, formula = table_of(60, 4), start + " + ".join(terms)
    expected = formulaic.model_matrix(formula, table)
    dense, thin = (
        built(form, tabulate, f"y ~ {formula}", table, "gaussian", None, None, "raise")
        for form in ("dense", "sparse")
    )
    assert dense.names == thin.names == list(expected.columns)
    assert dense.X.tobytes() == expected.to_numpy(float).tobytes()
    assert thin.encoding.with_signed_zeros(thin.X.toarray(), 0).tobytes() == dense.X.tobytes()
    assert thin.X.has_canonical_format and thin.X.data.all() and thin.X.indices.dtype == np.int32
    new = built("sparse", thin.encoding.apply, table[:7])
    np.testing.assert_allclose(new.toarray(), dense.X[:7], atol=1e-12)


@pytest.mark.parametrize(("levels", "is_sparse"), [(3, False), (15, False), (40, True)])
def test_a_design_is_dense_only_if_that_costs_little(levels, is_sparse):
    X = sgmc.GLM.from_formula("y ~ x + C(g)", table_of(9000, levels), "poisson")._density.rows.X
    assert sparse.issparse(X) == is_sparse


@pytest.mark.parametrize("terms", ["C(g) + x", "C(g) + C(k)", "C(g) * x", "C(g) + bs(x, df=5)"])
@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_memory_follows_the_entries(terms, family):
    peaks = []
    for levels in (100, 100, 990, 1000, 1001, 5000):
        table = table_of(30_000, levels)
        tracemalloc.start()
        sgmc.GLM.from_formula(f"y ~ {terms}", table, family)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The first may have imports in it. A dense design of 1,000 levels has 8,000 bytes a row.
    assert max(peaks[1:]) < min(2 * min(peaks), 600 * len(table))


@each_pair(
    family=["poisson", "gaussian", "student_t", "softmax"],
    terms=["C(g) + x * h + I(x + 1e6):sex", "C(k) * z + sex", "0 + C(g):h"],
    levels=[70, 520],
)
def test_the_default_prior_and_the_density_are_the_same_in_both(family, terms, levels):
    table = table_of(1600, levels)
    weights = np.arange(len(table)) % 4
    dense, thin = (
        model_in(form, f"y ~ {terms}", table, family, weights=weights)
        for form in ("dense", "sparse")
    )
    change = np.tile(dense._density.columns.typical_change(), dense._density.family.predictors)
    x = np.random.default_rng(0).normal(size=(3, len(change))) / change
    expected, found = (model._density.prior.expand(x)[0] for model in (dense, thin))
    np.testing.assert_allclose(found, expected, 1e-6)
    point = np.r_[x[0] / 1e3, np.ones(dense.dim - len(change))]
    assert thin.log_density(point) == pytest.approx(dense.log_density(point), 1e-9)


@pytest.mark.parametrize(("then", "now"), [("dense", "sparse"), ("sparse", "dense")])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ C(g) * x + z", "poisson"),
        ("y ~ C(g, Sum):h + z:sex", "gaussian"),
        ("cbind(y, sex) ~ C(g) + h:x", "logistic"),
        ("y ~ C(g) + np.sin(g) + x", "student_t"),
    ],
)
def test_a_run_goes_on_in_the_other_form(formula, family, then, now, tmp_path):
    table, sampler = table_of(600, 70), sgmc.MALA(1e-5)
    before, after = (model_in(form, formula, table, family) for form in (then, now))
    sgmc.sample(before, sampler, draws=4, store=tmp_path / "run", **QUICK)
    pickled = pickle.loads(pickle.dumps(sgmc.sample(before, sampler, draws=4, **QUICK)))
    other = model_in(now, formula, table.assign(g=np.roll(table.g, 1)), family)
    unbroken = sgmc.sample(before, sampler, draws=7, **QUICK).draws
    for run in (tmp_path / "run", pickled):
        with pytest.raises(ValueError, match="its data is different"):
            sgmc.resume(run, other, draws=3)
        np.testing.assert_allclose(sgmc.resume(run, after, draws=3).draws, unbroken, atol=1e-9)


def test_a_pickled_encoding_holds_nothing_for_each_row():
    sizes = [
        len(pickle.dumps(model_in("sparse", "y ~ C(g) * x", table_of(rows, 5))._density.encoding))
        for rows in (100, 10_000)
    ]
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("family", ["gaussian", "softmax"])
@pytest.mark.parametrize("draws", [5, 2900])  # too many to hold at once
def test_new_rows_that_use_few_of_the_levels(family, draws):
    table = table_of(6000, 3000)
    model = sgmc.GLM.from_formula("y ~ C(g) + x", table, family, sgmc.Normal(0, 1))
    trace = sgmc.sample(model, sgmc.SGLD(1e-6), minibatch=2, draws=draws, thin=1, **QUICK)
    X = model._density.rows.X[:40]
    x = trace.draws.reshape(-1, model.dim)
    assert sparse.issparse(trace._result.density.encoding.apply(table[:40]))
    each = np.stack([X @ x[:, k * 3001 : (k + 1) * 3001].T for k in range(model.dim // 3001)]).T
    each = each if family == "softmax" else each[..., 0]
    np.testing.assert_allclose(trace.predict(table[:40], kind="linear"), each.mean(0), atol=1e-12)
    found = trace.predict(table[:40], kind="linear", per_draw=True)
    np.testing.assert_allclose(found.reshape(each.shape), each, atol=1e-12)
    if family == "gaussian":
        simulated = trace.predict(table[:40], kind="response", per_draw=True, seed=0)
        noise = (simulated.reshape(each.shape) - each) / x[:, -1:]
        assert noise.std() == pytest.approx(1, abs=4 / np.sqrt(2 * noise.size))
