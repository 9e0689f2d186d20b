"""What surrounds the kernels: chunks, divergence, memory, compiling, and missing parts."""

import pickle
import subprocess
import sys
from dataclasses import replace

import cupy
import numpy as np
import pytest
from cuda_cases import (
    SAMPLERS,
    assert_matches_cpu,
    covariance,
    each_pair_with_kernels,
    regression,
    samplers,
    short_run,
)
from emulator import Traffic
from nvrtc import variants

import sgmc
from sgmc._core.density import Density
from sgmc._core.metric import Metric
from sgmc._core.minibatch import Batches
from sgmc._engine import driver
from sgmc._engine.backends import Backend
from sgmc._engine.backends.cuda import coupling, layout, staged_metric
from sgmc._engine.dynamics import Friction, Langevin, Leapfrog
from sgmc._engine.plan import Plan
from sgmc._engine.sinks import Draws
from sgmc._native import sources
from sgmc._run.run import BACKENDS

TARGETS = {
    "double_well": lambda: sgmc.DoubleWell(0.5),
    "small": lambda: sgmc.Gaussian(np.ones(3), covariance(3)),
    "gaussian": lambda: sgmc.Gaussian(np.ones(40), covariance(40), gradient_noise=0.1),
    "regression": lambda: regression("gaussian", columns=40),
}
each_target = pytest.mark.parametrize("target", TARGETS)


@each_pair_with_kernels(target=TARGETS, sampler=SAMPLERS)
def test_chunks_and_buffers_change_no_bit(gpu, kernels, monkeypatch, target, sampler):
    target, sampler = TARGETS[target](), samplers(0.05)[sampler]
    options = {"draws": 5, "warmup": 2, "thin": 3, "chains": 2}
    monkeypatch.setattr(layout.Planner, "points_at_once", lambda *_: 100)
    whole = short_run(target, sampler, "cuda", **options)
    monkeypatch.setattr(layout, "BUFFER_BYTES", 2 * whole.draws[:, 0].nbytes)
    np.testing.assert_array_equal(short_run(target, sampler, "cuda", **options).draws, whole.draws)
    monkeypatch.setattr(Backend, "chunk_seconds", 0)
    np.testing.assert_array_equal(short_run(target, sampler, "cuda", **options).draws, whole.draws)


def stretched_plan(target, dynamics, batches=None):
    """With a diagonal-plus-low-rank metric, which only the tuner makes."""
    dim, rng = target.dim, np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(dim, min(dim, 2))))[0].T
    scale, sds = rng.uniform(0.1, 0.2, dim), np.array([0.5, 1.5])[: len(directions)]
    metric = Metric.stretched(rng.normal(0, 0.1, dim), scale, directions, sds)
    return Plan(dynamics, 2**64 - 5, np.full(dim, 1e6), batches, metric)


def on_both(target, plan, chains, draws, **spacing):
    for name in ("cpu", "cuda"):
        with BACKENDS[name](target._density, np.float64, 1) as backend:
            start, kept = np.zeros((chains, target.dim)), Draws(chains, draws, target.dim, float)
            yield driver.run(backend, plan, start, kept, **spacing)


@each_pair_with_kernels(target=TARGETS, jitter=["n_steps", "step_size"])
def test_low_rank_metric_and_jitter(gpu, kernels, target, jitter):
    target = TARGETS[target]()
    plan = stretched_plan(
        target, Leapfrog(0.5, 1.0, n_steps=4, refresh=True, metropolis=True, jitter=jitter)
    )
    cpu, cuda = on_both(target, plan, chains=3, draws=8)
    assert cuda.error is None and plan.tally(cpu.checkpoint.rates(0), "acceptance").all()
    np.testing.assert_allclose(cuda.draws.values, cpu.draws.values, atol=1e-5)
    cuda, cpu = cuda.checkpoint, cpu.checkpoint
    np.testing.assert_allclose(cuda.state.position, cpu.state.position, atol=1e-4)
    np.testing.assert_allclose(cuda.rates(0), cpu.rates(0), atol=1e-4)


