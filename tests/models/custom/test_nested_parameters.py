"""Nested parameters and initial arrays: what the functions get, and what the chains do."""

from collections import OrderedDict, namedtuple
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from model_cases import short_run
from support import assert_moments

import sgmc

LIBRARIES = {"jax": jnp, "torch": torch}
each_library = pytest.mark.parametrize("library", LIBRARIES)
Layer = namedtuple("Layer", ["W", "b"])
STILL = sgmc.SGLD(1e-30)

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X @ [1, -1, 0.5] + 2 + np.random.default_rng(1).normal(size=40)
W, B = np.array([0.5, -0.25, 2]), np.array(1.5)
NESTED = {"params": {"dense": {"kernel": W, "bias": B}}, "scale": np.array(2.0)}
FLAT = {"params.dense.kernel": (3,), "params.dense.bias": (), "scale": ()}


@jax.tree_util.register_pytree_with_keys_class
class Frozen(Mapping):
    """As Flax's FrozenDict, whose keys JAX gets in sorted order."""

    def __init__(self, **items):
        self._items = items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)

    def tree_flatten_with_keys(self):
        keys = tuple(sorted(self))
        return [(jax.tree_util.DictKey(key), self[key]) for key in keys], keys

    @classmethod
    def tree_unflatten(cls, keys, values):
        return cls(**dict(zip(keys, values, strict=True)))


def nested_rows(p, X, y):
    dense = p["params"]["dense"]
    return -((y - X @ dense["kernel"] - dense["bias"]) ** 2) / 2 - p["scale"] ** 2 / 80


def flat_rows(p, X, y):
    kernel, bias, scale = p.values()
    return nested_rows(
        {"params": {"dense": {"kernel": kernel, "bias": bias}}, "scale": scale}, X, y
    )


def model(library="jax", function=nested_rows, parameters=NESTED, **options):
    make = getattr(sgmc.Model, f"from_{library}")
    return make(function, data=(X, Y), parameters=parameters, **options)


def with_no_likelihood(parameters, **options):
    return sgmc.Model(None, lambda p, y: 0 * y, data=Y, parameters=parameters, **options)


def start_of(target, **options):
    return short_run(target, STILL, draws=1, **options).draws[:, 0]


def test_the_exact_posterior_of_a_regression():
    prior = {"params": sgmc.Normal(0, 0.2), "params.dense.bias": sgmc.Normal(1, 3)}
    trace = sgmc.sample(
        model(prior=prior | {"scale": sgmc.Flat()}), chains=16, draws=300, seed=0, check=False
    )
    design, precision = np.c_[X, np.ones(40), np.zeros(40)], np.array([25, 25, 25, 1 / 9, 1])
    cov = np.linalg.inv(design.T @ design + np.diag(precision))
    dense = trace["params"]["dense"]
    draws = np.dstack([dense["kernel"], dense["bias"], trace["scale"]])
    assert_moments(draws, cov @ (design.T @ Y + precision * [0, 0, 0, 1, 0]), cov)


@each_library
def test_nested_equals_flat_bit_for_bit(library, optimised_jax):
    options = {"prior": sgmc.Normal(0, 2), "bounds": {"scale": (0, None)}}
    nested = model(library, log_prior=lambda p: -(p["params"]["dense"]["bias"] ** 4), **options)
    flat = model(
        library, flat_rows, FLAT, log_prior=lambda p: -(p["params.dense.bias"] ** 4), **options
    )
    ours = short_run(nested, sgmc.SGHMC(0.01, 1.0), minibatch=8)
    theirs = short_run(flat, sgmc.SGHMC(0.01, 1.0), minibatch=8, init=[*W, B, 2])
    assert ours.names == theirs.names
    np.testing.assert_array_equal(ours.draws, theirs.draws)


