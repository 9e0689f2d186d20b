"""A size that cannot fit is refused at once, with the size, before the memory is taken."""

import resource
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import sympy
from support import cases_of_models, regression

import sgmc
from sgmc._core import machine
from sgmc._results.diagnostics.bias_check import discrepancy
from sgmc._run.arguments import new_run

GB = 2**30
X, Y = regression("logistic")
WELL, GLM, SGLD = sgmc.DoubleWell(), sgmc.GLM(X, Y), sgmc.SGLD(0.01)
WIDE = sgmc.Gaussian(np.zeros(300_000), 1)
K, THETA = sympy.Symbol("k"), sympy.Symbol("theta")


def model(**size):
    return sgmc.Model(lambda theta, X, y: X, data=(X, Y), **size)


def repeated(size):
    return sgmc.Minibatch(size, "replacement")


def ladder(count):
    return sgmc.ReplicaExchange(SGLD, range(1, count + 1))


ABSURD = [
    ("1,000,000,000", lambda: sgmc.Target(np.negative, dim=10**9)),
    ("100,000,000 parameters", lambda: sgmc.Target(np.negative, dim=10**8, names=range(10**8))),
    ("over 1e30", lambda: sgmc.Target(np.negative, dim=10**400)),
    ("1,000,000,000", lambda: sgmc.Target.from_cuda("int gradient()", dim=10**9)),
    ("100,000,000 parameters", lambda: model(dim=10**8)),
    ("10,000,000,001", lambda: model(parameters={"a": (), "W": (10**5, 10**5)})),
    ("100,000,000 parameters", lambda: sgmc.Gaussian(np.broadcast_to(0, 10**8), 1)),
    ("1,000,000,000", lambda: sgmc.Gaussian(0, range(1, 10**9 + 1))),
    ("10,000,000,000 values", lambda: sgmc.Gaussian(0, np.broadcast_to(1, (10**5, 10**5)))),
    ("1,000,000", lambda: sgmc.Target.from_sympy(K, sympy.IndexedBase("b", shape=(10**6,)))),
    ("1,000,000", lambda: sgmc.Target.from_sympy(K, sympy.MatrixSymbol("W", 1000, 1000))),
    ("1,000,000,000", lambda: sgmc.Target.from_sympy(sympy.Sum(K * THETA, (K, 1, 10**9)), THETA)),
    ("100,000,000", lambda: sgmc.sample(WELL, chains=10**8, draws=1)),
    ("40,000,000 chains", lambda: sgmc.sample(WELL, SGLD, chains=4 * 10**7, draws=1, init=0)),
    ("1,000 chains in 300,000", lambda: sgmc.sample(WIDE, SGLD, chains=1000, draws=1)),
    ("1,000 chains in 300,000", lambda: sgmc.sample(WIDE, SGLD, chains=1000, store="run")),
    ("Tuning in 300,000", lambda: sgmc.sample(WIDE, draws=1)),
    ("100,000,000", lambda: sgmc.Chain(WELL, chains=10**8)),
    ("10,000,000,000 draws", lambda: sgmc.Chain(WELL, SGLD, warmup=0).advance(10**10)),
    ("40,000,000 chains", lambda: sgmc.average_predictions(GLM, X, chains=4 * 10**7)),
    *cases_of_models("ABSURD_SIZES").items(),
    ("thin is", lambda: sgmc.sample(WELL, SGLD, thin=10**20)),
    ("10,000,000,000", lambda: sgmc.sample(GLM, SGLD, minibatch=repeated(10**10))),
    ("90,000,000 rows", lambda: sgmc.sample(model(dim=3), SGLD, minibatch=repeated(9 * 10**7))),
    ("1,000,000,000", lambda: sgmc.HMC(0.1, 10**9)),
    ("1,000,000", lambda: sgmc.sample(WELL, threads=10**6)),
    ("4,000 threads", lambda: sgmc.sample(WELL, SGLD, chains=10**4, threads=4000)),
    ("1,000,000,000", lambda: ladder(10**9)),
    ("or temperatures", lambda: sgmc.sample(WIDE, ladder(1000), draws=1)),
    ("300,000", lambda: sgmc.laplace(WIDE)),
    ("1,000,000", lambda: discrepancy(*np.broadcast_to(0.0, (2, 10**6, 1)))),
]


@pytest.fixture
def capped():
    """Leaves the process 4 GB of addresses beyond those that it has."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * machine.PAGE
    resource.setrlimit(resource.RLIMIT_AS, (used + 4 * GB, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.usefixtures("capped")
@pytest.mark.parametrize(("size", "attempt"), ABSURD)
def test_an_absurd_size_is_refused_before_it_is_taken(size, attempt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    started = time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=size):
            attempt()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6 and time.process_time() - started < 1 and not list(tmp_path.iterdir())


@pytest.mark.usefixtures("capped")
def test_real_sizes_are_allowed():
    given = dict.fromkeys(["draws", "warmup", "init", "minibatch", "dtype", "threads"])
    given |= {"sampler": None, "thin": 1, "seed": 0, "backend": "cuda", "check": True}
    assert new_run(WELL._density, **given, chains=2**22).chains == 2**22
    assert 3.9 * GB < machine.allowance() <= 4.1 * GB or machine.installed() < 4 * GB
