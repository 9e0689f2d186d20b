"""What a run asks of the host: the bytes that it moves, its launches and its waits."""

import itertools
import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_cases import covariance, regression, short_run
from emulator import Traffic

import sgmc
from sgmc._core.metric import Metric
from sgmc._core.minibatch import Batches
from sgmc._engine import driver
from sgmc._engine.backends.cuda import kernels as launches
from sgmc._engine.backends.cuda import layout
from sgmc._engine.dynamics import Friction
from sgmc._engine.plan import Plan
from sgmc._engine.sinks import Draws
from sgmc._run.run import BACKENDS

UBU = sgmc.SGHMC(0.01, 1.0, integrator="ubu")
SGHMC = sgmc.SGHMC(0.01, 1.0)
RMSPROP = sgmc.SGLD(1e-4, preconditioner=sgmc.RMSprop())
SGNHT = sgmc.SGNHT(0.01, 1.0)
staged = pytest.mark.parametrize("kernels", ["staged"], indirect=True)


@pytest.fixture
def counting(emulator, monkeypatch):
    """A context that gives what was done within it. A kernel's launches go under its name."""
    packed, pack = [], launches.pack
    monkeypatch.setattr(launches, "pack", lambda *given: packed.append(None) or pack(*given))

    def totals():
        names = "downloads", "operations", "bytes_down", "bytes_up"
        counts = Counter({name: getattr(Traffic, name) for name in names}, packed=len(packed))
        return counts + Counter(name for name, *_ in emulator.launched)

    @contextmanager
    def count():
        before, done = totals(), Counter()
        yield done
        done += totals() - before

    return count


@pytest.fixture
def one_chunk(monkeypatch):
    monkeypatch.setattr(driver, "FIRST_CHUNK_WORK", 1e18)


def cost_of_a_step(counting, run):
    """`run` takes a number of steps."""
    with counting() as few:
        run(2)
    with counting() as more:
        run(12)
    return {name: count / 10 for name, count in (more - few).items()}


@pytest.mark.parametrize(
    "target",
    [sgmc.DoubleWell(), sgmc.Target(lambda x: -x, dim=1, vectorized=True)],
    ids=["resident", "staged"],
)
def test_the_state_travels_once_each_way(counting, short_chunks, target):
    chains = 4000
    with counting() as done:
        short_run(target, SGHMC, "cuda", chains=chains, draws=2, thin=20, warmup=0, init=0.0)
    assert done["resident"] + done["staged"] == 40
    # The two draws are as large as the state. A callback is checked at the start as well.
    state = 2 * 8 * chains
    assert state <= done["bytes_up"] < 1.6 * state
    assert 2 * state <= done["bytes_down"] < 2.6 * state


@pytest.mark.parametrize(("commit_seconds", "checkpoints"), [(1e9, [1]), (0, range(2, 42))])
def test_a_stored_run_fetches_only_the_states_that_it_commits(
    counting, short_chunks, monkeypatch, tmp_path, commit_seconds, checkpoints
):
    monkeypatch.setattr("sgmc._store.writer.COMMIT_SECONDS", commit_seconds)
    options = {"chains": 4000, "draws": 2, "thin": 20, "warmup": 0}
    with counting() as done:
        stored = short_run(sgmc.DoubleWell(), SGHMC, "cuda", store=tmp_path / "run", **options)
    assert (done["bytes_down"] - stored.draws.nbytes) // (2 * 8 * 4000) in checkpoints
    whole = short_run(sgmc.DoubleWell(), SGHMC, "cuda", **options)
    np.testing.assert_array_equal(stored.draws, whole.draws)


def test_draws_come_out_while_the_next_chunk_runs(emulator, short_chunks, monkeypatch):
    """Each chunk's draws are held up until the next chunk has been launched."""
    launched, commit, launch = threading.Semaphore(0), Draws.commit, emulator.compiler.launch
    overlaps = []

    def late_commit(draws, *arguments):
        if draws.count < 5:
            overlaps.append(launched.acquire(timeout=20))
        commit(draws, *arguments)

    def signalling_launch(*arguments):
        launch(*arguments)
        if len(emulator.launched) > 1:
            launched.release()

    monkeypatch.setattr(Draws, "commit", late_commit)
    monkeypatch.setattr(emulator.compiler, "launch", signalling_launch)
    short_run(sgmc.DoubleWell(), SGHMC, "cuda", draws=6, thin=1, warmup=0)
    assert overlaps == [True] * 5


