"""Runs that end early, by divergence, by an error or by Ctrl-C."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import regression

import sgmc
from sgmc._results.prediction import Predictor


def test_divergence_says_where_and_keeps_the_draws(backend):
    options = {"warmup": 0, "seed": 3, "backend": backend, "check": False, "chains": 5}
    with pytest.raises(
        sgmc.DivergenceError, match=r"step size 0\.1\. Try step_size=0\.01"
    ) as caught:
        sgmc.sample(sgmc.DoubleWell(2.0), sgmc.SGLD(0.1), draws=50_000, **options)
    error = caught.value
    assert f"Chain {error.chain} diverged at iteration {error.iteration:,}" in str(error)
    assert error.trace.draws.shape == (5, error.iteration, 1)
    assert np.abs(error.trace["x"][:, -1]).argmax() == error.chain
    before = sgmc.sample(sgmc.DoubleWell(2.0), sgmc.SGLD(0.1), draws=error.iteration, **options)
    assert np.array_equal(error.trace.draws, before.draws)


def test_the_earliest_divergence_is_reported_whatever_the_threads():
    found = set()
    for threads in (1, 2, 5):
        with pytest.raises(sgmc.DivergenceError) as caught:
            sgmc.sample(sgmc.DoubleWell(2.0), sgmc.SGLD(0.09), chains=200, seed=0, threads=threads)
        found.add((caught.value.chain, caught.value.iteration))
    assert len(found) == 1


@pytest.mark.parametrize(
    ("target", "sampler"),
    [
        (sgmc.Gaussian(0.0, 1.0), sgmc.SGLD(2.02)),  # grows by 2% a step, and stays finite
        (sgmc.Gaussian(0.0, 1.0), sgmc.SGHMC(2.5, 1.0)),
        (sgmc.Gaussian([0, 0], 1.0), sgmc.HMC(3.0, 5, [[1, 0.1], [0.1, 1]], metropolis=False)),
        (sgmc.GLM(*regression("poisson"), "poisson"), sgmc.SGLD(0.5)),
        (sgmc.GLM(1e5 * regression("logistic")[0], regression("logistic")[1]), sgmc.SGLD(0.01)),
        (sgmc.Target(lambda x: x, dim=2), sgmc.SGLD(0.1)),
        (sgmc.Target(lambda x: np.where(x > 1, np.nan, -x), dim=1), sgmc.SGLD(0.1)),
    ],
)
def test_blow_ups_raise(target, sampler, dtype):
    with pytest.raises(sgmc.DivergenceError) as caught:
        sgmc.sample(target, sampler, seed=0, dtype=dtype, check=False)
    assert np.isfinite(caught.value.trace.draws).all()


def test_a_schedule_that_turns_bad_keeps_the_draws():
    sampler = sgmc.SGLD(lambda t: 0.01 if t < 50_000 else -1.0)
    with pytest.raises(ValueError, match=r"step_size\(50000\)") as caught:
        sgmc.sample(sgmc.DoubleWell(), sampler, draws=60_000, warmup=0, seed=0)
    assert caught.value.trace.draws.shape[1] > 30_000


def test_a_warning_raised_as_an_error_keeps_the_draws():
    with pytest.raises(sgmc.SamplingWarning) as caught:
        sgmc.sample(sgmc.Gaussian(0.0, 1.0), sgmc.SGLD(1.0), seed=0)
    assert caught.value.trace.draws.shape == (4, 1000, 1)


def interrupted(function):
    """The function's result, and the seconds from Ctrl-C to its end."""
    sent = []

    def press():
        sent.append(time.monotonic())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.5, press)
    timer.start()
    try:
        result = function()
    except KeyboardInterrupt as error:
        result = error
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    return result, time.monotonic() - sent[0]


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (sgmc.DoubleWell(), {"threads": 1}),
        (sgmc.DoubleWell(), {"threads": 2}),
        (sgmc.DoubleWell(), {"backend": "numpy"}),
        (sgmc.Target(np.negative, dim=1), {}),
    ],
)
def test_ctrl_c_returns_the_draws_so_far(target, options):
    options = {"warmup": 0, "thin": 200, "seed": 0, **options}
    with pytest.warns(sgmc.SamplingWarning, match="Interrupted"):
        trace, delay = interrupted(
            lambda: sgmc.sample(target, sgmc.SGLD(0.01), draws=10**7, **options)
        )
    assert delay < 1
    again = sgmc.sample(target, sgmc.SGLD(0.01), draws=trace.draws.shape[1], check=False, **options)
    assert np.array_equal(trace.draws, again.draws)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_within_a_long_trajectory(threads):
    model = sgmc.GLM(*regression("logistic", 100_000))
    error, delay = interrupted(lambda: sgmc.sample(model, sgmc.HMC(1e-4, 10**6), threads=threads))
    assert isinstance(error, KeyboardInterrupt)
    assert delay < 1


def test_a_signal_in_each_phase():
    command = [sys.executable, Path(__file__).with_name("ctrl_c.py")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr[-2000:]


def press(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("step", ["trace.Trace._problems", "result.Result.identify"])
def test_ctrl_c_during_the_checks_returns_the_draws(step, monkeypatch):
    target, sampler = sgmc.Target(np.negative, dim=1), sgmc.SGLD(1.0)
    with monkeypatch.context() as patch:
        patch.setattr(f"sgmc._results.{step}", press)
        with pytest.warns(sgmc.SamplingWarning, match="1,000 of 1,000 draws, unchecked"):
            trace = sgmc.sample(target, sampler, seed=0)
    with pytest.warns(sgmc.SamplingWarning, match="bias"):
        assert np.array_equal(sgmc.resume(trace, target).draws, trace.draws)


def test_ctrl_c_during_the_checks_breaks_a_loop_over_a_chain(monkeypatch):
    monkeypatch.setattr(sgmc.Trace, "_problems", press)
    with pytest.raises(KeyboardInterrupt) as caught:
        sgmc.Chain(sgmc.DoubleWell(), sgmc.HMC(0.1, 10), seed=0).sample(20)
    assert caught.value.trace.draws.shape == (4, 20, 1)


def test_ctrl_c_while_the_last_predictions_are_added(monkeypatch):
    X, y = regression("logistic")
    model, options = sgmc.GLM(X, y), {"draws": 50, "seed": 0}
    whole = sgmc.average_predictions(model, X, check=False, **options)
    add_up = Predictor.add_up

    def once(*_):
        monkeypatch.setattr(Predictor, "add_up", add_up)
        press()

    monkeypatch.setattr(Predictor, "add_up", once)
    with pytest.warns(sgmc.SamplingWarning, match="unchecked"):
        assert np.array_equal(sgmc.average_predictions(model, X, **options).mean, whole.mean)
