"""Student-t regressions whose posterior has several modes."""

import h5py
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from support import assert_mean

import sgmc
from sgmc._data.chunked import wrap


def contaminated(kind, rows, columns, share):
    """Every slope is 3, and the bad rows' responses have nothing to do with their columns."""
    rng = np.random.default_rng(0)
    X, bad = rng.normal(size=(rows, columns)), np.arange(int(share * rows))
    y = 3 * X.sum(axis=1) + rng.normal(size=rows)
    if kind == "cluster":
        X[bad, 0] = 20
    elif kind == "several":
        X[bad, bad % 3] = 30
    elif kind == "code":
        X[bad, 0] = 1e6
    else:
        X[bad] += 3  # far along a diagonal, and hardly so in any one column
    y[bad] = rng.normal(size=len(bad))
    return np.c_[np.ones(rows), X], y


@pytest.mark.parametrize(
    ("kind", "rows", "columns", "share", "df"),
    [
        ("cluster", 200, 1, 0.04, 4),
        ("cluster", 30_000, 1, 0.04, 4),
        ("cluster", 1000, 2, 0.08, 1),
        ("several", 3000, 6, 0.06, 4),
        ("code", 20_000, 3, 0.001, 4),
        ("diagonal", 2000, 20, 0.08, 4),
    ],
)
@pytest.mark.parametrize("form", ["dense", "sparse and weighted"])
def test_bad_leverage_rows_are_taken_for_outliers(kind, rows, columns, share, df, form):
    X, y = contaminated(kind, rows, columns, share)
    weights = None if form == "dense" else np.arange(rows) // 3 % 3
    X = X if form == "dense" else scipy.sparse.csr_array(X)
    fit = sgmc.laplace(sgmc.GLM(X, y, "student_t", weights=weights, df=df))
    assert np.abs(fit.mode[1:-1] - 3).max() < 0.4


def test_a_start_in_the_basin_of_a_negligible_mode_does_no_harm():
    model = sgmc.GLM(*contaminated("cluster", 500, 1, 0.04), "student_t")
    trace = sgmc.sample(model, init=[0, 0, 3], draws=100, seed=0, check=False)
    assert trace["x1"].min() > 2.5


def test_rows_on_disk_lead_to_the_same_mode(tmp_path):
    X, y = contaminated("several", 20_000, 3, 0.04)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        model = sgmc.GLM(X, y, "student_t")
        rows = model._density.rows._replace(X=wrap(file.create_dataset("X", data=X)))
        on_disk = sgmc.laplace(sgmc.GLM._of(model._density.with_rows(rows)))
    np.testing.assert_allclose(on_disk.mode, sgmc.laplace(model).mode)
    assert np.abs(on_disk.mode[1:-1] - 3).max() < 0.2


@pytest.mark.slow
def test_far_rows_beside_a_factor_with_over_a_thousand_levels():
    X, y = contaminated("cluster", 22_000, 1, 0.03)
    levels = scipy.sparse.eye_array(1100, format="csr")[np.arange(len(y)) % 1100]
    design = scipy.sparse.hstack([scipy.sparse.csr_array(X), levels])
    with np.errstate(all="ignore"):
        fit = sgmc.GLM(design, y, "student_t", sgmc.Normal(0, 5))._density.laplace(map)
    assert abs(fit.metric.centre[1] - 3) < 0.2


def split_levels(clusters, rows_each, reference):
    """Level 0 has 300 ordinary rows, and each other level has rows in several clusters."""
    rng = np.random.default_rng(0)
    noise = rng.standard_t(4, rows_each)
    parts = [rng.standard_t(4, 300), *(np.add.outer(own, noise).ravel() for own in clusters)]
    level = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    coding = np.c_[np.ones(len(parts)), np.delete(np.eye(len(parts)), reference, axis=1)]
    return coding, level, np.concatenate(parts)


@pytest.mark.parametrize(
    ("clusters", "rows_each", "reference"),
    [
        ([[0, 9]], 20, 0),
        ([[0, 9]], 20, 1),
        pytest.param([[0, 14, 28]], 2, 0, marks=pytest.mark.slow),
        pytest.param([[0, 11], [-12, 0], [5, 18]], 5, 2, marks=pytest.mark.slow),
    ],
)
def test_split_levels_get_every_mode_at_its_weight(clusters, rows_each, reference):
    """With a flat prior the levels' means are independent given sigma, which quadrature needs."""
    coding, level, y = split_levels(clusters, rows_each, reference)
    model = sgmc.GLM(coding[level], y, "student_t", sgmc.Flat(), sgmc.Flat())
    trace = sgmc.sample(model, chains=16, draws=250, seed=0, check=False)
    assert trace.settings["modes"] == 1 + sum(len(own) - 1 for own in clusters)
    assert not trace.warnings

    grid, sigmas = np.linspace(-18, 34, 1301), np.linspace(0.7, 2.2, 31)[:, None]
    tables = [
        sum(-2.5 * np.log1p(((row - grid) / sigmas) ** 2 / 4) - np.log(sigmas) for row in rows)
        for rows in (y[level == k] for k in range(len(coding)))
    ]
    of_sigma = scipy.special.softmax(scipy.special.logsumexp(tables, axis=2).sum(axis=0))
    given_sigma = scipy.special.softmax(tables, axis=2)
    means, first = trace.draws[..., :-1] @ coding.T, given_sigma @ grid
    assert_mean(means, first @ of_sigma)
    products = first * of_sigma @ first.T
    np.fill_diagonal(products, given_sigma @ grid**2 @ of_sigma)
    assert_mean(means[..., None] * means[..., None, :], products)


@pytest.mark.slow
def test_a_mode_that_fits_one_far_row_gets_its_weight():
    """It is hundreds of times narrower than the mode that takes the row for an outlier."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    y = 1 + 0.3 * x + rng.standard_t(4, 1000)
    x[1] = 9999
    model = sgmc.GLM(np.c_[np.ones(1000), x], y, "student_t", sgmc.Normal(0, 10))
    fit = model._density.laplace(map)
    masses = []
    for metric in (fit.metric, fit.rivals[0].metric):
        u = rng.standard_t(3, (3000, 3))
        points = metric.to_target(u)
        ratios = model._density.log_density(points) + 2 * np.log1p(u * u / 3).sum(axis=1)
        ratios = ratios[(points[:, 1] > 0.05) == (metric.centre[1] > 0.05)]
        masses.append(scipy.special.logsumexp(ratios) + np.linalg.slogdet(metric.forward.right)[1])
    wide = scipy.special.softmax(masses)[int(fit.metric.centre[1] < 0.1)]
    trace = sgmc.sample(model, chains=16, draws=250, seed=0, check=False)
    assert_mean(trace.draws[..., 1] > 0.05, wide, slack=0.01)  # for the importance sampling


def test_a_run_without_jumps_is_told_of_the_other_mode():
    coding, level, y = split_levels([[0, 9]], 20, 0)
    with pytest.warns(sgmc.SamplingWarning) as caught:
        sgmc.sample(sgmc.GLM(coding[level], y, "student_t"), sgmc.HMC(), draws=100, seed=0)
    assert "another mode" in str(caught[0].message) and "x1 fits" in str(caught[0].message)
