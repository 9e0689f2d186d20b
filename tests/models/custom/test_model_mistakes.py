"""Mistakes in the caller's own models that would otherwise pass in silence."""

import ctypes
from functools import partial

import numpy as np
import pytest
from grouped_cases import GROUP, Y, by_group, fitted, start, weight_decay
from model_cases import logistic, logistic_gradient, short_run

import sgmc


def test_jax_indices_past_the_end_are_reported():
    pytest.importorskip("jax")
    group = GROUP.copy()
    group[17] = 4
    with pytest.warns(sgmc.SamplingWarning, match="log_likelihood indexes past the end"):
        start(sgmc.Model.from_jax(by_group, data=(group, Y), dim=4))
    with pytest.warns(sgmc.SamplingWarning, match="log_density indexes past the end"):
        start(sgmc.Target.from_jax(lambda x: -(x[1] ** 2) - x[2] ** 2, dim=2))


def test_jax_functions_that_drop_writes_on_purpose_are_not_reported():
    jnp = pytest.importorskip("jax.numpy")
    start(sgmc.Target.from_jax(lambda x: -jnp.repeat(x**2, np.array([2, 0])).sum(), dim=2))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda net, X, y: fitted(net, X, y).detach(), {"dtype": "float32"}, "gradient is zero"),
        (fitted, {"log_prior": lambda p: weight_decay(p).detach()}, "disagrees with log_prior"),
    ],
)
def test_a_detached_torch_result_is_reported(function, options, message):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    net, data = torch.nn.Linear(1, 1), (GROUP[:, None] + 1.0, Y)
    with pytest.warns(sgmc.SamplingWarning, match=message):
        start(sgmc.Model.from_torch(function, module=net, data=data, **options))


def test_a_torch_function_must_use_the_module_that_it_is_given():
    net = pytest.importorskip("torch").nn.Linear(1, 1).double()
    options = {"module": net, "data": (GROUP[:, None] + 1.0, Y)}
    for model in (
        sgmc.Model.from_torch(lambda _, X, y: fitted(net, X, y), **options),
        sgmc.Model.from_torch(fitted, log_prior=lambda _: -(net.weight**2).sum(), **options),
    ):
        with pytest.raises(ValueError, match="not on its first argument"):
            model.gradient([0.0, 0.0])


def test_a_compiled_models_gradient_is_compared_with_its_likelihood():
    pointer = ctypes.POINTER(ctypes.c_double)
    compiled = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, *[pointer] * 3, ctypes.c_void_p)

    @compiled
    def gradient(dim, x, row, out, user_data):
        out[0] = x[0] - row[0]
        return 1

    @compiled
    def log_likelihood(dim, x, row, out, user_data):
        out[0] = -((x[0] - row[0]) ** 2) / 2
        return 1

    with pytest.warns(sgmc.SamplingWarning, match="The sign is wrong"):
        start(sgmc.Model(gradient, log_likelihood, data=Y, dim=1))


def test_a_gradient_that_forgets_a_rare_category_is_reported():
    group, y = np.zeros(20_000, int), np.random.default_rng(0).normal(size=20_000)
    group[[7, 9_001, 15_003]] = 1

    def gradient(p, group, y, known):
        return (np.eye(2) * known)[group] * (y - p[group])[:, None]

    options = {"data": (group, y), "dim": 2}
    start(sgmc.Model(partial(gradient, known=[1, 1]), by_group, **options))
    with pytest.warns(sgmc.SamplingWarning, match="disagrees with log_likelihood along x1"):
        start(sgmc.Model(partial(gradient, known=[1, 0]), by_group, **options))


def test_impossible_rows_are_named():
    times = np.exp(Y)
    times[[11, 30]] = 0
    model = sgmc.Model(None, lambda p, t: -((np.log(t) - p[0]) ** 2), data=times, dim=1)
    with pytest.raises(ValueError, match="2 of the 40 rows, the first of which is row 11"):
        start(model)


def test_a_parameter_for_each_row_needs_an_index():
    model = sgmc.Model(None, lambda theta, y: -((y - theta) ** 2), data=np.arange(8.0), dim=8)
    with pytest.raises(ValueError, match="must be in data"):
        short_run(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient": lambda *a: -logistic_gradient(*a)}, "log_likelihood.*sign is wrong"),
        ({"log_prior": lambda b: -b @ b, "prior_gradient": lambda b: -b}, "with log_prior"),
    ],
)
def test_a_gradient_that_disagrees(options, message):
    with pytest.warns(sgmc.SamplingWarning, match=message):
        logistic(**options)._density.check_start(np.zeros((1, 3)), thorough=True)


def test_a_start_of_no_density():
    with pytest.raises(ValueError, match="log_likelihood is -inf at the starting point"):
        short_run(logistic(log_likelihood=lambda b, X, y: np.full(len(y), -np.inf)))
