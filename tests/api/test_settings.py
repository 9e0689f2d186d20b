"""Bad settings are refused before any sampling, by name."""

import numpy as np
import pytest
from support import regression

import sgmc

WELL = sgmc.DoubleWell()
MODEL = sgmc.GLM(*regression("logistic", 50))
STEP = sgmc.SGLD(0.01)


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf, "1", 1j])
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("step_size", sgmc.SGLD),
        ("step_size", sgmc.SGHMC),
        ("step_size", sgmc.HMC),
        ("mass", lambda v: sgmc.HMC(mass=v)),
        ("mass", lambda v: sgmc.SGHMC(mass=[1, v])),
        ("n_steps", lambda v: sgmc.HMC(n_steps=v)),
        ("minibatch", sgmc.Minibatch),
        ("minibatch", lambda v: sgmc.sample(MODEL, STEP, minibatch=v)),
        ("draws", lambda v: sgmc.sample(WELL, STEP, draws=v)),
        ("thin", lambda v: sgmc.sample(WELL, STEP, thin=v)),
        ("chains", lambda v: sgmc.sample(WELL, STEP, chains=v)),
        ("threads", lambda v: sgmc.sample(WELL, STEP, threads=v)),
        ("step_size", lambda v: sgmc.sample(WELL, sgmc.SGLD(lambda t: v))),
        ("sd", lambda v: sgmc.Normal(0, v)),
        ("scale", lambda v: sgmc.Cauchy(0, v)),
        ("cov", lambda v: sgmc.Gaussian(0, v)),
    ],
)
def test_what_must_be_positive(name, make, bad):
    with pytest.raises((ValueError, TypeError), match=name):
        make(bad)


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("temperature", lambda: sgmc.SGLD(temperature=-1)),
        ("friction", lambda: sgmc.SGHMC(friction=-1)),
        ("integrator", lambda: sgmc.SGHMC(integrator="verlet")),
        ("scheme", lambda: sgmc.Minibatch(5, "random")),
        ("control_variate", lambda: sgmc.Minibatch(5, control_variate=3)),
        ("whole number", lambda: sgmc.Minibatch(2.5)),
        ("t starts at 0", lambda: sgmc.PolynomialDecay(1, 0, 0.5)),
        ("more than the 50 rows", lambda: sgmc.sample(MODEL, STEP, minibatch=51)),
        ("rows of data", lambda: sgmc.sample(WELL, STEP, minibatch=5)),
        (
            "friction is too low",
            lambda: sgmc.sample(WELL, sgmc.SGHMC(0.1, 0.19, 1, None, 4, "euler")),
        ),
        ("friction is too low", lambda: sgmc.sample(WELL, sgmc.SGHMC(0.1, 0.19, 1, None, 4))),
        ("AMAGOLD", lambda: sgmc.sample(MODEL, sgmc.HMC(0.1, 5), minibatch=10)),
        ("AMAGOLD", lambda: sgmc.sample(sgmc.Target(np.negative, dim=1), sgmc.HMC())),
        (r"mass has shape \(2,\)", lambda: sgmc.sample(MODEL, sgmc.HMC(0.1, 5, [1, 2]))),
        ("positive definite", lambda: sgmc.sample(MODEL, sgmc.HMC(0.1, 5, np.ones((3, 3))))),
        ("symmetric", lambda: sgmc.Gaussian([0, 0], [[1, 0.5], [0, 1]])),
        ("do not fit", lambda: sgmc.Gaussian([0, 0], np.eye(3))),
        (r"init has shape \(2,\)", lambda: sgmc.sample(MODEL, STEP, init=[0, 0])),
        ("init must be finite", lambda: sgmc.sample(WELL, STEP, init=np.nan)),
        ("warmup", lambda: sgmc.sample(WELL, STEP, warmup=-1)),
        ("seed", lambda: sgmc.sample(WELL, STEP, seed=-1)),
        ("backend", lambda: sgmc.sample(WELL, STEP, backend="gpu")),
        ("dtype", lambda: sgmc.sample(WELL, STEP, dtype="float16")),
        ("sampler must be", lambda: sgmc.sample(WELL, sgmc.SGLD)),
        ("sgmc.Target", lambda: sgmc.sample(np.negative)),
        (
            "prior has 2 values",
            lambda: sgmc.GLM(*regression("logistic"), prior=sgmc.Normal(0, [1, 2])),
        ),
        ("no scale parameter", lambda: sgmc.GLM(*regression("logistic"), scale_prior=sgmc.Flat())),
        ("family", lambda: sgmc.GLM(*regression("logistic"), "binomial")),
        (r"320,000\.0 GB.*thin.*store", lambda: sgmc.sample(WELL, draws=10**13)),
    ],
)
def test_errors_name_the_cause(message, make):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_limits_themselves_are_allowed():
    options = {"draws": 5, "seed": 0, "check": False}
    edge = sgmc.SGHMC(0.1, 0.2, noise_variance=4, integrator="euler")
    assert np.isfinite(sgmc.sample(WELL, edge, **options).draws).all()
    over = sgmc.sample(MODEL, STEP, minibatch=sgmc.Minibatch(80, "replacement"), **options)
    assert over.settings["minibatch"].size == 80
    whole, plain = (sgmc.sample(MODEL, STEP, minibatch=size, **options) for size in (50, None))
    np.testing.assert_allclose(whole.draws, plain.draws)


def test_a_subclass_of_a_schedule_is_asked_one_iteration_at_a_time():
    class Halved(sgmc.PolynomialDecay):
        def __call__(self, t):
            return self.a if t < 2 else self.a / 2

    sampler = sgmc.SGLD(Halved(0.02, 1, 0))
    trace = sgmc.sample(sgmc.DoubleWell(), sampler, draws=3, warmup=0, seed=0, check=False)
    assert trace.stats["step_size"].tolist() == [0.02, 0.02, 0.01]


def test_slips_in_the_kind_of_a_setting():
    assert sgmc.HMC(metropolis=np.False_).metropolis is False
    with pytest.raises(TypeError, match="step_size must be a number"):
        sgmc.SGLD(sgmc.PolynomialDecay)
    with pytest.raises(TypeError, match="init must be"):
        sgmc.sample(sgmc.Gaussian([0, 0], 1), init=[[1, 2], [3]])
