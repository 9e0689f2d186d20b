"""A run that ends early keeps its draws, and goes on as if it had not been stopped."""

import gc
import itertools
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from cuda_cases import regression, short_run
from hypothesis import given, settings
from hypothesis import strategies as st

import sgmc
from sgmc._engine import driver
from sgmc._engine.backends.cuda import arguments, layout
from sgmc._engine.sinks import Draws

# Between them they use every part of the state.
SAMPLERS = {
    "hmc": sgmc.HMC(0.3, 2),
    "ubu": sgmc.SGHMC(0.05, 1.0, integrator="ubu"),
    "sgnht": sgmc.SGNHT(0.05, 1.0),
    "rmsprop": sgmc.SGLD(0.005, preconditioner=sgmc.RMSprop(0.7)),
}
OPTIONS = {"draws": 5, "warmup": 2, "thin": 2, "chains": 2}
each_sampler = pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
pytestmark = pytest.mark.filterwarnings("ignore:Interrupted")


def assert_same(trace, whole):
    np.testing.assert_array_equal(trace.draws, whole.draws)
    for name, values in whole.stats.items():
        np.testing.assert_array_equal(trace.stats[name], values)


def failing_at(call, error, function):
    calls = itertools.count()

    def fail_once(*given):
        if next(calls) == call:
            raise error
        return function(*given)

    return fail_once


@each_sampler
@pytest.mark.parametrize("stored", [False, True], ids=["memory", "disk"])
def test_ctrl_c_while_a_chunk_runs(
    gpu, kernels, short_chunks, monkeypatch, tmp_path, sampler, stored
):
    model, store = regression(), tmp_path / "run" if stored else None
    whole = short_run(model, sampler, "cuda", **OPTIONS)
    waiting = failing_at(7, KeyboardInterrupt, arguments.divergence)
    monkeypatch.setattr(arguments, "divergence", waiting)
    with pytest.warns(sgmc.SamplingWarning, match="Interrupted after 2 of 5"):
        part = short_run(model, sampler, "cuda", store=store, **OPTIONS)
    assert part._result.run.checkpoint.iteration == 7
    assert_same(sgmc.resume(store or part, model), whole)


@contextmanager
def ctrl_c_at_line(number):
    """Counts the lines that the main thread runs in the driver's loop and the backend."""
    lines = itertools.count()

    def in_frame(frame, event, _):
        if event == "line" and next(lines) == number:
            raise KeyboardInterrupt
        return in_frame

    def at_call(frame, *_):
        if not frame.f_code.co_filename.endswith(("cuda/transfers.py", "cuda/backend.py")):
            return None
        callers = itertools.accumulate(range(9), lambda own, _: own and own.f_back, initial=frame)
        methods = {own.f_code.co_name for own in callers if own} & {"start", "__exit__"}
        return None if methods else in_frame

    sys.settrace(at_call)
    try:
        yield
    finally:
        sys.settrace(None)


def test_ctrl_c_at_any_line(emulator, short_chunks):
    target, options = sgmc.DoubleWell(), {"draws": 3, "warmup": 1, "thin": 1, "chains": 2}
    whole, lengths = short_run(target, SAMPLERS["hmc"], "cuda", **options), set()
    chain_options = {"backend": "cuda", "seed": 7, "check": False, "warmup": 1, "chains": 2}
    for line in itertools.count():
        chain = sgmc.Chain(target, SAMPLERS["hmc"], **chain_options)
        try:
            with ctrl_c_at_line(line):
                chain.advance(3)
        except KeyboardInterrupt as error:
            first = error.trace.draws
        else:
            break
        lengths.add(first.shape[1])
        rest = chain.advance(3 - chain.count)
        np.testing.assert_array_equal(np.concatenate([first, rest], axis=1), whole.draws)
    assert lengths == {0, 1, 2, 3}


