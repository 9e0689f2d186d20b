"""For any column types and terms, new rows are encoded as the fitted ones were, or are refused."""

import pickle
import random
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import sgmc
from sgmc._models.glm.formula.encoding import tabulate

N = 36
RISKS = ["low", "mid", "high"]
STORAGE = {
    "x": ["float64", "float32", "Float64", "decimal", pl.Float64, pl.Float32, list],
    "k": ["int8", "uint8", "int64", "Int16", "float64", "category", pl.UInt8, pl.Int32, list],
    "long": ["int64", "uint64", "Int64", "decimal", pl.Int64, list],
    "flag": ["bool", "boolean", "object", "category", pl.Boolean, list],
    "g": ["object", "string", "category", pl.String, pl.Categorical, list],
    "risk": [pd.CategoricalDtype(RISKS, ordered=True), pl.Enum(RISKS)],
    "gappy": ["Int64", "float64", pl.Int16, list],
    "when": ["M8[ns]", "M8[s]", pl.Datetime, list],
}
# {n} stands for a number, {b} for a bool and {c} for a label.
BY_ROW = {
    "n": """x; k; flag; long % 7; long - 2**60; long - long.min(); gappy.fillna(0); {n} + {n};
        gappy.fillna(gappy.median()); {n} - {n}; {n} * {n}; -{n}; {n} ** 2; {n} // 2; {n} % 3;
        {b} + {b}; {b} * {n}; np.where({b}, {n}, {n}); np.sqrt(abs({n})); np.maximum({n}, 1);
        center({n}); x - x.max(); k / k.std(); x - x[flag == 1].mean(); {c}.str.len();
        x.clip(x.quantile(0.2), 5); {b}.astype(int); k.apply(lambda v: v + 1); when.dt.month;
        (when - when.min()).dt.days; g.map(dict(ash=1, elm=2)).fillna(0); risk.cat.codes;
        g.astype('category').cat.codes; pd.qcut(x, 3, labels=False); pd.cut(x, 3).cat.codes;
        pd.to_datetime(when.dt.strftime('%d/%m/%Y'), dayfirst=True).dt.day""",
    "b": """x > 2; k == 2; k > k.median(); risk >= 'mid'; risk < risk.max(); {b} & {b}; ~{b};
        {b} | {b}; {c} == 'ash'; g.isin(['elm']); gappy.isna(); k.astype(str) == '2';
        gappy.fillna(0).astype(str) == '0'; long % 2 == 1; g == g.mode()[0]; k.between(1, 2)""",
    "c": """g; risk; {c}.str.upper(); {c}.str[0]; g + '-' + k.astype(str); g.where({b}, 'oak');
        when.dt.day_name(); long.astype(str)""",
}
BY_TABLE = {
    "n": """x.rank(); k.cumsum(); x.shift().fillna(0); x.groupby(g).transform('max'); np.sort(x);
        g.map(g.value_counts()); gappy.ffill().bfill(); x.apply('cummax'); pd.factorize(g)[0];
        x + np.arange(36); x.where(lambda s: s > s.mean(), 0); scale(x, center=k); x.index;
        x.values[::-1]; np.unique(k, return_inverse=True)[1]; x.expanding().mean()""",
    "b": "g.duplicated(); k.isin(k[x > 3]); x == x.cummax()",
    "c": "g.shift().fillna('ash')",
}
FACTORS = """I({n}); I({n}); I({b}); I({c}); C({b}); C({c}, Sum); C(k); C(long); C(flag);
    x; k; flag; g; risk; scale({n}); poly(x, 2); bs(x, df=4); cr(x, df=3); pd.cut(x, 3);
    pd.qcut(x, 2)"""


