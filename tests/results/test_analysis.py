"""What an analysis asks of a trace: parts of it, single rows, plots on given axes, and ArviZ."""

import arviz
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special, stats
from support import regression

import sgmc

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"x": rng.normal(size=30), "group": list("abc") * 10, "n": rng.integers(0, 9, 30)},
    index=[f"site {i}" for i in range(30)],
)
TABLE["hits"] = rng.binomial(TABLE.n, special.expit(TABLE.x))
TRIALS = "cbind(hits, n - hits) ~ x + group"
LINE = sgmc.Gaussian([0, 1], [1, 2], gradient_noise=1)
DECAYING = sgmc.sample(
    LINE, sgmc.SGLD(sgmc.PolynomialDecay(0.1, 1, 0.3)), draws=30, thin=3, seed=0, check=False
)


def short(model, draws=40):
    return sgmc.sample(model, draws=draws, chains=2, seed=0, check=False)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sets(st.integers(0, 3), min_size=1).map(sorted), st.integers(-30, 29), st.integers(1, 5))
def test_a_part_keeps_its_draws_with_their_weights(chains, first, every):
    part = DECAYING[chains, first::every]
    draws, steps = DECAYING.draws[chains, first::every], DECAYING.stats["step_size"][first::every]
    assert np.array_equal(part.draws, draws)
    np.testing.assert_allclose(part.mean(), np.average(draws.mean(axis=0), 0, steps))
    assert (part.settings["chains"], part.settings["draws"]) == draws.shape[:2]
    last = part._result.warmup + len(steps) * part._result.thin - 1
    assert steps[-1] == pytest.approx(0.1 * (1 + last) ** -0.3)


def test_parts_of_a_stored_run_stay_on_disk_and_keep_its_warnings(tmp_path):
    with pytest.warns(sgmc.SamplingWarning, match="too few"):
        trace = sgmc.sample(sgmc.DoubleWell(), sgmc.HMC(0.1, 5), draws=20, store=tmp_path / "run")
    part = sgmc.load(tmp_path / "run")[1:, 4:][[0, 1], ::2]
    assert isinstance(part.draws, np.memmap)
    assert np.array_equal(part["x"], trace["x"][1:3, 4::2])
    assert np.array_equal(part.stats["acceptance"], trace.stats["acceptance"][1:3])
    assert part.warnings == [f"Of the whole run: {trace.warnings[0]}"]


def test_wrong_keys_are_explained():
    for key in (0, slice(10, None), ["x0", "x1"], (0, 3), (0, slice(None), 1)):
        with pytest.raises(TypeError, match=r"trace\[:, 500::2\]"):
            DECAYING[key]
    for key in (np.s_[:, 30:], np.s_[:, ::-1], np.s_[[1, 0], :], np.s_[[1, 1], :], np.s_[4, :]):
        with pytest.raises(IndexError):
            DECAYING[key]
    with pytest.raises(KeyError, match="Did you mean 'x1'"):
        DECAYING["x11"]
    with pytest.raises(KeyError, match=r"columns are 'mean'.*to_pandas"):
        DECAYING.summary()["x1"]
    assert "x1" in DECAYING and "y" not in DECAYING
    with pytest.raises(ValueError, match="sliced"):
        sgmc.resume(DECAYING[:, 10:], LINE, draws=5)


def test_new_rows_in_any_form():
    frame = TABLE[["x", "n"]]
    for model in (sgmc.GLM(frame, TABLE.hits > 1), sgmc.GLM.from_formula("I(hits>1) ~ x+n", TABLE)):
        trace, row = short(model), TABLE.iloc[4]
        expected = trace.predict(TABLE)
        np.testing.assert_allclose(trace.predict(), expected)
        for one in (row, row[::-1], row.to_dict(), [row.to_dict()], TABLE.to_records()[4]):
            np.testing.assert_allclose(trace.predict(one), expected[4:5])
        np.testing.assert_allclose(trace.predict(TABLE.to_dict("records")), expected)
        grid = trace.predict({"n": 2, "x": TABLE.x})
        np.testing.assert_allclose(grid, trace.predict(TABLE.assign(n=2)))
        with pytest.raises(ValueError, match="column 'n'"):
            trace.predict(row.drop("n"))
    unnamed = short(sgmc.GLM(frame.to_numpy(), TABLE.hits > 1))
    np.testing.assert_allclose(unnamed.predict(frame.iloc[4]), unnamed.predict()[4:5])
    np.testing.assert_allclose(unnamed.predict(sparse.dok_array(frame)), unnamed.predict())
    # Where the model reads one column, a Series may be that column.
    single = short(sgmc.GLM(TABLE.x, TABLE.hits > 1))
    np.testing.assert_allclose(single.predict(TABLE.x), single.predict())
    np.testing.assert_allclose(single.predict(TABLE.iloc[4]), single.predict()[4:5])


