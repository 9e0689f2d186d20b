"""A run of every kind, for the tests and the benchmark of stored runs."""

import json
import multiprocessing
import time
from functools import cache

import numpy as np
from support import cases_of_models, regression

import sgmc
from sgmc._engine.backends import Backend
from sgmc._store import writer as stored

DECAY = sgmc.PolynomialDecay(0.002, 10, 0.1)


def logistic(rows=500):
    return sgmc.GLM(*regression("logistic", rows))


def gaussian():
    return sgmc.Gaussian([1.0, -2.0], [[1.0, 0.5], [0.5, 2.0]], gradient_noise=0.1)


def pull(x):
    return 1 - x


def funnel_and_gradient(x):
    """A skewed log scale, and two coordinates that it spreads."""
    v, z = x[0], x[1:] * np.exp(-x[0])
    return -np.exp(v) - z @ z / 2, np.r_[z @ z - np.exp(v), -z * np.exp(-v)]


def funnel():
    return sgmc.Target(log_density_and_gradient=funnel_and_gradient, dim=3)


def row_gradients(theta, X, y):
    return X * (y - X @ theta)[:, None]


def model():
    return sgmc.Model(row_gradients, data=regression("gaussian"), dim=3, prior=sgmc.Normal(0, 1))


# A name gives the maker of a target, the sampler, and other arguments of sample.
CASES = {
    "default": (logistic, None, {}),
    "SGLD": (logistic, sgmc.SGLD(DECAY), {"minibatch": 32, "thin": 3}),
    "SGLD-tuned": (logistic, sgmc.SGLD(), {"minibatch": 32, "dtype": "float32"}),
    "SGHMC": (gaussian, sgmc.SGHMC(0.1, 1.0, mass=[[1, 0.2], [0.2, 1]]), {"init": [0.5, 0.5]}),
    "SGHMC-euler": (sgmc.DoubleWell, sgmc.SGHMC(0.1, 3.0, 5, integrator="euler"), {}),
    "HMC-bounded": (lambda: sgmc.GLM(*regression("gaussian"), "gaussian"), sgmc.HMC(0.02, 5), {}),
    "SGHMC-ubu": (gaussian, sgmc.SGHMC(0.1, 1.0, integrator="ubu"), {}),
    "SGNHT": (gaussian, sgmc.SGNHT(0.1, 1.0), {}),
    "SGFS": (logistic, sgmc.SGFS(0.1), {"minibatch": 32}),
    "NUTS": (sgmc.DoubleWell, sgmc.NUTS(0.3), {"thin": 2}),
    "NUTS-tuned": (funnel, sgmc.NUTS(), {}),
    "split": (funnel, None, {}),
    "MALA": (sgmc.DoubleWell, sgmc.MALA(0.1), {}),
    "AMAGOLD": (logistic, sgmc.AMAGOLD(0.01, 5.0, 4), {"minibatch": 32}),
    "SubsampledMH": (logistic, sgmc.SubsampledMH(0.5), {}),
    "RMSprop": (gaussian, sgmc.SGLD(0.01, preconditioner=sgmc.RMSprop(freeze=False)), {}),
    "SVRG": (logistic, sgmc.SGLD(1e-3), {"minibatch": sgmc.Minibatch(8, "subset", 1, 7)}),
    "Cyclical": (gaussian, sgmc.SGHMC(sgmc.Cyclical(0.2, 13), 1.0), {"thin": 2}),
    "ReplicaExchange": (sgmc.DoubleWell, sgmc.ReplicaExchange(sgmc.HMC(0.1, 3), [1, 2, 4]), {}),
    "Model": (model, sgmc.SGHMC(0.01, 10.0), {"minibatch": 16, "chains": 2}),
    **cases_of_models("STORED_RUNS"),
    "callback": (lambda: sgmc.Target(pull, dim=2, bounds=[(0, 3), (0, None)]), sgmc.SGLD(0.01), {}),
}


SHARED = {"seed": 1, "check": False, "warmup": 20}


def sample(case, **more):
    make, sampler, options = CASES[case]
    return sgmc.sample(make(), sampler, **SHARED | options | more)


@cache
def shared_run(case, draws):
    """For tests that leave it as it is. Some cases spend most of their time on tuning."""
    return sample(case, draws=draws)


def resume(case, run, **options):
    return sgmc.resume(run, CASES[case][0](), **options)


def assert_same(trace, expected):
    assert trace.draws.dtype == expected.draws.dtype
    assert np.array_equal(trace.draws, expected.draws)
    assert trace.stats.keys() == expected.stats.keys()
    for name, values in expected.stats.items():
        assert np.array_equal(trace.stats[name], values), name
    assert trace.settings.keys() == expected.settings.keys()
    for name, value in expected.settings.items():
        if name != "threads":
            assert np.array_equal(trace.settings[name], value), name
    assert tuple(trace.names) == tuple(expected.names)


PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["sgmc._store.writer", "scipy.special"])


def write(case, folder, draws, hurried, began):
    """Hurried, it commits without a pause, so that a kill most likely falls within a commit."""
    if hurried:
        Backend.chunk_seconds, stored.COMMIT_SECONDS = 0.001, 0
    make, sampler, options = CASES[case]
    target = make()
    began.set()
    if folder.exists():
        sgmc.resume(folder, target)
    else:
        sgmc.sample(target, sampler, draws=draws, store=folder, **SHARED | options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def committed(folder):
    return json.loads((folder / "manifest.json").read_text())["draws"]


def kill(case, folder, whole, wait, hurried):
    """Start or resume a run in another process, SIGKILL it once `wait` returns, and check what is
    left against the unbroken run `whole`. Returns the draws left, or None if it ended first."""
    began = PROCESSES.Event()
    child = PROCESSES.Process(
        target=write, args=(case, folder, whole.draws.shape[1], hurried, began)
    )
    child.start()
    try:
        while child.is_alive() and not (began.is_set() and folder.exists()):
            time.sleep(0.001)
        wait()
        before = committed(folder)
    finally:
        child.kill()
        child.join()
    assert child.exitcode in (0, -9)
    left = sgmc.load(folder).draws
    assert left.shape[1] >= before
    assert np.array_equal(left, whole.draws[:, : left.shape[1]])
    if left.size:
        assert np.array_equal(np.load(folder / "draws.npy")[: left.shape[1]], left.swapaxes(0, 1))
    return left.shape[1] if child.exitcode else None
