"""Barriers and kernel arguments, and whether the emulator notices when they are wrong."""

import re

import numpy as np
import pytest
from cuda_cases import assert_matches_cpu, covariance, regression, short_run
from emulator import KernelError

import sgmc
from sgmc._engine.backends.cuda import layout
from sgmc._engine.backends.cuda.arguments import Request
from sgmc._engine.backends.cuda.kernels import Launch, Variant
from sgmc._models.glm.cuda import REGRESSION

BARRIER = re.compile(r"__sync(threads|warp)\(\);")
BUSIEST = Variant("resident", np.float64, "leapfrog", REGRESSION)
NO_MAP = {"rank": 0, "diagonal": None, "left": None, "right": None}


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


def add_noise(gradient, index=0, **changes):
    model = {"noise": 2.0, "mean": None, "precision": None, **changes}
    variant, shape = Variant("gradient_noise", np.float64), layout.Layout(2, 3, 32, 1)
    request = Request(gradient, key=1).struct(gradient, None)
    Launch(variant, shape, request=request, model=model)(index, gradient)


def test_right_arguments_reach_the_kernel(gpu):
    g = gpu.zeros((2, 3), float)
    add_noise(g)
    wanted = sgmc._core.streams.normals(1, sgmc._core.streams.Stream.GRADIENT_NOISE, 2, 0, 3)
    np.testing.assert_allclose(g.get(), 2 * wanted, rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda gpu: {"gradient": gpu.zeros((2, 3), "f4")}, "points must hold float64"),
        (lambda gpu: {"gradient": gpu.zeros((3, 2), float).T}, "points must be C-contiguous"),
        (lambda gpu: {"gradient": np.zeros((2, 3))}, "points must be a CuPy array"),
        (lambda gpu: {"mean": gpu.zeros(3, "f4")}, "model.mean must hold float64"),
        (lambda gpu: {"noise": None}, "model.noise must be a number"),
        (lambda gpu: {"index": 1.0}, "index must be a whole number"),
        (lambda gpu: {"precision": NO_MAP | {"rank": 2**63}}, "rank must be a whole number"),
        (lambda gpu: {"means": 0}, "model takes"),
    ],
)
def test_wrong_arguments_are_refused(gpu, change, message):
    with pytest.raises(TypeError, match=message):
        add_noise(**{"gradient": gpu.zeros((2, 3), float)} | change(gpu))


def test_a_missing_struct_or_array_is_refused(gpu):
    variant, shape = Variant("gradients", np.float64), layout.Layout(2, 3, 32, 1)
    with pytest.raises(TypeError, match="takes the structs"):
        Launch(variant, shape, model=None)(0)
    with pytest.raises(TypeError, match=r"request\.gradient must be a CuPy array"):
        Launch(variant, shape, request=Request(gpu.zeros((2, 3), float)).struct(None, None))


def test_a_struct_that_differs_from_the_kernels_is_noticed(emulator):
    emulator.edit = lambda text: text.replace("double noise;", "double noise, extra;")
    with pytest.raises(KernelError, match="parameters take"):
        add_noise(emulator.zeros((2, 3), float))


def test_writing_past_an_array_is_noticed(emulator):
    emulator.edit = lambda text: text.replace("g[j] = sgmc_fma(sd,", "g[j + 1] = 1, sgmc_fma(sd,")
    with pytest.raises(KernelError, match="outside an array"):
        add_noise(emulator.zeros((2, 3), float))
