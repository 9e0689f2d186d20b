"""The compiled loops agree with the NumPy ones, to rounding."""

import pytest
from backend_cases import SAMPLERS, TARGETS, assert_backends_agree
from support import FAMILIES, regression

import sgmc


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
