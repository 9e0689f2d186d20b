"""Slips in a formula that would otherwise fit another model than the one that was meant."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import sgmc

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"y": RNG.normal(size=40), "x": RNG.uniform(1, 9, 40), "n": np.arange(1, 41)})


def coefficients(formula, table=TABLE, **options):
    return sgmc.GLM.from_formula(formula, table, "gaussian", **options).names[:-1]


def test_removing_a_column_that_the_table_lacks_is_refused():
    assert coefficients("y ~ . - n") == ("Intercept", "x")
    with pytest.raises(ValueError, match=r"no column 'N'\. It has 'n'"):
        coefficients("y ~ . - N")


@pytest.mark.parametrize("term", ["(x - 5)**2", "(x - 1)^2", "(x + 1)**2", "(x - 0.5)", "n - 10"])
def test_arithmetic_outside_i_is_refused(term):
    with pytest.raises(ValueError, match="Put arithmetic inside I"):
        coefficients(f"y ~ x + {term}")


@pytest.mark.parametrize(
    ("formula", "count"),
    [("x - 1", 1), ("x - 0", 2), ("-1 + (x + n)**2", 3), ("I(x - 5)", 2), ("x + n - .", 1)],
)
def test_other_minus_signs_are_read_as_usual(formula, count):
    assert len(coefficients(f"y ~ {formula}")) == count


@pytest.mark.parametrize(
    "options",
    [
        {"offset": np.log(TABLE.n)},
        {"offset": np.log(TABLE.n.to_numpy(np.float32))},
        {"weights": TABLE.n / TABLE.n.mean()},
    ],
)
def test_a_dot_leaves_out_the_exposure_and_rescaled_weights(options):
    assert coefficients("y ~ .", **options) == ("Intercept", "x")


def test_a_dot_keeps_a_column_that_is_only_near_the_offset():
    table = TABLE.assign(x=TABLE.x + 1e9)
    assert coefficients("y ~ .", table, offset=1e9 + TABLE.y / 2) == ("Intercept", "x", "n")


def test_polars_columns_that_numpy_lacks():
    table = pl.DataFrame({name: column.to_numpy() for name, column in TABLE.items()})
    wide = table.with_columns(pl.col("n").cast(pl.Int128))
    assert coefficients("y ~ C(n % 2)", wide) == coefficients("y ~ C(n % 2)", table)
    with pytest.raises(TypeError, match="Column 'pair' holds List"):
        coefficients("y ~ .", table.with_columns(pair=pl.concat_list("x", "x")))
