"""Seeds, checkpoints, and what the optimizers refuse."""

import copy
import pickle

import numpy as np
import pytest
from pairwise import each_pair
from torch_cases import (
    KINDS,
    every_kind,
    network,
    on_normal,
    through_a_file,
    torch,
    train,
    weights,
    zeros,
)

import sgmc
from sgmc._engine.steps import cpu


@each_pair(kind=KINDS, cut=[0, 2, 13, 60], dtype=[torch.float32, torch.bfloat16])
def test_a_run_that_is_saved_and_loaded_goes_on_bit_for_bit(kind, cut, dtype):
    def begin(seed):
        net = network(dtype).to(memory_format=torch.channels_last)
        torch.manual_seed(seed)
        groups = [
            {"params": net[0].parameters(), "prior_sd": None},
            {"params": net[4].parameters()},
        ]
        optimizer = KINDS[kind](groups, np.float64(1e-3), np.int64(100))
        return net, optimizer, sgmc.torch.CyclicalLR(optimizer, 16)

    net, optimizer, scheduler = first = begin(1)
    train(net, optimizer, range(cut), scheduler)
    saved = through_a_file([each.state_dict() for each in first], weights_only=True)
    unbroken = train(net, optimizer, range(cut, 66), scheduler)

    net, optimizer, scheduler = second = begin(2)
    for each, state in zip(second, saved, strict=True):
        each.load_state_dict(state)
    assert torch.equal(train(net, optimizer, range(cut, 66), scheduler), unbroken)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
@every_kind
def test_a_copy_goes_on_where_the_original_was(kind, clone):
    net = network()
    optimizer = kind(net.parameters(), 1e-3, 100)
    train(net, optimizer, range(3))
    assert torch.equal(train(*clone((net, optimizer)), range(4)), train(net, optimizer, range(4)))


def test_a_loaded_state_is_a_copy_and_brings_its_seed_to_later_groups():
    xs = zeros(5), zeros(5)
    first, second = (sgmc.torch.SGHMC([x], 0.1, 10) for x in xs)
    on_normal(first, 2)
    xs[1].data.copy_(xs[0])
    second.load_state_dict(first.state_dict())
    later = zeros(2), zeros(2)
    for optimizer, x in zip((first, second), later, strict=True):
        optimizer.add_param_group({"params": [x]})
        on_normal(optimizer, 3)
    assert torch.equal(*xs) and torch.equal(*later) and later[0].any()


def test_settings_of_numpys_types_still_load():
    optimizer = sgmc.torch.SGLD([zeros(1)], torch.tensor(0.5), 10)
    optimizer.param_groups[0].update(lr=np.float64(0.1), preconditioner=sgmc.RMSprop())
    assert through_a_file(optimizer.state_dict(), weights_only=True)["param_groups"][0]["lr"] == 0.1


def test_seeds():
    def noise(seed=None):
        on_normal(sgmc.torch.SGLD([x := zeros(4)], 0.1, 1, seed=seed), 1)
        return x.tolist()

    assert noise(3) == noise(3) != noise(4)
    torch.manual_seed(0)
    first, second = noise(), noise()
    torch.manual_seed(0)
    assert first == noise() != second


def test_chains_from_one_checkpoint_part_when_they_are_given_seeds():
    on_normal(first := sgmc.torch.SGHMC([zeros(4)], 0.1, 1), 3)
    ends = []
    for seed in (1, 1, 2):
        optimizer = sgmc.torch.SGHMC([x := zeros(4)], 0.1, 1)
        optimizer.load_state_dict(first.state_dict())
        optimizer.param_groups[0]["seed"] = seed
        on_normal(optimizer, 1)
        ends.append(x.tolist())
    assert ends[0] == ends[1] != ends[2]


def test_an_interrupted_step_does_not_leave_its_noise_to_the_next(monkeypatch):
    optimizer = sgmc.torch.SGLD([x := zeros(9)], 0.1, 1, prior_sd=None, seed=0)
    move = cpu.HostSteps.move

    def interrupted(self):
        move(self)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cpu.HostSteps, "move", interrupted)
        on_normal(optimizer, 1, precision=0)
    first = x.clone()
    on_normal(optimizer, 1, precision=0)
    assert first.all() and not torch.allclose(x, 2 * first)