@each_library
def test_a_target_equals_the_flat_one_bit_for_bit(library, optimised_jax):
    make, log = getattr(sgmc.Target, f"from_{library}"), LIBRARIES[library].log

    def log_density(W, b):
        return -(W**2).sum() / 2 + log(b) - b

    nested = make(lambda p: log_density(*p[0]), parameters=[Layer(W, B)], bounds={"0.b": (0, None)})
    flat = make(lambda x: log_density(x[:3], x[3]), dim=4, bounds=[None] * 3 + [(0, None)])
    ours, theirs = short_run(nested), short_run(flat, init=[*W, B])
    np.testing.assert_array_equal(ours.draws, theirs.draws)
    np.testing.assert_array_equal(ours["0"].W, theirs.draws[..., :3])
    assert nested.log_density([Layer(W, B)]) == pytest.approx(flat.log_density([*W, B]))
    with pytest.raises(ValueError, match="Target needs either dim"):
        make(log_density)


def test_a_torch_function_may_write_into_a_leaf():
    def doubling(p, X, y):
        p["params"]["dense"]["kernel"] *= 2
        return nested_rows(p, X / 2, y)

    point = np.arange(5.0)
    np.testing.assert_allclose(model("torch", doubling).gradient(point), model().gradient(point))


def test_a_gradient_by_hand_is_nested_too():
    def gradient(p, X, y):
        dense = p["params"]["dense"]
        r = y - X @ dense["kernel"] - dense["bias"]
        own = {"kernel": r[:, None] * X, "bias": r}
        return {"params": {"dense": own}, "scale": np.full(len(y), -p["scale"] / 40)}

    def by_hand(gradient):
        prior = {"prior_gradient": lambda p: {"params": 0, "scale": -p["scale"]}}
        return sgmc.Model(gradient, data=(X, Y), parameters=NESTED, **prior)

    derived = model(log_prior=lambda p: -(p["scale"] ** 2) / 2)
    np.testing.assert_allclose(short_run(by_hand(gradient)).draws, short_run(derived).draws)
    with pytest.raises(ValueError, match=r"lacks the parameter 'params\.dense\.kernel'"):
        short_run(by_hand(lambda p, X, y: {"params": y, "scale": 0}))


@each_library
def test_the_function_gets_the_callers_own_containers(library):
    parameters = Frozen(z=[Layer(W, B), (), (W, None)], a=OrderedDict(y=W, x={}, w={3: B}))
    seen = set()

    def rows(p, X, y):
        seen.add(jax.tree.structure(p))
        return X @ p["z"][0].W

    trace = short_run(model(library, rows, parameters))
    assert seen == {jax.tree.structure(parameters)} == {jax.tree.structure(trace[...])}
    assert [name for name in trace.names if "[" not in name] == ["z.0.b", "a.w.3"]


SHAPES = st.lists(st.integers(1, 3), max_size=2).map(tuple)
TREES = st.recursive(
    SHAPES.map(np.zeros),
    lambda trees: (
        st.lists(trees, min_size=1, max_size=3)
        | st.tuples(trees, trees)
        | st.builds(Layer, trees, trees)
        | st.dictionaries(st.text("ab/@ ", max_size=2), trees, min_size=1, max_size=3)
    ),
    max_leaves=8,
)


@given(st.lists(TREES, min_size=1, max_size=2))
def test_any_tree_comes_back_as_it_was_given(tree):
    rng = np.random.default_rng(0)
    tree, other = (jax.tree.map(lambda x: rng.normal(size=x.shape), tree) for _ in range(2))
    target = with_no_likelihood(tree)
    for expected, init in ((tree, None), (other, other)):
        draws = short_run(target, STILL, draws=1, chains=1, init=init)[...]
        assert jax.tree.structure(draws) == jax.tree.structure(tree)
        for ours, theirs in zip(*map(jax.tree.leaves, (draws, expected)), strict=True):
            np.testing.assert_allclose(ours, np.array([[theirs]]), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    "leaf",
    [
        np.float32([1.5, -2]),
        np.array(3.0),
        jnp.array([1.5, -2], jnp.bfloat16),
        jnp.ones(()),
        torch.tensor([[1.5, -2], [0, 3]]).T,
        torch.nn.Parameter(torch.tensor([1.5, -2], dtype=torch.bfloat16)),
        torch.tensor(3.0, requires_grad=True) * 2,
    ],
)
def test_leaves_of_each_library(leaf):
    expected, target = np.ravel(leaf.tolist()), with_no_likelihood({"x": leaf})
    assert short_run(target)["x"].shape == (2, 6, *leaf.shape)
    np.testing.assert_allclose(start_of(target)[0], expected, atol=1e-12)
    np.testing.assert_allclose(start_of(target, init={"x": -leaf})[0], -expected, atol=1e-12)


