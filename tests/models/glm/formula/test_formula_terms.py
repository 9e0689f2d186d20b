"""A term has its value on paper, whatever its columns' types and names."""

import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import sgmc
from sgmc._models.glm.formula.encoding import tabulate

RISKS = ["low", "mid", "high"]
RISK = pd.Categorical(RISKS, RISKS, ordered=True)
PRICE = [Decimal("0.10"), Decimal("1.15"), Decimal("-0.25")]
LONG = [2**60 + 1, 2**60 + 2, 2**60 + 4]


def fit(formula, table, offset=None, weights=None, family="gaussian", missing="raise"):
    return tabulate(formula, table, family, offset, weights, missing)


def model(formula, values):
    return sgmc.GLM.from_formula(formula, {"v": values, "y": np.arange(len(values)) % 2})


@pytest.mark.parametrize(
    ("term", "v", "expected"),
    [
        ("v >= 'mid'", RISK, [0, 1, 1]),
        ("v > 'low'", pl.Series(RISKS, dtype=pl.Enum(RISKS)), [0, 1, 1]),
        ("v.between('low', 'mid')", RISK, [1, 1, 0]),
        ("v == v.max()", RISK, [0, 0, 1]),
        ("v.fillna('low') < 'mid'", RISK.take([-1, 1, 2], allow_fill=True), [1, 0, 0]),
        ("v < 'mid'", RISK.take([0, 2, 2]), [1, 0, 0]),
        ("v > 2", pd.Categorical([1, 2, 3], [3, 2, 1], ordered=True), [1, 0, 0]),
        ("v.map({'low': 3, 'mid': 2, 'high': 1}) > 1", RISK, [1, 1, 0]),
        ("v.cat.codes", RISK.take([0, 2, 2]), [0, 2, 2]),
        ("np.sqrt(v.cat.codes)", RISK, np.sqrt([0, 1, 2])),
        ("v * 1.5", pd.Categorical([1, 2, 4]), [1.5, 3, 6]),
        ("v * v", np.int8([100, -128, 3]), [10000, 16384, 9]),
        ("v - 5", np.uint8([0, 5, 255]), [-5, 0, 250]),
        ("v * 2 > 150", pl.Series([100, 1, 3], dtype=pl.Int8), [1, 0, 0]),
        ("np.exp(v)", np.int8([0, 1, 20]), np.exp([0, 1, 20])),
        ("(v // 100).astype(str) == '1'", [101, 199, 205], [1, 1, 0]),
        ("v.fillna(0).astype(str) == '7'", pd.Series([7, None, 1], dtype="Int8"), [1, 0, 0]),
        ("v & 4", [4, 3, 12], [4, 0, 4]),
        ("v % 10", LONG, [7, 8, 0]),
        ("v - v.min()", pl.Series(LONG), [0, 1, 3]),
        (f"v == {LONG[1]}", np.uint64(LONG), [0, 1, 0]),
        ("v.fillna(0) % 10", pd.Series([*LONG[:2], None], dtype="Int64"), [7, 8, 0]),
        ("v.fillna(0) % 10", pl.Series([*LONG[:2], None]), [7, 8, 0]),
        ("v % 10", [10**30 + 1, 10**30 + 2, -3], [1, 2, 7]),
        ("v % 10", [2**63 + 1, 5, -3], [9, 5, 7]),
        ("v % 10", pl.Series([10**30 + 1, 2, 3], dtype=pl.Decimal(38, 0)), [1, 2, 3]),
        ("np.log10(v)", [10**30, 10**20, 10], [30, 20, 1]),
        ("v**3 % 7", [10**6 + 1, 10**6 + 2, 3], [(10**6 + 1) ** 3 % 7, (10**6 + 2) ** 3 % 7, 6]),
        ("v + 0.2 == 0.3", PRICE, [1, 0, 0]),
        ("np.floor(v * 100)", pl.Series(PRICE), [10, 115, -25]),
        ("v % 0.1", PRICE, [0, 0.05, 0.05]),
        ("v.isin([0.1, 2])", PRICE, [1, 0, 0]),
        ("np.exp(v) > 2", PRICE, [0, 1, 0]),
        ("1 / (v - 0.1) > 0", PRICE, [1, 1, 0]),
        ("v.fillna(0.5) * 3 >= 0.3", [PRICE[0], None, PRICE[2]], [1, 1, 0]),
        ("v > 0.1", np.float32([0.1, 0.2, 0]), [0, 1, 0]),
        ("v + v", [True, False, True], [2, 0, 2]),
        ("(v > 1) + (v > 2)", [1, 2, 3], [0, 1, 2]),
        ("-v + ~v * 3", [True, False, True], [-1, 3, -1]),
        ("np.log1p(v)", [True, False, True], np.log1p([1, 0, 1])),
        ("~v.fillna(False)", pd.Series([True, None, False], dtype="boolean"), [0, 1, 1]),
        ("v.dt.year**3", pd.to_datetime(["2020", "2021", "2022"]), np.arange(2020, 2023) ** 3),
        ("np.vectorize(abs)(v) + v.pipe(np.sign)", [-2, 0, 3], [1, 0, 4]),
        (r"v.str.extract(r'(\d+)').astype(float)[0]", ["5 kg", "12 kg", "7kg"], [5, 12, 7]),
        ("exp10(v)", [0, 1, -2], [1, 10, 0.01]),
        ("v == 'a)'", ["a)", "b]", "`"], [1, 0, 0]),
        ("center(v) * center(v)", [1, 2, 3], [1, 0, 1]),
        ("v.apply(lambda v: np.sqrt(v))", [1, 4, 9], [1, 2, 3]),
        ("pd.to_datetime(v).dt.month", ["02/13/2020", "03/01/2020", "12/11/2020"], [2, 3, 12]),
    ],
)
def test_a_term_has_its_value_on_paper(term, v, expected):
    data = fit(f"y ~ 0 + I({term})", {"y": [0, 1, 2], "v": v})
    np.testing.assert_allclose(data.X[:, 0], expected, 1e-15)
    for row in range(3):
        plain = {"v": list(v)[row : row + 1]}
        np.testing.assert_allclose(data.encoding.apply(plain)[0], expected[row], 1e-15)


