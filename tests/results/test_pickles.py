"""A pickled trace holds no rows and no code, and does all that needs neither."""

import copy
import ctypes
import pickle

import h5py
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy
from small_fits import QUICK, again
from stored_runs import CASES, assert_same, resume, sample, shared_run
from support import FAMILIES, regression

import sgmc
from sgmc._data.chunked import wrap


@pytest.mark.parametrize("case", CASES)
def test_it_is_whole_and_goes_on_bit_for_bit(case):
    trace = shared_run(case, 20)
    back = again(again(trace))
    assert_same(back, trace)
    assert str(back.summary()) == str(trace.summary())
    assert np.array_equal(back.sd(), trace.sd())
    assert_same(resume(case, back, draws=30), shared_run(case, 50))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_regression_predicts_new_rows(family):
    X, y = regression(family, 200)
    offset = None if family == "softmax" else X[:, 1] / 10
    trace = sgmc.sample(sgmc.GLM(X, y, family, offset=offset), sgmc.SGLD(1e-4), **QUICK)
    back, new = again(trace), {"new": X[:5], "offset": None if offset is None else offset[:5]}
    for options in ({}, {"interval": 0.8}, {"kind": "response", "seed": 1}, {"kind": "linear"}):
        assert np.array_equal(back.predict(**new, **options), trace.predict(**new, **options))
    scores = (t.log_predictive_density(y=y[:5], **new) for t in (back, trace))
    assert np.array_equal(*scores)
    if offset is not None:
        with pytest.raises(ValueError, match="give offset"):
            back.predict(X[:5])


def test_a_formula_predicts_new_rows():
    X, y = regression("poisson", 200)
    table = pd.DataFrame({"y": y, "x": X[:, 1], "g": np.where(X[:, 2] > 0, "a", "b"), "t": 2.0})
    model = sgmc.GLM.from_formula("y ~ scale(x) * g", table, "poisson", offset="log(t)")
    trace = sgmc.sample(model, sgmc.SGLD(1e-4), **QUICK)
    assert np.array_equal(again(trace).predict(table[:5]), trace.predict(table[:5]))
    assert np.array_equal(again(trace[:, 10:]).predict(table[:5]), trace[:, 10:].predict(table[:5]))


def test_a_trace_can_cross_to_another_process():
    table = {"y": [0, 1, 1, 0] * 10, "g": list("abcde") * 8}
    trace = sgmc.sample(sgmc.GLM.from_formula("y ~ g", table), seed=0)
    assert np.array_equal(pickle.loads(pickle.dumps(trace)).predict(table), trace.predict(table))


def test_what_needs_the_data_asks_for_it_and_can_be_given_it():
    model = CASES["SGLD-tuned"][0]()
    trace = sample("SGLD-tuned", draws=100)[:, 10:]
    back = again(trace)
    assert back.to_arviz().posterior["x1"].shape == (4, 90)
    for plot in (back.plot_traces, back.plot_marginals, back.plot_pairs, back.plot_schedule):
        plt.close(plot())
    plt.close(back.plot_prediction(np.ones(3)))
    for use in (
        lambda t: t.predict(),
        lambda t: t.check_bias().variance_factor,
        lambda t: t.sampling_threshold().alpha,
        lambda t: t.to_arviz(log_likelihood=True).log_likelihood["y"],
    ):
        with pytest.raises(ValueError, match=r"needs the target.*sgmc\.load\(trace, target\)"):
            use(back)
        assert np.array_equal(use(sgmc.load(back, model)), use(trace))
    X, y = regression("logistic", 500)
    for way in (sgmc.load, sgmc.resume):
        with pytest.raises(ValueError, match=r"not the target.*data"):
            way(again(sample("SGLD-tuned", draws=5)), sgmc.GLM(X, ~y))


def from_jax():
    return sgmc.Target.from_jax(lambda x: -(x @ x) / 2, dim=2)


def from_torch():
    return sgmc.Model.from_torch(
        lambda mu, y: -((y - mu) ** 2) / 2, data=np.arange(5.0), dim=1, prior=sgmc.Normal(0, 1)
    )


