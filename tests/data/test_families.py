"""The families' compiled formulas, and their expansions."""

import numpy as np
import pytest
import scipy.special
from support import FAMILIES, assert_correct, regression

import sgmc
from sgmc._data.families import PoissonFamily
from sgmc._models.glm.derivatives import value_and_gradient


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("name", FAMILIES)
def test_compiled_terms_match_the_formulas(name):
    model = sgmc.GLM(*regression(name, 37), name)
    family, (X, y, _, _) = model._density.family, model._density.rows
    etas = model._density.predictors(X, None, np.linspace([-2, 1], [1, -0.5], model.dim).T)
    constants = []
    for eta in etas.swapaxes(0, 1):
        value, scores, curvature = family.terms(y, eta)
        np.testing.assert_allclose(scores, family.scores(y, eta), 1e-9, 1e-9)
        np.testing.assert_array_equal(scores, family.quick_scores(y, eta))
        np.testing.assert_allclose(curvature, family.curvature(y, eta), 1e-9, 1e-9)
        constants.append(value - family.log_likelihood(y, eta))
    np.testing.assert_allclose(*constants, atol=1e-9)


def test_a_well_fitted_logistic_row_keeps_its_digits():
    family = sgmc.GLM(*regression("logistic"))._density.family
    _, scores, curvature = family.terms(np.array([1.0, 0]), np.array([[50.0, -50]]))
    np.testing.assert_allclose(scores[0] / np.exp(-50), [1, -1])
    np.testing.assert_allclose(curvature[0, 0], -np.exp(-50))


def test_counts_close_to_poisson_are_sampled_on_minibatches():
    """The dispersion's log has a long tail, over which an expansion in that log is of no use."""
    X, y = regression("poisson", 40_000, 2)
    model = sgmc.GLM(X, y, "negative_binomial")
    trace, fit = sgmc.sample(model, seed=0), sgmc.laplace(model)
    assert trace.settings["minibatch"].size < 200 and not trace.warnings
    # The coefficients are Gaussian, and all but independent of the dispersion.
    logs = np.log(fit.mode[-1]) + np.linspace(-8, 3, 45)
    points = [np.append(fit.mode[:-1], s) for s in logs]
    heights = np.array([value_and_gradient(model._density, x, map)[0] for x in points])
    mass = scipy.special.softmax(heights)
    mean = mass @ np.exp(logs)
    sd = (mass @ (np.exp(logs) - mean) ** 2) ** 0.5
    assert_correct(trace, np.append(fit.mode[:-1], mean), np.append(fit.sd[:-1], sd))


def test_a_family_that_the_kernels_lack_is_refused():
    class Unlisted(PoissonFamily):
        name, code = "unlisted", 99

    with pytest.raises(NotImplementedError, match="unlisted family has no line"):
        Unlisted().terms(np.zeros(1), np.zeros((1, 1)))
