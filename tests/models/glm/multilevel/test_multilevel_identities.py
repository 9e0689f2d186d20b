"""Each path through the sampler gives draws that meet the identities of the exact posterior."""

import numpy as np
import pytest
from multilevel_cases import FAMILIES
from multilevel_truth import SCALES, Truth, simulate, stated_model
from scipy import stats
from support import assert_mean

import sgmc
from sgmc._models.glm.multilevel import pilot, system

ROWS, CHAINS, DRAWS = 48, 100, 200
slow = pytest.mark.slow


def small_table(family):
    """`g` is nested in `mid`, and that in `top`. `h` is crossed with them. The levels differ in
    size, no column is centred, and `f` has a common level and five rare ones."""
    rng = np.random.default_rng(FAMILIES.index(family))
    g = rng.permutation(np.repeat(np.arange(8), [1, 9, 4, 6, 12, 3, 8, 5]))
    h, x = rng.permutation(ROWS) % 3, rng.normal(0.8, 1, ROWS)
    w = 0.5 * x + rng.normal(-1, 0.6, ROWS)
    f = rng.permutation(np.repeat(list("abcdefg"), [12, 15, 2, 3, 4, 5, 7]))
    of_g = rng.normal(0, [[0.7], [0.3]], (2, 8))
    eta = (0.3 + of_g[1, g]) * x + of_g[0, g] + 0.4 * (h - 1)
    y = simulate(family, eta, 0.7, rng)
    return {"y": y, "x": x, "w": w, "f": f, "g": g, "h": h, "mid": g // 2, "top": g // 4}


def assert_exact(model, truth):
    trace = sgmc.sample(model, chains=CHAINS, draws=DRAWS, seed=0, check=False)
    values = truth.identities(trace)
    assert_mean(values, 0)
    # Or else the test above could pass for want of precision.
    assert np.median(values.mean(axis=1).std(axis=0)) / np.sqrt(CHAINS) < 0.03


def stated(family, formula):
    table = small_table(family)
    return stated_model(formula, table, family), Truth(table, family)


def each_family(quick, others=FAMILIES):
    return [f if f in quick else pytest.param(f, marks=slow) for f in dict.fromkeys(quick + others)]


# The Gaussian family reads no rows, and all the others share one path that does.
BOTH_PATHS = each_family(["gaussian"], ["poisson"])
# Each has its count of pairs of terms of which one is nested in the other.
DESIGNS = {
    "three columns": ("y ~ x + (x + w | g)", 0),
    "no correlations": ("y ~ x + (x + w || g)", 0),
    "two blocks": ("y ~ x + (1 | g) + (0 + x + w | g)", 0),
    "slopes alone": ("y ~ 0 + w + (0 + x | g) + (0 + w | h)", 0),
    "three crossed": ("y ~ x + (1 | g) + (x | h) + (1 | f)", 0),
    "three deep": ("y ~ x + (1 | top/mid/g)", 3),
    "nested slopes": ("y ~ x + (x | mid) + (x + w | g)", 1),
    "wider parent": ("y ~ x + (x + w | top) + (0 + x | g) + (1 | h)", 1),
    "nested in both": ("y ~ x + (x | mid) + (1 | h) + (1 | mid:h)", 2),
    "sparse and dense": ("y ~ f + x + (1 | g) + (1 | h)", 0),
    "sparse alone": ("y ~ 0 + C(g) + (1 | h)", 0),
}


@pytest.mark.parametrize("family", each_family(["gaussian", "logistic", "student_t"]))
def test_each_family_with_nested_and_crossed_terms(family):
    assert_exact(*stated(family, "y ~ x + (1 | mid) + (x | g) + (1 | h)"))


@pytest.mark.parametrize("family", BOTH_PATHS)
@pytest.mark.parametrize("design", DESIGNS)
def test_designs(design, family):
    formula, nestings = DESIGNS[design]
    model, truth = stated(family, formula)
    assert_exact(model, truth)
    assert len(model._density.fit.system.quadratic.nestings) == nestings


@slow
def test_four_correlated_columns():
    assert_exact(*stated("gaussian", "y ~ x + (x + w + C(top) | f)"))


@pytest.mark.parametrize("family", each_family(["gaussian", "negative_binomial"]))
def test_offsets_and_weights(family):
    table, rng = small_table(family), np.random.default_rng(0)
    # Level 5 of g has no weight at all, and neither has the one row of level 0.
    weights = rng.choice([0, 0.3, 1, 2.5], ROWS) * ~np.isin(table["g"], [0, 5])
    options = {"weights": weights, "offset": rng.normal(0.5, 0.5, ROWS)}
    model = stated_model("y ~ x + (1 | mid) + (x | g)", table, family, **options)
    assert_exact(model, Truth(table, family, **options))


@pytest.mark.parametrize("family", each_family(["logistic"], ["probit"]))
def test_counts_of_trials(family):
    table, rng = small_table(family), np.random.default_rng(0)
    trials = rng.integers(1, 7, ROWS)
    won = rng.binomial(trials, 0.3 + 0.4 * table["y"])
    table |= {"won": won, "lost": trials - won, "y": won / trials}
    model = stated_model("cbind(won, lost) ~ x + (x | g) + (1 | h)", table, family)
    assert_exact(model, Truth(table, family, weights=trials))


def independent(law):
    return lambda beta: law.logpdf(beta).sum(axis=-1)


COV = np.array([[1, -0.2, 0.1], [-0.2, 0.1, 0], [0.1, 0, 0.3]])
PRIORS = {
    "student_t": (sgmc.StudentT(3, 1, 0.3), stats.t(3, 1, 0.3).logpdf),
    "cauchy": (sgmc.Cauchy(0, 0.2), stats.cauchy(0, 0.2).logpdf),
    "laplace": (sgmc.Laplace(0.3, 0.2), stats.laplace(0.3, 0.2).logpdf),
    "flat": (sgmc.Flat(), np.zeros_like),
}


@slow
@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
@pytest.mark.parametrize("kind", PRIORS)
def test_each_kind_of_prior_on_coefficients_sds_and_scale(kind, family):
    table, (prior, density) = small_table(family), PRIORS[kind]
    priors = dict.fromkeys(["prior", "group_prior", "scale_prior"], prior)
    model = stated_model("y ~ x + w + (x | g)", table, family, **priors)
    assert_exact(model, Truth(table, family, lambda b: density(b).sum(axis=-1), density, density))


@pytest.mark.parametrize("family", BOTH_PATHS)
def test_a_correlated_prior_on_the_coefficients(family):
    table, mean = small_table(family), [1, 0, -1]
    model = stated_model("y ~ x + w + (1 | g)", table, family, prior=sgmc.Normal(mean, cov=COV))
    assert_exact(model, Truth(table, family, stats.multivariate_normal(mean, COV).logpdf))


@pytest.mark.parametrize("family", BOTH_PATHS)
def test_priors_of_mixed_kinds_by_name(family):
    table = small_table(family)
    prior = {"Intercept": sgmc.Normal(1, 0.5), "x": sgmc.Laplace(0, 0.1), "w": sgmc.Flat()}
    prior |= {"sd(Intercept|g)": sgmc.Laplace(0, 0.3), "sd(x|g)": sgmc.StudentT(5, 0.5, 0.2)}

    def coefficients(beta):
        return stats.norm.logpdf(beta[:, 0], 1, 0.5) + stats.laplace.logpdf(beta[:, 1], 0, 0.1)

    def sd(sds):
        of_intercept = stats.laplace.logpdf(sds[:, 0], 0, 0.3)
        return np.c_[of_intercept, stats.t.logpdf(sds[:, 1], 5, 0.5, 0.2)]

    model = stated_model("y ~ x + w + (x | g)", table, family, prior=prior)
    assert_exact(model, Truth(table, family, coefficients, sd))


@pytest.mark.parametrize("family", BOTH_PATHS)
def test_the_default_priors_as_the_manual_states_them(family):
    table = small_table(family)
    table["x"] = 20 + 4 * table["x"]
    x, y = table["x"], table["y"]
    if family in SCALES:
        unit, level, sds = y.std(), y.mean(), [2.5 * y.std()] * 2
    else:
        unit, level, sds = 1, np.log(y.mean()), 2 * np.sqrt(ROWS / 2) * np.array([2, 1])

    def coefficients(beta):
        return stats.norm.logpdf(beta @ [[1, 0], [x.mean(), x.std()]], [level, 0], sds).sum(axis=1)

    of_sds, of_scale = (stats.t(3, 0, 2.5 * unit / np.array(s)).logpdf for s in ([1, x.std()], 1))
    truth = Truth(table, family, coefficients, of_sds, of_scale, centre={"x": x.mean()})
    assert_exact(sgmc.GLM.from_formula("y ~ x + (x | mid) + (x | g)", table, family), truth)


@pytest.mark.parametrize("family", each_family(["gaussian"], ["logistic", "student_t"]))
def test_a_mass_that_is_fixed(family, monkeypatch):
    """In the other tests it is made at each move."""
    model, truth = stated(family, "y ~ f + x + (x | g) + (1 | mid)")
    assert all(tuning.mass is None for tuning in model._density.fit.system.tunings)
    monkeypatch.setattr(system, "_is_mass_fixed", lambda *_: True)
    model, truth = stated(family, "y ~ f + x + (x | g) + (1 | mid)")
    assert_exact(model, truth)
    assert all(tuning.mass is not None for tuning in model._density.fit.system.tunings)


@pytest.fixture
def quick_sweeps(monkeypatch):
    """On so few rows the quadratic is poor, so the joint test has much to correct."""
    for name in ("COSTLY_SWEEP", "LEAST_COEFFICIENT_ACCEPTANCE", "LEAST_JOINT_ACCEPTANCE"):
        monkeypatch.setattr(pilot, name, 0)


@pytest.mark.parametrize(
    ("family", "formula"),
    [
        ("logistic", "y ~ x + (1 | g) + (1 | h)"),
        ("poisson", "y ~ x + (1 | mid) + (x | g)"),
        pytest.param("probit", "y ~ f + x + (x + w | g)", marks=slow),
        pytest.param("logistic", "y ~ x + (1 | top/mid/g) + (x || h)", marks=slow),
        pytest.param("poisson", "y ~ x + (x | mid) + (1 | h) + (1 | mid:h)", marks=slow),
    ],
)
def test_quick_sweeps(family, formula, quick_sweeps):
    model, truth = stated(family, formula)
    assert_exact(model, truth)
    assert model._density.fit.system.cycle == pilot.CYCLE > 1


@slow
def test_quick_sweeps_with_weights_a_fixed_mass_and_a_sharp_prior(quick_sweeps, monkeypatch):
    monkeypatch.setattr(system, "_is_mass_fixed", lambda *_: True)
    table, rng = small_table("poisson"), np.random.default_rng(0)
    options = {"weights": rng.choice([0, 0.3, 1, 2.5], ROWS), "offset": rng.normal(0, 0.5, ROWS)}
    prior, density = PRIORS["laplace"]
    model = stated_model("y ~ x + w + (x | g) + (1 | h)", table, "poisson", prior=prior, **options)
    assert_exact(model, Truth(table, "poisson", lambda b: density(b).sum(axis=-1), **options))
    assert model._density.fit.system.cycle == pilot.CYCLE > 1


@slow
def test_every_level_meeting_every_other_in_more_rows_than_a_tile(quick_sweeps):
    rng, (g, h) = np.random.default_rng(0), np.divmod(np.arange(30 * 18), 18)
    x, w = rng.normal(1, 1, (2, len(g)))
    eta = 0.4 * (x - w) + rng.normal(size=30)[g] + rng.normal(0, 0.5, 18)[h]
    table = {"y": simulate("logistic", eta, None, rng), "x": x, "w": w, "g": g, "h": h}
    model = stated_model("y ~ x * w + (1 | g) + (1 | h)", table, "logistic")
    assert_exact(model, Truth(table | {"x:w": x * w}, "logistic"))
    assert model._density.fit.system.cycle == pilot.CYCLE > 1


@pytest.mark.parametrize("family", each_family(["gaussian"], ["logistic", "negative_binomial"]))
def test_each_build(family, isa):
    model, truth = stated(family, "y ~ x + (1 | mid) + (x | g) + (1 | h)")
    assert_exact(model, truth)
    assert model._density.fit.system.cycle == 1