def from_sympy():
    import sympy

    x = sympy.Symbol("x")
    return sgmc.Target.from_sympy(-(x**2) / 2, [x])


def from_c():
    double = ctypes.POINTER(ctypes.c_double)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_long, double, double, ctypes.c_void_p)
    def gradient(dim, x, out, data):
        out[0] = -x[0]
        return 1

    return sgmc.Target(scipy.LowLevelCallable(gradient), dim=1)


@pytest.mark.parametrize("make", [from_jax, from_torch, from_sympy, from_c])
def test_code_stays_out(make):
    target, sampler = make(), sgmc.SGLD(lambda t: 0.1 / (1 + t / 50), lambda t: 1.0)
    trace = sgmc.sample(target, sampler, **QUICK)
    back = again(trace)
    assert str(back.summary()) == str(trace.summary())
    with pytest.raises(ValueError, match=r"your own function.*sampler=sampler"):
        sgmc.resume(back, target, draws=5)
    with pytest.raises(ValueError, match="not the schedule"):
        sgmc.resume(back, target, draws=5, sampler=sgmc.SGLD(lambda t: 0.1, lambda t: 1.0))
    longer = sgmc.resume(back, target, draws=5, sampler=sampler)
    assert_same(longer, sgmc.resume(copy.deepcopy(trace), target, draws=5))


def test_copies_keep_the_target():
    trace = sample("SGLD", draws=30)
    trace.label = ["mine"]
    shallow, deep = copy.copy(trace), copy.deepcopy(trace)
    assert shallow.draws is trace.draws and not np.shares_memory(deep.draws, trace.draws)
    assert deep.label == again(trace).label == ["mine"] and deep.label is not trace.label
    for twin in (shallow, deep):
        assert np.array_equal(twin.predict(), trace.predict())


def test_draws_that_the_caller_puts_in_a_copy_are_used_there_alone():
    trace = sample("SGLD", draws=30)
    mean, twin = trace.mean(), copy.copy(trace)
    twin.draws = trace.draws + 1
    np.testing.assert_allclose(again(twin).summary()["mean"], mean + 1)
    assert np.array_equal(trace.mean(), mean)


def test_a_stored_run_goes_on_in_its_folder_or_away_from_it(tmp_path):
    folder, model = tmp_path / "run", CASES["SubsampledMH"][0]()
    traces = [sample("SubsampledMH", draws=10, store=folder)]
    traces += [sgmc.load(folder), sgmc.load(folder, model)]
    packed, whole = [pickle.dumps(trace) for trace in traces], sample("SubsampledMH", draws=15)
    assert_same(sgmc.resume(pickle.loads(packed[0]), model, draws=5), whole)
    assert_same(sgmc.load(folder), whole)
    folder.rename(tmp_path / "gone")
    for data in packed:
        assert_same(sgmc.resume(pickle.loads(data), model, draws=5), whole)


def test_averages_and_errors_carry_their_traces():
    X, y = regression("logistic", 100)
    averages = sgmc.average_predictions(sgmc.GLM(X, y), X[:3], sgmc.SGLD(1e-3), **QUICK)
    assert np.allclose(again(averages).trace.predict(X[:3]), averages.mean)
    target = sgmc.Target(lambda x: x, dim=1)
    with pytest.raises(sgmc.DivergenceError) as caught:
        sgmc.sample(target, sgmc.SGLD(0.5), draws=1000, warmup=0, seed=0)
    error = again(caught.value)
    assert error.trace.draws.size and np.array_equal(error.trace.draws, caught.value.trace.draws)


def test_the_draws_outlive_a_closed_file(tmp_path):
    X, y = regression("logistic", 100)
    with h5py.File(tmp_path / "X.h5", "w") as file:
        model = sgmc.GLM(wrap(file.create_dataset("X", data=X)), y)
        trace = sgmc.sample(model, sgmc.SGLD(1e-3), minibatch=10, **QUICK)
    back = again(trace)
    assert np.array_equal(back.predict(X[:3]), trace.predict(X[:3]))
    with pytest.raises(ValueError, match="no record of its data"):
        sgmc.resume(back, sgmc.GLM(X, y), draws=5)
