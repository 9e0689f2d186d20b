"""The backends agree to rounding, and a seed fixes the bits."""

import subprocess
import sys

import numpy as np
import pytest
from support import FAMILIES, regression

import sgmc
from sgmc import _native
from sgmc._engine import driver

DENSE = np.eye(3) + 0.4
DECAY = sgmc.PolynomialDecay(0.05, 2, 0.6, floor=0.01)
SAMPLERS = {
    "sgld": sgmc.SGLD(0.01),
    "sgld-schedules": sgmc.SGLD(DECAY, temperature=lambda t: 1 / (1 + t)),
    "rmsprop-sgld": sgmc.SGLD(0.01, preconditioner=sgmc.RMSprop(0.8)),
    "rmsprop-ubu": sgmc.SGHMC(
        0.05, 2.0, integrator="ubu", preconditioner=sgmc.RMSprop(freeze=False)
    ),
    "ubu": sgmc.SGHMC(DECAY, 2.0, 2, [1, 2, 3], 0.1, "ubu"),
    "sgnht": sgmc.SGNHT(0.05, 1.0, mass=[1, 2, 3]),
    "amagold": sgmc.AMAGOLD(0.05, 0.5, 3, mass=[1, 2, 3]),
    "cyclical": sgmc.SGLD(sgmc.Cyclical(0.005, 7, 0.3)),
    "exchange": sgmc.ReplicaExchange(sgmc.SGHMC(0.05, 2.0), [1, 1.5, 3], swap_every=3),
    "euler": sgmc.SGHMC(0.05, 2.0, 3, noise_variance=0.5, integrator="euler"),
    "baoab": sgmc.SGHMC(0.05, 2.0, mass=2.0, temperature=0.5),
    "baoab-redrawn": sgmc.SGHMC(DECAY, 2.0, 2, mass=[1, 2, 3], noise_variance=0.1),
    "baoab-dense": sgmc.SGHMC(0.05, 2.0, mass=DENSE),
    "hmc": sgmc.HMC(0.6, 3, temperature=2.0),
    "hmc-dense": sgmc.HMC(0.5, 2, mass=DENSE),
    "unadjusted": sgmc.HMC(DECAY, 3, mass=[1, 2, 3], metropolis=False),
}
TARGETS = {
    "gaussian": sgmc.Gaussian([1, 2, 3], DENSE),
    "noisy": sgmc.Gaussian([1, 2, 3], [1, 2, 3], gradient_noise=0.5),
    "mixture": sgmc.GaussianMixture([[0, 1, 2], [1, 0, 0]], [DENSE, np.eye(3)], [1, 2], 0.5),
    "regression": sgmc.GLM(*regression("logistic", 11)),
    "callback": sgmc.Target(lambda x: -(x**3), lambda x: -(x**4).sum() / 4, dim=3),
}


def run(target, sampler, **options):
    options = {
        "draws": 8,
        "warmup": 3,
        "thin": 2,
        "chains": 3,
        "seed": 5,
        "check": False,
        **options,
    }
    return sgmc.sample(target, sampler, **options)


def assert_backends_agree(target, sampler, dtype, **options):
    cpu, plain = (run(target, sampler, backend=b, dtype=dtype, **options) for b in ("cpu", "numpy"))
    assert cpu.draws.dtype == plain.draws.dtype == dtype
    assert np.ptp(cpu.draws, axis=1).max() > 0
    np.testing.assert_allclose(cpu.draws, plain.draws, atol=1e-9 if dtype == "float64" else 2e-3)
    for name, values in cpu.stats.items():
        np.testing.assert_allclose(values, plain.stats[name])


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_backends_agree(target, sampler, dtype):
    assert_backends_agree(TARGETS[target], SAMPLERS[sampler], dtype)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("chains", [1, 13, 75])
@pytest.mark.parametrize("sampler", [sgmc.SGLD(0.01), sgmc.SGHMC(0.1, 3.0, 4), sgmc.HMC(0.3, 4)])
def test_backends_agree_on_scalar_chains(sampler, chains, dtype):
    assert_backends_agree(sgmc.DoubleWell(1.0), sampler, dtype, chains=chains, draws=3)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("family", FAMILIES)
def test_backends_agree_on_regressions(family, dtype):
    model = sgmc.GLM(*regression(family, 97, 5), family, scale_prior=None)
    assert_backends_agree(model, sgmc.HMC(0.08, 2), dtype, init=sgmc.laplace(model).mode)
    for scheme, order in [("shuffle", 0), ("subset", 1), ("replacement", 0), ("weighted", 2)]:
        assert_backends_agree(
            model, sgmc.SGLD(1e-3), dtype, minibatch=sgmc.Minibatch(13, scheme, order)
        )


@pytest.mark.parametrize("sampler", ["sgld", "rmsprop-ubu", "sgnht", "unadjusted"])
def test_backends_agree_on_a_moving_control_variate(sampler, dtype):
    minibatch = sgmc.Minibatch(3, control_variate=1, recentre=4)
    assert_backends_agree(TARGETS["regression"], SAMPLERS[sampler], dtype, minibatch=minibatch)


@pytest.mark.parametrize("columns", [8, 33, 70])
def test_backends_agree_where_rows_are_prefetched(columns):
    model = sgmc.GLM(*regression("logistic", 9000, columns))
    for size in (5, 24, 77):
        assert_backends_agree(model, sgmc.SGLD(1e-5), "float64", minibatch=size, chains=1)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("target", ["gaussian", "noisy", "regression"])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_bits_ignore_threads_chunks_and_other_chains(target, sampler, dtype, monkeypatch):
    monkeypatch.setattr("sgmc._engine.backends.cpu.SHARED_WORK", 0)
    target, sampler = TARGETS[target], SAMPLERS[sampler]
    options = {"draws": 30, "dtype": dtype}
    if target.n_rows and not getattr(sampler, "metropolis", False):
        options["minibatch"] = 4
        if isinstance(sampler, sgmc.SGLD):
            options["minibatch"] = sgmc.Minibatch(4, control_variate=1, recentre=7)
    whole = run(target, sampler, chains=70, threads=1, **options)
    assert np.array_equal(run(target, sampler, chains=1, **options).draws, whole.draws[:1])
    monkeypatch.setattr(driver, "CHUNK_SECONDS", 0)
    monkeypatch.setattr("sgmc._engine.backends.Backend.work", lambda *_: 1e6)
    pieces = run(target, sampler, chains=70, threads=3, **options)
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


@pytest.mark.parametrize("name", [*_native.SUPPORTED, "avx9"])
def test_the_environment_chooses_the_build(name, monkeypatch):
    monkeypatch.setenv("SGMC_ISA", name)
    code = "import sgmc; print(sgmc._native.kernels().__name__)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"{name}_float64" in done.stdout if name != "avx9" else "SGMC_ISA is" in done.stderr


def test_import_loads_no_optional_library():
    code = "import sgmc, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sgmc" in loaded
    assert not {"pandas", "formulaic", "matplotlib", "arviz_stats", "cupy"} & set(loaded)
