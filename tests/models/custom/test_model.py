"""What Model accepts, what it refuses, and its named parameters."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from model_cases import (
    eight_schools,
    linear,
    linear_glm,
    linear_gradient,
    linear_log_likelihood,
    logistic,
    logistic_gradient,
    logistic_log_likelihood,
    short_run,
)
from support import regression

import sgmc
from sgmc._core import parameters

X, y = regression("logistic")
POINT = np.array([0.3, -0.2, 0.5])
EXPECTED = sgmc.GLM(X, y, prior=sgmc.Normal(0, 2)).gradient(POINT)


def from_table(beta, rows):
    return logistic_gradient(beta, np.c_[rows["a"], rows["b"], rows["c"]], rows["y"])


COLUMNS = {"a": X[:, 0].astype(int), "b": X[:, 1], "c": X[:, 2], "y": y}
FORMS = {
    "lists": (logistic_gradient, (X.tolist(), y.tolist())),
    "odd arrays": (logistic_gradient, (np.asfortranarray(X).astype(">f8"), np.repeat(y, 2)[::2])),
    "narrow integers": (
        lambda b, X, s: logistic_gradient(b, X, (2 * s - 1 > 0)),
        (X, y.astype("u1")),
    ),
    "frame and series": (logistic_gradient, (pd.DataFrame(X), pd.Series(y, dtype="boolean"))),
    "tuple whole": (lambda beta, batch: logistic_gradient(beta, *batch), (X, y)),
    "sparse": (
        lambda b, X, y: logistic_gradient(b, X.toarray(), y),
        (scipy.sparse.coo_array(X), y),
    ),
    "one array": (lambda b, rows: logistic_gradient(b, rows[:, :3], rows[:, 3]), np.c_[X, y]),
    "dict": (from_table, COLUMNS),
    "pandas": (from_table, pd.DataFrame(COLUMNS)),
    "polars": (from_table, pl.DataFrame(COLUMNS)),
}


@pytest.mark.parametrize("form", FORMS)
def test_data_as_people_keep_it(form):
    gradient, data = FORMS[form]
    model = logistic(gradient, None, data=data)
    np.testing.assert_allclose(model.gradient(POINT), EXPECTED)
    ours, clean = (short_run(m, minibatch=16).draws for m in (model, logistic()))
    np.testing.assert_allclose(ours, clean)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, y[1:]), r"data\[1\] has shape \(199,\)"),
        ((X[:0], y[:0]), "no rows"),
        ({}, "no rows"),
        ((X, 2.0), "single float"),
        ([X, y], "tuple"),
        ({"X": np.where(X[7, 1] == X, np.nan, X)}, r"data\['X'\] has 1 missing.*row 7"),
        ((X, np.ma.masked_array(y, np.arange(200) == 5)), "1 missing.*row 5"),
        ((X, [None, *y[1:]]), "1 missing.*row 0"),
        (pd.DataFrame({"id": ["a", "b"]}), r"data\['id'\] must hold numbers"),
        ((pd.DataFrame(X), pd.Series(y)[::-1]), "index"),
    ],
)
def test_faulty_data(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        logistic(data=data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 4}, "either dim"),
        ({"parameters": ["beta"]}, "dict of names"),
        ({"parameters": {"beta": (0,)}}, "shape of 'beta'"),
        ({"prior": {"beta": sgmc.Flat()}}, "lacks the parameter 'sigma'"),
        ({"prior": {"bet": sgmc.Flat()}}, "has 'bet'"),
        ({"prior": sgmc.Normal([0, 1], 1)}, "2 values"),
        ({"prior": lambda p: 0.0}, "log_prior="),
        ({"bounds": {"sd": (0, None)}}, "has 'sd'"),
        ({"bounds": {"beta": [(0, 1)] * 3}}, "pair"),
        ({"log_prior": 0.0}, "must be a function"),
    ],
)
def test_faulty_settings(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        linear(**options)


@pytest.mark.parametrize("rows", [3, 5, 7, 200])
@pytest.mark.parametrize(
    ("gradient", "log_likelihood", "message"),
    [
        (lambda *a: logistic_gradient(*a).sum(axis=0), None, "each row's own"),
        (lambda *a: logistic_gradient(*a).T, None, r"shape \(3, 7\), where \(7, 3\)"),
        (lambda b, X, y: logistic_gradient(b, X, y) / len(y), None, "other rows"),
        (lambda b, X, y: logistic_gradient(b, X - X.mean(axis=0), y), None, "other rows"),
        (None, lambda *a: logistic_log_likelihood(*a).sum(), r"shape \(\), where \(7,\)"),
        (None, lambda b, X, y: logistic_log_likelihood(b, X, y[:, None]), r"\(n, 1\)"),
        (lambda *a: None, None, "real numbers"),
    ],
)
def test_wrong_results_are_refused_whatever_the_sizes(rows, gradient, log_likelihood, message):
    with pytest.raises((TypeError, ValueError), match=message):
        short_run(logistic(gradient, log_likelihood, data=(X[:rows], y[:rows])))


def test_a_parameter_for_each_row_needs_an_index():
    model = sgmc.Model(None, lambda theta, y: -((y - theta) ** 2), data=np.arange(8.0), dim=8)
    with pytest.raises(ValueError, match="must be in data"):
        short_run(model)


def test_a_named_gradient_needs_every_name_but_may_give_a_zero():
    def without(**rest):
        return linear(lambda *a: {"beta": linear_gradient(*a)["beta"], **rest}, None, prior=None)

    with pytest.raises(ValueError, match="lacks the parameter 'sigma'"):
        short_run(without())
    with pytest.raises(ValueError, match="for 'sigma', returned shape"):
        short_run(without(sigma=np.float64(0)))
    assert without(sigma=0).gradient([0, 0, 0, 2.0])[3] == pytest.approx(0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient": lambda *a: -logistic_gradient(*a)}, "log_likelihood.*sign is wrong"),
        ({"log_prior": lambda b: -b @ b, "prior_gradient": lambda b: -b}, "with log_prior"),
    ],
)
def test_a_gradient_that_disagrees(options, message):
    with pytest.warns(sgmc.SamplingWarning, match=message):
        logistic(**options)._density.check_start(np.zeros((1, 3)), thorough=True)


def test_a_start_of_no_density():
    with pytest.raises(ValueError, match="log_likelihood is -inf at the starting point"):
        short_run(logistic(log_likelihood=lambda b, X, y: np.full(len(y), -np.inf)))


def test_the_metropolis_test_needs_both_densities():
    for model in logistic(log_likelihood=None), logistic(prior_gradient=lambda b: -b):
        with pytest.raises(ValueError, match="exact log density"):
            short_run(model, sgmc.HMC(0.1, 2))


@pytest.mark.parametrize("minibatch", [None, sgmc.Minibatch(16, control_variate=2)])
def test_a_function_may_keep_and_spoil_its_arguments_and_reuse_its_answer(minibatch, backend):
    answers = {}

    def careless(beta, X, y):
        answer = answers.setdefault(len(y), np.empty(X.shape))
        answer[:] = logistic_gradient(beta, X, y)
        beta[:], X[:], y[:] = np.nan, np.nan, False
        return answer

    data = X.copy(), y.copy()
    ours, clean = (
        short_run(logistic(f, None, data=data), minibatch=minibatch, backend=backend).draws
        for f in (careless, logistic_gradient)
    )
    np.testing.assert_array_equal(ours, clean)
    np.testing.assert_array_equal(data[0], X)


def test_an_exception_is_the_callers_own_and_carries_the_draws(backend):
    calls = []

    def failing(beta, X, y):
        calls.extend([1] * (len(y) == 16))
        if len(calls) > 8:
            raise KeyError("mine")
        return logistic_gradient(beta, X, y)

    with pytest.raises(KeyError, match="mine") as caught:
        short_run(logistic(failing), minibatch=16, backend=backend)
    whole = short_run(logistic(), minibatch=16, backend=backend)
    np.testing.assert_array_equal(caught.value.trace.draws, whole.draws[:, :4])


def test_sums_over_float32_rows_keep_their_digits():
    rows = np.full(10**6, 0.1, np.float32)
    model = sgmc.Model(lambda m, y: y.astype(np.float32), data=rows, dim=1)
    assert model.gradient(0.0)[0] == pytest.approx(1e6 * float(rows[0]), rel=1e-10)


@given(st.lists(st.floats(-3, 3), min_size=3, max_size=3), st.floats(1e-9, 20))
def test_each_way_to_state_a_model_gives_the_same_gradient(beta, sigma):
    def log_prior(p):
        return -p["beta"] @ p["beta"] / 8

    rest = {"prior": {"sigma": sgmc.Cauchy(0, 1)}}
    ways = [
        linear(),
        linear(gradient=None),
        linear(log_prior=log_prior, **rest),
        linear(prior_gradient=lambda p: {"beta": -p["beta"] / 4, "sigma": 0}, **rest),
    ]
    expected = linear_glm().gradient([*beta, sigma])
    for model in ways:
        ours = model.gradient({"beta": beta, "sigma": sigma})
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5 * (1 + sigma**-2))


@given(st.lists(st.lists(st.integers(1, 3), max_size=3).map(tuple), min_size=1, max_size=4))
def test_names_and_shapes_agree_with_the_order_of_the_coordinates(sides):
    shapes = {f"p{k}": shape for k, shape in enumerate(sides)}
    names = parameters.coordinate_names(shapes)
    x = np.arange(2.0 * len(names)).reshape(2, -1)
    parts = parameters.split(shapes, x)
    np.testing.assert_array_equal(parameters.join("x", shapes, parts, x[0] * 0), x)
    for j, name in enumerate(names):
        key, _, at = name.rstrip("]").partition("[")
        assert parts[key][(0, *map(int, at.split(",") if at else ()))] == j


def test_bounds_by_name():
    model = linear(bounds={"beta": ([-1, None, None], [1, 2, None]), "sigma": (0, None)})
    point = [0.5, -3, 1, 2]
    np.testing.assert_allclose(model.gradient(point), linear().gradient(point))
    draws = short_run(model, sgmc.SGLD(1e-2), draws=30).draws
    assert np.abs(draws[..., 0]).max() < 1 and draws[..., 1].max() < 2
    target = sgmc.Target(lambda x: -x, dim=2, names=["a", "b"], bounds={"b": (3, None)})
    assert short_run(target)["b"].min() > 3


def test_named_parameters_come_back_shaped():
    init = {"z": np.arange(16.0).reshape(2, 8), "mu": 3}
    trace = short_run(eight_schools(), sgmc.SGLD(1e-12), init=init)
    np.testing.assert_allclose(trace["z"][:, 0], init["z"], atol=1e-4)
    np.testing.assert_allclose(trace.draws[:, 0, :2], [[3, 1]] * 2, atol=1e-4)
    np.testing.assert_array_equal(trace["z[2]"], trace["z"][..., 2])
    posterior = trace.to_arviz().posterior
    assert posterior["z"].dims == ("chain", "draw", "z_dim_0") and posterior["mu"].ndim == 2
    assert sgmc._results.plots._chosen(trace._result, ["tau", "z"], 2)[0] == ["tau", "z[0]", "z[1]"]
    with pytest.raises(ValueError, match=r"init\['z'\] has shape \(3,\)"):
        short_run(eight_schools(), init={"z": np.ones(3)})


@pytest.mark.parametrize("minibatch", [None, 7, *(sgmc.Minibatch(9, "subset", k) for k in (1, 2))])
@pytest.mark.parametrize("form", ["plain", "awkward", "float32"])
def test_the_compiled_estimate_follows_numpy_with_any_prior_bounds_and_layout(minibatch, form):
    def gradient(p, X, y):
        result = linear_gradient(p, X, y)
        X[:], p["beta"][:] = np.nan, np.nan
        if form == "plain":
            return {**result, "spare": np.zeros((len(y), 2, 2))}
        return {"spare": 0, "sigma": result["sigma"].tolist(), "beta": result["beta"].T.copy().T}

    X, y = regression("gaussian")
    model = linear(
        gradient,
        linear_log_likelihood,
        data=(X, y) if form == "plain" else (np.asfortranarray(X, np.float32), y.astype(">f8")),
        parameters={"beta": 3, "sigma": (), "spare": (2, 2)},
        prior={"beta": sgmc.Normal(1, cov=1 + np.eye(3)), "spare": sgmc.StudentT(4, 0.3, 2)},
        log_prior=lambda p: -(p["sigma"] ** 2),
        prior_gradient=lambda p: {"beta": 0, "sigma": -2 * p["sigma"], "spare": 0},
        bounds={"sigma": (0.1, 9), "spare": (None, [2, np.inf])},
    )
    options = {"minibatch": minibatch, "dtype": "float32" if form == "float32" else None}
    ours, plain = (short_run(model, backend=b, **options).draws for b in ("cpu", "numpy"))
    assert np.ptp(plain, axis=1).min() > 1e-3
    np.testing.assert_allclose(ours, plain, atol=1e-4 if form == "float32" else 1e-9)


def test_sparse_rows_may_give_a_sparse_gradient():
    def gradient(beta, X, y):
        return X.multiply((y - 1 / (1 + np.exp(-(X @ beta))))[:, None])

    model = logistic(gradient, data=(scipy.sparse.csr_array(X), y))
    ours, dense = (short_run(each, minibatch=9).draws for each in (model, logistic()))
    np.testing.assert_allclose(ours, dense, atol=1e-12)
