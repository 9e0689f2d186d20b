"""The caller's CUDA source, and generated code, inside the kernels."""

import ctypes
import sys

import cupy
import numpy as np
import pytest
import sympy as sp
from cuda_cases import assert_matches_cpu, short_run
from cupy.cuda.compiler import _NVRTCProgram
from nvrtc import compile_for

import sgmc
from sgmc._engine.backends.cuda.kernels import TargetType, Variant
from sgmc._models.custom import cuda
from sgmc.symbolic import loggamma, softplus

# Both spoil their argument, and use names that the kernels have too.
GRADIENT = """
#define N dim
struct Chain {};
__device__ int gradient(int dim, real *x, real *out, const real *data)
{
    const bool sound = x[0] < data[0];
    for (int j = 0; j < N; j++) out[j] = -data[1] * x[j], x[j] = 1e9;
    return sound;
}
"""
DENSITY = """
__device__ int log_density(int dim, real *x, double *out, const real *data)
{
    *out = 0;
    for (int j = 0; j < dim; j++) *out -= data[1] * x[j] * x[j] / 2, x[j] = 1e9;
    return 1;
}
"""
HMC = sgmc.HMC(0.4, 3)
a, s, y = sp.symbols("a s y")


def normal(dim=3, **options):
    return sgmc.Target(lambda x: -2 * x, lambda x: -(x @ x), dim=dim, **options)


def from_source(source=GRADIENT + DENSITY, dim=3, fails_at=1e9, **options):
    return sgmc.Target.from_cuda(source, dim=dim, data=[fails_at, 2], **options)


def rows():
    data = {y: np.random.default_rng(0).normal(size=300)}
    term = -(((y - a) / s) ** 2) / 2 - sp.log(s)
    return sgmc.Model.from_sympy(term, [a, s], data=data, log_prior=-s, bounds={s: (0, None)})


def test_source_with_bounds(gpu):
    bounds = [(0, None), (None, None), (-1, 2)]
    assert_matches_cpu(from_source(bounds=bounds), HMC, reference=normal(bounds=bounds))


def test_source_with_far_bounds(gpu, dtype):
    bounds = [(0, 1e300), (-1e20, 1e20), (-1e9, None)]
    assert_matches_cpu(from_source(bounds=bounds), HMC, dtype, reference=normal(bounds=bounds))


def test_differences_on_a_long_vector(gpu):
    ours = short_run(from_source(DENSITY, 40), HMC, "cuda")
    np.testing.assert_allclose(ours.draws, short_run(normal(40), HMC, "cpu").draws, atol=1e-4)


@pytest.mark.parametrize("most", [3, 0])
def test_a_failure_raises_and_keeps_the_draws(gpu, monkeypatch, most):
    monkeypatch.setattr(cuda, "MOST_IN_A_THREAD", most)
    options = {"draws": 40, "warmup": 0, "thin": 1, "seed": 0}
    with pytest.raises(RuntimeError, match="returned 0") as caught:
        short_run(from_source(fails_at=1.4), HMC, "cuda", **options)
    kept, expected = caught.value.trace.draws, short_run(normal(), HMC, "cpu", **options).draws
    assert 0 < kept.shape[1] < 40 and kept[..., 0].max() < 1.4
    np.testing.assert_allclose(kept, expected[:, : kept.shape[1]], atol=1e-5)


def test_faults_found_at_the_start(gpu):
    with pytest.raises(RuntimeError, match="returned 0"):
        sgmc.sample(from_source(fails_at=-1), backend="cuda")
    with pytest.raises(sgmc.SamplingWarning, match="sign is wrong"):
        sgmc.sample(from_source(GRADIENT.replace("-data", "data") + DENSITY), backend="cuda")
    with pytest.raises(ValueError, match=r"shape \(5,\) to out, where \(3,\)"):
        sgmc.sample(
            from_source(GRADIENT.replace("N dim", "N 5").replace("x[j]", "*x")), backend="cuda"
        )
    with pytest.raises(ValueError, match="backend='cuda'"):
        sgmc.sample(from_source())
    with pytest.raises(ValueError, match="must define either or both"):
        from_source("// gradient(x)")
    doubles = ctypes.POINTER(ctypes.c_double)
    host = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, doubles, doubles, ctypes.c_void_p)
    with pytest.raises(TypeError, match="from_cuda"):
        sgmc.sample(sgmc.Target(host(print), dim=1), backend="cuda")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (GRADIENT.replace("return sound", "return typo"), r'source\(8\).*"typo" is undefined'),
        ("__device__ void gradient(real *x) {}", r"too many arguments.*int gradient\(int dim"),
    ],
    ids=["typo", "signature"],
)
def test_a_compile_error_shows_the_log(emulator, monkeypatch, source, message):
    def real_nvrtc(text, name, options):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "cupy", cupy)
            return _NVRTCProgram(text).compile(options)

    monkeypatch.setattr(emulator, "RawKernel", real_nvrtc)
    with pytest.raises(ValueError, match=f"(?s){message}"):
        sgmc.sample(from_source(source), backend="cuda")


def test_too_much_local_memory_is_explained(emulator, monkeypatch):
    def refuse(*arguments, **options):
        raise emulator.cuda.driver.CUDADriverError(2)

    monkeypatch.setattr(emulator, "RawKernel", lambda *arguments, **options: refuse)
    with pytest.raises(MemoryError, match=r"5,000 parameters.*CuPy functions"):
        sgmc.sample(from_source(dim=5000), backend="cuda")


def test_an_expression(gpu):
    density = a - 3 * softplus(a) - loggamma(s) + sp.sin(a * s)
    assert_matches_cpu(sgmc.Target.from_sympy(density, [a, s], bounds={s: (0, 9)}), HMC, "float32")


@pytest.mark.parametrize("kernels", ["resident"], indirect=True)
def test_rows_with_a_control_variate(gpu, kernels):
    batches = sgmc.Minibatch(70, "weighted", 2)
    assert_matches_cpu(rows(), sgmc.SGLD(1e-3), minibatch=batches)


@pytest.mark.parametrize("kernels", ["staged"], indirect=True)
def test_rows_split_over_blocks(gpu, kernels):
    assert_matches_cpu(rows(), sgmc.HMC(0.03, 2), chains=1)


@pytest.mark.parametrize("kernels", ["resident"], indirect=True)
def test_rows_that_choose_their_parameters(gpu, kernels):
    w, data = sp.IndexedBase("w", shape=(3,)), {s: np.arange(90) % 3, y: np.arange(90) / 50}
    model = sgmc.Model.from_sympy(-((y - a * w[s]) ** 2), [a, w], data=data, log_prior=-(a**2))
    assert_matches_cpu(model, sgmc.SGLD(1e-3), minibatch=20)


def test_nvrtc_compiles_them():
    model = sgmc.Model.from_sympy(sp.sqrt(a) + y * sp.sin(a), a, data={y: [1]}, bounds=[(0, 1)])
    point = TargetType(*cuda.POINT, from_source(dim=2)._density.device_code(0), dim=2)
    row = TargetType(*cuda.ROWS, model._density.device_code(1), dim=1)
    for variant in (
        Variant("resident", np.float32, "langevin", point),
        Variant("points", np.float64, target=row),
    ):
        assert compile_for(variant.source(), "sm_90").spilled == 0
