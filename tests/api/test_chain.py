"""A Chain makes the draws of `sample`, whoever advances it and however the calls are split."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import regression

import sgmc
from sgmc._engine.backends import cpu

WELL = sgmc.DoubleWell(gradient_noise=1.0)
GAUSSIAN = sgmc.Gaussian([1.0, -2.0], [[1.0, 0.5], [0.5, 2.0]])
BOUNDED = sgmc.Target(lambda x: 1 / x - 1, dim=1, bounds=[(0, None)])
CASES = {
    "sgld": (WELL, sgmc.SGLD(sgmc.PolynomialDecay(0.05, 5, 0.5)), dict(thin=3)),
    "sghmc": (GAUSSIAN, sgmc.SGHMC(0.2, 1.0, mass=[1.0, 2.0]), dict(dtype="float32")),
    "hmc": (GAUSSIAN, sgmc.HMC(0.4, 3), dict(chains=70)),
    "minibatch": (sgmc.GLM(*regression("logistic")), sgmc.SGLD(1e-3), dict(minibatch=16)),
    "cyclical": (WELL, sgmc.SGLD(sgmc.Cyclical(0.05, 7, 0.4)), dict(thin=2)),
    "rmsprop": (GAUSSIAN, sgmc.SGLD(0.05, preconditioner=sgmc.RMSprop()), {}),
    "thermostat": (WELL, sgmc.SGNHT(0.05, 1.0), {}),
    "replicas": (WELL, sgmc.ReplicaExchange(sgmc.SGLD(0.01), [1, 3], swap_every=2), {}),
    "bounded": (BOUNDED, sgmc.SGLD(0.05), dict(init=1.0)),
    "numpy": (WELL, sgmc.SGHMC(0.1, 1.0), dict(backend="numpy")),
}


def expected(target, sampler, draws, **options):
    return sgmc.sample(target, sampler, draws=draws, seed=1, check=False, **options)


@given(st.sampled_from(list(CASES)), st.lists(st.integers(0, 9), max_size=5), st.integers(0, 7))
def test_any_split_gives_the_bits_of_sample(case, sizes, warmup):
    target, sampler, options = CASES[case]
    chain = sgmc.Chain(target, sampler, seed=1, warmup=warmup, **options)
    draws = np.concatenate([chain.advance(n) for n in (1, *sizes)], axis=1)
    whole = expected(target, sampler, 1 + sum(sizes), warmup=warmup, **options)
    assert np.array_equal(draws, whole.draws) and draws.dtype == whole.draws.dtype
    assert np.array_equal(chain.position, draws[:, -1]) and chain.count == draws.shape[1]


@pytest.mark.parametrize(
    "target, sampler", [(GAUSSIAN, None), (WELL, sgmc.SGLD(0.01)), (GAUSSIAN, sgmc.SGHMC())]
)
def test_the_defaults_are_those_of_sample(target, sampler):
    chain, whole = sgmc.Chain(target, sampler, seed=1), expected(target, sampler, 1000)
    assert np.array_equal(np.hstack([chain.advance(1), chain.advance(999)]), whole.draws)
    assert chain.settings["step_size"] == whole.settings["step_size"]


def test_a_trace_is_that_of_a_run_with_a_longer_warmup():
    sampler = sgmc.HMC(sgmc.PolynomialDecay(2.0, 5, 0.1), 2)
    chain = sgmc.Chain(GAUSSIAN, sampler, warmup=10, thin=2, seed=1, check=False)
    chain.advance(20)
    trace, whole = chain.sample(30), expected(GAUSSIAN, sampler, 30, warmup=50, thin=2)
    assert np.array_equal(trace.draws, whole.draws) and trace.settings["warmup"] == 50
    for name, values in whole.stats.items():
        np.testing.assert_allclose(trace.stats[name], values)


@pytest.mark.parametrize("clone", [copy.copy, lambda chain: pickle.loads(pickle.dumps(chain))])
@pytest.mark.parametrize("case", ["minibatch", "replicas"])
def test_a_copy_or_a_resumed_trace_goes_on_where_the_chain_was(clone, case):
    target, sampler, options = CASES[case]
    chain = sgmc.Chain(target, sampler, warmup=3, check=False, **options)
    chain.advance(2)
    resumed = sgmc.resume(chain.sample(4), target, draws=5).draws[:, 4:]
    other = clone(chain)
    assert np.array_equal(chain.advance(5), resumed) and np.array_equal(other.advance(5), resumed)


def test_a_trace_is_checked():
    with pytest.warns(sgmc.SamplingWarning):
        assert sgmc.Chain(GAUSSIAN, sgmc.SGLD(1e-6), seed=0).sample(200).warnings


def test_position_is_in_the_callers_units_and_can_be_set():
    still = sgmc.SGHMC(1e-9, 1.0, mass=4.0)
    chain = sgmc.Chain(BOUNDED, still, warmup=0, chains=2, init=3.0, seed=0)
    np.testing.assert_allclose(chain.position, [[3], [3]])
    chain.position = [0.5, 7.0]
    np.testing.assert_allclose(chain.position, [[0.5], [7]])
    np.testing.assert_allclose(chain.advance()[:, 0], [[0.5], [7]], rtol=1e-6)
    for wrong in (-1.0, np.nan, [1.0, 2.0, 3.0]):
        with pytest.raises(ValueError, match="position"):
            chain.position = wrong
    with pytest.raises(ValueError, match="read-only"):
        chain.position[0] = 1


def test_the_target_may_change_between_calls():
    mean = np.zeros(1)
    target = sgmc.Target(lambda x: mean - x, lambda x: -(x - mean) @ (x - mean) / 2, dim=1)
    chain = sgmc.Chain(target, sgmc.HMC(0.5, 3), warmup=0, seed=0)
    chain.advance(5)
    mean += 20
    assert np.all(np.abs(chain.advance(10)[:, -1] - 20) < 5)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, ZeroDivisionError])
def test_an_exception_loses_no_draw_and_repeats_none(kind):
    calls = []

    def gradient(x):
        calls.append(x)
        if len(calls) == 50:
            raise kind
        return -x

    target, sampler = sgmc.Target(gradient, dim=2), sgmc.SGHMC(0.2, 1.0)
    chain = sgmc.Chain(target, sampler, warmup=2, seed=1)
    parts = [chain.advance(3)]
    with pytest.raises(kind) as caught:
        chain.advance(20)
    parts += [caught.value.trace.draws]
    assert parts[1].shape[1] and np.array_equal(chain.position, parts[1][:, -1])
    parts += [chain.advance(25 - chain.count)]
    assert np.array_equal(np.hstack(parts), expected(target, sampler, 25, warmup=2).draws)


def test_it_goes_on_after_ctrl_c_has_stopped_its_threads(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    chain = sgmc.Chain(WELL, sgmc.SGLD(0.01), warmup=0, seed=1, threads=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cpu, "SHARED_WORK", 0)
        patch.setattr("concurrent.futures.Future.result", interrupt)
        chain.advance(5)
    assert np.array_equal(chain.advance(5), expected(WELL, sgmc.SGLD(0.01), 5, warmup=0).draws)


def test_a_diverged_chain_can_be_moved_back():
    chain = sgmc.Chain(sgmc.DoubleWell(), sgmc.SGLD(0.01), warmup=0, init=9.0, seed=0)
    for _ in range(2):
        with pytest.raises(sgmc.DivergenceError):
            chain.advance(50)
    chain.position = 1.0
    assert np.abs(chain.advance(50)).max() < 3


def test_it_refuses_to_be_advanced_twice_at_once():
    chains = []
    target = sgmc.Target(lambda x: -x if not chains else chains[0].advance(), dim=1)
    chains.append(sgmc.Chain(target, sgmc.SGLD(0.1), warmup=0))
    with pytest.raises(RuntimeError, match="being advanced already"):
        chains[0].advance()
