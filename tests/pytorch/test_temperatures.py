"""The temperatures against their exact values on a Gaussian, and when they warn."""

import warnings

import pytest
from torch_cases import every_kind, on_normal, plain_kinds, torch, zeros

import sgmc


def assert_reads(row, expected):
    """A standard error from ten means has heavy tails."""
    assert abs(row.kinetic - expected) < 6 * row.kinetic_error + 0.01 * expected
    assert abs(row.configurational - expected) < 6 * row.configurational_error + 0.01 * expected


@every_kind
def test_a_sound_run_reads_its_own_temperatures(kind):
    xs = zeros(3000), zeros(4, 3, 2, 2).detach().contiguous(memory_format=torch.channels_last)
    groups = [{"params": [xs[0]]}, {"params": [xs[1]], "temperature": 0.5}]
    optimizer = kind(groups, 0.01, 4, seed=0)
    on_normal(optimizer, 3000)
    large, small = table = optimizer.temperatures()
    assert (large.size, large.temperature, small.size, small.temperature) == (3000, 1, 48, 0.5)
    for row in table:
        assert abs(row.kinetic / row.temperature - 1) < 0.1
        assert abs(row.configurational / row.temperature - 1) < 0.2
    assert "tensor 0 of group 1 [4, 3, 2, 2]" in str(table).splitlines()[2]


@pytest.mark.parametrize(
    ("kind", "lr", "noise", "heat"),
    [
        (sgmc.torch.SGLD, 0.1, 0.0, 1 / 0.95),
        (sgmc.torch.SGLD, 1.2, 0.0, 1 / 0.4),
        (sgmc.torch.SGLD, 0.1, 60**0.5, 4 / 0.95),
        (sgmc.torch.SGHMC, 0.01, 60**0.5, 4),
    ],
)
def test_heat_is_measured_and_warned_of_once(kind, lr, noise, heat):
    optimizer = kind([zeros(2000)], lr, 1, prior_sd=None, seed=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        on_normal(optimizer, 2500, noise=noise)
        unasked = len(caught)
        (row,) = optimizer.temperatures()
    assert_reads(row, heat)
    assert (unasked, len(caught)) == ((1, 2) if heat > 1.5 else (0, 0))
    for warning in caught:
        assert "kinetic temperature of the weights" in str(warning.message)
        assert "Lower lr, or raise the batch size" in str(warning.message)
        assert warning.filename.startswith(__file__.rpartition("/")[0])


def test_one_hot_tensor_among_many_sound_weights_is_named():
    groups = [{"params": [zeros(9000)]}, {"params": [zeros(20)], "lr": 1.8}]
    with pytest.warns(sgmc.SamplingWarning, match=r"of tensor 0 of group 1 \[20\] is"):
        on_normal(sgmc.torch.SGLD(groups, 0.1, 1, prior_sd=None, seed=0), 1200)


@plain_kinds
@pytest.mark.parametrize("rate", [0.001, 0.01])
def test_a_burn_in_from_far_away_is_no_fault(name, rate):
    x = torch.full((5,), 300.0)
    lr = rate if name == "SGLD" else rate / 10
    on_normal(getattr(sgmc.torch, name)([x], lr, 1, prior_sd=None, seed=0), 3400)
    assert x.abs().max() < 300


def test_a_few_weights_far_from_zero_are_read_about_their_mean():
    x = torch.full((10,), 500.0)
    optimizer = sgmc.torch.SGHMC([x], 0.02, 1, prior_sd=None, seed=0)
    for _ in range(3000):
        x.grad = x - 500
        optimizer.step()
    (row,) = optimizer.temperatures()
    assert_reads(row, 1)
    assert row.configurational_error < 0.1


@pytest.mark.parametrize(("start", "message"), [(0.0, "not yet reached"), (3.0, "still shrinking")])
def test_weights_that_have_not_settled_are_named_when_asked(start, message):
    optimizer = sgmc.torch.SGHMC([torch.full((5000,), start)], 0.01, 10_000, seed=0)
    on_normal(optimizer, 1200, precision=0)
    with pytest.warns(sgmc.SamplingWarning, match=message):
        (row,) = optimizer.temperatures()
    assert abs(row.kinetic - 1) < 0.05


def test_steps_at_temperature_zero_give_no_readings():
    optimizer = sgmc.torch.SGLD([zeros(3)], 0.1, 1, temperature=0)
    on_normal(optimizer, 300)
    with pytest.raises(RuntimeError, match="no temperatures yet"):
        optimizer.temperatures()


def test_short_cycles_keep_the_weights_narrow_and_the_remedy_works():
    def read(exploration):
        optimizer = sgmc.torch.SGHMC([torch.zeros(5000)], 0.1, 100, seed=0)
        scheduler = sgmc.torch.CyclicalLR(optimizer, 50, exploration)
        on_normal(optimizer, 1500, scheduler=scheduler, precision=0)
        return optimizer.temperatures()[0]

    with pytest.warns(sgmc.SamplingWarning, match="configurational.*exploration=0"):
        read(0.25)
    assert abs(read(0).configurational - 1) < 0.1
