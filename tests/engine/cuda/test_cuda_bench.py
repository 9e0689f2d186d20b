"""The GPU benchmark compares equal work, and runs. Nothing here asserts a time."""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from support import assert_mean


@pytest.fixture
def bench(gpu, monkeypatch):
    """Imports a module of bench/ afresh, so that it finds this test's cupy."""
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    for name in ("steps", "steps_sgmc", "steps_cupy"):
        monkeypatch.delitem(sys.modules, f"bench.gpu.{name}", raising=False)
    return lambda name: import_module(f"bench.{name}")


@pytest.mark.slow
@pytest.mark.parametrize("peer", ["cupy", "jax"])
@pytest.mark.parametrize("function", ["double_well", "logistic"])
def test_peers_draw_from_the_same_distribution(bench, peer, function):
    pytest.importorskip(peer)
    workloads = bench("gpu.workloads")
    work = workloads.Wells(4000, n_steps=4, thin=2)
    if function == "logistic":
        X, y = (part.astype(np.float32) for part in bench("engine.workloads").logistic_data(200, 2))
        work = workloads.Regression(X, y, 8, chains=400, thin=6)
    ours, theirs = (
        getattr(bench(f"gpu.steps_{name}"), function)(work)(2) for name in ("sgmc", peer)
    )
    assert ours.dtype == theirs.dtype == np.float32 and ours.shape == theirs.shape
    assert_mean(ours - theirs, 0)
    assert_mean((ours - ours.mean(axis=0)) ** 2 - (theirs - theirs.mean(axis=0)) ** 2, 0)


def test_the_command_judges_every_target(bench, capsys):
    bench("gpu.steps").main(["--peers", "cupy", "--seconds", "0.01", "--shrink", "2000"])
    verdicts = [
        line
        for line in capsys.readouterr().out.splitlines()
        if "SGHMC: " in line or "SGLD: " in line
    ]
    assert len(verdicts) == 4 and all("met" in line or "MISSED" in line for line in verdicts)
