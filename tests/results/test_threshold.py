"""The sampling threshold."""

import numpy as np
import pytest
from support import toy_logistic

import sgmc


def test_sampling_threshold():
    model, X, y = toy_logistic()
    decay = sgmc.PolynomialDecay(1e-2, 1, 0.55)
    options = {
        "minibatch": sgmc.Minibatch(31, "replacement"),
        "warmup": 0,
        "seed": 0,
        "check": False,
    }
    trace = sgmc.sample(model, sgmc.SGLD(decay), draws=40_000, **options)
    found = trace.sampling_threshold(ess=1000)
    scores = X * (y - trace.predict(X))[:, None]
    expected = (
        decay(np.arange(40_000)) / 2 * 1000**2 / 31 * np.linalg.eigvalsh(np.cov(scores.T))[-1]
    )
    np.testing.assert_allclose(found.alpha, expected, rtol=4 * np.sqrt(2 / 4000))
    assert found.alpha[found.began - 1] >= 0.1 > found.alpha[found.began]
    longer = sgmc.sample(
        model, sgmc.SGLD(decay), draws=(40_000 + found.more_steps) // 10, thin=10, **options
    )
    assert found.ess < 500
    assert longer.sampling_threshold().ess == pytest.approx(1000, rel=0.4)
    assert longer.sampling_threshold(ess=10).more_steps == 0
    assert sgmc.sample(model, sgmc.SGLD(0.01), **options).sampling_threshold().began is None


def test_the_threshold_follows_rmsprop():
    target = sgmc.Gaussian([0], [1], gradient_noise=100)
    sampler = sgmc.SGLD(0.01, preconditioner=sgmc.RMSprop(decay=0.999))
    trace = sgmc.sample(target, sampler, draws=200, warmup=6000, seed=0, check=False)
    # s^2 is 1/100, so alpha is h 100 / 2. It is estimated from 4,000 squared normals.
    assert trace.sampling_threshold().alpha[0] == pytest.approx(0.5, rel=4 * (2 / 4000) ** 0.5)
