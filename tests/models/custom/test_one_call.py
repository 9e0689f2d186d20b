"""The log density and its gradient from one call, on every route."""

import ctypes
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st
from model_cases import LINEAR, linear, linear_gradient, logistic, short_run
from support import regression

import sgmc
from sgmc import _native

ONE_STEP = sgmc.HMC(0.02, 1)
BOUNDS = [(0, None), (None, None), (-1, 2)]
DOUBLES = ctypes.POINTER(ctypes.c_double)
PAIR = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, *[DOUBLES] * 3, ctypes.c_void_p)


def log_density(x):
    return -(x**2 / 2 + x**4 / 4).sum(axis=-1)


def gradient(x):
    return -x - x**3


def both(x):
    return log_density(x), gradient(x)


def compiled(function, status=1):
    @PAIR
    def call(dim, x, first, second, _):
        results = function(np.array(x[:dim]))
        for out, result in zip((first, second), results, strict=True):
            for j, number in enumerate(np.atleast_1d(result)):
                out[j] = number
        return status

    return call


class Calls(Counter):
    def counted(self, name, function):
        def call(*arguments):
            self[name] += 1
            return function(*arguments)

        return call


def calls_of_ten(calls, target, *, with_value=True):
    """The calls that the compiled loops make for ten gradients."""
    kernel = target._density.kernel(_native.kernels(), np.float64)(None)
    calls.clear()
    for _ in range(10):
        _native.kernels().evaluate_points(kernel, np.full((1, target.dim), 0.3), with_value)
    jax.effects_barrier()
    return dict(calls)


def assert_both_agree(target):
    """With the separate methods, in NumPy and in the compiled kernel."""
    density = target._density
    u = np.random.default_rng(0).normal(0, 0.3, (3, target.dim))
    kernel = density.kernel(_native.kernels(), np.float64)(None)
    for found in (
        density.log_density_and_gradient(u),
        _native.kernels().evaluate_points(kernel, u, True),
    ):
        np.testing.assert_allclose(found[0], density.log_density(u), rtol=1e-12)
        np.testing.assert_allclose(found[1], density.gradient(u), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("bounds", [None, BOUNDS])
@pytest.mark.parametrize("form", ["plain", "vectorized", "compiled"])
def test_one_function_gives_the_draws_of_two(form, bounds, backend, dtype):
    options = {"dim": 3, "bounds": bounds, "vectorized": form == "vectorized"}
    function = compiled(both) if form == "compiled" else both
    one = sgmc.Target(log_density_and_gradient=function, **options)
    two = sgmc.Target(gradient, log_density, **options)
    for sampler in sgmc.HMC(0.4, 3), sgmc.SGLD(0.05):
        draws = (short_run(t, sampler, backend=backend, dtype=dtype).draws for t in (one, two))
        np.testing.assert_allclose(*draws, atol=1e-12 if dtype == "float64" else 1e-5)


@pytest.mark.parametrize("bounds", [None, BOUNDS])
@pytest.mark.parametrize("vectorized", [False, True])
def test_each_request_makes_one_call_of_the_cheapest_function(vectorized, bounds):
    calls, options = Calls(), {"dim": 3, "bounds": bounds, "vectorized": vectorized}
    options["log_density_and_gradient"] = calls.counted("both", both)
    apart = calls.counted("gradient", gradient), calls.counted("value", log_density)
    alone, beside = sgmc.Target(**options), sgmc.Target(*apart, **options)
    assert calls_of_ten(calls, alone) == calls_of_ten(calls, beside) == {"both": 10}
    assert calls_of_ten(calls, alone, with_value=False) == {"both": 10}
    assert calls_of_ten(calls, beside, with_value=False) == {"gradient": 10}
    calls.clear()
    beside._density.log_density_and_gradient(np.zeros((1, 3)))
    assert calls == {"both": 1}
    assert_both_agree(beside)


def test_a_compiled_function_is_called_once():
    calls = Calls()
    function = compiled(calls.counted("both", both))
    target = sgmc.Target(log_density_and_gradient=function, dim=3, bounds=BOUNDS)
    assert calls_of_ten(calls, target) == {"both": 10} and not target._density.calls_python


def tallied(calls, name, library):
    """A function to call from the library's code, which counts each time that the code runs."""
    count = calls.counted(name, lambda: None)
    return count if library == "torch" else lambda: jax.debug.callback(count)


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_a_library_differentiates_a_target_in_one_pass(library):
    calls = Calls()
    count = tallied(calls, "forward", library)
    build = getattr(sgmc.Target, f"from_{library}")
    target = build(lambda x: count() or log_density(x), dim=3, bounds=BOUNDS)
    assert calls_of_ten(calls, target) == {"forward": 10}
    assert_both_agree(target)


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_a_library_differentiates_a_model_and_its_prior_in_one_pass(library):
    calls, log = Calls(), {"jax": jnp, "torch": torch}[library].log
    count_rows, count_prior = (tallied(calls, name, library) for name in ("rows", "prior"))

    def log_likelihood(p, X, y):
        return count_rows() or -(((y - X @ p["beta"]) / p["sigma"]) ** 2) / 2 - log(p["sigma"])

    model = getattr(sgmc.Model, f"from_{library}")(
        log_likelihood,
        log_prior=lambda p: count_prior() or -(p["sigma"] ** 2),
        data=regression("gaussian"),
        **LINEAR,
    )
    assert calls_of_ten(calls, model) == {"rows": 10, "prior": 10}
    assert_both_agree(model)


@given(
    prior=st.sampled_from(
        [
            None,
            sgmc.Normal(1, 2),
            sgmc.Laplace(0.1, 2),
            sgmc.StudentT(3, 1, 2),
            sgmc.Normal(0, cov=np.eye(3) + 1),
        ]
    ),
    own=st.sampled_from([{}, {"log_prior": log_density, "prior_gradient": gradient}]),
    bounds=st.sampled_from([None, BOUNDS]),
    rows=st.sampled_from([5, 200, 20_000]),
)
def test_a_model_in_python_adds_up_the_same_value_in_its_kernel(prior, own, bounds, rows):
    assert_both_agree(
        logistic(data=regression("logistic", rows), prior=prior, bounds=bounds, **own)
    )


def test_a_gradient_that_spoils_its_rows_does_not_spoil_the_value():
    def spoiling(p, X, y):
        result = linear_gradient(p, X, y)
        X[:], p["beta"][:] = np.nan, np.nan
        return result

    assert_both_agree(linear(spoiling))


def test_generated_code_finds_each_subexpression_once():
    a, b, y = sympy.symbols("a b y")
    target = sgmc.Target.from_sympy(a - sympy.exp(a * b) - b**2, [a, b])
    assert target._density.device_code(0).count("sgmc_op_exp") == 1
    assert_both_agree(target)
    for rows in 50, 2000:
        data = {y: np.random.default_rng(0).poisson(2, rows)}
        options = {"data": data, "log_prior": -(a**2), "bounds": {b: (0, None)}}
        model = sgmc.Model.from_sympy(y * (a + b) - sympy.exp(a + b), [a, b], **options)
        assert model._density.device_code(0).count("sgmc_op_exp") == 1
        assert_both_agree(model)


@pytest.mark.parametrize("sound_calls", [0, 30])
@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: both(x)[::-1], ValueError, r"shapes \(3,\) and \(\), where \(\) and \(3,\)"),
        (lambda x: (0.0, x[:2]), ValueError, r"shapes \(\) and \(2,\), where"),
        (lambda x: (*both(x), 0), TypeError, "must return a pair.*3 results"),
        (gradient, TypeError, "must return a pair.*array"),
        (lambda x: (None, x), TypeError, "log_density_and_gradient must return real numbers"),
    ],
)
def test_a_wrong_result_is_named(function, error, message, sound_calls, backend):
    numbers = iter(range(10**6))
    target = sgmc.Target(
        log_density_and_gradient=lambda x: (both if next(numbers) < sound_calls else function)(x),
        dim=3,
    )
    with pytest.raises(error, match=message):
        short_run(target, ONE_STEP, draws=50, backend=backend)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_density_and_gradient": lambda x: (log_density(x), -gradient(x))}, "sign is wrong"),
        # In one dimension no shape betrays the order.
        ({"log_density_and_gradient": lambda x: both(x)[::-1], "dim": 1}, "disagrees"),
        ({"log_density": lambda x: log_density(x) + 1}, "log_density disagrees with log_density_"),
        (
            {"gradient": gradient, "log_density_and_gradient": lambda x: (log_density(x), x)},
            "gradient disagrees with log_density_and_gradient",
        ),
    ],
)
def test_functions_that_disagree_are_noticed(options, message):
    target = sgmc.Target(**{"log_density_and_gradient": both, "dim": 3, **options})
    with pytest.raises(sgmc.SamplingWarning, match=message):
        sgmc.sample(target, ONE_STEP, seed=0)


