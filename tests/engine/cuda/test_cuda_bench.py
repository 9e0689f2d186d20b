"""The GPU benchmark compares equal work, and draws the right figures from its times."""

import itertools
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from support import assert_mean

# At this scale there are 500 wells, and 2 regression chains with batches of 512 x 64 floats.
TRIAL = ["--peers", "cupy", "--seconds", "1e-12", "--shrink", "2000"]
WELL_STEPS, REGRESSION_STEPS, BATCH_BYTES = 500 * 50, 2, 512 * 64 * 4
# Each of ten copies reads and writes the array.
COPIED_BYTES = 20 * (2**31 // 2000)


@pytest.fixture
def bench(monkeypatch):
    """Imports a module of bench/ afresh, so that it finds this test's cupy."""
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    for name in ("steps", "steps_sgmc", "steps_cupy", "host"):
        monkeypatch.delitem(sys.modules, f"bench.gpu.{name}", raising=False)
    return lambda name: import_module(f"bench.{name}")


def small_work(bench, function):
    """Runs so short that their spread shows how many steps were taken, and on how many rows."""
    workloads = bench("gpu.workloads")
    if function == "double_well":
        return workloads.Wells(4000, n_steps=4, thin=2)
    X, y = (part.astype(np.float32) for part in bench("engine.workloads").logistic_data(200, 2))
    return workloads.Regression(X, y, batch=1, chains=1000, thin=3)


@pytest.mark.parametrize("peer", ["cupy", pytest.param("jax", marks=pytest.mark.slow)])
@pytest.mark.parametrize("function", ["double_well", "logistic"])
def test_peers_draw_from_the_same_distribution(gpu, bench, peer, function):
    pytest.importorskip(peer)
    work = small_work(bench, function)
    ours, theirs = (
        getattr(bench(f"gpu.steps_{name}"), function)(work)(2) for name in ("sgmc", peer)
    )
    assert ours.dtype == theirs.dtype == np.float32
    assert ours.shape == theirs.shape and ours.shape[:2] == (work.chains, 2)
    assert_mean(ours - theirs, 0)
    assert_mean((ours - ours.mean(axis=0)) ** 2 - (theirs - theirs.mean(axis=0)) ** 2, 0)


@pytest.mark.parametrize(("function", "steps"), [("double_well", 32_000), ("logistic", 3000)])
def test_sgmc_takes_its_steps_on_the_device(emulator, bench, function, steps):
    work = small_work(bench, function)
    assert work.steps_per_draw == steps
    getattr(bench("gpu.steps_sgmc"), function)(work)(1)
    assert {"resident", "staged"} & {name for name, *_ in emulator.launched}


def stopwatch(sgmc_draw, cupy_draw, copies):
    """Does the work, but reports these seconds, so that every figure is known in advance."""

    def timed(function, draws=None):
        if draws is None:
            return copies, function()
        each = cupy_draw if function.__module__.endswith("cupy") else sgmc_draw
        return draws * each, function(draws)

    return timed


@pytest.mark.parametrize(
    ("sgmc_draw", "cupy_draw", "copies", "verdicts"),
    [
        (2e-7, 1.8e-6, 2e-5, ["MISSED", "met", "MISSED", "met"]),
        (4e-7, 4.4e-6, 1e-5, ["met", "MISSED", "met", "MISSED"]),
    ],
)
def test_the_command_judges_every_target(
    gpu, bench, monkeypatch, capsys, sgmc_draw, cupy_draw, copies, verdicts
):
    command = bench("gpu.steps")
    monkeypatch.setattr(command, "timed", stopwatch(sgmc_draw, cupy_draw, copies))
    command.main(TRIAL)
    lines = [
        line
        for line in capsys.readouterr().out.splitlines()
        if "SGHMC: " in line or "SGLD: " in line
    ]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    claims, measured, wanted, printed_verdicts = map(list, zip(*rows, strict=True))

    assert claims == [
        "Double-well SGHMC: times CuPy",
        "Double-well SGHMC: steps a second",
        "Logistic SGLD: times CuPy",
        "Logistic SGLD: share of bandwidth",
    ]
    lead = cupy_draw / sgmc_draw
    share = (REGRESSION_STEPS * BATCH_BYTES / sgmc_draw) / (COPIED_BYTES / copies)
    expected = [lead, WELL_STEPS / sgmc_draw, lead, share]
    assert list(map(float, measured)) == pytest.approx(expected, rel=0.01)
    assert list(map(float, wanted)) == [10, 1e11, 10, 0.5]
    assert printed_verdicts == verdicts


def test_a_contender_that_diverges_gets_no_speed(gpu, bench):
    with pytest.raises(RuntimeError, match="diverged"):
        bench("gpu.steps").measure(lambda draws: np.full((1, 1, 1), np.nan), 1, seconds=1e-12)


def test_the_host_benchmark_queues_every_case(gpu, bench, monkeypatch, capsys):
    command = bench("gpu.host")
    seconds = itertools.cycle([1.0, 4.0, 1.0, 4.0, 2.0, 17.0, 2.0, 17.0])
    monkeypatch.setattr(command, "timed", lambda queue: (next(seconds), queue()))
    command.main(["--steps", "1", "--repeats", "1"])
    rows = [line.split("|")[3:5] for line in capsys.readouterr().out.splitlines()[5:]]
    found = [(float(adds), verdict.strip()) for adds, verdict in rows]
    assert found == ([(4, "met"), (8.5, "MISSED")] * 9)[: len(command.cases())]
