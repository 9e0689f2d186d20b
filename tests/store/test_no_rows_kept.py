"""Neither a stored run nor a pickle holds anything for each row, and both go on bit for bit."""

import json
import pickle

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
from hypothesis import given, settings
from hypothesis import strategies as st
from stored_runs import assert_same, row_gradients
from support import cases_of_models, regression

import sgmc
from sgmc._adapt import batches as weighing
from sgmc._data.chunked import wrap
from sgmc._models.glm import derivatives

QUICK = {"warmup": 2, "chains": 2, "seed": 0, "check": False}
WEIGHTED = {"sampler": sgmc.SGLD(1e-5), "minibatch": sgmc.Minibatch(8, "weighted", 2)}


def glm(rows, keep=np.asarray, family="logistic"):
    X, y = regression(family, rows)
    return sgmc.GLM(keep(X), y, family)


def formula(rows):
    X, y = regression("poisson", rows)
    table = {"y": y, "x": X[:, 1], "g": X[:, 2] > 0, "t": 2 + np.cos(X[:, 1])}
    return sgmc.GLM.from_formula("y ~ poly(x, 2) + g", table, "poisson", offset="t", weights="t")


def model(rows):
    data = regression("gaussian", rows)
    return sgmc.Model(row_gradients, data=data, dim=3, prior=sgmc.Normal(0, 1))


KINDS = {
    "formula": (formula, {"sampler": sgmc.SGHMC(), "minibatch": 16}),
    "bounds": (glm, {"sampler": sgmc.SubsampledMH()}),
    "sparse": (lambda n: glm(n, scipy.sparse.csr_array, "softmax"), WEIGHTED),
    "by rows": (lambda n: glm(n, wrap), WEIGHTED),
    "Model": (model, WEIGHTED),
    **cases_of_models("ON_ANY_NUMBER_OF_ROWS"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_their_size_ignores_the_number_of_rows(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(weighing, "MOST_HEAVY", 1000)
    (make, options), sizes = KINDS[kind], []
    for rows in (300, 3000):
        folder = tmp_path / str(rows)
        trace = sgmc.sample(make(rows), draws=10, store=folder, **options, **QUICK)
        trace.summary()
        sizes.append([len(pickle.dumps(trace)), sum(f.stat().st_size for f in folder.iterdir())])
    # Even a bit for each row would add over 300 bytes.
    assert (np.diff(sizes, axis=0) < 200).all()
    longer = sgmc.resume(folder, make(rows), draws=5)
    assert_same(longer, sgmc.sample(make(rows), draws=15, **options, **QUICK))


def test_a_regressions_record_tells_nothing_of_its_rows(tmp_path):
    """But for one hash of them all."""
    X, y = regression("logistic", 100)
    for name, labels in (("a", y), ("b", ~y)):
        target = sgmc.GLM(X, labels, prior=sgmc.Normal(0, 1))
        sgmc.sample(target, sgmc.SGLD(1e-3), draws=1, store=tmp_path / name, **QUICK)
    a, b = (json.loads((tmp_path / name / "manifest.json").read_text()) for name in "ab")
    assert a["target"].pop("digest") != b["target"].pop("digest")
    assert a["target"] == b["target"]
    assert all(a["files"][name] == b["files"][name] for name in a["files"] if "array" in name)


@settings(max_examples=10)
@given(
    family=st.sampled_from(["logistic", "poisson", "gaussian", "softmax"]),
    order=st.integers(0, 2),
    keeps=st.tuples(*[st.sampled_from([np.asarray, wrap])] * 2),
    threads=st.tuples(*[st.integers(1, 3)] * 2),
)
def test_the_table_is_made_again_wherever_the_data_is(
    tmp_path_factory, family, order, keeps, threads
):
    folder, (first, second) = tmp_path_factory.mktemp("run"), (glm(9000, k, family) for k in keeps)
    options = WEIGHTED | QUICK | {"minibatch": sgmc.Minibatch(8, "weighted", order)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weighing, "MOST_HEAVY", 100)
        sgmc.sample(first, draws=5, threads=threads[0], store=folder, **options)
        whole = sgmc.sample(first, draws=10, threads=1, **options)
    with threadpoolctl.threadpool_limits(2):
        assert_same(sgmc.resume(folder, second, draws=5, threads=threads[1]), whole)


@pytest.mark.parametrize("sampler", [sgmc.SGHMC(), sgmc.SubsampledMH()])
def test_a_table_that_comes_out_otherwise_is_as_sound(sampler, tmp_path, monkeypatch):
    """As on another machine, but by far more than rounding."""
    target = glm(2000)
    minibatch = 32 if isinstance(sampler, sgmc.SGHMC) else None
    sgmc.sample(target, sampler, minibatch=minibatch, draws=1, seed=0, check=False, store=tmp_path)
    exact = sgmc.sample(target, sgmc.HMC(), draws=2500, seed=1)
    real = derivatives.predictor_variances
    monkeypatch.setattr(
        derivatives,
        "predictor_variances",
        lambda *a: lambda X: real(*a)(X) * (1 + X.matrix[:, 1] ** 2),
    )
    trace = sgmc.resume(tmp_path, target, draws=2500)
    assert np.abs((trace.mean() - exact.mean()) / exact.sd()).max() < 0.1
    assert np.abs(trace.sd() / exact.sd() - 1).max() < 0.07
