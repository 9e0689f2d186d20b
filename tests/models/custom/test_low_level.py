"""Functions that the caller has compiled."""

import ctypes
import pickle
import subprocess

import cffi
import numpy as np
import pytest
from scipy import LowLevelCallable, stats
from support import assert_correct, regression

import sgmc

STEP = sgmc.HMC(0.5, 3)
SHORT = {"draws": 20, "warmup": 0, "seed": 0, "check": False}
DOUBLES = ctypes.POINTER(ctypes.c_double)
SOURCE = """
#include <math.h>
#include <stdint.h>
#define POINT(name) int name(int64_t dim, double *x, double *out, void *data)
#define ROW(name) int name(int64_t dim, double *x, double *row, double *out, void *data)
#define EACH for (int j = 0; j < dim; j++)
#define MEAN (data ? ((double *)data)[j] : 0)
int PyGILState_Check(void);

/* These two spoil their argument. */
POINT(gradient) { EACH out[j] = MEAN - x[j], x[j] = NAN; return 1; }
POINT(density) { *out = 0; EACH *out -= pow(x[j] - MEAN, 2) / 2, x[j] = NAN; return 1; }
POINT(wrong_sign) { EACH out[j] = x[j]; return 1; }
POINT(too_few) { *out = 0; return 1; }
POINT(too_many) { EACH out[j] = out[j + dim] = 0; return 1; }
POINT(fails_far_out) { EACH out[j] = -x[j]; return x[0] < 1.5; }
POINT(truncated) { *out = *x > 0 ? -*x * *x / 2 : -INFINITY; return 1; }
POINT(without_gil) { EACH out[j] = -x[j]; return !PyGILState_Check(); }
POINT(bounded)
{
    *out = log(x[0]) - x[0] + log(x[1]) + 4 * log1p(-x[1]) + 2 * log(3 - x[2]) + x[2];
    return 1;
}
POINT(bounded_gradient)
{
    out[0] = 1 / x[0] - 1, out[1] = 1 / x[1] - 4 / (1 - x[1]), out[2] = 1 - 2 / (3 - x[2]);
    return 1;
}
ROW(row_density)
{
    double eta = 0;
    EACH eta += x[j] * row[j], x[j] = NAN;
    *out = row[dim] * eta - log1p(exp(eta));
    return 1;
}
ROW(row_gradient)
{
    double eta = 0;
    EACH eta += x[j] * row[j];
    EACH out[j] = (row[dim] - 1 / (1 + exp(-eta))) * row[j];
    return row[dim] < 2;
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("c") / "functions.so"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path, "-lm"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return str(path)


@pytest.fixture(scope="module")
def c(library):
    def function(name):
        found = ctypes.CDLL(library)[name]
        arrays = [DOUBLES] * (2 + name.startswith("row"))
        found.argtypes = [ctypes.c_int64, *arrays, ctypes.c_void_p]
        return found

    return function


def assert_is_gaussian(target, mean=(0, 0), tolerance=1e-9, **options):
    found, expected = (
        sgmc.sample(each, STEP, init=0.1, **SHORT, **options).draws
        for each in (target, sgmc.Gaussian(mean, 1))
    )
    np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize(("dim", "chains"), [(1, 65), (20, 2)])
def test_user_data_reaches_functions_that_spoil_their_argument(c, dim, chains, backend, dtype):
    mean = np.linspace(1, 2, dim)
    data = mean.ctypes.data_as(ctypes.c_void_p)
    functions = (LowLevelCallable(c(name), data) for name in ("gradient", "density"))
    target = sgmc.Target(*functions, dim=dim)
    assert_is_gaussian(target, mean, 1e-4, backend=backend, dtype=dtype, chains=chains)


def test_every_source_of_functions(c, library):
    import numba
    from numba.types import CPointer, float64, int64, intc, voidptr

    @numba.cfunc(intc(int64, CPointer(float64), CPointer(float64), voidptr))
    def gradient(dim, x, out, data):
        out[0], out[1] = -x[0], -x[1]
        return 1

    ffi = cffi.FFI()
    ffi.cdef("int gradient(int64_t, const double *, double *, void *);")
    opened = ffi.dlopen(library)
    cython = "int (__pyx_t_5numpy_int64_t, double const *, double *, void *)"
    for function in (
        gradient,
        LowLevelCallable(gradient.ctypes),
        opened.gradient,
        LowLevelCallable(c("gradient"), signature=cython),
        np.negative,
    ):
        assert_is_gaussian(sgmc.Target(function, c("density"), dim=2))
    assert_is_gaussian(sgmc.Target(log_density=c("density"), dim=2), tolerance=1e-5)


def test_chains_run_on_threads_without_the_gil(c):
    target = sgmc.Target(c("without_gil"), dim=2)
    one, three = (sgmc.sample(target, sgmc.SGLD(0.1), threads=n, **SHORT).draws for n in (1, 3))
    assert not target._density.calls_python and np.array_equal(one, three)


def test_a_wrong_signature_shows_the_wanted_one(c, library):
    wanted = r"int \(int64_t dim, double \*x, double \*out, void \*user_data\)"
    scalar = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(abs)
    with pytest.raises(TypeError, match=rf"log_density .*{wanted}, but has double \(double\)"):
        sgmc.Target(log_density=LowLevelCallable(scalar), dim=1)
    with pytest.raises(TypeError, match=f"{wanted}.*set its argtypes"):
        sgmc.Target(ctypes.CDLL(library).gradient, dim=1)
    with pytest.raises(TypeError, match=r"double \*x, double \*row, double \*out"):
        sgmc.Model(c("gradient"), data=np.ones(9), dim=1)
    with pytest.raises(ValueError, match="Leave out vectorized"):
        sgmc.Target(c("gradient"), dim=1, vectorized=True)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(sgmc.Target(c("gradient"), dim=1))


@pytest.mark.parametrize(("name", "count"), [("too_few", 1), ("too_many", 4)])
def test_a_wrong_shape(c, name, count):
    with pytest.raises(ValueError, match=rf"shape \({count},\) to out, where \(2,\)"):
        sgmc.sample(sgmc.Target(c(name), dim=2), sgmc.SGLD(0.1), **SHORT)


@pytest.mark.parametrize("bounds", [None, [(None, None)] * 2])
def test_a_failure_raises_and_keeps_the_draws(c, backend, bounds):
    options = {**SHORT, "draws": 200, "backend": backend, "threads": 2}
    expected = sgmc.sample(sgmc.Gaussian([0, 0], 1), sgmc.SGLD(0.03), **options).draws
    target = sgmc.Target(c("fails_far_out"), dim=2, bounds=bounds)
    with pytest.raises(RuntimeError, match=r"gradient returned 0.* at x = \[ ?1\.") as caught:
        sgmc.sample(target, sgmc.SGLD(0.03), **options)
    sound = (expected[..., 0] >= 1.5).any(axis=0).argmax() + 1
    np.testing.assert_allclose(caught.value.trace.draws, expected[:, :sound], atol=1e-9)
    with pytest.raises(RuntimeError, match="returned 0"):
        sgmc.sample(target, init=2)


def test_a_forbidden_region_and_a_wrong_sign(c):
    target = sgmc.Target(c("gradient"), c("truncated"), dim=1)
    assert sgmc.sample(target, STEP, init=1, **SHORT).draws.min() > 0
    with pytest.raises(ValueError, match="log_density is -inf at the starting point"):
        sgmc.sample(target, init=-1)
    with pytest.raises(sgmc.SamplingWarning, match="sign is wrong"):
        sgmc.sample(sgmc.Target(c("wrong_sign"), c("density"), dim=2), STEP, seed=0)


def test_far_bounds_change_nothing(c, dtype):
    def draws(bounds):
        target = sgmc.Target(c("gradient"), c("density"), dim=2, bounds=bounds)
        return sgmc.sample(target, STEP, dtype=dtype, **SHORT).draws

    far = draws([(-1e20, 1e300), (0, 1e20)])
    np.testing.assert_allclose(far, draws([None, (0, None)]), atol=1e-4)


def test_bounds_of_every_kind(c, dtype):
    bounds = [(0, None), (0, 1), (None, 3)]
    target = sgmc.Target(c("bounded_gradient"), c("bounded"), dim=3, bounds=bounds)
    sds = [law.std() for law in (stats.gamma(2), stats.beta(2, 5), stats.gamma(3))]
    assert_correct(sgmc.sample(target, draws=4000, seed=0, dtype=dtype), [2, 2 / 7, 0], sds)
    ours, plain = (sgmc.sample(target, STEP, backend=b, **SHORT).draws for b in ("cpu", "numpy"))
    np.testing.assert_allclose(ours, plain, atol=1e-5)


def test_a_model_of_compiled_rows(c):
    X, y = regression("logistic")
    options = {"dim": 3, "prior": sgmc.Normal(0, 2)}
    model = sgmc.Model(c("row_gradient"), c("row_density"), data=(X, y), **options)
    differenced = sgmc.Model(log_likelihood=c("row_density"), data=(X, y), **options)
    for sampler, batch in (sgmc.HMC(0.1, 3), None), (sgmc.SGLD(1e-3), 20):
        expected, *found = (
            sgmc.sample(each, sampler, minibatch=batch, init=0, **SHORT).draws
            for each in (sgmc.GLM(X, y, prior=options["prior"]), model, differenced)
        )
        np.testing.assert_allclose(found, [expected] * 2, atol=1e-4)
    with pytest.raises(RuntimeError, match="gradient returned 0"):
        sgmc.sample(sgmc.Model(c("row_gradient"), data=(X, 2 * y), **options))
