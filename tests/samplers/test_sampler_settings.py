"""Bad settings of samplers and schedules are refused, by name."""

import numpy as np
import pytest
from support import regression

import sgmc

WELL = sgmc.DoubleWell()
MODEL = sgmc.GLM(*regression("logistic", 50))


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
        ("step_size", lambda v: sgmc.sample(WELL, sgmc.SGLD(lambda t: v))),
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
        ("t starts at 0", lambda: sgmc.PolynomialDecay(1, 0, 0.5)),
        (
            "friction is too low",
            lambda: sgmc.sample(WELL, sgmc.SGHMC(0.1, 0.19, 1, None, 4, "euler")),
        ),
        ("friction is too low", lambda: sgmc.sample(WELL, sgmc.SGHMC(0.1, 0.19, 1, None, 4))),
        ("AMAGOLD", lambda: sgmc.sample(MODEL, sgmc.HMC(0.1, 5), minibatch=10)),
        ("AMAGOLD", lambda: sgmc.sample(sgmc.Target(np.negative, dim=1), sgmc.HMC())),
        (r"mass has shape \(2,\)", lambda: sgmc.sample(MODEL, sgmc.HMC(0.1, 5, [1, 2]))),
        ("positive definite", lambda: sgmc.sample(MODEL, sgmc.HMC(0.1, 5, np.ones((3, 3))))),
    ],
)
def test_errors_name_the_cause(message, make):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_the_least_friction_is_allowed():
    options = {"draws": 5, "seed": 0, "check": False}
    edge = sgmc.SGHMC(0.1, 0.2, noise_variance=4, integrator="euler")
    assert np.isfinite(sgmc.sample(WELL, edge, **options).draws).all()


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
