"""Data that fits in memory is sampled as the same array in memory is, whatever holds it."""

import numpy as np
import pytest
import sympy
from file_arrays import KINDS, Watched, logistic_model
from support import cases_of_models, regression

import sgmc
from sgmc._core import machine
from sgmc._data import chunked

SHORT = {"draws": 20, "warmup": 5, "chains": 2, "seed": 0, "check": False}
MB = 2**20
OTHER_MODELS = cases_of_models("IN_MEMORY").values()


@pytest.fixture
def hold(keep):
    return lambda array, kind: Watched(array, 9000) if kind == "own" else keep(array, kind, 40_000)


@pytest.mark.parametrize("kind", [*KINDS, "own"])
def test_a_regression_gets_the_exact_sampler_and_the_same_draws(hold, kind):
    X, y = regression("logistic", 200_000)
    rng = np.random.default_rng(0)
    extras = {"offset": rng.normal(0, 0.1, len(X)), "weights": rng.integers(1, 3, len(X))}
    held = {name: hold(values, kind) for name, values in extras.items()}
    found = sgmc.sample(sgmc.GLM(hold(X, kind), hold(y, kind), **held), **SHORT)
    assert found.settings["exact"]
    assert np.array_equal(found.draws, sgmc.sample(sgmc.GLM(X, y, **extras), **SHORT).draws)


def expression_model(X, y):
    (a, b), columns, label = sympy.symbols("a b"), sympy.symbols("x:3"), sympy.Symbol("y")
    term = -((label - a - b * columns[1]) ** 2) / 2
    return sgmc.Model.from_sympy(term, [a, b], data={columns: X, label: y})


@pytest.mark.parametrize("kind", [*KINDS, "own"])
def test_every_model_holds_the_same_rows(hold, kind):
    X, y = regression("logistic", 200_000)
    makers = logistic_model, expression_model, *OTHER_MODELS
    held = hold(X, kind), hold(y, kind)
    columns = {name: hold(X[:, j].copy(), kind) for j, name in enumerate("abc")}
    pairs = [(make(*held), make(X, y)) for make in makers]
    for found, expected in [*pairs, (sgmc.GLM(columns, held[1]), sgmc.GLM(X, y))]:
        for a, b in zip(found._density.row_arrays(), expected._density.row_arrays(), strict=True):
            assert type(a) is type(b) and np.array_equal(a, b)


def test_a_float_map_is_not_copied(hold):
    X, y = regression("logistic", 200_000)
    mapped = hold(X, "memmap")
    for make in (sgmc.GLM, logistic_model, *OTHER_MODELS):
        assert np.shares_memory(make(mapped, y)._density.row_arrays()[0], mapped)


@pytest.mark.parametrize(
    ("shape", "dtype", "allowed", "large"),
    [
        ((4_000_000, 3), "f8", 2000, False),
        ((4_000_000, 3), "f8", 1000, True),
        ((1_000_000, 100), "f4", 2000, False),
        ((1_000_000, 100), "i1", 2000, True),
        ((100_000, 3), "f8", 10, False),
        ((10**9, 10), "f8", 10**7, True),
    ],
)
def test_what_fits_follows_the_memory_and_the_size_as_floats(
    monkeypatch, shape, dtype, allowed, large
):
    monkeypatch.setattr(machine, "allowance", lambda: allowed * MB)
    assert chunked.is_large(Watched(np.broadcast_to(np.zeros((), dtype), shape), 1000)) == large


@pytest.mark.parametrize("make", [sgmc.GLM, logistic_model, expression_model])
def test_a_run_begun_by_rows_resumes_with_more_memory(hold, make, monkeypatch, tmp_path):
    X, y = regression("logistic", 200_000)
    held = hold(X, "memmap"), hold(y, "memmap")
    options = {**SHORT, "sampler": sgmc.SGLD(1e-6), "minibatch": sgmc.Minibatch(20, "weighted")}
    with monkeypatch.context() as patch:
        patch.setattr(machine, "allowance", lambda: 50 * MB)
        by_rows = make(*held)
        assert isinstance(by_rows._density.row_arrays()[0], chunked.Chunked)
    sgmc.sample(by_rows, store=tmp_path / "run", **options)
    resumed = sgmc.resume(tmp_path / "run", make(*held), draws=20)
    assert np.array_equal(resumed.draws, sgmc.sample(by_rows, **options | {"draws": 40}).draws)