@pytest.mark.parametrize("target", ["gaussian", "regression"])
@pytest.mark.parametrize("kernels", ["staged"], indirect=True)
@pytest.mark.parametrize("route", ["cublas", "blocks", "one_block"])
@pytest.mark.parametrize("kind", ["langevin", "rmsprop", "ubu", "recentre"])
def test_staged_loops_in_a_low_rank_metric(gpu, kernels, monkeypatch, target, route, kind):
    monkeypatch.setattr(staged_metric, "MOST_FOR_A_BLOCK", 10**6 if route == "one_block" else 0)
    monkeypatch.setattr(coupling, "MOST_RANK", 0 if route == "cublas" else 2)
    target, dynamics = TARGETS[target](), Langevin(0.05, 1.0)
    if kind == "rmsprop":
        dynamics = Langevin(0.05, 1.0, rmsprop=sgmc.RMSprop(0.7))
    elif kind != "langevin":
        dynamics = Friction(0.2, 1.0, integrator="ubu")
    batches = target.n_rows and Batches(70, "shuffle", target.n_rows)
    plan = stretched_plan(target, dynamics, batches)
    if batches and kind == "recentre":
        plan = replace(plan, batches=replace(batches, recentre=3))
    cpu, cuda = on_both(target, plan, chains=1, draws=4, warmup=3, thin=2)
    assert cuda.error is None and cuda.draws.count == 4
    np.testing.assert_allclose(cuda.draws.values, cpu.draws.values, atol=1e-5)
    for ours, theirs in zip(cuda.checkpoint.state, cpu.checkpoint.state, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-5)


@each_target
def test_gradients_far_along_the_streams(gpu, monkeypatch, target):
    target = TARGETS[target]()
    batches = target.n_rows and Batches(50, "shuffle", target.n_rows)
    plan = stretched_plan(target, Langevin(1.0, 1.0), batches)
    points = np.random.default_rng(1).normal(size=(11, target.dim))
    monkeypatch.setattr(layout.Planner, "points_at_once", lambda *_: 4)
    cpu, cuda = (
        BACKENDS[name](target._density, np.float64, 1).gradients(plan, points, 2**40 + 1)
        for name in ("cpu", "cuda")
    )
    np.testing.assert_allclose(cuda, cpu, atol=1e-6)


@each_target
def test_divergence_is_reported_as_on_the_cpu(gpu, kernels, target):
    errors, sampler = [], sgmc.SGLD(0.2 if target == "double_well" else 2.5)
    for backend in ("cpu", "cuda"):
        with pytest.raises(sgmc.DivergenceError) as caught:
            short_run(TARGETS[target](), sampler, backend, draws=200, warmup=0, thin=1, chains=5)
        errors.append(caught.value)
    cpu, cuda = errors
    assert (cuda.iteration, cuda.chain) == (cpu.iteration, cpu.chain)
    np.testing.assert_allclose(cuda.trace.draws, cpu.trace.draws, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("mass", "chains", "draws"), [([1.0], 3, 50), (None, 50, 3)])
def test_trajectories_that_blow_up_are_rejected_and_counted(gpu, mass, chains, draws):
    """With no mass the CPU's double well takes its own steps, which round differently. At this
    step size a long chain would magnify that."""
    sampler = sgmc.HMC(0.6, 3, mass)
    trace = assert_matches_cpu(sgmc.DoubleWell(), sampler, draws=draws, chains=chains, init=1.0)
    assert trace.stats["blown_up"].any() and np.isfinite(trace.draws).all()


def test_few_chains_share_their_rows_between_blocks(emulator):
    model = regression(rows=layout.LONG_BATCH + 5, columns=2)
    emulator.cuda.Device().attributes["MultiProcessorCount"] = 8
    assert_matches_cpu(model, sgmc.HMC(0.01, 1), chains=2, draws=2, thin=1, warmup=0)
    assert ("gradients", 16, 256) in [launch[:3] for launch in emulator.launched]


def test_a_resident_chunk_is_one_launch_with_a_warp_a_chain(emulator):
    short_run(regression(), sgmc.SGLD(1e-3), "cuda", minibatch=8, warmup=0, chains=33)
    assert [launch[:3] for launch in emulator.launched] == [("resident", 33, 32)]


