"""The compiled sums by which the checks compare stretches of the chains."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgmc._adapt.bias import BATCHES, batch_moments


@pytest.mark.usefixtures("isa")
@given(chains=st.integers(1, 40), draws=st.integers(2, 90), dim=st.integers(1, 20))
def test_they_are_those_of_the_last_equal_stretches_of_each_chain(chains, draws, dim):
    rng = np.random.default_rng([chains, draws, dim])
    x, (centre, scale) = rng.normal(size=(chains, draws, dim)), rng.normal(size=(2, dim))
    z, pieces = (x - centre) * scale, min(draws, math.ceil(BATCHES / chains))
    powers = np.stack([z, abs(z), z**2, z**4], axis=2)
    for found, series in ((batch_moments(x), x), (batch_moments(x, centre, scale), powers)):
        stretches = np.split(series[:, draws % pieces :], pieces, axis=1)
        means = np.concatenate([stretch.mean(axis=1) for stretch in stretches])
        error = means.std(axis=0, ddof=1) / np.sqrt(len(means))
        np.testing.assert_allclose(
            [found.mean, found.of_batches, found.between, found.error],
            [series.mean(axis=(0, 1)), means.mean(axis=0), means.var(axis=0), error],
            atol=1e-12,
        )