def test_counts_of_trials_are_their_trials_one_by_one():
    long = TABLE.loc[TABLE.index.repeat(TABLE.n)]
    long["y"] = long.groupby(level=0).cumcount().to_numpy() < long.hits.to_numpy()
    counted = sgmc.GLM.from_formula(TRIALS, TABLE, "probit", offset="x / 2")
    spelt = sgmc.GLM.from_formula("y ~ x + group", long, "probit", offset="x / 2")
    points = np.random.default_rng(1).normal(size=(3, 4))
    np.testing.assert_allclose(counted.gradient(points), spelt.gradient(points))
    assert f"{len(long)} trials in 30 rows" in str(counted)


def test_counts_of_trials_predict_as_binomials():
    trace = short(sgmc.GLM.from_formula(TRIALS, TABLE), 500)
    n, hits, p = TABLE.n.to_numpy(), TABLE.hits.to_numpy(), trace.predict(per_draw=True)
    exact = stats.binom.logpmf(hits, n, p)
    np.testing.assert_allclose(
        trace.log_predictive_density(TABLE), np.log(np.exp(exact).mean(axis=0)), atol=1e-9
    )
    data = trace.to_arviz(log_likelihood=True, posterior_predictive=True, seed=0)
    assert np.array_equal(data.observed_data["y"], hits)
    np.testing.assert_allclose(data.log_likelihood["y"].values.reshape(p.shape), exact, atol=1e-9)
    simulated = data.posterior_predictive["y"].values.reshape(p.shape)
    assert np.array_equal(simulated, trace.predict(TABLE, kind="response", seed=0))
    z = ((simulated - n * p)[:, n > 0] / np.sqrt((n * p * (1 - p))[:, n > 0])).ravel()
    assert abs(z.mean()) < 4 / len(z) ** 0.5 and abs(z.var() - 1) < 4 * (z**2).std() / len(z) ** 0.5
    np.testing.assert_allclose(trace.predict(kind="response", interval=0.5).mean, n * p.mean(0))


def test_bad_counts_of_trials_are_named():
    for message, formula, options in [
        ("row 0 holds", "cbind(hits, -1 - n) ~ x", {}),
        ("whole and not negative", "cbind(hits, x**2) ~ 1", {}),
        (r"cbind\(successes, failures\)", "cbind(hits, n, n) ~ x", {}),
        (r"cbind\(successes, failures\)", "I(hits / (n + 1)) ~ x", {"weights": "n"}),
        ("logistic or probit", TRIALS, {"family": "poisson"}),
        ("no weights", TRIALS, {"weights": "n"}),
    ]:
        with pytest.raises(ValueError, match=message):
            sgmc.GLM.from_formula(formula, TABLE, **options)


def test_loo_against_the_exact_answer():
    X, y = regression("gaussian")
    X, y = X[:60], y[:60]
    trace = sgmc.sample(sgmc.GLM(X, y, "gaussian", sgmc.Flat(), sgmc.Flat()), seed=0)
    loo = arviz.loo(trace.to_arviz(log_likelihood=True), pointwise=True)
    leverage = np.diag(hat := X @ np.linalg.pinv(X))
    residual, df = y - hat @ y, len(y) - 2 - X.shape[1]
    variance = (residual @ residual - residual**2 / (1 - leverage)) / df / (1 - leverage)
    exact = stats.t.logpdf(residual / (1 - leverage), df, scale=variance**0.5)
    # The worst row's importance weights have an sd of about 1, over some 2,000 effective draws.
    each = loo["loo_i"] if isinstance(loo, pd.Series) else loo.elpd_i
    np.testing.assert_allclose(each, exact, atol=4 / 2000**0.5)