def column_values(rng):
    def some(values):
        return rng.sample(list(values) * (N // len(values)), N)

    return {
        "x": some([v / 4 for v in range(1, 19)]),
        "k": some([1, 2, 3, 100]),
        "long": some([2**60 + 1, 2**60 + 2, 2**60 + 4]),
        "flag": some([False, True]),
        "g": some(["ash", "elm", "oak"]),
        "risk": some(RISKS),
        "gappy": some([1, 5, 6, None]),
        "when": some(pd.date_range("2020-01-11", periods=9, freq="11D").to_pydatetime()),
    }


def stored(values, storage):
    if storage == "decimal":
        return [Decimal(value) for value in values]
    if isinstance(storage, str | pd.CategoricalDtype):
        return pd.Series(values, dtype=storage)
    return values if storage is list else pl.Series(values, dtype=storage)


def term(rng, template, grammars, depth=2):
    """Fill each slot of a template at random."""
    head, slot, tail = template.partition("{")
    if not slot:
        return template
    options = [o.strip() for grammar in grammars for o in grammar[tail[0]].split(";")]
    chosen = rng.choice([o for o in options if depth or "{" not in o])
    inner = term(rng, chosen, grammars, depth - 1)
    return f"{head}({inner}){term(rng, tail[2:], grammars, depth)}"


def random_case(seed, grammars):
    rng = random.Random(seed)
    values = column_values(rng)
    table = {name: stored(values[name], rng.choice(STORAGE[name])) for name in values}
    a, b, c = (term(rng, rng.choice(FACTORS.split(";")).strip(), grammars) for _ in range(3))
    rows = rng.sample(range(N), rng.choice([1, 1, 2, 5, N]))
    # New rows may come in any other form: plain labels for a categorical, or 0 and 1 for bools.
    forms = STORAGE | {
        "risk": [*STORAGE["risk"], "category", list],
        "flag": ["bool", "int8", "float64"],
    }
    new = {
        name: stored([values[name][i] for i in rows], rng.choice(forms[name])) for name in values
    }
    return f"y ~ {a} + {b}:{c}", table | {"y": np.arange(N) / 7}, new, rows


def fitted_and_new(seed, grammars):
    """None if the model is refused, as for a term that is constant and cannot be scaled."""
    formula, table, new, rows = random_case(seed, grammars)
    try:
        with warnings.catch_warnings(action="ignore", category=sgmc.SamplingWarning):
            data = tabulate(formula, table, "gaussian", None, None, "raise")
    except ValueError:
        return None
    return formula, data.X[rows], pickle.loads(pickle.dumps(data.encoding)), new


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_terms_that_work_by_row_or_can_be_remembered_always_predict(first):
    cases = [case for seed in range(first, first + 40) if (case := fitted_and_new(seed, [BY_ROW]))]
    assert len(cases) >= 36
    for formula, expected, encoding, new in cases:
        np.testing.assert_allclose(encoding.apply(new), expected, 1e-12, 1e-12, err_msg=formula)


@pytest.mark.parametrize("first", range(1000, 1120, 40))
def test_any_term_predicts_as_it_was_fitted_or_is_refused(first):
    outcomes = []
    for seed in range(first, first + 40):
        if case := fitted_and_new(seed, [BY_ROW, BY_TABLE]):
            formula, expected, encoding, new = case
            try:
                found = encoding.apply(new)
            except ValueError as error:
                assert "other rows" in str(error), formula
                outcomes.append("refused")
            else:
                np.testing.assert_allclose(found, expected, 1e-12, 1e-12, err_msg=formula)
                outcomes.append("equal")
    assert outcomes.count("refused") >= 5 and outcomes.count("equal") >= 5


@pytest.mark.parametrize("seed", range(4))
def test_a_traces_predictions_for_some_rows_are_its_fitted_ones(seed):
    formula, table, new, rows = random_case(seed, [BY_ROW])
    model = sgmc.GLM.from_formula(formula, table, "gaussian", prior=sgmc.Normal(0, 1))
    trace = sgmc.sample(model, sgmc.SGLD(1e-20), draws=5, warmup=0, seed=0, check=False)
    np.testing.assert_allclose(trace.predict(new), trace.predict()[rows], 1e-9, 1e-9)


def test_arithmetic_on_integers_of_any_width_is_pythons():
    rng = random.Random(0)
    grammar = {"n": "a; b; c; 3; {n} + {n}; {n} - {n}; {n} * {n}; -{n}; {n} ** 2; {n} // 5"}
    values = {"a": [127, -128, 5], "b": [255, 0, 200], "c": [2**62 + 1, 2**53 + 1, 7]}
    for _ in range(60):
        code = term(rng, "(a + {n}) % 1009", [grammar], depth=3)
        forms = {"a": ["int8", "Int8", pl.Int8], "b": ["uint8", pl.UInt8], "c": STORAGE["long"]}
        table = {name: stored(values[name], rng.choice(forms[name])) for name in values}
        data = tabulate(f"a ~ 0 + I({code})", table, "gaussian", None, None, "raise")
        on_paper = [eval(code, {name: values[name][i] for name in values}) for i in range(3)]
        assert data.X[:, 0].tolist() == on_paper, code