@pytest.mark.parametrize(
    ("formula", "v", "new"),
    [
        ("y ~ v", pd.Categorical([1, 2, 3]), [3.0, 2.0]),
        ("y ~ v", ["0", "1", "2", "3+"], [2, 1]),
        ("y ~ v", ["3+", 1, 2, 0], [2, 1]),
        ("y ~ C(v)", [0, 0, 1], [True, False]),
        ("y ~ C(v)", [False, False, True], [1, 0]),
        ("y ~ I(~v)", [False, False, True], [1.0, 0.0]),
        ("y ~ I(v.astype(str) == '1')", [0, 0, 1], [True, False]),
        ("y ~ I(v.astype(str) == '1.0')", [0.5, 0.0, 1.0], [1, 0]),
        ("y ~ C(v)", np.float32([0.1, 0.2, 0.3]), [0.3, 0.2]),
        ("y ~ v", pd.Categorical(PRICE), [-0.25, 1.15]),
        ("y ~ C(v)", PRICE, [-0.25, 1.15]),
        ("y ~ C(v)", LONG, [Decimal(LONG[2]), Decimal(LONG[1])]),
        ("y ~ I(v * 2)", [1, 2, 3], pd.Categorical([3, 2])),
        ("y ~ I(v > 'mid')", RISK, pd.Categorical(["high", "mid"], ["high", "mid"], ordered=True)),
    ],
)
def test_new_rows_may_have_another_type(formula, v, new):
    data = fit(formula, {"y": np.arange(len(v)), "v": v})
    assert not np.array_equal(data.X[2], data.X[1])
    assert np.array_equal(data.encoding.apply({"v": new}), data.X[[2, 1]])


@pytest.mark.parametrize(
    ("message", "formula", "v", "new"),
    [
        ("'v' held text", "y ~ I(v == '01')", ["01", "02", "a"], [1]),
        ("'v' held dates", "y ~ I(v.dt.year)", pd.to_datetime(["2020", "2021"]), ["2020"]),
        ("'v' must hold numbers", "y ~ I(v == 1)", [1, 2], ["1"]),
        ("lost digits", "y ~ I(v % 10)", LONG, [float(LONG[0])]),
        ("'v' has the category 'top'", "y ~ I(v > 'low')", RISK, ["top"]),
        ("never saw", "y ~ C(v, levels=[1, 2, 3])", [1, 2], [3]),
        ("missing", "y ~ pd.cut(v, 2)", [1, 2, 3], [9]),
        ("no rows", "y ~ v", [1, 2], []),
    ],
)
def test_new_rows_that_cannot_be_read_as_the_fitted_ones(message, formula, v, new):
    encoding = fit(formula, {"y": np.arange(len(v)), "v": v}).encoding
    with pytest.raises((ValueError, TypeError), match=message):
        encoding.apply({"v": new})


@pytest.mark.parametrize(
    ("message", "formula", "v"),
    [
        ("ordered categorical", "y ~ I(v > 'low')", RISK.as_unordered()),
        (r"Write \*\* for a power", "y ~ I(v ^ 2)", [1, 2, 3]),
        ("~ is for True and False", "y ~ I(~v)", [0, 1, 1]),
        ("Write &", "y ~ I(1 < v < 3)", [1, 2, 3]),
        ("no level 'top' to be the reference", "y ~ C(v, 'top')", RISKS),
        ("does not list the level 'high'", "y ~ C(v, levels=['low', 'mid'])", RISKS),
        ("does not list the level 'high'", "C(v, levels=['low', 'mid']) ~ 1", RISKS),
        ("Check the contrasts", "y ~ C(v, [[1], [2]])", RISKS),
        ("value for each", "y ~ I(v.mean())", [1, 2, 3]),
        ("outermost", "y ~ I(C(v) * 2)", [1, 2, 3]),
    ],
)
def test_terms_with_no_value_on_paper_are_refused(message, formula, v):
    with pytest.raises(ValueError, match=message):
        model(formula, v)


