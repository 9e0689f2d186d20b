"""The passes that set a regression up, and the short way to a large one's mode."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from support import FAMILIES, assert_correct, regression

import sgmc
from sgmc._adapt.optimisation import EXACT, NEAR
from sgmc._data.design import NARROW, design_of
from sgmc._data.summaries import Columns
from sgmc._models.glm import mode
from sgmc._models.glm.derivatives import falls, slope_at
from sgmc._models.glm.row_samples import few_rows

ROWS = 20_000
AWKWARD = ["rare outcome", "rare reference", "weights", "sorted", "outliers", "flat", "sparse"]


@pytest.mark.usefixtures("isa")
@given(
    st.integers(1, 70),
    st.integers(1, 35) | st.sampled_from([NARROW, NARROW + 1, 2 * NARROW + 3]),
    st.sampled_from([-2.0, 0.0, 2.0]),
)
def test_products_and_summaries_of_any_shape(rows, columns, tilt):
    rng = np.random.default_rng([rows, columns])
    X, weights = rng.normal(size=(rows, columns)), rng.uniform(-1, 1, rows) + tilt
    lower = np.tril(rng.normal(size=(columns, columns)))
    for form in (X, scipy.sparse.csr_array(X)):
        np.testing.assert_allclose(design_of(form).sandwich(weights), X.T * weights @ X, atol=1e-11)
        np.testing.assert_allclose(
            design_of(form).squared_norms(lower), ((X @ lower) ** 2).sum(axis=1)
        )
    repeats = np.append(rng.integers(3, size=rows - 1), 1)
    for far in (X + 1e6, X.astype(np.float32)):
        for counts, plain in ((None, far), (1.0 * repeats, far.repeat(repeats, axis=0))):
            plain = plain.astype(float)
            expected = plain.min(axis=0), plain.max(axis=0), plain.mean(axis=0), plain.std(axis=0)
            found = Columns.of(far, "X", None, counts)
            np.testing.assert_allclose(found[:4], expected, 0, 1e-7)
            assert found.total == len(plain)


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


def awkward(case):
    """Data of which an even sample would miss what matters."""
    X, y = regression(case if case in FAMILIES else "logistic", ROWS)
    rng, options = np.random.default_rng(1), {"family": case if case in FAMILIES else "logistic"}
    few = np.isin(np.arange(ROWS), rng.choice(ROWS, 12))
    X = np.c_[X, few]
    if case == "rare outcome":
        y = rng.random(ROWS) < 0.002 * np.exp(X[:, 1])
    elif case == "rare reference":
        side = rng.random(ROWS) < 0.5
        X = np.c_[X[:, :3], side & ~few, ~side & ~few]
    elif case == "weights":
        options["weights"] = (rng.random(ROWS) < 0.7) * rng.lognormal(0, 1.5, ROWS)
    elif case == "sorted":
        X, y = X[np.argsort(y)] * [1, 1e-6, 1e6, 1] + [0, 0, 1e10, 0], np.sort(y)
    elif case == "outliers":
        y, options["family"] = y + 1e4 * np.roll(few, 1), "gaussian"
    elif case == "flat":
        options["prior"] = sgmc.Flat()
    elif case == "sparse":
        X = scipy.sparse.csr_array(X)
    return sgmc.GLM(X, y, **options)


@pytest.mark.parametrize("case", [*FAMILIES, *AWKWARD])
def test_a_few_rows_lead_to_the_same_mode(case, monkeypatch):
    model, expand, rows_read = awkward(case), mode.expand_regression, []

    def counted(model, *arguments, **options):
        rows_read.append(model.n_rows)
        return expand(model, *arguments, **options)

    monkeypatch.setattr(mode, "expand_regression", counted)
    quick = model._density.laplace(map).metric
    assert rows_read[0] < ROWS / 2 and rows_read.count(ROWS) <= 2
    monkeypatch.setattr(mode, "few_rows", lambda _: None)
    exact = model._density.laplace(map, EXACT).metric
    assert (exact.from_target(quick.centre) ** 2).sum() < 1.2 * NEAR
    np.testing.assert_allclose(quick.sds, exact.sds, rtol=0.05)


def miscoded(rows, count, code):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    y = 1 + 0.3 * x + rng.standard_t(4, rows)
    x[1 : 1 + count] = code
    return np.c_[np.ones(rows), x], y


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("count", "code"), [(1, 1e5), (5, 9999), (3, -1e9)])
def test_a_few_far_rows_do_not_trap_a_student_t_regression(form, count, code):
    X, y = miscoded(ROWS, count, code)
    options = {"family": "student_t", "prior": sgmc.Normal(0, 10)}
    fit = sgmc.laplace(sgmc.GLM(form(X), y, **options))
    clean = sgmc.laplace(sgmc.GLM(X[1 + count :], y[1 + count :], **options))
    assert np.all(np.abs(fit.mode - clean.mode) < 2 * clean.sd)


def test_far_rows_are_fitted_where_that_has_more_mass_and_a_tie_is_reported():
    options = {"family": "student_t", "prior": sgmc.Normal(0, 10)}
    assert abs(sgmc.laplace(sgmc.GLM(*miscoded(2000, 20, 9999), **options)).mode[1]) < 1e-3
    with pytest.warns(sgmc.SamplingWarning, match="another mode.*x1 fits some rows"):
        sgmc.laplace(sgmc.GLM(*miscoded(1000, 1, 9999), **options))


def test_a_rare_columns_rows_are_all_among_the_few():
    model = awkward("logistic")
    X, _, _, weights = few_rows(model._density).rows
    assert len(X) < ROWS / 4 and X[:, -1].sum() == model._density.rows.X[:, -1].sum()
    assert weights.sum() == pytest.approx(ROWS, rel=0.03)


def test_only_all_the_rows_decide_whether_a_flat_prior_will_do():
    X, y = regression("logistic", ROWS)
    with pytest.raises(ValueError, match=r"'x1', 'x3', because columns are duplicated"):
        sgmc.laplace(sgmc.GLM(np.c_[X, X[:, 1]], y, prior=sgmc.Flat()))
    y = X[:, 1] > 0
    with pytest.raises(ValueError, match="no proper posterior"):
        sgmc.laplace(sgmc.GLM(X, y, prior=sgmc.Flat()))
    # One row on the wrong side is enough, and this one is not among the few.
    y[1] = not y[1]
    model = sgmc.GLM(X, y, prior=sgmc.Flat())
    assert X[1, 1] not in few_rows(model._density).rows.X[:, 1]
    fit = sgmc.laplace(model)
    assert np.abs(model.gradient(fit.mode) * fit.sd).max() < 1e-3


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("spread", [0.5, 30])
def test_a_fall_from_the_mode_is_never_understated(family, spread):
    model = sgmc.GLM(*regression(family, 500), family)._density
    metric = model.laplace(map, EXACT).metric
    moves = metric.forward(np.random.default_rng(0).normal(0, spread, (4, model.dim)))
    exact = model.log_density(metric.centre[None]) - model.log_density(metric.centre + moves)
    ratio = falls(model, metric, moves, map) / exact
    assert np.all((ratio > 1 - 1e-6) & (ratio < (4 if spread < 1 else 1 + 1e-6)))


def test_counts_close_to_poisson_are_sampled_on_minibatches():
    """The dispersion's log has a long tail, over which an expansion in that log is of no use."""
    X, y = regression("poisson", 40_000, 2)
    model = sgmc.GLM(X, y, "negative_binomial")
    trace, fit = sgmc.sample(model, seed=0), sgmc.laplace(model)
    assert trace.settings["minibatch"].size < 200 and not trace.warnings
    # The coefficients are Gaussian, and all but independent of the dispersion.
    logs = np.log(fit.mode[-1]) + np.linspace(-8, 3, 45)
    points = [np.append(fit.mode[:-1], s) for s in logs]
    heights = np.array([slope_at(model._density, x, map)[0] for x in points])
    mass = scipy.special.softmax(heights)
    mean = mass @ np.exp(logs)
    sd = (mass @ (np.exp(logs) - mean) ** 2) ** 0.5
    assert_correct(trace, np.append(fit.mode[:-1], mean), np.append(fit.sd[:-1], sd))
