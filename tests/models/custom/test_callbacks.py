import numpy as np
import pytest
from scipy import stats
from support import assert_correct, assert_mean

import sgmc

STEP = sgmc.HMC(0.5, 3)
SHORT = {"draws": 20, "warmup": 0, "seed": 0, "check": False}


def log_density(x):
    return -(x * x).sum(axis=-1) / 2


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_callback_matches_the_built_in(vectorized, backend):
    kept = []

    def rude_gradient(x):
        kept.append((x, -x))
        x *= -1
        return x

    def rude_log_density(x):
        value = log_density(x)
        x[:] = np.nan
        return value

    target = sgmc.Target(
        rude_gradient, rude_log_density, dim=2, vectorized=vectorized, names=["a", "b"]
    )
    trace = sgmc.sample(target, STEP, backend=backend, **SHORT)
    np.testing.assert_allclose(
        trace.draws, sgmc.sample(sgmc.Gaussian([0, 0], 1), STEP, **SHORT).draws
    )
    assert all(np.array_equal(argument, copy) for argument, copy in kept)
    assert np.array_equal(trace["b"], trace.draws[..., 1])


@pytest.mark.parametrize(
    "gradient",
    [lambda x: -x[0], lambda x: [-x[0]], lambda x: -x.astype(">f8"), lambda x: -np.tile(x, 2)[::2]],
)
def test_results_of_any_plain_form(gradient):
    found = sgmc.sample(sgmc.Target(gradient, lambda x: -(x**2) / 2, dim=1), STEP, **SHORT)
    np.testing.assert_allclose(found.draws, sgmc.sample(sgmc.Gaussian(0, 1), STEP, **SHORT).draws)


def test_a_reused_result_buffer_is_safe(backend):
    buffer = np.empty(2)
    target = sgmc.Target(lambda x: np.negative(x, out=buffer), log_density, dim=2)
    expected = sgmc.sample(sgmc.Gaussian([0, 0], 1), STEP, **SHORT).draws
    np.testing.assert_allclose(sgmc.sample(target, STEP, backend=backend, **SHORT).draws, expected)


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (lambda x: 1 / 0, ZeroDivisionError, "division"),
        (lambda x: x[:1], ValueError, r"shape \(1,\), where \(2,\)"),
        (lambda x: 0.0, ValueError, r"shape \(\), where \(2,\)"),
        (lambda x: None, TypeError, "returned None"),
    ],
)
@pytest.mark.parametrize("sound_calls", [0, 41])
def test_a_failing_callback_raises_and_keeps_the_draws(
    result, error, message, sound_calls, backend
):
    calls = iter(range(10**6))
    target = sgmc.Target(lambda x: -x if next(calls) < sound_calls else result(x), dim=2)
    with pytest.raises(error, match=message) as caught:
        sgmc.sample(target, sgmc.SGLD(0.1), backend=backend, **SHORT)
    if sound_calls:
        expected = sgmc.sample(sgmc.Gaussian([0, 0], 1), sgmc.SGLD(0.1), **SHORT).draws
        np.testing.assert_allclose(caught.value.trace.draws, expected[:, :10])


@pytest.mark.parametrize("outside", [np.nan, -np.inf])
def test_a_forbidden_region_is_a_rejection_but_no_start(outside, backend):
    def truncated(x):
        return np.where(x[:, 0] > 0, log_density(x), outside)

    target = sgmc.Target(np.negative, truncated, dim=1, vectorized=True)
    x = sgmc.sample(target, sgmc.HMC(0.3, 3), init=1.0, chains=32, seed=0, backend=backend)["x"]
    assert x.min() > 0
    assert_mean(np.stack([x, x * x], -1), [np.sqrt(2 / np.pi), 1])
    with pytest.raises(ValueError, match="starting point of chain 1"):
        sgmc.sample(target, STEP, init=[1, -1, 1, 1], backend=backend)


@pytest.mark.parametrize(
    ("gradient", "message"),
    [
        (lambda x: x, "sign is wrong"),
        (lambda x: -x * [1, 1.2], "along x1"),
        (lambda x: 0 * x, "along x0"),
    ],
)
def test_a_wrong_gradient_is_noticed(gradient, message):
    with pytest.raises(sgmc.SamplingWarning, match=message):
        sgmc.sample(sgmc.Target(gradient, log_density, dim=2), STEP, seed=0)


def test_the_warning_of_a_wrong_gradient_points_at_the_callers_line():
    target = sgmc.Target(lambda x: -2 * x, log_density, dim=2)
    with pytest.warns(sgmc.SamplingWarning, match="disagrees") as caught:
        sgmc.Chain(target, STEP, warmup=0, seed=0)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("with_gradient", [True, False])
def test_bounds_of_every_kind(with_gradient):
    def density(x):
        a, b, c = x.T
        return np.log(a) - a + np.log(b) + 4 * np.log1p(-b) + 2 * np.log(3 - c) + c

    def gradient(x):
        a, b, c = x.T
        return np.c_[1 / a - 1, 1 / b - 4 / (1 - b), 1 - 2 / (3 - c)]

    bounds = [(0, None), (0, 1), (None, 3)]
    target = sgmc.Target(
        gradient if with_gradient else None, density, dim=3, vectorized=True, bounds=bounds
    )
    laws = stats.gamma(2), stats.beta(2, 5), stats.gamma(3)
    trace = sgmc.sample(target, chains=25, draws=400, seed=0)
    assert_correct(trace, [2, 2 / 7, 0], [law.std() for law in laws])
    np.testing.assert_allclose(
        target.gradient([1, 0.3, 2]), gradient(np.array([[1, 0.3, 2]]))[0], atol=1e-5
    )
    with pytest.raises(ValueError, match="x1 = 2, which must lie strictly between 0 and 1"):
        sgmc.sample(target, init=[1, 2, 0])


@pytest.mark.parametrize("bounds", [(-1e6, None), (None, 1e4), (-5, 1e6)])
def test_a_distant_bound_does_not_set_the_start(bounds):
    target = sgmc.Target(lambda x: 1 - x, dim=1, vectorized=True, bounds=[bounds])
    chain = sgmc.Chain(target, sgmc.SGLD(1e-14), warmup=0, seed=0)
    np.testing.assert_allclose(chain.position, 0, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": 5}, "pair for each of the 2"),
        ({"bounds": (0, None)}, "pair for each of the 2"),
        ({"bounds": [("low", 1), (0, 1, 2)]}, "pair for each of the 2"),
        ({"names": {"a", "b"}}, "in order"),
        ({"gradient": lambda x: (x @ x, x)}, "in one array"),
    ],
)
def test_misread_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sgmc.Target(**{"gradient": np.negative, "dim": 2, **options}).gradient([0, 0])


def test_bounds_may_be_any_iterable_with_gaps():
    target = sgmc.Target(np.negative, dim=2, bounds=iter([None, (0, 1)]))
    np.testing.assert_allclose(target.gradient([-5, 0.5]), [5, -0.5])