def test_mistakes_in_a_compiled_function():
    swapped = compiled(lambda x: both(x)[::-1])
    with pytest.raises(ValueError, match=r"shape \(3,\) to log_density.*comes before"):
        short_run(sgmc.Target(log_density_and_gradient=swapped, dim=3))
    with pytest.raises(RuntimeError, match="log_density_and_gradient returned 0"):
        short_run(sgmc.Target(log_density_and_gradient=compiled(both, status=0), dim=3))
    with pytest.raises(TypeError, match=r"double \*out, void"):
        sgmc.Target(compiled(both), dim=3)
    one_output = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, DOUBLES, DOUBLES, ctypes.c_void_p)
    with pytest.raises(TypeError, match=r"double \*log_density, double \*gradient"):
        sgmc.Target(log_density_and_gradient=one_output(lambda *_: 1), dim=3)


def test_which_kernels_gain_nothing_from_a_tile():
    def is_pointwise(target):
        return target._density.kernel(_native.kernels(), np.float64)(None).pointwise

    function = compiled(both)
    assert is_pointwise(sgmc.Target(gradient, dim=3)) and is_pointwise(logistic())
    assert is_pointwise(sgmc.Target(log_density_and_gradient=function, dim=3))
    assert is_pointwise(sgmc.Target(log_density_and_gradient=function, dim=3, bounds=BOUNDS))
    assert not is_pointwise(sgmc.Target(gradient, dim=3, vectorized=True))
    few, many = (sgmc.Model.from_jax(lambda m, y: m * y, data=np.ones(n), dim=1) for n in (3, 999))
    assert is_pointwise(many) and not is_pointwise(few)
    assert not is_pointwise(sgmc.DoubleWell())
