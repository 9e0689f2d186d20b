"""Barriers and kernel arguments, and whether the emulator notices when they are wrong."""

import re

import numpy as np
import pytest
from cuda_cases import assert_matches_cpu, covariance, regression, short_run
from emulator import KernelError

import sgmc
from sgmc._engine.backends.cuda import layout
from sgmc._engine.backends.cuda.kernels import Variant, launch
from sgmc._models.glm.cuda import REGRESSION

BARRIER = re.compile(r"__sync(threads|warp)\(\);")
BUSIEST = Variant("resident", np.float64, "leapfrog", REGRESSION)


def assert_no_race(emulator):
    """Between them, these runs take two warps or more through every barrier of that kernel."""
    joint, apart = sgmc.Normal(0, cov=covariance(70)), sgmc.Normal(0, 1)
    for model, sampler in [
        (regression("gaussian", 300, 70), sgmc.HMC(0.02, 2, covariance(71))),
        (regression("gaussian", 300, 70, True, prior=joint), sgmc.HMC(0.02, 2)),
        (regression("gaussian", 300, 70, prior=apart), sgmc.HMC(0.02, 2)),
        (regression("logistic", 300, 70, prior=apart), sgmc.HMC(0.02, 2, metropolis=False)),
    ]:
        emulator.backwards = False
        forwards = assert_matches_cpu(model, sampler, chains=1, draws=2)
        emulator.backwards = True
        backwards = short_run(model, sampler, "cuda", chains=1, draws=2)
        np.testing.assert_array_equal(forwards.draws, backwards.draws)


def test_the_order_of_threads_changes_no_bit(emulator, kernels):
    assert_no_race(emulator)
    assert any(threads > 32 for _, _, threads, _ in emulator.launched)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(BARRIER.findall(BUSIEST.source()))))
def test_removing_any_barrier_is_noticed(emulator, number):
    def remove(text):
        barrier = list(BARRIER.finditer(text))[number]
        return text[: barrier.start()] + ";" + text[barrier.end() :]

    emulator.edit = remove
    with pytest.raises((AssertionError, sgmc.DivergenceError), match=r"[Nn]ot equal|diverged"):
        assert_no_race(emulator)


def test_a_barrier_that_some_threads_skip_is_noticed(emulator):
    emulator.edit = lambda text: text.replace("__syncwarp();", "if (threadIdx.x) __syncwarp();")
    with pytest.raises(KernelError, match="same barrier"):
        short_run(regression(), sgmc.SGLD(1e-3), "cuda")


def test_too_small_a_workspace_traps(emulator, monkeypatch, kernels):
    exact = layout.Planner._block_bytes
    monkeypatch.setattr(layout.Planner, "_block_bytes", lambda *a, **k: exact(*a, **k) - 8)
    with pytest.raises(KernelError, match="trapped"):
        short_run(regression(), sgmc.SGLD(1e-3), "cuda")


def add_noise(points, **changes):
    request = {"key": 1, "index": 0, "series": False, "density": None}
    request |= {"points": points, "gradient": points, **changes}
    model = {"noise": 2.0, "mean": None, "precision": None}
    variant = Variant("gradient_noise", np.float64)
    launch(variant, layout.Layout(2, 3, 32, 1), request=request, model=model)


def test_right_arguments_reach_the_kernel(gpu):
    g = gpu.zeros((2, 3), float)
    add_noise(g)
    wanted = sgmc._core.streams.normals(1, sgmc._core.streams.Stream.GRADIENT_NOISE, 2, 0, 3)
    np.testing.assert_allclose(g.get(), 2 * wanted, rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda gpu: {"gradient": gpu.zeros((2, 3), "f4")}, "gradient must hold float64"),
        (lambda gpu: {"gradient": gpu.zeros((3, 2), float).T}, "gradient must be C-contiguous"),
        (lambda gpu: {"gradient": np.zeros((2, 3))}, "gradient must be a CuPy array"),
        (lambda gpu: {"gradient": None}, "gradient must be a CuPy array"),
        (lambda gpu: {"index": 1.0}, "index must be a whole number"),
        (lambda gpu: {"index": 2**63}, "index must be a whole number"),
        (lambda gpu: {"indices": 0}, "request takes"),
    ],
)
def test_wrong_arguments_are_refused(gpu, change, message):
    with pytest.raises(TypeError, match=message):
        add_noise(gpu.zeros((2, 3), float), **change(gpu))


def test_a_struct_that_differs_from_the_kernels_is_noticed(emulator):
    emulator.edit = lambda text: text.replace("int64_t series;", "int64_t series, extra;")
    with pytest.raises(KernelError, match="parameters take"):
        add_noise(emulator.zeros((2, 3), float))


def test_writing_past_an_array_is_noticed(emulator):
    emulator.edit = lambda text: text.replace("g[j] = sgmc_fma(sd,", "g[j + 1] = 1, sgmc_fma(sd,")
    with pytest.raises(KernelError, match="outside an array"):
        add_noise(emulator.zeros((2, 3), float))