def test_staged_steps_never_wait_for_the_device(emulator, monkeypatch):
    counts = []
    for n_steps in (1, 20):
        monkeypatch.setattr(Traffic, "downloads", 0)
        target = sgmc.Target(
            lambda x: -x, lambda x: -(x * x).sum(axis=1) / 2, dim=3, vectorized=True
        )
        short_run(target, sgmc.HMC(0.1, n_steps), "cuda", draws=1, thin=1, warmup=0)
        counts.append(Traffic.downloads)
    assert counts[0] == counts[1]
    assert [name for name, *_ in emulator.launched].count("staged") == (1 + 2) + (20 + 2)


def test_device_memory_does_not_grow_with_the_draws(emulator, monkeypatch):
    monkeypatch.setattr(layout, "BUFFER_BYTES", 2**14)
    trace = short_run(sgmc.DoubleWell(), sgmc.SGLD(0.01), "cuda", draws=2000, chains=64)
    assert emulator.peak < 3 * 2**14 < trace.draws.nbytes / 20


def test_settings_never_recompile(emulator):
    for family, step, minibatch in [("logistic", 1e-3, None), ("softmax", 2e-3, 9)]:
        for schedule in (step, sgmc.PolynomialDecay(step, 1.0, 0.55)):
            short_run(regression(family), sgmc.SGLD(schedule), "cuda", minibatch=minibatch)
    assert emulator.compiled == ["resident"]


def test_a_trace_holds_no_device_memory(emulator):
    trace = short_run(regression(), sgmc.SGLD(1e-3), "cuda")
    free, total = emulator.cuda.runtime.memGetInfo()
    assert free == total
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(trace)).draws, trace.draws)


def test_the_checks_do_not_hold_the_data_twice(emulator):
    model, sampler = regression(rows=4000, columns=40), sgmc.SGLD(1e-4)
    options = {"chains": 2, "draws": 50, "warmup": 0, "seed": 0, "minibatch": 8}
    with pytest.warns(sgmc.SamplingWarning):
        sgmc.sample(model, sampler, backend="cuda", **options)
    assert emulator.launched[-1][0] == "gradients"
    assert emulator.peak < 1.5 * model._density.rows.X.nbytes


@pytest.mark.parametrize("capacity", [1000, 12_000], ids=["data", "later"])
@pytest.mark.parametrize("sampler", [None, sgmc.SGLD(1e-3)], ids=["tuned", "stated"])
def test_too_little_device_memory(emulator, kernels, sampler, capacity):
    emulator.capacity = capacity
    with pytest.raises(MemoryError, match=r"GPU has too little memory.*fewer chains"):
        short_run(regression(columns=12), sampler, "cuda", chains=100)


def test_a_density_with_no_binding_is_refused(gpu):
    class UnboundDensity(Density):
        dim = 1

    with pytest.raises(TypeError, match="The cuda backend cannot run a Unbound"):
        BACKENDS["cuda"](UnboundDensity(), np.float64, 1)


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"pip install '.\[gpu\]'"):
        sgmc.sample(sgmc.DoubleWell(), backend="cuda")


@pytest.mark.skipif(cupy.cuda.is_available(), reason="there is a GPU")
def test_no_driver():
    with pytest.raises(RuntimeError, match=r"found no NVIDIA GPU.*nvidia-smi"):
        sgmc.sample(sgmc.DoubleWell(), backend="cuda")


def test_the_cpu_never_imports_cupy_or_this_backend():
    run = "sgmc.sample(sgmc.GLM([0, 1, 2], [1, 0, 1]), sgmc.SGLD(0.1), check=False)"
    names = {"cupy", "sgmc._engine.backends.cuda"}
    code = f"import sys, sgmc; {run}; print({names} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_list_of_variants_is_whole():
    """Or one could go uncompiled."""
    files = {path.stem for path in sources.folder("cuda").glob("*.cu")}
    # That one exists only around a caller's code, and test_cuda_source.py compiles it.
    assert {variant.kernel for variant in variants()} == files - {"points"}
