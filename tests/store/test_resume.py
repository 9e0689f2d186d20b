"""However a run is broken off, in memory or on disk, the resumed one equals the unbroken one."""

import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stored_runs import CASES, assert_same, logistic, resume, sample
from support import regression

import sgmc
from sgmc._engine import driver
from sgmc._samplers import base


@pytest.mark.parametrize("case", CASES)
def test_a_finished_run_is_extended(case, tmp_path):
    whole, part = sample(case, draws=50), sample(case, draws=20)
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

    monkeypatch.setattr(driver, "CHUNK_SECONDS", 0)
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


X, Y = regression("logistic", 3000)


def changed(array, row, value):
    array = array.copy()
    array[row] = value
    return array


OTHERS = {
    "one value": (lambda: sgmc.GLM(changed(X, (1234, 1), np.nextafter(X[1234, 1], 9)), Y), "data"),
    "one label": (lambda: sgmc.GLM(X, changed(Y, 2999, ~Y[2999])), "data"),
    "order": (lambda: sgmc.GLM(X[::-1], Y[::-1]), "data"),
    "weights": (lambda: sgmc.GLM(X, Y, weights=changed(np.ones(3000), 7, 2)), "data"),
    "rows": (lambda: sgmc.GLM(X[:-1], Y[:-1]), "rows of data is 2999, not 3000"),
    "columns": (lambda: sgmc.GLM(X[:, :2], Y), "parameters is 2, not 3"),
    "family": (lambda: sgmc.GLM(X, Y, "probit"), "gradient"),
    "prior": (lambda: sgmc.GLM(X, Y, prior=sgmc.Normal(0, 10)), "gradient"),
}


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("stored", [False, True])
def test_another_model_is_refused(other, stored, tmp_path):
    make, cause = OTHERS[other]
    store = tmp_path if stored else None
    trace = sgmc.sample(sgmc.GLM(X, Y), sgmc.SGLD(1e-4), draws=5, check=False, store=store)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"not the target.*{cause}"):
        sgmc.resume(trace, make(), draws=5)
    if stored:
        with pytest.raises(ValueError, match="not the target"):
            sgmc.load(store, make())
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    same = sgmc.GLM(np.asfortranarray(X), np.where(Y, "yes", "no"))
    assert sgmc.resume(trace, same, draws=5).draws.shape == (4, 10, 3)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (sgmc.Gaussian(0.0, 1.0), sgmc.Gaussian(0.0, 1.001)),
        (sgmc.DoubleWell(1.0), sgmc.DoubleWell(2.0)),
        (sgmc.Target(lambda x: -x, dim=2), sgmc.Target(lambda x: -1.001 * x, dim=2)),
        (sgmc.Target(lambda x: -x, dim=1), sgmc.Target(lambda x: -x, dim=1, bounds=[(0, None)])),
        (sgmc.Target(lambda x: -x, dim=1), sgmc.Target(lambda x: -x, dim=1, names=["y"])),
    ],
)
def test_another_density_is_refused(first, second, tmp_path):
    sgmc.sample(first, sgmc.SGLD(0.01), draws=5, check=False, store=tmp_path)
    with pytest.raises(ValueError, match="not the target"):
        sgmc.resume(tmp_path, second, draws=5)


def exponential(low=0.0, high=None, log_density=lambda x: -x[0]):
    return sgmc.Target(lambda x: 0 * x - 1, log_density, dim=1, bounds=[(low, high)])


def normal(log_density):
    return sgmc.Target(lambda x: -x, log_density, dim=2)


def above(edge):
    return normal(lambda x: -x @ x / 2 if x[0] > edge else -np.inf)


def mean_of(scale=1.0, **options):
    return sgmc.Model(
        lambda mu, y: y - mu,
        lambda mu, y: -scale * (y - mu) ** 2 / 2,
        data=Y * 1.0,
        dim=1,
        **options,
    )


