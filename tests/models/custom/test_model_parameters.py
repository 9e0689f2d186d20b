"""A Model's named parameters, with their priors and bounds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_cases import (
    eight_schools,
    linear,
    linear_glm,
    linear_gradient,
    short_run,
)

import sgmc
from sgmc._core.parameters import Block, Parameters


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 4}, "either dim"),
        ({"parameters": ["beta"]}, "dict of names"),
        ({"parameters": {"beta": (0,)}}, "shape of 'beta'"),
        ({"prior": {"beta": sgmc.Flat()}}, "lacks the parameter 'sigma'"),
        ({"prior": {"bet": sgmc.Flat()}}, "has 'bet'"),
        ({"prior": sgmc.Normal([0, 1], 1)}, "2 values"),
        ({"prior": lambda p: 0.0}, "log_prior="),
        ({"bounds": {"sd": (0, None)}}, "has 'sd'"),
        ({"bounds": {"beta": [(0, 1)] * 3}}, "pair"),
        ({"log_prior": 0.0}, "must be a function"),
    ],
)
def test_faulty_settings(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        linear(**options)


def test_a_named_gradient_needs_every_name_but_may_give_a_zero():
    def without(**rest):
        return linear(lambda *a: {"beta": linear_gradient(*a)["beta"], **rest}, None, prior=None)

    with pytest.raises(ValueError, match="lacks the parameter 'sigma'"):
        short_run(without())
    with pytest.raises(ValueError, match="for 'sigma', returned shape"):
        short_run(without(sigma=np.float64(0)))
    assert without(sigma=0).gradient([0, 0, 0, 2.0])[3] == pytest.approx(0)


@given(st.lists(st.floats(-3, 3), min_size=3, max_size=3), st.floats(1e-9, 20))
def test_each_way_to_state_a_model_gives_the_same_gradient(beta, sigma):
    def log_prior(p):
        return -p["beta"] @ p["beta"] / 8

    rest = {"prior": {"sigma": sgmc.Cauchy(0, 1)}}
    ways = [
        linear(),
        linear(gradient=None),
        linear(log_prior=log_prior, **rest),
        linear(prior_gradient=lambda p: {"beta": -p["beta"] / 4, "sigma": 0}, **rest),
    ]
    expected = linear_glm().gradient([*beta, sigma])
    for model in ways:
        ours = model.gradient({"beta": beta, "sigma": sigma})
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5 * (1 + sigma**-2))


@given(st.lists(st.lists(st.integers(1, 3), max_size=3).map(tuple), min_size=1, max_size=4))
def test_names_and_shapes_agree_with_the_order_of_the_coordinates(sides):
    parameters = Parameters({f"p{k}": Block(shape) for k, shape in enumerate(sides)})
    names = parameters.names()
    x = np.arange(2.0 * len(names)).reshape(2, -1)
    parts = parameters.split(x)
    np.testing.assert_array_equal(parameters.join("x", parts, x[0] * 0), x)
    for j, name in enumerate(names):
        key, _, at = name.rstrip("]").partition("[")
        assert parts[key][(0, *map(int, at.split(",") if at else ()))] == j


def test_bounds_by_name():
    model = linear(bounds={"beta": ([-1, None, None], [1, 2, None]), "sigma": (0, None)})
    point = [0.5, -3, 1, 2]
    np.testing.assert_allclose(model.gradient(point), linear().gradient(point))
    draws = short_run(model, sgmc.SGLD(1e-2), draws=30).draws
    assert np.abs(draws[..., 0]).max() < 1 and draws[..., 1].max() < 2
    target = sgmc.Target(lambda x: -x, dim=2, names=["a", "b"], bounds={"b": (3, None)})
    assert short_run(target)["b"].min() > 3


def test_named_parameters_come_back_shaped():
    init = {"z": np.arange(16.0).reshape(2, 8), "mu": 3}
    trace = short_run(eight_schools(), sgmc.SGLD(1e-12), init=init)
    np.testing.assert_allclose(trace["z"][:, 0], init["z"], atol=1e-4)
    np.testing.assert_allclose(trace.draws[:, 0, :2], [[3, 1]] * 2, atol=1e-4)
    np.testing.assert_array_equal(trace["z[2]"], trace["z"][..., 2])
    posterior = trace.to_arviz().posterior
    assert posterior["z"].dims == ("chain", "draw", "z_dim_0") and posterior["mu"].ndim == 2
    assert sgmc._results.plots._chosen(trace._result, ["tau", "z"], 2)[0] == ["tau", "z[0]", "z[1]"]
    with pytest.raises(ValueError, match=r"init\['z'\] has shape \(3,\)"):
        short_run(eight_schools(), init={"z": np.ones(3)})