def test_a_divergence_leaves_the_state_before_its_chunk(gpu, kernels, short_chunks):
    found = []
    for backend in ("cpu", "cuda"):
        with pytest.raises(sgmc.DivergenceError) as caught:
            target, sampler = sgmc.Gaussian(np.zeros(6), 1.0), sgmc.SGHMC(2.5, 0.1)
            short_run(target, sampler, backend, draws=200, warmup=0, thin=1)
        checkpoint = caught.value.trace._result.run.checkpoint
        assert checkpoint.iteration == caught.value.iteration == caught.value.trace.draws.shape[1]
        found.append(checkpoint.state)
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_sink_that_fails_gets_no_checkpoint_beyond_its_draws(gpu, short_chunks, monkeypatch):
    target, sampler = sgmc.DoubleWell(), SAMPLERS["ubu"]
    whole = short_run(target, sampler, "cuda", **OPTIONS)
    monkeypatch.setattr(Draws, "commit", failing_at(2, OSError("full"), Draws.commit))
    with pytest.raises(OSError, match="full") as caught:
        short_run(target, sampler, "cuda", **OPTIONS)
    part = caught.value.trace
    np.testing.assert_array_equal(part.draws, whole.draws[:, :2])
    assert_same(sgmc.resume(part, target), whole)


def test_a_device_that_is_lost_leaves_the_draws_that_came_back(gpu, short_chunks, monkeypatch):
    target, sampler = sgmc.DoubleWell(), SAMPLERS["ubu"]
    whole = short_run(target, sampler, "cuda", **OPTIONS)
    with monkeypatch.context() as lost, pytest.raises(RuntimeError, match="first") as caught:
        waiting = failing_at(7, RuntimeError("first"), arguments.divergence)
        lost.setattr(arguments, "divergence", waiting)
        lost.setattr(arguments, "fetched", failing_at(0, RuntimeError("second"), None))
        short_run(target, sampler, "cuda", **OPTIONS)
    np.testing.assert_array_equal(caught.value.trace.draws, whole.draws[:, :2])
    assert_same(sgmc.resume(caught.value.trace, target), whole)


def test_averaged_predictions_take_chunks_that_straddle_their_buffer(gpu, monkeypatch):
    monkeypatch.setattr(sys.modules["sgmc._api.average_predictions"], "LONGEST_BUFFER", 7)
    monkeypatch.setattr(driver, "FIRST_CHUNK_WORK", 0)
    X = np.random.default_rng(0).normal(size=(50, 2))
    model, options = sgmc.GLM(X, X[:, 0] > X[:, 1] ** 2), {"draws": 30, "seed": 1, "check": False}
    ours, theirs = (
        sgmc.average_predictions(model, X, sgmc.SGLD(0.01), backend=name, warmup=0, **options)
        for name in ("cuda", "cpu")
    )
    np.testing.assert_allclose(ours.mean, theirs.mean, atol=1e-5)


@settings(max_examples=15)
@given(
    st.sampled_from(list(SAMPLERS.values())),
    st.lists(st.integers(0, 6), min_size=1, max_size=4),
    st.integers(1, 3),
    st.integers(1, 4),
)
def test_any_advances_and_any_buffer_give_the_same_draws(gpu, sampler, counts, thin, buffer):
    target, options = sgmc.DoubleWell(), {"thin": thin, "warmup": 3, "chains": 3}
    whole = short_run(target, sampler, "cuda", draws=sum(counts) + 1, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "BUFFER_BYTES", buffer * 3 * 8)
        chain = sgmc.Chain(target, sampler, backend="cuda", seed=7, check=False, **options)
        parts = [chain.advance(count) for count in [*counts, 1]]
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), whole.draws)


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_a_dropped_chain_ends_its_threads_and_waits_for_none(emulator, monkeypatch, name):
    """The garbage collector may drop it while a lock is held that waiting would need."""
    monkeypatch.setattr("sgmc._engine.backends.cpu.SHARED_WORK", 0)
    earlier, waits = set(threading.enumerate()), []
    chain = sgmc.Chain(sgmc.DoubleWell(), SAMPLERS["hmc"], backend=name, threads=2, warmup=0)
    chain.advance(3)
    threads = set(threading.enumerate()) - earlier
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "join", lambda thread: waits.append(thread))
        del chain
        gc.collect()
    assert threads and not waits
    for thread in threads:
        thread.join(20)
        assert not thread.is_alive()
