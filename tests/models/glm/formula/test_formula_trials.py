"""A response of cbind(successes, failures)."""

import numpy as np
import pytest
from small_fits import TABLE, TRIALS

import sgmc


def test_counts_of_trials_are_their_trials_one_by_one():
    long = TABLE.loc[TABLE.index.repeat(TABLE.n)]
    long["y"] = long.groupby(level=0).cumcount().to_numpy() < long.hits.to_numpy()
    counted = sgmc.GLM.from_formula(TRIALS, TABLE, "probit", offset="x / 2")
    spelt = sgmc.GLM.from_formula("y ~ x + group", long, "probit", offset="x / 2")
    points = np.random.default_rng(1).normal(size=(3, 4))
    np.testing.assert_allclose(counted.gradient(points), spelt.gradient(points))
    assert f"{len(long)} trials in 30 rows" in str(counted)


def test_bad_counts_of_trials_are_named():
    for message, formula, options in [
        ("row 0 holds", "cbind(hits, -1 - n) ~ x", {}),
        ("whole and not negative", "cbind(hits, x**2) ~ 1", {}),
        (r"cbind\(successes, failures\)", "cbind(hits, n, n) ~ x", {}),
        ("takes family='gaussian'", "x ~ n", {}),
        (r"cbind\(successes, failures\)", "I(hits / (n + 1)) ~ x", {"weights": "n"}),
        ("logistic or probit", TRIALS, {"family": "poisson"}),
        ("no weights", TRIALS, {"weights": "n"}),
    ]:
        with pytest.raises(ValueError, match=message):
            sgmc.GLM.from_formula(formula, TABLE, **options)
