"""Bad arguments of `sample` are refused before any sampling, by name."""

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
        ("minibatch", sgmc.Minibatch),
        ("minibatch", lambda v: sgmc.sample(MODEL, STEP, minibatch=v)),
        ("draws", lambda v: sgmc.sample(WELL, STEP, draws=v)),
        ("thin", lambda v: sgmc.sample(WELL, STEP, thin=v)),
        ("chains", lambda v: sgmc.sample(WELL, STEP, chains=v)),
        ("threads", lambda v: sgmc.sample(WELL, STEP, threads=v)),
    ],
)
def test_what_must_be_positive(name, make, bad):
    with pytest.raises((ValueError, TypeError), match=name):
        make(bad)


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("scheme", lambda: sgmc.Minibatch(5, "random")),
        ("control_variate", lambda: sgmc.Minibatch(5, control_variate=3)),
        ("whole number", lambda: sgmc.Minibatch(2.5)),
        ("more than the 50 rows", lambda: sgmc.sample(MODEL, STEP, minibatch=51)),
        ("rows of data", lambda: sgmc.sample(WELL, STEP, minibatch=5)),
        (r"init has shape \(2,\)", lambda: sgmc.sample(MODEL, STEP, init=[0, 0])),
        ("init must be finite", lambda: sgmc.sample(WELL, STEP, init=np.nan)),
        ("warmup", lambda: sgmc.sample(WELL, STEP, warmup=-1)),
        ("seed", lambda: sgmc.sample(WELL, STEP, seed=-1)),
        ("backend", lambda: sgmc.sample(WELL, STEP, backend="gpu")),
        ("dtype", lambda: sgmc.sample(WELL, STEP, dtype="float16")),
        ("sampler must be", lambda: sgmc.sample(WELL, sgmc.SGLD)),
        ("sgmc.Target", lambda: sgmc.sample(np.negative)),
        (r"320,000\.0 GB.*thin.*store", lambda: sgmc.sample(WELL, draws=10**13)),
    ],
)
def test_errors_name_the_cause(message, make):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_limits_themselves_are_allowed():
    options = {"draws": 5, "seed": 0, "check": False}
    over = sgmc.sample(MODEL, STEP, minibatch=sgmc.Minibatch(80, "replacement"), **options)
    assert over.settings["minibatch"].size == 80
    whole, plain = (sgmc.sample(MODEL, STEP, minibatch=size, **options) for size in (50, None))
    np.testing.assert_allclose(whole.draws, plain.draws)


def test_a_ragged_init():
    with pytest.raises(TypeError, match="init must be"):
        sgmc.sample(sgmc.Gaussian([0, 0], 1), init=[[1, 2], [3]])