def test_chunks_grow_however_many_the_chains(emulator, monkeypatch):
    """On this clock a kilobyte takes a second to reach the device, and a kernel takes no time."""
    clock = SimpleNamespace(perf_counter=lambda: next(ticks) / 1e3 + Traffic.bytes_up // 1000)
    ticks = itertools.count()
    monkeypatch.setattr(Traffic, "bytes_up", 0)
    monkeypatch.setattr(driver, "time", clock)
    monkeypatch.setattr(driver, "FIRST_CHUNK_WORK", 0)
    short_run(sgmc.DoubleWell(), SGHMC, "cuda", chains=1000, draws=1, thin=274, warmup=0)
    assert len(emulator.launched) == len([1, 1, 16, 256])


def test_pinned_memory_is_bounded_and_given_back(emulator, monkeypatch):
    monkeypatch.setattr(layout, "BUFFER_BYTES", 2**12)
    chain = sgmc.Chain(sgmc.DoubleWell(), SGHMC, backend="cuda", chains=64, warmup=0)
    assert chain.advance(500).nbytes > 50 * 2**12 >= 50 * emulator.pinned > 0
    del chain
    assert emulator.pinned == 0


@pytest.mark.parametrize("sampler", [UBU, RMSPROP, SGNHT], ids=["ubu", "rmsprop", "sgnht"])
@pytest.mark.parametrize("target", ["well", "gaussian", "regression"])
def test_a_chunk_is_one_launch(emulator, one_chunk, target, sampler):
    target, options = {
        "well": (sgmc.DoubleWell(), {}),
        "gaussian": (sgmc.Gaussian(np.zeros(9), 1.0), {}),
        "regression": (regression(), {"minibatch": 8}),
    }[target]
    short_run(target, sampler, "cuda", warmup=0, **options)
    assert [name for name, *_ in emulator.launched] == ["resident"]


@staged
@pytest.mark.parametrize(
    ("sampler", "minibatch", "cost"),
    [
        (sgmc.SGLD(1e-4), 70, {"gradients": 1, "staged": 1}),
        (RMSPROP, 70, {"gradients": 1, "staged": 1}),
        (SGNHT, 70, {"gradients": 1, "staged": 1}),
        (UBU, 70, {"gradients": 1, "staged": 2}),
        (sgmc.SGHMC(0.01, 1.0, mass=np.arange(1, 6)), 70, {"gradients": 1, "staged": 1}),
        (
            sgmc.SGHMC(0.01, 1.0, mass=covariance(5)),
            sgmc.Minibatch(70, "weighted", 2),
            {"gradients": 1, "staged": 1},
        ),
        (
            SGHMC,
            sgmc.Minibatch(70, control_variate=1, recentre=100),
            {"gradients": 2, "staged": 1, "operations": 2},
        ),
    ],
    ids=["sgld", "rmsprop", "sgnht", "ubu", "diagonal", "dense", "recentre"],
)
def test_a_staged_step_packs_moves_and_waits_for_nothing(
    counting, kernels, one_chunk, sampler, minibatch, cost
):
    def run(steps):
        options = {"draws": steps, "thin": 1, "warmup": 0, "minibatch": minibatch}
        short_run(regression(), sampler, "cuda", **options)

    a_draw = 3 * 5 * 8
    assert cost_of_a_step(counting, run) == cost | {"bytes_down": a_draw}


@staged
def test_a_step_of_ubu_in_a_large_low_rank_metric(counting, kernels, one_chunk, monkeypatch):
    monkeypatch.setattr("sgmc._engine.backends.cuda.staged_metric.MOST_FOR_A_BLOCK", 0)
    model = regression()._density
    metric = Metric.stretched(np.zeros(5), np.full(5, 0.1), np.eye(5)[:2], np.array([0.5, 1.5]))
    dynamics = Friction(0.01, 1.0, integrator="ubu")
    plan = Plan(dynamics, 1, np.full(5, 1e6), Batches(70, "shuffle", 77), metric)

    def run(steps):
        with BACKENDS["cuda"](model, np.float64, 1) as backend:
            done = driver.run(backend, plan, np.zeros((3, 5)), Draws(3, 1, 5, float), thin=steps)
        assert done.error is None

    cost = {"gradients": 1, "staged": 2, "to_target": 1, "project": 1}
    assert cost_of_a_step(counting, run) == cost