def test_the_log_likelihood_of_weighted_rows_and_of_a_model():
    y, w = TABLE.hits.to_numpy(), 1 + TABLE.n.to_numpy()
    trace = short(sgmc.GLM(np.ones(30), y, "poisson", offset=TABLE.x, weights=w))
    exact = w * stats.poisson.logpmf(y, np.exp(trace.draws + TABLE.x.to_numpy()))
    np.testing.assert_allclose(trace.to_arviz(log_likelihood=True).log_likelihood["y"], exact)

    own = sgmc.Model(lambda t, y: (y - t)[:, None], lambda t, y: -((y - t) ** 2) / 2, data=y, dim=1)
    trace = sgmc.sample(own, sgmc.MALA(0.02), draws=10, seed=0, check=False)
    exact = -((y - trace.draws) ** 2) / 2
    np.testing.assert_allclose(trace.to_arviz(log_likelihood=True).log_likelihood["y"], exact)
    with pytest.raises(ValueError, match="cannot simulate"):
        trace.to_arviz(posterior_predictive=True)


def test_plots_go_on_the_callers_axes():
    trace = short(sgmc.GLM.from_formula("I(hits > 1) ~ x + group", TABLE))
    figure, axes = plt.subplots(2, 4)
    drawn = [
        trace.plot_traces("x", ax=axes[0, 0]),
        trace.plot_marginals("group", ax=axes[0, 1:]),
        trace.plot_pairs(["x", "Intercept"], ax=axes[1, 0]),
        trace.plot_schedule(ax=axes[1, 1]),
        trace.plot_prediction(row=2, kind="response", seed=0, ax=axes[1, 2]),
    ]
    assert all(each is figure for each in drawn)
    assert np.array_equal(axes[0, 0].lines[1].get_ydata(), trace["x"][1])
    assert [axis.get_xlabel() for axis in axes[0, 1:]] == ["group[T.b]", "group[T.c]", ""]
    assert np.array_equal(axes[1, 0].collections[0].get_offsets()[:, 0], trace["x"].ravel())
    with pytest.raises(ValueError, match="4 panels, but ax has 1"):
        trace.plot_traces(ax=axes[1, 3])
    plt.close(figure)


@pytest.mark.parametrize(
    "formula, family, name, shown",
    [
        ("hits ~ x * C(group)", "poisson", "group", ["C(group)[T.b]", "C(group)[T.c]"]),
        ("hits ~ C(I(n > 3), Sum)", "poisson", "I(n > 3)", ["C(I(n > 3), Sum)[S.False]"]),
        ("hits ~ x * group", "poisson", "group", ["group[T.b]", "group[T.c]"]),
        ("group ~ x * C(n > 3)", "softmax", "n > 3", ["b:C(n > 3)[T.True]", "c:C(n > 3)[T.True]"]),
        ("group ~ n * x", "softmax", "x", ["b:x", "c:x"]),
    ],
)
def test_a_term_is_plotted_by_its_own_name(formula, family, name, shown):
    model = sgmc.GLM.from_formula(formula, TABLE, family)
    trace = sgmc.sample(model, sgmc.SGLD(1e-4), draws=10, seed=0, check=False)
    figure = trace.plot_marginals(name)
    assert [axis.get_xlabel() for axis in figure.axes] == shown
    plt.close(figure)


def test_a_target_with_no_predictions_names_the_way_to_make_them():
    with pytest.raises(TypeError, match=r"a GLM or an MLP.*trace\.mean\(function\)"):
        DECAYING.predict()


def test_a_noisy_sampler_with_no_threshold_still_plots_its_schedule():
    figure = sgmc.sample(LINE, sgmc.SGNHT(0.1), draws=20, seed=0, check=False).plot_schedule()
    assert [axis.get_ylabel() for axis in figure.axes] == ["step size"]
    plt.close(figure)


def test_the_threshold_follows_rmsprop():
    target = sgmc.Gaussian([0], [1], gradient_noise=100)
    sampler = sgmc.SGLD(0.01, preconditioner=sgmc.RMSprop(decay=0.999))
    trace = sgmc.sample(target, sampler, draws=200, warmup=6000, seed=0, check=False)
    # s^2 is 1/100, so alpha is h 100 / 2. It is estimated from 4,000 squared normals.
    assert trace.sampling_threshold().alpha[0] == pytest.approx(0.5, rel=4 * (2 / 4000) ** 0.5)
