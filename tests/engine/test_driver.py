"""A seed fixes the bits, however the driver cuts a run into chunks and shares it among threads."""

import numpy as np
import pytest
from backend_cases import DECAY, SAMPLERS, TARGETS, run
from pairwise import each_pair
from support import DTYPES, regression

import sgmc
from sgmc._engine.backends import Backend


@pytest.mark.usefixtures("isa")
@each_pair(sampler=SAMPLERS, target=["gaussian", "noisy", "regression"], dtype=DTYPES)
def test_bits_ignore_threads_chunks_and_other_chains(target, sampler, dtype, monkeypatch):
    monkeypatch.setattr("sgmc._engine.backends.cpu.SHARED_WORK", 0)
    target, sampler = TARGETS[target], SAMPLERS[sampler]
    # More than a tile holds, which for a regression is at most four.
    chains, options = 14 if target.n_rows else 70, {"draws": 30, "dtype": dtype}
    if target.n_rows and not getattr(sampler, "metropolis", False):
        options["minibatch"] = 4
        if isinstance(sampler, sgmc.SGLD):
            options["minibatch"] = sgmc.Minibatch(4, control_variate=1, recentre=7)
    whole = run(target, sampler, chains=chains, threads=1, **options)
    assert np.array_equal(run(target, sampler, chains=1, **options).draws, whole.draws[:1])
    monkeypatch.setattr(Backend, "chunk_seconds", 0)
    monkeypatch.setattr("sgmc._engine.backends.Backend.work", lambda *_: 1e6)
    pieces = run(target, sampler, chains=chains, threads=3, **options)
    assert np.array_equal(pieces.draws, whole.draws)
    assert all(np.array_equal(pieces.stats[name], whole.stats[name]) for name in whole.stats)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("noise", [0, 1])
def test_a_lone_scalar_chain_has_the_bits_it_has_in_a_tile(noise, dtype):
    target, sampler = sgmc.DoubleWell(noise), sgmc.SGHMC(0.1, 3.0, 500)
    lone, tile = (run(target, sampler, chains=n, threads=1, dtype=dtype) for n in (1, 20))
    assert np.array_equal(lone.draws, tile.draws[:1])


@pytest.mark.parametrize("rows", [300, 60_000])
def test_tuned_bits_ignore_threads(rows):
    model = sgmc.GLM(*regression("logistic", rows, 6))
    one, three = (sgmc.sample(model, draws=50, seed=1, threads=n, check=False) for n in (1, 3))
    assert np.array_equal(one.draws, three.draws)


def test_thinning_and_warmup_select_from_one_chain(backend):
    def chain(**options):
        return run(sgmc.DoubleWell(), sgmc.SGLD(DECAY), backend=backend, **options)

    every, some = chain(draws=50, warmup=0, thin=1), chain(draws=9, warmup=5, thin=5)
    assert np.array_equal(some.draws, every.draws[:, 9::5])
    assert np.array_equal(some.stats["step_size"], DECAY(np.arange(9, 50, 5)))


@pytest.mark.parametrize("progress", [True, False, None])
def test_progress_bar(progress, capsys):
    sgmc.sample(sgmc.DoubleWell(), sgmc.HMC(0.1, 10), seed=0, progress=progress, check=False)
    assert ("100%" in capsys.readouterr().err) == bool(progress)
