"""The cycle's steps, its exploration, and the weights that it calls draws."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch_cases import on_normal, torch, zeros

import sgmc


@given(st.integers(2, 12), st.floats(0, 0.99))
def test_the_weights_are_a_draw_exactly_when_noise_has_just_moved_them(period, exploration):
    x, other = zeros(2), zeros(1)
    groups = [{"params": [x]}, {"params": [other], "lr": 0.3, "temperature": 0.5}]
    optimizer = sgmc.torch.SGLD(groups, 0.1, 1, prior_sd=None, seed=0)
    scheduler = sgmc.torch.CyclicalLR(optimizer, period, exploration)
    assert not scheduler.sampling
    sampled = []
    for t in range(2 * period):
        share = (1 + np.cos(np.pi * (t % period) / period)) / 2
        assert scheduler.get_last_lr() == pytest.approx([0.1 * share, 0.3 * share])
        before = x.clone()
        on_normal(optimizer, 1, precision=0)
        sampled.append(not torch.equal(x, before))
        assert scheduler.sampling == sampled[-1]
        scheduler.step()
        assert scheduler.sampling == sampled[-1]
    explored = min(period - 1, round(exploration * period))
    assert sampled == 2 * ([False] * explored + [True] * (period - explored))
    assert [group["temperature"] for group in optimizer.param_groups] == [1, 0.5]


def test_it_may_be_made_after_the_optimizer_is_loaded():
    first, second = (sgmc.torch.SGLD([zeros(1)], 0.1, 1) for _ in range(2))
    scheduler = sgmc.torch.CyclicalLR(first, 8)
    on_normal(first, 5, scheduler=scheduler)
    second.load_state_dict(first.state_dict())
    later = sgmc.torch.CyclicalLR(second, 8)
    later.load_state_dict(scheduler.state_dict())
    assert second.state_dict()["param_groups"] == first.state_dict()["param_groups"]
    assert later.sampling


@pytest.mark.filterwarnings("ignore:The epoch parameter")
def test_it_can_follow_another_scheduler():
    optimizer, schedulers = sgmc.torch.SGLD([zeros(1)], 0.1, 1), torch.optim.lr_scheduler
    cycles = sgmc.torch.CyclicalLR(optimizer, 4, 0.5)
    both = schedulers.SequentialLR(optimizer, [schedulers.LinearLR(optimizer), cycles], [3])
    (x,), sampled, noisy = optimizer.param_groups[0]["params"], [], []
    for _ in range(8):
        x.data.zero_()
        on_normal(optimizer, 1, scheduler=both)
        sampled.append(cycles.sampling)
        noisy.append(bool(x))
    assert noisy == [True] * 3 + sampled[3:]
    assert sampled == [False] * 5 + [True, True, False]


@pytest.mark.parametrize("arguments", [(1,), (2.5,), (10, 1.0), (10, -0.1)])
def test_a_bad_cycle_is_refused(arguments):
    with pytest.raises(ValueError, match=r"period|exploration"):
        sgmc.torch.CyclicalLR(sgmc.torch.SGLD([zeros(1)], 0.1, 1), *arguments)


@pytest.mark.parametrize("steps_an_epoch", [1, 5])
def test_the_noise_comes_back_if_the_scheduler_is_dropped(steps_an_epoch):
    optimizer = sgmc.torch.SGLD([x := zeros(1000)], 0.5, 1, prior_sd=None, seed=0)
    scheduler = sgmc.torch.CyclicalLR(optimizer, 4, 0.5)
    for epoch in range(8):
        before = x.clone()
        on_normal(optimizer, steps_an_epoch, precision=0)
        assert torch.equal(x, before) == (epoch % 4 < 2)
        scheduler.step()
    alone = sgmc.torch.SGLD([y := zeros(1000)], 0.5, 1)
    alone.load_state_dict(optimizer.state_dict())
    on_normal(optimizer, 40)
    on_normal(alone, 1)
    assert x.std() > 1 and y.std() > 0.9


@pytest.mark.filterwarnings("ignore:Seems like")
def test_a_copy_still_explores():
    optimizer = sgmc.torch.SGLD([zeros(3)], 0.1, 1)
    optimizer, scheduler = copy.deepcopy((optimizer, sgmc.torch.CyclicalLR(optimizer, 4, 0.5)))
    (x,) = optimizer.param_groups[0]["params"]
    for is_noisy in (False, False, True):
        on_normal(optimizer, 1, scheduler=scheduler)
        assert x.any() == scheduler.sampling == is_noisy


def noise_and_verdicts(optimizer, stepped, asked, steps):
    """For each step, whether noise moved the weights, and whether `asked` called them a draw."""
    (x,), noisy, sampled = optimizer.param_groups[0]["params"], [], []
    for _ in range(steps):
        x.data.zero_()
        on_normal(optimizer, 1, scheduler=stepped)
        noisy.append(bool(x))
        sampled.append(asked.sampling)
    return noisy, sampled


@pytest.mark.parametrize("earlier_steps", [0, 1, 8])
def test_a_replaced_scheduler_no_longer_holds_back_the_noise(earlier_steps):
    optimizer = sgmc.torch.SGLD([zeros(1)], 0.1, 1)
    on_normal(optimizer, earlier_steps, scheduler=sgmc.torch.CyclicalLR(optimizer, 8))
    later = sgmc.torch.CyclicalLR(optimizer, 4)
    noisy, sampled = noise_and_verdicts(optimizer, later, later, 8)
    assert noisy == sampled == 2 * [False, True, True, True]


@pytest.mark.filterwarnings("ignore:The epoch parameter")
def test_a_scheduler_that_awaits_its_turn_does_not_hold_back_the_noise():
    optimizer = sgmc.torch.SGLD([zeros(1)], 0.1, 1)
    cycles = [sgmc.torch.CyclicalLR(optimizer, period, 0.5) for period in (2, 4)]
    both = torch.optim.lr_scheduler.SequentialLR(optimizer, cycles, [4])
    noisy, _ = noise_and_verdicts(optimizer, both, cycles[1], 8)
    assert noisy == [False, True, False, True, False, False, True, True]