def test_a_pickled_encoding_holds_nothing_for_each_row():
    terms = "scale(x) + bs(x, df=4) + C(g, Sum):x + I(x - x.max()) + pd.qcut(x, 3) + name.str.len()"
    by_table = " + x.rank() + x.cumsum() + scale(x, center=y) + x.groupby(g).transform('mean')"

    def size(formula, n):
        rng = np.random.default_rng(0)
        table = {"y": rng.normal(size=n), "x": rng.normal(size=n), "g": np.arange(n) % 3}
        table["name"] = pd.Categorical([f"patient {i}" for i in range(n)])
        saved = pickle.dumps(fit(formula, table, offset="center(x)").encoding)
        assert b"patient" not in saved
        return len(saved)

    for formula in (f"scale(y) ~ {terms}", f"y.rank() ~ {terms}{by_table}"):
        assert abs(size(formula, 3000) - size(formula, 30)) < 50


AWKWARD = ["class", "area (m²)", "dose_µg", "price ($)", "price (€)", "men's", "1", "a:b", "g", "~"]
AWKWARD += ["pd", "np", "log", "scale", "C", "I", "Sum", "int", "x.1", " ", "_0_", "{a}", "a|b"]


def test_any_name_serves_and_hides_nothing():
    rng = np.random.default_rng(0)
    table = {name: rng.uniform(1, 2 + i, 20) for i, name in enumerate(AWKWARD)}
    columns = np.column_stack(list(table.values()))
    table |= {"y": np.arange(20), "h": np.arange(20) % 2}
    data = fit("y ~ . - h", table)
    assert data.names[1:] == AWKWARD and np.array_equal(data.X[:, 1:], columns)
    data = fit("y ~ 0 + " + " + ".join(f"scale(np.log(`{name}`))" for name in AWKWARD), table)
    logs = np.log(columns)
    np.testing.assert_allclose(data.X, (logs - logs.mean(0)) / logs.std(0, ddof=1))
    bare = "log(log) + I(dose_µg) + x.1.abs() + np.abs(pd) + pd.abs() + I(Sum) + h.astype(int)"
    data = fit(f"y ~ {bare} + pd.cut(np, [0, 5, 99]) + C(h, Sum)", table)
    expected = [
        np.log(table["log"]),
        *(table[n] for n in ["dose_µg", "x.1", "pd", "pd", "Sum", "h"]),
    ]
    np.testing.assert_allclose(data.X[:, 1:], np.c_[*expected, table["np"] > 5, 1 - 2 * table["h"]])
    with pytest.raises(ValueError, match="two columns named '1'"):
        fit("y ~ .", table | {1: table["h"]})


def test_a_dot_leaves_out_the_response_the_offset_and_the_weights():
    table = pd.DataFrame(np.arange(1, 41).reshape(10, 4), columns=["n.y", "x", "t", "w"])
    for formula, offset, weights in [
        ("scale(n.y) ~ .", "log(t)", "w"),
        ("I(Q('n.y') > 9) ~ .", "t", table.w),
        ("n.y ~ .", table.t.to_numpy(), table.w.tolist()),
        ("I(n.y / t + w) ~ .", None, 1 / table.x),
    ]:
        assert fit(formula, table, offset, weights).names == ["Intercept", "x"]
    assert fit("n.y ~ . + w", table, "t", "w").names == ["Intercept", "x", "w"]


@pytest.mark.parametrize(
    "response",
    [
        "C(v, levels=['well', 'ill'])",
        "C(v, levels=['unseen', 'well', 'ill'])",
        "C(v, Treatment('well'))",
        "C(v, 'well')",
        "pd.Categorical(v, ['well', 'ill'])",
    ],
)
def test_the_response_may_state_its_levels(response):
    stated = model(f"{response} ~ 1", ["ill", "ill", "well"])
    assert stated.classes == ["well", "ill"] and stated._density.rows.y.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("message", "header"),
    [("'X ', which differs only", "y,X "), ("wrong separator", "y;x")],
)
def test_a_near_miss_of_a_name_is_pointed_out(message, header):
    with pytest.raises(ValueError, match=message):
        fit("y ~ x", pd.read_csv(io.StringIO(f"{header}\n1")), missing="drop")


def test_names_and_bits_that_stored_runs_are_compared_by():
    table = {"y": [0, 1, 2, 3], "year": [1999, 1999, 2011, 2011], "t": [0, 1, 0, 1]}
    data = fit("y ~ C(year // 10) + I((year - 2000) * t) + log(`year`)", table)
    assert data.names[1:] == ["C(year // 10)[T.201.0]", "I((year - 2000) * t)", "log(`year`)"]
    assert data.X[:, 2].tobytes() == np.array([-0.0, -1, 0, 11]).tobytes()
