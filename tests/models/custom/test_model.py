"""How a Model calls its functions, and what it makes of their results."""

import numpy as np
import pytest
from model_cases import (
    linear,
    linear_gradient,
    linear_log_likelihood,
    logistic,
    logistic_gradient,
    logistic_log_likelihood,
    short_run,
)
from support import regression

import sgmc

X, y = regression("logistic")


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
