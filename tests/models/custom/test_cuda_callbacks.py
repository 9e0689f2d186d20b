"""Gradients that the caller computes on the device."""

import numpy as np
import pytest
from cuda_cases import SAMPLERS, assert_matches_cpu, samplers, short_run
from device_cases import Foreign

import sgmc


def gradient(x):
    return -x - x**3


def log_density(x):
    return -(x**2 / 2 + x**4 / 4).sum(axis=-1)


def quartic(gradient=gradient, log_density=log_density, dim=3, vectorized=True, **options):
    return sgmc.Target(gradient, log_density, dim=dim, vectorized=vectorized, **options)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("dim", "vectorized"), [(3, False), (1, True), (601, True)])
def test_each_loop(gpu, sampler, dtype, dim, vectorized):
    target = quartic(dim=dim, vectorized=vectorized)
    assert_matches_cpu(target, samplers(0.1, np.linspace(1, 2, dim))[sampler], dtype)


@pytest.mark.parametrize("vectorized", [False, True])
def test_bounds(gpu, vectorized):
    target = quartic(vectorized=vectorized, bounds=[(0, None), (None, None), (-1, 2)])
    assert_matches_cpu(target, sgmc.HMC(0.4, 3))


def test_far_bounds(gpu):
    assert_matches_cpu(quartic(bounds=[(0, 1e20), (-1e20, 1e20), (None, 1e9)]), sgmc.HMC(0.4, 3))


def test_differences_stand_in_for_a_gradient(gpu):
    ours = short_run(quartic(gradient=None), sgmc.HMC(0.4, 3), "cuda")
    np.testing.assert_allclose(
        ours.draws, short_run(quartic(), sgmc.HMC(0.4, 3), "cpu").draws, atol=1e-5
    )


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_function_may_spoil_its_argument_and_reuse_its_answer(gpu, vectorized):
    def careless(function):
        buffers = {}

        def call(x):
            answer = function(x)
            buffer = buffers.setdefault(answer.shape, gpu.empty(answer.shape, float))
            buffer[...] = answer
            x[...] = np.nan
            return buffer

        return call

    target = quartic(careless(gradient), careless(log_density), vectorized=vectorized)
    trace = assert_matches_cpu(target, sgmc.HMC(0.9, 2), reference=quartic(), draws=10)
    assert trace.stats["acceptance"].min() < 1


def test_a_density_that_is_nan_is_a_rejection(gpu):
    def walled(x):
        return np.where(x[:, 0] < 0.3, log_density(x), np.nan)

    trace = assert_matches_cpu(quartic(log_density=walled), sgmc.HMC(0.4, 3), draws=20)
    assert trace.draws[..., 0].max() < 0.3


def test_strided_answers_of_another_library_and_dtype(gpu):
    target = quartic(lambda x: Foreign(gradient(x.astype(float)).T.copy().T))
    assert_matches_cpu(target, sgmc.SGLD(0.05), "float32", reference=quartic())


@pytest.mark.hardware
def test_pytorch(hardware):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")

    def by_autograd(x):
        x = torch.from_dlpack(x).requires_grad_()
        return torch.autograd.grad(log_density(x).sum(), x)[0]

    target = quartic(by_autograd, lambda x: log_density(torch.from_dlpack(x)))
    assert_matches_cpu(target, sgmc.HMC(0.4, 3), reference=quartic())


@pytest.mark.hardware
def test_jax(hardware):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plugin")
    slope = jax.jit(jax.vmap(jax.grad(log_density)))
    target = quartic(lambda x: slope(jax.numpy.from_dlpack(x)), None)
    assert_matches_cpu(target, sgmc.SGLD(0.05), "float32", reference=quartic())


def test_an_answer_on_the_host_is_refused(gpu):
    with pytest.raises(TypeError, match=r"gradient .* must return an array on the GPU"):
        short_run(quartic(lambda x: -x.get()), sgmc.SGLD(0.1), "cuda")


def failing_after(calls, fail):
    remaining = iter(range(calls, -1, -1))
    return quartic(lambda x: gradient(x) if next(remaining) else fail(x), None)


def test_a_wrong_shape_is_refused(gpu):
    with pytest.raises(ValueError, match=r"returned shape \(3, 2\), where \(3, 3\)"):
        short_run(failing_after(3, lambda x: x[:, :2]), sgmc.SGLD(0.1), "cuda")


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_the_draws_so_far_survive_an_exception(gpu, kind):
    def fail(x):
        raise kind

    options = {"draws": 20, "warmup": 0, "thin": 1}
    # The check of the starting point makes the first call.
    target, sampler = failing_after(1 + 12, fail), sgmc.SGLD(0.1)
    if kind is KeyboardInterrupt:
        with pytest.warns(sgmc.SamplingWarning, match="Interrupted after 12 of 20"):
            trace = short_run(target, sampler, "cuda", **options)
    else:
        with pytest.raises(kind) as caught:
            short_run(target, sampler, "cuda", **options)
        trace = caught.value.trace
    whole = short_run(quartic(), sampler, "cuda", **options)
    np.testing.assert_array_equal(trace.draws, whole.draws[:, :12])


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("bounds", [None, [(0, None), (None, None), (-1, 2)]])
def test_one_function_for_both(gpu, vectorized, bounds):
    def both(x):
        return log_density(x), gradient(x)

    options = {"vectorized": vectorized, "bounds": bounds}
    target = quartic(None, None, log_density_and_gradient=both, **options)
    assert_matches_cpu(target, sgmc.HMC(0.4, 3), reference=quartic(**options))
