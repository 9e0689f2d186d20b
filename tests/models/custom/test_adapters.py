"""Targets and Models from JAX and PyTorch, held to the same ones written by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import torch
from model_cases import LINEAR, linear, logistic, short_run
from support import regression

import sgmc

LIBRARIES = {"jax": jnp, "torch": torch}
each_library = pytest.mark.parametrize("library", LIBRARIES)


def build(kind, library, *arguments, **options):
    return getattr(kind, f"from_{library}")(*arguments, **options)


def assert_same_run(ours, theirs, *arguments, **options):
    """Closer than float32 could come."""
    draws = (short_run(target, *arguments, **options).draws for target in (ours, theirs))
    np.testing.assert_allclose(*draws, atol=1e-11, rtol=0)


@each_library
def test_a_target(library):
    log, options = LIBRARIES[library].log, {"dim": 2, "bounds": [(0, None)] * 2}
    ours = build(sgmc.Target, library, lambda x: (log(x) - x).sum(), **options)
    theirs = sgmc.Target(lambda x: 1 / x - 1, lambda x: (np.log(x) - x).sum(), **options)
    assert_same_run(ours, theirs, sgmc.HMC(0.5, 3), chains=1)
    assert not jax.config.jax_enable_x64 and torch.get_default_dtype() == torch.float32


@each_library
def test_a_model(library):
    def log_likelihood(p, X, y):
        z = (y - X @ p["beta"]) / p["sigma"]
        return -z * z / 2 - LIBRARIES[library].log(p["sigma"])

    options = {**LINEAR, "data": regression("gaussian"), "prior": {"sigma": sgmc.Cauchy(0, 1)}}
    ours = build(
        sgmc.Model,
        library,
        log_likelihood,
        log_prior=lambda p: -p["beta"] @ p["beta"] / 8,
        **options,
    )
    assert_same_run(ours, linear(), sgmc.HMC(0.03, 3))
    u = np.array([0.1, 0.2, 0.3, 0.4])
    np.testing.assert_allclose(
        ours._density.scores(u, ours._density.data), linear()._density.scores(u, ours._density.data)
    )
    batch = u[None], np.arange(200)[None], np.linspace(1, 2, 200)[None], None
    np.testing.assert_allclose(
        ours._density.batch_gradient(*batch), linear()._density.batch_gradient(*batch)
    )


@each_library
def test_sparse_rows_arrive_dense_and_chains_keep_their_own_batches(library):
    X, y = regression("gaussian")
    data, options = (scipy.sparse.csr_array(X), y), {"dim": 3, "prior": sgmc.Normal(0, 1)}
    ours = build(sgmc.Model, library, lambda b, X, y: -((y - X @ b) ** 2) / 2, data=data, **options)
    theirs = sgmc.Model(lambda b, X, y: X * (y - X @ b)[:, None], data=(X, y), **options)
    assert_same_run(ours, theirs, minibatch=9)


def test_a_float32_run_still_gives_jax_float64():
    short_run(sgmc.Target.from_jax(lambda x: -(x @ x), dim=2), dtype="float32")  # with no warning


@each_library
def test_a_summed_likelihood_is_refused(library):
    model = build(sgmc.Model, library, lambda m, y: -((y - m) ** 2).sum(), data=np.ones(9), dim=1)
    with pytest.raises(ValueError, match=r"shape \(\), where \(7,\)"):
        short_run(model)


@pytest.mark.parametrize(
    ("library", "function"),
    [("jax", lambda x: -(x @ x).astype("float32")), ("torch", lambda x: -(x @ x).float())],
)
def test_a_loss_of_precision_is_reported(library, function):
    with pytest.warns(sgmc.SamplingWarning, match="float32"):
        build(sgmc.Target, library, function, dim=1).gradient(1.0)


def bernoulli(net, X, y):
    return -torch.nn.functional.binary_cross_entropy_with_logits(
        net(X)[:, 0], y.to(X.dtype), reduction="none"
    )


def test_a_module_is_sampled_by_name_from_its_own_values_and_left_alone():
    X, y = regression("logistic")
    net = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(2, 1))
    before = {name: value.clone() for name, value in net.state_dict().items()}
    model = sgmc.Model.from_torch(
        bernoulli, module=net, data=(X[:, 1:], y), prior=sgmc.Normal(0, 2)
    )
    init = torch.cat([value.ravel() for value in before.values()]).numpy()
    trace = short_run(model, minibatch=16)
    theirs = short_run(logistic(data=(X[:, [1, 2, 0]], y)), minibatch=16, init=init)
    np.testing.assert_allclose(trace.draws, theirs.draws, atol=1e-11)
    assert trace["1.weight"].shape == (2, 6, 1, 2)
    assert net.training and all(value.grad is None for value in net.parameters())
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())


def test_a_module_may_be_the_likelihood_and_hold_frozen_parameters():
    class Location(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.mean = torch.nn.Parameter(torch.tensor(1.0))
            self.sd = torch.nn.Parameter(torch.tensor(2.0), requires_grad=False)

        def forward(self, y):
            return torch.distributions.Normal(self.mean, self.sd).log_prob(y)

    model = sgmc.Model.from_torch(Location(), data=np.arange(5.0), dtype=torch.float32)
    assert model.names == ("mean",)
    assert model.gradient(1.0) == pytest.approx(5 / 4)


def test_scores_of_a_function_that_vmap_cannot_follow():
    def log_likelihood(m, y):
        return torch.stack([-((v - m[0]) ** 2) / 2 if v > 0 else m[0] * v for v in y])

    model = sgmc.Model.from_torch(log_likelihood, data=np.array([-1.0, 3.0]), dim=1)
    np.testing.assert_allclose(
        model._density.scores(np.ones(1), model._density.data), [[-1], [2]], rtol=1e-6
    )


def test_a_detached_term_is_reported():
    model = sgmc.Model.from_torch(lambda m, y: y * m - m.detach().exp(), data=np.ones(9), dim=1)
    with pytest.warns(sgmc.SamplingWarning, match="disagrees"):
        model._density.check_start(np.zeros((1, 1)), thorough=True)
