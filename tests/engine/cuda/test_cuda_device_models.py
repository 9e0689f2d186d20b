"""All that a caller can do with a model gives the same results with its data on the device."""

import pickle

import numpy as np
import pytest
import sympy
from cuda_cases import regression_data, short_run
from device_cases import each_library, put
from model_cases import linear

import sgmc

X, y, _ = regression_data("gaussian", 40, 3)
STEP = sgmc.SGLD(1e-3)


def from_sympy(X, y):
    b, (u, v, w, r) = sympy.IndexedBase("b", shape=(3,)), sympy.symbols("u v w r")
    term = -((r - b[0] * u - b[1] * v - b[2] * w) ** 2) / 2
    return sgmc.Model.from_sympy(term, [b], data={(u, v, w): X, r: y}, prior=sgmc.Normal(0, 2))


MODELS = {
    "glm": lambda X, y: sgmc.GLM(X, y, "gaussian"),
    "network": lambda X, y: sgmc.MLP(X, y, 2),
    "model": lambda X, y: linear(data=(X, y), log_prior=lambda p: -p["sigma"]),
    "sympy": from_sympy,
}
each_model = pytest.mark.parametrize("kind", MODELS)


def both(gpu, kind, library="cupy"):
    return MODELS[kind](put(gpu, library, X), put(gpu, library, y)), MODELS[kind](X, y)


def run(model, **options):
    return short_run(model, STEP, "cuda", **{"minibatch": 8, "dtype": "float64"} | options)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9, equal_nan=False)


@each_library
@each_model
def test_the_density(gpu, kind, library):
    there, here = both(gpu, kind, library)
    points = np.random.default_rng(0).uniform(0.5, 1, (2, here.dim))
    assert repr(there) == repr(here)
    assert_close(there.log_density(points), here.log_density(points))
    assert_close(there.gradient(points), here.gradient(points))


@pytest.mark.parametrize("kind", ["glm", "model", "sympy"])
def test_laplace(gpu, kind):
    ours, theirs = map(sgmc.laplace, both(gpu, kind))
    np.testing.assert_allclose(ours.mode, theirs.mode, atol=1e-6)
    np.testing.assert_allclose(ours.cov, theirs.cov, atol=1e-6)


@pytest.mark.parametrize("order", [1, -1], ids=["from_device", "from_host"])
@each_model
def test_a_stored_run_goes_on_with_the_data_in_either_place(gpu, tmp_path, kind, order):
    first, second = both(gpu, kind)[::order]
    stored = run(first, store=tmp_path)
    np.testing.assert_array_equal(sgmc.load(tmp_path, second).draws, stored.draws)
    assert_close(sgmc.resume(tmp_path, second, draws=3).draws, run(first, draws=7).draws)
    with pytest.raises(ValueError, match="its data is different"):
        sgmc.load(tmp_path, MODELS[kind](gpu.asarray(X), gpu.asarray(y[::-1])))


def test_a_stored_run_knows_its_functions(gpu, tmp_path):
    run(both(gpu, "model")[0], store=tmp_path)
    with pytest.raises(ValueError, match="its gradient is different"):
        sgmc.load(tmp_path, linear(data=(gpu.asarray(X), y), log_prior=lambda p: -2 * p["sigma"]))


@pytest.mark.parametrize("kind", ["glm", "network", "model"])
def test_a_run_of_the_cpu_opens_with_device_data_but_does_not_go_on(gpu, tmp_path, kind):
    there, here = both(gpu, kind)
    stored = short_run(here, STEP, "cpu", store=tmp_path)
    np.testing.assert_array_equal(sgmc.load(tmp_path, there).draws, stored.draws)
    with pytest.raises(ValueError, match="on the GPU"):
        sgmc.resume(tmp_path, there, draws=1)


@each_model
def test_a_trace(gpu, kind):
    there, here = both(gpu, kind)
    ours, theirs = (run(model, draws=34, thin=1) for model in (there, here))
    assert_close(ours.draws, theirs.draws)
    assert_close(ours.summary()["mean"], theirs.summary()["mean"])
    assert_close(*(trace.check_bias().variance_factor for trace in (ours, theirs)))
    for model in (there, here):
        reopened = sgmc.load(pickle.loads(pickle.dumps(ours)), model)
        assert_close(sgmc.resume(reopened, model, draws=1).draws[:, :-1], theirs.draws)


@each_model
def test_an_export(gpu, kind):
    pytest.importorskip("arviz")
    exported = (run(model).to_arviz(log_likelihood=True) for model in both(gpu, kind))
    assert_close(*(tree.log_likelihood["y"].values for tree in exported))


@each_model
def test_a_chain(gpu, kind):
    options = {"warmup": 1, "thin": 2, "chains": 3, "seed": 7, "minibatch": 8, "dtype": "float64"}
    there, here = both(gpu, kind)
    chain = sgmc.Chain(there, STEP, backend="cuda", check=False, **options)
    assert_close(np.concatenate([chain.advance(1), chain.advance(3)], axis=1), run(here).draws)


@pytest.mark.parametrize("fits", [True, False], ids=["fits_the_host", "by_rows"])
@pytest.mark.parametrize("kind", ["glm", "network"])
def test_predictions(gpu, request, kind, fits):
    there, here = both(gpu, kind)
    ours, theirs, new = run(there), run(here), gpu.asarray(X)
    if not fits:
        request.getfixturevalue("by_rows")
    for rows in (None, new):
        for options in ({"interval": 0.8}, {"kind": "response", "seed": 0}):
            assert_close(ours.predict(rows, **options), theirs.predict(X, **options))
    assert_close(pickle.loads(pickle.dumps(ours)).predict(new), theirs.predict())
    options = {"draws": 4, "warmup": 1, "thin": 2, "chains": 3, "seed": 7, "minibatch": 8}
    options |= {"backend": "cuda", "dtype": "float64", "check": False}
    assert_close(sgmc.average_predictions(there, new, STEP, **options).mean, theirs.predict())


def test_rows_that_do_not_fit_the_host_are_not_fetched_whole(emulator, by_rows, monkeypatch):
    X, y, _ = regression_data("gaussian", 20_000, 32)
    model = MODELS["glm"](emulator.asarray(X), y)
    trace = short_run(model, sgmc.SGLD(1e-7), "cuda", draws=1, minibatch=8)
    sizes, get = [], emulator.ndarray.get
    monkeypatch.setattr(emulator.ndarray, "get", lambda a: sizes.append(a.nbytes) or get(a))
    assert_close(trace.predict(), X @ trace.mean()[:-1])
    assert max(sizes) < X.nbytes / 2
