"""A regression's code finds its blocks by name, wherever they lie."""

from copy import copy

import numpy as np
import pytest
from support import regression

import sgmc
from sgmc._adapt.batches import prepare_batches
from sgmc._adapt.optimisation import EXACT
from sgmc._core.parameters import Parameters


@pytest.mark.parametrize("family", ["gaussian", "student_t", "negative_binomial"])
def test_the_scale_may_come_first(family):
    """Only in Python: the kernels take the coefficients first."""
    usual = sgmc.GLM(*regression(family), family)._density
    swapped = copy(usual)
    swapped.parameters = Parameters(dict(reversed(usual.parameters.blocks.items())))
    assert swapped.parameters.names() == (usual.names[-1], *usual.names[:-1])

    def measured(model):
        fit = model.laplace(map, EXACT)
        x = fit.metric.centre[None] + 0.1
        batches = prepare_batches(model, sgmc.Minibatch(8, "weighted", 2), fit, map)
        estimate = model.batch_gradient(x, np.arange(8)[None], np.full((1, 8), 25), fit.expansion)
        vectors = x, fit.metric.sds, model.gradient(x), estimate, model.start(), model.limit()
        return np.vstack(vectors), batches.alias["scale"][:, 0], model.log_density(x)

    expected, found = measured(usual), measured(swapped)
    np.testing.assert_allclose(found[0], np.roll(expected[0], 1, axis=1), rtol=1e-4)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-3)
    np.testing.assert_allclose(found[2], expected[2], rtol=1e-6)