def test_another_optimizers_state_is_refused():
    x = zeros(3)
    optimizer = sgmc.torch.SGHMC([x], 0.1, 10)
    with pytest.raises(ValueError, match="another kind of optimizer"):
        optimizer.load_state_dict(torch.optim.SGD([x], 0.1).state_dict())
    on_normal(smaller := sgmc.torch.SGHMC([zeros(1)], 0.1, 10), 1)
    optimizer.load_state_dict(smaller.state_dict())
    with pytest.raises(ValueError, match="only for the same parameters"):
        on_normal(optimizer, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr": -1}, "lr must be zero or positive"),
        ({"lr": float("nan")}, "lr must be finite"),
        ({"n_rows": 0.1}, "n_rows must be a whole number"),
        ({"n_rows": range(9)}, "n_rows must be a number"),
        ({"momentum": 1}, "momentum must be below 1"),
        ({"prior_sd": 0}, "prior_sd must be positive"),
        ({"prior_sd": [1, 2]}, "prior_sd must be a number"),
        ({"prior_sd": torch.ones(3)}, "prior_sd must be a number"),
        ({"temperature": -1}, "temperature must be zero or positive"),
        ({"preconditioner": "adam"}, r"must be sgmc.RMSprop\(\) or None"),
        ({"warmup": 0}, "warmup must be a whole number of at least 1"),
        ({"weight_decay": 0}, "Give prior_sd"),
        ({"prior_std": 1}, "Did you mean 'prior_sd'"),
        ({"nesterov": True}, "Leave it out"),
        ({"params": [zeros(1)] * 2}, "the same tensor twice"),
    ],
)
@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_a_bad_setting_is_refused(settings, message):
    optimizer = sgmc.torch.SGHMC([zeros(1)], 0.1, 10)
    with pytest.raises((TypeError, ValueError), match=message):
        optimizer.add_param_group({"params": [zeros(3)], **settings})
    assert len(optimizer.param_groups) == 1


@pytest.mark.parametrize("name", ["SGLD", "SGHMC", "SGNHT"])
def test_a_call_written_for_sgd_is_told_what_replaces_weight_decay(name):
    with pytest.raises(ValueError, match=r"no weight_decay\. Give prior_sd"):
        getattr(sgmc.torch, name)([zeros(1)], lr=0.1, n_rows=10, weight_decay=1e-4)


def test_what_cannot_be_sampled_is_refused():
    with pytest.raises(ValueError, match="momentum must be above 0"):
        sgmc.torch.SGNHT([zeros(1)], 0.1, 10, momentum=0)
    x = torch.eye(2).to_sparse().requires_grad_()
    with pytest.raises(TypeError, match=r"tensor 0 \[2, 2\] must be a dense tensor"):
        on_normal(sgmc.torch.SGLD([x], 0.1, 10), 1)
    x = zeros(4)
    with pytest.raises(ValueError, match="share memory"):
        on_normal(sgmc.torch.SGLD([x, torch.nn.Parameter(x.data[2:])], 0.1, 10), 1)
    for name, message in [("lr", "lr must be"), ("weight_decay", "Give prior_sd")]:
        optimizer = sgmc.torch.SGLD([zeros(1)], 0.1, 10)
        optimizer.param_groups[0][name] = -0.1
        with pytest.raises(ValueError, match=message):
            on_normal(optimizer, 1)


@pytest.mark.parametrize("spoilt", [0, 1])
@every_kind
def test_a_gradient_that_is_not_finite_changes_nothing(kind, spoilt):
    ends = []
    for has_fault in (True, False):
        xs = zeros(3), zeros(3, dtype=torch.bfloat16)
        optimizer = kind(xs, 0.01, 10, seed=0)
        on_normal(optimizer, 2)
        if has_fault:
            xs[spoilt].grad[1] = torch.nan
            with pytest.raises(sgmc.DivergenceError, match=rf"of tensor {spoilt} \[3\] is not fin"):
                optimizer.step()
        on_normal(optimizer, 2)
        ends.append(xs)
    assert all(map(torch.equal, *ends))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_too_long_a_step_diverges(dtype):
    optimizer = sgmc.torch.SGLD([zeros(3, dtype=dtype)], 30.0, 10, seed=0)
    with pytest.raises(sgmc.DivergenceError, match=r"diverged in tensor 0 .* Try lr=3,"):
        on_normal(optimizer, 100)


def test_hooks_run_once_a_step():
    net, calls = network(), []
    optimizer = sgmc.torch.SGNHT(net.parameters(), 0.01, 10)
    optimizer.register_step_post_hook(lambda *_: calls.append(weights(net)))
    end = train(net, optimizer, range(2))
    assert len(calls) == 2 and torch.equal(calls[1], end)
