"""However a run is broken off, in memory or on disk, the resumed one equals the unbroken one."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stored_runs import CASES, assert_same, logistic, resume, sample, shared_run

import sgmc
from sgmc._engine.backends import Backend
from sgmc._samplers import base


@pytest.mark.parametrize("case", CASES)
def test_a_finished_run_is_extended(case, tmp_path):
    whole, part = shared_run(case, 50), shared_run(case, 20)
    assert_same(resume(case, part, draws=30), whole)
    assert_same(sample(case, draws=20, store=tmp_path / "run"), part)
    assert_same(sgmc.load(tmp_path / "run"), part)
    assert_same(resume(case, tmp_path / "run", draws=30), whole)
    assert_same(sgmc.load(tmp_path / "run"), whole)


@settings(max_examples=15)
@given(
    pieces=st.lists(st.integers(1, 9), min_size=2, max_size=4),
    warmup=st.integers(0, 5),
    thin=st.integers(1, 4),
    backend=st.sampled_from(["cpu", "numpy"]),
    stored=st.booleans(),
)
def test_a_run_can_be_made_in_any_pieces(tmp_path_factory, pieces, warmup, thin, backend, stored):
    options = {"warmup": warmup, "thin": thin, "backend": backend, "chains": 2}
    store = tmp_path_factory.mktemp("run") if stored else None
    trace = sample("SGHMC", draws=pieces[0], store=store, **options)
    for piece in pieces[1:]:
        trace = resume("SGHMC", trace, draws=piece)
    assert_same(trace, sample("SGHMC", draws=sum(pieces), **options))


def test_a_trace_is_left_as_it_was_and_survives_pickling():
    part = sample("SGHMC", draws=20)
    before, first = part.draws.copy(), resume("SGHMC", part, draws=5)
    assert_same(resume("SGHMC", pickle.loads(pickle.dumps(part)), draws=5), first)
    assert np.array_equal(part.draws, before)
    assert_same(resume("SGHMC", first), first)
    part.draws = part.draws[:, 10:]
    with pytest.raises(ValueError, match="replaced"):
        resume("SGHMC", part, draws=5)


def failing(error, call):
    calls = itertools.count()

    def gradient(x):
        if next(calls) == call:
            raise error
        return -x

    return sgmc.Target(gradient, lambda x: -x @ x / 2, dim=2)


@pytest.mark.filterwarnings("ignore:Interrupted")
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("call", [30, 110])
@pytest.mark.parametrize("sampler", [sgmc.SGHMC(0.1, 1.0), sgmc.HMC(0.5, 2)])
def test_after_ctrl_c_or_an_exception(sampler, call, error, stored, backend, tmp_path):
    options = {"draws": 40, "warmup": 20, "chains": 2, "seed": 0, "check": False}
    target, store = failing(error, call), tmp_path if stored else None
    try:
        broken = sgmc.sample(target, sampler, backend=backend, store=store, **options)
    except error as raised:
        broken = raised.trace
    assert (broken.draws.shape[1] == 0) if call == 30 else (0 < broken.draws.shape[1] < 40)
    if stored:
        assert np.array_equal(sgmc.load(store).draws, broken.draws)
    whole = sgmc.sample(target, sampler, backend=backend, **options)
    assert_same(sgmc.resume(store or broken, target), whole)


def test_after_ctrl_c_during_tuning(tmp_path):
    target, options = failing(KeyboardInterrupt, 50), {"draws": 20, "seed": 0, "check": False}
    with pytest.raises(KeyboardInterrupt):
        sgmc.sample(target, sgmc.SGLD(), init=[1.0, 2.0], store=tmp_path, **options)
    empty = sgmc.load(tmp_path)
    assert empty.draws.shape == (4, 0, 2)
    assert "0 of 20 draws" in empty.warnings[0]
    assert "SGLD" in repr(pickle.loads(pickle.dumps(empty)))
    with pytest.raises(ValueError, match="no draws"):
        empty.summary()
    with pytest.raises(ValueError, match="no draws"):
        sgmc.load(tmp_path, target).sampling_threshold()
    whole = sgmc.sample(target, sgmc.SGLD(), init=[1.0, 2.0], **options)
    assert_same(sgmc.resume(empty, target), whole)


def test_a_diverged_run_keeps_its_draws_and_diverges_again(tmp_path):
    target, errors = sgmc.DoubleWell(2.0), []
    for store in (None, tmp_path):
        with pytest.raises(sgmc.DivergenceError) as caught:
            sgmc.sample(target, sgmc.SGLD(0.1), draws=50_000, warmup=0, seed=3, store=store)
        with pytest.raises(sgmc.DivergenceError) as again:
            sgmc.resume(caught.value.trace, target)
        errors += [caught.value, again.value]
    assert len({str(error) for error in errors}) == 1
    for trace in [*(error.trace for error in errors), sgmc.load(tmp_path)]:
        assert trace.draws.size and np.array_equal(trace.draws, errors[0].trace.draws)


def test_the_checks_run_at_the_end_and_are_stored(tmp_path):
    model = logistic()
    with pytest.warns(sgmc.SamplingWarning, match="too few"):
        short = sgmc.sample(model, draws=10, seed=0, store=tmp_path)
    assert sgmc.load(tmp_path).warnings == short.warnings
    with pytest.warns(sgmc.SamplingWarning, match="80 draws are too few"):
        sgmc.resume(tmp_path, model, draws=10)
    sgmc.resume(tmp_path, model, draws=10, check=False)
    assert "unchecked" in sgmc.load(tmp_path).warnings[0]
    assert not sgmc.resume(tmp_path, model, draws=970).warnings
    assert not sgmc.load(tmp_path).warnings


def test_a_schedule_of_the_callers_own(tmp_path, monkeypatch):
    def slowing(t):
        return 0.1 / (1 + t / 50)

    monkeypatch.setattr(Backend, "chunk_seconds", 0)
    target, sampler = sgmc.Gaussian(0.0, 1.0), sgmc.SGLD(slowing)
    options = {"warmup": 5, "seed": 0, "check": False}
    trace = sgmc.sample(target, sampler, draws=10, store=tmp_path, **options)
    assert "step_size slowing" in str(sgmc.load(tmp_path).summary())
    for run in (tmp_path, sgmc.load(tmp_path)):
        with pytest.raises(ValueError, match=r"your own function, slowing.*sampler=sampler"):
            sgmc.resume(run, target, draws=5)
    with pytest.raises(ValueError, match=r"not the schedule.*step_size\(5\)"):
        sgmc.resume(tmp_path, target, draws=5, sampler=sgmc.SGLD(lambda t: 0.1))
    sgmc.resume(trace, target, draws=5)
    longer = sgmc.resume(tmp_path, target, draws=5, sampler=sampler)
    assert_same(longer, sgmc.sample(target, sampler, draws=20, **options))


def test_replicas_take_the_callers_schedule_again(tmp_path):
    target, options = sgmc.DoubleWell(), {"warmup": 5, "seed": 0, "check": False}
    sampler = sgmc.ReplicaExchange(sgmc.SGLD(lambda t: 0.02 + 0.01 / (1 + t)), [1, 3])
    sgmc.sample(target, sampler, draws=20, store=tmp_path, **options)
    longer = sgmc.resume(tmp_path, target, draws=20, sampler=sampler)
    assert_same(longer, sgmc.sample(target, sampler, draws=40, **options))


def test_every_sampler_is_among_the_cases():
    assert {type(sampler) for _, sampler, _ in CASES.values()} >= set(base.SAMPLERS.values())


def test_a_sampler_cannot_be_swapped(tmp_path):
    for store in (None, tmp_path):
        with pytest.raises(ValueError, match="Leave out sampler"):
            resume("SGHMC", sample("SGHMC", draws=5, store=store), sampler=sgmc.SGLD(0.1))
