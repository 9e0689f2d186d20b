"""What JAX and PyTorch are handed. XLA refuses a buffer with gaps, or off a 16-byte boundary."""

import numpy as np
import pytest
from model_cases import LINEAR, linear, linear_gradient, linear_log_likelihood, short_run
from support import regression

import sgmc
from sgmc._models.custom import records

X, y = regression("gaussian", 23)
STEP = sgmc.HMC(0.03, 2)


def is_fit(array):
    return array.data.ptr % 16 == 0 and array.flags.c_contiguous


@pytest.fixture(autouse=True)
def odd_blocks(monkeypatch):
    """So that every other block of rows begins off a boundary."""
    monkeypatch.setattr(records, "block_rows", lambda *_: 7)


def build(library, data):
    log = pytest.importorskip("jax.numpy" if library == "jax" else library).log

    def log_likelihood(p, X, y):
        return -(((y - X @ p["beta"]) / p["sigma"]) ** 2) / 2 - log(p["sigma"])

    return getattr(sgmc.Model, f"from_{library}")(log_likelihood, data=data, **LINEAR)


def assert_same_model(model):
    point = np.full(4, 0.7)
    np.testing.assert_allclose(model.log_density(point), linear(data=(X, y)).log_density(point))
    ours, theirs = short_run(model, STEP, backend="cuda"), short_run(linear(data=(X, y)), STEP)
    np.testing.assert_allclose(ours.draws, theirs.draws, atol=1e-5)


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_the_rows_that_a_library_is_handed(gpu, monkeypatch, library):
    """The library then works on the host, so that it needs no build for CUDA."""
    module, handed = pytest.importorskip("jax.numpy" if library == "jax" else library), []

    def from_dlpack(array):
        handed.append(is_fit(array))
        return module.asarray(array.get())

    monkeypatch.setattr(module, "from_dlpack", from_dlpack)
    shifted = gpu.asarray(np.r_[0, y])[1:]
    assert not is_fit(shifted)
    assert_same_model(build(library, (gpu.asarray(X), shifted)))
    assert handed and all(handed)


@pytest.mark.hardware
@pytest.mark.parametrize("library", ["jax", "torch"])
def test_a_librarys_own_arrays(hardware, library):
    module = pytest.importorskip(library)
    if not (module.default_backend() == "gpu" if library == "jax" else module.cuda.is_available()):
        pytest.skip(f"this {library} has no CUDA")
    if library == "torch":
        data = tuple(module.tensor(part, device="cuda") for part in (X, y))
    else:
        with module.enable_x64(True):
            data = tuple(map(module.numpy.asarray, (X, y)))
    assert_same_model(build(library, data))


def test_the_arguments_of_a_models_own_functions(gpu):
    def recording(function):
        def call(p, *rows):
            handed.extend(map(is_fit, [*p.values(), *rows]))
            return function(p, *rows)

        return call

    handed, data = [], (gpu.asarray(X), gpu.asarray(y))
    functions = map(recording, (linear_gradient, linear_log_likelihood))
    assert_same_model(linear(*functions, data=data, log_prior=recording(lambda p: 0 * p["sigma"])))
    assert handed and all(handed)


@pytest.mark.parametrize("vectorized", [False, True])
def test_the_points_of_a_target(gpu, dtype, vectorized):
    def gradient(x):
        handed.append(is_fit(x))
        return -x

    handed, target = [], sgmc.Target(gradient, dim=3, vectorized=vectorized)
    short_run(target, backend="cuda", chains=3, dtype=dtype)
    assert handed and all(handed)
