"""Bambi's models through Target.from_pymc, and their way back to Bambi's own methods."""

import numpy as np
import pandas as pd
import pytest
from support import assert_moments

import sgmc

bambi = pytest.importorskip("bambi")

rng = np.random.default_rng(0)
# The predictors are far from centred, so that a wrong intercept would show.
TABLE = pd.DataFrame({"x": rng.normal(5, 1, 60), "f": rng.choice([*"abc"], 60)})
TABLE["g"] = rng.choice([*"pqrs"], 60)
TABLE["y"] = rng.normal(1 + TABLE.x + (TABLE.f == "b"))
TABLE["count"] = rng.poisson(np.exp(TABLE.x - 4))
TABLE["kind"] = rng.choice(["low", "mid", "top"], 60)
TABLE["grade"] = pd.Categorical(TABLE.kind, ordered=True)
TABLE["is_top"] = 1 * (TABLE.kind == "top")


def compile_nothing(monkeypatch):
    """Later targets fall back on PyTensor's own loop."""

    def refuse(*arguments, **options):
        raise NotImplementedError

    monkeypatch.setattr("pytensor.link.numba.linker.NumbaLinker.fgraph_convert", refuse)
    monkeypatch.setattr("pytensor.config.cxx", "")
    monkeypatch.setattr("pytensor.config.linker", "vm")


@pytest.fixture
def family(request, monkeypatch):
    """Numba takes 20 s over a family with classes."""
    if request.param in ("categorical", "cumulative"):
        compile_nothing(monkeypatch)
    return request.param


def test_flat_priors_give_least_squares(monkeypatch):
    priors = {"Intercept": bambi.Prior("Flat"), "common": bambi.Prior("Flat"), "sigma": 1.5}
    model = bambi.Model("y ~ x + f", TABLE, priors=priors, auto_scale=False)
    target = sgmc.Target.from_pymc(model)
    trace = sgmc.sample(target, chains=16, draws=500, seed=0)
    X = np.c_[np.ones(60), TABLE.x, TABLE.f == "b", TABLE.f == "c"]
    cov = np.linalg.inv(X.T @ X)
    assert trace.names == ("Intercept", "x", "f[b]", "f[c]")
    assert_moments(trace.draws, cov @ X.T @ TABLE.y, 1.5**2 * cov)
    fitted = model.predict(trace.to_arviz(), data=TABLE[:5], inplace=False).posterior["mu"]
    assert np.allclose(fitted, trace.draws @ X[:5].T)
    start = {"Intercept": 3.0, "x": 2.0, "f": [1.0, -1.0]}
    chain = sgmc.Chain(target, sgmc.HMC(0.1, 2, mass=1.0), init=start, warmup=0, seed=0)
    assert np.allclose(chain.position, [3, 2, 1, -1])
    compile_nothing(monkeypatch)
    assert "inner model" in repr(sgmc.Target.from_pymc(model.backend.model))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (["count ~ x + (1 | g)"], "negativebinomial"),
        (["kind ~ x + f"], "categorical"),
        (["grade ~ x"], "cumulative"),
        (["is_top ~ x * f"], "bernoulli"),
        (["y ~ x", "sigma ~ x"], "gaussian"),
    ],
    indirect=["family"],
)
@pytest.mark.filterwarnings("ignore:The intercept is omitted")
def test_bambi_reads_the_draws_as_they_were_sampled(formula, family):
    """Bambi works out its likelihood from the export and the table, and sgmc from the graph."""
    model = bambi.Model(bambi.Formula(*formula), TABLE, family=family)
    options = {"draws": 10, "warmup": 0, "chains": 2, "seed": 0, "check": False}
    trace = sgmc.sample(sgmc.Target.from_pymc(model), sgmc.HMC(0.02, 10, mass=1.0), **options)
    assert np.ptp(trace.draws, axis=1).all()
    response = formula[0].split()[0]
    ours = trace.to_arviz(log_likelihood=True).log_likelihood[response]
    theirs = model.compute_log_likelihood(trace.to_arviz(), inplace=False).log_likelihood[response]
    assert np.allclose(ours, theirs)
    new = model.predict(trace.to_arviz(), kind="response", data=TABLE[:5], inplace=False)
    assert new.posterior_predictive[response].shape == (2, 10, 5)