def test_the_start_is_a_copy():
    weights = torch.ones(2, dtype=torch.float64)
    target = with_no_likelihood({"x": weights})
    weights += 1
    np.testing.assert_allclose(start_of(target), 1)


@pytest.mark.parametrize(
    "shape", [2, 2.0, [2], (2.0,), np.int32(2), np.float64(2), np.array(2), torch.Size([2])]
)
def test_what_was_a_shape_still_is(shape):
    target = with_no_likelihood({"a": shape, "b": [], "c": Layer(1, 1)})
    assert target.names == ("a[0]", "a[1]", "b", "c[0,0]")


def test_shapes_may_be_nested_and_mixed_with_arrays():
    assert with_no_likelihood([((1, 1), ())]).names == ("0.0[0,0]", "0.1")
    mixed = with_no_likelihood({"a": B, "b": {"c": 1, "d": (), "e": 3.0}}, bounds={"b": (2, 6)})
    assert mixed.names == ("a", "b.c[0]", "b.d", "b.e")
    np.testing.assert_allclose(start_of(mixed)[0], [B, 4, 4, 3])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"a": {"b": np.arange(3)}}, r"\['a.b'\] is an array of int64"),
        ({"a": W, "count": np.array(100)}, "array of int64"),
        ({"a": torch.ones(2, dtype=torch.bool)}, "array of torch.bool"),
        ({"a": W + 1j}, "array of complex128"),
        ({"a": jax.random.key(0)}, "random key"),
        ({"a": jax.random.PRNGKey(0)}, "random key"),
        ({"a": [W * np.nan]}, r"\['a.0'\] must be finite"),
        ({"a": np.zeros((0, 3))}, "is empty"),
        ({"a": 0.5}, "initial value is an array"),
        ({"a": W, "b": np.tanh}, r"\['b'\] is a ufunc"),
        ({"a": {}, "b": None}, "has none"),
        ((8, 3), "This is a tuple"),
        (W, "This is a ndarray"),
        (torch.nn.Linear(1, 1).parameters(), "This is a generator"),
        ({("a", "b"): W}, "text or an int"),
        ({"a.b": W, "a": {"b": W}}, "'a.b' would name two"),
        ({"a.b": W, "a": {"b": {"c": W}}}, "'a.b' would name two"),
        ({0: W, "0": W}, "'0' would name two"),
        ({"a": [W], "a.0[1]": B}, "must be distinct"),
        ({"params": {"a": W}, "batch_stats": {"mean": W}}, "running statistics"),
    ],
)
def test_faulty_parameters(parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        with_no_likelihood(parameters)


def test_priors_by_tree_and_by_path():
    wide, narrow = sgmc.Normal(0, 2), sgmc.Normal(0, 0.5)
    parameters = [(W, B), None, {"W": W, "b": B}]
    for prior in (
        [(wide, wide), None, {"W": wide, "b": narrow}],
        [wide, None, {"W": wide, "b": narrow}],
        {"2.b": narrow, "0": wide, "2": wide},
        {0: wide, 2: {"b": narrow}, "2.W": wide},
    ):
        gradient = with_no_likelihood(parameters, prior=prior).gradient(np.ones(8))
        np.testing.assert_allclose(gradient, [-0.25] * 7 + [-4])
    assert repr(with_no_likelihood(NESTED, prior={"params": wide, "scale": wide})).count("~") == 2


def test_bounds_of_a_pair_of_leaves_are_told_from_a_pair_of_bounds():
    def sides(bounds):
        found = with_no_likelihood([(B, B)], bounds=bounds)._density.bounds
        return [*zip(found.low, found.high, strict=True)]

    assert sides([(0, 2)]) == sides({"0": (0, 2)}) == sides((0, 2)) == [(0, 2), (0, 2)]
    assert sides([((0, 2), (1, 3))]) == sides({"0": (0, 2), "0.1": (1, 3)}) == [(0, 2), (1, 3)]
    assert sides([(None, (1, None))]) == [(-np.inf, np.inf), (1, np.inf)]


def test_init_changes_only_what_it_names():
    target = with_no_likelihood(NESTED)
    by_chain = {"params": {"dense": {"bias": [7, 8]}}}
    np.testing.assert_allclose(start_of(target, init=by_chain), [[*W, 7, 2], [*W, 8, 2]])
    init = {"params.dense.bias": 7, "params": 1}
    np.testing.assert_allclose(start_of(target, init=init)[0], [1, 1, 1, 7, 2])
    np.testing.assert_allclose(start_of(target, init=[1, 2, 3, 4, 5])[0], [1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("options", "init", "message"),
    [
        ({"prior": {"a": {"c": sgmc.Flat()}}}, None, "prior has 'a.c', but"),
        ({"prior": {"a.0": sgmc.Flat()}}, None, "lacks the parameter 'a.1'"),
        ({"prior": {"a": [sgmc.Flat()] * 2, "a.0": sgmc.Flat()}}, None, "'a.0' twice"),
        ({"prior": {"a": sgmc.Normal(W, 1)}}, None, r"prior\['a.1'\] has 3 values"),
        ({"bounds": {"a": (0, None)}}, None, r"parameters has a.0\[1\] = -0.25"),
        ({}, {"a": [W]}, r"init\['a'\] is a list of 1, where the parameters have 2"),
        ({}, {"a": [W[:2], B]}, r"init\['a.0'\] has shape \(2,\)"),
    ],
)
def test_faulty_settings(options, init, message):
    with pytest.raises(ValueError, match=message):
        short_run(with_no_likelihood({"a": (W, B)}, **options), init=init)


def test_a_nested_network_is_refused_with_a_call_to_run():
    rng = np.random.default_rng(0)
    layers = [(rng.normal(size=(20, 80)) / 5, np.zeros(80)), rng.normal(size=80) / 9]

    def rows(p, X, y):
        (W, b), v = p
        return -((y - jnp.tanh(X @ W + b) @ v) ** 2) / 2

    data = rng.normal(size=(2000, 20)), rng.normal(size=2000)
    network = sgmc.Model.from_jax(rows, data=data, parameters=layers, prior=sgmc.Normal(0, 1))
    with pytest.raises(ValueError, match=r"(?s)too large to tune.*SGHMC\(step_size"):
        sgmc.sample(network, seed=0)


def test_on_the_gpu(gpu, monkeypatch):
    """JAX then works on the host, so that it needs no build for CUDA."""
    monkeypatch.setattr(jnp, "from_dlpack", lambda array: jnp.asarray(array.get()))
    dense = {"kernel": gpu.asarray(W), "bias": gpu.asarray(B)}
    on_device = NESTED | {"params": {"dense": dense}}
    ours = short_run(model(parameters=on_device), backend="cuda")
    np.testing.assert_allclose(ours.draws, short_run(model()).draws, atol=1e-5)

    def gradient(p, X, y):
        assert isinstance(p["params"]["dense"]["kernel"], gpu.ndarray)
        return {"params": 0, "scale": y * 0}

    by_hand = sgmc.Model(gradient, data=(X, Y), parameters=on_device)
    np.testing.assert_allclose(start_of(by_hand, backend="cuda")[0], [*W, B, 2], atol=1e-5)


def test_a_target_on_the_gpu_keeps_its_start(gpu):
    target = sgmc.Target.from_jax(lambda p: -p[0] @ p[0], parameters=[W])
    # A function of device arrays, which the emulated GPU cannot get from JAX.
    target._density.given = {"gradient": lambda x: -2 * x}
    np.testing.assert_allclose(start_of(target, backend="cuda")[0], W, atol=1e-5)