CHANGES = {
    "low": (exponential(), exponential(0.1), r"bounds of x are \(0.1, inf\), not \(0.0, inf\)"),
    "tiny": (exponential(), exponential(1e-12), "bounds"),
    "high": (exponential(0, 50), exponential(0, 60), "bounds"),
    "model's bounds": (mean_of(bounds=[(0, None)]), mean_of(bounds=[(-1, None)]), "bounds"),
    "scale": (above(-np.inf), normal(lambda x: -x @ x / 2.01), "log density"),
    "tail": (above(-np.inf), normal(lambda x: -x @ x / 2 - (x[1] > 2.5)), "log density"),
    "narrower": (above(-1), above(-0.9), "log density"),
    "wider": (above(-1), above(-np.inf), "log density"),
    "likelihood": (mean_of(), mean_of(1.01), "log density"),
}


@pytest.mark.filterwarnings("ignore::sgmc.SamplingWarning")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kept", ["in memory", "stored", "pickled"])
def test_other_bounds_or_another_log_density_are_refused(change, kept, tmp_path):
    first, second, cause = CHANGES[change]
    step, store = 0.01 if first.n_rows else 0.5, tmp_path if kept == "stored" else None
    options = {"draws": 100, "warmup": 0, "init": 0.5, "seed": 0, "check": False}
    trace = sgmc.sample(first, sgmc.HMC(step, 2), store=store, **options)
    trace = pickle.loads(pickle.dumps(trace)) if kept == "pickled" else trace
    with pytest.raises(ValueError, match=f"not the target.*{cause}"):
        sgmc.resume(trace, second, draws=5)
    assert sgmc.resume(trace, first, draws=5).draws.shape[1] == 105


def test_a_constant_in_the_log_density_changes_nothing(tmp_path):
    sgmc.sample(exponential(), sgmc.HMC(0.5, 2), draws=5, check=False, store=tmp_path)
    shifted = exponential(log_density=lambda x: 12.3 - x[0])
    assert sgmc.resume(tmp_path, shifted, draws=5).draws.shape[1] == 10


def test_a_log_density_that_raises_where_no_chain_goes(tmp_path):
    target = sgmc.Target(lambda x: 50 / x - 50, lambda x: 50 * math.log(x[0]) - 50 * x[0], dim=1)
    sgmc.sample(target, sgmc.HMC(0.02, 2), draws=5, init=1.0, seed=0, check=False, store=tmp_path)
    assert sgmc.resume(tmp_path, target, draws=5).draws.shape[1] == 10


def test_a_variable_that_the_functions_read_has_changed():
    rate = 1.0
    target = sgmc.Target(lambda x: -rate * x, lambda x: -rate * x @ x / 2, dim=1)
    trace, rate = sgmc.sample(target, seed=0), 2.0
    with pytest.raises(ValueError, match="not the target"):
        sgmc.resume(trace, target, draws=5)


def test_another_network_is_refused(tmp_path):
    sample("MLP", draws=5, store=tmp_path)
    for options in ({"activation": "tanh"}, {"prior_scale": 1.0}):
        with pytest.raises(ValueError, match="not the target"):
            sgmc.resume(tmp_path, sgmc.MLP(*regression("softmax", 60), hidden=(4,), **options))


def test_a_gradient_with_noise_of_its_own_can_be_resumed(tmp_path):
    rng = np.random.default_rng(0)
    target = sgmc.Target(lambda x: rng.normal() - x, dim=1)
    sgmc.sample(target, sgmc.SGLD(0.01), draws=5, check=False, store=tmp_path)
    assert sgmc.resume(tmp_path, target, draws=5).draws.shape == (4, 10, 1)


def test_a_renamed_vocabulary_is_refused(tmp_path):
    counts = np.random.default_rng(0).poisson(2, (12, 4))
    model, renamed = (sgmc.LDA(counts, 2, vocabulary=list(words)) for words in ("abcd", "abdc"))
    options = {"draws": 3, "warmup": 0, "chains": 1, "seed": 0, "check": False}
    in_memory = sgmc.sample(model, sgmc.SGLD(0.01), **options)
    sgmc.sample(model, sgmc.SGLD(0.01), store=tmp_path, **options)
    for way, run in [(sgmc.load, tmp_path), (sgmc.resume, tmp_path), (sgmc.resume, in_memory)]:
        with pytest.raises(ValueError, match="vocabulary has other words"):
            way(run, renamed)
    assert sgmc.load(tmp_path, sgmc.LDA(counts, 2)).draws.shape[1] == 3
