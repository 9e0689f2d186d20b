"""The optimizers against exact posteriors, and at temperature 0 against PyTorch's own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pairwise import each_pair
from support import assert_mean
from torch_cases import network, on_normal, plain_kinds, torch, train, zeros

import sgmc

schedulers = torch.optim.lr_scheduler


@pytest.mark.parametrize("preconditioned", [False, True])
@plain_kinds
def test_a_linear_regression_with_minibatches_and_two_groups(name, preconditioned):
    """Each row of the parameters is a chain, with batches of its own. Both priors matter."""
    rows, batch, chains = 200, 50, 400
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 2)) @ [[1, 0.5], [0, 1]] + 0.3
    y = X @ [1.0, -0.5] + 1 + rng.normal(size=rows)
    design = np.c_[X, np.ones(rows)]
    cov = np.linalg.inv(design.T @ design + np.diag(np.array([0.3, 0.3, 0.1]) ** -2))
    mean, sd = cov @ design.T @ y, np.sqrt(np.diag(cov))

    w, b = (torch.tensor(np.tile(part, (chains, 1))) for part in np.split(0.8 * mean, [2]))
    groups = [{"params": [w], "prior_sd": 0.3}, {"params": [b], "prior_sd": 0.1}]
    # Batches add about 2% to the variance. A preconditioner multiplies the step by about 5.
    lr = (0.01 if name == "SGLD" else 0.001) / (5 if preconditioned else 1)
    rmsprop = sgmc.RMSprop(0.98) if preconditioned else None
    optimizer = getattr(sgmc.torch, name)(groups, lr, rows, preconditioner=rmsprop, seed=0)
    # Batches are drawn from a pool in which every row occurs equally often, as X'X and X'y.
    pool = rng.permutation(np.tile(np.arange(rows), 1000)).reshape(-1, batch)
    squares, pulls = design[pool].mT @ design[pool], np.vecdot(design[pool].mT, y[pool][:, None])
    draws = []
    for step in range(2500):
        chosen, point = rng.integers(len(pool), size=chains), torch.hstack([w, b]).numpy()
        gradient = torch.tensor(
            (np.vecdot(squares[chosen], point[:, None]) - pulls[chosen]) / batch
        )
        w.grad, b.grad = gradient[:, :2].clone(), gradient[:, 2:].clone()
        optimizer.step()
        if step >= 1000 and step % 10 == 0:
            draws.append(point)
    z = (np.stack(draws, axis=1) - mean) / sd
    assert_mean(z, 0)
    assert_mean(z[..., None] * z[..., None, :], cov / np.outer(sd, sd), slack=0.03)
    assert np.abs(z.std(axis=(0, 1)) - 1).max() < 0.07


def variance_of(x):
    return x.detach().double().square().view(100, -1)


@given(st.floats(0.3, 0.95), st.floats(0.05, 1.5), st.floats(0.1, 3))
def test_momentum_has_no_bias_on_a_gaussian_at_any_step(momentum, lr, temperature):
    x, rows, sd = zeros(20_000), 10, 0.5
    options = {"momentum": momentum, "prior_sd": sd, "temperature": temperature, "seed": 0}
    on_normal(sgmc.torch.SGHMC([x], lr, rows, **options), 300)
    assert_mean(variance_of(x), temperature / (rows + sd**-2))


def test_langevin_has_its_known_bias_and_each_group_its_temperature():
    xs = zeros(20_000), zeros(20_000)
    groups = [{"params": [xs[0]]}, {"params": [xs[1]], "temperature": 0.25, "lr": 0.5}]
    on_normal(sgmc.torch.SGLD(groups, 0.2, 50, prior_sd=None, seed=0), 100)
    assert_mean(variance_of(xs[0]), 1 / 50 / (1 - 0.2 / 2))
    assert_mean(variance_of(xs[1]), 0.25 / 50 / (1 - 0.5 / 2))
    assert_mean((xs[0] * xs[1]).detach().view(100, -1), 0)


@pytest.mark.parametrize("momentum", [0.8, 0.9, 0.95])
@pytest.mark.filterwarnings("ignore:The kinetic temperature")
def test_a_thermostat_takes_away_the_heat_of_noisy_gradients(momentum):
    """Without one, this noise makes the variance four times too large."""
    lr = 0.1 * (1 - momentum)
    for kind, variance in [(sgmc.torch.SGHMC, 4), (sgmc.torch.SGNHT, 1)]:
        x = torch.full((10_000,), 30.0)
        optimizer = kind([x], lr, 1, momentum=momentum, prior_sd=None, seed=0)
        on_normal(optimizer, round(25 / lr), noise=60**0.5)
        assert_mean(variance_of(x), variance)


def test_a_thermostat_does_not_hold_up_a_burn_in():
    """At the speed of the noise, the first thousand sds would take 30,000 steps."""
    x = torch.full((10_000,), 1000.0)
    on_normal(sgmc.torch.SGNHT([x], 0.001, 1, prior_sd=None, seed=0), 1500)
    assert_mean(x.view(100, -1), 0)
    assert_mean(variance_of(x), 1)


def test_a_thermostat_follows_a_change_of_momentum():
    xs = [zeros() for _ in range(64)]
    optimizer = sgmc.torch.SGNHT(xs, 0.01, 1, momentum=0.5, prior_sd=None, seed=0)
    for momentum in (0.5, 0.99):
        optimizer.param_groups[0]["momentum"] = momentum
        on_normal(optimizer, 400)
    assert_mean(torch.stack(xs).detach()[:, None] ** 2, 1)


def test_a_thermostat_is_right_for_a_tensor_of_one_element():
    xs, squares = [zeros() for _ in range(64)], []
    optimizer = sgmc.torch.SGNHT(xs, 0.02, 1, prior_sd=None, seed=0)
    on_normal(optimizer, 200)
    for _ in range(150):
        on_normal(optimizer, 10)
        squares.append([x.item() ** 2 for x in xs])
    assert_mean(np.transpose(squares), 1)


@pytest.mark.parametrize("name", ["SGHMC", "SGNHT"])
def test_a_leap_in_lr_leaves_the_temperature_as_it_was(name):
    x = zeros(20_000)
    optimizer = getattr(sgmc.torch, name)([x], 0.1, 1, prior_sd=None, seed=0)
    for lr, steps in [(0.1, 200), (1e-7, 30), (0.0, 30), (0.1, 5)]:
        optimizer.param_groups[0]["lr"] = lr
        on_normal(optimizer, steps)
    assert_mean(variance_of(x), 1)


def test_a_tensor_that_only_some_batches_use_keeps_its_posterior():
    x, other = zeros(20_000), zeros(1)
    optimizer = sgmc.torch.SGLD([x, other], 0.005, 1, seed=0)
    for step in range(800):
        x.grad, other.grad = 2 * x.detach() if step % 2 else None, other.detach().clone()
        optimizer.step()
    assert_mean(variance_of(x), 1 / 2, slack=0.005)


SCHEDULERS = {
    "none": lambda o: None,
    "steps": lambda o: schedulers.StepLR(o, 7, 0.1),
    "from zero": lambda o: schedulers.LambdaLR(o, lambda t: max(0, t - 2) / 30),
    "through zero": lambda o: schedulers.CosineAnnealingLR(o, 10),
    "restarts": lambda o: schedulers.CosineAnnealingWarmRestarts(o, 8),
    "cycled momentum": lambda o: schedulers.OneCycleLR(o, 0.1, 31),
    "cyclical": lambda o: sgmc.torch.CyclicalLR(o, 9),
}


@each_pair(
    name=["SGLD", "SGHMC", "SGNHT"], scheduler=SCHEDULERS, dtype=[torch.float32, torch.float64]
)
def test_temperature_zero_is_sgd(name, scheduler, dtype):
    ours, theirs, scheduler = network(dtype), network(dtype), SCHEDULERS[scheduler]

    def groups(net, **own):
        return [{"params": net[:2].parameters()}, {"params": net[2:].parameters(), **own}]

    given = groups(ours, lr=0.02, prior_sd=0.2)
    optimizer = getattr(sgmc.torch, name)(given, 0.05, 100, prior_sd=2, temperature=0)
    given = groups(theirs, lr=0.02, weight_decay=1 / 4)
    sgd = torch.optim.SGD(given, 0.05, 0 if name == "SGLD" else 0.9, weight_decay=1 / 400)
    ends = [train(n, o, range(30), scheduler(o)) for n, o in [(ours, optimizer), (theirs, sgd)]]
    torch.testing.assert_close(*ends, rtol=0, atol=100 * torch.finfo(dtype).eps)


def test_at_temperature_zero_a_missing_gradient_and_the_batches_are_as_under_sgd():
    ends = []
    for make in (
        lambda xs: torch.optim.SGD(xs, 0.1, 0.9, weight_decay=0.1),
        lambda xs: sgmc.torch.SGHMC(xs, 0.1, 10, temperature=0),
    ):
        torch.manual_seed(0)
        xs = [torch.ones(3, requires_grad=True) for _ in range(2)]
        optimizer = make(xs)
        for step in range(9):
            xs[0].grad, xs[1].grad = torch.randn(3), torch.randn(3) if step % 3 else None
            optimizer.step()
        ends.append(xs)
    torch.testing.assert_close(*ends)


def test_the_preconditioner_is_rmsprop_and_then_freezes():
    x = torch.tensor([1.0, 100.0], dtype=torch.float64)
    group = {"params": [x], "warmup": 3}
    rmsprop = sgmc.RMSprop(0.5, 1e-3)
    optimizer = sgmc.torch.SGLD([group], 0.1, 1, prior_sd=None, preconditioner=rmsprop, seed=0)
    on_normal(optimizer, 3)
    squares = optimizer.state[x]["squares"]
    frozen = squares.clone()
    on_normal(optimizer, 5)
    assert torch.equal(squares, frozen) and frozen[1] > 1000 * frozen[0]

    optimizer.param_groups[0]["temperature"], start = 0, x.clone()
    on_normal(optimizer, 1)
    torch.testing.assert_close(squares, (frozen + start**2) / 2)
    torch.testing.assert_close(x, start - 0.1 * start / (squares.sqrt() + 1e-3 + 1))


@pytest.mark.parametrize(("freeze", "adapted"), [(True, 50), (False, 70)])
def test_how_long_the_preconditioner_adapts(freeze, adapted):
    x = zeros(3)
    optimizer = sgmc.torch.SGHMC([x], 0.01, 1, preconditioner=sgmc.RMSprop(0.8, freeze=freeze))
    on_normal(optimizer, 70)
    assert optimizer.state[x]["adapted"] == adapted
